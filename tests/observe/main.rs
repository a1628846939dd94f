//! Snapshots, events, leak reports, metrics and timelines, held to a workload with known figures.

#[path = "../common/mod.rs"]
mod common;

mod leaks;
mod metrics;
mod snapshot;
mod timeline;
mod workload;
