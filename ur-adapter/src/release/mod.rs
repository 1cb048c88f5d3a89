//! Learns which release of Intel's runtime is asking for the tables, and fills them as that release lays them out.
//!
//! All known releases pass the same version number, and filling the wrong tables corrupts the loader's memory. Two
//! things tell them apart. The calling file usually bears a mark of its release, which refuses an unknown one before
//! anything is written. And a loader asks for parts of one `ur_dditable_t`, starting with the adapter's table at its
//! head, which is the same in all. So each later table's address must be where the layout has it.
//!
//! The choice is made once. After it, calls go straight to their functions.

mod caller;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use process_sync::{Mutex, PerProcess, ranks};
use ur_sys::layouts::LAYOUTS;
use ur_sys::*;

use self::caller::Mark;
use crate::abi::{Failure, Result, ensure};
use crate::tables;

/// Above the slots of every known layout.
pub(crate) const MOST_SLOTS: usize = 512;

/// A whole `ur_dditable_t` in the chosen layout. Every handle starts with a pointer to it, and a loader with several
/// adapters finds its calls there.
#[repr(transparent)]
pub(crate) struct Dispatch([AtomicPtr<()>; MOST_SLOTS]);

pub(crate) static DISPATCH: Dispatch = Dispatch([const { AtomicPtr::new(std::ptr::null_mut()) }; MOST_SLOTS]);

static CHOSEN: OnceLock<&'static Layout> = OnceLock::new();

/// One caller's run of requests, which starts anew with each for the adapter's table.
#[derive(Default)]
struct Requests {
    file: Option<PathBuf>,
    mark: Option<Mark>,
    /// The address of the adapter's table, unless the caller has been seen to keep its tables apart.
    head: Option<usize>,
    layout: Option<&'static Layout>,
}

impl Requests {
    /// The layout of the table at `address`, or what is wrong with the caller.
    fn layout_for(&mut self, table: &str, address: usize) -> Result<&'static Layout, String> {
        let file = caller::file();
        if table == "Adapter" || file != self.file {
            *self = Self { mark: file.as_deref().and_then(Mark::of), file, head: None, layout: None };
        }
        let possible = self.mark.as_ref().map_or_else(|| Ok(LAYOUTS.iter().collect()), Mark::layouts)?;
        if table == "Adapter" {
            self.head = Some(address);
            return Ok(possible[0]);
        }
        let offset = self.head.map(|head| address.wrapping_sub(head) / size_of::<usize>());
        let is_like_a_loader = table == "BindlessImagesExp" && offset.is_some_and(|offset| offset < 2 * MOST_SLOTS);
        if self.layout.is_none() && self.mark.is_none() && !is_like_a_loader {
            // A program that asks for tables itself, in an order of its own, has the bindings' release.
            (self.head, self.layout) = (None, Some(layout_of_the_bindings()));
        }
        let fits = |layout: &&'static Layout| {
            layout.position(table).is_some_and(|at| self.head.is_none() || offset == Some(at.start))
        };
        let layout = self.layout.map_or(possible, |layout| vec![layout]).into_iter().find(fits);
        let layout = layout.ok_or_else(|| format!("has its {table} table where no known release has"))?;
        Ok(*self.layout.insert(choose(layout)?))
    }
}

fn layout_of_the_bindings() -> &'static Layout {
    let has_only_our_calls =
        |layout: &&Layout| layout.slots().eq(tables::SLOTS.iter().map(|&(slot, _)| tables::call_name(slot)));
    LAYOUTS.iter().find(has_only_our_calls).expect("the bindings are of a known release")
}

/// Makes `layout` the process's, unless it has another: a handle can point to only one table.
fn choose(layout: &'static Layout) -> Result<&'static Layout, String> {
    let chosen = *CHOSEN.get_or_init(|| {
        for (index, function) in tables::functions_for(layout.slots()).into_iter().enumerate() {
            DISPATCH.0[index].store(function, Ordering::Relaxed);
        }
        layout
    });
    let clash = || format!("is of {}, but this process already runs {}", layout.releases[0], chosen.releases[0]);
    std::ptr::eq(chosen, layout).then_some(layout).ok_or_else(clash)
}

/// Answers `urGet<table>ProcAddrTable`. A table that is refused stays untouched.
///
/// # Safety
///
/// `slots` is null or writable, as that table of the caller's release.
pub(crate) unsafe fn fill_table(table: &str, version: ur_api_version_t, slots: *mut *mut ()) -> Result {
    static REQUESTS: PerProcess<Mutex<Requests>> = PerProcess::new();
    ensure(!slots.is_null(), UR_RESULT_ERROR_INVALID_NULL_POINTER, "the table is null")?;
    let mut requests = REQUESTS.get_or_init(|| Mutex::new(ranks::ADAPTER_TABLE, Requests::default())).lock();
    let layout = match version {
        UR_API_VERSION_CURRENT => requests.layout_for(table, slots.addr()),
        _ => Err(format!("asks for version {}.{}", version >> 16, version & 0xffff)),
    };
    let layout = layout.map_err(refusal)?;
    let forms = layout.tables.iter().filter(|known| known.name == table).flat_map(|known| known.slots).copied();
    let functions = tables::functions_for(forms);
    // SAFETY: The caller's table has this layout's slots.
    unsafe { slots.copy_from_nonoverlapping(functions.as_ptr(), functions.len()) };
    Ok(())
}

fn refusal(why: String) -> Failure {
    let known: Vec<&str> = LAYOUTS.iter().flat_map(|layout| layout.releases).copied().collect();
    let loader = caller::file().map_or_else(|| "its loader".into(), |file| file.display().to_string());
    let message = format!(
        "this adapter cannot serve the program's release of Intel's runtime: {loader} {why}. It knows {} and the \
         patch releases that share their tables. Use one of those, or run the program without zectx",
        known.join(", ")
    );
    // The loader drops a failing adapter without a word.
    Failure::new(UR_RESULT_ERROR_UNSUPPORTED_VERSION, message).announced()
}

/// The bindings' number for one of the caller's device queries, if they have that query.
pub(crate) fn device_query(number: u32) -> Option<ur_device_info_t> {
    let mut renumbered = CHOSEN.get().into_iter().flat_map(|layout| layout.renumbered_queries);
    renumbered.find(|(theirs, _)| *theirs == number).map_or(Some(number), |&(_, ours)| ours)
}

/// Whether the caller's release can signal an event again.
pub(crate) fn has_reusable_events() -> bool {
    CHOSEN.get().is_none_or(|layout| layout.position("EventExp").is_some())
}
