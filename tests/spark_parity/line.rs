//! Lines of the form `OP ARGS -> ANSWER`, and comparing their answers with ours.

use std::fmt::{self, Debug, Display};
use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::str::FromStr;

/// What was asked of Spark: an operation and its arguments.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a>(&'a [&'a str]);

impl<'a> Question<'a> {
    pub(crate) fn words(self) -> &'a [&'a str] {
        self.0
    }

    /// The value of the argument `key=value`.
    pub(crate) fn value<T: FromStr<Err: Debug>>(self, key: &str) -> T {
        let mut pairs = self.0.iter().filter_map(|word| word.split_once('='));
        let value = pairs.find(|(name, _)| *name == key);
        let (_, value) = value.unwrap_or_else(|| panic!("{key}= is missing"));
        value.parse().unwrap()
    }
}

/// Has `answer` answer each line of `file`, without seeing Spark's answer. Returns the number of
/// lines, or a report of the first that differs.
pub(crate) fn compare(
    file: &Path,
    mut answer: impl FnMut(Question<'_>) -> String,
) -> Result<usize, String> {
    let name = file.display();
    let text = fs::read_to_string(file).map_err(|error| format!("{name}: {error}"))?;
    for (number, line) in (1..).zip(text.lines()) {
        let (question, spark) = line
            .split_once(" -> ")
            .ok_or_else(|| format!("{name}:{number}: no answer in {line:?}"))?;
        let words: Vec<_> = question.split(' ').collect();
        let ours = panic::catch_unwind(AssertUnwindSafe(|| answer(Question(&words))))
            .unwrap_or_else(|_| "a panic, printed above".into());
        if ours != spark {
            return Err(format!(
                "{name}:{number}: {question}\n  Spark:    {spark}\n  pagepool: {ours}"
            ));
        }
    }
    match text.lines().count() {
        0 => Err(format!("{name} is empty")),
        lines => Ok(lines),
    }
}

/// Items with commas between them, or `-` if there are none.
pub(crate) struct List<T>(pub(crate) Vec<T>);

impl<T: Display> Display for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else {
            return f.write_str("-");
        };
        first.fmt(f)?;
        rest.iter().try_for_each(|item| write!(f, ",{item}"))
    }
}
