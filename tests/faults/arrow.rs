//! Buffers that are shared between many holders, and outlive their tasks.

use std::sync::mpsc;
use std::thread;

use arrow_buffer::{Buffer, MemoryPool as _, MutableBuffer};
use bytes::Bytes;
use pagepool::report::HolderState;
use pagepool::{Account, MemoryPool, Page, Policy, TaskOptions};

use crate::common::{KIB, MIB, builder, hoard, with_pool};

fn filled(account: &Account, size: usize, value: u8) -> Page {
    let mut page = account.allocate_page(size).unwrap();
    page.append(&vec![value; size]).unwrap();
    page
}

/// Two accounts claim all of 128 slices, which are then dropped.
fn slices_are_charged_once(make: fn(&Account) -> Buffer) {
    with_pool(builder(Policy::Cooperative, 32 * MIB), move |pool| {
        let task = pool.task("join");
        let (build, probe) = (task.account("build"), task.account("probe"));
        let whole = make(&build);
        let slice = |index: usize| whole.slice_with_length(index * 128 * KIB, 128 * KIB);
        let mut slices: Vec<_> = (0..128).map(slice).collect();
        drop(whole);
        let copies = slices.clone();
        for (account, slices) in [(&build, &slices), (&probe, &copies)] {
            for slice in slices {
                slice.claim(account);
                assert_eq!((pool.used(), account.used()), (16 * MIB, 16 * MIB));
            }
        }
        drop(copies);
        slices.truncate(1);
        assert_eq!(pool.used(), 16 * MIB);
        drop(slices);
        assert_eq!((pool.used(), pool.snapshot().peak), (0, 16 * MIB));
    });
}

#[test]
fn slices_of_a_buffer_from_arrow_are_charged_once() {
    slices_are_charged_once(|_| Buffer::from_vec(vec![0u8; 16 * MIB]));
}

#[test]
fn slices_of_a_page_are_charged_once_even_when_claimed() {
    slices_are_charged_once(|account| filled(account, 16 * MIB, 1).into());
}

#[test]
fn a_page_is_converted_in_place_and_stays_charged_in_full() {
    let heap = builder(Policy::Cooperative, MIB);
    for builder in [heap, MemoryPool::builder().limit(MIB)] {
        with_pool(builder.debug_fill(true), |pool| {
            let account = pool.task("scan").account("batches");
            let page = |text: &[u8]| {
                let mut page = account.allocate_page(64 * KIB).unwrap();
                page.append(text).unwrap();
                (page.as_ptr(), page)
            };
            for text in [&b""[..], b"abc"] {
                let (start, first) = page(text);
                let buffer = Buffer::from(first);
                assert_eq!((buffer.as_ptr(), &buffer[..]), (start, text));
                assert_eq!((start.addr() % 64, buffer.capacity()), (0, 64 * KIB));
                assert_eq!(pool.used(), 64 * KIB);
                buffer.claim(&account);
                assert_eq!(pool.used(), 64 * KIB);
            }
            let (start, second) = page(b"abc");
            let mut bytes = Bytes::from(second);
            assert_eq!((bytes.as_ptr(), &bytes[..]), (start, &b"abc"[..]));
            let tail = bytes.split_off(2);
            drop(bytes);
            assert_eq!((&tail[..], pool.used()), (&b"c"[..], 64 * KIB));
        });
    }
}

#[test]
fn a_claimed_buffer_is_charged_as_it_grows_and_shrinks() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let account = pool.task("scan").account("batches");
        let mut buffer = MutableBuffer::with_capacity(KIB);
        buffer.claim(&account);
        buffer.extend_zeros(10);
        buffer.reserve(64 * KIB);
        assert_eq!(pool.used(), buffer.capacity());
        buffer.shrink_to_fit();
        assert_eq!(pool.used(), 64);
    });
}

#[test]
fn a_claim_beyond_the_limit_is_overdraft_that_the_next_request_pays_off() {
    with_pool(builder(Policy::Cooperative, 1000), |pool| {
        let task = pool.task(TaskOptions::new("scan").limit(800));
        let account = task.account("batches");
        assert_eq!((account.capacity(), account.available()), (800, 800));
        let _rows = hoard(&pool.task("sort"), "rows", 900);
        assert_eq!(account.available(), 100);

        let buffer = Buffer::from_vec(vec![0u8; 300]);
        buffer.claim(&account);
        assert_eq!(arrow_buffer::MemoryPool::used(&account), 300);
        assert_eq!(
            (account.available(), pool.snapshot().overdraft),
            (-200, 200)
        );
        let _more = task.reserve(10).unwrap();
        assert_eq!((pool.used(), account.available()), (310, 490));
    });
}

#[test]
fn a_buffer_that_outlives_its_task_stays_valid_and_charged() {
    for drop_the_pool in [false, true] {
        let pool = MemoryPool::builder().limit(4 * MIB).debug_fill(true);
        let pool = pool.build().unwrap();
        let lender = pool.task("a");
        let buffer = Buffer::from(filled(&lender.account("batches"), MIB, 0xaa));
        let (go, wait) = mpsc::channel();
        let reader = thread::spawn(move || {
            wait.recv().unwrap();
            assert!(buffer[..] == vec![0xaa; MIB][..]);
        });

        let report = lender.finish();
        assert_eq!(
            (report.leaked(), &*report.leaks[0].consumer),
            (MIB, "batches")
        );
        let consumers = &pool.snapshot().tasks[0].consumers;
        assert_eq!(consumers.last().unwrap().state, HolderState::Leaked);
        let other = pool.task("b").account("rows");
        let overwritten = filled(&other, 3 * MIB, 0xbb);
        assert!(other.try_reserve(1).is_err());
        drop((overwritten, other));

        let pool = (!drop_the_pool).then_some(pool);
        go.send(()).unwrap();
        reader.join().unwrap();
        pool.inspect(crate::common::assert_empty);
    }
}
