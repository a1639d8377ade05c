//! Standing approvals. One is given with the answer to a request, and is kept with that request.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Number, Value};

use super::quorum::{Tally, need_different_people};
use super::standing_terms::argument;
use super::{Approval, Demand, StandingApproval, StandingTerms, Vote, exact};
use crate::contract::{Error, Principal, Result, duration};

/// What a standing approval is compared with. The caller has already matched the requester.
pub(crate) struct LaterCall<'a> {
    pub tool: &'a str,
    pub definition: &'a str,
    pub agent: Option<&'a str>,
    pub session: Option<&'a str>,
    pub folder: Option<&'a str>,
    pub args: &'a Value,
}

impl Approval {
    /// The longest standing approval that can be given with this request, if any can.
    pub(crate) fn longest_standing(&self) -> Option<Duration> {
        self.demands.iter().filter_map(|demand| demand.standing).min()
    }

    /// Whether `person` can give a standing approval. People to whom a request is escalated may answer only
    /// that request.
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
        // Linked demands pass together or not at all. Otherwise the people who gave the standing approval
        // could also meet the remaining pause, or someone whom another pause excludes could count.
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
            self.check_may_answer(&vote.by)?;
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

fn is_at_most(value: &Value, most: &Number) -> bool {
    matches!((exact(value), exact(&most.clone().into())), (Ok(value), Ok(most)) if value <= most)
}
