//! `policy prove` and `policy diff --prove`. The prover builds goals, z3 solves them, and the real gate
//! confirms each counterexample.

mod counterexample;
mod looser;
#[cfg(test)]
mod tests;
mod z3;

use std::sync::Arc;

use counterexample::{Example, confirm};
use serde::Serialize;
use serde_json::{Value, json};
pub(crate) use z3::Z3;

use crate::chain::{Claim, Decision, Pause};
use crate::contract::stack::on_stack_for;
use crate::contract::text::{clipped, counted};
use crate::contract::{Error, Principal, Result, Seam, Verdict};
use crate::gate::{Catalog, Gate, Rules, Settings, alongside};
use crate::policy::prove::{self, Outcome, Prover, Situation, ToolTerms};
use crate::policy::{Bundle, Diagnostic};
use crate::store::Store;

/// What was found of one claim.
#[derive(Debug, Serialize)]
pub(crate) struct Proof {
    pub claim: String,
    /// The claim's file and line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(flatten)]
    pub result: Conclusion,
}

#[derive(Debug, Serialize)]
#[serde(tag = "result", rename_all = "lowercase")]
pub(crate) enum Conclusion {
    Proved,
    Refuted {
        example: Example,
        /// What the gate does with the example.
        reason: String,
    },
    Unknown {
        /// The file and the line of the likeliest cause.
        at: Option<String>,
        reason: String,
    },
}

/// Policies, and a gate that enforces them on an empty store.
pub(crate) struct Policies {
    prover: Prover,
    gate: Gate,
}

impl Policies {
    pub(crate) fn new(bundle: Bundle, catalog: Catalog, settings: &Settings) -> Result<Self> {
        let (prover, rules) =
            alongside(|| Prover::new(bundle.clone()), || Rules::new(bundle.clone(), &[], catalog, settings));
        let rules = rules?;
        let prover = prover.map_err(Diagnostic::refusal)?;
        Ok(Self { prover, gate: Gate::new(Arc::new(Store::in_memory()?), Arc::new(rules), settings.clone()) })
    }

    pub(crate) fn warnings_about_claims(&self) -> impl Iterator<Item = &Diagnostic> {
        self.prover.warnings_about_claims()
    }

    pub(crate) fn has_claims(&self) -> bool {
        !self.prover.claims().is_empty()
    }

    /// Every claim, in order. An example has one of the `declared` principals if it can.
    pub(crate) fn prove(&self, solver: &mut Z3, declared: &[Principal]) -> Result<Vec<Proof>> {
        on_deep_stack(|| {
            let unrefuted = |claim: prove::Claim| Proof {
                claim: claim.text,
                rule: Some(claim.rule),
                result: Conclusion::Proved,
            };
            let mut proofs: Vec<_> = self.prover.claims().into_iter().map(unrefuted).collect();
            let surroundings = self.gate.surroundings();
            for tool in &self.gate.tool_terms() {
                let situation =
                    Situation { seam: Seam::BeforeTool, tool: Some(tool), surroundings: &surroundings };
                let is_open = |position: usize| proofs.get(position).is_some_and(|proof| !proof.is_refuted());
                for (position, goal) in self.prover.claim_goals(&situation, is_open) {
                    let check = |example: &Example| self.breaks(position, example);
                    let outcome =
                        goal.search(solver, |candidate| confirm(candidate, &situation, declared, check))?;
                    if let Some(proof) = proofs.get_mut(position) {
                        proof.add(outcome, &situation);
                    }
                }
            }
            Ok(proofs)
        })
    }

