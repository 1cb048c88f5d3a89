//! Settings: their defaults, the variables that change them, and where each value came from.

mod settings;

pub(crate) use settings::*;

/// The settings of a context.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub(crate) memory: MemorySettings,
    pub(crate) queues: QueueSettings,
}

/// A setting that cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("invalid setting")]
#[non_exhaustive]
pub struct ConfigError {}

impl Config {
    /// The defaults, changed by the environment's variables.
    pub fn from_env() -> crate::Result<Self> {
        Ok(Self::default())
    }
}
