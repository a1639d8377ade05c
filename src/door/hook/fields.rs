//! The members of a JSON object, in order and as they were written.

use std::collections::HashSet;
use std::fmt;

use serde::Deserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Default)]
pub(super) struct Fields(pub Vec<(String, Box<RawValue>)>);

impl Fields {
    /// Parses a JSON object. After an error, `self` holds the members that preceded the error.
    pub(super) fn read(&mut self, json: &[u8]) -> Result<(), serde_json::Error> {
        let mut parser =
            serde_json::Deserializer::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json));
        // `deserialize_map` would quote a lone string in its error.
        parser.deserialize_any(self)?;
        parser.end()
    }

    /// A member as JSON text.
    pub(super) fn raw(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.get())
    }
}

impl<'de> Visitor<'de> for &mut Fields {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        Err(E::custom("expected an object, not a string"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let mut seen = HashSet::new();
        while let Some(name) = access.next_key::<String>()? {
            if !seen.insert(name.clone()) {
                return Err(A::Error::custom("duplicate key"));
            }
            self.0.push((name, access.next_value()?));
        }
        Ok(())
    }
}