    /// How the gate decides `example`, if that breaks the claim at `position`.
    fn breaks(&self, position: usize, example: &Example) -> Result<String, String> {
        let (decision, input) =
            self.gate.judge_example(Seam::BeforeTool, example).map_err(|error| error.to_string())?;
        let approvers = pauses(&decision)
            .map(Pause::fewest_approvers)
            .max()
            .filter(|_| decision.verdict == Verdict::Pause)
            .unwrap_or(0);
        let account = match decision.verdict {
            Verdict::Allow => "it is allowed".to_owned(),
            Verdict::Pause => {
                format!("it is paused for {}", counted(approvers as usize, "approver"))
            }
            Verdict::Deny => format!("it is denied: {}", decision.reasons.join("; ")),
        };
        let not_shown = || format!("the solver's example does not break the claim ({account})");
        let Some(Value::Object(mut input)) = input.map(|input| input.json().clone()) else {
            return Err(not_shown());
        };
        input.insert("decision".into(), json!({"verdict": decision.verdict, "approvers": approvers}));
        match self.prover.breaks(position, input.into(), self.gate.settings().time_limit) {
            Ok(true) => Ok(account),
            Ok(false) => Err(not_shown()),
            Err(error) => Err(format!(
                "the claim fails with an error on {}: {error}",
                clipped(&json!(example).to_string(), 300)
            )),
        }
    }

    /// Whether `new` judges anything more loosely than these do, at any seam that has a verdict.
    pub(crate) fn compare(&self, new: &Self, solver: &mut Z3, declared: &[Principal]) -> Result<Proof> {
        on_deep_stack(|| {
            let mut proof = Proof {
                claim: "a call that is judged more loosely".into(),
                rule: None,
                result: Conclusion::Proved,
            };
            let (surroundings, tools) = (self.gate.surroundings(), self.gate.tool_terms());
            let of_tools = [Seam::BeforeTool, Seam::AfterTool]
                .into_iter()
                .flat_map(|seam| tools.iter().map(move |tool| (seam, Some(tool))));
            for (seam, tool) in
                of_tools.chain([(Seam::BeforeModel, None::<&ToolTerms>), (Seam::AfterModel, None)])
            {
                let situation = Situation { seam, tool, surroundings: &surroundings };
                let Some(goal) = self.prover.loosening_goal(&new.prover, &situation) else { continue };
                let check = |example: &Example| match looser::how(&self.gate, &new.gate, seam, example) {
                    Ok(Some(how)) => Ok(format!("at {seam}, {how}")),
                    Ok(None) => Err("the solver's example is not judged more loosely".to_owned()),
                    Err(error) => Err(error.to_string()),
                };
                proof.add(
                    goal.search(solver, |candidate| confirm(candidate, &situation, declared, check))?,
                    &situation,
                );
                if proof.is_refuted() {
                    break;
                }
            }
            Ok(proof)
        })
    }
}

impl Proof {
    pub(crate) fn is_proved(&self) -> bool {
        matches!(self.result, Conclusion::Proved)
    }

    pub(crate) fn is_refuted(&self) -> bool {
        matches!(self.result, Conclusion::Refuted { .. })
    }

    /// Adds the outcome for one situation. A claim is proved only if it holds in all of them, and one
    /// counterexample refutes it.
    fn add(&mut self, outcome: Outcome<(Example, String)>, situation: &Situation<'_>) {
        match outcome {
            Outcome::Found((example, reason)) => self.result = Conclusion::Refuted { example, reason },
            Outcome::Unknown { place, reason } if self.is_proved() => {
                let subject = match situation.tool {
                    Some(ToolTerms { name: Some(name), .. }) => format!("for `{name}` at {}", situation.seam),
                    Some(_) => format!("for an undeclared tool at {}", situation.seam),
                    None => format!("at {}", situation.seam),
                };
                self.result = Conclusion::Unknown {
                    at: place.or_else(|| self.rule.clone()),
                    reason: format!("{subject}, {reason}"),
                };
            }
            Outcome::Impossible | Outcome::Unknown { .. } => {}
        }
    }
}

fn pauses(decision: &Decision) -> impl Iterator<Item = &Pause> {
    decision
        .enforced()
        .filter_map(|finding| if let Claim::Pause(pause) = &finding.claim { Some(pause) } else { None })
}

/// Runs `work` on a large stack, because formulas nest as deeply as rules and data do.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_stack_for(usize::MAX, work)
        .ok_or_else(|| Error::failed("the prover could not run; is memory capped too low?"))?
}
