//! Intel's cards and driver releases, as the software driver imitates them.
//!
//! A card's figures are those that Intel's driver 26.27 reports for it over the stand-in GPU. A release's are from its
//! tag in intel/compute-runtime.

use zectx_front::{Extension, Quirk};

use crate::{EngineGroup, SoftOptions};

/// An Intel GPU to imitate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Card {
    /// Arc A770 (DG2).
    A770,
    /// Arc B570 (Battlemage), a cut-down chip.
    B570,
    /// Arc B580 (Battlemage).
    B580,
    /// Data Center GPU Max 1100 (Ponte Vecchio).
    Max1100,
    /// Data Center GPU Max 1550 (Ponte Vecchio), which has two tiles.
    Max1550,
    /// Meteor Lake's integrated GPU.
    Mtl,
    /// Lunar Lake's integrated GPU.
    Lnl,
}

/// A release of Intel's driver to imitate under a [`Card`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Release {
    /// 24.39, which is older than the in-order lists that Intel's adapters trust.
    V24_39,
    /// 25.35, the last to report API 1.6.
    V25_35,
    /// 26.09, which takes an IPC handle's descriptor from the exporter.
    V26_09,
    /// 26.27.
    V26_27,
}

/// What a card reports. Counts and sizes are those of one tile.
pub(crate) struct Model {
    pub(crate) title: &'static str,
    pub(crate) device_id: u32,
    pub(crate) ip_version: u32,
    pub(crate) slices: u32,
    pub(crate) cores: u32,
    pub(crate) eus_per_core: u32,
    memory: u64,
}

impl Card {
    /// Every card.
    pub const ALL: &[Self] = &[Self::A770, Self::B570, Self::B580, Self::Max1100, Self::Max1550, Self::Mtl, Self::Lnl];

    /// Its name in `ZECTX_SOFT_CARD`.
    pub fn name(self) -> &'static str {
        match self {
            Self::A770 => "a770",
            Self::B570 => "b570",
            Self::B580 => "b580",
            Self::Max1100 => "max1100",
            Self::Max1550 => "max1550",
            Self::Mtl => "mtl",
            Self::Lnl => "lnl",
        }
    }

    pub(crate) fn model(self) -> Model {
        // An integrated GPU's memory depends on its host's, so 16 GiB is our choice.
        let (title, device_id, ip_version, slices, cores, eus_per_core, memory) = match self {
            Self::A770 => ("Arc A770", 0x56a0, 0x030d_c008, 8, 32, 16, 16_225_243_136),
            Self::B570 => ("Arc B570", 0xe20c, 0x0500_4000, 5, 18, 8, 10_128_822_272),
            Self::B580 => ("Arc B580", 0xe20b, 0x0500_4000, 5, 20, 8, 12_168_933_376),
            Self::Max1100 => ("Max 1100", 0x0bda, 0x030f_0007, 4, 56, 8, 48_946_688_000),
            Self::Max1550 => ("Max 1550", 0x0bd5, 0x030f_0007, 4, 64, 8, 65_267_564_544),
            Self::Mtl => ("Meteor Lake", 0x7d55, 0x0311_c004, 2, 8, 16, 16 << 30),
            Self::Lnl => ("Lunar Lake", 0x64a0, 0x0501_0004, 2, 8, 8, 16 << 30),
        };
        Model { title, device_id, ip_version, slices, cores, eus_per_core, memory }
    }

    fn is_xe_hpg(self) -> bool {
        matches!(self, Self::A770 | Self::Mtl)
    }

    fn is_xe2(self) -> bool {
        matches!(self, Self::B570 | Self::B580 | Self::Lnl)
    }

    fn is_integrated(self) -> bool {
        matches!(self, Self::Mtl | Self::Lnl)
    }

    /// Whether the host sees a kernel's writes only after a flush of the card's last cache.
    fn needs_flushes(self) -> bool {
        self.is_xe_hpg() || self == Self::Lnl
    }

    fn engine_groups(self) -> Vec<EngineGroup> {
        let compute = EngineGroup::compute(1).max_fill_pattern(usize::MAX);
        let copy = EngineGroup::copy(1).max_fill_pattern(if self.is_xe_hpg() { 16 } else { 1 });
        match self {
            Self::Max1100 => vec![compute, copy, EngineGroup::copy(6)],
            Self::Max1550 => vec![compute, copy, EngineGroup::copy(8)],
            Self::Mtl => vec![compute, compute, copy],
            _ => vec![compute, copy],
        }
    }

    /// The quirks of a machine with `cards` of these.
    pub(crate) fn quirks(self, release: Release, cards: u32) -> Vec<Quirk> {
        let (since_2025, since_2026) = (release >= Release::V25_35, release >= Release::V26_09);
        let table = [
            (Quirk::SharedEngines, true),
            (Quirk::CounterWaitDrains, self.needs_flushes() && since_2026),
            (Quirk::TimedCounterWaitDrains, self.needs_flushes() && since_2025),
            (Quirk::CounterFlushesNothing, self.is_xe_hpg() && since_2026),
            (Quirk::TimedCounterIsRecycled, true),
            (Quirk::HostCopies, !self.is_integrated() && !self.is_xe2()),
            (Quirk::StagedDownloads, self.is_xe2()),
            (Quirk::ListWaitExcludesAppends, since_2025),
            (Quirk::LateKernelOutput, true),
            (Quirk::FirstBarrierIsDropped, !self.needs_flushes()),
            (Quirk::NarrowRegionOffsets, true),
            (Quirk::CopyOffload, !self.is_xe_hpg()),
            (Quirk::NarrowKernelAddresses, self.is_xe_hpg()),
            (Quirk::PooledAllocations, self.is_xe2() && since_2026 && cards == 1),
            (Quirk::FetchesIpcDescriptors, self.is_xe2() && release == Release::V26_09),
            (Quirk::HostAllocationLimit, true),
            (Quirk::SingleMapping, true),
            (Quirk::ContextLeavesObjects, true),
            (Quirk::SysmanTakesCoreHandles, true),
            (Quirk::EventsOutliveLists, release >= Release::V26_27),
        ];
        table.into_iter().filter_map(|(quirk, applies)| applies.then_some(quirk)).collect()
    }
}

