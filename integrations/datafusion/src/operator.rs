//! What a refusal does to each of DataFusion's operators.
//!
//! `can_spill` does not tell: a sort can spill, yet fails if it is refused twice, and its merge
//! cannot, yet grows until it is refused. This is the only place that knows operators by name. The
//! tests in `proof/` hold it to the real ones.

/// How badly a request is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// A refusal makes the operator spill. It must leave the headroom.
    Optional,
    /// The operator has just been refused. It may use the headroom, but can do without.
    Pressing,
    /// A refusal would fail the query.
    Essential,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It fails if it is refused, as a hash join does.
    Unspillable,
    /// It takes any refusal, by writing batches to disk or passing them on.
    Buffer,
    /// It spills when refused, but needs memory to start, and may ask twice more on the way.
    Spillable,
    /// It spills when refused, and must have whatever it asks for until that is done.
    Sorter,
    /// A sorter's workspace, which is essential as long as that sorter lives. After that it merges
    /// spill files, and asks for more until it is refused.
    Workspace { sorter: usize },
}

impl Kind {
    /// `newest` gives the id of the query's newest consumer with a name.
    pub(crate) fn of(
        name: &str,
        can_spill: bool,
        newest: impl FnOnce(&str) -> Option<usize>,
    ) -> Self {
        match (name.split_once('['), can_spill) {
            // All but the first are Ballista's.
            (Some(("RepartitionExec" | "SortShuffleWriter", _)), true)
            | (Some(("BufferExec::Dam", _)), false) => Self::Buffer,
            (Some(("ExternalSorter", _)), true) => Self::Sorter,
            (Some(("ExternalSorterMerge", partition)), false) => {
                newest(&format!("ExternalSorter[{partition}"))
                    .map_or(Self::Unspillable, |sorter| Self::Workspace { sorter })
            }
            (_, true) => Self::Spillable,
            (_, false) => Self::Unspillable,
        }
    }
}

/// An operator's kind, and how far it has come with a spill.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Operator {
    pub(crate) kind: Kind,
    /// Refusals that it has yet to get over.
    refusals: u8,
    /// It was refused, and has released nothing since.
    pub(crate) spilling: bool,
}

impl Operator {
    pub(crate) fn new(kind: Kind) -> Self {
        Self {
            kind,
            refusals: 0,
            spilling: false,
        }
    }

    pub(crate) fn can_spill(&self) -> bool {
        !matches!(self.kind, Kind::Unspillable | Kind::Workspace { .. })
    }

    /// The need of a request to grow a reservation of `size`, when the operator holds `held` in all.
    /// It is `tiny` if it would still hold too little to be worth a spill.
    pub(crate) fn need(&self, size: usize, held: usize, tiny: bool) -> Need {
        match (self.kind, self.refusals) {
            (Kind::Buffer, _) => Need::Optional,
            // A small sort that joins its batches, to sort them in place, fails if it is refused.
            _ if tiny => Need::Essential,
            // An aggregate that reads its spills back has a large reservation for merging them,
            // which grows until it is refused, and a small one for its table, which must not be.
            (Kind::Spillable, _) if size == 0 || size < held / 2 => Need::Essential,
            (Kind::Spillable, 0) => Need::Optional,
            (Kind::Spillable, 1) => Need::Pressing,
            // A sorter splits its reservation only to sort what it has.
            (Kind::Sorter, 0) if size > 0 && size == held => Need::Optional,
            _ => Need::Essential,
        }
    }

    pub(crate) fn refused(&mut self) {
        self.refusals = self.refusals.saturating_add(1);
        self.spilling = matches!(self.kind, Kind::Spillable | Kind::Sorter);
    }

    pub(crate) fn granted(&mut self) {
        if self.kind != Kind::Sorter {
            (self.refusals, self.spilling) = (0, false);
        }
    }

    pub(crate) fn released(&mut self, left: usize) {
        if self.kind != Kind::Sorter {
            self.spilling = false;
        } else if left == 0 {
            (self.refusals, self.spilling) = (0, false);
        }
    }
}
