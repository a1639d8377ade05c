//! Personal data, checked by its checksum or its numbering plan where it has one.

use std::sync::LazyLock;

use super::detector::{Candidate, Detector};

/// The countries whose IBANs have each length.
const IBAN_LENGTHS: [(usize, &str); 18] = [
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "LY PT ST"),
    (26, "IS TR"),
    (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];

pub(super) static CARD: LazyLock<Detector> = LazyLock::new(|| {
    let pattern = r"\b[2-6]\d{3}(?:\d{9,15}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})\b";
    Detector::new("card", pattern, |found| {
        found.whole_if(stands_alone(found) && is_card(&digits(found.value)))
    })
});

pub(super) static IBAN: LazyLock<Detector> =
    LazyLock::new(|| Detector::new("iban", r"\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]){11,29}\b", iban_length));

pub(super) static SSN: LazyLock<Detector> = LazyLock::new(|| {
    Detector::new("ssn", r"\b[0-8]\d{2}-\d{2}-\d{4}\b", |found| {
        let is_issued = |part: &str| part != "666" && part.contains(|digit| digit != '0');
        found.whole_if(stands_alone(found) && found.value.split('-').all(is_issued))
    })
});

pub(super) static EMAIL: LazyLock<Detector> = LazyLock::new(|| {
    Detector::new("email", r"\b\w[\w.%+'-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b", |found| {
        let ending = found.value.rsplit('.').next().unwrap_or_default();
        let is_file = ["png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "tgz", "patch", "service"]
            .contains(&ending);
        let is_login = found.value.starts_with("git@") || found.before.ends_with("://");
        let is_part = found.before.ends_with(|c: char| c.is_ascii_alphanumeric());
        found.whole_if(!is_file && !is_login && !is_part)
    })
});

pub(super) static PHONE: LazyLock<Detector> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?:\+?\b1[ .-])?(?:\([2-9]\d{2}\) ?|\b[2-9]\d{2}[.-])\d{3}[.-]\d{4}\b",
        r"|\+[1-9]\d{9,14}\b|\+[1-9]\d{0,2}(?:[ -]\(\d{1,4}\) ?\d{1,4})?(?:[ -]\d{1,8}){1,6}\b",
    );
    Detector::new("phone", pattern, |found| {
        // The match may include an unrelated number after a space, so it is cut at the last space that leaves
        // a valid length.
        let ends = found.value.match_indices(' ').map(|(end, _)| end).chain([found.value.len()]);
        let fits = |end: &usize| (10..=15).contains(&digits(super::substring(found.value, 0..*end)).len());
        let is_suffix = found.before.ends_with(|c: char| c.is_ascii_alphanumeric());
        ends.rev().find(fits).filter(|_| !is_suffix && stands_alone(found))
    })
});

fn digits(text: &str) -> Vec<u32> {
    text.chars().filter_map(|character| character.to_digit(10)).collect()
}

/// Whether the candidate is not part of a longer number or id, such as a fraction or a UUID.
fn stands_alone(found: &Candidate<'_>) -> bool {
    fn joins(mut outwards: impl Iterator<Item = char>) -> bool {
        match (outwards.next(), outwards.next()) {
            (Some('.'), Some(next)) => next.is_ascii_digit(),
            (Some('-'), Some(next)) => next.is_ascii_alphanumeric(),
            _ => false,
        }
    }
    !joins(found.before.chars().rev()) && !joins(found.after.chars())
}

/// Whether a network issues such numbers, and the Luhn check holds.
fn is_card(digits: &[u32]) -> bool {
    let is_issued = matches!(
        (digits, digits.len()),
        ([4, ..], 13 | 16 | 19)
            | ([5, 1..=5, ..] | [2, 2..=7, ..] | [3, 5, ..] | [6, 0 | 4 | 5, ..], 16)
            | ([3, 4 | 7, ..], 15)
            | ([3, 0 | 6 | 8, ..], 14)
            | ([6, 2, ..], 16..=19)
    );
    let weighed =
        |(place, digit): (usize, &u32)| if place % 2 == 0 { *digit } else { digit * 2 % 10 + digit / 5 };
    is_issued && digits.iter().rev().enumerate().map(weighed).sum::<u32>() % 10 == 0
}

fn iban_length(found: &Candidate<'_>) -> Option<usize> {
    let country = found.value.get(..2)?;
    let (length, _) = IBAN_LENGTHS.iter().find(|(_, countries)| countries.contains(country))?;
    let characters: Vec<_> = found.value.char_indices().filter(|(_, c)| *c != ' ').take(*length).collect();
    let end = characters.get(length - 1)?.0 + 1;
    let rotated = characters.iter().skip(4).chain(characters.iter().take(4));
    let values = rotated.filter_map(|(_, character)| character.to_digit(36));
    let remainder = values.fold(0, |sum, value| (sum * if value < 10 { 10 } else { 100 } + value) % 97);
    let ends_there = found.value.get(end..)?.chars().next().is_none_or(|next| next == ' ');
    (remainder == 1 && ends_there).then_some(end)
}
