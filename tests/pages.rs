//! Pages, their addresses, and typed arrays in them.

mod common;
#[path = "programs/input.rs"]
mod input;
#[path = "programs/addresses.rs"]
mod program;
#[path = "programs/seeded.rs"]
mod seeded;

use std::fmt::Debug;

use bytemuck::Pod;
use common::{MIB, builder, with_pool};
use input::Input;
use pagepool::{Error, MemoryPool, PageAddress, PageArray, PageTable, Policy};

fn with_heap_pool(test: impl FnOnce(&MemoryPool) + Send + 'static) {
    with_pool(builder(Policy::Cooperative, MIB), test);
}

#[test]
fn any_address_gives_an_error_or_the_bytes_written_there() {
    seeded::for_each_seed(150, 2000, program::run);
}

#[test]
fn a_stale_address_is_caught_until_its_number_has_been_reused_131_072_times() {
    with_heap_pool(|pool| {
        let mut table = PageTable::new();
        let page = pool.task("task").allocate_page(8).unwrap().zeroed();
        let stale = table.insert(page).unwrap();
        let mut current = stale;
        for reuses in 1..=1 << 17 {
            let page = table.remove(current).unwrap();
            current = table.insert(page).unwrap();
            assert_eq!(table.get(stale, 8).is_ok(), reuses == 1 << 17);
        }
    });
}

#[test]
fn a_task_has_8192_page_numbers_and_gets_the_next_page_back() {
    with_heap_pool(|pool| {
        let (task, mut table) = (pool.task("task"), PageTable::new());
        for number in 0..8192 {
            let first = table.insert(task.allocate_page(1).unwrap()).unwrap();
            assert_eq!(first.to_bits() >> 51, number);
        }
        let mut sibling = PageTable::new();
        let rejected = sibling.insert(task.allocate_page(1).unwrap()).unwrap_err();
        assert!(matches!(rejected.error, Error::PageTableFull));

        drop(table.remove(table.first_address(5000).unwrap()).unwrap());
        assert_eq!(sibling.insert(rejected.value).unwrap().page(), 5000);
    });
}

#[test]
fn a_table_takes_the_pages_of_one_task_at_a_time() {
    with_heap_pool(|pool| {
        let mut table = PageTable::new();
        table
            .insert(pool.task("first").allocate_page(8).unwrap())
            .unwrap();
        let rejected = table
            .insert(pool.task("second").allocate_page(8).unwrap())
            .unwrap_err();
        assert!(matches!(rejected.error, Error::ForeignMemory));
        table.clear();
        table.insert(rejected.value).unwrap();
    });
}

#[test]
fn an_offset_never_carries_into_the_rest_of_an_address() {
    let address = PageAddress::from_bits(7 << 51);
    let last = address.with_offset((1 << 34) - 1).unwrap();
    assert_eq!((last.page(), last.offset()), (7, (1 << 34) - 1));
    assert!(matches!(
        address.with_offset(1 << 34),
        Err(Error::FieldOverflow { .. })
    ));
}

fn array_behaves_as_a_bounded_vec<T: Pod + PartialEq + Debug>(pool: &MemoryPool, bytes: &[u8]) {
    let (mut input, width) = (Input(bytes), size_of::<T>());
    let size = 1 + input.below(256);
    let mut page = pool.task("task").allocate_page(size).unwrap();
    page.resize(input.up_to(size), 7).unwrap();
    let elements = |bytes: &[u8]| -> Vec<T> {
        bytes
            .chunks_exact(width)
            .map(bytemuck::pod_read_unaligned)
            .collect()
    };
    let (mut expected, mut array) = (elements(&page), PageArray::<T>::new(page));
    assert_eq!(array.capacity(), size / width);
    while !input.is_empty() {
        let count = input.below(4);
        let more = elements(input.bytes(count * width));
        let fits = expected.len() + more.len() <= size / width;
        let result = match more[..] {
            [one] => array.push(one),
            _ => array.extend_from_slice(&more),
        };
        assert_eq!(result.is_ok(), fits);
        expected.extend(more.iter().filter(|_| fits));
        let len = input.pick(&[usize::MAX, usize::MAX, expected.len() / 2]);
        array.truncate(len);
        expected.truncate(len);
        array.reverse();
        expected.reverse();
        assert_eq!(
            (&array[..], array.remaining()),
            (&expected[..], size / width - expected.len())
        );
    }
    assert_eq!(
        array.into_page()[..],
        *bytemuck::cast_slice::<T, u8>(&expected)
    );
}

#[test]
fn an_array_behaves_as_a_vec_of_fixed_capacity() {
    with_heap_pool(|pool| {
        seeded::for_each_seed(50, 1000, |bytes| {
            array_behaves_as_a_bounded_vec::<u64>(pool, bytes);
            array_behaves_as_a_bounded_vec::<u128>(pool, bytes);
            array_behaves_as_a_bounded_vec::<[u8; 3]>(pool, bytes);
        });
    });
}
