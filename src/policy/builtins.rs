//! Builtins that are refused, replaced or bounded. No timer can interrupt a builtin, so one that
//! input could make run or allocate without end checks its arguments first.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, bail, ensure};
use globset::{GlobBuilder, GlobMatcher};
use regex::Regex;
use regorus::unstable::{BUILTINS, Expr, Ref, Source, Span};
use regorus::{Engine, Value};

use super::guards::kind;
use super::lookups::{child, object_get};
use super::{Diagnostic, Semantics, arithmetic};
use crate::contract::{bulk, pattern};

/// Each with what to do instead.
pub(super) const UNREPEATABLE: [(&str, &str); 7] = [
    ("time.now_ns", "use `time.parse_rfc3339_ns(input.now)`"),
    ("rand.intn", "decide from the input"),
    ("uuid.rfc4122", "decide from the input"),
    ("http.send", "declare a look-up for the tool, or put what you need in a data file"),
    ("net.lookup_ip_addr", "decide from the name"),
    ("opa.runtime", "put settings in a data file"),
    ("test.sleep", "leave it out"),
];
pub(super) const LOCAL_ZONE: &str = "the zone `Local` differs between machines, so a verdict could not be replayed; name one, like `Europe/Paris`";

const MAX_ELEMENTS: usize = 250_000;
const MAX_STRING_BYTES: usize = 32 * 1024 * 1024;
const MAX_PATTERN_BYTES: usize = 16 * 1024;
const MAX_YAML_BYTES: usize = 1024 * 1024;
/// The digits of a number, and its exponent or shift, which are expanded in full.
const MAX_DIGITS: usize = 400;

type Bound = fn(&[Value]) -> Result<()>;
type Replacement = fn(&[Value]) -> Result<Value>;

