//! Spill files.

#[path = "../error/disk.rs"]
mod error;

pub use error::DiskError;
