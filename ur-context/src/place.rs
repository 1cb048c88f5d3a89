//! The kinds of memory, and where a block is to live.

use std::fmt;

use crate::Device;

/// A kind of unified shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Pinned host memory, which the host and every device can reach.
    Host,
    /// Memory of one device, which the host cannot touch.
    Device,
    /// Memory that migrates between the host and a device.
    Shared,
    /// Shared memory that the device only reads, so that several blocks may migrate together.
    SharedReadOnly,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::Device => "device",
            Self::Shared => "shared",
            Self::SharedReadOnly => "read-only shared",
        })
    }
}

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
