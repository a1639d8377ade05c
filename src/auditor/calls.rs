//! The log as a list of calls: for each, who asked, the values, who approved, under which rules, and the outcome.

use std::collections::{BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::Value;

use super::{CallFields, Source, Told, VerifyOptions};
use crate::audit::{Kind, Verification};
use crate::contract::{Identity, Result, Seam, Verdict};

#[derive(Clone, Default, Serialize)]
pub(crate) struct Person {
    /// `None` if no payload has it.
    pub name: Option<String>,
    pub pseudonym: String,
    pub identity: Option<Identity>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Answer {
    pub by: Person,
    pub time: Option<DateTime<Utc>>,
    pub approves: bool,
    pub reason: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Rule {
    /// Its file and line.
    pub rule: String,
    pub label: String,
    pub bundle: Option<String>,
}

/// A request for approval.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Request {
    pub id: String,
    pub seq: u64,
    pub time: Option<DateTime<Utc>>,
    pub expires: Option<DateTime<Utc>>,
    pub tool: Option<String>,
    pub tenant: Option<String>,
    pub requester: Person,
    /// That of its latest record, or `used`.
    pub status: String,
    /// Whether it was given for an earlier call, and passed this one as a standing approval.
    pub standing: bool,
    pub args: Value,
    pub edited_args: Value,
    pub reasons: Vec<String>,
    /// The answers that stood at the end. An edit drops the approvals before it.
    pub answers: Vec<Answer>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Done,
    /// The tool ran to its end, and answered with an error.
    Error,
    /// It was sent, and the log does not say whether it took effect.
    Unknown,
    DidNotHappen,
    Denied,
    /// It paused, and was never sent. Its request's status says why.
    NotSent,
}

/// Where a story's values are from.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Values {
    Logged,
    /// The rest was erased, and these fields were logged apart when the call was sent.
    Evidence,
    /// The same, but they were copied out only by the erasure.
    RestatedEvidence,
    Erased,
    /// The export has no payloads, or starts after the call was decided.
    NotExported,
}

#[derive(Clone, Serialize)]
pub(crate) struct CallStory {
    /// The record of its decision.
    pub seq: u64,
    pub time: Option<DateTime<Utc>>,
    pub call: Option<String>,
    pub tool: String,
    pub tenant: Option<String>,
    pub session: Option<String>,
    pub run: Option<String>,
    pub agent: Option<String>,
    pub requester: Person,
    pub args: Value,
    pub lookups: Value,
    pub result: Value,
    pub values: Values,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    pub rules: Vec<Rule>,
    pub requests: Vec<Request>,
    pub outcome: Outcome,
    /// Who said what the outcome was, if it had been unknown.
    pub resolved_by: Option<Person>,
    pub attempts: u32,
    #[serde(skip)]
    pub is_of_declared_tool: bool,
    #[serde(skip)]
    pub has_evidence: bool,
    #[serde(skip)]
    principal: Value,
    /// The pseudonyms of the approvers that its evidence names.
    #[serde(skip)]
    evidenced: BTreeSet<String>,
}

/// Follows the log, and gives each call's story once no later record can add to it.
#[derive(Default)]
pub(crate) struct CallStories {
    open: HashMap<String, CallStory>,
    requests: HashMap<String, Request>,
    /// The call that each request paused, until a call uses that request.
    paused: HashMap<String, CallStory>,
    names: HashMap<String, String>,
    tenants: HashMap<String, String>,
}

impl Person {
    pub(crate) fn is_called(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name) || self.pseudonym == name
    }

    pub(crate) fn is_asserted(&self) -> bool {
        self.identity == Some(Identity::Asserted)
    }

    pub(crate) fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("person {:.8}", self.pseudonym))
    }
}

