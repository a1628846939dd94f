//! Fails the nth allocation, disk write or disk read, or panics in the nth callback, for every n of
//! a small sort and a small cache workload.
//!
//! A call that fails must name the fault, and is then made again, so the output must still be right.
//! Only a panic may end a run early. Every run must leave nothing charged, allocated, open or on disk.
#![allow(unsafe_code)] // For the failing allocator.

mod common;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, io};

use common::{KIB, assert_empty, watchdog};
use pagepool::alloc::{Allocator, Allowance, Block, Heap};
use pagepool::operators::{Bytewise, ExternalSorter, Order};
use pagepool::spill::{SpillSpace, Transfer};
use pagepool::storage::{BlockStore, Level};
use pagepool::{DiskError, Error, MemoryPool, Policy, Result};

const INJECTED: &str = "an injected fault";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Site {
    Allocation,
    Write,
    Read,
    Callback,
}

#[derive(Debug)]
struct Fault {
    site: Site,
    nth: usize,
    /// Whether every later call fails too, until the workload has been told. The pool gets over
    /// many single failures by itself.
    lasting: AtomicBool,
    calls: AtomicUsize,
    live_blocks: AtomicUsize,
    /// The errors that the workload has seen.
    reported: AtomicUsize,
}

/// The payload of an injected panic.
struct Panic;

impl Fault {
    fn pass(&self, site: Site) -> io::Result<()> {
        if site == self.site {
            let call = self.calls.fetch_add(1, SeqCst);
            if call == self.nth || call > self.nth && self.lasting.load(SeqCst) {
                return Err(io::Error::other(INJECTED));
            }
        }
        Ok(())
    }

    fn callback(&self) {
        if self.pass(Site::Callback).is_err() {
            // Unlike `panic!`, this prints nothing.
            panic::resume_unwind(Box::new(Panic));
        }
    }

    fn has_struck(&self) -> bool {
        self.calls.load(SeqCst) > self.nth
    }

    /// Checks that `error` is this fault, and ends the fault.
    #[track_caller]
    fn acknowledge(&self, error: &Error) {
        let named = match (self.site, error.root_cause()) {
            (Site::Allocation, Error::Allocation { .. }) => true,
            (Site::Write, Error::Disk(disk)) => matches!(**disk, DiskError::Write { .. }),
            (Site::Read, Error::Disk(disk)) => matches!(**disk, DiskError::Read { .. }),
            (site, error) => site == Site::Callback && matches!(error, Error::Poisoned(_)),
        };
        let quoted = self.site == Site::Callback || error.to_string().contains(INJECTED);
        assert!(self.has_struck() && named && quoted, "{error:?}");
        self.lasting.store(false, SeqCst);
        self.reported.fetch_add(1, SeqCst);
    }

    /// Makes a call, and once more if the fault stops it.
    #[track_caller]
    fn retry<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(error) => {
                self.acknowledge(&error);
                call()
            }
            done => done,
        }
    }
}

#[derive(Debug)]
struct Faulty(Arc<Fault>);

// SAFETY: the blocks are `Heap`'s, unchanged.
unsafe impl Allocator for Faulty {
    fn allocate(&self, size: usize, allowance: &Allowance) -> io::Result<Block> {
        self.0.pass(Site::Allocation)?;
        self.0.live_blocks.fetch_add(1, SeqCst);
        Heap.allocate(size, allowance)
    }

    unsafe fn free(&self, block: Block) {
        self.0.live_blocks.fetch_sub(1, SeqCst);
        // SAFETY: passed on to the caller.
        unsafe { Heap.free(block) };
    }
}

impl Order for Faulty {
    fn prefix(&self, record: &[u8]) -> u64 {
        self.0.callback();
        Bytewise.prefix(record)
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        self.0.callback();
        a.cmp(b)
    }
}

type Workload = fn(&MemoryPool, &SpillSpace, &Arc<Fault>) -> Result<()>;

/// Spills because the pool is full, because the host asks, and while the output is being read.
fn sort(pool: &MemoryPool, space: &SpillSpace, fault: &Arc<Fault>) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    // Three prefixes among them all, so that spills and merges must call the comparison.
    let record = |id: u8| {
        [
            vec![id / 2 % 3; 8],
            vec![random.u8(..); random.usize(8 * KIB..32 * KIB)],
        ]
        .concat()
    };
    let mut records: Vec<_> = (0..24).map(record).collect();

    let mut sorter = ExternalSorter::new(&pool.task("task"), "sort", space, Faulty(fault.clone()));
    for (position, record) in records.iter().enumerate() {
        fault.retry(|| sorter.push(record))?;
        if [1, 3].contains(&position) {
            fault.retry(|| pool.reclaim(usize::MAX))?;
        }
    }
    records.sort_unstable();
    let mut sorted = sorter.finish()?;
    for position in 0..=records.len() {
        let expected = records.get(position).map(Vec::as_slice);
        assert!(
            fault.retry(|| Ok(sorted.next_record()? == expected))?,
            "record {position} is wrong"
        );
        if position % 10 == 3 {
            fault.retry(|| pool.reclaim(usize::MAX))?;
        }
    }
    Ok(())
}

