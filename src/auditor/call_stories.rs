//! Assembling each call's [`CallStory`] from the records of the log.

use std::collections::{BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::ParsedRecord;
use super::calls::{Answer, CallStory, Outcome, Person, Request, Rule, Values};
use crate::audit::Kind;
use crate::contract::{Seam, Verdict};

/// Takes the log's records in order, and returns each call's story once no later record can add to it.
#[derive(Default)]
pub(crate) struct CallStories {
    open: HashMap<String, CallStory>,
    requests: HashMap<String, Request>,
    /// The call that each request paused, until a call uses that request.
    paused: HashMap<String, CallStory>,
    names: HashMap<String, String>,
    tenants: HashMap<String, String>,
}

impl CallStories {
    pub(crate) fn follow(&mut self, parsed: &ParsedRecord) -> Option<CallStory> {
        let entry = &parsed.record.entry;
        if let Some((pseudonym, name)) = entry.principal.as_ref().zip(parsed.actor())
            && !self.names.contains_key(pseudonym)
        {
            self.names.insert(pseudonym.clone(), name.into());
        }
        if let Some((pseudonym, name)) = entry.tenant.as_ref().zip(parsed.tenant()) {
            self.tenants.entry(pseudonym.clone()).or_insert_with(|| name.into());
        }
        let finished = match (entry.kind, entry.seam) {
            (Kind::Decision, Some(Seam::BeforeTool)) => self.decided(parsed),
            (Kind::Decision, Some(Seam::AfterTool)) => self.returned(parsed),
            (Kind::Outcome, _) => self.settled(parsed).and(None),
            (Kind::Approval, _) => self.answered(parsed).and(None),
            (Kind::Alert, _) if parsed.is_late_answer() => self.contradicted(parsed).and(None),
            (Kind::Evidence, _) => self.evidenced(parsed).and(None),
            _ => None,
        };
        // When a result was paused for approval, the decision that releases the result uses up the request.
        if entry.verdict == Some(Verdict::Allow)
            && let Some(request) = entry.approval.as_ref().and_then(|id| self.requests.get_mut(id))
        {
            request.status = "used".into();
        }
        finished.map(|story| self.named(story))
    }

    /// The requests that are still waiting at the time `now`, either for an answer or to be used. The oldest
    /// is first.
    pub(crate) fn open_requests(&self, now: Option<DateTime<Utc>>) -> Vec<Request> {
        let is_open = |request: &&Request| {
            matches!(request.status.as_str(), "requested" | "vote" | "escalated" | "approved" | "restored")
                && request.expires.is_none_or(|expires| Some(expires) > now)
        };
        let mut open: Vec<_> = self.requests.values().filter(is_open).cloned().collect();
        open.sort_by_key(|request| request.seq);
        open
    }

    /// The stories that were still open at the end of the log.
    pub(crate) fn finish(mut self) -> impl Iterator<Item = CallStory> {
        let mut stories: Vec<_> = self.open.drain().map(|(_, story)| story).collect();
        for (id, mut story) in self.paused.drain() {
            story.requests.extend(self.requests.remove(&id));
            stories.push(story);
        }
        stories.into_iter().map(move |story| self.named(story))
    }

    fn named(&self, mut story: CallStory) -> CallStory {
        story.tenant =
            story.tenant_pseudonym.as_ref().and_then(|it| self.tenants.get(it)).cloned().or(story.tenant);
        let CallStory { requests, requester, evidenced, values, resolved_by, resent_by, .. } = &mut story;
        for request in requests.iter_mut() {
            // An edit of the arguments drops earlier approvals. Once the votes' payloads are erased, only the
            // evidence records show which approvals still counted.
            if matches!(values, Values::Evidence | Values::RestatedEvidence) && !evidenced.is_empty() {
                request.answers.retain(|answer| !answer.approves || evidenced.contains(&answer.by.pseudonym));
            }
        }
        let answers = requests.iter_mut().flat_map(|request| &mut request.answers);
        for person in
            answers.map(|answer| &mut answer.by).chain([requester]).chain(resolved_by).chain(resent_by)
        {
            person.name = person.name.take().or_else(|| self.names.get(&person.pseudonym).cloned());
        }
        story
    }

    fn begin(&self, parsed: &ParsedRecord) -> CallStory {
        let entry = &parsed.record.entry;
        let fields = parsed.call_fields();
        let tenant = entry.tenant.as_ref().map_or("default", |it| self.tenants.get(it).unwrap_or(it));
        let rule = |rule: &String| Rule {
            rule: rule.clone(),
            label: parsed.rule_label(rule),
            bundle: entry.bundle.clone(),
        };
        CallStory {
            seq: parsed.record.seq,
            time: parsed.record.time.parse().ok(),
            call: entry.call.clone(),
            tool: parsed.tool().unwrap_or_default().into(),
            tenant: Some(tenant.into()),
            session: parsed.session_name().map(String::from).or(entry.session.clone()),
            run: entry.run.clone(),
            agent: parsed.agent().map(String::from),
            requester: person(parsed),
            args: fields.args.clone(),
            lookups: fields.lookups.clone(),
            result: Value::Null,
            values: match () {
                () if parsed.is_left_out || entry.kind != Kind::Decision => Values::NotExported,
                () if parsed.is_erased() => Values::Erased,
                () => Values::Logged,
            },
            verdict: entry.verdict.unwrap_or(Verdict::Allow),
            reasons: parsed.list("/reasons").filter_map(Value::as_str).map(String::from).collect(),
            rules: entry.rules.iter().map(rule).collect(),
            requests: Vec::new(),
            outcome: Outcome::Unknown,
            resolved_by: None,
            attempts: 0,
            resent_by: Vec::new(),
            session_pseudonym: entry.session.clone(),
            tenant_pseudonym: entry.tenant.clone(),
            is_of_declared_tool: entry.tool.is_some(),
            has_evidence: false,
            principal: fields.principal.clone(),
            evidenced: BTreeSet::new(),
        }
    }

    fn decided(&mut self, parsed: &ParsedRecord) -> Option<CallStory> {
        let entry = &parsed.record.entry;
        let mut story = self.begin(parsed);
        if story.verdict == Verdict::Pause {
            self.paused
                .entry(entry.approval.clone()?)
                .or_insert(CallStory { outcome: Outcome::NotSent, ..story });
            return None;
        }
        // A request from before an incremental export is known only by its id.
        let request = entry.approval.as_ref().map(|id| {
            self.requests.get(id).cloned().unwrap_or_else(|| Request { id: id.clone(), ..Request::default() })
        });
        if story.verdict == Verdict::Deny {
            entry.approval.as_ref().and_then(|id| self.paused.remove(id));
            return Some(CallStory {
                outcome: Outcome::Denied,
                requests: request.into_iter().collect(),
                ..story
            });
        }
        let call = entry.call.clone()?;
        let plan = entry.status.as_deref()?;
        if !matches!(plan, "dispatch" | "resend") {
            return None;
        }
        let paused = entry.approval.as_ref().and_then(|id| self.paused.remove(id));
        let of_pause = paused.into_iter().flat_map(|paused| paused.rules);
        let missing: Vec<_> =
            of_pause.filter(|rule| story.rules.iter().all(|own| own.rule != rule.rule)).collect();
        story.rules.extend(missing);
        story.requests.extend(request.map(|request| Request { status: "used".into(), ..request }));
        story.attempts = 1;
        match self.open.get_mut(&call).filter(|_| plan == "resend") {
            Some(sent) => {
                (sent.attempts, sent.outcome) = (sent.attempts.saturating_add(1), Outcome::Unknown);
                sent.requests.extend(story.requests);
                sent.resent_by
                    .extend(Some(story.requester).filter(|by| by.pseudonym != sent.requester.pseudonym));
                None
            }
            None => self.open.insert(call, story),
        }
    }

    fn settled(&mut self, parsed: &ParsedRecord) -> Option<()> {
        let entry = &parsed.record.entry;
        let unseen = CallStory { attempts: 1, ..self.begin(parsed) };
        let story = self.open.entry(entry.call.clone()?).or_insert(unseen);
        story.outcome = match entry.status.as_deref()? {
            "done" if entry.error => Outcome::Error,
            "done" => Outcome::Done,
            "did_not_happen" | "failed" | "suspended" => Outcome::DidNotHappen,
            _ => Outcome::Unknown,
        };
        if entry.by_hand || parsed.text("/source") == "person" {
            (story.resolved_by, story.result) = (Some(person(parsed)), parsed.call_fields().result.clone());
        }
        Some(())
    }

    /// Handles the alert for a tool that answered after its call had been recorded as not having happened.
    fn contradicted(&mut self, parsed: &ParsedRecord) -> Option<()> {
        let story = self.open.get_mut(parsed.record.entry.call.as_ref()?)?;
        (story.outcome == Outcome::DidNotHappen).then(|| story.outcome = Outcome::Unknown)
    }

    fn returned(&mut self, parsed: &ParsedRecord) -> Option<CallStory> {
        let call = parsed.record.entry.call.as_ref()?;
        let story = self.open.get_mut(call).filter(|story| story.outcome != Outcome::Unknown)?;
        story.result = parsed.call_fields().result.clone();
        if story.outcome == Outcome::Done
            && parsed.body.pointer("/input/result/is_error") == Some(&true.into())
        {
            story.outcome = Outcome::Error;
        }
        // Keep the story open if a later record could still change it: an erasure may have restated its
        // evidence, or a late answer may arrive.
        (story.values != Values::Erased && story.outcome != Outcome::DidNotHappen)
            .then(|| self.open.remove(call))?
    }

    fn answered(&mut self, parsed: &ParsedRecord) -> Option<()> {
        let entry = &parsed.record.entry;
        let fields = parsed.call_fields();
        let id = entry.approval.as_ref()?;
        let status = entry.status.as_deref()?;
        let time = parsed.record.time.parse().ok();
        let request = self.requests.entry(id.clone()).or_insert_with(|| Request {
            id: id.clone(),
            seq: parsed.record.seq,
            time,
            expires: parsed.text("/approval/expires").parse().ok(),
            tool: entry.tool.clone(),
            tenant: parsed.tenant().map(String::from),
            requester: if status == "requested" { person(parsed) } else { Person::default() },
            args: fields.args.clone(),
            edited_args: fields.edited_args.clone(),
            reasons: parsed
                .list("/approval/demands")
                .filter_map(|it| it.get("reason")?.as_str())
                .map(String::from)
                .collect(),
            ..Request::default()
        });
        match status {
            "standing_used" => {
                let given = Request { standing: true, status: "used".into(), ..request.clone() };
                self.open.get_mut(entry.call.as_ref()?)?.requests.push(given);
                return Some(());
            }
            "revoked" => return Some(()),
            "vote" | "approved" | "rejected" => {
                if !parsed.is_erased() && request.edited_args != *fields.edited_args {
                    request.edited_args = fields.edited_args.clone();
                    request.answers.clear();
                }
                let by = person(parsed);
                let approves = status != "rejected";
                request.answers.retain(|earlier| earlier.by.pseudonym != by.pseudonym || !approves);
                request.answers.push(Answer { by, time, approves, reason: parsed.text("/reason") });
            }
            _ => {}
        }
        request.status = status.into();
        Some(())
    }

    fn evidenced(&mut self, parsed: &ParsedRecord) -> Option<()> {
        let entry = &parsed.record.entry;
        let story = self.open.get_mut(entry.call.as_ref()?)?;
        story.has_evidence = true;
        if entry.error {
            story.outcome = Outcome::Error;
        }
        if entry.by_hand {
            story.resolved_by.get_or_insert_default();
        }
        match entry.status.as_deref()? {
            "approver" => story.evidenced.extend(entry.principal.clone()),
            status if story.values == Values::Erased && !parsed.is_erased() => {
                let fields = parsed.call_fields();
                (story.args, story.lookups) = (fields.args.clone(), fields.lookups.clone());
                story.principal = fields.principal.clone();
                story.tenant = parsed.tenant().map(String::from);
                story.values = if status == "restated" { Values::RestatedEvidence } else { Values::Evidence };
            }
            _ => {}
        }
        Some(())
    }
}

fn person(parsed: &ParsedRecord) -> Person {
    let entry = &parsed.record.entry;
    Person {
        name: parsed.actor().map(String::from),
        pseudonym: entry.principal.clone().unwrap_or_default(),
        identity: entry.identity,
    }
}
