//! The report's exceptions: events that an auditor should examine.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use maud::{Markup, html};
use serde_json::Value;

use super::text::{moment, untrusted};
use crate::audit::Kind;
use crate::auditor::calls::Request;
use crate::auditor::filter::Matcher;
use crate::auditor::{CallStory, Filter, Outcome, ParsedRecord};
use crate::contract::field::as_text;
use crate::contract::text::{clipped, counted, grouped};
use crate::policy::Bundle;

/// How many exceptions of each kind are listed. The rest are only counted.
const LISTED: usize = 200;
const WORDS_CHARS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exception {
    AssertedApprover,
    SelfConfirmation,
    StandingApproval,
    Rejection,
    UnknownOutcome,
    LateAnswer,
    ResolvedByHand,
    OpenRequest,
    Erasure,
    Halt,
    PolicyChange,
    Administration,
}

/// Each kind, with its heading and what it means.
const KINDS: [(Exception, &str, &str); 12] = [
    (
        Exception::AssertedApprover,
        "Approvals by identities that were only asserted",
        "Someone typed a name, and nobody checked that it was theirs.",
    ),
    (Exception::SelfConfirmation, "Self-confirmations", "The rule let the requester confirm their own call."),
    (
        Exception::StandingApproval,
        "Calls under a standing approval",
        "The approver allowed such calls in advance, and did not see these.",
    ),
    (Exception::Rejection, "Rejected requests", "An approver said no."),
    (
        Exception::LateAnswer,
        "Answers that came late",
        "The tool's answer contradicts what had been recorded, so the call may have taken effect after all.",
    ),
    (
        Exception::UnknownOutcome,
        "Unknown outcomes",
        "The call was sent, and the log does not say whether it took effect.",
    ),
    (
        Exception::ResolvedByHand,
        "Outcomes that a person entered",
        "The outcome had been unknown, and rests on their word.",
    ),
    (
        Exception::OpenRequest,
        "Open requests",
        "At the end of the log, these still waited for an answer or to be used.",
    ),
    (
        Exception::Erasure,
        "Erasures",
        "Names and values were removed from earlier records. The records themselves remain.",
    ),
    (Exception::Halt, "Halts, and their lifting", "An operator used the kill switch."),
    (Exception::PolicyChange, "Changes of policy", "Other rules or settings began to decide."),
    (Exception::Administration, "Legal holds, signing keys and cleared state", "An operator changed these."),
];

#[derive(Default)]
pub(super) struct Exceptions {
    found: BTreeMap<Exception, Found>,
    /// The calls that were sent for someone whose identity was only asserted.
    asserted_requesters: u64,
    bundle_in_force: Option<String>,
}

#[derive(Default)]
struct Found {
    count: u64,
    /// Each record's number, its time and what it says.
    listed: Vec<(u64, Option<DateTime<Utc>>, String)>,
}

impl Exceptions {
    fn note(
        &mut self,
        kind: Exception,
        seq: u64,
        time: Option<DateTime<Utc>>,
        words: impl FnOnce() -> String,
    ) {
        let found = self.found.entry(kind).or_default();
        found.count += 1;
        found.listed.extend((found.listed.len() < LISTED).then(|| (seq, time, words())));
    }

    pub(super) fn note_call(&mut self, story: &CallStory) {
        if !story.was_sent() {
            return;
        }
        self.asserted_requesters += u64::from(story.requester.is_asserted());
        let call = format!("{} for {}{}", story.tool, story.requester.label(), values(&story.args));
        let mut note = |kind, words: &dyn Fn() -> String| self.note(kind, story.seq, story.time, words);
        let others = story.approvals().filter(|answer| answer.by.pseudonym != story.requester.pseudonym);
        let asserted: Vec<_> =
            others.clone().filter(|it| it.by.is_asserted()).map(|it| it.by.label()).collect();
        if !asserted.is_empty() {
            note(Exception::AssertedApprover, &|| format!("{call}, approved by {}", asserted.join(" and ")));
        }
        if others.count() < story.approvals().count() {
            note(Exception::SelfConfirmation, &|| call.clone());
        }
        if story.outcome == Outcome::Unknown {
            note(Exception::UnknownOutcome, &|| call.clone());
        }
        if story.requests.iter().any(|request| request.standing) {
            note(Exception::StandingApproval, &|| {
                format!("{call}, approved by {}", story.approvers_in_words())
            });
        }
        if let Some(by) = &story.resolved_by {
            note(Exception::ResolvedByHand, &|| {
                format!("{call}: {}, says {}", story.outcome_in_words(), by.label())
            });
        }
    }

    pub(super) fn note_open_requests(&mut self, requests: Vec<Request>, filter: &Filter) {
        let is_wanted = |request: &Request| {
            filter.is_within_period(request.time)
                && (filter.tool.is_none() || request.tool == filter.tool)
                && (filter.tenant.is_none() || request.tenant == filter.tenant)
        };
        for request in requests.into_iter().filter(is_wanted) {
            let what = request.tool.as_deref().unwrap_or("a message to or from the model");
            let (who, why) = (request.requester.label(), request.reasons.join("; "));
            let words = || format!("{what} for {who}{}: {why}", values(&request.args));
            self.note(Exception::OpenRequest, request.seq, request.time, words);
        }
    }

