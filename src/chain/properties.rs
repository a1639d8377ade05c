//! The guarantees of the chain, for any mix of policies.

use std::collections::BTreeSet;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::contract::{Seam, Verdict};

#[derive(Debug, Clone)]
enum Behaviour {
    Finds(Finding),
    DeniesOver(i64),
    Edits(Edit),
    Errs,
    Panics,
    ErrsWhileRewriting,
}

#[derive(Debug, Clone)]
struct Generated(String, Behaviour);

impl Generated {
    fn answer(&self, input: &Input) -> Findings {
        match &self.1 {
            Behaviour::Finds(finding) => Ok(vec![finding.clone()]),
            Behaviour::DeniesOver(max) if input.args()["amount"].as_i64() > Some(*max) => {
                Ok(vec![Finding::deny("too much")])
            }
            Behaviour::Errs => Err("broken".into()),
            // Unwinds without the panic hook's noise.
            Behaviour::Panics => std::panic::resume_unwind(Box::new("broken")),
            _ => Ok(Vec::new()),
        }
    }
}

impl Policy for Generated {
    fn name(&self) -> &str {
        &self.0
    }

    fn before_tool(&self, input: &Input) -> Findings {
        self.answer(input)
    }

    fn rewrite(&self, _: &Input) -> Result<Vec<Edit>, PolicyError> {
        match &self.1 {
            Behaviour::Edits(edit) => Ok(vec![edit.clone()]),
            Behaviour::ErrsWhileRewriting => Err("broken".into()),
            _ => Ok(Vec::new()),
        }
    }
}

fn edit() -> impl Strategy<Value = Edit> {
    let path = prop::sample::select(vec![
        "args.amount",
        "args.note",
        "args.to",
        "args.to.0",
        "args.to.*",
        "args.new",
    ]);
    (path, 0..5, 0..4, "[a-d]{1,2}").prop_map(|(path, change, size, text)| match change {
        0 => Edit::mask(path),
        1 => Edit::mask_text(path, text),
        2 => Edit::remove(path),
        3 => Edit::cap(path, size * size * size * 10 + size),
        _ => Edit::set(path, size),
    })
}

fn restriction() -> impl Strategy<Value = Behaviour> {
    prop_oneof![
        1 => "[a-c]".prop_map(|reason| Behaviour::Finds(Finding::deny(reason))),
        4 => "[a-c]".prop_map(|reason| Behaviour::Finds(Finding::pause(reason))),
        2 => (0..400_i64).prop_map(Behaviour::DeniesOver),
    ]
}

fn fault() -> impl Strategy<Value = Behaviour> {
    prop::sample::select(vec![
        Behaviour::Errs,
        Behaviour::Panics,
        Behaviour::ErrsWhileRewriting,
        Behaviour::Finds(Finding::alert("not at this seam")),
        Behaviour::Finds(Finding::pause(Pause::new("nobody").quorum(0))),
        Behaviour::Edits(Edit::set("principal.roles", json!(["admin"]))),
    ])
}

fn policies() -> impl Strategy<Value = Vec<Generated>> {
    let behaviour = prop_oneof![
        6 => Just(Behaviour::Finds(Finding::allow())),
        4 => restriction(),
        8 => edit().prop_map(Behaviour::Edits),
        1 => fault(),
    ];
    prop::collection::vec(behaviour, 0..8).prop_map(|all| {
        all.into_iter().enumerate().map(|(n, behaviour)| Generated(format!("p{n}"), behaviour)).collect()
    })
}

fn decide(policies: &[Generated]) -> (Decision, Value) {
    let chain = Chain::new(policies.iter().map(|policy| MountedPolicy::new(Arc::new(policy.clone()))));
    let document = json!({"args": {"amount": 200, "note": "abcdabcd", "to": ["ab", "cd"]}});
    let mut input = Arc::new(Input::new(Seam::BeforeTool, document));
    let findings = match chain.rewrite(&Inline, &input, input.json()) {
        Rewritten::Failed(faults) => faults,
        Rewritten::Unchanged => chain.judge(&Inline, &input),
        Rewritten::Changed { document, .. } => {
            input = Arc::new(Input::new(Seam::BeforeTool, document));
            chain.judge(&Inline, &input)
        }
    };
    (combine(Seam::BeforeTool, "pay", findings, &BTreeSet::new()), input.args().clone())
}

fn with(mut policies: Vec<Generated>, behaviour: Behaviour, place: prop::sample::Index) -> Vec<Generated> {
    policies.insert(place.index(policies.len() + 1), Generated("added".into(), behaviour));
    policies
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_gives_the_same_verdict_message_and_value(
        (policies, shuffled) in policies().prop_flat_map(|all| (Just(all.clone()), Just(all).prop_shuffle()))
    ) {
        prop_assert_eq!(decide(&policies), decide(&shuffled));
    }

    #[test]
    fn adding_a_restriction_never_loosens(policies in policies(), added in restriction(), place: prop::sample::Index) {
        let before = decide(&policies).0.verdict;
        prop_assert!(decide(&with(policies, added, place)).0.verdict >= before);
    }

    #[test]
    fn a_fault_never_allows(policies in policies(), added in fault(), place: prop::sample::Index) {
        let decision = decide(&with(policies, added, place)).0;
        prop_assert_eq!(decision.verdict, Verdict::Deny);
        prop_assert!(decision.denial().contains("policy error in "));
    }
}

#[test]
fn a_pause_never_makes_an_ungranted_call_approvable() {
    let pause = Finding::pause("ask").signed("p");
    for approved in [BTreeSet::new(), pause.pause_key().into_iter().collect()] {
        let decision = combine(Seam::BeforeTool, "pay", vec![pause.clone()], &approved);
        assert_eq!(decision.denial(), "DENIED by policy: no policy allows pay");
    }
}
