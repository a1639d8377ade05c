//! JWTs, from an issuer that is played here with Ed25519 keys and a loopback mock.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ed25519_dalek::{Signer, SigningKey};
use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::shop::{amount, shop, text};
use crate::support::Project;

fn public(key: u8) -> Value {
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
    let parts = [json!({"alg": "EdDSA", "kid": id.to_string()}), claims(changes)];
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
        "id": "sam", "roles": ["support", "manager"], "tenant": "acme", "attrs": {"region": "eu"}, "identity": "authenticated",
    });
    assert_eq!(shop.run(&["approvals", "list", "--json"]).last()["principal"], expected);

    let approve = |token: &str| served.with(token).post(&format!("/v1/approvals/{id}/approve"), json!({}));
    let as_kim = |scope| signed(1, 1, &json!({"sub": "kim", "scope": scope}));
    approve(&as_kim("seamgate:agent seamgate:approve")).fails(403, "cannot be an agent's");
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
