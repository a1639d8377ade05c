//! The chain's decision on a symbolic input: edits first, and then every rule's findings, combined.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::json;

use super::Prover;
use super::edits::{Edit, Merge, editable_field};
use super::evaluator::{Evaluator, approximation};
use super::outputs::RuleOutput;
use super::situation::{Input, Situation, with_field};
use super::terms::{Approximation, Sort, Term, all, any};
use super::values::{Kind, Member, Symbolic};
use crate::chain::{Claim, Finding, Pause, Phase, charge_mismatch};
use crate::contract::Seam;
use crate::contract::limits::KEY_BYTES;
use crate::policy::outputs::{Output, Produced};

/// The fields of the input that are worked out again from the edited arguments.
const DERIVED_FROM_ARGUMENTS: [&str; 3] = ["facts", "lookups", "provenance"];

pub(super) struct Decision {
    /// What the rules judge.
    input: Symbolic,
    /// False if the edits fail, so that the call is denied before any rule judges it.
    pub is_judged: Term,
    pub is_denied: Term,
    pub edits: Vec<Edit>,
    /// Each pause, with its terms if they are known.
    pub pauses: Vec<(RuleOutput, Option<Pause>)>,
    /// The charges, grouped by rule.
    pub charges: Vec<Vec<RuleOutput>>,
}

fn unexplained(what: &str) -> Rc<Approximation> {
    Rc::new(Approximation { is_choice: false, place: String::new(), what: what.into() })
}

impl Decision {
    /// `is_compared` means that another decision will be made on the same input, perhaps with other edits.
    pub(super) fn of(prover: &Prover, situation: &Situation<'_>, input: &Input, is_compared: bool) -> Self {
        let mut decision = Self {
            input: input.value.clone(),
            is_judged: true.into(),
            is_denied: false.into(),
            edits: Vec::new(),
            pauses: Vec::new(),
            charges: Vec::new(),
        };
        let bundle = &prover.bundle;
        let has_rust = bundle
            .native
            .iter()
            .any(|(name, seams)| seams.contains(&situation.seam) && !bundle.shadow.contains(name));
        decision.rewrite(prover, situation, input, has_rust, is_compared);
        decision.judge(prover, situation, has_rust);
        decision
    }

    fn rewrite(
        &mut self,
        prover: &Prover,
        situation: &Situation<'_>,
        input: &Input,
        has_rust: bool,
        is_compared: bool,
    ) {
        let seam = situation.seam;
        let mut merge = Merge::default();
        let mut evaluator = Evaluator::new(prover, situation.tool_name(), input.value.clone());
        for (output, at) in prover.rules(situation).filter(|(output, _)| output.phase() == Phase::Rewrite) {
            let results = evaluator.output(at);
            merge.faults.push(results.fault);
            let given = results
                .members
                .into_iter()
                .map(|member| RuleOutput { member, approximation: approximation(at.rule.span()) });
            self.edits.extend(
                given.flat_map(|given| given.cases(&["path"])).map(|given| Edit::new(given, *output, seam)),
            );
        }

        let name = editable_field(seam);
        let Some(original) = input.documents.get(name) else { return };
        let Some((shape, _)) = &original.shape else { return };
        let mut is_edited = any(self.edits.iter().map(|edit| edit.given.member.exists()));
        let mut value = Symbolic::from(original.clone());
        if seam != Seam::BeforeTool && prover.bundle.redact.is_some() {
            let is_redacted =
                Term::free(Sort::Bool, "is redacted", Vec::new(), Some(unexplained("what `[redact]` masks")));
            value = Symbolic::either(
                &is_redacted,
                Term::document("redacted", Vec::new(), shape.clone()).into(),
                value,
            );
        }
        let edits: Vec<_> =
            self.edits.iter().map(|edit| (edit, edit.path.get(1..).unwrap_or_default())).collect();
        value = match self.edits.first() {
            // A result appears twice, as text and as JSON, and an edit of one changes the other.
            Some(edit) if seam == Seam::AfterTool => {
                merge.over_approximate(&value, &edits, &is_edited, &true.into(), &edit.given.approximation)
            }
            _ => {
                merge.apply(&value, &edits, Some(&**shape).filter(|_| seam == Seam::BeforeTool), &true.into())
            }
        };
        if has_rust {
            let rewrites = by_rust("edits", &input.value);
            value = Symbolic::either(
                &rewrites,
                Term::document("edited in Rust", vec![value.identity()], shape.clone()).into(),
                value,
            );
            is_edited = is_edited.or(&rewrites);
        }
        self.is_judged = any(merge.faults).not();

        let seen = Term::tag("edits", vec![value.identity(), self.is_judged.clone()]);
        for name in
            DERIVED_FROM_ARGUMENTS.into_iter().filter(|_| seam == Seam::BeforeTool && !is_edited.is_false())
        {
            // If no edit has read the field's original value, the same document can stand for its value after
            // the edits.
            let Some(first) = input.documents.get(name).filter(|first| is_compared || seen.mentions(first))
            else {
                continue;
            };
            let Some((shape, _)) = &first.shape else { continue };
            let second = Term::document(name, vec![value.identity()], shape.clone());
            self.input = with_field(
                &self.input,
                name,
                Symbolic::either(&is_edited, second.into(), first.clone().into()),
            );
        }
        self.input = with_field(&self.input, name, value);
    }

