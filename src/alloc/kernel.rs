//! The system calls behind [`Mmap`](super::Mmap).

use std::ops::Range;
use std::sync::LazyLock;
use std::{fs, io, ptr};

use memmap2::{Advice, MmapOptions, MmapRaw};

/// The size of a transparent huge page, if the kernel has them.
pub(super) static HUGE_PAGE: LazyLock<Option<usize>> = LazyLock::new(|| {
    let size = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size").ok()?;
    size.trim()
        .parse()
        .ok()
        .filter(|size: &usize| size.is_power_of_two())
});

/// Maps an arena. Returns it with its `len` usable addresses, which start at a multiple of `align`.
pub(super) fn map(len: usize, align: usize) -> io::Result<(MmapRaw, Range<usize>)> {
    let arena = MmapRaw::from(
        MmapOptions::new()
            .len(len + align)
            .no_reserve_swap()
            .map_anon()?,
    );
    if HUGE_PAGE.is_some() {
        // Where huge pages are on for everything, one touch would make uncharged memory resident.
        arena.advise(Advice::NoHugePage)?;
    }
    let start = arena
        .as_mut_ptr()
        .expose_provenance()
        .next_multiple_of(align);
    Ok((arena, start..start + len))
}

/// Asks for huge pages wherever `range` covers a whole one.
pub(super) fn prefer_huge_pages(range: Range<usize>) {
    let Some(huge) = *HUGE_PAGE else { return };
    let whole = range.start.next_multiple_of(huge)..range.end / huge * huge;
    if !whole.is_empty() {
        // SAFETY: this advice changes no byte. If it is refused, the memory is only slower.
        let _ = unsafe { advise(whole, libc::MADV_HUGEPAGE) };
    }
}

/// Gives the memory of `range` back to the system.
///
/// # Safety
///
/// `range` must be whole kernel pages of an arena, which nobody can still see.
pub(super) unsafe fn discard(range: Range<usize>) -> io::Result<()> {
    if let Some(huge) = *HUGE_PAGE {
        // Otherwise the kernel would fill the hole again in order to make a huge page.
        let around = range.start / huge * huge..range.end.next_multiple_of(huge);
        // SAFETY: this advice changes no byte.
        unsafe { advise(around, libc::MADV_NOHUGEPAGE) }?;
    }
    // SAFETY: the caller says that nobody can see these bytes become zero.
    unsafe { advise(range, libc::MADV_DONTNEED) }
}

/// # Safety
///
/// Whatever `advice` does to the bytes of `range` must be sound.
unsafe fn advise(range: Range<usize>, advice: libc::c_int) -> io::Result<()> {
    let start = ptr::with_exposed_provenance_mut(range.start);
    // SAFETY: passed on to the caller.
    match unsafe { libc::madvise(start, range.len(), advice) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
