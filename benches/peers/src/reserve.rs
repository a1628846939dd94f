//! Accounting alone: reservations and tasks.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use datafusion_execution::memory_pool::{
    self as fusion, FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryReservation,
};
use pagepool::{MemoryPool, Reservation};

use crate::measure::{Series, Side, race, race_for};
use crate::spark::Spark;
use crate::table::{Table, Unit};
use crate::{GIB, KIB, ROOMY, pool};

const STEP: usize = 4 * KIB;
const OTHERS: usize = 1024;
/// Up to 1.2 times as slow counts as level.
const LEVEL: f64 = 1.0 / 1.2;

pub fn greedy() -> Arc<dyn fusion::MemoryPool> {
    Arc::new(GreedyMemoryPool::new(ROOMY))
}

fn fair() -> Arc<dyn fusion::MemoryPool> {
    Arc::new(FairSpillPool::new(ROOMY))
}

/// A DataFusion consumer that holds a little.
pub fn register(pool: &Arc<dyn fusion::MemoryPool>) -> MemoryReservation {
    let consumer = MemoryConsumer::new("bench").with_can_spill(true);
    let reservation = consumer.register(pool);
    reservation.grow(STEP);
    reservation
}

/// Reserves and releases, in a new task that holds `held` bytes.
fn our_pair(pool: &MemoryPool, held: usize) -> Result<impl FnMut() -> Result<()> + use<>> {
    let (mut reservation, step) = (pool.task("bench").reserve(held)?, black_box(STEP));
    Ok(move || {
        reservation.grow(step)?;
        Ok(reservation.shrink(step)?)
    })
}

fn their_pair(pool: &Arc<dyn fusion::MemoryPool>) -> impl FnMut() -> Result<()> + use<> {
    let (reservation, step) = (register(pool), black_box(STEP));
    move || {
        reservation.try_grow(step)?;
        reservation.shrink(step);
        Ok(())
    }
}

/// Starts `tasks` tasks that hold `bytes` between them.
fn crowd(pool: &MemoryPool, tasks: usize, bytes: usize) -> Result<Vec<Reservation>> {
    let others = (0..tasks).map(|_| pool.task("other").reserve(bytes / tasks));
    Ok(others.collect::<Result<_, _>>()?)
}

pub fn held(table: &Table, spark: &mut Spark) -> Result<()> {
    let counter = AtomicUsize::new(0);
    let [ours, greedy, fair, floor] = race([
        Side::new("pagepool", our_pair(&pool(ROOMY)?, STEP)?),
        Side::new("Greedy", their_pair(&greedy())),
        Side::new("Fair", their_pair(&fair())),
        Side::new("two bare atomics", || {
            black_box(&counter).fetch_add(STEP, Relaxed);
            black_box(&counter).fetch_sub(STEP, Relaxed);
            Ok(())
        }),
    ])?;
    let spark = spark.figure("accounting", "acquire+release/1-thread/0-others")?;
    table
        .work("Reserve and release 4 KiB", &ours, Unit::Time)
        .against([&greedy, &fair], 2.0)
        .against(&spark, 30.0)
        .against([&floor], LEVEL);
    Ok(())
}

pub fn two_threads(table: &Table, spark: &mut Spark) -> Result<()> {
    let (pool, greedy, fair) = (pool(ROOMY)?, greedy(), fair());
    let [ours, greedy, fair] = race([
        Side::parallel("pagepool", [our_pair(&pool, STEP)?, our_pair(&pool, STEP)?]),
        Side::parallel("Greedy", [&greedy; 2].map(their_pair)),
        Side::parallel("Fair", [&fair; 2].map(their_pair)),
    ])?;
    let spark = spark.figure("accounting", "acquire+release/2-threads/per-thread")?;
    table
        .work("The same, 2 threads on 2 tasks", &ours, Unit::Time)
        .against([greedy, fair].iter().chain(&spark), 6.0);
    Ok(())
}

