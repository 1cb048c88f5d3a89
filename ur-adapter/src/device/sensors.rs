//! The device properties that only Sysman knows. One that it cannot give is unsupported.

use ur_context::Device;
use ur_context::level_zero::sys::*;
use ur_sys::*;

use super::info::translate;
use crate::abi::{Info, Result};

pub(super) fn get_info(device: &Device, name: ur_device_info_t, info: Info) -> Result {
    let native = device.native();
    let reading = match name {
        UR_DEVICE_INFO_CURRENT_CLOCK_THROTTLE_REASONS => {
            native.throttle_reasons().ok().map(|reasons| throttling(reasons).cast_signed())
        }
        UR_DEVICE_INFO_FAN_SPEED => native.fan_speeds().ok().and_then(|speeds| speeds.into_iter().max()),
        UR_DEVICE_INFO_MIN_POWER_LIMIT => native.power_properties().ok().map(|power| power.minLimit),
        UR_DEVICE_INFO_MAX_POWER_LIMIT => native.power_properties().ok().map(|power| power.maxLimit),
        _ => return super::fixed::get_info(name, info),
    };
    match reading {
        Some(reading) => info.value(reading),
        None => info.unsupported(name),
    }
}

fn throttling(reasons: zes_freq_throttle_reason_flags_t) -> ur_device_throttle_reasons_flags_t {
    let pairs = [
        (ZES_FREQ_THROTTLE_REASON_FLAG_AVE_PWR_CAP, UR_DEVICE_THROTTLE_REASONS_FLAG_POWER_CAP),
        (ZES_FREQ_THROTTLE_REASON_FLAG_CURRENT_LIMIT, UR_DEVICE_THROTTLE_REASONS_FLAG_CURRENT_LIMIT),
        (ZES_FREQ_THROTTLE_REASON_FLAG_THERMAL_LIMIT, UR_DEVICE_THROTTLE_REASONS_FLAG_THERMAL_LIMIT),
        (ZES_FREQ_THROTTLE_REASON_FLAG_PSU_ALERT, UR_DEVICE_THROTTLE_REASONS_FLAG_PSU_ALERT),
        (ZES_FREQ_THROTTLE_REASON_FLAG_SW_RANGE, UR_DEVICE_THROTTLE_REASONS_FLAG_SW_RANGE),
        (ZES_FREQ_THROTTLE_REASON_FLAG_HW_RANGE, UR_DEVICE_THROTTLE_REASONS_FLAG_HW_RANGE),
    ];
    let others = pairs.iter().fold(u32::MAX, |others, (named, _)| others & !named);
    translate(reasons, &pairs) | translate(reasons, &[(others, UR_DEVICE_THROTTLE_REASONS_FLAG_OTHER)])
}

#[cfg(test)]
#[test]
fn a_reason_without_a_name_of_its_own_is_another() {
    let reasons = ZES_FREQ_THROTTLE_REASON_FLAG_THERMAL_LIMIT | ZES_FREQ_THROTTLE_REASON_FLAG_BURST_PWR_CAP;

    assert_eq!(
        throttling(reasons),
        UR_DEVICE_THROTTLE_REASONS_FLAG_THERMAL_LIMIT | UR_DEVICE_THROTTLE_REASONS_FLAG_OTHER
    );
    assert_eq!(throttling(0), 0);
}
