//! What the kernel saw, when that was not what the books said.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{env, fs, thread};

use pagepool::alloc::{Heap, Mmap};
use pagepool::{Error, MemoryPool, Page, PoolBuilder, ProcessGuard};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::common::stepped::inline;
use crate::common::{KIB, MIB, hoard, out_of_memory, with_pool};

/// Runs the calling test again in a process of its own, which other tests cannot disturb.
fn alone(builder: PoolBuilder, test: fn(&MemoryPool)) {
    const MARK: &str = "PAGEPOOL_TEST_ALONE";
    if env::var_os(MARK).is_some() {
        return with_pool(builder, test);
    }
    let name = thread::current().name().unwrap().to_owned();
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child
        .args([&name, "--exact", "--nocapture"])
        .env(MARK, "1")
        .output()
        .unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    eprint!("{stderr}");
    assert!(
        output.status.success() && stdout.contains("1 passed"),
        "{stdout}"
    );
}

fn status(figure: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(figure))
        .unwrap();
    line.trim_matches(|c: char| !c.is_ascii_digit())
        .parse::<usize>()
        .unwrap()
        * KIB
}

#[test]
fn undeclared_memory_causes_a_spill_or_a_refusal_that_shows_it() {
    let usage = Arc::new(AtomicUsize::new(0));
    let probe = usage.clone();
    let guard = ProcessGuard::new(256 * MIB, move || probe.load(SeqCst));
    with_pool(inline(256 * MIB).process_guard(guard), move |pool| {
        let task = pool.task("task");
        let (rows, _fixed) = (
            hoard(&task, "rows", 80 * MIB),
            task.reserve(20 * MIB).unwrap(),
        );
        usage.store(240 * MIB, SeqCst);
        pool.poll_usage();
        let asker = pool.task("asker");
        let refused = out_of_memory(asker.try_reserve(32 * MIB));
        assert_eq!(refused.unmanaged, 140 * MIB);
        assert!(refused.to_string().contains("140 MiB"), "{refused}");
        drop(asker.reserve(32 * MIB).unwrap());
        assert_eq!(rows.account().used(), 0);

        let _rows = hoard(&task, "rows", 80 * MIB);
        usage.store(110 * MIB, SeqCst);
        pool.poll_usage();
        assert!(asker.try_reserve(32 * MIB).is_ok());
    });
}

/// Has 8 threads fill and free 50 MiB, in pages of a new size each round. Returns how far the
/// resident size has grown at its peak, and after a trim.
fn churn(pool: &MemoryPool) -> (usize, usize) {
    let before = status("VmRSS");
    for round in 0..20 {
        let size = (64 * KIB) << (round * 3 % 7);
        let fill = || -> Vec<Page> {
            let task = pool.task("task");
            let page = |_| task.allocate_page(size).unwrap().zeroed();
            (0..50 * MIB / 8 / size).map(page).collect()
        };
        let _pages = thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(fill))
                .map(|thread| thread.join().unwrap())
        });
        let snapshot = pool.snapshot();
        assert!(
            snapshot.execution + snapshot.warm <= 64 * MIB,
            "{snapshot:?}"
        );
    }
    pool.trim();
    let grown = ["VmHWM", "VmRSS"].map(|figure| status(figure).saturating_sub(before));
    eprintln!(
        "resident size grew by {} KiB, and by {} KiB after a trim",
        grown[0] / KIB,
        grown[1] / KIB
    );
    grown.into()
}

/// Measures the resident size.
#[test]
fn process_size_follows_the_limit_and_falls_back_after_a_trim() {
    alone(MemoryPool::builder().limit(64 * MIB), |pool| {
        let (peak, idle) = churn(pool);
        assert!(peak <= 68 * MIB && idle <= 4 * MIB);
    });
}

