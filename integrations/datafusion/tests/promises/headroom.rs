//! Operators that can spill are stopped before the pool is full, but never at the wrong moment.

use std::thread;

use super::harness::*;

#[test]
fn a_sorter_leaves_room_for_an_operator_that_cannot_spill() {
    let shared = Fixture::new();
    let query = shared.query("q");
    let (table, sort) = (join(&query, 200), sorter(&query));
    assert_eq!(fill(&sort), 400);
    table.try_grow(400).unwrap();
}

#[test]
fn idle_operators_take_no_share() {
    let shared = Fixture::with(Fixture::options().headroom(0.2));
    let query = shared.query("q");
    let sorters: Vec<_> = (0..129).map(|_| sorter(&query)).collect();
    assert_eq!(fill(&sorters[0]), 800);
}

#[test]
fn a_latecomer_gets_its_floor_and_the_first_must_spill() {
    let shared = Fixture::new();
    let (first, second) = (sorter(&shared.query("a")), sorter(&shared.query("b")));
    first.try_grow(500).unwrap();
    assert_eq!(fill(&second), 120);
    second.shrink(10);
    assert!(is_exhausted(&first.try_grow(10).unwrap_err()));
}

#[test]
fn a_sorter_has_what_it_needs_to_spill_and_is_then_limited_again() {
    let shared = Fixture::new();
    let sort = sorter(&shared.query("q"));
    assert_eq!(fill(&sort), 500);
    sort.try_grow(200).unwrap();
    sort.shrink(100);
    sort.try_grow(200).unwrap();
    sort.free();
    assert_eq!(fill(&sort), 500);
}

#[test]
fn a_merge_is_limited_only_once_its_sorter_is_gone() {
    let shared = Fixture::new();
    let query = shared.query("q");
    let sort = sorter(&query);
    let merge = operator(&query, "ExternalSorterMerge[0]", false);
    let _unrelated = sorter(&query);
    merge.try_grow(100).unwrap();
    merge.try_grow(800).unwrap();
    merge.shrink(800);
    drop(sort);
    assert_eq!(fill(&merge), 500);
}

#[test]
fn an_aggregate_may_use_the_headroom_to_start_and_to_emit() {
    let shared = Fixture::new();
    let table = operator(&shared.query("q"), "PartialHashAggregateStream[0]", true);
    table.try_grow(600).unwrap();
    assert!(table.try_grow(10).is_err());
    table.try_grow(100).unwrap();
    assert!(table.try_grow(10).is_err());
}

#[test]
fn an_aggregate_that_merges_its_spills_can_still_grow_its_table() {
    let shared = Fixture::new();
    let table = operator(&shared.query("q"), "FinalHashAggregateStream[0]", true);
    table.try_grow(20).unwrap();
    let merge = table.new_empty();
    assert_eq!(fill(&merge), 480);
    for _ in 0..10 {
        table.try_grow(10).unwrap();
    }
}

#[test]
fn an_operator_too_small_to_be_worth_spilling_is_not_refused() {
    let shared = Fixture::with(Fixture::options().headroom(1.0));
    let sort = sorter(&shared.query("q"));
    for _ in 0..3 {
        sort.try_grow(1).unwrap();
    }
    assert!(is_exhausted(&sort.try_grow(1).unwrap_err()));
}

#[test]
fn a_repartition_never_uses_the_headroom() {
    let shared = Fixture::new();
    let queue = operator(&shared.query("q"), "RepartitionExec[0]", true);
    for _ in 0..4 {
        assert!(is_exhausted(&queue.try_grow(600).unwrap_err()));
    }
}

#[test]
fn a_sorter_is_told_to_spill_for_a_native_task_that_waits() {
    let shared = Fixture::new();
    let sort = sorter(&shared.query("q"));
    sort.try_grow(300).unwrap();
    thread::scope(|scope| {
        let native = scope.spawn(|| shared.pool().task("native").reserve(900).map(drop));
        shared.await_waiters(1);
        assert!(is_exhausted(&sort.try_grow(10).unwrap_err()));
        sort.free();
        native.join().unwrap().unwrap();
    });
}
