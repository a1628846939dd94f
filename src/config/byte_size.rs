use std::fmt;
use std::str::FromStr;

use super::{ConfigError, ConfigErrorKind};

/// A number of bytes, read and printed as people write it.
///
/// Every unit is a power of 1024, as in Spark and the JVM, whatever its case or spelling: `4g`,
/// `4GB`, `4Gi` and `4 GiB` are the same size. A decimal such as `1.5G` is multiplied exactly and
/// rounded down to a byte. A bare number is bytes.
///
/// ```
/// use pagepool::config::ByteSize;
///
/// assert_eq!("1.5G".parse(), Ok(ByteSize(3 << 29)));
/// assert_eq!(ByteSize::parse_within("limit", "80%", 1000), Ok(ByteSize(800)));
/// assert_eq!(format!("{:>8}", ByteSize(1536)), " 1.5 KiB");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub usize);

/// The symbol and the spellings of 1024 to the power of the index.
const UNITS: [(&str, &[&str]); 7] = [
    ("B", &["b", "byte", "bytes"]),
    ("KiB", &["k", "kb", "ki", "kib", "kibibytes"]),
    ("MiB", &["m", "mb", "mi", "mib", "mebibytes"]),
    ("GiB", &["g", "gb", "gi", "gib", "gibibytes"]),
    ("TiB", &["t", "tb", "ti", "tib", "tebibytes"]),
    ("PiB", &["p", "pb", "pi", "pib", "pebibytes"]),
    ("EiB", &["e", "eb", "ei", "eib", "exbibytes"]),
];

impl ByteSize {
    /// Reads `text` as the value of the setting `key`.
    ///
    /// # Errors
    /// Names `key` and `text` if the size is malformed, negative, too large, in an unknown unit or
    /// a percentage.
    pub fn parse(key: &str, text: &str) -> Result<Self, ConfigError> {
        parse(key, text, 1, None).map(Self)
    }

    /// Like [`parse`](Self::parse), and also reads a percentage of `total`, rounded down to a byte.
    /// A size with a unit may be larger than `total`.
    ///
    /// # Errors
    /// As for `parse`, except that only a percentage above 100 is refused.
    pub fn parse_within(key: &str, text: &str, total: usize) -> Result<Self, ConfigError> {
        parse(key, text, 1, Some(total)).map(Self)
    }
}

impl FromStr for ByteSize {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::parse("size", text)
    }
}

impl fmt::Display for ByteSize {
    /// Prints the size to a tenth of the largest unit that it reaches.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut power = 0;
        let mut tenths = self.0 as u128 * 10;
        while tenths >= 10 * 1024 {
            power += 1;
            let unit = 1u128 << (10 * power);
            tenths = (self.0 as u128 * 10 + unit / 2) / unit;
        }
        let symbol = UNITS[power].0;
        f.pad(&match (tenths / 10, tenths % 10) {
            (whole, 0) => format!("{whole} {symbol}"),
            (whole, tenth) => format!("{whole}.{tenth} {symbol}"),
        })
    }
}

/// Reads a size in which a bare number counts `bare_unit` bytes and a percentage is of `total`.
pub(super) fn parse(
    key: &str,
    text: &str,
    bare_unit: usize,
    total: Option<usize>,
) -> Result<usize, ConfigError> {
    use ConfigErrorKind::{Malformed, OutOfRange, Overflow, UnknownUnit};
    let error = |kind, expected| ConfigError::new(kind, key, text, expected);

    let trimmed = text.trim();
    let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
    let (number, suffix) = Decimal::take(unsigned)
        .ok_or_else(|| error(Malformed, "a size such as 512m, 1.5G or 4 GiB"))?;
    if trimmed.starts_with('-') {
        return Err(error(OutOfRange, "a size that is not negative"));
    }

    let bytes = match suffix.trim_start().to_ascii_lowercase().as_str() {
        "%" => {
            let total = total.ok_or_else(|| error(UnknownUnit, "a size, not a percentage"))?;
            if number.exceeds(100) {
                return Err(error(OutOfRange, "a percentage of at most 100"));
            }
            number.times(total as u128).map(|product| product / 100)
        }
        spelling => {
            let unit = match UNITS.iter().position(|(_, all)| all.contains(&spelling)) {
                Some(power) => 1 << (10 * power),
                None if spelling.is_empty() => bare_unit as u128,
                None => return Err(error(UnknownUnit, "a unit of B, K, M, G, T, P or E")),
            };
            // Whoever writes `1.5` has forgotten the unit, and does not want one byte.
            if unit == 1 && !number.fraction.is_empty() {
                return Err(error(
                    Malformed,
                    "a whole number of bytes, or a larger unit",
                ));
            }
            number.times(unit)
        }
    };
    bytes
        .and_then(|bytes| usize::try_from(bytes).ok())
        .ok_or_else(|| error(Overflow, "a size below 16 EiB"))
}

/// A decimal number kept as ASCII digits, because a float loses bytes above 2^53 and in most
/// fractions.
struct Decimal<'a> {
    whole: &'a str,
    /// Without trailing zeros.
    fraction: &'a str,
}

impl<'a> Decimal<'a> {
    /// Splits `text` into a leading number and the rest. `1,5` and `1.000.000` are not numbers:
    /// what they mean depends on the writer's country.
    fn take(text: &'a str) -> Option<(Self, &'a str)> {
        let suffix = text.trim_start_matches(|c| matches!(c, '0'..='9' | '.' | ','));
        let number = &text[..text.len() - suffix.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
        let well_formed = digits.peek().is_some() && digits.all(|b| b.is_ascii_digit());
        let fraction = fraction.trim_end_matches('0');
        well_formed.then_some((Self { whole, fraction }, suffix))
    }

    /// The product with `factor`, which is below 2^64, rounded down. `None` if it overflows.
    fn times(&self, factor: u128) -> Option<u128> {
        let value = |digit: u8| u128::from(digit - b'0') * factor;
        let part = self
            .fraction
            .bytes()
            .rfold(0, |carry, digit| (value(digit) + carry) / 10);
        let whole = self.whole.bytes().try_fold(0u128, |sum, digit| {
            sum.checked_mul(10)?.checked_add(value(digit))
        })?;
        whole.checked_add(part)
    }

    fn exceeds(&self, bound: u128) -> bool {
        self.times(1)
            .is_none_or(|whole| whole > bound || (whole == bound && !self.fraction.is_empty()))
    }
}
