//! Building a block whose size is not known, which Spark calls unrolling.

use std::sync::Arc;
use std::{fmt, io};

use super::data::{self, Data};
use super::shared::Shared;
use super::{BlockOptions, Key, Level, Stored};
use crate::spill::{SpillFile, SpillSpace};
use crate::{Error, Rejected, Request, Reservation, Result};

/// The least that the buffer grows by while there is free memory.
const SMALLEST_STEP: usize = 4 << 10;
/// On its way to disk a block is written in parts of this size, if the memory is free.
const LARGEST_PART: usize = 1 << 20;
/// Otherwise the parts are this large, charged or not, so that a full pool does not turn every
/// record into a file of its own.
const SMALLEST_PART: usize = 64 << 10;
/// Above this, glibc gives a buffer a mapping of its own (`DEFAULT_MMAP_THRESHOLD_MAX`) and
/// returns it when it is freed, so a finished block gains nothing by a move into a page.
const LARGEST_MOVE: usize = 32 << 20;

/// A block that is being built. See [`BlockStore::writer`](super::BlockStore::writer).
///
/// Its memory is charged to the store and cannot be evicted. No error loses what it has taken: that
/// is its [`files`](Self::files) followed by its [`buffered`](Self::buffered) bytes, and the call
/// may be tried again. Dropping it stores nothing and frees everything.
///
/// ```
/// use pagepool::MemoryPool;
/// use pagepool::storage::{BlockStore, Level};
///
/// let pool = MemoryPool::builder().limit(1000).build()?;
/// let store = BlockStore::new(&pool, "tables");
/// let mut writer = store.writer("orders", Level::MemoryOnly)?;
/// writer.append(&[1; 600])?;
/// assert!(writer.append(&[2; 600]).is_err());
/// assert_eq!(writer.buffered(), [1; 600]);
/// writer.finish()?;
/// assert_eq!(pool.used(), 600);
/// # Ok::<(), pagepool::Error>(())
/// ```
#[must_use = "the block is stored only by `finish`"]
#[doc(alias = "putIteratorAsBytes", alias = "unroll")]
pub struct BlockWriter<K> {
    store: Arc<Shared<K>>,
    key: K,
    options: BlockOptions,
    /// Shared with a write on another thread, so that dropping that write's future loses nothing.
    buffer: Arc<Vec<u8>>,
    charge: Reservation,
    space: Option<SpillSpace>,
    /// Whether the block is going to `space`, and the buffer holds only its next part.
    to_disk: bool,
    files: Vec<SpillFile>,
    written: u64,
}

impl<K: Key> BlockWriter<K> {
    #[track_caller]
    pub(super) fn new(store: Arc<Shared<K>>, key: K, options: BlockOptions) -> Result<Self> {
        let mut writer = Self {
            space: store.disk_for(options.level)?.cloned(),
            charge: store.memory.unroll().empty_reservation(),
            store,
            key,
            options,
            buffer: Arc::default(),
            to_disk: options.level == Level::DiskOnly,
            files: Vec::new(),
            written: 0,
        };
        if writer.to_disk {
            writer.fit_to_one_part();
        }
        Ok(writer)
    }

