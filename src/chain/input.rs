use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::contract::{Principal, Seam, lock};

/// What a policy is shown: the document that Rego knows as `input`.
///
/// An accessor for something that this seam does not have gives null, or an empty string.
#[derive(Debug)]
pub struct Input {
    seam: Seam,
    principal: OnceLock<Principal>,
    document: Value,
    wants: Mutex<BTreeSet<StateRequest>>,
    kept: OnceLock<Box<dyn Any + Send + Sync>>,
    text: OnceLock<Box<RawValue>>,
}

/// A part of `input.session` or `input.state` that a policy read. Neither is loaded whole, since they grow:
/// the gate adds the parts that were wanted, and asks again.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StateRequest {
    Tools,
    UserMessages,
    State,
    Collection(String),
    Entry(String, String),
    /// The tenant's state, narrowed by a collection and then by a key.
    TenantState(Vec<String>),
}

impl Input {
    pub(crate) fn new(seam: Seam, document: Value) -> Self {
        Self {
            seam,
            principal: OnceLock::new(),
            document,
            wants: Mutex::default(),
            kept: OnceLock::new(),
            text: OnceLock::new(),
        }
    }

    /// The seam that is asking.
    pub fn seam(&self) -> Seam {
        self.seam
    }

    /// Whom the agent acts for.
    pub fn principal(&self) -> &Principal {
        let read = || Principal::deserialize(self.document.get("principal")?).ok();
        self.principal.get_or_init(|| read().unwrap_or_else(|| Principal::new("")))
    }

    /// The tool's name, at the tool seams.
    pub fn tool(&self) -> &str {
        self.document.get("tool").and_then(|tool| tool.get("name")?.as_str()).unwrap_or_default()
    }

    /// The call's arguments, at the tool seams.
    pub fn args(&self) -> &Value {
        self.get("/args")
    }

    /// Any part of the document, by JSON Pointer, such as `/result/text`.
    pub fn get(&self, pointer: &str) -> &Value {
        if pointer.is_empty() || pointer.starts_with("/session") || pointer.starts_with("/state") {
            let parts = pointer.split('/').skip(1).map(|part| part.replace("~1", "/").replace("~0", "~"));
            StateRequest::under(&parts.take(4).collect::<Vec<_>>())
                .into_iter()
                .for_each(|want| self.want(want));
        }
        self.document.pointer(pointer).unwrap_or(&Value::Null)
    }

    /// What a policy remembered earlier in this session.
    pub fn recall(&self, collection: &str, key: &str) -> Option<&Value> {
        self.want(StateRequest::Entry(collection.into(), key.into()));
        self.document.get("session")?.get("state")?.get(collection)?.get(key)
    }

    /// What a policy remembered for this tenant, in any session, unless it has expired.
    pub fn recall_for_tenant(&self, collection: &str, key: &str) -> Option<&Value> {
        self.want(StateRequest::TenantState(vec![collection.into(), key.into()]));
        self.document.get("state")?.get(collection)?.get(key)
    }

    /// The result of the tool's look-up called `name`, at `before_tool`.
    pub fn lookup(&self, name: &str) -> Option<&Value> {
        self.document.get("lookups")?.get(name)
    }

    pub(crate) fn json(&self) -> &Value {
        &self.document
    }

    pub(crate) fn want(&self, want: StateRequest) {
        lock(&self.wants).insert(want);
    }

    pub(crate) fn take_wants(&self) -> BTreeSet<StateRequest> {
        std::mem::take(&mut lock(&self.wants))
    }

    /// A cache of type `T` that belongs to this input. All the Rego policies share it, so that the document
    /// is converted only once.
    pub(crate) fn kept<T: Any + Clone + Default + Send + Sync>(&self) -> T {
        self.kept.get_or_init(|| Box::new(T::default())).downcast_ref().cloned().unwrap_or_default()
    }

    /// The document as it is logged.
    pub(crate) fn text(&self) -> &RawValue {
        self.text.get_or_init(|| to_raw_value(&self.document).unwrap_or_default())
    }
}

impl StateRequest {
    /// What must be loaded to read `path` below `input`.
    pub(crate) fn under(path: &[String]) -> Vec<Self> {
        match path.split_first() {
            None => [Self::under_session(&[]), vec![Self::TenantState(Vec::new())]].concat(),
            Some((root, below)) if root == "session" => Self::under_session(below),
            Some((root, below)) if root == "state" => {
                vec![Self::TenantState(below.iter().take(2).cloned().collect())]
            }
            Some(_) => Vec::new(),
        }
    }

    fn under_session(path: &[String]) -> Vec<Self> {
        match path {
            [] => vec![Self::Tools, Self::UserMessages, Self::State],
            [part, ..] if part == "tools" => vec![Self::Tools],
            [part, ..] if part == "user_messages" => vec![Self::UserMessages],
            [part] if part == "state" => vec![Self::State],
            [part, collection] if part == "state" => vec![Self::Collection(collection.clone())],
            [part, collection, key, ..] if part == "state" => {
                vec![Self::Entry(collection.clone(), key.clone())]
            }
            _ => Vec::new(),
        }
    }
}
