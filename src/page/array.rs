//! A typed array in a page.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

use super::Page;
use crate::alloc::PAGE_ALIGNMENT;
use crate::error::Result;

/// A `Vec<T>` of fixed capacity that lives in a [`Page`], so that an index obeys the limit too.
///
/// ```
/// use pagepool::{MemoryPool, PageArray};
///
/// let pool = MemoryPool::builder().limit(1 << 20).build()?;
/// let mut keys = PageArray::<u64>::new(pool.task("sort").allocate_page(64 << 10)?);
/// keys.extend_from_slice(&[3, 1, 2])?;
/// keys.sort_unstable();
/// assert_eq!(keys[..], [1, 2, 3]);
/// # Ok::<(), pagepool::Error>(())
/// ```
#[doc(alias = "LongArray", alias = "allocateArray")]
pub struct PageArray<T> {
    /// Its length is a whole number of elements.
    page: Page,
    elements: PhantomData<T>,
}

impl<T: Pod> PageArray<T> {
    /// Takes the whole elements that are written in `page` as the array's first ones.
    ///
    /// It does not compile if `T` has no size, or needs more than [`PAGE_ALIGNMENT`].
    #[must_use]
    pub fn new(mut page: Page) -> Self {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= PAGE_ALIGNMENT) };
        page.truncate(page.len() - page.len() % size_of::<T>());
        Self {
            page,
            elements: PhantomData,
        }
    }

    /// The elements that it can hold.
    #[inline]
    #[must_use]
    pub fn capacity(&self) -> usize {
        self.page.capacity() / size_of::<T>()
    }

    /// The elements that can still be added.
    #[inline]
    #[must_use]
    pub fn remaining(&self) -> usize {
        self.page.remaining() / size_of::<T>()
    }

    /// Adds one element.
    ///
    /// # Errors
    ///
    /// [`Error::PageFull`](crate::Error::PageFull) if there is no room.
    #[inline]
    pub fn push(&mut self, element: T) -> Result<()> {
        self.extend_from_slice(&[element])
    }

    /// Adds all of `elements`, or none.
    ///
    /// # Errors
    ///
    /// [`Error::PageFull`](crate::Error::PageFull) if there is no room.
    #[inline]
    pub fn extend_from_slice(&mut self, elements: &[T]) -> Result<()> {
        self.page.append(bytemuck::cast_slice(elements)).map(drop)
    }

    /// Keeps only the first `len` elements.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.page.truncate(len.saturating_mul(size_of::<T>()));
    }

    /// The page, with the elements as its bytes.
    pub fn into_page(self) -> Page {
        self.page
    }
}

impl<T: Pod> Deref for PageArray<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.page)
    }
}

impl<T: Pod> DerefMut for PageArray<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.page)
    }
}

impl<T: Pod> fmt::Debug for PageArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PageArray")
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .finish()
    }
}
