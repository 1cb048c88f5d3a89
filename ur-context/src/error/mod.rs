//! What can go wrong, with the values that caused it.

mod setting;

use std::fmt;

use bytesize::ByteSize;
use level_zero::{DiscoveryError, sys};

pub use self::setting::ConfigError;
pub(crate) use self::setting::Fault;
use crate::MemoryKind;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed call. Unless the device is lost, the context stays usable and nothing has leaked.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no loader, no driver or no device.
    #[error(transparent)]
    Discovery(Box<DiscoveryError>),
    /// A driver call failed.
    #[error(transparent)]
    Driver(#[from] level_zero::Error),
    /// An allocation failed even after everything reclaimable had gone back.
    #[error(transparent)]
    OutOfMemory(Box<OutOfMemory>),
    /// A setting cannot be used.
    #[error(transparent)]
    Config(Box<ConfigError>),
    /// No allocation can have this size.
    #[error("cannot allocate {size} bytes: {reason}")]
    #[non_exhaustive]
    InvalidSize {
        /// The size in bytes.
        size: usize,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// The alignment is neither 0 nor a power of two.
    #[error("an alignment of {alignment} is not a power of two")]
    #[non_exhaustive]
    InvalidAlignment {
        /// The alignment in bytes.
        alignment: usize,
    },
    /// The pointer is not what the call needs: it is already freed, inside a block, or not this context's.
    #[error("pointer {address:#x} {reason}")]
    #[non_exhaustive]
    InvalidPointer {
        /// The pointer's address.
        address: usize,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// Neither the device nor any of its ancestors is in the context.
    #[error("device \"{name}\" is not part of this context")]
    #[non_exhaustive]
    InvalidDevice {
        /// The device's name.
        name: Box<str>,
    },
    /// Some other argument breaks the call's rules.
    #[error("invalid {argument}: {reason}")]
    #[non_exhaustive]
    InvalidArgument {
        /// Which argument.
        argument: &'static str,
        /// What is wrong with it.
        reason: Box<str>,
    },
    /// The driver or the device lacks something that the call needs.
    #[error("{feature} is not supported by this driver or device")]
    #[non_exhaustive]
    Unsupported {
        /// What is missing.
        feature: &'static str,
    },
    /// A module did not build or link.
    #[error("{cause}; the build log {}{log}", if log.is_empty() { "is empty" } else { "says: " })]
    #[non_exhaustive]
    Build {
        /// The failed call.
        cause: level_zero::Error,
        /// The compiler's messages.
        log: Box<str>,
    },
    /// A system call failed.
    #[error("{operation} failed: {}", std::io::Error::from_raw_os_error(*errno))]
    #[non_exhaustive]
    System {
        /// What was being done.
        operation: Box<str>,
        /// The error number.
        errno: i32,
    },
    /// The object was made before this process was forked.
    #[error("used after fork: the object belongs to the parent process; list the devices and make a context again")]
    Forked,
}

/// The broad class of an [`Error`], whichever layer found it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Device or shared memory, or a device's budget, ran out.
    OutOfDeviceMemory,
    /// Host memory, or another resource of the process, ran out.
    OutOfHostMemory,
    /// The device hung, was reset or was removed.
    DeviceLost,
    /// An argument or a setting is wrong.
    InvalidInput,
    /// The driver, the device or the system lacks a feature.
    Unsupported,
    /// There is no device to use, or none in this forked child.
    Unavailable,
    /// Anything else.
    Other,
}

impl Error {
    /// The error's broad class.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Discovery(_) | Self::Forked => ErrorKind::Unavailable,
            Self::Driver(error) => kind_of_driver_error(error),
            Self::OutOfMemory(error) if error.kind == MemoryKind::Host => ErrorKind::OutOfHostMemory,
            Self::OutOfMemory(_) => ErrorKind::OutOfDeviceMemory,
            Self::Config(_)
            | Self::InvalidSize { .. }
            | Self::InvalidAlignment { .. }
            | Self::InvalidPointer { .. }
            | Self::InvalidDevice { .. }
            | Self::InvalidArgument { .. }
            | Self::Build { .. } => ErrorKind::InvalidInput,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::System { errno, .. } => match *errno {
                libc::EBADF | libc::EINVAL | libc::ESRCH | libc::EPERM => ErrorKind::InvalidInput,
                libc::EMFILE | libc::ENOMEM => ErrorKind::OutOfHostMemory,
                libc::ENODEV | libc::ENOSYS | libc::ENOTSUP => ErrorKind::Unsupported,
                _ => ErrorKind::Other,
            },
        }
    }

    /// Whether the device or the driver has gone, so that work will neither finish nor touch anything.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Driver(error) if error.is_device_lost() || error.is_uninitialized())
    }

    #[cold]
    pub(crate) fn invalid(argument: &'static str, reason: impl Into<Box<str>>) -> Self {
        Self::InvalidArgument { argument, reason: reason.into() }
    }

    #[cold]
    pub(crate) fn cannot_be_captured() -> Self {
        let reason = "a graph holds only copies, fills, hints and launches: waits, events, callbacks, raw frees and \
                      copies of host slices belong before or after the capture";
        Self::invalid("call during a capture", reason)
    }

    #[cold]
    pub(crate) fn system(operation: impl Into<Box<str>>, error: impl Into<std::io::Error>) -> Self {
        Self::System { operation: operation.into(), errno: error.into().raw_os_error().unwrap_or(libc::EIO) }
    }
}

