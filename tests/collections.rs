//! Ordinary collections on the pool's allocators.

mod common;

use std::alloc::Layout;
use std::hash::RandomState;
use std::{mem, thread};

use common::{KIB, MIB, builder, hoard, with_pool};
use pagepool::Policy;
use pagepool::collections::allocator_api2::alloc::Allocator;
use pagepool::collections::allocator_api2::boxed::Box as BoxIn;
use pagepool::collections::allocator_api2::vec::Vec as VecIn;
use pagepool::collections::{Charged, PageAllocator};

type MapIn<A> = hashbrown::HashMap<u64, u64, RandomState, A>;

fn map_in<A: Allocator>(allocator: A) -> MapIn<A> {
    MapIn::with_hasher_in(RandomState::new(), allocator)
}

/// Runs random operations on a vector and a map, beside the standard ones, while another task
/// takes and releases memory. Returns how often they were refused and how often in overdraft.
fn compare_with_std(policy: Policy, strict: bool, seed: u64) -> (usize, usize) {
    const LIMIT: usize = 64 * KIB;
    let mut rng = fastrand::Rng::with_seed(seed);
    let pool = builder(policy, LIMIT).build().unwrap();
    let account = pool.task("join").account("collections");
    let mut rival = pool.task("rival").reserve(0).unwrap();
    let allocator = if strict {
        Charged::strict(&account)
    } else {
        Charged::new(&account)
    };
    let (mut vec, mut std_vec) = (VecIn::new_in(allocator.clone()), Vec::new());
    let (mut map, mut std_map) = (map_in(allocator.clone()), std::collections::HashMap::new());
    let (mut refusals, mut overdrafts) = (0, 0);

    for _ in 0..400 {
        match rng.u8(..10) {
            0..3 => {
                let items = vec![rng.u64(..); rng.usize(..1500)];
                if vec.try_reserve(items.len()).is_ok() {
                    vec.extend_from_slice(&items);
                    std_vec.extend(items);
                } else {
                    refusals += 1;
                }
            }
            3..6 => {
                // Half of all keys are one of four.
                for _ in 0..rng.usize(..60) {
                    let key = rng.u64(..) >> if rng.bool() { 62 } else { 50 };
                    if map.try_reserve(1).is_err() {
                        refusals += 1;
                        break;
                    }
                    let value = rng.u64(..);
                    assert_eq!(map.insert(key, value), std_map.insert(key, value));
                }
            }
            6 => {
                let len = rng.usize(..=vec.len());
                vec.truncate(len);
                vec.shrink_to_fit();
                std_vec.truncate(len);
            }
            7 => {
                let gone = rng.u64(..8);
                map.retain(|key, _| key % 8 != gone);
                std_map.retain(|key, _| key % 8 != gone);
            }
            8 => drop(rival.try_grow(rng.usize(..LIMIT / 2))),
            _ => rival.clear(),
        }
        let allocated = vec.capacity() * size_of::<u64>() + map.allocation_size();
        assert_eq!(account.used(), allocated, "seed {seed}");
        assert_eq!(allocator.allocated(), allocated, "seed {seed}");
        let overdraft = pool.snapshot().overdraft;
        assert_eq!(overdraft, (allocated + rival.size()).saturating_sub(LIMIT));
        overdrafts += usize::from(overdraft > 0);
        assert_eq!(vec[..], std_vec[..], "seed {seed}");
    }
    assert_eq!(std_map, map.into_iter().collect(), "seed {seed}");
    drop(vec);
    assert_eq!(account.used(), 0);
    (refusals, overdrafts)
}

const POLICIES: [Policy; 3] = [Policy::Cooperative, Policy::Spark, Policy::Static];

#[test]
fn strict_collections_match_the_standard_ones_and_never_pass_the_limit() {
    for (seed, policy) in (0..12).zip(POLICIES.into_iter().cycle()) {
        let (refusals, overdrafts) = compare_with_std(policy, true, seed);
        assert!(refusals > 0 && overdrafts == 0, "seed {seed}");
    }
}

#[test]
fn default_collections_match_the_standard_ones_and_are_never_refused() {
    for (seed, policy) in (0..12).zip(POLICIES.into_iter().cycle()) {
        let (refusals, overdrafts) = compare_with_std(policy, false, seed);
        assert!(refusals == 0 && overdrafts > 0, "seed {seed}");
    }
}

#[test]
fn overdraft_makes_a_busy_consumer_spill() {
    with_pool(builder(Policy::Cooperative, 1000), |pool| {
        let mut rows = hoard(&pool.task("sort"), "rows", 900);
        let mut rows = rows.lock().unwrap();
        let allocator = Charged::new(&pool.task("join").account("keys"));
        let _keys = VecIn::<u8, _>::with_capacity_in(400, allocator);
        assert_eq!(pool.snapshot().overdraft, 300);

        let _more = rows.reserve(10).unwrap();
        assert_eq!(rows.spills, [900]);
        assert_eq!(pool.used(), 410);
    });
}

