//! Evidence for the calls that were sent before their tool declared any. An erasure copies it out first.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::audit::{Entry, Kind};
use crate::auditor::{CallStories, CallStory, Told, Values};
use crate::contract::ToolSpec;
use crate::ledger::Pseudonyms;
use crate::machine::evidence;

#[derive(Default)]
pub(super) struct Restatements {
    /// The fields that each tool declares.
    fields: BTreeMap<String, Vec<String>>,
    stories: CallStories,
    lacking: BTreeMap<String, CallStory>,
}

impl Restatements {
    pub(super) fn for_tools<'a>(tools: impl Iterator<Item = &'a ToolSpec>) -> Self {
        let fields = tools.filter_map(|tool| Some((tool.name.clone(), tool.evidence_fields()?.to_vec())));
        Self { fields: fields.collect(), ..Self::default() }
    }

    /// `is_erased` says whether the erasure will take this record's payload.
    pub(super) fn follow<'a>(&mut self, entry: &Entry, is_erased: bool, told: &dyn Fn() -> &'a Told) {
        if entry.tool.as_ref().is_none_or(|tool| !self.fields.contains_key(tool)) {
            return;
        }
        if entry.kind == Kind::Evidence {
            entry.call.as_ref().and_then(|call| self.lacking.remove(call));
        }
        if is_erased || entry.kind != Kind::Decision {
            let story = self.stories.follow(told());
            self.keep(story);
        }
    }

    fn keep(&mut self, story: Option<CallStory>) {
        let lacks =
            |story: &CallStory| story.was_sent() && story.values == Values::Logged && !story.has_evidence;
        self.lacking.extend(story.filter(lacks).and_then(|story| Some((story.call.clone()?, story))));
    }

    /// For each such call: the record of its decision, and the records to write. Later records are not followed.
    pub(super) fn take(&mut self, pseudonyms: &Pseudonyms) -> Vec<(u64, Vec<(Entry, Value)>)> {
        std::mem::take(&mut self.stories).finish().for_each(|story| self.keep(Some(story)));
        let Self { fields, lacking, .. } = std::mem::take(self);
        let restate = |story: CallStory| {
            let entry = |status: &str, by: &crate::auditor::Person| Entry {
                kind: Kind::Evidence,
                status: Some(status.into()),
                principal: Some(by.pseudonym.clone()),
                identity: by.identity,
                tenant: story.tenant.as_ref().and_then(|tenant| pseudonyms.tenant(tenant)),
                call: story.call.clone(),
                tool: Some(story.tool.clone()),
                ..Entry::default()
            };
            let input =
                json!({"args": story.args, "lookups": story.lookups, "principal": story.fields().principal});
            let own = evidence::of_call(&input, fields.get(&story.tool).map_or(&[], Vec::as_slice));
            let approvers = story.approvals().filter_map(|answer| {
                Some((entry("approver", &answer.by), evidence::of_approver(answer.by.name.as_ref()?)))
            });
            (story.seq, [(entry("restated", &story.requester), own)].into_iter().chain(approvers).collect())
        };
        lacking.into_values().map(restate).collect()
    }
}
