//! The async forms.

use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Waker};

use pagepool::Policy;
use pagepool::storage::Level::{DiskOnly, MemoryAndDisk, MemoryOnly};
use pagepool::storage::Stored;

use crate::common::*;
use crate::rig::*;

type Job = Box<dyn FnOnce() + Send>;

/// Nothing that is offloaded runs until the test runs it.
fn with_jobs(limit: usize, test: impl FnOnce(&Rig, &dyn Fn() -> Job) + Send + 'static) {
    let (sender, jobs) = mpsc::channel();
    let pool = builder(Policy::Cooperative, limit).offload(move |job| sender.send(job).unwrap());
    with_store_on(pool, move |rig| test(rig, &|| jobs.try_recv().unwrap()));
}

/// Polls `future` once, and drops it.
fn abandon(future: impl Future + Send) {
    let context = &mut Context::from_waker(Waker::noop());
    assert!(pin!(future).poll(context).is_pending());
}

#[test]
fn the_async_forms_store_and_read_at_every_level_and_no_poll_uses_the_disk() {
    with_jobs(200 * KIB, |rig, next_job| {
        let work = async {
            let store = &rig.store;
            for (key, level) in (1..).zip([MemoryAndDisk, MemoryAndDisk, DiskOnly]) {
                let stored = store.put_async(key, content(key, 150 * KIB), level).await;
                assert_eq!(matches!(stored.unwrap(), Stored::Disk), level == DiskOnly);
            }
            out_of_memory(store.put_async(9, vec![0; MIB], MemoryOnly).await);
            assert!(store.get_async(&9).await.unwrap().is_none());

            let mut writer = store.writer(4, MemoryAndDisk).unwrap();
            for record in content(4, 300 * KIB).chunks(7000) {
                writer.append_async(record).await.unwrap();
            }
            assert!(matches!(writer.finish_async().await, Ok(Stored::Disk)));
            for key in 1..=3 {
                let block = store.get_async(&key).await.unwrap().unwrap();
                assert!(block[..] == content(key, 150 * KIB));
            }
        };
        let mut work = pin!(sendable(work));
        loop {
            let before = rig.disk.transfers();
            let poll = work.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            assert_eq!(rig.disk.transfers(), before, "a poll used the disk");
            if poll.is_ready() {
                break;
            }
            next_job()();
        }
        assert!(read_files(&rig.store.files(&4).unwrap()) == content(4, 300 * KIB));
    });
}

fn sendable<F: Future + Send>(future: F) -> F {
    future
}

#[test]
fn a_dropped_put_stores_nothing() {
    with_jobs(100, |rig, next_job| {
        rig.put(1, 100, MemoryAndDisk);
        for level in [MemoryOnly, DiskOnly] {
            abandon(rig.store.put_async(2, [0; 100], level));
            next_job()();
        }
        assert_eq!((rig.store.len(), rig.pool.used()), (1, 0));
        rig.assert_reads(1, 100);
    });
}

#[test]
fn a_dropped_read_leaves_no_pin_and_holds_up_no_other_reader() {
    with_jobs(100, |rig, next_job| {
        rig.put(1, 100, DiskOnly);
        abandon(rig.store.get_async(&1));
        rig.assert_reads(1, 100);
        next_job()();
        assert_eq!(rig.pool.used(), 0);
    });
}

#[test]
fn a_dropped_append_keeps_what_it_had_taken() {
    with_jobs(100, |rig, next_job| {
        let bytes = content(1, 200 * KIB);
        let mut writer = rig.store.writer(1, DiskOnly).unwrap();
        abandon(writer.append_async(&bytes));
        writer.append(&bytes[writer.len() as usize..]).unwrap();
        next_job()();
        writer.finish().unwrap();
        assert!(read_files(&rig.store.files(&1).unwrap()) == bytes);
    });
}
