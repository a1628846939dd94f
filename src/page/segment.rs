//! A piece of a buffer that can go to another thread while the rest stays.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use super::Page;

/// Initialised bytes that nothing else can reach. The memory is freed with its last segment.
pub(crate) struct Segment {
    /// Keeps `start..start + len` allocated. It is never read or written through.
    owner: Arc<dyn Send + Sync>,
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a segment is the only way to its bytes, as a `Box<[u8]>` is, and its owner is `Send`.
unsafe impl Send for Segment {}
// SAFETY: a shared segment only reads.
unsafe impl Sync for Segment {}

impl Segment {
    pub(crate) fn of_page(page: Page) -> Self {
        let mut page = page.zeroed();
        // The bytes of a page stay where they are when it moves.
        let (len, start) = (page.len(), NonNull::from(&mut *page).cast());
        let owner = Arc::new(page);
        Self { owner, start, len }
    }

    pub(crate) fn uncharged(len: usize) -> Self {
        let mut bytes = vec![0_u8; len];
        // So do those of a `Vec`.
        let start = NonNull::from(&mut *bytes).cast();
        let owner = Arc::new(bytes);
        Self { owner, start, len }
    }

    /// Keeps the first `at` bytes, or all if there are fewer, and returns the rest.
    pub(crate) fn split_off(&mut self, at: usize) -> Self {
        let at = at.min(self.len);
        let rest = Self {
            owner: self.owner.clone(),
            // SAFETY: `at` is within our bytes, or one past them.
            start: unsafe { self.start.add(at) },
            len: self.len - at,
        };
        self.len = at;
        rest
    }

    /// Takes back `rest` if it is what comes next in the same buffer, and else drops it.
    pub(crate) fn unsplit(&mut self, rest: Self) {
        if Arc::ptr_eq(&self.owner, &rest.owner) && self.as_ptr_range().end == rest.as_ptr() {
            self.len += rest.len;
        }
    }
}

impl Deref for Segment {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, kept by `owner`, and in no other segment.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Segment {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}
