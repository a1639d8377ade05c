//! Prompt templates: `prompts/NAME.md`, used as `/NAME arguments`. They are text, and grant nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::config::Project;
use super::markdown::{Document, is_name, read_within};
use crate::contract::limits::{INSTRUCTION_FILES, TASK_BYTES};
use crate::contract::text::{clipped, counted, nearest};
use crate::contract::{Error, Result};

const DESCRIPTION_CHARS: usize = 100;

#[derive(Debug, Clone, Default)]
pub(crate) struct PromptTemplates(BTreeMap<String, Template>);

#[derive(Debug, Clone)]
struct Template {
    description: String,
    body: String,
}

impl Project {
    pub(crate) fn prompt_templates(&self) -> Result<PromptTemplates> {
        self.prompts_folder().map_or_else(|| Ok(PromptTemplates::default()), |at| PromptTemplates::read(&at))
    }
}

impl PromptTemplates {
    fn read(folder: &Path) -> Result<Self> {
        let problem = |cause: &dyn std::fmt::Display| {
            Error::config(format!("cannot read the prompt templates in {}: {cause}", folder.display()))
        };
        let mut templates = BTreeMap::new();
        for entry in fs::read_dir(folder).map_err(|error| problem(&error))? {
            let file = entry.map_err(|error| problem(&error))?.path();
            let name = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".md"));
            let Some(name) = name.filter(|name| is_name(name)) else { continue };
            if templates.len() == INSTRUCTION_FILES {
                return Err(problem(&format!("there are more than {INSTRUCTION_FILES}; remove some")));
            }
            let text = read_within(folder, &file)?;
            let document = Document::parse(&file, &text)?;
            let Some(first) = document.body.lines().next() else {
                return Err(Error::config(format!(
                    "{} has no text; write some, or remove it",
                    file.display()
                )));
            };
            let description = document.field("description")?;
            let description = description.as_deref().unwrap_or(first.trim_start_matches(['#', ' ']));
            let description = clipped(description, DESCRIPTION_CHARS);
            templates.insert(name.into(), Template { description, body: document.body.into() });
        }
        Ok(Self(templates))
    }

    /// Each name and description, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, template)| (name.as_str(), template.description.as_str()))
    }

    /// Like [`Self::expand`], but returns other text unchanged. A name that looks like a misspelt template is
    /// an error.
    pub(crate) fn expand_task(&self, task: String) -> Result<String> {
        let word = task.split_whitespace().next().and_then(|word| word.strip_prefix('/'));
        let meant = word
            .filter(|word| is_name(word))
            .and_then(|word| nearest(word, self.iter().map(|(name, _)| name)));
        match (self.expand(&task)?, meant) {
            (None, Some(name)) => {
                Err(Error::usage(format!("there is no such template; did you mean `/{name}`?")))
            }
            (expanded, _) => Ok(expanded.unwrap_or(task)),
        }
    }

    /// `None` unless `line` is `/name …` of a known template.
    pub(crate) fn expand(&self, line: &str) -> Result<Option<String>> {
        let Some(call) = line.trim().strip_prefix('/') else { return Ok(None) };
        let (name, arguments) = call.split_once(char::is_whitespace).unwrap_or((call, ""));
        let filled = self.0.get(name).map(|template| fill(&template.body, arguments.trim()));
        filled.transpose().map_err(|problem| Error::usage(format!("/{name} {problem}")))
    }
}

/// Substitutes the arguments in one pass, so that a `$1` inside an argument is not expanded.
fn fill(body: &str, arguments: &str) -> Result<String, String> {
    let words = words(arguments);
    let mut text = String::new();
    let mut rest = body;
    let mut used = 0;
    while let Some((before, after)) = rest.split_once('$') {
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        let position = after.get(..digits).and_then(|number| number.parse().ok()).filter(|_| digits == 1);
        let (value, length) = match position {
            Some(position @ 1..) => {
                used = used.max(position);
                (words.get(position - 1).copied().unwrap_or_default(), 1)
            }
            _ if after.starts_with("ARGUMENTS") => (arguments, "ARGUMENTS".len()),
            _ => ("$", usize::from(after.starts_with('$'))),
        };
        text.extend([before, value]);
        rest = after.get(length..).unwrap_or_default();
        if text.len() > TASK_BYTES {
            return Err(format!("would be longer than {TASK_BYTES} bytes; give it less"));
        }
    }
    text += rest;
    if words.len() < used {
        return Err(format!("needs {}, and was given {}", counted(used, "argument"), words.len()));
    }
    // Arguments that the template does not use are appended, so that nothing the user typed is lost.
    if words.len() > used && !body.replace("$$", "").contains("$ARGUMENTS") {
        text.extend([
            "\n\n",
            &if used == 0 { arguments.into() } else { words.get(used..).unwrap_or_default().join(" ") },
        ]);
    }
    Ok(text)
}

/// Split at spaces. Quotes group only around a whole word, so that prose such as `don't` needs no escape.
fn words(mut rest: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while !rest.is_empty() {
        let quoted = ['"', '\''].into_iter().find_map(|quote| rest.strip_prefix(quote)?.split_once(quote));
        let quoted = quoted.filter(|(_, after)| after.chars().next().is_none_or(char::is_whitespace));
        let (word, after) = quoted.or_else(|| rest.split_once(char::is_whitespace)).unwrap_or((rest, ""));
        words.push(word);
        rest = after.trim_start();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_filled_in_once_and_never_dropped() {
        for (body, arguments, expected) in [
            ("$2 then $1", r#""a $2" don't"#, "don't then a $2"),
            ("All: $ARGUMENTS.", "a  'b'", "All: a  'b'."),
            ("$100, $$1, $0, $HOME and $", "", "$100, $1, $0, $HOME and $"),
            ("Review.", "the \"new\" parser", "Review.\n\nthe \"new\" parser"),
            ("Fix $1.", "a b c", "Fix a.\n\nb c"),
        ] {
            assert_eq!(fill(body, arguments).unwrap(), expected);
        }
        assert_eq!(fill("$2", "a").unwrap_err(), "needs 2 arguments, and was given 1");
    }
}
