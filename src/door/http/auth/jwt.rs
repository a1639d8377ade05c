//! Tokens that an identity provider has signed.

use std::collections::BTreeSet;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, decode, decode_header};
use serde_json::Value;

use super::Caller;
use super::jwks::Keys;
use crate::contract::{Principal, Result};
use crate::door::http::problem::{Code, Problem};
use crate::harness::config::JwtSettings;
use crate::ledger::{Bearer, Pseudonyms, TokenScope};

pub(super) struct Issuer {
    settings: JwtSettings,
    keys: Keys,
}

impl Issuer {
    pub(super) fn new(settings: JwtSettings) -> Result<Self> {
        Ok(Self { keys: Keys::new(&settings.jwks)?, settings })
    }

    pub(super) async fn check(&self, token: &str, pseudonyms: &Pseudonyms) -> Result<Caller, Problem> {
        let header = decode_header(token).map_err(|_| refused("it is not a signed JWT"))?;
        if header.crit.is_some() {
            return Err(refused("it has critical headers"));
        }
        let key = self.keys.find(header.kid.as_deref(), header.alg).await?;
        let key = key.ok_or_else(|| refused("the issuer has no key with its `kid` and `alg`"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_issuer(&[&self.settings.issuer]);
        validation.set_audience(&[&self.settings.audience]);
        // The library checks an issuer or an audience only where the token has one.
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.validate_nbf = true;
        let decoded = decode::<Value>(token, &key, &validation).map_err(|error| match error.kind() {
            ErrorKind::ExpiredSignature => refused("it has expired"),
            ErrorKind::ImmatureSignature => refused("it is not valid yet"),
            ErrorKind::InvalidIssuer => refused("it is from another issuer"),
            ErrorKind::InvalidAudience => refused("it is for another audience"),
            ErrorKind::MissingRequiredClaim(name) => refused(&format!("it has no `{name}`")),
            _ => refused("its signature or its claims are not valid"),
        })?;
        self.caller(&decoded.claims, pseudonyms)
    }

    fn caller(&self, claims: &Value, pseudonyms: &Pseudonyms) -> Result<Caller, Problem> {
        let JwtSettings { claims: names, scope_prefix, .. } = &self.settings;
        // A claim's own name may have dots in it, as a URL does.
        let claim =
            |name: &str| claims.get(name).or_else(|| name.split('.').try_fold(claims, |at, key| at.get(key)));
        let text = |name: &str| {
            let text = claim(name).and_then(Value::as_str).filter(|text| !text.is_empty());
            text.ok_or_else(|| refused(&format!("it has no text in `{name}`")))
        };
        let list = |name: &str| match claim(name) {
            None | Some(Value::Null) => Ok(Vec::new()),
            Some(Value::String(one)) => Ok(vec![one.clone()]),
            // A role that was dropped unread could be one that a `deny` rule looks for.
            Some(other) => serde_json::from_value(other.clone())
                .map_err(|_| refused(&format!("its `{name}` is not a list of strings"))),
        };
        let mut principal = Principal::new(text(&names.id)?).authenticated();
        if let Some(name) = &names.tenant {
            principal.tenant = text(name)?.into();
        }
        principal.roles = list(&names.roles)?;
        principal.attrs = names
            .attrs
            .iter()
            .filter_map(|(attr, name)| Some((attr.clone(), claim(name)?.clone())))
            .collect();
        let granted = list(&names.scopes)?.join(" ");
        let scopes = granted.split(' ').filter_map(|word| word.strip_prefix(scope_prefix)?.parse().ok());
        let scopes: BTreeSet<_> = scopes.collect();
        // Without its claim, an agent would escape the halts and the rules that name it.
        let agent =
            names.agent.as_deref().filter(|_| scopes.contains(&TokenScope::Agent)).map(text).transpose()?;
        if agent.is_some_and(|id| !Bearer::is_agent_id(id)) {
            return Err(refused("its agent's id is not up to 128 letters, digits, `_`, `-` and `.`"));
        }
        let id = Bearer::jwt_id(pseudonyms, &principal);
        let bearer = Bearer { id, name: principal.id.clone(), agent: agent.map(String::from) };
        Ok(Caller { principal, scopes, acts_for: Default::default(), bearer: Some(bearer.into()) })
    }
}

fn refused(why: &str) -> Problem {
    Code::Unauthenticated.because(format!("the token is refused: {why}"))
}
