//! What a pool says that it could still grant.

use std::pin::pin;
use std::task::{Context, Waker};

use pagepool::{MemoryPool, Reservation, Result, Spill, SpillRequest};

struct Buffer(Reservation);

impl Spill for Buffer {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        self.0.clear();
        Ok(())
    }
}

#[test]
fn spillable_memory_is_obtainable_and_what_waiters_want_is_not() -> Result<()> {
    let pool = MemoryPool::builder().limit(1000).build()?;
    let (holder, asker) = (pool.task("holder"), pool.task("asker"));
    let _table = holder.reserve(300)?;
    let _buffer = holder.consumer_with("buffer", |account| Buffer(account.reserve(500).unwrap()));
    assert_eq!(pool.obtainable(), 700);
    {
        let waiter = pin!(asker.reserve_async(800));
        let poll = waiter.poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll.is_pending());
        assert_eq!(pool.obtainable(), 0);
    }
    assert_eq!(asker.reserve(pool.obtainable())?.size(), 700);
    Ok(())
}
