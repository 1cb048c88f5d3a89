//! The arguments that a kernel was last given, as far as a held launch may need them.
//!
//! A launch may leave an argument as it was. If it is held, it has to take that value with it, and its late append
//! then changes the driver's kernel behind the backs of other launches. So the values are saved here. That costs time,
//! and stops for a kernel whose first launches all give every argument and are not held.

use std::ops::Range;
use std::ptr;

use level_zero::sys;

use crate::{Error, Result};

const LAUNCHES_SAVED_UNASKED: u32 = 16;

/// An argument as the driver takes it.
#[derive(Clone, Copy)]
pub(super) enum RawArg<'a> {
    Bytes(&'a [u8]),
    Local(usize),
}

/// Pointers and scalars are saved with no allocation.
const SHORT: usize = 16;

/// Every field is of whole words, since copies of odd bytes stall the processor.
#[derive(Clone)]
#[repr(usize)]
pub(super) enum SavedArg {
    /// With how many of the bytes it has.
    Short([u64; SHORT / 8], usize),
    Long(Box<[u8]>),
    Local(usize),
}

pub(super) struct Arguments {
    /// One for each argument that has ever been given. `None` is a value that only the driver knows.
    saved: Vec<Option<SavedArg>>,
    /// `None` once they are saved for good.
    launches_left_to_save: Option<u32>,
    /// Whether a late append has replaced them in the driver.
    are_displaced: bool,
    /// Whether the driver has been given local memory that may exceed the device's.
    has_unchecked_local_memory: bool,
}

impl RawArg<'_> {
    /// The argument must suit the kernel. Local memory sets `gave_local`.
    #[inline]
    unsafe fn give(self, kernel: &mut level_zero::Kernel, index: usize, gave_local: &mut bool) -> Result<()> {
        let (size, value) = match self {
            Self::Bytes([]) => return Err(empty_value(kernel, index)),
            Self::Bytes(bytes) => (bytes.len(), bytes.as_ptr().cast()),
            Self::Local(size) => {
                *gave_local = true;
                (size, ptr::null())
            }
        };
        // SAFETY: `value` is null or has `size` bytes, which the caller vouches for.
        unsafe { kernel.set_argument(index as u32, size, value) }
            .map_err(|error| explain(error, kernel, index, size).into())
    }
}

#[cold]
fn empty_value(kernel: &level_zero::Kernel, index: usize) -> Error {
    Error::invalid(
        "kernel argument",
        format!("value {index} of kernel {:?} is empty", kernel.name().unwrap_or_default()),
    )
}

/// Says which argument of which kernel the driver has refused.
#[cold]
fn explain(error: level_zero::Error, kernel: &level_zero::Kernel, index: usize, size: usize) -> level_zero::Error {
    let expected = match error.result() {
        sys::ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX => {
            kernel.properties().ok().map(|kernel| format!(", but it has {} arguments", kernel.numKernelArgs))
        }
        sys::ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE => {
            kernel.argument_size(index as u32).map(|size| format!(", but takes {size}"))
        }
        _ => return error,
    };
    let (name, expected) = (kernel.name().unwrap_or_default(), expected.unwrap_or_default());
    error.with_note(&format!("argument {index} of kernel {name:?} was given {size} bytes{expected}"))
}

impl SavedArg {
    #[inline(always)]
    fn of(arg: RawArg<'_>) -> Self {
        match arg {
            RawArg::Bytes(bytes) if let Ok(word) = bytes.try_into() => Self::Short([u64::from_ne_bytes(word), 0], 8),
            RawArg::Bytes(bytes) if let Ok(half) = bytes.try_into() => {
                Self::Short([u32::from_le_bytes(half).into(), 0].map(u64::to_le), 4)
            }
            RawArg::Bytes(bytes) if bytes.len() <= SHORT => {
                let mut short = [0; SHORT / 8];
                bytemuck::bytes_of_mut(&mut short)[..bytes.len()].copy_from_slice(bytes);
                Self::Short(short, bytes.len())
            }
            RawArg::Bytes(bytes) => Self::Long(bytes.into()),
            RawArg::Local(size) => Self::Local(size),
        }
    }

    fn raw(&self) -> RawArg<'_> {
        match self {
            Self::Short(words, size) => RawArg::Bytes(&bytemuck::bytes_of(words)[..*size]),
            Self::Long(bytes) => RawArg::Bytes(bytes),
            Self::Local(size) => RawArg::Local(*size),
        }
    }
}

