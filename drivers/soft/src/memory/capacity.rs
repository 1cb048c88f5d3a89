//! Counts the bytes in use on each tile and on the host.

use std::sync::Arc;

use process_sync::unranked::Mutex;
use zectx_front::{Error, Result};

use crate::SoftOptions;

pub(super) struct Capacity {
    /// For each tile, and last for the host: its size and its bytes in use.
    stores: Mutex<Vec<(u64, u64)>>,
    overcommit: bool,
}

/// Bytes in use, which come back when this is dropped.
pub(super) struct Charge {
    capacity: Arc<Capacity>,
    stores: Vec<usize>,
    share: u64,
}

impl Capacity {
    pub(super) fn new(options: &SoftOptions) -> Arc<Self> {
        let tile = (options.tile_capacity(), options.used_by_others / u64::from(options.tiles));
        let mut stores = vec![tile; (options.devices * options.tiles) as usize];
        stores.push((options.host_capacity, 0));
        Arc::new(Self { stores: Mutex::new(stores), overcommit: options.overcommit })
    }

    /// Spreads `bytes` evenly over `tiles`, or takes them from the host.
    pub(super) fn charge(self: &Arc<Self>, tiles: Option<&[usize]>, bytes: u64) -> Result<Charge> {
        let mut all = self.stores.lock();
        let stores = tiles.map_or_else(|| vec![all.len() - 1], <[usize]>::to_vec);
        let share = bytes.div_ceil(stores.len() as u64);
        let fits = |&store: &usize| {
            let (size, used) = all[store];
            used.checked_add(share).is_some_and(|total| total <= size || self.overcommit)
        };
        if !stores.iter().all(fits) {
            return Err(if tiles.is_some() { Error::OUT_OF_DEVICE_MEMORY } else { Error::OUT_OF_HOST_MEMORY });
        }
        stores.iter().for_each(|&store| all[store].1 += share);
        Ok(Charge { capacity: self.clone(), stores, share })
    }

    pub(super) fn free_on(&self, tile: usize) -> u64 {
        let (size, used) = self.stores.lock()[tile];
        size.saturating_sub(used)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut all = self.capacity.stores.lock();
        self.stores.iter().for_each(|&store| all[store].1 -= self.share);
    }
}
