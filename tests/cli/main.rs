//! Runs the `zectx` binary as a user does.
//!
//! Paths are relative to the repository's root, and `ZECTX_TEST_BINARY` names the binary where it is not where cargo
//! built it, so that these tests can be built on one machine and run on another.

mod affinity;
mod bench;
mod check;
mod compare;
mod devices;
mod explain;
mod explain_page;
mod identity;
mod intel_driver;
mod made_up;
mod outliers;
mod ranks;
mod replay;
mod runs;
mod snapshots;
mod start;
mod stored;

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use assert_cmd::assert::{Assert, OutputAssertExt};
use serde_json::Value;

/// Makes `zectx bench` quick in a debug build.
const QUICK: &str = "--time 0 --sizes 1k,4k";

/// Variables by which the shell or the job that runs the tests could change their results.
const FOREIGN_PREFIXES: [&str; 12] = [
    "ZECTX_SOFT_",
    "ZECTX_TRACE",
    "ZECTX_SYSFS",
    "MPI_",
    "PMI_",
    "OMPI_",
    "MV2_",
    "PALS_",
    "SLURM_",
    "FLUX_",
    "JSM_",
    "LOCAL_RANK",
];

/// The words that start the binary, which on Intel's simulated driver goes through a runner.
fn program() -> Vec<OsString> {
    let binary = env::var_os("ZECTX_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_zectx").into());
    env::var_os("INTEL_DRIVER_RUNNER").into_iter().chain([binary]).collect()
}

fn command(words: &[OsString], driver: &str, arguments: &str) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["--driver", driver]).args(arguments.split_whitespace());
    for (name, _) in env::vars_os() {
        if FOREIGN_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

fn on(driver: &str, arguments: &str) -> Command {
    command(&program(), driver, arguments)
}

fn test_driver() -> String {
    env::var("ZECTX_TEST_DRIVER").ok().filter(|name| !name.is_empty()).unwrap_or_else(|| "soft".into())
}

/// Runs on the driver that `ZECTX_TEST_DRIVER` names.
fn zectx(arguments: &str) -> Command {
    on(&test_driver(), arguments)
}

/// The option that leaves out the command's kernel on the stand-in GPU, which does not run it.
fn skipping_kernels_on_the_stand_in() -> &'static str {
    let is_stand_in = test_driver() == "system" && env::var_os("STAND_IN_GPU_CARD").is_some();
    if is_stand_in { "--skip kernel" } else { "" }
}

/// Runs on the software driver, with three cards of two tiles each.
fn on_three_cards(arguments: &str) -> Command {
    let mut command = on("soft", arguments);
    command.envs(THREE_CARDS).env_remove("ZE_AFFINITY_MASK");
    command
}

const THREE_CARDS: [(&str, &str); 3] =
    [("ZECTX_SOFT_DEVICES", "3"), ("ZECTX_SOFT_TILES", "2"), ("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE")];

trait Outcome: Sized {
    fn run(self) -> Assert;

    /// The standard output of a run that succeeds.
    fn text(self) -> String {
        String::from_utf8(self.run().success().get_output().stdout.clone()).unwrap()
    }

    /// The one JSON object that a successful run prints.
    fn json(self) -> Value {
        let value: Value = serde_json::from_str(&self.text()).unwrap();
        assert!(value.is_object());
        value
    }

    /// The JSON object of a run that prints one and exits with 1.
    fn json_of_failure(self) -> Value {
        serde_json::from_slice(&self.run().code(1).get_output().stdout).unwrap()
    }

    /// Asserts a failure that is no panic, prints no result, and mentions each of `causes`.
    fn fails_with(self, causes: &[&str]) {
        let outcome = self.run().failure().stdout("");
        let (status, message) = (outcome.get_output().status, String::from_utf8_lossy(&outcome.get_output().stderr));
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {message}");
        assert!(causes.iter().all(|cause| message.contains(cause)), "expected {causes:?} in: {message}");
    }
}

impl Outcome for &mut Command {
    fn run(self) -> Assert {
        self.assert()
    }
}

impl Outcome for Assert {
    fn run(self) -> Assert {
        self
    }
}

/// Runs where no GPU driver loads. The runner is left out, whose own loader would be found first.
fn without_hardware(folder: &Path, driver: &str, arguments: &str) -> Command {
    for library in ["libze_loader.so.1", "libcuda.so.1", "libcuda.so"] {
        fs::write(folder.join(library), "").unwrap();
    }
    let mut command = command(&program()[program().len() - 1..], driver, arguments);
    command.env("LD_LIBRARY_PATH", folder);
    command
}

fn with_input(command: Command, input: impl Into<Vec<u8>>) -> Assert {
    assert_cmd::Command::from_std(command).write_stdin(input).assert()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The distinct values that a list's entries have for a key, in the order of their first appearance.
fn distinct<'a>(entries: impl IntoIterator<Item = &'a Value>, key: &str) -> Vec<&'a str> {
    let values: indexmap::IndexSet<_> = entries.into_iter().filter_map(|entry| entry[key].as_str()).collect();
    values.into_iter().collect()
}
