//! Ids and names in requests, whose length is checked as they are parsed.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::contract::limits::NAME_BYTES;

/// An id or a name of the client's choosing.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match (1..=NAME_BYTES).contains(&name.len()) {
            true => Ok(Self(name)),
            false => Err(format!("a name or an id must have 1 to {NAME_BYTES} bytes")),
        }
    }
}
