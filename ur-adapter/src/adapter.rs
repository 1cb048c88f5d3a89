//! The one adapter object, its log and its last error.
//!
//! Its last release tears nothing down: programs release it while contexts, queues and memory are still alive.

use std::ffi::{CStr, CString, c_char, c_void};

use process_sync::PerProcess;
use process_sync::unranked::Mutex;
use tracing::{Level, Metadata};
use ur_sys::*;

use crate::abi::{Array, Info, Object, Out, Owned, Result, ensure, handled, last_error, report_list};

pub(crate) struct Adapter {
    /// It has no rank, since messages come from under any lock. None is taken under it.
    logger: Mutex<Logger>,
}

handled!(Adapter, ur_adapter_handle_t_);

#[derive(Clone, Copy)]
struct Logger {
    callback: ur_logger_callback_t,
    data: usize,
    level: ur_logger_level_t,
}

type LoggerCallback = unsafe extern "C" fn(ur_logger_level_t, *const c_char, *mut c_void);

pub(crate) fn adapter() -> &'static Object<Adapter> {
    static ADAPTER: PerProcess<Owned<Adapter>> = PerProcess::new();
    let silent = Logger { callback: None, data: 0, level: UR_LOGGER_LEVEL_QUIET };
    ADAPTER.get_or_init(|| {
        ur_context::print_messages(copy_to_logger);
        Object::new(Adapter { logger: Mutex::new(silent) })
    })
}

/// The target of the events for refused calls. Many are mere questions, so they are printed only on request.
const REFUSALS: &str = "refused call";

pub(crate) fn log_refusal(message: &CStr) {
    log(UR_LOGGER_LEVEL_ERROR, message);
    tracing::info!(target: REFUSALS, "{}", message.to_string_lossy());
}

fn copy_to_logger(event: &Metadata<'_>, message: &str) {
    let level = match *event.level() {
        _ if event.target() == REFUSALS => return,
        Level::ERROR => UR_LOGGER_LEVEL_ERROR,
        Level::WARN => UR_LOGGER_LEVEL_WARN,
        Level::INFO => UR_LOGGER_LEVEL_INFO,
        _ => UR_LOGGER_LEVEL_DEBUG,
    };
    log(level, &CString::new(message.replace('\0', "")).unwrap_or_default());
}

fn log(level: ur_logger_level_t, message: &CStr) {
    let logger = *adapter().logger.lock();
    if let Some(callback) = logger.callback.filter(|_| level >= logger.level) {
        // SAFETY: The caller registered this function with this data.
        unsafe { callback(level, message.as_ptr(), logger.data as *mut c_void) };
    }
}

pub(crate) fn get(room: u32, list: Option<Array<ur_adapter_handle_t>>, count: Option<Out<u32>>) -> Result {
    // SAFETY: The caller's contract.
    if unsafe { report_list(&[adapter().handle()], room, list, count) }? > 0 {
        adapter().hold().hand_out();
    }
    Ok(())
}

pub(crate) fn get_last_error(_: &Object<Adapter>, mut message: Out<*const c_char>, mut code: Out<i32>) -> Result {
    let (text, driver_code) = last_error();
    message.set(text)?;
    code.set(driver_code as i32)
}

pub(crate) fn get_info(adapter: &Object<Adapter>, name: ur_adapter_info_t, info: Info) -> Result {
    match name {
        UR_ADAPTER_INFO_BACKEND => info.value(UR_BACKEND_LEVEL_ZERO),
        UR_ADAPTER_INFO_REFERENCE_COUNT => info.value(adapter.references()),
        // That of Intel's adapter whose behaviour ours follows.
        UR_ADAPTER_INFO_VERSION => info.value(2_u32),
        _ => info.unknown(name),
    }
}

pub(crate) fn set_logger_callback(
    handle: &Object<Adapter>,
    callback: LoggerCallback,
    data: *mut c_void,
    level: ur_logger_level_t,
) -> Result {
    set_logger_callback_level(handle, level)?;
    *adapter().logger.lock() = Logger { callback: Some(callback), data: data as usize, level };
    Ok(())
}

pub(crate) fn set_logger_callback_level(_: &Object<Adapter>, level: ur_logger_level_t) -> Result {
    ensure(level <= UR_LOGGER_LEVEL_QUIET, UR_RESULT_ERROR_INVALID_ENUMERATION, "there is no such level")?;
    adapter().logger.lock().level = level;
    Ok(())
}
