//! `glob.match`, with the meaning that OPA gives a pattern.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use regex::Regex;
use regorus::Value;
use regorus::unstable::Expr;

use super::bounds::{MAX_PATTERN_BYTES, within};
use super::{original, string};
use crate::contract::pattern::Compiled;
use crate::policy::Semantics;
use crate::policy::messages::kind;
use crate::policy::syntax::string_literal;

pub(super) fn matches(args: &[Value], semantics: Semantics) -> Result<Value> {
    within("the pattern's length", string(args, 0).map_or(0, str::len), MAX_PATTERN_BYTES)?;
    if semantics < Semantics::UNDEFINED_IS_A_FAULT {
        return original("glob.match", args);
    }
    let delimiters = delimiters(args.get(1).unwrap_or(&Value::Null))?;
    Ok(compile(string(args, 0)?, &delimiters)?.is_match(string(args, 2)?).into())
}

pub(in crate::policy) fn problem(glob: &str, semantics: Semantics) -> Option<String> {
    let args = [glob.into(), Value::from(vec![Value::from("/")]), "".into()];
    matches(&args, semantics).err().map(|error| format!("invalid glob: {error}"))
}

/// As in OPA, null means no delimiters, and an empty list means `.`.
pub(in crate::policy) fn delimiters(given: &Value) -> Result<String> {
    let one = |delimiter: &Value| {
        let text = delimiter.as_string().ok().filter(|text| text.chars().count() == 1);
        text.map(ToString::to_string).ok_or_else(|| anyhow!("each delimiter must be one character"))
    };
    match given {
        Value::Null => Ok(String::new()),
        Value::Array(items) if items.is_empty() => Ok(".".into()),
        Value::Array(items) => items.iter().map(one).collect(),
        other => bail!("the delimiters are an array or null, not {}", kind(other)),
    }
}

fn compile(glob: &str, delimiters: &str) -> Result<Arc<Regex>> {
    static GLOBS: Compiled<Regex> = Compiled::new();
    GLOBS.get(&format!("{}:{delimiters}{glob}", delimiters.len()), || {
        Regex::new(&to_regex(glob, delimiters)?)
            .map_err(|_| anyhow!("it is too large, or has a range that runs backwards"))
    })
}

/// The regular expression that matches what `glob` does.
pub(in crate::policy) fn to_regex(glob: &str, delimiters: &str) -> Result<String> {
    let escaped = |character: char| regex::escape(character.encode_utf8(&mut [0; 4]));
    let any = if delimiters.is_empty() { ".".into() } else { format!("[^{}]", regex::escape(delimiters)) };
    let mut regex = String::from("(?s)^");
    let mut depth = 0_usize;
    let mut starts_segment = true;
    let mut characters = glob.chars().peekable();
    while let Some(character) = characters.next() {
        let was_at_start = std::mem::replace(&mut starts_segment, false);
        match character {
            '*' if characters.next_if_eq(&'*').is_some() => {
                // In OPA, `**/x` does not match `x`. In Seamgate it always has, and a `deny` may rely on
                // that.
                match characters.next_if(|next| was_at_start && delimiters.contains(*next)) {
                    Some(delimiter) => {
                        regex += &format!("(?:.*{})?", escaped(delimiter));
                        starts_segment = true;
                    }
                    None => regex += ".*",
                }
            }
            '*' => regex += &format!("{any}*"),
            '?' => regex += &any,
            '[' => {
                regex += if characters.next_if_eq(&'!').is_some() { "[^" } else { "[" };
                let start = regex.len();
                loop {
                    match characters.next().ok_or_else(|| anyhow!("a `[` is not closed"))? {
                        ']' if regex.len() > start => break,
                        '-' if regex.len() > start && characters.peek() != Some(&']') => regex.push('-'),
                        '\\' => regex.extend(characters.next().map(escaped)),
                        member => regex += &escaped(member),
                    }
                }
                regex.push(']');
            }
            '{' => (regex, depth, starts_segment) = (regex + "(?:", depth + 1, true),
            ',' if depth > 0 => (regex, starts_segment) = (regex + "|", true),
            '}' if depth > 0 => (regex, depth) = (regex + ")", depth - 1),
            '\\' => regex += &escaped(characters.next().ok_or_else(|| anyhow!("it ends in a `\\`"))?),
            literal => (regex, starts_segment) = (regex + &escaped(literal), delimiters.contains(literal)),
        }
    }
    anyhow::ensure!(depth == 0, "a `{{` is not closed");
    Ok(regex + "$")
}

/// A warning for an author whose `glob` may not match what they expect. A `**/` in braces is assumed to be
/// deliberate.
pub(in crate::policy) fn difference_from_opa(glob: &str, delimiters: Option<&Expr>) -> Option<String> {
    if glob.contains("[^") {
        return Some("as in OPA, `^` is a plain character here; to negate a class, write `[!…]`".into());
    }
    let Expr::Array { items, .. } = delimiters? else { return None };
    let written = items.iter().filter_map(|item| string_literal(item)).chain(items.is_empty().then_some("."));
    let outside_braces =
        format!("{} {}", glob.split('{').next()?, glob.rsplit_once('}').unwrap_or_default().1);
    let delimiter = written.into_iter().find(|delimiter| {
        outside_braces.starts_with(&format!("**{delimiter}"))
            || outside_braces.contains(&format!("{delimiter}**{delimiter}"))
    })?;
    let both = format!("{{{},{glob}}}", glob.replacen(&format!("**{delimiter}"), "", 1));
    Some(format!(
        "here `**{delimiter}` also matches nothing at all, and in OPA it does not; to mean that in both, write `{both}`"
    ))
}
