//! Each operator on keys of several shapes, in memory and in a pool a fraction of its data.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use pagepool::operators::{Aggregator, BytesMap, Bytewise, ExternalSorter, PartitionWriter};
use pagepool::spill::SpillSpace;
use pagepool::{MemoryPool, Result, TaskMemoryManager};

/// Records of one length, end to end.
struct Data {
    name: &'static str,
    bytes: Vec<u8>,
    len: usize,
}

fn shapes() -> Vec<Data> {
    let mut rng = fastrand::Rng::with_seed(1);
    // Each record is filler with its key at `at`.
    let shape = |name, count: u64, len, at, key: &mut dyn FnMut(u64) -> u64| {
        let mut bytes = vec![b'x'; count as usize * len];
        for (number, record) in (0..).zip(bytes.chunks_mut(len)) {
            record[at..][..8].copy_from_slice(&key(number).to_be_bytes());
        }
        Data { name, bytes, len }
    };
    vec![
        shape("few", 100, 100, 0, &mut |_| rng.u64(..)),
        shape("random", 500_000, 100, 0, &mut |_| rng.u64(..)),
        shape("tenfold", 5_000_000, 100, 0, &mut |_| rng.u64(..)),
        shape("sorted", 500_000, 100, 0, &mut |number| number),
        shape("reversed", 500_000, 100, 0, &mut |number| !number),
        shape("duplicates", 500_000, 100, 0, &mut |_| rng.u64(..100)),
        shape("shared prefix", 500_000, 100, 80, &mut |_| rng.u64(..)),
        shape("tiny", 2_000_000, 8, 0, &mut |_| rng.u64(..)),
        shape("huge", 200, 256 << 10, 0, &mut |_| rng.u64(..)),
    ]
}

fn sort(task: &TaskMemoryManager, space: &SpillSpace, data: &Data) -> Result<()> {
    let mut sorter = ExternalSorter::new(task, "sort", space, Bytewise);
    sorter.extend(data.bytes.chunks(data.len))?;
    let mut sorted = sorter.finish()?;
    while black_box(sorted.next_record()?).is_some() {}
    Ok(())
}

fn aggregate(task: &TaskMemoryManager, space: &SpillSpace, data: &Data) -> Result<()> {
    let max = |best: &mut [u8], other: &[u8]| best[0] = best[0].max(other[0]);
    let mut aggregator = Aggregator::new(task, "aggregate", space, max);
    aggregator.extend(data.bytes.chunks(data.len).map(|key| (key, [1])))?;
    let mut groups = aggregator.finish()?;
    while black_box(groups.next_group()?).is_some() {}
    Ok(())
}

fn partition(task: &TaskMemoryManager, space: &SpillSpace, data: &Data) -> Result<()> {
    let mut writer = PartitionWriter::new(task, "shuffle", space);
    let mut rng = fastrand::Rng::with_seed(1);
    writer.extend(
        data.bytes
            .chunks(data.len)
            .map(|record| (rng.u32(..200), record)),
    )?;
    let mut records = writer.finish()?;
    while black_box(records.next_record()?).is_some() {}
    Ok(())
}

fn map(task: &TaskMemoryManager, _: &SpillSpace, data: &Data) -> Result<()> {
    let mut map = BytesMap::new(task.account("map"));
    for key in data.bytes.chunks(data.len) {
        map.get_or_insert(key, &[0; 8])?;
    }
    assert!(
        data.bytes
            .chunks(data.len)
            .all(|key| map.get(key).is_some())
    );
    Ok(())
}

fn operators(criterion: &mut Criterion) {
    type Work = fn(&TaskMemoryManager, &SpillSpace, &Data) -> Result<()>;
    const ROOMY: usize = 2 << 30;
    const TIGHT: usize = 16 << 20;
    let (space, shapes) = (SpillSpace::new().unwrap(), shapes());
    let cases: [(&str, Work, &[usize]); 4] = [
        ("sort", sort, &[ROOMY, TIGHT]),
        ("aggregate", aggregate, &[ROOMY, TIGHT]),
        ("partition", partition, &[ROOMY, TIGHT]),
        ("map", map, &[ROOMY]),
    ];
    for (name, work, limits) in cases {
        for &limit in limits {
            let task = MemoryPool::builder()
                .limit(limit)
                .build()
                .unwrap()
                .task("bench");
            let mut group = criterion.benchmark_group(format!("{name}/{} MiB", limit >> 20));
            group.sample_size(10);
            for data in &shapes {
                group.throughput(Throughput::Elements((data.bytes.len() / data.len) as u64));
                group.bench_function(data.name, |b| b.iter(|| work(&task, &space, data).unwrap()));
            }
        }
    }
}

criterion_group!(benches, operators);
criterion_main!(benches);
