//! What a card and its driver can be trusted with. This is the only place that asks which card it is.
//!
//! The facts are from the source of Intel's driver, and `docs/cards.md` says how each is tested.

use level_zero::{Driver, ListKind};

use crate::Result;
use crate::config::{CopyEngines, QueueSettings};

const INTEL: u32 = 0x8086;

/// Intel's driver takes pageable memory from the start of a word of this size.
pub(crate) const WORD: usize = 4;

/// One line of [`Device::card_choices`](crate::Device::card_choices).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CardChoice {
    /// What was chosen about, such as `events`.
    pub setting: &'static str,
    /// What is used.
    pub choice: &'static str,
    /// Why.
    pub reason: &'static str,
}

/// A yes or a no, and why.
#[derive(Clone, Copy)]
struct Rule(bool, &'static str);

impl Rule {
    /// This rule, unless a setting overrides it.
    fn unless_set(self, setting: Option<bool>) -> Self {
        setting.map_or(self, |on| Self(on, "a setting says so"))
    }

    /// This rule, if the condition holds, and otherwise no.
    fn only_if(self, condition: bool, otherwise: &'static str) -> Self {
        if condition || !self.0 { self } else { Self(false, otherwise) }
    }
}

/// A row of the table.
#[derive(Clone, Copy)]
struct Family {
    name: &'static str,
    immediate_lists: Rule,
    in_order_lists: Rule,
    counter_events: Rule,
    copy_offload: Rule,
    needs_flag_for_large_buffers: Rule,
    driver_pools_small_allocations: Rule,
    converts_plain_events: bool,
    is_from_xe2: bool,
    copies_rows_in_pixels: bool,
}

const OTHER_DRIVER: Family = Family {
    name: "not a card of Intel's",
    immediate_lists: Rule(true, "they reach the device soonest"),
    in_order_lists: Rule(true, "they save a barrier for each command"),
    counter_events: Rule(true, "they need no reset"),
    copy_offload: Rule(false, "only Intel's driver has it"),
    needs_flag_for_large_buffers: Rule(false, "kernels use 64-bit addresses"),
    driver_pools_small_allocations: Rule(false, "each allocation stands alone"),
    converts_plain_events: false,
    is_from_xe2: false,
    copies_rows_in_pixels: false,
};

const PONTE_VECCHIO: Family = Family {
    name: "Ponte Vecchio",
    copy_offload: Rule(true, "it makes a copy cheaper to submit"),
    converts_plain_events: true,
    ..OTHER_DRIVER
};

const BATTLEMAGE: Family = Family {
    name: "Battlemage",
    copy_offload: Rule(true, "it makes a copy cheaper to submit"),
    driver_pools_small_allocations: Rule(true, "the driver carves allocations of up to 2 MiB from pools of its own"),
    converts_plain_events: true,
    is_from_xe2: true,
    ..OTHER_DRIVER
};

const LUNAR_LAKE: Family = Family {
    name: "Lunar Lake",
    counter_events: Rule(false, "a host wait on a counter-based event, even a poll, waits for the whole engine"),
    copy_offload: Rule(false, "a host wait on an offloaded copy, even a poll, waits for the whole engine"),
    in_order_lists: Rule(false, "on an in-order list, a plain event can read as complete before its command has run"),
    converts_plain_events: false,
    ..BATTLEMAGE
};

const ALCHEMIST: Family = Family {
    name: "Alchemist",
    counter_events: Rule(false, "a poll of a counter-based event waits for the whole engine, and it flushes no cache"),
    copy_offload: Rule(false, "the driver ignores it, because engines do not share their caches"),
    needs_flag_for_large_buffers: Rule(true, "kernels use 32-bit offsets unless they are built not to"),
    copies_rows_in_pixels: true,
    ..OTHER_DRIVER
};

const METEOR_LAKE: Family = Family {
    name: "Meteor Lake or Arrow Lake",
    immediate_lists: Rule(false, "Intel's v1 adapter does not use immediate lists on this card under Linux"),
    ..ALCHEMIST
};

const UNKNOWN: &str = "the card is unknown, and this is right on every known one";

const UNKNOWN_OLDER: Family = Family {
    name: "an unknown card from before Xe2",
    immediate_lists: Rule(false, UNKNOWN),
    counter_events: Rule(false, UNKNOWN),
    copy_offload: Rule(false, UNKNOWN),
    in_order_lists: Rule(false, UNKNOWN),
    ..ALCHEMIST
};

const UNKNOWN_NEWER: Family = Family {
    name: "an unknown card of Xe2 or later",
    counter_events: Rule(false, UNKNOWN),
    copy_offload: Rule(false, UNKNOWN),
    in_order_lists: Rule(false, UNKNOWN),
    driver_pools_small_allocations: Rule(true, UNKNOWN),
    ..LUNAR_LAKE
};

/// The row for an Intel card's IP version, which has its architecture from bit 22 and its release from bit 14.
fn intel_family(ip_version: u32) -> &'static Family {
    match (ip_version >> 22, ip_version >> 14 & 0xff) {
        (12, 55..=57) => &ALCHEMIST,
        (12, 60..=61) => &PONTE_VECCHIO,
        (12, 70..=74) => &METEOR_LAKE,
        (20, 1..=2) => &BATTLEMAGE,
        (20, 4) => &LUNAR_LAKE,
        (20.., _) => &UNKNOWN_NEWER,
        _ => &UNKNOWN_OLDER,
    }
}

