//! Sizes and budgets, through the public API.

use pagepool::config::{Budget, ByteSize, ConfigError, ConfigErrorKind, Machine, PoolSize, Source};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// The budget of `KEY=VALUE` words, with `spark.` left off the keys.
fn budget(settings: &str) -> Result<Budget, ConfigError> {
    let pairs = settings
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap());
    Budget::from_pairs(pairs.map(|(key, value)| (format!("spark.{key}"), value)))
}

#[test]
fn sizes_are_read_as_people_write_them() {
    for text in [
        "4g",
        "4GB",
        "4GiB",
        "4Gi",
        " 4 gb\r\n",
        "4\u{a0}GiB",
        "+4.0G",
        "4096m",
        "4294967296",
    ] {
        assert_eq!(text.parse(), Ok(ByteSize(4 * GIB)), "{text:?}");
    }
    for (text, bytes) in [
        ("512 MB", 512 * MIB),
        (".5k", 512),
        ("0.1g", 107_374_182),
        ("256 bytes", 256),
        ("9007199254740993", (1 << 53) + 1),
        (
            "15.99999999999999999999999999999999999999999999E",
            usize::MAX,
        ),
    ] {
        assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text:?}");
    }
}

#[test]
fn a_bad_size_says_what_is_wrong() {
    use ConfigErrorKind::*;
    for (text, kind) in [
        ("g", Malformed),
        (".", Malformed),
        ("1,5g", Malformed),
        ("1.000.000", Malformed),
        ("0.8", Malformed),
        ("-4g", OutOfRange),
        ("4x", UnknownUnit),
        ("1e9", UnknownUnit),
        ("1 000", UnknownUnit),
        ("80%", UnknownUnit),
        ("16E", Overflow),
        ("18446744073709551616", Overflow),
        (&"9".repeat(100), Overflow),
    ] {
        let error = ByteSize::parse("limit", text).unwrap_err();
        assert_eq!(
            (error.kind(), error.key(), error.value()),
            (kind, "limit", text)
        );
    }
}

#[test]
fn percentages_are_exact_and_at_most_100() {
    let of = |text, total| ByteSize::parse_within("limit", text, total).map(|size| size.0);
    assert_eq!(of("29%", 100), Ok(29));
    assert_eq!(of("12.5 %", GIB), Ok(128 * MIB));
    assert_eq!(of("100.0%", usize::MAX), Ok(usize::MAX));
    for text in ["100.001%", "101%", "-5%"] {
        assert_eq!(
            of(text, 100).unwrap_err().kind(),
            ConfigErrorKind::OutOfRange
        );
    }
}

#[test]
fn decimals_agree_with_integer_arithmetic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let millionths = rng.u128(..1_000_000_000);
        let power = rng.usize(1..=5);
        let unit = ["k", "MB", " Gi", "TiB", "p"][power - 1];
        let text = format!(
            "{}.{:06}{unit}",
            millionths / 1_000_000,
            millionths % 1_000_000
        );
        let bytes = (millionths << (10 * power)) / 1_000_000;
        assert_eq!(text.parse(), Ok(ByteSize(bytes as usize)), "{text}");
    }
}

#[test]
fn sizes_print_short_and_aligned() {
    for (bytes, text) in [
        (0, "0 B"),
        (1023, "1023 B"),
        (1024, "1 KiB"),
        (3 * MIB / 2, "1.5 MiB"),
        (GIB - 1, "1 GiB"),
        (usize::MAX, "16 EiB"),
    ] {
        assert_eq!(ByteSize(bytes).to_string(), text);
    }
    assert_eq!(format!("{0:>7}|{0:<7}|", ByteSize(512)), "  512 B|512 B  |");
}

#[test]
fn a_pool_size_follows_sparks_formula() {
    let expected = PoolSize {
        limit: GIB,
        storage_region: 751_619_276,
        page_size: 8 * MIB,
    };
    assert_eq!(PoolSize::new(GIB, 0.7, 4), Ok(expected));
    assert_eq!(PoolSize::new(1, 0.5, usize::MAX).unwrap().page_size, MIB);
    assert_eq!(
        PoolSize::new(usize::MAX, 0.0, 1).unwrap().page_size,
        64 * MIB
    );
    let processors = std::thread::available_parallelism().unwrap().get();
    assert_eq!(
        PoolSize::new(GIB, 0.5, 0),
        PoolSize::new(GIB, 0.5, processors)
    );

    assert_eq!(PoolSize::new(0, 0.5, 1).unwrap_err().key(), "limit");
    for fraction in [1.0, -0.1, f64::NAN] {
        assert_eq!(
            PoolSize::new(GIB, fraction, 1).unwrap_err().key(),
            "storage_fraction"
        );
    }
}

#[test]
fn four_gib_is_split_as_in_spark() {
    let split = budget("executor.memory=4g executor.cores=4").unwrap();
    assert_eq!(split, Budget::builder(4 * GIB).cores(4).build().unwrap());
    assert_eq!((split.reserved(), split.user() / MIB), (300 * MIB, 1518));
    assert_eq!(
        (split.overhead(), split.container()),
        (409 * MIB, 4505 * MIB)
    );
    assert_eq!(
        (split.off_heap(), split.source()),
        (None, &Source::Settings)
    );

    let split = budget("executor.memory=4g memory.fraction=0.75").unwrap();
    assert_eq!(split.on_heap().execution_region() / MIB, 1423);
}

#[test]
fn the_manual_shows_the_table_that_is_printed() {
    let table = budget("executor.memory=4g executor.cores=4")
        .unwrap()
        .to_string();
    assert!(
        include_str!("../docs/budgets.md").contains(&table),
        "{table}"
    );
}

