//! Sizes as people type them.
//!
//! The arithmetic is in integers, so every size that fits a `usize` is exact, and one that does not is an error.

use std::fmt;

/// The letters of the units, each 1024 times the one before, from 1024.
const UNITS: [char; 5] = ['k', 'm', 'g', 't', 'p'];

/// Later digits are worth less than a byte in any unit, and would not let the products fit 128 bits.
const FRACTION_DIGITS: usize = 20;

/// The characters of a bad text that an error repeats.
const QUOTED: usize = 200;

const ACCEPTED: &str = "a number of bytes with an optional K, M, G or T (powers of 1024), such as 4096, 64K or 1.5 GiB";

/// A text that is not a size.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a size: {problem}; give {ACCEPTED}")]
pub struct SizeError {
    text: String,
    problem: Problem,
}

impl SizeError {
    /// What is wrong, such as "it is negative", for a message that names the text itself.
    pub fn problem(&self) -> impl fmt::Display + use<> {
        self.problem
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("it does not start with a number")]
    NoNumber,
    #[error("it is negative")]
    Negative,
    #[error("a comma could be a decimal point or a thousands separator")]
    Comma,
    #[error("its unit is unknown")]
    UnknownUnit,
    #[error("it is not a whole number of bytes")]
    PartOfAByte,
    #[error("it does not fit 64 bits")]
    TooLarge,
}

/// Reads a size such as `4096`, `4k`, `64 MB` or `1.5 GiB`.
///
/// Every unit is a power of 1024, however it is spelt. Letter case, and spaces around the number and the unit, do not
/// matter. A fraction is rounded down to whole bytes.
///
/// ```
/// assert_eq!(size_text::parse_size("1.5 GiB")?, 3 << 29);
/// assert!(size_text::parse_size("12Q").is_err());
/// # Ok::<(), size_text::SizeError>(())
/// ```
///
/// # Errors
///
/// The text is not such a size, or the size does not fit a `usize`.
pub fn parse_size(text: &str) -> Result<usize, SizeError> {
    read(text).map_err(|problem| {
        let text = text.char_indices().nth(QUOTED).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]));
        SizeError { text, problem }
    })
}

fn read(text: &str) -> Result<usize, Problem> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if unit.starts_with(',') {
        return Err(Problem::Comma);
    }
    if number.is_empty() && unit.starts_with('-') {
        return Err(Problem::Negative);
    }
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(Problem::NoNumber);
    }
    let unit = bytes_in(unit.trim_start()).ok_or(Problem::UnknownUnit)?;
    let fraction = fraction.trim_end_matches('0');
    let kept = &fraction[..fraction.len().min(FRACTION_DIGITS)];
    let bytes = u128::from(unit) * digits(kept)? / 10u128.pow(kept.len() as u32);
    let bytes = digits(whole)?.checked_mul(unit.into()).and_then(|whole| whole.checked_add(bytes));
    if !fraction.is_empty() && (unit == 1 || bytes == Some(0)) {
        return Err(Problem::PartOfAByte);
    }
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or(Problem::TooLarge)
}

fn digits(text: &str) -> Result<u128, Problem> {
    if text.is_empty() { Ok(0) } else { text.parse().map_err(|_| Problem::TooLarge) }
}

fn bytes_in(unit: &str) -> Option<u64> {
    let unit = unit.to_ascii_lowercase();
    if matches!(unit.as_str(), "" | "b" | "byte" | "bytes") {
        return Some(1);
    }
    let power = UNITS.iter().position(|&letter| matches!(unit.strip_prefix(letter), Some("" | "b" | "i" | "ib")))?;
    Some(1024 << (10 * power))
}

/// Prints a size so that [`parse_size`] reads it back exactly.
#[derive(Clone, Copy, Debug)]
pub struct Exact(pub usize);

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.trailing_zeros() as usize / 10).min(UNITS.len()) {
            power if power > 0 && self.0 > 0 => {
                write!(f, "{}{}", self.0 >> (10 * power), UNITS[power - 1].to_ascii_uppercase())
            }
            _ => write!(f, "{}", self.0),
        }
    }
}
