//! One launch of a kernel: its size and its arguments.

use std::sync::Arc;
use std::{ptr, slice};

use bytemuck::Pod;
use level_zero::sys::ze_group_count_t;
use level_zero::{Appender, Events};
use process_sync::MutexGuard;

use super::arguments::RawArg;
use super::function::Kernel;
use super::large_buffers;
use super::saved::{ArgumentStore, HeldLaunch, SavedLaunch};
use super::state::{Shape, State};
use crate::lane::Launcher;
use crate::profiler::Activity;
use crate::resource::buffer::{BlockUse, Buffer, BufferArg, Slice, SliceMut};
use crate::{Context, Device, Error, Result};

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
        Self::read_slice(buffer.into())
    }

    /// A buffer that the kernel writes, and may read.
    pub fn write<T: Pod>(buffer: &'a mut Buffer<T>) -> Self {
        Self::write_slice(buffer.into())
    }

    /// A part of a buffer that the kernel only reads. The kernel gets the address of its first element, and follows
    /// only the commands that write those elements.
    pub fn read_slice<T: Pod>(slice: Slice<'a, T>) -> Self {
        Self::Buffer(BufferArg::read(slice))
    }

    /// A part of a buffer that the kernel writes, and may read.
    pub fn write_slice<T: Pod>(slice: SliceMut<'a, T>) -> Self {
        Self::Buffer(BufferArg::write(slice, false))
    }

    /// A buffer, or a part of one, of which the kernel writes every element before it reads any. That is part of what
    /// the launch vouches for. A new buffer that is overwritten whole needs no zeros, which saves a command.
    pub fn overwrite<T: Pod>(slice: impl Into<SliceMut<'a, T>>) -> Self {
        Self::Buffer(BufferArg::write(slice.into(), true))
    }

    /// As the driver takes it, unless it is kept.
    #[inline]
    fn raw(&self) -> Option<RawArg<'_>> {
        // SAFETY: A pointer has no padding, so all its bytes can be read for as long as it is borrowed.
        let bytes_of =
            |address: &*const u8| unsafe { slice::from_raw_parts(ptr::from_ref(address).cast(), size_of_val(address)) };
        Some(match self {
            Self::Value(bytes) => RawArg::Bytes(bytes),
            Self::Pointer(address) => RawArg::Bytes(bytes_of(address)),
            Self::Buffer(buffer) => RawArg::Bytes(bytes_of(buffer.address())),
            Self::Local(size) => RawArg::Local(*size),
            Self::Keep => return None,
        })
    }
}

/// A kernel with the size and the arguments of one launch, for [`Queue::launch`](crate::Queue::launch) or
/// [`Command::Launch`](crate::Command::Launch).
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    kernel: &'a Kernel,
    args: &'a [Arg<'a>],
    shape: Shape,
}

