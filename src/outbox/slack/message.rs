//! Messages for Slack. Whatever an agent, a rule or a person wrote goes into `plain_text` blocks, in which
//! Slack makes no mention, link or formatting. Only our own words are `mrkdwn`.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::audit::Entry;
use crate::contract::text::clipped;
use crate::contract::{Seam, duration, json};
use crate::gate::Gate;
use crate::ledger::{Approval, ApprovalStatus, CallState, Vote};
use crate::outbox::request::request_url;

/// The action ids of the two buttons.
pub(super) const APPROVE: &str = "approve";
pub(super) const REJECT: &str = "reject";

/// The most that Slack takes in one section.
const SECTION_CHARS: usize = 3000;
/// So that no one reason or name crowds out the others.
const LINE_CHARS: usize = 300;

/// Characters that cannot be seen, or that move the text around them.
static HIDDEN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]").ok());

/// A request for approval, as Slack is to show it.
pub(in crate::outbox) struct Request<'a> {
    approval: &'a Approval,
    url: Option<String>,
    has_buttons: bool,
    /// The state of the call that used the approval. A result that is an error counts as a failure.
    outcome: Option<CallState>,
    /// The arguments of that call, if a rule made them differ from those that were approved.
    rewritten: Option<Value>,
}

impl<'a> Request<'a> {
    pub(in crate::outbox) fn new(approval: &'a Approval, console: Option<&String>) -> Self {
        Self {
            approval,
            url: request_url(console, &approval.id),
            has_buttons: false,
            outcome: None,
            rewritten: None,
        }
    }

    pub(super) fn with_buttons(self) -> Self {
        Self { has_buttons: true, ..self }
    }

    pub(in crate::outbox) async fn with_outcome(self, gate: &Gate) -> Result<Self, String> {
        let Some(id) = self.approval.call.clone() else { return Ok(self) };
        let call =
            gate.blocking(move |gate| gate.call(&id)).await.flatten().map_err(|error| error.to_string())?;
        let body = call.as_ref().and_then(|call| call.body());
        let sent = body.map(|body| &body.args).filter(|_| self.approval.seam == Seam::BeforeTool);
        let state = |state| match state {
            CallState::Done if body.is_some_and(|body| body.is_error) => CallState::Failed,
            other => other,
        };
        Ok(Self {
            outcome: call.as_ref().map(|call| state(call.state)),
            rewritten: sent.filter(|sent| *sent != self.approval.args_in_force()).cloned(),
            ..self
        })
    }

    pub(in crate::outbox) fn message(&self) -> Value {
        let approval = self.approval;
        let heading = self.heading();
        let is_pending = approval.status == ApprovalStatus::Pending;
        let mut blocks =
            vec![markdown(&format!("*{heading}*")), plain(&self.story()), plain(&values(approval))];
        blocks.extend(
            self.rewritten
                .iter()
                .map(|sent| plain(&visible(&format!("A rule changed them. What was sent: {sent}")))),
        );
        if !shows_whole(approval) {
            let remedy =
                if is_pending { " Read them in the console or a terminal, and approve there." } else { "" };
            blocks.push(markdown(&format!("_The values are too long to show whole._{remedy}")));
        }
        if self.has_buttons && is_pending {
            let button = |action, label, style, value| {
                json!({"type": "button", "action_id": action, "style": style, "value": value,
                       "text": {"type": "plain_text", "text": label}})
            };
            let value = format!("{} {}", approval.id, fingerprint(approval));
            let approve = shows_whole(approval).then(|| button(APPROVE, "Approve", "primary", &value));
            let buttons: Vec<_> =
                approve.into_iter().chain([button(REJECT, "Reject", "danger", &value)]).collect();
            blocks.push(json!({"type": "actions", "elements": buttons}));
        }
        let mut footer = approval.id.clone();
        if let Some(expires) = approval.expires.filter(|_| approval.is_open()) {
            footer += &format!(" · expires {}", expires.format("%Y-%m-%d %H:%M UTC"));
        }
        footer.extend(self.url.iter().map(|url| format!(" · <{}|Open in the console>", escaped(url))));
        blocks.push(
            json!({"type": "context", "elements": [{"type": "mrkdwn", "text": footer, "verbatim": true}]}),
        );
        with_blocks(&format!("{heading} ({})", approval.id), blocks)
    }

    pub(super) fn escalation(&self) -> Value {
        notice(
            "Escalated",
            &format!("{} still waits, and needs {}.", self.approval.id, self.approval.needs()),
        )
    }

