//! Who is acting, and where.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::audit::{Entry, Kind};
use crate::contract::trace::TraceParent;
use crate::contract::{Error, Principal, Result, Seam};
use crate::ledger::{Bearer, Call, Owner, Pseudonyms};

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
    /// The token that the request came with, if it came through the server.
    pub bearer: Option<Arc<Bearer>>,
    pub trace: Option<TraceParent>,
    /// Whether it is a run in plan mode, which may only read.
    pub is_planning: bool,
}

/// How a task came to an agent that is the tool of another.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Delegation {
    /// The agents that it has been handed to, in order. The last one is acting.
    pub agents: Vec<String>,
    /// The call that handed it to that one.
    pub call: String,
}

/// The options of a request from a host. A host is a program that runs tools itself, such as a coding agent.
#[derive(Debug, Clone)]
pub(crate) struct Hosting {
    /// How long it may take to settle a call.
    pub lease: Duration,
    pub id: HostId,
}

/// How the host identifies a call.
#[derive(Debug, Clone)]
pub(crate) enum HostId {
    None,
    /// The host settles the call by this name, and may reuse the name for another call.
    Label(String),
    /// The host has no name for the call, and settles it by the tool and the arguments that it ran.
    Arguments,
    /// The same id with the same arguments is the same call, asked for again after a crash.
    Identity(String),
}

/// A [`Scope`] with the pseudonyms that the store knows it by.
#[derive(Debug)]
pub(crate) struct Actor {
    pub scope: Scope,
    pub principal: String,
    pub tenant: Option<String>,
    pub session: Option<String>,
    /// The only tenant whose rows it may touch, or `None` if it may touch the whole deployment.
    pub confined_to: Option<Arc<str>>,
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
            bearer: None,
            trace: None,
            is_planning: false,
        }
    }

    /// The agent that the request's token names. It takes the place of the configuration's own agent.
    pub(crate) fn token_agent(&self) -> Option<&str> {
        self.bearer.as_ref()?.agent.as_deref()
    }

    pub(crate) fn delegates(&self) -> &[String] {
        self.delegation.as_ref().map_or(&[], |delegation| &delegation.agents)
    }

    /// A stable id for one position in this step of the run. Such an id is called a place.
    pub(crate) fn place(&self, spot: &str) -> String {
        // Each agent in a run counts its own steps.
        let within = self.delegation.as_ref().map(|delegation| &delegation.call).or(self.run.as_ref());
        let place = format!("{}/{}/{spot}", within.map_or("", String::as_str), self.step);
        blake3::hash(place.as_bytes()).to_hex().chars().take(20).collect()
    }

    /// The session's pseudonym.
    pub(crate) fn session_key(&self, pseudonyms: &Pseudonyms) -> Option<String> {
        self.session.as_ref().map(|session| pseudonyms.session(&self.principal, session))
    }
}

impl Actor {
    pub(crate) fn new(scope: Scope, pseudonyms: &Pseudonyms, confined_to: Option<Arc<str>>) -> Self {
        Self {
            principal: pseudonyms.principal(&scope.principal),
            tenant: pseudonyms.tenant(&scope.principal.tenant),
            session: scope.session_key(pseudonyms),
            confined_to,
            scope,
        }
    }

    /// Whether this actor may see the rows of `owner`. The rows of an erased owner belong to no tenant.
    pub(crate) fn sees(&self, owner: Option<&Principal>) -> bool {
        self.confined_to.as_deref().is_none_or(|tenant| owner.is_some_and(|owner| owner.tenant == tenant))
    }

    /// An erased call has no tenant, so only an actor that is not confined sees it.
    pub(crate) fn sees_call(&self, call: &Call) -> bool {
        self.confined_to.is_none() || self.sees(call.body().map(|body| &*body.principal))
    }

    pub(crate) fn require_own_tenant(&self) -> Result<()> {
        match &self.confined_to {
            Some(tenant) if **tenant != self.scope.principal.tenant => Err(Error::forbidden(format!(
                "{} belongs to another tenant than {tenant}, to which this gate is confined",
                self.scope.principal.id
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn require_whole_deployment(&self, action: &str) -> Result<()> {
        self.confined_to.as_ref().map_or(Ok(()), |tenant| {
            Err(Error::forbidden(format!(
                "{action} reaches every tenant, and this gate is confined to {tenant}; use the harness's own gate"
            )))
        })
    }

    /// The key that matches an approval to a retry that has no call id. It includes the token's agent, so one
    /// agent cannot use another's approval.
    pub(crate) fn request_key(&self, pseudonyms: &Pseudonyms, seam: Seam, subject: &str) -> String {
        let session = self.session.as_deref().unwrap_or_default();
        let parts = [&self.principal, session, seam.name(), subject];
        pseudonyms.keyed("request", &parts.into_iter().chain(self.scope.token_agent()).collect::<Vec<_>>())
    }

    /// The owner of the session's rows. Outside a session there are none.
    pub(crate) fn owner(&self) -> Option<Owner> {
        let session = self.session.clone()?;
        Some(Owner { session, principal: self.principal.clone(), run: self.scope.run.clone() })
    }

    /// A record of `kind` by this actor.
    pub(crate) fn entry(&self, kind: Kind, status: Option<&str>) -> Entry {
        let scope = &self.scope;
        Entry {
            kind,
            status: status.map(String::from),
            principal: Some(self.principal.clone()),
            identity: Some(scope.principal.identity),
            tenant: self.tenant.clone(),
            session: self.session.clone(),
            run: scope.run.clone(),
            step: Some(scope.step).filter(|step| *step > 0),
            token: scope.bearer.as_ref().map(|bearer| bearer.id.clone()),
            agent: scope.delegates().last().map(String::as_str).or(scope.token_agent()).map(String::from),
            parent: scope.delegation.as_ref().map(|delegation| delegation.call.clone()),
            ..Entry::default()
        }
    }
}
