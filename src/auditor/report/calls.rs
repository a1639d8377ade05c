//! The report's list of approved and large calls, and the rules that they name.

use maud::{Markup, html};
use serde_json::Value;

use super::text::{moment, person, untrusted};
use super::{LARGEST_CALLS, Report};
use crate::auditor::calls::{Request, Rule};
use crate::auditor::{CallStory, Outcome, Values};
use crate::contract::field::as_text;
use crate::contract::text::{counted, grouped};

const SHOWN_FIELDS: usize = 30;
const VALUE_CHARS: usize = 300;
const RULE_CHARS: usize = 4000;

/// A rule as the appendix lists it. Rules are numbered by their position there.
struct Cited<'a> {
    label: &'a str,
    text: Option<&'a str>,
}

impl Report {
    pub(super) fn calls_section(&self) -> Markup {
        let texts = self.rule_texts();
        let mut cited = Vec::<Cited<'_>>::new();
        let rows: Vec<_> = self
            .calls
            .iter()
            .map(|story| {
                let cite = |rule| {
                    let Rule { rule, label, bundle }: &Rule = rule;
                    let text = bundle
                        .as_deref()
                        .and_then(|digest| texts.get(&(digest, rule.as_str())))
                        .map(String::as_str);
                    let known = cited.iter().position(|other| (other.label, other.text) == (label, text));
                    cited.extend(known.is_none().then_some(Cited { label, text }));
                    known.map_or(cited.len(), |place| place + 1)
                };
                self.row(story, &story.rules.iter().map(cite).collect::<Vec<_>>())
            })
            .collect();
        html! {
            h2 id="calls" { "Approved and large calls" }
            p {
                "Each call that was sent with an approval, and "
                @match self.options.large {
                    Some(large) => { "each that was sent for an amount of " (grouped(large)) " or more. " }
                    None => { "the " (LARGEST_CALLS) " largest that each tool was sent. " }
                }
                "That is " (counted(rows.len(), "call")) "."
            }
            @if !rows.is_empty() {
                table.calls {
                    thead { tr { th { "Call" } th { "Values" } th { "Approval" } th { "Outcome" } } }
                    tbody { @for row in &rows { (row) } }
                }
            }
            @if !cited.is_empty() {
                h2 id="rules" { "The rules" }
                p { "These decided the calls above. Each is quoted from the policies that were in force at the time." }
            }
            @for (number, rule) in (1..).zip(&cited) {
                div.rule id={ "rule-" (number) } {
                    h3 { "Rule " (number) " " span.remark { (untrusted(rule.label, 300)) } }
                    @match rule.text {
                        Some(text) => pre { (untrusted(text, RULE_CHARS)) },
                        None => p.remark { "Its text is not here: it is built in, written in Rust, or was not exported." },
                    }
                }
            }
        }
    }

    fn row(&self, story: &CallStory, rules: &[usize]) -> Markup {
        html! {
            tr id={ "record-" (story.seq) } {
                td {
                    strong { (untrusted(&story.tool, 80)) }
                    @if let Some(amount) = self.amount_of(story) {
                        " " strong { (grouped(amount)) }
                        @if let Some(currency) = story.args.get("currency") { " " (untrusted(&as_text(currency), 20)) }
                    }
                    div { (moment(story.time)) }
                    div { "for " (person(&story.requester)) }
                    @if let Some(tenant) = story.tenant.as_ref().filter(|tenant| *tenant != "default") {
                        div { "in " (untrusted(tenant, 80)) }
                    }
                    div.remark { "record " (story.seq) }
                    @if let Some(call) = &story.call { div.remark.id { (untrusted(call, 80)) } }
                }
                td { (values(story)) }
                td {
                    @if story.requests.is_empty() { div.remark { "None was needed." } }
                    @for request in &story.requests { (approval(request)) }
                    div.remark {
                        @for (index, number) in rules.iter().enumerate() {
                            @if index > 0 { ", " } a href={ "#rule-" (number) } { "rule " (number) }
                        }
                    }
                }
                td {
                    strong.good[story.outcome == Outcome::Done].bad[story.outcome != Outcome::Done] { (story.outcome_in_words()) }
                    @if let Some(by) = &story.resolved_by { div { "says " (person(by)) } }
                    @if story.attempts > 1 { div { "sent " (story.attempts) " times" } }
                    @for by in &story.resent_by { div { "again for " (person(by)) } }
                }
            }
        }
    }
}

fn values(story: &CallStory) -> Markup {
    let fields = story.args.as_object().into_iter().flatten();
    let request = story.requests.iter().find(|request| !request.standing && !request.args.is_null());
    let change = |by: &str, from: Option<&Value>| {
        html! { div.change { @match from {
            Some(old) => { "changed by " (by) " from " (untrusted(&as_text(old), VALUE_CHARS)) }
            None => { "added by " (by) }
        } } }
    };
    let asked = request.map(|request| &request.args);
    let approved = request.map(|it| if it.edited_args.is_null() { &it.args } else { &it.edited_args });
    let is_removed =
        |(name, _): &(&String, _)| story.values == Values::Logged && story.args.get(name).is_none();
    html! {
        @for (name, value) in fields.clone().take(SHOWN_FIELDS) {
            div { span.remark { (untrusted(name, 60)) ": " } (untrusted(&as_text(value), VALUE_CHARS)) }
            @if let Some((asked, approved)) = asked.zip(approved) {
                @if approved.get(name) != Some(value) { (change("a rule", approved.get(name))) }
                @if approved.get(name) != asked.get(name) { (change("an approver", asked.get(name))) }
            }
        }
        @for (name, old) in asked.and_then(Value::as_object).into_iter().flatten().filter(is_removed).take(SHOWN_FIELDS) {
            div.change { (untrusted(name, 60)) " was removed; it had been " (untrusted(&as_text(old), VALUE_CHARS)) }
        }
        @if fields.count() > SHOWN_FIELDS { div.remark { "The log has more." } }
        div.remark { @match story.values {
            Values::Logged => {},
            Values::Evidence => "The rest was erased.",
            Values::RestatedEvidence => "The rest was erased. These values were copied out by that erasure, not when the call was sent.",
            Values::Erased => "Erased.",
            Values::NotExported => "Not in this export.",
        } }
    }
}

fn approval(request: &Request) -> Markup {
    html! {
        @for reason in request.reasons.iter().take(SHOWN_FIELDS) { div { em { (untrusted(reason, VALUE_CHARS)) } } }
        @if request.answers.is_empty() { div { "It was approved before this export starts." } }
        @for answer in request.answers.iter().filter(|answer| answer.approves) {
            div {
                strong { (person(&answer.by)) } @if request.standing { " gave a standing approval" } @else { " approved" }
                " on " span.time { (moment(answer.time)) }
                @if !answer.reason.is_empty() { ": “" (untrusted(&answer.reason, VALUE_CHARS)) "”" }
            }
        }
    }
}
