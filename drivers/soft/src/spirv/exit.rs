//! Keeps kernels away from an OpenCL runtime that is taking itself apart, where they would crash the process.
//!
//! Our exit handler is registered after the runtime has started, so it runs before the runtime's own. It lets the
//! submitted work finish, and then closes the way in.

use std::sync::{LazyLock, Once};

use process_sync::unranked::{Mutex, RwLock};
use process_sync::with_signals_blocked;

/// Waits for the work of one driver, in the process that started it.
type Finisher = Box<dyn Fn() + Send>;

static FINISHERS: Mutex<Vec<Finisher>> = Mutex::new(Vec::new());
static CLOSED: LazyLock<RwLock<bool>> = LazyLock::new(RwLock::default);

/// Has `finish` called when the process exits. The runtime must have started.
pub(crate) fn before_exit(finish: impl Fn() + Send + 'static) {
    static HANDLER: Once = Once::new();
    FINISHERS.lock().push(Box::new(finish));
    // SAFETY: The handler takes no arguments, and a library that holds it is never unloaded.
    HANDLER.call_once(|| _ = unsafe { libc::atexit(close) });
}

extern "C" fn close() {
    // A forked child has the handler but no engine, and a lock may be held for good there.
    if super::Runtime::get().is_ok() {
        FINISHERS.lock().iter().for_each(|finish| finish());
        *CLOSED.write() = true;
    }
}

/// Runs `action`, unless it is too late. The process does not go on exiting meanwhile, and any thread that the runtime
/// starts for it takes none of the program's signals.
pub(super) fn in_time<T>(action: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let closed = CLOSED.read();
    if *closed {
        Err("the process is exiting, and the OpenCL runtime has shut down".into())
    } else {
        with_signals_blocked(action)
    }
}
