//! Picks the least of several sorted sources, in one comparison for each level of a loser tree.

use std::hint::select_unpredictable;

use super::Order;

#[derive(Clone, Copy)]
struct Player {
    /// `u64::MAX` once the source has ended.
    prefix: u64,
    source: usize,
}

/// `head` gives a source's current record, or `None` once it has ended.
pub(super) struct Tournament {
    /// The winner, and then the loser of each match. Source `s` is a child of `(s + len) / 2`.
    nodes: Vec<Player>,
}

impl Tournament {
    /// There is always a source 0.
    pub(super) fn new<'a>(
        sources: usize,
        order: &impl Order,
        head: impl Fn(usize) -> Option<&'a [u8]>,
    ) -> Self {
        let players =
            Vec::from_iter((0..sources.max(1)).map(|source| Player::new(source, order, &head)));
        let (mut winners, mut nodes) = (players.repeat(2), players);
        for node in (1..nodes.len()).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], nodes[node]) = left.play(right, order, &head);
        }
        nodes[0] = winners[1];
        Self { nodes }
    }

    /// The source with the least record. It has ended only if all have.
    #[inline]
    pub(super) fn winner(&self) -> usize {
        self.nodes[0].source
    }

    /// Finds the next winner, after the last one has moved on.
    #[inline]
    pub(super) fn replay<'a>(
        &mut self,
        order: &impl Order,
        head: impl Fn(usize) -> Option<&'a [u8]>,
    ) {
        if self.nodes.len() == 1 {
            return;
        }
        let mut winner = Player::new(self.winner(), order, &head);
        let mut node = (winner.source + self.nodes.len()) / 2;
        while node > 0 {
            (winner, self.nodes[node]) = winner.play(self.nodes[node], order, &head);
            node /= 2;
        }
        self.nodes[0] = winner;
    }
}

impl Player {
    #[inline]
    fn new<'a>(
        source: usize,
        order: &impl Order,
        head: &impl Fn(usize) -> Option<&'a [u8]>,
    ) -> Self {
        let prefix = head(source).map_or(u64::MAX, |record| order.prefix(record));
        Self { prefix, source }
    }

    /// The winner and the loser.
    #[inline]
    fn play<'a>(
        self,
        other: Self,
        order: &impl Order,
        head: &impl Fn(usize) -> Option<&'a [u8]>,
    ) -> (Self, Self) {
        if self.prefix == other.prefix {
            let wins = match (head(self.source), head(other.source)) {
                (Some(ours), Some(theirs)) => order.compare(ours, theirs).is_le(),
                (ours, _) => ours.is_some(),
            };
            return if wins { (self, other) } else { (other, self) };
        }
        // Field by field, and apart from the case above, or the compiler makes this a branch.
        let wins = self.prefix < other.prefix;
        let pick = |ours: Self, theirs: Self| Self {
            prefix: select_unpredictable(wins, ours.prefix, theirs.prefix),
            source: select_unpredictable(wins, ours.source, theirs.source),
        };
        (pick(self, other), pick(other, self))
    }
}
