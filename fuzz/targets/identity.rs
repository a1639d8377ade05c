//! A caller is only who the issuer signed for, and an identity provider is never reached in the clear.

use std::fs;
use std::net::IpAddr;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use chrono::Utc;
use ed25519_dalek::{Signer, SigningKey};
use futures_util::FutureExt;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;

use super::Caller;
use super::jwks::Keys;
use super::jwt::verify;
use crate::fuzzing::{Target, scratch};
use crate::harness::config::ClaimNames;
use crate::ledger::Pseudonyms;
use crate::net::identity::protected_url;

const SOURCES: &[&str] = &["src/door/http/auth/jwt.rs", "src/door/http/auth/claims.rs"];

pub(crate) const TARGETS: &[Target] = &[
    Target { name: "jwt", check: token, seeds: tokens, sources: SOURCES },
    Target { name: "claims", check: claims, seeds: claim_sets, sources: SOURCES },
    Target { name: "provider-url", check: provider_url, seeds: urls, sources: &["src/net/identity.rs"] },
];

const HEADER: &str = r#"{"alg":"EdDSA","kid":"a"}"#;
const CLAIMS: &str = r#"{"iss":"issuer","aud":"gate","exp":9999999999,"sub":"alice","roles":["staff"],"scope":"openid seamgate:agent"}"#;
/// It is in the key set, where anyone can read it, so it must sign nothing.
const SHARED_SECRET: [u8; 32] = [2; 32];

static SECRET: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_bytes(&[1; 32]));

static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let set = json!({"keys": [
        {"kid": "a", "kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(SECRET.verifying_key())},
        {"kid": "b", "kty": "oct", "k": BASE64.encode(SHARED_SECRET)},
    ]});
    let file = scratch().join("jwks.json");
    fs::write(&file, set.to_string()).unwrap();
    Keys::new(file.to_str().unwrap(), "the keys").unwrap()
});

static GENUINE: LazyLock<String> = LazyLock::new(|| signed(CLAIMS.as_bytes()));

fn message(header: &str, claims: &[u8]) -> String {
    format!("{}.{}", BASE64.encode(header), BASE64.encode(claims))
}

fn signed(claims: &[u8]) -> String {
    let message = message(HEADER, claims);
    format!("{message}.{}", BASE64.encode(SECRET.sign(message.as_bytes()).to_bytes()))
}

fn caller(token: &str) -> Option<Caller> {
    // The keys are in a file, so nothing waits.
    let claims = verify(token, &KEYS, "issuer", "gate").now_or_never().unwrap().ok()?;
    claims.caller(&ClaimNames::default(), "seamgate:", &Pseudonyms::new([7; 32])).ok()
}

fn tokens() -> Vec<Vec<u8>> {
    let unsigned = message(r#"{"alg":"none","kid":"a"}"#, CLAIMS.as_bytes()) + ".";
    let shared = message(r#"{"alg":"HS256","kid":"b"}"#, CLAIMS.as_bytes());
    let mut mac = Hmac::<Sha256>::new_from_slice(&SHARED_SECRET).unwrap();
    mac.update(shared.as_bytes());
    let shared = format!("{shared}.{}", BASE64.encode(mac.finalize().into_bytes()));
    [GENUINE.clone(), unsigned, shared].map(Vec::from).into()
}

fn token(input: &[u8]) {
    let token = String::from_utf8_lossy(input);
    assert_eq!(caller(&token).is_some(), token == *GENUINE);
}

fn claim_sets() -> Vec<Vec<u8>> {
    let others = [
        r#"{"iss":"issuer","aud":["other","gate"],"exp":9e9,"nbf":1,"sub":7,"roles":"staff","email":"a@b.example","scope":["seamgate:audit"]}"#,
        r#"{"iss":"issuer","aud":"gate","exp":9999999999,"sub":"bob","_claim_names":{"roles":"src1"}}"#,
    ];
    [CLAIMS].into_iter().chain(others).map(Vec::from).collect()
}

/// The input is what the issuer signs.
fn claims(input: &[u8]) {
    let now = Utc::now().timestamp() as f64;
    let Some(caller) = caller(&signed(input)) else { return };
    let claims: Value = serde_json::from_slice(input).unwrap();
    let list = |name: &str| match &claims[name] {
        Value::Null => Vec::new(),
        Value::Array(items) => items.clone(),
        one => vec![one.clone()],
    };
    assert!(list("iss").contains(&json!("issuer")) && list("aud").contains(&json!("gate")));
    assert!(claims["exp"].as_f64().unwrap() >= now - 60.0);
    let subject = claims["sub"].as_str().map_or_else(|| claims["sub"].to_string(), String::from);
    assert_eq!(caller.principal.id, subject);
    // A `deny` rule may be looking for any of the roles.
    assert_eq!(list("roles"), caller.principal.roles);
    assert!(claims["_claim_names"].get("roles").is_none());
    assert!(caller.scopes.len() <= claims["scope"].to_string().matches("seamgate:").count());
}

fn urls() -> Vec<Vec<u8>> {
    let urls = "https://id.example/tenant/ http://localhost:8080/a?b#c http://127.1/ http://[::1]:1/ \
                http://localhost@id.example/ http://127.0.0.1.id.example/ http://[::ffff:7f00:1]/";
    urls.split(' ').map(Vec::from).collect()
}

/// Every endpoint in OAuth and OIDC metadata passes this check. The HTTP client's parser must agree with it.
fn provider_url(input: &[u8]) {
    let Ok(url) = protected_url(&String::from_utf8_lossy(input)) else { return };
    let Ok(sent) = url.as_str().parse::<axum::http::Uri>() else { return };
    let host = sent.host().unwrap();
    assert_eq!(Some(host), url.host_str());
    let is_loopback =
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    assert!(sent.scheme_str() == Some("https") || is_loopback || host == "localhost", "{url}");
}
