//! A charge for memory that the engine allocates itself.

use std::fmt;

use crate::arbiter::{Charge, Reach, Request, Resizable};
use crate::error::{Rejected, Result};

/// Bytes that are charged to an account until this is dropped, on any thread.
///
/// It stands for memory that you allocate yourself. One that outlives its task stays charged.
///
/// ```
/// let pool = pagepool::MemoryPool::builder().limit(1000).build()?;
/// let mut buffers = pool.task("scan").reserve(600)?;
/// assert!(buffers.try_grow(600).is_err());
/// buffers.shrink(200)?;
/// assert_eq!(pool.used(), 400);
/// # Ok::<(), pagepool::Error>(())
/// ```
#[must_use = "a reservation is released when it is dropped"]
pub struct Reservation(Resizable);

impl Reservation {
    #[inline]
    pub(crate) fn new(charge: Charge) -> Self {
        Self(Resizable::new(charge))
    }

    #[inline]
    pub(crate) fn charge(&mut self) -> &mut Charge {
        self.0.charge()
    }

    /// The bytes that it holds.
    #[inline]
    #[must_use]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Adds to it, evicting, spilling and waiting as needed. Returns the bytes added.
    ///
    /// Its own consumer cannot be spilled for this while it is locked. To allow that, use
    /// [`Guard::reserve`](crate::Guard::reserve) and [`merge`](Self::merge).
    ///
    /// # Errors
    ///
    /// As for [`Account::reserve`](crate::Account::reserve). The size is then unchanged.
    #[inline]
    pub fn grow(&mut self, request: impl Into<Request>) -> Result<usize> {
        self.0.grow(request.into(), Reach::Everything)
    }

    /// Adds to it from free memory, with no waiting and no callbacks. Returns the bytes added.
    ///
    /// # Errors
    ///
    /// As for [`Account::try_reserve`](crate::Account::try_reserve).
    #[inline]
    pub fn try_grow(&mut self, request: impl Into<Request>) -> Result<usize> {
        self.0.grow(request.into(), Reach::Free)
    }

    /// The async form of [`grow`](Self::grow).
    ///
    /// # Errors
    ///
    /// As for `grow`.
    pub fn grow_async(
        &mut self,
        request: impl Into<Request>,
    ) -> impl Future<Output = Result<usize>> + Send {
        self.0.grow_async(request.into())
    }

    /// Adds `bytes` whatever the limits, for a caller that cannot take a refusal.
    ///
    /// It never waits. What passes the pool's limit is reported as overdraft: busy consumers are
    /// flagged, and later requests must spill it off before they are granted. A pool's total stops
    /// at `isize::MAX`.
    #[inline]
    pub fn overdraw(&mut self, bytes: usize) {
        self.0.overdraw(bytes);
    }

    /// Releases `bytes`.
    ///
    /// # Errors
    ///
    /// [`Error::ReleaseTooLarge`](crate::Error::ReleaseTooLarge), with nothing released.
    #[inline]
    #[doc(alias = "releaseExecutionMemory", alias = "freeMemory")]
    pub fn shrink(&mut self, bytes: usize) -> Result<()> {
        self.0.shrink(bytes)
    }

    /// Releases all but `size` bytes, if it holds more.
    #[inline]
    pub fn truncate(&mut self, size: usize) {
        self.0.truncate(size);
    }

    /// Releases all that it holds. It can grow again.
    #[inline]
    pub fn clear(&mut self) {
        self.0.truncate(0);
    }

    /// Moves `bytes` into a new reservation, without passing them through the pool.
    ///
    /// # Errors
    ///
    /// [`Error::ReleaseTooLarge`](crate::Error::ReleaseTooLarge) if it holds fewer.
    pub fn split(&mut self, bytes: usize) -> Result<Self> {
        self.charge().split(bytes).map(Self::new)
    }

    /// Takes over the bytes of `other`, which are then charged to this reservation's account.
    ///
    /// # Errors
    ///
    /// Never within one task. Otherwise as for [`Account::adopt`](crate::Account::adopt).
    #[inline]
    pub fn merge(&mut self, mut other: Self) -> Result<(), Rejected<Self>> {
        self.charge()
            .absorb(other.charge())
            .map_err(|error| Rejected {
                error,
                value: other,
            })
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reservation")
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
