//! Which addresses of some arenas are live, warm or cold. Bookkeeping only: no memory is touched.
//!
//! Free extents merge with like neighbours and are filed by size, eight bins to each doubling, as
//! in TLSF. Every operation takes constant time.

use std::ops::Range;

/// An index into `Extents::nodes`.
pub(super) type ExtentId = u32;
const NONE: ExtentId = ExtentId::MAX;
const BINS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Free, and counted as resident.
    Warm,
    /// Free, and not resident.
    Cold,
    /// Handed out.
    Live,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    start: usize,
    len: usize,
    state: State,
    /// Neighbours by address, within one arena.
    left: ExtentId,
    right: ExtentId,
    /// Neighbours in the bin.
    previous: ExtentId,
    next: ExtentId,
}

#[derive(Debug)]
struct Bins {
    heads: [ExtentId; BINS],
    occupied: [u64; BINS / 64],
    bytes: usize,
}

impl Default for Bins {
    fn default() -> Self {
        Self {
            heads: [NONE; BINS],
            occupied: [0; BINS / 64],
            bytes: 0,
        }
    }
}

/// Lengths are multiples of 4 KiB and under 2^45, so this is under `BINS`.
fn bin_of(len: usize) -> usize {
    let units = len >> 12;
    let shift = (units | 8).ilog2() as usize - 3;
    (shift << 3) + (units >> shift)
}

#[derive(Debug, Default)]
pub(super) struct Extents {
    nodes: Vec<Node>,
    vacant: Vec<ExtentId>,
    /// The warm bins, then the cold ones.
    bins: [Bins; 2],
    total: usize,
}

impl Extents {
    pub(super) fn add_arena(&mut self, range: Range<usize>) {
        self.total += range.len();
        let id = self.add_node(range, NONE, NONE);
        self.file(id, State::Cold);
    }

    pub(super) fn range(&self, id: ExtentId) -> Range<usize> {
        let node = self.node(id);
        node.start..node.start + node.len
    }

    pub(super) fn warm(&self) -> usize {
        self.bins[State::Warm as usize].bytes
    }

    pub(super) fn live(&self) -> usize {
        self.total - self.warm() - self.bins[State::Cold as usize].bytes
    }

    pub(super) fn take_warm(&mut self, size: usize) -> Option<ExtentId> {
        let id = self.find(State::Warm, size)?;
        self.unfile(id);
        self.cut(id, size, State::Warm);
        Some(id)
    }

    /// Takes at least `size` bytes, and returns how many of them were cold.
    ///
    /// A warm neighbour that is too small by itself is used up first. The extent runs on to a
    /// multiple of `align` if that leaves no more than `spare` bytes cold in all.
    pub(super) fn take_cold(
        &mut self,
        size: usize,
        align: usize,
        spare: usize,
    ) -> Option<(ExtentId, usize)> {
        let mut id = self.find(State::Cold, size)?;
        let cold = self.range(id);
        self.unfile(id);
        let left = self.node(id).left;
        if self.is(left, State::Warm) && self.node(left).len < size {
            self.unfile(left);
            self.absorb_right(left);
            id = left;
        }
        let start = self.node(id).start;
        let aligned = (start + size).next_multiple_of(align);
        let fits = aligned <= cold.end && aligned - cold.start <= spare;
        let end = if fits { aligned } else { start + size };
        self.cut(id, end - start, State::Cold);
        Some((id, end - cold.start))
    }

    /// Takes the last `bytes` of the largest warm extent, back to a multiple of `align`, or all of
    /// it. Ends are taken so that what stays warm is in few pieces and whole huge pages.
    pub(super) fn take_to_discard(&mut self, bytes: usize, align: usize) -> Option<ExtentId> {
        let bins = &self.bins[State::Warm as usize];
        let word = bins.occupied.iter().rposition(|&word| word != 0)?;
        let id = bins.heads[word * 64 + bins.occupied[word].ilog2() as usize];
        self.unfile(id);
        let range = self.range(id);
        let from = range.end.saturating_sub(bytes) / align * align;
        if from <= range.start {
            return Some(id);
        }
        let tail = self.split(id, from - range.start);
        self.file(id, State::Warm);
        Some(tail)
    }