impl Arguments {
    pub(super) fn new() -> Self {
        Self {
            saved: Vec::new(),
            launches_left_to_save: Some(LAUNCHES_SAVED_UNASKED),
            are_displaced: false,
            has_unchecked_local_memory: false,
        }
    }

    #[inline(always)]
    pub(super) fn has_unchecked_local_memory(&self) -> bool {
        self.has_unchecked_local_memory
    }

    pub(super) fn mark_local_memory_checked(&mut self) {
        self.has_unchecked_local_memory = false;
    }

    /// Gives the driver a launch's `count` arguments, which must suit the kernel. `None` leaves one as it was.
    ///
    /// They are set every time: the driver ties a pointer to its allocation then, and addresses are reused.
    #[inline(always)]
    pub(super) unsafe fn set<'a>(
        &mut self,
        kernel: &mut level_zero::Kernel,
        count: usize,
        given: impl Fn(usize) -> Option<RawArg<'a>>,
    ) -> Result<()> {
        if self.launches_left_to_save != Some(0) || count != self.saved.len() {
            // SAFETY: The caller vouches for the arguments.
            let outcome = unsafe { self.set_and_save(kernel, count, &given) };
            // Also after a failure, or what it has saved would pass for current when later launches have changed it.
            if self.launches_left_to_save == Some(0) {
                self.forget();
            }
            return outcome;
        }
        for index in 0..count {
            match given(index) {
                // SAFETY: The caller vouches for the arguments.
                Some(arg) => unsafe { arg.give(kernel, index, &mut self.has_unchecked_local_memory) }?,
                None => self.save_from_now_on(),
            }
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn set_and_save<'a>(
        &mut self,
        kernel: &mut level_zero::Kernel,
        count: usize,
        given: &impl Fn(usize) -> Option<RawArg<'a>>,
    ) -> Result<()> {
        for index in 0..count.max(self.saved.len()) {
            let Some(arg) = (if index < count { given(index) } else { None }) else {
                self.save_from_now_on();
                if let Some(Some(saved)) = self.saved.get(index).filter(|_| self.are_displaced) {
                    // SAFETY: An earlier launch vouched for it, and this one for keeping it.
                    unsafe { saved.raw().give(kernel, index, &mut self.has_unchecked_local_memory) }?;
                }
                continue;
            };
            // SAFETY: The caller vouches for the arguments.
            unsafe { arg.give(kernel, index, &mut self.has_unchecked_local_memory) }?;
            if index >= self.saved.len() {
                self.saved.resize(index + 1, None);
            }
            self.saved[index] = Some(SavedArg::of(arg));
        }
        self.are_displaced = false;
        self.launches_left_to_save = self.launches_left_to_save.map(|left| left.saturating_sub(1));
        Ok(())
    }

    /// Says which kernel's launch the driver has refused, and whether it lacks arguments.
    #[cold]
    pub(super) fn explain_launch(&self, error: level_zero::Error, kernel: &level_zero::Kernel) -> level_zero::Error {
        if error.result() != sys::ZE_RESULT_ERROR_INVALID_ARGUMENT {
            return error;
        }
        let (name, given) = (kernel.name().unwrap_or_default(), self.saved.len());
        match kernel.properties().map(|kernel| kernel.numKernelArgs as usize) {
            Ok(count) if given < count => {
                error.with_note(&format!("kernel {name:?} has {count} arguments, and argument {given} was not given"))
            }
            _ => error.with_note(&format!("in a launch of kernel {name:?}")),
        }
    }

    /// Leaves them all to the driver.
    pub(super) fn forget(&mut self) {
        self.saved.fill(None);
    }

    pub(super) fn save_from_now_on(&mut self) {
        self.launches_left_to_save = None;
    }

    /// Adds them to `store` and gives their positions there, unless only the driver knows some.
    #[inline(always)]
    pub(super) fn copy_into(&self, store: &mut Vec<SavedArg>) -> Option<Range<usize>> {
        let start = store.len();
        self.saved.iter().all(Option::is_some).then(|| {
            store.extend(self.saved.iter().flatten().cloned());
            start..store.len()
        })
    }

    /// Gives the driver an earlier launch's arguments for one append. They must suit the kernel.
    pub(super) unsafe fn displace(&mut self, kernel: &mut level_zero::Kernel, arguments: &[SavedArg]) -> Result<()> {
        self.are_displaced = true;
        // SAFETY: The caller vouches for the arguments.
        arguments
            .iter()
            .enumerate()
            .try_for_each(|(index, arg)| unsafe { arg.raw().give(kernel, index, &mut self.has_unchecked_local_memory) })
    }
}