impl Release {
    /// Every release, oldest first.
    pub const ALL: &[Self] = &[Self::V24_39, Self::V25_35, Self::V26_09, Self::V26_27];

    /// Its name in `ZECTX_SOFT_RELEASE`.
    pub fn name(self) -> &'static str {
        match self {
            Self::V24_39 => "24.39",
            Self::V25_35 => "25.35",
            Self::V26_09 => "26.09",
            Self::V26_27 => "26.27",
        }
    }

    /// The minor API version that it reports, and its build.
    pub(crate) fn version(self) -> (u32, u32) {
        match self {
            Self::V24_39 => (6, 31294),
            Self::V25_35 => (6, 35096),
            Self::V26_09 => (14, 37435),
            Self::V26_27 => (15, 39122),
        }
    }

    pub(crate) fn lacks(self, extension: Extension) -> bool {
        match extension {
            Extension::AppendLists => self < Self::V25_35,
            Extension::HostImport => self < Self::V26_09,
            _ => false,
        }
    }
}

impl SoftOptions {
    /// Imitates this card: its identity, tiles, engines, memory, clock and [`Quirk`]s. Options that are set afterwards
    /// override its figures. Default: none, which is a made-up device with only the quirks that have options.
    pub fn card(mut self, card: Card) -> Self {
        let tiles = if card == Card::Max1550 { 2 } else { 1 };
        let is_max = matches!(card, Card::Max1100 | Card::Max1550);
        self.card = Some(card);
        self.max_allocation = card.is_xe_hpg().then_some((4 << 30) - 8192);
        self.tiles(tiles)
            .capacity(card.model().memory * u64::from(tiles))
            .engine_groups(card.engine_groups())
            .integrated(card.is_integrated())
            .timer_frequency(if is_max { 12_500_000 } else { 19_200_000 })
            .timestamp_bits(if card.is_xe2() { 64 } else { 36 })
            .kernel_timestamp_bits(if card.is_xe2() { 64 } else { 32 })
            // The defect comes of making plain events counter-based, which is not done where signals must flush.
            .reset_defect(!card.needs_flushes())
    }

    /// The release of Intel's driver under the [`card`](Self::card), which it needs. Default: the newest.
    pub fn release(mut self, release: Release) -> Self {
        self.release = Some(release);
        self
    }

    /// Leaves out one of the card's quirks.
    pub fn without_quirk(mut self, quirk: Quirk) -> Self {
        self.mended_quirks.push(quirk);
        self
    }

    pub(crate) fn card_and_release(&self) -> Option<(Card, Release)> {
        Some((self.card?, self.release.unwrap_or(Release::V26_27)))
    }
}
