//! Records in pages, with an index. A *frame* is a record after its length, in memory as on disk.

use bytemuck::Pod;

use crate::{Error, Page, PageAddress, PageArray, PageTable, Request, Result};

pub(super) const HEADER: usize = size_of::<u32>();
/// The most that a packed pointer can address. A larger page holds one record.
pub(super) const LARGEST_SHARED_PAGE: usize = 1 << 27;
/// How many records ahead to prefetch, to cover a trip to memory.
pub(super) const LOOKAHEAD: usize = 24;
const FIRST_PAGE: usize = 16 << 10;
const FIRST_INDEX: usize = 4 << 10;
const CACHE_LINE: usize = 64;

/// The size of a frame, of which `bytes` has at least the header.
#[inline]
pub(super) fn frame_size(bytes: &[u8]) -> Option<usize> {
    Some(HEADER + u32::from_ne_bytes(*bytes.first_chunk()?) as usize)
}

/// The frame at the start of `bytes`, if all of it is there.
#[inline]
pub(super) fn first_frame(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(..frame_size(bytes)?)
}

#[inline]
pub(super) fn frame_at(pages: &PageTable, address: PageAddress) -> &[u8] {
    let frame = pages.tail(address).ok().and_then(first_frame);
    frame.expect("an index is cleared with its pages")
}

/// The length of the record that `parts` make up.
#[inline]
pub(super) fn record_len(parts: &[&[u8]]) -> Result<u32> {
    let len = parts
        .iter()
        .fold(0, |len, part| part.len().saturating_add(len));
    u32::try_from(len).map_err(|_| Error::FieldOverflow {
        field: "record length",
        value: len as u64,
        limit: u32::MAX.into(),
    })
}

/// An element of an index.
pub(super) trait Entry: Pod + Send {
    fn address(self, pages: &PageTable) -> PageAddress;
}

/// What a page is needed for.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Data,
    Index,
    #[cfg(feature = "map")]
    Table,
}

/// What an operator keeps in memory. It never allocates: it says what it lacks, and is given it.
pub(super) trait Store: Send + 'static {
    type Entry: Entry;

    fn records(&self) -> &Records<Self::Entry>;
    fn records_mut(&mut self) -> &mut Records<Self::Entry>;
    /// A page that is needed before a record of `len` bytes can be added.
    fn lacks(&self, len: u32) -> Option<(Part, Request)>;
    fn add(&mut self, part: Part, page: Page) -> Result<()>;
    /// Frees whatever serves only to add records.
    fn seal(&mut self) {}

    fn clear(&mut self) {
        self.seal();
        let records = self.records_mut();
        *records = Records {
            is_indexed: records.is_indexed,
            ..Records::new(records.page_size)
        };
    }
}

pub(super) struct Records<E> {
    pub(super) pages: PageTable,
    index: Option<PageArray<E>>,
    /// Records that will never be sorted need no index.
    pub(super) is_indexed: bool,
    /// The entries before this one have been read out, or are left out of the spill that is running.
    read: usize,
    /// What is left of the newest page.
    room: usize,
    page_size: usize,
    /// The capacity of the pages.
    pub(super) held: usize,
    pub(super) largest_frame: usize,
}

impl<E: Entry> Records<E> {
    pub(super) fn new(page_size: usize) -> Self {
        Self {
            pages: PageTable::new(),
            index: None,
            is_indexed: true,
            read: 0,
            room: 0,
            page_size: page_size.min(LARGEST_SHARED_PAGE),
            held: 0,
            largest_frame: 0,
        }
    }

    /// The entries that have not been read out.
    #[inline]
    pub(super) fn entries(&self) -> &[E] {
        self.index.as_ref().map_or(&[], |index| &index[self.read..])
    }

    pub(super) fn entries_to_sort(&mut self) -> (&mut [E], &PageTable) {
        let index = self.index.as_deref_mut().unwrap_or_default();
        (&mut index[self.read..], &self.pages)
    }

    /// Narrows the entries to those in the last pages that add up to `bytes`, and returns the number
    /// of the first such page. The entries lose their order, so none may have been read out.
    pub(super) fn select(&mut self, bytes: usize) -> usize {
        let mut left = self.held;
        let first = self.pages.pages().find_map(|(address, page)| {
            left -= page.capacity();
            (left < bytes).then_some(address.page())
        });
        let first = first.unwrap_or(0);
        let index = self.index.as_deref_mut().unwrap_or_default();
        for at in 0..index.len() {
            if index[at].address(&self.pages).page() < first {
                index.swap(self.read, at);
                self.read += 1;
            }
        }
        first
    }

