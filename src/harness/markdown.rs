//! Markdown files that are written for the model: rules, skills and prompt templates.

use std::path::Path;

use serde_json::{Map, Value};

use super::files::{parse_yaml, read_text};
use crate::contract::limits::{FRONT_MATTER_BYTES, INSTRUCTION_BYTES};
use crate::contract::{Error, Result};

/// The text of `file`, which must be inside `folder` once links are followed. A link may lead only
/// to another Markdown file, so that a repository cannot have `.env` sent to the model.
pub(super) fn read_within(folder: &Path, file: &Path) -> Result<String> {
    let problem =
        |cause: &dyn std::fmt::Display| Error::config(format!("cannot read {}: {cause}", file.display()));
    let real = file.canonicalize().map_err(|error| problem(&error))?;
    if !real.starts_with(folder.canonicalize().map_err(|error| problem(&error))?) {
        return Err(problem(&format!("a link leads out of {}; put the file there", folder.display())));
    }
    if file.is_symlink() && !real.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md")) {
        return Err(problem(&"it is a link to a file that is not Markdown; put the text in it instead"));
    }
    let metadata = real.metadata().map_err(|error| problem(&error))?;
    if !metadata.is_file() {
        return Err(problem(&"it is not a regular file"));
    }
    if metadata.len() > INSTRUCTION_BYTES as u64 {
        return Err(problem(&format!("it is larger than {INSTRUCTION_BYTES} bytes; shorten it")));
    }
    Ok(read_text(&real)?.replace('\r', "\n"))
}

/// A Markdown document, split into its YAML front matter and its body.
pub(super) struct Document<'a> {
    file: &'a Path,
    front: Map<String, Value>,
    pub body: &'a str,
}

impl<'a> Document<'a> {
    pub(super) fn parse(file: &'a Path, text: &'a str) -> Result<Self> {
        let problem = |what: &str| Error::config(format!("{}: the front matter {what}", file.display()));
        let is_fence = |line: &str| line.trim_end() == "---";
        let text = text.trim();
        let mut lines = text.split_inclusive('\n');
        let Some(mut end) = lines.next().filter(|line| is_fence(line)).map(str::len) else {
            return Ok(Self { file, front: Map::new(), body: text });
        };
        let fence = lines.find(|line| {
            end += line.len();
            is_fence(line)
        });
        let fence = fence.ok_or_else(|| problem("never ends; close it with a line of `---`"))?;
        if end > FRONT_MATTER_BYTES {
            return Err(problem(&format!("is larger than {FRONT_MATTER_BYTES} bytes; shorten it")));
        }
        // The opening `---` is valid YAML, and keeping it makes the line numbers in errors match the file.
        let yaml = text.get(..end - fence.len()).unwrap_or_default();
        let front = match parse_yaml(&format!("the front matter of {}", file.display()), yaml)? {
            Value::Object(front) => front,
            Value::Null => Map::new(),
            _ => return Err(problem("must be lines of `key: value`")),
        };
        Ok(Self { file, front, body: text.get(end..).unwrap_or_default().trim() })
    }

    /// A field of the front matter, on one line.
    pub(super) fn field(&self, key: &str) -> Result<Option<String>> {
        match self.front.get(key) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => {
                Ok(Some(text.split_whitespace().collect::<Vec<_>>().join(" "))
                    .filter(|text| !text.is_empty()))
            }
            Some(_) => {
                Err(Error::config(format!("{}: `{key}` must be text; put it in quotes", self.file.display())))
            }
        }
    }
}

/// Whether `name` can be typed as one word, and listed in a prompt.
pub(super) fn is_name(name: &str) -> bool {
    let allowed = |character: char| character.is_alphanumeric() || "-_.".contains(character);
    (1..=64).contains(&name.chars().count()) && name.chars().all(allowed) && !name.starts_with('.')
}
