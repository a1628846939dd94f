//! Runs a program on random bytes.

use std::panic;

/// Calls `program` with `len` bytes for each of `count` seeds, and names the seed that fails.
pub(crate) fn for_each_seed(count: u64, len: usize, mut program: impl FnMut(&[u8])) {
    let mut bytes = vec![0; len];
    for seed in 0..count {
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| program(&bytes)));
        assert!(outcome.is_ok(), "failed with seed {seed}");
    }
}
