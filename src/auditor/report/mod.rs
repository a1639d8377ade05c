//! The auditor's report: one page, for someone who does not program.

mod calls;
mod chart;
mod exceptions;
mod page;
mod text;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use chrono::{DateTime, NaiveDate, Utc};
use exceptions::Exceptions;
use rust_decimal::Decimal;

use super::calls::Rule;
use super::filter::Matcher;
use super::{
    CallStories, CallStory, FieldPath, Filter, Outcome, ParsedRecord, Source, VerifiedRecord, VerifyOptions,
};
use crate::audit::Verification;
use crate::contract::Result;
use crate::contract::field::{as_text, decimal};
use crate::contract::text::counted;
use crate::policy::{Bundle, Explainer};

/// With no `--large` threshold, this many of each tool's largest calls are listed.
const LARGEST_CALLS: usize = 10;

pub(crate) struct ReportOptions {
    /// The calls that the report covers. The filter's period also applies to the exceptions.
    pub filter: Filter,
    pub amount: FieldPath,
    pub large: Option<Decimal>,
    pub made_at: DateTime<Utc>,
}

/// What the page says.
pub(crate) struct Report {
    options: ReportOptions,
    verification: Verification,
    /// By tool and currency.
    totals: BTreeMap<(String, String), Totals>,
    days: BTreeMap<NaiveDate, Totals>,
    /// The calls that are shown one by one.
    calls: Vec<CallStory>,
    /// The largest calls so far, by tool. At the end, those not already listed as approved are added to
    /// `calls`.
    largest: BTreeMap<String, Vec<(Decimal, CallStory)>>,
    exceptions: Exceptions,
    /// How many calls were left out because their tenant's name was erased or not exported.
    untested: u64,
    has_amounts: bool,
    /// By digest, with `None` for one that cannot be read.
    bundles: HashMap<String, Option<Bundle>>,
}

#[derive(Default)]
struct Totals {
    calls: BTreeMap<Outcome, u64>,
    approved: u64,
    /// The sum over the calls that are done. `None` if none of them has an amount.
    amount: Option<Decimal>,
    /// The calls that are done, and whose values are not in the log any more.
    without_values: u64,
}

impl Totals {
    fn add(&mut self, story: &CallStory, amount: Option<Decimal>) {
        *self.calls.entry(story.outcome).or_default() += 1;
        self.approved += u64::from(is_approved(story));
        match amount {
            _ if story.outcome != Outcome::Done => {}
            Some(amount) => self.amount = Some(self.amount.unwrap_or_default().saturating_add(amount)),
            None => self.without_values += u64::from(story.args.is_null()),
        }
    }

    fn count(&self, outcomes: &[Outcome]) -> u64 {
        outcomes.iter().filter_map(|outcome| self.calls.get(outcome)).sum()
    }
}

fn is_approved(story: &CallStory) -> bool {
    story.was_sent() && !story.requests.is_empty()
}

impl Report {
    /// If `verification` failed, the report says only that. Otherwise the log is read, and verified again meanwhile.
    pub(crate) fn new(
        source: Source<'_>,
        verify: &VerifyOptions<'_>,
        verification: Verification,
        options: ReportOptions,
    ) -> Result<Self> {
        let (totals, days, calls, largest, exceptions, bundles, untested, has_amounts) = Default::default();
        let mut report = Self {
            options,
            verification,
            totals,
            days,
            calls,
            largest,
            exceptions,
            bundles,
            untested,
            has_amounts,
        };
        if !report.verification.ok {
            return Ok(report);
        }
        // A store keeps growing, so stop at the last record that `verification` covered.
        let mut stories = CallStories::default();
        let end = report.verification.first + report.verification.records;
        let filter = report.options.filter.clone();
        let mut matcher = source.matcher(&filter);
        source.read(verify, &mut |verified| {
            if verified.seq < end { report.follow(verified, &mut stories, &mut matcher) } else { Ok(()) }
        })?;
        report
            .exceptions
            .note_open_requests(stories.open_requests(report.verification.last_time), &report.options.filter);
        stories.finish().for_each(|story| report.add(story, &matcher));
        let largest = std::mem::take(&mut report.largest).into_values().flatten();
        report.calls.extend(largest.map(|(_, story)| story).filter(|story| !is_approved(story)));
        report.calls.sort_by_key(|story| story.seq);
        Ok(report)
    }

