//! Memory and page numbers that are shared by the threads of a task, or outlive it.

use pagepool::{Error, PageTable, Policy};

use crate::{LIMIT, POLICIES, builder, explore, spawn};

#[test]
fn a_release_that_races_the_end_of_its_task_reaches_the_pool() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(8, pool, [0, 30, 40, 70], |pool| {
            let task = pool.task("ending");
            let (reservation, page) = (task.reserve(30).unwrap(), task.allocate_page(40).unwrap());
            let _handle = task.clone();
            let late = [spawn(move || drop(reservation)), spawn(move || drop(page))];
            let leaked = task.finish().leaked();
            for thread in late {
                thread.join().unwrap();
            }
            // The task's records are still there, and hold nothing.
            assert!(pool.task("next").try_reserve(LIMIT).is_ok());
            leaked
        });
    }
}

#[test]
fn a_request_that_races_the_end_of_its_task_is_reported_or_refused() {
    for policy in POLICIES {
        let pool = move || builder(policy);
        explore(8, pool, [10, 40], |pool| {
            let task = pool.task("ending");
            let mut held = task.reserve(50).unwrap();
            held.truncate(10);
            let late = spawn(move || (held.grow(30), held));
            let leaked = task.finish().leaked();
            let (result, held) = late.join().unwrap();
            assert!(matches!(result, Ok(30) | Err(Error::TaskFinished { .. })));
            assert_eq!(leaked, held.size());
            leaked
        });
    }
}

#[test]
fn live_pages_of_a_task_never_share_a_number() {
    let pool = || builder(Policy::Cooperative);
    let outcomes = [[0, 1], [1, 0], [1, 2], [2, 1]];
    explore(4, pool, outcomes, |pool| {
        let task = pool.task("task");
        let [old, first, second] = [(); 3].map(|()| task.allocate_page(8).unwrap());
        let mut table = PageTable::new();
        let stale = table.insert(old).unwrap();
        let threads = [first, second].map(|page| {
            spawn(move || {
                let mut table = PageTable::new();
                (table.insert(page).unwrap(), table)
            })
        });
        table.clear();
        let inserted = threads.map(|thread| thread.join().unwrap());
        inserted.each_ref().map(|(address, table)| {
            assert!(table.tail(stale).is_err());
            address.page()
        })
    });
}
