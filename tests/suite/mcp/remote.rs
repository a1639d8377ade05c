//! Servers at a URL, against a loopback mock of one and of its OAuth provider.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::Project;
use crate::support::browser::Visitor;
use crate::support::mcp::{Client, Era, text, tool};
use crate::support::shop::finish;

#[derive(Default)]
struct Remote {
    origin: String,
    needs_token: bool,
    /// Each is good only while it is the latest.
    session: u32,
    token: u32,
    issued: u32,
    challenge: String,
    refuses_next_call: Option<u16>,
    /// The `Authorization` header of each call that ran.
    ran: Vec<String>,
}

type Shared = Arc<Mutex<Remote>>;

fn reply(body: Value) -> Response {
    ([("content-type", "application/json")], body.to_string()).into_response()
}

async fn answer(State(remote): State<Shared>, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let remote = &mut *remote.lock().unwrap();
    let (origin, header) =
        (remote.origin.clone(), |name| headers.get(name).map_or("", |it| it.to_str().unwrap()));
    match uri.path() {
        "/mcp" => (StatusCode::TEMPORARY_REDIRECT, [("location", "/mcp/")]).into_response(),
        "/mcp/"
            if remote.needs_token && header("authorization") != format!("Bearer access-{}", remote.token) =>
        {
            (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response()
        }
        "/mcp/" if body.is_empty() => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        "/mcp/" => remote.serve(&body.parse().unwrap(), header("mcp-session-id"), header("authorization")),
        "/.well-known/oauth-protected-resource/mcp" => {
            reply(json!({"resource": format!("{origin}/mcp"), "authorization_servers": [origin]}))
        }
        "/.well-known/oauth-authorization-server" => reply(json!({
            "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": format!("{origin}/register"), "code_challenge_methods_supported": ["S256"],
        })),
        "/register" => reply(json!({"client_id": "registered"})),
        "/token" => remote.issue(
            &url::form_urlencoded::parse(body.as_bytes()).into_owned().collect(),
            header("authorization"),
        ),
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

impl Remote {
    fn serve(&mut self, message: &Value, session: &str, authorization: &str) -> Response {
        let result = match message["method"].as_str().unwrap() {
            "initialize" => {
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "mock", "version": "1"}})
            }
            _ if session.is_empty() => return StatusCode::BAD_REQUEST.into_response(),
            _ if session != self.session.to_string() => return StatusCode::NOT_FOUND.into_response(),
            "tools/list" => json!({"tools": [tool("pay")], "nextCursor": ""}),
            "tools/call" => {
                if let Some(status) = self.refuses_next_call.take() {
                    return StatusCode::from_u16(status).unwrap().into_response();
                }
                self.ran.push(authorization.into());
                text(format!("paid {authorization}").trim())
            }
            _ => return StatusCode::ACCEPTED.into_response(),
        };
        let answer = reply(json!({"jsonrpc": "2.0", "id": message["id"], "result": result}));
        ([("mcp-session-id", self.session.to_string())], answer).into_response()
    }

    fn issue(&mut self, form: &HashMap<String, String>, authorization: &str) -> Response {
        let is_good = match form["grant_type"].as_str() {
            "client_credentials" => {
                authorization == format!("Basic {}", STANDARD.encode("gate:hunter2hunter2"))
            }
            "authorization_code" => {
                URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"])) == self.challenge
            }
            _ => form["refresh_token"] == format!("refresh-{}", self.issued),
        };
        if !is_good || form["resource"] != format!("{}/mcp", self.origin) {
            return (StatusCode::BAD_REQUEST, reply(json!({"error": "invalid_grant"}))).into_response();
        }
        (self.token, self.issued) = (self.token + 1, self.issued + 1);
        let (access, refresh) = (format!("access-{}", self.token), format!("refresh-{}", self.issued));
        reply(
            json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600}),
        )
    }
}

