//! An allocator over one page.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use allocator_api2::alloc::{AllocError, Allocator};

use crate::page::Page;

/// Owns one [`Page`], and lends all of it to one allocation at a time.
///
/// It separates getting memory, which may spill or wait, from building a collection in it, which
/// then cannot. The page is not cleared first. The default allocator has no page and refuses
/// everything, which suits an empty collection.
///
/// ```
/// use pagepool::collections::{PageAllocator, allocator_api2::vec::Vec};
///
/// let pool = pagepool::MemoryPool::builder().limit(1 << 20).build()?;
/// let page = pool.task("join").allocate_page(64 << 10)?;
/// let mut hashes = Vec::<u64, _>::new_in(PageAllocator::new(page));
/// assert!(hashes.try_reserve_exact(8192).is_ok());
/// assert!(hashes.try_reserve_exact(8193).is_err());
/// # Ok::<(), pagepool::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct PageAllocator {
    /// Its length stays zero, so the page itself never reads what a borrower left there.
    page: Option<Page>,
    /// Released by one borrower and acquired by the next, which orders their uses of the memory.
    lent: AtomicBool,
}

impl PageAllocator {
    /// Takes over `page`, and discards its contents. It is freed when the allocator is dropped.
    #[must_use]
    pub fn new(mut page: Page) -> Self {
        page.truncate(0);
        Self {
            page: Some(page),
            lent: AtomicBool::new(false),
        }
    }

    /// The largest allocation that it can serve, which is also what it is charged.
    #[must_use]
    pub fn capacity(&self) -> usize {
        self.page.as_ref().map_or(0, Page::capacity)
    }

    /// The whole page if `layout` fits at its start, or none of it if `layout` is empty.
    fn fit(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let block = self.page.as_ref().ok_or(AllocError)?.as_raw();
        let aligned = block.addr().get().is_multiple_of(layout.align());
        match layout.size() {
            0 if aligned => Ok(NonNull::slice_from_raw_parts(block.cast(), 0)),
            size if aligned && size <= block.len() => Ok(block),
            _ => Err(AllocError),
        }
    }
}

// SAFETY: a page's memory never moves and lasts until the allocator, which cannot be cloned, is
// dropped. `lent` gives it to one allocation at a time, and nothing else touches it. Empty blocks
// neither borrow it nor return it: an empty `Box` deallocates one that it never allocated.
unsafe impl Allocator for PageAllocator {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let block = self.fit(layout)?;
        if layout.size() > 0 && self.lent.swap(true, Acquire) {
            return Err(AllocError);
        }
        Ok(block)
    }

    unsafe fn deallocate(&self, _: NonNull<u8>, layout: Layout) {
        if layout.size() > 0 {
            self.lent.store(false, Release);
        }
    }

    unsafe fn grow(
        &self,
        _: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        if old.size() == 0 {
            self.allocate(new)
        } else {
            self.fit(new)
        }
    }

    unsafe fn shrink(
        &self,
        start: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        let block = self.fit(new)?;
        if new.size() == 0 {
            // SAFETY: the caller gives up the old block, and the new one has none of it.
            unsafe { self.deallocate(start, old) };
        }
        Ok(block)
    }
}