impl CallStory {
    pub(crate) fn fields(&self) -> CallFields<'_> {
        let Self { args, lookups, result, principal, .. } = self;
        CallFields { args, edited_args: &Value::Null, lookups, result, principal }
    }

    pub(crate) fn was_sent(&self) -> bool {
        self.attempts > 0
    }

    pub(crate) fn approvals(&self) -> impl Iterator<Item = &Answer> + Clone {
        self.requests.iter().flat_map(|request| &request.answers).filter(|answer| answer.approves)
    }

    pub(crate) fn approvers_in_words(&self) -> String {
        let remark = |answer: &Answer| if answer.by.is_asserted() { " (identity only asserted)" } else { "" };
        Vec::from_iter(self.approvals().map(|answer| answer.by.label() + remark(answer))).join(", ")
    }

    /// The arguments that the requester asked for, if an approver changed them.
    pub(crate) fn asked_before_edit(&self) -> Option<&Value> {
        let is_edited = |request: &&Request| !request.standing && !request.edited_args.is_null();
        self.requests.iter().find(is_edited).map(|request| &request.args)
    }

    /// Why it was denied or paused.
    pub(crate) fn all_reasons(&self) -> Vec<&str> {
        let all = self.requests.iter().flat_map(|request| &request.reasons).chain(&self.reasons);
        Vec::from_iter(BTreeSet::from_iter(all.map(String::as_str)))
    }

    pub(crate) fn outcome_in_words(&self) -> &'static str {
        match (self.outcome, self.requests.last().map(|request| request.status.as_str())) {
            (Outcome::Done, _) => "done",
            (Outcome::Error, _) => "ran with an error",
            (Outcome::Unknown, _) => "outcome unknown",
            (Outcome::DidNotHappen, _) => "did not happen",
            (Outcome::Denied, _) => "denied",
            (Outcome::NotSent, Some("rejected")) => "rejected",
            (Outcome::NotSent, Some("expired")) => "expired",
            (Outcome::NotSent, Some("closed")) => "closed unused",
            (Outcome::NotSent, Some("approved" | "restored")) => "approved, not sent",
            (Outcome::NotSent, _) => "waiting",
        }
    }
}

impl CallStories {
    pub(crate) fn follow(&mut self, told: &Told) -> Option<CallStory> {
        let entry = &told.record.entry;
        if let Some((pseudonym, name)) = entry.principal.as_ref().zip(told.actor())
            && !self.names.contains_key(pseudonym)
        {
            self.names.insert(pseudonym.clone(), name.into());
        }
        if let Some((pseudonym, name)) = entry.tenant.as_ref().zip(told.tenant()) {
            self.tenants.entry(pseudonym.clone()).or_insert_with(|| name.into());
        }
        let finished = match (entry.kind, entry.seam) {
            (Kind::Decision, Some(Seam::BeforeTool)) => self.decided(told),
            (Kind::Decision, Some(Seam::AfterTool)) => self.returned(told),
            (Kind::Outcome, _) => self.settled(told).and(None),
            (Kind::Approval, _) => self.answered(told).and(None),
            (Kind::Evidence, _) => self.evidenced(told).and(None),
            _ => None,
        };
        // A held result's request is spent by the decision that releases it.
        if entry.verdict == Some(Verdict::Allow)
            && let Some(request) = entry.approval.as_ref().and_then(|id| self.requests.get_mut(id))
        {
            request.status = "used".into();
        }
        finished.map(|story| self.named(story))
    }

