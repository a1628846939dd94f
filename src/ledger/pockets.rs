//! Pockets: leases that have one owner, and so need no atomic read-modify-write.
//!
//! The owner stores its new size, passes a light fence, and checks that the pocket is still open.
//! The pool marks it shut, passes a heavy fence, and reads the size. So either the owner sees it
//! shut, or the pool sees the size. An owner that sees it shut learns under the lock which size,
//! the old or the new, the books were settled at. Neither side ever waits for the other.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crossbeam_utils::CachePadded;

use super::{AccountId, Kind, Ledger, TaskId};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::sync::light_fence;

#[derive(Debug)]
pub(crate) struct Pocket {
    /// The sizes that the owner may take by itself. The largest is booked.
    sizes: RangeInclusive<usize>,
    /// Only the owner writes it.
    size: AtomicUsize,
    open: AtomicBool,
    /// The size that was left booked. It is written and read under the pool's lock.
    settled: AtomicUsize,
    account: AccountId,
}

pub(crate) type SharedPocket = Arc<CachePadded<Pocket>>;

impl Pocket {
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    /// If this returns false, the owner must [close](Ledger::close_pocket) the pocket next.
    #[inline]
    pub(crate) fn resize(&self, size: usize) -> bool {
        if size < *self.sizes.start() || size > *self.sizes.end() {
            return false;
        }
        // As with a lease, whoever gets released bytes sees what came before the release.
        self.size.store(size, Release);
        light_fence();
        self.is_open()
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }
}

#[derive(Debug, Default)]
pub(super) struct Pockets {
    /// Those that are not settled. An account has one at most, which bounds the error of its peak.
    unsettled: Vec<SharedPocket>,
    /// Threads that are between shutting and settling. No pocket opens meanwhile, as their fence
    /// would not cover it.
    recalls: usize,
}

impl Ledger {
    /// Moves slack from the account's lease, if that is open, to a pocket for a reservation of `size`.
    pub(crate) fn open_pocket(&mut self, id: AccountId, size: usize) -> Option<SharedPocket> {
        let account = &mut self.accounts[id];
        let task = account.role.task()?;
        let is_leased = account.listed[Kind::Plain as usize].is_some();
        // Spark's rules recall leases in the course of ordinary grants, where no fence can run.
        if !is_leased
            || !self.totals.lends()
            || account.pocket.is_some()
            || self.pockets.recalls > 0
        {
            return None;
        }
        let slack = account.meter.lease(Kind::Plain).take_up_to(self.lease_size);
        let pocket = Arc::new(CachePadded::new(Pocket {
            sizes: size.saturating_sub(self.lease_size - slack)..=size + slack,
            size: AtomicUsize::new(size),
            open: AtomicBool::new(true),
            settled: AtomicUsize::new(0),
            account: id,
        }));
        account.pocket = Some(self.pockets.unsettled.len() as u32);
        self.tasks[task].pockets += 1;
        self.pockets.unsettled.push(pocket.clone());
        Some(pocket)
    }

    /// For the owner: returns the size that is left booked.
    pub(crate) fn close_pocket(&mut self, pocket: &SharedPocket) -> usize {
        let position = self.accounts[pocket.account]
            .pocket
            .map(|position| position as usize);
        // If the pool has settled this one, the account may have another by now.
        if let Some(position) =
            position.filter(|&at| Arc::ptr_eq(&self.pockets.unsettled[at], pocket))
        {
            self.settle(position);
        }
        pocket.settled.load(Relaxed)
    }

    fn settle(&mut self, position: usize) {
        let pocket = self.pockets.unsettled.swap_remove(position);
        if let Some(moved) = self.pockets.unsettled.get(position) {
            self.accounts[moved.account].pocket = Some(position as u32);
        }
        let account = &mut self.accounts[pocket.account];
        account.pocket = None;
        if let Some(task) = account.role.task() {
            self.tasks[task].pockets -= 1;
        }
        let size = pocket.size.load(Acquire);
        pocket.settled.store(size, Relaxed);
        if let slack @ 1.. = pocket.sizes.end() - size {
            self.release(pocket.account, Kind::Plain, slack);
        }
    }

    /// Whether the figures of the task, or with `None` of the pool, include any pocket's slack.
    pub(crate) fn has_pockets(&self, task: Option<TaskId>) -> bool {
        task.map_or(self.pockets.unsettled.len(), |task| {
            self.tasks[task].pockets
        }) > 0
    }

    /// Begins a recall. A heavy fence and [`settle_pockets`](Self::settle_pockets) must follow.
    pub(crate) fn shut_pockets(&mut self) {
        self.pockets.recalls += 1;
        for pocket in &self.pockets.unsettled {
            pocket.open.store(false, Relaxed);
        }
    }

    /// If a sandbox has since forbidden the fence, each stays booked until its owner next uses it.
    pub(crate) fn settle_pockets(&mut self, fenced: bool) {
        self.pockets.recalls -= 1;
        while fenced && let Some(last) = self.pockets.unsettled.len().checked_sub(1) {
            self.settle(last);
        }
    }
}
