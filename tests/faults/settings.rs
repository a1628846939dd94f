//! Faults of settings and container limits.

use std::{fs, io};

use pagepool::ProcessGuard;
use pagepool::config::{Budget, ByteSize, ConfigErrorKind, Machine, Source};
use tempfile::TempDir;

use crate::common::stepped::inline;
use crate::common::{hoard, out_of_memory, with_pool};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
const V1_NO_LIMIT: &str = "9223372036854771712";

/// The `proc` and `sys` of a host with 64 GiB.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(TempDir::new().unwrap());
        host.write(
            "proc/meminfo",
            "MemTotal:       67108864 kB\nMemFree:         1024 kB",
        );
        host
    }

    fn v2(path: &str) -> Self {
        let host = Self::new();
        host.write("proc/self/cgroup", format!("0::{path}"));
        host.write(
            "proc/self/mountinfo",
            "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
        );
        host
    }

    /// A hybrid host, on which the directory `mounted` of the memory hierarchy is mounted.
    fn v1(path: &str, mounted: &str) -> Self {
        let host = Self::new();
        host.write(
            "proc/self/cgroup",
            format!("5:cpu:/other\n4:memory:{path}\n0::/"),
        );
        let mounts = format!(
            "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n\
             40 36 0:36 {mounted} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
             46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"
        );
        host.write("proc/self/mountinfo", mounts);
        host
    }

    fn write(&self, file: &str, text: impl ToString) {
        let file = self.0.path().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text.to_string() + "\n").unwrap();
    }

    fn cgroup(&self, file: &str, text: impl ToString) {
        self.write(&format!("sys/fs/cgroup/{file}"), text);
    }

    /// Writes a `memory.stat` from figures in MiB.
    fn stat(&self, file: &str, figures: &[(&str, usize)]) {
        let lines: Vec<_> = figures
            .iter()
            .map(|(name, mib)| format!("{name} {}", mib * MIB))
            .collect();
        self.cgroup(file, lines.join("\n"));
    }

    fn machine(&self) -> Machine {
        Machine::detect_under(self.0.path()).unwrap()
    }

    #[track_caller]
    fn assert_limit(&self, bytes: usize, source: fn(std::path::PathBuf) -> Source, file: &str) {
        let source = source(self.0.path().join("sys/fs/cgroup").join(file));
        let machine = self.machine();
        assert_eq!((machine.limit(), machine.source()), (bytes, &source));
        assert_eq!(Budget::for_machine(&machine).unwrap().source(), &source);
    }
}

#[test]
fn a_containers_limit_is_used_and_not_the_hosts_memory() {
    let host = Host::v2("/");
    host.cgroup("memory.max", 16 * GIB);
    host.assert_limit(16 * GIB, Source::CgroupV2, "memory.max");
    host.cgroup("memory.high", 12 * GIB);
    host.assert_limit(12 * GIB, Source::CgroupV2, "memory.high");
}

#[test]
fn the_tightest_ancestor_limits_an_unlimited_leaf() {
    let host = Host::v2("/pods/pod:1/app");
    host.cgroup("pods/memory.max", 8 * GIB);
    host.cgroup("pods/pod:1/memory.max", GIB);
    host.cgroup("pods/pod:1/app/memory.max", "max");
    host.assert_limit(GIB, Source::CgroupV2, "pods/pod:1/memory.max");
}

#[test]
fn a_v1_limit_is_found_when_the_listed_path_is_not_mounted() {
    for mounted in ["/docker/abc", "/", "/elsewhere"] {
        let host = Host::v1("/docker/abc", mounted);
        host.cgroup("memory/memory.limit_in_bytes", 2 * GIB);
        host.assert_limit(2 * GIB, Source::CgroupV1, "memory/memory.limit_in_bytes");
    }
}

#[test]
fn a_v1_limit_on_a_hidden_ancestor_is_found() {
    let host = Host::v1("/task/abc", "/task/abc");
    host.cgroup("memory/memory.limit_in_bytes", V1_NO_LIMIT);
    host.stat("memory/memory.stat", &[("hierarchical_memory_limit", 512)]);
    host.assert_limit(512 * MIB, Source::CgroupV1, "memory/memory.stat");
}

#[test]
fn a_hierarchy_is_found_wherever_it_is_mounted() {
    let host = Host::v2("/jobs/7");
    host.write(
        "proc/self/mountinfo",
        r"30 25 0:26 /jobs /sys/fs/cgroup/my\040jobs rw - cgroup2 none rw",
    );
    host.cgroup("my jobs/7/memory.max", GIB);
    host.assert_limit(GIB, Source::CgroupV2, "my jobs/7/memory.max");
}

#[test]
fn with_no_lower_limit_the_hosts_memory_is_used() {
    let unlimited = Host::v1("/", "/");
    unlimited.cgroup("memory/memory.limit_in_bytes", V1_NO_LIMIT);
    let generous = Host::v2("/");
    generous.cgroup("memory.max", 128 * GIB);
    for host in [unlimited, generous, Host::new()] {
        let machine = host.machine();
        assert_eq!(
            (machine.limit(), machine.source()),
            (64 * GIB, &Source::PhysicalMemory)
        );
    }
}

/// With no `proc` at all, the figure comes from a system call.
#[test]
fn process_in_a_bare_chroot_still_finds_the_physical_memory() {
    let machine = Machine::detect_under(TempDir::new().unwrap()).unwrap();
    assert_eq!(machine.source(), &Source::PhysicalMemory);
    assert!(machine.limit() >= Machine::detect().unwrap().limit());
    assert_eq!(machine.usage().unwrap_err().kind(), io::ErrorKind::NotFound);
}

