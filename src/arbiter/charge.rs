//! Bytes that are charged to an account until they are dropped: the heart of reservations and pages.

use std::sync::Arc;

use super::claim::{Claim, Reach};
use super::plan::{self, Goal};
use super::state::State;
use super::{AccountCell, Request, callbacks, reports};
use crate::error::{Error, Result};
use crate::ledger::{Kind, Ledger, MOST_BYTES, Phase, SharedPocket, Site};

pub(crate) struct Charge {
    account: Arc<AccountCell>,
    bytes: usize,
    kind: Kind,
    site: Site,
}

impl Charge {
    #[inline]
    pub(crate) fn empty(account: Arc<AccountCell>, kind: Kind, site: Site) -> Self {
        Self {
            account,
            bytes: 0,
            kind,
            site,
        }
    }

    /// A charge for `request`, or as much of it as is granted. Pages get whole granules.
    ///
    /// It is put together last, as one that the slow path might borrow would have to live in memory,
    /// and moving it from there costs as much as all the atomics.
    #[inline]
    pub(crate) fn new(
        account: &Arc<AccountCell>,
        kind: Kind,
        site: Site,
        request: Request,
        reach: Reach,
    ) -> Result<Self> {
        let bytes = if account.meter.lease(kind).take(request.most) {
            request.most
        } else {
            Self::empty(account.clone(), kind, site).into_grant(request, reach)?
        };
        Ok(Self {
            account: account.clone(),
            bytes,
            kind,
            site,
        })
    }

    /// Grows, and leaves the bytes booked for the caller to own.
    #[cold]
    fn into_grant(mut self, request: Request, reach: Reach) -> Result<usize> {
        self.grow(request, reach)?;
        self.round_to_granule();
        Ok(std::mem::take(&mut self.bytes))
    }

    /// Gives back the part of a partial grant that a page could not use.
    pub(crate) fn round_to_granule(&mut self) {
        if self.kind == Kind::Pages {
            self.truncate(self.bytes & !(self.account.arbiter.settings.granule - 1));
        }
    }

    #[inline]
    pub(crate) fn account(&self) -> &Arc<AccountCell> {
        &self.account
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows by all of `bytes`, if that needs no decision.
    #[inline]
    pub(crate) fn grow_quickly(&mut self, bytes: usize) -> bool {
        let granted =
            self.account.meter.lease(self.kind).take(bytes) || self.grant_uncontended(bytes);
        if granted {
            self.bytes += bytes;
        }
        granted
    }

    #[cold]
    fn grant_uncontended(&self, bytes: usize) -> bool {
        let id = self.account.id;
        let granted = self.book(|ledger| ledger.grant_uncontended(id, self.kind, bytes));
        if granted {
            self.after_grant(bytes);
        }
        granted
    }

    /// Makes a change that may open a lease. While every change is being logged none stays open,
    /// which spares the fast path from asking.
    fn book<R>(&self, change: impl FnOnce(&mut Ledger) -> R) -> R {
        let traced = is_traced();
        self.account.arbiter.with_ledger(|ledger| {
            let result = change(ledger);
            if traced {
                ledger.recall_account(self.account.id);
            }
            result
        })
    }

    fn after_grant(&self, bytes: usize) {
        self.trace("take", bytes);
        self.record_site(bytes.cast_signed());
        if self.kind == Kind::Plain {
            self.account.arbiter.fit_warm_pages();
        }
    }

    /// Returns the bytes granted.
    #[inline]
    pub(crate) fn grow(&mut self, request: Request, reach: Reach) -> Result<usize> {
        if self.grow_quickly(request.most) {
            return Ok(request.most);
        }
        self.claim(request, self.limit_reach(reach))
    }

    pub(crate) async fn grow_async(&mut self, request: Request) -> Result<usize> {
        if self.grow_quickly(request.most) {
            return Ok(request.most);
        }
        self.claim_async(request, self.limit_reach(Reach::Everything))
            .await
    }

    /// While an account is being spilled, its requests are taken to come from the callback.
    #[cold]
    fn limit_reach(&self, reach: Reach) -> Reach {
        if self.account.meter.occupancy.phase() == Phase::Spilling {
            Reach::Nested
        } else {
            reach
        }
    }

    fn new_claim(&self, request: Request, reach: Reach) -> Claim<'_> {
        let reach = if callbacks::in_callback() {
            Reach::Nested
        } else {
            reach
        };
        let AccountCell {
            arbiter, task, id, ..
        } = &*self.account;
        let goal = Goal::charge(*id, task.as_ref().map(|task| task.id), self.kind, request);
        Claim::new(arbiter, goal, reach, request.timeout)
    }

    /// Takes the slow path, whatever the lease holds.
    #[cold]
    pub(crate) fn claim(&mut self, request: Request, reach: Reach) -> Result<usize> {
        let bytes = self.new_claim(request, reach).run()?;
        self.bytes += bytes;
        self.after_grant(bytes);
        Ok(bytes)
    }

    pub(crate) async fn claim_async(&mut self, request: Request, reach: Reach) -> Result<usize> {
        let bytes = self.new_claim(request, reach).run_async().await?;
        self.bytes += bytes;
        self.after_grant(bytes);
        Ok(bytes)
    }

