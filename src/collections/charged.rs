//! The global allocator, with every byte charged to an account.

use std::alloc::Layout;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use allocator_api2::alloc::{AllocError, Allocator, Global};

use crate::account::Account;
use crate::reservation::Reservation;
use crate::sync::Mutex;

type Allocation = Result<NonNull<[u8]>, AllocError>;

/// Allocates from the global allocator, and charges the size of each allocation to an [`Account`].
///
/// It never waits and never runs a spill callback, so a collection may grow while you hold locks.
/// Clones share one charge. What the elements allocate for themselves is not counted.
///
/// ```
/// use pagepool::collections::{Charged, allocator_api2::vec::Vec};
///
/// let pool = pagepool::MemoryPool::builder().limit(1000).build()?;
/// let account = pool.task("join").account("keys");
///
/// let mut keys = Vec::<u64, _>::new_in(Charged::strict(&account));
/// assert!(keys.try_reserve_exact(100).is_ok());
/// assert!(keys.try_reserve_exact(200).is_err());
///
/// let _rows = Vec::<u8, _>::with_capacity_in(500, Charged::new(&account));
/// assert_eq!(pool.snapshot().overdraft, 300);
/// # Ok::<(), pagepool::Error>(())
/// ```
#[derive(Clone)]
pub struct Charged(Arc<Shared>);

struct Shared {
    account: Account,
    strict: bool,
    /// Bytes are only moved in and out under this lock. They are taken from the pool and given
    /// back outside it, since that may call a listener or a waker.
    held: Mutex<Reservation>,
}

impl Charged {
    /// An allocator that the pool never refuses, since a refused `push` aborts the process.
    ///
    /// What passes the limit is [overdraft](Reservation::overdraw): busy consumers are flagged, and
    /// the next request that may spill pays it off first.
    #[must_use]
    #[track_caller]
    pub fn new(account: &Account) -> Self {
        Self::with_strictness(account, false)
    }

    /// An allocator that fails when [`Account::try_reserve`] would.
    ///
    /// Grow the collection with its `try_reserve` only: a `push` or `insert` that is refused
    /// aborts the process.
    #[must_use]
    #[track_caller]
    pub fn strict(account: &Account) -> Self {
        Self::with_strictness(account, true)
    }

    #[track_caller]
    fn with_strictness(account: &Account, strict: bool) -> Self {
        Self(Arc::new(Shared {
            account: account.clone(),
            strict,
            held: Mutex::new(account.empty_reservation()),
        }))
    }

    /// The bytes that it and its clones have allocated and not freed.
    #[must_use]
    pub fn allocated(&self) -> usize {
        self.0.held.lock().size()
    }

    /// Runs `allocate`, and charges `bytes` if it succeeds.
    #[inline]
    fn charge(&self, bytes: usize, allocate: impl FnOnce() -> Allocation) -> Allocation {
        let mut added = self.0.account.empty_reservation();
        if self.0.strict {
            added.try_grow(bytes).map_err(|_| AllocError)?;
        }
        let block = allocate()?;
        // Only now, or an absurd `try_reserve` would flag every consumer before it failed.
        if !self.0.strict {
            added.overdraw(bytes);
        }
        let merged = self.0.held.lock().merge(added);
        debug_assert!(merged.is_ok(), "both are of one account");
        Ok(block)
    }

    #[inline]
    fn release(&self, bytes: usize) {
        let mut held = self.0.held.lock();
        // Overdraft stops at `isize::MAX`, so fewer bytes may have been charged.
        let bytes = bytes.min(held.size());
        let released = held.split(bytes);
        drop(held);
        drop(released);
    }
}

// SAFETY: every call goes to `Global` with the same arguments, and its blocks are returned as they
// are. A refusal comes before that call, so it leaves an existing block untouched.
unsafe impl Allocator for Charged {
    #[inline]
    fn allocate(&self, layout: Layout) -> Allocation {
        self.charge(layout.size(), || Global.allocate(layout))
    }

    #[inline]
    fn allocate_zeroed(&self, layout: Layout) -> Allocation {
        self.charge(layout.size(), || Global.allocate_zeroed(layout))
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller says that the block is ours, and so it is `Global`'s.
        unsafe { Global.deallocate(block, layout) };
        self.release(layout.size());
    }

    #[inline]
    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocation {
        // SAFETY: as for `deallocate`, and the caller says that `new` is no smaller.
        let grow = || unsafe { Global.grow(block, old, new) };
        self.charge(new.size() - old.size(), grow)
    }

    #[inline]
    unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocation {
        // SAFETY: as for `deallocate`, and the caller says that `new` is no larger.
        let block = unsafe { Global.shrink(block, old, new) }?;
        self.release(old.size() - new.size());
        Ok(block)
    }
}

impl fmt::Debug for Charged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Charged")
            .field("account", &self.0.account)
            .field("strict", &self.0.strict)
            .field("allocated", &self.allocated())
            .finish()
    }
}
