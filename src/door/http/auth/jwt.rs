//! Verifying a JWT that an identity provider has signed: a bearer token, or an ID token.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use chrono::Utc;
use serde::Deserialize;
use serde_json::Value;

use super::Caller;
use super::claims::{Claims, one_or_many, refused};
use super::jwks::Keys;
use super::signature::Algorithm;
use crate::contract::{Result, json};
use crate::door::http::problem::ApiResult;
use crate::harness::config::JwtSettings;
use crate::ledger::Pseudonyms;

/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: f64 = 60.0;

/// The issuer of bearer JWTs.
pub(super) struct Issuer {
    settings: JwtSettings,
    keys: Keys,
}

#[derive(Deserialize)]
struct Header {
    alg: Algorithm,
    kid: Option<String>,
    crit: Option<Value>,
}

impl Issuer {
    pub(super) fn new(settings: JwtSettings) -> Result<Self> {
        Ok(Self { keys: Keys::new(&settings.jwks, "`server.jwt.jwks`")?, settings })
    }

    pub(super) async fn check(&self, token: &str, pseudonyms: &Pseudonyms) -> ApiResult<Caller> {
        let JwtSettings { issuer, audience, claims, scope_prefix, .. } = &self.settings;
        verify(token, &self.keys, issuer, audience).await?.caller(claims, scope_prefix, pseudonyms)
    }
}

/// The claims of `token`, if one of `keys` signed it, it is in date, and it is from `issuer` for `audience`.
pub(super) async fn verify(token: &str, keys: &Keys, issuer: &str, audience: &str) -> ApiResult<Claims> {
    let malformed = || refused("it is not a signed JWT");
    let (message, signature) = token.rsplit_once('.').ok_or_else(malformed)?;
    let (header, payload) = message.split_once('.').ok_or_else(malformed)?;
    let header = decode(header).and_then(|header| Header::deserialize(header).ok()).ok_or_else(malformed)?;
    if header.crit.is_some() {
        return Err(refused("it has critical headers"));
    }
    let key = keys.find(header.kid.as_deref(), header.alg).await?;
    let key = key.ok_or_else(|| refused("the issuer has no key with its `kid` and `alg`"))?;
    let claims = header.alg.verifies(&key, message, signature).then(|| decode(payload)).flatten();
    let claims = claims.ok_or_else(|| refused("its signature or its claims are not valid"))?;
    validate(&claims, issuer, audience)?;
    Ok(Claims(claims))
}

/// `jsonwebtoken` validates only the tokens whose algorithm it knows, and ES512 is not one.
fn validate(claims: &Value, issuer: &str, audience: &str) -> ApiResult<()> {
    let given = |name: &str| claims.get(name).filter(|value| !value.is_null());
    let required = |name: &str| given(name).ok_or_else(|| refused(&format!("it has no `{name}`")));
    let time = |value: &Value| value.as_f64().ok_or_else(|| refused("its `exp` or `nbf` is not a number"));
    let now = Utc::now().timestamp() as f64;
    if time(required("exp")?)? < now - LEEWAY_SECONDS {
        return Err(refused("it has expired"));
    }
    if given("nbf").map(time).transpose()?.is_some_and(|start| start > now + LEEWAY_SECONDS) {
        return Err(refused("it is not valid yet"));
    }
    if !one_or_many(required("iss")?).iter().any(|named| named == issuer) {
        return Err(refused("it is from another issuer"));
    }
    if !one_or_many(required("aud")?).iter().any(|named| named == audience) {
        return Err(refused("it is for another audience"));
    }
    Ok(())
}

/// One part of a token, as JSON.
fn decode(part: &str) -> Option<Value> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(part).ok()?;
    json::parse_rounding(str::from_utf8(&bytes).ok()?).ok().filter(Value::is_object)
}
