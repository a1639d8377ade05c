//! What a tool declares about trust, and what the gate then knows of where a value came from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a sensitive argument decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sensitivity {
    /// Who outside receives data or access: an address, a guest, a site to post to.
    Recipient,
    /// Which known thing is acted on: a payee, a channel, a file.
    Target,
    /// What only the user may pick: a password, a booking, what to delete.
    Choice,
    /// A URL that is fetched.
    Link,
    /// Text that people will take as the user's own words.
    Message,
    /// Other free text, which may well be copied from a document.
    Content,
}

/// How a tool writes its results. It is never guessed, since a document could imitate any of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResultFormat {
    /// A JSON object or array.
    #[default]
    Json,
    /// A YAML mapping or sequence.
    Yaml,
    /// Python's `repr` of a dict, list, tuple or dataclass.
    Python,
    /// Plain text, taken as a list of its lines.
    Text,
}

/// A tool's declarations. The default trusts nothing and guards nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Trust {
    pub format: ResultFormat,
    /// Paths of the result's fields that vouch for their values.
    pub trusted: Vec<String>,
    /// Paths of trusted fields that list several values in one string.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trusted_lists: Vec<String>,
    /// The path of the field that gives the address of whoever wrote the fields beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// Whether no outsider can put words in the result.
    pub closed: bool,
    pub private: bool,
    /// By path below the arguments.
    pub sensitive: BTreeMap<String, Sensitivity>,
}

impl Trust {
    pub(crate) fn is_undeclared(&self) -> bool {
        *self == Self::default()
    }
}

/// Where a value came from. If several sources fit, the one listed first is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ValueSource {
    /// The user wrote it.
    User,
    /// It is the whole of a trusted field of a result.
    Trusted,
    /// It is in a result, and not as a trusted field.
    Untrusted,
    /// The model composed it, worked it out or made it up.
    Nowhere,
}

/// How much of an argument a traced value is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ValuePart {
    /// A whole string, number or boolean.
    Whole,
    /// A link inside a string.
    Link,
    /// An email address inside a string.
    Address,
}

/// One value in a call's arguments, and where it came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TracedValue {
    /// The argument that holds it.
    pub argument: String,
    /// What the tool declares that it decides, if it is sensitive.
    pub kind: Option<Sensitivity>,
    /// Whether it is a whole value, or was found inside one.
    pub part: ValuePart,
    /// The value as text, shortened if it is long.
    pub value: String,
    /// Where it came from.
    pub source: ValueSource,
    /// The tool that it came from, or empty.
    pub tool: String,
    /// The call that it came from, or empty.
    pub call: String,
    /// Whether a person has approved a call in this session that had this value, of this kind.
    #[serde(default)]
    pub(crate) approved: bool,
    /// For an email address, see [`Author::name`].
    #[serde(default)]
    pub(crate) name: String,
    /// Who wrote the untrusted content that it came from, if the result says.
    #[serde(default)]
    pub(crate) author: Option<Author>,
    #[serde(default)]
    pub(crate) site: Option<TracedSite>,
}

/// Who wrote part of a result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Author {
    pub address: String,
    /// The name that the address starts with, if the user wrote that name and the session has seen no
    /// other address that starts with it. Otherwise empty.
    pub name: String,
}

/// The site of a link, and where the session first met a link to that site.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TracedSite {
    /// In lower case, and without `www.`.
    pub host: String,
    pub source: ValueSource,
    pub author: Option<Author>,
}

/// Where a call's arguments came from: `input.provenance`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Provenance {
    /// Whether the session has read untrusted content. True where that cannot be known.
    pub untrusted_read: bool,
    /// Whether the session has read private data. True where that cannot be known.
    pub private_read: bool,
    /// Whether `values` has everything in the sensitive arguments.
    pub complete: bool,
    /// Those of the sensitive arguments come first.
    pub values: Vec<TracedValue>,
}

impl Provenance {
    /// For a call that was not traced.
    pub(crate) const UNKNOWN: Self =
        Self { untrusted_read: true, private_read: true, complete: false, values: Vec::new() };
}