const BOUNDED: [(&str, Bound); 29] = [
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
        within_string(text(args, 0).split('%').skip(1).map(width).fold(0, usize::saturating_add))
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

/// regorus's own refuse ordinary patterns such as `sk-\w{20,}` as too large, its
/// `object.get` misses a remembered key that was a number, and its `glob.match` is slow.
const REPLACED: [(&str, Replacement); 8] = [
    ("glob.match", glob_match),
    ("object.get", object_get),
    ("regex.match", |args| Ok(regex(args, 0)?.is_match(string(args, 1)?).into())),
    ("regex.is_valid", |args| Ok(regex(args, 0).is_ok().into())),
    ("regex.split", |args| array(regex(args, 0)?.split(string(args, 1)?).map(Value::from))),
    ("regex.find_n", |args| {
        array(
            regex(args, 0)?
                .find_iter(string(args, 1)?)
                .take(limit(args, 2)?)
                .map(|found| found.as_str().into()),
        )
    }),
    ("regex.find_all_string_submatch_n", submatches),
    ("regex.replace", regex_replace),
];

pub(super) fn install(engine: &mut Engine, semantics: Semantics) -> Result<()> {
    let is_exact = semantics >= Semantics::EXACT_DECIMALS;
    if is_exact {
        arithmetic::install(engine)?;
    }
    let arity = |name| BUILTINS.get(name).map_or(0, |(_, arity)| *arity);
    let names = BOUNDED.iter().map(|(name, _)| *name).chain(REPLACED.iter().map(|(name, _)| *name));
    for name in names.filter(|name| !(is_exact && *name == "product")) {
        let function = move |args: Vec<Value>| call(name, &args);
        engine.add_extension(name.into(), arity(name), Box::new(function))?;
    }
    Ok(())
}

/// Calls a builtin as policies know it.
pub(super) fn call(name: &str, args: &[Value]) -> Result<Value> {
    let named = |error| anyhow!("`{name}`: {error}");
    if let Some((_, replacement)) = REPLACED.iter().find(|(replaced, _)| *replaced == name) {
        return replacement(args).map_err(named);
    }
    let mut bounds = BOUNDED.iter().filter(|(bounded, _)| *bounded == name);
    bounds.try_for_each(|(_, bound)| bound(args)).map_err(named)?;
    original(name, args)
}

/// With `/` as the only delimiter, regorus matches just as `globset` does, but on a cold copy each time.
fn glob_match(args: &[Value]) -> Result<Value> {
    static GLOBS: pattern::Compiled<GlobMatcher> = pattern::Compiled::new();
    within("the pattern's length", text(args, 0).len(), MAX_PATTERN_BYTES)?;
    let by_slash = matches!(elements(args, 1).as_slice(), [Value::String(by)] if &**by == "/")
        && matches!(args.get(1), Some(Value::Array(_)));
    let (true, Ok(glob), Ok(path)) = (by_slash, string(args, 0), string(args, 2)) else {
        return original("glob.match", args);
    };
    if path.contains('\0') {
        return original("glob.match", args);
    }
    let matcher = GLOBS.get(glob, || {
        // It refuses what is too deep to compile safely.
        original("glob.match", args)?;
        anyhow::Ok(GlobBuilder::new(glob).literal_separator(true).build()?.compile_matcher())
    })?;
    Ok(matcher.is_match(path).into())
}

pub(super) fn glob_problem(glob: &str) -> Option<String> {
    original("glob.match", &[glob.into(), Value::from(vec![Value::from("/")]), "".into()])
        .err()
        .map(|error| format!("invalid glob: {error}"))
}

/// Calls regorus's builtin, which wants expressions to point its errors at.
fn original(name: &str, args: &[Value]) -> Result<Value> {
    static NOWHERE: LazyLock<Option<Ref<Expr>>> = LazyLock::new(|| {
        let source = Source::from_contents("builtin".into(), "null".into()).ok()?;
        Some(Ref::new(Expr::Null {
            span: Span { source, line: 1, col: 1, start: 0, end: 4 },
            value: Value::Null,
            eidx: 0,
        }))
    });
    let ((function, _), nowhere) =
        BUILTINS.get(name).zip(NOWHERE.as_ref()).ok_or_else(|| anyhow!("there is no function `{name}`"))?;
    function(nowhere.span(), &vec![nowhere.clone(); args.len()], args, true)
        .map_err(|error| anyhow!(Diagnostic::from_engine("", &error).message))
}

fn within(what: &str, size: usize, most: usize) -> Result<()> {
    ensure!(size <= most, "{what} would be over the limit of {most}");
    Ok(())
}

fn within_string(bytes: usize) -> Result<()> {
    within("the result's length", bytes, MAX_STRING_BYTES)
}

fn within_elements(count: usize) -> Result<()> {
    within("the number of elements", count, MAX_ELEMENTS)
}

fn string(args: &[Value], position: usize) -> Result<&str> {
    match args.get(position).unwrap_or(&Value::Null) {
        Value::String(text) => Ok(text),
        other => bail!("expected a string, not {}", kind(other)),
    }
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

pub(super) fn elements(args: &[Value], position: usize) -> Vec<&Value> {
    match args.get(position) {
        Some(Value::Array(items)) => items.iter().collect(),
        Some(Value::Set(items)) => items.iter().collect(),
        _ => Vec::new(),
    }
}

fn range(args: &[Value]) -> Result<()> {
    let count = (float(args, 1) - float(args, 0)).abs() / float(args, 2).max(1.0);
    within_elements(if count.is_nan() { usize::MAX } else { count as usize })
}

fn number(args: &[Value]) -> Result<()> {
    // Rego makes 0 of null and 1 of true, which is under any limit.
    if let Some(other @ (Value::Null | Value::Bool(_))) = args.first() {
        bail!("expected a number or a string, not {}", kind(other));
    }
    within("the number's length", text(args, 0).len(), MAX_DIGITS).and_then(|()| exponents(args))
}

/// Rego orders null below every number, so the largest of several amounts would pass over it.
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
    // Only outside strings, where `12e345678` is as likely to be part of an id.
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
        let (old, new) = (old.as_string()?, new.as_string()?);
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

fn regex(args: &[Value], position: usize) -> Result<Arc<Regex>> {
    let source = string(args, position)?;
    within("the pattern's length", source.len(), MAX_PATTERN_BYTES)?;
    pattern::compile(source).map_err(|problem| anyhow!(problem))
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

fn submatches(args: &[Value]) -> Result<Value> {
    let (regex, source, wanted) = (regex(args, 0)?, string(args, 1)?, limit(args, 2)?);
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

fn regex_replace(args: &[Value]) -> Result<Value> {
    let (source, regex, new) = (string(args, 0)?, regex(args, 1)?, string(args, 2)?);
    let copies = source.len().saturating_mul(new.matches('$').count() + 1);
    within_string(regex.find_iter(source).count().saturating_mul(new.len()).saturating_add(copies))?;
    Ok(regex.replace_all(source, new).as_ref().into())
}