    fn judge(&mut self, prover: &Prover, situation: &Situation<'_>, has_rust: bool) {
        let mut evaluator = Evaluator::new(prover, situation.tool_name(), self.input.clone());
        let mut denials = vec![self.is_judged.not()];
        // By package: when an `allow` is true, and when one is false.
        let mut allows: BTreeMap<_, (Vec<Term>, Vec<Term>)> = BTreeMap::new();
        for (output, at) in prover.rules(situation).filter(|(output, _)| output.phase() == Phase::Judge) {
            let results = evaluator.output(at);
            denials.push(results.fault);
            let approximation = approximation(at.rule.span());
            let given = results
                .members
                .into_iter()
                .map(|member| RuleOutput { member, approximation: approximation.clone() });
            match output {
                Output::Deny => denials.extend(given.map(|given| given.member.exists())),
                Output::Allow => {
                    let package = prover.loaded.program.files.get(at.file).map(|file| &file.package);
                    let (grants, refusals) = allows.entry(package).or_default();
                    for RuleOutput { member, .. } in given {
                        denials.push(member.exists_with(&member.value.is(Kind::Bool).not()));
                        grants.push(member.exists_with(&member.value.truth()));
                        refusals.push(member.exists_with(&member.value.truth().not()));
                    }
                }
                Output::Pause => {
                    for given in given.flat_map(|given| given.cases(&Pause::KEYS)) {
                        let (terms, fault) = read_pause(&given, situation);
                        denials.push(fault);
                        self.pauses.push((given, terms));
                    }
                }
                Output::Charge => {
                    self.charges.push(given.flat_map(|given| given.cases(&["budget"])).collect())
                }
                // What is remembered may be too large, or conflict.
                _ => denials.extend(given.map(|given| may_fault(&given, &true.into()))),
            }
        }
        denials.push(self.over_budget(situation));
        let mut is_granted = vec![(situation.seam != Seam::BeforeTool).into()];
        for (grants, refusals) in allows.into_values() {
            let grants = any(grants);
            denials.push(grants.and(&any(refusals)));
            is_granted.push(grants);
        }
        if has_rust {
            is_granted.push(by_rust("allows", &self.input));
            denials.push(by_rust("denies", &self.input));
            self.add_unknown_pause(by_rust("pauses", &self.input));
        }
        if situation.seam == Seam::BeforeTool && situation.tool.is_some_and(|tool| tool.may_be_refused) {
            let what =
                "whether the gate refuses the call for an agent's profile, a credential or a masked value"
                    .into();
            let approximation = Approximation { is_choice: true, place: String::new(), what };
            denials.push(Term::free(Sort::Bool, "is refused", Vec::new(), Some(approximation.into())));
        }
        self.is_denied = any(denials).or(&any(is_granted).not());
    }

    /// The condition under which the charges are denied even if nothing has been spent from their budgets.
    fn over_budget(&self, situation: &Situation<'_>) -> Term {
        let stand_ins = [("amount", json!(0)), ("key", json!("")), ("limit", json!(0)), ("item", json!(0))];
        let charges = || self.charges.iter().flatten();
        let denies = |given: &RuleOutput| {
            let Some(Produced::Finding(finding)) = given.read(Output::Charge, &stand_ins) else {
                return may_fault(given, &true.into());
            };
            let Claim::Charge { budget: name, key, limit, .. } = &finding.claim else { return false.into() };
            let fits = |budget: &&super::BudgetTerms| {
                charge_mismatch(name, budget.is_by_key, key.is_some(), limit.is_some()).is_none()
                    && (budget.limit.is_some() || limit.is_some())
            };
            let Some(budget) = situation.surroundings.budgets.get(name).filter(fits) else {
                return may_fault(given, &true.into());
            };
            let amount = given.field("amount");
            let own_limit = given.field("limit");
            let key_value = given.field("key");
            let mut is_valid = vec![amount.is(Kind::Number), amount.number().test(">=", &Term::real("0"))];
            is_valid.extend(budget.limit.iter().map(|limit| amount.number().test("<=", &Term::real(limit))));
            is_valid.extend(
                limit.iter().map(|_| {
                    own_limit.is(Kind::Number).and(&amount.number().test("<=", &own_limit.number()))
                }),
            );
            // A character takes up to four bytes.
            let length = key_value.text().to("str.len", Sort::Int);
            let is_short_text = all([
                key_value.is(Kind::String),
                length.test(">", &Term::int(0)),
                length.test("<=", &Term::int(KEY_BYTES / 4)),
            ]);
            let is_whole = key_value.is(Kind::Number).and(&key_value.number().to("is_int", Sort::Bool));
            let has_good_key = any([key.is_none().into(), is_short_text, is_whole]);
            let shares_budget =
                |other: &&RuleOutput| other.field("budget").known_text().is_none_or(|other| other == name);
            let adds_up = budget.is_shared
                || !given.member.loops.is_empty()
                || charges().filter(shares_budget).count() > 1;
            let is_sure = has_good_key.and(&(!adds_up).into());
            given.member.exists_with(&all(is_valid).not()).or(&may_fault(given, &is_sure.not()))
        };
        any(charges().map(denies))
    }

