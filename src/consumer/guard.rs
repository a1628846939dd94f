//! The owner's access to a consumer's state.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};
use std::{fmt, mem, thread};

use super::Spill;
use super::slot::{Slot, Taken};
use crate::account::Account;
use crate::arbiter::{Charge, Reach, Reclaimed, Request, Victim};
use crate::error::{Error, Result};
use crate::ledger::Kind;
use crate::page::Page;
use crate::reservation::Reservation;

/// The locked state of a [`Consumer`](crate::Consumer), which nobody else can spill meanwhile.
///
/// Its requests may spill this very state, so they take `&mut self`: nothing can stay borrowed
/// across them. A [`PageAddress`](crate::PageAddress) is not a borrow, and goes stale instead. So
/// make room first and write second, which is what [`make_room`](Self::make_room) is for.
///
/// For requests that spill nothing, use `guard.account().try_reserve(..)`.
///
/// ```compile_fail,E0502
/// # use pagepool::*;
/// # struct Rows(Vec<Page>);
/// # impl Spill for Rows { fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> { Ok(()) } }
/// fn read_across_a_spill(rows: &mut Guard<'_, Rows>) {
///     let row = &rows.0[0][..8];
///     let page = rows.allocate_page(4096);
///     println!("{row:?}");
/// }
/// ```
#[must_use = "the state is unlocked when the guard is dropped"]
pub struct Guard<'a, T: Spill> {
    slot: &'a Arc<Slot<T>>,
    /// Empty while a request has the state unlocked. If that request's future is dropped, the next
    /// use locks again.
    taken: OnceLock<Taken<T>>,
    /// Whether a destructor made it during a panic, which then does not interrupt its work.
    unwinding: bool,
}

impl<'a, T: Spill> Guard<'a, T> {
    #[inline]
    pub(super) fn unlocked(slot: &'a Arc<Slot<T>>) -> Self {
        Self {
            slot,
            taken: OnceLock::new(),
            unwinding: thread::panicking(),
        }
    }

    #[inline]
    fn unlock(&mut self) {
        if let Some(mut taken) = self.taken.take() {
            let retry = mem::take(&mut taken.fruitless);
            self.slot.put_back(taken);
            if retry {
                self.slot.account.0.retry_spill();
            }
        }
    }

    #[inline]
    fn hold(&mut self, taken: Option<Taken<T>>) -> Result<()> {
        self.taken = taken.map_or_else(OnceLock::new, OnceLock::from);
        self.slot.check(self.taken.get())
    }

    #[inline]
    pub(super) fn relock(&mut self) -> Result<()> {
        let taken = self.taken.take().or_else(|| self.slot.take());
        self.hold(taken)
    }

    pub(super) async fn relock_async(&mut self) -> Result<()> {
        let taken = match self.taken.take() {
            None => self.slot.take_async().await,
            taken => taken,
        };
        self.hold(taken)
    }

    #[inline]
    fn taken(&self) -> &Taken<T> {
        self.taken
            .get_or_init(|| self.slot.take().expect("only this guard keeps the state"))
    }

    /// Whether the request can be granted with the state left locked.
    #[inline]
    fn grow_quickly(&self, charge: &mut Charge, request: Request) -> bool {
        !self.spill_requested() && charge.grow_quickly(request.most)
    }

    #[inline]
    fn grow(&mut self, charge: &mut Charge, request: Request) -> Result<()> {
        if self.grow_quickly(charge, request) {
            Ok(())
        } else {
            self.grow_unlocked(charge, request)
        }
    }

    /// With the state back in its slot, this consumer is a victim like any other, for this request
    /// and for everyone else's while it waits.
    #[cold]
    fn grow_unlocked(&mut self, charge: &mut Charge, request: Request) -> Result<()> {
        self.unlock();
        self.slot.honour_flag();
        let granted = charge.claim(request, Reach::Everything);
        self.relock()?;
        granted.map(drop)
    }

