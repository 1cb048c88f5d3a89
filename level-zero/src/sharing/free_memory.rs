//! What the driver says about a device's free memory: through Sysman, or through the usable-memory extension.

use std::ptr;

use crate::call::count_then_fill;
use crate::device::core_properties;
use crate::sys::{self, Api, zes_mem_handle_t};
use crate::{Device, Result};

/// The state of one memory module, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryReading {
    /// What no process has allocated.
    pub free: u64,
    /// What can be allocated in all.
    pub total: u64,
}

impl Device {
    /// Reads each memory module of this device through Sysman. For a tile, those are only its own.
    ///
    /// # Errors
    ///
    /// There is no Sysman, it does not know the device, or a module cannot be read.
    pub fn read_memory_modules(&self) -> Result<Vec<MemoryReading>> {
        let (api, (card, tile)) = (self.driver().api(), self.in_sysman()?);
        // SAFETY: Sysman gave us `card`, and `items` is null or has room for `count` handles.
        let list = |count, items| unsafe { call!(api.zesDeviceEnumMemoryModules(card, count, items)) };
        let modules = count_then_fill(ptr::null_mut(), list)?;
        modules.into_iter().filter_map(|module| read_module(api, module, tile).transpose()).collect()
    }

    /// The bytes that can still be allocated, if the driver has the extension that says so.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetProperties` fails.
    pub fn usable_memory(&self) -> Result<Option<u64>> {
        if !self.driver().has_extension(sys::ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME) {
            return Ok(None);
        }
        let mut usable =
            tagged!(ze_device_usablemem_size_ext_properties_t, ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES);
        core_properties(self.driver(), self.raw(), (&raw mut usable).cast())?;
        Ok(Some(usable.currUsableMemSize))
    }
}

/// Reads a module, unless only `tile` is wanted and the module is not on it.
fn read_module(api: &Api, module: zes_mem_handle_t, tile: Option<u32>) -> Result<Option<MemoryReading>> {
    if let Some(tile) = tile {
        let mut properties = tagged!(zes_mem_properties_t, ZES_STRUCTURE_TYPE_MEM_PROPERTIES);
        // SAFETY: Sysman gave us `module`, and the structure is the one that the call fills.
        unsafe { call!(api.zesMemoryGetProperties(module, &mut properties)) }?;
        if properties.onSubdevice == 0 || properties.subdeviceId != tile {
            return Ok(None);
        }
    }
    let mut state = tagged!(zes_mem_state_t, ZES_STRUCTURE_TYPE_MEM_STATE);
    // SAFETY: Sysman gave us `module`, and the structure is the one that the call fills.
    unsafe { call!(api.zesMemoryGetState(module, &mut state)) }?;
    Ok(Some(MemoryReading { free: state.free, total: state.size }))
}
