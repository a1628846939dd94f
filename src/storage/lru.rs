//! Blocks in order of last use, from which the oldest outside any one group is found in O(log n).

use std::collections::{BTreeMap, HashMap};

/// When a block was last used. No two blocks have the same.
pub(super) type Stamp = u64;

/// Not a linked list, because an unpinned block goes back to the place that it had.
#[derive(Debug, Default)]
pub(super) struct Lru {
    /// A group with no blocks has no queue.
    queues: HashMap<Option<u64>, Queue>,
    /// The oldest block of each queue.
    fronts: BTreeMap<Stamp, (Option<u64>, usize)>,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Queue {
    slots: BTreeMap<Stamp, usize>,
    bytes: usize,
}

impl Queue {
    fn front(&self) -> Option<Stamp> {
        self.slots.first_key_value().map(|(&stamp, _)| stamp)
    }
}

impl Lru {
    pub(super) fn insert(&mut self, group: Option<u64>, stamp: Stamp, slot: usize, bytes: usize) {
        let queue = self.queues.entry(group).or_default();
        let front = queue.front();
        if front.is_none_or(|front| stamp < front) {
            front.map(|front| self.fronts.remove(&front));
            self.fronts.insert(stamp, (group, slot));
        }
        queue.slots.insert(stamp, slot);
        queue.bytes += bytes;
        self.bytes += bytes;
    }

    pub(super) fn remove(&mut self, group: Option<u64>, stamp: Stamp, bytes: usize) {
        let queue = self.queues.get_mut(&group).expect("the block is queued");
        queue.slots.remove(&stamp);
        queue.bytes -= bytes;
        self.bytes -= bytes;
        match queue.slots.first_key_value() {
            Some((&front, _)) if front < stamp => return,
            Some((&front, &slot)) => drop(self.fronts.insert(front, (group, slot))),
            None => drop(self.queues.remove(&group)),
        }
        self.fronts.remove(&stamp);
    }

    /// The stamp and slot of the oldest block that is not of `spared`.
    pub(super) fn oldest(&self, spared: Option<u64>) -> Option<(Stamp, usize)> {
        self.fronts
            .iter()
            .find(|(_, (group, _))| spared.is_none() || *group != spared)
            .map(|(&stamp, &(_, slot))| (stamp, slot))
    }

    /// The bytes of the blocks that are not of `spared`.
    pub(super) fn bytes(&self, spared: Option<u64>) -> usize {
        let queue = spared.and_then(|_| self.queues.get(&spared));
        self.bytes - queue.map_or(0, |queue| queue.bytes)
    }
}
