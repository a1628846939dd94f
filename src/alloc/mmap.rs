//! Pages from large anonymous mappings, kept warm between uses.

use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::{fmt, io, thread};

use crossbeam_utils::{Backoff, CachePadded};
use memmap2::MmapRaw;

use super::extents::{ExtentId, Extents, State};
use super::parked::Parked;
use super::{Allocator, Allowance, Block, kernel};
use crate::config::ConfigError;
use crate::sync::Mutex;

/// The largest block: no page is longer.
const LARGEST_BLOCK: usize = 1 << 34;
/// Arenas stop growing here, unless one block is larger. A 1 TiB pool then needs 1,024 mappings.
const LARGEST_ARENA: usize = 1 << 30;
/// A thread takes warm memory from another's shard, with the pool not yet full, only if that shard
/// has this much more warm than live. Otherwise two busy threads would end up on one lock.
const IDLE_WARMTH: usize = 32 << 20;

/// Cuts pages from a few large arenas backed by huge pages. The default allocator.
///
/// Freed pages merge, stay resident, and serve later pages of any size. They count against the
/// limit, and are given back before a grant that needs their room returns. Sizes are rounded up to
/// the kernel's page, and charged so.
#[doc(alias = "UnsafeMemoryAllocator", alias = "off-heap")]
pub struct Mmap {
    /// A power of two of them. A thread starts with its own; a block goes back where it came from.
    shards: Box<[CachePadded<Shard>]>,
    granule: usize,
    /// Arenas start at a multiple of this: a huge page, where there are any.
    alignment: usize,
    /// Live and warm bytes. Reuse does not change it, so the usual call does not touch it.
    resident: AtomicUsize,
    /// Threads that may be holding warm memory out of the bins, around a system call.
    in_transit: AtomicUsize,
}

#[derive(Default)]
struct Shard {
    /// The block freed last. It is warm, but not yet merged.
    parked: Parked,
    arenas: Mutex<Arenas>,
}

#[derive(Default)]
struct Arenas {
    extents: Extents,
    mappings: Vec<MmapRaw>,
}

impl Shard {
    /// Runs `work` with every warm byte of the shard in its bins.
    #[inline]
    fn with<R>(&self, work: impl FnOnce(&mut Extents) -> R) -> R {
        let extents = &mut self.arenas.lock().extents;
        if let Some((_, tag)) = self.parked.take(|_| true) {
            extents.free(tag as ExtentId, State::Warm);
        }
        work(extents)
    }

    #[inline(never)] // Keeps the parking path free of saved registers.
    fn merge(&self, extent: ExtentId) {
        self.with(|extents| extents.free(extent, State::Warm));
    }
}

/// A block's tag has its shard in the high half and its extent in the low half.
fn tag(shard: usize, extent: ExtentId) -> usize {
    shard << 32 | extent as usize
}

#[inline]
fn block(address: usize, size: usize, tag: usize) -> Block {
    let start = NonNull::new(ptr::with_exposed_provenance_mut(address));
    Block {
        start: start.expect("nothing is mapped at zero"),
        size,
        tag,
    }
}

impl Mmap {
    /// An allocator that has mapped nothing yet.
    #[must_use]
    pub fn new() -> Self {
        Self::rounding_to(rustix::param::page_size())
    }

    /// An allocator that behaves as if the kernel's page were at least `granule` bytes, so that
    /// charges are the same on machines with 4, 16 and 64 KiB pages.
    ///
    /// # Errors
    ///
    /// If `granule` is not a power of two of at most 1 GiB.
    pub fn with_granule(granule: usize) -> Result<Self, ConfigError> {
        if !granule.is_power_of_two() || granule > LARGEST_ARENA {
            return Err(ConfigError::invalid(
                "granule",
                granule,
                "a power of two of at most 1 GiB",
            ));
        }
        Ok(Self::rounding_to(granule.max(rustix::param::page_size())))
    }

