//! Finding a device in Sysman, and reading its clocks, fans and power there.
//!
//! Sysman lists whole cards in an order of its own, whatever the affinity mask hides. So a device is found there by
//! its UUID, never by its position or by casting its handle.

use std::{env, ptr};

use crate::call::count_then_fill;
use crate::sys::{self, Api, zes_device_handle_t, zes_driver_handle_t};
use crate::{Device, Driver, Error, Result};

/// A card in Sysman, and which of its tiles is meant, if only one is.
type SysmanDevice = (zes_device_handle_t, Option<u32>);

impl Device {
    /// The `ZES_FREQ_THROTTLE_REASON_FLAG_*` bits that hold back this device's clock now.
    ///
    /// # Errors
    ///
    /// There is no Sysman, it does not know the device, or a clock cannot be read.
    pub fn throttle_reasons(&self) -> Result<sys::zes_freq_throttle_reason_flags_t> {
        let (api, (card, tile)) = (self.driver().api(), self.in_sysman()?);
        // SAFETY: Sysman gave us `card`, and `items` is null or has room for `count` handles.
        let list = |count, items| unsafe { call!(api.zesDeviceEnumFrequencyDomains(card, count, items)) };
        let mut reasons = 0;
        for clock in count_then_fill(ptr::null_mut(), list)? {
            let mut properties = tagged!(zes_freq_properties_t, ZES_STRUCTURE_TYPE_FREQ_PROPERTIES);
            // SAFETY: Sysman gave us `clock`, and the structure is the one that the call fills.
            unsafe { call!(api.zesFrequencyGetProperties(clock, &mut properties)) }?;
            let on_another_tile =
                properties.onSubdevice != 0 && tile.is_some_and(|tile| tile != properties.subdeviceId);
            if properties.type_ == sys::ZES_FREQ_DOMAIN_GPU && !on_another_tile {
                let mut state = tagged!(zes_freq_state_t, ZES_STRUCTURE_TYPE_FREQ_STATE);
                // SAFETY: Sysman gave us `clock`, and the structure is the one that the call fills.
                unsafe { call!(api.zesFrequencyGetState(clock, &mut state)) }?;
                reasons |= state.throttleReasons;
            }
        }
        Ok(reasons)
    }

    /// The speed of each of the card's fans, in percent, with -1 for one that cannot be measured.
    ///
    /// # Errors
    ///
    /// There is no Sysman, it does not know the device, or a fan cannot be read.
    pub fn fan_speeds(&self) -> Result<Vec<i32>> {
        let (api, (card, _)) = (self.driver().api(), self.in_sysman()?);
        // SAFETY: Sysman gave us `card`, and `items` is null or has room for `count` handles.
        let list = |count, items| unsafe { call!(api.zesDeviceEnumFans(card, count, items)) };
        let read = |fan| {
            let mut speed = -1;
            // SAFETY: Sysman gave us `fan`, and the output is writable.
            unsafe { call!(api.zesFanGetState(fan, sys::ZES_FAN_SPEED_UNITS_PERCENT, &mut speed)) }.map(|()| speed)
        };
        count_then_fill(ptr::null_mut(), list)?.into_iter().map(read).collect()
    }

    /// The properties of the whole card's power domain, which include its limits.
    ///
    /// # Errors
    ///
    /// There is no Sysman, it does not know the device, or the card has no such domain.
    pub fn power_properties(&self) -> Result<sys::zes_power_properties_t> {
        let (api, (card, _)) = (self.driver().api(), self.in_sysman()?);
        let (mut domain, mut properties) =
            (ptr::null_mut(), tagged!(zes_power_properties_t, ZES_STRUCTURE_TYPE_POWER_PROPERTIES));
        // SAFETY: Sysman gave us `card` and then `domain`, and each output has the type that its call writes.
        unsafe {
            call!(api.zesDeviceGetCardPowerDomain(card, &mut domain))?;
            call!(api.zesPowerGetProperties(domain, &mut properties))?;
        }
        Ok(properties)
    }

    pub(crate) fn in_sysman(&self) -> Result<SysmanDevice> {
        let (api, uuid) = (self.driver().api(), self.properties().uuid);
        let found = sysman_drivers(self.driver())?
            .into_iter()
            .find_map(|sysman| find_by_uuid(api, sysman, uuid).ok().or_else(|| find_card(api, sysman, uuid).ok()?));
        found.ok_or(Error::new(&"zesDriverGetDeviceByUuidExp", sys::ZE_RESULT_ERROR_NOT_AVAILABLE))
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
