//! The async forms: on tokio's runtimes, on none, and dropped at every point.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use pagepool::{
    Consumer, Error, MemoryPool, Page, Policy, PoolBuilder, Refusal, Request, Result, Spill,
    SpillRequest, TaskMemoryManager,
};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, spawn_blocking, yield_now};

use crate::common::scripted::{Cache, gated, scripted};
use crate::common::stepped::{Stepped, ask};
use crate::common::{
    assert_balanced, assert_empty, builder, hoard, out_of_memory, watchdog, with_pool,
};

fn cooperative(limit: usize) -> PoolBuilder {
    builder(Policy::Cooperative, limit)
}

/// Runs `test` on both kinds of runtime, with one blocking thread for all spills.
fn on_tokio<F: Future<Output = ()> + Send + 'static>(limit: usize, test: fn(MemoryPool) -> F) {
    for mut runtime in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        let runtime: Runtime = runtime
            .worker_threads(3)
            .max_blocking_threads(1)
            .build()
            .unwrap();
        let pool = cooperative(limit).offload(|job| drop(spawn_blocking(job)));
        with_pool(pool, move |pool| {
            runtime.block_on(runtime.spawn(test(pool.clone()))).unwrap();
        });
    }
}

/// Pages of numbers, which a spill adds up.
#[derive(Default)]
struct Sum {
    pages: Vec<Page>,
    spilled: usize,
}

impl Sum {
    fn total(&self) -> usize {
        let held = self.pages.iter().flat_map(|page| page.iter());
        self.spilled + held.map(|&byte| usize::from(byte)).sum::<usize>()
    }
}

impl Spill for Sum {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        self.spilled = self.total();
        self.pages.clear();
        Ok(())
    }
}

async fn push(sum: &mut Consumer<Sum>, byte: u8) -> Result<()> {
    let mut sum = sum.lock_async().await?;
    let full = |sum: &Sum| sum.pages.last().is_none_or(|page| page.remaining() == 0);
    sum.make_room_async(
        |sum| full(sum).then_some(((), Request::new(2))),
        |sum, (), page| {
            sum.pages.push(page);
            Ok(())
        },
    )
    .await?;
    // Others run while the state is locked.
    yield_now().await;
    sum.pages.last_mut().unwrap().append(&[byte]).map(drop)
}

#[test]
fn many_tasks_spill_each_other_and_lose_nothing() {
    on_tokio(64, |pool| async move {
        let mut tasks = JoinSet::new();
        for _ in 0..12 {
            let task = pool.task("sum");
            tasks.spawn(async move {
                let mut sum = task.consumer("sum", Sum::default());
                for byte in 0..200 {
                    push(&mut sum, byte).await.unwrap();
                }
                sum.into_inner_async().await.unwrap().total()
            });
        }
        assert_eq!(tasks.join_all().await, [199 * 200 / 2; 12]);
        let snapshot = pool.snapshot();
        assert!(snapshot.activity.spills > 0 && snapshot.peak <= 64);
    });
}

#[test]
fn tasks_aborted_at_random_leave_the_rest_unharmed() {
    on_tokio(16, |pool| async move {
        let mut random = fastrand::Rng::with_seed(4);
        let work = |count| {
            let task = pool.task("sum");
            tokio::spawn(async move {
                let mut sum = task.consumer("sum", Sum::default());
                for _ in 0..count {
                    push(&mut sum, 1).await.unwrap();
                }
                sum.into_inner_async().await.unwrap().total()
            })
        };
        let survivors = [500; 3].map(work);
        for _ in 0..100 {
            let doomed = work(usize::MAX);
            for _ in 0..random.usize(..40) {
                yield_now().await;
            }
            doomed.abort();
            assert!(doomed.await.unwrap_err().is_cancelled());
        }
        for survivor in survivors {
            assert_eq!(survivor.await.unwrap(), 500);
        }
    });
}

