//! What the policies found before the lock, whether it still holds, and the record of the verdict.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::session::{self, History, history_key};
use super::{Command, Context, Event, GateTx, Interrupt, PolicySource, Stale, StateRead, Step, tenant_state};
use crate::audit::{Entry, Kind, Mode};
use crate::chain::{Decision, EditNote, Finding, Input, combine};
use crate::contract::{Seam, Verdict, json};
use crate::ledger::{Approval, Bearer, Key};

/// How far the clock may move between the policies' answer and the commit.
const FINDINGS_VALID_FOR: TimeDelta = TimeDelta::seconds(5);

/// The policies' findings, and all that they depend on.
pub(crate) struct Judged {
    pub input: Arc<Input>,
    /// The findings include those of the gate's own refusals that need nothing from the ledger.
    pub findings: Vec<Finding>,
    pub edits: Vec<EditNote>,
    /// Whether any policy was asked.
    pub asked: bool,
    /// The entries of the session's history that were read, each with the value that it had.
    pub read: Vec<(&'static str, Option<Value>)>,
    pub tenant_state_read: Vec<StateRead>,
    /// When the last policy answered.
    pub at: DateTime<Utc>,
    /// The word before each redaction marker in what the model is to read.
    pub leads: BTreeSet<String>,
}

/// A verdict, and the approval that it rests on.
pub(super) struct Ruling {
    pub decision: Decision,
    /// The keys of the pauses that were approved or waived.
    pub approved: BTreeSet<String>,
    /// The request that a pause waits for, that an allow has used, or that was rejected.
    pub approval: Option<Approval>,
    /// The requests whose standing approvals an allow has used.
    pub standing: Vec<String>,
}

/// The payload of a `decision` record.
#[derive(Serialize, Deserialize)]
pub(crate) struct DecisionPayload<Document = Value> {
    pub input: Document,
    /// Whether the policies were asked. If not, `findings` says what stopped the decision first.
    pub asked: bool,
    pub edits: Vec<EditNote>,
    pub findings: Vec<Finding>,
    /// The keys of the pauses that were approved or waived.
    pub approved: BTreeSet<String>,
    /// The requests whose standing approvals passed some of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub standing: Vec<String>,
    pub reasons: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Bearer>,
}

/// The field of the input that policies may rewrite at `seam`, and that a pause there holds back.
pub(crate) fn judged_field(seam: Seam) -> &'static str {
    match seam {
        Seam::BeforeModel => "request",
        Seam::AfterModel => "response",
        Seam::BeforeTool => "args",
        Seam::AfterTool => "result",
        Seam::OnEvent => "event",
    }
}

impl Judged {
    pub(super) fn keys(&self, context: &Context) -> Vec<Key> {
        let leads = self.leads.first().map(|_| History::LEADS);
        let entries = self.read.iter().map(|(entry, _)| *entry).chain(leads);
        let history = entries.filter_map(|entry| history_key(context, entry));
        let published = (context.policy_source != PolicySource::Local).then_some(Key::PublishedBundle);
        let state = self.tenant_state_read.iter().map(StateRead::key);
        history.chain(state).chain(published).chain([Key::Bundle(context.bundle.digest.clone())]).collect()
    }

    pub(super) fn bytes(&self) -> usize {
        self.input.text().get().len()
    }

    pub(super) fn pauses(&self) -> bool {
        self.findings.iter().any(|finding| !finding.shadow && finding.pause_key().is_some())
    }

    /// Returns the findings, or interrupts the command as stale if anything that they depend on has changed.
    pub(super) fn current_findings(&self, tx: &GateTx<'_>) -> Step<Vec<Finding>> {
        if let PolicySource::Store(loaded) = &tx.context.policy_source
            && tx.view.published_bundle()? != loaded.as_deref()
        {
            return Err(Interrupt::Stale(Stale::Policies));
        }
        if self.asked && (tx.view.now - self.at).abs() > FINDINGS_VALID_FOR {
            return Err(Interrupt::Stale(Stale::Time));
        }
        if let Some(session) = &tx.actor.session {
            for (entry, seen) in &self.read {
                if tx.view.history(session, entry)? != seen.as_ref() {
                    return Err(Interrupt::Stale(Stale::Session));
                }
            }
        }
        self.tenant_state_read.iter().try_for_each(|read| read.require_unchanged(tx))?;
        Ok(self.findings.clone())
    }