#[test]
fn a_zero_or_garbled_limit_is_an_error_and_not_unlimited() {
    for (text, kind) in [
        ("0", ConfigErrorKind::OutOfRange),
        ("lots", ConfigErrorKind::Malformed),
    ] {
        let host = Host::v2("/");
        host.cgroup("memory.max", text);
        let error = Machine::detect_under(host.0.path()).unwrap_err();
        assert_eq!((error.kind(), error.value()), (kind, text));
        assert!(error.key().ends_with("memory.max"), "{error}");
    }
}

#[test]
fn a_small_container_gets_a_pool_and_headroom() {
    let host = Host::v2("/");
    host.cgroup("memory.max", 128 * MIB);
    let budget = Budget::for_machine(&host.machine()).unwrap();
    assert_eq!(
        (budget.on_heap().limit, budget.user()),
        (107_374_182, 26_843_546)
    );
}

#[test]
fn page_cache_and_slab_are_not_use_but_shared_memory_is() {
    let host = Host::v2("/");
    host.cgroup("memory.max", 10 * GIB);
    host.cgroup("memory.current", 10_036 * MIB);
    let machine = host.machine();
    let common = [("anon", 1024), ("file", 8500), ("slab_reclaimable", 512)];

    let cached = [("shmem", 0), ("inactive_file", 6000), ("active_file", 2500)];
    host.stat("memory.stat", &[common, cached].concat());
    assert_eq!(machine.usage().unwrap(), GIB);

    let shared = [("shmem", 8500), ("inactive_file", 0), ("active_file", 0)];
    host.stat("memory.stat", &[common, shared].concat());
    assert_eq!(machine.usage().unwrap(), 9524 * MIB);
}

#[test]
fn the_guard_ignores_page_cache_and_spills_for_shared_memory() {
    let host = Host::v2("/");
    host.cgroup("memory.max", 10 * GIB);
    host.cgroup("memory.current", 10_036 * MIB);
    let common = [("anon", 1024), ("file", 8500), ("slab_reclaimable", 512)];
    host.stat(
        "memory.stat",
        &[
            common,
            [("shmem", 0), ("inactive_file", 6000), ("active_file", 2500)],
        ]
        .concat(),
    );
    let guard = ProcessGuard::for_machine(host.machine());
    with_pool(inline(6 * GIB).process_guard(guard), move |pool| {
        let task = pool.task("task");
        let rows = hoard(&task, "rows", GIB);
        pool.poll_usage();
        drop(task.reserve(2 * GIB).unwrap());
        assert_eq!(rows.account().used(), GIB);

        host.stat(
            "memory.stat",
            &[
                common,
                [("shmem", 8500), ("inactive_file", 0), ("active_file", 0)],
            ]
            .concat(),
        );
        pool.poll_usage();
        assert!(out_of_memory(task.reserve(2 * GIB)).unmanaged > 4 * GIB);
        let _smaller = task.reserve(GIB).unwrap();
        assert_eq!(rows.account().used(), 0);
    });
}

#[test]
fn v1_use_leaves_out_the_whole_subtrees_cache() {
    let host = Host::v1("/", "/");
    host.cgroup("memory/memory.limit_in_bytes", 2 * GIB);
    host.cgroup("memory/memory.usage_in_bytes", 2000 * MIB);
    host.cgroup("memory/memory.kmem.usage_in_bytes", 100 * MIB);
    let figures = [
        ("inactive_file", 1),
        ("total_shmem", 300),
        ("total_inactive_file", 900),
        ("total_active_file", 200),
    ];
    host.stat("memory/memory.stat", &figures);
    assert_eq!(host.machine().usage().unwrap(), 800 * MIB);
}

#[test]
fn limit_and_use_follow_a_resized_container() {
    let host = Host::v2("/pod/app");
    host.write(
        "proc/self/status",
        "Name:\tapp\nVmRSS:\t   51200 kB\nRssFile:\t   10240 kB",
    );
    host.cgroup("pod/memory.current", 900 * MIB);
    host.cgroup("pod/app/memory.current", 300 * MIB);
    let machine = host.machine();
    let now = || (machine.current_limit().unwrap(), machine.usage().unwrap());
    assert_eq!(now(), (64 * GIB, 40 * MIB));

    host.cgroup("pod/app/memory.max", GIB);
    assert_eq!(now(), (GIB, 300 * MIB));
    host.cgroup("pod/memory.max", GIB);
    assert_eq!(now(), (GIB, 900 * MIB));
    assert_eq!(machine.limit(), 64 * GIB);
}

#[test]
fn common_ways_to_write_a_size_have_exact_values() {
    for (text, bytes) in [
        ("0", 0),
        ("1024B", 1024),
        ("1Gi", GIB),
        ("1g", GIB),
        ("1GB", GIB),
        ("1GiB", GIB),
        ("1.5G", 1536 * MIB),
        ("80%", 8 * GIB),
    ] {
        assert_eq!(
            ByteSize::parse_within("disk_limit", text, 10 * GIB),
            Ok(ByteSize(bytes))
        );
    }
}

#[test]
fn a_bad_size_is_blamed_on_its_own_setting() {
    for text in ["", "-1", "NaN", "99999999999T", "1ГБ"] {
        let error = ByteSize::parse_within("disk_limit", text, GIB).unwrap_err();
        assert_eq!((error.key(), error.value()), ("disk_limit", text));
        for key in [
            "spark.executor.memory",
            "spark.executor.memoryOverhead",
            "spark.executor.minMemoryOverhead",
            "spark.memory.offHeap.size",
            "spark.buffer.pageSize",
        ] {
            let message = Budget::from_pairs([(key, text)]).unwrap_err().to_string();
            assert!(
                message.contains(&format!("{text:?} for {key}:")),
                "{message}"
            );
        }
    }
}
