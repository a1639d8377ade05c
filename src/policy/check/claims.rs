//! Claims are checked like the rules of `before_tool`, but add no guard to any rule.

use serde_json::json;

use super::notes::NoteSummary;
use super::types::{Field, Origin};
use super::walk::Walk;
use super::{Context, Gathered, States, inputs, schema};
use crate::chain::ByTool;
use crate::contract::text::did_you_mean;
use crate::contract::{Seam, Verdict};
use crate::policy::Diagnostic;
use crate::policy::claims::{NEVER, is_file_of_claims, is_of_claims};
use crate::policy::program::Path;
use crate::policy::syntax::{head, rule_name};

pub(super) fn check(context: &Context<'_>, gathered: &mut Gathered, state: &States) {
    let root = ["seamgate".into(), "prove".into()];
    let mut claims = Vec::<&Path>::new();
    for (path, rules) in context.program.under(&root).filter(|(path, _)| is_of_claims(path)) {
        let Some((at, file)) = rules.first().and_then(|at| Some((at, context.program.files.get(at.file)?)))
        else {
            continue;
        };
        let name = rule_name(&at.rule);
        let span = head(&at.rule).span();
        if gathered.reached.contains(path) {
            let message = format!(
                "a policy reads `{name}`, but claims are not loaded for decisions; move it to a library"
            );
            gathered.problems.insert(Diagnostic::at(span, message));
        } else if name == NEVER {
            claims.push(path);
        } else if !(gathered.used.contains(path)
            || gathered.used_by_tests.contains(path)
            || file.is_for_tests(&at.rule))
        {
            let hint = did_you_mean(name, [NEVER]);
            let problem = Diagnostic::at(span, format!("nothing reads `{name}`, so it is not proved{hint}"));
            gathered.problems.insert(if hint.is_empty() { problem.into_warning() } else { problem });
        }
    }
    if claims.is_empty() {
        return;
    }

    let decision = json!({
        "type": "object",
        "required": ["verdict", "approvers"],
        "properties": {"verdict": {"enum": [Verdict::Allow, Verdict::Pause, Verdict::Deny]}, "approvers": {"type": "integer"}},
    });
    let decision = Field::required(schema::type_of(&decision, Origin::Ours));
    let claims: ByTool<_> =
        claims.into_iter().map(|path| (path, context.holds_for.get(path).cloned().flatten())).collect();
    let mut summary = NoteSummary::default();
    for (tool, mut input) in inputs(context.bundle, Seam::BeforeTool, state) {
        input.fields.insert("decision".into(), decision.clone());
        let mut walk = Walk::new(context, gathered, input, Some(tool));
        claims.get(tool).for_each(|path| walk.start_at(path));
        summary.add(tool, &walk.frame.notes);
    }
    // A claim has no guards. Where a guard would deny a call, the claim silently ignores that call, so the
    // warning is reworded.
    let mut problems = std::collections::BTreeSet::new();
    summary.conclude(&mut problems);
    for mut problem in problems {
        if problem.is_warning() {
            let is_in_claim = is_file_of_claims(context.program, &problem.file);
            if !is_in_claim || !problem.message.contains("policy error") {
                continue;
            }
            problem.message =
                "this may be undefined, and the claim says nothing of such a call; test it first, or give it a default".into();
        }
        gathered.problems.insert(problem);
    }
}
