//! The declared tools, and the one place where a call's arguments are parsed and validated.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::lookup_check;
use crate::chain::Finding;
use crate::contract::limits::ARGUMENT_BYTES;
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Error, Lookup, Result, ToolSpec, Trust, business_key, json};
use crate::facts::{Parser, Workspace};
use crate::policy::ToolShape;
use crate::validation::{Rejection, Schema};

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    tools: BTreeMap<String, Arc<Declared>>,
    /// Whether an undeclared tool is accepted, and treated as having no schema.
    open: bool,
    traces: bool,
}

pub(super) struct Declared {
    pub spec: ToolSpec,
    /// A digest of the whole definition, which approvals are bound to.
    pub definition: String,
    schema: Option<Schema>,
    returns: Option<Schema>,
    parsers: Vec<(String, Parser)>,
}

impl Catalog {
    /// Does the slow, one-time setup of schema validation, so that it can overlap with other start-up work.
    pub(crate) fn warm_up() {
        let _ = Schema::new(&json!({}));
    }

    pub(crate) fn new(specs: impl IntoIterator<Item = ToolSpec>) -> Result<Self> {
        let mut tools = BTreeMap::new();
        for spec in specs {
            let name = spec.name.clone();
            let declared = Declared::new(spec)
                .map_err(|problem| Error::config(format!("the tool `{name}` {problem}")))?;
            if tools.insert(name.clone(), Arc::new(declared)).is_some() {
                return Err(Error::config(format!("two tools are called `{name}`; rename one")));
            }
        }
        let specs = tools.iter().map(|(name, tool)| (name.as_str(), &tool.spec)).collect();
        for (name, tool) in &tools {
            lookup_check::check(&tool.spec, &specs)
                .and_then(|()| lookup_check::check_subjects_and_evidence(&tool.spec, &specs))
                .map_err(|problem| Error::config(format!("the tool `{name}` {problem}")))?;
        }
        let traces = tools.values().any(|tool| !tool.spec.trust.is_undeclared());
        Ok(Self { tools, open: false, traces })
    }

    /// Whether provenance is tracked, which it is once any tool declares something about it.
    pub(super) fn traces(&self) -> bool {
        self.traces
    }

    /// Accepts undeclared tools if the project declares none. This is for judging calls that will not run.
    pub(crate) fn open_if_empty(self) -> Self {
        Self { open: self.open || self.tools.is_empty(), ..self }
    }

    /// Sets whether calls of undeclared tools go to the policies, instead of being refused.
    pub(crate) fn open(self, open: bool) -> Self {
        Self { open, ..self }
    }

    /// The name of each declared tool, and then `None` if other tools reach the policies too.
    pub(super) fn names(&self) -> impl Iterator<Item = Option<&str>> {
        self.tools.keys().map(|name| Some(name.as_str())).chain(self.open.then_some(None))
    }

    pub(crate) fn specs(&self) -> impl Iterator<Item = &ToolSpec> {
        self.tools.values().map(|tool| &tool.spec)
    }

    /// What each tool puts into a policy's input, and its business key.
    pub(crate) fn shapes(&self) -> BTreeMap<String, ToolShape> {
        let returns = |lookup: &Lookup| self.tools.get(&lookup.tool)?.spec.returns.clone();
        let shape = |tool: &Declared| ToolShape {
            parameters: tool.spec.parameters.clone(),
            facts: tool
                .parsers
                .iter()
                .map(|(argument, parser)| (argument.clone(), parser.schema()))
                .collect(),
            key: tool.spec.key.clone(),
            no_effect: tool.spec.no_effect.clone(),
            lookups: tool.spec.lookups.iter().map(|(name, lookup)| (name.clone(), returns(lookup))).collect(),
        };
        self.tools.iter().map(|(name, tool)| (name.clone(), shape(tool))).collect()
    }

    /// The sorted names of all tools' look-ups.
    pub(crate) fn all_lookup_names(&self) -> Vec<&str> {
        let names: BTreeSet<_> = self.tools.keys().flat_map(|tool| self.lookup_names(tool)).collect();
        names.into_iter().collect()
    }

    /// The names of the look-ups of the tool called `name`.
    pub(crate) fn lookup_names(&self, name: &str) -> Vec<&str> {
        self.tools.get(name).iter().flat_map(|tool| tool.spec.lookups.keys()).map(String::as_str).collect()
    }

    /// The arguments that form the business key of the tool called `name`.
    pub(crate) fn key_names(&self, name: &str) -> &[String] {
        self.tools.get(name).map_or(&[], |tool| &tool.spec.key)
    }

