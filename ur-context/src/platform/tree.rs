//! A driver and its tree of devices.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use level_zero::sys::{LinkedDriver, ze_device_handle_t};
use level_zero::{DiscoveryError, Driver};
use process_sync::PerProcess;

use super::Device;
use super::peers::Answer;
use crate::Result;
use crate::attachments::Attachments;
use crate::card::Card;
use crate::threads::{self, HeapCopies};

/// A Level Zero driver with its GPUs. Clones are cheap.
#[derive(Clone)]
pub struct Platform(Arc<Tree>);

struct Tree {
    driver: Driver,
    /// Parents come before their children. Those with a native handle of their own come before all compute slices.
    nodes: Vec<Node>,
    /// How many nodes have a native handle of their own.
    slots: usize,
    /// Whether the device in the row's slot reaches the memory of the one in the column's.
    links: Box<[Answer]>,
    /// The bytes that all contexts hold from the driver, by slot.
    reserved: Box<[AtomicUsize]>,
    /// `None` unless the driver is Intel's.
    heap_copies: Option<Arc<HeapCopies>>,
    attachments: Attachments,
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) native: level_zero::Device,
    pub(super) card: Card,
    pub(super) parent: Option<u32>,
    /// The engine of a compute slice.
    pub(super) slice: Option<u32>,
    /// The card of a tile that the driver lists as a device. That card has a node, but is not listed.
    pub(super) composite: Option<u32>,
}

impl Platform {
    /// The drivers of the system's Level Zero loader that have a GPU. The list is never empty, and is the same on
    /// every call.
    ///
    /// # Errors
    ///
    /// There is no loader, no driver or no device; the error says which, and what to do about it.
    pub fn all() -> Result<Vec<Self>> {
        static SYSTEM: PerProcess<Vec<Platform>> = PerProcess::new();
        if let Some(platforms) = SYSTEM.get() {
            return Ok(platforms.clone());
        }
        let found = Driver::all()?.into_iter().map(Self::new).collect::<Result<_>>()?;
        Ok(SYSTEM.get_or_init(|| found).clone())
    }

    /// Uses a driver that is linked into the program, such as the software driver. Each call makes a new platform,
    /// whose devices mix with no other's.
    ///
    /// # Errors
    ///
    /// The driver has no GPU, or refuses to describe one.
    pub fn linked(driver: LinkedDriver) -> Result<Self> {
        Self::new(Driver::linked(driver)?)
    }

    fn new(driver: Driver) -> Result<Self> {
        let mut unvisited: VecDeque<_> = driver.devices()?.into_iter().map(|native| (native, None)).collect();
        if unvisited.is_empty() {
            return Err(DiscoveryError::NoDevices.into());
        }
        let (mut nodes, mut slices) = (Vec::new(), Vec::new());
        while let Some((native, parent)) = unvisited.pop_front() {
            let (index, children) = (Some(nodes.len() as u32), native.sub_devices()?);
            let engines = native.queue_groups().iter().find(|group| group.compute).map_or(0, |group| group.engines);
            let node = Node { card: Card::of(&native, children.len())?, native, parent, slice: None, composite: None };
            if children.is_empty() && engines > 1 {
                slices.extend((0..engines).map(|engine| Node { parent: index, slice: Some(engine), ..node.clone() }));
            }
            unvisited.extend(children.into_iter().map(|child| (child, index)));
            nodes.push(node);
        }
        add_composites(&mut nodes)?;
        let slots = nodes.len();
        nodes.append(&mut slices);
        let (links, reserved) = (Answer::table(slots * slots), (0..slots).map(|_| AtomicUsize::new(0)).collect());
        let heap_copies = nodes.iter().any(|node| node.card.frees_heap_records_early()).then(HeapCopies::new);
        threads::driver_has_started();
        Ok(Self(Arc::new(Tree {
            driver,
            nodes,
            slots,
            links,
            reserved,
            heap_copies,
            attachments: Attachments::default(),
        })))
    }

    /// The devices that the driver lists, in its order, without their sub-devices. There is at least one.
    pub fn devices(&self) -> Vec<Device> {
        let roots = self.select(|node| node.parent.is_none());
        roots.into_iter().filter(|root| root.components().is_empty()).collect()
    }

    /// The device or sub-device with this native handle.
    pub fn device_from_native(&self, raw: ze_device_handle_t) -> Option<Device> {
        let index = self.0.nodes.iter().position(|node| node.native.raw() == raw)?;
        Some(self.device_at(index))
    }

    /// The driver, for its version, its extensions and its native handle.
    #[inline]
    pub fn native(&self) -> &Driver {
        &self.0.driver
    }

    /// How many native device handles there are. Each [`Device::slot`] is below this.
    pub(crate) fn slots(&self) -> usize {
        self.0.slots
    }

    /// One more than the highest [`Device::index`].
    pub(crate) fn device_count(&self) -> usize {
        self.0.nodes.len()
    }

    /// One device for each native handle.
    pub(crate) fn whole_devices(&self) -> impl Iterator<Item = Device> {
        (0..self.slots()).map(|slot| self.device_at(slot))
    }

    /// What copies on its immediate lists, and waits on those and on its events, have to go through.
    #[inline]
    pub(crate) fn heap_copies(&self) -> Option<&Arc<HeapCopies>> {
        self.0.heap_copies.as_ref()
    }

    /// What all contexts of the platform share.
    pub(crate) fn attachments(&self) -> &Attachments {
        &self.0.attachments
    }

    pub(super) fn link(&self, accessor: &Device, owner: &Device) -> &Answer {
        &self.0.links[accessor.slot() * self.slots() + owner.slot()]
    }

    pub(super) fn reserved_on(&self, device: &Device) -> &AtomicUsize {
        &self.0.reserved[device.slot()]
    }

    /// The device at an index of the tree. For an index below [`slots`](Self::slots), that is also its slot.
    pub(crate) fn device_at(&self, index: usize) -> Device {
        Device::new(self.clone(), index as u32)
    }

    #[inline]
    pub(super) fn node(&self, index: u32) -> &Node {
        &self.0.nodes[index as usize]
    }

    pub(super) fn select(&self, wanted: impl Fn(&Node) -> bool) -> Vec<Device> {
        let nodes = self.0.nodes.iter().enumerate();
        nodes.filter(|(_, node)| wanted(node)).map(|(index, _)| self.device_at(index)).collect()
    }
}

/// Under `ZE_FLAT_DEVICE_HIERARCHY=COMBINED` the driver lists tiles, and each leads to its card.
fn add_composites(nodes: &mut Vec<Node>) -> Result<()> {
    for tile in 0..nodes.iter().take_while(|node| node.parent.is_none()).count() {
        let Some(native) = nodes[tile].native.root_device()? else { continue };
        let index = nodes.iter().position(|node| node.native.raw() == native.raw()).unwrap_or(nodes.len());
        if index == nodes.len() {
            let card = Card::of(&native, native.sub_devices()?.len())?;
            nodes.push(Node { card, native, parent: None, slice: None, composite: None });
        }
        nodes[tile].composite = Some(index as u32).filter(|_| index != tile);
    }
    Ok(())
}

impl PartialEq for Platform {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Platform {}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Platform").field(&self.0.driver).finish()
    }
}