    /// The chain also judges a call as each agent that delegated it, which may add denials and pauses.
    pub(super) fn with_delegators(mut self, input: &Input) -> Self {
        let Some(agent) = input.documents.get("agent") else { return self };
        let pauses = self.pauses.iter().map(|(given, _)| given.member.identity());
        if Term::tag("findings", pauses.chain([self.is_denied.clone()]).collect()).mentions(agent) {
            let is_delegated =
                agent.child(&Term::text("delegators")).to("size", Sort::Int).test(">", &Term::int(0));
            let approximation = unexplained("what the rules say to the agents that delegated the call");
            let finds = |label| {
                is_delegated.and(&Term::free(Sort::Bool, label, Vec::new(), Some(approximation.clone())))
            };
            self.is_denied = self.is_denied.or(&finds("denies a delegator"));
            self.add_unknown_pause(finds("pauses a delegator"));
        }
        self
    }

    fn add_unknown_pause(&mut self, condition: Term) {
        let member = Member::always(Symbolic::UNDEFINED).only_if(&condition);
        self.pauses.push((
            RuleOutput { member, approximation: unexplained("the terms of a pause that no Rego rule gives") },
            None,
        ));
    }

    /// The input of a claim, which has `decision` too.
    pub(super) fn as_claims_see_it(&self) -> Symbolic {
        let mut approvers = Term::int(0);
        let mut pauses = Vec::new();
        for (given, terms) in &self.pauses {
            let people = match terms {
                Some(terms) => Term::int(terms.fewest_approvers() as usize),
                None if let Some(terms) = terms_but_for_names(given) => {
                    Term::int(terms.fewest_approvers() as usize)
                }
                None => Term::free(
                    Sort::Int,
                    "approvers",
                    vec![given.member.identity()],
                    Some(given.approximation.clone()),
                ),
            };
            let fires = given.member.exists();
            approvers = fires.and(&people.test(">", &approvers)).ite(&people, &approvers);
            pauses.push(fires);
        }
        let word = |word: &str| Symbolic::Known(word.into());
        let verdict = Symbolic::either(
            &self.is_denied,
            word("deny"),
            Symbolic::either(&any(pauses), word("pause"), word("allow")),
        );
        let fields = [
            ("verdict".into(), verdict),
            ("approvers".into(), self.is_denied.ite(&Term::int(0), &approvers).into()),
        ];
        with_field(&self.input, "decision", Symbolic::Object(Rc::new(fields.into()), None))
    }
}

fn by_rust(finding: &str, input: &Symbolic) -> Term {
    Term::free(
        Sort::Bool,
        &format!("Rust {finding}"),
        vec![input.identity()],
        Some(unexplained("a policy that is written in Rust")),
    )
}

/// A fault that the solver is free to choose, in the cases where the rule gives this value and `condition`
/// holds.
fn may_fault(given: &RuleOutput, condition: &Term) -> Term {
    let approximation = Approximation {
        is_choice: true,
        place: given.approximation.place.clone(),
        what: "whether the gate accepts this rule's value".into(),
    };
    given.member.exists_with(condition).and(&Term::free(
        Sort::Bool,
        "is misshapen",
        vec![given.member.identity()],
        Some(approximation.into()),
    ))
}

/// A pause's terms if they are known, and when its value is a fault.
fn read_pause(given: &RuleOutput, situation: &Situation<'_>) -> (Option<Pause>, Term) {
    let value = &given.member.value;
    let is_bare = value.known() == Some(&true.into());
    let is_reason = value.is(Kind::String).or(&is_bare.into());
    let (terms, fault) = match &given.read(Output::Pause, &[("reason", json!(""))]) {
        Some(Produced::Finding(finding)) if finding.claim.flaw(situation.seam).is_some() => {
            return (None, given.member.exists());
        }
        Some(Produced::Finding(finding)) if let Claim::Pause(terms) = &finding.claim => (
            terms.clone(),
            given.member.exists_with(&is_reason.or(&given.field("reason").is(Kind::String)).not()),
        ),
        _ if value.is(Kind::Object).is_false() => (Pause::new(""), may_fault(given, &is_reason.not())),
        _ => return (None, may_fault(given, &true.into())),
    };
    (Some(terms.or_roles(&situation.surroundings.approver_roles)), fault)
}

/// The terms of a pause in which only the people's names depend on the input. Its quorum is then known.
fn terms_but_for_names(given: &RuleOutput) -> Option<Pause> {
    match given
        .read(Output::Pause, &[("reason", json!("")), ("approvers", json!([])), ("exclude", json!([]))])?
    {
        Produced::Finding(Finding { claim: Claim::Pause(terms), .. }) => Some(terms),
        _ => None,
    }
}