    pub(super) fn note_record(
        &mut self,
        parsed: &ParsedRecord,
        matcher: &Matcher<'_>,
        bundles: &HashMap<String, Option<Bundle>>,
    ) {
        let filter = matcher.filter;
        let entry = &parsed.record.entry;
        let time = parsed.record.time.parse().ok();
        let replaced = match &entry.bundle {
            Some(digest) if self.bundle_in_force.as_ref() != Some(digest) => {
                self.bundle_in_force.replace(digest.clone())
            }
            _ => None,
        };
        if !filter.is_within_period(time) {
            return;
        }
        let mut note = |kind, words: &dyn Fn() -> String| self.note(kind, parsed.record.seq, time, words);
        if let Some((old, new)) = replaced.as_ref().zip(entry.bundle.as_ref()) {
            let [before, after] = [old, new].map(|digest| bundles.get(digest).and_then(Option::as_ref));
            let changes =
                || before.zip(after).map(|(before, after)| changes(before, after)).unwrap_or_default();
            note(Exception::PolicyChange, &|| format!("Version {new:.12} replaced {old:.12}. {}", changes()));
        }
        let (place, status) = parsed.heading();
        // In a report for one tenant, omit the details of deployment-wide records, which could name other
        // tenants' people.
        let describe = |heading: &str| match filter.tenant {
            Some(_) => format!("{heading} (for the whole deployment)"),
            None => format!("{heading}: {}", parsed.sentence()),
        };
        let is_wanted = || matcher.may_match(&parsed.record);
        match entry.kind {
            Kind::Approval if status == "rejected" && is_wanted() => {
                note(Exception::Rejection, &|| parsed.sentence())
            }
            Kind::Alert if parsed.is_late_answer() && is_wanted() => {
                note(Exception::LateAnswer, &|| parsed.sentence())
            }
            Kind::Erasure => note(Exception::Erasure, &|| describe(&format!("By {status}"))),
            Kind::Halt => note(Exception::Halt, &|| describe(&status)),
            Kind::Policy => note(Exception::PolicyChange, &|| describe("Published")),
            Kind::Hold | Kind::Key | Kind::State => {
                note(Exception::Administration, &|| describe(&format!("{place} {status}")))
            }
            _ => {}
        }
    }

    pub(super) fn section(&self) -> Markup {
        html! {
            h2 id="exceptions" { "Exceptions" }
            table.summary { tbody {
                @for (index, (kind, heading, _)) in KINDS.iter().enumerate() {
                    tr { @match self.found.get(kind) {
                        Some(found) => { td { a href={ "#exception-" (index) } { (heading) } } td.number { strong { (grouped(found.count)) } } }
                        None => { td { (heading) } td.number.remark { "none" } }
                    } }
                }
                tr { td { "Calls sent for requesters whose identity was only asserted" } @if self.asserted_requesters == 0 { td.number.remark { "none" } } @else { td.number { strong { (grouped(self.asserted_requesters)) } } } }
            } }
            @for (index, (kind, heading, meaning)) in KINDS.iter().enumerate() {
                @if let Some(found) = self.found.get(kind) {
                    h3 id={ "exception-" (index) } { (heading) }
                    p.remark { (meaning) }
                    table.list {
                        thead { tr { th { "When" } th { "What" } th.number { "Record" } } }
                        tbody { @for (seq, time, words) in BTreeSet::from_iter(&found.listed) {
                            tr { td { (moment(*time)) } td { (untrusted(words, WORDS_CHARS)) } td.number { (seq) } }
                        } }
                    }
                    @if found.count > LISTED as u64 { p.remark { (counted(found.count - LISTED as u64, "other")) " are not listed." } }
                }
            }
        }
    }
}

fn changes(before: &Bundle, after: &Bundle) -> String {
    let text_of = |bundle: &Bundle, path: &str| {
        bundle.sources.iter().find(|it| it.path == path).map(|it| it.text.clone())
    };
    let paths: BTreeSet<_> = before.sources.iter().chain(&after.sources).map(|source| &source.path).collect();
    let files = paths.into_iter().filter_map(|path| match (text_of(before, path), text_of(after, path)) {
        (None, _) => Some(format!("{path} was added")),
        (_, None) => Some(format!("{path} was removed")),
        (Some(old), Some(new)) => (old != new).then(|| {
            format!(
                "{path} changed{}{}",
                lines_only_in(&old, &new, "Before"),
                lines_only_in(&new, &old, "Now")
            )
        }),
    });
    let settings = [
        (before.data != after.data, "the rules' data changed"),
        (before.tools != after.tools, "the tools changed"),
        (before.shadow != after.shadow, "the policies that are not enforced changed"),
    ];
    let all: Vec<_> =
        files.chain(settings.iter().filter(|(differs, _)| *differs).map(|(_, it)| (*it).into())).collect();
    if all.is_empty() { "Only other settings changed.".into() } else { format!("\n{}", all.join("\n")) }
}

fn lines_only_in(text: &str, other: &str, label: &str) -> String {
    let others: BTreeSet<_> = other.lines().map(str::trim).collect();
    let own = text.lines().map(str::trim).filter(|line| !line.is_empty() && !others.contains(line));
    own.map(|line| format!("\n{label}: {line}")).collect()
}

/// As in ` (amount 40, order A-1)`.
fn values(args: &Value) -> String {
    let fields =
        args.as_object().into_iter().flatten().map(|(name, value)| format!("{name} {}", as_text(value)));
    let fields = clipped(&Vec::from_iter(fields).join(", "), 300);
    if fields.is_empty() { fields } else { format!(" ({fields})") }
}
