//! A place for one freed block, so that freeing a page and taking another of its size takes no lock.

use crate::sync::atomic::AtomicUsize;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const EMPTY: usize = 0;
const BUSY: usize = 1;

/// Nobody waits for it: a thread that finds it busy goes to the bins. A trim may pass it over then,
/// because a block is on its way in or out only for a page that is charged, or for the bins' lock.
#[derive(Default)]
pub(super) struct Parked {
    /// The block's size, or `EMPTY`, or `BUSY` while one thread has the other two fields.
    size: AtomicUsize,
    address: AtomicUsize,
    tag: AtomicUsize,
}

impl Parked {
    #[inline]
    fn claim(&self, wanted: impl Fn(usize) -> bool) -> bool {
        let claim = |size| wanted(size).then_some(BUSY);
        self.size.fetch_update(Acquire, Relaxed, claim).is_ok()
    }

    /// Returns false if there is no room.
    #[inline]
    pub(super) fn put(&self, address: usize, size: usize, tag: usize) -> bool {
        let claimed = self.claim(|size| size == EMPTY);
        if claimed {
            self.address.store(address, Relaxed);
            self.tag.store(tag, Relaxed);
            self.size.store(size, Release);
        }
        claimed
    }

    /// The address and tag of the block, if there is one whose size `suits`.
    #[inline]
    pub(super) fn take(&self, suits: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
        self.claim(|size| size > BUSY && suits(size)).then(|| {
            let block = (self.address.load(Relaxed), self.tag.load(Relaxed));
            self.size.store(EMPTY, Release);
            block
        })
    }
}
