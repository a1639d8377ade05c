//! Narrating a run line by line: who did what. Steps at which nothing was said or stopped are left out.

use super::ParsedRecord;
use super::parsed_record::joined;
use crate::audit::Kind;
use crate::contract::{Seam, Verdict};

/// One line of the narrative.
pub(crate) struct NarrativeLine {
    pub who: String,
    pub did: String,
    pub detail: String,
    /// Set if the line reports a verdict.
    pub verdict: Option<Verdict>,
}

impl ParsedRecord {
    /// This record's lines in the narrative of one call. `records` holds all of that call's records.
    pub(crate) fn narrative_lines_in_call(&self, records: &[Self]) -> Vec<NarrativeLine> {
        let (place, status) = self.heading();
        match self.record.entry.kind == Kind::Evidence && records.iter().any(Self::is_erased) {
            true => vec![line(&place, &status, &self.sentence())],
            false => self.narrative_lines(),
        }
    }

    pub(crate) fn narrative_lines(&self) -> Vec<NarrativeLine> {
        let entry = &self.record.entry;
        let (place, status) = self.heading();
        let approval = entry.approval.clone().unwrap_or_default();
        match entry.kind {
            Kind::Decision => self.proposals().into_iter().chain(self.verdict_line()).collect(),
            Kind::Run if matches!(status.as_str(), "started" | "resumed") => {
                vec![self.line(
                    "run",
                    &status,
                    &[self.actor().map(|name| self.on_behalf(name)).unwrap_or_default()],
                )]
            }
            // The previous line has already shown the answer, or the reason for the pause.
            Kind::Run if matches!(status.as_str(), "finished" | "paused") => vec![line("run", &status, "")],
            Kind::Run => vec![self.line("run", &status, &[self.text("/message")])],
            Kind::Outcome => {
                let parts = [self.call(), self.source(self.actor().unwrap_or_default())];
                vec![self.line("tool", &status, &parts)]
            }
            // Evidence repeats what the decision says, so it is shown only once the decision has been erased.
            Kind::Evidence => Vec::new(),
            // The pause that follows names the request.
            Kind::Approval if status == "requested" => Vec::new(),
            Kind::Approval if status == "standing_used" => {
                vec![line("gate", "uses", &format!("the standing approval {approval}"))]
            }
            Kind::Approval => {
                let standing = labelled("standing:", &self.text("/standing"));
                let edited = labelled("with the arguments changed to", &self.text("/edited_args"));
                vec![self.line(
                    self.actor().unwrap_or("request"),
                    &status,
                    &[approval, edited, standing, self.text("/reason"), self.identity_remark().into()],
                )]
            }
            _ => vec![line(&place, &status, &self.sentence())],
        }
    }

    /// The lines for what the policies were asked to judge.
    fn proposals(&self) -> Vec<NarrativeLine> {
        let tool = self.tool().unwrap_or_default();
        let said = self.text("/input/response/text");
        let approved =
            self.record.entry.approval.is_some() && self.record.entry.verdict != Some(Verdict::Pause);
        match self.record.entry.seam {
            Some(Seam::BeforeModel) => {
                self.questions().map(|text| line(self.actor().unwrap_or("user"), "asks", text)).collect()
            }
            Some(Seam::AfterModel) if !said.is_empty() || self.is_erased() => {
                vec![self.line("model", "says", &[said])]
            }
            Some(Seam::BeforeTool) => {
                let (who, did) = match self.record.entry.run {
                    Some(_) if approved => ("run", "submits"),
                    Some(_) => ("model", "proposes"),
                    None => {
                        (self.actor().unwrap_or("someone"), if approved { "submits" } else { "asks for" })
                    }
                };
                let asked = self.line(who, did, &[format!("{tool} {}", self.text("/input/args"))]);
                let lookups = self.call_fields().lookups.as_object().into_iter().flatten();
                let lookups =
                    lookups.map(|(name, found)| line("gate", "looks up", &format!("{name} {found}")));
                [asked].into_iter().chain(lookups).collect()
            }
            Some(Seam::AfterTool) => vec![self.line("tool", "returns", &[self.text("/input/result/text")])],
            _ => Vec::new(),
        }
    }

    /// The line for the verdict. It is left out for a plain allow of a message or a result.
    fn verdict_line(&self) -> Option<NarrativeLine> {
        let entry = &self.record.entry;
        let seam = entry.seam?;
        let verdict = entry.verdict?;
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
        worth_telling.then(|| NarrativeLine {
            verdict: Some(verdict),
            ..line("policy", &verdict.to_string(), &detail)
        })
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
    fn line(&self, who: &str, did: &str, parts: &[String]) -> NarrativeLine {
        let damage = self.damage.as_ref().map(|damage| format!("DAMAGED: {damage}")).unwrap_or_default();
        line(who, did, &joined(&[damage, joined(parts), self.absence().into()]))
    }
}

fn line(who: &str, did: &str, detail: &str) -> NarrativeLine {
    NarrativeLine { who: who.into(), did: did.into(), detail: detail.into(), verdict: None }
}

fn labelled(label: &str, text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{label} {text}") }
}
