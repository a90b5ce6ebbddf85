//! Divides the operators' memory. Nothing is ever refused: a holder is told that it is over, and spills.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug)]
pub struct Pool {
    size: usize,
    held: AtomicUsize,
    /// Taken out while the process is larger than the count explains.
    withheld: AtomicUsize,
    accounts: AtomicUsize,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self { size, held: AtomicUsize::new(0), withheld: AtomicUsize::new(0), accounts: AtomicUsize::new(0) }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn withhold(&self, bytes: usize) {
        self.withheld.store(bytes, Relaxed);
    }
}

/// One phase of one operator.
#[derive(Debug)]
pub struct Account {
    pool: Arc<Pool>,
    held_by_job: Arc<AtomicUsize>,
    sharers: usize,
    held: AtomicUsize,
}

impl Account {
    pub(super) fn new(pool: Arc<Pool>, held_by_job: Arc<AtomicUsize>, sharers: usize) -> Self {
        pool.accounts.fetch_add(1, Relaxed);
        Self { pool, held_by_job, sharers: sharers.max(1), held: AtomicUsize::new(0) }
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { account: Arc::clone(self), bytes: 0 }
    }

    /// What each of its tasks can count on.
    pub fn share(&self) -> usize {
        self.allowance() / self.sharers
    }

    /// Two thirds of what the others have left, so that whoever comes next finds room too, and always enough to work.
    fn allowance(&self) -> usize {
        let Pool { size, held, withheld, accounts } = self.pool.as_ref();
        let others = held.load(Relaxed).saturating_sub(self.held.load(Relaxed));
        let least = size / (accounts.load(Relaxed) * 2).max(16);
        (size.saturating_sub(others + withheld.load(Relaxed)) / 3 * 2).max(least)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.pool.accounts.fetch_sub(1, Relaxed);
    }
}

/// What one task holds of an account.
#[derive(Debug)]
pub struct Lease {
    account: Arc<Account>,
    bytes: usize,
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn share(&self) -> usize {
        self.account.share()
    }

    pub fn sharers(&self) -> usize {
        self.account.sharers
    }

    pub fn resize(&mut self, bytes: usize) {
        // A wrapped difference subtracts.
        let change = bytes.wrapping_sub(self.bytes);
        self.account.held.fetch_add(change, Relaxed);
        self.account.held_by_job.fetch_add(change, Relaxed);
        self.account.pool.held.fetch_add(change, Relaxed);
        self.bytes = bytes;
    }

    /// Whether the account is full, and this task holds enough of it to help by spilling.
    pub fn is_over(&self) -> bool {
        self.account.held.load(Relaxed) > self.account.allowance() && self.bytes > self.share() / 2
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}
