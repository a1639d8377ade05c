//! Judging a call in a hypothetical situation, such as a prover's counterexample.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::admit::{judge_call, rewrite_call};
use super::judge::Evaluation;
use super::{CallRequest, Gate, budgets};
use crate::chain::{Decision, Input, combine};
use crate::contract::{Effect, Error, Principal, Provenance, Result, Seam, json};
use crate::ledger::{BudgetScope, Counts, Using};
use crate::machine::Preview;
use crate::policy::prove::{BudgetTerms, GateSettings, ToolTerms};

/// The fields of the input that come from the store or the clock, and that an example may give instead.
const ASSUMABLE: [&str; 6] = ["now", "agent", "session", "state", "run", "provenance"];

impl Gate {
    /// The decision on `example`, and what the rules were shown unless the call was refused before that.
    ///
    /// `example` has fields of the policies' input, with the tool as its name. Facts come from the real
    /// parsers, and every other step is the one that a real call takes.
    pub(crate) fn judge_example(
        &self,
        seam: Seam,
        example: &Map<String, Value>,
    ) -> Result<(Decision, Option<Arc<Input>>)> {
        let given = |name: &str| example.get(name).unwrap_or(&Value::Null);
        let principal = Principal::deserialize(given("principal"))
            .map_err(|error| Error::failed(format!("its principal cannot be read: {error}")))?;
        let name = given("tool").as_str().unwrap_or_default();
        let request = CallRequest::new(principal, name, given("args"))
            .with_lookups(given("lookups").as_object().cloned().unwrap_or_default());
        let actor = self.actor(&request.scope);
        let evaluation = &mut Evaluation::new(self, &actor, None);
        evaluation.assumed =
            ASSUMABLE.into_iter().filter_map(|name| Some((vec![name], example.get(name)?.clone()))).collect();

        let has_tool = matches!(seam, Seam::BeforeTool | Seam::AfterTool);
        let parsed = match has_tool.then(|| self.parse(&request)).transpose() {
            Ok(parsed) => parsed,
            Err(refusal) => return Ok((combine(seam, name, vec![*refusal], &Default::default()), None)),
        };
        if let Some(parsed) = parsed.as_ref().filter(|_| seam == Seam::BeforeTool) {
            let subject = rewrite_call(evaluation, &request, parsed)?;
            let (judged, tool) = judge_call(evaluation, parsed, subject)?;
            let preview =
                Preview { price: budgets::for_call(evaluation, &tool.name, &judged.findings), tool, judged };
            return Ok((
                self.dry_run(&actor, &preview)?,
                preview.judged.asked.then_some(preview.judged.input),
            ));
        }
        let mut fields = parsed
            .map_or(json!({}), |parsed| parsed.tool.describe(&parsed.args, &self.settings().workspace, None));
        for (name, value) in example
            .iter()
            .filter(|(name, _)| ["result", "model", "request", "response"].contains(&name.as_str()))
        {
            super::json_path::put(&mut fields, &[name], value.clone());
        }
        let subject = evaluation.rewrite(seam, fields)?;
        let judged = evaluation.judge(subject)?;
        Ok((combine(seam, name, judged.findings, &Default::default()), judged.asked.then_some(judged.input)))
    }

    /// False if `principal` could make no call of `tool`: no rule would grant it, or no credential fits.
    #[cfg(feature = "mcp")]
    pub(crate) fn may_ever_allow(&self, principal: &Principal, tool: &str) -> bool {
        let effect = self.find_or_unknown(tool).spec.effect;
        let caller = json!({"principal": principal, "tool": {"name": tool, "effect": effect}});
        self.settings().privileges.grant(principal, tool).is_ok()
            && self.rules().chain.may_grant(&Input::new(Seam::BeforeTool, caller))
    }

    /// What a proof must know of the configuration.
    pub(crate) fn surroundings(&self) -> GateSettings {
        let settings = self.settings();
        let terms = |(name, budget): (&String, &crate::ledger::Budget)| {
            let terms = BudgetTerms {
                limit: budget.limit.map(|limit| limit.to_string()),
                is_by_key: budget.scope == BudgetScope::Key,
                is_shared: !matches!(budget.counts, Counts::Charges),
            };
            (name.clone(), terms)
        };
        GateSettings {
            approver_roles: settings.approvals.roles.clone(),
            budgets: settings.budgets.iter().map(terms).collect(),
            provenance: (!self.rules().catalog.traces()).then(|| json::of(&Provenance::UNKNOWN)),
        }
    }

    /// Each tool whose calls reach the policies, with one entry for all that are not declared.
    pub(crate) fn tool_terms(&self) -> Vec<ToolTerms> {
        let rules = self.rules();
        let settings = self.settings();
        let system_actor = self.system_actor();
        let refuses_some = !settings.delegates.is_empty()
            || settings.profile.expires.is_some()
            || settings.budgets.values().any(|budget| {
                matches!(budget.counts, Counts::Calls(_))
                    && budget.limit.is_some_and(|limit| limit < 1.into())
            });
        let terms = |name: Option<&str>| {
            let effect = self.find_or_unknown(name.unwrap_or_default()).spec.effect;
            let using = Using::Tool(name.unwrap_or_default());
            let may_be_refused = refuses_some
                || (rules.redactor.is_some() && effect != Effect::Read)
                || !settings.profile_refusals(&system_actor.scope, using, self.store().now()).is_empty()
                || settings
                    .privileges
                    .grant(&system_actor.scope.principal, name.unwrap_or_default())
                    .is_err();
            ToolTerms { name: name.map(String::from), effect, may_be_refused }
        };
        rules.catalog.names().map(terms).collect()
    }
}
