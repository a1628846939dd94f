//! The 64-bit address of a byte in a page.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, Result};

/// A place in a [`PageTable`](super::PageTable): 13 bits of page number and 51 of offset.
///
/// No page is longer than 2^34 bytes, so the top 17 bits of the offset hold a base that changes
/// whenever the page's number is reused. A stale address therefore fails the bounds check, unless
/// the number was reused an exact multiple of 131,072 times.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
#[doc(alias = "encodePageNumberAndOffset")]
pub struct PageAddress(u64);

impl PageAddress {
    const NUMBER_SHIFT: u32 = 51;
    const BASE_SHIFT: u32 = 34;
    const BASE_MASK: u64 = (1 << (Self::NUMBER_SHIFT - Self::BASE_SHIFT)) - 1;
    const OFFSET_MASK: u64 = (1 << Self::BASE_SHIFT) - 1;

    pub(super) fn first(number: usize, base: u32) -> Self {
        Self(
            (number as u64) << Self::NUMBER_SHIFT
                | (u64::from(base) & Self::BASE_MASK) << Self::BASE_SHIFT,
        )
    }

    /// Any 64 bits are safe to resolve: they give an error, or bytes written in that table.
    #[inline]
    #[must_use]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The address as 64 bits, base included.
    #[inline]
    #[must_use]
    pub const fn to_bits(self) -> u64 {
        self.0
    }

    /// The page's number, below 8,192.
    #[inline]
    #[must_use]
    #[doc(alias = "decodePageNumber")]
    pub const fn page(self) -> usize {
        (self.0 >> Self::NUMBER_SHIFT) as usize
    }

    /// The distance from the start of the page.
    #[inline]
    #[must_use]
    #[doc(alias = "decodeOffset", alias = "getOffsetInPage")]
    pub const fn offset(self) -> usize {
        (self.0 & Self::OFFSET_MASK) as usize
    }

    /// The address that is `offset` bytes from the start of the same page.
    ///
    /// # Errors
    ///
    /// [`Error::FieldOverflow`] if `offset` is 2^34 or more.
    #[inline]
    pub fn with_offset(self, offset: usize) -> Result<Self> {
        match offset as u64 {
            offset @ ..=Self::OFFSET_MASK => Ok(Self(self.0 & !Self::OFFSET_MASK | offset)),
            value => Err(Error::FieldOverflow {
                field: "offset",
                value,
                limit: Self::OFFSET_MASK,
            }),
        }
    }
}

impl fmt::Debug for PageAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageAddress")
            .field("page", &self.page())
            .field("base", &(self.0 >> Self::BASE_SHIFT & Self::BASE_MASK))
            .field("offset", &self.offset())
            .finish()
    }
}
