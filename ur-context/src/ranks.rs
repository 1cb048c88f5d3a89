//! Every lock of this crate, outermost first. A thread blocks on a lock only if it comes after all that it holds.
//!
//! The locks of the crates around this one fall into the same bands, where the comments say.

use process_sync::Rank;

// The adapter's handles.
/// A migrating buffer's replicas and mappings.
pub(crate) const REPLICAS: Rank = Rank::CLIENTS.plus(8);
/// The graph that a queue is being captured into.
pub(crate) const CAPTURE: Rank = Rank::CLIENTS.plus(9);
// The borrows of buffers that a graph has used, which are ordered by address.
/// Held while a buffer's zeros are submitted, which every other use of the buffer has to follow.
pub(crate) const ZEROS: Rank = Rank::RESOURCES;
pub(crate) const BUFFER_USES: Rank = Rank::RESOURCES.plus(1);
pub(crate) const RELEASES: Rank = Rank::RESOURCES.plus(2);
/// A context's lanes for transfers that belong to no queue.
pub(crate) const TRANSFER_LANES: Rank = Rank::LANES;
/// Held by a command that involves several lanes of its queue.
pub(crate) const QUEUE_ORDER: Rank = Rank::LANES.plus(1);
/// Taken before [`LANE`] by threads that are not submitting to the lane.
pub(crate) const LANE_VISITORS: Rank = Rank::LANES.plus(2);
/// No thread holds two of these.
pub(crate) const LANE: Rank = Rank::LANES.plus(3);
pub(crate) const LANE_REGISTRY: Rank = Rank::LANES.plus(4);
pub(crate) const SPARE_LANES: Rank = Rank::LANES.plus(5);
// The caches of events and lists.
/// Each of the tables of exports, opened memory, imports and reserved addresses.
pub(crate) const SHARING: Rank = Rank::SHARING;
/// Held while one context gives another's idle memory back.
pub(crate) const MEMORY_VISITOR: Rank = Rank::POOLS.plus(1);
pub(crate) const POOL_REGISTRY: Rank = Rank::POOLS.plus(2);
// The pools themselves, and then the links between modules.
pub(crate) const KERNEL: Rank = Rank::HANDLES.plus(8);
pub(crate) const STAMPS: Rank = Rank::HANDLES.plus(9);
pub(crate) const RESIDENCY: Rank = Rank::HANDLES.plus(15);
/// Any lock under which no other is taken.
pub(crate) const LEAF: Rank = Rank::LEAVES;
pub(crate) const WATCHES: Rank = Rank::LEAVES.plus(1);
pub(crate) const WORKERS: Rank = Rank::LEAVES.plus(2);
pub(crate) const SERVICE: Rank = Rank::LEAVES.plus(3);
