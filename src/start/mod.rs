//! `zectx run` and `zectx env`: the variables under which a SYCL program runs on zectx.
//!
//! Intel's runtime looks for adapters under fixed names. Ours is offered as its first Level Zero adapter, and the
//! second is told to list nothing. Unlike `UR_ADAPTERS_FORCE_LOAD`, that leaves other adapters, such as OpenCL's,
//! alone.

mod installation;
mod recording;

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use zectx_drivers::DriverName;

use self::installation::Installation;
pub(crate) use self::recording::Recording;
use crate::affinity::CannotRun;
use crate::output::Format;

const ADAPTER: &str = "libur_adapter_zectx.so";
const ADAPTER_ALIAS: &str = "libur_adapter_level_zero.so.0";
const LOADER: &str = "libze_loader.so.1";
const OPENCL_RUNTIME: &str = "libintelocl.so";
const ADAPTER_PATH: &str = "UR_ADAPTERS_SEARCH_PATH";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const SPIRV: &str = "ZECTX_SOFT_SPIRV";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    recording: Recording,

    /// The program and its arguments
    #[arg(trailing_var_arg = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Changes to the environment.
#[derive(Default)]
struct Changes {
    set: Vec<(&'static str, OsString)>,
    unset: Vec<&'static str>,
}

#[derive(Serialize)]
struct Listing {
    set: serde_json::Map<String, serde_json::Value>,
    unset: Vec<&'static str>,
}

pub(crate) fn run(arguments: &Arguments, driver: DriverName, format: Format) -> Result<()> {
    ensure!(format == Format::Text, "the output of `run` is the program's own; `zectx env --json` lists the variables");
    let (changes, program) = (changes(driver, &arguments.recording)?, &arguments.command[0]);
    let mut command = Command::new(program);
    command.args(&arguments.command[1..]).envs(changes.set);
    changes.unset.iter().for_each(|name| _ = command.env_remove(name));
    Err(CannotRun { program: program.clone(), source: command.exec() }.into())
}

pub(crate) fn print(recording: &Recording, driver: DriverName, format: Format) -> Result<()> {
    let Changes { set, unset } = changes(driver, recording)?;
    let (mut listing, mut script) = (Listing { set: serde_json::Map::new(), unset }, String::new());
    for (name, value) in set {
        let value = value.to_str().with_context(|| format!("{name} would not be UTF-8 text; use `zectx run`"))?;
        listing.set.insert(name.into(), value.into());
        script += &format!("export {name}={}\n", shlex::try_quote(value)?);
    }
    format.print(&listing, |listing| format!("{script}unset {}", listing.unset.join(" ")))
}

fn changes(driver: DriverName, recording: &Recording) -> Result<Changes> {
    let installation = Installation::holding(ADAPTER)?;
    let mut adapters = list(ADAPTER_PATH, b',');
    adapters.retain(|folder| !Installation::is_alias_folder(folder));
    adapters.insert(0, installation.alias(ADAPTER, ADAPTER_ALIAS)?);
    let mut changes = Changes {
        set: vec![(ADAPTER_PATH, join(adapters, ",")), ("UR_LOADER_USE_LEVEL_ZERO_V2", "0".into())],
        // The first would turn the search off, and the second would wake Intel's other adapter.
        unset: vec!["UR_ADAPTERS_FORCE_LOAD", "SYCL_UR_USE_LEVEL_ZERO_V2"],
    };
    changes.set.extend(recording.variables()?);
    if ![DriverName::Auto, DriverName::System].contains(&driver) {
        changes.use_own_driver(driver)?;
    }
    Ok(changes)
}

impl Changes {
    fn use_own_driver(&mut self, driver: DriverName) -> Result<()> {
        let file = format!("libze_{driver}.so");
        let installation = Installation::holding(&file)?;
        self.set.push(("ZE_ENABLE_ALT_DRIVERS", installation.folder.join(&file).into()));
        // Intel's idle adapter would otherwise choose Sysman's deprecated mode, in which free memory is not read.
        self.set.push(("UR_L0_ENABLE_SYSMAN_ENV_DEFAULT", "0".into()));

        let inherited = list(LIBRARY_PATH, b':');
        let mut folders = inherited.clone();
        folders.retain(|folder| !Installation::is_alias_folder(folder));
        let stand_in = installation.alias(&file, LOADER);
        // A loader that was found in a folder of ours is a driver that an earlier command put there.
        if folders != inherited || ur_context::level_zero::sys::Api::load().is_err() {
            folders.push(stand_in?);
        }
        if driver == DriverName::Soft {
            self.offer_spirv(&installation, &mut folders);
        }
        if folders != inherited {
            self.set.push((LIBRARY_PATH, join(folders, ":")));
        }
        Ok(())
    }

    /// Turns SPIR-V on if Intel's OpenCL CPU runtime is at hand, unless the user has chosen.
    fn offer_spirv(&mut self, installation: &Installation, folders: &mut Vec<PathBuf>) {
        let has_runtime = |folder: &PathBuf| folder.join(OPENCL_RUNTIME).is_file();
        if !folders.iter().any(has_runtime) {
            let places = [("VIRTUAL_ENV", "lib"), ("CONDA_PREFIX", "lib"), ("CONDA_PREFIX", "lib/intel-ocl-cpu")];
            let places =
                places.map(|(prefix, folder)| Path::new(&env::var_os(prefix).unwrap_or_default()).join(folder));
            let mut places = [installation.folder.clone()].into_iter().chain(places);
            let Some(folder) = places.find(|folder| folder.is_absolute() && has_runtime(folder)) else { return };
            folders.push(folder);
        }
        if env::var(SPIRV).unwrap_or_default().trim().is_empty() {
            self.set.push((SPIRV, "on".into()));
        }
    }
}

/// The folders that a variable lists.
fn list(variable: &str, separator: u8) -> Vec<PathBuf> {
    use std::os::unix::ffi::OsStrExt;

    let Some(value) = env::var_os(variable).filter(|value| !value.is_empty()) else { return Vec::new() };
    value.as_bytes().split(|&byte| byte == separator).map(|folder| OsStr::from_bytes(folder).into()).collect()
}

fn join(folders: Vec<PathBuf>, separator: &str) -> OsString {
    folders.into_iter().map(OsString::from).collect::<Vec<_>>().join(OsStr::new(separator))
}
