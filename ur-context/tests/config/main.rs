//! Settings: their parsers, their errors, their origins, and their manual.

mod manual;
mod pool_string;
#[path = "../sharing/restart.rs"]
mod restart;
mod sizes;
mod variables;

use proptest::test_runner::{self, RngSeed};
use ur_context::{Config, ConfigError, Error, Setting};

fn with(name: &str, value: &str) -> Config {
    Config::from_vars([(name, value)]).unwrap_or_else(|error| panic!("{error}"))
}

fn refusal(name: &str, value: &str) -> ConfigError {
    match Config::from_vars([(name, value)]) {
        Err(Error::Config(error)) => *error,
        other => panic!("{name}={value} gave {other:?}"),
    }
}

fn setting(config: &Config, name: &str) -> Setting {
    config.describe().into_iter().find(|setting| setting.name == name).expect("the setting exists")
}

/// The same cases on every run. `PROPTEST_CASES` asks for more.
fn seeded() -> test_runner::Config {
    test_runner::Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..test_runner::Config::default() }
}
