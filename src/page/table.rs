//! The pages of one operator, by number.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Page, PageAddress};
use crate::arbiter::TaskCell;
use crate::error::{Error, Rejected, Result};
use crate::ledger::PageNumbers;

/// Owns pages and resolves [`PageAddress`]es into them.
///
/// A page gets the lowest number that is free among all the tables of its task, which has 8,192.
/// Pages that are in no table need no number.
///
/// ```
/// use pagepool::{MemoryPool, PageTable};
///
/// let pool = MemoryPool::builder().limit(1 << 20).build()?;
/// let mut table = PageTable::new();
/// table.insert(pool.task("join").allocate_page(64 << 10)?)?;
/// let address = table.append(b"row")?;
/// assert_eq!(table.get(address, 3)?, b"row");
///
/// table.clear();
/// assert!(table.get(address, 3).is_err());
/// # Ok::<(), pagepool::Error>(())
/// ```
///
/// Slices borrow the table, so a page cannot be freed under a reader:
///
/// ```compile_fail,E0502
/// fn read_a_freed_page(table: &mut pagepool::PageTable, address: pagepool::PageAddress) {
///     let row = table.get(address, 3);
///     table.clear();
///     println!("{row:?}");
/// }
/// ```
#[derive(Default)]
pub struct PageTable {
    /// Indexed by page number.
    slots: Vec<Option<Slot>>,
    len: usize,
    /// The number of the page that was inserted last, if it is still here.
    newest: Option<usize>,
    /// Whose numbers these are, while there are any.
    task: Option<Arc<TaskCell>>,
}

struct Slot {
    first: PageAddress,
    page: Page,
}

impl Slot {
    /// Where `len` bytes at `address` lie in the page. A wrong base puts them far past any page.
    #[inline]
    fn range(&self, address: PageAddress, len: usize) -> Range<usize> {
        // The numbers are equal, so the mask changes nothing. It shows that a small `len` cannot
        // wrap, which leaves one comparison. A range that does wrap is backwards, and is refused.
        let offset = ((address.to_bits() ^ self.first.to_bits()) & u64::MAX >> 1) as usize;
        offset..offset.wrapping_add(len)
    }
}

#[inline]
fn found<T>(value: Option<T>, address: PageAddress, len: usize) -> Result<T> {
    match value {
        Some(value) => Ok(value),
        None => Err(Error::BadAddress {
            address: address.to_bits(),
            len,
        }),
    }
}

impl PageTable {
    /// The most pages that the tables of one task can hold together.
    pub const MAX_PAGES: usize = PageNumbers::COUNT;

    /// An empty table.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of pages.
    #[must_use]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no pages.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Gives `page` a number, and returns the address of its first byte. Later appends go to it.
    ///
    /// # Errors
    ///
    /// [`Error::PageTableFull`] if the task has no free number, and [`Error::ForeignMemory`] if the
    /// page is a cache's, or of another task than the pages already here. The page comes back.
    pub fn insert(&mut self, page: Page) -> Result<PageAddress, Rejected<Page>> {
        let is_ours = |task: &&Arc<TaskCell>| {
            self.task
                .as_ref()
                .is_none_or(|ours| Arc::ptr_eq(ours, task))
        };
        let Some(task) = page.account().task.as_ref().filter(is_ours) else {
            return Err(Rejected {
                error: Error::ForeignMemory,
                value: page,
            });
        };
        let taken = task.numbers.lock().take();
        let Some((number, base)) = taken else {
            return Err(Rejected {
                error: Error::PageTableFull,
                value: page,
            });
        };
        self.task.get_or_insert_with(|| task.clone());
        if self.slots.len() <= number {
            self.slots.resize_with(number + 1, || None);
        }
        let first = PageAddress::first(number, base);
        self.slots[number] = Some(Slot { first, page });
        (self.len, self.newest) = (self.len + 1, Some(number));
        Ok(first)
    }

    /// Takes out the page that `address` is in. Its addresses become stale.
    ///
    /// # Errors
    ///
    /// [`Error::BadAddress`] if the address is stale or past the written bytes.
    #[doc(alias = "freePage")]
    pub fn remove(&mut self, address: PageAddress) -> Result<Page> {
        self.tail(address)?;
        found(self.take(address.page()), address, 0)
    }

