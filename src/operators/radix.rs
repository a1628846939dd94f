//! Sorts by an integer key in place, most significant digit first.
//!
//! The radix sorts on offer as crates allocate a second array, which a spill cannot ask for. Each
//! digit starts at the highest bit in which the keys differ, so constant bits cost nothing.

use bytemuck::Pod;

/// 2,048 places to write to stay in the second-level cache.
const WIDEST_DIGIT: u32 = 11;
/// So many entries are sorted through a copy, of 64 KiB at most, which is faster than by swapping.
const SCRATCH: usize = 4096;
/// Fewer entries than this are left to the standard sort.
const FEW: usize = 64;
/// A bucket up to this size is put right by one pass of insertions over all of them.
const TINY: usize = 12;

pub(super) fn sort_by_key<E: Pod>(entries: &mut [E], key: impl Fn(&E) -> u64 + Copy) {
    // The standard sort also finishes sorted and reversed input in one pass.
    if entries.len() < FEW
        || entries.is_sorted_by_key(key)
        || entries.iter().rev().is_sorted_by_key(key)
    {
        return entries.sort_unstable_by_key(key);
    }
    let mut scratch = vec![E::zeroed(); entries.len().min(SCRATCH)];
    sort(entries, &mut scratch, &mut Vec::new(), key);
}

/// `ends` is a stack, with the bounds of the buckets of each level that is under way.
fn sort<E: Pod>(
    entries: &mut [E],
    scratch: &mut [E],
    ends: &mut Vec<usize>,
    key: impl Fn(&E) -> u64 + Copy,
) {
    if entries.len() < FEW {
        return entries.sort_unstable_by_key(key);
    }
    let first = key(&entries[0]);
    let differing = entries
        .iter()
        .fold(0, |bits, entry| bits | key(entry) ^ first);
    let Some(highest) = differing.checked_ilog2() else {
        return;
    };
    let is_small = entries.len() <= scratch.len();
    let width = if is_small {
        entries.len().ilog2() + 1
    } else {
        (entries.len() / (SCRATCH / 4))
            .ilog2()
            .clamp(8, WIDEST_DIGIT)
    };
    let width = width.min(highest + 1);
    let (shift, buckets) = (highest + 1 - width, 1 << width);
    let digit = |entry: &E| (key(entry) >> shift) as usize & (buckets - 1);

    let level = ends.len();
    ends.resize(level + buckets, 0);
    let next = &mut ends[level..];
    entries.iter().for_each(|entry| next[digit(entry)] += 1);
    let (mut start, mut largest) = (0, 0);
    for count in next.iter_mut() {
        largest = largest.max(*count);
        start += std::mem::replace(count, start);
    }
    if is_small {
        let copy = &mut scratch[..entries.len()];
        copy.copy_from_slice(entries);
        for entry in copy {
            let place = &mut next[digit(entry)];
            entries[*place] = *entry;
            *place += 1;
        }
    } else {
        swap_into_buckets(entries, next, digit);
    }

    let left_to_insertion = if is_small { TINY } else { 1 };
    if shift > 0 && largest > left_to_insertion {
        let mut start = 0;
        for bucket in level..level + buckets {
            let end = ends[bucket];
            if end - start > left_to_insertion {
                sort(&mut entries[start..end], scratch, ends, key);
            }
            start = end;
        }
    }
    if shift > 0 && is_small {
        insertion_sort(entries, key);
    }
    ends.truncate(level);
}

/// Moves each of `next` from the start of its bucket to the end.
///
/// Every swap puts one entry in its bucket for good. What it brings back waits for the next sweep,
/// so that swaps do not depend on each other and their cache misses overlap.
fn swap_into_buckets<E>(entries: &mut [E], next: &mut [usize], digit: impl Fn(&E) -> usize) {
    let ends = next[1..].iter().copied().chain([entries.len()]);
    let mut unfinished = Vec::from_iter(ends.enumerate());
    while !unfinished.is_empty() {
        unfinished.retain(|&(bucket, end)| {
            for at in next[bucket]..end {
                let place = &mut next[digit(&entries[at])];
                entries.swap(at, *place);
                *place += 1;
            }
            next[bucket] < end
        });
    }
}

fn insertion_sort<E: Copy>(entries: &mut [E], key: impl Fn(&E) -> u64) {
    for mut at in 1..entries.len() {
        let entry = entries[at];
        while at > 0 && key(&entries[at - 1]) > key(&entry) {
            entries[at] = entries[at - 1];
            at -= 1;
        }
        entries[at] = entry;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_sort_on_keys_of_any_spread() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..120 {
            let len = [63, 64, 500, 4096, 4097, 30_000][round % 6];
            let mask = (0..rng.u8(..5)).fold(u64::MAX, |mask, _| mask & rng.u64(..));
            let spread = rng.u32(1..64);
            let mut entries = Vec::from_iter(
                (0..len).map(|tag| [(rng.u64(..) & mask) >> rng.u32(..spread), tag]),
            );
            let mut expected = entries.clone();
            super::sort_by_key(&mut entries, |entry| entry[0]);
            assert!(entries.is_sorted_by_key(|entry| entry[0]), "round {round}");
            entries.sort_unstable();
            expected.sort_unstable();
            assert!(entries == expected, "round {round}");
        }
    }
}
