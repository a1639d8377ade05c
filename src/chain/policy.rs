use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::{Claim, Edit, Finding, Input, ToolFilter, editable};
use crate::contract::Seam;

/// Any error. Returning one denies.
pub type PolicyError = Box<dyn std::error::Error + Send + Sync>;

/// What a policy finds at a seam. An empty list is no opinion.
pub type Findings = Result<Vec<Finding>, PolicyError>;

/// A set of rules, mounted on any of the five seams.
///
/// A policy must give the same findings for the same input: no I/O, clock or randomness. It may be
/// asked more than once for one decision, and in any order among the others. If it returns an
/// error, panics or overruns the time limit, the decision is a denial that names it.
#[allow(unused_variables)]
pub trait Policy: Send + Sync + 'static {
    /// The name that the log and `policy error in …` use.
    fn name(&self) -> &str;

    /// Judges a request to the model.
    fn before_model(&self, input: &Input) -> Findings {
        Ok(Vec::new())
    }

    /// Judges the model's reply.
    fn after_model(&self, input: &Input) -> Findings {
        Ok(Vec::new())
    }

    /// Judges a tool call. It runs only if some policy allows it and none objects.
    fn before_tool(&self, input: &Input) -> Findings {
        Ok(Vec::new())
    }

    /// Judges a tool's result.
    fn after_tool(&self, input: &Input) -> Findings {
        Ok(Vec::new())
    }

    /// Sees each record before it is committed, and may raise alerts, which are committed with it.
    /// It can also be asked about a record that is then not written.
    fn on_event(&self, input: &Input) -> Findings {
        Ok(Vec::new())
    }

    /// Proposes edits at [`Input::seam`], before anything is judged there.
    fn rewrite(&self, input: &Input) -> Result<Vec<Edit>, PolicyError> {
        Ok(Vec::new())
    }

    /// The seams at which the policy is asked at all. Leave out [`Seam::AfterModel`] to let the
    /// model's text stream, rather than wait to be judged.
    fn seams(&self) -> &[Seam] {
        &Seam::ALL
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    Rewrite,
    Judge,
}

/// A [`PolicyError`] that knows which rule failed.
#[derive(Debug, thiserror::Error)]
#[error("{} failed", .0.rule)]
pub(crate) struct RuleFault(pub Box<Finding>);

#[derive(Default)]
pub(crate) struct Answer {
    pub findings: Vec<Finding>,
    pub edits: Vec<Edit>,
}

type AtOnce = dyn Fn(&Input) -> Option<Vec<Finding>> + Send + Sync;

type MayGrant = dyn Fn(&Input) -> bool + Send + Sync;

/// A policy in a chain. Asking it always gives an answer, because its errors and panics become faults.
pub(crate) struct MountedPolicy {
    policy: Arc<dyn Policy>,
    name: String,
    seams: Vec<Seam>,
    rewrites: bool,
    rewrites_only: ToolFilter,
    judges_only: ToolFilter,
    at_once: Option<Box<AtOnce>>,
    /// Returns false if the policy grants this caller no call of this tool, whatever the arguments. `None` if
    /// the policy cannot tell.
    may_grant: Option<Box<MayGrant>>,
    reads_result_json: bool,
    shadow: bool,
}

impl MountedPolicy {
    pub(crate) fn new(policy: Arc<dyn Policy>) -> Self {
        Self {
            name: policy.name().into(),
            seams: policy.seams().into(),
            rewrites: true,
            rewrites_only: None,
            judges_only: None,
            at_once: None,
            may_grant: None,
            reads_result_json: false,
            shadow: false,
            policy,
        }
    }

    /// With `false`, the chain skips the rewriting phase for this policy, which is known to propose no edits.
    pub(crate) fn rewrites(self, rewrites: bool) -> Self {
        Self { rewrites, ..self }
    }

    /// Limits the tools that the policy is asked about in each phase. It is known to say nothing about the
    /// others.
    pub(crate) fn only_for(self, rewrites_only: ToolFilter, judges_only: ToolFilter) -> Self {
        Self { rewrites_only, judges_only, ..self }
    }

