//! Allocates and frees pages in any order: they are aligned, never overlap, keep their contents, and
//! with warm pages and reservations stay within the limit.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::thread;

use pagepool::alloc::{Allocator, Heap, Mmap, PAGE_ALIGNMENT};
use pagepool::{Account, Error, MemoryPool, Page, Reservation};

use crate::input::Input;

const CHUNK: usize = 64 << 10;
const STAMPS: usize = 251;

/// A page repeats one window of this. No byte is zero, as those of discarded memory are.
static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..CHUNK + STAMPS)
        .map(|at| (at % STAMPS) as u8 + 1)
        .collect()
});

struct Stamped {
    page: Page,
    window: &'static [u8],
}

impl Stamped {
    fn new(mut page: Page, stamp: usize) -> Self {
        let window = &PATTERN[stamp % STAMPS..][..CHUNK];
        while page.remaining() > 0 {
            page.append(&window[..page.remaining().min(CHUNK)]).unwrap();
        }
        Self { page, window }
    }

    fn free(self) {
        let intact = self
            .page
            .chunks(CHUNK)
            .all(|chunk| self.window.starts_with(chunk));
        assert!(intact, "{:?} lost its contents", self.page);
    }
}

struct Workload {
    pool: MemoryPool,
    account: Account,
    granule: usize,
    limit: usize,
    /// By address.
    pages: BTreeMap<usize, Stamped>,
    plain: Reservation,
    allocations: usize,
}

/// `kind` chooses between the heap, mmap, and mmap as it is with 64 KiB kernel pages.
pub(crate) fn run(kind: u8, bytes: &[u8]) {
    match kind % 3 {
        0 => run_on(Heap, Input(bytes)),
        1 => run_on(Mmap::new(), Input(bytes)),
        _ => run_on(Mmap::with_granule(64 << 10).unwrap(), Input(bytes)),
    }
}

fn run_on(allocator: impl Allocator, mut input: Input<'_>) {
    // The largest has room for a few huge pages.
    let largest = input.pick(&[256 << 10, 256 << 10, 1 << 20, 1 << 20, 7 << 20]);
    let granule = allocator.granule();
    let pool = MemoryPool::builder()
        .limit(largest)
        .allocator(allocator)
        .build()
        .unwrap();
    let account = pool.task("task").account("pages");
    let mut workload = Workload {
        plain: account.empty_reservation(),
        pool,
        account,
        granule,
        limit: largest,
        pages: BTreeMap::new(),
        allocations: 0,
    };
    let mut size = 1;
    while !input.is_empty() {
        size = match input.below(8) {
            0..=2 => size,
            3..=5 => 1 + input.up_to(32 << 10),
            6 => 1 + input.up_to(largest / 8),
            _ => 1 + input.up_to(largest / 2),
        };
        match input.below(32) {
            0..=12 => workload.allocate(size),
            // Another thread starts from another shard.
            13 => thread::scope(|scope| drop(scope.spawn(|| workload.allocate(size)))),
            14..=23 => workload.free(input.below(256)),
            24 => workload.reserve(size),
            25 => workload.plain.clear(),
            26 => workload.set_limit(largest - size),
            27 if input.one_in(4) => {
                workload.pool.trim();
                assert_eq!(workload.pool.snapshot().warm, 0);
            }
            _ => workload.audit(),
        }
    }
    while !workload.pages.is_empty() {
        workload.free(0);
    }
    workload.audit();
}

impl Workload {
    fn used(&self) -> usize {
        let pages = self.pages.values().map(|stamped| stamped.page.capacity());
        self.plain.size() + pages.sum::<usize>()
    }

    fn allocate(&mut self, size: usize) {
        let rounded = size.next_multiple_of(self.granule);
        let fits = self.used() + rounded <= self.limit;
        let page = match self.account.try_allocate_page(size) {
            Ok(page) if fits => page,
            Err(Error::OutOfMemory(_)) if !fits => return,
            other => panic!(
                "{other:?} for {size} bytes, with {} of {} used",
                self.used(),
                self.limit
            ),
        };
        let start = page.as_ptr().addr();
        assert_eq!((page.len(), page.capacity()), (0, rounded));
        assert_eq!(start % PAGE_ALIGNMENT, 0);
        if let Some((other, below)) = self.pages.range(..start + rounded).next_back() {
            assert!(other + below.page.capacity() <= start, "pages overlap");
        }
        self.allocations += 1;
        self.pages
            .insert(start, Stamped::new(page, self.allocations));
    }

    fn free(&mut self, position: usize) {
        let start = self
            .pages
            .keys()
            .copied()
            .cycle()
            .nth(position % self.pages.len().max(1));
        if let Some(stamped) = start.and_then(|start| self.pages.remove(&start)) {
            stamped.free();
        }
    }

    fn reserve(&mut self, size: usize) {
        let fits = self.used() + size <= self.limit;
        assert_eq!(self.plain.try_grow(size).is_ok(), fits);
    }

    /// Makes room first: what is freed while the pool is over its limit may stay warm.
    fn set_limit(&mut self, limit: usize) {
        self.plain.truncate(limit);
        while self.used() > limit {
            self.free(0);
        }
        assert_eq!(self.pool.set_limit(limit).unwrap(), 0);
        self.limit = limit;
    }

    fn audit(&self) {
        let snapshot = self.pool.snapshot();
        assert_eq!(snapshot.execution, self.used());
        assert!(
            snapshot.execution + snapshot.warm <= self.limit,
            "{snapshot:?}"
        );
    }
}
