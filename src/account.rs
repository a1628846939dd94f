//! The handle through which memory is asked for.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::arbiter::{AccountCell, Charge, Reach, Request};
use crate::error::Result;
use crate::ledger::Kind;
use crate::page::Page;
use crate::report::Label;
use crate::reservation::Reservation;

/// A named holder of memory: a task's own, a consumer's, or a cache's. Clones are the same account.
///
/// Each request has three forms. The plain one evicts, spills and waits as needed; `try_` takes
/// only what is free; `_async` is the plain one as a future, which runs on any executor, runs
/// callbacks off its threads, and may be dropped at any point.
///
/// A request made from a spill or eviction callback, or on an account while it is being spilled,
/// always behaves as `try_` does. An `_async` form can also fail with [`Io`](crate::Error::Io), if a
/// callback could not be [offloaded](crate::PoolBuilder::offload).
#[derive(Clone)]
pub struct Account(pub(crate) Arc<AccountCell>);

impl Account {
    /// Charges bytes that you will allocate yourself. Zero bytes are always granted.
    ///
    /// # Errors
    ///
    /// - [`OutOfMemory`](crate::Error::OutOfMemory) if it can never fit, its deadline passes, or it
    ///   is failed to end a deadlock.
    /// - [`SpillFailed`](crate::Error::SpillFailed) if it depended on a callback that failed.
    /// - [`Cancelled`](crate::Error::Cancelled) or [`TaskFinished`](crate::Error::TaskFinished).
    #[inline]
    #[track_caller]
    #[doc(
        alias = "acquireExecutionMemory",
        alias = "acquireStorageMemory",
        alias = "acquireMemory"
    )]
    pub fn reserve(&self, request: impl Into<Request>) -> Result<Reservation> {
        self.charge(Kind::Plain, request.into(), Reach::Everything)
            .map(Reservation::new)
    }

    /// Reserves from free memory, with no waiting and no callbacks.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::Error::OutOfMemory) if there is not enough, or it is set aside for a
    /// waiter; [`Cancelled`](crate::Error::Cancelled) or [`TaskFinished`](crate::Error::TaskFinished).
    #[inline]
    #[track_caller]
    pub fn try_reserve(&self, request: impl Into<Request>) -> Result<Reservation> {
        self.charge(Kind::Plain, request.into(), Reach::Free)
            .map(Reservation::new)
    }

    /// The async form of [`reserve`](Self::reserve).
    ///
    /// # Errors
    ///
    /// As for `reserve`.
    #[track_caller]
    pub fn reserve_async(
        &self,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Reservation>> + Send {
        let (mut reservation, request) = (self.empty_reservation(), request.into());
        async move {
            reservation.grow_async(request).await?;
            Ok(reservation)
        }
    }

    /// A reservation of no bytes, to grow later.
    #[inline]
    #[track_caller]
    pub fn empty_reservation(&self) -> Reservation {
        Reservation::new(self.empty_charge(Kind::Plain))
    }

    #[inline]
    #[track_caller]
    pub(crate) fn empty_charge(&self, kind: Kind) -> Charge {
        Charge::empty(self.0.clone(), kind, Location::caller())
    }

    #[inline]
    #[track_caller]
    fn charge(&self, kind: Kind, request: Request, reach: Reach) -> Result<Charge> {
        Charge::new(&self.0, kind, Location::caller(), request, reach)
    }

    #[inline]
    pub(crate) fn page_request(&self, mut request: Request) -> Result<Request> {
        Page::round(&self.0.arbiter.settings, &mut request).map(|()| request)
    }

    /// Allocates an empty page. Its capacity is the size granted, rounded as the allocator does.
    ///
    /// # Errors
    ///
    /// As for [`reserve`](Self::reserve), and [`ZeroSize`](crate::Error::ZeroSize),
    /// [`PageTooLarge`](crate::Error::PageTooLarge) or [`Allocation`](crate::Error::Allocation).
    #[inline]
    #[track_caller]
    #[doc(alias = "allocatePage")]
    pub fn allocate_page(&self, request: impl Into<Request>) -> Result<Page> {
        self.page(request.into(), Reach::Everything)
    }

    /// Allocates a page from free memory, with no waiting and no callbacks.
    ///
    /// # Errors
    ///
    /// As for [`try_reserve`](Self::try_reserve) and [`allocate_page`](Self::allocate_page).
    #[inline]
    #[track_caller]
    pub fn try_allocate_page(&self, request: impl Into<Request>) -> Result<Page> {
        self.page(request.into(), Reach::Free)
    }

    #[inline(always)] // Or the request and the page pass through memory, and copying them stalls.
    #[track_caller]
    fn page(&self, mut request: Request, reach: Reach) -> Result<Page> {
        Page::round(&self.0.arbiter.settings, &mut request)?;
        Page::exact(self.charge(Kind::Pages, request, reach)?)
    }

    /// The async form of [`allocate_page`](Self::allocate_page).
    ///
    /// # Errors
    ///
    /// As for `allocate_page`.
    #[track_caller]
    pub fn allocate_page_async(
        &self,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<Page>> + Send {
        let (mut charge, request) = (
            self.empty_charge(Kind::Pages),
            self.page_request(request.into()),
        );
        async move {
            charge.grow_async(request?).await?;
            Page::new(charge)
        }
    }

    /// Moves the charge for `reservation` to this account. Do so whenever memory changes hands, or
    /// the pool will spill the wrong consumer.
    ///
    /// # Errors
    ///
    /// Never within one task. Otherwise [`ForeignMemory`](crate::Error::ForeignMemory) if it is from
    /// another pool, or [`OutOfMemory`](crate::Error::OutOfMemory) if it would pass a hard limit.
    pub fn adopt(&self, reservation: &mut Reservation) -> Result<()> {
        reservation.charge().transfer(&self.0)
    }

    /// Moves the charge for `page` to this account.
    ///
    /// # Errors
    ///
    /// As for [`adopt`](Self::adopt).
    pub fn adopt_page(&self, page: &mut Page) -> Result<()> {
        page.transfer(&self.0)
    }

    /// The bytes charged to this account now.
    #[must_use]
    #[doc(alias = "getUsed")]
    pub fn used(&self) -> usize {
        self.0.used()
    }

    /// The pool's default page size.
    #[must_use]
    #[doc(alias = "pageSizeBytes")]
    pub fn page_size(&self) -> usize {
        self.0.arbiter.settings.page_size
    }

    /// What a page's size is rounded up to a multiple of: the allocator's
    /// [granule](crate::alloc::Allocator::granule).
    #[must_use]
    pub fn page_granule(&self) -> usize {
        self.0.arbiter.settings.granule
    }

    /// Its name, and its task's.
    #[must_use]
    pub fn label(&self) -> Label {
        self.0.label()
    }
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Account").field(&self.label()).finish()
    }
}
