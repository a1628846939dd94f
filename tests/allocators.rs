//! What pages can rely on, whichever allocator they come from.
#![allow(unsafe_code)] // Debug fill can be seen only from inside an allocator.

#[path = "programs/input.rs"]
mod input;
#[path = "programs/allocators.rs"]
mod program;
#[path = "programs/seeded.rs"]
mod seeded;

use std::sync::{Arc, Mutex};
use std::{io, slice};

use pagepool::MemoryPool;
use pagepool::alloc::{Allocator, Allowance, Block, Heap, Mmap};

#[test]
fn heap_pages_are_aligned_apart_and_intact() {
    seeded::for_each_seed(20, 1000, |bytes| program::run(0, bytes));
}

#[test]
fn mmap_pages_are_aligned_apart_intact_and_within_the_limit() {
    seeded::for_each_seed(60, 1000, |bytes| program::run(1, bytes));
}

#[test]
fn mmap_pages_keep_those_promises_with_large_kernel_pages() {
    seeded::for_each_seed(30, 1000, |bytes| program::run(2, bytes));
}

#[test]
fn freed_neighbours_merge_and_serve_a_larger_page() {
    let pool = MemoryPool::builder().limit(1 << 20).build().unwrap();
    let task = pool.task("task");
    let pages: Vec<_> = (0..16)
        .map(|_| task.allocate_page(64 << 10).unwrap())
        .collect();
    let lowest = pages.iter().map(|page| page.as_ptr()).min();
    drop(pages);
    assert_eq!(pool.snapshot().warm, 1 << 20);

    let whole = task.allocate_page(1 << 20).unwrap();
    assert_eq!((Some(whole.as_ptr()), pool.snapshot().warm), (lowest, 0));
}

#[test]
fn a_recycled_page_shows_nothing_of_its_last_owner() {
    let pool = MemoryPool::builder().limit(64 << 10).build().unwrap();
    let mut secret = pool.task("first").allocate_page(64 << 10).unwrap();
    secret.resize(64 << 10, 0xff).unwrap();
    let address = secret.as_ptr();
    drop(secret);

    let page = pool.task("second").allocate_page(64 << 10).unwrap();
    assert_eq!((page.as_ptr(), page.len()), (address, 0));
    assert!(page.zeroed().iter().all(|&byte| byte == 0));
}

#[test]
fn sizes_that_cannot_be_served_are_errors() {
    let allowance = Allowance::new(usize::MAX);
    for size in [0, usize::MAX, usize::MAX - 4095] {
        assert!(Heap.allocate(size, &allowance).is_err());
        assert!(Mmap::new().allocate(size, &allowance).is_err());
    }
    assert!(Mmap::new().allocate(100, &allowance).is_err());
}

/// Hands out zeroed heap memory, and lets a test look into the last block.
#[derive(Clone, Debug, Default)]
struct Window {
    live: Arc<Mutex<Option<Block>>>,
    freed: Arc<Mutex<Vec<u8>>>,
}

impl Window {
    fn contents(&self) -> Vec<u8> {
        let live = self.live.lock().unwrap();
        let block = live.as_ref().unwrap();
        // SAFETY: the block is live and initialised, and the test's one thread is not writing to it.
        unsafe { slice::from_raw_parts(block.start.as_ptr(), block.size) }.to_vec()
    }
}

// SAFETY: the blocks are `Heap`'s, and are only read, while their owner is not using them.
unsafe impl Allocator for Window {
    fn allocate(&self, size: usize, allowance: &Allowance) -> io::Result<Block> {
        let block = Heap.allocate(size, allowance)?;
        // SAFETY: the block is ours, and has `size` bytes.
        unsafe { block.start.write_bytes(0, size) };
        *self.live.lock().unwrap() = Some(Block { ..block });
        Ok(block)
    }

    unsafe fn free(&self, block: Block) {
        *self.freed.lock().unwrap() = self.contents();
        *self.live.lock().unwrap() = None;
        // SAFETY: passed on to the caller.
        unsafe { Heap.free(block) };
    }
}

#[test]
fn debug_fill_marks_new_and_freed_pages_only_when_it_is_on() {
    let cases = [
        (true, [1, 2, 0xa5, 0xa5], [0x5a; 4]),
        (false, [1, 2, 0, 0], [1, 2, 0, 0]),
    ];
    for (on, live, freed) in cases {
        let window = Window::default();
        let builder = MemoryPool::builder().limit(100).allocator(window.clone());
        let pool = builder.debug_fill(on).build().unwrap();
        let mut page = pool.task("task").allocate_page(4).unwrap();
        page.append(&[1, 2]).unwrap();
        assert_eq!((&page[..], window.contents()), (&[1, 2][..], live.to_vec()));
        drop(page);
        assert_eq!(*window.freed.lock().unwrap(), freed);
    }
}
