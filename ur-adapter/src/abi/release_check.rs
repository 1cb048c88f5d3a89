//! Refuses a loader whose tables differ from ours.
//!
//! Several of Intel's releases pass the same version number with different tables, and filling the wrong ones corrupts
//! the loader's memory. A loader exports one function for each slot, so its exports tell the releases apart.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};
use ur_sys::*;

use super::failure::{Failure, Result};
use crate::tables;

/// Passes if the caller's `version` and the loader in this process, if there is one, are those of our bindings.
pub(crate) fn check_loader(version: ur_api_version_t) -> Result {
    static DIFFERENCE: OnceLock<Option<String>> = OnceLock::new();
    let difference = if version == UR_API_VERSION_CURRENT {
        DIFFERENCE.get_or_init(|| difference_in(&find_loader()?)).clone()
    } else {
        Some(format!("it asks for version {}.{}", version >> 16, version & 0xffff))
    };
    let Some(difference) = difference else { return Ok(()) };
    let message = format!(
        "this adapter needs the Unified Runtime loader of Intel's release 2026.2, and the program's differs: \
         {difference}; install that release, or unset UR_ADAPTERS_FORCE_LOAD"
    );
    // The loader drops a failing adapter without a word.
    Err(Failure::new(UR_RESULT_ERROR_UNSUPPORTED_VERSION, message).announced())
}

/// The file that holds the loader. Programs that open it privately, as Python does, hide it from the global scope.
fn find_loader() -> Option<PathBuf> {
    // SAFETY: The names end in NUL, nothing new is loaded, and `dladdr` fills `found` with a string that lives as long
    // as the loader, which is calling us. Without a library of that name the handle is null: `RTLD_DEFAULT`.
    unsafe {
        let library = libc::dlopen(c"libur_loader.so.0".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = libc::dlsym(library, c"urLoaderInit".as_ptr());
        let mut found: libc::Dl_info = std::mem::zeroed();
        let path = (libc::dladdr(symbol, &mut found) != 0)
            .then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into());
        if !library.is_null() {
            libc::dlclose(library);
        }
        path
    }
}

fn difference_in(loader: &Path) -> Option<String> {
    let exported = match slot_functions_in(loader) {
        Ok(exported) => exported,
        Err(error) => return Some(format!("{} cannot be read ({error})", loader.display())),
    };
    let expected: BTreeSet<String> = tables::SLOTS.iter().map(|&(fields, _)| tables::call_name(fields)).collect();
    let describe = |verb: &str, names: Vec<&String>| {
        Some(format!("{verb} {} of the calls, such as {}", names.len(), names.first()?))
    };
    let lacks = describe("lacks", expected.difference(&exported).collect());
    let adds = describe("adds", exported.difference(&expected).collect());
    let both: Vec<String> = [lacks, adds].into_iter().flatten().collect();
    (!both.is_empty()).then(|| format!("{} {}", loader.display(), both.join(", and ")))
}

fn slot_functions_in(loader: &Path) -> std::result::Result<BTreeSet<String>, Box<dyn std::error::Error>> {
    const LOADERS_OWN: [&str; 4] = ["urLoader", "urPrint", "urGet", "urDeviceGetSelected"];
    let file = ReadCache::new(File::open(loader)?);
    let library = ElfFile64::<Endianness, _>::parse(&file)?;
    let names = library.dynamic_symbols().filter(ObjectSymbol::is_definition).filter_map(|symbol| symbol.name().ok());
    Ok(names
        .filter(|name| name.strip_prefix("ur").is_some_and(|rest| rest.starts_with(char::is_uppercase)))
        .filter(|name| !LOADERS_OWN.iter().any(|own| name.starts_with(own)))
        .map(str::to_owned)
        .collect())
}
