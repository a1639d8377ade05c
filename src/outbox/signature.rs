//! Signing a webhook's message, as the Standard Webhooks specification says.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::audit::Record;
use crate::store::system_time;

/// The shortest key that the specification allows.
const SHORTEST_KEY_BYTES: usize = 24;

/// The id of the message about a record. It is the same for each retry, and differs between logs.
pub(super) fn id_of(record: &Record) -> String {
    format!("msg_{}_{:.16}", record.seq, record.prev)
}

/// The three headers for one attempt to send `body`.
pub(super) fn headers(secret: &str, id: &str, body: &str) -> Option<[(&'static str, String); 3]> {
    let key = STANDARD.decode(secret.trim().trim_start_matches("whsec_")).ok();
    let mut mac = Hmac::<Sha256>::new_from_slice(&key.filter(|key| key.len() >= SHORTEST_KEY_BYTES)?).ok()?;
    let time = system_time().timestamp().to_string();
    mac.update(format!("{id}.{time}.{body}").as_bytes());
    let signature = format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()));
    Some([("webhook-id", id.into()), ("webhook-timestamp", time), ("webhook-signature", signature)])
}