    fn rounding_to(granule: usize) -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let shards = (cores * 2).next_power_of_two().min(64);
        Self {
            shards: (0..shards).map(|_| CachePadded::default()).collect(),
            granule,
            alignment: kernel::HUGE_PAGE.unwrap_or(0).max(granule),
            resident: AtomicUsize::new(0),
            in_transit: AtomicUsize::new(0),
        }
    }

    #[inline]
    fn home(&self) -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        THREAD.with(|thread| thread & (self.shards.len() - 1))
    }

    fn reuse(&self, shard: usize, size: usize, only_if_idle: bool) -> Option<Block> {
        self.shards[shard].with(|extents| {
            if only_if_idle && extents.warm() < extents.live() + IDLE_WARMTH {
                return None;
            }
            let id = extents.take_warm(size)?;
            Some(block(extents.range(id).start, size, tag(shard, id)))
        })
    }

    #[inline(never)] // As for `Shard::merge`.
    fn allocate_unparked(
        &self,
        home: usize,
        size: usize,
        allowance: &Allowance,
    ) -> io::Result<Block> {
        if size == 0 || size > LARGEST_BLOCK || size & (self.granule - 1) != 0 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        match self.reuse(home, size, false) {
            Some(block) => Ok(block),
            None => self.allocate_elsewhere(home, size, allowance),
        }
    }

    #[cold]
    fn allocate_elsewhere(
        &self,
        home: usize,
        size: usize,
        allowance: &Allowance,
    ) -> io::Result<Block> {
        let spare = allowance.get().saturating_sub(self.resident.load(Relaxed));
        let mut others = (0..self.shards.len()).filter(|&shard| shard != home);
        if let Some(block) = others.find_map(|shard| self.reuse(shard, size, spare >= size)) {
            return Ok(block);
        }
        let block = self.allocate_cold(home, size, spare, allowance.get())?;
        self.trim(allowance.get());
        Ok(block)
    }

    fn allocate_cold(
        &self,
        home: usize,
        size: usize,
        spare: usize,
        allowance: usize,
    ) -> io::Result<Block> {
        let shard = &self.shards[home];
        let (id, range, cold) = loop {
            let taken = shard.with(|extents| {
                let (id, cold) = extents.take_cold(size, self.alignment, spare)?;
                Some((id, extents.range(id), cold))
            });
            match taken {
                Some(taken) => break taken,
                None => self.add_arena(shard, size, allowance)?,
            }
        };
        // The extent may run past `size`, to the end of a huge page. That end becomes warm only
        // after the advice, so that nobody can be discarding it meanwhile.
        self.in_transit.fetch_add(1, SeqCst);
        self.resident.fetch_add(cold, SeqCst);
        kernel::prefer_huge_pages(range.clone());
        shard.with(|extents| extents.cut(id, size, State::Warm));
        self.in_transit.fetch_sub(1, SeqCst);
        Ok(block(range.start, size, tag(home, id)))
    }

    fn add_arena(&self, shard: &Shard, size: usize, allowance: usize) -> io::Result<()> {
        // Twice the allowance leaves room for holes. Where address space is rationed, take less.
        let least = size.max(self.alignment).next_power_of_two();
        let roomy = (allowance.min(LARGEST_ARENA / 2) * 2)
            .max(least)
            .next_power_of_two();
        let (mapping, range) =
            kernel::map(roomy, self.alignment).or_else(|_| kernel::map(least, self.alignment))?;
        let mut arenas = shard.arenas.lock();
        arenas.mappings.push(mapping);
        arenas.extents.add_arena(range);
        Ok(())
    }

    /// Discards one warm extent of the shard, and returns whether there was one.
    fn discard(&self, shard: &Shard, bytes: usize) -> io::Result<bool> {
        let Some((id, range)) = shard.with(|extents| {
            let id = extents.take_to_discard(bytes, self.alignment)?;
            self.in_transit.fetch_add(1, SeqCst);
            Some((id, extents.range(id)))
        }) else {
            return Ok(false);
        };
        // SAFETY: extents are whole granules of an arena. This one was free, and we have taken it.
        let result = unsafe { kernel::discard(range.clone()) };
        let state = if result.is_ok() {
            self.resident.fetch_sub(range.len(), SeqCst);
            State::Cold
        } else {
            State::Warm
        };
        shard.with(|extents| extents.free(id, state));
        self.in_transit.fetch_sub(1, SeqCst);
        result.map(|()| true)
    }
}

// SAFETY: live extents do not overlap, start at a multiple of the kernel's page, and lie in arenas
// that stay mapped until the allocator is dropped. Only free extents are discarded.
unsafe impl Allocator for Mmap {
    fn granule(&self) -> usize {
        self.granule
    }

    #[inline]
    fn allocate(&self, size: usize, allowance: &Allowance) -> io::Result<Block> {
        let home = self.home();
        match self.shards[home].parked.take(|parked| parked == size) {
            Some((address, tag)) => Ok(block(address, size, tag)),
            None => self.allocate_unparked(home, size, allowance),
        }
    }

    #[inline]
    unsafe fn free(&self, Block { start, size, tag }: Block) {
        let shard = &self.shards[tag >> 32];
        if !shard.parked.put(start.addr().get(), size, tag) {
            shard.merge(tag as ExtentId);
        }
    }

    fn warm(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| shard.with(|extents| extents.warm()))
            .sum()
    }

    fn trim(&self, resident: usize) {
        let excess = || self.resident.load(SeqCst).saturating_sub(resident);
        let backoff = Backoff::new();
        while excess() > 0 {
            // Read first: a thread that leaves transit during the sweep may have left warm memory
            // in a shard that the sweep has passed.
            let mut unsettled = self.in_transit.load(SeqCst) > 0;
            for shard in &self.shards {
                while let bytes @ 1.. = excess() {
                    match self.discard(shard, bytes) {
                        Ok(true) => {}
                        Ok(false) => break,
                        // Locked memory, for one, cannot be given back. It stays counted as warm.
                        Err(_) => return,
                    }
                }
            }
            unsettled |= self.in_transit.load(SeqCst) > 0;
            if !unsettled {
                return;
            }
            backoff.snooze();
        }
    }
}

impl Default for Mmap {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Mmap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mmap")
            .field("granule", &self.granule)
            .field("resident", &self.resident)
            .finish_non_exhaustive()
    }
}
