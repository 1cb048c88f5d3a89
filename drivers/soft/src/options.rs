//! What one instance of the software driver looks like, and how it behaves.

use std::path::PathBuf;
use std::time::Duration;

use zectx_front::Quirk;

use crate::{Card, Release};

/// How cards with several tiles appear, as `ZE_FLAT_DEVICE_HIERARCHY` chooses on Intel's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hierarchy {
    /// Each tile is a root device, and the card is hidden.
    Flat,
    /// Tiles are listed in place of cards, but are sub-devices and know their root.
    Combined,
    /// Cards are listed, and tiles are their sub-devices.
    Composite,
}

/// The generation of driver to imitate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// In-order lists, counter-based events, free policies, relaxed limits and host import.
    Current,
    /// API version 1.3, with no extension and no Sysman.
    Old,
}

/// Which cards can reach each other's memory and events. The tiles of one card always can.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peers {
    /// No two cards.
    None,
    /// Any two cards.
    All,
    /// These pairs of cards, in both directions.
    Pairs(Vec<(u32, u32)>),
}

/// How Sysman answers. It always lists cards and memory modules in reverse, which exposes matching by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sysman {
    /// Each module reports what is really free.
    Truthful,
    /// The driver has no Sysman interface.
    Absent,
    /// Each module claims that all its memory is free.
    AllFree,
    /// Cards list no memory modules.
    NoModules,
    /// Reading a module fails for lack of permission.
    Denied,
    /// Reading fails for one of each tile's two modules.
    PartlyDenied,
    /// Each module reports more free bytes than it has.
    MoreFreeThanTotal,
}

/// A group of engines that a queue or a list names by its ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EngineGroup {
    pub(crate) computes: bool,
    pub(crate) engines: u32,
    pub(crate) max_fill_pattern: usize,
}

impl EngineGroup {
    /// Engines that launch kernels and copy, and fill with patterns of up to 128 bytes. Several are compute slices.
    pub const fn compute(engines: u32) -> Self {
        Self { computes: true, engines, max_fill_pattern: 128 }
    }

    /// Engines that only copy, and fill with one-byte patterns.
    pub const fn copy(engines: u32) -> Self {
        Self { computes: false, engines, max_fill_pattern: 1 }
    }

    /// Sets the longest fill pattern, in bytes: a power of two, or `usize::MAX` for no limit.
    #[must_use]
    pub const fn max_fill_pattern(mut self, bytes: usize) -> Self {
        self.max_fill_pattern = bytes;
        self
    }
}

/// The topology and behaviour of one instance. Each method gives its default.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct SoftOptions {
    pub(crate) card: Option<Card>,
    pub(crate) release: Option<Release>,
    pub(crate) mended_quirks: Vec<Quirk>,
    pub(crate) devices: u32,
    pub(crate) tiles: u32,
    pub(crate) hierarchy: Hierarchy,
    pub(crate) affinity_mask: Option<String>,
    pub(crate) engine_groups: Vec<EngineGroup>,
    pub(crate) odd_engine_groups: Option<Vec<EngineGroup>>,
    pub(crate) peers: Peers,
    pub(crate) spirv: bool,
    pub(crate) spirv_cache: Option<PathBuf>,
    pub(crate) integrated: bool,
    pub(crate) profile: Profile,
    pub(crate) hidden_extensions: Vec<String>,
    pub(crate) capacity: u64,
    pub(crate) host_capacity: u64,
    pub(crate) max_allocation: Option<u64>,
    pub(crate) used_by_others: u64,
    pub(crate) overcommit: bool,
    pub(crate) sysman: Sysman,
    pub(crate) usable_memory_extension: bool,
    pub(crate) timestamp_bits: u32,
    pub(crate) kernel_timestamp_bits: u32,
    pub(crate) timer_frequency: u64,
    pub(crate) random_delays: Option<(u64, Duration)>,
    pub(crate) corrupt: Option<u32>,
    pub(crate) hang: Option<u32>,
    pub(crate) slow: Option<(u32, Duration)>,
    pub(crate) reset_defect: bool,
    pub(crate) ignore_host_alignment: bool,
    pub(crate) pack_small_allocations: bool,
    pub(crate) reuse_addresses: bool,
    pub(crate) stale_timestamps: bool,
    pub(crate) tag_device_pointers: bool,
}

impl Default for SoftOptions {
    fn default() -> Self {
        Self {
            card: None,
            release: None,
            mended_quirks: Vec::new(),
            devices: 1,
            tiles: 1,
            hierarchy: Hierarchy::Composite,
            affinity_mask: None,
            engine_groups: vec![EngineGroup::compute(1), EngineGroup::copy(1), EngineGroup::copy(8)],
            odd_engine_groups: None,
            peers: Peers::None,
            spirv: false,
            spirv_cache: None,
            integrated: false,
            profile: Profile::Current,
            hidden_extensions: Vec::new(),
            capacity: 64 << 30,
            host_capacity: 64 << 30,
            max_allocation: None,
            used_by_others: 0,
            overcommit: false,
            sysman: Sysman::Truthful,
            usable_memory_extension: false,
            timestamp_bits: 36,
            kernel_timestamp_bits: 32,
            timer_frequency: 12_500_000,
            random_delays: None,
            corrupt: None,
            hang: None,
            slow: None,
            reset_defect: true,
            ignore_host_alignment: true,
            pack_small_allocations: false,
            reuse_addresses: true,
            stale_timestamps: true,
            tag_device_pointers: true,
        }
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $kind:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: $kind) -> Self {
            self.$name = value;
            self
        }
    )*};
}