fn kind_of_driver_error(error: &level_zero::Error) -> ErrorKind {
    match error.result() {
        _ if error.is_device_lost() => ErrorKind::DeviceLost,
        sys::ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY => ErrorKind::OutOfDeviceMemory,
        sys::ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY => ErrorKind::OutOfHostMemory,
        sys::ZE_RESULT_ERROR_UNINITIALIZED => ErrorKind::Unavailable,
        sys::ZE_RESULT_ERROR_UNSUPPORTED_VERSION | sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE => ErrorKind::Unsupported,
        sys::ZE_RESULT_ERROR_INVALID_ARGUMENT..=sys::ZE_RESULT_ERROR_OVERLAPPING_REGIONS => ErrorKind::InvalidInput,
        _ => ErrorKind::Other,
    }
}

impl From<DiscoveryError> for Error {
    fn from(error: DiscoveryError) -> Self {
        match error {
            DiscoveryError::Driver(error) => Self::Driver(error),
            other => Self::Discovery(Box::new(other)),
        }
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Config(Box::new(error))
    }
}

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Self::OutOfMemory(Box::new(error))
    }
}

/// The state of a device's memory, or of the host's, when an allocation failed. Sizes are in bytes.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The kind of memory that was asked for.
    pub kind: MemoryKind,
    /// The size that was asked for.
    pub requested: usize,
    /// What callers hold.
    pub live: usize,
    /// What has been freed, but is still used by work that made no progress for as long as the settings wait.
    pub waiting: usize,
    /// What the pools hold but could not give back, because live blocks share its driver allocations.
    pub idle: usize,
    /// What the device has free, if that is known.
    pub free: Option<usize>,
    /// Whether `free` is an estimate, and not the driver's reading.
    pub free_is_estimate: bool,
    /// The budget, if it was the cause.
    pub budget: Option<usize>,
    /// The driver's refusal, if that was the cause.
    pub cause: Option<level_zero::Error>,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes: usize| ByteSize(bytes as u64);
        let (requested, live, idle) = (size(self.requested), size(self.live), size(self.idle));
        write!(f, "out of {} memory: {requested} requested, {live} live, {idle} idle", self.kind)?;
        if self.waiting > 0 {
            write!(f, ", {} waiting for unfinished work", size(self.waiting))?;
        }
        if let Some(free) = self.free {
            write!(f, ", {} free{}", size(free), if self.free_is_estimate { " (estimated)" } else { "" })?;
        }
        if let Some(budget) = self.budget {
            write!(f, "; the budget allows {}", size(budget))?;
        }
        if let Some(cause) = self.cause {
            write!(f, " ({cause})")?;
        }
        Ok(())
    }
}
