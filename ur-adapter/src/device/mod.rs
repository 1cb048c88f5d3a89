//! Devices, their partitions and their peers. A device lives as long as its platform, whatever its count says.

mod fixed;
mod info;
mod kernels;
mod sensors;

use std::cmp::Reverse;
use std::ffi::CStr;
use std::iter::successors;

use ur_context::Config;
use ur_context::level_zero::sys;
use ur_sys::*;

pub(crate) use self::info::get_info;
pub(crate) use self::kernels::COMMON_EXTENSIONS;
use crate::abi::{Array, Failure, Info, Object, Out, Result, ensure, handled, report_list};
use crate::adapter::Adapter;
use crate::context::{self, Context};
use crate::platform::Platform;

pub(crate) struct Device {
    pub(crate) core: ur_context::Device,
    pub(crate) platform: &'static Object<Platform>,
}

handled!(Device, ur_device_handle_t_);

impl Device {
    /// The item that was made for this device, or else for the nearest device that it is a part of.
    #[inline]
    pub(crate) fn choose<'a, T>(&self, items: &'a [T], made_for: impl Fn(&T) -> &ur_context::Device) -> Result<&'a T> {
        let find = |device: &ur_context::Device| items.iter().find(|item| made_for(item) == device);
        let inherited = || successors(self.core.parent(), ur_context::Device::parent).find_map(|parent| find(&parent));
        let none =
            || Failure::new(UR_RESULT_ERROR_INVALID_PROGRAM_EXECUTABLE, "the program is not built for this device");
        find(&self.core).or_else(inherited).ok_or_else(none)
    }
}

/// The device, and each larger one that it is a part of.
fn lineage(device: &ur_context::Device) -> impl Iterator<Item = ur_context::Device> {
    successors(Some(device.clone()), |part| part.parent().or_else(|| part.composite()))
}

/// An invalid variable is reported when a context is made, and until then devices answer as by default.
fn is_set(setting: fn(&Config) -> bool) -> bool {
    context::config().is_ok_and(|config| setting(&config))
}

const TILE_DOMAINS: u32 = UR_DEVICE_AFFINITY_DOMAIN_FLAG_NUMA | UR_DEVICE_AFFINITY_DOMAIN_FLAG_NEXT_PARTITIONABLE;

/// The devices behind a caller's list of handles.
///
/// # Safety
///
/// The caller passed `list` with the length `count`.
pub(crate) unsafe fn listed<'a>(count: u32, list: Array<ur_device_handle_t>) -> Result<Vec<&'a Object<Device>>> {
    ensure(count > 0, UR_RESULT_ERROR_INVALID_SIZE, "the list of devices is empty")?;
    // SAFETY: The caller's contract.
    unsafe { Object::from_handles(list.slice(count as usize)) }
}

