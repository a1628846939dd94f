//! What is written to a spill file comes back, or the reason why not.

mod common;

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use common::{KIB, MIB};
use pagepool::alloc::{Heap, Mmap};
use pagepool::spill::{Compression, SpillBuffer, SpillSpace, Transfer};
use pagepool::{DiskError, Error, MemoryPool, TaskMemoryManager};

fn task() -> TaskMemoryManager {
    MemoryPool::builder()
        .limit(256 * MIB)
        .build()
        .unwrap()
        .task("spill")
}

fn buffer(task: &TaskMemoryManager, size: usize) -> SpillBuffer {
    SpillBuffer::new(task.allocate_page(size).unwrap())
}

/// Stretches that compress, and stretches that do not.
fn data(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![7; len];
    bytes
        .chunks_mut(20_000)
        .step_by(2)
        .for_each(|stretch| rng.fill(stretch));
    bytes
}

#[track_caller]
fn disk_error(error: impl Into<Error>) -> DiskError {
    match error.into() {
        Error::Disk(error) => *error,
        other => panic!("expected a disk error, got {other:?}"),
    }
}

#[test]
fn any_range_of_any_mix_of_writes_reads_back() {
    for seed in 0..24 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let pool = MemoryPool::builder().limit(256 * MIB);
        let pool = if seed % 4 == 0 {
            pool.allocator(Heap)
        } else {
            pool.allocator(Mmap::new())
        };
        let task = pool.build().unwrap().task("spill");
        let (compression, scale) = if seed % 3 == 0 {
            (Compression::Lz4, 8)
        } else {
            (Compression::None, 1)
        };
        let space = SpillSpace::builder()
            .compression(compression)
            .direct_io(seed % 5 != 0)
            .build()
            .unwrap();
        let sizes = [64 * KIB, 100_000, 256 * KIB, MIB];
        let mut workspace = buffer(&task, rng.choice(sizes).unwrap());
        let whole = workspace.len();

        let mut writer = space.writer(&mut workspace).unwrap();
        let mut written = Vec::new();
        for _ in 0..rng.usize(..6) {
            let lens = [
                0,
                1,
                4096,
                rng.usize(..70_000),
                512 * KIB,
                rng.usize(..MIB),
                4 * MIB + 5,
            ];
            let parts = [0; 2]
                .map(|_| rng.choice(lens).unwrap() / scale)
                .map(|len| data(&mut rng, len));
            if rng.bool() {
                parts
                    .iter()
                    .for_each(|part| writer.write_all(part).unwrap());
            } else {
                let pages = parts.each_ref().map(|part| {
                    let mut page = task.allocate_page(part.len() + 1).unwrap();
                    page.append(part).unwrap();
                    page
                });
                writer.write_pages(&pages).unwrap();
            }
            written.extend_from_slice(&parts.concat());
            assert_eq!(writer.position(), written.len() as u64);
        }
        let file = writer.finish().unwrap();
        assert_eq!((workspace.len(), space.used()), (whole, file.disk_size()));

        let start = rng.usize(..=written.len());
        for range in [
            0..written.len(),
            start..rng.usize(start..=written.len()),
            start..start,
        ] {
            let workspace = buffer(&task, rng.choice(sizes).unwrap());
            let mut reader = file
                .range_reader(range.start as u64..range.end as u64, workspace)
                .unwrap();
            let mut read = Vec::new();
            reader.read_to_end(&mut read).unwrap();
            assert!(read == written[range.clone()], "seed {seed}, {range:?}");
            assert_eq!(reader.position(), range.end as u64);
        }
        drop(file);
        assert_eq!(space.used(), 0);
    }
}

