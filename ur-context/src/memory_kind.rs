//! The kinds of memory.

use std::fmt;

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
