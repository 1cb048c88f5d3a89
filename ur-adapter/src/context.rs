//! Contexts. Queues, buffers, pools and programs hold their context, so handles may be released in any order.

use std::ffi::c_void;
use std::sync::{Arc, Weak};

use process_sync::{Mutex, PerProcess, ranks};
use ur_context::{Config, Ownership};
use ur_sys::*;

use crate::abi::{Array, Failure, Info, Object, Out, Owned, Result, check_flags, ensure, handled};
use crate::adapter::Adapter;
use crate::device::{self, Device};
use crate::platform::Platform;
use crate::{event, pool, sharing};

pub(crate) struct Context {
    pub(crate) shared: sharing::Registry,
    pub(crate) pools: pool::Registry,
    pub(crate) finished: event::Finished,
    pub(crate) initialisers: event::Initialisers,
    pub(crate) platform: &'static Object<Platform>,
    pub(crate) core: ur_context::Context,
}

handled!(Context, ur_context_handle_t_);

type Registered = (&'static Object<Platform>, Weak<Object<Context>>);

/// Events know only the context underneath, and are asked for its handle. A device's wait needs all its contexts.
fn registry() -> &'static Mutex<Vec<Registered>> {
    static CONTEXTS: PerProcess<Mutex<Vec<Registered>>> = PerProcess::new();
    CONTEXTS.get_or_init(|| Mutex::new(ranks::ADAPTER_TABLE, Vec::new()))
}

impl Context {
    pub(crate) fn register(core: ur_context::Context, platform: &'static Object<Platform>) -> ur_context_handle_t {
        let (shared, pools, finished, initialisers) = Default::default();
        let context = Object::new(Self { shared, pools, finished, initialisers, platform, core });
        let mut registry = registry().lock();
        registry.retain(|(_, other)| other.strong_count() > 0);
        registry.push((platform, Arc::downgrade(&context)));
        context.hand_out()
    }

    /// The object that wraps `core`, unless it has ended.
    pub(crate) fn find(core: &ur_context::Context) -> Option<Owned<Self>> {
        Self::all_of(core.platform()).find(|context| context.core == *core)
    }

    /// Those that have not ended. Each is held only from its turn on, so that a wait on one delays no other's end.
    pub(crate) fn all_of(platform: &ur_context::Platform) -> impl Iterator<Item = Owned<Self>> {
        let all = registry().lock().clone();
        all.into_iter().filter(move |(own, _)| own.core == *platform).filter_map(|(_, context)| context.upgrade())
    }

    pub(crate) fn devices(&self) -> Vec<&'static Object<Device>> {
        self.core.devices().iter().map(|device| self.platform.device(device)).collect()
    }
}

impl Object<Context> {
    /// Fails in a forked child too.
    pub(crate) fn check_device(&self, device: &Device) -> Result {
        self.check_process()?;
        ensure(self.core.admits(&device.core), UR_RESULT_ERROR_INVALID_DEVICE, "the device is not in the context")
    }
}

/// The environment's settings, which are read once.
pub(crate) fn config() -> Result<Arc<Config>> {
    static CONFIG: PerProcess<ur_context::Result<Arc<Config>>> = PerProcess::new();
    let config = CONFIG.get_or_init(|| Config::from_env().map(Arc::new));
    config.clone().map_err(|error| Failure::from(error).announced())
}

/// Absent properties mean that the caller keeps the handle.
pub(crate) fn ownership(owned: Option<bool>) -> Ownership {
    if owned == Some(true) { Ownership::Owned } else { Ownership::Borrowed }
}

fn cores(devices: &[&Object<Device>]) -> Vec<ur_context::Device> {
    devices.iter().map(|device| device.core.clone()).collect()
}

pub(crate) fn create(
    count: u32,
    devices: Array<ur_device_handle_t>,
    properties: Option<&ur_context_properties_t>,
    mut created: Out<ur_context_handle_t>,
) -> Result {
    check_flags(properties.map_or(0, |properties| properties.flags), UR_CONTEXT_FLAGS_MASK)?;
    // SAFETY: The caller's contract.
    let devices = unsafe { device::listed(count, devices) }?;
    let core = ur_context::Context::with_config(&cores(&devices), config()?)?;
    created.set(Context::register(core, devices[0].platform))
}

pub(crate) fn create_with_native_handle(
    native: ur_native_handle_t,
    _: &Object<Adapter>,
    count: u32,
    devices: Option<Array<ur_device_handle_t>>,
    properties: Option<&ur_context_native_properties_t>,
    mut created: Out<ur_context_handle_t>,
) -> Result {
    let none = || Failure::new(UR_RESULT_ERROR_INVALID_SIZE, "Level Zero cannot list a context's devices; pass them");
    // SAFETY: The caller's contract.
    let devices = unsafe { device::listed(count, devices.ok_or_else(none)?) }?;
    let ownership = ownership(properties.map(|properties| properties.isNativeHandleOwned));
    // SAFETY: The caller's contract: the handle is a Level Zero context over these devices.
    let core = unsafe { ur_context::Context::adopt(native as _, ownership, &cores(&devices), config()?) };
    created.set(Context::register(core?, devices[0].platform))
}

pub(crate) fn get_info(context: &Object<Context>, name: ur_context_info_t, info: Info) -> Result {
    match name {
        UR_CONTEXT_INFO_NUM_DEVICES => info.value(context.core.devices().len() as u32),
        UR_CONTEXT_INFO_DEVICES => info.array(&context.platform.handles(context.core.devices())),
        UR_CONTEXT_INFO_REFERENCE_COUNT => info.value(context.references()),
        UR_CONTEXT_INFO_USM_MEMCPY2D_SUPPORT => info.value(context.core.config().native_copy_2d()),
        UR_CONTEXT_INFO_USM_FILL2D_SUPPORT => info.value(false),
        _ => info.unknown(name),
    }
}

pub(crate) fn get_native_handle(context: &Object<Context>, mut native: Out<ur_native_handle_t>) -> Result {
    native.set(context.core.native().raw() as usize)
}

pub(crate) fn set_extended_deleter(
    context: &Object<Context>,
    deleter: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
) -> Result {
    context.check_process()?;
    let data = data as usize;
    // SAFETY: The caller asked for this function to be called with this data.
    context.core.on_release(move || unsafe { deleter(data as *mut c_void) });
    Ok(())
}
