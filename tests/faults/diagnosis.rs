//! An out-of-memory error must point at whoever holds the memory, not at whoever asked last.

use std::time::Duration;

use pagepool::report::HolderState;
use pagepool::storage::{BlockOptions, BlockStore};
use pagepool::{
    Bound, Diagnosis, GroupOptions, MemoryPool, OutOfMemory, Policy, PoolBuilder, Request,
    TaskOptions,
};

use crate::common::scripted::{Cache, scripted};
use crate::common::{KIB, MIB, builder, hoard, out_of_memory, with_pool};

/// Runs `test` under both sharing policies, on a pool whose requests never sleep.
fn under_each_policy(limit: usize, test: fn(&MemoryPool)) {
    for policy in [Policy::Cooperative, Policy::Spark] {
        with_pool(impatient(policy, limit), test);
    }
}

fn impatient(policy: Policy, limit: usize) -> PoolBuilder {
    let builder = builder(policy, limit).poll_interval(None);
    builder.timeout(Duration::ZERO)
}

/// Checks the diagnosis and the suspect's name, and that the message names `remedy`.
#[track_caller]
fn assert_diagnosed(
    error: &OutOfMemory,
    diagnosis: Diagnosis,
    suspect: Option<&str>,
    remedy: &str,
) {
    let name = error.suspect.as_ref().map(|holder| &*holder.label.name);
    assert_eq!((error.diagnosis, name), (diagnosis, suspect), "{error}");
    let text = error.to_string();
    let named = suspect.is_none_or(|name| text.contains(&format!("look at: {name:?}")));
    assert!(named && text.contains(remedy), "{text}");
    assert_eq!(format!("{error:?}"), text, "`unwrap` must show it too");
}

#[test]
fn the_error_names_the_largest_holder_and_stays_short_among_a_thousand() {
    for policy in [Policy::Cooperative, Policy::Spark] {
        with_pool(builder(policy, 100 * MIB), |pool| {
            let task = pool.task("query");
            let _x = task.account("x").reserve(90 * MIB).unwrap();
            let _stubborn = scripted(&task, "stubborn", 8 * MIB, |_, _| Ok(()));
            let _small: Vec<_> = (0..1000)
                .map(|index| task.account(format!("small {index}")).reserve(KIB).unwrap())
                .collect();

            let error = out_of_memory(task.account("y").reserve(4 * MIB));
            assert_eq!((&*error.asker.name, error.requested), ("y", 4 * MIB));
            assert_eq!((&error.bound, error.limit), (&Bound::Pool, 100 * MIB));
            assert_eq!((error.spills_tried, error.other_holders), (1, 997));
            let holders = error.holders.iter();
            let holders: Vec<_> = holders.map(|it| (&*it.label.name, it.bytes)).collect();
            assert_eq!(holders[..2], [("x", 90 * MIB), ("stubborn", 8 * MIB)]);
            assert_eq!(error.execution + error.available, error.limit);
            assert_eq!(error.unspillable, 90 * MIB + 1000 * KIB);
            assert_diagnosed(&error, Diagnosis::Unspillable, Some("x"), "and 997 more");
            assert!(error.to_string().len() < KIB, "{error}");
        });
    }
}

#[test]
fn long_names_and_control_codes_do_not_swell_or_forge_the_message() {
    under_each_policy(1000, |pool| {
        for piece in ["\n  cause: \x1b[2J", "é", "\u{10ffff}"] {
            let name = |prefix: &str| prefix.to_owned() + &piece.repeat(10_000);
            let group = pool.group(GroupOptions::new(name("group")).limit(900));
            let task = group.task(name("task"));
            let hold = |_| task.account(name("holder")).reserve(100).unwrap();
            let _held: Vec<_> = (0..9).map(hold).collect();
            let text = out_of_memory(task.account(name("asker")).reserve(50)).to_string();
            assert!(text.len() < 4 * KIB && !text.contains('\x1b'), "{text}");
            assert_eq!(text.lines().count(), 12, "{text}");
        }
    });
}

#[test]
fn a_request_over_a_limit_names_that_limit() {
    under_each_policy(1000, |pool| {
        let group = pool.group(GroupOptions::new("q").limit(500));
        let task = group.task(TaskOptions::new("small").limit(100));
        for (task, bytes, setting) in [
            (pool.task("scan"), 1001, "PoolBuilder::limit"),
            (group.task("scan"), 501, "GroupOptions::limit"),
            (task, 101, "TaskOptions::limit"),
        ] {
            let error = out_of_memory(task.reserve(bytes));
            assert_diagnosed(&error, Diagnosis::RequestTooLarge, None, setting);
        }
    });
}

#[test]
fn one_task_that_dwarfs_the_others_is_skew() {
    under_each_policy(1000, |pool| {
        let hot = pool.task("partition 7").account("hot");
        let mut table = hot.reserve(700).unwrap();
        let hold = |_| pool.task("other").reserve(60).unwrap();
        let _others: Vec<_> = (0..4).map(hold).collect();
        let error = out_of_memory(table.grow(100));
        assert_diagnosed(&error, Diagnosis::SkewedTask, Some("hot"), "hot key");
    });
}

#[test]
fn several_large_tasks_are_not_skew() {
    with_pool(impatient(Policy::Cooperative, 1000), |pool| {
        let hold = |bytes| pool.task("t").account("table").reserve(bytes).unwrap();
        let _held = [450, 440, 20, 20, 20, 20].map(hold);
        let error = out_of_memory(pool.task("late").reserve(100));
        assert_diagnosed(&error, Diagnosis::Unspillable, Some("table"), "`Consumer`");
    });
}

