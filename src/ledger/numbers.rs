//! A task's page numbers.

/// Hands out the lowest free number, with a base that changes each time the number is reused.
#[derive(Debug)]
pub(crate) struct PageNumbers {
    /// One bit for each number, set while it is in use.
    taken: Vec<u64>,
    /// The base that each number was last given.
    bases: Vec<u32>,
    seed: u32,
}

impl PageNumbers {
    pub(crate) const COUNT: usize = 1 << 13;

    pub(crate) fn new(task_serial: u64) -> Self {
        // Fibonacci hashing spreads neighbouring tasks across the 17 bits that an address keeps.
        let seed = (task_serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 47) as u32;
        Self {
            taken: Vec::new(),
            bases: Vec::new(),
            seed,
        }
    }

    pub(crate) fn take(&mut self) -> Option<(usize, u32)> {
        let word = self.taken.iter().position(|&word| word != u64::MAX);
        let word = word.unwrap_or(self.taken.len());
        if word == Self::COUNT / 64 {
            return None;
        }
        if word == self.taken.len() {
            self.taken.push(0);
            self.bases.resize(self.taken.len() * 64, self.seed);
        }
        let bit = self.taken[word].trailing_ones() as usize;
        self.taken[word] |= 1 << bit;
        let number = word * 64 + bit;
        self.bases[number] = self.bases[number].wrapping_add(1);
        Some((number, self.bases[number]))
    }

    pub(crate) fn give(&mut self, number: usize) {
        self.taken[number / 64] &= !(1 << (number % 64));
    }
}
