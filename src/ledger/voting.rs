//! Who may answer a request for approval, and what their answer does to it.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::quorum::Tally;
use super::{Approval, ApprovalStatus, Demand, Vote, edit_limit};
use crate::chain::EditLimit;
use crate::contract::{Error, Principal, Result, Seam, json};

impl Approval {
    fn is_escalated(&self, demand: &Demand, at: Option<DateTime<Utc>>) -> bool {
        demand.escalates(self.created).is_some_and(|time| Some(time) <= at)
    }

    /// Whether `person` may answer for `demand`. Someone whom any rule excludes may answer for no demand, or
    /// they could still approve the call that the rule guards.
    pub(super) fn accepts(&self, demand: &Demand, person: &Principal, is_escalated: bool) -> bool {
        let is_excluded =
            !person.is_exactly(&self.principal) && self.demands.iter().any(|it| it.excludes(person));
        !is_excluded && demand.accepts(person, &self.principal, is_escalated)
    }

    fn tally<'a>(&self, votes: impl IntoIterator<Item = &'a Vote>) -> Tally<'_> {
        Tally::new(&self.demands, votes, |demand, vote| {
            self.accepts(demand, &vote.by, self.is_escalated(demand, Some(vote.at)))
        })
    }

    /// The demands that the votes so far do not meet.
    pub(crate) fn unmet(&self) -> impl Iterator<Item = &Demand> {
        let tally = self.tally(&self.votes);
        self.demands.iter().filter(move |demand| !tally.meets(demand))
    }

    /// Who must still approve, in words.
    pub(crate) fn needs(&self) -> String {
        let tally = self.tally(&self.votes);
        let in_words = |demand: &Demand| {
            let may_answer = |id: &&String| {
                let person = Principal::new(*id);
                !self.principal.may_be_called(id) && !self.demands.iter().any(|it| it.excludes(&person))
            };
            let named = demand.approvers.as_ref().map(|ids| ids.iter().filter(may_answer).cloned().collect());
            demand.needs(named, tally.votes_for(demand), self.is_escalated(demand, self.escalated_by_now))
        };
        let needs: BTreeSet<_> = self.unmet().map(in_words).collect();
        needs.into_iter().collect::<Vec<_>>().join(", and ")
    }

    /// Whether an approval by `person` would bring it nearer to being approved.
    pub(crate) fn awaits(&self, person: &Principal) -> bool {
        let vote = Vote::new(person.clone(), self.escalated_by_now.unwrap_or(self.created), "");
        let others = self.votes.iter().filter(|earlier| !earlier.by.is(person));
        self.status == ApprovalStatus::Pending
            && self.tally(others.chain([&vote])).progress() > self.tally(&self.votes).progress()
    }

    /// Whether `person` asked, has answered, or may answer.
    pub(crate) fn concerns(&self, person: &Principal) -> bool {
        let mut answers = self.votes.iter().chain(&self.rejection);
        person.is_exactly(&self.principal)
            || answers.any(|vote| vote.by.is_exactly(person))
            || self.may_answer(person)
    }

    /// How far an approver may change the arguments. The strictest rule wins.
    pub(crate) fn edit_limit(&self) -> EditLimit {
        let limit = self.demands.iter().map(|demand| demand.edits).min().unwrap_or_default();
        if self.seam == Seam::BeforeTool { limit } else { EditLimit::None }
    }

    pub(crate) fn approve(&mut self, vote: Vote, edit: Option<Value>) -> Result<()> {
        self.note_time(vote.at);
        self.require(self.status == ApprovalStatus::Pending, "approved")?;
        self.check_may_answer(&vote.by)?;
        vote.standing.iter().try_for_each(|terms| self.check_standing_terms(&vote.by, terms))?;
        let shown = json::canonical(self.args_in_force());
        if let Some(args) = edit.filter(|args| json::canonical(args) != shown) {
            self.check_edit(&vote.by, &args)?;
            // The earlier votes were for another value.
            self.votes.clear();
            self.edited_args = Some(args);
        }
        // An escalation may make someone's answer count where their earlier one did not.
        if self.votes.iter().any(|earlier| earlier.by.is(&vote.by)) && !self.awaits(&vote.by) {
            return Err(Error::forbidden(format!(
                "{} has already approved {}; it needs {}",
                vote.by.id,
                self.id,
                self.needs()
            )));
        }
        let now = vote.at;
        self.votes.retain(|earlier| !earlier.by.is(&vote.by));
        self.votes.push(vote);
        if self.unmet().next().is_none() {
            self.status = ApprovalStatus::Approved;
            // An erasure can make a request pending again. A standing approval that has ended stays ended.
            self.standing = self.standing.take().or_else(|| self.standing_from_votes(now));
        }
        Ok(())
    }

    fn check_edit(&self, by: &Principal, args: &Value) -> Result<()> {
        // Otherwise the requester could change the values between an approver's seeing and approving them.
        if by.is(&self.principal) && self.needs_another_person() {
            return Err(Error::forbidden(format!(
                "the requester cannot edit {}, which someone else must approve; reject it and ask again",
                self.id
            )));
        }
        self.check_edit_against(&[], by, args)
    }

    /// Refuses an edit by `by` that one of the request's demands, or one of `others`, does not allow.
    pub(crate) fn check_edit_against(&self, others: &[Demand], by: &Principal, args: &Value) -> Result<()> {
        // An excluded person may not edit either, or they would choose the values that a rule keeps them from
        // approving.
        let is_excluded = self.demands.iter().chain(others).any(|demand| demand.excludes(by));
        let limit = others.iter().map(|demand| demand.edits).fold(self.edit_limit(), Ord::min);
        let objection = match is_excluded {
            true => Some(format!("one of its rules excludes {}", by.id)),
            false => edit_limit::objection(limit, &self.args, args),
        };
        objection.map_or(Ok(()), |objection| {
            Err(Error::forbidden(format!("this edit of {} is not allowed: {objection}", self.id)))
        })
    }

    /// Anyone who could approve may reject, and the requester may withdraw. That also ends a standing approval.
    pub(crate) fn reject(&mut self, vote: Vote) -> Result<()> {
        self.note_time(vote.at);
        self.require(self.is_open(), "rejected")?;
        if !vote.by.is_exactly(&self.principal) {
            self.check_may_answer(&vote.by)?;
        }
        self.end_standing(vote.clone());
        self.rejection = Some(vote);
        self.status = ApprovalStatus::Rejected;
        Ok(())
    }

    fn require(&self, possible: bool, verb: &str) -> Result<()> {
        if possible {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "{} cannot be {verb}: it is already {}",
            self.id,
            json::word(&self.status)
        )))
    }

    fn may_answer(&self, person: &Principal) -> bool {
        let accepts = |demand| self.accepts(demand, person, self.is_escalated(demand, self.escalated_by_now));
        self.demands.iter().any(accepts)
    }

    /// Refuses someone whom no demand accepts, and says why.
    pub(crate) fn check_may_answer(&self, person: &Principal) -> Result<()> {
        if self.may_answer(person) {
            return Ok(());
        }
        let cause = if person.is(&self.principal) {
            "nobody approves their own request".into()
        } else if person.tenant != self.principal.tenant {
            format!("{} belongs to another tenant", person.id)
        } else if self.demands.iter().any(|demand| demand.excludes(person)) {
            format!("its rules exclude {}", person.id)
        } else if self
            .demands
            .iter()
            .all(|demand| demand.approvers.as_ref().is_some_and(|ids| !ids.contains(&person.id)))
        {
            format!("{} is not one of the people who may answer it", person.id)
        } else {
            format!("{} has none of the roles that may answer it", person.id)
        };
        let needs = Some(self.needs()).filter(|needs| !needs.is_empty());
        let remedy = needs.map(|needs| format!("; {} needs {needs}", self.id)).unwrap_or_default();
        Err(Error::forbidden(format!("{cause}{remedy}")))
    }
}
