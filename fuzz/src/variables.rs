//! Any bytes in any variable give settings that read back from what they print, or an error that names the variable.
//!
//! The first byte of the input chooses the variable.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use ur_context::{Config, Setting};

static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(|| Config::default().describe());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, value)) = bytes.split_first() else { return };
    let name = SETTINGS[usize::from(choice) % SETTINGS.len()].name;
    match Config::from_vars([(name, OsStr::from_bytes(value))]) {
        Ok(config) => zectx_fuzz::check_reads_back(&config),
        Err(error) => {
            assert!(error.to_string().contains(name));
            zectx_fuzz::check_message(&error);
        }
    }
});
