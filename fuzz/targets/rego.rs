//! With the rule index and without it, a policy loads alike and gives the same findings, faults included.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Index;
use crate::chain::{Answer, Chain, Claim, Finding, Input, MountedPolicy, Phase, Runner};
use crate::contract::Seam;
use crate::contract::json::parse;
use crate::contract::stack::on_stack_for;
use crate::fuzzing::{Target, in_repository, literals};
use crate::policy::program::Program;
use crate::policy::{Bundle, Semantics, Source, ToolShape, compile_with};

const PROPERTIES: &str = "src/policy/index/properties.rs";

pub(crate) const TARGETS: &[Target] =
    &[Target { name: "rego", check, seeds, sources: &[PROPERTIES, "src/policy/builtins"] }];

const TIME_LIMIT: Duration = Duration::from_millis(100);
const ARGS: &str =
    r#"{"amount":100.5,"tip":5,"force":true,"region":"eu","to":["a","b"],"items":[{"price":9},{}]}"#;
const LIBRARY: &str = "package lib
total(order) := order.amount + order.tip
is_payment if input.tool.name == \"pay\"";
const RULES: &str = r#"import data.lib
limit := 100
default size := "small"
size := "large" if input.args.amount > limit
prices := [item.price | some item in input.args.items]
tipped(base) := base + input.args.tip if is_number(input.args.tip)
else := base
allow if { lib.is_payment; size == "small" }
pause contains "wait" if tipped(sum(prices)) > 5
charge contains {"budget": "refunds", "amount": input.args.amount}"#;

/// Asks on the caller's thread.
struct Inline;

impl Runner for Inline {
    fn ask(&self, policies: Vec<Arc<MountedPolicy>>, phase: Phase, input: &Arc<Input>) -> Vec<Answer> {
        policies.iter().map(|policy| policy.ask(phase, input)).collect()
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let literals = literals(PROPERTIES).into_iter().map(|literal| String::from_utf8(literal).unwrap());
    let statements = literals.filter(|literal| literal.contains("input") && !literal.contains('\n'));
    let rules = statements.map(|statement| format!("deny contains \"no\" if {{ {statement} }}"));
    let written = rules.chain([RULES.into()]).map(|rules| format!("package seamgate.before_tool.p\n{rules}"));
    let shipped =
        ["examples/refunds.rego", "policies/back-office/payments.rego", "policies/controls/roles/roles.rego"];
    let shipped = shipped.map(|path| fs::read_to_string(in_repository(path)).unwrap());
    written.chain(shipped).map(|policy| format!("{ARGS}\n{policy}").into_bytes()).collect()
}

/// `pay` has a schema, and `loose` has none.
fn bundle(policy: &str) -> Bundle {
    let pay = json!({"type": "object", "required": ["amount"], "properties": {
        "amount": {"type": "number"}, "tip": {"type": ["number", "null"]}, "force": {"type": "boolean"},
        "region": {"type": "string"}, "to": {"type": "array", "items": {"type": "string"}},
        "items": {"type": "array", "items": {"type": "object", "properties": {"price": {"type": "number"}}}},
    }});
    let pay = ToolShape { parameters: Some(pay), ..ToolShape::default() };
    Bundle {
        sources: vec![Source::new("lib.rego", LIBRARY), Source::new("p.rego", policy)],
        data: json!({"limits": {"EUR": 90}, "blocked": ["loose"]}).into(),
        tools: [("pay".into(), pay), ("loose".into(), ToolShape::default())].into(),
        budgets: vec!["refunds".into()],
        roles: ["staff".into()].into(),
        attrs: ["department".into()].into(),
        semantics: Semantics::LATEST,
        ..Bundle::default()
    }
}

/// The index of a bundle with many files, which also gives each package only the files that it needs.
fn narrowing(program: &Program, bundle: &Bundle, data: &regorus::Value) -> Index {
    Index { has_many_files: true, ..Index::of(program, bundle, data) }
}

/// `None` if the interpreter reached one of its limits, which the index does not share.
fn findings(chain: &Chain, tool: &str, args: &Value) -> Option<Vec<Finding>> {
    let document = json!({
        "tool": {"name": tool}, "args": args, "now": "2027-01-01T00:00:00Z",
        "principal": {"id": "a", "roles": ["staff"], "attrs": {"department": {"level": 3}}},
        "session": {"tools": {"pay": 1}, "state": {"seen": {"eu": {"n": 1}}}},
    });
    let mut findings = chain.judge(&Inline, &Arc::new(Input::new(Seam::BeforeTool, document)));
    findings.sort_by(|one, other| one.rule.cmp(&other.rule));
    let is_at_limit = |finding: &Finding| match &finding.claim {
        Claim::Fault { overran, detail } => *overran || detail.contains("nesting exceeds"),
        _ => false,
    };
    (!findings.iter().any(is_at_limit)).then_some(findings)
}

/// The first line is a call's arguments, and the rest is the policy.
fn check(input: &[u8]) {
    let Some((args, policy)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) else {
        return;
    };
    let args = parse(args).ok().filter(Value::is_object).unwrap_or_else(|| json!({}));
    on_stack_for(0, || compare(&bundle(policy), &args)).unwrap();
}

fn compare(bundle: &Bundle, args: &Value) {
    let indexed = compile_with(bundle, TIME_LIMIT, narrowing);
    let plain = compile_with(bundle, TIME_LIMIT, |_, _, _| Index::default());
    let (indexed, plain) = match (indexed, plain) {
        (Ok(indexed), Ok(plain)) => (indexed, plain),
        (indexed, plain) => {
            let problems = indexed.err();
            assert!(problems.iter().flatten().all(|problem| !problem.to_string().is_empty()));
            assert!(problems.iter().flatten().any(|problem| !problem.is_warning()));
            return assert_eq!(problems, plain.err());
        }
    };
    assert_eq!(indexed.warnings, plain.warnings);
    let chains = [indexed.policies, plain.policies].map(Chain::new);
    for tool in ["pay", "loose"] {
        let [Some(indexed), Some(plain)] = chains.each_ref().map(|chain| findings(chain, tool, args)) else {
            return;
        };
        assert_eq!(indexed, plain, "{tool}");
    }
}