    async fn grow_async(&mut self, charge: &mut Charge, request: Request) -> Result<()> {
        if self.grow_quickly(charge, request) {
            return Ok(());
        }
        self.unlock();
        self.slot.honour_flag_async().await?;
        let granted = charge.claim_async(request, Reach::Everything).await;
        self.relock_async().await?;
        granted.map(drop)
    }

    /// Charges bytes to this consumer. May spill it.
    ///
    /// # Errors
    ///
    /// As for [`Account::reserve`], and [`Error::Poisoned`] if this consumer's callback panics.
    #[inline]
    #[track_caller]
    pub fn reserve(&mut self, request: impl Into<Request>) -> Result<Reservation> {
        let mut reservation = self.account().empty_reservation();
        self.grow(reservation.charge(), request.into())?;
        Ok(reservation)
    }

    /// The async form of [`reserve`](Self::reserve).
    ///
    /// # Errors
    ///
    /// As for `reserve`.
    #[track_caller]
    pub fn reserve_async(
        &mut self,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Reservation>> + Send {
        let (mut reservation, request) = (self.account().empty_reservation(), request.into());
        async move {
            self.grow_async(reservation.charge(), request).await?;
            Ok(reservation)
        }
    }

    /// Allocates a page for this consumer. May spill it.
    ///
    /// # Errors
    ///
    /// As for [`Account::allocate_page`], and [`Error::Poisoned`] if this consumer's callback panics.
    #[inline]
    #[track_caller]
    pub fn allocate_page(&mut self, request: impl Into<Request>) -> Result<Page> {
        let mut charge = self.account().empty_charge(Kind::Pages);
        self.grow(&mut charge, self.account().page_request(request.into())?)?;
        Page::new(charge)
    }

    /// The async form of [`allocate_page`](Self::allocate_page).
    ///
    /// # Errors
    ///
    /// As for `allocate_page`.
    #[track_caller]
    pub fn allocate_page_async(
        &mut self,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Page>> + Send {
        let mut charge = self.account().empty_charge(Kind::Pages);
        let request = self.account().page_request(request.into());
        async move {
            self.grow_async(&mut charge, request?).await?;
            Page::new(charge)
        }
    }

    /// Allocates pages until the state has room for one write, even if it is spilled on the way.
    ///
    /// `lacks` names a page that the state is short of, with a tag of your choice for what it is
    /// for, or `None` once there is room. `add` puts that page in the state. After one spill, the
    /// state stays locked for the remaining requests. So if the pages can never fit together, the
    /// result is an error and not an endless loop.
    ///
    /// # Errors
    ///
    /// As for [`allocate_page`](Self::allocate_page), and whatever `add` returns.
    #[inline]
    #[track_caller]
    pub fn make_room<Tag>(
        &mut self,
        mut lacks: impl FnMut(&T) -> Option<(Tag, Request)>,
        mut add: impl FnMut(&mut T, Tag, Page) -> Result<()>,
    ) -> Result<()> {
        let spills = self.taken().spills;
        while let Some((_, request)) = lacks(self) {
            let page = if self.taken().spills == spills {
                self.allocate_page(request)?
            } else {
                self.account().allocate_page(request)?
            };
            self.offer(page, lacks(self), &mut add)?;
        }
        Ok(())
    }

    /// The async form of [`make_room`](Self::make_room).
    ///
    /// # Errors
    ///
    /// As for `make_room`.
    pub async fn make_room_async<Tag>(
        &mut self,
        mut lacks: impl FnMut(&T) -> Option<(Tag, Request)>,
        mut add: impl FnMut(&mut T, Tag, Page) -> Result<()>,
    ) -> Result<()> {
        self.relock_async().await?;
        let spills = self.taken().spills;
        while let Some(request) = lacks(self).map(|(_, request)| request) {
            let page = if self.taken().spills == spills {
                self.allocate_page_async(request).await?
            } else {
                self.account().allocate_page_async(request).await?
            };
            self.offer(page, lacks(self), &mut add)?;
        }
        Ok(())
    }

    /// Adds `page` if it suits what the state lacks now, which a spill may have changed.
    fn offer<Tag>(
        &mut self,
        page: Page,
        lack: Option<(Tag, Request)>,
        add: impl FnOnce(&mut T, Tag, Page) -> Result<()>,
    ) -> Result<()> {
        let Some((tag, request)) = lack else {
            return Ok(());
        };
        let Request { least, most, .. } = self.account().page_request(request)?;
        if (least..=most).contains(&page.capacity()) {
            add(self, tag, page)
        } else {
            Ok(())
        }
    }

    /// Whether a request is waiting for this consumer to be spilled. That happens at its next
    /// request or lock; a long stretch of work with neither should poll this, and call
    /// [`give_way`](Self::give_way).
    #[inline]
    #[must_use]
    pub fn spill_requested(&self) -> bool {
        self.slot.occupancy().wanted() > 0
    }

    /// Runs the spill callback if [a request is waiting](Self::spill_requested) for that, asking for
    /// what that request wants. If the callback fails, its error goes to that request.
    ///
    /// # Errors
    ///
    /// [`Error::Poisoned`] if the callback panics.
    #[inline]
    pub fn give_way(&mut self) -> Result<()> {
        if !self.spill_requested() {
            return Ok(());
        }
        self.unlock();
        self.slot.honour_flag();
        self.relock()
    }

    /// The async form of [`give_way`](Self::give_way).
    ///
    /// # Errors
    ///
    /// As for `give_way`, and [`Error::Io`] if the spill could not be offloaded.
    pub async fn give_way_async(&mut self) -> Result<()> {
        if !self.spill_requested() {
            return Ok(());
        }
        self.unlock();
        self.slot.honour_flag_async().await?;
        self.relock_async().await
    }

    /// Runs the spill callback now, asking for all that the consumer holds.
    ///
    /// # Errors
    ///
    /// [`Error::SpillFailed`] with the callback's error, or [`Error::Poisoned`] if it panics.
    pub fn spill(&mut self) -> Result<()> {
        loop {
            self.unlock();
            let reclaimed = self.slot.spill(self.account().used());
            self.relock()?;
            // Otherwise somebody else's spill came first, and it may have asked for less.
            if let Some(reclaimed) = reclaimed {
                return outcome(reclaimed);
            }
        }
    }

    /// The async form of [`spill`](Self::spill).
    ///
    /// # Errors
    ///
    /// As for `spill`.
    pub async fn spill_async(&mut self) -> Result<()> {
        loop {
            self.unlock();
            let reclaimed = self.slot.spill_async(self.account().used()).await;
            self.relock_async().await?;
            if let Some(reclaimed) = reclaimed? {
                return outcome(reclaimed);
            }
        }
    }

    /// The consumer's account. Requests on it leave the state locked, and so cannot spill it.
    #[inline]
    #[must_use]
    pub fn account(&self) -> &'a Account {
        &self.slot.account
    }
}

fn outcome(reclaimed: Reclaimed) -> Result<()> {
    reclaimed.failure.map_or(Ok(()), |(consumer, cause)| {
        Err(Error::SpillFailed {
            consumer: consumer.into(),
            cause,
        })
    })
}

impl<T: Spill> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.taken().state
    }
}

impl<T: Spill> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.taken();
        &mut self.taken.get_mut().expect("it has just been locked").state
    }
}

impl<T: Spill> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(taken) = self.taken.get_mut() {
            // Half-changed state must not be written out as if it were whole.
            taken.poisoned |= thread::panicking() && !self.unwinding;
        }
        self.unlock();
    }
}

impl<T: Spill> fmt::Debug for Guard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard")
            .field(&self.account().label())
            .finish()
    }
}
