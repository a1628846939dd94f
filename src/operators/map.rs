//! A hash map of bytes in pages.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::{HashTable, TryReserveError};

use super::Order;
use super::index::Keyed;
use super::records::{HEADER, Part, Records, Store, frame_at, record_len};
use crate::collections::PageAllocator;
use crate::{Account, Page, PageAddress, Request, Result};

/// With its control bytes, a table for so many entries is a little under 4 KiB.
const FIRST_CAPACITY: usize = 224;
const KEY_HEADER: usize = size_of::<u32>();

/// A record is the length of its key, the key, and the value.
#[inline]
pub(super) fn split(record: &[u8]) -> (&[u8], &[u8]) {
    let (len, rest) = record
        .split_first_chunk()
        .expect("it was stored with its key's length");
    rest.split_at(u32::from_ne_bytes(*len) as usize)
}

#[inline]
pub(super) fn value_mut(record: &mut [u8]) -> &mut [u8] {
    let start = KEY_HEADER + split(record).0.len();
    &mut record[start..]
}

#[inline]
pub(super) fn entry_len(key: &[u8], value: &[u8]) -> Result<u32> {
    record_len(&[&[0; KEY_HEADER], key, value])
}

/// Orders records by a seeded hash of the key, which brings equal keys together.
#[derive(Clone, Default)]
pub(super) struct ByHash(RandomState);

impl ByHash {
    #[inline]
    pub(super) fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.0.build_hasher();
        hasher.write(key);
        hasher.finish()
    }
}

impl Order for ByHash {
    #[inline]
    fn prefix(&self, record: &[u8]) -> u64 {
        self.hash(split(record).0)
    }

    #[inline]
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        split(a).0.cmp(split(b).0)
    }
}

/// Records, and a hash table of their addresses.
pub(super) struct Table {
    /// The prefixes are the hashes.
    records: Records<Keyed>,
    pub(super) hasher: ByHash,
    addresses: HashTable<PageAddress, PageAllocator>,
}

fn already_has_room(_: &PageAddress) -> u64 {
    unreachable!("the table is replaced before it is full")
}

impl Table {
    pub(super) fn new(page_size: usize) -> Self {
        Self {
            records: Records::new(page_size),
            hasher: ByHash::default(),
            addresses: HashTable::default(),
        }
    }

    fn next_capacity(&self) -> usize {
        FIRST_CAPACITY.max(2 * self.addresses.capacity())
    }

    /// hashbrown tells the size of a table only by asking an allocator for it.
    #[cold]
    fn next_size(&self) -> usize {
        let mut probe = HashTable::<PageAddress, PageAllocator>::default();
        match probe.try_reserve(self.next_capacity(), already_has_room) {
            Err(TryReserveError::AllocError { layout }) => layout.size(),
            _ => usize::MAX,
        }
    }

    #[inline]
    fn entry(&self, address: PageAddress) -> (&[u8], &[u8]) {
        split(&frame_at(&self.records.pages, address)[HEADER..])
    }

    #[inline]
    pub(super) fn find(&self, hash: u64, key: &[u8]) -> Option<PageAddress> {
        // Unlike `find`, this is inlined. The fewer instructions a look-up takes, the more of them
        // wait for memory at once.
        self.addresses.iter_hash(hash).copied().find(|&address| {
            let start = self
                .records
                .pages
                .get(address, HEADER + KEY_HEADER + key.len());
            start.is_ok_and(|start| {
                let (len, theirs) = start[HEADER..].split_at(KEY_HEADER);
                len == (key.len() as u32).to_ne_bytes() && theirs == key
            })
        })
    }

    #[inline]
    pub(super) fn value_mut(&mut self, address: PageAddress) -> &mut [u8] {
        let size = frame_at(&self.records.pages, address).len();
        let frame = self
            .records
            .pages
            .get_mut(address, size)
            .expect("it has just been read");
        value_mut(&mut frame[HEADER..])
    }

    /// Adds a key that is not there, and for which nothing is lacking.
    #[inline]
    pub(super) fn insert(&mut self, hash: u64, key: &[u8], value: &[u8]) -> Result<PageAddress> {
        let len = entry_len(key, value)?;
        let parts = [&(key.len() as u32).to_ne_bytes(), key, value];
        let address = self.records.push(len, &parts, |address| {
            Ok(Keyed {
                prefix: hash,
                address,
            })
        })?;
        self.addresses
            .insert_unique(hash, address, already_has_room);
        Ok(address)
    }
}

impl Store for Table {
    type Entry = Keyed;

    #[inline]
    fn records(&self) -> &Records<Keyed> {
        &self.records
    }

    #[inline]
    fn records_mut(&mut self) -> &mut Records<Keyed> {
        &mut self.records
    }

    #[inline]
    fn lacks(&self, len: u32) -> Option<(Part, Request)> {
        let is_full = self.addresses.len() == self.addresses.capacity();
        (self.records.lacks(len))
            .or_else(|| is_full.then(|| (Part::Table, self.next_size().into())))
    }

