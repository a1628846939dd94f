//! What one task does. A job panics if it sees wrong contents, and returns the pool's errors.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use pagepool::operators::{Bytewise, ExternalSorter};
use pagepool::spill::SpillSpace;
use pagepool::storage::{Block, BlockOptions, BlockStore, Level};
use pagepool::{Request, Result, TaskMemoryManager};

use crate::stamped::{Hoard, LONGEST, contents};

/// The most pages that a job hoards, for about four times a task's share.
const MOST_PAGES: usize = 24;

pub(crate) struct Job {
    pub(crate) task: TaskMemoryManager,
    pub(crate) space: SpillSpace,
    /// A block's key is its stamp.
    pub(crate) store: BlockStore<u16>,
    /// The pool's largest limit.
    pub(crate) limit: usize,
    pub(crate) random: Rng,
}

impl Job {
    pub(crate) fn run(mut self) -> Result<()> {
        match self.random.u8(..17) {
            0 => self.hog(),
            1..=4 => self.sort(),
            5..=8 => self.hoard(),
            9..=12 => self.reserve(),
            _ => self.use_cache(),
        }
    }

    /// The caller may drop this future at any point.
    pub(crate) async fn run_async(mut self) -> Result<()> {
        match self.random.u8(..3) {
            0 => self.hoard_async().await,
            1 => self.reserve_async().await,
            _ => self.use_cache_async().await,
        }
    }

    fn sort(&mut self) -> Result<()> {
        let mut sorter = ExternalSorter::new(&self.task, "sort", &self.space, Bytewise);
        let record = |_| &contents(self.random.u16(..))[..self.random.usize(..2000)];
        let mut records: Vec<_> = (0..1500).map(record).collect();
        for batch in records.chunks(100) {
            sorter.extend(batch)?;
        }
        records.sort_unstable();
        let mut sorted = sorter.finish()?;
        for record in records {
            assert!(sorted.next_record()? == Some(record), "a sort went wrong");
        }
        assert_eq!(sorted.next_record()?, None);
        Ok(())
    }

    fn hoard(&mut self) -> Result<()> {
        let mut hoard = self.task.consumer("hoard", Hoard::new(&self.space));
        let count = self.random.usize(..=MOST_PAGES);
        for _ in 0..count {
            let (mut guard, stamp) = (hoard.lock()?, self.random.u16(..));
            let page = guard.allocate_page(contents(stamp).len())?;
            guard.add(stamp, page)?;
            drop(guard);
            thread::yield_now();
        }
        hoard.into_inner()?.check(count)
    }

    async fn hoard_async(&mut self) -> Result<()> {
        let mut hoard = self.task.consumer("hoard", Hoard::new(&self.space));
        let count = self.random.usize(..=MOST_PAGES);
        for _ in 0..count {
            let (mut guard, stamp) = (hoard.lock_async().await?, self.random.u16(..));
            let page = guard.allocate_page_async(contents(stamp).len()).await?;
            guard.add(stamp, page)?;
            drop(guard);
            tokio::task::yield_now().await;
        }
        hoard.into_inner()?.check(count)
    }

    /// Keeps what it has while it asks for more, as a join's build side does, so two of these deadlock.
    fn hog(&mut self) -> Result<()> {
        let mut held = self.task.reserve(0)?;
        for _ in 0..6 {
            held.grow(self.limit / 10)?;
            thread::sleep(Duration::from_millis(self.random.u64(..40)));
        }
        Ok(())
    }

    /// Small ones are served from a lease, and large ones may have to wait.
    fn request(&mut self) -> Request {
        match self.random.u8(..16) {
            0 => Request::new(self.random.usize(..LONGEST)),
            1 => Request::new(LONGEST).at_least(self.random.usize(..1000)),
            2 => Request::new(LONGEST).timeout(Duration::from_millis(self.random.u64(..20))),
            _ => Request::new(self.random.usize(..1000)),
        }
    }

    fn reserve(&mut self) -> Result<()> {
        let mut held = self.task.reserve(0)?;
        for _ in 0..60 {
            held.grow(self.request())?;
            held.truncate(self.random.usize(..=held.size() * 4));
        }
        assert_eq!(self.task.used(), held.size(), "a task's books have drifted");
        Ok(())
    }

    async fn reserve_async(&mut self) -> Result<()> {
        let mut held = self.task.reserve(0)?;
        for _ in 0..60 {
            held.grow_async(self.request()).await?;
            held.truncate(self.random.usize(..=held.size() * 4));
        }
        assert_eq!(self.task.used(), held.size(), "a task's books have drifted");
        Ok(())
    }

    fn pick_block(&mut self) -> (u16, BlockOptions) {
        // Blocks enough to fill the pool once over.
        let keys = (self.limit / (LONGEST / 2)).clamp(8, 4096) as u16;
        let key = self.random.u16(..keys) * (u16::MAX / keys);
        let level = match self.random.u8(..8) {
            0 => Level::DiskOnly,
            1..=3 => Level::MemoryAndDisk,
            _ => Level::MemoryOnly,
        };
        (key, BlockOptions::from(level).group(u64::from(key % 5)))
    }

    fn use_cache(&mut self) -> Result<()> {
        for _ in 0..8 {
            let (key, options) = self.pick_block();
            match self.store.get(&key)? {
                Some(block) => self.read_block(key, &block),
                None if self.random.bool() => drop(self.store.put(key, contents(key), options)?),
                None => {
                    let mut writer = self.store.writer(key, options)?;
                    contents(key)
                        .chunks(20_000)
                        .try_for_each(|part| writer.append(part))?;
                    writer.finish()?;
                }
            }
        }
        Ok(())
    }

    async fn use_cache_async(&mut self) -> Result<()> {
        for _ in 0..8 {
            let (key, options) = self.pick_block();
            match self.store.get_async(&key).await? {
                Some(block) => {
                    tokio::task::yield_now().await;
                    self.read_block(key, &block);
                }
                None => drop(self.store.put_async(key, contents(key), options).await?),
            }
        }
        Ok(())
    }

    fn read_block(&mut self, key: u16, block: &Block) {
        if self.random.u8(..8) == 0 {
            self.store.remove(&key);
        }
        assert!(block[..] == *contents(key), "a cached block changed");
    }
}
