//! Single sign-on to the console, against a mock provider.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::browser::{SIGN_IN, Shown, Visitor};
use crate::support::identity_provider::{ACCESS_TOKEN, CLIENT_ID, MockProvider};
use crate::support::served::Served;
use crate::support::shop::{amount, shop, wait_until};

const START: &str = "/console/sign-in/start";
const APPROVE: [(&str, &str); 1] = [("answer", "approve")];

fn trusting(provider: &MockProvider, more: &str) -> Project {
    let shop = shop();
    shop.set("server.oidc", &format!("issuer = '{}'\nclient_id = '{CLIENT_ID}'\n{more}", provider.issuer));
    shop
}

fn with_cookie_of(shown: &Shown, visitor: Visitor) -> Visitor {
    Visitor { cookie: shown.header("set-cookie").split(';').next().unwrap().into(), ..visitor }
}

/// A browser that has been to the provider, and the callback that it was given.
fn attempt(visitor: Visitor, provider: &MockProvider, next: &str, changes: &Value) -> (Visitor, String) {
    let next: String = url::form_urlencoded::byte_serialize(next.as_bytes()).collect();
    let started = visitor.get(&format!("{START}?next={next}")).is(303);
    (with_cookie_of(&started, visitor), provider.authorize(started.header("location"), changes))
}

/// The answer to the callback.
fn try_sign_in(served: &Served, provider: &MockProvider, changes: &Value) -> Shown {
    let (browser, callback) = attempt(served.visitor(), provider, "/console", changes);
    browser.get(&callback)
}

fn sign_in(served: &Served, provider: &MockProvider, changes: &Value) -> Visitor {
    with_cookie_of(&try_sign_in(served, provider, changes).is(303), served.visitor())
}

#[track_caller]
fn is_refused(shown: Shown, status: u16, words: &str) -> Shown {
    assert_eq!(shown.header("set-cookie"), "");
    shown.is(status).reads(words).reads("Continue with single sign-on")
}

#[test]
fn a_manager_lands_on_their_request_though_each_step_reaches_another_server() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    shop.set("server", "public_url = 'https://gate.example'");
    let (one, other, id) = (shop.serve(), shop.serve(), shop.ask("pay", &amount(400)));
    let path = format!("/console/requests/{id}");
    let form = one.visitor().get(one.visitor().get(&path).is(303).header("location"));
    let link = format!(r#"href="https://gate.example{START}?next={}""#, path.replace('/', "%2F"));
    assert!(form.body.contains(&link), "{}", form.body);

    let (browser, callback) = attempt(one.visitor(), &provider, &path, &json!({}));
    assert!(browser.cookie.starts_with("__Host-"));
    let browser = Visitor { cookie: browser.cookie, ..other.visitor() };
    let landed = browser.get(&callback).is(303);
    assert_eq!(landed.header("location"), path);

    let maria = with_cookie_of(&landed, Visitor { origin: "https://gate.example".into(), ..one.visitor() });
    maria.submit(&path, &APPROVE).is(303);
    let by = &shop.run(&["approvals", "show", &id, "--json"]).last()["votes"][0]["by"];
    assert_eq!([&by["id"], &by["identity"]], ["00u1", "authenticated"]);
    maria.get("/console/log").is(403);
    shop.replays();

    is_refused(Visitor { cookie: browser.cookie, ..one.visitor() }.get(&callback), 403, "used already");
    assert_eq!(provider.behaviour().exchanges, 1);
}

#[test]
fn of_callbacks_that_race_only_one_signs_in() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    let served = shop.serve();
    let (browser, callback) = attempt(served.visitor(), &provider, "/console", &json!({}));
    let mut statuses = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| browser.get(&callback).status)).map(|thread| thread.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [303, 403, 403, 403]);
}

#[test]
fn a_callback_works_only_in_the_browser_and_for_the_attempt_that_asked_for_it() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    let served = shop.serve();
    let (browser, callback) = attempt(served.visitor(), &provider, "/console/answered", &json!({}));
    let (victim, _) = attempt(served.visitor(), &provider, "/console", &json!({}));
    for stranger in [served.visitor(), victim] {
        is_refused(stranger.get(&callback), 403, "not started in this browser");
    }
    let (without_state, _) = callback.split_once("&state").unwrap();
    for forged in [without_state, &format!("{callback}0"), &callback.replace("state=", "state=0")] {
        is_refused(browser.get(forged), 403, "not started in this browser");
    }
    assert_eq!(provider.behaviour().exchanges, 0);

    // PKCE: the code of one attempt is no use to another.
    is_refused(browser.get(&callback.replace("code-0", "code-1")), 403, "refused the code");
    // A second tab does not spoil the first.
    let (browser, second) = attempt(browser, &provider, "/console", &json!({}));
    assert_eq!(browser.get(&callback).is(303).header("location"), "/console/answered");
    browser.get(&second).is(303);
}