    pub(super) fn find(&self, name: &str) -> Result<Arc<Declared>, Box<Finding>> {
        let undeclared =
            || Declared::new(ToolSpec { name: name.into(), ..ToolSpec::default() }).ok().map(Arc::new);
        self.tools.get(name).cloned().or_else(|| self.open.then(undeclared).flatten()).ok_or_else(|| {
            let hint = did_you_mean(name, self.tools.keys().map(String::as_str));
            Box::new(Finding::refusal("unknown_tool", format!("unknown tool {}{hint}", clipped(name, 80))))
        })
    }
}

impl Declared {
    /// Stands in for a tool of which only the name is known.
    pub(super) fn unknown(name: &str) -> Self {
        let spec = ToolSpec { name: clipped(name, 128), ..ToolSpec::default() };
        Self { spec, definition: String::new(), schema: None, returns: None, parsers: Vec::new() }
    }

    fn new(spec: ToolSpec) -> Result<Self, String> {
        let allowed = |character: char| character.is_ascii_alphanumeric() || "_-./".contains(character);
        // A tool may put its own name into a path.
        let leaves_a_folder =
            spec.name.contains('/') && spec.name.split('/').any(|part| matches!(part, "" | "." | ".."));
        if !(1..=128).contains(&spec.name.len()) || !spec.name.chars().all(allowed) || leaves_a_folder {
            return Err(
                "needs a name of up to 128 letters, digits, `_`, `-` and `.`, with any `/` between words"
                    .into(),
            );
        }
        let schema = spec.parameters.as_ref().map(Schema::new).transpose().map_err(|error| {
            format!("has an invalid JSON Schema: {error} (at `{}`)", error.instance_path())
        })?;
        let returns = spec.returns.as_ref().map(Schema::new).transpose().map_err(|error| {
            format!("has an invalid JSON Schema in `returns`: {error} (at `{}`)", error.instance_path())
        })?;
        if let Some(known) = spec.parameters.as_ref().and_then(|schema| schema.get("properties")?.as_object())
            && let Some(name) =
                spec.key.iter().chain(spec.facts.keys()).find(|name| !known.contains_key(*name))
        {
            let hint = did_you_mean(name, known.keys().map(String::as_str));
            return Err(format!("names `{name}` in its `key` or `facts`, but has no such parameter{hint}"));
        }
        check_trust(&spec)?;
        check_no_effect(&spec)?;
        let parser = |(argument, name): (&String, &String)| Ok((argument.clone(), name.parse()?));
        let parsers = spec.facts.iter().map(parser).collect::<Result<_, String>>();
        let parsers = parsers.map_err(|problem| format!("asks for facts that cannot be had: {problem}"))?;
        let definition = blake3::hash(json::canonical(&json::of(&spec)).as_bytes()).to_hex().to_string();
        Ok(Self { spec, definition, schema, returns, parsers })
    }

    pub(super) fn parse(&self, arguments: &str) -> Result<Value, Box<Finding>> {
        let args = parse_arguments(arguments).map_err(|problem| self.invalid(&problem))?;
        self.validate(&args)?;
        Ok(args)
    }

    pub(super) fn validate(&self, args: &Value) -> Result<(), Box<Finding>> {
        if !args.is_object() {
            return Err(self.invalid(&format!("they must be an object, not {}", json::type_name(args))));
        }
        if let Some(schema) = &self.schema {
            schema.check(args, "the arguments").map_err(|rejection| self.invalid(&explain(rejection)))?;
        }
        let is_missing = |name: &&String| args.get(name).is_none_or(|value| value.is_null() || value == "");
        match self.spec.key.iter().find(is_missing) {
            Some(name) => {
                Err(self.invalid(&format!("`{name}` is required, because it is part of the business key")))
            }
            None => Ok(()),
        }
    }

    /// Why `result` does not fit the tool's `returns`, if it does not.
    pub(super) fn check_result(&self, result: &Value) -> Result<(), String> {
        let (Some(schema), Some(written)) = (&self.returns, &self.spec.returns) else {
            // Many systems return null for "not found", and no rule could read a field of null.
            return match result {
                Value::Null => Err("its result is null; if it may be, say so in the tool's `returns`".into()),
                _ => Ok(()),
            };
        };
        // In JSON Schema, a value that is not an object passes `properties`. But the rules were checked on
        // the assumption that the result is an object.
        if written.get("properties").is_some() && written.get("type").is_none() && !result.is_object() {
            return Err(format!(
                "its result is {}, and `returns` describes an object",
                json::type_name(result)
            ));
        }
        schema.check(result, "the result").map_err(|rejection| match rejection {
            Rejection::Mismatches(mut mismatches) => {
                mismatches.sort();
                format!("its result does not fit `returns`: {}", mismatches.join(", and "))
            }
            Rejection::Undecided(cause) => format!("checking its result against `returns` {cause}"),
        })
    }

