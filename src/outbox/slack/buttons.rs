//! The Approve and Reject buttons: checking that a press came from Slack, and answering the request.

#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../../fuzz/targets/slack.rs"]
pub(crate) mod fuzzing;

use chrono::DateTime;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sha2::Sha256;

use super::App;
use super::message::{APPROVE, REJECT, fingerprint, shows_whole};
use crate::contract::limits::SLACK_REQUEST_AGE;
use crate::contract::{Error, Result, duration};
use crate::gate::{Approving, Gate};
use crate::ledger::Approval;
use crate::tool::Secrets;

/// A press of one of our buttons, in a request that Slack has signed.
pub(crate) struct Press {
    pub(super) user: String,
    pub(super) channel: String,
    approves: bool,
    request: String,
    /// The fingerprint of the values that the message showed.
    fingerprint: String,
}

impl App {
    /// Verifies a request from Slack, and refuses one that is forged, stale or replayed. `None` if it is not
    /// a press of one of our buttons.
    pub(crate) fn receive(
        &self,
        gate: &Gate,
        timestamp: &str,
        signature: &str,
        body: &[u8],
    ) -> Result<Option<Press>> {
        let secret = Secrets::default()
            .read(&self.signing_secret_variable)
            .map_err(|error| Error::config(error.message))?;
        if secret.trim().is_empty() {
            return Err(Error::config(format!(
                "{} is blank; set it to the app's signing secret",
                self.signing_secret_variable
            )));
        }
        let mut mac = Hmac::<Sha256>::new_from_slice(secret.trim().as_bytes()).map_err(Error::failed)?;
        mac.update(&[b"v0:", timestamp.as_bytes(), b":", body].concat());
        let digest =
            signature.strip_prefix("v0=").and_then(|digest| hex::decode(digest).ok()).unwrap_or_default();
        mac.verify_slice(&digest).map_err(|_| {
            Error::forbidden("this request does not have Slack's signature; check the app's signing secret")
        })?;

        let sent = timestamp.parse().ok().and_then(|seconds| DateTime::from_timestamp(seconds, 0));
        let is_recent = |sent: &DateTime<_>| {
            (gate.store().now() - *sent).abs().to_std().is_ok_and(|age| age <= SLACK_REQUEST_AGE)
        };
        let sent = sent.filter(is_recent).ok_or_else(|| {
            Error::forbidden("this request's time is more than five minutes from the server's")
        })?;
        // Remember the request for twice as long as it could be accepted, in case the clock steps back. The
        // key is the decoded digest, because hex can spell one signature in many ways.
        let until = duration::after(sent, 2 * SLACK_REQUEST_AGE);
        if !gate.store().write(|tx| tx.note_slack_request(&hex::encode(&digest), until))? {
            return Err(Error::conflict("this request has been received before"));
        }
        Ok(read_press(body))
    }

    /// Answers the request for approval in the name of the user who pressed.
    pub(crate) fn answer(&self, gate: &Gate, press: &Press) -> Result<Approval> {
        let by = self.users.get(&press.user).ok_or_else(|| {
            Error::forbidden(format!(
                "your Slack user, {}, is not in `approvals.slack.users`; ask an operator to add you",
                press.user
            ))
        })?;
        let gate = gate.tenant(&by.tenant);
        if !press.approves {
            return gate.reject(&press.request, by, "");
        }
        let is_as_seen =
            |approval: &Approval| fingerprint(approval) == press.fingerprint && shows_whole(approval);
        let approving =
            Approving { reason: "in Slack", is_as_seen: Some(&is_as_seen), ..Approving::default() };
        gate.give_approval(&press.request, by, approving)
    }
}

fn read_press(body: &[u8]) -> Option<Press> {
    let (_, payload) = url::form_urlencoded::parse(body).find(|(name, _)| name == "payload")?;
    let payload: Value = serde_json::from_str(&payload).ok()?;
    let text = |pointer| payload.pointer(pointer).and_then(Value::as_str);
    let action = text("/actions/0/action_id").filter(|action| [APPROVE, REJECT].contains(action))?;
    let (request, fingerprint) = text("/actions/0/value")?.split_once(' ')?;
    (text("/type")? == "block_actions").then_some(Press {
        user: text("/user/id")?.into(),
        channel: text("/channel/id")?.into(),
        approves: action == APPROVE,
        request: request.into(),
        fingerprint: fingerprint.into(),
    })
}
