//! The two handles that own the parts below, and that every resource holds: what they keep alive, and how they end.
//!
//! Their methods for users are in `api`.

mod context;
mod queue;
mod work;

pub use context::Context;
pub use queue::Queue;
pub(crate) use queue::WeakQueue;
pub(crate) use work::Work;
