//! Allocating, filling and freeing pages.

use std::alloc::System;
use std::hint::black_box;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result};
use crossbeam_queue::ArrayQueue;
use memmap2::{Advice, MmapMut};
use mimalloc::MiMalloc;
use tikv_jemallocator::Jemalloc;

use crate::allocators::{Source, accounted};
use crate::measure::{Series, Side, race, race_for};
use crate::spark::Spark;
use crate::table::{Table, Unit};
use crate::{KIB, MIB, ROOMY, output, pool};

const SIZES: [(&str, usize); 4] = [
    ("64 KiB", 64 * KIB),
    ("1 MiB", MIB),
    ("16 MiB", 16 * MIB),
    ("64 MiB", 64 * MIB),
];

pub fn cycle(table: &Table, spark: &mut Spark) -> Result<()> {
    fn side(name: &'static str, [source]: [impl Source; 1], size: usize) -> Side<'static> {
        Side::new(name, move || {
            black_box(&source.allocate(size)?);
            Ok(())
        })
    }

    for (name, size) in SIZES {
        let [ours, peers @ ..] = race([
            side("pagepool", [pool(ROOMY)?.task("bench")], size),
            side("glibc", accounted([System]), size),
            side("jemalloc", accounted([Jemalloc]), size),
            side("mimalloc", accounted([MiMalloc]), size),
        ])?;
        let spark = spark.in_each_mode(|mode| format!("page/{mode}/{}KiB", size / KIB))?;
        table
            .work(&format!("Allocate and free {name}"), &ours, Unit::Time)
            .against(peers.iter().chain(&spark), 2.0);
    }
    Ok(())
}

/// The pages that each thread keeps. Every step replaces one of them, chosen at random.
const LIVE_PAGES: usize = 64;
/// One replaced page in this many is left for the other thread to free.
const HANDED_OVER: usize = 8;

/// Sizes are whole 4 KiB units, spread evenly over the doublings from 64 KiB to 4 MiB.
fn churn<S: Source>(name: &'static str, [first, second]: [S; 2]) -> Side<'static> {
    let inboxes = Arc::new([(); 2].map(|()| ArrayQueue::<S::Page>::new(LIVE_PAGES)));
    let worker = |(me, source): (usize, S)| {
        let (inboxes, mut random) = (inboxes.clone(), fastrand::Rng::with_seed(me as u64));
        let mut live: Vec<_> = (0..LIVE_PAGES).map(|_| None).collect();
        move || {
            let least = 16 << random.usize(..6);
            let page = source.allocate(random.usize(least..2 * least) * 4 * KIB)?;
            let replaced = live[random.usize(..LIVE_PAGES)].replace(page);
            if let Some(page) = replaced.filter(|_| random.usize(..HANDED_OVER) == 0) {
                drop(inboxes[1 - me].push(page));
                drop(inboxes[me].pop());
            }
            Ok(())
        }
    };
    Side::parallel(name, [(0, first), (1, second)].map(worker))
}

pub fn random(table: &Table, _: &mut Spark) -> Result<()> {
    let pool = pool(ROOMY)?;
    let [ours, peers @ ..] = race([
        churn("pagepool", [pool.task("first"), pool.task("second")]),
        churn("glibc", accounted([System, System])),
        churn("jemalloc", accounted([Jemalloc, Jemalloc])),
        churn("mimalloc", accounted([MiMalloc, MiMalloc])),
    ])?;
    let work = "Random sizes and lifetimes, 2 threads";
    table.work(work, &ours, Unit::Time).against(&peers, 2.0);
    Ok(())
}

const FILLED: usize = 256 * MIB;
/// The page size of each round. One operation is all of these rounds.
const FILL_SIZES: [usize; 6] = [64 * KIB, 16 * MIB, 256 * KIB, 64 * MIB, MIB, 4 * MIB];

fn fill_rounds<S: Source>(source: &S) -> Result<()> {
    for size in FILL_SIZES {
        let mut pages = Vec::with_capacity(FILLED / size);
        for number in 0..FILLED / size {
            let mut page = source.allocate(size)?;
            S::fill(&mut page, number as u8 | 1)?;
            pages.push(page);
        }
        black_box(&pages);
    }
    Ok(())
}

pub fn fill(table: &Table, _: &mut Spark) -> Result<()> {
    fn side(name: &'static str, [source]: [impl Source; 1]) -> Side<'static> {
        Side::new(name, move || fill_rounds(&source))
    }

    let mut warm = MmapMut::map_anon(FILLED)?;
    warm.advise(Advice::HugePage)?;
    let memset = Side::new("memset", move || {
        for size in FILL_SIZES {
            for (number, chunk) in warm.chunks_mut(size).enumerate() {
                black_box(chunk).fill(number as u8 | 1);
            }
        }
        Ok(())
    });
    let sides = [
        side("pagepool", [pool(ROOMY)?.task("bench")]),
        memset,
        side("mimalloc", accounted([MiMalloc])),
        side("glibc", accounted([System])),
    ];
    let [ours, memset, mimalloc, glibc] = race_for(9, sides)?;
    let rate = Unit::Rate(FILLED * FILL_SIZES.len());
    table
        .work("Fill and free 256 MiB, sizes changing", &ours, rate)
        .against([&memset, &mimalloc], 0.9)
        .against([&glibc], 8.0);

    let peak = output(Command::new(env::current_exe()?).arg(FILL_ALONE))?;
    let peak = Series::single("pagepool", peak.trim().parse()?);
    let bound = Series::single("at most", (FILLED + 12 * MIB) as f64);
    table
        .work("Peak resident size of the process", &peak, Unit::Bytes)
        .against([&bound], 1.0);
    Ok(())
}

/// The argument that runs [`fill_alone`].
pub const FILL_ALONE: &str = "--fill-alone";

/// Fills pages in a process that no peer has used, and prints its peak resident size.
pub fn fill_alone() -> Result<()> {
    let task = pool(ROOMY)?.task("bench");
    (0..3).try_for_each(|_| fill_rounds(&task))?;
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|line| line.split_whitespace().next());
    let kib: usize = kib.context("no VmHWM line")?.parse()?;
    println!("{}", kib * KIB);
    Ok(())
}
