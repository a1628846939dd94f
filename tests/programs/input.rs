//! Turns bytes into choices. The programs in this folder take their bytes from a seed in the tests,
//! and from libFuzzer in `fuzz/`.
#![allow(dead_code)] // Each program uses only some of it.

/// Any bytes are valid. Once they run out, every choice is the lowest.
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next `len` bytes, or all that are left.
    pub(crate) fn bytes(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(len.min(self.0.len()));
        self.0 = rest;
        taken
    }

    /// A number from zero to `most`, read from no more bytes than that needs.
    pub(crate) fn up_to(&mut self, most: usize) -> usize {
        let width = (usize::BITS - most.leading_zeros()).div_ceil(8);
        let bytes = self.bytes(width as usize).iter();
        let number = bytes.fold(0, |number, &byte| number << 8 | usize::from(byte));
        most.checked_add(1).map_or(number, |count| number % count)
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        self.up_to(count - 1)
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
