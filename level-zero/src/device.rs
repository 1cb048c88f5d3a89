//! Devices, and what they say about themselves.

use std::sync::Arc;
use std::{fmt, ptr};

use crate::call::{count_then_fill, text};
use crate::sys::{self, ze_device_handle_t};
use crate::{Driver, Result};

/// A device or a sub-device. Clones are cheap, and two are equal if they have the same native handle.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    driver: Driver,
    raw: ze_device_handle_t,
    is_gpu: bool,
    properties: DeviceProperties,
    queue_groups: Vec<QueueGroup>,
}

// SAFETY: Every call on a device handle may be made from any thread at any time.
unsafe impl Send for Inner {}
// SAFETY: The handle is only passed to such calls, and never changes.
unsafe impl Sync for Inner {}

/// The facts about a device that memory and queues depend on, read once.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceProperties {
    /// The model's name.
    pub name: String,
    /// The PCI vendor.
    pub vendor_id: u32,
    /// The PCI device.
    pub device_id: u32,
    /// The identity by which Sysman and other processes know the device.
    pub uuid: [u8; 16],
    /// The index within its card, if the driver marks it as a sub-device.
    pub sub_device_id: Option<u32>,
    /// Whether it shares the host's memory.
    pub integrated: bool,
    /// Bytes of device memory, over all modules.
    pub total_memory: u64,
    /// The largest allocation that needs no relaxed limits.
    pub max_allocation: u64,
    /// How fast its timestamps count.
    pub ticks_per_second: u64,
    /// How many bits a global timestamp has before it wraps around.
    pub timestamp_bits: u32,
    /// How many bits a kernel timestamp has before it wraps around.
    pub kernel_timestamp_bits: u32,
}

/// A group of like engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueGroup {
    /// The number that names the group in descriptors.
    pub ordinal: u32,
    /// How many engines it has.
    pub engines: u32,
    /// Whether they run kernels.
    pub compute: bool,
    /// Whether they copy.
    pub copy: bool,
    /// Whether they run cooperative kernels.
    pub cooperative: bool,
    /// The longest fill pattern, in bytes.
    pub max_fill_pattern: usize,
}

