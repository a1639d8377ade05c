//! A record parsed together with its payload, and its one-sentence summary for people.

use serde::Serialize;
use serde_json::Value;

use super::{CallFields, VerifiedRecord};
use crate::audit::{Hash, Kind, Record, leaf_hash, payload};
use crate::chain::deciding_label;
use crate::contract::text::counted;
use crate::contract::{Error, Identity, Result, Seam, json};
use crate::store::Logged;

/// A record and its payload.
#[derive(Default, Serialize)]
pub(crate) struct ParsedRecord {
    #[serde(flatten)]
    pub record: Record,
    /// The payload: null if there is none, or it has been erased.
    pub body: Value,
    /// What is wrong with the record or its payload, if any damage has been found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
    #[serde(skip)]
    pub hash: Hash,
    /// Whether it is from an export without payloads.
    #[serde(skip)]
    pub is_left_out: bool,
}

impl ParsedRecord {
    pub(crate) fn read(logged: &Logged<'_>) -> Result<Self> {
        let parsed = Self::parse(logged.seq, logged.line, logged.body());
        parsed.require_undamaged().map(|()| parsed)
    }

    /// Reads as much as possible, and sets `damage` in place of failing. Also checks the payload against its
    /// commitment.
    pub(crate) fn read_anyway(logged: &Logged<'_>) -> Self {
        let mut parsed = Self::parse(logged.seq, logged.line, logged.body());
        if payload::check(logged.seq, parsed.record.payload.as_deref(), logged.payload).is_err() {
            parsed.damage.get_or_insert_with(|| "its payload is not the one that it commits to".into());
        }
        parsed
    }

    pub(crate) fn of_verified(verified: &VerifiedRecord<'_>) -> Self {
        Self {
            is_left_out: !verified.has_contents,
            ..Self::parse(verified.seq, verified.line, verified.body)
        }
    }

    fn parse(seq: u64, line: &[u8], body: Option<&[u8]>) -> Self {
        let mut damage = None;
        let mut note =
            |error: serde_json::Error| _ = damage.get_or_insert(format!("it cannot be read ({error})"));
        let record: Record = serde_json::from_slice(line).map_err(&mut note).unwrap_or_default();
        // If the record is unreadable, its tenant is unknown. Drop the payload, so that it is not shown to
        // the wrong tenant.
        let body = body.filter(|_| !record.time.is_empty());
        let body =
            body.and_then(|body| serde_json::from_slice(body).map_err(&mut note).ok()).unwrap_or_default();
        Self { record: Record { seq, ..record }, body, damage, hash: leaf_hash(line), is_left_out: false }
    }

    pub(crate) fn require_undamaged(&self) -> Result<()> {
        self.damage.as_ref().map_or(Ok(()), |damage| {
            Err(Error::failed(format!(
                "record {} is damaged: {damage}; run `seamgate audit verify`",
                self.record.seq
            )))
        })
    }

    /// Whether the record could not be parsed, so that only its `seq` is known.
    pub(crate) fn is_unreadable(&self) -> bool {
        self.damage.is_some() && self.record.time.is_empty()
    }

    pub(crate) fn tenant_pseudonym(&self) -> Option<&str> {
        self.record.tenant_pseudonym()
    }

    fn first_text(&self, pointers: &[&str]) -> Option<&str> {
        pointers
            .iter()
            .find_map(|pointer| self.body.pointer(pointer)?.as_str())
            .filter(|text| !text.is_empty())
    }

    pub(crate) fn tenant(&self) -> Option<&str> {
        self.first_text(&["/input/principal/tenant", "/approval/principal/tenant", "/principal/tenant"])
    }

    pub(crate) fn session_name(&self) -> Option<&str> {
        self.first_text(&["/input/session/id", "/approval/session", "/session"])
    }

    pub(crate) fn agent(&self) -> Option<&str> {
        self.record.entry.agent.as_deref().or_else(|| self.first_text(&["/input/agent/id"]))
    }

