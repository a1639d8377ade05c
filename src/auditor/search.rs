//! Finding records in the store or in an export, a page at a time.

use std::collections::VecDeque;
use std::ops::Range;

use super::filter::Matcher;
use super::index::{Field, Index, Query, Term};
use super::{Filter, ParsedRecord, Scan, Source, VerifyOptions};
use crate::audit::Record;
use crate::contract::Result;
use crate::store::{Logged, Store};

/// How many of the index's candidates are fetched at once.
const FETCHED_RECORDS: usize = 64;

/// One page of matches. Its bounds are `seq`s and not offsets, so pages do not shift as the log grows.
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

impl Page {
    /// The page that has only record `seq`.
    pub(crate) fn of_record(seq: u64) -> Self {
        Self { after: seq.checked_sub(1), before: Some(seq.saturating_add(1)), take: Take::All }
    }

    pub(crate) fn seqs(self) -> Range<u64> {
        self.after.map_or(0, |seq| seq.saturating_add(1))..self.before.unwrap_or(u64::MAX)
    }
}

/// Visits one page of matches, oldest first, with no snapshot open during a visit. Returns the next page, if
/// matches were left out: a later one for [`Take::First`], and an earlier one for [`Take::Last`].
///
/// A record that cannot be read might match anything, so it is visited too, with its `damage` set.
pub(crate) fn search(
    store: &Store,
    filter: &Filter,
    page: Page,
    mut visit: impl FnMut(ParsedRecord) -> Result<()>,
) -> Result<Option<Page>> {
    let mut finder = Finder::new(store, filter)?;
    let mut seqs = page.seqs();
    seqs.end = seqs.end.min(finder.end);
    match page.take {
        Take::All => finder.find(seqs, false, u64::MAX, &mut visit).map(|_| None),
        Take::First(most) => {
            let later = finder.find(seqs, false, most, &mut visit)?;
            Ok(later.map(|seq| Page { after: seq.checked_sub(1), ..page }))
        }
        Take::Last(most) => {
            let cut = finder.find(seqs.clone(), true, most, &mut |_| Ok(()))?.map(|seq| seq + 1);
            seqs.start = cut.unwrap_or(seqs.start);
            finder.find(seqs, false, most, &mut visit)?;
            Ok(cut.map(|seq| Page { before: Some(seq), ..page }))
        }
    }
}

struct Finder<'a> {
    store: &'a Store,
    matcher: Matcher<'a>,
    /// `None` if the filter has nothing that the index knows.
    index: Option<(Index<'a>, Query)>,
    /// The size of the log when the search began.
    end: u64,
}

impl<'a> Finder<'a> {
    fn new(store: &'a Store, filter: &'a Filter) -> Result<Self> {
        let mut matcher = Matcher::new(filter, Some(store.pseudonyms()));
        if matcher.query(store.pseudonyms()).is_empty() {
            return Ok(Self { store, matcher, index: None, end: Scan::whole(store)?.seqs.end });
        }
        let mut index = Index::open(store)?;
        learn_pseudonyms(store, &mut index, &mut matcher)?;
        let query = matcher.query(store.pseudonyms());
        Ok(Self { store, matcher, end: index.size, index: Some((index, query)) })
    }

    /// Visits up to `most` matches, and returns the `seq` of the next match, if there is one.
    fn find(
        &mut self,
        seqs: Range<u64>,
        latest_first: bool,
        mut most: u64,
        visit: &mut dyn FnMut(ParsedRecord) -> Result<()>,
    ) -> Result<Option<u64>> {
        let store = self.store;
        let matcher = &self.matcher;
        let mut beyond = None;
        let mut take = |logged: Logged<'_>| {
            // Most records are ruled out without parsing their payload.
            let record = serde_json::from_slice::<Record>(logged.line).ok();
            let parsed = record
                .is_none_or(|record| matcher.may_match(&record))
                .then(|| ParsedRecord::read_anyway(&logged));
            match parsed.filter(|parsed| parsed.is_unreadable() || matcher.matches(parsed)) {
                Some(_) if most == 0 => beyond = Some(logged.seq),
                Some(parsed) => visit(parsed).map(|()| most -= 1)?,
                None => {}
            }
            Ok(beyond.is_none())
        };
        match &mut self.index {
            Some((index, query)) => {
                index.candidates(query, seqs, latest_first, &mut |seqs| fetch(store, seqs, &mut take))?
            }
            None => Scan { seqs, run: None, latest_first }.visit(store, take)?,
        }
        Ok(beyond)
    }
}

