//! What the file that asks for the tables says about its release.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{mem, ptr};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache};
use ur_sys::Layout;
use ur_sys::layouts::LAYOUTS;

/// A mark by which a loader's release is known.
pub(super) enum Mark {
    /// A loader that is a library of its own exports one function for each slot.
    Exports(BTreeSet<String>),
    /// From 2026.2 the loader is hidden inside `libsycl`. Intel builds that with the compiler of the same release.
    Compiler(String),
}

/// The file of the nearest function on the stack that is not ours.
pub(super) fn file() -> Option<PathBuf> {
    let mut frames = [ptr::null_mut(); 32];
    // SAFETY: There is room for that many addresses.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) } as usize;
    let ours = object_at(file as *mut c_void)?.dli_fbase;
    let caller = frames[..depth].iter().filter_map(|&frame| object_at(frame)).find(|found| found.dli_fbase != ours)?;
    // SAFETY: The name lives as long as its library, which is on the stack.
    Some(OsStr::from_bytes(unsafe { CStr::from_ptr(caller.dli_fname) }.to_bytes()).into())
}

fn object_at(address: *mut c_void) -> Option<libc::Dl_info> {
    // SAFETY: The structure is four pointers, and `dladdr` takes any address.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null()).then_some(found)
    }
}

impl Mark {
    /// A file that has neither mark, or cannot be read, tells nothing.
    pub(super) fn of(path: &Path) -> Option<Self> {
        const LOADERS_OWN: [&str; 4] = ["urLoader", "urPrint", "urGet", "urDeviceGetSelected"];
        let file = ReadCache::new(File::open(path).ok()?);
        let library = ElfFile64::<Endianness, _>::parse(&file).ok()?;
        let defined = library.dynamic_symbols().filter(ObjectSymbol::is_definition);
        let exports: Vec<&str> = defined
            .filter_map(|symbol| symbol.name().ok())
            .filter(|name| name.strip_prefix("ur").is_some_and(|rest| rest.starts_with(char::is_uppercase)))
            .collect();
        if exports.contains(&"urLoaderInit") {
            let of_slots = exports.into_iter().filter(|name| !LOADERS_OWN.iter().any(|own| name.starts_with(own)));
            return Some(Self::Exports(of_slots.map(str::to_owned).collect()));
        }
        let comment = String::from_utf8_lossy(library.section_by_name(".comment")?.data().ok()?);
        let (_, version) = comment.split_once("oneAPI DPC++/C++ Compiler ")?;
        Some(Self::Compiler(version.split([' ', '\0']).next()?.to_owned()))
    }

    /// The layouts that a loader with this mark may have, the likeliest first, or else why it has none of ours.
    pub(super) fn layouts(&self) -> Result<Vec<&'static Layout>, String> {
        match self {
            Self::Exports(exported) => {
                let with_difference = |layout: &'static Layout| {
                    let calls: BTreeSet<String> = layout.calls().map(str::to_owned).collect();
                    (layout, calls.symmetric_difference(exported).cloned().collect::<Vec<_>>())
                };
                let all = LAYOUTS.iter().map(with_difference);
                match all.min_by_key(|(_, difference)| difference.len()).expect("there is a layout") {
                    (layout, difference) if difference.is_empty() => Ok(vec![layout]),
                    (nearest, difference) => Err(format!(
                        "differs from {} in {} of its calls, such as {}",
                        nearest.releases[0],
                        difference.len(),
                        difference[..difference.len().min(2)].join(" and ")
                    )),
                }
            }
            // A patch release may have tables of its own or those of its neighbours. Their addresses will tell.
            Self::Compiler(version) => {
                let is_akin = |release: &&str| release.split('.').take(2).eq(version.split('.').take(2));
                let mut akin: Vec<_> = LAYOUTS.iter().filter(|layout| layout.releases.iter().any(is_akin)).collect();
                akin.sort_by_key(|layout| !layout.releases.contains(&version.as_str()));
                if akin.is_empty() { Err(format!("is of release {version}")) } else { Ok(akin) }
            }
        }
    }
}
