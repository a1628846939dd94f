//! Finding this process's memory cgroups, and reading their limits and use.

use std::path::{Component, Path, PathBuf};

use super::stats::{self, Stats};
use super::{ConfigError, Source};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    V1,
    V2,
}

/// One directory of a cgroup hierarchy.
#[derive(Clone, Debug)]
pub(super) struct Cgroup {
    version: Version,
    dir: PathBuf,
}

impl Cgroup {
    /// The process's cgroups, each followed by the ancestors that it can see. Some may not exist: a
    /// container can be told its path on the host while only its own directory is mounted.
    pub(super) fn discover(root: &Path) -> Result<Vec<Self>, ConfigError> {
        let memberships = stats::read(&root.join("proc/self/cgroup"))?.unwrap_or_default();
        let mounts = stats::read(&root.join("proc/self/mountinfo"))?.unwrap_or_default();
        let mut cgroups = Vec::new();
        for version in [Version::V1, Version::V2] {
            let path = memberships
                .lines()
                .find_map(|line| version.membership(line));
            let (mount_point, below) = version.locate(&mounts, Path::new(path.unwrap_or("/")));
            let top = root.join(mount_point.trim_start_matches('/'));
            cgroups.extend(below.ancestors().map(|dir| Self {
                version,
                dir: top.join(dir),
            }));
        }
        Ok(cgroups)
    }

    /// The limits set here, each with the file that states it.
    pub(super) fn limits(&self) -> Result<Vec<(usize, Source)>, ConfigError> {
        let mut limits = Vec::new();
        match self.version {
            Version::V1 => {
                // This one also covers ancestors that are hidden from a container.
                let file = self.dir.join("memory.stat");
                let inherited = Stats::read(file.clone())?.get("hierarchical_memory_limit")?;
                limits.extend(inherited.map(|bytes| (bytes, Source::CgroupV1(file))));
                let file = self.dir.join("memory.limit_in_bytes");
                limits.extend(
                    stats::read_figure(&file)?.map(|bytes| (bytes, Source::CgroupV1(file))),
                );
            }
            // Past `memory.high` a process is not killed, but it is throttled until it shrinks.
            Version::V2 => {
                for file in ["memory.high", "memory.max"].map(|name| self.dir.join(name)) {
                    limits.extend(
                        stats::read_figure(&file)?.map(|bytes| (bytes, Source::CgroupV2(file))),
                    );
                }
            }
        }
        Ok(limits)
    }

    /// What is charged here, less what the kernel would take back before it killed anything.
    ///
    /// The two file lists are the page cache without shared and locked memory. Dirty pages are on
    /// them and are not counted as use: spilling makes them, and must not call for more spilling.
    pub(super) fn usage(&self) -> Result<usize, ConfigError> {
        let stat = Stats::read(self.dir.join("memory.stat"))?;
        let (total, reclaimable) = match self.version {
            Version::V1 => {
                let cache = stat.sum(&["total_active_file", "total_inactive_file"])?;
                // Version 1 does not say how much kernel memory is reclaimable. Where there is a
                // lot, it is cached directory entries and inodes.
                let kernel = stats::read_figure(&self.dir.join("memory.kmem.usage_in_bytes"))?;
                (
                    "memory.usage_in_bytes",
                    cache.saturating_add(kernel.unwrap_or(0)),
                )
            }
            Version::V2 => (
                "memory.current",
                stat.sum(&["active_file", "inactive_file", "slab_reclaimable"])?,
            ),
        };
        let file = self.dir.join(total);
        let total = stats::read_figure(&file)?.ok_or_else(|| stats::missing(&file))?;
        // The files are not one snapshot.
        Ok(total.saturating_sub(reclaimable))
    }
}

impl Version {
    /// The path in a line of `/proc/self/cgroup`, if the line is for this version's memory controller.
    fn membership(self, line: &str) -> Option<&str> {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let ours = match self {
            Self::V1 => lists_memory(controllers),
            Self::V2 => controllers.is_empty(),
        };
        ours.then_some(path)
    }

    /// The mounted directory and the mount point in a line of `/proc/self/mountinfo`, if the line is
    /// for this version's memory controller.
    fn mount(self, line: &str) -> Option<(String, String)> {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut file_system = file_system.split(' ');
        let ours = match (self, file_system.next()?) {
            (Self::V1, "cgroup") => lists_memory(file_system.nth(1)?),
            (Self::V2, "cgroup2") => true,
            _ => false,
        };
        let mut paths = mount.split(' ').skip(3).map(unescape);
        if ours {
            paths.next().zip(paths.next())
        } else {
            None
        }
    }

    /// The mount point that shows most of the ancestors of the cgroup `path`, and the way from there
    /// down to it. If no mount holds `path`, the mount point itself stands for it.
    fn locate<'a>(self, mounts: &str, path: &'a Path) -> (String, &'a Path) {
        let usual = match self {
            Self::V1 => "/sys/fs/cgroup/memory",
            Self::V2 => "/sys/fs/cgroup",
        };
        let below = |mounted: &str| {
            let below = path.strip_prefix(mounted).ok()?;
            // A process outside its cgroup namespace has a path that climbs out with `..`.
            below
                .components()
                .all(|part| matches!(part, Component::Normal(_)))
                .then_some(below)
        };
        let (point, below) = mounts
            .lines()
            .filter_map(|line| self.mount(line))
            .map(|(mounted, point)| (point, below(&mounted)))
            .max_by_key(|(_, below)| below.map(|below| below.components().count()))
            .unwrap_or_else(|| (usual.to_owned(), below("/")));
        (point, below.unwrap_or(Path::new("")))
    }
}

fn lists_memory(list: &str) -> bool {
    list.split(',').any(|item| item == "memory")
}

/// Undoes the four octal escapes of `mountinfo`, the backslash last so that it starts no other.
fn unescape(path: &str) -> String {
    path.replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\012", "\n")
        .replace("\\134", "\\")
}
