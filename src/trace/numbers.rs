//! Pointers and sizes as programs and spreadsheets write them. A number is read exactly or refused, never rounded.

use super::Problem;

/// Reads a pointer. It is only a name, so decimal addresses read as hexadecimal serve just as well.
pub(super) fn pointer(cell: &str) -> Result<u64, Problem> {
    let digits = cell.strip_prefix("0x").or_else(|| cell.strip_prefix("0X")).unwrap_or(cell);
    if !digits.starts_with('+')
        && let Ok(pointer) = u64::from_str_radix(digits, 16).or_else(|_| cell.parse())
    {
        return Ok(pointer);
    }
    match cell {
        "" => Err(Problem::EmptyCell("Pointer")),
        // This is how C's `%p` prints null.
        _ if cell.eq_ignore_ascii_case("(nil)") => Ok(0),
        _ if Scientific::parse(cell).is_some() => Err(Problem::LostDigits("pointer", cell.into())),
        _ => Err(Problem::BadPointer(cell.into())),
    }
}

/// What a file has shown of how it writes sizes, which settles whether `512.000` is 512 or 512000.
pub(super) struct SizeStyle {
    groups_with: Option<char>,
    decimal_mark: Option<char>,
}

impl SizeStyle {
    /// A spreadsheet that separates cells with commas does not use them for decimals.
    pub(super) fn for_separator(separator: u8) -> Self {
        Self { groups_with: (separator == b',').then_some(','), decimal_mark: None }
    }

    pub(super) fn read(&mut self, cell: &str) -> Result<u64, Problem> {
        if let Ok(size) = cell.parse() {
            return Ok(size);
        }
        let bad = || Problem::BadSize(cell.into());
        if let Some(number) = Scientific::parse(cell) {
            let lost = || Problem::LostDigits("size", cell.into());
            let (units, fraction) = number.fraction.split_at_checked(number.exponent).ok_or_else(lost)?;
            return format!("{}{units}", number.whole).parse().ok().filter(|_| is_zeros(fraction)).ok_or_else(bad);
        }
        match (grouped(cell), with_zero_decimals(cell)) {
            (Some((size, mark)), None) => {
                self.groups_with = Some(mark);
                Ok(size)
            }
            (None, Some((size, mark))) => {
                self.decimal_mark = Some(mark);
                Ok(size)
            }
            (Some((thousands, mark)), Some((units, _))) => {
                match (self.groups_with == Some(mark), self.decimal_mark == Some(mark)) {
                    (true, false) => Ok(thousands),
                    (false, true) => Ok(units),
                    _ => Err(Problem::AmbiguousSize(cell.into())),
                }
            }
            (None, None) => Err(bad()),
        }
    }
}

/// Reads digits in groups, such as `1,048,576`, `1 048 576` or India's `10,48,576`, and gives the mark between them.
fn grouped(text: &str) -> Option<(u64, char)> {
    let mark = text.chars().find(|c| !c.is_ascii_digit())?;
    if !(mark.is_whitespace() || matches!(mark, ',' | '.' | '_' | '\'' | '’')) || text.starts_with('0') {
        return None;
    }
    let groups: Vec<&str> = text.split(mark).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let is_regular = (1..=3).contains(&first.len())
        && [2, 3].iter().any(|&width| middle.iter().all(|group| group.len() == width))
        && last.len() == 3;
    Some((groups.concat().parse().ok().filter(|_| is_regular)?, mark))
}

/// Reads a whole number that is shown with decimals, such as `1024.0` or `1.024,00`, and gives the decimal mark.
fn with_zero_decimals(text: &str) -> Option<(u64, char)> {
    let (whole, zeros) = text.rsplit_once(['.', ','])?;
    let mark = text[whole.len()..].chars().next()?;
    if !is_zeros(zeros) || whole.contains(mark) {
        return None;
    }
    Some((whole.parse().ok().or_else(|| Some(grouped(whole)?.0))?, mark))
}

fn is_zeros(text: &str) -> bool {
    text.bytes().all(|byte| byte == b'0')
}

/// A number such as `1.54E+08`.
struct Scientific<'a> {
    whole: &'a str,
    fraction: &'a str,
    exponent: usize,
}

impl<'a> Scientific<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E'])?;
        let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
        let is_numeric = !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        Some(Self { whole, fraction, exponent: exponent.parse().ok().filter(|_| is_numeric)? })
    }
}