    /// Whether this is the alert for a late answer from a tool, which contradicts the call's recorded
    /// outcome.
    pub(super) fn is_late_answer(&self) -> bool {
        self.record.entry.kind == Kind::Alert && self.record.entry.rules == ["seamgate:late"]
    }

    /// If this record sets or lifts a halt of this `scope`, such as `tool`, the name of the halt's target.
    pub(crate) fn halted(&self, scope: &str) -> Option<&str> {
        let is_halt =
            self.record.entry.kind == Kind::Halt && self.first_text(&["/target/scope"]) == Some(scope);
        self.first_text(&["/target/name"]).filter(|_| is_halt)
    }

    pub(crate) fn call_fields(&self) -> CallFields<'_> {
        static NULL: Value = Value::Null;
        let first = |pointers: &[&str]| {
            pointers
                .iter()
                .filter_map(|pointer| self.body.pointer(pointer))
                .find(|it| !it.is_null())
                .unwrap_or(&NULL)
        };
        CallFields {
            args: first(&["/input/args", "/approval/args", "/args"]),
            edited_args: first(&["/approval/edited_args", "/edited_args"]),
            lookups: first(&["/input/lookups", "/approval/lookups"]),
            result: first(&["/input/result/json", "/input/result/text", "/result"]),
            principal: first(&["/input/principal", "/approval/principal"]),
        }
    }

    /// The names and ids in the record itself, without its hashes.
    pub(super) fn ids(&self) -> Value {
        let entry = &self.record.entry;
        json::of(&(
            &entry.call,
            &entry.approval,
            &entry.run,
            &entry.tool,
            &entry.agent,
            &entry.rules,
            &entry.rule_ids,
        ))
    }

    /// A remark for the name of someone who answered a request, if nobody checked who they were.
    pub(super) fn identity_remark(&self) -> &'static str {
        let entry = &self.record.entry;
        let is_answer =
            matches!(entry.status.as_deref(), Some("vote" | "approved" | "rejected" | "approver"));
        if is_answer && entry.identity == Some(Identity::Asserted) { "identity only asserted" } else { "" }
    }

    /// The placeholder to show for a missing payload.
    pub(super) fn absence(&self) -> &'static str {
        match (self.is_erased(), self.is_left_out) {
            (false, _) => "",
            (true, false) => "(erased)",
            (true, true) => "(payload not exported)",
        }
    }

    pub(crate) fn is_decision_at(&self, seam: Seam) -> bool {
        self.record.entry.kind == Kind::Decision && self.record.entry.seam == Some(seam)
    }

    /// Who acted, by name if the payload says.
    pub(crate) fn actor(&self) -> Option<&str> {
        let places = ["/by/id", "/input/principal/id", "/principal/id", "/approval/principal/id"];
        places.into_iter().find_map(|pointer| self.body.pointer(pointer)?.as_str())
    }

    /// The seam and the verdict of a decision, or the kind and the status of any other record.
    pub(crate) fn heading(&self) -> (String, String) {
        let entry = &self.record.entry;
        match (entry.kind, entry.seam, entry.verdict) {
            (Kind::Decision, Some(seam), Some(verdict)) => (seam.to_string(), verdict.to_string()),
            (kind, ..) => (json::word(&kind), entry.status.clone().unwrap_or_default()),
        }
    }

    pub(crate) fn sentence(&self) -> String {
        let entry = &self.record.entry;
        let tool = entry.tool.as_deref().unwrap_or_default();
        let actor = self.actor().unwrap_or_default();
        let [call, approval, run] =
            [&entry.call, &entry.approval, &entry.run].map(|id| id.as_deref().unwrap_or_default());
        let parts = match entry.kind {
            _ if self.is_unreadable() => Vec::new(),
            Kind::Event if self.is_probe() => {
                let erased = self.absence();
                let whom = if actor.is_empty() { String::new() } else { format!("on behalf of {actor}") };
                vec![format!("the reconcile probe of {tool} was run for {call}"), whom, erased.into()]
            }
            _ if self.is_erased() => vec![tool.into(), approval.into(), self.absence().into()],
            Kind::Decision => self.decision(),
            Kind::Run => vec![format!("{run} for {actor}"), self.text("/message")],
            Kind::Session => vec![
                format!("{} of {actor}", self.text("/session")),
                format!("at entry {}", self.text("/leaf")),
            ],
            Kind::Outcome => vec![format!("{tool} {call}"), self.source(actor)],
            Kind::Approval => {
                let by = if actor.is_empty() { String::new() } else { format!("by {actor}") };
                let edited = self
                    .body
                    .get("edited_args")
                    .filter(|args| !args.is_null())
                    .map(|args| format!("as {args}"));
                let asked = Some(self.call_fields().args)
                    .filter(|args| !args.is_null())
                    .map(|args| format!("for {args}"));
                let (asked, edited) = (asked.unwrap_or_default(), edited.unwrap_or_default());
                vec![
                    format!("{approval} {tool}"),
                    by,
                    self.identity_remark().into(),
                    self.text("/reason"),
                    edited,
                    asked,
                ]
            }
            Kind::Halt => vec![
                format!("{} {}", self.text("/target/scope"), self.text("/target/name")),
                format!("by {actor}"),
                self.text("/reason"),
            ],
            Kind::Erasure => {
                let count: u64 = entry
                    .erased
                    .iter()
                    .map(|(first, last)| last.saturating_sub(*first).saturating_add(1))
                    .fold(0, u64::saturating_add);
                let by = if actor.is_empty() { String::new() } else { format!("by {actor}") };
                vec![format!("{} {run}", counted(count, "payload")), by, self.text("/reason")]
            }
            Kind::Key => vec![
                format!("now {}", entry.new_key.as_deref().unwrap_or_default()),
                format!("by {actor}"),
                self.text("/reason"),
            ],
            Kind::Token => vec![self.text("/token/id"), self.text("/token/principal"), format!("by {actor}")],
            Kind::Event => vec![self.text("/name"), format!("for {actor}"), self.text("/message")],
            Kind::Pin => {
                vec![self.text("/tool"), format!("of {}", self.text("/server")), format!("by {actor}")]
            }
            Kind::State => {
                vec![self.text("/cleared/collection"), format!("by {actor}"), self.text("/reason")]
            }
            Kind::Policy => {
                vec![
                    format!("bundle {}", entry.bundle.as_deref().unwrap_or_default()),
                    format!("by {actor}"),
                    self.text("/reason"),
                ]
            }
            Kind::Evidence if self.body.get("by").is_some() => {
                vec![format!("{tool} {call}"), format!("approved by {actor}"), self.identity_remark().into()]
            }
            Kind::Evidence => {
                vec![format!("{tool} {call}"), format!("for {actor}"), self.text("/input/args")]
            }
            Kind::Hold => vec![self.text("/hold/id"), format!("by {actor}"), self.text("/hold/reason")],
            Kind::Alert | Kind::Other => vec![self.text("/message"), self.rule_labels()],
        };
        let damage = self.damage.iter().map(|damage| format!("DAMAGED: {damage}"));
        joined(&damage.chain(parts).collect::<Vec<_>>())
    }

    fn decision(&self) -> Vec<String> {
        let entry = &self.record.entry;
        let tool = self.text("/input/tool/name");
        let subject = match entry.seam {
            Some(Seam::BeforeModel) => self
                .questions()
                .map(|text| format!("{} asks: {text}", self.actor().unwrap_or_default()))
                .collect(),
            Some(Seam::AfterModel) => self.text("/input/response/text"),
            Some(Seam::AfterTool) => format!("{tool} gave {}", self.text("/input/result/text")),
            _ => format!("{tool} {}", self.text("/input/args")),
        };
        let reasons = self.reasons();
        let plan = entry
            .status
            .clone()
            .filter(|plan| plan != "dispatch")
            .map(|plan| format!("not sent anew: {plan}"));
        vec![
            subject,
            reasons,
            self.rule_labels(),
            entry.approval.clone().unwrap_or_default(),
            plan.unwrap_or_default(),
            entry.credential.as_ref().map(|name| format!("credential {name}")).unwrap_or_default(),
            entry.shadow.map(|verdict| format!("in shadow: {verdict}")).unwrap_or_default(),
        ]
    }

    pub(super) fn rule_labels(&self) -> String {
        Vec::from_iter(self.record.entry.rules.iter().map(|rule| self.rule_label(rule))).join(", ")
    }

    /// One of the record's rules, with its ids and, unless the payload has been erased, its title.
    pub(crate) fn rule_label(&self, rule: &str) -> String {
        let finding =
            self.list("/findings").find(|finding| finding.get("rule").is_some_and(|own| own == rule));
        // An alert's payload is about its one rule.
        let title = finding.unwrap_or(&self.body).get("title").and_then(Value::as_str);
        deciding_label(rule, &self.record.entry.rule_ids, title)
    }

    /// The tool concerned, even if it is one that the model made up.
    pub(crate) fn tool(&self) -> Option<&str> {
        self.record.entry.tool.as_deref().or_else(|| self.body.pointer("/input/tool/name")?.as_str())
    }

    /// What the user said to the model at this step.
    pub(super) fn questions(&self) -> impl Iterator<Item = &str> {
        self.list("/input/request/messages")
            .filter(|message| message.get("role").is_some_and(|role| role == "user"))
            .filter_map(|message| message.get("text")?.as_str())
    }

    pub(crate) fn reasons(&self) -> String {
        self.list("/reasons").filter_map(Value::as_str).collect::<Vec<_>>().join("; ")
    }

    /// A host's own event may be named `probe` too, but its status is `reported`.
    fn is_probe(&self) -> bool {
        self.record.entry.status.as_deref() == Some("probe")
    }

    /// Whether the record commits to a payload that is missing here. That is also true in an export without
    /// payloads.
    pub(crate) fn is_erased(&self) -> bool {
        self.body.is_null() && self.record.payload.is_some()
    }

    pub(crate) fn list(&self, pointer: &str) -> impl Iterator<Item = &Value> {
        self.body.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
    }

    pub(super) fn source(&self, actor: &str) -> String {
        match self.text("/source").as_str() {
            "lease" => "its process died".into(),
            "host" => "its host never said".into(),
            "probe" => "says its reconcile probe".into(),
            "person" => joined(&[format!("says {actor}"), self.text("/reason"), self.text("/result")]),
            _ => String::new(),
        }
    }

    pub(crate) fn text(&self, pointer: &str) -> String {
        match self.body.pointer(pointer) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        }
    }
}

/// Joins the non-empty parts into one line.
pub(super) fn joined(parts: &[String]) -> String {
    parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" · ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_probe_is_told_with_its_tool_and_its_call() {
        let parsed = |status: &str, body: Value| {
            let record = json!({
                "v": 1, "seq": 3, "prev": "", "time": "", "payload": "",
                "kind": "event", "status": status, "tool": "pay", "call": "call_7",
            });
            ParsedRecord { record: serde_json::from_value(record).unwrap(), body, ..ParsedRecord::default() }
        };
        let body = json!({"name": "probe", "message": "", "principal": {"id": "alice"}});
        let probe = parsed("probe", body.clone());
        assert_eq!(probe.heading(), ("event".into(), "probe".into()));
        assert_eq!(probe.sentence(), "the reconcile probe of pay was run for call_7 · on behalf of alice");
        assert_eq!(probe.narrative_lines()[0].detail, probe.sentence());
        assert_eq!(
            parsed("probe", Value::Null).sentence(),
            "the reconcile probe of pay was run for call_7 · (erased)"
        );
        assert_eq!(parsed("reported", body).sentence(), "probe · for alice");
    }
}
