//! The Rego controls that ship inside the binary. Each is a folder of `policies/controls`, whose
//! rules read their settings from `data.controls.<name>`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::files::{files_under, parse_yaml, read_text};
use super::policies::{FileKind, merge};
use crate::contract::text::did_you_mean;
use crate::contract::{Error, Result, json};
use crate::policy::{Bundle, Source};

/// The file that lists a control's settings, with their defaults.
const SETTINGS: &str = "settings.yaml";

type Files = &'static [(&'static str, &'static str)];

macro_rules! control {
    ($name:literal, [$($file:literal),*]) => {
        ($name, &[
            (SETTINGS, include_str!(concat!("../../policies/controls/", $name, "/settings.yaml"))),
            $(($file, include_str!(concat!("../../policies/controls/", $name, "/", $file))),)*
        ])
    };
}

const SHIPPED: &[(&str, Files)] = &[
    control!("coding", ["coding.rego"]),
    control!("injection", ["injection.rego"]),
    control!("roles", ["roles.rego"]),
    control!("sql", ["sql.rego"]),
    control!("web", ["web.rego"]),
    control!("retrieval", ["retrieval.rego", "citations.rego"]),
];

/// The controls that judge facts: the kinds that each is written for, and a declaration of one.
const JUDGED_FACTS: &[(&str, &[&str], &str)] = &[
    ("coding", &["shell", "glob", "patch"], r#"command = "shell""#),
    ("sql", &["sql:"], r#"query = "sql:postgres""#),
    ("web", &["url"], r#"link = "url""#),
];

/// A control that a project has asked for.
#[derive(Clone)]
pub(crate) struct Control {
    pub name: String,
    pub settings: Value,
    /// A folder to load instead of the shipped control.
    pub from: Option<PathBuf>,
}

impl Control {
    pub(super) fn load(&self, bundle: &mut Bundle) -> Result<()> {
        let name = &self.name;
        let problem = |problem: String| Error::config(format!("the control `{name}` {problem}"));
        let mut settings = Map::new();
        for (file, text) in self.files()? {
            let source = Source::new(format!("controls/{name}/{file}"), &text);
            if file == SETTINGS {
                settings = parse_yaml(&source.path, &text)?.as_object().cloned().unwrap_or_default();
            } else if FileKind::of(Path::new(&file)) == FileKind::Rego {
                bundle.sources.push(source);
            }
        }
        let given =
            self.settings.as_object().ok_or_else(|| problem("takes its settings as an object".into()))?;
        for (key, value) in given {
            let hint = did_you_mean(key, settings.keys().map(String::as_str));
            let usual =
                settings.get_mut(key).ok_or_else(|| problem(format!("has no setting `{key}`{hint}")))?;
            let wanted = json::type_name(usual);
            let found = json::type_name(value);
            if wanted != found {
                return Err(problem(format!("takes {wanted} for `{key}`, not {found}")));
            }
            usual.clone_from(value);
        }
        // A Rego file that is named after a boolean setting is loaded only if that setting is true.
        for (switch, _) in settings.iter().filter(|(_, value)| **value == false) {
            bundle.sources.retain(|source| source.path != format!("controls/{name}/{switch}.rego"));
        }
        bundle
            .data
            .change(|data| merge(data, Map::from_iter([("controls".into(), json!({name: settings}))])))
            .map_err(|taken| problem(format!("needs `data.{taken}`, which is defined already")))
    }

    /// The tools in its setting `tools`, where a misspelling would leave a tool unguarded.
    pub(super) fn tools(&self) -> impl Iterator<Item = &str> {
        self.settings.get("tools").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// Checks that some tool declares the kind of facts that the control judges. Otherwise the policy checker
    /// would report errors in rules that the user did not write.
    pub(super) fn check_facts<'a>(&self, declared: impl Iterator<Item = &'a String>) -> Result<()> {
        let judged = JUDGED_FACTS.iter().find(|(name, ..)| *name == self.name && self.from.is_none());
        let Some((name, kinds, example)) = judged else { return Ok(()) };
        let mut declared = declared.peekable();
        if declared.peek().is_none()
            || declared.any(|parser| kinds.iter().any(|kind| parser.starts_with(kind)))
        {
            return Ok(());
        }
        Err(Error::config(format!(
            "the control `{name}` has nothing to judge: no tool declares its kind of facts. Give a tool \
             something like `facts = {{ {example} }}`, with the name of its argument, or remove the control"
        )))
    }

    /// Each file's name and text.
    fn files(&self) -> Result<Vec<(String, String)>> {
        if let Some(folder) = &self.from {
            let read = |file: PathBuf| {
                Ok((file.strip_prefix(folder).unwrap_or(&file).display().to_string(), read_text(&file)?))
            };
            return files_under(folder, 0)?
                .into_iter()
                .filter(|file| FileKind::of(file) != FileKind::Other)
                .map(read)
                .collect();
        }
        let names = || SHIPPED.iter().map(|(name, _)| *name);
        let (_, files) = SHIPPED.iter().find(|(name, _)| *name == self.name).ok_or_else(|| {
            let known = names().collect::<Vec<_>>().join(", ");
            let hint = did_you_mean(&self.name, names());
            Error::config(format!("`{}` is not a control ({known}){hint}", self.name))
        })?;
        Ok(files.iter().map(|(file, text)| ((*file).into(), (*text).into())).collect())
    }
}