#[test]
fn files_that_grow_side_by_side_in_one_descriptor_keep_their_bytes() {
    let (task, space) = (
        task(),
        SpillSpace::builder().max_descriptors(1).build().unwrap(),
    );
    let mut rng = fastrand::Rng::with_seed(1);
    let contents = [0; 3].map(|_| data(&mut rng, 9 * MIB));
    let mut writers = [0; 3].map(|_| space.writer(buffer(&task, 700 * KIB)).unwrap());
    for start in (0..9 * MIB).step_by(MIB) {
        for (writer, bytes) in writers.iter_mut().zip(&contents) {
            writer.write_all(&bytes[start..][..MIB]).unwrap();
        }
    }
    let [first, second, third] = writers.map(|writer| writer.finish().unwrap());
    drop(second);
    let second = space.write_file(&contents[1]).unwrap();
    for (file, bytes) in [first, second, third].iter().zip(&contents) {
        let mut page = task.allocate_page(9 * MIB).unwrap();
        file.copy_to(&mut page).unwrap();
        assert!(page[..] == bytes[..]);
    }
}

#[test]
fn compression_saves_disk_space_and_never_costs_any() {
    let space = SpillSpace::builder()
        .compression(Compression::Lz4)
        .build()
        .unwrap();
    assert!(space.write_file(&vec![1; MIB]).unwrap().disk_size() <= 16 * KIB as u64);
    let mut noise = vec![0; 256 * KIB];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    assert_eq!(
        space.write_file(&noise).unwrap().disk_size(),
        noise.len() as u64
    );
}

#[test]
fn damaged_bytes_are_never_shown_and_a_read_can_be_tried_again() {
    for compression in [Compression::None, Compression::Lz4] {
        let damage = Arc::new(AtomicBool::new(false));
        let armed = damage.clone();
        let hook = move |transfer: Transfer<'_>| {
            if let Transfer::Read(bytes) = transfer
                && armed.swap(false, SeqCst)
            {
                bytes[0] ^= 1;
            }
            Ok(())
        };
        let space = SpillSpace::builder()
            .compression(compression)
            .fault_hook(hook)
            .build()
            .unwrap();
        let written = data(&mut fastrand::Rng::with_seed(1), 2 * MIB);
        let file = space.write_file(&written).unwrap();

        let mut reader = file.reader(buffer(&task(), 256 * KIB)).unwrap();
        reader.fill_buf().unwrap();
        damage.store(true, SeqCst);
        let mut read = Vec::new();
        let error = disk_error(reader.read_to_end(&mut read).unwrap_err());
        assert!(matches!(error, DiskError::Damaged { .. }), "{error}");
        assert!(written.starts_with(&read));
        reader.read_to_end(&mut read).unwrap();
        assert!(read == written);
    }
}

#[test]
fn a_writer_that_has_failed_cannot_be_finished() {
    let space = SpillSpace::builder()
        .fault_hook(|_| Err(io::Error::other("bad sector")))
        .build()
        .unwrap();
    let mut workspace = buffer(&task(), 256 * KIB);
    let mut writer = space.writer(&mut workspace).unwrap();
    let error = disk_error(writer.write_all(&vec![0; MIB]).unwrap_err());
    assert!(matches!(error, DiskError::Write { .. }) && error.to_string().contains("bad sector"));
    assert!(matches!(
        disk_error(writer.write_all(b"x").unwrap_err()),
        DiskError::Abandoned
    ));
    assert!(matches!(
        disk_error(writer.finish().unwrap_err()),
        DiskError::Abandoned
    ));
    assert_eq!((workspace.len(), space.used()), (256 * KIB, 0));
}

#[test]
fn bad_arguments_name_their_cause() {
    let (task, space) = (task(), SpillSpace::new().unwrap());
    let small = buffer(&task, 64 * KIB).split(100);
    let error = disk_error(space.writer(small).unwrap_err());
    assert!(matches!(error, DiskError::BufferTooSmall { size: 100, .. }));

    let file = space.write_file(&[1; 10]).unwrap();
    let error = disk_error(
        file.range_reader(5..11, buffer(&task, 64 * KIB))
            .unwrap_err(),
    );
    assert!(matches!(error, DiskError::OutOfRange { len: 10, .. }));
    let mut full = task.allocate_page(1).unwrap().zeroed();
    assert!(matches!(
        file.copy_to(&mut full),
        Err(Error::PageFull { size: 10, .. })
    ));

    let error = disk_error(
        SpillSpace::builder()
            .max_descriptors(0)
            .build()
            .unwrap_err(),
    );
    assert!(matches!(
        error,
        DiskError::TooFewDescriptors {
            budget: 0,
            directories: 1
        }
    ));
}
