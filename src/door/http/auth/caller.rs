//! What an authenticated caller may do, which tenant's data it may see, and whom it may act for.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Authenticator;
use crate::contract::{Principal, json};
use crate::door::http::name::Name;
use crate::door::http::problem::{Code, Problem};
use crate::gate::Gate;
use crate::harness::queries::Queries;
use crate::ledger::{Bearer, TokenScope};

#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub principal: Principal,
    pub(super) scopes: BTreeSet<TokenScope>,
    pub(super) acts_for: BTreeSet<String>,
    /// `None` for a caller with no token of ours or of an issuer's, such as the server's parent process.
    pub bearer: Option<Arc<Bearer>>,
}

/// The scopes that a route requires of a token.
#[derive(Clone, Copy)]
pub(crate) struct Permission {
    pub any_of: &'static [TokenScope],
    /// Whether the route reaches across tenants.
    pub deployment: bool,
}

/// Whom the request is for, if not for the token's own principal.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`principal` must be a name, or an object of id, roles, tenant and attrs")]
pub(crate) enum ActingFor {
    Named(Name),
    Described(PrincipalDescription),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PrincipalDescription {
    id: Name,
    roles: Option<Vec<String>>,
    tenant: Option<String>,
    attrs: Option<Map<String, Value>>,
}

impl Caller {
    /// Whether the token has `scope`. An agent's token never has a scope meant for people, even if its issuer
    /// added one. Only an agent's token starts runs, so that no token can approve its own run.
    pub(crate) fn has(&self, scope: TokenScope) -> bool {
        let is_agent = self.scopes.contains(&TokenScope::Agent);
        let fits = if scope == TokenScope::Run { is_agent } else { !(scope.is_for_people() && is_agent) };
        self.scopes.contains(&scope) && fits
    }

    pub(crate) fn require(&self, permission: Permission) -> Result<(), Problem> {
        if permission.any_of.iter().any(|scope| self.has(*scope))
            && (!permission.deployment || self.tenant().is_none())
        {
            return Ok(());
        }
        let why = if self.has(TokenScope::Agent) { ", and cannot be an agent's" } else { "" };
        Err(Code::Forbidden.because(format!("the token needs {permission}{why}")))
    }

    /// The only tenant that the caller may see, or `None` if it may see the whole deployment.
    pub(crate) fn tenant(&self) -> Option<&str> {
        (!self.has(TokenScope::Deployment)).then_some(&self.principal.tenant)
    }

    /// `gate`, confined to the tenant that the caller may see.
    pub(crate) fn confine(&self, gate: &Gate) -> Gate {
        self.tenant().map_or_else(|| gate.clone(), |tenant| gate.tenant(tenant))
    }

    /// The store queries, confined to what the caller may read.
    pub(crate) fn queries<'a>(&'a self, gate: &'a Gate) -> Queries<'a> {
        let queries = Queries::new(gate, self.tenant());
        // An auditor can read every request in the log anyway. An agent is confined to its own requests by
        // the route.
        let sees_all = self.has(TokenScope::Audit) || self.has(TokenScope::Agent);
        match gate.settings().approvals.shows_only_to_concerned && !sees_all {
            true => queries.concerning(&self.principal),
            false => queries,
        }
    }

    pub(crate) fn may_act_for(&self, other: &Principal) -> bool {
        let anyone = self.has(TokenScope::Delegate) || self.has(TokenScope::Vouch);
        other.tenant == self.principal.tenant
            && (anyone || other.id == self.principal.id || self.acts_for.contains(&other.id))
    }
}

impl Authenticator {
    /// The principal that a request is made for. Any principal other than the token's own is asserted by the
    /// caller, not authenticated.
    pub(crate) fn acting(
        &self,
        caller: &Caller,
        acting_for: Option<ActingFor>,
    ) -> Result<Principal, Problem> {
        let own = &caller.principal;
        let other = match acting_for {
            None => return Ok(own.clone()),
            Some(ActingFor::Named(Name(name))) if name == own.id => return Ok(own.clone()),
            Some(ActingFor::Named(Name(name)))
                if self.project.principal_names().any(|known| known == name) =>
            {
                self.project.principal(&name)
            }
            Some(ActingFor::Named(Name(name))) => Principal::new(name).tenant(&own.tenant),
            Some(ActingFor::Described(_)) if !caller.has(TokenScope::Vouch) => {
                return Err(Code::Forbidden.because(
                    "to describe a principal, the token needs the scope `vouch`; give a name instead",
                ));
            }
            Some(ActingFor::Described(PrincipalDescription { id, roles, tenant, attrs })) => Principal {
                roles: roles.unwrap_or_default(),
                attrs: attrs.unwrap_or_default(),
                ..Principal::new(id.0).tenant(tenant.unwrap_or_else(|| own.tenant.clone()))
            },
        };
        if caller.may_act_for(&other) {
            return Ok(other);
        }
        Err(Code::Forbidden.because(format!(
            "the token may not act for {}: it must be entitled to, and of the same tenant",
            other.id
        )))
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scopes: Vec<_> = self.any_of.iter().map(|scope| format!("`{}`", json::word(scope))).collect();
        let whole = if self.deployment { ", with `deployment`" } else { "" };
        write!(formatter, "the scope {}{whole}", scopes.join(" or "))
    }
}
