//! JWTs, from an issuer that is played here with Ed25519 keys and a loopback mock.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ed25519_dalek::{Signer, SigningKey};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::served::{Answer, Served};
use crate::support::shop::{amount, shop, text};

pub(crate) fn public(key: u8) -> Value {
    let x = BASE64.encode(SigningKey::from_bytes(&[key; 32]).verifying_key());
    json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "kid": key.to_string(), "x": x})
}

/// Good claims but for `changes`, in which null removes one.
fn claims(changes: &Value) -> Value {
    let mut claims = json!({
        "iss": "issuer", "aud": ["gate"], "exp": chrono::Utc::now().timestamp() + 600, "sub": "sam",
        "scope": "openid seamgate:agent", "realm": {"roles": ["support", "manager"]}, "org": "acme", "dept.name": "eu",
    });
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

fn signed(key: u8, id: u8, changes: &Value) -> String {
    sign(key, id, &claims(changes))
}

pub(crate) fn sign(key: u8, id: u8, claims: &Value) -> String {
    let parts = [&json!({"alg": "EdDSA", "kid": id.to_string()}), claims];
    let message = parts.map(|part| BASE64.encode(part.to_string())).join(".");
    let signature = SigningKey::from_bytes(&[key; 32]).sign(message.as_bytes());
    format!("{message}.{}", BASE64.encode(signature.to_bytes()))
}

fn trusting(jwks: &str) -> Project {
    let shop = shop();
    let claims = "claims = { roles = 'realm.roles', tenant = 'org', attrs = { region = 'dept.name' } }";
    shop.set("server.jwt", &format!("issuer = 'issuer'\naudience = 'gate'\njwks = '{jwks}'\n{claims}"));
    shop
}

#[test]
fn the_principal_comes_from_a_token_that_passes_every_check() {
    let shop = trusting("keys.json");
    shop.run(&["serve", "--child"]).exits(2).says("keys.json");
    let secret = json!({"kty": "oct", "kid": "shared", "k": BASE64.encode([9; 32])});
    let served =
        shop.write("keys.json", json!({"keys": [public(1), secret, {"kty": "new"}]}).to_string()).serve();
    let id = text(&served.with(&signed(1, 1, &json!({}))).call("pay", &amount(400))["approval"]);
    let expected = json!({
        "id": "sam", "aliases": ["sam"], "roles": ["support", "manager"], "tenant": "acme", "attrs": {"region": "eu"}, "identity": "authenticated",
    });
    assert_eq!(shop.run(&["approvals", "list", "--json"]).last()["principal"], expected);

    let approve = |token: &str| served.with(token).post(&format!("/v1/approvals/{id}/approve"), json!({}));
    let as_kim = |scope| signed(1, 1, &json!({"sub": "kim", "scope": scope}));
    approve(&as_kim("seamgate:agent seamgate:approve")).fails(403, "cannot be an agent's");
    let runner = as_kim("seamgate:run seamgate:approve");
    served.with(&runner).post("/v1/runs", json!({"task": "Pay"})).fails(403, "needs the scope");
    approve(&as_kim("approve")).fails(403, "needs the scope");
    for (changes, why) in [
        (json!({"exp": 1000}), "expired"),
        (json!({"exp": null}), "no `exp`"),
        (json!({"nbf": 99_999_999_999_u64}), "not valid yet"),
        (json!({"iss": "other"}), "another issuer"),
        (json!({"iss": null}), "no `iss`"),
        (json!({"aud": "other"}), "another audience"),
        (json!({"aud": null}), "no `aud`"),
        (json!({"sub": ""}), "`sub`"),
        (json!({"org": null}), "`org`"),
        (json!({"realm": {"roles": [1]}}), "not a list"),
    ] {
        approve(&signed(1, 1, &changes)).fails(401, why);
    }
    approve(&signed(2, 1, &json!({}))).fails(401, "signature");
    approve(&format!(
        "{}.{}.",
        BASE64.encode(r#"{"alg":"none"}"#),
        BASE64.encode(claims(&json!({})).to_string())
    ))
    .fails(401, "not a signed JWT");
    for (kid, secret) in [("shared", vec![9; 32]), ("1", BASE64.decode(text(&public(1)["x"])).unwrap())] {
        let header = Header { kid: Some(kid.into()), ..Header::default() };
        let key = EncodingKey::from_secret(&secret).unwrap();
        approve(&jsonwebtoken::encode(&header, &claims(&json!({})), &key).unwrap()).fails(401, "no key");
    }
    assert_eq!(approve(&as_kim("seamgate:approve")).ok()["status"], "approved");
    shop.replays();
}

#[test]
fn keys_are_cached_and_read_again_for_a_new_id_but_not_for_each() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let shop = trusting(&format!("http://{}/keys", listener.local_addr().unwrap()));
    let provider = Arc::new(Mutex::new((json!({"keys": [public(1)]}), 0)));
    let shared = Arc::clone(&provider);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let mut provider = shared.lock().unwrap();
            provider.1 += 1;
            let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", provider.0);
        }
    });
    let served = shop.serve();
    let status =
        |key| served.with(&signed(key, key, &json!({}))).post("/v1/calls", json!({"tool": "read"})).status;
    assert_eq!(([1, 1].map(status), provider.lock().unwrap().1), ([200; 2], 1));
    provider.lock().unwrap().0 = json!({"keys": [public(2)]});
    assert_eq!(([2, 1, 3, 4].map(status), provider.lock().unwrap().1), ([200, 401, 401, 401], 2));

    provider.lock().unwrap().0 = json!("down for maintenance");
    shop.serve().with(&signed(2, 2, &json!({}))).get("/v1/budgets").fails(503, "its own output");
    // Refused as it is loaded, so nothing is fetched.
    trusting("ftp://127.0.0.1/keys").run(&["serve", "--child"]).exits(2).says("must be https");
}

