//! Types of the Unified Runtime adapter interface, as of Intel's release 2026.2, and how other releases differ.
//!
//! ```
//! let table = ur_sys::ur_dditable_t::default();
//! assert!(table.Context.pfnCreate.is_none());
//!
//! let newest = ur_sys::layouts::LAYOUTS.iter().find(|layout| layout.releases.contains(&"2026.2.1")).unwrap();
//! assert_eq!(newest.slots().count() * size_of::<usize>(), size_of_val(&table));
//! ```

#[rustfmt::skip]
#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;
/// The [`Layout`] of each known release, with the types that release 2026.2 lacks.
#[allow(missing_docs, nonstandard_style)]
pub mod layouts;

pub use bindings::*;

/// How some releases lay out their `ur_dditable_t`.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The versions of the `intel-sycl-rt` package whose headers were read.
    pub releases: &'static [&'static str],
    /// The device queries whose numbers differ: the number here, and that in release 2026.2 if it has the query.
    pub renumbered_queries: &'static [(u32, Option<ur_device_info_t>)],
    /// The tables, in the order in which they lie.
    pub tables: &'static [Table],
}

/// The slots that one `urGet<name>ProcAddrTable` fills.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// Such as `USMExp`.
    pub name: &'static str,
    /// The form of each slot. That is the name of its call if release 2026.2 has it with the same signature, and else
    /// the name of its type in [`layouts`], such as `urProgramBuildExp_2025_3_2`. That of a vacant slot is empty.
    pub slots: &'static [&'static str],
}

impl Layout {
    /// The forms of all slots, in the order in which they lie.
    pub fn slots(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.tables.iter().flat_map(|table| table.slots).copied()
    }

    /// The names of all calls.
    pub fn calls(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.slots().filter_map(|form| form.split('_').next()).filter(|call| !call.is_empty())
    }

    /// The positions of a table's slots among all, unless these releases lack it.
    pub fn position(&self, table: &str) -> Option<std::ops::Range<usize>> {
        let index = self.tables.iter().position(|known| known.name == table)?;
        let start = self.tables[..index].iter().map(|earlier| earlier.slots.len()).sum();
        Some(start..start + self.tables[index].slots.len())
    }
}