impl<'a> Launch<'a> {
    /// A launch of `global` work-items along each axis. If there are none, it only keeps its place in the queue.
    #[inline]
    pub fn new(kernel: &'a Kernel, global: [usize; 3], args: &'a [Arg<'a>]) -> Self {
        Self { kernel, args, shape: Shape { global, group: None, offset: [0; 3], cooperative: false } }
    }

    /// A launch of so many groups along each axis, each of `group` work-items. A kernel that checks its own bounds can
    /// thus have full groups for any number of elements.
    #[inline]
    pub fn of_groups(kernel: &'a Kernel, groups: [u32; 3], group: [u32; 3], args: &'a [Arg<'a>]) -> Self {
        let global = [0, 1, 2].map(|axis| groups[axis] as usize * group[axis].max(1) as usize);
        Self::new(kernel, global, args).with_group_size(group)
    }

    /// Sets the work-items in each group, which must divide the global size. The default is
    /// [`Kernel::suggest_group_size`].
    #[inline]
    #[must_use]
    pub fn with_group_size(self, group: [u32; 3]) -> Self {
        Self { shape: Shape { group: Some(group), ..self.shape }, ..self }
    }

    /// Sets what is added to every global identifier.
    #[inline]
    #[must_use]
    pub fn with_offset(self, offset: [usize; 3]) -> Self {
        Self { shape: Shape { offset, ..self.shape }, ..self }
    }

    /// Runs all groups at the same time, so that they can wait for each other.
    #[inline]
    #[must_use]
    pub fn with_cooperative(self, cooperative: bool) -> Self {
        Self { shape: Shape { cooperative, ..self.shape }, ..self }
    }

    /// Refuses a queue's context and device, if the kernel was not built for them.
    #[inline(always)]
    pub(crate) fn check(&self, context: &Context, device: &Device) -> Result<()> {
        let module = self.kernel.module();
        if module.context() != context {
            return Err(Error::invalid("kernel", "it belongs to another context than the queue"));
        }
        if module.device().slot() != device.slot() && !device.is_within(module.device()) {
            return Err(Error::invalid("kernel", "its module was built for another device than the queue's"));
        }
        if !module.addresses_large_buffers() && module.context().memory().has_had_oversized_blocks() {
            for (index, arg) in self.args.iter().enumerate() {
                match arg {
                    Arg::Pointer(address) => large_buffers::check_argument(module.context(), index, *address)?,
                    Arg::Buffer(buffer) => large_buffers::check_argument(module.context(), index, *buffer.address())?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.shape.global.contains(&0)
    }

    #[inline]
    pub(crate) fn is_indirect(&self) -> bool {
        self.kernel.is_indirect()
    }

    #[inline]
    pub(crate) fn has_buffers(&self) -> bool {
        self.args.iter().any(|arg| matches!(arg, Arg::Buffer(_)))
    }

    pub(crate) fn buffer_uses(&self) -> impl Iterator<Item = BlockUse<'a>> + use<'a> {
        let runs = !self.is_empty();
        self.args
            .iter()
            .filter_map(move |arg| if let Arg::Buffer(buffer) = arg { Some(buffer.used(runs)) } else { None })
            // An empty part borrows nothing: the rest may be the whole buffer, and another thread's to write.
            .filter(|used| !used.range.is_empty())
    }

    /// What keeps the driver's kernel alive, but not the context.
    pub(crate) fn native_kernel(&self) -> &Arc<impl Send + Sync + use<>> {
        self.kernel.state()
    }

    /// Sets the kernel up for this launch, whose arguments must suit it.
    #[inline(always)]
    pub(crate) unsafe fn make_ready(&self, will_be_saved: bool) -> Result<ReadyLaunch<'_>> {
        let mut state = self.kernel.state().lock();
        let hints = state.hints();
        let groups = state.set_up(&self.shape, hints)?;
        let (arguments, kernel) = state.arguments();
        if will_be_saved {
            arguments.save_from_now_on();
        }
        // SAFETY: The caller vouches for the arguments.
        unsafe { arguments.set(kernel, self.args.len(), |index| self.args[index].raw()) }?;
        Ok(ReadyLaunch { launch: self, state, groups })
    }
}

/// A launch whose kernel is set up. That stays locked, since an append copies the kernel's state.
pub(crate) struct ReadyLaunch<'a> {
    launch: &'a Launch<'a>,
    state: MutexGuard<'a, State>,
    groups: ze_group_count_t,
}

impl ReadyLaunch<'_> {
    /// The contract is that of [`Appender`].
    #[inline(always)]
    pub(crate) unsafe fn append(&mut self, list: Appender, events: Events<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the list.
        unsafe { self.state.append(list, &self.groups, self.launch.shape.cooperative, events) }
    }

    /// Whether others have the kernel's handle.
    #[inline(always)]
    pub(crate) fn is_shared(&self) -> bool {
        self.state.is_shared()
    }

    /// Gives `None` if the launch depends on what only the driver knows.
    #[inline(always)]
    pub(crate) fn save_for_graph(self, store: &mut ArgumentStore) -> Option<SavedLaunch> {
        let args = self.launch.args;
        let gives_all = || {
            self.state.properties().is_ok_and(|kernel| kernel.arguments as usize == args.len())
                && !args.iter().any(|arg| matches!(arg, Arg::Keep))
        };
        (!self.is_shared() || gives_all()).then(|| self.save(store))?
    }

    #[inline(always)]
    fn save(mut self, store: &mut ArgumentStore) -> Option<SavedLaunch> {
        SavedLaunch::of((self.launch.kernel.state(), &mut self.state), &self.launch.shape, store)
    }
}

impl Launcher for Launch<'_> {
    #[inline(always)]
    unsafe fn append(&self, list: Appender, events: Events<'_>) -> Result<()> {
        // SAFETY: The caller vouches for the list and the arguments.
        unsafe { self.make_ready(false)?.append(list, events) }
    }

    unsafe fn save(&self) -> Result<Option<Box<dyn Launcher + Send>>> {
        let mut store = ArgumentStore::default();
        // SAFETY: The caller vouches for the arguments.
        let ready = unsafe { self.make_ready(true) }?;
        // Whoever else has the kernel may be changing it at the time of a late append.
        let saved = if ready.is_shared() { None } else { ready.save(&mut store) };
        Ok(saved.map(|saved| Box::new(HeldLaunch(saved, store)) as _))
    }

    fn activity(&self) -> Activity {
        Activity::Kernel { name: self.kernel.state().lock().name(), items: self.shape.global }
    }
}