    fn add(&mut self, part: Part, page: Page) -> Result<()> {
        let Part::Table = part else {
            return self.records.add(part, page);
        };
        self.addresses =
            HashTable::with_capacity_in(self.next_capacity(), PageAllocator::new(page));
        for (address, record) in self.records.scan() {
            self.addresses
                .insert_unique(self.hasher.prefix(record), address, already_has_room);
        }
        Ok(())
    }

    fn seal(&mut self) {
        self.addresses = HashTable::default();
    }
}

/// A hash map from bytes to bytes that lives in pages, its table included. Keys cannot be removed,
/// and a key has one value, which keeps its length. Needs the `map` feature.
///
/// It does not spill itself; [`Aggregator`](super::Aggregator) is the form that does. A
/// [`Consumer`](crate::Consumer) can hold a map on its own account, and [`clear`](Self::clear) it in a spill. The
/// map's requests leave that consumer locked, so if several fill the pool together, one of them is
/// refused to end the deadlock.
///
/// An entry costs 18 to 29 bytes more than its key and value. Each map has a hash seed of its own.
///
/// ```
/// use pagepool::{MemoryPool, operators::BytesMap};
///
/// let pool = MemoryPool::builder().limit(1 << 20).build()?;
/// let mut counts = BytesMap::new(pool.task("count").account("words"));
/// for word in ["to", "be", "or", "not", "to", "be"] {
///     let (count, _is_new) = counts.get_or_insert(word.as_bytes(), &[0])?;
///     count[0] += 1;
/// }
/// assert_eq!(counts.get(b"be"), Some(&[2][..]));
/// # Ok::<(), pagepool::Error>(())
/// ```
#[doc(alias = "BytesToBytesMap")]
pub struct BytesMap {
    table: Table,
    account: Account,
}

impl BytesMap {
    /// An empty map that charges `account`. It holds no memory until it has an entry.
    #[must_use]
    pub fn new(account: Account) -> Self {
        let mut table = Table::new(account.page_size());
        table.records.is_indexed = false;
        Self { table, account }
    }

    /// The number of keys.
    #[must_use]
    pub fn len(&self) -> usize {
        self.table.addresses.len()
    }

    /// Whether it has no keys.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value of `key`.
    #[inline]
    #[must_use]
    #[doc(alias = "lookup")]
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let address = self.table.find(self.table.hasher.hash(key), key)?;
        Some(self.table.entry(address).1)
    }

    /// The value of `key`, to change in place.
    #[inline]
    pub fn get_mut(&mut self, key: &[u8]) -> Option<&mut [u8]> {
        let address = self.table.find(self.table.hasher.hash(key), key)?;
        Some(self.table.value_mut(address))
    }

    /// The value of `key`, which starts as `value` if the key is new, and whether it is new.
    ///
    /// # Errors
    ///
    /// As for [`Account::allocate_page`]; [`PageTableFull`](crate::Error::PageTableFull); and
    /// [`FieldOverflow`](crate::Error::FieldOverflow) from 4 GiB. The map keeps its entries.
    #[inline]
    pub fn get_or_insert(&mut self, key: &[u8], value: &[u8]) -> Result<(&mut [u8], bool)> {
        self.find_or_add(key, value, Account::allocate_page)
    }

    /// As [`get_or_insert`](Self::get_or_insert), from free memory only. It evicts no cache and
    /// spills no idle consumer, so it may be refused while `get_or_insert` would not.
    ///
    /// # Errors
    ///
    /// As for `get_or_insert`, with those of [`Account::try_allocate_page`].
    #[inline]
    pub fn try_get_or_insert(&mut self, key: &[u8], value: &[u8]) -> Result<(&mut [u8], bool)> {
        self.find_or_add(key, value, Account::try_allocate_page)
    }

    /// The async form of [`get_or_insert`](Self::get_or_insert).
    ///
    /// # Errors
    ///
    /// As for `get_or_insert`.
    pub async fn get_or_insert_async(
        &mut self,
        key: &[u8],
        value: &[u8],
    ) -> Result<(&mut [u8], bool)> {
        while let Some((part, request)) = self.table.lacks(entry_len(key, value)?)
            && self.get(key).is_none()
        {
            let page = self.account.allocate_page_async(request).await?;
            self.table.add(part, page)?;
        }
        self.try_get_or_insert(key, value)
    }

    #[inline]
    fn find_or_add(
        &mut self,
        key: &[u8],
        value: &[u8],
        allocate: impl Fn(&Account, Request) -> Result<Page>,
    ) -> Result<(&mut [u8], bool)> {
        let hash = self.table.hasher.hash(key);
        if let Some(address) = self.table.find(hash, key) {
            return Ok((self.table.value_mut(address), false));
        }
        let len = entry_len(key, value)?;
        while let Some((part, request)) = self.table.lacks(len) {
            self.table.add(part, allocate(&self.account, request)?)?;
        }
        let address = self.table.insert(hash, key, value)?;
        Ok((self.table.value_mut(address), true))
    }

    /// The keys and values, in any order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.table.records.scan().map(|(_, record)| split(record))
    }

    /// Removes every entry, and frees all its memory.
    pub fn clear(&mut self) {
        self.table.clear();
    }
}

impl fmt::Debug for BytesMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BytesMap")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
