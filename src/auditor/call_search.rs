//! Finding whole calls in a verified log.

use std::collections::BTreeSet;

use super::filter::Matcher;
use super::{CallStories, CallStory, Condition, Filter, ParsedRecord, Source, Values, VerifyOptions};
use crate::audit::Verification;
use crate::contract::text::{clipped, did_you_mean};
use crate::contract::{Result, json};

pub(crate) struct FoundCalls {
    /// Oldest first.
    pub matching: Vec<CallStory>,
    /// The calls that might match, but whose values were erased or not exported, so that the filter cannot be
    /// tested.
    pub untested: Vec<CallStory>,
    /// Why nothing matched, if a name seems to be misspelt.
    pub hint: Option<String>,
    pub verification: Verification,
}

impl Source<'_> {
    pub(super) fn matcher(self, filter: &Filter) -> Matcher<'_> {
        Matcher::new(filter, if let Self::Store(store) = self { Some(store.pseudonyms()) } else { None })
    }

    /// Finds the calls that match `filter`. This reads the whole log, and fails if the log does not verify.
    pub(crate) fn calls(self, options: &VerifyOptions<'_>, filter: &Filter) -> Result<FoundCalls> {
        let mut stories = CallStories::default();
        let mut matcher = self.matcher(filter);
        let mut matching = Vec::new();
        let mut untested = Vec::new();
        let mut tools = BTreeSet::new();
        let mut unseen: Vec<_> = filter.conditions.iter().map(Condition::path).collect();
        let mut take = |story: CallStory, matcher: &Matcher<'_>| {
            unseen.retain(|path| story.fields().at(path).is_empty());
            tools.extend(story.is_of_declared_tool.then(|| story.tool.clone()));
            match matcher.matches_call(&story) {
                Some(true) => matching.push(story),
                Some(false) => {}
                None => untested.push(story),
            }
        };
        let verification = self.read(options, &mut |verified| {
            let parsed = ParsedRecord::of_verified(verified);
            parsed.require_undamaged()?;
            matcher.learn(&parsed);
            stories.follow(&parsed).into_iter().for_each(|story| take(story, &matcher));
            Ok(())
        })?;
        stories.finish().for_each(|story| take(story, &matcher));
        matching.sort_by_key(|story| story.seq);
        untested.sort_by_key(|story| story.seq);

        let unknown_tool = filter.tool.as_ref().filter(|tool| !tools.contains(*tool)).map(|tool| {
            format!(
                "the log has no call of `{}`{}",
                clipped(tool, 128),
                did_you_mean(tool, tools.iter().map(String::as_str))
            )
        });
        let hint =
            unknown_tool.or_else(|| unseen.first().map(|path| format!("no call in the log has `{path}`")));
        Ok(FoundCalls {
            hint: hint.filter(|_| matching.is_empty() && untested.is_empty()),
            matching,
            untested,
            verification,
        })
    }
}

impl Matcher<'_> {
    /// Returns `None` if the answer depends on values that were erased or not exported. A person matches if
    /// they asked for the call, or answered its request for approval.
    pub(super) fn matches_call(&self, story: &CallStory) -> Option<bool> {
        let filter = self.filter;
        let fields = story.fields();
        let is =
            |wanted: &Option<String>, found: Option<&str>| wanted.is_none() || wanted.as_deref() == found;
        let ids = || story.requests.iter().map(|request| &request.id).chain(&story.call);
        let answers = story.requests.iter().flat_map(|request| &request.answers);
        let mut people = answers.map(|answer| &answer.by).chain([&story.requester]).chain(&story.resent_by);
        let is_in_session = story.session_pseudonym.as_ref().is_some_and(|it| self.sessions.contains(it));
        let is_certainly_not = !(is(&filter.run, story.run.as_deref())
            && is(&filter.tool, Some(&story.tool))
            && (is(&filter.session, story.session.as_deref()) || is_in_session)
            && filter.principal.as_ref().is_none_or(|wanted| {
                people
                    .any(|person| person.is_called(&wanted.id) || self.principals.contains(&person.pseudonym))
            })
            && (filter.ids.is_empty() || ids().any(|id| filter.ids.contains(id)))
            && (filter.verdicts.is_empty() || filter.verdicts.contains(&story.verdict))
            && filter.is_within_period(story.time));
        if is_certainly_not {
            return Some(false);
        }

        let unless_missing = |holds: bool, is_missing: bool| (holds || !is_missing).then_some(holds);
        let is_partial = story.values != Values::Logged;
        let in_tenant = is(&filter.tenant, story.tenant.as_deref())
            || self.tenant.as_deref() == Some(story.tenant_pseudonym.as_deref().unwrap_or_default());
        // In an export, a tenant's pseudonym is known only from a payload that has its name.
        let are_tenants_unknown = story.tenant == story.tenant_pseudonym && self.tenant == filter.tenant;
        let has_value = |value: &String| {
            let mut asked = story.requests.iter().filter(|request| !request.standing);
            ids().chain(&story.run).any(|id| id == value)
                || fields.has_value(value)
                || asked.any(|request| super::CallFields { args: &request.args, ..fields }.has_value(value))
        };
        let conditions = filter.conditions.iter().map(|condition| {
            unless_missing(condition.holds(fields), is_partial && fields.at(condition.path()).is_empty())
        });
        let answers: Vec<_> = conditions
            .chain([
                unless_missing(in_tenant, are_tenants_unknown),
                unless_missing(is(&filter.agent, story.agent.as_deref()), story.agent.is_none()),
                unless_missing(filter.value.as_ref().is_none_or(has_value), is_partial),
                unless_missing(filter.text.is_none() || filter.finds_text_in([&json::of(story)]), is_partial),
            ])
            .collect();
        if answers.contains(&Some(false)) {
            Some(false)
        } else {
            answers.iter().all(Option::is_some).then_some(true)
        }
    }
}
