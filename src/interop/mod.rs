//! Conversions to other crates' types, and implementations of their traits.

#[cfg(feature = "arrow")]
mod arrow;

use bytes::Bytes;

use crate::page::Page;

/// The page's written bytes, with no copy. Needs the `bytes` feature.
///
/// The whole page stays charged, once, until the last clone or slice is dropped.
///
/// ```
/// let pool = pagepool::MemoryPool::builder().limit(1 << 20).build()?;
/// let mut page = pool.task("scan").allocate_page(64 << 10)?;
/// page.append(b"header,body")?;
/// let body = bytes::Bytes::from(page).slice(7..);
/// assert_eq!((&body[..], pool.used()), (&b"body"[..], 64 << 10));
/// # Ok::<(), pagepool::Error>(())
/// ```
impl From<Page> for Bytes {
    fn from(page: Page) -> Self {
        Self::from_owner(page)
    }
}
