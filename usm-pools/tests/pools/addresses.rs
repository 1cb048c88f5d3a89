//! A provider of addresses with nothing behind them, so that a pool that touched its memory would crash.
//!
//! Like Intel's driver, it sets an address's top bits, packs allocations 512 bytes apart and reuses addresses at once.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use usm_pools::{Allocation, Error, Provider, Request, Result};

const FIRST: usize = 0xff00_0000_0000_0200;

#[derive(Default)]
struct Ledger {
    sizes: BTreeMap<usize, usize>,
    bytes: usize,
    peak: usize,
    allocations: u64,
}

pub(crate) struct Addresses {
    ledger: Arc<Mutex<Ledger>>,
    pub(crate) capacity: usize,
    pub(crate) max_allocation: usize,
    /// A larger alignment is ignored.
    pub(crate) max_align: usize,
}

impl Addresses {
    pub(crate) fn new() -> Self {
        Self { ledger: Arc::default(), capacity: usize::MAX, max_allocation: usize::MAX, max_align: usize::MAX }
    }

    pub(crate) fn of_capacity(capacity: usize) -> Self {
        Self { capacity, ..Self::new() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.ledger.lock().unwrap().bytes
    }

    pub(crate) fn peak(&self) -> usize {
        self.ledger.lock().unwrap().peak
    }

    pub(crate) fn allocations(&self) -> u64 {
        self.ledger.lock().unwrap().allocations
    }

    /// The base and size of the allocation that holds an address.
    pub(crate) fn holding(&self, address: usize) -> Option<(usize, usize)> {
        let ledger = self.ledger.lock().unwrap();
        let (&base, &size) = ledger.sizes.range(..=address).next_back()?;
        (address < base + size).then_some((base, size))
    }
}

impl Provider for Addresses {
    fn allocate(&self, request: Request) -> Result<Box<dyn Allocation>> {
        let mut ledger = self.ledger.lock().unwrap();
        if request.size > self.capacity - ledger.bytes {
            return Err(Error::OutOfMemory("no addresses left".into()));
        }
        let align = request.align.clamp(512, self.max_align);
        let mut base = FIRST.next_multiple_of(align);
        for (&other, &size) in &ledger.sizes {
            if base + request.size <= other {
                break;
            }
            base = base.max((other + size).next_multiple_of(align));
        }
        ledger.sizes.insert(base, request.size);
        ledger.bytes += request.size;
        ledger.peak = ledger.peak.max(ledger.bytes);
        ledger.allocations += 1;
        Ok(Box::new(Span { ledger: self.ledger.clone(), base }))
    }

    fn max_allocation(&self) -> usize {
        self.max_allocation
    }
}

struct Span {
    ledger: Arc<Mutex<Ledger>>,
    base: usize,
}

impl Allocation for Span {
    fn base(&self) -> NonNull<u8> {
        NonNull::new(crate::pointer(self.base)).unwrap()
    }

    unsafe fn free(self: Box<Self>) -> Result<()> {
        let mut ledger = self.ledger.lock().unwrap();
        ledger.bytes -= ledger.sizes.remove(&self.base).unwrap();
        Ok(())
    }
}
