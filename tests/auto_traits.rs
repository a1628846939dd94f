//! Which public types and futures can cross threads. These tests fail by not compiling.

use std::cell::Cell;

use pagepool::operators::*;
use pagepool::storage::{Block, BlockOptions, BlockStore, BlockWriter, Stored};
use pagepool::*;

macro_rules! assert_impl {
    ($bounds:path: $($type:ty),+ $(,)?) => {{
        fn check<T: $bounds>() {}
        $(check::<$type>();)+
    }};
}

trait Shareable: Send + Sync + Unpin {}
impl<T: Send + Sync + Unpin> Shareable for T {}

/// State that is `Send` and not `Sync`, which is all that a consumer asks for.
struct Unshared(#[expect(dead_code)] Cell<u8>);

/// State that is both.
struct Shared;

impl Spill for Unshared {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        Ok(())
    }
}

impl Spill for Shared {
    fn spill(&mut self, _: SpillRequest<'_>) -> Result<()> {
        Ok(())
    }
}

#[test]
fn handles_and_memory_are_send_and_sync() {
    assert_impl!(Shareable:
        MemoryPool, PoolBuilder, Registration, ProcessGuard, TaskGroup, GroupOptions,
        TaskMemoryManager, TaskOptions, Account, Request, Reservation, StorageMemory, EvictRequest,
        Consumer<Unshared>, Guard<'_, Shared>, SpillRequest<'_>,
        Page, PageAddress, PageArray<u64>, PageTable,
        alloc::Heap, alloc::Mmap, alloc::Block, alloc::Allowance,
        collections::Charged, collections::PageAllocator,
        BlockStore<String>, BlockWriter<String>, Block, BlockOptions, Stored,
        spill::SpillSpace, spill::SpillSpaceBuilder, spill::SpillFile, spill::SpillBuffer,
        BytesMap, PartitionFile, PackedPointer,
        observe::Metrics, observe::Timeline,
    );
}

#[test]
fn errors_reports_and_settings_are_send_and_sync() {
    assert_impl!(Shareable:
        Error, DiskError, OutOfMemory, Rejected<Page>, config::ConfigError,
        report::Snapshot, report::TaskReport, report::Event<'_>,
        config::Budget, config::BudgetBuilder, config::Machine, config::PoolSize,
    );
}

#[test]
fn guards_streams_and_operators_are_send() {
    assert_impl!(Send:
        Guard<'_, Unshared>,
        ExternalSorter, SortedRecords, MergedRecords, Aggregator, Groups,
        PartitionWriter, PartitionedRecords, PartitionReader,
        spill::SpillWriter<spill::SpillBuffer>, spill::SpillReader<spill::SpillBuffer>,
        operators::ExternalSorter, operators::SortedRecords, operators::MergedRecords,
        operators::Aggregator, operators::Groups, operators::BytesMap,
        operators::PartitionWriter, operators::PartitionedRecords,
        operators::PartitionFile, operators::PartitionReader,
    );
}

#[test]
fn futures_are_send() {
    fn send(_: impl Future + Send) {}

    let _ = |pool: MemoryPool, task: TaskMemoryManager, account: Account| {
        send(pool.admit_async("query", 1));
        send(pool.set_limit_async(1));
        send(pool.reclaim_async(1));
        send(task.reserve_async(1));
        send(task.allocate_page_async(1));
        send(account.reserve_async(1));
        send(account.allocate_page_async(1));
        send(account.empty_reservation().grow_async(1));
    };
    let _ = |mut consumer: Consumer<Unshared>, mut guard: Guard<'_, Unshared>| {
        send(consumer.lock_async());
        send(consumer.into_inner_async());
        send(guard.reserve_async(1));
        send(guard.allocate_page_async(1));
        send(guard.make_room_async(|_| None, |_, (), _| Ok(())));
        send(guard.spill_async());
        send(guard.give_way_async());
    };
    let _ = |store: BlockStore<String>, mut writer: BlockWriter<String>| {
        send(store.put_async(String::new(), [0], BlockOptions::new()));
        send(store.get_async("key"));
        send(writer.append_async(&[0]));
        send(writer.finish_async());
    };
}
