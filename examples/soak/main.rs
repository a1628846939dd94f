//! Keeps one pool under pressure from threads, async tasks and a cache, while tasks are cancelled
//! and the limit moves. It checks contents and the books as it goes, and fails at the first fault.
//!
//!     cargo run --example soak -- --seconds 600 --tasks 64
//!
//! It works in rounds. After each, nothing may be left charged or on disk. The seed fixes what each
//! worker sets out to do, but not how the workers interleave.

mod jobs;
mod round;
mod stamped;

use std::time::{Duration, Instant};
use std::{fs, panic, process};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use pagepool::config::ByteSize;
use pagepool::spill::SpillSpace;
use pagepool::{MemoryPool, Policy};
use tokio::runtime;

use round::{Round, Tally};

const POLICIES: [Policy; 3] = [Policy::Cooperative, Policy::Spark, Policy::Static];
const LONGEST_ROUND: Duration = Duration::from_secs(10);
/// Enough for each policy to have one round to warm up and two to compare.
const FEWEST_ROUNDS: u32 = 9;
/// How far resident size may rise, for the C allocator keeps some of what it is given back.
const RESIDENT_TOLERANCE: usize = 8 << 20;

/// Soaks a pool under each policy, and checks for hangs, wrong contents, drift and growth.
#[derive(Debug, Parser)]
struct Options {
    /// How long to run.
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many tasks run at once: half of them on threads, half async.
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(2..))]
    tasks: u16,
    /// The largest limit [default: 512 KiB for each task].
    #[arg(long)]
    memory: Option<ByteSize>,
    /// Where the random choices start.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// A figure from `/proc/self/status`, such as `VmRSS`.
fn process_size(field: &str) -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mut values = status
        .lines()
        .filter_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(ByteSize::parse(field, values.next().with_context(|| format!("no {field}"))?)?.0)
}

fn median(sizes: &mut [usize]) -> usize {
    sizes.sort_unstable();
    sizes[sizes.len() / 2]
}

fn main() -> Result<()> {
    let options = Options::parse();
    // The pool catches a panic in a callback, and here any panic is a failure.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));

    let tasks = usize::from(options.tasks);
    let limit = options
        .memory
        .map_or(tasks * (512 << 10), |memory| memory.0);
    let runtime = runtime::Builder::new_multi_thread().enable_time().build()?;
    let space = SpillSpace::new()?;
    let build = |&policy| {
        let handle = runtime.handle().clone();
        MemoryPool::builder()
            .policy(policy)
            .limit(limit)
            .page_size(64 << 10)
            .storage_fraction(0.25)
            // With no deadline, a request that nothing will wake is a hang and not a refusal.
            .timeout(Duration::MAX)
            .offload(move |job| drop(handle.spawn_blocking(job)))
            .build()
    };
    let pools = POLICIES.iter().map(build).collect::<Result<Vec<_>, _>>()?;

    let (began, total) = (Instant::now(), Duration::from_secs(options.seconds.into()));
    let length = LONGEST_ROUND.min(total / FEWEST_ROUNDS);
    let mut random = fastrand::Rng::with_seed(options.seed);
    let (mut tally, mut resident) = (Tally::default(), Vec::new());
    while began.elapsed() < total || resident.len() < FEWEST_ROUNDS as usize {
        let (number, turn) = (resident.len() + 1, resident.len() % POLICIES.len());
        let (policy, round) = (POLICIES[turn], Round::new(&pools[turn], &space, tasks));
        let outcome = round.run(runtime.handle(), length, random.fork());
        let outcome = outcome.unwrap_or_else(|error| {
            // Dropping the runtime would wait for whatever has hung.
            eprintln!("round {number}, under {policy:?}, failed: {error:#}");
            process::exit(1);
        });
        resident.push(process_size("VmRSS")?);
        println!(
            "round {number}, {policy:?}: {outcome}; RSS {}",
            ByteSize(resident[number - 1])
        );
        tally += outcome;
    }

    println!(
        "{} s, {tasks} tasks, limit {}: {tally}",
        began.elapsed().as_secs(),
        ByteSize(limit)
    );
    for (policy, pool) in POLICIES.iter().zip(&pools) {
        let snapshot = pool.snapshot();
        let (tasks, cache) = (snapshot.activity, snapshot.cache_activity);
        let (spills, waits, evictions) = (tasks.spills, tasks.waits, cache.evictions);
        println!(
            "{policy:?}: {spills} spills, {waits} waits, {evictions} evictions, peak {}",
            ByteSize(snapshot.peak)
        );
    }
    let third = resident.len() / 3;
    let (middle, last) = resident[third..].split_at_mut(third);
    let (middle, last) = (median(middle), median(last));
    println!(
        "RSS between rounds: {} in the middle third, {} in the last; {} at its peak",
        ByteSize(middle),
        ByteSize(last),
        ByteSize(process_size("VmHWM")?)
    );
    ensure!(tally.completed > 0, "no job was completed");
    ensure!(
        last <= middle + RESIDENT_TOLERANCE,
        "resident size is growing"
    );
    Ok(())
}
