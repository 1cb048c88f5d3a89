//! Commands in a form that can be kept, and their translation into stream operations.

use std::ffi::{c_int, c_uint};
use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use level_zero_sys::*;
use smallvec::SmallVec;
use zectx_front::{Address, Error, Region, Result};

use crate::builtin::MAX_PATTERN;
use crate::event::Signal;
use crate::gpu::Current;
use crate::graph::Graph;
use crate::kernel::Launch;
use crate::stream::read_clock;
use crate::sys::{self, CUDA_MEMCPY2D, Handle};

/// What a step does. It is checked when it is made, so that CUDA rarely refuses it later.
#[derive(Clone)]
pub(crate) enum Work {
    /// A stream is in order, so barriers, signals and waits need no operation of their own.
    Nothing,
    Copy {
        destination: Address,
        source: Address,
        size: usize,
    },
    /// The destination and the source.
    CopyRegion(Box<[Region; 2]>),
    Fill {
        destination: Address,
        pattern: SmallVec<[u8; 16]>,
        size: usize,
    },
    Prefetch {
        address: Address,
        size: usize,
    },
    Advise {
        address: Address,
        size: usize,
        advice: c_uint,
        device: c_int,
    },
    Reset(Arc<Signal>),
    Timestamp {
        destination: Address,
    },
    Launch(Box<Launch>),
    Graph(Arc<Graph>),
}

impl Work {
    pub(crate) fn copy_region(destination: Region, source: Region) -> Result<Self> {
        if destination.extent != source.extent {
            return Err(Error::INVALID_ARGUMENT);
        }
        Ok(if source.span() == 0 { Self::Nothing } else { Self::CopyRegion(Box::new([destination, source])) })
    }

    pub(crate) fn fill(destination: Address, pattern: &[u8], size: usize) -> Result<Self> {
        if !pattern.len().is_power_of_two() || pattern.len() > MAX_PATTERN || !size.is_multiple_of(pattern.len()) {
            return Err(Error::INVALID_SIZE);
        }
        if !destination.is_multiple_of(pattern.len().min(8)) {
            return Err(Error::UNSUPPORTED_ALIGNMENT);
        }
        Ok(if size == 0 { Self::Nothing } else { Self::Fill { destination, pattern: pattern.into(), size } })
    }

    /// Advice about managed memory. That which CUDA has no word for is dropped, as hints may be.
    pub(crate) fn advise(address: Address, size: usize, advice: ze_memory_advice_t, device: c_int) -> Self {
        let (advice, device) = match advice {
            ZE_MEMORY_ADVICE_SET_READ_MOSTLY => (sys::CU_MEM_ADVISE_SET_READ_MOSTLY, device),
            ZE_MEMORY_ADVICE_CLEAR_READ_MOSTLY => (sys::CU_MEM_ADVISE_UNSET_READ_MOSTLY, device),
            ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION => (sys::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, device),
            ZE_MEMORY_ADVICE_SET_SYSTEM_MEMORY_PREFERRED_LOCATION => {
                (sys::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, sys::DEVICE_CPU)
            }
            ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION | ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION => {
                (sys::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, device)
            }
            _ => return Self::Nothing,
        };
        Self::Advise { address, size, advice, device }
    }

    pub(crate) fn launch(&self) -> Option<&Launch> {
        if let Self::Launch(launch) = self { Some(launch) } else { None }
    }

    /// Whether the work may use an allocation. A kernel may use any.
    pub(crate) fn may_touch(&self, allocation: &Range<Address>) -> bool {
        match self {
            Self::Nothing | Self::Reset(_) => false,
            Self::Copy { destination, source, .. } => allocation.contains(destination) || allocation.contains(source),
            Self::CopyRegion(sides) => sides.iter().any(|side| allocation.contains(&side.row(0, 0))),
            Self::Fill { destination, .. } | Self::Timestamp { destination } => allocation.contains(destination),
            Self::Prefetch { address, .. } | Self::Advise { address, .. } => allocation.contains(address),
            Self::Launch(_) | Self::Graph(_) => true,
        }
    }

