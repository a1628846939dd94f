//! Times pagepool side by side with its peers, and prints a Markdown table.
//!
//! Each argument selects the benchmarks whose names contain it. `docs/performance.md` has the method.

mod addresses;
mod allocators;
mod disk;
mod example;
mod measure;
mod operators;
mod pages;
mod reserve;
mod spark;
mod table;

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use pagepool::MemoryPool;

use spark::Spark;
use table::Table;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
/// A limit that no benchmark comes near.
const ROOMY: usize = 64 * GIB;

type Benchmark = fn(&Table, &mut Spark) -> Result<()>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("reserve/held", reserve::held),
    ("reserve/threads", reserve::two_threads),
    ("reserve/crowded", reserve::crowded),
    ("reserve/zero", reserve::from_zero),
    ("reserve/full", reserve::nearly_full),
    ("reserve/grow", reserve::grow),
    ("task", reserve::task),
    ("page/cycle", pages::cycle),
    ("page/random", pages::random),
    ("page/fill", pages::fill),
    ("address", addresses::resolve),
    ("spill", disk::spill),
    ("sort/memory", operators::sort_in_memory),
    ("sort/disk", operators::sort_with_spills),
    ("example", example::sort),
    ("map", operators::map),
];

fn main() -> Result<()> {
    let filters: Vec<_> = std::env::args().skip(1).collect();
    if filters == [pages::FILL_ALONE] {
        return pages::fill_alone();
    }
    let names: Vec<_> = BENCHMARKS.iter().map(|&(name, _)| name).collect();
    for filter in &filters {
        if !names.iter().any(|name| name.contains(filter)) {
            bail!("{filter:?} matches none of {}", names.join(", "));
        }
    }
    let mut spark = Spark::from_environment()?;
    Table::print_header();
    for &(name, benchmark) in BENCHMARKS {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(filter)) {
            benchmark(&Table::new(name), &mut spark)?;
        }
    }
    Ok(())
}

/// A pool with every setting but its limit left at the default.
fn pool(limit: usize) -> Result<MemoryPool> {
    Ok(MemoryPool::builder().limit(limit).build()?)
}

/// SplitMix64's output number `index`, as `Baseline.java` computes it.
fn mix(index: u64) -> u64 {
    let z = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

/// Runs `command` to a successful end, and returns what it printed.
fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program:?}"))?;
    ensure!(output.status.success(), "{program:?}: {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
