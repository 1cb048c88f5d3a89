//! What the driver says about a device's free memory: through Sysman, or through the usable-memory extension.
//!
//! Sysman lists whole cards in an order of its own, whatever the affinity mask hides. So a device is found there by
//! its UUID, never by its position or by casting its handle.

use std::{env, ptr};

use crate::call::count_then_fill;
use crate::device::core_properties;
use crate::sys::{self, Api, zes_device_handle_t, zes_driver_handle_t, zes_mem_handle_t};
use crate::{Device, Driver, Error, Result};

/// The state of one memory module, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryReading {
    /// What no process has allocated.
    pub free: u64,
    /// What can be allocated in all.
    pub total: u64,
}

/// A card in Sysman, and which of its tiles is meant, if only one is.
type SysmanDevice = (zes_device_handle_t, Option<u32>);

impl Device {
    /// Reads each memory module of this device through Sysman. For a tile, those are only its own.
    ///
    /// # Errors
    ///
    /// There is no Sysman, it does not know the device, or a module cannot be read.
    pub fn read_memory_modules(&self) -> Result<Vec<MemoryReading>> {
        let (api, uuid) = (self.driver().api(), self.properties().uuid);
        let found = sysman_drivers(self.driver())?
            .into_iter()
            .find_map(|sysman| find_by_uuid(api, sysman, uuid).ok().or_else(|| find_card(api, sysman, uuid).ok()?));
        let (card, tile) =
            found.ok_or(Error::new(&"zesDriverGetDeviceByUuidExp", sys::ZE_RESULT_ERROR_NOT_AVAILABLE))?;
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

fn sysman_drivers(driver: &Driver) -> Result<Vec<zes_driver_handle_t>> {
    let absent = Error::new(&"zesInit", sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
    if let Some(linked) = driver.instance() {
        return if linked.sysman_handle().is_null() { Err(absent) } else { Ok(vec![linked.sysman_handle()]) };
    }
    // The program has chosen Sysman's deprecated mode, with which `zesInit` must not be mixed.
    if env::var_os("ZES_ENABLE_SYSMAN").is_some_and(|value| value == "1") {
        return Err(absent);
    }
    let api = driver.api();
    // SAFETY: Initialisation may be repeated, from any thread, and `items` is null or has room for `count` handles.
    unsafe {
        call!(api.zesInit(0))?;
        count_then_fill(ptr::null_mut(), |count, items| call!(api.zesDriverGet(count, items)))
    }
}

fn find_by_uuid(api: &Api, sysman: zes_driver_handle_t, id: [u8; 16]) -> Result<SysmanDevice> {
    let (uuid, mut card, mut is_tile, mut tile) = (sys::zes_uuid_t { id }, ptr::null_mut(), 0, 0);
    // SAFETY: The handle is a Sysman driver of this table, and the outputs are writable.
    unsafe { call!(api.zesDriverGetDeviceByUuidExp(sysman, uuid, &mut card, &mut is_tile, &mut tile)) }?;
    Ok((card, (is_tile != 0).then_some(tile)))
}

/// For a Sysman from before version 1.9, which gives the UUIDs of whole cards only.
fn find_card(api: &Api, sysman: zes_driver_handle_t, uuid: [u8; 16]) -> Result<Option<SysmanDevice>> {
    // SAFETY: The handle is a Sysman driver of this table, and `items` is null or has room for `count` handles.
    let list = |count, items| unsafe { call!(api.zesDeviceGet(sysman, count, items)) };
    for card in count_then_fill(ptr::null_mut(), list)? {
        let core = tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
        let mut properties = tagged!(zes_device_properties_t, ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES, core: core);
        // SAFETY: Sysman gave us `card`, and the structure is the one that the call fills.
        unsafe { call!(api.zesDeviceGetProperties(card, &mut properties)) }?;
        if properties.core.uuid.id == uuid {
            return Ok(Some((card, None)));
        }
    }
    Ok(None)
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
    // SAFETY: As above.
    unsafe { call!(api.zesMemoryGetState(module, &mut state)) }?;
    Ok(Some(MemoryReading { free: state.free, total: state.size }))
}
