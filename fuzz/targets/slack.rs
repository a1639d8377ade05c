//! A request from Slack is accepted only once, while it is recent, and with the signature of its exact bytes.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::Utc;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;

use super::{APPROVE, App, REJECT, read_press};
use crate::contract::ErrorKind;
use crate::contract::limits::SLACK_REQUEST_AGE;
use crate::fuzzing::Target;
use crate::harness::Harness;

const NAME: &str = "slack";

pub(crate) const TARGETS: &[Target] =
    &[Target { name: NAME, check, seeds, sources: &["src/outbox/slack/buttons.rs"] }];

static HARNESS: LazyLock<Harness> = LazyLock::new(|| Harness::builder().store_in_memory().build().unwrap());

/// Setting a variable needs `unsafe`, so the signing secret is the target's name, which is in one already.
static APP: LazyLock<App> = LazyLock::new(|| App {
    api_url: String::new(),
    token_variable: String::new(),
    signing_secret_variable: "FUZZ_TARGET".into(),
    channels: BTreeMap::new(),
    users: BTreeMap::new(),
});

/// Makes each body new to the store, since the fuzzer repeats inputs.
static SENT: AtomicU64 = AtomicU64::new(0);

fn form(action: &str, user: &str, value: &str) -> String {
    let payload = json!({
        "type": "block_actions", "user": {"id": user}, "channel": {"id": "C1"},
        "actions": [{"action_id": action, "value": value}],
    });
    url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &payload.to_string()).finish()
}

fn digest(secret: &str, timestamp: &str, body: &[u8]) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    mac.update(&[format!("v0:{timestamp}:").as_bytes(), body].concat());
    hex::encode(mac.finalize().into_bytes())
}

fn seeds() -> Vec<Vec<u8>> {
    let now = Utc::now().timestamp().to_string();
    let seed = |action| {
        let body = form(action, "U1", "ap_1 0123abcd");
        format!("{now}\nv0={}\n{body}", digest("another secret", &now, body.as_bytes())).into_bytes()
    };
    [APPROVE, REJECT, "open"].map(seed).into()
}

/// The input is a line with the timestamp, a line with the signature, and the body.
fn check(input: &[u8]) {
    let mut parts = input.splitn(3, |byte| *byte == b'\n');
    let (Some(timestamp), Some(signature), Some(body)) = (parts.next(), parts.next(), parts.next()) else {
        return;
    };
    let [timestamp, signature] = [timestamp, signature].map(String::from_utf8_lossy);
    let body = [body, format!("&sent={}", SENT.fetch_add(1, Ordering::Relaxed)).as_bytes()].concat();
    let refusal = |timestamp: &str, signature: &str, body: &[u8]| {
        APP.receive(HARNESS.gate(), timestamp, signature, body).err().map(|error| error.kind())
    };
    assert_eq!(refusal(&timestamp, &signature, &body), Some(ErrorKind::Forbidden));

    let now = Utc::now().timestamp();
    let genuine = digest(NAME, &now.to_string(), &body);
    let send = |digest: &str, body: &[u8]| refusal(&now.to_string(), &format!("v0={digest}"), body);
    assert_eq!(send(&genuine, &body[1..]), Some(ErrorKind::Forbidden));
    assert_eq!(send(&genuine, &body), None);
    // A replay is refused however its signature is spelt.
    assert_eq!(send(&genuine.to_uppercase(), &body), Some(ErrorKind::Failed));

    if refusal(&timestamp, &format!("v0={}", digest(NAME, &timestamp, &body)), &body).is_none() {
        // The clock has moved on since `now`, by at most the time that `fuzz/run` allows an input.
        assert!(timestamp.parse::<i64>().unwrap().abs_diff(now) <= SLACK_REQUEST_AGE.as_secs() + 10);
    }

    // No text inside a field changes another field.
    let text = String::from_utf8_lossy(input);
    let press = read_press(form(REJECT, &text, &format!("ap_1 {text}")).as_bytes()).unwrap();
    assert!(!press.approves);
    assert_eq!(
        [&*press.user, &*press.channel, &*press.request, &*press.fingerprint],
        [&*text, "C1", "ap_1", &*text]
    );
}
