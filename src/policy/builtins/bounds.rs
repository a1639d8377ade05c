//! Limits on the arguments of builtins. No timer can interrupt a builtin, so if input could make one run or
//! allocate without bound, its arguments are checked first.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::Regex;
use regorus::Value;

use super::{LOCAL_ZONE, elements, string};
use crate::contract::bulk;
use crate::policy::keys::child;
use crate::policy::memory;
use crate::policy::messages::kind;

pub(super) const MAX_ELEMENTS: usize = 250_000;
const MAX_STRING_BYTES: usize = 32 * 1024 * 1024;
pub(super) const MAX_PATTERN_BYTES: usize = 16 * 1024;
const MAX_YAML_BYTES: usize = 1024 * 1024;
/// The limit on a number's digits, and on its exponent or shift, which are expanded in full.
const MAX_DIGITS: usize = 400;

pub(super) type Bound = fn(&[Value]) -> Result<()>;

pub(super) const BOUNDED: [(&str, Bound); 29] = [
    ("max", alike),
    ("min", alike),
    ("numbers.range", range),
    ("numbers.range_step", range),
    ("to_number", number),
    ("units.parse", number),
    ("units.parse_bytes", number),
    ("bits.lsh", |args| within("the shift", float(args, 1).abs() as usize, MAX_DIGITS)),
    ("product", |args| within("the number of factors", elements(args, 0).len(), MAX_DIGITS)),
    ("replace", |args| within_string(replaced(text(args, 0), text(args, 1), text(args, 2)))),
    ("strings.replace_n", replace_n),
    ("concat", |args| within_string(text(args, 0).len().saturating_mul(elements(args, 1).len()))),
    ("sprintf", |args| {
        within_string(text(args, 0).split('%').skip(1).map(width).fold(0, usize::saturating_add))?;
        // `%[1]s` can repeat one argument any number of times.
        let longest = elements(args, 1).into_iter().map(|value| memory::size(value, MAX_STRING_BYTES)).max();
        within_string(text(args, 0).matches("%[").count().saturating_mul(longest.unwrap_or(0)))
    }),
    ("split", |args| within_elements(text(args, 0).matches(text(args, 1)).take(MAX_ELEMENTS + 1).count())),
    ("indexof_n", |args| {
        within("the work", text(args, 0).len().saturating_mul(text(args, 1).len().max(128)), MAX_STRING_BYTES)
    }),
    ("regex.template_match", |args| within("the pattern's length", text(args, 0).len(), MAX_PATTERN_BYTES)),
    ("regex.globs_match", |args| {
        within("the patterns' length", text(args, 0).len() + text(args, 1).len(), MAX_DIGITS)
    }),
    ("net.cidr_expand", cidr),
    ("graph.reachable_paths", paths),
    ("json.unmarshal", exponents),
    ("json.is_valid", exponents),
    ("yaml.unmarshal", yaml),
    ("yaml.is_valid", yaml),
    ("time.add_date", zone),
    ("time.clock", zone),
    ("time.date", zone),
    ("time.diff", zone),
    ("time.format", zone),
    ("time.weekday", zone),
];

pub(super) fn within(what: &str, size: usize, most: usize) -> Result<()> {
    ensure!(size <= most, "{what} would be over the limit of {most}");
    Ok(())
}

pub(super) fn within_string(bytes: usize) -> Result<()> {
    within("the result's length", bytes, MAX_STRING_BYTES)
}

pub(super) fn within_elements(count: usize) -> Result<()> {
    within("the number of elements", count, MAX_ELEMENTS)
}

// For a bound, an argument of the wrong type counts as empty: the builtin itself will refuse it.

fn text(args: &[Value], position: usize) -> &str {
    string(args, position).unwrap_or_default()
}

fn float(args: &[Value], position: usize) -> f64 {
    args.get(position)
        .and_then(|number| number.as_number().ok())
        .map_or(0.0, |number| number.as_f64().unwrap_or(f64::INFINITY))
}

fn range(args: &[Value]) -> Result<()> {
    let count = (float(args, 1) - float(args, 0)).abs() / float(args, 2).max(1.0);
    within_elements(if count.is_nan() { usize::MAX } else { count as usize })
}

