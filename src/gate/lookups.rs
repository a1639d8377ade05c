//! Making a call's look-ups, with no lock held, so that its rules can read the system of record.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Map, Value, json};

use super::catalog::Declared;
use super::judge::Evaluation;
use super::lookup_cache::CachedLookup;
use super::{CallRequest, Dispatch, Gate, lookup_check};
use crate::chain::Finding;
use crate::contract::limits::LOOKUP_BYTES;
use crate::contract::text::{clipped, without_bom};
use crate::contract::{Lookup, Principal, Result, ToolError, ToolResult, json};
use crate::ledger::Using;
use crate::machine::MayLookUp;
use crate::store::{Lease, new_ordered_id};

/// How much of a failed look-up's error text the operator is shown.
const FAILURE_CHARS: usize = 1000;

/// Runs the tools behind look-ups. It is a trait because tools are in a higher layer than the gate.
pub(crate) trait LookupRunner: Send + Sync {
    /// Runs the look-ups concurrently, and returns their outcomes in order. It blocks until each has ended or
    /// timed out.
    fn run(&self, permits: Vec<LookupPermit>) -> Vec<Result<ToolResult, ToolError>>;
}

/// The right to run a `read` tool once, as a look-up. Only the gate makes one, and only if no halt applies.
pub(crate) struct LookupPermit {
    dispatch: Dispatch,
    lease: Arc<Lease>,
}

impl LookupPermit {
    pub(crate) fn tool(&self) -> &str {
        &self.dispatch.tool
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.dispatch.principal
    }

    pub(crate) fn spend(self) -> (Dispatch, Arc<Lease>) {
        (self.dispatch, self.lease)
    }
}

/// The result of each look-up by its name, or why the call is denied without them.
pub(super) type LookedUp = Result<Map<String, Value>, Vec<Finding>>;

/// The look-ups of one call.
pub(super) struct Lookups<'a> {
    pub tool: &'a Declared,
    pub request: &'a CallRequest,
}

impl Lookups<'_> {
    pub(super) fn results_for(&self, evaluation: &mut Evaluation<'_>, args: &Value) -> Result<LookedUp> {
        let gate = evaluation.gate;
        let actor = evaluation.actor;
        let spec = &self.tool.spec;
        if spec.lookups.is_empty() || self.request.skips_lookups {
            return Ok(Ok(Map::new()));
        }
        let mut refusals =
            gate.dry_run(&gate.actor(&actor.scope), &MayLookUp(gate.terms(self.tool, None)))?;
        refusals.extend(gate.settings().profile_refusals(
            &actor.scope,
            Using::Tool(&spec.name),
            evaluation.now,
        ));
        if !refusals.is_empty() {
            return Ok(Err(refusals));
        }

        let mut sources = json!({"args": args, "principal": actor.scope.principal});
        let mut results = Map::new();
        for stage in lookup_check::stages(spec) {
            super::json_path::put(&mut sources, &["lookups"], results.clone().into());
            let outcomes = match &self.request.supplied_lookups {
                Some(supplied) => stage
                    .iter()
                    .map(|(name, _)| supplied.get(*name).cloned().ok_or_else(not_supplied))
                    .collect(),
                None => Self::run_stage(evaluation, &stage, &sources)?,
            };
            let mut faults = Vec::new();
            for ((name, lookup), outcome) in stage.into_iter().zip(outcomes) {
                match outcome.and_then(|result| gate.check_lookup(lookup, &result).map(|()| result)) {
                    Ok(result) => drop(results.insert(name.clone(), result)),
                    Err(cause) => faults.push(Finding::failed_lookup(name, &cause)),
                }
            }
            if !faults.is_empty() {
                evaluation
                    .rules
                    .redactor
                    .iter()
                    .for_each(|redactor| super::redact::mask_faults(redactor, &mut faults));
                return Ok(Err(faults));
            }
        }
        // A look-up may have taken up to its tool's timeout.
        evaluation.now = gate.store().now();
        Ok(Ok(results))
    }

    fn run_stage(
        evaluation: &mut Evaluation<'_>,
        stage: &[(&String, &Lookup)],
        sources: &Value,
    ) -> Result<Vec<Result<Value, String>>> {
        let Some(runner) = &evaluation.gate.settings().lookup_runner else {
            return Ok(stage.iter().map(|_| Err(not_supplied())).collect());
        };
        let mut outcomes = Vec::new();
        let mut started = Vec::new();
        let mut permits = Vec::new();
        for (place, (_, lookup)) in stage.iter().enumerate() {
            let outcome = match arguments(lookup, sources) {
                Err(problem) => Err(problem),
                Ok(args) => {
                    match evaluation
                        .cached_lookups
                        .iter()
                        .find(|cached| cached.tool == lookup.tool && cached.args == args)
                    {
                        Some(cached) => Ok(cached.result.clone()),
                        None => permit(evaluation, lookup, &args)?.and_then(|permit| {
                            permits.push(permit);
                            started.push((place, lookup.tool.as_str(), args));
                            Err("it gave no answer".into())
                        }),
                    }
                }
            };
            outcomes.push(outcome);
        }
        for ((place, tool, args), outcome) in started.into_iter().zip(runner.run(permits)) {
            let result = parse(outcome);
            let cached = |result| CachedLookup { tool: tool.into(), args, result, at: Instant::now() };
            evaluation.cached_lookups.extend(result.clone().ok().map(cached));
            outcomes.get_mut(place).into_iter().for_each(|slot| *slot = result.clone());
        }
        Ok(outcomes)
    }
}

