//! Operators that finish whatever the size of their input, written on the public API alone.
//!
//! | Operator | Spark's | Output |
//! |---|---|---|
//! | [`ExternalSorter`] | `UnsafeExternalSorter` | records in the caller's [`Order`] |
//! | [`PartitionWriter`] | `ShuffleExternalSorter` | records by partition |
//! | `Aggregator` (feature `map`) | `UnsafeFixedWidthAggregationMap` | one value for each key |
//! | `BytesMap` (feature `map`) | `BytesToBytesMap` | look-ups; it does not spill |
//!
//! The first three can be spilled between any two calls, while their output is being read too. Each
//! works in 320 KiB plus three times its largest record. A record is under 4 GiB.
//!
//! Input has async forms. Finishing and reading use the processor and the disk on the calling thread,
//! so async code does those in `spawn_blocking`, a batch at a time.

#[cfg(feature = "map")]
mod aggregator;
mod index;
mod input;
#[cfg(feature = "map")]
mod map;
mod merge;
mod order;
mod output;
mod partition;
mod partition_file;
mod radix;
mod records;
mod run;
mod sorter;
mod spool;
mod tournament;

#[cfg(feature = "map")]
pub use aggregator::{Aggregator, Groups};
#[cfg(feature = "map")]
pub use map::BytesMap;
pub use order::{Bytewise, Order};
pub use partition::{PackedPointer, PartitionWriter, PartitionedRecords};
pub use partition_file::{PartitionFile, PartitionReader};
pub use sorter::{ExternalSorter, MergedRecords, SortedRecords};
