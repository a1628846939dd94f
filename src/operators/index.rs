//! Sorts an index of key prefixes, reading records only where prefixes tie.

use bytemuck::{Pod, Zeroable};

use super::records::{Entry, HEADER, LOOKAHEAD, Records, frame_at};
use super::{Order, radix};
use crate::{PageAddress, PageTable};

/// So few tied records are compared at once, as each is read only a few times.
const FEW: usize = 8;
/// This bounds the recursion. Keys that agree for longer are left to `compare`.
const DEEPEST: usize = 32;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Keyed {
    pub(super) prefix: u64,
    pub(super) address: PageAddress,
}

impl Entry for Keyed {
    #[inline]
    fn address(self, _: &PageTable) -> PageAddress {
        self.address
    }
}

pub(super) fn sort(records: &mut Records<Keyed>, order: &impl Order) {
    let (entries, pages) = records.entries_to_sort();
    sort_from(0, entries, pages, order);
}

/// The entries hold prefix number `depth`, before and after.
fn sort_from(depth: usize, entries: &mut [Keyed], pages: &PageTable, order: &impl Order) {
    let record = |entry: &Keyed| &frame_at(pages, entry.address)[HEADER..];
    radix::sort_by_key(entries, |entry| entry.prefix);
    for tied in entries.chunk_by_mut(|a, b| a.prefix == b.prefix) {
        if tied.len() == 1 {
            continue;
        }
        let prefix = tied[0].prefix;
        let mut goes_deeper = false;
        tied.iter()
            .take(LOOKAHEAD)
            .for_each(|entry| pages.prefetch(entry.address));
        if tied.len() > FEW && depth < DEEPEST {
            // Equal records would otherwise be read once for every prefix that they have.
            if tied.is_sorted_by(|a, b| order.compare(record(a), record(b)).is_le()) {
                continue;
            }
            for at in 0..tied.len() {
                if let Some(entry) = tied.get(at + LOOKAHEAD) {
                    let start = entry.address.to_bits();
                    pages.prefetch(entry.address);
                    pages.prefetch(PageAddress::from_bits(start + 8 * (depth as u64 + 2)));
                }
                let deeper = order.deeper_prefix(record(&tied[at]), depth + 1);
                goes_deeper |= deeper.is_some();
                tied[at].prefix = deeper.unwrap_or(0);
            }
        }
        if goes_deeper {
            sort_from(depth + 1, tied, pages, order);
        } else {
            tied.sort_unstable_by(|a, b| order.compare(record(a), record(b)));
        }
        // If the spill then fails, these entries are sorted again among later ones.
        tied.iter_mut().for_each(|entry| entry.prefix = prefix);
    }
}
