//! A mock OpenID Connect provider on loopback. It checks what a real one would, but takes a code
//! any number of times, so that a replay can only be stopped by the server under test.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use crate::http::jwt::{public, sign};

pub(crate) const CLIENT_ID: &str = "console";
pub(crate) const ACCESS_TOKEN: &str = "an-access-token";

type Parameters = HashMap<String, String>;

pub(crate) struct MockProvider {
    pub issuer: String,
    behaviour: Arc<Mutex<Behaviour>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub(crate) struct Behaviour {
    pub discovery: Value,
    /// `None` for a public client.
    pub client_secret: Option<String>,
    /// The key that signs ID tokens. Only 1 is published.
    pub signing_key: u8,
    /// An error if it is null.
    pub userinfo: Value,
    pub exchanges: usize,
    /// For each code, the request that it was given for, and its ID token's claims.
    grants: HashMap<String, (Parameters, Value)>,
}

impl MockProvider {
    pub(crate) fn start() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let issuer = format!("http://{}", listener.local_addr().unwrap());
        let discovery = json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize"),
            "token_endpoint": format!("{issuer}/token"),
            "userinfo_endpoint": format!("{issuer}/userinfo"),
            "jwks_uri": format!("{issuer}/keys"),
        });
        let behaviour =
            Behaviour { discovery, signing_key: 1, userinfo: json!({"sub": "00u1"}), ..Behaviour::default() };
        let behaviour = Arc::new(Mutex::new(behaviour));
        let router = Router::new().fallback(answer).with_state(Arc::clone(&behaviour));
        runtime.spawn(async { axum::serve(listener, router).await });
        Self { issuer, behaviour, _runtime: runtime }
    }

    pub(crate) fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.behaviour.lock().unwrap()
    }

    /// Signs in a manager for the authorization request at `url`, and gives the callback's path and
    /// query. The ID token is good but for `changes`, in which null removes a claim.
    pub(crate) fn authorize(&self, url: &str, changes: &Value) -> String {
        assert!(url.starts_with(&format!("{}/authorize?", self.issuer)), "{url}");
        let request: Parameters = Url::parse(url).unwrap().query_pairs().into_owned().collect();
        assert_eq!([&request["response_type"], &request["code_challenge_method"]], ["code", "S256"]);
        assert!(request["client_id"] == CLIENT_ID && request["scope"].starts_with("openid"));
        let mut claims = json!({
            "iss": self.issuer, "aud": CLIENT_ID, "exp": chrono::Utc::now().timestamp() + 60,
            "nonce": request["nonce"], "sub": "00u1", "roles": ["manager", "seamgate:approve"],
        });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());

        let mut behaviour = self.behaviour();
        let code = format!("code-{}", behaviour.grants.len());
        let redirect = Url::parse(&request["redirect_uri"]).unwrap();
        let callback = format!("{}?code={code}&state={}", redirect.path(), request["state"]);
        behaviour.grants.insert(code, (request, claims));
        callback
    }
}

async fn answer(
    State(behaviour): State<Arc<Mutex<Behaviour>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Result<Json<Value>, (StatusCode, Json<Value>)> {
    let mut behaviour = behaviour.lock().unwrap();
    let authorization = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    let answer = match uri.path() {
        "/.well-known/openid-configuration" => Ok(behaviour.discovery.clone()),
        "/keys" => Ok(json!({"keys": [public(1)]})),
        "/token" => {
            behaviour.exchange(authorization, &form_urlencoded::parse(body.as_bytes()).into_owned().collect())
        }
        "/userinfo" if authorization == format!("Bearer {ACCESS_TOKEN}") && !behaviour.userinfo.is_null() => {
            Ok(behaviour.userinfo.clone())
        }
        _ => Err("invalid_request"),
    };
    answer.map(Json).map_err(|error| (StatusCode::BAD_REQUEST, Json(json!({"error": error}))))
}

impl Behaviour {
    fn exchange(&mut self, authorization: &str, form: &Parameters) -> Result<Value, &'static str> {
        self.exchanges += 1;
        let takes_post =
            self.discovery["token_endpoint_auth_methods_supported"] == json!(["client_secret_post"]);
        let is_client = match &self.client_secret {
            None => form.get("client_id").is_some_and(|id| id == CLIENT_ID),
            Some(secret) if takes_post => form.get("client_secret") == Some(secret),
            Some(secret) => {
                authorization == format!("Basic {}", BASE64_STANDARD.encode(format!("{CLIENT_ID}:{secret}")))
            }
        };
        if !is_client {
            return Err("invalid_client");
        }
        let (request, claims) = self.grants.get(&form["code"]).ok_or("invalid_grant")?;
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"]));
        if challenge != request["code_challenge"] || form["redirect_uri"] != request["redirect_uri"] {
            return Err("invalid_grant");
        }
        let id_token = sign(self.signing_key, 1, claims);
        Ok(json!({"access_token": ACCESS_TOKEN, "token_type": "Bearer", "id_token": id_token}))
    }
}
