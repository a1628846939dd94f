//! Spill files: checksummed, private, and gone with the process.
//!
//! A [`SpillSpace`] keeps a few files that have no name, and every [`SpillFile`] is a set of extents
//! in one of them. So the number of runs is not bounded by descriptors, and nothing is left behind
//! even by `kill -9`. I/O is direct, which keeps spills out of the page cache, and runs on the
//! space's threads while the caller fills or drains the other half of its [`SpillBuffer`].
//!
//! ```
//! use std::io::{Read, Write};
//! use pagepool::MemoryPool;
//! use pagepool::spill::{SpillBuffer, SpillSpace};
//!
//! let pool = MemoryPool::builder().limit(8 << 20).build()?;
//! let space = SpillSpace::new()?;
//! let mut buffer = SpillBuffer::new(pool.task("sort").allocate_page(1 << 20)?);
//!
//! let mut writer = space.writer(&mut buffer)?;
//! writer.write_all(b"a sorted run")?;
//! let run = writer.finish()?;
//!
//! let mut text = String::new();
//! run.reader(&mut buffer)?.read_to_string(&mut text)?;
//! assert_eq!(text, "a sorted run");
//! # Ok::<(), pagepool::Error>(())
//! ```

mod buffer;
mod builder;
mod compression;
mod container;
mod file;
mod lanes;
mod layout;
mod reader;
mod space;
mod writer;

pub use buffer::SpillBuffer;
pub use builder::SpillSpaceBuilder;
pub use compression::Compression;
pub use container::Transfer;
pub use file::SpillFile;
pub use reader::SpillReader;
pub use space::SpillSpace;
pub use writer::SpillWriter;

/// What direct I/O needs of addresses, offsets and lengths, on devices with sectors up to 4 KiB.
const SECTOR: usize = 4 << 10;
/// The bytes under one checksum, and in one compressed block. No read is smaller.
const BLOCK: usize = 16 << 10;
/// The unit in which offsets in a container are handed out. Only what is written takes disk space.
const SLOT: usize = 4 << 20;
