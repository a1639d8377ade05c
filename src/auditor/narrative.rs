//! A run as a story: who did what, in turn. It leaves out steps at which nothing was said or stopped.

use super::Told;
use super::story::joined;
use crate::audit::Kind;
use crate::contract::{Seam, Verdict};

/// One line of a story.
pub(crate) struct Beat {
    pub who: String,
    pub did: String,
    pub detail: String,
    /// Set if the line tells a verdict.
    pub verdict: Option<Verdict>,
}

impl Told {
    /// Its lines in the story of a call whose `records` it is among.
    pub(crate) fn beats_in_call(&self, records: &[Self]) -> Vec<Beat> {
        let (place, status) = self.heading();
        match self.record.entry.kind == Kind::Evidence && records.iter().any(Self::is_erased) {
            true => vec![beat(&place, &status, &self.sentence())],
            false => self.beats(),
        }
    }

    pub(crate) fn beats(&self) -> Vec<Beat> {
        let entry = &self.record.entry;
        let (place, status) = self.heading();
        let approval = entry.approval.clone().unwrap_or_default();
        match entry.kind {
            Kind::Decision => self.proposals().into_iter().chain(self.ruling()).collect(),
            Kind::Run if matches!(status.as_str(), "started" | "resumed") => {
                vec![self.beat(
                    "run",
                    &status,
                    &[self.actor().map(|name| self.on_behalf(name)).unwrap_or_default()],
                )]
            }
            // The answer, or the reason for the pause, has just been told.
            Kind::Run if matches!(status.as_str(), "finished" | "paused") => vec![beat("run", &status, "")],
            Kind::Run => vec![self.beat("run", &status, &[self.text("/message")])],
            Kind::Outcome => {
                let parts = [self.call(), self.source(self.actor().unwrap_or_default())];
                vec![self.beat("tool", &status, &parts)]
            }
            // It repeats what the decision says, and so matters only once that has been erased.
            Kind::Evidence => Vec::new(),
            // The pause that follows names the request.
            Kind::Approval if status == "requested" => Vec::new(),
            Kind::Approval if status == "standing_used" => {
                vec![beat("gate", "uses", &format!("the standing approval {approval}"))]
            }
            Kind::Approval => {
                let standing = labelled("standing:", &self.text("/standing"));
                let edited = labelled("with the arguments changed to", &self.text("/edited_args"));
                vec![self.beat(
                    self.actor().unwrap_or("request"),
                    &status,
                    &[approval, edited, standing, self.text("/reason"), self.identity_remark().into()],
                )]
            }
            _ => vec![beat(&place, &status, &self.sentence())],
        }
    }

    /// What was put to the policies.
    fn proposals(&self) -> Vec<Beat> {
        let tool = self.tool().unwrap_or_default();
        let said = self.text("/input/response/text");
        let approved =
            self.record.entry.approval.is_some() && self.record.entry.verdict != Some(Verdict::Pause);
        match self.record.entry.seam {
            Some(Seam::BeforeModel) => {
                self.questions().map(|text| beat(self.actor().unwrap_or("user"), "asks", text)).collect()
            }
            Some(Seam::AfterModel) if !said.is_empty() || self.is_erased() => {
                vec![self.beat("model", "says", &[said])]
            }
            Some(Seam::BeforeTool) => {
                let (who, did) = match self.record.entry.run {
                    Some(_) if approved => ("run", "submits"),
                    Some(_) => ("model", "proposes"),
                    None => {
                        (self.actor().unwrap_or("someone"), if approved { "submits" } else { "asks for" })
                    }
                };
                let asked = self.beat(who, did, &[format!("{tool} {}", self.text("/input/args"))]);
                let lookups = self.call_fields().lookups.as_object().into_iter().flatten();
                let lookups =
                    lookups.map(|(name, found)| beat("gate", "looks up", &format!("{name} {found}")));
                [asked].into_iter().chain(lookups).collect()
            }
            Some(Seam::AfterTool) => vec![self.beat("tool", "returns", &[self.text("/input/result/text")])],
            _ => Vec::new(),
        }
    }

    /// What the policies made of it, unless they only let text pass.
    fn ruling(&self) -> Option<Beat> {
        let entry = &self.record.entry;
        let (seam, verdict) = (entry.seam?, entry.verdict?);
        let approval = entry.approval.as_deref().unwrap_or_default();
        let repeat = entry.status.as_deref().filter(|plan| *plan != "dispatch");
        let withheld = seam == Seam::AfterTool && verdict != Verdict::Allow;
        let detail = joined(&[
            if withheld { "the result is withheld".into() } else { String::new() },
            self.reasons(),
            labelled("by", &self.rule_labels()),
            labelled(if verdict == Verdict::Pause { "waits for" } else { "with" }, approval),
            repeat
                .map(|plan| format!("not sent anew: it repeats {} ({plan})", self.call()))
                .unwrap_or_default(),
            entry.shadow.map(|verdict| format!("in shadow: {verdict}")).unwrap_or_default(),
        ]);
        let worth_telling = seam == Seam::BeforeTool || verdict != Verdict::Allow || !detail.is_empty();
        worth_telling
            .then(|| Beat { verdict: Some(verdict), ..beat("policy", &verdict.to_string(), &detail) })
    }

    fn call(&self) -> String {
        format!(
            "{} {}",
            self.tool().unwrap_or_default(),
            self.record.entry.call.as_deref().unwrap_or_default()
        )
    }

    fn on_behalf(&self, name: &str) -> String {
        let roles = self.list("/principal/roles").filter_map(|role| role.as_str()).collect::<Vec<_>>();
        if roles.is_empty() { format!("for {name}") } else { format!("for {name} ({})", roles.join(", ")) }
    }

    /// A line whose detail comes from the payload, and so may have been erased.
    fn beat(&self, who: &str, did: &str, parts: &[String]) -> Beat {
        let damage = self.damage.as_ref().map(|damage| format!("DAMAGED: {damage}")).unwrap_or_default();
        beat(who, did, &joined(&[damage, joined(parts), self.absence().into()]))
    }
}

fn beat(who: &str, did: &str, detail: &str) -> Beat {
    Beat { who: who.into(), did: did.into(), detail: detail.into(), verdict: None }
}

fn labelled(label: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{label} {text}") }
}
