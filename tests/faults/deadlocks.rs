//! Locks and callbacks that have deadlocked other memory managers.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use pagepool::report::{Event, HolderState};
use pagepool::{Refusal, Request, TaskOptions};

use crate::common::scripted::{Cache, scripted};
use crate::common::stepped::inline;
use crate::common::{KIB, MIB, hoard, out_of_memory, with_pool};

#[test]
fn a_reader_frees_a_page_under_the_lock_that_a_spill_is_waiting_for() {
    with_pool(inline(4 * MIB), |pool| {
        let (task, pages) = (pool.task("task"), Arc::new(Mutex::new(Vec::new())));
        let (shared, (spilling, began)) = (pages.clone(), mpsc::channel());
        let reader = scripted(&task, "reader", 0, move |_, _| {
            spilling.send(()).unwrap();
            drop(shared.lock().unwrap());
            Ok(())
        });
        let mut locked = pages.lock().unwrap();
        locked.extend((0..4).map(|_| reader.account().allocate_page(MIB).unwrap()));
        thread::scope(|scope| {
            let sorter = scope.spawn(|| task.account("sorter").allocate_page(MIB));
            began.recv().unwrap();
            locked.pop();
            drop(locked);
            assert_eq!(sorter.join().unwrap().unwrap().capacity(), MIB);
        });
    });
}

#[test]
fn a_prefetch_that_needs_its_own_locked_task_is_refused_and_names_the_holder() {
    for (drivers, refusal) in [(1, Refusal::Exhausted), (2, Refusal::TimedOut)] {
        with_pool(inline(8 * MIB), move |pool| {
            let task = pool.task(TaskOptions::new("task").drivers(drivers));
            let mut scan = hoard(&task, "scan", 8 * MIB);
            let guard = scan.lock().unwrap();
            let prefetch = || task.reserve(Request::new(MIB).timeout(Duration::from_millis(20)));
            let error = out_of_memory(thread::scope(|scope| scope.spawn(prefetch).join().unwrap()));
            let holder = &error.holders[0];
            assert_eq!(
                (&*holder.label.name, holder.state),
                ("scan", HolderState::Busy)
            );
            // A slow machine may reach the deadline before the pool sees that the task is stuck.
            assert!(
                [refusal, Refusal::TimedOut].contains(&error.refusal),
                "{error}"
            );
            drop(guard);
            assert_eq!(scan.lock().unwrap().held.size(), 8 * MIB);
        });
    }
}

#[test]
fn a_request_inside_a_spill_gets_what_is_free_and_starts_no_second_spill() {
    for on_a_helper_thread in [false, true] {
        with_pool(inline(8 * MIB), move |pool| {
            let mut victim = scripted(&pool.task("a"), "rows", 8 * MIB, move |held, request| {
                let mut write = || {
                    let refused = out_of_memory(request.account().reserve(64 * KIB));
                    assert_eq!(refused.refusal, Refusal::Unavailable);
                    assert!(held.grow(64 * KIB).is_err());
                    held.shrink(MIB)?;
                    let _buffer = request.account().allocate_page(64 * KIB)?;
                    held.shrink(7 * MIB)
                };
                if on_a_helper_thread {
                    thread::scope(|scope| scope.spawn(write).join().unwrap())
                } else {
                    write()
                }
            });
            assert_eq!(pool.task("b").reserve(4 * MIB).unwrap().size(), 4 * MIB);
            assert_eq!(victim.lock().unwrap().calls, 1);
        });
    }
}

#[test]
fn errors_print_and_snapshots_are_taken_from_inside_every_callback() {
    with_pool(inline(4 * MIB).storage_fraction(0.0), |pool| {
        let (handle, calls) = (pool.clone(), Arc::new(AtomicUsize::new(0)));
        let counter = calls.clone();
        let provoke_errors = move || {
            // Names need not be unique, and a task is a handle, so neither can be wrong.
            let (task, twin, ended) = (
                handle.task("task"),
                handle.task("task"),
                handle.task("ended"),
            );
            twin.cancel();
            ended.clone().finish();
            let errors = [
                task.reserve(0).unwrap().shrink(1).unwrap_err(),
                task.reserve(5 * MIB).unwrap_err(),
                task.allocate_page(0).unwrap_err(),
                twin.reserve(5 * MIB).unwrap_err(),
                ended.reserve(5 * MIB).unwrap_err(),
            ];
            for error in errors {
                assert!(!format!("{error} {error:?} {task:?} {handle:?}").is_empty());
            }
            assert_eq!(handle.snapshot().limit, 4 * MIB);
            counter.fetch_add(1, SeqCst);
        };
        provoke_errors();

        let (in_spill, in_listener) = (provoke_errors.clone(), provoke_errors.clone());
        let _cache = Cache::with_hook(pool, MIB, provoke_errors);
        let _rows = scripted(&pool.task("sort"), "rows", MIB, move |held, _| {
            in_spill();
            held.shrink(MIB)
        });
        let _listening = pool.listen(move |event: Event<'_>| {
            if matches!(event, Event::Spilled { .. } | Event::Evicted { .. }) {
                in_listener();
            }
        });
        let _all = pool.task("join").reserve(4 * MIB).unwrap();
        assert_eq!(calls.load(SeqCst), 5);
    });
}
