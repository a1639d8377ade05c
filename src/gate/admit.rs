//! The `before_tool` seam: parses a call, prepares the `Admit` command, and issues a permit once it has
//! committed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::catalog::{Declared, parse_arguments};
use super::json_path::put;
use super::judge::{Evaluation, Subject};
use super::lookups::Lookups;
use super::permit::{Granted, Leases};
use super::{
    Admission, CallRequest, CallResult, Gate, HostId, Hosting, Permit, budgets, provenance, write_back,
};
use crate::chain::{Finding, combine};
use crate::contract::text::clipped;
use crate::contract::{Effect, Error, Result, Seam, json};
use crate::ledger::{Binding, CallBody, StoredBody, Using};
use crate::machine::{Actor, Admit, Admitted, Judged, Preview, Refuse, ToolTerms};

/// How much of the arguments of a malformed call is logged.
const MALFORMED_CHARS_KEPT: usize = 4096;

/// A well-formed call of a declared tool.
pub(super) struct Parsed {
    pub tool: Arc<Declared>,
    pub args: Value,
    /// Set only for an observed call that was malformed. It is the reason to deny that call.
    pub refusal: Option<Finding>,
}

pub(super) enum Decided {
    /// The leases are `None` for a hosted call, because a host holds none.
    Granted(Box<Granted>, Option<Leases>),
    InFlight(CallResult),
    Answered(CallResult),
}

impl Gate {
    /// Decides whether a call may run.
    pub fn admit(&self, request: CallRequest) -> Admission {
        let tool = request.call.name.clone();
        match self.admit_or_deny(request) {
            Decided::Granted(granted, Some(leases)) => Permit::issue(*granted, leases),
            Decided::Granted(_, None) => Admission::Answered(CallResult::unrecorded(
                &tool,
                &Error::failed("a hosted call gets no permit"),
            )),
            Decided::InFlight(result) => Admission::InFlight(result),
            Decided::Answered(result) => Admission::Answered(result),
        }
    }

    /// Does what [`admit`](Self::admit) does, without blocking a Tokio runtime.
    ///
    /// If the future is dropped, the call may be admitted all the same. Nobody then holds its ticket,
    /// so its outcome becomes unknown.
    pub async fn admit_async(&self, request: CallRequest) -> Admission {
        let tool = request.call.name.clone();
        let admitted = self.blocking(|gate| gate.admit(request)).await;
        admitted.unwrap_or_else(|error| Admission::Answered(CallResult::unrecorded(&tool, &error)))
    }

    pub(super) fn admit_or_deny(&self, request: CallRequest) -> Decided {
        let gate = self.with_frozen_rules();
        let actor = self.actor(&request.scope);
        let tool = request.call.name.clone();
        if let Err(error) = actor.require_own_tenant() {
            let refusal = vec![Finding::refusal("tenant", error.to_string())];
            let decision = combine(Seam::BeforeTool, &tool, refusal, &Default::default());
            return Decided::Answered(CallResult {
                decisions: vec![decision.clone()],
                ..CallResult::denied(&decision)
            });
        }
        let admitted = match gate.parse(&request) {
            Ok(parsed) => gate.admit_parsed(request, actor, &parsed),
            Err(refusal) => gate.refuse(request, &actor, &refusal).map(Decided::Answered),
        };
        admitted.unwrap_or_else(|error| Decided::Answered(CallResult::unrecorded(&tool, &error)))
    }

