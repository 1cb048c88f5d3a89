//! The part of Sysman that finds a device and reads its free memory.

use level_zero_sys::*;

use crate::call::{Call, chain, entry_points, list, text};
use crate::handle::SysmanDeviceKind;
use crate::{Backend, Error, Quirk, Result};

entry_points! {
    fn zesDeviceGet(call, driver: zes_driver_handle_t, count: *mut u32, output: *mut zes_device_handle_t) {
        list(count, output, call.instance.sysman_devices())
    }

    fn zesDriverGetDeviceByUuidExp(
        call, driver: zes_driver_handle_t, uuid: zes_uuid_t, output: *mut zes_device_handle_t, is_tile: *mut ze_bool_t,
        tile_index: *mut u32,
    ) {
        call.since(9)?;
        let mut devices = call.backend().info().sysman.iter().zip(call.instance.sysman_devices());
        let found = devices.find_map(|(device, handle)| {
            let tile = device.tile_uuids.iter().position(|tile| *tile == uuid.id);
            (tile.is_some() || device.uuid == uuid.id).then_some((handle, tile))
        });
        let (handle, tile) = found.ok_or(Error::INVALID_ARGUMENT)?;
        call.answer(output, || Ok(handle))?;
        call.answer(is_tile, || Ok(tile.is_some().into()))?;
        call.answer(tile_index, || Ok(tile.unwrap_or(0) as u32))
    }

    fn zesDeviceGetProperties(call, device: zes_device_handle_t, output: *mut zes_device_properties_t) {
        let device = &call.backend().info().sysman[card(call, device)?];
        let name = device.name.as_bytes();
        call.properties(output, zes_device_properties_t {
            core: ze_device_properties_t {
                stype: ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
                type_: ZE_DEVICE_TYPE_GPU,
                uuid: ze_device_uuid_t { id: device.uuid },
                name: text(name),
                ..Default::default()
            },
            numSubdevices: device.tile_uuids.len() as u32,
            modelName: text(name),
            ..Default::default()
        })?;
        for (_, next) in chain((*output).pNext).filter(|link| link.0 == ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES) {
            let uuid = zes_uuid_t { id: device.uuid };
            let extended = zes_device_ext_properties_t { uuid, type_: ZES_DEVICE_TYPE_GPU, ..Default::default() };
            call.properties(next.cast(), extended)?;
        }
        Ok(())
    }

    fn zesDeviceEnumMemoryModules(call, device: zes_device_handle_t, count: *mut u32, output: *mut zes_mem_handle_t) {
        list(count, output, call.instance.memory_modules(card(call, device)?))
    }

    fn zesMemoryGetProperties(call, memory: zes_mem_handle_t, output: *mut zes_mem_properties_t) {
        let &(device, module) = call.get(memory)?;
        let module = call.backend().info().sysman[device].modules[module];
        call.properties(output, zes_mem_properties_t {
            type_: ZES_MEM_TYPE_DDR,
            onSubdevice: module.tile.is_some().into(),
            subdeviceId: module.tile.unwrap_or(0),
            location: ZES_MEM_LOC_DEVICE,
            physicalSize: module.size,
            busWidth: -1,
            numChannels: -1,
            ..Default::default()
        })
    }

    fn zesMemoryGetState(call, memory: zes_mem_handle_t, output: *mut zes_mem_state_t) {
        let &(device, module) = call.get(memory)?;
        call.properties(output, zes_mem_state_t {
            health: ZES_MEM_HEALTH_OK,
            free: call.backend().module_free_memory(device, module)?,
            size: call.backend().info().sysman[device].modules[module].size,
            ..Default::default()
        })
    }
}

/// The position of a device in Sysman's list. Has the contract of [`Call`]'s helpers.
unsafe fn card<B: Backend>(call: Call<B>, device: zes_device_handle_t) -> Result<usize> {
    let info = call.backend().info();
    // SAFETY: The caller's handle is null or one of this driver's.
    unsafe {
        if info.has_quirk(Quirk::SysmanTakesCoreHandles)
            && let Ok(&core) = call.instance.resolve::<_ze_device_handle_t>(device)
        {
            let uuid = info.devices[core].uuid;
            let found = info.sysman.iter().position(|card| card.uuid == uuid || card.tile_uuids.contains(&uuid));
            return found.ok_or(Error::UNINITIALIZED);
        }
        call.get(device.cast::<SysmanDeviceKind>()).copied()
    }
}