    /// The verdict for a decision that cannot wait for approval. A pause stays a pause, and opens no request.
    pub(super) fn without_approval(&self, findings: Vec<Finding>) -> Ruling {
        let approved = BTreeSet::new();
        let decision = combine(self.input.seam(), self.input.tool(), findings, &approved);
        Ruling { decision, approved, approval: None, standing: Vec::new() }
    }

    /// The event of this decision's record, if the ledger adds nothing to the findings.
    pub(super) fn likely_event(&self, about: impl FnOnce(Verdict) -> Entry) -> Event {
        let decision = self.without_approval(self.findings.clone()).decision;
        Event::of(&with_verdict(about(decision.verdict), &decision), &json!({"reasons": decision.reasons}))
    }
}

fn with_verdict(entry: Entry, decision: &Decision) -> Entry {
    Entry {
        kind: Kind::Decision,
        seam: Some(decision.seam),
        verdict: Some(decision.verdict),
        shadow: decision.shadow,
        rules: decision.rules.clone(),
        rule_ids: decision.rule_ids(),
        ..entry
    }
}

/// Records a decision with all that is needed to make it again. `about` names the call, if any.
pub(super) fn log(tx: &mut GateTx<'_>, judged: &Judged, ruling: &Ruling, about: Entry) -> Step<()> {
    let Ruling { decision, approved, approval, standing } = ruling;
    let entry = Entry {
        call: about.call,
        tool: about.tool,
        status: about.status,
        credential: about.credential,
        trace: tx
            .actor
            .scope
            .trace
            .filter(|_| decision.seam == Seam::BeforeTool)
            .map(|trace| trace.to_string()),
        bundle: Some(tx.context.bundle.digest.clone()),
        mode: Some(if tx.actor.scope.hosting.is_some() { Mode::Delegated } else { Mode::Enforced }),
        approval: approval.as_ref().map(|approval| approval.id.clone()),
        ..with_verdict(tx.actor.entry(Kind::Decision, None), decision)
    };
    let payload = DecisionPayload {
        input: judged.input.text(),
        asked: judged.asked,
        edits: judged.edits.clone(),
        findings: decision.findings.clone(),
        approved: approved.clone(),
        standing: standing.clone(),
        reasons: decision.reasons.clone(),
        token: tx.actor.scope.bearer.as_deref().cloned(),
    };
    session::note_leads(tx, &judged.leads)?;
    tx.trace.decisions.push(decision.clone());
    tx.record_text(None, entry, Some(json::text(&payload)), || json!({"reasons": decision.reasons}))
}

/// Passes text through `after_tool` although no call waits for it. A pause withholds the text.
pub(crate) struct Screen {
    pub judged: Judged,
    /// `None` if the tool is not declared.
    pub tool: Option<String>,
    /// Whether the text is a notification, such as a progress message, rather than a result. Policies
    /// remember nothing from a notification.
    pub is_notification: bool,
}

impl Screen {
    fn about(&self) -> Entry {
        Entry {
            tool: self.tool.clone(),
            status: self.is_notification.then(|| "aside".into()),
            ..Entry::default()
        }
    }
}

impl Command for Screen {
    type Reply = Decision;

    fn keys(&self, context: &Context) -> Vec<Key> {
        self.judged.keys(context)
    }

    fn likely_events(&self) -> Vec<Event> {
        vec![self.judged.likely_event(|_| self.about())]
    }

    fn bytes(&self) -> usize {
        self.judged.bytes()
    }

    fn apply(&self, tx: &mut GateTx<'_>) -> Step<Decision> {
        let ruling = self.judged.without_approval(self.judged.current_findings(tx)?);
        log(tx, &self.judged, &ruling, self.about())?;
        if ruling.decision.verdict == Verdict::Allow && !self.is_notification {
            session::remember(tx, &ruling.decision);
            tenant_state::remember(tx, &ruling.decision);
        }
        Ok(ruling.decision)
    }
}