fn number(args: &[Value]) -> Result<()> {
    // Rego converts null to 0 and true to 1, which would pass any limit in a rule.
    if let Some(other @ (Value::Null | Value::Bool(_))) = args.first() {
        bail!("expected a number or a string, not {}", kind(other));
    }
    within("the number's length", text(args, 0).len(), MAX_DIGITS).and_then(|()| exponents(args))
}

/// Requires all the elements to have one type. Rego orders null below every number, so `max` would silently
/// ignore a null amount.
fn alike(args: &[Value]) -> Result<()> {
    let values = elements(args, 0);
    match values
        .windows(2)
        .find_map(|pair| pair.first().zip(pair.last()).filter(|(one, next)| kind(one) != kind(next)))
    {
        Some((one, next)) => bail!("it compares {} with {}", kind(one), kind(next)),
        None => Ok(()),
    }
}

fn exponents(args: &[Value]) -> Result<()> {
    // Huge numbers are looked for only outside strings. Inside one, `12e345678` may well be part of an id.
    static TOKEN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|([0-9.][eE][+-]?0*[1-9][0-9]{3}|[0-9]{400})"#).ok());
    let source = text(args, 0).trim_matches('"');
    ensure!(
        !TOKEN.as_ref().is_some_and(|token| token.captures_iter(source).any(|found| found.get(1).is_some())),
        "a number is too large"
    );
    Ok(())
}

fn yaml(args: &[Value]) -> Result<()> {
    within("the text's length", text(args, 0).len(), MAX_YAML_BYTES)?;
    bulk::check_yaml(text(args, 0)).map_err(anyhow::Error::msg)?;
    // Each alias copies what it names, and may name another alias.
    within(
        "the number of aliases",
        text(args, 0).matches('*').count().min(text(args, 0).matches('&').count() * MAX_DIGITS),
        MAX_DIGITS / 8,
    )
}

/// The length of `text` with each `old` replaced by `new`.
fn replaced(text: &str, old: &str, new: &str) -> usize {
    text.matches(old).count().saturating_mul(new.len()).saturating_add(text.len())
}

/// Each replacement works on the result of the last, so their growth multiplies.
fn replace_n(args: &[Value]) -> Result<()> {
    let mut current = text(args, 1).to_owned();
    for (old, new) in
        args.first().and_then(|pairs| pairs.as_object().ok()).into_iter().flat_map(|pairs| pairs.iter())
    {
        let old = old.as_string()?;
        let new = new.as_string()?;
        within_string(replaced(&current, old, new))?;
        current = current.replace(&**old, new);
    }
    Ok(())
}

/// The padding that one `%` directive asks for.
fn width(directive: &str) -> usize {
    let flags = directive.split(|character: char| character.is_ascii_alphabetic()).next().unwrap_or_default();
    let numbers =
        flags.split(|character: char| !character.is_ascii_digit()).filter(|digits| !digits.is_empty());
    numbers.map(|digits| digits.parse().unwrap_or(usize::MAX)).max().unwrap_or(0)
}

fn cidr(args: &[Value]) -> Result<()> {
    let (address, prefix) = text(args, 0).split_once('/').unwrap_or_default();
    let host_bits =
        (if address.contains(':') { 128_u32 } else { 32 }).saturating_sub(prefix.parse().unwrap_or(u32::MAX));
    within_elements(1_usize.checked_shl(host_bits).unwrap_or(usize::MAX))
}

/// There can be as many paths as the product of the nodes' branches.
fn paths(args: &[Value]) -> Result<()> {
    let nodes =
        args.first().and_then(|graph| graph.as_object().ok()).into_iter().flat_map(|graph| graph.iter());
    let branches: Vec<_> =
        nodes.map(|(_, next)| elements(std::slice::from_ref(next), 0).len().max(1)).collect();
    within_elements(
        branches
            .iter()
            .copied()
            .fold(branches.len().saturating_mul(elements(args, 1).len()), usize::saturating_mul),
    )
}

fn zone(args: &[Value]) -> Result<()> {
    ensure!(!args.iter().any(|time| child(time, &Value::from(1)) == Value::from("Local")), LOCAL_ZONE);
    Ok(())
}
