//! The cache that scripts run. The pool decides how much goes, and this decides which blocks.

#[derive(Debug)]
pub(crate) struct Block<T> {
    pub(crate) bytes: usize,
    pub(crate) group: Option<u64>,
    pub(crate) pinned: bool,
    pub(crate) charge: T,
}

#[derive(Debug)]
pub(crate) struct Lru<T> {
    /// The least recently used first.
    pub(crate) blocks: Vec<Block<T>>,
    pub(crate) unrolling: Vec<Block<T>>,
}

impl<T> Block<T> {
    fn may_go(&self, spared: Option<u64>) -> bool {
        !self.pinned && (spared.is_none() || self.group != spared)
    }
}

impl<T> Lru<T> {
    pub(crate) fn new() -> Self {
        Self {
            blocks: Vec::new(),
            unrolling: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, store: super::script::Store, charge: T) {
        let list = if store.unroll {
            &mut self.unrolling
        } else {
            &mut self.blocks
        };
        list.push(Block {
            bytes: store.bytes,
            group: store.group,
            pinned: false,
            charge,
        });
    }

    pub(crate) fn unrolled(&self) -> usize {
        self.unrolling.iter().map(|block| block.bytes).sum()
    }

    pub(crate) fn used(&self) -> usize {
        self.unrolled() + self.blocks.iter().map(|block| block.bytes).sum::<usize>()
    }

    pub(crate) fn evictable(&self, spared: Option<u64>) -> usize {
        let blocks = self.blocks.iter().filter(|block| block.may_go(spared));
        blocks.map(|block| block.bytes).sum()
    }

    /// Returns the bytes freed.
    pub(crate) fn evict(&mut self, bytes: usize, spared: Option<u64>) -> usize {
        let mut freed = 0;
        self.blocks.retain(|block| {
            let goes = freed < bytes && block.may_go(spared);
            freed += if goes { block.bytes } else { 0 };
            !goes
        });
        freed
    }

    pub(crate) fn remove(&mut self, position: usize) -> Option<Block<T>> {
        let position = position.checked_rem(self.blocks.len())?;
        Some(self.blocks.remove(position))
    }

    pub(crate) fn touch(&mut self, position: usize) {
        let block = self.remove(position);
        self.blocks.extend(block);
    }

    pub(crate) fn toggle_pin(&mut self, position: usize) {
        if let Some(position) = position.checked_rem(self.blocks.len()) {
            self.blocks[position].pinned ^= true;
        }
    }
}
