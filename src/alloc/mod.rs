//! Where the memory of pages comes from.
#![allow(unsafe_code)]

mod extents;
mod heap;
mod kernel;
mod mmap;
mod parked;

use std::fmt::Debug;
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub use heap::Heap;
pub use mmap::Mmap;

/// Every page starts at a multiple of this many bytes, as Arrow's buffers do.
pub const PAGE_ALIGNMENT: usize = 64;

/// A source of memory for pages. The pool calls it with no lock held.
///
/// # Safety
///
/// A block from [`allocate`](Self::allocate) must have the size asked for, be aligned to
/// [`PAGE_ALIGNMENT`], be valid for reads and writes from any thread, and be touched by nothing
/// else, until it is passed to [`free`](Self::free) or the allocator is dropped.
#[doc(alias = "MemoryAllocator")]
pub unsafe trait Allocator: Debug + Send + Sync + 'static {
    /// The power of two to which the pool rounds, and charges, the size of a page.
    fn granule(&self) -> usize {
        1
    }

    /// Supplies `size` bytes, which need not be initialised.
    ///
    /// An allocator that keeps warm memory, and has just made more resident, must then read
    /// `allowance` and [`trim`](Self::trim) itself to it.
    ///
    /// # Errors
    ///
    /// If the memory cannot be had, or `size` is zero or not a multiple of the granule.
    fn allocate(&self, size: usize, allowance: &Allowance) -> io::Result<Block>;

    /// Takes a block back.
    ///
    /// # Safety
    ///
    /// `block` must be as this allocator returned it, and its memory must not be used again.
    unsafe fn free(&self, block: Block);

    /// The bytes of freed blocks that are kept resident for reuse.
    fn warm(&self) -> usize {
        0
    }

    /// Gives warm memory back to the system until live and warm bytes together are at most
    /// `resident`, or none is warm.
    fn trim(&self, resident: usize) {
        let _ = resident;
    }
}

/// A range of memory from an [`Allocator`].
#[derive(Debug)]
#[doc(alias = "MemoryBlock")]
pub struct Block {
    /// Its first byte.
    pub start: NonNull<u8>,
    /// Its length.
    pub size: usize,
    /// Whatever the allocator needs in order to free it.
    pub tag: usize,
}

// SAFETY: a block is only a description; using its pointer is unsafe on any thread.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

/// How much an allocator may keep resident: the pool's limit, less all that is not pages.
#[derive(Debug)]
pub struct Allowance(AtomicUsize);

impl Allowance {
    /// An allowance of `bytes`, for using an allocator with no pool.
    #[must_use]
    pub fn new(bytes: usize) -> Self {
        Self(AtomicUsize::new(bytes))
    }

    /// The allowance now, in bytes.
    #[must_use]
    pub fn get(&self) -> usize {
        // The pool lowers this and then reads what is resident; an allocator adds to what is
        // resident and then reads this. In one total order, at least one of them sees the excess.
        self.0.load(SeqCst)
    }

    pub(crate) fn set(&self, bytes: usize) {
        if self.get() != bytes {
            self.0.store(bytes, SeqCst);
        }
    }
}
