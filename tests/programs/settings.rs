//! Reads sizes and Spark's settings from any text. They give an error that names the setting, or
//! figures that add up; and a well-formed size gives exactly what integer arithmetic does.

use pagepool::config::{Budget, ByteSize};

use crate::input::Input;

const KEYS: [&str; 16] = [
    "spark.executor.memory",
    "spark.executor.cores",
    "spark.executor.memoryOverhead",
    "spark.executor.memoryOverheadFactor",
    "spark.executor.minMemoryOverhead",
    "spark.memory.fraction",
    "spark.memory.storageFraction",
    "spark.memory.offHeap.enabled",
    "spark.memory.offHeap.size",
    "spark.unsafe.offHeap",
    "spark.buffer.pageSize",
    "spark.memory.useLegacyMode",
    "spark.shuffle.memoryFraction",
    "spark.shuffle.safetyFraction",
    "spark.storage.memoryFraction",
    "spark.storage.safetyFraction",
];
const WORDS: [&str; 20] = [
    "true",
    "0",
    "1",
    "0.",
    "9",
    ".5",
    "512",
    "99999999999999999",
    "18446744073709551615",
    "k",
    "m",
    " GiB",
    "e",
    "%",
    "-",
    "+",
    " ",
    ",",
    "NaN",
    "inf",
];

pub(crate) fn run(bytes: &[u8]) {
    let mut input = Input(bytes);
    check_exact_size(&mut input);
    let mut pairs = Vec::new();
    while !input.is_empty() {
        let (key, value) = (input.pick(&KEYS), text(&mut input));
        check_any_size(&value, input.pick(&[0, 1000, usize::MAX]));
        pairs.push((key, value));
        match Budget::from_pairs(pairs.clone()) {
            Ok(budget) => check_budget(&budget),
            Err(error) => {
                assert!(
                    KEYS.contains(&error.key()) && error.to_string().contains(error.key()),
                    "{error}"
                );
                pairs.pop();
            }
        }
        pairs.drain(..pairs.len().saturating_sub(KEYS.len()));
    }
}

fn text(input: &mut Input<'_>) -> String {
    if input.one_in(4) {
        let len = input.below(48);
        return String::from_utf8_lossy(input.bytes(len)).into();
    }
    (0..=input.below(3)).map(|_| input.pick(&WORDS)).collect()
}

fn check_exact_size(input: &mut Input<'_>) {
    let (power, places) = (1 + input.below(6), input.below(12));
    let digits = (input.up_to(usize::MAX) >> input.below(64)) as u128;
    let scale = 10u128.pow(places as u32);
    let unit =
        ["k", "M", "g", "T", "p", "E"][power - 1].to_owned() + input.pick(&["", "b", "i", "iB"]);
    let text = format!(
        "{}.{:0places$}{}{unit}",
        digits / scale,
        digits % scale,
        input.pick(&["", " "])
    );
    let exact = usize::try_from((digits << (10 * power)) / scale);
    assert_eq!(text.parse().ok(), exact.ok().map(ByteSize), "{text}");
}

fn check_any_size(text: &str, total: usize) {
    match ByteSize::parse_within("limit", text, total) {
        Ok(size) => {
            assert!(!text.contains('%') || size.0 <= total, "{text} of {total}");
            // The largest sizes print as 16 EiB, which is one byte too many to read back.
            let printed = size.to_string().parse().unwrap_or(ByteSize(usize::MAX));
            assert!(
                printed.0.abs_diff(size.0) <= size.0 / 19,
                "{size:?} prints as {size}"
            );
        }
        Err(error) => assert_eq!(error.key(), "limit"),
    }
}

fn check_budget(budget: &Budget) {
    for pool in budget.off_heap().into_iter().chain([budget.on_heap()]) {
        assert!(
            pool.storage_region < pool.limit && pool.page_size > 0,
            "{budget:?}"
        );
    }
    let parts = [budget.reserved(), budget.on_heap().limit, budget.user()];
    assert_eq!(
        parts.into_iter().try_fold(0, usize::checked_add),
        Some(budget.memory()),
        "{budget:?}"
    );
    let off_heap = budget.off_heap().map_or(0, |pool| pool.limit);
    assert_eq!(
        budget.container(),
        budget.memory() + off_heap + budget.overhead()
    );
}