#[test]
fn a_jwt_signs_in_to_the_console_until_it_expires() {
    let shop = trusting("keys.json");
    let served = shop.write("keys.json", json!({"keys": [public(1)]}).to_string()).serve();
    let enter = |left: i64| {
        let changes = json!({"scope": "seamgate:approve", "exp": chrono::Utc::now().timestamp() + left});
        served.signed_in(&signed(1, 1, &changes)).get("/console")
    };
    enter(600).is(200).reads("support, manager");
    // The API's leeway lets it through the door, and no further.
    enter(-5).is(303);
}

/// A server that trusts the key 1, in the shop's own tenant.
fn serving(claims: &str) -> (Project, Served) {
    let shop = shop();
    shop.write("keys.json", json!({"keys": [public(1)]}).to_string());
    shop.set("server.jwt", &format!("issuer = 'issuer'\naudience = 'gate'\njwks = 'keys.json'\n{claims}"));
    let served = shop.serve();
    (shop, served)
}

fn manager(mut changes: Value) -> String {
    changes["scope"] = "seamgate:approve".into();
    changes["roles"] = json!(["manager"]);
    signed(1, 1, &changes)
}

fn approve(served: &Served, token: &str, id: &str) -> Answer {
    served.with(token).post(&format!("/v1/approvals/{id}/approve"), json!({}))
}

#[test]
fn a_claim_that_the_issuer_withheld_is_not_taken_as_empty() {
    for claims in ["claims.roles = ['roles', 'groups']", "claims.attrs.teams = 'groups'"] {
        let (_shop, served) = serving(claims);
        let ask = |changes| served.with(&signed(1, 1, &changes)).post("/v1/calls", json!({"tool": "read"}));
        ask(json!({"_claim_names": {"groups": "src1"}})).fails(401, "left out `groups`");
        ask(json!({"hasgroups": true})).fails(401, "group overage");
        ask(json!({"_claim_names": {"address": "src1"}})).ok();
    }
}

#[test]
fn claims_may_be_several_dotted_or_numeric() {
    let (shop, served) = serving(
        "claims = { tenant = 'org', scopes = ['scp', 'roles'], roles = ['roles', 'access.gate.example.com.roles'] }",
    );
    let access = json!({"gate.example.com": {"roles": ["support"]}});
    let service = signed(1, 1, &json!({"sub": 7, "org": 42, "roles": ["seamgate:agent"], "access": access}));
    let id = text(&served.with(&service).call("pay", &amount(400))["approval"]);
    let asker = &shop.run(&["approvals", "show", &id, "--json"]).last()["principal"];
    assert_eq!([&asker["id"], &asker["tenant"]], ["7", "42"]);
    assert_eq!(asker["roles"], json!(["seamgate:agent", "support"]));

    let person =
        |org: Value| signed(1, 1, &json!({"org": org, "scp": "seamgate:approve", "roles": "manager"}));
    for org in [json!(4.2), json!(1e30), json!(true)] {
        approve(&served, &person(org), &id).fails(401, "no text or whole number in `org`");
    }
    assert_eq!(approve(&served, &person("42".into()), &id).ok()["status"], "approved");
}

