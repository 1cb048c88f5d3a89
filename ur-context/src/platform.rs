//! A driver and its tree of devices.

use std::fmt;
use std::sync::Arc;

use level_zero::sys::{LinkedDriver, ze_device_handle_t};
use level_zero::{DiscoveryError, Driver};
use process_sync::PerProcess;

use crate::ordered::IndirectLaunches;
use crate::{Device, Result, sharing};

/// A Level Zero driver with its GPUs. Clones are cheap.
#[derive(Clone)]
pub struct Platform(Arc<Tree>);

struct Tree {
    driver: Driver,
    /// Parents come before their children. Those with a native handle of their own come before all compute slices.
    nodes: Vec<Node>,
    /// How many nodes have a native handle of their own.
    slots: usize,
    indirect_launches: IndirectLaunches,
    sharing: sharing::PlatformState,
}

pub(crate) struct Node {
    pub(crate) native: level_zero::Device,
    pub(crate) parent: Option<u32>,
    /// The engine of a compute slice.
    pub(crate) slice: Option<u32>,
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
        let whole = |native, parent| Node { native, parent, slice: None };
        let mut nodes: Vec<Node> = driver.devices()?.into_iter().map(|native| whole(native, None)).collect();
        if nodes.is_empty() {
            return Err(DiscoveryError::NoDevices.into());
        }
        let mut slices = Vec::new();
        let mut next = 0;
        while let Some(native) = nodes.get(next).map(|node| node.native.clone()) {
            let (parent, children) = (Some(next as u32), native.sub_devices()?);
            let engines = native.queue_groups().iter().find(|group| group.compute).map_or(0, |group| group.engines);
            if children.is_empty() && engines > 1 {
                slices.extend((0..engines).map(|engine| Node { native: native.clone(), parent, slice: Some(engine) }));
            }
            nodes.extend(children.into_iter().map(|child| whole(child, parent)));
            next += 1;
        }
        let slots = nodes.len();
        nodes.append(&mut slices);
        let (sharing, indirect_launches) = (sharing::PlatformState::new(slots), IndirectLaunches::default());
        Ok(Self(Arc::new(Tree { driver, nodes, slots, indirect_launches, sharing })))
    }

    /// The devices that the driver lists, in its order, without their sub-devices. There is at least one.
    pub fn devices(&self) -> Vec<Device> {
        self.select(|node| node.parent.is_none())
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

    #[inline]
    pub(crate) fn sharing(&self) -> &sharing::PlatformState {
        &self.0.sharing
    }

    /// The device at an index of the tree. For an index below [`slots`](Self::slots), that is also its slot.
    pub(crate) fn device_at(&self, index: usize) -> Device {
        Device::new(self.clone(), index as u32)
    }

    #[inline]
    pub(crate) fn node(&self, index: u32) -> &Node {
        &self.0.nodes[index as usize]
    }

    pub(crate) fn indirect_launches(&self) -> &IndirectLaunches {
        &self.0.indirect_launches
    }

    pub(crate) fn select(&self, wanted: impl Fn(&Node) -> bool) -> Vec<Device> {
        let nodes = self.0.nodes.iter().enumerate();
        nodes.filter(|(_, node)| wanted(node)).map(|(index, _)| self.device_at(index)).collect()
    }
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
