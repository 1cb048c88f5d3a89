//! Where a block is to live.

use super::Device;
use crate::MemoryKind;

/// A kind of memory together with the device that owns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place<'a> {
    /// [`MemoryKind::Host`], which has no owner.
    Host,
    /// [`MemoryKind::Device`].
    Device(&'a Device),
    /// [`MemoryKind::Shared`].
    Shared(&'a Device),
    /// [`MemoryKind::SharedReadOnly`].
    SharedReadOnly(&'a Device),
}

impl<'a> Place<'a> {
    /// Memory of this kind for this device. Host memory ignores the device.
    #[inline]
    pub fn new(kind: MemoryKind, device: &'a Device) -> Self {
        match kind {
            MemoryKind::Host => Self::Host,
            MemoryKind::Device => Self::Device(device),
            MemoryKind::Shared => Self::Shared(device),
            MemoryKind::SharedReadOnly => Self::SharedReadOnly(device),
        }
    }

    /// The kind of memory.
    #[inline]
    pub fn kind(self) -> MemoryKind {
        match self {
            Self::Host => MemoryKind::Host,
            Self::Device(_) => MemoryKind::Device,
            Self::Shared(_) => MemoryKind::Shared,
            Self::SharedReadOnly(_) => MemoryKind::SharedReadOnly,
        }
    }

    /// The owner, which host memory lacks.
    #[inline]
    pub fn device(self) -> Option<&'a Device> {
        match self {
            Self::Host => None,
            Self::Device(device) | Self::Shared(device) | Self::SharedReadOnly(device) => Some(device),
        }
    }
}