#[test]
fn each_size_of_ec_key_is_checked() {
    use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair};
    for (alg, curve, algorithm) in [
        ("ES256", "P-256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
        ("ES384", "P-384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
        ("ES512", "P-521", &signature::ECDSA_P521_SHA512_FIXED_SIGNING),
    ] {
        let [own, other] = [(); 2].map(|()| EcdsaKeyPair::generate(algorithm).unwrap());
        let point = &own.public_key().as_ref()[1..];
        let (x, y) = point.split_at(point.len() / 2);
        let key =
            json!({"kty": "EC", "crv": curve, "alg": alg, "x": BASE64.encode(x), "y": BASE64.encode(y)});
        let shop = trusting("keys.json");
        let served = shop.write("keys.json", json!({"keys": [key]}).to_string()).serve();
        let ask = |key: &EcdsaKeyPair, alg: &str, changes: Value| {
            let message =
                [json!({"alg": alg}), claims(&changes)].map(|part| BASE64.encode(part.to_string())).join(".");
            let signature = key.sign(&aws_lc_rs::rand::SystemRandom::new(), message.as_bytes()).unwrap();
            served
                .with(&format!("{message}.{}", BASE64.encode(signature)))
                .post("/v1/calls", json!({"tool": "read"}))
        };
        ask(&own, alg, json!({})).ok();
        ask(&own, alg, json!({"exp": 1000})).fails(401, "expired");
        ask(&own, alg, json!({"nbf": "soon"})).fails(401, "not a number");
        ask(&other, alg, json!({})).fails(401, "signature");
        ask(&own, "RS256", json!({})).fails(401, "no key");
    }
}

#[test]
fn a_person_is_one_approver_under_all_of_their_names() {
    let (shop, served) = serving("");
    shop.policy(
        "before_tool",
        "two",
        r#"pause contains {"reason": "two", "quorum": 2} if input.args.amount > 100"#,
    );
    let id = shop.ask("pay", &amount(400));
    for claim in ["preferred_username", "email", "upn"] {
        approve(&served, &manager(json!({claim: "alice@example.com"})), &id).fails(403, "their own request");
    }
    approve(&served, &manager(json!({"sub": "a", "oid": "o1", "preferred_username": "maria"})), &id).ok();
    approve(&served, &manager(json!({"sub": "b", "oid": "o1"})), &id).fails(403, "already approved");
    approve(&served, &shop.token("maria --scope approve"), &id).fails(403, "already approved");
    assert_eq!(approve(&served, &shop.token("mo --scope approve"), &id).ok()["status"], "approved");
    shop.call_as("alice", "pay", &amount(400)).exits(0);

    let agent = signed(1, 1, &json!({"roles": ["support"], "preferred_username": "maria"}));
    let id = text(&served.with(&agent).call("pay", &amount(500))["approval"]);
    approve(&served, &shop.token("maria --scope approve"), &id).fails(403, "their own request");
    shop.replays();
}

#[test]
fn an_alias_never_lets_someone_answer_as_the_requester() {
    let (shop, served) = serving("");
    shop.policy("before_tool", "sure", r#"pause contains {"reason": "sure?", "confirm": true}"#);
    let id = shop.ask("pay", &amount(40));
    let namesake = signed(1, 1, &json!({"scope": "seamgate:approve", "preferred_username": "alice"}));
    for verb in ["approve", "reject"] {
        assert_eq!(served.with(&namesake).post(&format!("/v1/approvals/{id}/{verb}"), json!({})).status, 403);
    }
    assert_eq!(approve(&served, &shop.token("alice --scope approve"), &id).ok()["status"], "approved");
}

#[test]
fn an_exclusion_matches_any_of_a_persons_names_and_a_named_approver_only_the_id() {
    let (shop, served) = serving("");
    let rule = r#"pause contains {"reason": "sure?", "approvers": ["00u1", "lee"], "exclude": ["kim"]}"#;
    shop.policy("before_tool", "sure", rule);
    let id = shop.ask("pay", &amount(40));
    let token = |sub: &str, name: &str| {
        signed(1, 1, &json!({"scope": "seamgate:approve", "sub": sub, "preferred_username": name}))
    };
    assert_eq!(approve(&served, &token("00u1", "kim"), &id).status, 403);
    assert_eq!(approve(&served, &token("00u2", "lee"), &id).status, 403);
    assert_eq!(approve(&served, &token("lee", "lee"), &id).ok()["status"], "approved");
}
