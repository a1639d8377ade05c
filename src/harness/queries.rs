//! What the front doors read from the store, confined to one tenant unless the caller may see them all.
//!
//! Each function applies the tenant itself, so that no route can forget to.

use std::ops::Range;

use chrono::{DateTime, Utc};

use crate::audit::{Entry, Kind, Record};
use crate::auditor::{self, Filter, Page, ParsedRecord, Source, VerifyOptions};
use crate::contract::{Error, Principal, Result, Verdict};
use crate::gate::Gate;
use crate::ledger::Approval;
use crate::policy::Bundle;
use crate::store::Store;

/// How many records are read to find a pause's decision, or the state of its run.
const NEARBY_RECORDS: u64 = 200;

#[derive(Clone, Copy)]
pub(crate) struct Queries<'a> {
    store: &'a Store,
    /// `None` for a caller who has the whole deployment.
    tenant: Option<&'a str>,
    /// Set for a caller who sees only the requests for approval that concern them.
    concerning: Option<&'a Principal>,
}

/// Which requests for approval to list. `from` is the position in the log to start at.
#[derive(Clone, Copy)]
pub(crate) enum ApprovalList {
    /// Those that wait for people, oldest first.
    Waiting { from: i64 },
    /// The others, latest answer first.
    Answered { from: i64 },
    /// Every one, oldest first.
    All { from: i64 },
}

/// What the log says about a request for approval.
pub(crate) struct ApprovalHistory {
    /// The digest of the policy bundle that paused the call.
    pub bundle: Option<String>,
    /// The latest status of its run, such as `paused` or `finished`.
    pub run_status: Option<String>,
}

pub(crate) struct RecentVerdicts {
    pub verdicts: Vec<(DateTime<Utc>, Verdict)>,
    /// Whether the log has older records, which were not read.
    pub is_partial: bool,
    /// The time of the first record that was read.
    pub since: Option<DateTime<Utc>>,
    pub now: DateTime<Utc>,
}

impl<'a> Queries<'a> {
    pub(crate) fn new(gate: &'a Gate, tenant: Option<&'a str>) -> Self {
        Self { store: gate.store(), tenant, concerning: None }
    }

    /// Further confines the queries to the requests for approval that concern `person`.
    pub(crate) fn concerning(self, person: &'a Principal) -> Self {
        Self { concerning: Some(person), ..self }
    }

    fn sees(self, approval: &Approval) -> bool {
        self.tenant.is_none_or(|tenant| approval.principal.tenant == tenant)
            && self.concerning.is_none_or(|person| approval.concerns(person))
    }

    /// The requests whose standing approvals are in force, oldest first.
    pub(crate) fn standing_approvals(self) -> Result<Vec<Approval>> {
        let mut standing = self.store.read(|tx| tx.standing_approvals())?;
        standing.retain(|approval| self.sees(approval));
        Ok(standing)
    }

    /// `None` if the request does not exist, or if the caller may not see it.
    pub(crate) fn approval(self, id: &str) -> Result<Option<Approval>> {
        Ok(self.store.read(|tx| tx.approval(id))?.filter(|approval| self.sees(approval)))
    }

    /// Visits up to `most` requests, each with its place in the log. Returns the place of the next, if any.
    pub(crate) fn approvals(
        self,
        list: ApprovalList,
        most: usize,
        mut visit: impl FnMut(i64, Approval),
    ) -> Result<Option<i64>> {
        let mut visited = 0;
        let mut next = None;
        let step = |seq, approval: Approval| {
            match self.sees(&approval) {
                true if visited == most => next = Some(seq),
                true => {
                    visited += 1;
                    visit(seq, approval);
                }
                false => {}
            }
            next.is_none()
        };
        self.store.read(|tx| match list {
            ApprovalList::Waiting { from } => tx.waiting_approvals(from, step),
            ApprovalList::Answered { from } => tx.past_approvals(from, step),
            ApprovalList::All { from } => tx.approvals_from(from, step),
        })?;
        Ok(next)
    }

    /// `approval` must have come from these queries, because its tenant is not checked again.
    pub(crate) fn approval_history(self, approval: &Approval) -> Result<ApprovalHistory> {
        let opened = self.store.read(|tx| tx.approval_seq(&approval.id))?.unwrap_or(0);
        let is_pause =
            |entry: &Entry| entry.kind == Kind::Decision && entry.approval.as_ref() == Some(&approval.id);
        let pause = self.find_entry(opened..opened.saturating_add(NEARBY_RECORDS), None, is_pause)?;
        let is_own_run = |entry: &Entry| entry.kind == Kind::Run && entry.parent.is_none();
        let run = match approval.run.as_deref() {
            Some(run) => self.find_entry(opened..u64::MAX, Some(run), is_own_run)?,
            None => None,
        };
        Ok(ApprovalHistory {
            bundle: pause.and_then(|entry| entry.bundle),
            run_status: run.and_then(|entry| entry.status),
        })
    }

