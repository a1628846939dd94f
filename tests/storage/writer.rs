//! Blocks of unknown size.

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;

use pagepool::storage::Level::{DiskOnly, MemoryAndDisk, MemoryOnly};
use pagepool::storage::{BlockWriter, Stored};
use pagepool::{Error, MemoryPool, Rejected};

use crate::common::*;
use crate::rig::*;

fn handed_back(writer: &BlockWriter<u32>) -> Vec<u8> {
    [&read_files(writer.files()), writer.buffered()].concat()
}

#[test]
fn a_block_appears_when_it_is_finished_and_is_then_charged_exactly_and_evictable() {
    with_store(MIB, |rig| {
        let mut writer = rig.store.writer(1, MemoryOnly).unwrap();
        for record in content(1, 100_000).chunks(77) {
            writer.write_all(record).unwrap();
        }
        assert!(!rig.store.contains(&1) && (100_000..150_000).contains(&rig.pool.used()));
        assert_eq!(rig.pool.reclaim(MIB).unwrap(), 0);
        assert!(matches!(writer.finish(), Ok(Stored::Memory(_))));
        rig.assert_reads(1, 100_000);
        assert_eq!(rig.pool.reclaim(MIB).unwrap(), 100_000);
    });
}

#[test]
fn a_finished_block_moves_into_a_page_that_tasks_can_reuse_if_there_is_room_for_both() {
    with_store_on(MemoryPool::builder().limit(8 * MIB), |rig| {
        for (len, warm) in [(5 * MIB, 0), (MIB, MIB)] {
            let mut writer = rig.store.writer(1, MemoryOnly).unwrap();
            writer.append(&content(1, len)).unwrap();
            writer.finish().unwrap();
            rig.assert_reads(1, len);
            assert!(rig.pool.used() == len && rig.store.remove(&1));
            assert_eq!(rig.pool.snapshot().warm.min(MIB), warm);
        }
    });
}

#[test]
fn it_evicts_only_for_what_it_needs_and_never_its_own_group() {
    with_store(400, |rig| {
        rig.put(1, 100, group(7));
        (2..=4).for_each(|key| rig.put(key, 100, MemoryOnly));
        let mut writer = rig.store.writer(5, group(7)).unwrap();
        for _ in 0..4 {
            writer.append(&[0; 50]).unwrap();
        }
        assert_eq!(rig.evicted(), [2, 3]);
    });
}

#[test]
fn what_does_not_fit_in_memory_is_handed_back_and_can_go_on_later() {
    with_store(1000, |rig| {
        let (sort, bytes) = (rig.pool.task("sort").reserve(500).unwrap(), content(1, 900));
        let mut writer = rig.store.writer(1, MemoryOnly).unwrap();
        writer.append(&bytes[..400]).unwrap();
        out_of_memory(writer.append(&bytes[400..]));
        assert_eq!(writer.buffered(), &bytes[..400]);
        drop(sort);
        writer.append(&bytes[400..]).unwrap();
        writer.finish().unwrap();
        rig.assert_reads(1, 900);
    });
}

#[test]
fn what_outgrows_memory_goes_to_disk_and_gives_its_memory_back() {
    with_store(3 * MIB, |rig| {
        let bytes = content(1, 5 * MIB + 1);
        let mut writer = rig.store.writer(1, MemoryAndDisk).unwrap();
        for record in bytes.chunks(100_000) {
            writer.append(record).unwrap();
        }
        assert_eq!((rig.pool.used(), writer.len()), (MIB, bytes.len() as u64));
        assert!(matches!(writer.finish(), Ok(Stored::Disk)));
        assert_eq!(rig.pool.used(), 0);
        rig.pool.set_limit(6 * MIB).unwrap();
        rig.assert_reads(1, bytes.len());
    });
}

#[test]
fn a_pool_with_nothing_free_still_lets_a_block_reach_the_disk_in_few_files() {
    with_store(1000, |rig| {
        let _sort = rig.pool.task("sort").reserve(1000).unwrap();
        for level in [MemoryAndDisk, DiskOnly] {
            let bytes = content(1, 200 * KIB);
            let mut writer = rig.store.writer(1, level).unwrap();
            for record in bytes.chunks(100) {
                writer.append(record).unwrap();
            }
            writer.finish().unwrap();
            let files = rig.store.files(&1).unwrap();
            assert!(files.len() == 4 && read_files(&files) == bytes);
        }
    });
}

#[test]
fn a_disk_that_fails_halfway_or_at_the_end_loses_nothing() {
    with_store(1000, |rig| {
        let bytes = content(1, 300 * KIB);
        let mut writer = rig.store.writer(1, MemoryAndDisk).unwrap();
        writer.append(&bytes[..100 * KIB]).unwrap();
        rig.disk.broken.store(true, SeqCst);
        let taken = 100 * KIB + writer.write(&bytes[100 * KIB..]).unwrap();
        assert!(matches!(
            writer.append(&bytes[taken..]),
            Err(Error::Disk(_))
        ));
        rig.disk.broken.store(false, SeqCst);
        assert!(handed_back(&writer) == bytes[..taken]);

        writer.append(&bytes[taken..]).unwrap();
        rig.disk.broken.store(true, SeqCst);
        let Rejected { error, value } = writer.finish().unwrap_err();
        rig.disk.broken.store(false, SeqCst);
        assert!(matches!(error, Error::Disk(_)) && handed_back(&value) == bytes);

        value.finish().unwrap();
        assert!(read_files(&rig.store.files(&1).unwrap()) == bytes);
    });
}

#[test]
fn a_dropped_writer_leaves_nothing_and_an_empty_one_makes_an_empty_block() {
    with_store(1000, |rig| {
        let mut writer = rig.store.writer(1, MemoryAndDisk).unwrap();
        writer.append(&content(1, 100 * KIB)).unwrap();
        drop(writer);
        assert_eq!(
            (rig.pool.used(), rig.space.used(), rig.store.len()),
            (0, 0, 0)
        );
        for level in [MemoryOnly, MemoryAndDisk, DiskOnly] {
            rig.store.writer(1, level).unwrap().finish().unwrap();
            rig.assert_reads(1, 0);
        }
    });
}
