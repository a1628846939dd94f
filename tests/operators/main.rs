//! The sorter, the hash map, aggregation and the partition writer.

#[path = "../common/mod.rs"]
mod common;

mod agreement;
mod futures;
mod limits;
mod retries;
