//! With the index and without it, a bundle loads alike and finds the same, faults included.

use std::cell::Cell;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::{Evaluation, Index, convert};
use crate::chain::{Chain, Claim, Inline, Input};
use crate::contract::Seam;
use crate::contract::stack::on_deep_stack;
use crate::policy::guards::Guards;
use crate::policy::program::Program;
use crate::policy::tests::{LIMIT, bundle};
use crate::policy::{Bundle, Source, compile_with};

const PRELUDE: &str = r#"import input.args as given
import data.lib
writers := {"pay", "loose"}
bounds := {"pay": 100, "text": "m"}
limit := 100
tools_of := {"staff": {"pay", "mail"}}
default has_a := false
has_a if { some to in input.args.to; to == "a" }
is_mail if input.tool.name == "mail"
is_big_payment if { lib.is_payment; input.args.amount > limit }
is_either if input.tool.name == "pay"
is_either if input.tool.name == "mail"
prices := [item.price | some item in input.args.items]
tipped(base) := base + input.args.tip if is_number(input.args.tip)
else := base
kind_of("eu") := "near"
kind_of(region) := "far" if region != "eu"
price_set contains item.price if some item in input.args.items
limit_of(key) := data.limits[upper(key)] if key != "b"
else := 7
addressed contains to if some to in input.args.to
addressed contains input.args.region
size := "large" if input.args.amount > 100
default size := "small"
remember contains {"collection": "seen", "key": "eu", "value": {"n": 1}} if input.tool.name == "mail"
is_broken if { input.tool.name == "loose"; 1 / input.args.amount > 0 }
"#;

const OTHER_FILES: [(&str, &str); 3] = [
    (
        "more.rego",
        "package seamgate.before_tool.p\nis_forced if data.far.forced\ndefault is_far := false\nis_far if input.args.region == \"jp\"",
    ),
    (
        "far.rego",
        "package far\nforced if input.args.force\nsizes.tip := input.args.tip\nsizes.to := count(input.args.to)",
    ),
    ("again.rego", "package lib\nshare := 100 / input.args.tip"),
];

const STATEMENTS: &[&str] = &[
    r#"input.tool.name == "pay""#,
    r#""loose" == input.tool.name"#,
    r#"input.tool.name != "mail""#,
    r#"input.tool.name in {"pay", "loose"}"#,
    r#"not input.tool.name in ["pay"]"#,
    r#"input["tool"]["name"] in writers"#,
    "input.tool.name in data.blocked",
    r#"startswith(input.tool.name, "p")"#,
    "is_mail",
    "not is_mail",
    "is_big_payment",
    "is_either",
    "is_broken",
    "not is_either",
    "not has_a",
    "has_a",
    r#"some to in input.args.to; startswith(to, "a"); m := upper(to); m == "A""#,
    "some to in input.args.to; lower(input.args.region) == \"eu\"",
    "some item in input.args.items; item.price > 5",
    "some role in input.principal.roles; input.tool.name in tools_of[role]",
    "b := input.args.amount; a := input.args.region; b > 100; lower(a) == \"eu\"",
    "f := input.args.force; not f",
    r#"f := sprintf("%v in %s", [input.args.amount, input.args.region]); count(f) > 8"#,
    "input.args.amount + input.args.tip > 105",
    "input.args.amount - 0.5 == 100",
    "is_number(input.args.amount)",
    "count(input.args.to) > 1",
    r#"regex.match(`^[eu]`, input.args.region)"#,
    r#"glob.match("*s", ["/"], input.args.region)"#,
    r#"input.args.to[0] == "a""#,
    "is_forced",
    "not is_far",
    "data.far.sizes.to > 1",
    "count(data.far.sizes) > 1",
    "lib.share > 1",
    "lib.total(input.args) > 200",
    r#"object.get(input, ["args", "tip"], 0) > 5"#,
    "lib.is_payment",
    r#"is_mail with input.tool.name as "mail""#,
    r#"is_big_payment with input as {"tool": {"name": "pay"}, "args": {"amount": 500}}"#,
    "input.args.amount > 100",
    "not input.args.amount <= 100.5",
    "input.args.amount == limit",
    "given.amount >= bounds.pay",
    "input.args.amount < data.limits.EUR",
    "input.args.amount != input.args.tip",
    "input.args.amount in {5, 100}",
    "input.args.amount > limit; limit := 1",
    "input.args.force",
    "not input.args.force",
    "input.args.force == false",
    r#"input.args.region != "eu""#,
    "input.args.region < bounds.text",
    r#"not input.args.region in {"eu", "us"}"#,
    r#"contains(input.args.region, "u")"#,
    r#"not endswith(input.args.region, "s")"#,
    r#""a" in input.args.to"#,
    r#"not "a" in input.args.to"#,
    r#"some to in input.args.to; to != "a""#,
    "count(input.args) > 2",
    r#""staff" in input.principal.roles"#,
    "input.principal.attrs.department.level > 2",
    r#"input.principal.attrs.department.name == "sales""#,
    "input.session.tools.pay > 0",
    "sum(prices) > 5",
    r#"near := input.args.region in {"eu"}; not near"#,
    r#"has := "a" in input.args.to; not has"#,
    "9 in price_set",
    "limit_of(input.args.region) == 7",
    "limit_of(input.args.to[_]) > 5",
    "max(prices) > 5",
    "count({item.price | some item in input.args.items; item.price > 1}) == 1",
    "count({k: v | some k, v in input.args}) > 3",
    "tipped(input.args.amount) > 104",
    r#"kind_of(input.args.region) == "far""#,
    r#""eu" in addressed"#,
    r#"count(addressed & {"a", "eu"}) > 1"#,
    r#"size == "small""#,
    r#"every to in input.args.to { to == "a" }"#,
    "every i, item in input.args.items { item.price > i }",
    r#"input.args.to[_] == "b""#,
    "price := input.args.items[_].price; price > 5",
    r#"[first, _] := input.args.to; first == "a""#,
    r#"some 0, to in input.args.to; to == "a""#,
    r#"some to in array.concat(input.args.to, ["c"]); to > "a""#,
    "most := data.limits[upper(input.args.region)]; input.args.amount > most",
    r#"concat("-", [input.args.region, "x"]) == "eu-x""#,
    "input.session.state.seen[input.args.region].n == 1",
    r#"object.get(input.session.state.seen, input.args.region, {"n": 0}).n < 1"#,
    "some key, _ in input.session.state.seen; key == input.args.region",
];