    /// # Safety
    ///
    /// `stream` is a live stream of the current GPU, and the work's memory stays valid until it has run.
    #[inline(always)]
    pub(crate) unsafe fn issue(&self, current: &Current, stream: Handle) -> Result {
        let cu = current.gpu.cu;
        // SAFETY: By this function's contract.
        unsafe {
            match *self {
                Self::Nothing | Self::Copy { size: 0, .. } => Ok(()),
                Self::Copy { destination, source, size } => {
                    (cu.cuMemcpyAsync)(destination, source, size, stream).check()
                }
                Self::CopyRegion(ref sides) => copy_region(current, stream, &sides[0], &sides[1]),
                Self::Fill { destination, ref pattern, size } => fill(current, stream, destination, pattern, size),
                Self::Prefetch { address, size } => {
                    (cu.cuMemPrefetchAsync)(address, size, current.gpu.raw, stream).check()
                }
                Self::Advise { address, size, advice, device } => {
                    (cu.cuMemAdvise)(address, size, advice, device).check()
                }
                // Steps are issued in an order that respects every wait, so none can tell that this comes early.
                Self::Reset(ref signal) => {
                    signal.clear();
                    Ok(())
                }
                Self::Timestamp { destination } => write_clock(current, stream, destination),
                Self::Launch(ref launch) => launch.issue(current, stream),
                Self::Graph(ref graph) => graph.issue(current, stream),
            }
        }
    }
}

/// Has the contract of [`Work::issue`].
unsafe fn copy_region(current: &Current, stream: Handle, destination: &Region, source: &Region) -> Result {
    let (cu, [width, height, depth]) = (current.gpu.cu, source.extent);
    let takes_pitch = |side: &Region| (width..=c_int::MAX as usize).contains(&side.row_pitch);
    let slice = |z| CUDA_MEMCPY2D {
        srcMemoryType: sys::CU_MEMORYTYPE_UNIFIED,
        srcDevice: source.row(0, z),
        srcPitch: source.row_pitch,
        dstMemoryType: sys::CU_MEMORYTYPE_UNIFIED,
        dstDevice: destination.row(0, z),
        dstPitch: destination.row_pitch,
        WidthInBytes: width,
        Height: height,
        ..Default::default()
    };
    for z in 0..depth {
        if takes_pitch(destination) && takes_pitch(source) {
            // SAFETY: By this function's contract.
            unsafe { (cu.cuMemcpy2DAsync_v2)(&slice(z), stream) }.check()?;
            continue;
        }
        for y in 0..height {
            // SAFETY: By this function's contract.
            unsafe { (cu.cuMemcpyAsync)(destination.row(y, z), source.row(y, z), width, stream) }.check()?;
        }
    }
    Ok(())
}

/// Has the contract of [`Work::issue`].
unsafe fn fill(current: &Current, stream: Handle, destination: Address, pattern: &[u8], size: usize) -> Result {
    let cu = current.gpu.cu;
    // SAFETY: By this function's contract. Ordinary host memory is written only after the stream's earlier work.
    unsafe {
        if !current.is_mapped(destination)? {
            (cu.cuStreamSynchronize)(stream).check()?;
            let bytes = slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(destination), size);
            bytes.chunks_exact_mut(pattern.len()).for_each(|chunk| chunk.copy_from_slice(pattern));
            return Ok(());
        }
        match *pattern {
            [a] => (cu.cuMemsetD8Async)(destination, a, size, stream).check(),
            [a, b] => (cu.cuMemsetD16Async)(destination, u16::from_ne_bytes([a, b]), size / 2, stream).check(),
            [a, b, c, d] => {
                (cu.cuMemsetD32Async)(destination, u32::from_ne_bytes([a, b, c, d]), size / 4, stream).check()
            }
            _ => current.fill_words(stream, destination, pattern, size),
        }
    }
}

/// Has the contract of [`Work::issue`].
unsafe fn write_clock(current: &Current, stream: Handle, destination: Address) -> Result {
    // SAFETY: By this function's contract, and the destination was checked to be aligned.
    unsafe {
        if current.is_mapped(destination)? {
            return current.stamp(stream, destination);
        }
        ptr::with_exposed_provenance_mut::<u64>(destination).write(read_clock(current, stream)?);
    }
    Ok(())
}
