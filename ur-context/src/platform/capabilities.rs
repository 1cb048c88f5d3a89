//! What a device's kernels may use, and where the device sits.

use std::fmt;

use level_zero::sys;

use super::Device;
use crate::Result;

/// What [`Device::capabilities`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The most work-items in one group.
    pub max_group_items: u32,
    /// The most work-items of a group along each axis.
    pub max_group_size: [u32; 3],
    /// The most groups of a launch along each axis.
    pub max_group_count: [u32; 3],
    /// The sizes that a sub-group can have.
    pub sub_group_sizes: Vec<u32>,
    /// The bytes of local memory that a group may use.
    pub local_memory: u32,
    /// Whether kernels may use 16-bit floating point.
    pub has_halves: bool,
    /// Whether kernels may use 64-bit floating point.
    pub has_doubles: bool,
    /// How many execution units it has.
    pub execution_units: u32,
    /// Its place on the bus, if the driver says.
    pub pci_address: Option<PciAddress>,
}

/// A place on the PCI bus. It is shown as Linux does, such as `0000:3a:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct PciAddress {
    /// The domain.
    pub domain: u32,
    /// The bus.
    pub bus: u32,
    /// The device on the bus.
    pub device: u32,
    /// The device's function.
    pub function: u32,
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl Device {
    /// Asks the driver what kernels may use. A compute slice gives the figures of its whole device.
    ///
    /// # Errors
    ///
    /// The driver refuses.
    pub fn capabilities(&self) -> Result<Capabilities> {
        let (limits, module) = (self.native().compute_properties()?, self.native().module_properties()?);
        Ok(Capabilities {
            max_group_items: limits.maxTotalGroupSize,
            max_group_size: [limits.maxGroupSizeX, limits.maxGroupSizeY, limits.maxGroupSizeZ],
            max_group_count: [limits.maxGroupCountX, limits.maxGroupCountY, limits.maxGroupCountZ],
            sub_group_sizes: limits.subGroupSizes.into_iter().take(limits.numSubGroupSizes as usize).collect(),
            local_memory: limits.maxSharedLocalMemory,
            has_halves: module.flags & sys::ZE_DEVICE_MODULE_FLAG_FP16 != 0,
            has_doubles: module.flags & sys::ZE_DEVICE_MODULE_FLAG_FP64 != 0,
            execution_units: self.native().eu_count()?,
            pci_address: self.pci_address(),
        })
    }

    /// Its place on the bus, if the driver says.
    pub fn pci_address(&self) -> Option<PciAddress> {
        let sys::ze_pci_address_ext_t { domain, bus, device, function } = self.native().pci_properties().ok()?.address;
        Some(PciAddress { domain, bus, device, function })
    }
}