/// The row of one device.
#[derive(Clone, Copy)]
pub(crate) struct Card {
    family: &'static Family,
    is_intels: bool,
    spans_tiles: bool,
}

impl Card {
    pub(crate) fn of(device: &level_zero::Device, tiles: usize) -> Result<Self> {
        // A driver that only borrows Intel's vendor number, as the software driver does, names no model.
        let is_intels = device.properties().vendor_id == INTEL && device.properties().device_id != 0;
        let family = if is_intels { intel_family(device.ip_version()?.unwrap_or(0)) } else { &OTHER_DRIVER };
        Ok(Self { family, is_intels, spans_tiles: tiles > 1 })
    }

    /// The kind of list for a queue that does not choose.
    pub(crate) fn default_lists(&self, settings: &QueueSettings) -> ListKind {
        if self.immediate_rule(settings).0 { ListKind::Immediate } else { ListKind::Regular }
    }

    pub(crate) fn uses_in_order_lists(&self, driver: &Driver, settings: &QueueSettings) -> bool {
        self.in_order_rule(driver, settings).0
    }

    /// Whether an in-order list of this kind signals counter-based events.
    ///
    /// No setting gives them to the regular lists of a card that the table denies them, nor timestamps to Intel's, since
    /// a device's wait then watches a slot that is recycled.
    pub(crate) fn uses_counter_events(
        &self,
        driver: &Driver,
        settings: &QueueSettings,
        kind: ListKind,
        timestamps: bool,
    ) -> bool {
        let is_barred = (self.is_intels && timestamps) || (kind == ListKind::Regular && !self.family.counter_events.0);
        self.counter_rule(driver, settings).0 && !is_barred
    }

    /// Whether a barrier that starts a regular list completes its counter-based event at once, and such a list keeps a
    /// pointer to one with interrupts even if the append fails.
    pub(crate) fn mishandles_some_counters_in_batches(&self) -> bool {
        self.is_intels
    }

    /// Whether in-order compute lists let the driver move their copies to a copy engine.
    pub(crate) fn uses_copy_offload(&self, driver: &Driver, settings: &QueueSettings) -> bool {
        self.offload_rule(driver, settings).0
    }

    /// Whether a wait on an immediate list may overlap with an append. Intel's recycles fill patterns, with no lock.
    pub(crate) fn list_waits_may_overlap_appends(&self) -> bool {
        !self.is_intels
    }

    /// Whether a wait can free the driver's record of heap memory under another thread's append.
    pub(crate) fn frees_heap_records_early(&self) -> bool {
        self.is_intels
    }

    /// Whether a kernel's `printf` output and asserts appear only at a wait on its list or on its own event.
    #[inline]
    pub(crate) fn prints_at_waits(&self) -> bool {
        self.is_intels
    }

    /// Whether polls and short waits miss a hang, so that the device's status has to be asked for.
    pub(crate) fn polls_miss_hangs(&self) -> bool {
        self.is_intels
    }

    /// Whether another device can wait on an event with timestamps. Intel's driver maps them for one card only.
    pub(crate) fn shares_timed_events(&self) -> bool {
        !self.is_intels
    }