const HEADS: &[&str] = &[
    r#"deny contains "no""#,
    r#"pause contains "wait""#,
    "allow",
    "deny contains input.args.region",
    "allow := input.args.force",
    r#"charge contains {"budget": "refunds", "amount": input.args.amount}"#,
];

fn rules() -> impl Strategy<Value = String> {
    let statement = || select(STATEMENTS);
    let rule = (select(HEADS), statement(), prop::collection::vec(statement(), 0..3)).prop_map(
        |(head, first, mut rest)| {
            // A variable can be declared only once, and hides the rule of its name.
            rest.retain(|statement| !statement.contains("limit") && !statement.contains(";"));
            format!(
                "{head} if {{ {} }}\n",
                if first.len() % 2 == 0 || first.contains("limit") {
                    [vec![first], rest]
                } else {
                    [rest, vec![first]]
                }
                .concat()
                .join("; ")
            )
        },
    );
    prop::collection::vec(rule, 1..6).prop_map(|rules| PRELUDE.to_owned() + &rules.concat())
}

/// An object whose fields are mostly of the `usual` values, and otherwise missing or of any type.
fn object(usual: Value) -> BoxedStrategy<Value> {
    let odd =
        [json!(null), json!(true), json!(0), json!("5"), json!([]), json!([1, "a"]), json!([1]), json!({})];
    let field = |(name, values): (&String, &Value)| {
        let usual = select(values.as_array().unwrap().clone());
        (Just(name.clone()), prop::option::weighted(0.85, prop_oneof![4 => usual, 1 => select(odd.to_vec())]))
    };
    let fields: Vec<_> = usual.as_object().unwrap().iter().map(field).collect();
    fields
        .prop_map(|fields| fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
        .boxed()
}

fn document() -> impl Strategy<Value = Value> {
    let args = object(json!({
        "amount": [5, 100, 100.0, 100.5, 500], "tip": [5, 100], "force": [true, false],
        "region": ["eu", "us", "jp"], "to": [["a"], ["b"], ["a", "b"]],
        "items": [[{"price": 9}], [{"price": 1}, {}], [{"price": "9"}]],
    }));
    let attrs = object(
        json!({"department": [{"level": 1, "name": "sales"}, {"level": "3"}, {"level": 3, "name": 1}]}),
    );
    let tool = select(&["pay", "mail", "loose", "undeclared"][..]);
    let role = select(&["staff", "guest"][..]);
    (tool, role, args, attrs).prop_map(|(tool, role, args, attrs)| {
        json!({
            "tool": {"name": tool}, "args": args, "session": {"tools": {}, "state": {"seen": {"eu": {"n": 1}}}},
            "principal": {"id": "a", "roles": [role], "attrs": attrs},
        })
    })
}

/// As for a bundle of many files.
fn narrowing(program: &Program, bundle: &Bundle, data: &regorus::Value) -> Index {
    Index { has_many_files: true, ..Index::of(program, bundle, data) }
}

/// How many of the bundle's rules the index works out for `document`, if no guard were in its way.
fn worked_out(bundle: &Bundle, document: &Value, is_wanted: impl Fn(&(usize, usize)) -> bool) -> usize {
    let index = Index::of(&Program::parse(&bundle.sources).unwrap(), bundle, &convert(&bundle.data));
    let input = Input::new(Seam::BeforeTool, document.clone());
    let guards = Guards::default();
    let bodies = index.bodies.iter().filter(|(place, _)| is_wanted(place));
    bodies.filter_map(|(_, body)| Evaluation::new(&input, &guards, 20_000).rule(body)).count()
}

#[test]
fn the_index_changes_no_finding() {
    let counts: [Cell<usize>; 3] = Default::default();
    let count =
        move |counts: &[Cell<usize>; 3], which: usize, more: usize| counts[which].update(|n| n + more);
    let check = move || {
        let config = Config {
            cases: 200,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Config::default()
        };
        let cases = (rules(), prop::bool::weighted(0.8), prop::collection::vec(document(), 16));
        let outcome = TestRunner::new(config).run(&cases, |(rules, declares_tools, documents)| {
            let mut bundle: Bundle = bundle(Seam::BeforeTool, &rules);
            bundle.sources.extend(OTHER_FILES.map(|(path, text)| Source::new(path, text)));
            bundle.tools.retain(|_, _| declares_tools);
            let (indexed, plain) = match (
                compile_with(&bundle, LIMIT, narrowing),
                compile_with(&bundle, LIMIT, |_, _, _| Index::default()),
            ) {
                (Ok(indexed), Ok(plain)) => (indexed, plain),
                (indexed, plain) => {
                    prop_assert_eq!(indexed.err(), plain.err());
                    return Ok(());
                }
            };
            prop_assert_eq!(indexed.warnings, plain.warnings);
            let chains = [indexed.policies, plain.policies].map(Chain::new);
            count(&counts, 2, worked_out(&bundle, &documents[0], |_| true));
            for document in documents {
                let [indexed, plain] = chains.each_ref().map(|chain| {
                    let input = Arc::new(Input::new(Seam::BeforeTool, document.clone()));
                    let mut findings = chain.judge(&Inline, &input);
                    findings.sort_by(|one, other| one.rule.cmp(&other.rule));
                    (findings, input.take_wants())
                });
                prop_assert_eq!(&indexed.0, &plain.0, "{}", document);
                // The index may go on reading state after the point where the interpreter stops.
                prop_assert!(indexed.1.is_superset(&plain.1), "{}", document);
                let faults =
                    plain.0.iter().filter(|finding| matches!(finding.claim, Claim::Fault { .. })).count();
                count(&counts, 0, faults);
                count(&counts, 1, plain.0.len() - faults);
            }
            Ok(())
        });
        (outcome.map_err(|failure| failure.to_string()), counts.map(Cell::into_inner))
    };
    let (outcome, counts) = on_deep_stack(check).unwrap();
    assert_eq!(outcome, Ok(()));
    assert!(
        counts.iter().all(|count| *count > 300),
        "too few faults, findings or rules worked out: {counts:?}"
    );
}

#[test]
fn work_that_can_blow_up_is_left_to_the_interpreter_and_its_deadline() {
    let is_worked_out = |rule: &str| {
        let bundle = bundle(Seam::BeforeTool, rule);
        let document = json!({"args": {"to": ["a"], "all": vec![1; 100]}});
        worked_out(&bundle, &document, |place| *place == (2, 0)) == 1
    };
    assert!(is_worked_out(r#"deny contains b if { a := input.args.all[0]; b := sprintf("%5d", [a]) }"#));
    for rule in [
        r#"deny contains b if { a := input.args.all[0]; b := sprintf("%5000000d", [a]) }"#,
        &format!(
            "deny contains a20 if {{ a0 := input.args.to; {} }}",
            (0..20)
                .map(|level| format!("a{} := [a{level}, a{level}]", level + 1))
                .collect::<Vec<_>>()
                .join("; ")
        ),
        "deny if { some a in input.args.all; some b in input.args.all; a > b }",
    ] {
        assert!(!is_worked_out(rule), "{rule}");
    }
}
