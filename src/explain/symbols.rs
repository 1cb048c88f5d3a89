//! Finds the functions and source lines at an address of a module, from the module's file as it is now.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use addr2line::Loader;
use anyhow::{Context as _, Result, anyhow, ensure};
use cpp_demangle::DemangleOptions;
use object::{Object, ReadCache};

use crate::trace::Module;

/// Where distributions install debug information, by build id.
const DEBUG_FOLDER: &str = "/usr/lib/debug/.build-id";

/// What is known of a function. An unknown name or file is empty, and an unknown line is 0.
#[derive(Default)]
pub(super) struct Function {
    pub(super) name: String,
    pub(super) file: String,
    pub(super) line: u32,
}

pub(super) struct Symbols(Loader);

impl Symbols {
    /// Fails unless the file is the one that was recorded, since another build's names would mislead.
    pub(super) fn open(module: &Module) -> Result<Self> {
        let path = debug_file(module).unwrap_or_else(|| module.path.clone());
        ensure!(build_id(&path)? == module.build_id, "it is another build than the one that was recorded");
        Ok(Self(Loader::new(path).map_err(|error| anyhow!("{error}"))?))
    }

    /// The functions at an address, from the innermost that was inlined to the one that has the code. At least one.
    pub(super) fn at(&self, address: u64) -> Vec<Function> {
        let mut functions = Vec::new();
        if let Ok(mut frames) = self.0.find_frames(address) {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
                let (file, line) = frame.location.map_or((None, None), |location| (location.file, location.line));
                let name = demangled(&name.unwrap_or_default());
                functions.push(Function { name, file: file.unwrap_or_default().into(), line: line.unwrap_or(0) });
            }
        }
        // Line tables alone have names without their namespaces.
        let mut outermost = functions.pop().unwrap_or_default();
        if let Some(symbol) = self.0.find_symbol(address) {
            outermost.name = demangled(symbol);
        }
        functions.push(outermost);
        functions
    }
}

fn debug_file(module: &Module) -> Option<PathBuf> {
    let id = module.build_id.as_ref().filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    let (folder, name) = id.split_at_checked(2)?;
    Some(Path::new(DEBUG_FOLDER).join(folder).join(format!("{name}.debug"))).filter(|path| path.is_file())
}

fn build_id(path: &Path) -> Result<Option<String>> {
    // Opening a pipe would wait for ever.
    ensure!(fs::metadata(path)?.is_file(), "it is no regular file");
    let data = ReadCache::new(File::open(path)?);
    let id = object::File::parse(&data).and_then(|file| file.build_id()).context("it is no program or library")?;
    Ok(id.map(|id| id.iter().map(|byte| format!("{byte:02x}")).collect()))
}

/// Without Rust's hash, and without the parameters and result of C++.
fn demangled(symbol: &str) -> String {
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol).ok()).flatten();
    parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok()).unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_start_with_their_namespace() {
        assert_eq!(demangled("_ZN4sycl3_V113malloc_deviceIfEEPT_m"), "sycl::_V1::malloc_device<float>");
        assert_eq!(demangled("_ZN10ur_context7Context8allocate17h0123456789abcdefE"), "ur_context::Context::allocate");
        assert_eq!(demangled("f"), "f");
    }
}