    pub(super) fn admit_parsed(
        &self,
        mut request: CallRequest,
        actor: Arc<Actor>,
        parsed: &Parsed,
    ) -> Result<Decided> {
        let digest = self.request_digest(&actor, &parsed.tool, &parsed.args);
        self.apply_retry_id(&mut request, &actor, &digest);
        let is_new = request.id.is_empty();
        let request = request.identified()?;
        let leases = request.scope.hosting.is_none().then(|| self.take_leases(&parsed.tool)).transpose()?;

        let mut prepared = None;
        let ((admitted, lapsed), trace) = self.decide(&actor, |evaluation| {
            let (admit, body) = prepare(evaluation, &request, is_new, parsed, &digest, leases.as_ref())?;
            prepared = Some((Arc::clone(&admit.judged.input), body));
            Ok(admit)
        })?;
        self.expire_lapsed_calls(lapsed);

        Ok(match (admitted, prepared) {
            (Admitted::Run(call), Some((input, mut body))) => {
                if let Some(stored) =
                    Some(&call).filter(|call| call.attempt.number > 1).and_then(|call| call.body())
                {
                    body.earlier_sessions.clone_from(&stored.earlier_sessions);
                    body.edited = stored.edited;
                }
                // Only an observed call, which does not run, gets this far without a grant.
                let grant = self
                    .settings()
                    .privileges
                    .grant(&request.scope.principal, &call.tool)
                    .unwrap_or_default();
                Decided::Granted(
                    Box::new(Granted { request, actor, call, input, body, grant, trace }),
                    leases,
                )
            }
            (Admitted::Repeat(call), _) => {
                Decided::Answered(self.release_stored(&request, &actor, &digest, &call)?.after(trace))
            }
            (Admitted::InFlight(call) | Admitted::Run(call), _) => {
                Decided::InFlight(CallResult::in_flight(&call).after(trace))
            }
            (Admitted::Answered(result), _) => Decided::Answered(result.after(trace)),
        })
    }

    pub(super) fn parse(&self, request: &CallRequest) -> Result<Parsed, Box<Finding>> {
        if request.call.incomplete {
            let reason = "the call was cut off before it was complete; send it again, shorter if need be";
            return Err(Box::new(Finding::refusal("incomplete", reason)));
        }
        let tool = self.rules().catalog.find(&request.call.name)?;
        let args = tool.parse(&request.call.arguments)?;
        Ok(Parsed { tool, args, refusal: None })
    }

    /// A digest of the principal, the tool and the original arguments.
    fn request_digest(&self, actor: &Actor, tool: &Declared, args: &Value) -> String {
        self.pseudonyms().keyed("call", &[&actor.principal, &tool.spec.name, &tool.effective(args)])
    }

    /// Assigns the request's call id now, for a caller that will admit the request more than once.
    pub(crate) fn identify(&self, mut request: CallRequest) -> Result<CallRequest> {
        // The arguments are not validated, so that a retry finds its call even if the tool has changed since.
        let has_retry_id = request.retry_id.is_some() && !request.call.incomplete;
        if has_retry_id && let Ok(args) = parse_arguments(&request.call.arguments) {
            let actor = self.actor(&request.scope);
            let tool = self.find_or_unknown(&request.call.name);
            self.apply_retry_id(&mut request, &actor, &self.request_digest(&actor, &tool, &args));
        }
        request.identified()
    }

    fn apply_retry_id(&self, request: &mut CallRequest, actor: &Actor, digest: &str) {
        if let Some(name) = request.retry_id.take() {
            request.id = format!("call_{}", self.caller_name(actor, &format!("{name}/{digest}")));
        }
    }

    /// The key under which a caller-chosen name is stored. It is scoped to the principal and the session.
    pub(super) fn caller_name(&self, actor: &Actor, name: &str) -> String {
        actor.request_key(self.pseudonyms(), Seam::BeforeTool, name)
    }

    /// The key by which a retry of a call finds its request for approval.
    fn approval_key(&self, actor: &Actor, digest: &str, folder: Option<&str>) -> String {
        // The same command does something else in another folder.
        let in_folder = folder.map(|folder| format!("{digest}/{folder}"));
        actor.request_key(self.pseudonyms(), Seam::BeforeTool, in_folder.as_deref().unwrap_or(digest))
    }

    /// The key by which a retry finds the call whose result waits for approval. It leaves out the working
    /// folder, because the call itself may have changed that folder.
    pub(super) fn paused_result_key(&self, actor: &Actor, digest: &str) -> String {
        actor.request_key(self.pseudonyms(), Seam::AfterTool, digest)
    }

    /// A call's working folder with its links resolved, unless it is the workspace's root.
    fn working_folder(&self, folder: Option<&Path>) -> Option<String> {
        let site = self.settings().workspace.site(Some(folder?));
        let folder = site.folder.canonicalize().unwrap_or(site.folder);
        (folder != site.root).then(|| folder.to_string_lossy().into())
    }

    /// Takes the attempt's leases. This happens before the command is sent, so that no attempt is ever stored
    /// without them.
    fn take_leases(&self, tool: &Declared) -> Result<Leases> {
        let needs_settler = tool.spec.key.is_empty() && tool.spec.effect != Effect::Read;
        let settler = needs_settler.then(|| self.store().attempt_lease()).transpose()?;
        Ok(Leases { runner: Arc::new(self.store().attempt_lease()?), settler })
    }