    /// The first match in `seqs`, or the latest if a `run` is given.
    fn find_entry(
        self,
        seqs: Range<u64>,
        run: Option<&str>,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Option<Entry>> {
        let mut found = None;
        let mut read = 0;
        self.store.read(|tx| {
            tx.records_within(seqs, run, run.is_some(), |logged| {
                found = serde_json::from_slice(logged.line)
                    .ok()
                    .map(|record: Record| record.entry)
                    .filter(&wanted);
                read += 1;
                Ok(found.is_none() && read < NEARBY_RECORDS)
            })
        })?;
        Ok(found)
    }

    /// One page of the records that match, and the next page if some were left out.
    pub(crate) fn search(self, mut filter: Filter, page: Page) -> Result<(Vec<ParsedRecord>, Option<Page>)> {
        if let Some(own) = self.tenant
            && filter.tenant.get_or_insert_with(|| own.into()) != own
        {
            return Err(Error::forbidden("to see another tenant, the token needs `deployment`"));
        }
        let mut found = Vec::new();
        let next = auditor::search(self.store, &filter, page, |parsed| {
            found.push(parsed);
            Ok(())
        })?;
        auditor::check_links(self.store, &mut found)?;
        Ok((found, next))
    }

    /// The records that tell the story of the call, or of the request for approval, with this id.
    pub(crate) fn records_of(self, id: &str) -> Result<Vec<ParsedRecord>> {
        Source::Store(self.store).records_of(&VerifyOptions::default(), id, self.tenant)
    }

    /// The verdicts among the log's latest `records`.
    pub(crate) fn recent_verdicts(self, records: u64) -> Result<RecentVerdicts> {
        let tenant = self.tenant.map(|tenant| self.store.tenant_pseudonym(tenant));
        self.store.read(|tx| {
            let first = tx.head()?.tree.size().saturating_sub(records);
            let mut verdicts = Vec::new();
            let mut since = None;
            tx.lines_from(first, |line| {
                let Ok(Record { entry, time, .. }) = serde_json::from_slice(line) else { return };
                since = since.or_else(|| time.parse().ok());
                if entry.kind == Kind::Decision
                    && tenant.as_ref().is_none_or(|tenant| entry.tenant == *tenant)
                {
                    verdicts.extend(time.parse().ok().zip(entry.verdict));
                }
            })?;
            Ok(RecentVerdicts { verdicts, is_partial: first > 0, since, now: tx.now })
        })
    }

    /// The log's size is not confined to the tenant. All tenants share the log, and can already infer its
    /// size from `seq`.
    pub(crate) fn log_size(self) -> Result<u64> {
        Ok(self.store.read(|tx| tx.head())?.tree.size())
    }

    /// The policies that the log recorded under `digest`. All tenants share them.
    pub(crate) fn bundle(self, digest: &str) -> Result<Option<Bundle>> {
        let bytes = self.store.read(|tx| tx.bundle_bytes(digest))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chain::{Finding, Findings, Input, Policy};
    use crate::contract::{ErrorKind, Principal};
    use crate::gate::CallRequest;
    use crate::harness::Harness;
    use crate::tool::Tool;

    struct PausesEverything;

    impl Policy for PausesEverything {
        fn name(&self) -> &str {
            "pauses"
        }

        fn before_tool(&self, _: &Input) -> Findings {
            Ok(vec![Finding::allow(), Finding::pause("always")])
        }
    }

    #[tokio::test]
    async fn a_tenant_finds_only_its_own_approvals_records_and_verdicts() {
        let pay = Tool::declared("pay", "");
        let harness =
            Harness::builder().store_in_memory().tool(pay).policy(PausesEverything).build().unwrap();
        let mut ids = Vec::new();
        for tenant in ["acme", "other", "acme"] {
            let who = Principal::new(format!("clerk{}", ids.len())).tenant(tenant);
            ids.push(harness.call(CallRequest::new(who, "pay", "{}")).await.approval.unwrap());
        }
        for (tenant, expected) in [(None, 3), (Some("acme"), 2), (Some("other"), 1), (Some("third"), 0)] {
            let queries = Queries::new(harness.gate(), tenant);
            assert_eq!(ids.iter().filter(|id| queries.approval(id).unwrap().is_some()).count(), expected);
            let mut listed = 0;
            let next = queries.approvals(ApprovalList::All { from: 0 }, 2, |_, _| listed += 1).unwrap();
            assert_eq!((listed, next.is_some()), (expected.min(2), expected > 2));
            let pauses = Filter { verdicts: vec![Verdict::Pause], ..Filter::default() };
            assert_eq!(queries.search(pauses, Page::default()).unwrap().0.len(), expected);
            assert_eq!(queries.recent_verdicts(100).unwrap().verdicts.len(), expected);
        }
        let theirs = Filter { tenant: Some("other".into()), ..Filter::default() };
        let refused = Queries::new(harness.gate(), Some("acme")).search(theirs, Page::default());
        assert!(refused.is_err_and(|error| error.kind() == ErrorKind::Forbidden));
    }
}
