//! The block store.

#[path = "../common/mod.rs"]
mod common;

mod disk;
mod futures;
mod memory;
mod model;
mod rig;
mod spark_rules;
mod static_rules;
mod writer;
