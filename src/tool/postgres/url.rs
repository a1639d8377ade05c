//! A URL whose secrets are filled in at each call.

use crate::contract::{Error, Result, ToolError};
use crate::store::Endpoint;
use crate::tool::secrets::{CREDENTIAL_VARIABLE, Secrets};

const SCHEMES: [&str; 2] = ["postgres://", "postgresql://"];

#[derive(Clone)]
pub(super) struct UrlTemplate(String);

impl UrlTemplate {
    pub(super) fn new(template: String) -> Result<Self> {
        let template = Self(template);
        let is_a_name = |name: &str| {
            !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        };
        // The error does not quote the name, in case the secret itself was given by mistake.
        if !Secrets::variables(&template.0).all(is_a_name) {
            return Err(Error::config("a variable for its URL must have a name like DATABASE_URL"));
        }
        if !template.is_one_variable() {
            check_scheme(&template.0)?;
        }
        if !template.0.contains("${") {
            Endpoint::check(&template.0)?;
        }
        Ok(template)
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn has_credential(&self) -> bool {
        self.0.contains(&format!("${{{CREDENTIAL_VARIABLE}}}"))
    }

    pub(super) fn expand(&self, secrets: &mut Secrets) -> Result<String, ToolError> {
        let url = match self.is_one_variable() {
            true => secrets.expand_with(&self.0, |url| url.trim().into())?,
            false => secrets.expand_with(&self.0, escaped)?,
        };
        check_scheme(&url).map_err(ToolError::never_sent)?;
        Ok(url)
    }

    fn is_one_variable(&self) -> bool {
        let inside = self.0.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        inside.is_some_and(|name| !name.contains('}'))
    }
}

/// Percent-encodes a value, so that an `@` in a password does not start the host. A `:` is kept, for
/// `user:password` and `host:port`.
fn escaped(part: &str) -> String {
    let encoded: String = url::form_urlencoded::byte_serialize(part.as_bytes()).collect();
    encoded.replace('+', "%20").replace("%3A", ":")
}

fn check_scheme(url: &str) -> Result<()> {
    match SCHEMES.iter().any(|scheme| url.starts_with(scheme)) {
        true => Ok(()),
        false => Err(Error::config("its URL must start with postgres://")),
    }
}
