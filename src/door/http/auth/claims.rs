//! How the claims of a verified token become a [`Caller`], for bearer JWTs and single sign-on alike.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Caller;
use crate::contract::Principal;
use crate::door::http::problem::{ApiResult, Code, Problem};
use crate::harness::config::ClaimNames;
use crate::ledger::{Bearer, Pseudonyms, TokenScope};

pub(super) struct Claims(pub Value);

impl Claims {
    pub(super) fn caller(
        &self,
        names: &ClaimNames,
        scope_prefix: &str,
        pseudonyms: &Pseudonyms,
    ) -> ApiResult<Caller> {
        let principal = self.principal(names)?;
        let granted = self.lists(names.scopes())?.join(" ");
        let scopes = granted.split(' ').filter_map(|word| word.strip_prefix(scope_prefix)?.parse().ok());
        let scopes: BTreeSet<_> = scopes.collect();
        // The agent claim is required. Without it, an agent would escape the halts and the rules that name
        // it.
        let agent = names.agent.as_deref().filter(|_| scopes.contains(&TokenScope::Agent));
        let agent = agent.map(|name| self.identifier(name)).transpose()?;
        if agent.as_deref().is_some_and(|id| !Bearer::is_agent_id(id)) {
            return Err(refused("its agent's id is not up to 128 letters, digits, `_`, `-` and `.`"));
        }
        let bearer = Bearer { id: Bearer::jwt_id(pseudonyms, &principal), name: principal.id.clone(), agent };
        Ok(Caller { principal, scopes, acts_for: BTreeSet::new(), bearer: Some(bearer.into()) })
    }

    fn principal(&self, names: &ClaimNames) -> ApiResult<Principal> {
        let mut principal = Principal::new(self.identifier(&names.id)?).authenticated();
        if let Some(name) = &names.tenant {
            principal.tenant = self.identifier(name)?;
        }
        principal.roles = self.lists(names.roles.names())?;
        for (attr, name) in &names.attrs {
            principal.attrs.extend(self.get(name)?.map(|value| (attr.clone(), value.clone())));
        }
        for name in names.aliases.names() {
            let values = self.get(name)?.map(one_or_many).unwrap_or_default();
            principal = values.iter().filter_map(as_identifier).fold(principal, Principal::alias);
        }
        let has_aliases = names.aliases.names().next().is_some();
        Ok(if has_aliases { principal.alias_itself_if_alone() } else { principal })
    }

    /// Looks up a claim. It is an error if the issuer withheld the claim, because treating it as empty could
    /// bypass a `deny` rule.
    fn get(&self, name: &str) -> ApiResult<Option<&Value>> {
        let found = self.0.get(name).or_else(|| nested(&self.0, name));
        let is_distributed = self.0.get("_claim_names").is_some_and(|names| {
            [Some(name), name.split('.').next()].into_iter().flatten().any(|name| names.get(name).is_some())
        });
        // Entra ID sends `hasgroups` instead of `groups` when a token must fit in a URL.
        let is_flagged = name == "groups" && found.is_none() && self.0.get("hasgroups").is_some();
        if is_distributed || is_flagged {
            return Err(refused(&format!(
                "its issuer left out `{name}`, as Entra ID does for someone in over 200 groups (group overage); \
                 have it send only the groups that are assigned to this application, or use app roles"
            )));
        }
        Ok(found)
    }

    fn identifier(&self, name: &str) -> ApiResult<String> {
        let found = self.get(name)?.and_then(as_identifier);
        found.ok_or_else(|| refused(&format!("it has no text or whole number in `{name}`")))
    }

    /// The strings in all of these claims.
    fn lists<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> ApiResult<Vec<String>> {
        let mut all = Vec::new();
        for name in names {
            let claim = self.get(name)?.filter(|claim| !claim.is_null());
            for item in claim.map(one_or_many).unwrap_or_default() {
                // Skipping a value that is not a string could drop a role that a `deny` rule looks for.
                let not_text = || refused(&format!("its `{name}` is not a list of strings"));
                all.push(item.as_str().ok_or_else(not_text)?.to_owned());
            }
        }
        Ok(all)
    }
}

/// The items of a list, or else the value itself.
pub(super) fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Accepts a non-empty string or an integer. Fractions and numbers large enough to be rounded are refused,
/// because two different ids could become equal.
fn as_identifier(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

/// Follows a dotted path. A dot may also be part of a key, as in a URL, so each split is tried.
fn nested<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    let below = |(dot, _)| nested(object.get(path.get(..dot)?)?, path.get(dot + 1..)?);
    path.match_indices('.').find_map(below).or_else(|| object.get(path))
}

pub(super) fn refused(why: &str) -> Problem {
    Code::Unauthenticated.because(format!("the token is refused: {why}"))
}
