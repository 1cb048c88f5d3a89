//! Settings: their defaults, the variables that change them, and where each value came from.
//!
//! A value is either used or refused. One that is valid but steers nothing here says so in [`Config::describe`].

mod builder;
mod describe;
mod pool_string;
mod settings;
mod size;
mod unknown;
mod values;
mod variables;

use std::borrow::Cow;
use std::collections::HashMap;
use std::env;
use std::ffi::OsStr;

use process_sync::PerProcess;

use self::describe::Given;
pub use self::describe::{Setting, SettingSource};
pub use self::settings::{CopyEngines, ResidentOn, TraceDetail};
pub(crate) use self::settings::{MemorySettings, PoolLimits, QueueSettings, RecordingSettings, SharingSettings};
pub use self::size::{SizeError, parse_size};
use self::variables::{VARIABLES, Variable};
use crate::error::{ConfigError, Fault, Result};

/// The settings of a context.
///
/// Start from [`default`](Self::default) or [`from_env`](Self::from_env), and change it with the `with_` methods. Two
/// values are equal if their settings are, wherever those came from.
///
/// ```
/// use ur_context::Config;
///
/// let typed = Config::default().with_budget(2 << 30).with_decay(None);
/// assert_eq!(typed, Config::from_vars([("ZECTX_BUDGET", "2 GiB"), ("ZECTX_DECAY", "never")])?);
/// # Ok::<(), ur_context::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Config {
    pub(crate) memory: MemorySettings,
    pub(crate) queues: QueueSettings,
    pub(crate) sharing: SharingSettings,
    pub(crate) recording: RecordingSettings,
    /// The variables that were set, in the order in which they were applied.
    given: Vec<Given>,
}

impl Config {
    /// The defaults, changed by the environment's variables as they were at the first call in this process.
    ///
    /// That call warns on standard error of each variable that is named like a setting and is none.
    ///
    /// # Errors
    ///
    /// A variable has an invalid value.
    pub fn from_env() -> Result<Self> {
        static ENVIRONMENT: PerProcess<Result<Config>> = PerProcess::new();
        ENVIRONMENT
            .get_or_init(|| {
                unknown::warn(env::vars_os());
                Self::from_vars(env::vars_os())
            })
            .clone()
    }

    /// The defaults, changed by these variables instead of the environment's.
    ///
    /// # Errors
    ///
    /// A variable has an invalid value.
    pub fn from_vars<N: AsRef<OsStr>, V: AsRef<OsStr>>(variables: impl IntoIterator<Item = (N, V)>) -> Result<Self> {
        Self::default().with_vars(variables)
    }

    /// Applies variables over the current settings. Unknown names and blank values are passed over.
    ///
    /// # Errors
    ///
    /// A variable has an invalid value.
    pub fn with_vars<N: AsRef<OsStr>, V: AsRef<OsStr>>(
        mut self,
        variables: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self> {
        let variables: Vec<(N, V)> = variables.into_iter().collect();
        let values: HashMap<&OsStr, &OsStr> =
            variables.iter().map(|(name, value)| (name.as_ref(), value.as_ref())).collect();
        let value_of = |name: &'static str| {
            let value = values.get(OsStr::new(name))?.to_string_lossy();
            (!value.trim().is_empty()).then_some((name, value))
        };
        for (index, variable) in VARIABLES.iter().enumerate() {
            if let Some((name, value)) = value_of(variable.name).or_else(|| value_of(variable.alias?)) {
                self.read(variable, &value)
                    .map_err(|fault| ConfigError::new(name, &value, variable.accepted, fault))?;
                self.given.push(Given { index, name, value: value.trim().to_owned() });
            }
        }
        Ok(self)
    }

    #[expect(clippy::ptr_arg, reason = "an owned text is one that was not UTF-8")]
    fn read<'a>(&mut self, variable: &Variable, value: &'a Cow<'_, str>) -> Result<(), Fault<'a>> {
        match value {
            Cow::Borrowed(text) => (variable.read)(self, text.trim()),
            Cow::Owned(text) => Err(Fault::new(text, "is not UTF-8")),
        }
    }

    /// Whether the context tells a runtime that it may hand over 2D copies whole.
    pub fn native_copy_2d(&self) -> bool {
        self.memory.native_copy_2d
    }

    /// Whether kernels are built to address blocks of over 4 GiB, on cards where that is not the rule, and a runtime is
    /// told that one block may take all of a device. Such blocks can be allocated either way.
    pub fn relaxed_allocation_limits(&self) -> bool {
        self.memory.relaxed_allocation_limits
    }

    /// Whether a runtime that divides a device by affinity domain gets its compute slices, if it has no tiles.
    pub fn slices_by_affinity(&self) -> bool {
        self.queues.slices_by_affinity
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        (&self.memory, &self.queues, &self.sharing, &self.recording)
            == (&other.memory, &other.queues, &other.sharing, &other.recording)
    }
}

impl Eq for Config {}
