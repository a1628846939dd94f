//! The consumer that the traces describe.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;

use pagepool::{PageAddress, PageTable, Reservation, Result, Spill, SpillRequest};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    All,
    Chunk(usize),
    None,
}

/// One call of a spill callback.
pub(crate) struct Call {
    pub(crate) consumer: String,
    pub(crate) asked: usize,
    pub(crate) freed: usize,
}

pub(crate) struct Holder {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) plain: Reservation,
    pub(crate) table: PageTable,
    /// By label, and so oldest first.
    pub(crate) pages: BTreeMap<usize, PageAddress>,
    pub(crate) calls: Sender<Call>,
}

impl Holder {
    /// Returns whether there was a page.
    fn free_oldest_page(&mut self) -> Result<bool> {
        let oldest = self.pages.pop_first();
        let page = oldest.map(|(_, address)| self.table.remove(address));
        Ok(page.transpose()?.is_some())
    }
}

impl Spill for Holder {
    fn spill(&mut self, request: SpillRequest<'_>) -> Result<()> {
        let (before, plain) = (request.account().used(), self.plain.size());
        match self.kind {
            Kind::All => {
                self.plain.clear();
                while self.free_oldest_page()? {}
            }
            Kind::Chunk(chunk) if plain > 0 => self.plain.shrink(chunk.min(plain))?,
            Kind::Chunk(_) => drop(self.free_oldest_page()?),
            Kind::None => {}
        }
        let call = Call {
            consumer: self.name.clone(),
            asked: request.bytes(),
            freed: before - request.account().used(),
        };
        self.calls.send(call).unwrap();
        Ok(())
    }
}
