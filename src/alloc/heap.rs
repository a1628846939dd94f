//! Pages from the global allocator.

use std::alloc::{self, Layout};
use std::io;
use std::ptr::NonNull;

use super::{Allocator, Allowance, Block, PAGE_ALIGNMENT};

/// Takes pages from the global allocator, and charges their exact size.
///
/// What becomes of a freed page is up to that allocator, so resident size may stay above the limit.
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "HeapMemoryAllocator")]
pub struct Heap;

// SAFETY: the global allocator gives exclusive memory of the layout's size and alignment.
unsafe impl Allocator for Heap {
    fn allocate(&self, size: usize, _: &Allowance) -> io::Result<Block> {
        let layout = Layout::from_size_align(size, PAGE_ALIGNMENT)
            .ok()
            .filter(|_| size > 0);
        let layout = layout.ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: the layout's size is not zero.
        let start =
            NonNull::new(unsafe { alloc::alloc(layout) }).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Block {
            start,
            size,
            tag: 0,
        })
    }

    unsafe fn free(&self, block: Block) {
        // SAFETY: the caller says that `allocate` made the block, so with this valid layout.
        unsafe {
            let layout = Layout::from_size_align_unchecked(block.size, PAGE_ALIGNMENT);
            alloc::dealloc(block.start.as_ptr(), layout);
        }
    }
}
