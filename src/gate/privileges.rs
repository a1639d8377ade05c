//! The credential that a permitted call is given, and the files that are kept from it. The gate only chooses
//! a credential by name. Its value is fetched at the tool boundary.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::Dispatch;
use crate::chain::Finding;
use crate::contract::{Error, Principal, Result};

pub(crate) type Fetch = Arc<dyn Fn(Dispatch) -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

/// The harness's own files, which every sandbox protects from the program that it runs.
#[derive(Debug, Clone, Default)]
pub(crate) struct ProtectedPaths {
    pub hidden: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    /// Folders that are also read-only, and that need not exist yet.
    pub folders: Vec<PathBuf>,
    /// Every path that any sandboxed tool may write.
    pub writable: Vec<PathBuf>,
}

/// Whom and what a credential is for, and how to get its value.
#[derive(Clone)]
pub(crate) struct Entitlement {
    pub tools: BTreeSet<String>,
    /// `None` for anyone.
    pub roles: Option<BTreeSet<String>>,
    pub tenants: Option<BTreeSet<String>>,
    pub level: u32,
    pub fetch: Fetch,
}

#[derive(Clone, Default)]
pub(crate) struct Privileges {
    pub credentials: BTreeMap<String, Entitlement>,
    pub guarded: Arc<ProtectedPaths>,
}

/// The credential and the restrictions that go with one call.
#[derive(Clone, Default)]
pub(crate) struct Grant {
    pub credential: Option<(String, Fetch)>,
    /// The credential's value, from when it is fetched until the call ends.
    pub value: Option<String>,
    pub guarded: Arc<ProtectedPaths>,
    /// The tool's timeout and write access. They are set when the tool starts, for a handler that has the
    /// other system enforce them.
    pub timeout: Option<std::time::Duration>,
    pub may_write: bool,
}

impl Entitlement {
    fn is_for(&self, principal: &Principal) -> bool {
        self.roles.as_ref().is_none_or(|roles| roles.iter().any(|role| principal.has_role(role)))
            && self.tenants.as_ref().is_none_or(|tenants| tenants.contains(&principal.tenant))
    }

    fn is_narrower_than(&self, other: &Self) -> bool {
        let fewer_tools = self.tools.len() < other.tools.len() && self.tools.is_subset(&other.tools);
        self.level < other.level || (self.level == other.level && fewer_tools)
    }

    /// Returns a tool for which one call could match both credentials. Different roles do not prevent that,
    /// because a principal may have several roles.
    fn rivals<'a>(&'a self, other: &'a Self) -> Option<&'a String> {
        let apart = self.tenants.as_ref().zip(other.tenants.as_ref()).is_some_and(|(a, b)| a.is_disjoint(b));
        self.tools.intersection(&other.tools).next().filter(|_| !apart)
    }
}

impl Privileges {
    /// Refuses a configuration in which some call would have no single narrowest credential.
    pub(crate) fn check_unambiguous(&self) -> Result<()> {
        for (place, (name, one)) in self.credentials.iter().enumerate() {
            for (other_name, other) in self.credentials.iter().skip(place + 1) {
                if let Some(tool) = one.rivals(other)
                    && !one.is_narrower_than(other)
                    && !other.is_narrower_than(one)
                {
                    return Err(Error::config(format!(
                        "the credentials `{name}` and `{other_name}` could both serve one call of \
                         `{tool}`, and neither is narrower; give the more powerful a higher `level`"
                    )));
                }
            }
        }
        Ok(())
    }

    /// Chooses the narrowest credential for the call, if the tool takes one. If none fits, the call is
    /// refused.
    pub(super) fn grant(&self, principal: &Principal, tool: &str) -> Result<Grant, Box<Finding>> {
        let for_tool = || self.credentials.iter().filter(|(_, credential)| credential.tools.contains(tool));
        let narrowest = for_tool()
            .filter(|(_, credential)| credential.is_for(principal))
            .min_by_key(|(_, credential)| (credential.level, credential.tools.len()));
        if narrowest.is_none() && for_tool().next().is_some() {
            let reason = format!("no credential for {tool} is available to this user");
            return Err(Box::new(Finding::refusal("credential", reason)));
        }
        let credential = narrowest.map(|(name, credential)| (name.clone(), Arc::clone(&credential.fetch)));
        Ok(Grant {
            credential,
            value: None,
            guarded: Arc::clone(&self.guarded),
            timeout: None,
            may_write: false,
        })
    }
}

impl Grant {
    pub(super) fn name(&self) -> Option<String> {
        self.credential.as_ref().map(|(name, _)| name.clone())
    }
}

impl std::fmt::Debug for Grant {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Grant").field("credential", &self.name()).finish_non_exhaustive()
    }
}

impl Dispatch {
    /// The value of the call's [`Credential`](crate::Credential), inside a tool or probe that has one.
    pub fn credential(&self) -> Option<&str> {
        self.grant.value.as_deref()
    }
}