pub fn crowded(table: &Table, spark: &mut Spark) -> Result<()> {
    let (busy, quiet) = (pool(ROOMY)?, pool(ROOMY)?);
    let _others = crowd(&busy, OTHERS, OTHERS * STEP)?;
    let [ours, alone] = race([
        Side::new("pagepool", our_pair(&busy, STEP)?),
        Side::new("pagepool alone", our_pair(&quiet, STEP)?),
    ])?;
    let spark = spark.figure("accounting", "acquire+release/1-thread/1024-others")?;
    table
        .work("The same, 1,024 other tasks", &ours, Unit::Time)
        .against([alone].iter().chain(&spark), LEVEL);
    Ok(())
}

pub fn from_zero(table: &Table, spark: &mut Spark) -> Result<()> {
    let (quiet, busy) = (pool(ROOMY)?, pool(ROOMY)?);
    let _others = crowd(&busy, OTHERS, OTHERS * STEP)?;
    let [alone, crowded] = race([
        Side::new("pagepool alone", our_pair(&quiet, 0)?),
        Side::new("pagepool", our_pair(&busy, 0)?),
    ])?;
    let spark = spark.figure("accounting", "acquire+release/from-zero")?;
    table
        .work("The same, from zero bytes", &alone, Unit::Time)
        .against(&spark, 4.0);
    table
        .work("From zero, 1,024 other tasks", &crowded, Unit::Time)
        .against([&alone], LEVEL);
    Ok(())
}

pub fn nearly_full(table: &Table, spark: &mut Spark) -> Result<()> {
    let (quiet, busy, taken) = (pool(GIB)?, pool(GIB)?, GIB / 100 * 99);
    let _others = (crowd(&quiet, 1, taken)?, crowd(&busy, OTHERS, taken)?);
    let [few, crowded] = race([
        Side::new("pagepool with one", our_pair(&quiet, STEP)?),
        Side::new("pagepool", our_pair(&busy, STEP)?),
    ])?;
    let spark = spark.figure("accounting", "acquire+release/nearly-full")?;
    table
        .work("The same, pool 99% full", &few, Unit::Time)
        .against(&spark, 4.0);
    table
        .work("99% full, 1,024 other tasks", &crowded, Unit::Time)
        .against([&few], LEVEL);
    Ok(())
}

/// Each climb is a new consumer's first, so nothing is left booked from the one before.
pub fn grow(table: &Table, _: &mut Spark) -> Result<()> {
    let (pool, greedy, step) = (pool(ROOMY)?, greedy(), black_box(STEP));
    let ours = Side::new("pagepool", || {
        let mut reservation = pool.task("bench").reserve(step)?;
        for _ in 1..GIB / STEP {
            reservation.grow(step)?;
        }
        Ok(())
    });
    let theirs = Side::new("Greedy", || {
        let reservation = register(&greedy);
        for _ in 1..GIB / STEP {
            reservation.try_grow(step)?;
        }
        Ok(())
    });
    let [ours, greedy] = race_for(101, [ours, theirs])?;
    table
        .work("Grow to 1 GiB by 4 KiB, release", &ours, Unit::Time)
        .against([&greedy], 2.0);
    Ok(())
}

pub fn task(table: &Table, spark: &mut Spark) -> Result<()> {
    let pool = pool(ROOMY)?;
    let [ours] = race([Side::new("pagepool", || {
        let task = pool.task("bench");
        drop(task.reserve(STEP)?);
        ensure!(task.finish().peak == STEP);
        Ok(())
    })])?;
    let time = spark.figure("accounting", "task-create+acquire+release+cleanup")?;
    table
        .work("Create a task, reserve, finish", &ours, Unit::Time)
        .against(&time, 20.0);

    let mut tasks = Vec::with_capacity(OTHERS);
    let before = heap_in_use();
    for _ in 0..OTHERS {
        tasks.push(pool.task("bench").reserve(STEP)?);
    }
    let ours = Series::single("pagepool", (heap_in_use() - before) as f64 / OTHERS as f64);
    let size = spark.figure("accounting", "task-footprint")?;
    let bound = Series::single("at most", KIB as f64);
    table
        .work("Heap for each of 1,024 tasks", &ours, Unit::Bytes)
        .against([bound].iter().chain(&size), 1.0);
    Ok(())
}

/// What glibc has handed out, its headers included.
fn heap_in_use() -> usize {
    // SAFETY: it only reads the allocator's counters.
    let info = unsafe { libc::mallinfo2() };
    info.uordblks + info.hblkhd
}