/// Stores, replaces, builds and reads blocks at each level, while a task squeezes them out.
fn cache(pool: &MemoryPool, space: &SpillSpace, fault: &Arc<Fault>) -> Result<()> {
    let hook = fault.clone();
    let store = BlockStore::builder("cache").spill_space(space);
    let store = store.on_evict(move |_: &u8| hook.callback()).build(pool);
    let mut stored = HashMap::new();
    for step in 0..14 {
        let (key, bytes) = (step % 10, vec![step; (70 + usize::from(step)) * KIB]);
        let level = [
            Level::MemoryAndDisk,
            Level::MemoryOnly,
            Level::MemoryAndDisk,
            Level::DiskOnly,
        ];
        let level = level[usize::from(step) % 4];
        if step % 3 == 2 {
            let mut writer = store.writer(key, level)?;
            while let rest @ [_, ..] = &bytes[writer.len() as usize..] {
                let appended = writer.append(&rest[..rest.len().min(30 * KIB)]);
                appended.unwrap_or_else(|error| fault.acknowledge(&error));
            }
            if let Err(rejected) = writer.finish() {
                fault.acknowledge(&rejected.error);
                rejected.value.finish()?;
            }
        } else {
            fault.retry(|| store.put(key, &bytes, level))?;
        }
        stored.insert(key, (bytes, level));
        if step == 8 {
            drop(fault.retry(|| pool.task("task").reserve(pool.limit() * 2 / 3))?);
        }
    }
    for key in 0..10 {
        let (bytes, level) = &stored[&key];
        match fault.retry(|| store.get(&key))? {
            Some(block) => assert!(block[..] == bytes[..], "block {key} is wrong"),
            None => assert_eq!(*level, Level::MemoryOnly, "block {key} was lost"),
        }
    }
    Ok(())
}

fn descriptors_in(directory: &Path) -> usize {
    let entries = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
    targets
        .filter(|target| target.starts_with(directory))
        .count()
}

fn run_once(workload: Workload, policy: Policy, fault: &Arc<Fault>, directory: &Path) {
    let pool = MemoryPool::builder()
        .policy(policy)
        .limit(420 * KIB)
        .page_size(32 * KIB);
    let pool = pool
        .storage_fraction(0.25)
        .allocator(Faulty(fault.clone()))
        .build()
        .unwrap();
    let hook = fault.clone();
    let space = SpillSpace::builder()
        .directory(directory)
        .allow_ram(true)
        .max_descriptors(1)
        .fault_hook(move |transfer| match transfer {
            Transfer::Write(_) => hook.pass(Site::Write),
            _ => hook.pass(Site::Read),
        })
        .build()
        .unwrap();
    assert_eq!(descriptors_in(directory), 1);

    match panic::catch_unwind(AssertUnwindSafe(|| workload(&pool, &space, fault))) {
        Ok(Ok(())) => {}
        Ok(Err(error)) if fault.site == Site::Callback => fault.acknowledge(&error),
        Ok(Err(error)) => panic!("the workload could not carry on: {error}"),
        // A callback that runs outside any spill panics in its caller.
        Err(payload) if payload.is::<Panic>() => {}
        Err(payload) => panic::resume_unwind(payload),
    }

    assert_empty(&pool);
    assert_eq!((fault.live_blocks.load(SeqCst), space.used()), (0, 0));
    drop(space);
    assert_eq!(
        (
            descriptors_in(directory),
            fs::read_dir(directory).unwrap().count()
        ),
        (0, 0)
    );
}

/// Moves the fault on by one call at a time, until the workload ends before reaching it.
fn inject_everywhere(workload: Workload, site: Site) {
    let temporary = tempfile::tempdir().unwrap();
    let directory = temporary.path().canonicalize().unwrap();
    let cases = [
        (Policy::Cooperative, true),
        (Policy::Spark, true),
        (Policy::Cooperative, false),
    ];
    for (policy, lasting) in cases {
        let (mut nth, mut reported) = (0, 0);
        loop {
            let fault = Arc::new(Fault {
                site,
                nth,
                lasting: lasting.into(),
                calls: 0.into(),
                live_blocks: 0.into(),
                reported: 0.into(),
            });
            let (injected, directory) = (fault.clone(), directory.clone());
            let run = || watchdog(move || run_once(workload, policy, &injected, &directory));
            assert!(
                panic::catch_unwind(run).is_ok(),
                "{policy:?}, lasting: {lasting}, {fault:?}"
            );
            if !fault.has_struck() {
                break;
            }
            (nth, reported) = (nth + 1, reported + fault.reported.load(SeqCst));
        }
        println!("{site:?}, {policy:?}, lasting: {lasting}: {nth} faults, {reported} errors");
        assert!(
            nth >= 5 && (reported > 0 || !lasting),
            "the workload hardly meets this fault"
        );
    }
}

#[test]
fn a_sort_survives_any_failed_allocation() {
    inject_everywhere(sort, Site::Allocation);
}

#[test]
fn a_sort_survives_any_failed_write() {
    inject_everywhere(sort, Site::Write);
}

#[test]
fn a_sort_survives_any_failed_read() {
    inject_everywhere(sort, Site::Read);
}

#[test]
fn a_sort_leaves_nothing_behind_whichever_comparison_panics() {
    inject_everywhere(sort, Site::Callback);
}

#[test]
fn a_cache_survives_any_failed_allocation() {
    inject_everywhere(cache, Site::Allocation);
}

#[test]
fn a_cache_survives_any_failed_write() {
    inject_everywhere(cache, Site::Write);
}

#[test]
fn a_cache_survives_any_failed_read() {
    inject_everywhere(cache, Site::Read);
}

#[test]
fn a_cache_leaves_nothing_behind_whichever_eviction_panics() {
    inject_everywhere(cache, Site::Callback);
}
