//! Lines to work on when there is no input, and a check that none was lost.

use std::hash::BuildHasher;
use std::io::{self, Cursor, Read};

/// About `len` bytes of lines, the same in every run. A tenth are repeats.
pub struct Generator {
    rng: fastrand::Rng,
    left: u64,
    ready: Cursor<Vec<u8>>,
}

impl Generator {
    pub fn new(len: u64) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(1),
            left: len,
            ready: Cursor::default(),
        }
    }
}

impl Read for Generator {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.ready.position() == self.ready.get_ref().len() as u64 {
            self.ready.set_position(0);
            let text = self.ready.get_mut();
            text.clear();
            while text.len() < bytes.len().min(self.left as usize) {
                let seeds = if self.rng.u8(..10) == 0 {
                    1000
                } else {
                    u64::MAX
                };
                let mut line = fastrand::Rng::with_seed(self.rng.u64(..seeds));
                let start = text.len();
                text.resize(start + line.usize(20..180), 0);
                line.fill(&mut text[start..]);
                text[start..]
                    .iter_mut()
                    .for_each(|byte| *byte = b'a' + *byte % 26);
                text.push(b'\n');
            }
            self.left = self.left.saturating_sub(text.len() as u64);
        }
        self.ready.read(bytes)
    }
}

/// Sums up lines in a way that does not depend on their order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    pub fn add(&mut self, line: &[u8], count: u64) {
        let hash = foldhash::quality::FixedState::default().hash_one(line);
        self.merge(Self(hash.wrapping_mul(count)));
    }

    pub fn merge(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}