#[test]
fn bare_numbers_have_sparks_unit_for_each_key() {
    let split = budget(
        "executor.memory=2048 executor.memoryOverhead=100 buffer.pageSize=4096 \
         memory.offHeap.enabled=true memory.offHeap.size=1000",
    )
    .unwrap();
    assert_eq!((split.memory(), split.overhead()), (2 * GIB, 100 * MIB));
    assert_eq!((split.page_size(), split.on_heap().page_size), (4096, 4096));
    assert_eq!(split.off_heap().unwrap().limit, 1000);
    assert_eq!(split.container(), 2148 * MIB + 1000);
}

#[test]
fn overhead_is_a_factor_with_a_minimum() {
    for (settings, mib) in [
        ("", 384),
        ("executor.minMemoryOverhead=50", 102),
        (
            "executor.memory=10g executor.memoryOverheadFactor=0.4",
            4096,
        ),
    ] {
        assert_eq!(
            budget(settings).unwrap().overhead(),
            mib * MIB,
            "{settings}"
        );
    }
}

#[test]
fn off_heap_needs_its_switch_and_then_decides_the_page_size() {
    let with = |switches| budget(&format!("memory.offHeap.size=64m {switches}")).unwrap();
    for off in ["", "memory.offHeap.enabled=false unsafe.offHeap=true"] {
        assert_eq!(
            (with(off).off_heap(), with(off).page_size()),
            (None, 16 * MIB)
        );
    }
    for on in ["memory.offHeap.enabled=TRUE", "unsafe.offHeap=true"] {
        let pool = PoolSize {
            limit: 64 * MIB,
            storage_region: 32 * MIB,
            page_size: 2 * MIB,
        };
        assert_eq!(
            (with(on).off_heap(), with(on).page_size()),
            (Some(pool), 2 * MIB)
        );
    }
}

#[test]
fn case_spaces_repeats_and_unrelated_keys_change_nothing() {
    let untidy = Budget::from_pairs([
        ("spark.executor.memory", "1g"),
        (" Spark.Executor.Memory ", " 4 GB\r"),
        ("spark.memory.storagefraction", " .3 "),
        ("spark.memory.unmanagedMemoryPollingInterval", "1s"),
        ("spark.app.name", "100%"),
    ]);
    assert_eq!(
        untidy.unwrap(),
        budget("executor.memory=4g memory.storageFraction=0.3").unwrap()
    );
}

#[test]
fn a_bad_setting_is_named_with_its_value_as_written() {
    use ConfigErrorKind::*;
    for (others, key, value, kind) in [
        ("", "executor.memory", "449m", OutOfRange),
        ("", "executor.memory", "15.9E", Overflow),
        ("", "executor.cores", "-1", Malformed),
        ("", "executor.memoryOverheadFactor", "0", OutOfRange),
        ("", "executor.memoryOverheadFactor", "inf", OutOfRange),
        ("", "memory.fraction", "0.00", OutOfRange),
        ("", "memory.fraction", "1.50", OutOfRange),
        ("", "memory.fraction", "nan", OutOfRange),
        ("", "memory.fraction", "0,6", Malformed),
        ("", "memory.fracton", "0.6", UnknownKey),
        ("", "memory.storageFraction", "1.0", OutOfRange),
        ("", "memory.offHeap.enabled", "maybe", Malformed),
        ("", "buffer.pageSize", "0m", OutOfRange),
        (
            "memory.offHeap.enabled=true",
            "memory.offHeap.size",
            "0g",
            OutOfRange,
        ),
        (
            "memory.useLegacyMode=true",
            "shuffle.memoryFraction",
            "0.9",
            OutOfRange,
        ),
        (
            "memory.useLegacyMode=true",
            "storage.safetyFraction",
            "-1",
            OutOfRange,
        ),
    ] {
        let error = budget(&format!("{others} {key}={value}")).unwrap_err();
        let key = format!("spark.{key}");
        assert_eq!(
            (error.kind(), error.key(), error.value()),
            (kind, &*key, value)
        );
        let message = error.to_string();
        assert!(
            message.contains(&key) && message.contains(value),
            "{message}"
        );
    }
}

#[test]
fn a_pool_larger_than_its_memory_has_to_be_asked_for() {
    let builder = Budget::builder(GIB).fraction(1.5);
    assert!(builder.clone().build().is_err());
    let split = builder.overcommit(true).build().unwrap();
    assert_eq!((split.on_heap().limit, split.user()), (1_138_753_536, 0));
}

#[test]
fn the_legacy_split_is_static_and_reserves_nothing() {
    let split = Budget::builder(100 * MIB)
        .legacy(true)
        .off_heap(GIB)
        .build()
        .unwrap();
    let pool = split.on_heap();
    assert_eq!(
        (pool.execution_region(), pool.storage_region),
        (16 * MIB, 54 * MIB)
    );
    assert_eq!((split.reserved(), split.user()), (0, 30 * MIB));
    assert_eq!(split.off_heap().unwrap().storage_region, 0);

    let split =
        budget("memory.useLegacyMode=true shuffle.memoryFraction=0.25 shuffle.safetyFraction=1")
            .unwrap();
    assert!(split.is_legacy());
    assert_eq!(split.on_heap().execution_region(), 256 * MIB);
}

/// Reads this process's own entries in `/proc` and its real cgroup.
#[test]
fn process_limit_and_use_are_found_on_this_machine() {
    let machine = Machine::detect().unwrap();
    let limit = machine.limit();
    assert!((1..=limit).contains(&machine.usage().unwrap()));
    assert_eq!(Budget::from_machine().unwrap().memory(), limit);
    let half = budget("memory.offHeap.enabled=true memory.offHeap.size=50%").unwrap();
    assert_eq!(half.off_heap().unwrap().limit, limit / 2);
}
