//! One interface over our pages and a general allocator's blocks, each with its accounting.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::ptr::NonNull;

use anyhow::{Context, Result};
use datafusion_execution::memory_pool::MemoryReservation;
use pagepool::alloc::PAGE_ALIGNMENT;
use pagepool::{Page, TaskMemoryManager};

use crate::reserve::{greedy, register};

pub trait Source: Send + 'static {
    /// Frees its memory and its charge on drop.
    type Page: Send + 'static;

    fn allocate(&self, size: usize) -> Result<Self::Page>;
    fn fill(page: &mut Self::Page, value: u8) -> Result<()>;
}

impl Source for TaskMemoryManager {
    type Page = Page;

    #[inline(always)]
    fn allocate(&self, size: usize) -> Result<Page> {
        Ok(self.allocate_page(size)?)
    }

    fn fill(page: &mut Page, value: u8) -> Result<()> {
        Ok(page.resize(page.capacity(), value)?)
    }
}

/// An allocator, and a reservation in DataFusion's greedy pool.
pub struct Accounted<A> {
    allocator: A,
    reservation: MemoryReservation,
}

/// Sources on one pool. They are leaked, so that the peer's pages need no reference count.
pub fn accounted<A, const N: usize>(allocators: [A; N]) -> [&'static Accounted<A>; N] {
    let pool = greedy();
    allocators.map(|allocator| {
        &*Box::leak(Box::new(Accounted {
            allocator,
            reservation: register(&pool),
        }))
    })
}

pub struct Block<A: GlobalAlloc + 'static> {
    source: &'static Accounted<A>,
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block owns its memory, and a global allocator frees from any thread.
unsafe impl<A: GlobalAlloc + Sync> Send for Block<A> {}

impl<A: GlobalAlloc + Sync> Source for &'static Accounted<A> {
    type Page = Block<A>;

    #[inline(always)]
    fn allocate(&self, size: usize) -> Result<Block<A>> {
        let layout = Layout::from_size_align(size.max(1), PAGE_ALIGNMENT)?;
        self.reservation.try_grow(layout.size())?;
        // SAFETY: the size is not zero.
        let start = black_box(unsafe { self.allocator.alloc(layout) });
        Ok(Block {
            source: self,
            start: NonNull::new(start).context("out of memory")?,
            layout,
        })
    }

    fn fill(page: &mut Block<A>, value: u8) -> Result<()> {
        // SAFETY: the block is ours, and this long.
        unsafe { page.start.write_bytes(value, page.layout.size()) };
        Ok(())
    }
}

impl<A: GlobalAlloc> Drop for Block<A> {
    #[inline]
    fn drop(&mut self) {
        let (allocator, start) = (&self.source.allocator, self.start.as_ptr());
        // SAFETY: this allocator made the block, with this layout.
        unsafe { allocator.dealloc(start, self.layout) };
        self.source.reservation.shrink(self.layout.size());
    }
}
