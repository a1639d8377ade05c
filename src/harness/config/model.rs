//! `[model]`.

use std::sync::Arc;

use super::Project;
use super::schema::{ModelSection, Provider};
use crate::contract::{Error, Result};
use crate::harness::{HarnessBuilder, files};
use crate::model::{Anthropic, Echo, Model, ModelOptions, OpenAi, Script};

impl Project {
    /// A model that cannot be made, say for want of its key, is an error only for `run` and `resume`.
    pub(super) fn add_model(&self, mut builder: HarnessBuilder) -> HarnessBuilder {
        if let Some(section) = &self.config.model {
            builder.conduct.options = section.options();
            builder.model = self.model(section).map_err(|error| self.mistake("model", error));
        }
        builder
    }

    /// Known even when the model itself cannot be made.
    pub(crate) fn model_name(&self) -> Option<&str> {
        self.config.model.as_ref()?.name.as_deref()
    }

    pub(super) fn model(&self, section: &ModelSection) -> Result<Arc<dyn Model>> {
        if section.temperature.is_some_and(|temperature| !(0.0..f64::INFINITY).contains(&temperature)) {
            return Err(Error::config("`temperature` must be a number, 0 or more"));
        }
        let name =
            || section.name.clone().ok_or_else(|| Error::config("this provider needs the model's `name`"));
        Ok(match section.provider {
            Provider::Echo => Arc::new(Echo::new()),
            Provider::Script => {
                let file = section
                    .script
                    .as_ref()
                    .ok_or_else(|| Error::config("this provider needs a `script` file"))?;
                let script = Script::from_json(&files::read_text(&self.folder.join(file))?);
                Arc::new(script.map_err(|error| error.about(file.display()))?)
            }
            Provider::OpenAi => {
                let model = section.base_url.iter().fold(OpenAi::new(name()?), OpenAi::base_url);
                let model = api_key(section)?.into_iter().fold(model, OpenAi::api_key);
                Arc::new(section.retries.into_iter().fold(model, OpenAi::retries))
            }
            Provider::Anthropic => {
                let model = section.base_url.iter().fold(Anthropic::new(name()?), Anthropic::base_url);
                let model = api_key(section)?.into_iter().fold(model, Anthropic::api_key);
                Arc::new(section.retries.into_iter().fold(model, Anthropic::retries))
            }
        })
    }
}

impl ModelSection {
    pub(super) fn options(&self) -> ModelOptions {
        let Self { temperature, thinking, max_output_tokens, .. } = *self;
        ModelOptions { temperature, thinking, max_output_tokens: max_output_tokens.map(Into::into) }
    }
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
        // Some providers' keys are valid names too, but they are not in capitals.
        let variable =
            if variable.contains(char::is_lowercase) { "that `api_key_env` names" } else { variable };
        Error::config(format!(
            "the environment variable {variable} is not set; set it, or remove `api_key_env` for a server that needs no key"
        ))
    };
    key.map(Some).ok_or_else(unset)
}
