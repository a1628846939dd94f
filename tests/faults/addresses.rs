//! Addresses that overflowed, or outlived their pages.

use std::sync::mpsc;
use std::thread;

use pagepool::{Error, MemoryPool, Page, PageTable, TaskMemoryManager};

use crate::common::stepped::inline;
use crate::common::{KIB, MIB, assert_empty, watchdog, with_pool};

fn filled(task: &TaskMemoryManager, size: usize, byte: u8) -> Page {
    let mut page = task.allocate_page(size).unwrap();
    page.resize(size, byte).unwrap();
    page
}

#[test]
fn page_numbers_are_per_task_and_running_out_leaves_nothing_charged() {
    with_pool(inline(1024 * MIB), |pool| {
        let (task, other) = (pool.task("a"), pool.task("b"));
        let page = |task: &TaskMemoryManager| task.allocate_page(4 * KIB).unwrap();
        let (mut table, mut others) = (PageTable::new(), PageTable::new());
        for _ in 0..5000 {
            table.insert(page(&task)).unwrap();
            others.insert(page(&other)).unwrap();
        }
        while table.len() < PageTable::MAX_PAGES {
            table.insert(page(&task)).unwrap();
        }
        let last = table.append(b"last").unwrap();
        assert_eq!(
            (last.page(), table.get(last, 4).unwrap()),
            (8191, &b"last"[..])
        );

        let error = Error::from(table.insert(page(&task)).unwrap_err());
        assert!(matches!(error, Error::PageTableFull));
        assert_eq!(task.used(), 8192 * 4 * KIB);
        drop(table.remove(table.first_address(77).unwrap()).unwrap());
        assert_eq!(table.insert(page(&task)).unwrap().page(), 77);
    });
}

#[test]
fn a_page_too_large_is_its_own_error_and_no_size_wraps() {
    with_pool(inline(64 * MIB).largest_page(MIB), |pool| {
        let task = pool.task("task");
        let mut array = task.allocate_page(64 * KIB).unwrap();
        let error = loop {
            match task.allocate_page(2 * array.capacity()) {
                Ok(larger) => array = larger,
                Err(error) => break error,
            }
        };
        assert!(matches!(error, Error::PageTooLarge { size, limit: MIB } if size == 2 * MIB));
        assert!(matches!(task.allocate_page(0), Err(Error::ZeroSize)));
        for size in [MIB + 1, 4 << 30, usize::MAX] {
            assert!(matches!(
                task.allocate_page(size),
                Err(Error::PageTooLarge { .. })
            ));
        }
        assert_eq!(pool.used(), MIB);
    });
}

#[test]
fn an_offset_never_runs_into_the_page_number() {
    with_pool(inline(MIB), |pool| {
        let (task, mut table) = (pool.task("task"), PageTable::new());
        let [_, first] = [1, 2].map(|byte| table.insert(filled(&task, KIB, byte)).unwrap());
        let most = (1 << 34) - 1;
        for offset in [0, most] {
            let address = first.with_offset(offset).unwrap();
            assert_eq!((address.page(), address.offset()), (1, offset));
        }
        for offset in [most + 1, 1 << 51, usize::MAX] {
            assert!(matches!(
                first.with_offset(offset),
                Err(Error::FieldOverflow { .. })
            ));
        }
        for len in [4 << 30, usize::MAX] {
            assert!(matches!(
                table.get(first, len),
                Err(Error::BadAddress { .. })
            ));
        }
    });
}

#[test]
fn a_stale_address_is_an_error_after_its_number_and_its_memory_are_reused() {
    with_pool(MemoryPool::builder().limit(2 * MIB), |pool| {
        let (task, mut table) = (pool.task("a"), PageTable::new());
        let stale = table.insert(filled(&task, MIB, 1)).unwrap();
        let memory = table.remove(stale).unwrap().as_ptr();
        let others = filled(&pool.task("b"), MIB, 2);
        let fresh = table.insert(filled(&task, MIB, 3)).unwrap();
        assert_eq!((others.as_ptr(), fresh.page()), (memory, stale.page()));

        assert!(matches!(table.get(stale, 8), Err(Error::BadAddress { .. })));
        assert!(matches!(
            table.get_mut(stale, 8),
            Err(Error::BadAddress { .. })
        ));
        assert!(matches!(table.remove(stale), Err(Error::BadAddress { .. })));
        assert!(others[..] == vec![2; MIB] && table.tail(fresh).unwrap() == vec![3; MIB]);
    });
}

fn outlives_its_task<T: Send + 'static>(lend: fn(Page) -> T, read: fn(&T) -> &[u8]) {
    for drop_the_pool_first in [false, true] {
        watchdog(move || {
            let pool = MemoryPool::builder().limit(4 * MIB).build().unwrap();
            let task = pool.task("a");
            let (lent, (go, wait)) = (lend(filled(&task, MIB, 1)), mpsc::channel());
            let reader = thread::spawn(move || {
                wait.recv().unwrap();
                assert!(read(&lent) == vec![1; MIB]);
            });
            assert_eq!(task.finish().leaked(), MIB);

            let next = pool.task("b");
            let overwritten = filled(&next, 3 * MIB, 2);
            assert!(next.try_reserve(1).is_err());
            drop((overwritten, next));
            let pool = (!drop_the_pool_first).then_some(pool);
            go.send(()).unwrap();
            reader.join().unwrap();
            if let Some(pool) = pool {
                assert_empty(&pool);
            }
        });
    }
}

#[test]
fn a_page_that_outlives_its_task_and_pool_stays_valid_and_charged() {
    outlives_its_task(|page| page, |page| page);
    outlives_its_task(arrow_buffer::Buffer::from, |buffer| buffer);
}
