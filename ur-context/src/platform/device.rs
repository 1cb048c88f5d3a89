//! A place in a platform's tree of devices.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::{fmt, iter};

use level_zero::{DeviceProperties, ListKind, QueueGroup};

use super::Platform;
use super::tree::Node;
use crate::card::Card;
use crate::threads::HeapCopies;
use crate::{CardChoice, Config};

/// A GPU, one of its sub-devices, or a compute slice of either. Clones are cheap.
#[derive(Clone, PartialEq, Eq)]
pub struct Device {
    platform: Platform,
    index: u32,
    slot: u32,
}

impl Device {
    pub(super) fn new(platform: Platform, index: u32) -> Self {
        let slot = match *platform.node(index) {
            Node { parent: Some(parent), slice: Some(_), .. } => parent,
            _ => index,
        };
        Self { platform, index, slot }
    }

    /// The model's name.
    pub fn name(&self) -> &str {
        &self.properties().name
    }

    /// Its identity, memory and clock.
    #[inline]
    pub fn properties(&self) -> &DeviceProperties {
        self.native().properties()
    }

    /// Its groups of engines.
    pub fn queue_groups(&self) -> &[QueueGroup] {
        self.native().queue_groups()
    }

    /// The platform that lists it.
    #[inline]
    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    /// The device that this one is a part of.
    pub fn parent(&self) -> Option<Self> {
        self.node().parent.map(|parent| Self::new(self.platform.clone(), parent))
    }

    /// The parts, usually tiles, that the driver lists for it.
    pub fn sub_devices(&self) -> Vec<Self> {
        self.platform.select(|node| node.parent == Some(self.index) && node.slice.is_none())
    }

    /// Fails if the driver says that it is lost. Intel's reports a hang of a tile's own engine only for that tile.
    pub(crate) fn ask_about_loss(&self) -> crate::Result<()> {
        let parts = iter::once(self.clone()).chain(self.sub_devices());
        let mut failures = parts.filter_map(|part| part.native().status().err()).map(crate::Error::from);
        failures.find(crate::Error::is_final).map_or(Ok(()), Err)
    }

    /// The card that this device is a tile of, under `ZE_FLAT_DEVICE_HIERARCHY=COMBINED`. The platform does not list that
    /// card, and a context over it does not admit the tiles.
    pub fn composite(&self) -> Option<Self> {
        self.node().composite.map(|card| Self::new(self.platform.clone(), card))
    }

    /// The devices whose [`composite`](Self::composite) this is.
    pub fn components(&self) -> Vec<Self> {
        self.platform.select(|node| node.composite == Some(self.index))
    }

    /// One device for each compute engine, if it has several and no sub-devices. Slices share their parent's native
    /// handle and pools, and their queues use their own engine.
    pub fn compute_slices(&self) -> Vec<Self> {
        self.platform.select(|node| node.parent == Some(self.index) && node.slice.is_some())
    }

    /// The index of its engine, if this is a compute slice.
    pub fn compute_slice_index(&self) -> Option<u32> {
        self.node().slice
    }

    /// The driver's device, for its native handle and for properties that are not repeated here.
    #[inline]
    pub fn native(&self) -> &level_zero::Device {
        &self.node().native
    }

    /// What its queues and memory use under these settings, each with the reason.
    pub fn card_choices(&self, config: &Config) -> Vec<CardChoice> {
        self.card().describe(self.platform.native(), &config.queues)
    }

    #[inline]
    pub(crate) fn card(&self) -> &Card {
        &self.node().card
    }

    /// What the copies on its lists of this kind have to go through.
    #[inline]
    pub(crate) fn heap_copies(&self, kind: ListKind) -> Option<&Arc<HeapCopies>> {
        self.platform.heap_copies().filter(|_| kind == ListKind::Immediate)
    }

    /// The device whose native handle this one uses: itself, unless it is a compute slice.
    pub(crate) fn whole(&self) -> Self {
        self.platform.device_at(self.slot())
    }

    /// A small number for the native handle, to index tables by. It means something only within one platform.
    #[inline]
    pub(crate) fn slot(&self) -> usize {
        self.slot as usize
    }

    /// Like [`slot`](Self::slot), but each compute slice has its own.
    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.index as usize
    }

    /// This device, its parent, and so on to the top.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        iter::successors(Some(self.clone()), Self::parent)
    }

    /// Whether this device is `other` or a part of it, at any depth.
    pub(crate) fn is_within(&self, other: &Self) -> bool {
        let mut ancestors = iter::successors(Some(self.index), |&index| self.platform.node(index).parent);
        self.platform == other.platform && ancestors.any(|index| index == other.index)
    }

    #[inline]
    fn node(&self) -> &Node {
        self.platform.node(self.index)
    }
}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.index.hash(state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device").field("name", &self.name()).field("index", &self.index).finish()
    }
}
