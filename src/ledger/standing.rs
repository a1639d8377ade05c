//! Standing approvals. One is given with the answer to a request, and is kept with that request.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::quorum::{Tally, need_different_people};
use super::{Approval, Demand, Vote, exact};
use crate::contract::text::clipped;
use crate::contract::{Error, Principal, Result, duration};

/// How far an approver lets later calls pass without asking again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct StandingTerms {
    #[serde(rename = "for", with = "duration")]
    pub(crate) lasts: Duration,
    #[serde(default)]
    pub(crate) max: BTreeMap<String, Number>,
}

/// An approval that lets the requester's like calls pass some pauses, until it ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StandingApproval {
    /// The pauses that it passes, as positions in the request's `demands`.
    pub demands: Vec<usize>,
    /// The highest value of each of these arguments, in any one call.
    pub max: BTreeMap<String, Number>,
    /// Whether it holds only in the request's session, as a requester's own confirmation does.
    pub session_only: bool,
    /// When it ends.
    pub expires: DateTime<Utc>,
    /// How many calls it has passed, beside the one that was asked about.
    pub uses: u64,
    /// How many requests that were waiting it covered when it was given.
    #[serde(default)]
    pub covered: u64,
    /// Who ended it early.
    pub revoked: Option<Vote>,
}

/// What a standing approval is compared with. The caller has already matched the requester.
pub(crate) struct LaterCall<'a> {
    pub tool: &'a str,
    pub definition: &'a str,
    pub agent: Option<&'a str>,
    pub session: Option<&'a str>,
    pub folder: Option<&'a str>,
    pub args: &'a Value,
}

impl StandingTerms {
    /// For as long as `lasts`, from the moment that the request is approved.
    pub fn new(lasts: Duration) -> Self {
        Self { lasts, max: BTreeMap::new() }
    }

    /// Only for calls in which `argument` is a number from 0 to `most`. Dots lead into nested arguments.
    pub fn max(mut self, argument: impl Into<String>, most: impl Into<Number>) -> Self {
        self.max.insert(argument.into(), most.into());
        self
    }

    /// The terms that someone has written as `for` and `max`, if they wrote any.
    pub(crate) fn read(lasts: Option<&str>, max: BTreeMap<String, Number>) -> Result<Option<Self>, String> {
        match lasts {
            Some(lasts) => Ok(Some(Self {
                lasts: duration::parse(lasts).map_err(|problem| format!("`for`: {problem}"))?,
                max,
            })),
            None if max.is_empty() => Ok(None),
            None => Err("`max` limits a standing approval, so it needs `for`".into()),
        }
    }

    /// Refuses a maximum that could hold nothing back, or that no call could stay within.
    pub(crate) fn check_against(&self, args: &Value) -> Result<()> {
        for (path, most) in &self.max {
            let name = clipped(path, 80);
            if !argument(args, path).is_some_and(Value::is_number) {
                return Err(Error::usage(format!(
                    "this call has no argument `{name}` that is a number, so that cannot have a maximum"
                )));
            }
            exact(&most.clone().into())
                .map_err(|problem| Error::usage(format!("the maximum of `{name}` {problem}")))?;
        }
        Ok(())
    }
}

impl StandingApproval {
    /// The maximums in words, such as `amount at most 500`.
    pub(crate) fn limits(&self) -> String {
        let limits: Vec<_> = self.max.iter().map(|(name, most)| format!("{name} at most {most}")).collect();
        if limits.is_empty() { "any arguments".into() } else { limits.join(", ") }
    }
}

impl Approval {
    /// The longest standing approval that can be given with this request, if any can.
    pub(crate) fn longest_standing(&self) -> Option<Duration> {
        self.demands.iter().filter_map(|demand| demand.standing).min()
    }

    /// Whether `person` can give one. Those to whom a request is escalated answer for that request only.
    pub(crate) fn may_give_standing(&self, person: &Principal) -> bool {
        let accepts = |demand: &Demand| demand.standing.is_some() && self.accepts(demand, person, false);
        self.demands.iter().any(accepts) && (self.session.is_some() || !person.is(&self.principal))
    }

    pub(super) fn check_standing_terms(&self, person: &Principal, terms: &StandingTerms) -> Result<()> {
        let problem = match self.longest_standing() {
            None => "no rule that paused it has `standing`".into(),
            Some(longest) if terms.lasts > longest || terms.lasts.is_zero() => {
                format!("its rules allow one for up to {}", duration::in_words(longest))
            }
            Some(_) if self.may_give_standing(person) => return Ok(()),
            Some(_) if person.is(&self.principal) => "a requester can give one only within a session".into(),
            Some(_) => format!("{} may answer only for this one call", person.id),
        };
        Err(Error::forbidden(format!("that standing approval cannot be given with {}: {problem}", self.id)))
    }

