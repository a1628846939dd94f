//! How records compare.

use std::cmp::Ordering;

/// A total order on records, most of which is decided by integers.
///
/// One that contradicts itself gives records in no useful order, or a panic; never unsoundness.
#[doc(alias = "RecordComparator", alias = "PrefixComparator")]
pub trait Order: Send + 'static {
    /// A summary of the key: of two records, the one with the smaller prefix must come first.
    fn prefix(&self, record: &[u8]) -> u64;

    /// Decides between two records that have the same prefix.
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering;

    /// Prefix number `depth`, from 1, which orders records whose earlier prefixes are all the same.
    /// `None` says that the key has run out, and sorts as 0. Providing this makes keys with long
    /// common beginnings sort faster.
    #[inline]
    fn deeper_prefix(&self, record: &[u8], depth: usize) -> Option<u64> {
        _ = (record, depth);
        None
    }
}

/// The order of `[u8]`, and of `LC_ALL=C sort`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bytewise;

impl Order for Bytewise {
    #[inline]
    fn prefix(&self, record: &[u8]) -> u64 {
        match record.first_chunk() {
            Some(word) => u64::from_be_bytes(*word),
            None => (record.iter().zip([56, 48, 40, 32, 24, 16, 8]))
                .fold(0, |prefix, (&byte, shift)| {
                    prefix | u64::from(byte) << shift
                }),
        }
    }

    #[inline]
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        a.cmp(b)
    }

    #[inline]
    fn deeper_prefix(&self, record: &[u8], depth: usize) -> Option<u64> {
        let rest = record.get(depth.saturating_mul(8)..)?;
        (!rest.is_empty()).then(|| self.prefix(rest))
    }
}
