//! Storage requests, under every policy. They evict other blocks, and never spill or sleep.

use super::{Ask, Search, Step, Turn};
use crate::arbiter::claim::Reach;
use crate::arbiter::queue::Rank;
use crate::arbiter::state::State;
use crate::error::Refusal;
use crate::ledger::{Policy, Role};

pub(super) fn plan(state: &mut State, ask: Ask, turn: Turn, search: &mut Search) -> Step {
    let (most, least) = (ask.request.most, ask.request.least);
    let totals = &mut state.ledger.totals;
    if least > totals.storage_ceiling() {
        let largest = if totals.policy == Policy::Static {
            totals.storage_pool
        } else {
            totals.limit
        };
        return Step::Refuse(if least > largest {
            Refusal::TooLarge
        } else {
            Refusal::Unavailable
        });
    }
    totals.borrow_from_execution(most.min(totals.storage_ceiling()));

    // A block can be evicted again, so it leaves room only for what is being reclaimed already.
    let earmarked = match turn.reach {
        Reach::Free | Reach::Everything if totals.lends() => {
            state
                .queue
                .earmarks(search.place.rank, turn.ticket, None, Some(usize::MAX))
                .in_pool
        }
        _ => 0,
    };
    let available = totals.storage_free().saturating_sub(earmarked);
    if available >= least {
        return ask.grant(&mut state.ledger, turn.reach, available.min(most));
    }
    if turn.reach != Reach::Everything {
        return Step::Refuse(Refusal::Unavailable);
    }

    let mut short = (least - available).max(totals.shortfall(least));
    if state.ledger.accounts[ask.account].role == Role::Unroll {
        short = short.min(totals.unroll_eviction_limit());
    }
    match search.evictable(state) {
        None => Step::Survey,
        Some(evictable) if short == 0 || evictable < short => Step::Refuse(Refusal::Unavailable),
        Some(_) => {
            (search.place.rank, search.place.need) = (Rank::Reclaiming, least);
            search.evict(short)
        }
    }
}
