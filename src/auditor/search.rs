//! Finding records in the store, a page at a time.

use chrono::{DateTime, Utc};

use super::{Scan, Told};
use crate::audit::{Kind, Record};
use crate::contract::{Principal, Result, Seam, Verdict};
use crate::store::{Logged, Store};

/// Which records are wanted. Each field that is set must match.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Filter {
    pub run: Option<String>,
    /// Who acted. It is matched by pseudonym, so erased records are found too.
    pub principal: Option<Principal>,
    /// Whose affair it is. Halts, erasures, keys and tokens are the deployment's, and no tenant's.
    pub tenant: Option<String>,
    pub tool: Option<String>,
    /// Any of these.
    pub verdicts: Vec<Verdict>,
    /// At or after this time.
    pub since: Option<DateTime<Utc>>,
    /// Before this time.
    pub until: Option<DateTime<Utc>>,
}

/// A part of the matches. Its bounds are `seq`s, so pages stay put while the log grows.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Page {
    pub after: Option<u64>,
    pub before: Option<u64>,
    pub take: Take,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Take {
    #[default]
    All,
    First(u64),
    Last(u64),
}

/// Visits one page of matches, oldest first, with no snapshot open during a visit. Returns the next page, if
/// matches were left out: a later one for [`Take::First`], and an earlier one for [`Take::Last`].
pub(crate) fn search(
    store: &Store,
    filter: &Filter,
    page: Page,
    mut visit: impl FnMut(Told) -> Result<()>,
) -> Result<Option<Page>> {
    let pseudonym = filter.principal.as_ref().map(|principal| store.pseudonym(principal));
    let tenant = filter.tenant.as_ref().map(|tenant| store.tenant_pseudonym(tenant));
    let is_wanted = |record: &Record| {
        use Kind::{Alert, Approval, Decision, Event, Outcome, Run};
        let entry = &record.entry;
        let has_tenant = matches!(entry.kind, Run | Decision | Outcome | Approval | Alert | Event);
        tenant.as_ref().is_none_or(|tenant| has_tenant && entry.tenant == *tenant)
            && filter.may_match(record, pseudonym.as_deref())
    };
    let end = page.before.unwrap_or(u64::MAX).min(Scan::whole(store)?.seqs.end);
    let mut seqs = page.after.map_or(0, |seq| seq.saturating_add(1))..end;
    // Visits up to `most` matches, and gives the `seq` of the one after.
    let scan = |seqs, latest_first, mut most: u64, visit: &mut dyn FnMut(Told) -> Result<()>| {
        let mut beyond = None;
        let scanned = Scan { seqs, run: filter.run.as_deref(), latest_first }.visit(store, |logged| {
            match filter.admit(&logged, is_wanted)? {
                Some(_) if most == 0 => beyond = Some(logged.seq),
                Some(told) => visit(told).map(|()| most -= 1)?,
                None => {}
            }
            Ok(beyond.is_none())
        });
        scanned.map(|()| beyond)
    };
    match page.take {
        Take::All => scan(seqs, false, u64::MAX, &mut visit).map(|_| None),
        Take::First(most) => {
            let later = scan(seqs, false, most, &mut visit)?;
            Ok(later.map(|seq| Page { after: seq.checked_sub(1), ..page }))
        }
        Take::Last(most) => {
            let cut = scan(seqs.clone(), true, most, &mut |_| Ok(()))?.map(|seq| seq + 1);
            seqs.start = cut.unwrap_or(seqs.start);
            scan(seqs, false, most, &mut visit)?;
            Ok(cut.map(|seq| Page { before: Some(seq), ..page }))
        }
    }
}

impl Filter {
    fn admit(&self, logged: &Logged<'_>, is_wanted: impl Fn(&Record) -> bool) -> Result<Option<Told>> {
        // Most records are ruled out without parsing their payload.
        if serde_json::from_slice(logged.line).is_ok_and(|record| !is_wanted(&record)) {
            return Ok(None);
        }
        let told = Told::read(logged)?;
        Ok(self.tool.as_deref().is_none_or(|tool| told.tool() == Some(tool)).then_some(told))
    }

    fn may_match(&self, record: &Record, pseudonym: Option<&str>) -> bool {
        let entry = &record.entry;
        // A clock can step back, so no record's time says anything about the next one's.
        let time = || record.time.parse::<DateTime<Utc>>();
        let made_up_tool = entry.tool.is_none() && entry.seam == Some(Seam::BeforeTool);
        pseudonym.is_none_or(|pseudonym| entry.principal.as_deref() == Some(pseudonym))
            && (self.tool.is_none() || entry.tool == self.tool || made_up_tool)
            && (self.verdicts.is_empty()
                || entry.verdict.is_some_and(|verdict| self.verdicts.contains(&verdict)))
            && self.since.is_none_or(|since| time().is_ok_and(|time| time >= since))
            && self.until.is_none_or(|until| time().is_ok_and(|time| time < until))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::audit::Entry;

    #[test]
    fn pages_in_either_direction_cover_each_match_once() {
        let store = Store::in_memory().unwrap();
        let entry = |seq: u64| Entry {
            run: Some(format!("run_{}", seq % 2)),
            verdict: Some(if seq.is_multiple_of(3) { Verdict::Deny } else { Verdict::Allow }),
            ..Entry::default()
        };
        store.write(|tx| (0..20).try_for_each(|seq| tx.append(entry(seq), &Value::Null).map(drop))).unwrap();
        let pages = |filter: &Filter, take| {
            let (mut pages, mut next) = (Vec::new(), Some(Page { take, ..Page::default() }));
            while let Some(page) = next {
                let mut seqs = Vec::new();
                next = search(&store, filter, page, |told| {
                    seqs.push(told.record.seq);
                    Ok(())
                })
                .unwrap();
                pages.push(seqs);
            }
            pages
        };
        let denied = Filter { verdicts: vec![Verdict::Deny], ..Filter::default() };
        assert_eq!(pages(&denied, Take::First(3)), [&[0, 3, 6][..], &[9, 12, 15], &[18]]);
        assert_eq!(pages(&denied, Take::Last(3)), [&[12, 15, 18][..], &[3, 6, 9], &[0]]);
        let in_run = Filter { run: Some("run_0".into()), ..denied };
        assert_eq!(pages(&in_run, Take::First(2)), [[0, 6], [12, 18]]);
        assert_eq!(pages(&in_run, Take::Last(2)), [[12, 18], [0, 6]]);
        assert_eq!(pages(&in_run, Take::All), [[0, 6, 12, 18]]);
    }
}