/// Measures the resident size, which with heap pages is up to the global allocator.
#[test]
fn process_with_heap_pages_keeps_none_of_them_warm() {
    alone(
        MemoryPool::builder().limit(64 * MIB).allocator(Heap),
        |pool| {
            churn(pool);
            assert_eq!(pool.snapshot().warm, 0);
        },
    );
}

/// Counts the process's mappings.
#[test]
fn process_keeps_few_mappings_for_many_small_pages_with_holes() {
    alone(MemoryPool::builder().limit(16 << 30), |pool| {
        let mappings = || {
            fs::read_to_string("/proc/self/maps")
                .unwrap()
                .lines()
                .count()
        };
        let (before, tasks) = (mappings(), [(); 32].map(|()| pool.task("task")));
        let owners = tasks.iter().cycle().take(200_000);
        let pages: Vec<_> = owners
            .map(|task| task.allocate_page(64 * KIB).unwrap())
            .collect();
        let _every_other: Vec<_> = pages.into_iter().step_by(2).collect();
        assert!(mappings() < before + 1000);
        pool.trim();
        assert_eq!(pool.snapshot().warm, 0);
        assert!(mappings() < before + 1000);
    });
}

/// Lowers the process's limit on address space.
#[test]
fn process_that_cannot_map_is_told_of_the_mapping_limit() {
    alone(MemoryPool::builder().limit(4 << 30), |pool| {
        let current = Some((status("VmSize") + 256 * MIB) as u64);
        setrlimit(
            Resource::As,
            Rlimit {
                current,
                ..getrlimit(Resource::As)
            },
        )
        .unwrap();
        let task = pool.task("task");
        let error = task.allocate_page(1 << 30).unwrap_err();
        assert!(matches!(error, Error::Allocation { .. }));
        assert!(error.to_string().contains("vm.max_map_count"), "{error}");
        assert!(task.allocate_page(MIB).is_ok());
        assert_eq!(pool.used(), 0);
    });
}

/// Locks memory, which the kernel then refuses to take back.
#[test]
#[allow(unsafe_code)]
fn process_does_not_count_a_failed_discard_as_memory_returned() {
    alone(MemoryPool::builder().limit(MIB), |pool| {
        let page = pool.task("task").allocate_page(1).unwrap();
        let (start, size) = (page.as_ptr().cast(), page.capacity());
        // SAFETY: locking changes no byte.
        assert_eq!(unsafe { libc::mlock(start, size) }, 0);
        drop(page);
        pool.trim();
        assert!(pool.snapshot().warm >= size);
        // SAFETY: nor does unlocking.
        assert_eq!(unsafe { libc::munlock(start, size) }, 0);
        pool.trim();
        assert_eq!(pool.snapshot().warm, 0);
    });
}

#[test]
fn a_trim_spares_the_neighbours_whatever_the_kernels_page_size() {
    for kernel_page in [4 * KIB, 16 * KIB, 64 * KIB] {
        let allocator = Mmap::with_granule(kernel_page).unwrap();
        let granule = kernel_page.max(rustix::param::page_size());
        with_pool(
            MemoryPool::builder().limit(16 * MIB).allocator(allocator),
            move |pool| {
                let task = pool.task("task");
                let sizes = [4 * KIB, 20 * KIB, 68 * KIB].into_iter().cycle().take(60);
                let fill = |size: usize| {
                    let mut page = task.allocate_page(size).unwrap();
                    assert_eq!(page.capacity(), size.next_multiple_of(granule));
                    assert_eq!(page.as_ptr().addr() % granule, 0);
                    page.resize(page.capacity(), 0xee).unwrap();
                    page
                };
                let pages: Vec<_> = sizes.map(fill).collect();
                let kept: Vec<_> = pages.into_iter().step_by(2).collect();
                pool.trim();
                assert_eq!(pool.snapshot().warm, 0);
                assert_eq!(pool.used(), kept.iter().map(Page::capacity).sum::<usize>());
                assert!(kept.iter().all(|page| page[..] == vec![0xee; page.len()]));
            },
        );
    }
}