#[test]
fn a_deadlock_between_futures_fails_one_of_them() {
    on_tokio(1000, |pool| async move {
        let mut tasks = JoinSet::new();
        for mut held in ["a", "b"].map(|name| pool.task(name).reserve(500).unwrap()) {
            tasks.spawn(async move { held.grow_async(100).await });
        }
        let (granted, mut failed): (Vec<_>, Vec<_>) =
            tasks.join_all().await.into_iter().partition(Result::is_ok);
        assert_eq!(granted.len(), 1);
        assert_eq!(out_of_memory(failed.remove(0)).refusal, Refusal::Deadlock);
    });
}

#[test]
fn a_deadline_needs_no_timer_from_the_runtime() {
    on_tokio(1000, |pool| async move {
        let _holder = pool.task("holder").reserve(1000).unwrap();
        let brief = Request::new(1).timeout(Duration::from_millis(2));
        let result = pool.task("waiter").allocate_page_async(brief).await;
        assert_eq!(out_of_memory(result).refusal, Refusal::TimedOut);
    });
}

type Job = Box<dyn FnOnce() + Send>;

/// A pool whose offloaded jobs run only when the test runs them.
fn with_held_jobs(policy: Policy) -> (MemoryPool, Receiver<Job>) {
    let (sender, jobs) = mpsc::channel();
    let pool = builder(policy, 1000)
        .storage_fraction(0.0)
        .offload(move |job| drop(sender.send(job)));
    (pool.build().unwrap(), jobs)
}

/// Every async call that can spill or wait, each needing more than is free.
async fn call(
    which: usize,
    pool: &MemoryPool,
    task: &TaskMemoryManager,
    own: &mut Consumer<Sum>,
) -> Result<()> {
    match which {
        0 => task.reserve_async(700).await.map(drop),
        1 => task.allocate_page_async(700).await.map(drop),
        2 => task.reserve(0)?.grow_async(700).await.map(drop),
        3 => own.lock_async().await?.reserve_async(700).await.map(drop),
        4 => own
            .lock_async()
            .await?
            .allocate_page_async(700)
            .await
            .map(drop),
        5 => own.lock_async().await?.spill_async().await,
        6 => pool.reclaim_async(700).await.map(drop),
        7 => pool.set_limit_async(100).await.map(drop),
        _ => pool.admit_async("query", 1000).await.map(drop),
    }
}

/// Drops a call after `steps` polls, runs of a job and releases. Returns whether it had ended.
fn drop_after(policy: Policy, which: usize, steps: usize) -> bool {
    let (pool, jobs) = with_held_jobs(policy);
    let ended = {
        let (other, task) = (pool.task("other"), pool.task("task"));
        let _cache = Cache::holding(&pool, 100);
        let mut fixed = Some(other.reserve(400).unwrap());
        let _rows = hoard(&task, "rows", 200);
        let mut own = task.consumer("own", Sum::default());
        let mut page = own.account().allocate_page(200).unwrap();
        page.append(&[7]).unwrap();
        own.lock().unwrap().pages.push(page);

        let ended = {
            let mut future = pin!(call(which, &pool, &task, &mut own));
            (0..steps).any(|step| {
                if step % 2 == 1 {
                    jobs.try_recv()
                        .map_or_else(|_| drop(fixed.take()), |job| job());
                    return false;
                }
                future
                    .as_mut()
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_ready()
            })
        };
        assert_eq!(pool.snapshot().waiters, 0);
        assert_eq!(pool.snapshot().tasks.last().unwrap().consumers[0].used, 0);
        jobs.try_iter().for_each(|job| job());
        assert_balanced(&pool);
        let own = own.lock().unwrap();
        assert!(own.total() == 7 && !own.spill_requested());
        assert_eq!(own.account().used(), own.pages.len() * 200);
        ended
    };
    assert_empty(&pool);
    ended
}

