//! Writing and reading spill files, with checksums, through each interface.

use std::io::{BufRead, Write};

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use pagepool::MemoryPool;
use pagepool::spill::{Compression, SpillBuffer, SpillSpace};

const PAGE: usize = 4 << 20;
const PAGES: usize = 32;

fn spill(criterion: &mut Criterion) {
    let task = MemoryPool::builder()
        .limit(1 << 30)
        .build()
        .unwrap()
        .task("bench");
    let mut rng = fastrand::Rng::with_seed(1);
    let pages = [0; PAGES].map(|_| {
        let mut page = task.allocate_page(PAGE).unwrap().zeroed();
        // Half of each record is noise, so LZ4 about halves it.
        page.chunks_mut(64)
            .step_by(2)
            .for_each(|half| rng.fill(half));
        page
    });

    for (compression, size) in [
        (Compression::None, 4 << 20),
        (Compression::None, 256 << 10),
        (Compression::Lz4, 4 << 20),
    ] {
        let space = SpillSpace::builder()
            .compression(compression)
            .build()
            .unwrap();
        let mut buffer = SpillBuffer::new(task.allocate_page(size).unwrap());
        let mut group =
            criterion.benchmark_group(format!("spill/{compression:?}/{} KiB buffer", size >> 10));
        group
            .sample_size(10)
            .throughput(Throughput::Bytes((PAGES * PAGE) as u64));

        group.bench_function("write records", |b| {
            b.iter(|| {
                let mut writer = space.writer(&mut buffer).unwrap();
                let mut records = pages.iter().flat_map(|page| page.chunks(100));
                records
                    .try_for_each(|record| writer.write_all(record))
                    .unwrap();
                writer.finish().unwrap()
            });
        });
        let mut write_pages = || {
            let mut writer = space.writer(&mut buffer).unwrap();
            writer.write_pages(&pages).unwrap();
            writer.finish().unwrap()
        };
        group.bench_function("write pages", |b| b.iter(&mut write_pages));
        let file = write_pages();
        group.bench_function("read", |b| {
            b.iter(|| {
                let mut reader = file.reader(&mut buffer).unwrap();
                while let len @ 1.. = reader.fill_buf().unwrap().len() {
                    reader.consume(len);
                }
            });
        });
    }
}

criterion_group!(benches, spill);
criterion_main!(benches);
