//! Memory that stayed charged after a failure.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use pagepool::Error;
use pagepool::alloc::{Allocator, Allowance, Block, Heap};

use crate::common::stepped::inline;
use crate::common::{MIB, hoard, with_pool};

/// Fails its first `failures` calls.
#[derive(Debug)]
struct Flaky {
    failures: usize,
    calls: Arc<AtomicUsize>,
}

// SAFETY: every block is the heap allocator's.
#[allow(unsafe_code)]
unsafe impl Allocator for Flaky {
    fn allocate(&self, size: usize, allowance: &Allowance) -> io::Result<Block> {
        if self.calls.fetch_add(1, SeqCst) < self.failures {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Heap.allocate(size, allowance)
    }

    unsafe fn free(&self, block: Block) {
        // SAFETY: the caller says that it came from `allocate`.
        unsafe { Heap.free(block) }
    }
}

#[test]
fn an_allocator_that_fails_is_tried_twice_and_the_grant_is_returned() {
    for failures in [usize::MAX, 1] {
        let calls = Arc::<AtomicUsize>::default();
        let allocator = Flaky {
            failures,
            calls: calls.clone(),
        };
        with_pool(inline(64 * MIB).allocator(allocator), move |pool| {
            let task = pool.task("task");
            let _rows = hoard(&task, "rows", 8 * MIB);
            match task.allocate_page(MIB) {
                Ok(_page) => assert_eq!((failures, pool.used()), (1, 9 * MIB)),
                Err(error) => {
                    assert!(matches!(error, Error::Allocation { size: MIB, .. }));
                    assert_eq!((failures, pool.used()), (usize::MAX, 8 * MIB));
                }
            }
            assert_eq!(calls.load(SeqCst), 2);
        });
    }
}
