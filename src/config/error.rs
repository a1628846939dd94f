use std::fmt::{self, Display};
use std::io;
use std::path::Path;

/// A setting, or a file that describes the machine, that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    kind: ConfigErrorKind,
    key: String,
    value: String,
    expected: &'static str,
}

/// What is wrong with the value in a [`ConfigError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigErrorKind {
    /// It is not a value of the setting's type.
    Malformed,
    /// It is a number followed by something that is not a unit.
    UnknownUnit,
    /// It is more bytes than a `usize` holds.
    Overflow,
    /// It is well formed, but not allowed for this setting.
    OutOfRange,
    /// The key is in the `spark.memory` family but is not one of Spark's.
    UnknownKey,
    /// The key is a file that could not be read, and the value is the system's reason.
    Unreadable(io::ErrorKind),
}

impl ConfigError {
    pub(super) fn new(
        kind: ConfigErrorKind,
        key: impl Display,
        value: impl Display,
        expected: &'static str,
    ) -> Self {
        Self {
            kind,
            key: key.to_string(),
            value: value.to_string(),
            expected,
        }
    }

    /// A value out of range. `expected` completes the phrase "expected ...".
    pub(crate) fn invalid(key: &str, value: impl Display, expected: &'static str) -> Self {
        Self::new(ConfigErrorKind::OutOfRange, key, value, expected)
    }

    pub(super) fn unreadable(file: &Path, cause: &io::Error) -> Self {
        let kind = ConfigErrorKind::Unreadable(cause.kind());
        Self::new(kind, file.display(), cause, "a readable file")
    }

    /// The same error, quoting the value as the user wrote it.
    pub(super) fn quoting(self, text: &str) -> Self {
        Self {
            value: text.to_owned(),
            ..self
        }
    }

    /// What is wrong.
    pub fn kind(&self) -> ConfigErrorKind {
        self.kind
    }

    /// The name of the setting, or the path of the file.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The value that was refused.
    pub fn value(&self) -> &str {
        &self.value
    }
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            key,
            value,
            expected,
        } = self;
        let key = key.escape_debug();
        match kind {
            ConfigErrorKind::Unreadable(_) => write!(f, "cannot read {key}: {value}"),
            ConfigErrorKind::UnknownKey => {
                write!(f, "unknown setting {key} = {value:?}: expected {expected}")
            }
            _ => write!(f, "invalid value {value:?} for {key}: expected {expected}"),
        }
    }
}

impl std::error::Error for ConfigError {}
