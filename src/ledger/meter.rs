//! The words that an account shares with the pool, and changes without its lock.

use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// What a charge pays for. The two are leased apart, because a warm page stays resident when it
/// is freed: its bytes may become another page unseen, but not a reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)] // Leaves a charge no padding, which would be copied in pieces and stall the loads.
pub(crate) enum Kind {
    Plain,
    Pages,
}

impl Kind {
    pub(crate) const ALL: [Self; 2] = [Self::Plain, Self::Pages];
}

/// One account's lock-free state, on cache lines of its own.
///
/// Adjacent-line prefetch pairs 64-byte lines (see crossbeam's `CachePadded`), so the margins keep
/// other allocations out of any 128 bytes around the words. Aligning would take as much room, and
/// glibc's aligned allocation is several times slower. The `Arc`'s counts end the first margin.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Meter {
    _before: [u64; 13],
    leases: [Lease; 2],
    pub(crate) occupancy: Occupancy,
    _after: [u64; 15],
}

impl Meter {
    #[inline]
    pub(crate) fn lease(&self, kind: Kind) -> &Lease {
        &self.leases[kind as usize]
    }
}

/// Bytes that the ledger has booked to an account, and that it may take and return by itself.
#[derive(Debug, Default)]
pub(crate) struct Lease {
    /// The high half is the *slack*: booked bytes that are not in use. The low half is the *room*:
    /// bytes in use that may become slack. Their sum is fixed while the lease is open, so neither
    /// half carries into the other. A closed lease is zero.
    word: AtomicU64,
}

impl Lease {
    /// The most that slack and room can add up to.
    pub(crate) const WIDEST: usize = u32::MAX as usize;
    /// Adding this to the word moves one byte from room to slack.
    const ONE_BYTE: u64 = (1 << 32) - 1;

    #[inline]
    pub(crate) fn take(&self, bytes: usize) -> bool {
        let bytes = bytes as u64;
        let take = |word: u64| (bytes <= word >> 32).then(|| word - bytes * Self::ONE_BYTE);
        self.word.fetch_update(Acquire, Relaxed, take).is_ok()
    }

    /// Takes all the slack, or `most` if that is less.
    pub(super) fn take_up_to(&self, most: usize) -> usize {
        let amount = |word: u64| (word >> 32).min(most as u64);
        let take = |word: u64| Some(word - amount(word) * Self::ONE_BYTE);
        self.word
            .fetch_update(Acquire, Relaxed, take)
            .map_or(0, amount) as usize
    }

    /// Releases, so that whoever gets these bytes next also sees their page back in the allocator.
    #[inline]
    pub(crate) fn give(&self, bytes: usize) -> bool {
        let bytes = bytes as u64;
        let give = |word: u64| (bytes <= word & 0xffff_ffff).then(|| word + bytes * Self::ONE_BYTE);
        self.word.fetch_update(Release, Relaxed, give).is_ok()
    }

    /// Only the holder of the pool's lock opens a lease, and only a closed one.
    pub(super) fn open(&self, slack: usize, span: usize) {
        debug_assert!(slack <= span && span <= Self::WIDEST, "{slack} of {span}");
        let word = (slack as u64) << 32 | (span - slack) as u64;
        self.word.store(word, Release);
    }

    /// Returns the slack.
    pub(super) fn close(&self) -> usize {
        (self.word.swap(0, Acquire) >> 32) as usize
    }
}

/// Who has a consumer's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Idle,
    Busy,
    Spilling,
    Poisoned,
}

/// A consumer's [`Phase`], and the flag that asks its owner to spill.
#[derive(Debug, Default)]
pub(crate) struct Occupancy {
    /// The low two bits are the phase, and the rest are the bytes wanted. They share a word so
    /// that of a requester that flags and an owner that unlocks, one always sees the other.
    word: AtomicU64,
}

impl Occupancy {
    const PHASE: u64 = 0b11;

    fn phase_of(word: u64) -> Phase {
        [Phase::Idle, Phase::Busy, Phase::Spilling, Phase::Poisoned][(word & Self::PHASE) as usize]
    }

    pub(crate) fn phase(&self) -> Phase {
        Self::phase_of(self.word.load(Acquire))
    }

    #[inline]
    pub(crate) fn wanted(&self) -> usize {
        (self.word.load(Relaxed) >> 2) as usize
    }

    /// Moves between phases, under the slot's lock. Returns whether the consumer is flagged.
    pub(crate) fn change(&self, from: Phase, to: Phase) -> bool {
        let word = self.word.fetch_xor(from as u64 ^ to as u64, AcqRel);
        debug_assert_eq!(Self::phase_of(word), from);
        word > Self::PHASE
    }

    /// Asks a busy consumer's owner to spill. Returns false if it is no longer busy.
    pub(crate) fn flag(&self, bytes: usize) -> bool {
        let flagged = (bytes as u64).min(u64::MAX >> 2) << 2 | Phase::Busy as u64;
        let flag = |word: u64| (Self::phase_of(word) == Phase::Busy).then(|| word.max(flagged));
        self.word.fetch_update(AcqRel, Acquire, flag).is_ok()
    }

    pub(crate) fn unflag(&self) {
        self.word.fetch_and(Self::PHASE, AcqRel);
    }
}
