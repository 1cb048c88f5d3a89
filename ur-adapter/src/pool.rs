//! Pools that callers make, and the handles that stand for each device's share of the default pool.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Weak};

use process_sync::{Mutex, ranks};
use ur_context::{Place, PoolOptions};
use ur_sys::*;

use crate::abi::{Failure, Info, Memory, Object, Out, Owned, Released, Result, Tail};
use crate::abi::{allocation_failure, check_flags, ensure, find_chained, handled, release};
use crate::context::Context;
use crate::device::Device;

pub(crate) struct Pool {
    pub(crate) core: ur_context::Pool,
    /// The device whose memory the figures describe, for a pool that was made for one.
    device: Option<Owned<Device>>,
    maximum: usize,
    context: Weak<Object<Context>>,
    /// A user-made pool holds its context. A default one is held by it.
    hold: Option<Owned<Context>>,
}

handled!(Pool, ur_usm_pool_handle_t_);

/// A context's pools.
pub(crate) struct Registry(Mutex<Pools>);

#[derive(Default)]
struct Pools {
    user_made: Vec<Weak<Object<Pool>>>,
    defaults: Vec<Owned<Pool>>,
}

impl Default for Registry {
    fn default() -> Self {
        Self(Mutex::new(ranks::ADAPTER_OBJECT, Pools::default()))
    }
}

/// The handle of a user-made pool. It is null for the default pool, and for one that has been released.
pub(crate) fn handle_of(context: &Context, core: Option<&ur_context::Pool>) -> ur_usm_pool_handle_t {
    let live: Vec<_> = context.pools.0.lock().user_made.iter().filter_map(Weak::upgrade).collect();
    live.iter().find(|pool| Some(&pool.core) == core).map_or(ptr::null_mut(), |pool| pool.handle())
}

impl Pool {
    #[inline(never)]
    pub(crate) fn allocate(
        &self,
        context: &Context,
        place: Place<'_>,
        size: usize,
        align: usize,
    ) -> Result<NonNull<u8>> {
        ensure(*self.core.context() == context.core, UR_RESULT_ERROR_INVALID_CONTEXT, "the pool is another context's")?;
        self.core.allocate(place, size, align).map_err(allocation_failure)
    }
}

fn register(
    context: &Object<Context>,
    device: Option<&Object<Device>>,
    flags: ur_usm_pool_flags_t,
    options: PoolOptions,
    maximum: usize,
) -> Result<ur_usm_pool_handle_t> {
    check_flags(flags, UR_USM_POOL_FLAGS_MASK)?;
    let pool = Object::new(Pool {
        core: context.core.create_pool(&options.with_zeroing(flags & UR_USM_POOL_FLAG_ZERO_INITIALIZE_BLOCK != 0))?,
        device: device.map(Object::hold),
        maximum,
        context: Arc::downgrade(&context.hold()),
        hold: Some(context.hold()),
    });
    let user_made = &mut context.pools.0.lock().user_made;
    user_made.retain(|other| other.strong_count() > 0);
    user_made.push(Arc::downgrade(&pool));
    Ok(pool.hand_out())
}

fn limits(description: &ur_usm_pool_desc_t) -> Result<Option<&ur_usm_pool_limits_desc_t>> {
    // SAFETY: The caller's contract, and the tags are those of these structures.
    let (buffer, limits) = unsafe {
        let buffer =
            find_chained::<ur_usm_pool_buffer_desc_t>(description.pNext, UR_STRUCTURE_TYPE_USM_POOL_BUFFER_DESC);
        (buffer, find_chained(description.pNext, UR_STRUCTURE_TYPE_USM_POOL_LIMITS_DESC))
    };
    ensure(buffer.is_none(), UR_RESULT_ERROR_UNSUPPORTED_FEATURE, "zectx makes no pool over the caller's memory")?;
    Ok(limits)
}

pub(crate) fn create(
    context: &Object<Context>,
    description: &ur_usm_pool_desc_t,
    mut created: Out<ur_usm_pool_handle_t>,
) -> Result {
    let options = limits(description)?.map_or(PoolOptions::new(), |limits| {
        PoolOptions::new().with_max_poolable(limits.maxPoolableSize).with_slab_min(limits.minDriverAllocSize)
    });
    created.set(register(context, None, description.flags, options, 0)?)
}

