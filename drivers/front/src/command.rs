//! Everything that can be appended to a list.

use level_zero_sys::ze_memory_advice_t;

use crate::{Address, DeviceId};

/// One append, without its signal and wait events. `E` and `K` are the back end's event and kernel.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the arguments of the call that each variant names")]
pub enum Command<'a, E, K> {
    /// `zeCommandListAppendMemoryCopy`.
    Copy { destination: Address, source: Address, size: usize },
    /// `zeCommandListAppendMemoryCopyRegion`.
    CopyRegion { destination: Region, source: Region },
    /// `zeCommandListAppendMemoryFill`.
    Fill { destination: Address, pattern: &'a [u8], size: usize },
    /// `zeCommandListAppendMemoryPrefetch`, which has no events.
    Prefetch { address: Address, size: usize },
    /// `zeCommandListAppendMemAdvise`, which has no events.
    Advise { device: DeviceId, address: Address, size: usize, advice: ze_memory_advice_t },
    /// `zeCommandListAppendBarrier` and `zeCommandListAppendMemoryRangesBarrier`.
    Barrier,
    /// `zeCommandListAppendSignalEvent`: the event is the append's signal.
    Signal,
    /// `zeCommandListAppendWaitOnEvents`: the events are the append's waits.
    Wait,
    /// `zeCommandListAppendEventReset`.
    Reset(&'a E),
    /// `zeCommandListAppendWriteGlobalTimestamp`, which writes eight bytes.
    Timestamp { destination: Address },
    /// `zeCommandListAppendLaunchKernel` and its cooperative form. The kernel's state counts as it is now.
    Launch { kernel: &'a K, groups: [u32; 3], cooperative: bool },
}

impl<E, K> Clone for Command<'_, E, K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E, K> Copy for Command<'_, E, K> {}

impl<'a, E, K> Command<'a, E, K> {
    /// The same command for a wrapped back end.
    pub fn map<F, L>(
        self,
        event: impl FnOnce(&'a E) -> &'a F,
        kernel: impl FnOnce(&'a K) -> &'a L,
    ) -> Command<'a, F, L> {
        match self {
            Self::Copy { destination, source, size } => Command::Copy { destination, source, size },
            Self::CopyRegion { destination, source } => Command::CopyRegion { destination, source },
            Self::Fill { destination, pattern, size } => Command::Fill { destination, pattern, size },
            Self::Prefetch { address, size } => Command::Prefetch { address, size },
            Self::Advise { device, address, size, advice } => Command::Advise { device, address, size, advice },
            Self::Barrier => Command::Barrier,
            Self::Signal => Command::Signal,
            Self::Wait => Command::Wait,
            Self::Reset(outer) => Command::Reset(event(outer)),
            Self::Timestamp { destination } => Command::Timestamp { destination },
            Self::Launch { kernel: outer, groups, cooperative } => {
                Command::Launch { kernel: kernel(outer), groups, cooperative }
            }
        }
    }
}

/// One side of a region copy. Widths and the first coordinate are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The address of coordinate (0, 0, 0).
    pub base: Address,
    /// The region's first coordinate.
    pub origin: [usize; 3],
    /// Width, height and depth. A 2D copy has depth 1, slice 0 and slice pitch 0.
    pub extent: [usize; 3],
    /// Bytes from one row to the next.
    pub row_pitch: usize,
    /// Bytes from one slice to the next.
    pub slice_pitch: usize,
}

impl Region {
    /// The address of the region's part of a row, counted from its origin.
    pub fn row(&self, y: usize, z: usize) -> Address {
        let [x0, y0, z0] = self.origin;
        self.base
            .wrapping_add(x0)
            .wrapping_add((y0 + y).wrapping_mul(self.row_pitch))
            .wrapping_add((z0 + z).wrapping_mul(self.slice_pitch))
    }

    /// The bytes from the start of its first row to the end of its last.
    pub fn span(&self) -> usize {
        match self.extent {
            [0, ..] | [_, 0, _] | [.., 0] => 0,
            [width, height, depth] => {
                ((height - 1) * self.row_pitch).saturating_add((depth - 1) * self.slice_pitch).saturating_add(width)
            }
        }
    }
}
