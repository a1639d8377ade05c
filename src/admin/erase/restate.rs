//! Writing evidence records for calls that were sent before their tool declared evidence fields. An erasure
//! copies those fields out of the payloads before it removes them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::audit::{Entry, Kind};
use crate::auditor::{CallFields, CallStories, CallStory, Outcome, ParsedRecord, Values};
use crate::contract::ToolSpec;
use crate::ledger::Pseudonyms;
use crate::machine::evidence::{self, EvidenceTerms};

#[derive(Default)]
pub(super) struct Restatements {
    terms: BTreeMap<String, EvidenceTerms>,
    stories: CallStories,
    lacking: BTreeMap<String, CallStory>,
}

impl Restatements {
    pub(super) fn for_tools<'a>(tools: impl Iterator<Item = &'a ToolSpec>) -> Self {
        let terms = tools.filter_map(|tool| Some((tool.name.clone(), EvidenceTerms::of(tool)?)));
        Self { terms: terms.collect(), ..Self::default() }
    }

    /// `is_erased` says whether the erasure will take this record's payload.
    pub(super) fn follow<'a>(
        &mut self,
        entry: &Entry,
        is_erased: bool,
        parsed: &dyn Fn() -> &'a ParsedRecord,
    ) {
        if entry.tool.as_ref().is_none_or(|tool| !self.terms.contains_key(tool)) {
            return;
        }
        if entry.kind == Kind::Evidence {
            entry.call.as_ref().and_then(|call| self.lacking.remove(call));
        }
        if is_erased || entry.kind != Kind::Decision {
            let story = self.stories.follow(parsed());
            self.keep(story);
        }
    }

    fn keep(&mut self, story: Option<CallStory>) {
        let lacks =
            |story: &CallStory| story.was_sent() && story.values == Values::Logged && !story.has_evidence;
        self.lacking.extend(story.filter(lacks).and_then(|story| Some((story.call.clone()?, story))));
    }

    /// For each call that lacks evidence, returns the `seq` of its decision and the evidence records to
    /// write. After this, [`Self::follow`] does nothing.
    pub(super) fn take(&mut self, pseudonyms: &Pseudonyms) -> Vec<(u64, Vec<(Entry, Value)>)> {
        std::mem::take(&mut self.stories).finish().for_each(|story| self.keep(Some(story)));
        let Self { terms, lacking, .. } = std::mem::take(self);
        let restate = |story: CallStory| {
            let entry = |status: &str, by: &crate::auditor::Person| Entry {
                kind: Kind::Evidence,
                status: Some(status.into()),
                principal: Some(by.pseudonym.clone()),
                identity: by.identity,
                tenant: story.tenant.as_ref().and_then(|tenant| pseudonyms.tenant(tenant)),
                call: story.call.clone(),
                session: story.session_pseudonym.clone(),
                tool: Some(story.tool.clone()),
                ..Entry::default()
            };
            let CallFields { args, lookups, result, principal, .. } = story.fields();
            let input = json!({"args": args, "lookups": lookups, "result": result, "principal": principal});
            let own =
                terms.get(&story.tool).map(|terms| terms.payload(&input, pseudonyms)).unwrap_or_default();
            // An earlier release logged `error` and `by_hand` only in payloads, so copy them into the record.
            let error = story.outcome == Outcome::Error;
            let by_hand = story.resolved_by.is_some();
            let restated = Entry { error, by_hand, ..entry("restated", &story.requester) };
            let approvers = story.approvals().filter_map(|answer| {
                Some((entry("approver", &answer.by), evidence::of_approver(answer.by.name.as_ref()?)))
            });
            (story.seq, [(restated, own)].into_iter().chain(approvers).collect())
        };
        lacking.into_values().map(restate).collect()
    }
}