#[test]
fn an_id_token_must_pass_every_check() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    let served = shop.serve();
    for (changes, why) in [
        (json!({"iss": "https://other.example"}), "another issuer"),
        (json!({"aud": "other"}), "another audience"),
        (json!({"aud": [CLIENT_ID, "other"]}), "another client"),
        (json!({"azp": "other"}), "another client"),
        (json!({"nonce": "other"}), "another sign-in"),
        (json!({"nonce": null}), "another sign-in"),
        (json!({"exp": 1000}), "expired"),
        (json!({"sub": null}), "no sub"),
        (json!({"sub": "00u2"}), "about someone else"),
        (
            json!({"roles": ["manager"]}),
            "seamgate:approve, seamgate:audit or seamgate:operate in the claim roles",
        ),
        (json!({"roles": ["seamgate:agent", "seamgate:approve"]}), "cannot be an agent's"),
        (json!({"roles": null, "_claim_names": {"roles": "src1"}}), "group overage"),
    ] {
        is_refused(try_sign_in(&served, &provider, &changes), 403, why);
    }
    sign_in(&served, &provider, &json!({"aud": [CLIENT_ID, "other"], "azp": CLIENT_ID}));
    provider.behaviour().signing_key = 2;
    is_refused(try_sign_in(&served, &provider, &json!({})), 403, "signature");
}

#[test]
fn a_providers_refusal_is_shown_as_text_and_keeps_the_link() {
    let provider = MockProvider::start();
    provider.behaviour().discovery["authorization_response_iss_parameter_supported"] = true.into();
    let shop = trusting(&provider, "");
    let served = shop.serve();
    let (browser, callback) = attempt(served.visitor(), &provider, "/console/answered", &json!({}));
    let denied = callback.replace("code=code-0", "error=access_denied&error_description=%3Cb%3ENot+assigned");
    let page = is_refused(browser.get(&denied), 403, "access_denied: &lt;b&gt;Not assigned");
    assert_eq!(page.field("next"), "/console/answered");
    // With no attempt of its own, a link cannot put words on the page.
    assert!(!served.visitor().get(&denied).is(403).body.contains("Not assigned"));

    for issuer in ["", "&iss=https://other.example"] {
        is_refused(browser.get(&format!("{callback}{issuer}")), 403, "another issuer");
    }
    let callback = format!("{callback}&iss={}", provider.issuer);
    is_refused(browser.get(&callback.replace("code=code-0&", "")), 403, "no code");
    browser.post(&callback, &[]).is(405);
    browser.get(&callback).is(303);
}

#[test]
fn a_sign_in_never_leads_to_another_site() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    let served = shop.serve();
    let long = format!("/console/log?tool={}", "x".repeat(2000));
    for next in [
        "//evil.example",
        "https://evil.example/console/",
        "/console/../..//evil",
        "/console/\\x",
        START,
        &long,
    ] {
        let (browser, callback) = attempt(served.visitor(), &provider, next, &json!({}));
        assert_eq!(browser.get(&callback).is(303).header("location"), "/console");
    }
    let elsewhere = served.visitor().get_with(START, "Host: evil.example");
    is_refused(elsewhere, 400, "needs server.public_url");
}

#[test]
fn a_provider_that_cannot_be_used_signs_nobody_in_and_the_operator_is_told_why() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    let good = provider.behaviour().discovery.clone();
    for (key, value, why) in [
        ("issuer", json!(format!("{}/", provider.issuer)), "exactly the same"),
        ("token_endpoint", json!("ftp://127.0.0.1/token"), "must be https"),
        ("jwks_uri", json!("keys.json"), "not a URL"),
        ("authorization_endpoint", Value::Null, "discovery document"),
    ] {
        provider.behaviour().discovery[key] = value;
        let served = shop.serve();
        is_refused(served.visitor().get(START), 503, "can’t use your identity provider");
        served.will_say(why);
        provider.behaviour().discovery = good.clone();
    }
    let served = shop.serve();
    provider.behaviour().userinfo = Value::Null;
    is_refused(try_sign_in(&served, &provider, &json!({})), 503, "can’t use your identity provider");
    served.will_say("server.oidc.userinfo");
    assert!(!served.said().contains(ACCESS_TOKEN) && !served.said().contains("code-0"));
    sign_in(&shop.set("server.oidc", "userinfo = false").serve(), &provider, &json!({}));
}