/// SYCL's `memory_pool` passes its maximum size and its initial threshold as the two limits, with 0 for neither.
pub(crate) fn create_for_device(
    context: &Object<Context>,
    device: &Object<Device>,
    description: &ur_usm_pool_desc_t,
    mut created: Out<ur_usm_pool_handle_t>,
) -> Result {
    context.check_device(device)?;
    let (maximum, threshold) =
        limits(description)?.map_or((0, 0), |given| (given.maxPoolableSize, given.minDriverAllocSize));
    let mut options = PoolOptions::new();
    if maximum > 0 {
        options = options.with_budget(maximum);
    }
    if threshold > 0 {
        options = options.with_release_threshold(threshold);
    }
    created.set(register(context, Some(device), description.flags, options, maximum)?)
}

pub(crate) fn destroy(_: &Object<Context>, _: &Object<Device>, pool: Released<Pool>) -> Result {
    release(pool)
}

pub(crate) fn get_default(
    context: &Object<Context>,
    device: &Object<Device>,
    mut found: Out<ur_usm_pool_handle_t>,
) -> Result {
    context.check_device(device)?;
    let defaults = &mut context.pools.0.lock().defaults;
    if let Some(pool) = defaults.iter().find(|pool| pool.device.as_ref().is_some_and(|own| own.core == device.core)) {
        return found.set(pool.handle());
    }
    let (core, device, context) = (context.core.default_pool(), Some(device.hold()), Arc::downgrade(&context.hold()));
    found.set(defaults.push_mut(Object::new(Pool { core, device, maximum: 0, context, hold: None })).handle())
}

pub(crate) fn get_info(pool: &Object<Pool>, name: ur_usm_pool_info_t, info: Info) -> Result {
    pool.check_process()?;
    let on_device = |device: &Owned<Device>| pool.core.place_stats(Place::Device(&device.core));
    let stats = || pool.device.as_ref().map_or_else(|| pool.core.stats(), on_device);
    match name {
        UR_USM_POOL_INFO_REFERENCE_COUNT => info.value(pool.references() + u32::from(pool.hold.is_none())),
        UR_USM_POOL_INFO_CONTEXT => info.value(pool.context.as_ptr()),
        UR_USM_POOL_INFO_RELEASE_THRESHOLD_EXP => info.value(pool.core.release_threshold().unwrap_or(0)),
        UR_USM_POOL_INFO_MAXIMUM_SIZE_EXP => info.value(pool.maximum),
        UR_USM_POOL_INFO_RESERVED_CURRENT_EXP => info.value(stats().current.reserved),
        UR_USM_POOL_INFO_RESERVED_HIGH_EXP => info.value(stats().peak.reserved),
        UR_USM_POOL_INFO_USED_CURRENT_EXP => info.value(stats().current.live),
        UR_USM_POOL_INFO_USED_HIGH_EXP => info.value(stats().peak.live),
        _ => info.unknown(name),
    }
}

/// As `get_info`, for a caller that gives no size.
pub(crate) fn get_figure(
    pool: &Object<Pool>,
    name: ur_usm_pool_info_t,
    value: *mut c_void,
    size: Option<Out<usize>>,
) -> Result {
    let room = if value.is_null() { 0 } else { size_of::<usize>() };
    // SAFETY: The caller's contract: the value has room for the property, and none is larger than a `usize`.
    get_info(pool, name, unsafe { Info::check(room, value, size.map_or(ptr::null_mut(), Out::into_raw)) }?)
}

pub(crate) fn set_figure(pool: &Object<Pool>, name: ur_usm_pool_info_t, value: Memory, size: usize) -> Result {
    pool.check_process()?;
    match name {
        // SAFETY: The caller's contract.
        UR_USM_POOL_INFO_RELEASE_THRESHOLD_EXP => pool.core.set_release_threshold(Some(unsafe { value.read(size) }?)),
        ..=UR_USM_POOL_INFO_USED_HIGH_EXP => {
            return Err(Failure::new(UR_RESULT_ERROR_UNSUPPORTED_ENUMERATION, "only the release threshold can be set"));
        }
        _ => return Err(Failure::new(UR_RESULT_ERROR_INVALID_ENUMERATION, format!("there is no property {name}"))),
    }
    Ok(())
}

pub(crate) fn trim(context: &Object<Context>, device: &Object<Device>, pool: &Object<Pool>, keep: usize) -> Result {
    context.check_device(device)?;
    match pool.device {
        Some(_) => pool.core.trim_place(Place::Device(&device.core), keep)?,
        None => pool.core.trim(keep)?,
    };
    Ok(())
}
