//! What charging a collection costs, beside the same collection on the global allocator.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use pagepool::MemoryPool;
use pagepool::collections::Charged;
use pagepool::collections::allocator_api2::alloc::{Allocator, Global};
use pagepool::collections::allocator_api2::vec::Vec;

const ITEMS: u64 = 100_000;

fn workloads(criterion: &mut Criterion, name: &str, allocator: impl Allocator) {
    // The worst case: nothing but one small allocation and its release.
    criterion.bench_function(&format!("collections/allocate_64_bytes/{name}"), |b| {
        b.iter(|| drop(black_box(Vec::<u8, _>::with_capacity_in(64, &allocator))));
    });
    criterion.bench_function(&format!("collections/push_100k/{name}"), |b| {
        b.iter(|| {
            let mut vec = Vec::new_in(&allocator);
            (0..ITEMS).for_each(|item| vec.push(black_box(item)));
            vec
        });
    });
    criterion.bench_function(&format!("collections/insert_100k/{name}"), |b| {
        b.iter(|| {
            let mut map = HashMap::with_hasher_in(FixedState::default(), &allocator);
            for item in 0..ITEMS {
                map.insert(black_box(item), item);
            }
            map
        });
    });
}

fn allocators(criterion: &mut Criterion) {
    let pool = MemoryPool::builder().limit(1 << 30).build().unwrap();
    let account = pool.task("bench").account("collections");
    workloads(criterion, "global", Global);
    workloads(criterion, "charged", Charged::new(&account));
    workloads(criterion, "strict", Charged::strict(&account));
}

criterion_group!(benches, allocators);
criterion_main!(benches);
