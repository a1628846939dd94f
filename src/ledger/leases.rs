//! Opening and recalling leases. A lease covers only what the policy would grant in full, so no
//! answer depends on one; whoever cannot be served from the booked figures recalls them all first.

use super::books::Width;
use super::meter::Lease;
use super::{AccountId, Kind, Ledger, Status, TaskId};

/// An account that grows in steps this much smaller than itself is booked ahead, by no more than
/// the same fraction. Others are booked exactly, which keeps their peaks exact.
const GROWTH_RATIO: usize = 16;

impl Ledger {
    /// Grants `bytes` if they fit beside everyone's slack and nobody is waiting.
    pub(crate) fn grant_uncontended(
        &mut self,
        account: AccountId,
        kind: Kind,
        bytes: usize,
    ) -> bool {
        let task = self.accounts[account].role.task();
        let Some(task) = task.filter(|&task| self.is_calm(task)) else {
            return false;
        };
        self.recall(account, kind);
        if !self.totals.lends() {
            self.activate(task);
        }
        if bytes > self.grantable(task) {
            return false;
        }
        self.recall_before_peak(task, bytes);
        self.activate(task);

        let held = self.accounts[account].booked[kind as usize];
        let ahead = if self.totals.lends() && kind == Kind::Plain && bytes <= held / GROWTH_RATIO {
            let spare = self.grantable(task) - bytes;
            (held / GROWTH_RATIO)
                .min(self.lease_size - self.lease_size / 8)
                .min(Lease::WIDEST)
                .min(spare / 2)
        } else {
            0
        };
        self.book(account, kind, bytes + ahead);
        self.record_peaks(account);
        let opened = self.open_lease(account, kind, ahead, self.lease_size);
        debug_assert!(opened || ahead == 0, "only a lease can give these back");
        true
    }

    /// Takes `bytes` back from an account, as slack if it could have them again for the asking.
    pub(crate) fn release(&mut self, account: AccountId, kind: Kind, bytes: usize) {
        self.recall(account, kind);
        if !self.open_lease(account, kind, bytes, Lease::WIDEST) {
            self.unbook(account, kind, bytes);
        }
    }

    fn is_calm(&self, task: TaskId) -> bool {
        !self.contended && self.tasks[task].status == Status::Running
    }

    /// Whether everything booked to the task would be granted again.
    fn is_within_limits(&self, task: TaskId) -> bool {
        let (totals, task) = (&self.totals, &self.tasks[task]);
        let group = task.group.map(|group| &self.groups[group]);
        let within_share = totals.lends()
            || task.tally.booked <= totals.cap() && totals.execution <= totals.execution_pool();
        within_share
            && totals.used() <= totals.capacity()
            && task.tally.booked <= task.limit
            && group.is_none_or(|group| group.tally.booked <= group.limit)
    }

    /// Makes `slack` of the booked bytes a lease that spans up to `widest` of them, if it may.
    fn open_lease(&mut self, id: AccountId, kind: Kind, slack: usize, widest: usize) -> bool {
        let account = &self.accounts[id];
        let Some(task) = account.role.task() else {
            return false;
        };
        // Under Spark's rules a task leaves N with its last byte, so the ledger must see that one.
        let lends = self.totals.lends();
        let leasable = account.booked[kind as usize].saturating_sub(usize::from(!lends));
        let span = leasable.min(widest).min(Lease::WIDEST);
        let wanted = self.lease_size > 0 && span > 0 && slack <= span;
        if !(wanted && self.is_calm(task) && self.is_within_limits(task)) {
            return false;
        }
        account.meter.lease(kind).open(slack, span);
        let width = if lends && span <= self.lease_size {
            Width::Narrow
        } else {
            Width::Wide
        };
        let open = &mut self.open[width as usize];
        self.accounts[id].listed[kind as usize] = Some((width, open.len() as u32));
        open.push((id, kind));
        self.tasks[task].wide_leases += usize::from(width == Width::Wide);
        true
    }

    fn recall(&mut self, id: AccountId, kind: Kind) {
        let account = &mut self.accounts[id];
        let Some((width, position)) = account.listed[kind as usize].take() else {
            return;
        };
        let slack = account.meter.lease(kind).close();
        if let Some(task) = account.role.task() {
            self.tasks[task].wide_leases -= usize::from(width == Width::Wide);
        }
        let open = &mut self.open[width as usize];
        open.swap_remove(position as usize);
        if let Some(&(moved, kind)) = open.get(position as usize) {
            self.accounts[moved].listed[kind as usize] = Some((width, position));
        }
        if slack > 0 {
            self.unbook(id, kind, slack);
        }
    }

    /// Keeps the slack of wide leases out of any peak that `bytes` more would raise.
    fn recall_before_peak(&mut self, task: TaskId, bytes: usize) {
        if self.open[Width::Wide as usize].is_empty() {
            return;
        }
        let task = &self.tasks[task];
        let group = task.group.map(|group| &self.groups[group].tally);
        if self.totals.used() + bytes > self.peak
            || task.wide_leases > 0 && task.tally.booked + bytes > task.tally.peak
            || group.is_some_and(|group| group.booked + bytes > group.peak)
        {
            self.recall_listed(Width::Wide);
        }
    }

    fn recall_listed(&mut self, width: Width) {
        while let Some(&(account, kind)) = self.open[width as usize].last() {
            self.recall(account, kind);
        }
    }

    pub(crate) fn recall_account(&mut self, account: AccountId) {
        for kind in Kind::ALL {
            self.recall(account, kind);
        }
    }

    pub(crate) fn recall_task(&mut self, task: TaskId) {
        for position in 0..self.tasks[task].accounts.len() {
            self.recall_account(self.tasks[task].accounts[position]);
        }
    }

    /// Makes every booked figure exact, once pockets are settled. Each lease is visited once for each
    /// time that it is opened.
    pub(crate) fn recall_all(&mut self) {
        self.recall_listed(Width::Narrow);
        self.recall_listed(Width::Wide);
    }
}