    fn invalid(&self, problem: &str) -> Box<Finding> {
        Box::new(Finding::refusal(
            "arguments",
            format!("invalid arguments for {}: {problem}", self.spec.name),
        ))
    }

    /// The part of a policy's input that describes a call of this tool.
    pub(super) fn describe(&self, args: &Value, workspace: &Workspace, folder: Option<&Path>) -> Value {
        let facts = self.parsers.iter().map(|(argument, parser)| {
            (argument.clone(), parser.facts(args.get(argument), workspace, folder))
        });
        json!({"tool": {"name": self.spec.name, "effect": self.spec.effect}, "args": args, "facts": facts.collect::<Value>()})
    }

    /// The canonical text of those of `args` that have an effect, which an approval is bound to.
    pub(super) fn effective(&self, args: &Value) -> String {
        json::canonical_without(args, &self.spec.no_effect)
    }

    /// The business key's values, with `7` and `"7"` taken as the same.
    pub(super) fn key_of(&self, args: &Value) -> Option<String> {
        business_key(&self.spec.key, args)
    }
}

fn explain(rejection: Rejection) -> String {
    match rejection {
        Rejection::Mismatches(mismatches) if mismatches.is_empty() => {
            "they do not match the tool's schema, and are too large or too deeply nested to say where; \
             compare them with the schema, or send a smaller part to see the mismatch"
                .into()
        }
        Rejection::Mismatches(mut mismatches) => {
            mismatches.sort();
            mismatches.join(", and ")
        }
        Rejection::Undecided(cause) => format!(
            "checking them against the tool's schema {cause}; send shorter or less deeply nested \
             arguments, or simplify the schema"
        ),
    }
}

/// Checks that no argument in `key`, `facts` or `sensitive` is also in `no_effect`, because approvals must
/// stay bound to those arguments.
fn check_no_effect(spec: &ToolSpec) -> Result<(), String> {
    let sensitive = spec.trust.sensitive.keys().filter_map(|path| path.split('.').next());
    let mut significant = spec.key.iter().chain(spec.facts.keys()).map(String::as_str).chain(sensitive);
    significant.find(|name| spec.no_effect.iter().any(|listed| listed == name)).map_or(Ok(()), |name| {
        Err(format!(
            "lists `{name}` in `no_effect`, and also in `key`, `facts` or `sensitive`; remove one of them"
        ))
    })
}

/// Checks the paths in a tool's provenance declarations. A misspelt sensitive argument would go unguarded.
fn check_trust(spec: &ToolSpec) -> Result<(), String> {
    let Trust { trusted, trusted_lists, author, sensitive, .. } = &spec.trust;
    let is_malformed = |path: &&String| path.contains('[') || path.split('.').any(str::is_empty);
    if let Some(path) =
        trusted.iter().chain(trusted_lists).chain(author).chain(sensitive.keys()).find(is_malformed)
    {
        return Err(format!(
            "has the malformed path `{path}`; write keys and `*` with dots between, like `*.email`"
        ));
    }
    let Some(known) = spec.parameters.as_ref().and_then(|schema| schema.get("properties")?.as_object())
    else {
        return Ok(());
    };
    let mut names = sensitive.keys().filter_map(|path| path.split('.').next());
    names.find(|name| *name != "*" && !known.contains_key(*name)).map_or(Ok(()), |name| {
        let hint = did_you_mean(name, known.keys().map(String::as_str));
        Err(format!("names `{name}` as `sensitive`, but has no such parameter{hint}"))
    })
}

/// The arguments as JSON, or what is wrong with them.
pub(super) fn parse_arguments(arguments: &str) -> Result<Value, String> {
    match arguments.trim() {
        "" => Ok(json!({})),
        text if text.len() > ARGUMENT_BYTES => Err(format!("they are larger than {ARGUMENT_BYTES} bytes")),
        text => json::parse(text)
            .map_err(|error| format!("they are not valid JSON: {}", clipped(&error.to_string(), 200))),
    }
}
