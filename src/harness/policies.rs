//! Reading a folder of policies: Rego, and the JSON and YAML that it sees under `data`.

use std::path::Path;

use serde_json::{Map, Value};

use super::files::{files_under, read_document, read_text};
use crate::contract::{Error, Result};
use crate::policy::{Bundle, Source};

/// What a file in a policy folder is, by its name.
#[derive(PartialEq)]
pub(crate) enum Role {
    Rego,
    Data,
    /// Calls and their expected verdicts, for `policy test`.
    Scenario,
    Other,
}

impl Role {
    pub(crate) fn of(file: &Path) -> Self {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("rego") => Self::Rego,
            Some("json" | "yaml" | "yml") if stem.ends_with("_test") => Self::Scenario,
            Some("json" | "yaml" | "yml") if !stem.ends_with(".schema") => Self::Data,
            _ => Self::Other,
        }
    }
}

/// Adds what is at or below `path` to `bundle`. Rules are named by their file's path from `base`.
pub(crate) fn load(base: &Path, path: &Path, bundle: &mut Bundle) -> Result<()> {
    for file in files_under(path, 0)? {
        let name = file.strip_prefix(base).unwrap_or(&file).display().to_string();
        match Role::of(&file) {
            Role::Data => bundle.data.change(|data| {
                add_data(&file, file.parent().filter(|_| file == path).unwrap_or(path), data)
            })?,
            Role::Scenario => {}
            Role::Other if file != path => {}
            Role::Rego | Role::Other => {
                let source = Source::new(name, &read_text(&file)?);
                match bundle.sources.iter().find(|other| other.path == source.path) {
                    None => bundle.sources.push(source),
                    Some(same) if *same == source => {}
                    Some(_) => {
                        return Err(Error::config(format!(
                            "two different policy files are called {}; rename one",
                            source.path
                        )));
                    }
                }
            }
        }
    }
    Ok(())
}

/// `limits/eu.yaml` becomes `data.limits.eu`, and `limits/data.yaml` becomes `data.limits`.
fn add_data(file: &Path, folder: &Path, data: &mut Map<String, Value>) -> Result<()> {
    let place = file.strip_prefix(folder).unwrap_or(file).with_extension("");
    let mut path: Vec<_> = place.iter().map(|part| part.to_string_lossy().into_owned()).collect();
    path.pop_if(|name| name == "data");
    let nested = path
        .into_iter()
        .rev()
        .fold(read_document(file)?, |value, name| Value::Object(Map::from_iter([(name, value)])));
    let problem = match nested {
        Value::Object(fields) => merge(data, fields)
            .err()
            .map(|taken| format!("another data file defines `data.{taken}` too; keep it in one")),
        _ => Some(
            "a file called `data` must hold an object; rename it, and it loads under its own name".into(),
        ),
    };
    problem.map_or(Ok(()), |problem| Err(Error::config(format!("{}: {problem}", file.display()))))
}

/// The error is the path at which the two disagree.
pub(super) fn merge(into: &mut Map<String, Value>, from: Map<String, Value>) -> Result<(), String> {
    for (name, value) in from {
        match (into.get_mut(&name), value) {
            (None, value) => drop(into.insert(name, value)),
            (Some(Value::Object(own)), Value::Object(theirs)) => {
                merge(own, theirs).map_err(|below| format!("{name}.{below}"))?
            }
            (Some(own), value) if *own == value => {}
            (Some(_), _) => return Err(name),
        }
    }
    Ok(())
}
