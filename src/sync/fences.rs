//! A pair of fences that order as two `SeqCst` fences do, with all the cost on the rare side.
//!
//! See membarrier(2). loom models both as `SeqCst` fences, so it checks their use and not the kernel.

pub(crate) use real_or_modelled::{has_heavy_fence, heavy_fence, light_fence};

#[cfg(not(pagepool_loom))]
mod real_or_modelled {
    use std::sync::LazyLock;
    use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

    use rustix::thread::{MembarrierCommand, membarrier};

    /// The first call registers the process, which takes milliseconds if it has several threads.
    pub(crate) fn has_heavy_fence() -> bool {
        static REGISTERED: LazyLock<bool> =
            LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
        *REGISTERED
    }

    #[inline]
    pub(crate) fn light_fence() {
        compiler_fence(SeqCst);
    }

    /// Makes every running thread of the process pass a full fence, and says whether that worked.
    pub(crate) fn heavy_fence() -> bool {
        membarrier(MembarrierCommand::PrivateExpedited).is_ok()
    }
}

#[cfg(pagepool_loom)]
mod real_or_modelled {
    use loom::sync::atomic::{Ordering::SeqCst, fence};

    pub(crate) fn has_heavy_fence() -> bool {
        true
    }

    pub(crate) fn light_fence() {
        fence(SeqCst);
    }

    pub(crate) fn heavy_fence() -> bool {
        fence(SeqCst);
        true
    }
}