    /// The requests that still wait at the time `now`, for an answer or to be used, oldest first.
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
        let CallStory { requests, requester, evidenced, values, .. } = &mut story;
        for request in requests.iter_mut() {
            // With their payloads erased, only the evidence shows which approvals an edit had dropped.
            if matches!(values, Values::Evidence | Values::RestatedEvidence) && !evidenced.is_empty() {
                request.answers.retain(|answer| !answer.approves || evidenced.contains(&answer.by.pseudonym));
            }
        }
        let answers = requests.iter_mut().flat_map(|request| &mut request.answers);
        for person in answers.map(|answer| &mut answer.by).chain([requester]) {
            person.name = person.name.take().or_else(|| self.names.get(&person.pseudonym).cloned());
        }
        story
    }

    fn begin(&self, told: &Told) -> CallStory {
        let (entry, fields) = (&told.record.entry, told.call_fields());
        let tenant = entry.tenant.as_ref().map_or("default", |it| self.tenants.get(it).unwrap_or(it));
        let rule = |rule: &String| Rule {
            rule: rule.clone(),
            label: told.rule_label(rule),
            bundle: entry.bundle.clone(),
        };
        CallStory {
            seq: told.record.seq,
            time: told.record.time.parse().ok(),
            call: entry.call.clone(),
            tool: told.tool().unwrap_or_default().into(),
            tenant: Some(tenant.into()),
            session: told.session_name().map(String::from).or(entry.session.clone()),
            run: entry.run.clone(),
            agent: told.agent().map(String::from),
            requester: person(told),
            args: fields.args.clone(),
            lookups: fields.lookups.clone(),
            result: Value::Null,
            values: match () {
                () if told.is_left_out || entry.kind != Kind::Decision => Values::NotExported,
                () if told.is_erased() => Values::Erased,
                () => Values::Logged,
            },
            verdict: entry.verdict.unwrap_or(Verdict::Allow),
            reasons: told.list("/reasons").filter_map(Value::as_str).map(String::from).collect(),
            rules: entry.rules.iter().map(rule).collect(),
            requests: Vec::new(),
            outcome: Outcome::Unknown,
            resolved_by: None,
            attempts: 0,
            is_of_declared_tool: entry.tool.is_some(),
            has_evidence: false,
            principal: fields.principal.clone(),
            evidenced: BTreeSet::new(),
        }
    }

    fn decided(&mut self, told: &Told) -> Option<CallStory> {
        let (entry, mut story) = (&told.record.entry, self.begin(told));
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
        let (call, plan) = (entry.call.clone()?, entry.status.as_deref()?);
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
                None
            }
            None => self.open.insert(call, story),
        }
    }

    fn settled(&mut self, told: &Told) -> Option<()> {
        let (entry, unseen) = (&told.record.entry, CallStory { attempts: 1, ..self.begin(told) });
        let story = self.open.entry(entry.call.clone()?).or_insert(unseen);
        story.outcome = match entry.status.as_deref()? {
            "done" => Outcome::Done,
            "did_not_happen" | "failed" | "suspended" => Outcome::DidNotHappen,
            _ => Outcome::Unknown,
        };
        if told.text("/source") == "person" {
            (story.resolved_by, story.result) = (Some(person(told)), told.call_fields().result.clone());
        }
        Some(())
    }

    fn returned(&mut self, told: &Told) -> Option<CallStory> {
        let call = told.record.entry.call.as_ref()?;
        let story = self.open.get_mut(call).filter(|story| story.outcome != Outcome::Unknown)?;
        story.result = told.call_fields().result.clone();
        if story.outcome == Outcome::Done && told.body.pointer("/input/result/is_error") == Some(&true.into())
        {
            story.outcome = Outcome::Error;
        }
        // An erasure may have restated its evidence, anywhere later in the log.
        (story.values != Values::Erased).then(|| self.open.remove(call))?
    }

    fn answered(&mut self, told: &Told) -> Option<()> {
        let (entry, fields) = (&told.record.entry, told.call_fields());
        let (id, status) = (entry.approval.as_ref()?, entry.status.as_deref()?);
        let time = told.record.time.parse().ok();
        let request = self.requests.entry(id.clone()).or_insert_with(|| Request {
            id: id.clone(),
            seq: told.record.seq,
            time,
            expires: told.text("/approval/expires").parse().ok(),
            tool: entry.tool.clone(),
            tenant: told.tenant().map(String::from),
            requester: if status == "requested" { person(told) } else { Person::default() },
            args: fields.args.clone(),
            edited_args: fields.edited_args.clone(),
            reasons: told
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
                if !told.is_erased() && request.edited_args != *fields.edited_args {
                    request.edited_args = fields.edited_args.clone();
                    request.answers.clear();
                }
                let (by, approves) = (person(told), status != "rejected");
                request.answers.retain(|earlier| earlier.by.pseudonym != by.pseudonym || !approves);
                request.answers.push(Answer { by, time, approves, reason: told.text("/reason") });
            }
            _ => {}
        }
        request.status = status.into();
        Some(())
    }

    fn evidenced(&mut self, told: &Told) -> Option<()> {
        let entry = &told.record.entry;
        let story = self.open.get_mut(entry.call.as_ref()?)?;
        story.has_evidence = true;
        match entry.status.as_deref()? {
            "approver" => story.evidenced.extend(entry.principal.clone()),
            status if story.values == Values::Erased && !told.is_erased() => {
                let fields = told.call_fields();
                (story.args, story.lookups) = (fields.args.clone(), fields.lookups.clone());
                story.principal = fields.principal.clone();
                story.tenant = told.tenant().map(String::from);
                story.values = if status == "restated" { Values::RestatedEvidence } else { Values::Evidence };
            }
            _ => {}
        }
        Some(())
    }
}

fn person(told: &Told) -> Person {
    let entry = &told.record.entry;
    Person {
        name: told.actor().map(String::from),
        pseudonym: entry.principal.clone().unwrap_or_default(),
        identity: entry.identity,
    }
}

impl Source<'_> {
    /// The stories that `keep` wants, oldest first. The whole log is read, and must verify.
    pub(crate) fn calls(
        self,
        options: &VerifyOptions<'_>,
        keep: &dyn Fn(&CallStory) -> bool,
    ) -> Result<(Vec<CallStory>, Verification)> {
        let (mut stories, mut kept) = (CallStories::default(), Vec::new());
        let verification = self.read(options, &mut |sound| {
            let told = Told::of_verified(sound);
            told.require_undamaged()?;
            kept.extend(stories.follow(&told).filter(keep));
            Ok(())
        })?;
        kept.extend(stories.finish().filter(keep));
        kept.sort_by_key(|story| story.seq);
        Ok((kept, verification))
    }
}