#[test]
fn a_locked_consumer_is_told_from_an_unspillable_one() {
    under_each_policy(1000, |pool| {
        let task = pool.task("query");
        let _buffers = task.reserve(300).unwrap();
        let mut rows = hoard(&task, "rows", 650);
        let _locked = rows.lock().unwrap();
        let error = out_of_memory(task.reserve(100));
        assert_diagnosed(&error, Diagnosis::Busy, Some("rows"), "spill_requested");
    });
}

#[test]
fn a_callback_that_frees_nothing_is_named() {
    under_each_policy(1000, |pool| {
        let task = pool.task("query");
        let _stubborn = scripted(&task, "stubborn", 950, |_, _| Ok(()));
        let error = out_of_memory(task.reserve(100));
        assert_diagnosed(
            &error,
            Diagnosis::FruitlessSpills,
            Some("stubborn"),
            "Spill::spill",
        );
    });
}

#[test]
fn memory_of_a_finished_task_is_a_leak() {
    under_each_policy(1000, |pool| {
        let task = pool.task("done");
        let _kept = task.account("results").reserve(950).unwrap();
        task.finish();
        let error = out_of_memory(pool.task("next").reserve(100));
        assert_diagnosed(&error, Diagnosis::Leaked, Some("results"), "track_leaks");
        assert_eq!(error.holders[0].state, HolderState::Leaked);
    });
}

#[test]
fn pinned_blocks_are_blamed_by_tasks_and_caches_alike() {
    under_each_policy(100 * KIB, |pool| {
        let store = BlockStore::new(pool, "blocks");
        store.put(0, &[0; 90 * KIB], BlockOptions::new()).unwrap();
        let _pinned = store.pin(&0).unwrap();
        for account in [&pool.task("sort").account("rows"), store.memory().blocks()] {
            let error = out_of_memory(account.reserve(30 * KIB));
            assert_diagnosed(&error, Diagnosis::PinnedCache, Some("blocks"), "pinned");
        }
    });
}

#[test]
fn a_protected_cache_points_to_the_storage_fraction() {
    for policy in [Policy::Cooperative, Policy::Spark, Policy::Static] {
        with_pool(impatient(policy, 1000), |pool| {
            let _cache = Cache::holding(pool, 500);
            let error = out_of_memory(pool.task("sort").reserve(600));
            assert_diagnosed(
                &error,
                Diagnosis::ProtectedCache,
                Some("cache"),
                "storage_fraction",
            );
        });
    }
}

#[test]
fn undeclared_memory_is_blamed_over_the_tasks_that_it_squeezes() {
    under_each_policy(1000, |pool| {
        let task = pool.task("sort");
        let _buffers = task.reserve(100).unwrap();
        let _library = pool.unmanaged(|| 800).unwrap();
        let error = out_of_memory(task.reserve(300));
        assert_diagnosed(&error, Diagnosis::UndeclaredMemory, None, "unmanaged 800 B");
    });
}

/// The cooperative policy would spill one of the others.
#[test]
fn a_task_that_has_its_share_is_told_of_the_crowd() {
    for policy in [Policy::Spark, Policy::Static] {
        with_pool(impatient(policy, 1000).storage_fraction(0.0), |pool| {
            let _others = [(); 3].map(|()| hoard(&pool.task("other"), "rows", 250));
            let mut buffers = pool.task("sort").reserve(250).unwrap();
            let error = out_of_memory(buffers.grow(100));
            assert_diagnosed(&error, Diagnosis::Crowded, None, "1/4 share of 250 B");
        });
    }
}

#[test]
fn a_cache_is_told_that_tasks_hold_the_memory() {
    under_each_policy(1000, |pool| {
        let _rows = hoard(&pool.task("sort"), "rows", 900);
        let error = out_of_memory(Cache::holding(pool, 0).memory.blocks().reserve(200));
        assert_diagnosed(&error, Diagnosis::HeldByTasks, Some("rows"), "uncached");
    });
}

#[test]
fn a_request_that_may_not_spill_is_told_so() {
    under_each_policy(1000, |pool| {
        let task = pool.task("sort");
        let _rows = hoard(&task, "rows", 950);
        let error = out_of_memory(task.try_reserve(100));
        assert_diagnosed(&error, Diagnosis::NotReclaimed, None, "waiting form");
        assert!(task.reserve(100).is_ok());
    });
}

#[test]
fn free_memory_that_is_promised_to_another_query_is_set_aside() {
    under_each_policy(1000, |pool| {
        let _first = pool.admit("first", 800).unwrap();
        let error = out_of_memory(pool.admit("second", Request::new(300)));
        assert_diagnosed(&error, Diagnosis::SetAside, None, "Request::timeout");
    });
}

#[test]
fn a_group_at_its_limit_does_not_blame_outsiders() {
    under_each_policy(1000, |pool| {
        let _outsider = pool.task("other").account("huge").reserve(700).unwrap();
        let task = pool.group(GroupOptions::new("q").limit(200)).task("join");
        let _table = task.account("table").reserve(180).unwrap();
        let error = out_of_memory(task.reserve(50));
        assert_diagnosed(
            &error,
            Diagnosis::Unspillable,
            Some("table"),
            "GroupOptions::limit",
        );
    });
}
