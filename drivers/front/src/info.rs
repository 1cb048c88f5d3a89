//! What never changes about a driver and its devices. The front answers every property query from these.

use std::ffi::CStr;

use level_zero_sys::*;

use crate::Quirk;

/// A device or sub-device: its index in [`DriverInfo::devices`].
pub type DeviceId = usize;

/// The API version `major.minor` as Level Zero encodes it.
pub const fn api_version(major: u32, minor: u32) -> ze_api_version_t {
    major << 16 | minor
}

/// A driver and its topology. Start from [`Default`] and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DriverInfo {
    /// See [`api_version`]. Newer calls give `UNSUPPORTED_FEATURE`. Must be below 1.17, which implies DDI handles.
    pub api_version: ze_api_version_t,
    /// The API version to report, if that is another than the one whose calls work.
    pub reported_api_version: Option<ze_api_version_t>,
    /// The real version, for [`Extension::VersionText`].
    pub version_text: String,
    /// Where it behaves as Intel's driver does on some card.
    pub quirks: Vec<Quirk>,
    /// `major << 24 | minor << 16 | build`.
    pub driver_version: u32,
    /// The driver's identity.
    pub uuid: [u8; 16],
    /// The extensions that it advertises.
    pub extensions: Vec<Extension>,
    /// What can be shared between processes.
    pub ipc: ze_ipc_property_flags_t,
    /// Every device and sub-device.
    pub devices: Vec<DeviceInfo>,
    /// Those that `zeDeviceGet` lists.
    pub listed: Vec<DeviceId>,
    /// The physical devices that Sysman lists. With none, the driver has no Sysman interface.
    pub sysman: Vec<SysmanDevice>,
}

impl DriverInfo {
    /// Whether the driver advertises `extension`.
    pub fn has(&self, extension: Extension) -> bool {
        self.extensions.contains(&extension)
    }