    /// Records a call that is too malformed for any policy to be asked.
    fn refuse(&self, request: CallRequest, actor: &Arc<Actor>, refusal: &Finding) -> Result<CallResult> {
        let is_new = request.id.is_empty() && request.retry_id.is_none();
        let request = self.identify(request)?;
        let rules = self.rules();
        let name = &request.call.name;
        // No rewriting policy has seen the arguments, so they are logged only if no policy could have masked
        // them.
        let text = (!rules.chain.rewrites(Seam::BeforeTool))
            .then(|| clipped(&request.call.arguments, MALFORMED_CHARS_KEPT));
        let (result, trace) = self.decide(actor, |evaluation| {
            let fields = json!({"tool": {"name": clipped(name, 128)}, "args": text});
            let judged = evaluation.judge(Subject::refused(Seam::BeforeTool, fields, refusal.clone()))?;
            let tool = rules.catalog.find(name).ok().map(|_| name.clone());
            Ok(Refuse { request: request.identity(is_new), tool, judged })
        })?;
        Ok(result.after(trace))
    }
}

pub(super) fn preview_call(
    evaluation: &mut Evaluation<'_>,
    request: &CallRequest,
    parsed: &Parsed,
) -> Result<Preview> {
    let subject = rewrite_call(evaluation, request, parsed)?;
    let (judged, tool) = judge_call(evaluation, parsed, subject)?;
    Ok(Preview { price: budgets::for_call(evaluation, &tool.name, &judged.findings), tool, judged })
}

/// All the work of admitting a call that needs no lock: facts, rewriting, policies, digests and the body.
fn prepare(
    evaluation: &mut Evaluation<'_>,
    request: &CallRequest,
    is_new: bool,
    parsed: &Parsed,
    digest: &str,
    leases: Option<&Leases>,
) -> Result<(Admit, CallBody<()>)> {
    let gate = evaluation.gate;
    let actor = evaluation.actor;
    let declared = &parsed.tool;
    let scope = &actor.scope;
    let pseudonyms = gate.pseudonyms();
    let subject = rewrite_call(evaluation, request, parsed)?;
    let learned = provenance::of_arguments(evaluation, &declared.spec, &request.id, subject.get("/args"))?;
    let (judged, tool) = judge_call(evaluation, parsed, subject)?;

    let args = judged.input.args();
    let folder = gate.working_folder(request.folder.as_deref());
    let body = CallBody {
        principal: Arc::clone(&scope.principal),
        session: scope.session.clone(),
        earlier_sessions: BTreeMap::new(),
        folder: request.folder.clone(),
        args: (),
        edited: evaluation.edit.as_ref().is_some_and(|edit| *edit != parsed.args),
        text: None,
        is_error: false,
    };
    let admit = Admit {
        request: request.identity(is_new),
        digest: digest.into(),
        key: declared
            .key_of(args)
            .map(|key| pseudonyms.keyed("key", &[&scope.principal.tenant, &tool.name, &key])),
        bound: Binding {
            request: gate.approval_key(actor, digest, folder.as_deref()),
            place: request.place(),
            definition: declared.definition.clone(),
            value: pseudonyms.keyed("args", &[&declared.effective(args)]),
            call: None,
            restored: false,
        },
        paused_result_key: gate.paused_result_key(actor, digest),
        folder,
        edit: evaluation.edit.clone(),
        price: budgets::for_call(evaluation, &tool.name, &judged.findings),
        learned,
        body: StoredBody::of(&body.with_args(args)),
        runner: leases.map(|leases| leases.runner.name().into()),
        settler: leases.and_then(|leases| Some(leases.settler.as_ref()?.name().into())),
        label: match &scope.hosting {
            Some(Hosting { id: HostId::Label(label), .. }) => Some(gate.caller_name(actor, label)),
            Some(Hosting { id: HostId::Arguments, .. }) => {
                Some(gate.caller_name(actor, &label_of(&tool.name, args)))
            }
            _ => None,
        },
        is_observed: request.observed,
        tool,
        judged,
    };
    Ok((admit, body))
}

