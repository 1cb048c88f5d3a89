//! A buffer of any memory type, with a view that the host can read and write.
//!
//! Every method is complete when it returns, so between calls no command of ours uses the buffer.

use std::alloc::Layout;
use std::{fmt, slice};

use ur_context::{Context, Device, level_zero};

use crate::block::Block;
use crate::registry::Registration;
use crate::{DmaBufRegistry, MemoryType};

/// A buffer could not be made or used.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BufferError {
    /// The context or the driver refused.
    #[error(transparent)]
    Context(#[from] ur_context::Error),
    /// The size is 0 or too large, or the alignment is not a power of two.
    #[error("no buffer has {size} bytes and an alignment of {align}; give at least one byte, and a power of two")]
    #[non_exhaustive]
    InvalidLayout {
        /// The size in bytes.
        size: usize,
        /// The alignment in bytes.
        align: usize,
    },
    /// The heap has no room.
    #[error("the heap has no room for {size} bytes")]
    #[non_exhaustive]
    HeapExhausted {
        /// The size in bytes.
        size: usize,
    },
    /// The two ends of a copy differ in size or in context.
    #[error("a copy needs two buffers of one size and one context")]
    Mismatch,
}

/// How to make a [`TestBuffer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BufferOptions {
    align: usize,
    host_view: bool,
    registry: Option<DmaBufRegistry>,
}

impl BufferOptions {
    /// Aligned to 4 KiB, with a host view, and not registered.
    pub fn new() -> Self {
        Self { align: 4096, host_view: true, registry: None }
    }

    /// The alignment in bytes, a power of two.
    pub fn with_align(self, align: usize) -> Self {
        Self { align, ..self }
    }

    /// Whether device memory gets a host view, which costs as much pinned memory again. The other types are their own.
    pub fn with_host_view(self, host_view: bool) -> Self {
        Self { host_view, ..self }
    }

    /// Lists the buffer's dma-buf in a registry while it lives. Heap memory is left out, and shared memory has none.
    pub fn with_registry(self, registry: &DmaBufRegistry) -> Self {
        Self { registry: Some(registry.clone()), ..self }
    }
}

impl Default for BufferOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Bytes of one [`MemoryType`], all zero at first.
///
/// Commands use [`as_ptr`](Self::as_ptr), and the test uses [`host`](Self::host). For device memory those are two
/// copies, which [`to_device`](Self::to_device) and [`to_host`](Self::to_host) bring in step. A test that calls both
/// works with every type.
#[derive(Debug)]
pub struct TestBuffer {
    /// First, so that it ends before the memory does.
    _registration: Option<Registration>,
    block: Block,
    staging: Option<Block>,
    size: usize,
    memory: MemoryType,
    device: Device,
    context: Context,
}

impl TestBuffer {
    /// A buffer with the default [`BufferOptions`]. The device owns device and shared memory, and does the copies.
    ///
    /// # Errors
    ///
    /// The size is 0, memory has run out, or the driver lacks the type.
    pub fn new(context: &Context, device: &Device, memory: MemoryType, size: usize) -> Result<Self, BufferError> {
        Self::with_options(context, device, memory, size, &BufferOptions::new())
    }

    /// A buffer with these options.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new), or the alignment is wrong, or the buffer cannot be registered.
    pub fn with_options(
        context: &Context,
        device: &Device,
        memory: MemoryType,
        size: usize,
        options: &BufferOptions,
    ) -> Result<Self, BufferError> {
        let layout = Layout::from_size_align(size, options.align).ok().filter(|_| size > 0);
        let layout = layout.ok_or(BufferError::InvalidLayout { size, align: options.align })?;
        let registry = options.registry.as_ref().filter(|_| memory != MemoryType::Host);
        let exportable = registry.is_some() && memory != MemoryType::Shared;
        let block = Block::zeroed(context, device, memory, layout, exportable)?;
        let staged = memory == MemoryType::Device && options.host_view;
        let staging = staged.then(|| Block::zeroed(context, device, MemoryType::RegHost, layout, false)).transpose()?;
        // SAFETY: The block has its allocation to itself, and a registry gives out only a raw descriptor.
        let dma_buf = registry.map(|_| unsafe { context.export_dma_buf(block.as_ptr()) }).transpose()?;
        let _registration = registry.zip(dma_buf).map(|(registry, dma_buf)| registry.register(dma_buf));
        Ok(Self { _registration, block, staging, size, memory, device: device.clone(), context: context.clone() })
    }

