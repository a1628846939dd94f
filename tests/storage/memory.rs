//! Keys, groups, pins and the order of eviction.

use std::sync::{Arc, OnceLock, Weak};
use std::thread;

use pagepool::storage::Level::{DiskOnly, MemoryAndDisk, MemoryOnly};
use pagepool::storage::{BlockStore, Stored};
use pagepool::{Error, MemoryPool, Policy, Refusal};

use crate::common::*;
use crate::rig::*;

#[test]
fn the_least_recently_used_goes_first_and_only_storing_and_reading_are_uses() {
    with_store(400, |rig| {
        (1..=4).for_each(|key| rig.put(key, 100, MemoryOnly));
        rig.assert_reads(1, 100);
        drop(rig.store.pin(&2).unwrap());
        assert!(rig.store.contains(&3));
        rig.put(5, 400, MemoryOnly);
        assert_eq!(rig.evicted(), [2, 3, 4, 1]);
        assert_eq!(rig.store.len(), 1);
    });
}

#[test]
fn a_block_stays_until_its_last_pin_is_dropped() {
    with_store(200, |rig| {
        let Ok(Stored::Memory(first)) = rig.store.put(1, &content(1, 100), MemoryOnly) else {
            panic!("it fits");
        };
        let second = first.clone();
        assert_eq!(first.as_ptr(), rig.store.pin(&1).unwrap().as_ptr());
        drop(first);
        (2..=3).for_each(|key| rig.put(key, 100, MemoryOnly));
        drop(second);
        rig.put(4, 100, MemoryOnly);
        assert_eq!(rig.evicted(), [2, 1]);
    });
}

#[test]
fn a_block_never_evicts_its_own_group_and_nothing_goes_for_one_that_cannot_fit() {
    with_store(400, |rig| {
        rig.put(1, 100, group(7));
        rig.put(2, 100, MemoryOnly);
        rig.put(3, 100, group(7));
        rig.put(4, 100, group(8));
        let refused = out_of_memory(rig.store.put(5, &[0; 201], group(7)));
        assert_eq!(
            (refused.refusal, rig.store.len()),
            (Refusal::Unavailable, 4)
        );
        rig.put(5, 200, group(7));
        assert_eq!(rig.evicted(), [2, 4]);
    });
}

#[test]
fn a_group_is_spared_only_in_its_own_store() {
    with_store(100, |rig| {
        rig.put(1, 100, group(7));
        let other = BlockStore::new(&rig.pool, "other");
        other.put("name".to_owned(), &[0; 100], group(7)).unwrap();
        assert!(other.contains("name") && rig.store.is_empty());
    });
}

#[test]
fn removal_by_key_or_group_frees_memory_and_disk_and_is_no_eviction() {
    with_store(1000, |rig| {
        rig.put(1, 100, group(7));
        rig.put(2, 100, group(7).level(DiskOnly));
        rig.put(3, 100, group(8));
        rig.put(4, 100, MemoryOnly);
        assert_eq!([7, 7, 9].map(|g| rig.store.remove_group(g)), [2, 0, 0]);
        assert_eq!([4, 4].map(|key| rig.store.remove(&key)), [true, false]);
        assert_eq!((rig.pool.used(), rig.space.used()), (100, 0));
        rig.assert_reads(3, 100);
        assert!(rig.evicted().is_empty());
    });
}

#[test]
fn a_pin_outlives_removal_and_replacement_and_does_not_pin_the_successor() {
    with_store(300, |rig| {
        rig.put(1, 100, group(7));
        let old = rig.store.pin(&1).unwrap();
        rig.put(1, 200, MemoryOnly);
        assert_eq!((rig.pool.used(), rig.store.remove_group(7)), (300, 0));
        let new = rig.store.pin(&1).unwrap();
        assert_eq!(old[..], content(1, 100));
        drop((old.clone(), old));
        out_of_memory(rig.store.put(2, &[0; 101], MemoryOnly));
        assert!(rig.store.remove(&1) && !rig.store.contains(&1));
        assert_eq!((rig.pool.used(), &new[..]), (200, &content(1, 200)[..]));
    });
}

#[test]
fn a_pin_outlives_its_store_and_keeps_only_its_own_block() {
    with_pool(builder(Policy::Cooperative, 1000), |pool| {
        let store = BlockStore::new(pool, "blocks");
        store.put(1, b"kept", MemoryOnly).unwrap();
        store.put(2, b"dropped", MemoryOnly).unwrap();
        let pin = store.pin(&1).unwrap();
        drop(store);
        assert_eq!((pool.used(), &pin.clone()[..]), (4, &b"kept"[..]));
    });
}

#[test]
fn a_refused_replacement_leaves_the_old_block() {
    with_store(100, |rig| {
        rig.put(1, 50, MemoryOnly);
        out_of_memory(rig.store.put(1, &[0; 101], MemoryOnly));
        rig.assert_reads(1, 50);
    });
}

