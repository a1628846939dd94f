//! A store on a disk that a test can break, stall and watch.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};

use pagepool::spill::{SpillFile, SpillSpace, Transfer};
use pagepool::storage::{BlockOptions, BlockStore, Level};
use pagepool::{MemoryPool, Policy, PoolBuilder};

use crate::common::{builder, with_pool};

#[derive(Default)]
pub(crate) struct Disk {
    pub(crate) broken: AtomicBool,
    writes: AtomicUsize,
    reads: AtomicUsize,
    stall: Mutex<Option<Arc<Barrier>>>,
}

impl Disk {
    /// The next transfer meets the barrier twice: when it begins, and before it goes on.
    pub(crate) fn stall_next(&self) -> Arc<Barrier> {
        let barrier = Arc::new(Barrier::new(2));
        *self.stall.lock().unwrap() = Some(barrier.clone());
        barrier
    }

    /// Writes and reads so far.
    pub(crate) fn transfers(&self) -> (usize, usize) {
        (self.writes.load(SeqCst), self.reads.load(SeqCst))
    }

    fn transfer(&self, transfer: &Transfer<'_>) -> io::Result<()> {
        match transfer {
            Transfer::Write(_) => self.writes.fetch_add(1, SeqCst),
            _ => self.reads.fetch_add(1, SeqCst),
        };
        let stall = self.stall.lock().unwrap().take();
        if let Some(barrier) = stall {
            barrier.wait();
            barrier.wait();
        }
        if self.broken.load(SeqCst) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }
}

pub(crate) struct Rig {
    pub(crate) pool: MemoryPool,
    pub(crate) store: BlockStore<u32>,
    pub(crate) space: SpillSpace,
    pub(crate) disk: Arc<Disk>,
    evicted: Arc<Mutex<Vec<u32>>>,
}

impl Rig {
    /// Stores the key's own [`content`].
    pub(crate) fn put(&self, key: u32, len: usize, options: impl Into<BlockOptions>) {
        self.store.put(key, &content(key, len), options).unwrap();
    }

    #[track_caller]
    pub(crate) fn assert_reads(&self, key: u32, len: usize) {
        let block = self.store.get(&key).unwrap().expect("the block is gone");
        assert!(block[..] == content(key, len), "block {key} has changed");
    }

    /// The keys evicted since the last call.
    pub(crate) fn evicted(&self) -> Vec<u32> {
        std::mem::take(&mut self.evicted.lock().unwrap())
    }
}

pub(crate) fn group(group: u64) -> BlockOptions {
    BlockOptions::from(Level::MemoryOnly).group(group)
}

pub(crate) fn content(key: u32, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(key.into()).fill(&mut bytes);
    bytes
}

pub(crate) fn read_files(files: &[SpillFile]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for file in files {
        file.copy_to(&mut bytes).unwrap();
    }
    bytes
}

/// On a cooperative pool that protects no storage.
pub(crate) fn with_store(limit: usize, test: impl FnOnce(&Rig) + Send + 'static) {
    let pool = builder(Policy::Cooperative, limit).storage_fraction(0.0);
    with_store_on(pool, test);
}

/// Also checks that dropping the store leaves nothing in the pool or on the disk.
pub(crate) fn with_store_on(pool: PoolBuilder, test: impl FnOnce(&Rig) + Send + 'static) {
    with_pool(pool, |pool| {
        let (disk, evicted) = (Arc::<Disk>::default(), Arc::<Mutex<Vec<_>>>::default());
        let (hooked, log) = (disk.clone(), evicted.clone());
        let space = SpillSpace::builder()
            .allow_ram(true)
            .direct_io(false)
            .fault_hook(move |transfer| hooked.transfer(&transfer))
            .build()
            .unwrap();
        let store = BlockStore::builder("blocks")
            .spill_space(&space)
            .on_evict(move |&key| log.lock().unwrap().push(key))
            .build(pool);
        test(&Rig {
            pool: pool.clone(),
            store,
            space: space.clone(),
            disk,
            evicted,
        });
        assert_eq!(space.used(), 0);
    });
}
