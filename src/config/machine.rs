use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::cgroup::Cgroup;
use super::stats::{self, Stats};
use super::{ConfigError, ConfigErrorKind};

/// Where an amount of memory came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The caller's settings, or their defaults.
    Settings,
    /// This file of a version 1 cgroup.
    CgroupV1(PathBuf),
    /// This file of a version 2 cgroup.
    CgroupV2(PathBuf),
    /// The machine's RAM, as no cgroup allows less.
    PhysicalMemory,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settings => f.write_str("settings"),
            Self::CgroupV1(file) => write!(f, "cgroup v1 ({})", file.display()),
            Self::CgroupV2(file) => write!(f, "cgroup v2 ({})", file.display()),
            Self::PhysicalMemory => f.write_str("physical memory"),
        }
    }
}

/// How much memory this process may use, and how much of that is in use. Swap is not counted.
#[derive(Clone, Debug)]
pub struct Machine {
    root: PathBuf,
    cgroups: Vec<Cgroup>,
    limit: usize,
    source: Source,
}

/// The limit that binds at one moment.
struct Tightest<'a> {
    bytes: usize,
    source: Source,
    cgroup: Option<&'a Cgroup>,
}

impl Machine {
    /// Finds the tightest memory limit of this process's cgroup and its ancestors, in version 1 or
    /// 2. If none is below the physical memory, that is the limit.
    ///
    /// # Errors
    /// Names a file that is present but unreadable or malformed, or that sets a limit of 0.
    pub fn detect() -> Result<Self, ConfigError> {
        Self::detect_under("/")
    }

    /// Like [`detect`](Self::detect), with `proc` and `sys` looked up under `root`. For tests.
    ///
    /// # Errors
    /// As for `detect`.
    pub fn detect_under(root: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let root = root.as_ref().to_owned();
        let cgroups = Cgroup::discover(&root)?;
        let Tightest { bytes, source, .. } = tightest(&root, &cgroups)?;
        Ok(Self {
            root,
            cgroups,
            limit: bytes,
            source,
        })
    }

    /// The limit in bytes, as it was when detected; never 0.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Where [`limit`](Self::limit) came from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The limit in bytes as it is now, for a container can be resized while it runs. Reads a few
    /// files for each level of the cgroup tree.
    ///
    /// # Errors
    /// As for [`detect`](Self::detect).
    pub fn current_limit(&self) -> Result<usize, ConfigError> {
        tightest(&self.root, &self.cgroups).map(|tightest| tightest.bytes)
    }

    /// The bytes in use against [`current_limit`](Self::current_limit), which this reads too.
    ///
    /// Under a cgroup limit, that is the use of all the limiting cgroup's processes, with shared
    /// memory but without the page cache and slab that the kernel can reclaim. Otherwise it is this
    /// process's resident size, without the pages of mapped files.
    ///
    /// # Errors
    /// If a file is missing, unreadable or malformed. The inner error is a [`ConfigError`].
    pub fn usage(&self) -> io::Result<usize> {
        let usage =
            tightest(&self.root, &self.cgroups).and_then(|tightest| match tightest.cgroup {
                Some(cgroup) => cgroup.usage(),
                None => resident_size(&self.root),
            });
        usage.map_err(|error| match error.kind() {
            ConfigErrorKind::Unreadable(kind) => io::Error::new(kind, error),
            _ => io::Error::new(io::ErrorKind::InvalidData, error),
        })
    }
}

fn tightest<'a>(root: &Path, cgroups: &'a [Cgroup]) -> Result<Tightest<'a>, ConfigError> {
    let mut tightest = Tightest {
        bytes: physical_memory(root)?,
        source: Source::PhysicalMemory,
        cgroup: None,
    };
    for cgroup in cgroups {
        for (bytes, source) in cgroup.limits()? {
            // An ancestor wins a tie: its use includes the siblings', so it fills up first.
            // Version 1 writes "no limit" as a huge number, which loses to the physical memory.
            if bytes <= tightest.bytes {
                tightest = Tightest {
                    bytes,
                    source,
                    cgroup: Some(cgroup),
                };
            }
        }
    }
    if tightest.bytes == 0 {
        let key = match &tightest.source {
            Source::CgroupV1(file) | Source::CgroupV2(file) => file.display().to_string(),
            other => other.to_string(),
        };
        return Err(ConfigError::invalid(&key, 0, "a memory limit above 0"));
    }
    Ok(tightest)
}

fn physical_memory(root: &Path) -> Result<usize, ConfigError> {
    // The file comes first because some containers put their own figure in it. A chroot has none.
    let listed = Stats::read(root.join("proc/meminfo"))?.get("MemTotal")?;
    Ok(listed.unwrap_or_else(|| {
        let info = rustix::system::sysinfo();
        (info.totalram as usize).saturating_mul(info.mem_unit as usize)
    }))
}

fn resident_size(root: &Path) -> Result<usize, ConfigError> {
    let file = root.join("proc/self/status");
    let status = Stats::read(file.clone())?;
    let resident = status.get("VmRSS")?.ok_or_else(|| stats::missing(&file))?;
    Ok(resident.saturating_sub(status.sum(&["RssFile"])?))
}
