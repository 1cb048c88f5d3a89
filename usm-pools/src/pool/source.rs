//! Gets aligned memory from a provider, within the budgets.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::class::GRANULE;
use crate::stranding::Purpose;
use crate::{Account, Allocation, Error, PoolOptions, Provider, Request, Result, StrandingLimit};

/// All that a pool was made with.
pub(crate) struct Source {
    pub(crate) provider: Arc<dyn Provider>,
    pub(crate) account: Arc<Account>,
    pub(crate) options: PoolOptions,
    own_account: Account,
    /// The smallest alignment that the provider has refused or ignored.
    unhonoured: AtomicUsize,
}

/// One of the provider's allocations, which is charged to the accounts.
pub(crate) struct Extent {
    pub(crate) allocation: Box<dyn Allocation>,
    pub(crate) base: usize,
    pub(crate) size: usize,
    pub(crate) exportable: bool,
}

impl Source {
    pub(crate) fn new(provider: Arc<dyn Provider>, account: Arc<Account>, options: PoolOptions) -> Self {
        let own_account = Account::new(None, options.budget);
        Self { provider, account, options, own_account, unhonoured: usize::MAX.into() }
    }

    pub(crate) fn headroom(&self) -> usize {
        self.account.headroom().min(self.own_account.headroom())
    }

    /// The most that the pool can expect to have.
    pub(crate) fn capacity(&self) -> usize {
        self.account.size().min(self.own_account.size())
    }

    /// What an allocation of this size is charged as.
    pub(crate) fn cost_of(&self, size: usize) -> usize {
        size.next_multiple_of(self.provider.granularity())
    }

    fn stranding_limits(&self) -> impl Iterator<Item = &Arc<StrandingLimit>> {
        self.own_account.stranding_limits().iter().chain(self.account.stranding_limits())
    }

    pub(crate) fn stranding_room(&self, purpose: Purpose) -> usize {
        self.stranding_limits().map(|limit| limit.room(purpose)).min().unwrap_or(usize::MAX / 2)
    }

    /// Gets `bytes` from every limit, or from none.
    pub(crate) fn try_grant_stranding(&self, bytes: usize, purpose: Purpose) -> bool {
        let refusal = self.stranding_limits().position(|limit| !limit.try_grant(bytes, purpose));
        self.stranding_limits().take(refusal.unwrap_or(0)).for_each(|limit| limit.take_back(bytes));
        refusal.is_none()
    }

    pub(crate) fn return_stranding(&self, bytes: usize) {
        self.stranding_limits().for_each(|limit| limit.take_back(bytes));
    }

    pub(crate) fn charge(&self, bytes: usize) -> Result<()> {
        self.own_account.charge(bytes)?;
        self.account.charge(bytes).inspect_err(|_| self.own_account.refund(bytes))
    }

    pub(crate) fn refund(&self, bytes: usize) {
        self.account.refund(bytes);
        self.own_account.refund(bytes);
    }

    /// An extent that holds `request.size` bytes from its first aligned address. One that came misaligned goes to
    /// `discard`, which returns it.
    pub(crate) fn obtain(&self, request: Request, discard: impl FnOnce(Extent) -> Result<()>) -> Result<Extent> {
        if request.align < self.unhonoured.load(Relaxed) {
            match self.allocate(request) {
                Ok(extent) if extent.base.is_multiple_of(request.align) => return Ok(extent),
                Ok(extent) => discard(extent)?,
                Err(Error::UnsupportedAlignment(_)) => {}
                Err(error) => return Err(error),
            }
            tracing::debug!(align = request.align, "the driver does not align this far; rounding up from now on");
            self.unhonoured.fetch_min(request.align, Relaxed);
        }
        self.allocate(Request { size: request.size + request.align, align: GRANULE, ..request })
    }

    fn allocate(&self, request: Request) -> Result<Extent> {
        let cost = self.cost_of(request.size);
        self.charge(cost)?;
        let allocation = self.provider.allocate(request).inspect_err(|_| self.refund(cost))?;
        let base = allocation.base().as_ptr().expose_provenance();
        Ok(Extent { allocation, base, size: request.size, exportable: request.exportable })
    }
}
