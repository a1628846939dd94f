//! A spill space's settings.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt, io};

use super::container::{Container, FaultHook};
use super::lanes::Workers;
use super::layout::Quota;
use super::space::Shared;
use super::{Compression, SpillSpace, Transfer};
use crate::error::{DiskError, Result};

/// ext4 lets one write at a time extend a file, so concurrent spills need several.
const CONTAINERS_PER_DIRECTORY: usize = 4;

/// Describes a [`SpillSpace`].
#[derive(Default)]
#[must_use]
pub struct SpillSpaceBuilder {
    directories: Vec<PathBuf>,
    quota: Option<u64>,
    max_descriptors: Option<usize>,
    allow_ram: bool,
    buffered: bool,
    compression: Compression,
    hook: Option<FaultHook>,
}

impl SpillSpaceBuilder {
    /// Adds a directory, which must exist. Files go to each in turn. With none, the space is in
    /// `TMPDIR`, else `/var/tmp`.
    #[doc(alias = "spark.local.dir")]
    pub fn directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.directories.push(directory.into());
        self
    }

    /// The most bytes on disk at once, each file padded to 4 KiB. By default there is no limit.
    pub fn quota(mut self, bytes: u64) -> Self {
        self.quota = Some(bytes);
        self
    }

    /// The most descriptors to keep open, however many files there are. The default is four for
    /// each directory, and the least is one for each.
    pub fn max_descriptors(mut self, count: usize) -> Self {
        self.max_descriptors = Some(count);
        self
    }

    /// Accepts directories on tmpfs or ramfs, where a spill frees no memory unless there is swap.
    pub fn allow_ram(mut self, allow: bool) -> Self {
        self.allow_ram = allow;
        self
    }

    /// Whether to use direct I/O where the file system offers it, as is the default. Without it,
    /// each write is synced and dropped from the page cache, which is slower.
    pub fn direct_io(mut self, on: bool) -> Self {
        self.buffered = !on;
        self
    }

    /// How files are compressed. By default they are not.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// For tests: calls `hook`, on any thread, for each transfer to or from the disk. Its error is
    /// taken for the disk's, and it may damage what was read.
    pub fn fault_hook(
        mut self,
        hook: impl Fn(Transfer<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.hook = Some(Arc::new(hook));
        self
    }

    /// Opens the space's files, so that a bad directory shows now and not at the first spill.
    ///
    /// # Errors
    ///
    /// [`Error::Disk`](crate::Error::Disk) with [`DiskError::Directory`], [`DiskError::RamBacked`] or
    /// [`DiskError::TooFewDescriptors`]; [`Error::Io`](crate::Error::Io) if a thread cannot start.
    pub fn build(mut self) -> Result<SpillSpace> {
        if self.directories.is_empty() {
            let chosen = env::var_os("TMPDIR").filter(|path| !path.is_empty());
            self.directories
                .push(chosen.unwrap_or("/var/tmp".into()).into());
        }
        let (budget, directories) = (
            self.max_descriptors.unwrap_or(usize::MAX),
            self.directories.len(),
        );
        if budget < directories {
            return Err(DiskError::TooFewDescriptors {
                budget,
                directories,
            }
            .into());
        }
        let count = directories * CONTAINERS_PER_DIRECTORY.min(budget / directories);
        let containers = self
            .directories
            .iter()
            .cycle()
            .take(count)
            .map(|directory| self.open(directory));
        Ok(SpillSpace(Arc::new(Shared {
            containers: containers.collect::<Result<_, _>>()?,
            turn: 0.into(),
            quota: Arc::new(Quota {
                used: 0.into(),
                limit: self.quota.unwrap_or(u64::MAX),
            }),
            workers: Workers::start(count)?,
            compression: self.compression,
        })))
    }

    fn open(&self, directory: &Path) -> Result<Arc<Container>, DiskError> {
        let unusable = |source| DiskError::Directory {
            directory: directory.into(),
            source,
        };
        let container =
            Container::create(directory, !self.buffered, self.hook.clone()).map_err(unusable)?;
        if !self.allow_ram && container.is_in_ram().map_err(unusable)? {
            return Err(DiskError::RamBacked {
                directory: directory.into(),
            });
        }
        Ok(Arc::new(container))
    }
}

impl fmt::Debug for SpillSpaceBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpillSpaceBuilder")
            .field("directories", &self.directories)
            .field("quota", &self.quota)
            .field("compression", &self.compression)
            .finish_non_exhaustive()
    }
}
