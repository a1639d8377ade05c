//! The Rego controls that ship inside the binary. Each is a folder of `policies/controls`, whose
//! rules read their settings from `data.controls.<name>`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::files::{files_under, parse_yaml, read_text};
use super::policies::{Role, merge};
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

/// A control that a project has asked for.
#[derive(Clone)]
pub(crate) struct Control {
    pub name: String,
    pub settings: Value,
    /// A folder that stands in for the shipped one.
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
            } else if Role::of(Path::new(&file)) == Role::Rego {
                bundle.sources.push(source);
            }
        }
        let given =
            self.settings.as_object().ok_or_else(|| problem("takes its settings as an object".into()))?;
        for (key, value) in given {
            let hint = did_you_mean(key, settings.keys().map(String::as_str));
            let usual =
                settings.get_mut(key).ok_or_else(|| problem(format!("has no setting `{key}`{hint}")))?;
            let (wanted, found) = (json::type_name(usual), json::type_name(value));
            if wanted != found {
                return Err(problem(format!("takes {wanted} for `{key}`, not {found}")));
            }
            usual.clone_from(value);
        }
        // A file that is named after a switch is mounted only when that is on.
        for (switch, _) in settings.iter().filter(|(_, value)| **value == false) {
            bundle.sources.retain(|source| source.path != format!("controls/{name}/{switch}.rego"));
        }
        merge(&mut bundle.data, Map::from_iter([("controls".into(), json!({name: settings}))]))
            .map_err(|taken| problem(format!("needs `data.{taken}`, which is defined already")))
    }

    /// The tools in its setting `tools`, where a misspelling would leave a tool unguarded.
    pub(super) fn tools(&self) -> impl Iterator<Item = &str> {
        self.settings.get("tools").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// Each file's name and text.
    fn files(&self) -> Result<Vec<(String, String)>> {
        if let Some(folder) = &self.from {
            let read = |file: PathBuf| {
                Ok((file.strip_prefix(folder).unwrap_or(&file).display().to_string(), read_text(&file)?))
            };
            return files_under(folder, 0)?
                .into_iter()
                .filter(|file| Role::of(file) != Role::Other)
                .map(read)
                .collect();
        }
        let names = || SHIPPED.iter().map(|(name, _)| *name);
        let (_, files) = SHIPPED.iter().find(|(name, _)| *name == self.name).ok_or_else(|| {
            let (known, hint) = (names().collect::<Vec<_>>().join(", "), did_you_mean(&self.name, names()));
            Error::config(format!("`{}` is not a control ({known}){hint}", self.name))
        })?;
        Ok(files.iter().map(|(file, text)| ((*file).into(), (*text).into())).collect())
    }
}
