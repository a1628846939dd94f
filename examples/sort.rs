//! Sorts lines as `LC_ALL=C sort` does, with several tasks under one hard memory limit.
//!
//! `cargo run --release --example sort -- [INPUT] [-o OUTPUT] [--memory SIZE] [--tasks N]`

mod common;

use std::thread;

use anyhow::{Result, ensure};
use common::{Digest, Job};
use pagepool::TaskMemoryManager;
use pagepool::operators::{Bytewise, ExternalSorter, MergedRecords, SortedRecords};

fn main() -> std::process::ExitCode {
    common::run("Sorts lines by their bytes, within a memory limit.", sort)
}

fn sort(job: &Job) -> Result<()> {
    // Each task sorts whichever chunks it gets. When the pool is full, whoever needs memory has
    // the largest sorter spilled, its own or another's.
    let parts = thread::scope(|scope| {
        let workers = job
            .tasks
            .iter()
            .map(|task| scope.spawn(|| job.or_cancel(sort_part(job, task))));
        common::join_all(workers)
    })?;

    let mut merged = MergedRecords::new(parts, Bytewise);
    let mut output = job.create_output()?;
    let (mut digest, mut previous) = (Digest::default(), Vec::new());
    while let Some(line) = merged.next_record()? {
        if job.input.is_generated() {
            ensure!(&previous[..] <= line, "the output is out of order");
            line.clone_into(&mut previous);
            digest.add(line, 1);
        }
        // Generated lines are of interest only to someone who asks for them.
        if !job.input.is_generated() || output.is_named() {
            output.write_line(b"", line)?;
        }
    }
    job.input.check(digest)?;
    output.commit()
}

fn sort_part(job: &Job, task: &TaskMemoryManager) -> Result<SortedRecords> {
    let mut sorter = ExternalSorter::new(task, "lines", &job.space, Bytewise);
    while let Some(chunk) = job.input.next_chunk(task)? {
        sorter.extend(chunk.lines())?;
    }
    Ok(sorter.finish()?)
}
