//! The block store's cost per operation, at a thousand blocks and at a million.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use pagepool::MemoryPool;
use pagepool::spill::SpillSpace;
use pagepool::storage::{BlockOptions, BlockStore, Level};

const BLOCK: [u8; 64] = [7; 64];
const COUNTS: [u64; 2] = [1000, 1_000_000];
const MIB: usize = 1 << 20;

fn pool(limit: usize) -> MemoryPool {
    MemoryPool::builder().limit(limit).build().unwrap()
}

/// A store that `count` blocks fill, with keys from 0.
fn full_store(count: u64, group: impl Fn(u64) -> u64) -> BlockStore<u64> {
    let store = BlockStore::new(&pool(count as usize * BLOCK.len()), "blocks");
    for key in 0..count {
        put(&store, key, group(key));
    }
    store
}

fn put(store: &BlockStore<u64>, key: u64, group: u64) {
    let options = BlockOptions::new().group(group);
    store.put(key, &BLOCK, options).unwrap();
}

fn operations(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("storage");
    for count in COUNTS {
        let id = |name| BenchmarkId::new(name, count);
        let mut rng = fastrand::Rng::with_seed(1);
        let (store, mut keys) = (full_store(count, |key| key % 16), count..);
        benches.bench_function(id("get"), |bencher| {
            bencher.iter(|| store.get(&rng.u64(..count)).unwrap().unwrap()[0]);
        });
        benches.bench_function(id("remove_and_put"), |bencher| {
            bencher.iter(|| {
                let key = rng.u64(..count);
                store.remove(&key);
                put(&store, key, key % 16);
            });
        });
        benches.bench_function(id("put_evicting"), |bencher| {
            bencher.iter(|| keys.next().map(|key| put(&store, key, key % 16)));
        });
        drop(store);

        // The worst case for a list: every older block is pinned or of the incoming group.
        let store = full_store(count, |key| key % 2);
        let odd_keys = (1..count - 1).step_by(2);
        let _pins: Vec<_> = odd_keys.map(|key| store.pin(&key).unwrap()).collect();
        benches.bench_function(id("put_past_pinned_and_spared"), |bencher| {
            bencher.iter(|| {
                put(&store, count, 0);
                store.remove(&count);
                put(&store, count - 1, 1);
            });
        });
    }
}

fn large_blocks(criterion: &mut Criterion) {
    let mut benches = criterion.benchmark_group("storage_16_mib");
    let bytes = vec![7; 16 * MIB];
    benches.throughput(Throughput::Bytes(bytes.len() as u64));
    benches.sample_size(20);
    let store = BlockStore::builder("blocks")
        .spill_space(&SpillSpace::new().unwrap())
        .build(&pool(64 * MIB));
    benches.bench_function("put", |bencher| {
        bencher.iter(|| store.put(0, &bytes, Level::MemoryOnly).unwrap());
    });
    benches.bench_function("unroll_100_byte_records", |bencher| {
        bencher.iter(|| {
            let mut writer = store.writer(0, Level::MemoryOnly).unwrap();
            for record in bytes.chunks(100) {
                writer.append(black_box(record)).unwrap();
            }
            writer.finish().unwrap()
        });
    });
    benches.bench_function("to_disk_and_back", |bencher| {
        bencher.iter(|| {
            store.put(0, &bytes, Level::DiskOnly).unwrap();
            store.get(&0).unwrap().unwrap()
        });
    });
}

criterion_group!(benches, operations, large_blocks);
criterion_main!(benches);
