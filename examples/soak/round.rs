//! One round: workers run jobs, one thread disturbs them, and the caller audits the books.

use std::ops::AddAssign;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Result, ensure};
use fastrand::Rng;
use pagepool::report::Snapshot;
use pagepool::spill::SpillSpace;
use pagepool::storage::BlockStore;
use pagepool::{Error, MemoryPool, Refusal, TaskMemoryManager};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::jobs::Job;

/// A round has hung if no job ends for this long.
const PATIENCE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(10);

/// How jobs ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) completed: u64,
    refused: u64,
    /// Refused to end a deadlock.
    deadlocked: u64,
    cancelled: u64,
    dropped: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.completed += other.completed;
        self.refused += other.refused;
        self.deadlocked += other.deadlocked;
        self.cancelled += other.cancelled;
        self.dropped += other.dropped;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            completed,
            refused,
            deadlocked,
            cancelled,
            dropped,
        } = self;
        write!(
            f,
            "{completed} jobs completed, {refused} refused, {deadlocked} deadlocked, \
             {cancelled} cancelled, {dropped} dropped"
        )
    }
}

pub(crate) struct Round {
    pool: MemoryPool,
    limit: usize,
    space: SpillSpace,
    store: BlockStore<u16>,
    /// Each worker's latest task.
    tasks: Vec<Mutex<Option<TaskMemoryManager>>>,
    tally: Mutex<Tally>,
    over: AtomicBool,
}

impl Round {
    pub(crate) fn new(pool: &MemoryPool, space: &SpillSpace, workers: usize) -> Arc<Self> {
        Arc::new(Self {
            pool: pool.clone(),
            limit: pool.limit(),
            space: space.clone(),
            store: BlockStore::builder("cache").spill_space(space).build(pool),
            tasks: (0..workers).map(|_| Mutex::default()).collect(),
            tally: Mutex::default(),
            over: AtomicBool::new(false),
        })
    }

    pub(crate) fn run(
        self: Arc<Self>,
        runtime: &Handle,
        length: Duration,
        mut random: Rng,
    ) -> Result<Tally> {
        // Nothing is sent: the channel closes when the last worker has ended.
        let (running, ended) = mpsc::channel::<()>();
        for worker in 0..=self.tasks.len() {
            let (round, running, random) = (self.clone(), running.clone(), random.fork());
            if worker == self.tasks.len() {
                thread::spawn(move || (round.disturb(random), drop(running)));
            } else if worker % 2 == 0 {
                thread::spawn(move || (round.work(worker, random), drop(running)));
            } else {
                runtime
                    .spawn(async move { (round.work_async(worker, random).await, drop(running)) });
            }
        }
        drop(running);

        let began = Instant::now();
        let mut progress = (Tally::default(), began);
        while ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
            self.over.store(began.elapsed() >= length, Relaxed);
            let snapshot = self.pool.snapshot();
            self.audit(&snapshot)?;
            let tally = *self.tally.lock();
            if tally != progress.0 {
                progress = (tally, Instant::now());
            }
            ensure!(
                progress.1.elapsed() < PATIENCE,
                "it has hung: {snapshot:#?}"
            );
        }

        let (pool, space, tally) = (self.pool.clone(), self.space.clone(), *self.tally.lock());
        pool.set_limit(self.limit)?;
        drop(self);
        // The spills and loads of dropped futures run on by themselves.
        let began = Instant::now();
        while !is_idle(&pool.snapshot()) || space.used() > 0 {
            let on_disk = space.used();
            ensure!(
                began.elapsed() < PATIENCE,
                "it left {on_disk} bytes on disk and {:#?}",
                pool.snapshot()
            );
            thread::sleep(TICK);
        }
        pool.trim();
        ensure!(pool.snapshot().warm == 0, "warm pages outlasted a trim");
        Ok(tally)
    }

    fn audit(&self, snapshot: &Snapshot) -> Result<()> {
        let consumers = snapshot.tasks.iter().flat_map(|task| &task.consumers);
        let balanced = consumers.map(|consumer| consumer.used).sum::<usize>() == snapshot.execution
            && snapshot.tasks.iter().map(|task| task.used).sum::<usize>() == snapshot.execution
            && snapshot
                .caches
                .iter()
                .map(|cache| cache.used)
                .sum::<usize>()
                == snapshot.storage;
        ensure!(balanced, "the books do not add up: {snapshot:#?}");
        let most = snapshot.peak.max(snapshot.execution + snapshot.storage);
        ensure!(most <= self.limit, "the limit was passed: {snapshot:#?}");
        Ok(())
    }

    fn start(&self, worker: usize, random: &mut Rng) -> Option<Job> {
        let task = (!self.over.load(Relaxed)).then(|| self.pool.task(format!("worker {worker}")));
        self.tasks[worker].lock().clone_from(&task);
        Some(Job {
            task: task?,
            space: self.space.clone(),
            store: self.store.clone(),
            limit: self.limit,
            random: random.fork(),
        })
    }

    fn count(&self, outcome: pagepool::Result<()>) {
        let mut tally = self.tally.lock();
        match outcome.as_ref().map_err(Error::root_cause) {
            Ok(()) => tally.completed += 1,
            Err(Error::OutOfMemory(error)) if error.refusal == Refusal::Deadlock => {
                tally.deadlocked += 1
            }
            Err(Error::OutOfMemory(_)) => tally.refused += 1,
            Err(Error::Cancelled { .. }) => tally.cancelled += 1,
            Err(error) => panic!("a job failed: {error}"),
        }
    }

    fn work(self: Arc<Self>, worker: usize, mut random: Rng) {
        while let Some(job) = self.start(worker, &mut random) {
            let task = job.task.clone();
            self.count(job.run());
            assert_eq!(task.finish().leaks, []);
        }
    }

    async fn work_async(self: Arc<Self>, worker: usize, mut random: Rng) {
        while let Some(job) = self.start(worker, &mut random) {
            let lifetime = match random.u8(..3) {
                0 => Duration::from_millis(random.u64(..50)),
                _ => Duration::MAX,
            };
            match tokio::time::timeout(lifetime, job.run_async()).await {
                Ok(outcome) => self.count(outcome),
                Err(_) => self.tally.lock().dropped += 1,
            }
            tokio::task::yield_now().await;
        }
    }

    /// It stops with the round, so that it cannot rescue a request that has hung.
    fn disturb(self: Arc<Self>, mut random: Rng) {
        while !self.over.load(Relaxed) {
            match random.u8(..16) {
                0 => {
                    _ = self
                        .pool
                        .set_limit(random.usize(self.limit.div_ceil(2)..=self.limit))
                        .unwrap()
                }
                1 => _ = self.pool.set_limit(self.limit).unwrap(),
                2 => _ = self.pool.reclaim(random.usize(..=self.limit / 8)).unwrap(),
                3..=10 => {
                    let task = self.tasks[random.usize(..self.tasks.len())].lock().clone();
                    task.inspect(TaskMemoryManager::cancel);
                }
                _ => {}
            }
            thread::sleep(TICK);
        }
    }
}

fn is_idle(snapshot: &Snapshot) -> bool {
    let counts = [
        snapshot.execution,
        snapshot.storage,
        snapshot.waiters,
        snapshot.active_tasks,
    ];
    counts == [0; 4] && snapshot.tasks.is_empty() && snapshot.caches.is_empty()
}
