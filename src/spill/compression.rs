//! How blocks are stored.

use super::BLOCK;

/// How spill files are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all, which is fastest on a local SSD.
    #[default]
    None,
    /// With LZ4, in blocks of 16 KiB. A block that would not shrink is stored as it is.
    #[cfg(feature = "lz4")]
    Lz4,
}

#[cfg_attr(not(feature = "lz4"), expect(unused_variables))]
impl Compression {
    /// Room for a plain block, and then for LZ4's worst case of one.
    pub(super) fn scratch_size(self) -> usize {
        if self == Self::None {
            0
        } else {
            2 * BLOCK + BLOCK / 4
        }
    }

    /// The stored form of `plain`, which is shorter or else the same.
    pub(super) fn compress<'a>(self, plain: &'a [u8], scratch: &'a mut [u8]) -> &'a [u8] {
        match self {
            Self::None => plain,
            #[cfg(feature = "lz4")]
            Self::Lz4 => match lz4_flex::block::compress_into(plain, scratch) {
                Ok(len) if len < plain.len() => &scratch[..len],
                _ => plain,
            },
        }
    }

    /// Fills `plain` from its stored form, and says whether that was well formed.
    pub(super) fn decompress(self, stored: &[u8], plain: &mut [u8]) -> bool {
        if stored.len() == plain.len() {
            plain.copy_from_slice(stored);
            return true;
        }
        match self {
            Self::None => false,
            #[cfg(feature = "lz4")]
            Self::Lz4 => {
                lz4_flex::block::decompress_into(stored, plain).is_ok_and(|len| len == plain.len())
            }
        }
    }
}
