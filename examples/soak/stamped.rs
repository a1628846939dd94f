//! Contents that can be checked from one number, and a consumer that holds them.

use std::sync::LazyLock;

use pagepool::spill::{SpillFile, SpillSpace};
use pagepool::{Page, Result, Spill, SpillRequest};

pub(crate) const LONGEST: usize = 256 << 10;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; LONGEST + usize::from(u16::MAX)];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

/// The contents that belong to `stamp`: at least 4 KiB, and at most `LONGEST`.
pub(crate) fn contents(stamp: u16) -> &'static [u8] {
    let len = (4 << 10) + usize::from(stamp) * 4 % (LONGEST - (4 << 10));
    &NOISE[stamp.into()..][..len]
}

/// Pages that go to disk when they are spilled.
pub(crate) struct Hoard {
    space: SpillSpace,
    pages: Vec<(u16, Page)>,
    files: Vec<(u16, SpillFile)>,
}

impl Hoard {
    pub(crate) fn new(space: &SpillSpace) -> Self {
        Self {
            space: space.clone(),
            pages: Vec::new(),
            files: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, stamp: u16, mut page: Page) -> Result<()> {
        page.append(contents(stamp))?;
        self.pages.push((stamp, page));
        Ok(())
    }

    /// Panics unless it has exactly `count` pages, in memory or on disk, and all are intact.
    pub(crate) fn check(self, count: usize) -> Result<()> {
        assert_eq!(
            self.pages.len() + self.files.len(),
            count,
            "a page was lost"
        );
        for (stamp, page) in self.pages {
            assert!(page[..] == *contents(stamp), "a page was overwritten");
        }
        for (stamp, file) in self.files {
            let mut bytes = Vec::new();
            file.copy_to(&mut bytes)?;
            assert!(bytes == contents(stamp), "a spilled page came back changed");
        }
        Ok(())
    }
}

impl Spill for Hoard {
    fn spill(&mut self, request: SpillRequest<'_>) -> Result<()> {
        let mut freed = 0;
        while freed < request.bytes()
            && let Some((stamp, page)) = self.pages.last()
        {
            self.files.push((*stamp, self.space.write_file(page)?));
            freed += page.capacity();
            self.pages.pop();
        }
        Ok(())
    }
}