impl Gate {
    /// Checks that `result` is fit to be shown to the rules as the result of `lookup`.
    pub(super) fn check_lookup(&self, lookup: &Lookup, result: &Value) -> Result<(), String> {
        // A rule that summed only some of the rows would be silently wrong.
        if result.get("rows").is_some_and(Value::is_array)
            && result.get("truncated") == Some(&Value::Bool(true))
        {
            return Err("its rows were cut short; have the statement count them or add them up".into());
        }
        self.find_or_unknown(&lookup.tool).check_result(result)
    }
}

fn not_supplied() -> String {
    "no tool runs here, and no result was given for it under `lookups`".into()
}

fn arguments(lookup: &Lookup, sources: &Value) -> Result<Value, String> {
    fn step<'a>(holder: &'a Value, key: &str) -> Option<&'a Value> {
        if holder.is_array() { holder.get(key.parse::<usize>().ok()?) } else { holder.get(key) }
    }
    let argument = |(name, path): (&String, &String)| {
        let value = path.split('.').try_fold(sources, step).ok_or_else(|| format!("`{path}` is missing"))?;
        Ok((name.clone(), value.clone()))
    };
    lookup.args.iter().map(argument).collect::<Result<Map<_, _>, String>>().map(Value::Object)
}

/// The inner error is why the look-up cannot be made.
fn permit(
    evaluation: &Evaluation<'_>,
    lookup: &Lookup,
    args: &Value,
) -> Result<Result<LookupPermit, String>> {
    let gate = evaluation.gate;
    let scope = &evaluation.actor.scope;
    let checked = gate.find_or_unknown(&lookup.tool).validate(args);
    let grant = match checked.and_then(|()| gate.settings().privileges.grant(&scope.principal, &lookup.tool))
    {
        Ok(grant) => grant,
        Err(refusal) => return Ok(Err(refusal.claim.text())),
    };
    let id = new_ordered_id("lookup")?;
    let dispatch = Dispatch {
        attempt: 1,
        tool: lookup.tool.clone(),
        args: args.clone(),
        principal: Principal::clone(&scope.principal),
        // The key is unique, because a system that honoured a repeated key would answer from its cache.
        idempotency_key: gate.pseudonyms().keyed("idempotency", &[&id]),
        id,
        scope: scope.clone().into(),
        grant: grant.into(),
    };
    Ok(Ok(LookupPermit { dispatch, lease: Arc::new(gate.store().attempt_lease()?) }))
}

fn parse(outcome: Result<ToolResult, ToolError>) -> Result<Value, String> {
    match outcome {
        Err(ToolError { message: text, .. }) | Ok(ToolResult { text, is_error: true, .. }) => {
            Err(clipped(&text, FAILURE_CHARS))
        }
        Ok(result) if result.text.len() > LOOKUP_BYTES => {
            Err(format!("its result is larger than {LOOKUP_BYTES} bytes; return only what the rules need"))
        }
        Ok(result) => json::parse(without_bom(&result.text))
            .map_err(|error| format!("its result is not JSON: {}", clipped(&error.to_string(), 200))),
    }
}
