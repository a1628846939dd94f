//! The workspace of a writer or a reader.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::page::{Page, Segment};

/// A page that a [`SpillWriter`](super::SpillWriter) or a [`SpillReader`](super::SpillReader) works in.
///
/// Either takes it by value or as `&mut`, and leaves it whole. A spill callback cannot wait for
/// memory, so a consumer gets its buffer before it takes data. From 256 KiB, I/O overlaps with the
/// caller's work; beyond 8 MiB nothing is gained.
pub struct SpillBuffer(pub(super) Segment);

impl SpillBuffer {
    /// The smallest buffer that a writer or a reader accepts.
    pub const MIN_SIZE: usize = 64 << 10;

    /// Uses all of `page`, which stays charged until every part of the buffer is dropped.
    #[must_use]
    pub fn new(page: Page) -> Self {
        Self(Segment::of_page(page))
    }

    /// Enough to move `len` bytes at a fair speed, for the length of one call.
    pub(super) fn transient(len: usize) -> Self {
        let size = len.clamp(Self::MIN_SIZE, 5 * Self::MIN_SIZE);
        Self(Segment::uncharged(size))
    }

    /// Cuts off the last `size` bytes, or all if there are fewer, as a buffer of their own.
    ///
    /// A merge can so get the buffers for all its runs by one request, which cannot deadlock half way.
    #[must_use]
    pub fn split(&mut self, size: usize) -> Self {
        Self(self.0.split_off(self.len().saturating_sub(size)))
    }
}

impl Deref for SpillBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for SpillBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl fmt::Debug for SpillBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillBuffer")
            .field("len", &self.len())
            .finish()
    }
}
