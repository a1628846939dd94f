//! A block's bytes in memory, with the charge for them.

use std::io;
use std::ops::Deref;

use crate::{Account, Error, Page, Request, Reservation, Result};

/// Whether a block of `len` bytes belongs in a page. The pool can hand a freed page to a task,
/// whereas `malloc` may keep it resident; but rounding must not add more than an eighth.
pub(super) fn suits_a_page(account: &Account, len: usize) -> bool {
    const SMALLEST_KERNEL_PAGE: usize = 4 << 10;
    len >= SMALLEST_KERNEL_PAGE && len.next_multiple_of(account.page_granule()) - len <= len / 8
}

#[derive(Debug)]
pub(super) enum Data {
    Page(Page),
    /// The vector comes first, so that it is freed before its charge is.
    Heap(Vec<u8>, Reservation),
}

impl Data {
    /// Empty, with room for `len` bytes of a block of `group`.
    pub(super) fn allocate(account: &Account, len: usize, group: Option<u64>) -> Result<Self> {
        let request = sparing(Request::new(len), group);
        if suits_a_page(account, len) {
            match account.allocate_page(request) {
                Err(Error::PageTooLarge { .. }) => {}
                page => return page.map(Self::Page),
            }
        }
        Self::on_heap(account.reserve(request)?)
    }

    pub(super) async fn allocate_async(
        account: &Account,
        len: usize,
        group: Option<u64>,
    ) -> Result<Self> {
        let request = sparing(Request::new(len), group);
        if suits_a_page(account, len) {
            match account.allocate_page_async(request).await {
                Err(Error::PageTooLarge { .. }) => {}
                page => return page.map(Self::Page),
            }
        }
        Self::on_heap(account.reserve_async(request).await?)
    }

    fn on_heap(charge: Reservation) -> Result<Self> {
        let mut bytes = Vec::new();
        grow_to(&mut bytes, charge.size())?;
        Ok(Self::Heap(bytes, charge))
    }

    /// For no more bytes than it was allocated for.
    pub(super) fn writer(&mut self) -> &mut dyn io::Write {
        match self {
            Self::Page(page) => page,
            Self::Heap(bytes, _) => bytes,
        }
    }

    pub(super) fn filled(mut self, bytes: &[u8]) -> Result<Self> {
        self.writer().write_all(bytes)?;
        Ok(self)
    }

    /// What dropping it gives back to the pool.
    pub(super) fn charged(&self) -> usize {
        match self {
            Self::Page(page) => page.capacity(),
            Self::Heap(_, charge) => charge.size(),
        }
    }
}

impl Deref for Data {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Page(page) => page,
            Self::Heap(bytes, _) => bytes,
        }
    }
}

pub(super) fn sparing(request: Request, group: Option<u64>) -> Request {
    group.map_or(request, |group| request.sparing(group))
}

pub(super) fn grow_to(bytes: &mut Vec<u8>, capacity: usize) -> Result<()> {
    bytes
        .try_reserve_exact(capacity.saturating_sub(bytes.len()))
        .map_err(|cause| Error::Allocation {
            size: capacity,
            cause: io::Error::from(cause),
        })
}
