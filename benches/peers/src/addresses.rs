//! Reading 8 bytes at random addresses: the same ones that `Baseline.java` reads.

use std::hint::black_box;

use anyhow::{Result, ensure};
use pagepool::{PageAddress, PageTable};

use crate::measure::{Series, Side, race};
use crate::spark::Spark;
use crate::table::{Table, Unit};
use crate::{KIB, MIB, ROOMY, mix, pool};

pub fn resolve(table: &Table, spark: &mut Spark) -> Result<()> {
    let mut theirs = |size| spark.in_each_mode(|mode| format!("decode+read/{mode}/{size}KiB"));

    let reads = 1 << 12;
    let [ours, ..] = read_at_random(16, 4 * KIB, reads)?;
    table
        .work("Checked read, in cache", &ours, Unit::Time)
        .against(&theirs(64)?, 1.0);

    let reads = 1 << 20;
    let [ours, ahead, raw] = read_at_random(256, MIB, reads)?;
    table
        .work("Checked read, out of cache", &ours, Unit::Time)
        .against(&theirs(256 * KIB)?, 1.0)
        .against([&raw], 1.0 / 1.1);
    table
        .work("The same, with `prefetch`", &ahead, Unit::Time)
        .against([&raw], 1.0 / 1.1);
    Ok(())
}

/// The time of one read through the table, without and with prefetching, and through a raw pointer
/// into the same pages.
fn read_at_random(pages: u64, page_size: usize, reads: u64) -> Result<[Series; 3]> {
    let (task, mut table, mut firsts) = (pool(ROOMY)?.task("bench"), PageTable::new(), Vec::new());
    for _ in 0..pages {
        let mut page = task.allocate_page(page_size)?;
        page.resize(page_size, 1)?;
        firsts.push(table.insert(page)?);
    }
    let (mut addresses, mut pointers) = (Vec::new(), Vec::new());
    for random in (0..reads).map(|index| mix(index) >> 1) {
        let offset = (random >> 20) as usize % (page_size / 8) * 8;
        let address = firsts[(random % pages) as usize].with_offset(offset)?;
        addresses.push(address);
        pointers.push(table.get(address, 8)?.as_ptr().cast::<u64>());
    }

    let expected = reads.wrapping_mul(u64::from_ne_bytes([1; 8]));
    let checked = Side::new("pagepool", || {
        ensure!(sum_checked::<0>(&table, black_box(&addresses))? == expected);
        Ok(())
    });
    let ahead = Side::new("pagepool", || {
        ensure!(sum_checked::<64>(&table, black_box(&addresses))? == expected);
        Ok(())
    });
    let raw = Side::new("raw pointer", || {
        // SAFETY: each points at 8 aligned, written bytes of a page that `table` keeps.
        let values = black_box(&pointers).iter().map(|&at| unsafe { at.read() });
        ensure!(values.fold(0, u64::wrapping_add) == expected);
        Ok(())
    });
    let mut series = race([checked, ahead, raw])?;
    for sample in series.iter_mut().flat_map(|series| &mut series.samples) {
        *sample /= reads as f64;
    }
    Ok(series)
}

/// Prefetches the address that is `AHEAD` places on, unless that is zero.
#[inline(never)]
fn sum_checked<const AHEAD: usize>(table: &PageTable, addresses: &[PageAddress]) -> Result<u64> {
    let mut sum = 0_u64;
    for (place, &address) in addresses.iter().enumerate() {
        if let Some(&later) = addresses.get(place + AHEAD).filter(|_| AHEAD > 0) {
            table.prefetch(later);
        }
        sum = sum.wrapping_add(table.read(address)?);
    }
    Ok(sum)
}
