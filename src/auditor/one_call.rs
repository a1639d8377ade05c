//! Finding the records of one call or one request for approval, and checking them against the hash chain.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::{Filter, Page, ParsedRecord, Source, Take, VerifyOptions, scan, search};
use crate::audit::{Kind, Links, from_hex};
use crate::contract::limits::PAGE_RECORDS;
use crate::contract::{Principal, Result, Verdict};
use crate::ledger::{Approval, Vote};
use crate::store::Store;

impl Source<'_> {
    /// The records about the call or the request with this `id`, oldest first. For a call, this includes the
    /// records of the requests that it relied on. For a request, it includes those of the call that used it.
    pub(crate) fn records_of(
        self,
        options: &VerifyOptions<'_>,
        id: &str,
        tenant: Option<&str>,
    ) -> Result<Vec<ParsedRecord>> {
        let find = |ids: BTreeSet<String>| {
            let filter = Filter { ids, tenant: tenant.map(String::from), ..Filter::default() };
            let mut found = Vec::new();
            let page = Page { take: Take::First(PAGE_RECORDS), ..Page::default() };
            self.search(options, &filter, page, &mut |parsed| {
                found.push(parsed);
                Ok(())
            })?;
            Ok::<_, crate::contract::Error>(found)
        };
        let is_standing_use =
            |parsed: &ParsedRecord| parsed.record.entry.status.as_deref() == Some("standing_used");
        let mut ids = BTreeSet::from([id.to_owned()]);
        let mut found = Vec::new();
        // Follow up to three links: from a pause to its request, from there to the call that ran, and from
        // that call to its other requests.
        for _ in 0..3 {
            found = find(ids.clone())?;
            let before = ids.len();
            // Leave out the other calls that the same standing approval covered.
            found.retain(|parsed| {
                let entry = &parsed.record.entry;
                let is_of_other_call = entry.call.as_ref().is_some_and(|call| !ids.contains(call));
                !(is_of_other_call && is_standing_use(parsed))
            });
            let standing: BTreeSet<_> = found
                .iter()
                .filter(|parsed| is_standing_use(parsed))
                .filter_map(|parsed| parsed.record.entry.approval.clone())
                .filter(|approval| approval != id)
                .collect();
            found.retain(|parsed| {
                let entry = &parsed.record.entry;
                entry.call.as_ref().is_none_or(|call| ids.contains(call))
                    || entry.approval.as_ref().is_none_or(|approval| !standing.contains(approval))
            });
            let entries = found.iter().map(|parsed| &parsed.record.entry);
            ids.extend(entries.flat_map(|entry| {
                let call = entry.call.clone().filter(|_| entry.verdict != Some(Verdict::Pause));
                call.into_iter().chain(entry.approval.clone())
            }));
            if ids.len() == before {
                break;
            }
        }
        if found.iter().all(ParsedRecord::is_unreadable) {
            found.clear();
        }
        if let Self::Store(store) = self {
            check_links(store, &mut found)?;
        }
        Ok(found)
    }
}

/// Marks a record as damaged if its hash differs from the next record's `prev`. The last record is compared
/// with the log's head.
pub(crate) fn check_links(store: &Store, records: &mut [ParsedRecord]) -> Result<()> {
    let head = store.read(|tx| tx.head()).ok();
    for some in records.chunks_mut(256) {
        let next: Vec<_> = some.iter().map(|parsed| parsed.record.seq.saturating_add(1)).collect();
        let lines = scan::lines_at(store, &next)?;
        for ((parsed, line), seq) in some.iter_mut().zip(lines).zip(next) {
            let held = match line {
                Some(line) => Links::of(&line).map(|links| from_hex(links.prev.as_bytes())),
                None => head.as_ref().filter(|head| head.tree.size() == seq).map(|head| Some(head.last)),
            };
            if held.is_some_and(|held| held != Some(parsed.hash)) {
                parsed.damage.get_or_insert_with(|| "it is not the record that the chain holds".into());
            }
        }
    }
    Ok(())
}

/// Replaces the arguments and the votes in `approval`, a row that no hash protects, with those in the log.
/// Returns false if they differed, or if one of those records is damaged.
pub(crate) fn take_answers_from_log(store: &Store, approval: &mut Approval) -> Result<bool> {
    let filter = Filter { ids: [approval.id.clone()].into(), ..Filter::default() };
    let mut records = Vec::new();
    search(store, &filter, Page::default(), |parsed| {
        let status =
            parsed.record.entry.status.as_deref().filter(|_| parsed.record.entry.kind == Kind::Approval);
        records
            .extend(matches!(status, Some("requested" | "vote" | "approved" | "rejected")).then_some(parsed));
        Ok(())
    })?;
    check_links(store, &mut records)?;
    let mut agrees = records.iter().all(|parsed| parsed.damage.is_none());
    if let Some(args) = records.first().and_then(|opened| opened.body.pointer("/approval/args")) {
        agrees &= std::mem::replace(&mut approval.args, args.clone()) == *args;
    }
    let mut correct = |vote: &mut Vote, statuses: &[&str]| {
        let pseudonym = store.pseudonym(&vote.by);
        let is_then = |parsed: &&ParsedRecord| {
            let time = parsed.record.time.parse::<DateTime<Utc>>().map(|time| time.timestamp_micros());
            time == Ok(vote.at.timestamp_micros())
                && parsed.record.entry.status.as_deref().is_some_and(|status| statuses.contains(&status))
        };
        // Answers that were committed together have the same time, so the voter's pseudonym tells them apart.
        let is_theirs = |parsed: &&ParsedRecord| parsed.record.entry.principal.as_ref() == Some(&pseudonym);
        let mut candidates = records.iter().filter(is_then);
        let Some(parsed) = candidates
            .clone()
            .find(is_theirs)
            .or(candidates.find(|parsed| parsed.is_erased()))
            .or(records.iter().find(is_then))
        else {
            agrees = false;
            return false;
        };
        if let Some(by) = parsed.body.get("by").and_then(|by| Principal::deserialize(by).ok()) {
            let logged = Vote { by, reason: parsed.text("/reason"), ..vote.clone() };
            agrees &= std::mem::replace(vote, logged.clone()) == logged;
        }
        true
    };
    approval.votes.retain_mut(|vote| correct(vote, &["vote", "approved"]));
    approval.rejection.take_if(|vote| !correct(vote, &["rejected"]));
    Ok(agrees)
}