    /// The standing approval that the votes add up to, once the request is approved. Only the votes that
    /// offer one count, and it has the narrowest of their terms.
    pub(super) fn standing_from_votes(&self, now: DateTime<Utc>) -> Option<StandingApproval> {
        let votes = || self.votes.iter().filter(|vote| vote.standing.is_some());
        let allowing = || self.demands.iter().enumerate().filter(|(_, demand)| demand.standing.is_some());
        let tally = Tally::new(allowing().map(|(_, demand)| demand), votes(), |demand, vote| {
            self.accepts(demand, &vote.by, false)
        });
        let demands: Vec<_> =
            allowing().filter(|(_, demand)| tally.meets(demand)).map(|(at, _)| at).collect();
        let offers = || votes().filter_map(|vote| vote.standing.as_ref());
        let lasts = offers().map(|terms| terms.lasts).min().filter(|_| !demands.is_empty())?;
        let mut max = BTreeMap::new();
        for (name, most) in offers().flat_map(|terms| &terms.max) {
            let lowest: &mut Number = max.entry(name.clone()).or_insert_with(|| most.clone());
            if !is_at_most(&lowest.clone().into(), most) {
                *lowest = most.clone();
            }
        }
        Some(StandingApproval {
            demands,
            max,
            session_only: votes().any(|vote| vote.by.is(&self.principal)),
            expires: duration::after(now, lasts),
            uses: 0,
            covered: 0,
            revoked: None,
        })
    }

    /// Its standing approval, unless that has ended by `now`.
    pub(crate) fn standing_at(&self, now: DateTime<Utc>) -> Option<&StandingApproval> {
        self.standing.as_ref().filter(|standing| standing.revoked.is_none() && now < standing.expires)
    }

    /// The demands that its standing approval passes.
    pub(crate) fn standing_demands(&self) -> impl Iterator<Item = &Demand> {
        let positions = self.standing.iter().flat_map(|standing| &standing.demands);
        positions.filter_map(|position| self.demands.get(*position))
    }

    /// Those of a later call's `demands` that its standing approval passes at `now`.
    pub(crate) fn passes<'a>(
        &self,
        call: &LaterCall<'_>,
        demands: &'a [Demand],
        now: DateTime<Utc>,
    ) -> Vec<&'a Demand> {
        let is_like = self.standing_at(now).is_some_and(|standing| {
            let is_within =
                |(path, most)| argument(call.args, path).is_some_and(|value| is_at_most(value, most));
            self.tool.as_deref() == Some(call.tool)
                && self.bound.definition == call.definition
                && self.agent.as_deref() == call.agent
                && self.folder.as_deref() == call.folder
                && (!standing.session_only || self.session.as_deref() == call.session)
                && standing.max.iter().map(|(path, most)| (path.as_str(), most)).all(is_within)
        });
        let is_passed =
            |demand: &&Demand| is_like && self.standing_demands().any(|own| own.same_terms(demand));
        let passed: Vec<_> = demands.iter().filter(is_passed).collect();
        // Otherwise those who gave it could meet the remaining pause too, or someone whom another pause excludes could.
        let are_linked =
            need_different_people(demands) || demands.iter().any(|demand| !demand.exclude.is_empty());
        if passed.len() < demands.len() && are_linked { Vec::new() } else { passed }
    }

    /// This request's own call, to be compared with another request's standing approval.
    pub(crate) fn as_later_call(&self) -> LaterCall<'_> {
        LaterCall {
            tool: self.tool.as_deref().unwrap_or_default(),
            definition: &self.bound.definition,
            agent: self.agent.as_deref(),
            session: self.session.as_deref(),
            folder: self.folder.as_deref(),
            args: &self.args,
        }
    }

    /// Ends its standing approval. The requester may, and so may anyone whom the request concerns.
    pub(crate) fn revoke(&mut self, vote: Vote) -> Result<()> {
        if !self.concerns(&vote.by) {
            self.check_standing(&vote.by)?;
        }
        if self.standing_at(vote.at).is_none() {
            return Err(Error::conflict(format!(
                "{} has no standing approval in force; `seamgate approvals standing` lists those that are",
                self.id
            )));
        }
        self.end_standing(vote);
        Ok(())
    }

    pub(crate) fn end_standing(&mut self, vote: Vote) {
        if let Some(standing) = self.standing.as_mut().filter(|standing| standing.revoked.is_none()) {
            standing.revoked = Some(vote);
        }
    }
}

/// A name with a dot in it is ambiguous if the nested argument exists too, and is then neither.
fn argument<'a>(args: &'a Value, path: &str) -> Option<&'a Value> {
    let nested = path.split('.').try_fold(args, |value, name| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    });
    if path.contains('.') { nested.xor(args.get(path)) } else { nested }
}

fn is_at_most(value: &Value, most: &Number) -> bool {
    matches!((exact(value), exact(&most.clone().into())), (Ok(value), Ok(most)) if value <= most)
}
