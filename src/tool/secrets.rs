//! Secrets, which are read from the environment when a call runs, and masked in its output.

use super::Outcome;
use crate::contract::{ToolError, ToolResult};

/// The variable in which a program gets its call's credential. Headers and URLs refer to it by this name too.
pub(super) const CREDENTIAL_VARIABLE: &str = "SEAMGATE_CREDENTIAL";

#[derive(Default)]
pub(crate) struct Secrets {
    values: Vec<String>,
    /// The value of `SEAMGATE_CREDENTIAL`. It is never read from this process's environment.
    credential: Option<String>,
}

impl Secrets {
    pub(super) fn with_credential(credential: Option<&str>) -> Self {
        Self { credential: credential.map(String::from), ..Self::default() }
    }

    pub(crate) fn read(&mut self, variable: &str) -> Result<String, ToolError> {
        let value = match variable {
            CREDENTIAL_VARIABLE => self.credential.clone(),
            _ => std::env::var(variable).ok().filter(|value| !value.is_empty()),
        };
        let value = value.ok_or_else(|| {
            ToolError::did_not_happen(format!("the environment variable {variable} is not set"))
        })?;
        self.mask(&value);
        Ok(value)
    }

    pub(super) fn mask(&mut self, value: &str) {
        let quoted = serde_json::Value::from(value.trim()).to_string();
        let in_json = quoted.get(1..quoted.len() - 1).unwrap_or_default();
        let in_url: String = url::form_urlencoded::byte_serialize(value.trim().as_bytes()).collect();
        for encoding in [value.trim().into(), in_json.into(), in_json.replace('/', "\\/"), in_url] {
            if !encoding.is_empty() && !self.values.contains(&encoding) {
                self.values.push(encoding);
            }
        }
        // Mask the longest first. Masking a secret that is part of another would leave the rest of that one
        // visible.
        self.values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    }

    /// `template` with each `${NAME}` replaced by that variable.
    pub(crate) fn expand(&mut self, template: &str) -> Result<String, ToolError> {
        self.expand_with(template, str::to_owned)
    }

    /// Like [`expand`](Self::expand), but passes each value through `encode`.
    pub(super) fn expand_with(
        &mut self,
        template: &str,
        encode: fn(&str) -> String,
    ) -> Result<String, ToolError> {
        let mut expanded = String::new();
        let mut rest = template;
        while let Some((before, (name, after))) =
            rest.split_once("${").and_then(|(before, open)| Some((before, open.split_once('}')?)))
        {
            expanded.push_str(before);
            expanded.push_str(&encode(&self.read(name)?));
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// The environment variables that [`expand`](Self::expand) would read for `template`.
    pub(crate) fn variables(template: &str) -> impl Iterator<Item = &str> {
        let names = template.split("${").skip(1).filter_map(|open| Some(open.split_once('}')?.0));
        names.filter(|name| *name != CREDENTIAL_VARIABLE)
    }

    pub(super) fn scrub_text(&self, text: String) -> String {
        self.values.iter().fold(text, |text, value| text.replace(value, "[masked]"))
    }

    pub(super) fn scrub(&self, outcome: Outcome) -> Outcome {
        let scrub = |text| self.scrub_text(text);
        match outcome {
            Ok(result) if self.values.is_empty() => Ok(result),
            Ok(result) => Ok(ToolResult { is_error: result.is_error, ..ToolResult::new(scrub(result.text)) }),
            Err(error) => Err(ToolError { message: scrub(error.message), ..error }),
        }
    }
}