/// Gathers the facts and the look-ups for the arguments, or for an approver's edit of them, and applies the
/// policies' edits. The facts and the look-ups that are judged are those of the arguments that would run.
pub(super) fn rewrite_call(
    evaluation: &mut Evaluation<'_>,
    request: &CallRequest,
    parsed: &Parsed,
) -> Result<Subject> {
    let gate = evaluation.gate;
    let edit = evaluation.edit.clone();
    let args = edit.as_ref().unwrap_or(&parsed.args);
    let lookups = Lookups { tool: &parsed.tool, request };
    // If the look-ups fail, the fields come with the reasons to deny the call.
    let describe = |evaluation: &mut Evaluation<'_>, args: &Value| -> Result<(Value, Vec<Finding>)> {
        let mut fields = parsed.tool.describe(args, &gate.settings().workspace, request.folder.as_deref());
        let looked_up = lookups.results_for(evaluation, args)?;
        let refusals = looked_up.map(|results| put(&mut fields, &["lookups"], results.into())).err();
        Ok((fields, refusals.unwrap_or_default()))
    };
    let mut subject = match describe(evaluation, args)? {
        (fields, refusals) if refusals.is_empty() => evaluation.rewrite(Seam::BeforeTool, fields)?,
        (fields, refusals) => evaluation.refuse_unrewritten(Seam::BeforeTool, fields, refusals),
    };
    let rewritten = subject.get("/args");
    if !subject.refusals.is_empty() {
        put(&mut subject.fields, &["facts"], Value::Null);
    } else if edit.is_some() || (!subject.edits.is_empty() && rewritten != args) {
        let rewritten = rewritten.clone();
        subject.refusals.extend(parsed.tool.validate(&rewritten).err().map(|refusal| *refusal));
        if &rewritten != args && subject.refusals.is_empty() {
            (subject.fields, subject.refusals) = describe(evaluation, &rewritten)?;
        } else if &rewritten != args {
            put(&mut subject.fields, &["facts"], Value::Null);
        }
    }
    if let Some(refusal) = &parsed.refusal {
        subject.refusals = vec![refusal.clone()];
    }
    Ok(subject)
}

/// Returns the policies' findings on a call, together with those of the gate's own refusals that need no
/// ledger rows.
pub(super) fn judge_call(
    evaluation: &mut Evaluation<'_>,
    parsed: &Parsed,
    subject: Subject,
) -> Result<(Judged, ToolTerms)> {
    let settings = evaluation.gate.settings();
    let scope = &evaluation.actor.scope;
    let spec = &parsed.tool.spec;
    let write_back = write_back::refusal(evaluation, spec, subject.get("/args"))?;
    let mut judged = evaluation.judge(subject)?;
    let mut of_profile = settings.profile_refusals(scope, Using::Tool(&spec.name), evaluation.now);
    // The findings already include these refusals if they stopped the look-ups from running.
    of_profile.retain(|refusal| !judged.findings.contains(refusal));
    judged.findings.extend(of_profile);
    judged.findings.extend(write_back);
    if scope.is_planning && spec.effect != Effect::Read {
        let reason = "only reading is allowed in plan mode; answer with your plan, for the user to accept";
        judged.findings.push(Finding::refusal("plan_mode", reason));
    }
    let grant = settings.privileges.grant(&scope.principal, &spec.name);
    let credential =
        grant.map_err(|refusal| judged.findings.push(*refusal)).ok().and_then(|grant| grant.name());
    Ok((judged, evaluation.gate.terms(&parsed.tool, credential)))
}

impl Gate {
    pub(super) fn terms(&self, tool: &Declared, credential: Option<String>) -> ToolTerms {
        let lookups = tool.spec.lookups.values().map(|lookup| self.find_or_unknown(&lookup.tool).terms());
        ToolTerms { credential, lookups: lookups.collect(), ..tool.terms() }
    }
}

impl Declared {
    /// The tool's own terms, without those of the tools that its look-ups run.
    pub(super) fn terms(&self) -> ToolTerms {
        let spec = &self.spec;
        ToolTerms {
            name: spec.name.clone(),
            effect: spec.effect,
            key: spec.key.clone(),
            is_pinned: spec.is_pinned(),
            credential: None,
            evidence: crate::machine::evidence::EvidenceTerms::of(spec),
            lookups: Vec::new(),
        }
    }
}

/// The label under which a call with [`HostId::Arguments`] is stored.
pub(super) fn label_of(tool: &str, args: &Value) -> String {
    format!("{tool}/{}", json::canonical(args))
}
