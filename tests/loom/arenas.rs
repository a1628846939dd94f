//! Two threads that free and take pages of one shard of the default allocator.

use pagepool::MemoryPool;
use pagepool::alloc::Mmap;

use crate::{explore, spawn};

/// loom's threads all run on one real thread, and so have the same shard.
#[test]
fn a_freed_page_goes_to_one_taker_and_is_not_lost() {
    const PAGE: usize = 64 << 10;
    let pool = || {
        let allocator = Mmap::with_granule(PAGE).unwrap();
        MemoryPool::builder().limit(16 * PAGE).allocator(allocator)
    };
    explore(3, pool, [()], |pool| {
        let threads = [pool.task("first"), pool.task("second")]
            .map(|task| (task.allocate_page(PAGE).unwrap(), task))
            .map(|(page, task)| {
                spawn(move || {
                    drop(page);
                    task.allocate_page(PAGE).unwrap()
                })
            });
        let [first, second] = threads.map(|thread| thread.join().unwrap());
        assert_ne!(first.as_ptr(), second.as_ptr());

        let warm = pool.snapshot().warm;
        drop((first, second));
        assert_eq!(pool.snapshot().warm, warm + 2 * PAGE);
    });
}
