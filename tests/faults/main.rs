//! Ways in which memory managers have failed in the field, each held to its right outcome.

#[path = "../common/mod.rs"]
mod common;

mod addresses;
mod arrow;
mod cache;
mod deadlocks;
mod diagnosis;
mod disk;
mod fairness;
mod leaks;
mod merging;
mod reclaim;
mod resident;
mod settings;
mod waiting;