#[test]
fn the_clients_secret_is_sent_as_the_provider_asks() {
    let provider = MockProvider::start();
    // Cargo sets this for every test, so the server inherits it.
    let shop = trusting(&provider, "client_secret_env = 'CARGO_PKG_NAME'");
    provider.behaviour().client_secret = Some("another".into());
    let served = shop.serve();
    is_refused(try_sign_in(&served, &provider, &json!({})), 503, "identity provider");
    served.will_say("invalid_client");

    provider.behaviour().client_secret = std::env::var("CARGO_PKG_NAME").ok();
    sign_in(&served, &provider, &json!({}));
    provider.behaviour().discovery["token_endpoint_auth_methods_supported"] = json!(["client_secret_post"]);
    sign_in(&shop.serve(), &provider, &json!({}));
}

#[test]
fn a_mistake_in_the_settings_stops_the_server_and_repeats_no_secret() {
    let provider = MockProvider::start();
    for (more, why) in [
        ("client_secret_env = 'hunter2'", "is not set"),
        ("client_secret = 'hunter2'", "name that in `client_secret_env`"),
        ("expires_after = '13h'", "at most 12 hours"),
        ("claims.roles = 5", "a list of names"),
    ] {
        let ran = trusting(&provider, more).run(&["serve", "--child"]).exits(2).says(why);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
    let shop = trusting(&provider, "");
    shop.replace("seamgate.toml", "'http:", "'ftp:")
        .run(&["serve", "--child"])
        .exits(2)
        .says("must be https");
    crate::support::shop::shop().serve().visitor().get(START).is(404).reads("no single sign-on");
}

#[test]
fn claims_are_mapped_as_for_bearer_tokens_and_userinfo_only_adds_to_them() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    let claims = "claims = { id = 'preferred_username', roles = 'groups', tenant = 'org' }";
    shop.write("keys.json", r#"{"keys": []}"#);
    shop.set(
        "server.jwt",
        &format!("issuer = 'i'\naudience = 'a'\njwks = 'keys.json'\nscope_prefix = 'gate.'\n{claims}"),
    );
    provider.behaviour().userinfo =
        json!({"sub": "00u1", "preferred_username": "mallory", "groups": ["buyer", "gate.approve"]});
    let (served, id) = (shop.serve(), shop.ask("pay", &amount(400)));
    let kim = sign_in(&served, &provider, &json!({"preferred_username": "kim", "org": 42}));
    assert!(!kim.get("/console").is(200).reads("kim").reads("buyer").body.contains("mallory"));
    kim.get(&format!("/console/requests/{id}")).is(404);
}

#[test]
fn nobody_approves_their_own_request_by_signing_in_under_another_name() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    provider.behaviour().userinfo["email"] = "Alice@example.com".into();
    let (served, id) = (shop.serve(), shop.ask("pay", &amount(400)));
    let alice = sign_in(&served, &provider, &json!({}));
    alice.submit(&format!("/console/requests/{id}"), &APPROVE).is(403).reads("approves their own request");
    assert_eq!(shop.status_of(&id), "pending");
}

#[test]
fn a_sign_in_ends_with_its_time_its_provider_or_its_person() {
    let provider = MockProvider::start();
    let shop = trusting(&provider, "");
    let served = shop.serve();
    assert!(served.hello["sign_in"].is_null());
    let maria = sign_in(&served, &provider, &json!({}));
    maria.submit(&format!("/console/requests/{}", shop.ask("pay", &amount(400))), &APPROVE).is(303);

    let changed =
        shop.replace("seamgate.toml", &provider.issuer, &format!("{}/new", provider.issuer)).serve();
    Visitor { cookie: maria.cookie.clone(), ..changed.visitor() }.get("/console").is(303);
    shop.run(&["audit", "erase", "--principal", "00u1", "--reason", "left"]).exits(0);
    assert!(maria.get("/console").is(303).header("location").starts_with(SIGN_IN));

    let shop = trusting(&provider, "expires_after = '1s'");
    let served = shop.serve();
    let briefly = sign_in(&served, &provider, &json!({}));
    wait_until(|| briefly.get("/console").status == 303);
}
