//! The levels that use the disk.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;

use pagepool::storage::Level::{DiskOnly, MemoryAndDisk, MemoryOnly};
use pagepool::storage::{BlockStore, Stored};
use pagepool::{DiskError, Error};

use crate::common::*;
use crate::rig::*;

#[test]
fn an_evicted_block_comes_back_on_a_read_and_is_written_only_once() {
    with_store(100, |rig| {
        rig.put(1, 100, MemoryAndDisk);
        assert_eq!(rig.space.used(), 0);
        rig.put(2, 100, MemoryAndDisk);
        assert!(rig.store.contains(&1) && rig.store.pin(&1).is_none());
        for key in [1, 2, 1, 1] {
            rig.assert_reads(key, 100);
        }
        assert_eq!(rig.evicted(), [1, 2, 1, 2]);
        assert_eq!(rig.disk.transfers(), (2, 3));
    });
}

#[test]
fn a_block_that_does_not_fit_goes_to_disk_and_can_be_streamed() {
    with_store(1000, |rig| {
        let sort = rig.pool.task("sort").reserve(900).unwrap();
        let stored = rig.store.put(1, &content(1, 500), MemoryAndDisk);
        assert!(matches!(stored, Ok(Stored::Disk)));
        assert!(out_of_memory(rig.store.get(&1)).is_retryable());
        assert_eq!(read_files(&rig.store.files(&1).unwrap()), content(1, 500));
        drop(sort);
        rig.assert_reads(1, 500);
    });
}

#[test]
fn a_disk_only_block_is_in_memory_once_and_only_while_it_is_pinned() {
    with_store(1000, |rig| {
        rig.put(1, 300, DiskOnly);
        assert_eq!(rig.pool.used(), 0);
        let [first, second] = [1, 1].map(|key| rig.store.get(&key).unwrap().unwrap());
        drop(first);
        assert_eq!((rig.pool.used(), &second[..]), (300, &content(1, 300)[..]));
        drop(second);
        assert_eq!(rig.pool.used(), 0);
    });
}

#[test]
fn a_failed_write_loses_nothing_and_blocks_that_need_none_go_instead() {
    with_store(400, |rig| {
        (1..=3).for_each(|key| rig.put(key, 100, MemoryAndDisk));
        rig.put(4, 100, MemoryOnly);
        rig.disk.broken.store(true, SeqCst);
        let task = rig.pool.task("sort");
        let _first = task.reserve(100).unwrap();
        assert_eq!((rig.evicted(), rig.disk.transfers().0), (vec![4], 1));

        let error = task.reserve(100).unwrap_err();
        let full =
            matches!(error.root_cause(), Error::Disk(e) if matches!(**e, DiskError::Full { .. }));
        assert!(full, "{error}");
        let error = rig.store.put(1, &[0; 200], MemoryAndDisk).unwrap_err();
        assert!(matches!(error, Error::Disk(_)), "{error}");
        (1..=3).for_each(|key| rig.assert_reads(key, 100));

        rig.disk.broken.store(false, SeqCst);
        let _second = task.reserve(100).unwrap();
        assert_eq!(rig.evicted(), [1]);
    });
}

#[test]
fn a_failed_read_leaves_nothing_charged_and_can_be_tried_again() {
    with_store(1000, |rig| {
        rig.put(1, 100, DiskOnly);
        rig.disk.broken.store(true, SeqCst);
        assert!(matches!(rig.store.get(&1), Err(Error::Disk(_))));
        assert_eq!(rig.pool.used(), 0);
        rig.disk.broken.store(false, SeqCst);
        rig.assert_reads(1, 100);
    });
}

/// Runs `meanwhile` while the first transfer of `slow` is stalled.
fn while_stalled<S: Send, M>(
    rig: &Rig,
    slow: impl FnOnce() -> S + Send,
    meanwhile: impl FnOnce() -> M,
) -> (S, M) {
    let barrier = rig.disk.stall_next();
    thread::scope(|scope| {
        let slow = scope.spawn(slow);
        barrier.wait();
        let result = meanwhile();
        barrier.wait();
        (slow.join().unwrap(), result)
    })
}

#[test]
fn a_block_that_is_pinned_while_it_is_written_stays_and_the_next_goes() {
    with_store(200, |rig| {
        (1..=2).for_each(|key| rig.put(key, 100, MemoryAndDisk));
        let evict = || rig.pool.task("sort").reserve(100).unwrap();
        let (_sort, pin) = while_stalled(rig, evict, || {
            assert_balanced(&rig.pool);
            rig.store.pin(&1).unwrap()
        });
        assert_eq!((rig.evicted(), &pin[..]), (vec![2], &content(1, 100)[..]));
    });
}

#[test]
fn a_block_that_is_replaced_while_it_is_written_does_not_come_back() {
    with_store(200, |rig| {
        rig.put(1, 200, MemoryAndDisk);
        let evict = || rig.pool.task("sort").reserve(100).unwrap();
        while_stalled(rig, evict, || rig.put(1, 0, MemoryOnly))
            .0
            .clear();
        assert_eq!((rig.space.used(), rig.pool.used()), (0, 0));
        rig.assert_reads(1, 0);
    });
}

#[test]
fn a_block_that_is_removed_while_it_is_read_reaches_its_reader_and_does_not_come_back() {
    with_store(200, |rig| {
        rig.put(1, 100, DiskOnly);
        let read = || rig.store.get(&1).unwrap().unwrap();
        let (block, removed) = while_stalled(rig, read, || rig.store.remove(&1));
        assert_eq!(block[..], content(1, 100));
        assert!(removed && rig.store.is_empty());
    });
}

#[test]
fn readers_of_one_block_share_one_read_and_one_copy() {
    with_store(100, |rig| {
        rig.put(1, 100, DiskOnly);
        let read = || rig.store.get(&1).unwrap().unwrap();
        thread::scope(|scope| {
            let (first, others) = while_stalled(rig, read, || [(); 4].map(|()| scope.spawn(read)));
            for other in others {
                assert_eq!(other.join().unwrap().as_ptr(), first.as_ptr());
            }
        });
        assert_eq!(rig.disk.transfers(), (1, 1));
    });
}

#[test]
fn a_hook_may_read_the_very_block_whose_load_set_it_off() {
    with_store(300, |rig| {
        let handle = Arc::new(Mutex::new(None::<BlockStore<u32>>));
        let for_hook = handle.clone();
        let store = BlockStore::builder("nested")
            .spill_space(&rig.space)
            .on_evict(move |_| {
                let store = for_hook.lock().unwrap().take().unwrap();
                assert_eq!(store.get(&1).unwrap().unwrap()[..], [1; 100]);
            })
            .build(&rig.pool);
        *handle.lock().unwrap() = Some(store.clone());
        store.put(1, &[1; 100], DiskOnly).unwrap();
        store.put(2, &[2; 300], MemoryOnly).unwrap();
        assert_eq!(store.get(&1).unwrap().unwrap()[..], [1; 100]);
        assert!(handle.lock().unwrap().is_none());
    });
}