    /// Adds a fast path that runs on the caller's thread. The runner is used only if `judge` returns `None`.
    /// No deadline applies to `judge`, so it must bound its own work.
    pub(crate) fn judging_at_once(
        self,
        judge: impl Fn(&Input) -> Option<Vec<Finding>> + Send + Sync + 'static,
    ) -> Self {
        Self { at_once: Some(Box::new(judge)), ..self }
    }

    pub(crate) fn granting_only_if(self, may_grant: impl Fn(&Input) -> bool + Send + Sync + 'static) -> Self {
        Self { may_grant: Some(Box::new(may_grant)), ..self }
    }

    pub(super) fn may_grant(&self, caller: &Input) -> bool {
        !self.shadow && self.may_grant.as_ref().is_none_or(|may_grant| may_grant(caller))
    }

    /// Records whether the policy reads or edits `result.json`.
    pub(crate) fn reading_result_json(self, reads_result_json: bool) -> Self {
        Self { reads_result_json, ..self }
    }

    pub(super) fn needs_result_json(&self) -> bool {
        self.reads_result_json && !self.shadow
    }

    pub(super) fn ask_at_once(&self, phase: Phase, input: &Input) -> Option<Answer> {
        let judge = self.at_once.as_ref().filter(|_| phase == Phase::Judge)?;
        match catch_unwind(AssertUnwindSafe(|| judge(input))) {
            Ok(findings) => Some(self.checked(findings?, input.seam())),
            Err(_) => Some(self.faulted(Finding::fault("it panicked"))),
        }
    }

    pub(super) fn only(&self, phase: Phase) -> &ToolFilter {
        match phase {
            Phase::Rewrite => &self.rewrites_only,
            Phase::Judge => &self.judges_only,
        }
    }

    pub(super) fn is_shadow(&self) -> bool {
        self.shadow
    }

    /// In shadow mode a policy's findings are recorded and have no effect, and it edits nothing.
    pub(crate) fn shadow(self, shadow: bool) -> Self {
        Self { shadow, rewrites: self.rewrites && !shadow, ..self }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn acts(&self, phase: Phase, seam: Seam) -> bool {
        self.seams.contains(&seam) && (phase == Phase::Judge || (self.rewrites && seam != Seam::OnEvent))
    }

    pub(crate) fn ask(&self, phase: Phase, input: &Input) -> Answer {
        let asked = catch_unwind(AssertUnwindSafe(|| {
            match phase {
                Phase::Rewrite => self.edits(input),
                Phase::Judge => self.findings(input),
            }
            .map_err(|error| match error.downcast::<RuleFault>() {
                Ok(fault) => fault.0,
                Err(error) => Box::new(Finding::fault(error)),
            })
        }));
        match asked {
            Ok(Ok(answer)) => answer,
            Ok(Err(fault)) => self.faulted(*fault),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                self.faulted(Finding::fault(format!("it panicked: {text}")))
            }
        }
    }

    pub(crate) fn faulted(&self, fault: Finding) -> Answer {
        Answer { findings: vec![self.sign(fault)], edits: Vec::new() }
    }

    fn sign(&self, finding: Finding) -> Finding {
        Finding { shadow: self.shadow, ..finding.signed(&self.name) }
    }

    fn findings(&self, input: &Input) -> Result<Answer, PolicyError> {
        let seam = input.seam();
        let findings = match seam {
            Seam::BeforeModel => self.policy.before_model(input),
            Seam::AfterModel => self.policy.after_model(input),
            Seam::BeforeTool => self.policy.before_tool(input),
            Seam::AfterTool => self.policy.after_tool(input),
            Seam::OnEvent => self.policy.on_event(input),
        }?;
        Ok(self.checked(findings, seam))
    }

    fn checked(&self, findings: Vec<Finding>, seam: Seam) -> Answer {
        let checked = |mut finding: Finding| {
            if let Some(detail) = finding.claim.flaw(seam) {
                finding.claim = Claim::Fault { detail, overran: false };
            }
            self.sign(finding)
        };
        Answer { findings: findings.into_iter().map(checked).collect(), edits: Vec::new() }
    }

    fn edits(&self, input: &Input) -> Result<Answer, PolicyError> {
        let mut edits = self.policy.rewrite(input)?;
        for edit in &mut edits {
            editable(input.seam(), &edit.path)?;
            edit.sign(&self.name);
        }
        Ok(Answer { findings: Vec::new(), edits })
    }
}
