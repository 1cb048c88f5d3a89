//! A provider of addresses with nothing behind them, so that a pool that touched its memory would crash.
//!
//! Like Intel's driver, it sets an address's top bits, packs allocations 512 bytes apart and reuses addresses at once.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use usm_pools::{AddressRange, Allocation, Chunk, Error, Provider, Request, Result};

const FIRST: usize = 0xff00_0000_0000_0200;
const FIRST_RESERVED: usize = 0xff10 << 48;
const PAGE: usize = 2 << 20;

#[derive(Default)]
struct Ledger {
    sizes: BTreeMap<usize, usize>,
    bytes: usize,
    peak: usize,
    allocations: u64,
    /// The size of the chunk at each address.
    mapped: BTreeMap<usize, usize>,
    moves: u64,
    reservations: usize,
    reserved_ever: usize,
    /// Counts down to the call on a chunk that fails.
    calls_to_failure: usize,
}

impl Ledger {
    fn take(&mut self, size: usize, capacity: usize) -> Result<()> {
        if size > capacity - self.bytes {
            return Err(Error::OutOfMemory("no memory left".into()));
        }
        self.bytes += size;
        self.peak = self.peak.max(self.bytes);
        self.allocations += 1;
        Ok(())
    }

    fn chunk_call(&mut self) -> Result<()> {
        let fails = self.calls_to_failure == 1;
        self.calls_to_failure = self.calls_to_failure.saturating_sub(1);
        if fails { Err(Error::Provider("planted".into())) } else { Ok(()) }
    }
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

    pub(crate) fn moves(&self) -> u64 {
        self.ledger.lock().unwrap().moves
    }

    pub(crate) fn reservations(&self) -> usize {
        self.ledger.lock().unwrap().reservations
    }

    /// Fails the `nth` making or mapping of a chunk from now.
    pub(crate) fn fail_chunk_call(&self, nth: usize) {
        self.ledger.lock().unwrap().calls_to_failure = nth;
    }

    /// Whether one allocation, or chunks without a gap, hold all these bytes.
    pub(crate) fn backs(&self, address: usize, size: usize) -> bool {
        if let Some((base, allocation)) = self.holding(address) {
            return address + size <= base + allocation;
        }
        let ledger = self.ledger.lock().unwrap();
        let Some((&first, _)) = ledger.mapped.range(..=address).next_back() else { return false };
        let end = ledger
            .mapped
            .range(first..address + size)
            .try_fold(first, |end, (&at, size)| (at == end).then_some(at + size));
        end.is_some_and(|end| end >= address + size)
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
        ledger.take(request.size, self.capacity)?;
        let align = request.align.clamp(512, self.max_align);
        let mut base = FIRST.next_multiple_of(align);
        for (&other, &size) in &ledger.sizes {
            if base + request.size <= other {
                break;
            }
            base = base.max((other + size).next_multiple_of(align));
        }
        ledger.sizes.insert(base, request.size);
        Ok(Box::new(Span { ledger: self.ledger.clone(), base }))
    }

    fn max_allocation(&self) -> usize {
        self.max_allocation
    }

    fn reserve(&self, size: usize) -> Result<Arc<dyn AddressRange>> {
        let mut ledger = self.ledger.lock().unwrap();
        let base = FIRST_RESERVED + ledger.reserved_ever;
        ledger.reserved_ever += size;
        ledger.reservations += 1;
        Ok(Arc::new(Reservation { ledger: self.ledger.clone(), base, size, capacity: self.capacity }))
    }
}

struct Reservation {
    ledger: Arc<Mutex<Ledger>>,
    base: usize,
    size: usize,
    capacity: usize,
}

impl AddressRange for Reservation {
    fn base(&self) -> NonNull<u8> {
        NonNull::new(crate::pointer(self.base)).unwrap()
    }

    fn page_size(&self) -> usize {
        PAGE
    }

    fn make_chunk(&self, size: usize) -> Result<Box<dyn Chunk>> {
        assert!(size.is_multiple_of(PAGE));
        let mut ledger = self.ledger.lock().unwrap();
        ledger.chunk_call()?;
        ledger.take(size, self.capacity)?;
        Ok(Box::new(Pages {
            ledger: self.ledger.clone(),
            within: self.base..self.base + self.size,
            size,
            address: None,
        }))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.lock().unwrap().reservations -= 1;
    }
}

struct Pages {
    ledger: Arc<Mutex<Ledger>>,
    within: std::ops::Range<usize>,
    size: usize,
    address: Option<usize>,
}

impl Chunk for Pages {
    unsafe fn map_at(&mut self, address: NonNull<u8>) -> Result<()> {
        let (mut ledger, address) = (self.ledger.lock().unwrap(), address.addr().get());
        ledger.chunk_call()?;
        if let Some(old) = self.address.replace(address) {
            ledger.mapped.remove(&old);
            ledger.moves += 1;
        }
        assert!(address.is_multiple_of(PAGE) && self.within.start <= address && address + self.size <= self.within.end);
        let before = ledger.mapped.range(..address + self.size).next_back();
        assert!(before.is_none_or(|(other, size)| other + size <= address), "two chunks overlap");
        ledger.mapped.insert(address, self.size);
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let mut ledger = self.ledger.lock().unwrap();
        ledger.bytes -= self.size;
        if let Some(address) = self.address {
            ledger.mapped.remove(&address);
        }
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
