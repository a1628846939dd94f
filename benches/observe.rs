//! What watching a pool costs those who use it, and what a snapshot and a diagnosis cost.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use pagepool::MemoryPool;
use pagepool::observe::{Metrics, Timeline};

fn pool() -> MemoryPool {
    MemoryPool::builder().limit(1 << 30).build().unwrap()
}

/// One operation is a request and its release, while `watch`'s result is alive.
fn requests<T>(criterion: &mut Criterion, watcher: &str, watch: impl FnOnce(&MemoryPool) -> T) {
    let pool = pool();
    let (_watching, task) = (watch(&pool), pool.task("bench"));
    let mut held = task.reserve(4 << 10).unwrap();
    criterion.bench_function(&format!("observe/reserve/{watcher}"), |b| {
        b.iter(|| {
            let got = held.grow(black_box(4 << 10)).unwrap();
            held.shrink(got).unwrap();
        });
    });
    criterion.bench_function(&format!("observe/page/{watcher}"), |b| {
        b.iter(|| task.allocate_page(black_box(1 << 20)).unwrap());
    });
}

fn watchers(criterion: &mut Criterion) {
    requests(criterion, "nobody", |_| ());
    requests(criterion, "timeline", Timeline::record);
    requests(criterion, "metrics", |pool| {
        let metrics = Metrics::export(pool, "bench");
        metrics.refresh_every(Duration::from_secs(1)).unwrap()
    });
}

fn a_thousand_consumers(criterion: &mut Criterion) {
    let pool = pool();
    let tasks: Vec<_> = (0..100).map(|_| pool.task("bench")).collect();
    let hold = |index: usize| tasks[index % 100].account("held").reserve(1 << 20).unwrap();
    let _held: Vec<_> = (0..1000).map(hold).collect();
    criterion.bench_function("observe/1000_consumers/snapshot", |b| {
        b.iter(|| pool.snapshot())
    });
    criterion.bench_function("observe/1000_consumers/refusal", |b| {
        b.iter(|| tasks[0].try_reserve(100 << 20).unwrap_err());
    });
}

criterion_group!(benches, watchers, a_thousand_consumers);
criterion_main!(benches);