    /// Undoes [`select`](Self::select).
    pub(super) fn select_all(&mut self) {
        self.read = 0;
    }

    /// Frees the selected records, which are in the pages from number `first` on.
    pub(super) fn free_selected(&mut self, first: usize) {
        if let Some(index) = &mut self.index {
            index.truncate(self.read);
        }
        self.select_all();
        for number in first..PageTable::MAX_PAGES {
            let address = self.pages.first_address(number);
            if let Some(page) = address.and_then(|address| self.pages.remove(address).ok()) {
                self.held -= page.capacity();
            }
        }
        self.room = self.room.min(self.pages.remaining());
    }

    /// Adds a record of `len` bytes, for which nothing is lacking.
    #[inline]
    pub(super) fn push(
        &mut self,
        len: u32,
        parts: &[&[u8]],
        entry: impl FnOnce(PageAddress) -> Result<E>,
    ) -> Result<PageAddress> {
        let address = self.pages.append(&len.to_ne_bytes())?;
        for part in parts {
            self.pages.append(part)?;
        }
        let size = HEADER + len as usize;
        self.room = if address.offset() + size < LARGEST_SHARED_PAGE {
            self.room - size
        } else {
            0
        };
        self.largest_frame = self.largest_frame.max(size);
        if let Some(index) = &mut self.index {
            index.push(entry(address)?)?;
        }
        Ok(address)
    }

    /// Every record and its address, page by page.
    #[cfg(feature = "map")]
    pub(super) fn scan(&self) -> impl Iterator<Item = (PageAddress, &[u8])> {
        self.pages.pages().flat_map(|(first, page)| {
            let mut offset = 0;
            std::iter::from_fn(move || {
                let (address, frame) = (
                    first.with_offset(offset).ok()?,
                    first_frame(&page[offset..])?,
                );
                offset += frame.len();
                Some((address, &frame[HEADER..]))
            })
        })
    }

    /// The frame that is `ahead` places after the next to be read.
    #[inline(always)] // A merge calls it twice for each record.
    pub(super) fn frame(&self, ahead: usize) -> Option<&[u8]> {
        let entry = self.entries().get(ahead)?;
        Some(frame_at(&self.pages, entry.address(&self.pages)))
    }

    #[inline]
    pub(super) fn prefetch(&self, ahead: usize) {
        if let Some(entry) = self.entries().get(ahead + LOOKAHEAD) {
            let start = entry.address(&self.pages).to_bits();
            // The processor takes over from there in a longer record.
            for distance in [0, CACHE_LINE, self.largest_frame.min(2 * CACHE_LINE)] {
                self.pages
                    .prefetch(PageAddress::from_bits(start + distance as u64));
            }
        }
    }

    #[inline]
    pub(super) fn advance(&mut self) {
        self.read += 1;
        self.prefetch(0);
    }
}

impl<E: Entry> Store for Records<E> {
    type Entry = E;

    #[inline]
    fn records(&self) -> &Self {
        self
    }

    #[inline]
    fn records_mut(&mut self) -> &mut Self {
        self
    }

    #[inline]
    fn lacks(&self, len: u32) -> Option<(Part, Request)> {
        let size = HEADER + len as usize;
        if size > self.room {
            // Pages grow with the data, so that little is charged and unused at any size.
            let page_size = (self.held / 8).max(FIRST_PAGE).min(self.page_size);
            // Records of about a page would leave up to half of each page empty.
            let page_size = if size > page_size / 4 {
                size
            } else {
                page_size
            };
            return Some((Part::Data, page_size.into()));
        }
        match &self.index {
            Some(index) if index.remaining() > 0 => None,
            // The old and the new are held at once, so doubling would spill much sooner.
            Some(index) => Some((Part::Index, (size_of_val(&index[..]) / 2 * 3).into())),
            None => self.is_indexed.then_some((Part::Index, FIRST_INDEX.into())),
        }
    }

    fn add(&mut self, part: Part, page: Page) -> Result<()> {
        if let Part::Data = part {
            let capacity = page.capacity();
            self.pages.insert(page)?;
            (self.room, self.held) = (capacity, self.held + capacity);
        } else {
            let mut index = PageArray::new(page);
            index.extend_from_slice(self.entries())?;
            self.index = Some(index);
        }
        Ok(())
    }
}
