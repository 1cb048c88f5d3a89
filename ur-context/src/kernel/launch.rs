//! One launch of a kernel: its size and its arguments.

use std::ptr;

use bytemuck::Pod;
use level_zero::sys::{ze_group_count_t, ze_kernel_handle_t};

use super::geometry;
use crate::buffer::BufferArg;
use crate::context::ContextInner;
use crate::queue::Stamp;
use crate::{Buffer, Device, Error, Kernel, Result, ordered};

/// One argument of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Arg<'a> {
    /// Bytes passed by value.
    Value(&'a [u8]),
    /// A pointer, which may be null.
    Pointer(*const u8),
    /// This many bytes of local memory for each group.
    Local(usize),
    /// A buffer's address, made by [`Arg::read`] or [`Arg::write`].
    Buffer(BufferArg<'a>),
    /// Whatever the argument was last set to.
    Keep,
}

impl<'a> Arg<'a> {
    /// Plain data passed by value.
    pub fn value<T: Pod>(value: &'a T) -> Self {
        Self::Value(bytemuck::bytes_of(value))
    }

    /// A buffer that the kernel only reads.
    pub fn read<T: Pod>(buffer: &'a Buffer<T>) -> Self {
        Self::Buffer(buffer.as_arg(false))
    }

    /// A buffer that the kernel writes, and may read.
    pub fn write<T: Pod>(buffer: &'a mut Buffer<T>) -> Self {
        Self::Buffer(buffer.as_arg(true))
    }
}

/// A kernel with the size and the arguments of one launch, for [`Queue::launch`](crate::Queue::launch) or
/// [`Command::Launch`](crate::Command::Launch).
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    kernel: &'a Kernel,
    args: &'a [Arg<'a>],
    global: [usize; 3],
    group: Option<[u32; 3]>,
    offset: [usize; 3],
    cooperative: bool,
}

impl<'a> Launch<'a> {
    /// A launch of `global` work-items along each axis. If there are none, it only keeps its place in the queue.
    #[inline]
    pub fn new(kernel: &'a Kernel, global: [usize; 3], args: &'a [Arg<'a>]) -> Self {
        Self { kernel, args, global, group: None, offset: [0; 3], cooperative: false }
    }

    /// Sets the work-items in each group, which must divide the global size. The default is
    /// [`Kernel::suggest_group_size`].
    #[inline]
    #[must_use]
    pub fn with_group_size(self, group: [u32; 3]) -> Self {
        Self { group: Some(group), ..self }
    }

    /// Sets what is added to every global identifier.
    #[inline]
    #[must_use]
    pub fn with_offset(self, offset: [usize; 3]) -> Self {
        Self { offset, ..self }
    }

    /// Runs all groups at the same time, so that they can wait for each other.
    #[inline]
    #[must_use]
    pub fn with_cooperative(self, cooperative: bool) -> Self {
        Self { cooperative, ..self }
    }

    /// Refuses a queue that the kernel was not built for.
    #[inline]
    pub(crate) fn check(&self, context: &ContextInner, device: &Device) -> Result<()> {
        let module = self.kernel.module();
        if !ptr::eq(module.context().inner(), context) {
            return Err(Error::invalid("kernel", "it belongs to another context than the queue"));
        }
        if module.device().slot() != device.slot() && !device.is_within(module.device()) {
            return Err(Error::invalid("kernel", "its module was built for another device than the queue's"));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.global.contains(&0)
    }

    pub(crate) fn buffers(&self) -> impl Iterator<Item = BufferArg<'a>> + use<'a> {
        self.args.iter().filter_map(|arg| if let Arg::Buffer(buffer) = *arg { Some(buffer) } else { None })
    }

    /// Sets the kernel up and has `append` put it on a list, under one lock, since an append copies the kernel's state.
    ///
    /// The arguments must suit the kernel.
    #[inline]
    pub(crate) unsafe fn append(
        &self,
        append: impl FnOnce(ze_kernel_handle_t, &ze_group_count_t, bool) -> level_zero::Result<()>,
    ) -> Result<()> {
        let (module, mut state) = (self.kernel.module(), self.kernel.lock()?);
        let group = match self.group {
            Some(group) => group,
            None => state.group_for(self.global, module)?,
        };
        let [x, y, z] = geometry::group_count(self.global, group)?;
        state.set_group(group)?;
        state.set_offset(self.offset, module)?;
        // Arguments are set every time: the driver ties a pointer to its allocation then, and addresses are reused.
        for (index, arg) in (0..).zip(self.args) {
            let (size, value) = match arg {
                Arg::Value([]) => return Err(Error::invalid("kernel argument", format!("value {index} is empty"))),
                Arg::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                Arg::Pointer(address) | Arg::Buffer(BufferArg { address, .. }) => {
                    (size_of::<*const u8>(), ptr::from_ref(address).cast())
                }
                Arg::Local(size) => (*size, ptr::null()),
                Arg::Keep => continue,
            };
            // SAFETY: `value` is null or borrows `size` bytes from the arguments, which the caller vouches for.
            unsafe { state.native.set_argument(index, size, value) }?;
        }
        let count = ze_group_count_t { groupCountX: x, groupCountY: y, groupCountZ: z };
        Ok(append(state.native.raw(), &count, self.cooperative)?)
    }

    /// Whether frees must wait for this launch, and so [`used_at`](Self::used_at) must be called.
    #[inline]
    pub(crate) fn is_tracked(&self) -> bool {
        self.kernel.is_indirect() && self.kernel.module().context().config().memory.track_indirect_access
    }

    pub(crate) fn used_at(&self, stamp: &Stamp) {
        ordered::note_indirect_launch(self.kernel.module().context().inner(), stamp);
    }
}
