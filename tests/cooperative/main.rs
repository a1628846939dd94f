//! What the cooperative policy promises.

#[path = "../common/mod.rs"]
mod common;

mod asynchronous;
mod deadlock;
mod groups;
mod lending;
mod limits;
mod order;
mod skew;