impl SoftOptions {
    /// One card of 64 GiB, on a current driver.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The number of cards, from 0 to 64. Default: 1.
        devices: u32,
        /// The tiles of each card, from 1 to 16. A card of one tile has no sub-devices. Default: 1.
        tiles: u32,
        /// How tiles appear. Default: [`Hierarchy::Composite`].
        hierarchy: Hierarchy,
        /// Which cards are linked. Default: [`Peers::None`].
        peers: Peers,
        /// Whether SPIR-V is built and run, by Intel's OpenCL CPU runtime. Device pointers then have no tag. Default: no.
        spirv: bool,
        /// The folder in which built SPIR-V is kept. Default: none.
        spirv_cache: Option<PathBuf>,
        /// Whether devices report that they are integrated with the host. Default: no.
        integrated: bool,
        /// The API version and extensions. Default: [`Profile::Current`].
        profile: Profile,
        /// The bytes of each card, divided among its tiles. Device, shared and physical memory count. Default: 64 GiB.
        capacity: u64,
        /// The bytes of host memory that can be allocated. Default: 64 GiB.
        host_capacity: u64,
        /// The bytes of each card that other processes hold, divided among its tiles. Default: 0.
        used_by_others: u64,
        /// Whether any allocation is granted, even beyond the capacity. Default: no.
        overcommit: bool,
        /// How Sysman answers. Default: [`Sysman::Truthful`].
        sysman: Sysman,
        /// Whether `ZE_extension_device_usablemem_size_properties` is offered. Default: no.
        usable_memory_extension: bool,
        /// The valid bits of global timestamps, from 1 to 64. Default: 36.
        timestamp_bits: u32,
        /// The valid bits of events' timestamps, from 1 to 64. Default: 32.
        kernel_timestamp_bits: u32,
        /// The device clock's ticks in a second, at most 10^9. Default: 12,500,000, which is 80 ns a tick.
        timer_frequency: u64,
        /// Whether a plain event that an in-order immediate list signalled still reads as signalled after a host
        /// reset, until it is appended again. Default: yes, as on Ponte Vecchio.
        reset_defect: bool,
        /// Whether a host allocation's alignment is silently ignored above 64 KiB. Default: yes.
        ignore_host_alignment: bool,
        /// Whether allocations of up to 4 KiB lie only 512 bytes apart, as with Intel's own pools on. Default: no.
        pack_small_allocations: bool,
        /// Whether the next allocation of the same size gets a freed address at once. Default: yes.
        reuse_addresses: bool,
        /// Whether an event keeps its old timestamps across a reset. Default: yes.
        stale_timestamps: bool,
        /// Whether device pointers start with `0xff00`, so that touching one from the host crashes. Default: yes.
        tag_device_pointers: bool,
    }

    /// Shows only these devices, in the syntax of `ZE_AFFINITY_MASK`. Default: all.
    pub fn affinity_mask(mut self, mask: impl Into<String>) -> Self {
        self.affinity_mask = Some(mask.into());
        self
    }

    /// The engine groups, by ordinal. Default: 1 compute engine, 1 main copy engine, and 8 more copy engines.
    pub fn engine_groups(mut self, groups: impl Into<Vec<EngineGroup>>) -> Self {
        self.engine_groups = groups.into();
        self
    }

    /// Other engine groups for every second tile, counted over all cards. Default: the same groups everywhere.
    pub fn odd_engine_groups(mut self, groups: impl Into<Vec<EngineGroup>>) -> Self {
        self.odd_engine_groups = Some(groups.into());
        self
    }

    /// Withholds one of the profile's extensions, by its name.
    pub fn without_extension(mut self, name: impl Into<String>) -> Self {
        self.hidden_extensions.push(name.into());
        self
    }

    /// The largest allocation without relaxed limits, in bytes. Default: the device's capacity.
    pub fn max_allocation(mut self, bytes: u64) -> Self {
        self.max_allocation = Some(bytes);
        self
    }

    /// Delays each command by up to `longest`, and picks at random among commands that may run. Default: no delay.
    pub fn random_delays(mut self, seed: u64, longest: Duration) -> Self {
        self.random_delays = Some((seed, longest));
        self
    }

    /// Makes each copy and fill on one card's engines get its last byte wrong. Default: none does.
    pub fn corrupt(mut self, card: u32) -> Self {
        self.corrupt = Some(card);
        self
    }

    /// Makes one card's engines never start anything, with no error to show for it. Default: all work.
    pub fn hang(mut self, card: u32) -> Self {
        self.hang = Some(card);
        self
    }

    /// Makes each command on one card's engines take longer. Default: none is slow.
    pub fn slow(mut self, card: u32, delay: Duration) -> Self {
        self.slow = Some((card, delay));
        self
    }
}