    /// Grows past any limit. The pool's total stops at `MOST_BYTES`.
    pub(crate) fn overdraw(&mut self, bytes: usize) {
        if self.grow_quickly(bytes) {
            return;
        }
        let AccountCell {
            arbiter, task, id, ..
        } = &*self.account;
        let bytes = arbiter.with_exact(|state| {
            let ledger = &mut state.ledger;
            let bytes = bytes.min(MOST_BYTES.saturating_sub(ledger.totals.used()));
            if let Some(task) = task {
                ledger.activate(task.id);
            }
            ledger.book_grant(*id, self.kind, bytes);
            ledger.record_peaks(*id);
            plan::flag_for_overdraft(state);
            bytes
        });
        self.bytes += bytes;
        self.after_grant(bytes);
    }

    #[inline]
    fn check_holds(&self, size: usize) -> Result<()> {
        if size <= self.bytes {
            Ok(())
        } else {
            Err(Error::ReleaseTooLarge {
                size,
                held: self.bytes,
            })
        }
    }

    #[inline]
    pub(crate) fn shrink(&mut self, bytes: usize) -> Result<()> {
        self.check_holds(bytes)?;
        self.release(bytes);
        Ok(())
    }

    /// Releases all but `bytes`.
    #[inline]
    pub(crate) fn truncate(&mut self, bytes: usize) {
        if bytes < self.bytes {
            self.release(self.bytes - bytes);
        }
    }

    #[inline]
    fn release(&mut self, bytes: usize) {
        if !self.account.meter.lease(self.kind).give(bytes) {
            self.release_to_ledger(bytes);
        }
        self.bytes -= bytes;
    }

    #[cold]
    fn release_to_ledger(&self, bytes: usize) {
        self.record_site(-bytes.cast_signed());
        self.book(|ledger| ledger.release(self.account.id, self.kind, bytes));
        self.trace("release", bytes);
    }

    /// Closes a pocket that was opened for this charge, and takes its size.
    pub(super) fn settle(&mut self, pocket: &SharedPocket) {
        self.bytes = self.book(|ledger| ledger.close_pocket(pocket));
    }

    pub(crate) fn split(&mut self, bytes: usize) -> Result<Self> {
        self.check_holds(bytes)?;
        self.bytes -= bytes;
        Ok(Self {
            account: self.account.clone(),
            bytes,
            ..*self
        })
    }

    /// Moves all of `other` into this charge, and so to its account.
    #[inline]
    pub(crate) fn absorb(&mut self, other: &mut Self) -> Result<()> {
        other.transfer(&self.account)?;
        let bytes = std::mem::take(&mut other.bytes);
        other.record_site(-bytes.cast_signed());
        self.record_site(bytes.cast_signed());
        self.bytes += bytes;
        Ok(())
    }

    #[inline]
    pub(crate) fn transfer(&mut self, to: &Arc<AccountCell>) -> Result<()> {
        if Arc::ptr_eq(&self.account, to) {
            Ok(())
        } else {
            self.change_account(to)
        }
    }

    fn change_account(&mut self, to: &Arc<AccountCell>) -> Result<()> {
        if !Arc::ptr_eq(&self.account.arbiter, &to.arbiter) {
            return Err(Error::ForeignMemory);
        }
        if self.bytes > 0 {
            // Between tasks the limits are checked, so every pocket matters.
            let [giver, receiver] =
                [&self.account, to].map(|account| account.task.as_ref().map(|task| task.id));
            let transfer = |state: &mut State| {
                if !state
                    .ledger
                    .transfer(self.account.id, to.id, self.kind, self.bytes)
                {
                    return Err(reports::refuse_transfer(state, to.id, self.bytes));
                }
                // The bytes may have become spillable or evictable.
                state.caches_changed();
                Ok(())
            };
            if giver == receiver {
                to.arbiter.with(transfer)
            } else {
                to.arbiter.with_settled(None, transfer)
            }?;
        }
        self.record_site(-self.bytes.cast_signed());
        self.account = to.clone();
        self.record_site(self.bytes.cast_signed());
        Ok(())
    }

    /// A pool that tracks leaks opens no leases, so every change comes through here.
    #[inline]
    fn record_site(&self, change: isize) {
        let AccountCell { arbiter, id, .. } = &*self.account;
        if arbiter.settings.track_leaks {
            arbiter.with_ledger(|ledger| ledger.record_site(*id, self.site, change));
        }
    }

    #[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
    fn trace(&self, action: &'static str, bytes: usize) {
        #[cfg(feature = "tracing")]
        if is_traced() {
            let (holder, page) = (self.account.label(), self.kind == Kind::Pages);
            crate::sync::contain(
                || tracing::trace!(target: "pagepool", %holder, bytes, page, "{action}"),
            );
        }
    }
}

/// Whether a subscriber wants a record of every grant and release.
fn is_traced() -> bool {
    #[cfg(feature = "tracing")]
    return crate::sync::contain(
        || tracing::event_enabled!(target: "pagepool", tracing::Level::TRACE),
    ) == Some(true);
    #[cfg(not(feature = "tracing"))]
    false
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.truncate(0);
    }
}