/// Visits these records in order. Returns false if `visit` did.
fn fetch(store: &Store, seqs: &[u64], visit: &mut dyn FnMut(Logged<'_>) -> Result<bool>) -> Result<bool> {
    for some in seqs.chunks(FETCHED_RECORDS) {
        if !super::scan::visit_listed(store, some, visit)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Finds every pseudonym of the filter's principal and session. A principal's name has a different pseudonym
/// in each tenant, and a session's name has one for each principal. Each query excludes the pseudonyms
/// already found, so this reads about one record for each.
fn learn_pseudonyms(store: &Store, index: &mut Index<'_>, matcher: &mut Matcher<'_>) -> Result<()> {
    let (filter, term) =
        (matcher.filter, |field, value: &String| Term::new(store.pseudonyms(), field, value));
    let person = filter
        .principal
        .as_ref()
        .filter(|_| filter.tenant.is_none() && !filter.principal_is_tenant_scoped)
        .map(|person| &person.id);
    for (name, name_field, field) in [
        (person, Field::PrincipalName, Field::Principal),
        (filter.session.as_ref(), Field::SessionName, Field::Session),
    ] {
        let mut from = name.map(|_| 0);
        while let Some((start, name)) = from.take().zip(name) {
            let known = if matches!(field, Field::Session) { &matcher.sessions } else { &matcher.principals };
            let tenant = matcher.tenant.iter().map(|tenant| vec![term(Field::Tenant, tenant)]);
            let query = Query {
                terms: tenant.chain([vec![term(name_field, name)]]).collect(),
                without: known.iter().map(|pseudonym| term(field, pseudonym)).collect(),
                ..Query::default()
            };
            index.candidates(&query, start..u64::MAX, false, &mut |seqs| {
                fetch(store, seqs, &mut |logged| {
                    from = matcher.learn(&ParsedRecord::read_anyway(&logged)).then_some(logged.seq + 1);
                    Ok(from.is_none())
                })
            })?;
        }
    }
    Ok(())
}

impl Source<'_> {
    /// As [`search`]. An export is verified before any record is visited, and is an error if it is damaged.
    pub(crate) fn search(
        self,
        options: &VerifyOptions<'_>,
        filter: &Filter,
        page: Page,
        visit: &mut dyn FnMut(ParsedRecord) -> Result<()>,
    ) -> Result<Option<Page>> {
        if let Self::Store(store) = self {
            return search(store, filter, page, visit);
        }
        let mut matcher = Matcher::new(filter, None);
        if filter.principal.is_some() || filter.session.is_some() || filter.tenant.is_some() {
            self.read(options, &mut |verified| {
                matcher.learn(&ParsedRecord::of_verified(verified));
                Ok(())
            })?;
        } else {
            Self::require_verified(self.verify(options)?)?;
        }
        let mut latest = VecDeque::new();
        let mut found = 0;
        let mut next = None;
        self.read(options, &mut |verified| {
            let is_full = next.is_some() && matches!(page.take, Take::First(_));
            let may_match =
                || serde_json::from_slice(verified.line).map_or(true, |record| matcher.may_match(&record));
            if is_full || !page.seqs().contains(&verified.seq) || !may_match() {
                return Ok(());
            }
            let parsed = ParsedRecord::of_verified(verified);
            if !parsed.is_unreadable() && !matcher.matches(&parsed) {
                return Ok(());
            }
            found += 1;
            match page.take {
                Take::First(most) if found > most => {
                    next = Some(Page { after: verified.seq.checked_sub(1), ..page })
                }
                Take::Last(most) => {
                    latest.push_back(parsed);
                    if let Some(dropped) = (found > most).then(|| latest.pop_front()).flatten() {
                        next = Some(Page { before: Some(dropped.record.seq + 1), ..page });
                    }
                }
                _ => visit(parsed)?,
            }
            Ok(())
        })?;
        latest.into_iter().try_for_each(visit).map(|()| next)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::audit::Entry;
    use crate::contract::Verdict;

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
            let mut pages = Vec::new();
            let mut next = Some(Page { take, ..Page::default() });
            while let Some(page) = next {
                let mut seqs = Vec::new();
                next = search(&store, filter, page, |parsed| {
                    seqs.push(parsed.record.seq);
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
