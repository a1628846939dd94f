//! A block's bytes in memory, with the charge for them.

use std::io;
use std::ops::Deref;

use crate::{Account, Error, Page, Request, Reservation, Result};

/// A page is rounded up to the kernel's page size, usually 4 KiB. From this size on, that wastes
/// at most a sixteenth.
pub(super) const SMALLEST_PAGE: usize = 64 << 10;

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
        if len < SMALLEST_PAGE {
            Self::on_heap(account.reserve(request)?)
        } else {
            account.allocate_page(request).map(Self::Page)
        }
    }

    pub(super) async fn allocate_async(
        account: &Account,
        len: usize,
        group: Option<u64>,
    ) -> Result<Self> {
        let request = sparing(Request::new(len), group);
        if len < SMALLEST_PAGE {
            Self::on_heap(account.reserve_async(request).await?)
        } else {
            account.allocate_page_async(request).await.map(Self::Page)
        }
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
