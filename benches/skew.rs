//! Eight tasks sort the same records under the cooperative policy and under Spark's rule.
//!
//! `cargo bench --bench skew`. The last line ends with the ratio of bytes spilled, ours to Spark's,
//! when one task has 80% of the records and the pool would just hold that task alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Result, ensure};
use pagepool::config::ByteSize;
use pagepool::operators::{Bytewise, ExternalSorter};
use pagepool::spill::{SpillSpace, Transfer};
use pagepool::{MemoryPool, Policy, TaskMemoryManager};

const MIB: usize = 1 << 20;
const RECORD_SIZE: usize = 100;
/// The input is 2.8 million records, in batches that are each split among the tasks.
const BATCHES: usize = 400;
const SKEWED: [usize; 8] = [5600, 200, 200, 200, 200, 200, 200, 200];
const EVEN: [usize; 8] = [875; 8];
const REPEATS: usize = 5;

/// How records reach the tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Feed {
    /// One stream is partitioned among them, so they all run until it ends.
    Exchange,
    /// Each reads a partition of its own at full speed, so the small ones end early.
    Scan,
}

/// One engine's pool and disk.
struct Engine {
    pool: MemoryPool,
    space: SpillSpace,
    written: Arc<AtomicUsize>,
}

impl Engine {
    fn new(policy: Policy, limit: usize) -> Result<Self> {
        let written = Arc::<AtomicUsize>::default();
        let counter = written.clone();
        let space = SpillSpace::builder().fault_hook(move |transfer| {
            if let Transfer::Write(len) = transfer {
                counter.fetch_add(len, Relaxed);
            }
            Ok(())
        });
        let pool = MemoryPool::builder()
            .policy(policy)
            .limit(limit)
            .page_size(MIB);
        Ok(Self {
            pool: pool.build()?,
            space: space.build()?,
            written,
        })
    }

    /// Sorts batches of random records, of the given lengths, and checks what comes out.
    fn sort(&self, seed: usize, batches: impl Iterator<Item = usize>) -> Result<()> {
        let task = self.pool.task("sort");
        let mut sorter = ExternalSorter::new(&task, "sort", &self.space, Bytewise);
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let key = |record: &[u8]| u64::from_be_bytes(*record.first_chunk().unwrap());
        let (mut batch, mut checksum) = (Vec::new(), 0u64);
        for records in batches {
            batch.resize(records * RECORD_SIZE, 0);
            random.fill(&mut batch);
            checksum = batch
                .chunks(RECORD_SIZE)
                .map(key)
                .fold(checksum, u64::wrapping_add);
            sorter.extend(batch.chunks(RECORD_SIZE))?;
        }
        let (mut sorted, mut last) = (sorter.finish()?, 0);
        while let Some(record) = sorted.next_record()? {
            ensure!(last <= key(record), "records are out of order");
            last = key(record);
            checksum = checksum.wrapping_sub(last);
        }
        ensure!(checksum == 0, "records were lost");
        Ok(())
    }

    /// Runs a task for each of `shares`, its records per batch.
    fn sort_all(&self, shares: &[usize], feed: Feed) -> Result<()> {
        thread::scope(|scope| {
            let start = |seed| {
                let (sender, batches) = sync_channel(if feed == Feed::Scan { BATCHES } else { 2 });
                (
                    sender,
                    scope.spawn(move || self.sort(seed, batches.into_iter())),
                )
            };
            let (senders, tasks): (Vec<_>, Vec<_>) = (0..shares.len()).map(start).unzip();
            for (sender, &records) in iter::zip(&senders, shares)
                .cycle()
                .take(BATCHES * shares.len())
            {
                // A task that has failed says why when it is joined.
                let _ = sender.send(records);
            }
            drop(senders);
            tasks.into_iter().try_for_each(|task| task.join().unwrap())
        })
    }
}

fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values[values.len() / 2]
}

