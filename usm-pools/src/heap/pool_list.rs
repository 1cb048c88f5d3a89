//! A heap's pools, from their making until they are freed. No step takes longer for there being other pools.
//!
//! A closed pool that holds no memory is *drained*. Once it has no handle either it is *unlisted*, and nothing new can
//! find it. It is freed when the threads that had found it have moved on.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Heap;
use crate::pool::{Pool, Source};
use crate::thread_index::Lookup;
use crate::{Account, PoolOptions, Provider, Result};

/// How many drained pools are looked at when another is made or drained.
const DRAINED_AT_A_TIME: usize = 4;

#[derive(Default)]
pub(super) struct PoolList {
    /// By serial number, which is the order of their making.
    listed: BTreeMap<u64, Arc<Pool>>,
    last_serial: u64,
    drained: VecDeque<u64>,
    unlisted: Vec<Arc<Pool>>,
}

impl PoolList {
    pub(super) fn all(&self) -> Vec<Arc<Pool>> {
        self.listed.values().cloned().collect()
    }
}

impl Heap {
    /// Adds a pool that takes its memory from `provider` and charges it to `account`.
    ///
    /// # Errors
    ///
    /// The heap was inherited through `fork`.
    pub fn add_pool(
        &self,
        provider: Arc<dyn Provider>,
        account: Arc<Account>,
        options: PoolOptions,
    ) -> Result<Arc<Pool>> {
        self.check_process()?;
        self.free_ended_pools(DRAINED_AT_A_TIME);
        let mut list = self.pools.lock();
        list.last_serial += 1;
        let pool = Arc::new(Pool::new(self.id, list.last_serial, Source::new(provider, account, options)));
        list.listed.insert(pool.serial, pool.clone());
        Ok(pool)
    }

    /// Every pool that is open or still holds memory, with its label.
    pub fn pools(&self) -> Vec<(u64, Arc<Pool>)> {
        if self.birth.is_inherited() {
            return Vec::new();
        }
        self.free_ended_pools(usize::MAX);
        let pools = self.pools.lock().all();
        pools.into_iter().filter(|pool| !pool.lock(&self.map).is_drained()).map(|pool| (pool.label, pool)).collect()
    }

    /// Ends a pool. Its live blocks stay valid, and each segment goes back once it holds none.
    ///
    /// # Errors
    ///
    /// The first failure of the provider, after all the rest has been returned.
    pub fn close_pool(&self, pool: &Pool) -> Result<usize> {
        self.check_pool(pool)?;
        let mut locked = pool.lock(&self.map);
        locked.state.closed = true;
        locked.sweep();
        locked.shed(usize::MAX);
        self.return_outgoing(locked)
    }

    /// As [`close_pool`](Self::close_pool), and frees the pool's own records at once if nothing else needs them.
    ///
    /// # Errors
    ///
    /// As [`close_pool`](Self::close_pool).
    pub fn remove_pool(&self, pool: Arc<Pool>) -> Result<usize> {
        self.check_pool(&pool)?;
        let returned = self.close_pool(&pool);
        drop(pool);
        self.free_ended_pools(DRAINED_AT_A_TIME);
        returned
    }

    /// Called when a pool may have returned its last memory.
    pub(super) fn note_if_drained(&self, pool: &Pool) {
        if pool.lock(&self.map).has_just_drained() {
            self.free_ended_pools(DRAINED_AT_A_TIME);
            self.pools.lock().drained.push_front(pool.serial);
        }
    }

    fn free_ended_pools(&self, most: usize) {
        let mut list = self.pools.lock();
        for _ in 0..most.min(list.drained.len()) {
            let Some(serial) = list.drained.pop_front() else { break };
            let pool = &list.listed[&serial];
            let mut locked = pool.lock(&self.map);
            if locked.end_if_drained(Arc::strong_count(pool) == 1 && Arc::weak_count(pool) == 0) {
                drop(locked);
                let pool = list.listed.remove(&serial);
                list.unlisted.extend(pool);
            } else {
                drop(locked);
                list.drained.push_back(serial);
            }
        }
        let ended: Vec<_> = list.unlisted.extract_if(.., |pool| pool.lock(&self.map).try_forget_caches()).collect();
        if list.drained.is_empty() && list.unlisted.is_empty() {
            (list.drained, list.unlisted) = Default::default();
        }
        drop(list);
        if !ended.is_empty() && !Lookup::earlier_have_ended() {
            self.pools.lock().unlisted.extend(ended);
        }
    }
}
