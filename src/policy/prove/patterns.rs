//! Regular expressions, as SMT-LIB's regular languages. `None` is for one that has no translation.

use regex_syntax::hir::{Class, Hir, HirKind, Look};

use super::smtlib::quoted;
use super::terms::{LAST_CHARACTER, Sort, Term};

/// How many ways a pattern may be split, to bring the anchors inside its groups to its ends.
const MAX_ALTERNATIVES: usize = 64;
const NOT_WORD: &str = r#"(re.diff re.allchar (re.union (re.range "0" "9") (re.range "A" "Z") (re.range "a" "z") (str.to_re "_")))"#;
const EMPTY: &str = r#"(str.to_re "")"#;

/// The strings in which `pattern`, in the syntax of the `regex` crate, finds a match.
pub(super) fn search(pattern: &str) -> Option<Term> {
    let parsed = regex_syntax::parse(pattern).ok()?;
    let languages: Option<Vec<_>> = sequences(&parsed)?.iter().map(|parts| anchored(parts)).collect();
    Some(Term::literal(Sort::RegLan, &joined("re.union", languages?, "re.none")))
}

/// `pattern` as a choice of sequences, in which no group hides an assertion.
fn sequences(pattern: &Hir) -> Option<Vec<Vec<&Hir>>> {
    let found = match pattern.kind() {
        _ if pattern.properties().look_set().is_empty() => vec![vec![pattern]],
        HirKind::Capture(group) => sequences(&group.sub)?,
        HirKind::Alternation(branches) => {
            branches.iter().map(sequences).collect::<Option<Vec<_>>>()?.concat()
        }
        HirKind::Concat(parts) => {
            parts.iter().try_fold(vec![Vec::new()], |starts: Vec<Vec<&Hir>>, part| {
                let ends = sequences(part).filter(|ends| starts.len() * ends.len() <= MAX_ALTERNATIVES)?;
                Some(
                    starts
                        .iter()
                        .flat_map(|start| ends.iter().map(|end| [&start[..], end].concat()))
                        .collect(),
                )
            })?
        }
        _ => vec![vec![pattern]],
    };
    (found.len() <= MAX_ALTERNATIVES).then_some(found)
}

/// A sequence, with whatever may come before and after it.
fn anchored(parts: &[&Hir]) -> Option<String> {
    let is = |part: &Hir, look| *part.kind() == HirKind::Look(look);
    let (before, parts) = match parts {
        [first, rest @ ..] if is(first, Look::Start) => (EMPTY.into(), rest),
        [first, rest @ ..] if is(first, Look::WordAscii) && is_word_at(rest.first()?, Edge::Start) => {
            (format!("(re.opt (re.++ re.all {NOT_WORD}))"), rest)
        }
        _ => ("re.all".into(), parts),
    };
    let (after, parts) = match parts {
        [rest @ .., last] if is(last, Look::End) => (EMPTY.into(), rest),
        [rest @ .., last] if is(last, Look::WordAscii) && is_word_at(rest.last()?, Edge::End) => {
            (format!("(re.opt (re.++ {NOT_WORD} re.all))"), rest)
        }
        _ => ("re.all".into(), parts),
    };
    let middle: Option<Vec<_>> = parts.iter().map(|part| language(part)).collect();
    Some(joined("re.++", [vec![before], middle?, vec![after]].concat(), EMPTY))
}

#[derive(Clone, Copy)]
enum Edge {
    Start,
    End,
}

/// Whether every match has a letter, a digit or `_` at `edge`.
fn is_word_at(pattern: &Hir, edge: Edge) -> bool {
    fn at<T>(parts: &[T], edge: Edge) -> Option<&T> {
        if let Edge::Start = edge { parts.first() } else { parts.last() }
    }
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '_';
    match pattern.kind() {
        HirKind::Literal(text) => at(&text.0, edge).is_some_and(|byte| is_word(char::from(*byte))),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().all(|range| (range.start()..=range.end()).all(is_word))
        }
        HirKind::Repetition(repeated) => repeated.min > 0 && is_word_at(&repeated.sub, edge),
        HirKind::Capture(group) => is_word_at(&group.sub, edge),
        HirKind::Concat(parts) => at(parts, edge).is_some_and(|part| is_word_at(part, edge)),
        HirKind::Alternation(branches) => branches.iter().all(|branch| is_word_at(branch, edge)),
        _ => false,
    }
}

fn language(pattern: &Hir) -> Option<String> {
    let each = |parts: &[Hir]| parts.iter().map(language).collect::<Option<Vec<_>>>();
    Some(match pattern.kind() {
        HirKind::Empty => EMPTY.into(),
        HirKind::Literal(text) => {
            format!("(str.to_re {})", quoted(Term::text(str::from_utf8(&text.0).ok()?).as_text()?))
        }
        HirKind::Class(Class::Unicode(class)) => {
            // Code points that the solver lacks must all be alike, so that its last one can stand for them.
            let range = |range: &regex_syntax::hir::ClassUnicodeRange| {
                let is_expressible = range.start() < LAST_CHARACTER
                    && (range.end() < LAST_CHARACTER || range.end() == char::MAX);
                let [start, end] =
                    [range.start(), range.end().min(LAST_CHARACTER)].map(|end| quoted(&end.to_string()));
                is_expressible.then(|| format!("(re.range {start} {end})"))
            };
            joined("re.union", class.iter().map(range).collect::<Option<_>>()?, "re.none")
        }
        HirKind::Class(Class::Bytes(_)) | HirKind::Look(_) => return None,
        HirKind::Repetition(repeated) => match (repeated.min, repeated.max, language(&repeated.sub)?) {
            (0, None, each) => format!("(re.* {each})"),
            (1, None, each) => format!("(re.+ {each})"),
            (least, None, each) => {
                format!("(let ((each {each})) (re.++ ((_ re.loop {least} {least}) each) (re.* each)))")
            }
            (least, Some(most), each) => format!("((_ re.loop {least} {most}) {each})"),
        },
        HirKind::Capture(group) => language(&group.sub)?,
        HirKind::Concat(parts) => joined("re.++", each(parts)?, EMPTY),
        HirKind::Alternation(branches) => joined("re.union", each(branches)?, "re.none"),
    })
}

fn joined(operator: &str, parts: Vec<String>, if_none: &str) -> String {
    match parts.as_slice() {
        [] => if_none.into(),
        [only] => only.clone(),
        _ => format!("({operator} {})", parts.join(" ")),
    }
}