pub(crate) fn get(
    platform: &Object<Platform>,
    kind: ur_device_type_t,
    room: u32,
    list: Option<Array<ur_device_handle_t>>,
    count: Option<Out<u32>>,
) -> Result {
    ensure(kind <= UR_DEVICE_TYPE_CUSTOM, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no such type of device")?;
    ensure(room == 0 || list.is_some(), UR_RESULT_ERROR_INVALID_NULL_POINTER, "the list is null")?;
    let devices = match kind {
        UR_DEVICE_TYPE_DEFAULT => strongest(platform.core.devices()).into_iter().collect(),
        UR_DEVICE_TYPE_ALL | UR_DEVICE_TYPE_GPU => platform.core.devices(),
        _ => Vec::new(),
    };
    // SAFETY: The caller's contract.
    unsafe { report_list(&platform.handles(&devices), room, list, count) }.map(drop)
}

/// A discrete GPU before an integrated one, then the one with the most execution units, then the first.
fn strongest(devices: Vec<ur_context::Device>) -> Option<ur_context::Device> {
    devices.into_iter().min_by_key(|device| (device.properties().integrated, Reverse(device.native().eu_count().ok())))
}

/// Only sub-devices are counted: the SYCL runtime releases root devices that it never retained.
pub(crate) fn retain(device: &Object<Device>) -> Result {
    if device.core.parent().is_some() {
        device.count_up();
    }
    Ok(())
}

pub(crate) fn release(device: &Object<Device>) -> Result {
    device.count_down();
    Ok(())
}

pub(crate) fn partition(
    device: &Object<Device>,
    properties: &ur_device_partition_properties_t,
    room: u32,
    list: Option<Array<ur_device_handle_t>>,
    count: Option<Out<u32>>,
) -> Result {
    ensure(!properties.pProperties.is_null(), UR_RESULT_ERROR_INVALID_NULL_POINTER, "the properties are null")?;
    ensure(properties.PropCount > 0, UR_RESULT_ERROR_INVALID_VALUE, "no way of partitioning is given")?;
    // SAFETY: There is at least one property, and each member of its union is a `u32`.
    let (how, domain) = unsafe { ((*properties.pProperties).type_, (*properties.pProperties).value.affinity_domain) };
    let parts = match how {
        UR_DEVICE_PARTITION_BY_AFFINITY_DOMAIN if domain & TILE_DOMAINS != 0 => {
            let slices = if is_set(Config::slices_by_affinity) { device.core.compute_slices() } else { Vec::new() };
            [device.core.sub_devices(), slices].concat()
        }
        UR_DEVICE_PARTITION_BY_CSLICE => device.core.compute_slices(),
        _ => {
            return Err(Failure::new(
                UR_RESULT_ERROR_INVALID_VALUE,
                "a device divides by NUMA domain or compute slice",
            ));
        }
    };
    ensure(!parts.is_empty(), UR_RESULT_ERROR_DEVICE_PARTITION_FAILED, "the device has no such parts")?;
    // SAFETY: The caller's contract.
    let written = unsafe { report_list(&device.platform.handles(&parts), room, list.filter(|_| room > 0), count) }?;
    parts[..written].iter().for_each(|part| device.platform.device(part).count_up());
    Ok(())
}

/// Prefers a binary that was compiled ahead of time to SPIR-V.
pub(crate) fn select_binary(
    _: &Object<Device>,
    binaries: Array<ur_device_binary_t>,
    count: u32,
    mut selected: Out<u32>,
) -> Result {
    ensure(count > 0, UR_RESULT_ERROR_INVALID_SIZE, "the list of binaries is empty")?;
    // SAFETY: The caller's contract.
    let binaries = unsafe { binaries.slice(count as usize) };
    let position_of = |target: &[u8]| {
        binaries.iter().map(|binary| binary.pDeviceTargetSpec).position(|name| {
            // SAFETY: The caller's contract: a target is a C string.
            !name.is_null() && unsafe { CStr::from_ptr(name) }.to_bytes_with_nul() == target
        })
    };
    let found = position_of(UR_DEVICE_BINARY_TARGET_SPIRV64_GEN).or(position_of(UR_DEVICE_BINARY_TARGET_SPIRV64));
    let none = || Failure::new(UR_RESULT_ERROR_INVALID_BINARY, "no binary is for spir64 or spir64_gen");
    selected.set(found.ok_or_else(none)? as u32)
}

pub(crate) fn get_native_handle(device: &Object<Device>, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(device.core.native().raw() as usize)
}

pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    _: &Object<Adapter>,
    _: Option<&ur_device_native_properties_t>,
    mut created: Out<ur_device_handle_t>,
) -> Result {
    let found = Platform::find_map(|platform| Some(platform.device(&platform.core.device_from_native(native as _)?)));
    let device = found.ok_or_else(|| Failure::new(UR_RESULT_ERROR_INVALID_VALUE, "no GPU has this handle"))?;
    retain(device)?;
    created.set(device.handle())
}

pub(crate) fn get_global_timestamps(
    device: &Object<Device>,
    on_device: Option<Out<u64>>,
    on_host: Option<Out<u64>>,
) -> Result {
    device.check_process()?;
    let (host, ticks) = device.core.native().global_timestamps()?;
    let nanoseconds = u128::from(ticks) * 1_000_000_000 / u128::from(device.core.properties().ticks_per_second);
    on_device.map_or(Ok(()), |mut out| out.set(nanoseconds as u64))?;
    on_host.map_or(Ok(()), |mut out| out.set(host))
}

/// The driver's own wait covers work that did not come through us, but not commands that we have yet to pass on.
pub(crate) fn wait(device: &Object<Device>) -> Result {
    device.check_process()?;
    for context in Context::all_of(&device.platform.core) {
        if context.core.admits(&device.core) {
            context.core.finish_on(&device.core)?;
        }
        for listed in context.core.devices() {
            if lineage(listed).any(|larger| larger == device.core) || device.core.composite().as_ref() == Some(listed) {
                context.core.finish_on(listed)?;
            }
        }
    }
    Ok(device.core.native().synchronize().map(drop)?)
}

pub(crate) fn enable_peer_access(device: &Object<Device>, owner: &Object<Device>) -> Result {
    Ok(device.core.enable_peer_access(&owner.core).map(drop)?)
}

pub(crate) fn disable_peer_access(device: &Object<Device>, owner: &Object<Device>) -> Result {
    // SAFETY: The caller's contract: no work still reaches across.
    Ok(unsafe { device.core.disable_peer_access(&owner.core) }.map(drop)?)
}

pub(crate) fn get_peer_info(
    device: &Object<Device>,
    owner: &Object<Device>,
    name: ur_exp_peer_info_t,
    info: Info,
) -> Result {
    device.check_process()?;
    let (device, owner) = (device.core.native(), owner.core.native());
    let supported = match name {
        UR_EXP_PEER_INFO_UR_PEER_ACCESS_SUPPORT => device.can_access(owner)?,
        UR_EXP_PEER_INFO_UR_PEER_ATOMICS_SUPPORT => {
            device.can_access(owner)? && device.peer_flags(owner)? & sys::ZE_DEVICE_P2P_PROPERTY_FLAG_ATOMICS != 0
        }
        _ => return info.unknown(name),
    };
    info.value(i32::from(supported))
}
