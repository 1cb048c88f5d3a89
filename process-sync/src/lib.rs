//! Ordered locks, and the means to know a forked child.
//!
//! ```
//! use process_sync::{Birth, Mutex, Rank};
//!
//! let outer = Mutex::new(Rank::LANES, 1);
//! let inner = Mutex::new(Rank::LANES.plus(1), 2);
//! // Taking them the other way round would panic in a debug build.
//! assert_eq!(*outer.lock() + *inner.lock(), 3);
//!
//! assert!(!Birth::now().is_inherited());
//! ```

mod brief;
mod fork;
mod jitter;
mod mutex;
mod rank;
#[doc(hidden)]
pub mod ranks;
mod signals;
pub mod unranked;

pub use brief::{BriefGuard, BriefMutex};
pub use fork::{Birth, PerProcess};
pub use mutex::{Condvar, Mutex, MutexGuard};
pub use rank::{Held, Rank};
pub use signals::with_signals_blocked;
