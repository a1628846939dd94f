//! Allocating pages through each interface and allocator, and resolving addresses into them.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use pagepool::alloc::{Allocator, Heap, Mmap};
use pagepool::{MemoryPool, PageTable, Result, Spill, SpillRequest, TaskMemoryManager};

#[path = "common/ready.rs"]
mod ready;
use ready::ready;

const SMALL: usize = 64 << 10;

fn task(allocator: impl Allocator) -> TaskMemoryManager {
    let builder = MemoryPool::builder().limit(64 << 30).allocator(allocator);
    builder.build().unwrap().task("bench")
}

fn tasks() -> [(&'static str, TaskMemoryManager); 2] {
    [("mmap", task(Mmap::new())), ("heap", task(Heap))]
}

struct Rows(PageTable);

impl Spill for Rows {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        self.0.clear();
        Ok(())
    }
}

/// One operation allocates a page and frees it, untouched.
fn interfaces(criterion: &mut Criterion) {
    for (allocator, task) in tasks() {
        let mut group = criterion.benchmark_group(format!("page/{allocator}"));
        for size in [SMALL, 1 << 20, 64 << 20] {
            group.bench_function(BenchmarkId::new("allocate", size), |b| {
                b.iter(|| task.allocate_page(size).unwrap());
            });
        }
        group.bench_function("try_allocate", |b| {
            b.iter(|| task.try_allocate_page(SMALL).unwrap());
        });
        group.bench_function("allocate_async", |b| {
            b.iter(|| ready(task.allocate_page_async(SMALL)).unwrap());
        });
        let mut rows = task.consumer("rows", Rows(PageTable::new()));
        let mut rows = rows.lock().unwrap();
        group.bench_function("guard", |b| b.iter(|| rows.allocate_page(SMALL).unwrap()));
        group.bench_function("guard_async", |b| {
            b.iter(|| ready(rows.allocate_page_async(SMALL)).unwrap());
        });
    }
}

/// Numbers many pages and frees them all. The time for each should not depend on how many.
fn tables(criterion: &mut Criterion) {
    for (allocator, task) in tasks() {
        let mut group = criterion.benchmark_group(format!("table/{allocator}"));
        let mut table = PageTable::new();
        for pages in [80, 800, 8_000] {
            group.throughput(Throughput::Elements(pages));
            group.bench_function(BenchmarkId::from_parameter(pages), |b| {
                b.iter(|| {
                    for _ in 0..pages {
                        table.insert(task.allocate_page(SMALL).unwrap()).unwrap();
                    }
                    table.clear();
                });
            });
        }
    }
}

/// Reads at random addresses, in tables that do and do not fit in the processor's cache.
fn addresses(criterion: &mut Criterion) {
    for (allocator, task) in tasks() {
        let mut group = criterion.benchmark_group(format!("address/{allocator}"));
        for (pages, reads) in [(4, 1 << 12), (4096, 1 << 20)] {
            let (mut table, mut random) = (PageTable::new(), fastrand::Rng::with_seed(1));
            let page = || task.allocate_page(SMALL).unwrap().zeroed();
            let firsts: Vec<_> = (0..pages).map(|_| table.insert(page()).unwrap()).collect();
            let addresses: Vec<_> = (0..reads)
                .map(|_| firsts[random.usize(..pages)].with_offset(random.usize(..SMALL / 8) * 8))
                .collect::<Result<_>>()
                .unwrap();
            group.throughput(Throughput::Elements(reads));
            group.bench_function(BenchmarkId::new("read", pages * SMALL), |b| {
                b.iter(|| {
                    let values = black_box(&addresses)
                        .iter()
                        .map(|&at| table.read(at).unwrap());
                    values.fold(0, u64::wrapping_add)
                });
            });
        }
    }
}

criterion_group!(benches, interfaces, tables, addresses);
criterion_main!(benches);
