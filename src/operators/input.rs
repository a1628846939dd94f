//! Feeds a spool, getting it the pages that it lacks.

use super::records::Store;
use super::spool::{Need, Rule, Spool};
use crate::{Consumer, Error, Guard, Request, Result};

/// What came of offering one item to a spool.
pub(super) enum Offer {
    Taken,
    /// It needs room for a record of this length.
    NoRoom(u32),
}

impl<R: Rule> Spool<R> {
    /// Runs `write` if there is room for a record of `len` bytes.
    #[inline]
    pub(super) fn if_room<T>(
        &mut self,
        len: u32,
        write: impl FnOnce(&R, &mut R::Store) -> Result<T>,
    ) -> Result<Offer> {
        if self.store.lacks(len).is_some() {
            return Ok(Offer::NoRoom(len));
        }
        write(&self.rule, &mut self.store).map(|_| Offer::Taken)
    }

    fn count(&self) -> usize {
        self.store.records().entries().len()
    }

    /// What to ask for. After a spill, `make_room` keeps the spool locked, which is right only if it
    /// is now empty; so a partial spill ends the attempt.
    fn wants(&self, len: u32) -> impl Fn(&Self) -> Option<(Need, Request)> + use<R> {
        let partly_spilled = 1..self.count();
        move |spool| {
            spool
                .lacks(len)
                .filter(|_| !partly_spilled.contains(&spool.count()))
        }
    }

    /// Whether a spill would mend `error`: an empty store asks for smaller pages, and has numbers
    /// for them. If it is empty already, its pages are freed.
    fn has_outgrown(&mut self, error: &Error) -> bool {
        if self.count() == 0 {
            self.free_memory();
            return false;
        }
        let is_about_size = matches!(
            error,
            Error::PageTooLarge { .. } | Error::PageTableFull | Error::OutOfMemory(_)
        );
        is_about_size && !error.is_retryable()
    }
}

#[inline]
pub(super) fn extend<R: Rule, Item>(
    spool: &mut Consumer<Spool<R>>,
    items: impl IntoIterator<Item = Item>,
    offer: impl Fn(&mut Spool<R>, &Item) -> Result<Offer>,
) -> Result<()> {
    let mut spool = spool.lock()?;
    for item in items {
        spool.give_way()?;
        while let Offer::NoRoom(len) = offer(&mut spool, &item)? {
            grow(&mut spool, len)?;
        }
    }
    Ok(())
}

#[cold]
fn grow<R: Rule>(spool: &mut Guard<'_, Spool<R>>, len: u32) -> Result<()> {
    match spool.make_room(spool.wants(len), Spool::add) {
        Err(error) if spool.has_outgrown(&error) => spool.spill(),
        result => result,
    }
}

pub(super) async fn extend_async<R: Rule, Item>(
    spool: &mut Consumer<Spool<R>>,
    items: impl IntoIterator<Item = Item>,
    offer: impl Fn(&mut Spool<R>, &Item) -> Result<Offer>,
) -> Result<()> {
    let mut spool = spool.lock_async().await?;
    for item in items {
        spool.give_way_async().await?;
        while let Offer::NoRoom(len) = offer(&mut spool, &item)? {
            let wants = spool.wants(len);
            match spool.make_room_async(wants, Spool::add).await {
                Err(error) if spool.has_outgrown(&error) => spool.spill_async().await?,
                result => result?,
            }
        }
    }
    Ok(())
}
