//! A page: a block from the allocator, and the charge for it.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, io, slice};

use crate::alloc::Block;
use crate::arbiter::{AccountCell, Arbiter, Charge, Request, Settings};
use crate::error::{Error, Result};

/// Spark's patterns for debug fill.
const FILL_NEW: u8 = 0xa5;
const FILL_FREED: u8 = 0x5a;

/// Memory from the pool's allocator, charged until it is dropped.
///
/// It is like a `Vec<u8>` whose capacity is fixed: it starts empty, and dereferences to the bytes
/// written so far. So it never shows what an earlier owner left there. It starts at a multiple of
/// [`PAGE_ALIGNMENT`](crate::alloc::PAGE_ALIGNMENT), never moves, and may be dropped on any thread,
/// even after its task and pool.
///
/// ```
/// let pool = pagepool::MemoryPool::builder().limit(1 << 20).build()?;
/// let mut page = pool.task("scan").allocate_page(64 << 10)?;
/// page.append(b"hello")?;
/// assert_eq!(&page[..], b"hello");
/// # Ok::<(), pagepool::Error>(())
/// ```
#[must_use = "a page is freed when it is dropped"]
pub struct Page {
    /// Ours alone until drop, and kept valid by `charge`, which keeps the allocator alive.
    block: Block,
    /// The first `len` bytes of the block are initialised.
    len: usize,
    charge: Charge,
}

impl Page {
    /// Checks a request for a page, and rounds it to what the allocator would charge.
    #[inline]
    pub(crate) fn round(settings: &Settings, request: &mut Request) -> Result<()> {
        if request.most == 0 {
            return Err(Error::ZeroSize);
        }
        if request.least > settings.largest_page {
            return Err(Error::PageTooLarge {
                size: request.least,
                limit: settings.largest_page,
            });
        }
        let mask = settings.granule - 1;
        let round = |size: usize| (size.min(settings.largest_page).max(1) + mask) & !mask;
        (request.least, request.most) = (round(request.least), round(request.most));
        Ok(())
    }

    /// Allocates what was granted for a request that [`round`](Self::round) has passed.
    pub(crate) fn new(mut charge: Charge) -> Result<Self> {
        charge.round_to_granule();
        Self::exact(charge)
    }

    /// Allocates all of a charge that is whole granules.
    #[inline(always)] // Or the page is returned through memory, and copying it out stalls.
    pub(crate) fn exact(charge: Charge) -> Result<Self> {
        let (arbiter, size) = (&*charge.account().arbiter, charge.bytes());
        let settings = &arbiter.settings;
        let (start, tag) = match settings.allocator.allocate(size, &arbiter.allowance) {
            Ok(block) => (block.start, block.tag),
            Err(_) => Self::allocate_again(arbiter, size).map(|block| (block.start, block.tag))?,
        };
        if settings.debug_fill {
            // SAFETY: the allocator has just given us these bytes.
            unsafe { start.write_bytes(FILL_NEW, size) };
        }
        let block = Block { start, size, tag };
        Ok(Self {
            block,
            len: 0,
            charge,
        })
    }

    #[cold]
    fn allocate_again(arbiter: &Arbiter, size: usize) -> Result<Block> {
        let allocator = &arbiter.settings.allocator;
        allocator.trim(0);
        allocator
            .allocate(size, &arbiter.allowance)
            .map_err(|cause| Error::Allocation { size, cause })
    }

    pub(crate) fn account(&self) -> &Arc<AccountCell> {
        self.charge.account()
    }

    pub(crate) fn transfer(&mut self, to: &Arc<AccountCell>) -> Result<()> {
        // This refuses another pool, so the block still goes back to the allocator that made it.
        self.charge.transfer(to)
    }

    /// Moves the charge out, to whatever will own the page and drop it first.
    #[cfg(feature = "arrow")]
    pub(crate) fn take_charge(&mut self) -> Charge {
        // The empty charge that stays still keeps the allocator alive.
        let all = self.charge.split(self.charge.bytes());
        all.expect("a charge holds its own bytes")
    }

    /// The whole block, written or not.
    #[cfg(feature = "allocator-api2")]
    pub(crate) fn as_raw(&self) -> std::ptr::NonNull<[u8]> {
        std::ptr::NonNull::slice_from_raw_parts(self.block.start, self.block.size)
    }

    /// The bytes that it can hold, which is also what it is charged.
    #[inline]
    #[must_use]
    pub fn capacity(&self) -> usize {
        self.block.size
    }

    /// The bytes that can still be written.
    #[inline]
    #[must_use]
    pub fn remaining(&self) -> usize {
        self.block.size - self.len
    }

    #[inline]
    fn spare(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: this is the rest of our block, borrowed mutably, and it may be uninitialised.
        unsafe {
            slice::from_raw_parts_mut(
                self.block.start.as_ptr().add(self.len).cast(),
                self.remaining(),
            )
        }
    }

    #[inline]
    fn next(&mut self, size: usize) -> Result<&mut [MaybeUninit<u8>]> {
        let remaining = self.remaining();
        match self.spare().get_mut(..size) {
            Some(next) => Ok(next),
            None => Err(Error::PageFull { size, remaining }),
        }
    }

    /// Writes `bytes` after what is there, and returns their offset.
    ///
    /// # Errors
    ///
    /// [`Error::PageFull`], with nothing written.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result<usize> {
        let offset = self.len;
        self.next(bytes.len())?.write_copy_of_slice(bytes);
        self.len += bytes.len();
        Ok(offset)
    }

    /// Sets the length to `len`, filling any new bytes with `value`.
    ///
    /// # Errors
    ///
    /// [`Error::PageFull`] if `len` is over the capacity.
    #[inline]
    pub fn resize(&mut self, len: usize, value: u8) -> Result<()> {
        self.next(len.saturating_sub(self.len))?
            .fill(MaybeUninit::new(value));
        self.len = len;
        Ok(())
    }

    /// Fills the rest of the page with zeros, so that all of it can be read and written in place.
    pub fn zeroed(mut self) -> Self {
        self.spare().fill(MaybeUninit::new(0));
        self.len = self.capacity();
        self
    }

    /// Keeps only the first `len` bytes. The capacity and the charge stay.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Starts to load the byte at `offset` into the processor's cache.
    #[inline]
    pub(super) fn prefetch(&self, offset: usize) {
        let address = self.block.start.as_ptr().wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86_64, and a prefetch of any address neither reads nor faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch of any address neither reads nor faults.
        unsafe {
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }
}

impl Drop for Page {
    /// Frees the block before the charge goes, so that live pages are never more than is booked.
    #[inline]
    fn drop(&mut self) {
        if self.charge.account().arbiter.settings.debug_fill {
            self.len = 0;
            self.spare().fill(MaybeUninit::new(FILL_FREED));
        }
        let block = Block { ..self.block };
        // SAFETY: this pool's allocator made the block, and nothing uses it after this.
        unsafe { self.charge.account().arbiter.settings.allocator.free(block) };
    }
}

impl Deref for Page {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the first `len` bytes of our block are initialised, and `self` is borrowed.
        unsafe { slice::from_raw_parts(self.block.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Page {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.block.start.as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Page {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

/// `write` appends what fits. `write_all` is [`Page::append`], and its error converts back into
/// [`Error::PageFull`].
impl io::Write for Page {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(self.remaining())];
        self.append(bytes)?;
        Ok(bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.append(bytes)?;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Page")
            .field("len", &self.len)
            .field("capacity", &self.capacity())
            .finish()
    }
}