    /// Warnings about the report's figures, in addition to those from verification.
    pub(crate) fn cautions(&self) -> Vec<String> {
        let filter = &self.options.filter;
        let log = &self.verification;
        let is_cut = filter.since.is_some_and(|since| log.first > 0 && Some(since) < log.first_time)
            || filter.until.or(filter.since).is_some_and(|end| Some(end) > log.last_time);
        let cautions = [
            is_cut.then(|| "The log does not cover the whole period, so it may lack calls from part of it.".into()),
            (!self.has_amounts && !self.totals.is_empty()).then(|| {
                format!("No call here has a value at {}, so no amount is added up and no call is listed as large.", self.options.amount)
            }),
            (self.untested > 0).then(|| format!("This leaves out {} whose tenant's name was erased or not exported.", counted(self.untested, "call"))),
        ];
        cautions.into_iter().flatten().filter(|_| log.ok).collect()
    }

    pub(crate) fn verification(&self) -> &Verification {
        &self.verification
    }

    fn follow(
        &mut self,
        verified: &VerifiedRecord<'_>,
        stories: &mut CallStories,
        matcher: &mut Matcher<'_>,
    ) -> Result<()> {
        let parsed = ParsedRecord::of_verified(verified);
        parsed.require_undamaged()?;
        if let Some(digest) =
            parsed.record.entry.bundle.as_ref().filter(|digest| !self.bundles.contains_key(*digest))
        {
            self.bundles.insert(digest.clone(), serde_json::from_slice(&(verified.bundle)(digest)?).ok());
        }
        matcher.learn(&parsed);
        self.exceptions.note_record(&parsed, matcher, &self.bundles);
        stories.follow(&parsed).into_iter().for_each(|story| self.add(story, matcher));
        Ok(())
    }

    fn amount_of(&self, story: &CallStory) -> Option<Decimal> {
        story
            .fields()
            .at(&self.options.amount)
            .into_iter()
            .filter_map(decimal)
            .reduce(Decimal::saturating_add)
    }

    fn add(&mut self, story: CallStory, matcher: &Matcher<'_>) {
        let matches = matcher.matches_call(&story);
        self.untested += u64::from(matches.is_none());
        if matches != Some(true) {
            return;
        }
        let amount = self.amount_of(&story);
        self.has_amounts |= amount.is_some();
        // Total each currency separately. Only a sent call's currency and a declared tool get a row, so that
        // names which a model made up cannot add rows.
        let currency =
            story.args.get("currency").filter(|_| story.was_sent()).map(as_text).unwrap_or_default();
        let tool = if story.is_of_declared_tool { story.tool.clone() } else { "(unknown tools)".into() };
        self.totals.entry((tool, currency.to_uppercase())).or_default().add(&story, amount);
        story.time.iter().for_each(|time| self.days.entry(time.date_naive()).or_default().add(&story, None));
        self.exceptions.note_call(&story);

        let size = amount.map(|amount| amount.abs()).filter(|_| story.was_sent());
        if let Some(size) = size.filter(|_| self.options.large.is_none()) {
            let largest = self.largest.entry(story.tool.clone()).or_default();
            let place = largest.partition_point(|(other, _)| *other >= size);
            if place < LARGEST_CALLS {
                largest.insert(place, (size, story.clone()));
                largest.truncate(LARGEST_CALLS);
            }
        }
        if is_approved(&story) || self.options.large.is_some_and(|large| size >= Some(large)) {
            self.calls.push(story);
        }
    }

    /// The text of each rule that a shown call names, where its bundle has it.
    fn rule_texts(&self) -> HashMap<(&str, &str), String> {
        let mut explainers = HashMap::new();
        let mut texts = HashMap::new();
        for Rule { rule, bundle, .. } in self.calls.iter().flat_map(|story| &story.rules) {
            let Some(digest) =
                bundle.as_deref().filter(|digest| !texts.contains_key(&(*digest, rule.as_str())))
            else {
                continue;
            };
            // No rule is evaluated here, so the time limit can be zero.
            let load = || Explainer::new(self.bundles.get(digest)?.as_ref()?, Duration::ZERO).ok();
            let text = explainers.entry(digest).or_insert_with(load).as_ref().and_then(|it| it.source(rule));
            texts.extend(text.map(|text| ((digest, rule.as_str()), text)));
        }
        texts
    }
}
