//! Reading and verifying the log.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Object, object};
use crate::audit::{SignedCheckpoint, Trust, Witnesses};
use crate::auditor::{Filter, Page, ParsedRecord, Take, ocsf_event};
use crate::contract::limits::PAGE_RECORDS;
use crate::contract::text::{clipped, time_or_day};
use crate::contract::{Principal, json};
use crate::door::http::auth::Caller;
use crate::door::http::lanes::Lane;
use crate::door::http::problem::{ApiResult, Code};
use crate::door::http::table::{NoInput, RequestContext};
use crate::gate::Gate;
use crate::harness::assurance;

const DEFAULT_PAGE: u64 = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::door::http) struct SearchQuery {
    run: Option<String>,
    /// Who acted, in `tenant` or else in any that the token may see.
    principal: Option<String>,
    tenant: Option<String>,
    tool: Option<String>,
    session: Option<String>,
    agent: Option<String>,
    call: Option<String>,
    approval: Option<String>,
    /// The whole of a value in the arguments or the result, or an id.
    value: Option<String>,
    /// Text that is anywhere in the record, in any case.
    find: Option<String>,
    /// Conditions such as `args.amount>500`, with ` and ` between.
    #[serde(rename = "where")]
    conditions: Option<String>,
    /// Only the record with this `seq`.
    record: Option<u64>,
    /// `ocsf` for OCSF events in place of records.
    format: Option<Format>,
    /// Any of `allow`, `pause` and `deny`, with commas between.
    verdict: Option<String>,
    /// RFC 3339, or a day.
    since: Option<String>,
    until: Option<String>,
    /// Only records after this `seq`.
    after: Option<u64>,
    before: Option<u64>,
    /// The first so many matches.
    limit: Option<u64>,
    /// The last so many matches.
    tail: Option<u64>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Ocsf,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Records {
    /// Oldest first, each as `audit show --json` prints it.
    records: Vec<Object>,
    next: Option<NextPage>,
}

/// Add these to the query for the matches that were left out.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(in crate::door::http) struct NextPage {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Story {
    run: String,
    story: Vec<StoryLine>,
    next: Option<NextPage>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CallStory {
    story: Vec<StoryLine>,
    /// Each as `audit show --json` prints it.
    records: Vec<Object>,
}

#[derive(Serialize, JsonSchema)]
struct StoryLine {
    seq: u64,
    time: String,
    who: String,
    did: String,
    detail: String,
    verdict: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Key {
    key: String,
    origin: String,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Checkpoint {
    checkpoint: String,
    size: u64,
    root: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Verify")]
pub(super) struct VerifyRequest {
    /// Whether to make each decision again.
    replay: Option<bool>,
    /// The verifier key that you trust.
    key: Option<String>,
    /// Earlier checkpoints, kept elsewhere, that the log must continue.
    checkpoints: Option<Vec<String>>,
    /// The keys of witnesses that must have cosigned it.
    witnesses: Option<Vec<String>>,
    /// How many of them are enough. The default is all.
    witness_quorum: Option<usize>,
}

pub(super) async fn records(context: RequestContext, search: SearchQuery) -> ApiResult<Records> {
    let take = match (search.limit, search.tail) {
        (None, None) => Take::First(DEFAULT_PAGE),
        (Some(most @ 1..=PAGE_RECORDS), None) => Take::First(most),
        (None, Some(most @ 1..=PAGE_RECORDS)) => Take::Last(most),
        _ => {
            return Err(Code::BadRequest.because(format!("give `limit` or `tail`, from 1 to {PAGE_RECORDS}")));
        }
    };
    let page =
        search.record.map_or(Page { after: search.after, before: search.before, take }, Page::of_record);
    let format = search.format;
    let show = |told: &ParsedRecord| {
        object(format.map_or_else(|| json::of(told), |Format::Ocsf| ocsf_event(told, false)))
    };
    let (found, next) = find(&context, search.filter(&context.caller)?, page).await?;
    Ok(Records { records: found.iter().map(show).collect(), next })
}

pub(super) async fn story(context: RequestContext, NextPage { after, before }: NextPage) -> ApiResult<Story> {
    let filter = Filter { run: Some(context.id.clone()), ..Filter::default() };
    let (found, next) =
        find(&context, filter, Page { after, before, take: Take::First(PAGE_RECORDS) }).await?;
    if found.iter().all(ParsedRecord::is_unreadable) && after.or(before).is_none() {
        return Err(Code::NotFound.because(format!("there is no run {}", clipped(&context.id, 80))));
    }
    Ok(Story { run: context.id, story: story_lines(&found, &[]), next })
}

pub(super) async fn call_story(context: RequestContext, _: NoInput) -> ApiResult<CallStory> {
    let found = context.at_gate(|gate, caller, id| Ok(caller.queries(gate).records_of(id)?)).await?;
    if found.is_empty() {
        return Err(Code::NotFound.because(format!("the log has no call {}", clipped(&context.id, 80))));
    }
    let records = found.iter().map(|told| object(json::of(told))).collect();
    Ok(CallStory { story: story_lines(&found, &found), records })
}

/// For the story of one call, `call` holds all of that call's records. Otherwise it is empty.
fn story_lines(found: &[ParsedRecord], call: &[ParsedRecord]) -> Vec<StoryLine> {
    let narrative_lines = found.iter().flat_map(|told| {
        told.narrative_lines_in_call(call).into_iter().map(move |beat| (&told.record, beat))
    });
    let line = narrative_lines.map(|(record, beat)| StoryLine {
        seq: record.seq,
        time: record.time.clone(),
        who: beat.who,
        did: beat.did,
        detail: beat.detail,
        verdict: beat.verdict.map(|verdict| verdict.to_string()),
    });
    line.collect()
}

pub(super) async fn key(context: RequestContext, _: NoInput) -> ApiResult<Key> {
    let key = context.at_gate(|gate, _, _| Ok(assurance::verifier_key(gate)?)).await?;
    Ok(Key { key: key.to_string(), origin: key.name().into() })
}

pub(super) async fn checkpoint(context: RequestContext, _: NoInput) -> ApiResult<Checkpoint> {
    let signed = context.at_gate(|gate, _, _| Ok(assurance::sign_checkpoint(gate)?)).await?;
    Ok(Checkpoint {
        size: signed.tree.size(),
        root: hex::encode(signed.tree.root()),
        checkpoint: signed.text,
    })
}

pub(super) async fn status(context: RequestContext, _: NoInput) -> ApiResult<Object> {
    let destinations = context.server.harness.destinations();
    context.at_gate(move |gate, _, _| Ok(object(json::of(&assurance::status(gate, &destinations)?)))).await
}

pub(super) async fn verify(context: RequestContext, request: VerifyRequest) -> ApiResult<Object> {
    let bad = |name: &str, cause: &str| Code::BadRequest.because(format!("`{name}` is not valid: {cause}"));
    let key = request.key.map(|key| key.trim().parse()).transpose();
    let checkpoints =
        request.checkpoints.iter().flatten().map(|text| SignedCheckpoint::parse(text.as_bytes()));
    let witnesses =
        request.witnesses.iter().flatten().map(|key| key.trim().parse()).collect::<Result<_, _>>();
    let witnesses =
        Witnesses::new(witnesses.map_err(|cause| bad("witnesses", cause))?, request.witness_quorum);
    let trust = Trust {
        witnesses: witnesses.map_err(|cause| bad("witnesses", &cause))?,
        key: key.map_err(|cause| bad("key", cause))?,
        checkpoints: checkpoints.collect::<Result<_, _>>().map_err(|cause| bad("checkpoints", cause))?,
    };
    let replay = request.replay == Some(true);
    context.at_gate(move |gate, _, _| Ok(object(json::of(&assurance::verify(gate, trust, replay)?)))).await
}

pub(in crate::door::http) async fn find(
    context: &RequestContext,
    filter: Filter,
    page: Page,
) -> ApiResult<(Vec<ParsedRecord>, Option<NextPage>)> {
    let find = move |gate: &Gate, caller: &Caller, _: &str| {
        let (found, next) = caller.queries(gate).search(filter, page)?;
        Ok((found, next.map(|Page { after, before, .. }| NextPage { after, before })))
    };
    context.in_lane(Lane::Searches, find).await
}

impl SearchQuery {
    pub(in crate::door::http) fn filter(self, caller: &Caller) -> ApiResult<Filter> {
        let home = self.tenant.as_ref().unwrap_or(&caller.principal.tenant);
        let verdicts = self.verdict.iter().flat_map(|words| words.split(','));
        let verdicts = verdicts.map(|word| serde_json::from_value(word.into())).collect::<Result<_, _>>();
        let conditions = self.conditions.iter().flat_map(|all| all.split(" and ")).map(str::parse);
        if self.call.is_some() && self.approval.is_some() {
            return Err(Code::BadRequest.because("give `call` or `approval`, and not both"));
        }
        Ok(Filter {
            conditions: conditions
                .collect::<Result<_, String>>()
                .map_err(|problem| Code::BadRequest.because(problem))?,
            principal_is_tenant_scoped: false,
            session: self.session,
            agent: self.agent,
            ids: self.call.into_iter().chain(self.approval).collect(),
            value: self.value,
            text: self.find,
            run: self.run,
            principal: self.principal.map(|name| Principal::new(name).tenant(home)),
            tool: self.tool,
            verdicts: verdicts
                .map_err(|_| Code::BadRequest.because("a `verdict` is allow, pause or deny"))?,
            since: time(self.since)?,
            until: time(self.until)?,
            tenant: self.tenant,
        })
    }
}

fn time(text: Option<String>) -> ApiResult<Option<DateTime<Utc>>> {
    let bad = || Code::BadRequest.because("write a time like 2027-03-01 or 2027-03-01T09:30:00Z");
    text.map(|text| time_or_day(&text).ok_or_else(bad)).transpose()
}
