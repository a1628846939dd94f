//! Reading the kernel's small text files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{ConfigError, ConfigErrorKind};

/// The text of `file`, or `None` if there is no such file.
pub(super) fn read(file: &Path) -> Result<Option<String>, ConfigError> {
    match fs::read(file) {
        // An unrelated mount point or the process's name need not be UTF-8.
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(ConfigError::unreadable(file, &cause)),
    }
}

/// The figure in a file that holds only one, or `None` if the file is absent or says `max`.
pub(super) fn read_figure(file: &Path) -> Result<Option<usize>, ConfigError> {
    let text = read(file)?.filter(|text| text.trim() != "max");
    text.map(|text| figure(file, &text)).transpose()
}

pub(super) fn missing(file: &Path) -> ConfigError {
    ConfigError::unreadable(file, &io::ErrorKind::NotFound.into())
}

/// Reads bytes, or the KiB that `/proc` calls `kB`.
fn figure(file: &Path, text: &str) -> Result<usize, ConfigError> {
    let text = text.trim();
    let (digits, unit) = text
        .strip_suffix(" kB")
        .map_or((text, 1), |digits| (digits, 1024));
    let bytes = digits
        .parse::<usize>()
        .ok()
        .and_then(|count| count.checked_mul(unit));
    bytes.ok_or_else(|| {
        ConfigError::new(
            ConfigErrorKind::Malformed,
            file.display(),
            text,
            "a number of bytes",
        )
    })
}

/// A file with a name and a figure on each line, such as `memory.stat` or `/proc/meminfo`.
pub(super) struct Stats {
    file: PathBuf,
    text: String,
}

impl Stats {
    /// An absent file has no figures.
    pub(super) fn read(file: PathBuf) -> Result<Self, ConfigError> {
        let text = read(&file)?.unwrap_or_default();
        Ok(Self { file, text })
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<usize>, ConfigError> {
        let mut lines = self
            .text
            .lines()
            .filter_map(|line| line.split_once([' ', '\t', ':']));
        let line = lines.find(|(key, _)| *key == name);
        line.map(|(_, text)| figure(&self.file, text)).transpose()
    }

    /// The sum of those of `names` that are present.
    pub(super) fn sum(&self, names: &[&str]) -> Result<usize, ConfigError> {
        names.iter().try_fold(0usize, |sum, name| {
            Ok(sum.saturating_add(self.get(name)?.unwrap_or(0)))
        })
    }
}