    /// Whether the driver has `quirk`.
    pub fn has_quirk(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

const INTEL_SYNC_MODE_NAME: &[u8] = b"ZEX_intel_experimental_event_sync_mode\0";
const INTEL_VERSION_TEXT_NAME: &[u8] = b"ZE_intel_get_driver_version_string\0";
const INTEL_COPY_OFFLOAD_NAME: &[u8] = b"ZEX_intel_experimental_queue_copy_operations_offload_hint\0";

macro_rules! extensions {
    ($($(#[$doc:meta])* $variant:ident = $name:ident,)*) => {
        /// An extension that the front can translate. One that is not advertised behaves as on an old driver: its
        /// calls give `UNSUPPORTED_FEATURE`, its allocation descriptors are unknown, and its other structures are
        /// ignored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Extension {
            $($(#[$doc])* $variant,)*
        }

        impl Extension {
            /// Every extension.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name under which it is advertised.
            pub fn name(self) -> &'static CStr {
                let name: &[u8] = match self {
                    $(Self::$variant => $name,)*
                };
                CStr::from_bytes_with_nul(name).unwrap_or_default()
            }
        }
    };
}

extensions! {
    /// Counter-based event pools.
    CounterBasedEvents = ZE_EVENT_POOL_COUNTER_BASED_EXP_NAME,
    /// Allocations above the device's limit.
    RelaxedLimits = ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME,
    /// `zeMemFreeExt`.
    FreePolicies = ZE_MEMORY_FREE_POLICIES_EXT_NAME,
    /// Import of host memory.
    HostImport = ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME,
    /// Free memory among the device's properties.
    UsableMemory = ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME,
    /// The device's IP version.
    IpVersion = ZE_DEVICE_IP_VERSION_EXT_NAME,
    /// The device's PCI address.
    Pci = ZE_PCI_PROPERTIES_EXT_NAME,
    /// `zeKernelSetGlobalOffsetExp`.
    GlobalOffset = ZE_GLOBAL_OFFSET_EXP_NAME,
    /// One module from several inputs.
    ModuleProgram = ZE_MODULE_PROGRAM_EXP_NAME,
    /// Intel's descriptor for low-power waits and interrupts on an event pool.
    SyncMode = INTEL_SYNC_MODE_NAME,
    /// Regular lists run by an immediate list.
    AppendLists = ZE_IMMEDIATE_COMMAND_LIST_APPEND_EXP_NAME,
    /// The exact number of execution units.
    EuCount = ZE_EU_COUNT_EXT_NAME,
    /// Intel's `zeIntelGetDriverVersionString`.
    VersionText = INTEL_VERSION_TEXT_NAME,
    /// Intel's descriptor for the copy-offload hint, which a back end sees as the standard flag.
    CopyOffloadHint = INTEL_COPY_OFFLOAD_NAME,
}

/// One device or sub-device. [`Default`] is a plausible GPU with one compute engine and 16 GiB.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its name.
    pub name: String,
    /// Its identity, which Sysman knows too.
    pub uuid: [u8; 16],
    /// The PCI vendor.
    pub vendor_id: u32,
    /// The PCI device.
    pub device_id: u32,
    /// The IP version, or 0.
    pub ip_version: u32,
    /// Domain, bus, device and function, or `None` to refuse the query with `UNINITIALIZED`.
    pub pci_address: Option<[u32; 4]>,
    /// The property flags. The front adds the sub-device flag if there is a `root`.
    pub flags: ze_device_property_flags_t,
    /// The device that this one is a sub-device of.
    pub root: Option<DeviceId>,
    /// Its sub-devices.
    pub sub_devices: Vec<DeviceId>,
    /// The devices whose memory this one can reach, apart from itself.
    pub peers: Vec<DeviceId>,
    /// Its engines, by ordinal.
    pub queue_groups: Vec<QueueGroup>,
    /// Bytes of device memory.
    pub memory_size: u64,
    /// The largest allocation without relaxed limits.
    pub max_allocation: u64,
    /// Bytes of last-level cache.
    pub cache_size: usize,
    /// The external memory types that it exports.
    pub export_types: ze_external_memory_type_flags_t,
    /// The external memory types that it imports.
    pub import_types: ze_external_memory_type_flags_t,
    /// Whether shared memory may be touched by the host and the device at once.
    pub concurrent_shared_access: bool,
    /// Whether it takes SPIR-V modules.
    pub spirv: bool,
    /// The core clock in MHz.
    pub clock_mhz: u32,
    /// Its compute units, which are reported as sub-slices, rounded up to the same number in each slice.
    pub compute_units: u32,
    /// The slices that hold those units.
    pub slices: u32,
    /// The execution units in a compute unit.
    pub eus_per_compute_unit: u32,
    /// The most work-items in a group.
    pub max_group_items: u32,
    /// The largest group in each dimension.
    pub max_group_size: [u32; 3],
    /// The most groups in each dimension.
    pub max_group_count: [u32; 3],
    /// Bytes of local memory for a group.
    pub local_memory: u32,
    /// Its sub-group sizes, at most eight.
    pub sub_group_sizes: Vec<u32>,
    /// Ticks of its clock in a second.
    pub ticks_per_second: u64,
    /// The valid bits of a global timestamp.
    pub timestamp_bits: u32,
    /// The valid bits of a kernel timestamp.
    pub kernel_timestamp_bits: u32,
}

impl Default for DeviceInfo {
    fn default() -> Self {
        Self {
            name: String::new(),
            uuid: [0; 16],
            vendor_id: 0,
            device_id: 0,
            ip_version: 0,
            pci_address: None,
            flags: 0,
            root: None,
            sub_devices: Vec::new(),
            peers: Vec::new(),
            queue_groups: vec![QueueGroup::compute(1)],
            memory_size: 16 << 30,
            max_allocation: 16 << 30,
            cache_size: 16 << 20,
            export_types: 0,
            import_types: 0,
            concurrent_shared_access: false,
            spirv: false,
            clock_mhz: 1000,
            compute_units: 8,
            slices: 1,
            eus_per_compute_unit: 1,
            max_group_items: 1024,
            max_group_size: [1024; 3],
            max_group_count: [u32::MAX; 3],
            local_memory: 64 << 10,
            sub_group_sizes: vec![16, 32],
            ticks_per_second: 1_000_000_000,
            timestamp_bits: 64,
            kernel_timestamp_bits: 64,
        }
    }
}

/// A group of like engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueGroup {
    /// Whether it runs kernels. Every group copies.
    pub compute: bool,
    /// The number of engines.
    pub queues: u32,
    /// The longest fill pattern, in bytes.
    pub max_fill_pattern: usize,
}

impl QueueGroup {
    /// Engines that compute and copy, and fill with patterns of up to 128 bytes.
    pub fn compute(queues: u32) -> Self {
        Self { compute: true, queues, max_fill_pattern: 128 }
    }

    /// Engines that only copy, and fill with one byte.
    pub fn copy(queues: u32) -> Self {
        Self { compute: false, queues, max_fill_pattern: 1 }
    }
}

/// A physical device as Sysman shows it, whatever the mask and the hierarchy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SysmanDevice {
    /// Its name.
    pub name: String,
    /// The identity of the whole device.
    pub uuid: [u8; 16],
    /// The identities of its tiles, in order. Empty for a device of one piece.
    pub tile_uuids: Vec<[u8; 16]>,
    /// Its memory modules.
    pub modules: Vec<MemoryModule>,
}

/// A memory module as Sysman shows it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MemoryModule {
    /// The tile that it belongs to, if the device has tiles.
    pub tile: Option<u32>,
    /// Its bytes.
    pub size: u64,
}