    fn heading(&self) -> &'static str {
        let approval = self.approval;
        match (approval.status, self.outcome) {
            (ApprovalStatus::Pending, _) if approval.escalated.is_some() => "Approval needed, and escalated",
            (ApprovalStatus::Pending, _) => "Approval needed",
            (ApprovalStatus::Approved, None) => "Approved, and not used yet",
            (ApprovalStatus::Approved | ApprovalStatus::Used, Some(state)) => match state {
                CallState::Done => "Approved, and done",
                CallState::InFlight | CallState::Suspended => "Approved, and under way",
                CallState::Unknown | CallState::Unsettled => "Approved, but the outcome is unknown",
                _ => "Approved, but the call failed",
            },
            (ApprovalStatus::Used, None) => "Approved, and used",
            (ApprovalStatus::Rejected, _) if approval.is_withdrawn() => "Withdrawn",
            (ApprovalStatus::Rejected, _) => "Rejected",
            (ApprovalStatus::Expired, _) => "Expired",
            (ApprovalStatus::Closed, _) if approval.covered_by.is_some() => "Covered by a standing approval",
            (ApprovalStatus::Closed, _) => "No longer needed",
        }
    }

    /// Who asks for what, why, and who has answered.
    fn story(&self) -> String {
        let approval = self.approval;
        let tool = approval.tool.as_deref().unwrap_or_default();
        let what = match approval.seam {
            Seam::BeforeTool => format!("run {tool}"),
            Seam::AfterTool => format!("read the result of {tool}"),
            Seam::BeforeModel => "send a request to the model".into(),
            _ => "use the model's reply".into(),
        };
        let agent = approval.agent.as_ref().map(|agent| format!(", through {agent},")).unwrap_or_default();
        let answer = |verb: &str, vote: &Vote| {
            format!(
                "{verb} by {}{}{}",
                vote.by.id,
                if vote.reason.is_empty() { "" } else { ": " },
                vote.reason
            )
        };
        let mut lines = vec![format!("{}{agent} asks to {what}", approval.principal.id)];
        lines.extend(
            (approval.status == ApprovalStatus::Pending).then(|| format!("Needs: {}", approval.needs())),
        );
        lines.extend(approval.votes.iter().map(|vote| answer("Approved", vote)));
        let refused = if approval.is_withdrawn() { "Withdrawn" } else { "Rejected" };
        lines.extend(approval.rejection.iter().map(|vote| answer(refused, vote)));
        lines.extend(approval.standing.iter().map(|standing| match &standing.revoked {
            Some(vote) => answer("The standing approval was revoked", vote),
            None => {
                let lasts =
                    approval.votes.iter().filter_map(|vote| Some(vote.standing.as_ref()?.lasts)).min();
                format!(
                    "Like calls pass for {}, with {}",
                    duration::in_words(lasts.unwrap_or_default()),
                    standing.limits()
                )
            }
        }));
        lines.extend(approval.demands.iter().map(|demand| format!("Why: {}", demand.reason)));
        lines.iter().map(|line| clipped(&visible(line), LINE_CHARS)).collect::<Vec<_>>().join("\n")
    }
}

/// A digest of the values that a message shows. Its buttons carry it, so that they approve only those values.
pub(super) fn fingerprint(approval: &Approval) -> String {
    let shown = json!([approval.id, approval.args, approval.edited_args]);
    blake3::hash(json::canonical(&shown).as_bytes()).to_hex().to_string()
}

/// Whether a message has room for every value that an approval would let through.
pub(super) fn shows_whole(approval: &Approval) -> bool {
    length(&escaped(&values(approval))) <= SECTION_CHARS
}

/// One line for each value, as JSON, so that no value can pose as another.
fn values(approval: &Approval) -> String {
    let list = |value: &Value| match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().map(|(name, value)| format!("{}: {value}", label(name))).collect(),
        None => vec![value.to_string()],
    };
    let mut lines = Vec::new();
    lines.extend(approval.folder.iter().map(|folder| format!("In the folder {}", json!(folder))));
    if let Some(edited) = &approval.edited_args {
        lines.push("An approver has changed the values to:".into());
        lines.extend(list(edited));
        lines.push("They were:".into());
    }
    if approval.tool.is_some() {
        lines.extend(list(&approval.args));
    }
    if approval.seam != Seam::BeforeTool {
        lines.push("What is held back:".into());
        lines.extend(list(&approval.held));
    }
    lines.iter().map(|line| visible(line)).collect::<Vec<_>>().join("\n")
}

fn label(name: &str) -> String {
    let is_plain = !name.is_empty()
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
    if is_plain { name.into() } else { json!(name).to_string() }
}

pub(in crate::outbox) fn alert(entry: &Entry, message: Option<&str>) -> Value {
    let source: Vec<_> =
        entry.rules.first().into_iter().chain(&entry.tool).chain(&entry.call).cloned().collect();
    notice("Alert", &format!("{} ({})", message.unwrap_or("[erased]"), source.join(", ")))
}

/// A message with a trusted `heading`, and one line of untrusted `text`.
pub(super) fn notice(heading: &'static str, text: &str) -> Value {
    with_blocks(heading, vec![markdown(&format!("*{heading}*")), plain(&visible(text))])
}

/// `summary` is what a notification shows. Slack looks for links there, so it holds only our own words.
fn with_blocks(summary: &str, blocks: Vec<Value>) -> Value {
    json!({"text": summary, "blocks": blocks, "unfurl_links": false, "unfurl_media": false})
}

fn markdown(text: &str) -> Value {
    json!({"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": true}})
}

/// Text that does not fit is cut, and ends in an ellipsis.
fn plain(text: &str) -> Value {
    let mut shown = escaped(text);
    if length(&shown) > SECTION_CHARS {
        let pieces = text.chars().map(|character| escaped(character.encode_utf8(&mut [0; 4])));
        let fitting = pieces.scan(SECTION_CHARS - 1, |room, piece| {
            *room = room.checked_sub(length(&piece))?;
            Some(piece)
        });
        shown = fitting.collect::<String>() + "…";
    }
    json!({"type": "section", "expand": true, "text": {"type": "plain_text", "text": shown, "emoji": false}})
}

/// Slack does not document how it counts characters, so this counts UTF-16 code units, which are never fewer
/// than the characters.
fn length(text: &str) -> usize {
    text.encode_utf16().count()
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// One line, with each hidden character spelt out.
fn visible(line: &str) -> String {
    let spell = |found: &Captures<'_>| found.get_match().as_str().escape_unicode().to_string();
    HIDDEN
        .as_ref()
        .map_or_else(|| line.escape_default().to_string(), |hidden| hidden.replace_all(line, spell).into())
}
