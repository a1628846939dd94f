//! A block's readers against its eviction.

use pagepool::spill::SpillSpace;
use pagepool::storage::{BlockOptions, BlockStore, Level};
use pagepool::{MemoryPool, Policy, PoolBuilder};

use crate::{POLICIES, builder, explore, spawn};

fn unprotected(policy: Policy) -> PoolBuilder {
    builder(policy).storage_fraction(0.0)
}

/// A store with one unpinned block of 80 bytes.
fn store(pool: &MemoryPool) -> BlockStore<&'static str> {
    let store = BlockStore::new(pool, "cache");
    drop(store.put("old", &[7; 80], BlockOptions::new()).unwrap());
    store
}

/// If the request finds the block pinned, only the unpinning can wake it.
#[test]
fn a_pinned_block_stays_until_its_unpinning_lets_a_waiter_evict_it() {
    for policy in POLICIES {
        let pool = move || unprotected(policy);
        explore(8, pool, [true, false], |pool| {
            // A task that might yet release, so that waiting is not taken for a deadlock.
            let _running = pool.task("running").reserve(20).unwrap();
            let (store, task) = (store(pool), pool.task("waiter"));
            let request = spawn(move || task.reserve(30));
            let hit = store.get("old").unwrap().is_some_and(|block| {
                assert!(store.contains("old"));
                assert_eq!(store.memory().blocks().used(), 80);
                assert_eq!(block[..], [7; 80]);
                true
            });
            assert_eq!(request.join().unwrap().unwrap().size(), 30);
            assert!(store.is_empty());
            hit
        });
    }
}

#[test]
fn a_block_is_pinned_or_makes_way_for_a_new_one_and_never_both() {
    let pool = || unprotected(Policy::Cooperative);
    explore(8, pool, [(true, false), (false, true)], |pool| {
        let store = store(pool);
        let writer = store.clone();
        let put = spawn(move || writer.put("new", &[8; 80], BlockOptions::new()).is_ok());
        let block = store.get("old").unwrap();
        let stored = put.join().unwrap();
        assert_eq!(pool.used(), 80);
        (block.is_some(), stored)
    });
}

#[test]
fn two_requests_that_evict_at_once_are_both_served() {
    let pool = || unprotected(Policy::Cooperative);
    explore(3, pool, [()], |pool| {
        let store = store(pool);
        let requests =
            [pool.task("first"), pool.task("second")].map(|task| spawn(move || task.reserve(40)));
        let _granted = requests.map(|thread| thread.join().unwrap().unwrap());
        assert!(store.is_empty());
        assert_eq!(pool.snapshot().cache_activity.evicted_bytes, 80);
    });
}

#[test]
fn a_store_that_is_dropped_under_an_eviction_gives_up_its_memory() {
    let pool = || unprotected(Policy::Cooperative);
    explore(5, pool, [()], |pool| {
        let _running = pool.task("running").reserve(20).unwrap();
        let (store, task) = (store(pool), pool.task("waiter"));
        let request = spawn(move || task.reserve(30));
        drop(store);
        assert_eq!(request.join().unwrap().unwrap().size(), 30);
    });
}

/// The pool has room for one copy only. A block this small is read on the calling thread, so the
/// space's own threads stay out of the model.
#[test]
fn two_readers_of_a_block_on_disk_share_one_load() {
    let pool = || unprotected(Policy::Cooperative);
    explore(4, pool, [()], |pool| {
        let space = SpillSpace::builder().max_descriptors(1).allow_ram(true);
        let store = BlockStore::builder("cache").spill_space(&space.build().unwrap());
        let store = store.build(pool);
        let on_disk = BlockOptions::new().level(Level::DiskOnly);
        drop(store.put("block", &[7; 80], on_disk).unwrap());

        let reader = store.clone();
        let theirs = spawn(move || reader.get("block"));
        let blocks = [store.get("block"), theirs.join().unwrap()];
        let [ours, theirs] = blocks.map(|block| block.unwrap().unwrap());
        assert_eq!((&ours[..], ours.as_ptr()), (&[7; 80][..], theirs.as_ptr()));
    });
}
