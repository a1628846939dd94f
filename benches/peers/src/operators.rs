//! The sorter and the hash map, on the records that `Baseline.java` uses.
//!
//! As there, each run starts with a new pool and so with cold memory, and checks its own answer.

use anyhow::{Context, Result, ensure};
use pagepool::operators::{BytesMap, Bytewise, ExternalSorter};
use pagepool::spill::SpillSpace;

use crate::measure::{Side, race_for};
use crate::spark::Spark;
use crate::table::{Table, Unit};
use crate::{GIB, MIB, mix, pool};

const RECORDS: u64 = 5_000_000;
const RUNS: usize = 5;

pub fn sort_in_memory(table: &Table, spark: &mut Spark) -> Result<()> {
    let [ours] = race_for(RUNS, [Side::new("pagepool", || sort(4 * GIB))])?;
    table
        .work("Sort 5 M × 100 B in memory", &ours, Unit::Time)
        .against(&spark.figure("sort", "sort/5Mx100B/in-memory")?, 3.0);
    Ok(())
}

pub fn sort_with_spills(table: &Table, spark: &mut Spark) -> Result<()> {
    let [ours] = race_for(RUNS, [Side::new("pagepool", || sort(64 * MIB))])?;
    table
        .work("The same, in a 64 MiB pool", &ours, Unit::Time)
        .against(&spark.figure("sort", "sort/5Mx100B/64MiB-pool")?, 3.0);
    Ok(())
}

/// Sorts 100-byte records that start with a random 8-byte key, and reads the keys back.
fn sort(limit: usize) -> Result<()> {
    let (task, space) = (pool(limit)?.task("bench"), SpillSpace::new()?);
    let mut sorter = ExternalSorter::new(&task, "sort", &space, Bytewise);
    let mut sum = 0_u64;
    sorter.extend((0..RECORDS).map(mix).map(|key| {
        let mut record = [0; 100];
        record[..8].copy_from_slice(&key.to_be_bytes());
        sum = sum.wrapping_add(key);
        record
    }))?;

    let (mut sorted, mut previous, mut seen) = (sorter.finish()?, 0, 0);
    while let Some(record) = sorted.next_record()? {
        let key = u64::from_be_bytes(*record.first_chunk().context("short record")?);
        ensure!(key >= previous, "out of order");
        (previous, sum, seen) = (key, sum.wrapping_sub(key), seen + 1);
    }
    drop(sorted);
    ensure!(seen == RECORDS && sum == 0, "lost records");
    ensure!(task.finish().leaked() == 0, "lost memory");
    Ok(())
}

pub fn map(table: &Table, spark: &mut Spark) -> Result<()> {
    let [ours] = race_for(RUNS, [Side::new("pagepool", insert_and_look_up)])?;
    table
        .work("5 M inserts and look-ups", &ours, Unit::Time)
        .against(&spark.figure("map", "hash-map/5M/insert+lookup")?, 3.0);
    Ok(())
}

/// Inserts distinct 8-byte keys with 8-byte values into a growing map, then looks each one up.
fn insert_and_look_up() -> Result<()> {
    let mut map = BytesMap::new(pool(4 * GIB)?.task("bench").account("map"));
    let pairs = || (0..RECORDS).map(|index| (mix(index).to_ne_bytes(), index.to_ne_bytes()));
    for (key, value) in pairs() {
        map.get_or_insert(&key, &value)?;
    }
    for (key, value) in pairs() {
        ensure!(map.get(&key) == Some(&value[..]), "lost key");
    }
    Ok(())
}
