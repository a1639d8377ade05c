//! The `regex.*` builtins. regorus's own refuse ordinary patterns, such as `sk-\w{20,}`, as too large.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use regex::Regex;
use regorus::Value;

use super::bounds::{MAX_ELEMENTS, MAX_PATTERN_BYTES, within, within_elements, within_string};
use super::string;
use crate::contract::pattern;
use crate::policy::Semantics;

pub(in crate::policy) fn compile_regex(source: &str, semantics: Semantics) -> Result<Arc<Regex>, String> {
    if semantics >= Semantics::UNDEFINED_IS_A_FAULT {
        pattern::compile_re2(source)
    } else {
        pattern::compile(source)
    }
}

/// Whether `source` has another meaning in the regex crate's syntax, which the first release used.
pub(in crate::policy) fn reads_otherwise_in_rust(source: &str) -> bool {
    let (rust, re2) = (pattern::with_ascii_classes(source), pattern::from_re2(source));
    rust != re2
        && regex_syntax::parse(&rust).is_ok_and(|rust| regex_syntax::parse(&re2).is_ok_and(|re2| rust != re2))
}

pub(super) fn regex(args: &[Value], position: usize, semantics: Semantics) -> Result<Arc<Regex>> {
    let source = string(args, position)?;
    within("the pattern's length", source.len(), MAX_PATTERN_BYTES)?;
    compile_regex(source, semantics).map_err(|problem| anyhow!(problem))
}

pub(super) fn split(args: &[Value], semantics: Semantics) -> Result<Value> {
    array(regex(args, 0, semantics)?.split(string(args, 1)?).map(Value::from))
}

pub(super) fn find_n(args: &[Value], semantics: Semantics) -> Result<Value> {
    let regex = regex(args, 0, semantics)?;
    array(regex.find_iter(string(args, 1)?).take(limit(args, 2)?).map(|found| found.as_str().into()))
}

/// How many matches are wanted. A negative number is all of them.
fn limit(args: &[Value], position: usize) -> Result<usize> {
    let wanted = args
        .get(position)
        .and_then(|count| count.as_i64().ok())
        .ok_or_else(|| anyhow!("the count must be a whole number"))?;
    Ok(usize::try_from(wanted).unwrap_or(usize::MAX))
}

fn array(values: impl Iterator<Item = Value>) -> Result<Value> {
    let values: Vec<_> = values.take(MAX_ELEMENTS + 1).collect();
    within_elements(values.len())?;
    Ok(values.into())
}

pub(super) fn submatches(args: &[Value], semantics: Semantics) -> Result<Value> {
    let regex = regex(args, 0, semantics)?;
    let source = string(args, 1)?;
    let wanted = limit(args, 2)?;
    // Groups can nest, so each may copy the whole match.
    within_string(source.len().saturating_mul(regex.captures_len()))?;
    within_elements(
        regex
            .find_iter(source)
            .take(wanted.min(MAX_ELEMENTS + 1))
            .count()
            .saturating_mul(regex.captures_len()),
    )?;
    let groups = |found: regex::Captures<'_>| {
        found
            .iter()
            .map(|group| group.map_or("", |group| group.as_str()).into())
            .collect::<Vec<Value>>()
            .into()
    };
    array(regex.captures_iter(source).take(wanted).map(groups))
}

pub(super) fn replace(args: &[Value], semantics: Semantics) -> Result<Value> {
    let source = string(args, 0)?;
    let regex = regex(args, 1, semantics)?;
    let new = string(args, 2)?;
    let copies = source.len().saturating_mul(new.matches('$').count() + 1);
    within_string(regex.find_iter(source).count().saturating_mul(new.len()).saturating_add(copies))?;
    Ok(regex.replace_all(source, new).as_ref().into())
}
