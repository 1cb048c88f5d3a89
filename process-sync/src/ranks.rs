//! Every ranked lock of the library and the adapter, outermost first. A thread blocks on a lock only if it comes after all
//! that it holds. The list changes with their insides, and is no part of this crate's interface.

use crate::Rank;

// The adapter.
/// Each of its tables for the whole process: platforms, contexts, native queues and requests for tables.
pub const ADAPTER_TABLE: Rank = Rank::CLIENTS;
/// A program's state, or a kernel's buffer arguments.
pub const PROGRAM: Rank = Rank::CLIENTS.plus(1);
/// A command buffer's state, or one of a context's tables.
pub const ADAPTER_OBJECT: Rank = Rank::CLIENTS.plus(2);
/// What the adapter notes about events.
pub const EVENT_MARKS: Rank = Rank::CLIENTS.plus(3);

// Resources.
/// A migrating buffer's replicas and mappings.
pub const REPLICAS: Rank = Rank::CLIENTS.plus(8);
/// The graph that a queue is being captured into. The borrows of a graph's buffers come next, in the order of their
/// addresses.
pub const CAPTURE: Rank = Rank::CLIENTS.plus(9);
/// Held while a buffer's zeros are submitted, which every other use of the buffer has to follow.
pub const ZEROS: Rank = Rank::RESOURCES;
pub const BUFFER_USES: Rank = Rank::RESOURCES.plus(1);
pub const RELEASES: Rank = Rank::RESOURCES.plus(2);

// Queues.
/// A context's lanes for transfers that belong to no queue.
pub const TRANSFER_LANES: Rank = Rank::LANES;
/// Held by a command that involves several lanes of its queue.
pub const QUEUE_ORDER: Rank = Rank::LANES.plus(1);
/// Taken before [`LANE`] by threads that are not submitting to the lane.
pub const LANE_VISITORS: Rank = Rank::LANES.plus(2);
/// No thread holds two of these.
pub const LANE: Rank = Rank::LANES.plus(3);
pub const LANE_REGISTRY: Rank = Rank::LANES.plus(4);
pub const SPARE_LANES: Rank = Rank::LANES.plus(5);

// The caches of events and lists.
pub const EVENT_SUPPLIES: Rank = Rank::CACHES.plus(8);
pub const EVENT_STOCK: Rank = Rank::CACHES.plus(9);
pub const LIST_SHELVES: Rank = Rank::CACHES.plus(10);
pub const IDLE_LISTS: Rank = Rank::CACHES.plus(11);

// Sharing.
/// Held while the driver opens an IPC handle, so that two threads do not open the same one.
pub const IPC_OPENING: Rank = Rank::SHARING;
/// Each of the tables of exports, opened memory, imports and reserved addresses.
pub const SHARING: Rank = Rank::SHARING.plus(1);

// Pools. No provider of memory is called under the last three.
/// Held while one context gives another's idle memory back.
pub const MEMORY_VISITOR: Rank = Rank::POOLS.plus(1);
pub const POOL_REGISTRY: Rank = Rank::POOLS.plus(2);
pub const POOL_LIST: Rank = Rank::POOLS.plus(12);
pub const POOL: Rank = Rank::POOLS.plus(13);
pub const DIRECTORY: Rank = Rank::POOLS.plus(14);

// Driver objects.
pub const MODULE_LINKS: Rank = Rank::HANDLES;
pub const KERNEL: Rank = Rank::HANDLES.plus(8);
pub const STAMPS: Rank = Rank::HANDLES.plus(9);
/// Held while peer access is enabled or disabled.
pub const PEER_ACCESS: Rank = Rank::HANDLES.plus(14);
/// The ledger of residency, or one of its entries.
pub const RESIDENCY: Rank = Rank::HANDLES.plus(15);

/// Any lock under which no other is taken.
pub const LEAF: Rank = Rank::LEAVES;
pub const WATCHES: Rank = Rank::LEAVES.plus(1);
pub const WORKERS: Rank = Rank::LEAVES.plus(2);
pub const SERVICE: Rank = Rank::LEAVES.plus(3);
