//! Reading a folder of policies: Rego, and the JSON and YAML that it sees under `data`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::files::{files_under, read_document, read_text};
use crate::contract::limits::POLICY_FOLDER_BYTES;
use crate::contract::{Error, Result};
use crate::policy::{Bundle, Source};

/// The kind of a file in a policy folder, which follows from its name.
#[derive(PartialEq)]
pub(crate) enum FileKind {
    Rego,
    Data,
    /// Calls and their expected verdicts, for `policy test`.
    Scenario,
    Other,
}

impl FileKind {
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
    let files = files_under(path, 0)?;
    check_total_size(path, &files)?;
    for file in files {
        let name = file.strip_prefix(base).unwrap_or(&file).display().to_string();
        match FileKind::of(&file) {
            FileKind::Data => bundle.data.change(|data| {
                add_data(&file, file.parent().filter(|_| file == path).unwrap_or(path), data)
            })?,
            FileKind::Scenario => {}
            FileKind::Other if file != path => {}
            FileKind::Rego | FileKind::Other => {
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

fn check_total_size(path: &Path, files: &[PathBuf]) -> Result<()> {
    let loaded = files.iter().filter(|file| matches!(FileKind::of(file), FileKind::Rego | FileKind::Data));
    let bytes =
        loaded.filter_map(|file| file.metadata().ok()).fold(0, |sum, file| file.len().saturating_add(sum));
    if bytes <= POLICY_FOLDER_BYTES as u64 {
        return Ok(());
    }
    Err(Error::config(format!(
        "the policies and data in {} come to more than {POLICY_FOLDER_BYTES} bytes; \
         keep large data in a database, and read it with a look-up",
        path.display()
    )))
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

/// Merges `from` into `into` recursively. On a conflict, returns the dotted path of the conflicting value.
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

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;
    use crate::contract::limits::FILE_BYTES;

    #[test]
    fn files_that_are_too_large_together_are_refused_before_any_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let load_with_files = |extension| {
            for number in 0..=POLICY_FOLDER_BYTES / FILE_BYTES {
                let file = File::create(folder.path().join(format!("{number}.{extension}"))).unwrap();
                file.set_len(FILE_BYTES as u64).unwrap();
            }
            load(folder.path(), folder.path(), &mut Bundle::default())
        };
        load_with_files("pdf").unwrap();
        let error = load_with_files("json").unwrap_err().to_string();
        assert!(error.contains("come to more than 268435456 bytes"), "{error}");
    }
}