    /// The device's view, for commands. They must have finished before the buffer is used in any other way.
    pub fn as_ptr(&self) -> *mut u8 {
        self.block.as_ptr()
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The type of memory.
    pub fn memory_type(&self) -> MemoryType {
        self.memory
    }

    /// The device that it was made for.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The host's view.
    ///
    /// # Panics
    ///
    /// If this is device memory that was made without one.
    #[track_caller]
    pub fn host(&self) -> &[u8] {
        // SAFETY: The view is initialised host memory of this size, which only `&mut self` methods change.
        unsafe { slice::from_raw_parts(self.host_view(), self.size) }
    }

    /// The host's view, for writing.
    ///
    /// # Panics
    ///
    /// As [`host`](Self::host).
    #[track_caller]
    pub fn host_mut(&mut self) -> &mut [u8] {
        // SAFETY: As in `host`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.host_view(), self.size) }
    }

    #[track_caller]
    fn host_view(&self) -> *mut u8 {
        assert!(self.memory != MemoryType::Device || self.staging.is_some(), "this buffer has no host view");
        self.staging.as_ref().unwrap_or(&self.block).as_ptr()
    }

    /// Copies the host's view to the device's, if they are two.
    ///
    /// # Errors
    ///
    /// The copy fails.
    pub fn to_device(&mut self) -> Result<(), BufferError> {
        self.staging.as_ref().map_or(Ok(()), |staging| self.copy(&self.device, &self.block, staging))
    }

    /// Copies the device's view to the host's, if they are two.
    ///
    /// # Errors
    ///
    /// The copy fails.
    pub fn to_host(&mut self) -> Result<(), BufferError> {
        self.staging.as_ref().map_or(Ok(()), |staging| self.copy(&self.device, staging, &self.block))
    }

    /// Sets every byte of the device's view: with the CPU on the heap, and with the device otherwise.
    ///
    /// # Errors
    ///
    /// The device fails.
    pub fn fill(&mut self, byte: u8) -> Result<(), BufferError> {
        if self.memory == MemoryType::Host {
            self.host_mut().fill(byte);
            return Ok(());
        }
        // SAFETY: The block is ours and has this size, and the call waits for the fill.
        Ok(unsafe { self.context.fill_now(&self.device, self.as_ptr(), &[byte], self.size) }?)
    }

    /// Copies another buffer's device view to this one's, with a device. The two may be on any devices.
    ///
    /// # Errors
    ///
    /// They differ in size or in context, or the copy fails.
    pub fn copy_from(&mut self, source: &Self) -> Result<(), BufferError> {
        if source.size != self.size || source.context != self.context {
            return Err(BufferError::Mismatch);
        }
        let has_owner = matches!(self.memory, MemoryType::Device | MemoryType::Shared);
        self.copy(if has_owner { &self.device } else { &source.device }, &self.block, &source.block)
    }

    /// `to` is one of this buffer's blocks, which the caller has borrowed exclusively, and `from` has the same size.
    fn copy(&self, device: &Device, to: &Block, from: &Block) -> Result<(), BufferError> {
        // SAFETY: The blocks are distinct, live and of this size, and the call waits for the copy.
        Ok(unsafe { self.context.copy_now(device, to.as_ptr(), from.as_ptr(), self.size) }?)
    }

    /// What the driver says about the buffer.
    ///
    /// # Errors
    ///
    /// The driver fails to answer.
    pub fn describe(&self) -> Result<BufferDescription, BufferError> {
        let (native, start) = (self.context.native(), self.as_ptr());
        let ask = || match native.allocation_properties(start)? {
            Some(properties) => native.address_range(start).map(|range| (range, Some(properties))),
            None => Ok(((start, self.size), None)),
        };
        let ((base, allocation_size), properties) = ask().map_err(ur_context::Error::from)?;
        Ok(BufferDescription {
            address: start.addr(),
            base: base.addr(),
            allocation_size,
            offset: start.addr() - base.addr(),
            driver_type: properties.map(|properties| properties.memory),
            device: properties.and_then(|properties| self.context.platform().device_from_native(properties.device)),
            memory: self.memory,
        })
    }
}

/// Where a [`TestBuffer`] lies. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferDescription {
    /// The address of the device's view.
    pub address: usize,
    /// The address of the driver allocation that holds it. A heap buffer is its own base.
    pub base: usize,
    /// The size of that allocation in bytes.
    pub allocation_size: usize,
    /// The distance from the base.
    pub offset: usize,
    /// The driver's type for it, which heap memory lacks.
    pub driver_type: Option<level_zero::MemoryType>,
    /// The owner, which host memory lacks.
    pub device: Option<Device>,
    /// The type that was asked for.
    pub memory: MemoryType,
}

impl fmt::Display for BufferDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, base, allocation_size, offset, memory, .. } = self;
        write!(f, "{memory} buffer at {address:#x}, offset {offset} in {allocation_size} bytes at {base:#x}")?;
        self.driver_type.iter().try_for_each(|memory| write!(f, ", driver type {memory:?}"))?;
        self.device.iter().try_for_each(|device| write!(f, ", on {}", device.name()))
    }
}
