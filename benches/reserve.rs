//! Reserving and releasing through each interface, and how that scales with the number of tasks.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use pagepool::{MemoryPool, Policy, Reservation, Result, Spill, SpillRequest};

#[path = "common/ready.rs"]
mod ready;
use ready::ready;

const STEP: usize = 4 << 10;
const LIMIT: usize = 64 << 30;
const POLICIES: [Policy; 2] = [Policy::Cooperative, Policy::Spark];

fn pool(policy: Policy) -> MemoryPool {
    let builder = MemoryPool::builder().limit(LIMIT).policy(policy);
    builder.build().unwrap()
}

struct Buffers(Reservation);

impl Spill for Buffers {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        self.0.clear();
        Ok(())
    }
}

/// One operation is a request for 4 KiB and its release.
fn interfaces(criterion: &mut Criterion) {
    for policy in POLICIES {
        let mut group = criterion.benchmark_group(format!("reserve/{policy:?}"));
        let (task, step) = (pool(policy).task("bench"), black_box(STEP));
        let mut held = task.reserve(step).unwrap();
        group.bench_function("grow", |b| {
            b.iter(|| held.grow(step).and_then(|got| held.shrink(got)).unwrap());
        });
        group.bench_function("try_grow", |b| {
            b.iter(|| {
                held.try_grow(step)
                    .and_then(|got| held.shrink(got))
                    .unwrap()
            });
        });
        group.bench_function("grow_async", |b| {
            b.iter(|| {
                let got = ready(held.grow_async(step)).unwrap();
                held.shrink(got).unwrap();
            });
        });
        group.bench_function("reserve", |b| b.iter(|| task.reserve(step).unwrap()));
        group.bench_function("try_reserve", |b| {
            b.iter(|| task.try_reserve(step).unwrap());
        });
        group.bench_function("reserve_async", |b| {
            b.iter(|| ready(task.reserve_async(step)).unwrap());
        });
        group.bench_function("refused", |b| {
            b.iter(|| task.try_reserve(LIMIT).unwrap_err());
        });

        let mut consumer =
            task.consumer_with("buffers", |account| Buffers(account.reserve(step).unwrap()));
        group.bench_function("lock", |b| b.iter(|| drop(consumer.lock().unwrap())));
        group.bench_function("lock_async", |b| {
            b.iter(|| drop(ready(consumer.lock_async()).unwrap()));
        });
        let mut guard = consumer.lock().unwrap();
        group.bench_function("guard", |b| b.iter(|| guard.reserve(step).unwrap()));
        group.bench_function("guard_async", |b| {
            b.iter(|| ready(guard.reserve_async(step)).unwrap());
        });
    }
}

/// Only a snapshot should slow down as tasks are added, and in proportion.
fn scaling(criterion: &mut Criterion) {
    for policy in POLICIES {
        let mut group = criterion.benchmark_group(format!("tasks/{policy:?}"));
        for tasks in [100, 1_000, 10_000] {
            let pool = pool(policy);
            let others = (0..tasks).map(|_| pool.task("other").reserve(STEP).unwrap());
            let _others: Vec<_> = others.collect();
            let (task, id) = (pool.task("bench"), |name| BenchmarkId::new(name, tasks));
            group.bench_function(id("from_zero"), |b| {
                b.iter(|| task.reserve(STEP).unwrap());
            });
            group.bench_function(id("refused"), |b| {
                b.iter(|| task.try_reserve(LIMIT).unwrap_err());
            });
            group.bench_function(id("lifetime"), |b| {
                b.iter(|| {
                    let task = pool.task("short");
                    drop(task.reserve(STEP).unwrap());
                    task.finish()
                });
            });
            group.bench_function(id("snapshot"), |b| b.iter(|| pool.snapshot()));
        }
    }
}

criterion_group!(benches, interfaces, scaling);
criterion_main!(benches);
