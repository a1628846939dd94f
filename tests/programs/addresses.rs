//! Resolves live, stale, nudged and arbitrary addresses in page tables that keep changing. Each
//! gives an error, or exactly what was written there in that table.

use pagepool::alloc::Heap;
use pagepool::{Error, MemoryPool, PageAddress, PageTable, TaskMemoryManager};

use crate::input::Input;

/// What a page should hold.
struct Twin {
    /// Unlike a page's number, never reused.
    serial: usize,
    first: PageAddress,
    capacity: usize,
    bytes: Vec<u8>,
}

struct Table {
    task: TaskMemoryManager,
    real: PageTable,
    twins: Vec<Twin>,
    /// The serial of the page that was inserted last.
    newest: usize,
}

impl Table {
    /// The position of the page that `address` is in, and the offset there.
    fn locate(&self, address: PageAddress) -> Option<(usize, usize)> {
        self.twins.iter().enumerate().find_map(|(position, twin)| {
            let offset = address.to_bits().checked_sub(twin.first.to_bits())? as usize;
            (offset <= twin.bytes.len()).then_some((position, offset))
        })
    }

    fn append(&mut self, bytes: &[u8]) -> Option<PageAddress> {
        let newest = self
            .twins
            .last_mut()
            .filter(|twin| twin.serial == self.newest);
        let remaining = newest
            .as_ref()
            .map_or(0, |twin| twin.capacity - twin.bytes.len());
        assert_eq!(self.real.remaining(), remaining);
        let appended = self.real.append(bytes);
        let Some(twin) = newest.filter(|_| bytes.len() <= remaining) else {
            assert!(
                matches!(appended, Err(Error::PageFull { .. })),
                "{appended:?}"
            );
            return None;
        };
        let address = appended.unwrap();
        assert_eq!(
            (address.page(), address.offset()),
            (twin.first.page(), twin.bytes.len())
        );
        twin.bytes.extend(bytes);
        Some(address)
    }

    fn remove(&mut self, address: PageAddress) {
        let twin = self
            .locate(address)
            .map(|(position, _)| self.twins.remove(position));
        let page = self.real.remove(address).ok();
        assert_eq!(page.as_deref(), twin.as_ref().map(|twin| &twin.bytes[..]));
    }

    /// Reads the bytes in every way there is, and then changes them.
    fn probe(&mut self, address: PageAddress, len: usize) {
        let place = self.locate(address);
        let tail = place.map(|(position, offset)| &mut self.twins[position].bytes[offset..]);
        self.real.prefetch(address);
        assert_eq!(self.real.tail(address).ok(), tail.as_deref());
        let word = tail.as_deref().and_then(<[u8]>::first_chunk).copied();
        assert_eq!(self.real.read(address).ok(), word.map(u32::from_ne_bytes));

        let expected = tail.and_then(|tail| tail.get_mut(..len));
        assert_eq!(self.real.get(address, len).ok(), expected.as_deref());
        match (self.real.get_mut(address, len), expected) {
            (Ok(real), Some(twin)) => real.iter_mut().chain(twin).for_each(|byte| *byte = !*byte),
            (Err(Error::BadAddress { .. }), None) => {}
            (real, twin) => panic!("{address:?} gave {real:?} for {twin:?}"),
        }
    }
}

pub(crate) fn run(bytes: &[u8]) {
    let mut input = Input(bytes);
    let pool = MemoryPool::builder()
        .limit(1 << 30)
        .allocator(Heap)
        .build()
        .unwrap();
    // Two of the tables share a task, and so its page numbers.
    let shared = pool.task("shared");
    let mut tables = [shared.clone(), shared, pool.task("other")].map(|task| Table {
        task,
        real: PageTable::new(),
        twins: Vec::new(),
        newest: 0,
    });
    // Every address that was handed out, with the serial of its page.
    let mut issued = vec![(PageAddress::from_bits(u64::MAX), 0)];

    while !input.is_empty() {
        let which = input.pick(&[0, 0, 1, 2]);
        let (known, serial) = issued[issued.len() - 1 - input.below(issued.len().min(24))];
        let address = PageAddress::from_bits(match input.below(8) {
            0..=4 => known.to_bits(),
            5 => known
                .to_bits()
                .wrapping_add_signed(input.below(64) as i64 - 32),
            6 => known.to_bits() ^ 1 << input.below(64),
            _ => input.up_to(usize::MAX) as u64,
        });
        let task = tables[which].task.id();
        let is_free = |&number: &usize| {
            let siblings = tables.iter().filter(|table| table.task.id() == task);
            siblings
                .flat_map(|table| &table.twins)
                .all(|twin| twin.first.page() != number)
        };
        let lowest_free = (0..PageTable::MAX_PAGES).find(is_free);
        let table = &mut tables[which];
        match input.below(32) {
            0..=3 if table.twins.len() < 80 => {
                let capacity = 1 + input.below(64);
                let first = table
                    .real
                    .insert(table.task.allocate_page(capacity).unwrap())
                    .unwrap();
                assert_eq!((Some(first.page()), first.offset()), (lowest_free, 0));
                assert_eq!(table.real.first_address(first.page()), Some(first));
                table.newest = issued.len();
                table.twins.push(Twin {
                    serial: table.newest,
                    first,
                    capacity,
                    bytes: Vec::new(),
                });
                issued.push((first, table.newest));
            }
            4..=11 => {
                let len = input.below(20);
                issued.extend(
                    table
                        .append(input.bytes(len))
                        .map(|address| (address, table.newest)),
                );
            }
            12..=16 => table.remove(address),
            17 if input.one_in(4) => {
                table.real.clear();
                table.twins.clear();
            }
            _ => table.probe(address, input.pick(&[0, 1, 2, 5, 16, 64, usize::MAX])),
        }
        assert_eq!(table.real.len(), table.twins.len());
        let live = table.twins.iter().any(|twin| twin.serial == serial);
        assert_eq!(table.real.tail(known).is_ok(), live, "{known:?}");
    }

    let twins = tables.iter().flat_map(|table| &table.twins);
    assert_eq!(pool.used(), twins.map(|twin| twin.capacity).sum::<usize>());
    drop(tables);
    assert_eq!(pool.used(), 0);
}