/// `oauth` is the lines of that section, in which `ORIGIN` stands for the mock's.
fn remote(oauth: Option<&str>) -> (Project, Shared, tokio::runtime::Runtime) {
    let server = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let section = oauth.map(|lines| format!("[mcp.shop.oauth]\n{}\n", lines.replace("ORIGIN", &origin)));
    let project = Project::new(&format!("[mcp.shop]\nurl = '{origin}/mcp'\n{}", section.unwrap_or_default()));
    project.policy("before_tool", "open", "allow := true");
    let remote = Shared::new(Remote { origin, needs_token: oauth.is_some(), ..Remote::default() }.into());
    let routes = axum::Router::new().fallback(answer).with_state(Arc::clone(&remote));
    server.spawn(async { axum::serve(listener, routes).await });
    (project, remote, server)
}

#[test]
fn a_call_that_the_server_refused_did_not_happen_and_only_a_failure_is_unknown() {
    let (project, remote, _server) = remote(None);
    let mut client = Client::start(&project, Era::Handshake, &["mcp"]);
    remote.lock().unwrap().session += 1;
    assert_eq!(client.call("pay", json!({})), text("paid"));
    for (status, cause) in [(401, "HTTP 401"), (403, "HTTP 403"), (429, "try again later")] {
        remote.lock().unwrap().refuses_next_call = Some(status);
        let told = client.refusal("pay", json!({}));
        assert!(told.contains(cause) && !told.contains("UNKNOWN"), "{told}");
    }
    assert!(project.unknown().is_empty());
    remote.lock().unwrap().refuses_next_call = Some(502);
    assert!(client.refusal("pay", json!({})).contains("OUTCOME UNKNOWN"));
    assert_eq!(remote.lock().unwrap().ran.len(), 1);
}

#[test]
fn client_credentials_get_a_token_and_another_when_that_is_refused() {
    let oauth =
        "grant = 'client_credentials'\nissuer = 'ORIGIN'\nclient_id = 'gate'\nclient_secret_env = 'TOKEN'";
    let (project, remote, _server) = remote(Some(oauth));
    let mut client = Client::start(&project, Era::Handshake, &["mcp"]);
    for _ in 0..2 {
        assert_eq!(client.call("pay", json!({})), text("paid Bearer [masked]"));
        remote.lock().unwrap().token += 1;
    }
    assert_eq!(remote.lock().unwrap().ran, ["Bearer access-1", "Bearer access-3"]);
    drop(client);

    let wrong = project.command(&["mcp", "pins", "fetch"]).env("TOKEN", "not-the-secret").output().unwrap();
    assert!(
        !crate::support::Ran::from(wrong).exits(1).says("invalid_grant").stderr.contains("not-the-secret")
    );
    project.replace("seamgate.toml", "issuer = ", "# ").run(&["mcp"]).exits(2).says("oauth.issuer");
}

#[test]
fn one_login_is_renewed_by_later_processes() {
    let (project, remote, _server) = remote(Some(""));
    project.run(&["call", "pay"]).exits(1).says("seamgate mcp login shop");
    let mut login = project.command(&["mcp", "login", "shop"]).spawn().unwrap();
    let mut lines = BufReader::new(login.stdout.take().unwrap()).lines();
    let page = lines.find_map(|line| url::Url::parse(line.unwrap().trim()).ok()).unwrap();
    let asked: HashMap<_, _> = page.query_pairs().into_owned().collect();
    assert_eq!(asked["client_id"], "registered");
    remote.lock().unwrap().challenge = asked["code_challenge"].clone();
    let browser = Visitor::of(asked["redirect_uri"].trim_end_matches("/callback"));
    browser.get("/callback?code=forged&state=other").is(400);
    browser.get(&format!("/callback?code=granted&state={}", asked["state"])).is(200);
    finish(login).exits(0);
    let file = project.path(".seamgate/logins/shop.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);

    for _ in 0..3 {
        project.run(&["call", "pay"]).exits(0);
        remote.lock().unwrap().token += 1;
    }
    assert_eq!(remote.lock().unwrap().issued, 3);
    remote.lock().unwrap().issued += 1;
    project.run(&["call", "pay"]).exits(1).says("could not be renewed");
    // A token is for the address that it was got for.
    project
        .replace("seamgate.toml", "/mcp'", "/mcp/'")
        .run(&["call", "pay"])
        .exits(1)
        .says("nobody has logged in");
}
