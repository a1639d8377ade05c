//! Numbers as spreadsheets and banks write them, such as `$1,234.50`, `1.234,50 €` and `(420.00)`.

use rust_decimal::Decimal;

/// A cell's value under each of the two decimal marks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Readings {
    /// With a point as the decimal mark.
    pub point: Option<Decimal>,
    pub comma: Option<Decimal>,
}

impl Readings {
    pub(super) fn of(cell: &str) -> Self {
        let (digits, is_negative) = without_decoration(cell);
        let read = |mark, separator| {
            let number = read(digits?, mark, separator)?;
            Some(if is_negative { -number } else { number })
        };
        Self { point: read('.', ','), comma: read(',', '.') }
    }

    /// The decimal mark, if only one of them makes it a number.
    pub(super) fn shows_mark(self) -> Option<char> {
        match (self.point, self.comma) {
            (Some(_), None) => Some('.'),
            (None, Some(_)) => Some(','),
            _ => None,
        }
    }

    pub(super) fn is_ambiguous(self) -> bool {
        self.point.zip(self.comma).is_some_and(|(point, comma)| point != comma)
    }

    pub(super) fn with_mark(self, mark: Option<char>) -> Option<Decimal> {
        if mark == Some(',') { self.comma } else { self.point }
    }
}

/// The currency symbol or code in a cell: whatever is not a digit, a separator or a sign.
pub(super) fn currency(cell: &str) -> String {
    cell.chars()
        .filter(|it| !(it.is_ascii_digit() || it.is_whitespace() || ".,'’+()-\u{2212}\u{2013}".contains(*it)))
        .collect()
}

/// Returns the digits with their separators, and whether the number is negative. The digits are `None` if
/// anything but a sign or a currency surrounds them.
fn without_decoration(cell: &str) -> (Option<&str>, bool) {
    let is_minus = |character| matches!(character, '-' | '\u{2212}' | '\u{2013}');
    let Some(start) = cell.find(|it: char| it.is_ascii_digit() || it == '.' || it == ',') else {
        return (None, false);
    };
    let end = cell.rfind(|it: char| it.is_ascii_digit()).map_or(start, |last| (last + 1).max(start));
    let before = cell.get(..start).unwrap_or_default();
    let after = cell.get(end..).unwrap_or_default();
    let is_currency = |side: &str| {
        let name = side.trim_matches(|it: char| it.is_whitespace() || is_minus(it) || "+()".contains(it));
        // Accept only known forms, because `INV-420` is an id, and the `DR` in `420 DR` is a sign that we
        // cannot interpret.
        let is_code = name.len() == 3
            && name.chars().all(|it| it.is_ascii_uppercase())
            && side.contains(char::is_whitespace);
        let has_symbol = name.chars().count() <= 3 && name.contains(|it| "$€£¥₹₩₪₺₽¢".contains(it));
        name.is_empty() || is_code || has_symbol || matches!(name, "kr" | "zł" | "Kč")
    };
    let is_negative = before.contains(is_minus)
        || after.contains(is_minus)
        || (before.contains('(') && after.contains(')'));
    (cell.get(start..end).filter(|_| is_currency(before) && is_currency(after)), is_negative)
}

fn read(digits: &str, mark: char, separator: char) -> Option<Decimal> {
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let groups: Vec<_> =
        whole.split(|it: char| it == separator || it.is_whitespace() || matches!(it, '\'' | '’')).collect();
    let is_well_grouped = match groups.as_slice() {
        // In India, the groups before the last have two digits.
        [first, middle @ .., last] => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
        }
        _ => true,
    };
    let whole = groups.concat();
    let has_only_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let is_number = is_well_grouped && has_only_digits && whole.len() + fraction.len() > 0;
    let text = if fraction.is_empty() { format!("0{whole}") } else { format!("0{whole}.{fraction}") };
    is_number.then(|| Decimal::from_str_exact(&text).ok()).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_both_ways_and_anything_else_neither() {
        for (cell, point, comma) in [
            ("420", "420", "420"),
            ("$1,234.50", "1234.5", ""),
            ("1.234,50 €", "", "1234.5"),
            ("1\u{a0}234,5", "", "1234.5"),
            ("CHF 1'234.50", "1234.5", ""),
            ("12,34,567.00", "1234567", ""),
            ("1,234", "1234", "1.234"),
            ("0,234", "", "0.234"),
            ("(420.00)", "-420", ""),
            ("420.00-", "-420", ""),
            ("\u{2212}$.5", "-0.5", ""),
            ("INV-420", "", ""),
            ("420 DR", "", ""),
            ("12%", "", ""),
            ("1.2E+15", "", ""),
            ("2027-03-01", "", ""),
            (".", "", ""),
        ] {
            let expected = Readings { point: point.parse().ok(), comma: comma.parse().ok() };
            assert_eq!(Readings::of(cell), expected, "{cell}");
        }
    }
}
