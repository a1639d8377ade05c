//! Finding the mistakes in a tool's look-ups when the tools are loaded.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::contract::limits::LOOKUPS;
use crate::contract::text::did_you_mean;
use crate::contract::{Effect, Lookup, ToolSpec};

const PRINCIPAL_FIELDS: [&str; 5] = ["id", "roles", "tenant", "attrs", "identity"];

type Tools<'a> = BTreeMap<&'a str, &'a ToolSpec>;

/// Checks a tool's look-ups. The error completes "the tool NAME …".
pub(super) fn check(spec: &ToolSpec, tools: &Tools<'_>) -> Result<(), String> {
    if spec.lookups.len() > LOOKUPS {
        return Err(format!("has more than {LOOKUPS} look-ups; have one of them return more"));
    }
    for (name, lookup) in &spec.lookups {
        check_one(name, lookup, spec, tools)
            .map_err(|problem| format!("has the look-up `{name}`, which {problem}"))?;
    }
    let ordered: BTreeSet<_> = stages(spec).into_iter().flatten().map(|(name, _)| name).collect();
    let stuck: Vec<_> =
        spec.lookups.keys().filter(|name| !ordered.contains(name)).map(String::as_str).collect();
    match stuck.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "has a cycle among its look-ups, so these can never start: `{}`; give one its value from `args` or `principal`",
            stuck.join("`, `")
        )),
    }
}

/// Groups the tool's look-ups into stages, each of which depends only on earlier stages. Look-ups in a
/// dependency cycle are left out.
pub(super) fn stages(spec: &ToolSpec) -> Vec<Vec<(&String, &Lookup)>> {
    let mut stages = Vec::new();
    let mut done = BTreeSet::new();
    loop {
        let is_ready = |(name, lookup): &(&String, &Lookup)| {
            !done.contains(name.as_str()) && lookup.needs().all(|needed| done.contains(needed))
        };
        let stage: Vec<_> = spec.lookups.iter().filter(is_ready).collect();
        if stage.is_empty() {
            return stages;
        }
        done.extend(stage.iter().map(|(name, _)| name.as_str()));
        stages.push(stage);
    }
}

fn check_one(name: &str, lookup: &Lookup, spec: &ToolSpec, tools: &Tools<'_>) -> Result<(), String> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    if !(1..=64).contains(&name.len()) || !name.chars().all(is_allowed) {
        return Err("needs a name of up to 64 letters, digits, `_` and `-`".into());
    }
    let wanted = &lookup.tool;
    let Some(source) = tools.get(wanted.as_str()) else {
        let hint = Some(did_you_mean(wanted, tools.keys().copied())).filter(|hint| !hint.is_empty());
        let declare =
            || format!("; declare `[tools.{wanted}]` with effect = \"read\", even if an MCP server runs it");
        return Err(format!("runs `{wanted}`, which is not a tool{}", hint.unwrap_or_else(declare)));
    };
    if source.effect != Effect::Read {
        return Err(format!(
            "runs `{wanted}` before any rule has allowed it, so `{wanted}` needs effect = \"read\""
        ));
    }
    let schema = source.parameters.as_ref();
    let required = schema.and_then(|schema| schema.get("required")?.as_array()).into_iter().flatten();
    if let Some(missing) =
        required.filter_map(Value::as_str).find(|needed| !lookup.args.contains_key(*needed))
    {
        return Err(format!("does not give `{wanted}` its required argument `{missing}`; add it to `args`"));
    }
    for (argument, path) in &lookup.args {
        check_fields(schema, &[argument])
            .map_err(|problem| format!("gives `{wanted}` an argument, but {problem}"))?;
        check_path(path, spec, tools).map_err(|problem| format!("reads `{path}`, but {problem}"))?;
    }
    Ok(())
}

/// Checks the paths in `subjects` and `evidence`, which have the same syntax as those in a look-up's
/// arguments. A misspelt path would erase or keep nothing.
pub(super) fn check_subjects_and_evidence(spec: &ToolSpec, tools: &Tools<'_>) -> Result<(), String> {
    // A result has no schema to check a path against, and comes too late to be evidence.
    for path in spec.subjects.values().filter(|path| !path.starts_with("result.")).chain(&spec.evidence) {
        let checked = match path.starts_with("args.") || path.starts_with("lookups.") {
            true => check_path(path, spec, tools),
            false => Err("a path starts with `args.` or `lookups.`, or a subject's with `result.`".into()),
        };
        checked
            .map_err(|problem| format!("names `{path}` in its `subjects` or `evidence`, but {problem}"))?;
    }
    let keeps = |kept: &str, subject: &str| {
        let [kept, subject] = [kept, subject].map(|path| path.split('.').collect::<Vec<_>>());
        kept.iter().zip(subject).all(|(kept, subject)| *kept == subject || *kept == "*")
    };
    match spec.evidence.iter().find(|kept| spec.subjects.values().any(|subject| keeps(kept, subject))) {
        Some(path) => {
            Err(format!("keeps `{path}` as `evidence`, so its subject could never be erased; leave it out"))
        }
        None => Ok(()),
    }
}

fn check_path(path: &str, spec: &ToolSpec, tools: &Tools<'_>) -> Result<(), String> {
    let parts: Vec<_> = path.split('.').collect();
    match parts.as_slice() {
        _ if path.contains('[') || parts.contains(&"") => {
            Err("a path is keys with dots between, like `lookups.order.rows.0.id`".into())
        }
        ["args", below @ ..] if !below.is_empty() => check_fields(spec.parameters.as_ref(), below),
        ["principal", field, ..] if PRINCIPAL_FIELDS.contains(field) => Ok(()),
        ["principal", field, ..] => {
            Err(format!("a principal has no `{field}`{}", did_you_mean(field, PRINCIPAL_FIELDS)))
        }
        ["lookups", other, below @ ..] => match spec.lookups.get(*other) {
            Some(other) => {
                check_fields(tools.get(other.tool.as_str()).and_then(|tool| tool.returns.as_ref()), below)
            }
            None => {
                let hint = did_you_mean(other, spec.lookups.keys().map(String::as_str));
                Err(format!("there is no look-up `{other}`{hint}"))
            }
        },
        _ => {
            Err("a path starts with `args.`, `principal.` or `lookups.`; write a constant in the tool itself"
                .into())
        }
    }
}

/// Checks `path` against the schema, as deep as the schema lists its fields explicitly.
fn check_fields(schema: Option<&Value>, path: &[&str]) -> Result<(), String> {
    let properties = schema.and_then(|schema| schema.get("properties")?.as_object());
    let (Some(known), Some((name, below))) = (properties, path.split_first()) else { return Ok(()) };
    let has_other_fields = ["allOf", "anyOf", "oneOf", "$ref", "patternProperties"]
        .iter()
        .any(|keyword| schema.is_some_and(|schema| schema.get(keyword).is_some()));
    match known.get(*name) {
        Some(field) => check_fields(Some(field), below),
        None if has_other_fields => Ok(()),
        None => {
            Err(format!("the schema has no `{name}`{}", did_you_mean(name, known.keys().map(String::as_str))))
        }
    }
}