    /// Whether each tile may put off a command that has a wait list, or is on an in-order list, and run a later list's
    /// first. Two tiles that choose differently then wait for each other. An offloaded copy, which needs an in-order
    /// list, would also signal a plain event for one tile only.
    pub(crate) fn reorders_each_tile(&self) -> bool {
        self.is_intels && self.spans_tiles
    }

    /// Whether a copy engine keeps only 32 bits of a region's offset in its driver allocation.
    pub(crate) fn cuts_region_offsets(&self) -> bool {
        self.is_intels
    }

    /// Whether a copy engine misplaces parts of a region's rows of this width. The driver counts an even width in pixels of
    /// several bytes, cuts it into parts of 16,384, and advances each part's address by a number of pixels.
    pub(crate) fn misplaces_rows_of(&self, width: usize) -> bool {
        self.family.copies_rows_in_pixels && width > 2 * 16_384 && width.is_multiple_of(2)
    }

    /// The most rows of a region that one append may give a copy engine, if the larger row pitch is `pitch`.
    ///
    /// Intel's driver writes a command for each part of a slice, and aborts if they overflow its buffer of 1 MiB. It makes
    /// room for parts of 16,384 rows, and 4 KiB more. But a part may have only 512 rows, and with a large pitch only one.
    pub(crate) fn most_rows_for_a_copy_engine(&self, [width, rows, _]: [usize; 3], pitch: usize) -> usize {
        const PART: [usize; 2] = [16_384, 512];
        const MOST_PARTS: usize = 1024;
        const MOST_UNFORESEEN_PARTS: usize = 16;
        let across = width.div_ceil(PART[0]);
        match (pitch, rows) {
            _ if !self.is_intels => usize::MAX,
            // A row then takes two commands.
            (0x4_0000.., _) => MOST_UNFORESEEN_PARTS / 2,
            (_, rows) if rows > PART[1] => MOST_UNFORESEEN_PARTS / across * PART[1],
            _ => MOST_PARTS / across * rows,
        }
    }

    /// Whether an in-order immediate list makes a plain event counter-based, unless its pool is shareable. A wait that
    /// a device began before that, or that a regular list begins after it, then never ends.
    pub(crate) fn converts_plain_events(&self) -> bool {
        self.family.converts_plain_events
    }

    /// Whether a copy on an immediate list may be done by the CPU inside the append, after waiting for the whole list.
    /// An unfinished event in its wait list prevents that for pinned host memory.
    #[inline]
    pub(crate) fn copies_inside_appends(&self) -> bool {
        self.is_intels
    }

    /// Whether a copy of heap memory that has no wait list goes through the driver's own staging memory. The append then
    /// waits for a download, and reads an upload's bytes before earlier commands have written them.
    #[inline]
    pub(crate) fn stages_heap_copies(&self) -> bool {
        self.family.is_from_xe2
    }

    /// Whether a barrier on an in-order immediate list makes all its later small copies of pinned memory go to the device,
    /// at eight times the cost. A plain signal does not.
    pub(crate) fn barriers_end_host_copies(&self) -> bool {
        self.is_intels && !self.family.converts_plain_events
    }

    /// Whether pageable memory is unbound once the first tile is done with it, so that the others can fault on it.
    pub(crate) fn unbinds_pageable_memory_early(&self) -> bool {
        self.is_intels && self.spans_tiles
    }

    /// Whether a copy from here goes wrong if this is read-only pageable memory, such as a literal. The driver fails to bind
    /// that, and copies it aside. It thereby forgets an offset in a word, and unbinds lists that still run, which on
    /// one tile is too rare to slow every copy for.
    #[inline]
    pub(crate) fn mishandles_if_read_only(&self, src: *const u8) -> bool {
        self.unbinds_pageable_memory_early() || (self.is_intels && !src.addr().is_multiple_of(WORD))
    }

    /// Whether an event points at the immediate list that signalled it, until a wait finds it signalled or it is reset.
    /// Either then writes through that pointer, even if the list has been destroyed.
    pub(crate) fn ties_events_to_lists(&self) -> bool {
        self.is_intels
    }

    /// Whether host memory that was imported as an allocation can come back from a later allocation once it is freed.
    pub(crate) fn reuses_imported_memory(&self) -> bool {
        self.family.is_from_xe2
    }

