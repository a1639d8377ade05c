//! The expansions that depend on nothing but the text: braces and `$'…'`.

use brush_parser::ParserOptions;
use brush_parser::word::{self, BraceExpressionMember as Member, BraceExpressionOrText as Braced};

use super::word::MAX_WORDS;
use crate::contract::pattern;

/// The words that brace expansion makes of `written`. `None` if they cannot be determined.
pub(super) fn expand_braces(written: &str) -> Option<Vec<String>> {
    if !written.contains('{') {
        return Some(vec![written.into()]);
    }
    // The parser drops the zeros of `{01..10}`, which bash keeps.
    if pattern::compile(r"\{[+-]?0\d+\.\.|\.\.[+-]?0\d+[.}]").ok()?.is_match(written) {
        return None;
    }
    match word::parse_brace_expansions(written, &ParserOptions::default()).ok()? {
        Some(parts) => spellings(&parts),
        None => Some(vec![written.into()]),
    }
}

/// The numbers from `start` to `end`. As in bash, the sign of `step` is ignored.
fn sequence(start: i64, end: i64, step: i64) -> impl Iterator<Item = i64> {
    let step = step.saturating_abs().max(1) * if start <= end { 1 } else { -1 };
    let numbers = std::iter::successors(Some(start), move |number| number.checked_add(step));
    numbers.take_while(move |number| (start.min(end)..=start.max(end)).contains(number)).take(MAX_WORDS + 1)
}

/// Every combination of the alternatives in `parts`. `None` if there are too many.
fn spellings(parts: &[Braced]) -> Option<Vec<String>> {
    let member = |member: &Member| match member {
        Member::Child(parts) => spellings(parts),
        Member::NumberSequence { start, end, increment } => {
            Some(sequence(*start, *end, *increment).map(|number| number.to_string()).collect())
        }
        Member::CharSequence { start, end, increment } => {
            let codes = sequence(u32::from(*start).into(), u32::from(*end).into(), *increment);
            // Only letters are accepted, because a range from `Z` to `a` includes a backslash and a
            // backquote.
            codes
                .map(|code| {
                    u8::try_from(code)
                        .ok()
                        .filter(u8::is_ascii_alphabetic)
                        .map(|code| char::from(code).to_string())
                })
                .collect()
        }
    };
    parts.iter().try_fold(vec![String::new()], |heads, part| {
        let tails = match part {
            Braced::Text(text) => vec![text.clone()],
            Braced::Expr(members) => members.iter().map(member).collect::<Option<Vec<_>>>()?.concat(),
        };
        let joined = heads.iter().flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")));
        (heads.len() * tails.len() <= MAX_WORDS).then(|| joined.collect())
    })
}

/// The text of `$'…'`. `None` for escapes beyond the common ones and ASCII.
pub(super) fn unescaped(text: &str) -> Option<String> {
    let mut plain = String::new();
    let mut rest = text;
    while let Some((head, tail)) = rest.split_once('\\') {
        let number = |skip: usize, most: usize, radix: u32| {
            let digits: String =
                tail.chars().skip(skip).take(most).take_while(|one| one.is_digit(radix)).collect();
            let code = u8::from_str_radix(&digits, radix).ok().filter(|code| (1..128).contains(code))?;
            Some((char::from(code), skip + digits.len()))
        };
        let (letter, length) = match tail.chars().next()? {
            'n' => ('\n', 1),
            't' => ('\t', 1),
            'r' => ('\r', 1),
            same @ ('\\' | '\'' | '"') => (same, 1),
            'x' => number(1, 2, 16)?,
            'u' => number(1, 4, 16)?,
            _ => number(0, 3, 8)?,
        };
        plain += head;
        plain.push(letter);
        rest = tail.get(length..)?;
    }
    Some(plain + rest)
}
