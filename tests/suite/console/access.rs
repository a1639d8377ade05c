//! Who gets into the console, and what they may do there.

use crate::support::browser::{SIGN_IN, Shown, Visitor};
use crate::support::shop::{amount, shop, text};

const APPROVE: [(&str, &str); 1] = [("answer", "approve")];

#[test]
fn a_sign_in_works_on_every_server_until_its_token_is_revoked_or_it_signs_out() {
    let shop = shop();
    let token = shop.run(&["tokens", "create", "maria", "--scope", "approve", "--json"]).last();
    let (one, other, secret) = (shop.serve(), shop.serve(), text(&token["token"]));
    assert!(one.hello["sign_in"].is_null());
    one.visitor().post(SIGN_IN, &[("token", "sgt_wrong")]).is(403).reads("unknown, revoked or expired");
    one.visitor().post(SIGN_IN, &[("token", &shop.token("alice"))]).is(403).reads("cannot be an agent's");

    let (staying, leaving) = (one.signed_in(&secret), one.signed_in(&secret));
    let elsewhere = Visitor { cookie: staying.cookie.clone(), ..other.visitor() };
    let csrf = leaving.get("/console").field("csrf");
    assert!(leaving.post("/console/sign-out", &[("csrf", &csrf)]).header("set-cookie").contains("Max-Age=0"));
    leaving.get("/console").is(303);
    elsewhere.get("/console").is(200).reads("maria");
    shop.run(&["tokens", "revoke", &text(&token["id"])]).exits(0);
    assert!(elsewhere.get("/console").is(303).header("location").starts_with(SIGN_IN));
}

#[test]
fn a_person_lands_where_they_asked_and_never_on_another_site() {
    let shop = shop();
    let (token, served) = (shop.token("maria --scope audit"), shop.serve());
    let (visitor, wanted) = (served.visitor(), "/console/log?tool=a.b");
    let form = visitor.get(visitor.get(wanted).is(303).header("location"));
    let land = |next: &str| visitor.post(SIGN_IN, &[("token", &token), ("next", next)]).is(303);
    let landed = land(&form.field("next"));
    assert_eq!(landed.header("location"), wanted);
    assert!(landed.header("set-cookie").ends_with("; HttpOnly; SameSite=Lax; Path=/console"));
    for next in
        ["//evil.example", "https://evil.example/console/", "/console/../..//evil", "/console/\r\nx: y"]
    {
        assert_eq!(land(next).header("location"), "/console");
    }
}

#[test]
fn a_form_needs_its_token_and_our_origin() {
    let shop = shop();
    let (token, served, id) =
        (shop.token("maria --scope approve"), shop.serve(), shop.ask("pay", &amount(400)));
    let (maria, path) = (served.signed_in(&token), format!("/console/requests/{id}"));
    let of_another = served.signed_in(&token).get(&path).field("csrf");
    for csrf in ["", &of_another] {
        maria.submit(&path, &[("csrf", csrf), APPROVE[0]]).is(403).reads("out of date");
    }
    for origin in ["", "null", "http://127.0.0.1:1", "https://evil.example"] {
        let forged = Visitor { origin: origin.into(), ..maria.clone() };
        forged.submit(&path, &APPROVE).is(403).reads("another site");
        forged.post(SIGN_IN, &[("token", &token)]).is(403);
    }
    assert_eq!(shop.status_of(&id), "pending");
    for path in [SIGN_IN, &path, "/console/nothing", "/console/assets/live.js"] {
        let shown = maria.get(path);
        let policy = shown.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
        assert!(!policy.contains("unsafe") && !shown.body.contains(" style="));
    }
}