#[test]
fn unpinning_wakes_a_task_that_waits_for_the_memory() {
    with_store(1000, |rig| {
        rig.put(1, 900, MemoryOnly);
        let pin = rig.store.pin(&1).unwrap();
        // With no running task to hope for, the request would be refused at once.
        let _running = rig.pool.task("running").reserve(100).unwrap();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| rig.pool.task("waiter").reserve(500));
            await_waiters(&rig.pool, 1);
            drop(pin);
            waiter.join().unwrap().unwrap().clear();
        });
        assert_eq!(rig.evicted(), [1]);
    });
}

#[test]
fn blocks_of_any_size_come_back_whole_from_mapped_pages() {
    with_store_on(MemoryPool::builder().limit(8 * MIB), |rig| {
        let sizes = [0, 1, 5000, 64 * KIB - 1, 64 * KIB, MIB + 1];
        for level in [MemoryOnly, MemoryAndDisk, DiskOnly] {
            for (key, len) in (0..).zip(sizes) {
                rig.put(key, len, level);
                rig.assert_reads(key, len);
            }
        }
        assert_eq!(rig.pool.used(), 0);
    });
}

#[test]
fn a_block_takes_a_page_unless_rounding_would_add_more_than_an_eighth() {
    with_store_on(MemoryPool::builder().limit(8 * MIB), |rig| {
        let granule = rig.store.memory().blocks().page_granule();
        for (len, charged) in [
            (10, 10),
            (granule + 1, granule + 1),
            (2 * granule - 1, 2 * granule),
        ] {
            rig.put(1, len, MemoryOnly);
            assert_eq!(rig.pool.used(), charged);
        }
    });
}

#[test]
fn a_block_may_be_larger_than_the_largest_page() {
    with_store_on(
        builder(Policy::Cooperative, MIB).largest_page(8 * KIB),
        |rig| {
            for level in [MemoryOnly, DiskOnly] {
                rig.put(1, 100 * KIB, level);
                rig.assert_reads(1, 100 * KIB);
            }
        },
    );
}

#[test]
fn snapshots_count_hits_misses_and_evictions() {
    with_store(100, |rig| {
        rig.put(1, 100, MemoryOnly);
        rig.put(2, 60, MemoryOnly);
        for key in [1, 2, 2] {
            rig.store.get(&key).unwrap();
        }
        let seen = rig.pool.snapshot().caches[0].activity;
        let counts = [seen.hits, seen.misses, seen.evictions, seen.evicted_bytes];
        assert_eq!(counts, [2, 1, 1, 100]);
    });
}

#[test]
fn a_level_that_needs_a_disk_is_an_error_on_a_store_with_none() {
    with_pool(builder(Policy::Cooperative, 1000), |pool| {
        let store = BlockStore::new(pool, "blocks");
        for level in [MemoryAndDisk, DiskOnly] {
            let put = store.put(1, b"fits", level).unwrap_err();
            assert!(put.to_string().contains("no spill space"), "{put}");
            assert!(matches!(store.writer(1, level), Err(Error::Config(_))));
        }
    });
}

#[test]
fn a_hook_that_panics_fails_one_request_and_leaves_the_store_usable() {
    with_pool(builder(Policy::Cooperative, 200), |pool| {
        let store = BlockStore::builder("blocks")
            .on_evict(|&key| assert_ne!(key, 1))
            .build(pool);
        store.put(1, &[0; 100], MemoryOnly).unwrap();
        store.put(2, &[0; 100], MemoryOnly).unwrap();
        let error = store.put(3, &[0; 200], MemoryOnly).unwrap_err();
        assert!(matches!(error.root_cause(), Error::Poisoned(_)), "{error}");
        store.put(3, &[0; 200], MemoryOnly).unwrap();
    });
}

#[test]
fn keys_are_dropped_and_hooks_are_run_with_no_lock_held() {
    static STORE: OnceLock<Weak<(BlockStore<Nosy>, MemoryPool)>> = OnceLock::new();
    fn take_both_locks() {
        if let Some(both) = STORE.get().and_then(Weak::upgrade) {
            assert!(both.0.len() <= 1 && both.1.used() <= 100);
        }
    }
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Nosy(u32);
    impl Drop for Nosy {
        fn drop(&mut self) {
            take_both_locks();
        }
    }

    with_store(100, |rig| {
        let builder = BlockStore::builder("nosy").spill_space(&rig.space);
        let store = builder.on_evict(|_| take_both_locks()).build(&rig.pool);
        let both = Arc::new((store.clone(), rig.pool.clone()));
        STORE.set(Arc::downgrade(&both)).unwrap();
        for (key, len) in [(1, 10), (1, 10), (2, 100)] {
            store
                .put(Nosy(key), &vec![0; len], group(key.into()))
                .unwrap();
        }
        assert_eq!(store.remove_group(2), 1);
        store.put(Nosy(3), &[0; 100], MemoryAndDisk).unwrap();
        assert_eq!(rig.pool.reclaim(100).unwrap(), 100);
        store.put(Nosy(3), &[0; 100], DiskOnly).unwrap();
        assert!(store.remove(&Nosy(3)));
    });
}