#[test]
fn every_call_may_be_dropped_at_every_point() {
    watchdog(|| {
        for policy in [Policy::Cooperative, Policy::Spark] {
            for which in 0..9 {
                let steps = (0..30).find(|&steps| drop_after(policy, which, steps));
                assert!(
                    steps > Some(1),
                    "{policy:?} call {which} ended after {steps:?}"
                );
            }
        }
    });
}

#[test]
fn a_request_whose_job_is_held_up_still_ends_by_deadline_or_cancellation() {
    for policy in [Policy::Cooperative, Policy::Spark] {
        watchdog(move || {
            let (pool, jobs) = with_held_jobs(policy);
            let task = pool.task("task");
            let rows = hoard(&task, "rows", 1000);
            let brief = ask(&task, Request::new(1).timeout(Duration::from_millis(2)));
            assert!(out_of_memory(brief.eventually()).is_retryable());
            let cancelled = ask(&task, 1);
            task.cancel();
            assert!(matches!(cancelled.now(), Err(Error::Cancelled { .. })));
            drop((rows, task));
            jobs.try_iter().for_each(|job| job());
            assert_empty(&pool);
        });
    }
}

#[test]
fn a_guard_is_usable_after_its_request_is_dropped() {
    watchdog(|| {
        let (pool, jobs) = with_held_jobs(Policy::Cooperative);
        let mut rows = hoard(&pool.task("sort"), "rows", 1000);
        let mut guard = rows.lock().unwrap();
        let mut context = Context::from_waker(Waker::noop());
        assert!(pin!(guard.reserve_async(1)).poll(&mut context).is_pending());
        assert_eq!(guard.held.size(), 1000);
        // The state is locked again, so the late spill must leave it alone.
        jobs.recv().unwrap()();
        assert_eq!(guard.held.size(), 1000);
    });
}

#[test]
fn callbacks_go_through_the_hook_or_else_to_a_thread_of_their_own() {
    for hooked in [false, true] {
        let jobs = Arc::new(AtomicUsize::new(0));
        let mut builder = cooperative(1000).storage_fraction(0.0);
        if hooked {
            let jobs = jobs.clone();
            builder = builder.offload(move |job| {
                jobs.fetch_add(1, SeqCst);
                thread::spawn(job);
            });
        }
        watchdog(move || {
            let pool = builder.build().unwrap();
            let threads = Arc::new(Mutex::new(Vec::new()));
            let seen = threads.clone();
            let note = move || seen.lock().unwrap().push(thread::current().id());
            let _cache = Cache::with_hook(&pool, 500, note.clone());
            let _rows = scripted(&pool.task("sort"), "rows", 500, move |held, _| {
                note();
                held.shrink(500)
            });
            ask(&pool.task("join"), 1000).eventually().unwrap().clear();
            let threads = threads.lock().unwrap();
            assert!(threads.len() == 2 && !threads.contains(&thread::current().id()));
            assert_eq!(jobs.load(SeqCst), if hooked { 2 } else { 0 });
        });
    }
}

#[test]
fn a_hook_that_drops_its_job_fails_the_request_and_loses_nothing() {
    with_pool(cooperative(1000).offload(drop), |pool| {
        let _rows = hoard(&pool.task("sort"), "rows", 1000);
        assert!(matches!(
            ask(&pool.task("join"), 1).now(),
            Err(Error::Io(_))
        ));
        assert_eq!((pool.used(), pool.snapshot().waiters), (1000, 0));
    });
}

#[test]
fn an_owner_awaits_a_running_spill_without_blocking() {
    for take in [false, true] {
        with_pool(cooperative(1000), move |pool| {
            let (mut rows, gate) = gated(&pool.task("sort"), "rows", 1000);
            thread::scope(|scope| {
                scope.spawn(|| pool.reclaim(1));
                gate.await_arrival();
                let owner = Stepped::start(async move {
                    if take {
                        rows.into_inner_async().await.unwrap().held.size()
                    } else {
                        rows.lock_async().await.unwrap().held.size()
                    }
                });
                assert!(owner.waits());
                gate.open();
                assert_eq!(owner.eventually(), 0);
            });
        });
    }
}
