//! The default allocator on whatever page size the kernel has. `.ci/aarch64` runs it on two.

use pagepool::MemoryPool;

fn kernel_page() -> usize {
    let size = rustix::param::page_size();
    // An emulator that ignored the size that it was given would otherwise pass unnoticed.
    if let Ok(expected) = std::env::var("EXPECTED_KERNEL_PAGE") {
        assert_eq!(size.to_string(), expected);
    }
    size
}

#[test]
fn a_page_is_aligned_and_charged_in_whole_kernel_pages() {
    let unit = kernel_page();
    let pool = MemoryPool::builder().limit(16 << 20).build().unwrap();
    let task = pool.task("task");
    for (size, units) in [(1, 1), (unit, 1), (unit + 1, 2), (3 * unit - 1, 3)] {
        let pages = [(); 2].map(|()| task.allocate_page(size).unwrap());
        assert_eq!(pool.used(), 2 * units * unit);
        for page in pages {
            assert_eq!(
                (page.capacity(), page.as_ptr().addr() % unit),
                (units * unit, 0)
            );
        }
    }
}

#[test]
fn giving_memory_back_to_the_kernel_spares_its_neighbours() {
    let pool = MemoryPool::builder().limit(16 << 20).build().unwrap();
    let task = pool.task("task");
    let mut pages = Vec::from_iter((1..=64).map(|value| {
        let mut page = task.allocate_page(1).unwrap();
        page.resize(page.capacity(), value).unwrap();
        (value, page)
    }));
    pages.retain(|(value, _)| value % 2 == 0);
    assert!(pool.snapshot().warm >= 32 * kernel_page());

    pool.trim();
    assert_eq!(pool.snapshot().warm, 0);
    for (value, page) in pages {
        assert!(page.iter().all(|&byte| byte == value));
    }
}