    fn take(&mut self, number: usize) -> Option<Page> {
        let slot = self.slots[number].take()?;
        self.task.as_ref()?.numbers.lock().give(number);
        self.len -= 1;
        self.newest.take_if(|newest| *newest == number);
        self.task.take_if(|_| self.len == 0);
        Some(slot.page)
    }

    /// Frees every page.
    pub fn clear(&mut self) {
        (0..self.slots.len()).for_each(|number| drop(self.take(number)));
        self.slots.clear();
    }

    /// The bytes that [`append`](Self::append) can still write to the newest page.
    #[inline]
    #[must_use]
    pub fn remaining(&self) -> usize {
        self.newest
            .and_then(|number| self.slot(number))
            .map_or(0, |slot| slot.page.remaining())
    }

    /// Writes `bytes` at the end of the newest page, and returns their address.
    ///
    /// # Errors
    ///
    /// [`Error::PageFull`] if they do not fit there, or there is no such page.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result<PageAddress> {
        match self.newest.and_then(|number| self.slots[number].as_mut()) {
            Some(slot) => slot.first.with_offset(slot.page.append(bytes)?),
            None => Err(Error::PageFull {
                size: bytes.len(),
                remaining: 0,
            }),
        }
    }

    #[inline]
    fn slot(&self, number: usize) -> Option<&Slot> {
        self.slots.get(number)?.as_ref()
    }

    #[inline]
    fn find(&self, address: PageAddress) -> Option<&[u8]> {
        let slot = self.slot(address.page())?;
        slot.page.get(slot.range(address, 0).start..)
    }

    /// The `len` bytes at `address`.
    ///
    /// # Errors
    ///
    /// [`Error::BadAddress`] if the address is stale, or they were not all written.
    #[inline]
    #[doc(alias = "getPage")]
    pub fn get(&self, address: PageAddress, len: usize) -> Result<&[u8]> {
        let slot = self.slot(address.page());
        let bytes = slot.and_then(|slot| slot.page.get(slot.range(address, len)));
        found(bytes, address, len)
    }

    /// The `len` bytes at `address`, to change in place.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    #[inline]
    pub fn get_mut(&mut self, address: PageAddress, len: usize) -> Result<&mut [u8]> {
        let slot = self.slots.get_mut(address.page()).and_then(Option::as_mut);
        let bytes = slot.and_then(|slot| {
            let range = slot.range(address, len);
            slot.page.get_mut(range)
        });
        found(bytes, address, len)
    }

    /// All that is written from `address` to the end of its page, for a record that states its length.
    ///
    /// # Errors
    ///
    /// [`Error::BadAddress`] if the address is stale or past the written bytes.
    #[inline]
    pub fn tail(&self, address: PageAddress) -> Result<&[u8]> {
        found(self.find(address), address, 0)
    }

    /// Copies out the value at `address`, which need not be aligned.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get).
    #[inline]
    pub fn read<T: Pod>(&self, address: PageAddress) -> Result<T> {
        self.get(address, size_of::<T>())
            .map(bytemuck::pod_read_unaligned)
    }

    /// Hints that `address` will soon be read. A bad address is ignored.
    #[inline]
    pub fn prefetch(&self, address: PageAddress) {
        if let Some(slot) = self.slot(address.page()) {
            slot.page.prefetch(address.offset());
        }
    }

    /// The first address of the page that has `number` now, for pointers packed without a base.
    #[inline]
    #[must_use]
    pub fn first_address(&self, number: usize) -> Option<PageAddress> {
        self.slot(number).map(|slot| slot.first)
    }

    /// Each page with its first address, in order of number.
    pub fn pages(&self) -> impl Iterator<Item = (PageAddress, &Page)> {
        self.slots
            .iter()
            .flatten()
            .map(|slot| (slot.first, &slot.page))
    }
}

impl Drop for PageTable {
    fn drop(&mut self) {
        self.clear();
    }
}

impl fmt::Debug for PageTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageTable")
            .field("pages", &self.len)
            .finish_non_exhaustive()
    }
}
