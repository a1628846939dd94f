//! Counts each distinct line, with several tasks under one hard memory limit.
//!
//! `cargo run --release --example group_by -- [INPUT] [-o OUTPUT] [--memory SIZE] [--tasks N]`

mod common;

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::Result;
use common::{Chunk, Digest, Job};
use pagepool::operators::{Aggregator, Groups};
use pagepool::{TaskMemoryManager, TaskOptions};

/// The lines of a chunk that belong to one task.
type Share = (Arc<Chunk>, Vec<Range<usize>>);

fn main() -> std::process::ExitCode {
    common::run(
        "Prints each distinct line after its count and a tab, within a memory limit.",
        group_by,
    )
}

fn group_by(job: &Job) -> Result<()> {
    let parts = thread::scope(|scope| {
        let (senders, workers): (Vec<_>, Vec<_>) = (job.tasks.iter())
            .map(|task| {
                let (sender, shares) = mpsc::sync_channel(2);
                (
                    sender,
                    scope.spawn(|| job.or_cancel(count(job, task, shares))),
                )
            })
            .unzip();
        let routed = job.or_cancel(route(job, senders));
        let parts = common::join_all(workers)?;
        routed.map(|()| parts)
    })?;

    let mut output = job.create_output()?;
    // A terminal gets only a taste of generated lines.
    let mut shown = if job.input.is_generated() && output.is_terminal() {
        0..10
    } else {
        0..u64::MAX
    };
    let (mut digest, mut label) = (Digest::default(), Vec::new());
    for mut groups in parts {
        while let Some((line, count)) = groups.next_group()? {
            if job.input.is_generated() {
                digest.add(line, number(count));
            }
            if shown.next().is_some() {
                label.clear();
                label.extend_from_slice(itoa::Buffer::new().format(number(count)).as_bytes());
                label.push(b'\t');
                output.write_line(&label, line)?;
            }
        }
    }
    job.input.check(digest)?;
    output.commit()
}

/// Sends equal lines to the same task.
fn route(job: &Job, senders: Vec<SyncSender<Share>>) -> Result<()> {
    // Other threads free this task's chunks, so it is not stuck just because it waits.
    let reader = job
        .group
        .task(TaskOptions::new("reader").drivers(usize::MAX));
    let hasher = foldhash::quality::RandomState::default();
    while let Some(chunk) = job.input.next_chunk(&reader)? {
        let mut shares = vec![Vec::new(); senders.len()];
        for range in chunk.ranges() {
            shares[hasher.hash_one(&chunk[range.clone()]) as usize % senders.len()].push(range);
        }
        let chunk = Arc::new(chunk);
        for (sender, ranges) in senders.iter().zip(shares) {
            // A task that has gone reports its own error, and has cancelled this one.
            _ = sender.send((chunk.clone(), ranges));
        }
    }
    Ok(())
}

fn count(job: &Job, task: &TaskMemoryManager, shares: Receiver<Share>) -> Result<Groups> {
    let mut counts: Aggregator = Aggregator::new(task, "counts", &job.space, |sum, more| {
        sum.copy_from_slice(&(number(sum) + number(more)).to_ne_bytes());
    });
    for (chunk, ranges) in shares {
        counts.extend(
            ranges
                .into_iter()
                .map(|range| (&chunk[range], 1_u64.to_ne_bytes())),
        )?;
    }
    Ok(counts.finish()?)
}

fn number(bytes: &[u8]) -> u64 {
    bytemuck::pod_read_unaligned(bytes)
}
