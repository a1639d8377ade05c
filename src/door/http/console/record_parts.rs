//! The parts of a log record's display that the search results, the timeline and the record's page share.

use maud::{Markup, html};

use super::layout::{Tone, notice, verdict_label};
use super::text::{brief, seam_name};
use crate::audit::Kind;
use crate::auditor::ParsedRecord;
use crate::contract::Seam;

/// A record's heading: the seam for a decision, and otherwise the kind of record.
pub(super) fn heading(parsed: &ParsedRecord) -> &'static str {
    match (parsed.record.entry.kind, parsed.record.entry.seam) {
        (Kind::Decision, Some(seam)) => seam_name(seam),
        (Kind::Alert | Kind::Event, _) => seam_name(Seam::OnEvent),
        (Kind::Run, _) => "Run",
        (Kind::Outcome, _) => "Tool call",
        (Kind::Approval, _) => "Approval",
        (Kind::Halt, _) => "Kill switch",
        (Kind::Session, _) => "Session",
        (Kind::Erasure, _) => "Erasure",
        (Kind::Key, _) => "Signing key",
        (Kind::Token, _) => "Access token",
        (Kind::Pin, _) => "Tool definition",
        (Kind::Evidence, _) => "Evidence",
        (Kind::Hold, _) => "Legal hold",
        (Kind::State, _) => "State cleared",
        (Kind::Policy, _) => "Policies published",
        (Kind::Decision | Kind::Other, _) => "Record",
    }
}

pub(super) fn status_label(parsed: &ParsedRecord) -> Markup {
    let entry = &parsed.record.entry;
    match (entry.verdict, entry.status.as_deref()) {
        _ if parsed.damage.is_some() => Tone::Bad.label("Damaged"),
        (Some(verdict), _) => verdict_label(verdict),
        _ if entry.kind == Kind::Alert => Tone::Bad.label("Alert"),
        (None, Some("unknown")) => Tone::Wait.label("Unknown"),
        (None, Some("did_not_happen")) => Tone::Plain.label("No effect"),
        (None, Some(status)) => Tone::Plain.label(html! { span.word { (brief(status, 40)) } }),
        (None, None) => html! {},
    }
}

pub(super) fn damage_notice(parsed: &ParsedRecord) -> Markup {
    html! {
        @if let Some(damage) = &parsed.damage {
            (notice(Tone::Bad, html! { strong { "Record " (parsed.record.seq) " is damaged: " } (brief(damage, 300)) ". Do not rely on it." }))
        }
    }
}