#[test]
fn a_clone_is_charged_and_may_be_dropped_on_another_thread() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let mut map = map_in(Charged::new(&pool.task("join").account("keys")));
        map.extend((0..100).map(|key| (key, key)));
        let copy = map.clone();
        assert_eq!(pool.used(), 2 * map.allocation_size());
        thread::spawn(move || drop(copy)).join().unwrap();
        assert_eq!(pool.used(), map.allocation_size());
    });
}

#[test]
fn a_finished_task_refuses_only_the_strict_form() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let task = pool.task("join");
        let account = task.account("keys");
        task.finish();
        let mut strict = VecIn::<u8, _>::new_in(Charged::strict(&account));
        assert!(strict.try_reserve(8).is_err());
        let _late = VecIn::<u8, _>::with_capacity_in(8, Charged::new(&account));
        assert_eq!(pool.used(), 8);
    });
}

#[test]
fn a_forgotten_allocation_is_released_with_its_allocator() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let allocator = Charged::new(&pool.task("join").account("keys"));
        let mut vec = VecIn::<u8, _>::with_capacity_in(64, &allocator);
        let block = vec.as_mut_ptr();
        mem::forget(vec);
        assert_eq!(pool.used(), 64);
        #[allow(unsafe_code)]
        // SAFETY: the global allocator made it with this capacity, and nothing else frees it.
        drop(unsafe { Vec::from_raw_parts(block, 0, 64) });
    });
}

/// Sanitizers abort on an allocation of this size, where the system's allocator refuses it.
#[test]
fn process_allocator_failure_charges_nothing_even_for_an_instant() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let allocator = Charged::new(&pool.task("join").account("keys"));
        let mut vec = VecIn::<u8, _>::new_in(allocator);
        assert!(vec.try_reserve(1 << 62).is_err());
        assert_eq!(pool.snapshot().peak, 0);
    });
}

#[test]
fn a_page_is_lent_to_one_allocation_at_a_time() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let allocator = PageAllocator::new(pool.task("join").allocate_page(800).unwrap());
        let mut first = VecIn::<u64, _>::new_in(&allocator);
        let mut second = VecIn::<u64, _>::new_in(&allocator);
        first.extend(0..10);
        assert!(second.try_reserve(1).is_err());

        first.try_reserve_exact(90).unwrap();
        assert!(first.try_reserve_exact(91).is_err());
        first.shrink_to_fit();
        assert!(first.iter().copied().eq(0..10));
        drop(first);
        second.try_reserve_exact(100).unwrap();
        assert_eq!(pool.used(), 800);
    });
}

#[test]
fn empty_collections_neither_borrow_a_page_nor_return_it() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let allocator = PageAllocator::new(pool.task("join").allocate_page(800).unwrap());
        let new = || VecIn::<u64, _>::new_in(&allocator);
        let mut first = new();
        first.push(1);
        drop(BoxIn::new_in((), &allocator));
        drop(new().into_boxed_slice());
        assert!(new().try_reserve(1).is_err());

        first.clear();
        let empty = first.into_boxed_slice();
        let mut second = new();
        second.try_reserve(1).unwrap();
        assert!(empty.into_vec().try_reserve(1).is_err());
        assert!(new().try_reserve(1).is_err());
    });
}

#[test]
fn a_page_refuses_a_layout_that_it_cannot_hold() {
    with_pool(builder(Policy::Cooperative, MIB), |pool| {
        let page = pool.task("join").allocate_page(800).unwrap();
        let too_aligned = 2 << page.as_ptr().addr().trailing_zeros();
        let allocator = PageAllocator::new(page);
        let layout = |size, align| Layout::from_size_align(size, align).unwrap();
        assert!(allocator.allocate(layout(801, 1)).is_err());
        assert!(allocator.allocate(layout(8, too_aligned)).is_err());
        assert!(allocator.allocate(layout(800, 64)).is_ok());
        assert!(PageAllocator::default().allocate(layout(0, 1)).is_err());
    });
}

#[test]
fn a_map_in_a_dirty_page_starts_empty_and_moves_between_threads() {
    with_pool(builder(Policy::Cooperative, MIB).debug_fill(true), |pool| {
        let page = pool.task("join").allocate_page(16 * KIB).unwrap();
        let mut map = map_in(PageAllocator::new(page));
        map.try_reserve(400).unwrap();
        assert_eq!(map.iter().count(), 0);
        let map = thread::spawn(move || {
            map.extend((0..400).map(|key| (key, !key)));
            map
        });
        let map = map.join().unwrap();
        assert!((0..400).all(|key| map[&key] == !key));
        assert_eq!(pool.used(), 16 * KIB);
    });
}
