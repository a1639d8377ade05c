//! `[model]`.

use std::sync::Arc;

use super::Project;
use super::schema::{ModelSection, Provider};
use crate::contract::{Error, Result};
use crate::harness::{HarnessBuilder, files};
use crate::model::{Anthropic, Echo, Model, ModelOptions, OpenAi, OpenAiResponses, Script};
use crate::tool::Secrets;

impl Project {
    /// If the model cannot be created, for example because its key is missing, only `run` and `resume` fail.
    pub(super) fn add_model(&self, mut builder: HarnessBuilder) -> HarnessBuilder {
        if let Some(section) = &self.config.model {
            builder.conduct.options = section.options();
            builder.model = self.model(section, None).map_err(|error| self.error_at("model", error));
            let project = self.clone();
            builder.models = Some(Arc::new(move |name| {
                let section =
                    project.config.model.as_ref().ok_or_else(|| Error::config("there is no `[model]`"))?;
                project.model(section, Some(name)).map_err(|error| project.error_at("model", error))
            }));
        }
        builder
    }

    #[cfg(feature = "server")]
    pub(crate) fn has_model(&self) -> bool {
        self.config.model.is_some()
    }

    /// The configured model's name, which is known even if the model cannot be created.
    pub(crate) fn model_name(&self) -> Option<&str> {
        self.config.model.as_ref()?.name.as_deref()
    }

    /// `other_name` takes the place of the section's `name`.
    pub(super) fn model(&self, section: &ModelSection, other_name: Option<&str>) -> Result<Arc<dyn Model>> {
        if section.temperature.is_some_and(|temperature| !(0.0..f64::INFINITY).contains(&temperature)) {
            return Err(Error::config("`temperature` must be a number, 0 or more"));
        }
        let name = || {
            other_name
                .or(section.name.as_deref())
                .ok_or_else(|| Error::config("this provider needs the model's `name`"))
        };
        macro_rules! remote {
            ($provider:ident) => {{
                let model = section.base_url.iter().fold($provider::new(name()?), $provider::base_url);
                let model = api_key(section)?.into_iter().fold(model, $provider::api_key);
                let model = headers(section)?
                    .into_iter()
                    .fold(model, |model, (name, value)| model.header(name, value));
                let model =
                    section.read_timeout.into_iter().map(Into::into).fold(model, $provider::read_timeout);
                Arc::new(section.retries.into_iter().fold(model, $provider::retries))
            }};
        }
        Ok(match section.provider {
            Provider::Echo | Provider::Script if other_name.is_some() => {
                return Err(Error::config(
                    "this provider has no other models; choose one such as `openai` or `anthropic`",
                ));
            }
            Provider::Echo => Arc::new(Echo::new()),
            Provider::Script => {
                let file = section
                    .script
                    .as_ref()
                    .ok_or_else(|| Error::config("this provider needs a `script` file"))?;
                let script = Script::from_json(&files::read_text(&self.folder.join(file))?);
                Arc::new(script.map_err(|error| error.about(file.display()))?)
            }
            Provider::OpenAi => remote!(OpenAi),
            Provider::OpenAiResponses => remote!(OpenAiResponses),
            Provider::Anthropic => remote!(Anthropic),
        })
    }
}

impl ModelSection {
    pub(super) fn options(&self) -> ModelOptions {
        let Self { temperature, thinking, max_output_tokens, .. } = *self;
        ModelOptions { temperature, thinking, max_output_tokens: max_output_tokens.map(Into::into) }
    }
}

fn headers(section: &ModelSection) -> Result<Vec<(&String, String)>> {
    let expand = |(name, value): (_, &String)| match Secrets::default().expand(value) {
        Ok(value) => Ok((name, value)),
        Err(error) => Err(Error::config(format!("{}, which the header `{name}` needs", error.message))),
    };
    section.headers.iter().map(expand).collect()
}

fn api_key(section: &ModelSection) -> Result<Option<String>> {
    let Some(variable) = &section.api_key_env else { return Ok(None) };
    if !variable.chars().all(|character| character.is_ascii_alphanumeric() || character == '_') {
        return Err(Error::config(
            "`api_key_env` must be the name of an environment variable, not the key itself",
        ));
    }
    let key = std::env::var(variable).ok().filter(|key| !key.trim().is_empty());
    let unset = || {
        // Some providers' keys look like variable names, so a name with lower-case letters is not shown in
        // case it is the key.
        let variable =
            if variable.contains(char::is_lowercase) { "that `api_key_env` names" } else { variable };
        Error::config(format!(
            "the environment variable {variable} is not set; set it, or remove `api_key_env` for a server that needs no key"
        ))
    };
    key.map(Some).ok_or_else(unset)
}