/// Defines a method that returns one of the driver's properties structures as it is.
macro_rules! raw_query {
    ($(#[$doc:meta])* $method:ident, $call:ident, $structure:ident, $tag:ident) => {
        $(#[$doc])*
        ///
        /// # Errors
        ///
        #[doc = concat!("`", stringify!($call), "` fails.")]
        pub fn $method(&self) -> Result<sys::$structure> {
            let api = self.driver().api();
            let mut properties = tagged!($structure, $tag);
            // SAFETY: The handle is live, and the structure is the one that the call fills.
            unsafe { call!(api.$call(self.raw(), &mut properties)) }?;
            Ok(properties)
        }
    };
}

impl Device {
    /// Describes each device that `list` names.
    pub(crate) fn list(
        driver: &Driver,
        list: impl Fn(*mut u32, *mut ze_device_handle_t) -> Result<()>,
    ) -> Result<Vec<Self>> {
        count_then_fill(ptr::null_mut(), list)?.into_iter().map(|raw| Self::describe(driver, raw)).collect()
    }

    fn describe(driver: &Driver, raw: ze_device_handle_t) -> Result<Self> {
        let core = core_properties(driver, raw, ptr::null_mut())?;
        let has = |flag| core.flags & flag != 0;
        let properties = DeviceProperties {
            name: text(&core.name),
            vendor_id: core.vendorId,
            device_id: core.deviceId,
            uuid: core.uuid.id,
            sub_device_id: has(sys::ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE).then_some(core.subdeviceId),
            integrated: has(sys::ZE_DEVICE_PROPERTY_FLAG_INTEGRATED),
            total_memory: memory_modules(driver, raw)?.iter().map(|module| module.totalSize).sum(),
            max_allocation: core.maxMemAllocSize,
            // Before version 1.2 the field is the length of a tick in nanoseconds.
            ticks_per_second: match core.timerResolution.max(1) {
                per_second if driver.has_api(2) => per_second,
                nanoseconds => (1_000_000_000 / nanoseconds).max(1),
            },
            timestamp_bits: core.timestampValidBits,
            kernel_timestamp_bits: core.kernelTimestampValidBits,
        };
        let (is_gpu, queue_groups) = (core.type_ == sys::ZE_DEVICE_TYPE_GPU, queue_groups(driver, raw)?);
        Ok(Self(Arc::new(Inner { driver: driver.clone(), raw, is_gpu, properties, queue_groups })))
    }

    /// The devices that this one is made of.
    ///
    /// # Errors
    ///
    /// The driver refuses to list or describe them.
    pub fn sub_devices(&self) -> Result<Vec<Self>> {
        let api = self.driver().api();
        // SAFETY: The handle is live, and `items` is null or has room for `count` handles.
        Self::list(self.driver(), |count, items| unsafe { call!(api.zeDeviceGetSubDevices(self.raw(), count, items)) })
    }

    /// The card that this device is a tile of. The driver names none under `ZE_FLAT_DEVICE_HIERARCHY=FLAT`.
    ///
    /// # Errors
    ///
    /// The driver refuses to name or describe it.
    pub fn root_device(&self) -> Result<Option<Self>> {
        let (api, mut root) = (self.driver().api(), ptr::null_mut());
        // SAFETY: The handle is live, and the output is writable.
        match unsafe { call!(api.zeDeviceGetRootDevice(self.raw(), &mut root)) } {
            // The version does not tell: Intel's drivers that report 1.6 have this call of 1.7.
            Err(error) if error.result() == sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE || error.is_uninitialized() => {
                Ok(None)
            }
            Err(error) => Err(error),
            Ok(()) => (!root.is_null()).then(|| Self::describe(self.driver(), root)).transpose(),
        }
    }

    /// Waits for all that the driver has been given for this device, and says whether the driver can do that.
    ///
    /// # Errors
    ///
    /// `zeDeviceSynchronize` fails.
    pub fn synchronize(&self) -> Result<bool> {
        let api = self.driver().api();
        // SAFETY: The handle is live.
        match unsafe { call!(api.zeDeviceSynchronize(self.raw())) } {
            Err(error) if error.result() == sys::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE || error.is_uninitialized() => {
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }

    /// Whether this device can reach the memory of `owner`.
    ///
    /// # Errors
    ///
    /// `zeDeviceCanAccessPeer` fails.
    pub fn can_access(&self, owner: &Self) -> Result<bool> {
        if self.driver().raw() != owner.driver().raw() {
            return Ok(false);
        }
        let (api, mut answer) = (self.driver().api(), 0);
        // SAFETY: Both handles are live and of one driver.
        unsafe { call!(api.zeDeviceCanAccessPeer(self.raw(), owner.raw(), &mut answer)) }?;
        Ok(answer != 0)
    }

    /// The `ZE_DEVICE_P2P_PROPERTY_FLAG_*` bits of this device's link to `owner`.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetP2PProperties` fails.
    pub fn peer_flags(&self, owner: &Self) -> Result<sys::ze_device_p2p_property_flags_t> {
        if self.driver().raw() != owner.driver().raw() {
            return Ok(0);
        }
        let api = self.driver().api();
        let mut link = tagged!(ze_device_p2p_properties_t, ZE_STRUCTURE_TYPE_DEVICE_P2P_PROPERTIES);
        // SAFETY: Both handles are live and of one driver.
        unsafe { call!(api.zeDeviceGetP2PProperties(self.raw(), owner.raw(), &mut link)) }?;
        Ok(link.flags)
    }

    /// The host's clock and the device's ticks at one moment.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetGlobalTimestamps` fails.
    pub fn global_timestamps(&self) -> Result<(u64, u64)> {
        let (api, mut host, mut device) = (self.driver().api(), 0, 0);
        // SAFETY: The handle is live, and both outputs are writable.
        unsafe { call!(api.zeDeviceGetGlobalTimestamps(self.raw(), &mut host, &mut device)) }?;
        Ok((host, device))
    }

    /// Succeeds while the device is ready for use.
    ///
    /// # Errors
    ///
    /// The device is lost.
    pub fn status(&self) -> Result<()> {
        let api = self.driver().api();
        // SAFETY: The handle is live.
        unsafe { call!(api.zeDeviceGetStatus(self.raw())) }
    }

    /// The general properties, as the driver gives them.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetProperties` fails.
    pub fn core_properties(&self) -> Result<sys::ze_device_properties_t> {
        core_properties(self.driver(), self.raw(), ptr::null_mut())
    }

    /// The version of the hardware's design, if the driver has that extension.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetProperties` fails.
    pub fn ip_version(&self) -> Result<Option<u32>> {
        if !self.driver().has_extension(sys::ZE_DEVICE_IP_VERSION_EXT_NAME) {
            return Ok(None);
        }
        let mut version = tagged!(ze_device_ip_version_ext_t, ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT);
        core_properties(self.driver(), self.raw(), (&raw mut version).cast())?;
        Ok(Some(version.ipVersion))
    }

    raw_query! {
        /// The limits on groups of work-items.
        compute_properties, zeDeviceGetComputeProperties,
        ze_device_compute_properties_t, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES
    }
    raw_query! {
        /// The limits on images and samplers.
        image_properties, zeDeviceGetImageProperties,
        ze_device_image_properties_t, ZE_STRUCTURE_TYPE_DEVICE_IMAGE_PROPERTIES
    }
    raw_query! {
        /// What modules may use.
        module_properties, zeDeviceGetModuleProperties,
        ze_device_module_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES
    }
    raw_query! {
        /// How the device reaches each type of memory.
        memory_access_properties, zeDeviceGetMemoryAccessProperties,
        ze_device_memory_access_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES
    }
    raw_query! {
        /// The forms in which memory can be imported and exported.
        external_memory_properties, zeDeviceGetExternalMemoryProperties,
        ze_device_external_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_EXTERNAL_MEMORY_PROPERTIES
    }
    raw_query! {
        /// The device's place on the PCI bus.
        pci_properties, zeDevicePciGetPropertiesExt, ze_pci_ext_properties_t, ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES
    }

    /// The device's memory modules, in the order of their ordinals.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetMemoryProperties` fails.
    pub fn memory_modules(&self) -> Result<Vec<sys::ze_device_memory_properties_t>> {
        memory_modules(self.driver(), self.raw())
    }

    /// The device's caches.
    ///
    /// # Errors
    ///
    /// `zeDeviceGetCacheProperties` fails.
    pub fn caches(&self) -> Result<Vec<sys::ze_device_cache_properties_t>> {
        let api = self.driver().api();
        let blank = tagged!(ze_device_cache_properties_t, ZE_STRUCTURE_TYPE_DEVICE_CACHE_PROPERTIES);
        // SAFETY: The handle is live, and `items` is null or holds `count` tagged structures.
        count_then_fill(blank, |count, items| unsafe {
            call!(api.zeDeviceGetCacheProperties(self.raw(), count, items))
        })
    }

    /// The facts that were read when the device was listed.
    #[inline]
    pub fn properties(&self) -> &DeviceProperties {
        &self.0.properties
    }

    /// The groups of engines, by ordinal. They differ even between the tiles of one card.
    pub fn queue_groups(&self) -> &[QueueGroup] {
        &self.0.queue_groups
    }

    /// The driver that listed the device.
    #[inline]
    pub fn driver(&self) -> &Driver {
        &self.0.driver
    }

    /// The native handle.
    #[inline]
    pub fn raw(&self) -> ze_device_handle_t {
        self.0.raw
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.0.is_gpu
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl Eq for Device {}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.raw().hash(state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.properties().name).field(&self.raw()).finish()
    }
}

/// `raw` is a device of `driver`, and `extension` is null or a tagged structure that extends the properties.
pub(crate) fn core_properties(
    driver: &Driver,
    raw: ze_device_handle_t,
    extension: *mut std::ffi::c_void,
) -> Result<sys::ze_device_properties_t> {
    let api = driver.api();
    let mut properties = tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES, pNext: extension);
    if driver.has_api(2) {
        properties.stype = sys::ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    }
    // SAFETY: The driver listed the handle, and both structures are tagged and writable.
    unsafe { call!(api.zeDeviceGetProperties(raw, &mut properties)) }?;
    Ok(properties)
}

fn memory_modules(driver: &Driver, raw: ze_device_handle_t) -> Result<Vec<sys::ze_device_memory_properties_t>> {
    let api = driver.api();
    let blank = tagged!(ze_device_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
    // SAFETY: The driver listed the handle, and `items` is null or holds `count` tagged structures.
    count_then_fill(blank, |count, items| unsafe { call!(api.zeDeviceGetMemoryProperties(raw, count, items)) })
}

fn queue_groups(driver: &Driver, raw: ze_device_handle_t) -> Result<Vec<QueueGroup>> {
    let api = driver.api();
    let blank = tagged!(ze_command_queue_group_properties_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES);
    // SAFETY: The driver listed the handle, and `items` is null or holds `count` tagged structures.
    let list = |count, items| unsafe { call!(api.zeDeviceGetCommandQueueGroupProperties(raw, count, items)) };
    let describe = |(ordinal, group): (u32, sys::ze_command_queue_group_properties_t)| QueueGroup {
        ordinal,
        engines: group.numQueues,
        compute: group.flags & sys::ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0,
        copy: group.flags & sys::ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY != 0,
        cooperative: group.flags & sys::ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COOPERATIVE_KERNELS != 0,
        max_fill_pattern: group.maxMemoryFillPatternSize,
    };
    Ok((0..).zip(count_then_fill(blank, list)?).map(describe).collect())
}