#[test]
fn behind_https_the_cookie_is_secure_and_the_webhook_links_to_the_request() {
    let shop = shop();
    shop.set("server", "public_url = 'https://gate.example/console'")
        .run(&["budgets"])
        .exits(2)
        .says("no path");
    shop.replace("seamgate.toml", "example/console", "example/");
    shop.set("approvals", "notify.command = ['sh', '-c', 'cat > told.json']");
    let (served, id) = (shop.serve(), shop.ask("pay", &amount(400)));
    assert!(served.hello["sign_in"].is_null());
    assert!(
        shop.read("told.json").contains(&format!(r#""url":"https://gate.example/console/requests/{id}""#))
    );

    let token = shop.token("maria --scope approve");
    served.visitor().post(SIGN_IN, &[("token", &token)]).is(403);
    let proxied = Visitor { origin: "https://gate.example".into(), ..served.visitor() };
    let entered = proxied.post(SIGN_IN, &[("token", &token)]).is(303);
    assert!(
        entered.header("set-cookie").starts_with("__Host-")
            && entered.header("set-cookie").ends_with("Secure")
    );
}

#[test]
fn scopes_roles_and_tenants_are_those_of_the_api() {
    let shop = shop();
    let (served, id) = (shop.serve(), shop.ask("pay", &amount(400)));
    let (person, path) = (|words| served.signed_in(&shop.token(words)), format!("/console/requests/{id}"));
    person("alice --scope approve")
        .submit(&path, &APPROVE)
        .is(403)
        .reads("Nobody approves their own request");
    person("fin --scope approve").submit(&path, &APPROVE).is(403).reads("none of the roles");
    person("mo --scope audit").submit(&path, &APPROVE).is(403).reads("needs the scope approve");

    let zed = person("zed --scope approve,audit,operate");
    zed.submit(&path, &APPROVE).is(404);
    for page in ["/console", "/console/log", &format!("{path}/whole")] {
        assert!(!zed.get(page).words().contains("400"), "{page}");
    }
    zed.get("/console/audit").reads("No verdicts");
    zed.submit("/console/halts", &[("scope", "all")]).is(403);
    zed.submit("/console/audit", &[]).is(403);

    let maria = person("maria --scope approve");
    for page in ["outcomes", "budgets", "halts", "log", "runs/any", "audit"] {
        maria.get(&format!("/console/{page}")).is(403);
    }
    maria.submit(&path, &APPROVE).is(303);
    let approved = shop.run(&["approvals", "show", &id, "--json"]).last();
    assert_eq!(approved["votes"][0]["by"]["identity"], "authenticated");
}

#[test]
fn the_first_link_works_once_and_the_log_says_that_nobody_was_checked() {
    let shop = shop();
    let (served, id) = (shop.serve(), shop.ask("pay", &amount(400)));
    let link = text(&served.hello["sign_in"]);
    let secret = link.split_once('#').unwrap().1;
    served.visitor().post(SIGN_IN, &[("link", "guess"), ("name", "maria")]).is(403);
    served.visitor().post(SIGN_IN, &[("link", secret), ("name", "nobody")]).is(200).reads("Who are you?");
    let maria = served.visitor().enter(&[("link", secret), ("name", "maria")]);
    served.visitor().post(SIGN_IN, &[("link", secret), ("name", "mo")]).is(403).reads("has been used");

    maria.submit(&format!("/console/requests/{id}"), &APPROVE).is(303);
    let vote = shop.log().into_iter().find(|record| record["status"] == "approved").unwrap();
    assert_eq!(vote["identity"], "asserted");
    assert!(!served.said().contains(secret));
    shop.run(&["audit", "erase", "--principal", "maria", "--reason", "left"]).exits(0);
    maria.get("/console").is(303);
}

#[test]
fn a_used_link_takes_someone_who_is_signed_in_to_the_console() {
    let shop = shop();
    let served = shop.serve();
    let link = text(&served.hello["sign_in"]);
    let secret = link.split_once('#').unwrap().1;
    let maria = served.visitor().enter(&[("link", secret), ("name", "maria")]);
    let again = maria.post(SIGN_IN, &[("link", secret), ("name", "mo")]).is(303);
    assert_eq!([again.header("location"), again.header("set-cookie")], ["/console", ""]);
    let stale = Visitor { cookie: format!("{}0", maria.cookie), ..maria };
    stale.post(SIGN_IN, &[("link", secret)]).is(403).reads("has been used");
}

#[test]
fn signing_in_again_leads_back_to_the_page_that_a_form_was_on() {
    let shop = shop();
    let (token, served) = (shop.token("maria --scope approve"), shop.serve());
    let page = "/console/requests/apr_1?edit=1";
    let referrer = format!("Referer: {}{page}", served.visitor().origin);
    let next = |sent: Shown| served.visitor().get(sent.is(303).header("location")).field("next");
    assert_eq!(next(served.visitor().post_with("/console/outcomes/x", &referrer, &[])), page);

    let maria = served.signed_in(&token);
    let outdated = maria.post_with("/console/requests/apr_1", &referrer, &[("csrf", "old")]).is(403);
    assert!(outdated.body.contains(&format!(r#"href="{page}""#)));
    let csrf = maria.get("/console").field("csrf");
    assert_eq!(next(maria.post_with("/console/sign-out", &referrer, &[("csrf", &csrf)])), page);
}