    /// Whether opening an IPC handle takes the descriptor of that number from the exporter, even if the number has been
    /// changed. Releases 26.09 and 26.14 do.
    pub(crate) fn fetches_ipc_descriptors(&self, driver: &Driver) -> bool {
        let (_, _, build) = driver.release().numbers();
        self.family.is_from_xe2 && (37435..38308).contains(&build)
    }

    /// Whether the driver carves small allocations from pools of its own, which spoils their export.
    pub(crate) fn driver_pools_small_allocations(&self) -> bool {
        self.family.driver_pools_small_allocations.0
    }

    /// Whether kernels address a block of over 4 GiB only if they are built to.
    pub(crate) fn needs_flag_for_large_buffers(&self) -> bool {
        self.family.needs_flag_for_large_buffers.0
    }

    /// Whether a submission that is refused for lack of memory leaves the engine's state counted as sent, so that the next
    /// one can lose the device.
    pub(crate) fn loses_state_with_a_refused_submission(&self) -> bool {
        self.is_intels
    }

    /// Whether destroying any object that a lost device has used takes half a second or more, to find the loss anew.
    pub(crate) fn destroys_slowly_once_lost(&self) -> bool {
        self.is_intels
    }

    pub(crate) fn describe(&self, driver: &Driver, settings: &QueueSettings) -> Vec<CardChoice> {
        let line =
            |setting, Rule(on, reason), yes, no| CardChoice { setting, choice: if on { yes } else { no }, reason };
        let counters = if self.is_intels { "counter-based without profiling" } else { "counter-based" };
        let family = self.family;
        vec![
            CardChoice { setting: "card", choice: family.name, reason: "by the vendor and the IP version" },
            line("lists", self.immediate_rule(settings), "immediate", "batched"),
            line("order", self.in_order_rule(driver, settings), "in-order lists", "a barrier before each command"),
            line("events", self.counter_rule(driver, settings), counters, "plain"),
            line("copy offload", self.offload_rule(driver, settings), "on", "off"),
            line("buffers over 4 GiB", family.needs_flag_for_large_buffers, "need a build flag", "work as they are"),
            line("small allocations", family.driver_pools_small_allocations, "pooled by the driver", "separate"),
        ]
    }

    fn immediate_rule(&self, settings: &QueueSettings) -> Rule {
        self.family.immediate_lists.unless_set(if settings.force_batched {
            Some(false)
        } else {
            settings.immediate_lists
        })
    }

    /// A setting can only turn them off, since where the table does, they give wrong results.
    fn in_order_rule(&self, driver: &Driver, settings: &QueueSettings) -> Rule {
        (self.family.in_order_lists)
            .only_if(driver.has_in_order_lists(), "the driver is older than version 1.7, and than Intel's build 32149")
            .only_if(!self.reorders_each_tile(), "each tile would take waiting commands in its own order, and deadlock")
            .only_if(settings.in_order_lists, "a setting says so")
    }

    fn counter_rule(&self, driver: &Driver, settings: &QueueSettings) -> Rule {
        (self.family.counter_events.unless_set(settings.counter_based_events))
            .only_if(driver.has_counter_events(), "the driver has no counter-based events")
            .only_if(self.in_order_rule(driver, settings).0, "counter-based events need in-order lists")
    }

    fn offload_rule(&self, driver: &Driver, settings: &QueueSettings) -> Rule {
        (self.family.copy_offload.unless_set(settings.copy_offload))
            .only_if(driver.has_copy_offload(), "the driver does not have it")
            .only_if(self.in_order_rule(driver, settings).0, "it needs in-order lists")
            .only_if(settings.copy_engines == CopyEngines::Default, "a setting names the copy engines")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ip_version_finds_its_row() {
        // The first seven are from the driver's table of products.
        for (ip_version, name) in [
            (0x030d_c008, "Alchemist"),
            (0x030f_0007, "Ponte Vecchio"),
            (0x0311_c004, "Meteor Lake or Arrow Lake"),
            (0x0312_8004, "Meteor Lake or Arrow Lake"),
            (0x0500_4000, "Battlemage"),
            (0x0501_0004, "Lunar Lake"),
            (0x0780_0004, "an unknown card of Xe2 or later"),
            (0, "an unknown card from before Xe2"),
        ] {
            assert_eq!(intel_family(ip_version).name, name, "{ip_version:#x}");
        }
    }
}
