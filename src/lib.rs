//! Spark's memory discipline for query engines.

pub mod config;
pub mod spill;