    /// Shortens a live extent to `len`, and frees the rest as `state`.
    pub(super) fn cut(&mut self, id: ExtentId, len: usize, state: State) {
        if len < self.node(id).len {
            let rest = self.split(id, len);
            self.free(rest, state);
        }
    }

    pub(super) fn free(&mut self, mut id: ExtentId, state: State) {
        let Node {
            left,
            right,
            state: was,
            ..
        } = *self.node(id);
        debug_assert_eq!(was, State::Live);
        if self.is(right, state) {
            self.unfile(right);
            self.absorb_right(id);
        }
        if self.is(left, state) {
            self.unfile(left);
            self.absorb_right(left);
            id = left;
        }
        self.file(id, state);
    }

    fn node(&self, id: ExtentId) -> &Node {
        &self.nodes[id as usize]
    }

    /// The node, unless `id` is `NONE`.
    fn link(&mut self, id: ExtentId) -> Option<&mut Node> {
        self.nodes.get_mut(id as usize)
    }

    fn is(&self, id: ExtentId, state: State) -> bool {
        self.nodes
            .get(id as usize)
            .is_some_and(|node| node.state == state)
    }

    fn add_node(&mut self, range: Range<usize>, left: ExtentId, right: ExtentId) -> ExtentId {
        let (start, len) = (range.start, range.len());
        let node = Node {
            start,
            len,
            state: State::Live,
            left,
            right,
            previous: NONE,
            next: NONE,
        };
        if let Some(id) = self.vacant.pop() {
            self.nodes[id as usize] = node;
            return id;
        }
        self.nodes.push(node);
        ExtentId::try_from(self.nodes.len() - 1).expect("2^32 extents span at least 16 TiB")
    }

    /// Shortens a live extent to `len`, and returns the rest, also live.
    fn split(&mut self, id: ExtentId, len: usize) -> ExtentId {
        let (range, right) = (self.range(id), self.node(id).right);
        let rest = self.add_node(range.start + len..range.end, id, right);
        let node = &mut self.nodes[id as usize];
        (node.len, node.right) = (len, rest);
        if let Some(right) = self.link(right) {
            right.left = rest;
        }
        rest
    }

    /// Joins two live extents.
    fn absorb_right(&mut self, id: ExtentId) {
        let absorbed = self.node(id).right;
        let Node { len, right, .. } = *self.node(absorbed);
        let node = &mut self.nodes[id as usize];
        (node.len, node.right) = (node.len + len, right);
        if let Some(right) = self.link(right) {
            right.left = id;
        }
        self.vacant.push(absorbed);
    }

    fn find(&self, state: State, size: usize) -> Option<ExtentId> {
        let (bins, bin) = (&self.bins[state as usize], bin_of(size));
        // Its own bin holds sizes on both sides of `size`; every later bin fits.
        let head = bins.heads[bin];
        if head != NONE && self.node(head).len >= size {
            return Some(head);
        }
        let mut wanted = u64::MAX << (bin % 64) << 1;
        for word in bin / 64..BINS / 64 {
            let found = bins.occupied[word] & wanted;
            if found != 0 {
                return Some(bins.heads[word * 64 + found.trailing_zeros() as usize]);
            }
            wanted = u64::MAX;
        }
        None
    }

    fn file(&mut self, id: ExtentId, state: State) {
        let (node, bins) = (&mut self.nodes[id as usize], &mut self.bins[state as usize]);
        let bin = bin_of(node.len);
        let next = std::mem::replace(&mut bins.heads[bin], id);
        bins.occupied[bin / 64] |= 1 << (bin % 64);
        bins.bytes += node.len;
        (node.state, node.previous, node.next) = (state, NONE, next);
        if let Some(next) = self.link(next) {
            next.previous = id;
        }
    }

    /// Takes a free extent out of its bin, which makes it live.
    fn unfile(&mut self, id: ExtentId) {
        let Node {
            len,
            state,
            previous,
            next,
            ..
        } = *self.node(id);
        self.nodes[id as usize].state = State::Live;
        if let Some(next) = self.link(next) {
            next.previous = previous;
        }
        self.bins[state as usize].bytes -= len;
        if let Some(previous) = self.link(previous) {
            previous.next = next;
        } else {
            let (bins, bin) = (&mut self.bins[state as usize], bin_of(len));
            bins.heads[bin] = next;
            bins.occupied[bin / 64] &= !(u64::from(next == NONE) << (bin % 64));
        }
    }
}