    /// Adds `bytes`, evicting other blocks if that makes room. If it does not, and the level
    /// allows it, the block goes to disk from here on.
    ///
    /// # Errors
    ///
    /// - At [`Level::MemoryOnly`], as for [`BlockStore::put`](super::BlockStore::put). None of
    ///   `bytes` has been taken.
    /// - [`Error::Disk`]. Then [`len`](Self::len) tells how much has been taken.
    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        if let Some(request) = self.growth(bytes.len()) {
            let granted = self.charge.grow(request);
            granted
                .map(drop)
                .or_else(|error| self.turn_to_disk(error))?;
        }
        while !self.take(&mut bytes)? {
            self.add_part(self.write_part()()?);
        }
        Ok(())
    }

    /// The async form of [`append`](Self::append). If the future is dropped,
    /// [`len`](Self::len) tells how much has been taken.
    ///
    /// # Errors
    ///
    /// As for `append`.
    pub async fn append_async(&mut self, mut bytes: &[u8]) -> Result<()> {
        if let Some(request) = self.growth(bytes.len()) {
            let granted = self.charge.grow_async(request).await;
            granted
                .map(drop)
                .or_else(|error| self.turn_to_disk(error))?;
        }
        while !self.take(&mut bytes)? {
            self.write_part_async().await?;
        }
        Ok(())
    }

    /// Stores the block, and gives back the memory that it turned out not to need. It replaces
    /// any block that has the same key.
    ///
    /// A block of up to 32 MiB is moved into a page, if [`put`](super::BlockStore::put) would use
    /// one and there is room for both copies. Making that room may evict.
    ///
    /// # Errors
    ///
    /// [`Error::Disk`], with the writer, if its last part could not be written.
    #[expect(clippy::result_large_err, reason = "the writer is moved either way")]
    pub fn finish(mut self) -> Result<Stored, Rejected<Self>> {
        if self.has_last_part() {
            match self.write_part()() {
                Ok(file) => self.add_part(file),
                Err(error) => return Err(Rejected { error, value: self }),
            }
        }
        let mut page = None;
        if let Some(len) = self.shrink_to_fit() {
            page = Data::allocate(self.store.memory.blocks(), len, self.options.group).ok();
        }
        Ok(self.enter(page))
    }

    /// The async form of [`finish`](Self::finish).
    ///
    /// # Errors
    ///
    /// As for `finish`.
    pub async fn finish_async(mut self) -> Result<Stored, Rejected<Self>> {
        if self.has_last_part()
            && let Err(error) = self.write_part_async().await
        {
            return Err(Rejected { error, value: self });
        }
        let mut page = None;
        if let Some(len) = self.shrink_to_fit() {
            let (blocks, group) = (self.store.memory.blocks(), self.options.group);
            page = Data::allocate_async(blocks, len, group).await.ok();
        }
        Ok(self.enter(page))
    }

    /// The bytes that it has taken.
    #[must_use]
    pub fn len(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// Whether it has taken nothing.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The start of the block, as far as it has gone to disk.
    #[must_use]
    pub fn files(&self) -> &[SpillFile] {
        &self.files
    }

    /// The rest of the block. At [`Level::MemoryOnly`] that is all of it.
    #[must_use]
    pub fn buffered(&self) -> &[u8] {
        &self.buffer
    }

    /// What to ask for so that `more` bytes fit. It grows by half, as Spark does, but evicts only
    /// for what it needs.
    fn growth(&self, more: usize) -> Option<Request> {
        let size = self.charge.size();
        let short = (self.buffer.len() + more).saturating_sub(size);
        let request = Request::new(SMALLEST_STEP.max(size / 2)).at_least(short);
        (short > 0 && !self.to_disk).then(|| data::sparing(request, self.options.group))
    }

    fn turn_to_disk(&mut self, refusal: Error) -> Result<()> {
        self.space.as_ref().ok_or(refusal)?;
        self.to_disk = true;
        Ok(())
    }

    /// Takes what the buffer has room for off the front of `bytes`, and returns whether that was all.
    fn take(&mut self, bytes: &mut &[u8]) -> Result<bool> {
        let capacity = self.capacity();
        let buffer = Arc::make_mut(&mut self.buffer);
        data::grow_to(buffer, capacity)?;
        let (now, later) = bytes.split_at(bytes.len().min(capacity - buffer.len()));
        buffer.extend_from_slice(now);
        *bytes = later;
        Ok(later.is_empty())
    }

    fn capacity(&self) -> usize {
        let least = if self.to_disk { SMALLEST_PART } else { 0 };
        self.charge.size().max(least)
    }

    fn has_last_part(&self) -> bool {
        self.to_disk && !self.buffer.is_empty()
    }

    fn write_part(&self) -> impl FnOnce() -> Result<SpillFile> + use<K> {
        let space = self.space.clone().expect("it is going to disk");
        let buffer = self.buffer.clone();
        move || space.write_file(&buffer)
    }

    async fn write_part_async(&mut self) -> Result<()> {
        let file = self.store.memory.offload(self.write_part()).await??;
        self.add_part(file);
        Ok(())
    }

    fn add_part(&mut self, file: SpillFile) {
        self.written += file.len();
        self.files.push(file);
        match Arc::get_mut(&mut self.buffer) {
            Some(buffer) if buffer.capacity() <= LARGEST_PART => buffer.clear(),
            _ => self.buffer = Arc::default(),
        }
        self.fit_to_one_part();
    }

    fn fit_to_one_part(&mut self) {
        self.charge.truncate(LARGEST_PART);
        let more = Request::new(LARGEST_PART - self.charge.size()).at_least(0);
        // Any grant will do, and so will none.
        let _ = self.charge.try_grow(more);
    }

    /// Returns the buffer's length, if it should be moved into a page.
    fn shrink_to_fit(&mut self) -> Option<usize> {
        Arc::make_mut(&mut self.buffer).shrink_to_fit();
        let len = self.buffer.len();
        self.charge.truncate(len);
        (len <= LARGEST_MOVE && data::suits_a_page(self.store.memory.blocks(), len)).then_some(len)
    }

    fn enter(mut self, page: Option<Data>) -> Stored {
        let (store, options) = (self.store, self.options);
        if self.to_disk {
            return store.keep_on_disk(self.key, options, self.files.into());
        }
        if let Some(Ok(page)) = page.map(|page| page.filled(&self.buffer)) {
            return store.keep_in_memory(self.key, options, page);
        }
        let adopted = store.memory.blocks().adopt(&mut self.charge);
        adopted.expect("both accounts are the store's");
        let bytes = Arc::unwrap_or_clone(self.buffer);
        store.keep_in_memory(self.key, options, Data::Heap(bytes, self.charge))
    }
}

impl<K: Key> io::Write for BlockWriter<K> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let before = self.len();
        let appended = self.append(bytes);
        // An error from `write` must mean that nothing was taken.
        match (appended, self.len() - before) {
            (Err(error), 0) => Err(error.into()),
            (_, taken) => Ok(taken as usize),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<K: Key> fmt::Debug for BlockWriter<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockWriter")
            .field("options", &self.options)
            .field("len", &self.len())
            .field("to_disk", &self.to_disk)
            .finish_non_exhaustive()
    }
}