/// Prints a row of medians, and returns the ratios of bytes spilled and of time.
fn compare(name: &str, shares: &[usize], feed: Feed, limit: usize) -> Result<(f64, f64)> {
    let mut runs: [Vec<(usize, u64, Duration)>; 2] = Default::default();
    // Memory that the kernel has not used lately is slower to fault in. So the first round is not
    // counted, and the policies take turns to go first.
    for round in 0..=REPEATS {
        for side in [round % 2, 1 - round % 2] {
            let policy = [Policy::Cooperative, Policy::Spark][side];
            let (engine, began) = (Engine::new(policy, limit)?, Instant::now());
            engine.sort_all(shares, feed)?;
            let spills = engine.pool.snapshot().activity.spills;
            if round > 0 {
                runs[side].push((engine.written.load(Relaxed), spills, began.elapsed()));
            }
        }
    }
    print!("{name:<7}{:<9}{:>5} MiB", format!("{feed:?}"), limit / MIB);
    let [ours, spark] = runs.map(|runs| {
        let bytes = median(runs.iter().map(|run| run.0));
        let spills = median(runs.iter().map(|run| run.1));
        let seconds = median(runs.iter().map(|run| run.2)).as_secs_f64();
        print!(" |{:>5} MiB{spills:>7}{seconds:>7.2} s", bytes / MIB);
        (bytes as f64, seconds)
    });
    println!();
    Ok((ours.0 / spark.0, ours.1 / spark.1))
}

/// Builds a table that cannot be spilled, beside three sorters that run for as long as it does.
fn build_beside_sorters(policy: Policy, limit: usize, table_size: usize) -> Result<String> {
    let (engine, built) = (&Engine::new(policy, limit)?, &AtomicBool::new(false));
    let build = |task: TaskMemoryManager| -> pagepool::Result<Vec<_>> {
        let page = |_| Ok(task.allocate_page(MIB)?.zeroed());
        (0..table_size.div_ceil(MIB)).map(page).collect()
    };
    thread::scope(|scope| {
        let batches = || iter::repeat(1000).take_while(|_| !built.load(Relaxed));
        let sorters = [0, 1, 2].map(|seed| scope.spawn(move || engine.sort(seed, batches())));
        // The table arrives to a pool that they have already filled.
        while engine.written.load(Relaxed) == 0
            && !sorters.iter().all(|sorter| sorter.is_finished())
        {
            thread::sleep(Duration::from_millis(1));
        }
        let outcome = match build(engine.pool.task("join")) {
            Ok(_) => "completes".to_owned(),
            Err(pagepool::Error::OutOfMemory(error)) => {
                format!("fails at {}", ByteSize(error.held))
            }
            Err(error) => format!("fails: {error}"),
        };
        built.store(true, Relaxed);
        sorters
            .into_iter()
            .try_for_each(|sorter| sorter.join().unwrap())?;
        Ok(outcome)
    })
}

fn main() -> Result<()> {
    let alone = Engine::new(Policy::Cooperative, 4096 * MIB)?;
    alone.sort_all(&SKEWED[..1], Feed::Scan)?;
    let fit = alone.pool.snapshot().peak;
    drop(alone);
    let input = BATCHES * SKEWED.iter().sum::<usize>() * RECORD_SIZE;
    println!(
        "{} of records; the large task alone needs {}",
        ByteSize(input),
        ByteSize(fit)
    );
    println!("medians of {REPEATS} runs: bytes written, spills and time");
    println!(
        "{:<7}{:<9}{:>9} | {:<24} | Spark",
        "data", "feed", "pool", "Cooperative"
    );

    let (headline, _) = compare("skewed", &SKEWED, Feed::Exchange, fit)?;
    for limit in [fit / 2, fit / 4 * 3, fit / 2 * 3] {
        compare("skewed", &SKEWED, Feed::Exchange, limit)?;
    }
    compare("skewed", &SKEWED, Feed::Scan, fit)?;
    let mut even = Vec::new();
    for limit in [fit, fit / 4, fit * 2] {
        even.push(compare("even", &EVEN, Feed::Exchange, limit)?.1);
    }
    even.push(compare("even", &EVEN, Feed::Scan, fit)?.1);
    let even = even.iter().product::<f64>().powf(1.0 / even.len() as f64);

    for policy in [Policy::Cooperative, Policy::Spark] {
        let outcome = build_beside_sorters(policy, 100 * MIB, 70 * MIB)?;
        println!("an unspillable 70 MiB beside three sorters in 100 MiB, {policy:?}: {outcome}");
    }
    println!("time with no skew (geometric mean), Cooperative / Spark: {even:.2}");
    println!("bytes spilled with skew, Cooperative / Spark: {headline:.2}");
    Ok(())
}
