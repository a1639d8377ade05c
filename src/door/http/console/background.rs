//! What an approver should know before they answer: why it paused, where the values came from, and
//! what led up to it.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::layout::{Tone, verdict_label};
use super::rules::Rules;
use super::text::{Text, TimeStyle, brief, log_line};
use super::values;
use crate::auditor::ParsedRecord;
use crate::chain::EditLimit;
use crate::contract::{Result, Seam, ValuePart, ValueSource, Verdict};
use crate::gate::Gate;
use crate::harness::briefing::ApprovalContext;
use crate::harness::queries::Queries;
use crate::ledger::{Approval, ApprovalStatus, Demand};

const SOURCES_SHOWN: usize = 10;

pub(super) struct Background {
    pub why: Markup,
    pub before: Markup,
    /// The latest status of the request's run, such as `paused` or `finished`.
    pub run: Option<String>,
    pub agrees_with_log: bool,
}

impl Background {
    pub(super) fn of(gate: &Gate, queries: Queries<'_>, approval: &mut Approval) -> Result<Self> {
        let briefing = ApprovalContext::of(gate, approval)?;
        let history = queries.approval_history(approval)?;
        let mut rules = Rules::default();
        let why = html! {
            @for demand in &approval.demands {
                p.reason { (brief(&demand.reason, 600)) }
                (terms(approval, demand))
                (rules.show(queries, history.bundle.as_deref(), &demand.rule, &demand.label(), false)?)
            }
        };
        Ok(Self {
            why,
            before: before(&briefing),
            run: history.run_status,
            agrees_with_log: briefing.agrees_with_log,
        })
    }
}

/// Who may answer for one rule, and what they may change.
fn terms(approval: &Approval, demand: &Demand) -> Markup {
    let names = |ids: &BTreeSet<String>| brief(&Vec::from_iter(ids.iter().cloned()).join(", "), 600);
    let one_of = |roles: &[String]| brief(&roles.join(" or "), 600);
    let is_waiting = approval.status == ApprovalStatus::Pending;
    html! {
        ul.terms {
            @if is_waiting && approval.unmet().all(|unmet| unmet != demand) { li { "It has the approvals that this rule needs." } }
            @if demand.confirm { li { "The requester can confirm it." } }
            @if demand.quorum > 1 { li { "It takes " (demand.quorum) " different people." } }
            @if let Some(ids) = demand.approvers.as_ref().filter(|ids| !ids.is_empty()) {
                li { "Named approvers: " (names(ids)) }
            }
            @if !demand.roles.is_empty() && !demand.confirm { li { "Role: " (one_of(&demand.roles)) } }
            @if !demand.exclude.is_empty() { li { "May not answer: " (names(&demand.exclude)) } }
            @if demand.distinct { li { "Whoever approves for this rule counts for no other." } }
            @if let Some((escalation, time)) = demand.escalate.as_ref().zip(demand.escalates(approval.created)) {
                li { "From " (TimeStyle::Date.of(time)) ", the role " (one_of(&escalation.roles)) " may answer too." }
            }
            @match demand.edits {
                EditLimit::None => { li { "Its values cannot be edited." } }
                EditLimit::Lower => { li { "An edit can only lower numbers." } }
                EditLimit::Any => {}
            }
        }
    }
}

fn before(ApprovalContext { task, steps, .. }: &ApprovalContext) -> Markup {
    html! {
        @if task.is_none() && steps.is_empty() {
            p.hint { "The log has nothing earlier in this conversation." }
        }
        ol.steps {
            @if let Some(task) = task {
                li { p { "The agent was asked" } blockquote { (brief(task, 1000)) } }
            }
            @for parsed in steps { (step(parsed)) }
        }
    }
}

fn step(parsed: &ParsedRecord) -> Markup {
    let tool = html! { span.tool { (brief(parsed.tool().unwrap_or_default(), 80)) } };
    let is_call = parsed.is_decision_at(Seam::BeforeTool);
    let verdict = parsed.record.entry.verdict;
    html! {
        li {
            p {
                @if is_call { "It asked to run " (tool) } @else { (tool) " answered" }
                @if let Some(verdict) = verdict.filter(|verdict| is_call || *verdict != Verdict::Allow) {
                    " " (verdict_label(verdict))
                }
            }
            div.quoted {
                @match parsed.body.pointer("/input/args").filter(|_| is_call) {
                    Some(args) => (values::in_a_line(args)),
                    None => (log_line(&parsed.text("/input/result/text"), 400)),
                }
            }
            @if !parsed.reasons().is_empty() { small { (brief(&parsed.reasons(), 300)) } }
        }
    }
}

/// Shows where the values in one argument came from, with untrusted sources first.
pub(super) fn sources(approval: &Approval, argument: &str) -> Markup {
    let all = approval.provenance.iter().flat_map(|provenance| &provenance.values);
    let mut traced: Vec<_> = all.filter(|traced| traced.argument == argument).collect();
    traced.dedup_by_key(|traced| (traced.value.clone(), traced.source));
    traced.sort_by_key(|traced| traced.source != ValueSource::Untrusted);
    html! {
        @for value in traced.iter().take(SOURCES_SHOWN) {
            small.source {
                @if traced.len() > 1 || value.part != ValuePart::Whole {
                    code { (brief(&value.value, 80)) } " "
                }
                @match value.source {
                    ValueSource::User => (Tone::Good.label("From the user")),
                    ValueSource::Trusted => (Tone::Good.label("From a trusted source")),
                    ValueSource::Untrusted if value.tool.is_empty() => {
                        (Tone::Bad.label("Perhaps from untrusted content"))
                    }
                    ValueSource::Untrusted => (Tone::Bad.label("From untrusted content")),
                    ValueSource::Nowhere => (Tone::Wait.label("No known source")),
                }
                @if !value.tool.is_empty() { " in a result of " span.tool { (Text(&value.tool)) } }
            }
        }
        @if traced.len() > SOURCES_SHOWN { small { "and " (traced.len() - SOURCES_SHOWN) " more" } }
    }
}

/// Says whether the agent had read untrusted or private content before it made the request.
pub(super) fn exposure(approval: &Approval) -> Markup {
    html! {
        p.hint {
            @if let Some(provenance) = &approval.provenance {
                // Both flags are also set when the gate cannot know, which is why the text says "may".
                @if provenance.untrusted_read { "The agent may have read text that an outsider wrote." }
                @else { "The agent had read nothing that an outsider could have written." }
                @if provenance.private_read { " It may have read private data." }
                @if !provenance.complete { " Not every value could be traced." }
            } @else {
                "Where these values came from was not tracked."
            }
        }
    }
}
