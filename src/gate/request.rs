//! What a door hands to the gate.

use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value, json};

use super::{Delegation, Gate, Hosting};
use crate::audit::{Entry, Kind};
use crate::contract::{Principal, Seam, ToolCall};
use crate::store::Store;

/// A request to run a tool.
#[derive(Debug, Clone)]
pub struct CallRequest {
    pub(crate) scope: Scope,
    pub(crate) call: ToolCall,
    /// The call's identity. Inside a run it is the same after a restart.
    pub(crate) id: String,
    /// Whether it has already run elsewhere, so that it counts whatever the verdict.
    pub(super) observed: bool,
    /// Where its relative paths start, if not at the workspace's root.
    pub(super) folder: Option<PathBuf>,
}

/// Who is acting, and where.
#[derive(Debug, Clone)]
pub(crate) struct Scope {
    pub principal: Arc<Principal>,
    pub session: Option<String>,
    pub run: Option<String>,
    /// From 1 inside a run, and 0 outside one.
    pub step: u32,
    pub delegation: Option<Delegation>,
    /// Set where a host acts on the verdicts, rather than the gate itself.
    pub hosting: Option<Hosting>,
}

impl CallRequest {
    /// A call of `tool` for `principal`. `arguments` is JSON text, or a `serde_json::Value`.
    pub fn new(principal: Principal, tool: impl Into<String>, arguments: impl ToString) -> Self {
        Self {
            scope: Scope::of(principal),
            call: ToolCall::new("", tool, arguments.to_string()),
            id: String::new(),
            observed: false,
            folder: None,
        }
    }

    /// Makes the call part of one of the principal's sessions.
    #[must_use]
    pub fn session(mut self, id: impl Into<String>) -> Self {
        self.scope.session = Some(id.into());
        self
    }

    /// Sets the working folder, for facts about paths. A relative one starts at the workspace's root.
    pub(crate) fn in_folder(self, folder: Option<PathBuf>) -> Self {
        Self { folder, ..self }
    }

    /// The call at `position` in a step of a run. The provider's id plays no part: it repeats.
    pub(crate) fn in_run(scope: Scope, position: usize, call: ToolCall) -> Self {
        Self {
            id: format!("call_{}", scope.place(&position.to_string())),
            scope,
            call,
            observed: false,
            folder: None,
        }
    }

    /// Gives a call from outside any run an identity, which lasts for as long as this value.
    pub(crate) fn identified(mut self) -> crate::contract::Result<Self> {
        if self.id.is_empty() {
            self.id = crate::store::new_id("call")?;
        }
        Ok(self)
    }

    /// Where in a run this call is, if it is in one.
    pub(super) fn place(&self) -> Option<String> {
        self.scope.run.as_ref().map(|_| self.id.clone())
    }
}

impl Scope {
    pub(crate) fn of(principal: impl Into<Arc<Principal>>) -> Self {
        Self {
            principal: principal.into(),
            session: None,
            run: None,
            step: 0,
            delegation: None,
            hosting: None,
        }
    }

    /// An id for one `spot` in this step.
    pub(super) fn place(&self, spot: &str) -> String {
        // Each agent in a run counts its own steps.
        let within = self.delegation.as_ref().map(|delegation| &delegation.call).or(self.run.as_ref());
        let place = format!("{}/{}/{spot}", within.map_or("", String::as_str), self.step);
        blake3::hash(place.as_bytes()).to_hex().chars().take(20).collect()
    }

    /// The session's pseudonym. Two principals who choose one name do not share a session.
    pub(crate) fn session_key(&self, store: &Store) -> Option<String> {
        let Principal { tenant, id, .. } = &*self.principal;
        self.session.as_ref().map(|session| store.keyed("session", &[tenant, id, session]))
    }

    /// `input.session`, before any policy has asked for a part of it.
    pub(super) fn unloaded_session(&self) -> Value {
        json!({"id": self.session.as_deref().unwrap_or_default(), "state": {}, "tools": {}, "user_messages": []})
    }

    /// How an approval is matched to a retry that has no identity.
    pub(super) fn request_key(&self, store: &Store, seam: Seam, subject: &str) -> String {
        let session = self.session_key(store).unwrap_or_default();
        store.keyed("request", &[&store.pseudonym(&self.principal), &session, seam.name(), subject])
    }

    pub(crate) fn entry(&self, store: &Store, kind: Kind) -> Entry {
        Entry {
            kind,
            principal: Some(store.pseudonym(&self.principal)),
            identity: Some(self.principal.identity),
            tenant: store.tenant_pseudonym(&self.principal.tenant),
            session: self.session_key(store),
            run: self.run.clone(),
            step: Some(self.step).filter(|step| *step > 0),
            agent: self.delegates().last().cloned(),
            parent: self.delegation.as_ref().map(|delegation| delegation.call.clone()),
            ..Entry::default()
        }
    }
}

/// `input.now`.
pub(super) fn timestamp(now: DateTime<Utc>) -> String {
    now.to_rfc3339_opts(SecondsFormat::Secs, true)
}

impl Gate {
    /// A policy's input: the fields of `subject`, and those that every seam has.
    pub(super) fn document(&self, scope: &Scope, now: DateTime<Utc>, mut subject: Value) -> Value {
        let common = [
            ("now", timestamp(now).into()),
            ("principal", json!(scope.principal)),
            ("agent", self.settings.describe_agent(scope)),
            ("session", scope.unloaded_session()),
            ("run", json!({"id": scope.run.as_deref().unwrap_or_default(), "step": scope.step})),
        ];
        if let Some(fields) = subject.as_object_mut() {
            fields.extend(common.map(|(name, value)| (name.to_owned(), value)));
        }
        subject
    }
}
