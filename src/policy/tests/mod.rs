//! Policies from text to verdict: what is refused at load, and what faults at run time.

mod restrictions;
mod undefined_values;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::chain::{Chain, Claim, Inline, Input, combine};
use crate::contract::stack::on_deep_stack;
use crate::contract::{Seam, Verdict};

pub(super) const LIMIT: Duration = Duration::from_secs(60);
const LIBRARY: &str = "package lib
too_big(amount) if amount > 100
total(order) := order.amount + order.tip
is_payment if input.tool.name == \"pay\"
misspelt if input.args.amuont > 100";

/// `pay` and `mail` have schemas, and `loose` has none.
pub(super) fn bundle(seam: Seam, rules: &str) -> Bundle {
    let pay = json!({"type": "object", "required": ["id"], "properties": {
        "id": {"type": "string"},
        "amount": {"type": "number"},
        "tip": {"type": ["number", "null"]},
        "region": {"type": ["string", "null"]},
        "currency": {"enum": ["USD", "EUR"]},
        "force": {"type": "boolean"},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}},
    }, "$defs": {"item": {"type": "object", "properties": {"price": {"type": "number"}, "parts": {"type": "array", "items": {"$ref": "#/$defs/item"}}}}}});
    let mail = json!({"type": "object", "required": ["to"], "properties": {"to": {"type": "array", "items": {"type": "string"}}, "cc": {"type": "string"}}});
    let tools = [("pay", Some(pay)), ("mail", Some(mail)), ("loose", None)];
    Bundle {
        sources: vec![
            Source::new(
                "grant.rego",
                "package seamgate.before_tool.grant\nallow if \"staff\" in input.principal.roles",
            ),
            Source::new("lib.rego", LIBRARY),
            Source::new("p.rego", &format!("package seamgate.{seam}.p\n{rules}")),
        ],
        data: json!({"limits": {"USD": 100, "EUR": 90}, "blocked": ["loose"]}).into(),
        semantics: Semantics::LATEST,
        tools: tools
            .into_iter()
            .map(|(name, parameters)| (name.into(), ToolShape { parameters, ..ToolShape::default() }))
            .collect(),
        budgets: vec!["refunds".into()],
        roles: ["staff".into(), "contractor".into()].into(),
        attrs: ["department".into()].into(),
        ..Bundle::default()
    }
}

fn shown(problems: &[Diagnostic]) -> String {
    problems.iter().map(|problem| format!("{problem}\n")).collect()
}

fn chain_of(bundle: &Bundle) -> Chain {
    let rules = &bundle.sources.last().unwrap().text;
    Chain::new(
        compile(bundle, LIMIT).unwrap_or_else(|problems| panic!("{rules}\n{}", shown(&problems))).policies,
    )
}

fn decide_by(bundle: &Bundle, tool: &str, args: &Value) -> String {
    verdict_of(&chain_of(bundle), tool, args)
}

/// The verdict, or "fault".
fn verdict_of(chain: &Chain, tool: &str, args: &Value) -> String {
    let principal = json!({"id": "a", "roles": ["staff"], "attrs": {}});
    let document =
        json!({"tool": {"name": tool}, "args": args, "principal": principal, "now": "2026-01-01T00:00:00Z"});
    let findings = chain.judge(&Inline, &Arc::new(Input::new(Seam::BeforeTool, document)));
    let decision = combine(Seam::BeforeTool, tool, findings, &BTreeSet::new());
    let faulted = decision.findings.iter().any(|finding| matches!(finding.claim, Claim::Fault { .. }));
    assert!(!faulted || decision.verdict == Verdict::Deny);
    if faulted { "fault".into() } else { decision.verdict.to_string() }
}

#[test]
fn a_rule_may_leave_out_its_reason() {
    let rules = "default deny := false\ndeny if input.args.force\ndeny if { input.tool.name == \"pay\"; input.args.amount > 100 }
pause if input.args.region";
    let case = |args, verdict| (rules.to_owned(), "pay", args, verdict);
    expect(vec![
        case(json!({"amount": 1}), "allow"),
        case(json!({"amount": 1, "force": true}), "deny"),
        case(json!({"amount": 101}), "deny"),
        case(json!({"amount": 1, "region": "eu"}), "pause"),
        case(json!({}), "fault"),
    ]);
}

/// Runs every case, on a stack like the gate's, and reports all that differ.
fn expect(cases: Vec<(String, &'static str, Value, &'static str)>) {
    let check = move || {
        let differing = cases.iter().filter_map(|(rules, tool, args, expected)| {
            let got = decide_by(&bundle(Seam::BeforeTool, rules), tool, args);
            (got != *expected)
                .then(|| format!("{rules}\n  {tool} {:.200}: {got}, not {expected}\n", args.to_string()))
        });
        differing.collect::<String>()
    };
    let wrong = on_deep_stack(check).unwrap();
    assert!(wrong.is_empty(), "{wrong}");
}

fn denying(body: &str) -> String {
    format!("deny contains \"no\" if {{ {body} }}")
}

#[test]
fn a_missing_null_or_mistyped_amount_is_never_allowed() {
    let ways = [
        denying("input.args.amount > 100"),
        denying("amount := input.args.amount; amount > 100"),
        denying("args := input.args; 100 < args.amount"),
        denying("input.args[\"amount\"] * 2 > 200"),
        denying("abs(input.args.amount) > 100"),
        denying("not input.args.amount <= 100"),
        denying("data.lib.too_big(input.args.amount)"),
        denying("{\"amount\": amount} := input.args; amount > 100"),
        denying("some amount in [input.args.amount]; amount > 100"),
        denying("count([1 | input.args.amount > 100]) > 0"),
        denying("input.args.amount > data.limits.USD"),
        format!("import input.args.amount\n{}", denying("amount > 100")),
        format!("import input.args as a\n{}", denying("a.amount > 100")),
        format!("amount := input.args.amount\n{}", denying("amount > 100")),
        format!("get(args) := args.amount\n{}", denying("get(input.args) > 100")),
        format!("big if input.args.amount > 100\n{}", denying("big")),
        format!("small if input.args.amount <= 100\n{}", denying("not small")),
    ];
    let mut cases = Vec::new();
    for rules in ways {
        let rules = rules.replace("if { ", "if { input.tool.name != \"mail\"; ");
        cases.extend([
            (rules.clone(), "loose", json!({"amount": 5}), "allow"),
            (rules.clone(), "loose", json!({"amount": 500}), "deny"),
            (rules.clone(), "loose", json!({"amount": null}), "fault"),
            (rules.clone(), "loose", json!({"amount": true}), "fault"),
            (rules.clone(), "loose", json!({"amount": "5"}), "fault"),
            (rules.clone(), "loose", json!({}), "fault"),
            (rules, "pay", json!({"id": "1"}), "fault"),
        ]);
    }
    expect(cases);
}

#[test]
fn other_tests_of_a_value_that_is_not_there_fault() {
    let case = |body: &str, tool, args, expected| {
        (denying(&format!("input.tool.name == \"{tool}\"; {body}")), tool, args, expected)
    };
    expect(vec![
        case("input.args.region != \"eu\"", "pay", json!({}), "fault"),
        case("input.args.region != \"eu\"", "pay", json!({"region": null}), "fault"),
        case("input.args.region != \"eu\"", "pay", json!({"region": "eu"}), "allow"),
        case("lower(input.args.region) != \"eu\"", "pay", json!({}), "fault"),
        case("input.args.tip > 5", "pay", json!({"tip": null}), "fault"),
        case("input.args.items[_].price > 5", "pay", json!({"items": [{"price": 1}, {}]}), "fault"),
        case("input.args.items[_].price > 5", "pay", json!({"items": [{"price": 1}, {"price": 9}]}), "deny"),
        case("some item in input.args.items; item.price > 5", "pay", json!({"items": [{}]}), "fault"),
        case("input.args.amount > data.limits[input.args.id]", "pay", json!({"id": "GBP", "amount": 1}), "fault"),
        case("data.lib.total(input.args) > 5", "pay", json!({"amount": 1}), "fault"),
        case("input.args.region == \"us\"", "loose", json!({}), "fault"),
        case("input.args.region == \"us\"", "loose", json!({"region": null}), "fault"),
        case("input.args.region == \"us\"", "loose", json!({"region": ["us"]}), "fault"),
        case("input.args.region == \"us\"", "loose", json!({"region": "eu"}), "allow"),
        case("input.args.region in {\"us\"}", "loose", json!({"region": ["us"]}), "fault"),
        case("input.args.region in {\"us\"}", "loose", json!({"region": "us"}), "deny"),
        case("\"us\" in input.args.regions", "loose", json!({"regions": "us"}), "fault"),
        case("input.args.regions[_] == \"us\"", "loose", json!({"regions": "us"}), "fault"),
        case("some region in input.args.regions; region == \"us\"", "loose", json!({}), "fault"),
        case("startswith(input.args.path, \"/etc\")", "loose", json!({}), "fault"),
        case("startswith(input.args.path, \"/etc\")", "loose", json!({"path": null}), "fault"),
        case("to_number(input.args.amount) > 100", "loose", json!({"amount": null}), "fault"),
        case("to_number(input.args.amount) > 100", "loose", json!({"amount": "$4,200"}), "fault"),
        case("100 / input.args.amount > 1", "loose", json!({"amount": 0}), "fault"),
        case("max([input.args.amount, 1]) > 5", "loose", json!({"amount": null}), "fault"),
        case("count(input.args.items) < 1", "pay", json!({}), "fault"),
        case("input.principal.attrs.team == \"x\"", "loose", json!({}), "fault"),
        (r#"deny contains sprintf("%v", [input.args.cc]) if input.tool.name == "mail""#.into(), "mail", json!({}), "fault"),
        (r#"deny contains m if { input.tool.name == "loose"; m := concat("", ["a", input.args.nmae]) }"#.into(), "loose", json!({}), "fault"),
        (r#"charge contains {"budget": "refunds", "amount": input.args.amount} if input.tool.name == "pay""#.into(), "pay", json!({}), "fault"),
        // Only `loose` could have this field, so it may as well be a misspelling.
        (denying("input.args.sum > 100"), "pay", json!({"amount": 500}), "fault"),
        (denying("input.tool.name in {\"pay\", \"mail\"}; input.args.amount > 100"), "mail", json!({}), "fault"),
    ]);
}

#[test]
fn ordinary_policies_are_left_alone() {
    let case = |body: &str, tool, args, expected| (denying(body), tool, args, expected);
    let pay =
        |body: &str, args, expected| case(&format!("data.lib.is_payment; {body}"), "pay", args, expected);
    expect(vec![
        pay("input.args.force", json!({}), "allow"),
        pay("input.args.id in [\"7\", 7]", json!({"id": "7"}), "deny"),
        pay("input.args.amount in [\"all\", 7]", json!({"amount": 7}), "deny"),
        pay("input.args.force", json!({"force": true}), "deny"),
        pay("count(input.args.items) > 10", json!({}), "allow"),
        case("input.args.amount > 1; startswith(input.tool.name, \"pa\")", "loose", json!({}), "allow"),
        pay("input.args.force == true", json!({}), "allow"),
        pay("input.args.currency in {\"EUR\"}", json!({}), "allow"),
        pay("not input.args.currency in {\"EUR\", \"GBP\"}", json!({}), "deny"),
        pay("input.args.amount; input.args.amount > 5", json!({}), "allow"),
        pay("input.args.tip != null; input.args.tip > 5", json!({"tip": null}), "allow"),
        pay("tip := input.args.tip; is_number(tip); tip > 5", json!({}), "allow"),
        pay("object.get(input.args, \"amount\", 0) > 5", json!({}), "allow"),
        pay("\"amount\" in object.keys(input.args); input.args.amount > 5", json!({}), "allow"),
        pay("z := input.args.id; z == \"x\"; a := input.args.amount; a > 5", json!({"id": "y"}), "allow"),
        pay("some item in input.args.items; item.parts[_].price == 1", json!({}), "allow"),
        pay("input.principal.attrs.department == \"x\"", json!({}), "allow"),
        case("input.args.amount > 100; input.tool.name == \"pay\"", "loose", json!({}), "allow"),
        case("input.args.amount > 100", "mail", json!({}), "allow"),
        case("contains(input.args.cc, \"@evil\")", "mail", json!({}), "allow"),
        case("input.tool.name in data.blocked; input.args.force", "loose", json!({}), "allow"),
        case("input.tool.name == \"loose\"; not is_number(input.args.n)", "loose", json!({}), "deny"),
        case(
            r"regex.match(`sk-\w{20,}`, input.args.cc)",
            "mail",
            json!({"cc": "sk-abcdefghij0123456789"}),
            "deny",
        ),
        case("regex.match(`^.{0,200}$`, input.args.cc)", "mail", json!({"cc": "é"}), "deny"),
        ("reason := \"no\" if input.args.force\ndeny contains reason".into(), "pay", json!({}), "allow"),
        ("default allow := false\nallow if input.tool.name == \"mail\"".into(), "pay", json!({}), "allow"),
    ]);
}

#[test]
fn builtins_that_input_could_blow_up_are_bounded() {
    let case = |body: &str, value: Value| {
        (
            denying(&format!("input.tool.name == \"loose\"; v := input.args.v; {body}")),
            "loose",
            json!({"v": value}),
            "fault",
        )
    };
    let long = json!("a".repeat(100_000));
    expect(vec![
        case("count(numbers.range(1, v)) < 0", json!(10_000_000)),
        case("units.parse_bytes(v) < 0", json!("1e9999999")),
        case("to_number(v) < 0", json!("1e9999999")),
        case("json.unmarshal(v) == 0", json!("[1e9999999]")),
        case("bits.lsh(1, v) < 0", json!(4_000_000_000_u64)),
        case("replace(v, \"a\", v) == \"\"", long.clone()),
        case("strings.replace_n({\"a\": v}, v) == \"\"", long.clone()),
        case("regex.replace(v, \"a\", v) == \"\"", long.clone()),
        case("concat(v, split(v, \"\")) == \"\"", long),
        case("count(net.cidr_expand(v)) < 0", json!("10.0.0.0/8")),
        case("time.weekday([0, v]) == \"\"", json!("Local")),
    ]);
}

#[test]
fn mistakes_are_refused_at_load_with_their_line_and_a_suggestion() {
    let pay = |body: &str| denying(&format!("input.tool.name == \"pay\"; {body}"));
    let cases = [
        (denying("input.tool.nmae == \"pay\""), "did you mean `name`?"),
        (pay("input.args.id in [\"Z9\", 1042]"), "mixes strings and numbers, such as 1042"),
        (pay("input.args.amount in {7003, \"7001\"}"), "mixes strings and numbers, such as \"7001\""),
        (denying("input.tool.name == “pay”"), "straight quotes"),
        (format!("import input.args as v\nv := 1\n{}", denying("v.force")), "means something else"),
        (
            format!("c.a := true\nc[k] := true if some k in [\"a\"]\n{}", denying("c.a")),
            "may define the key `a`",
        ),
        (denying("input.result.is_error"), "it does at after_tool"),
        (denying("input.tool == \"pay\""), "compares an object with a string"),
        (denying("input.tool.name == \"pya\""), "there is no tool `pya`; did you mean `pay`?"),
        (
            format!("risky := {{\"pay\", \"mial\"}}\n{}", denying("input.tool.name in risky")),
            "did you mean `mail`?",
        ),
        (denying("{\"pya\": 1}[input.tool.name] > 0"), "did you mean `pay`?"),
        (format!("is(name) if input.tool.name == name\n{}", denying("is(\"pya\")")), "did you mean `pay`?"),
        (denying("input.session.tools.mial"), "did you mean `mail`?"),
        (denying("input.args.amuont > 100"), "did you mean `amount`?"),
        (pay("input.args.to"), "the schema of `pay` has no `to`"),
        (pay("some name, _ in input.args; name == \"froce\""), "did you mean `force`?"),
        (pay("a := input.args; a.froce"), "did you mean `force`?"),
        (pay("some item in input.args.items; item.parts[_].prcie > 1"), "did you mean `price`?"),
        (pay("object.get(input.args, \"amuont\", 0) > 1"), "did you mean `amount`?"),
        (pay("data.lib.misspelt"), "lib.rego:5"),
        (pay("input.args.amount.value > 1"), "is a number, so it has no field"),
        (pay("input.args.amount > \"100\""), "compares a number with a string"),
        (pay("input.args.currency == \"UDS\""), "did you mean `USD`?"),
        (pay("input.facts.id.read_only"), "has no facts about `id`"),
        (
            r#"deny contains sprintf("%v", [input.args.di]) if input.tool.name == "pay""#.into(),
            "did you mean `id`?",
        ),
        (format!("import input.args.amuont\n{}", pay("amuont > 1")), "did you mean `amount`?"),
        (denying("input.principal.attrs.departmnet == \"x\""), "did you mean `department`?"),
        (denying("input.session.state.orders.a"), "has no field `orders`"),
        (
            format!(
                "remember contains {{\"collection\": \"orders\", \"key\": \"a\", \"value\": {{\"total\": 1}}}}\n{}",
                denying("input.session.state.orders.a.totl > 1")
            ),
            "did you mean `total`?",
        ),
        (denying("data.limtis.USD > 1"), "did you mean `limits`?"),
        (denying("data.limits.UDS > 1"), "did you mean `USD`?"),
        (denying("data.lib.is_paymnet"), "did you mean `is_payment`?"),
        ("import data.lbi".into(), "did you mean `lib`?"),
        (format!("too_big if false\n{}", denying("too_big; not too_bgi")), "did you mean `too_big`?"),
        (denying("startwith(\"a\", \"b\")"), "did you mean `startswith`?"),
        (denying("data.lib.too_bgi(1)"), "did you mean `data.lib.too_big`?"),
        (denying("startswith(\"a\", \"b\", \"c\")"), "takes 2 arguments, not 3"),
        (denying("data.lib.too_big()"), "takes 1 argument, not 0"),
        (format!("a if b\nb if a\n{}", denying("a")), "no recursion"),
        (format!("f(x) := f(x)\n{}", denying("f(1)")), "no recursion"),
        (denying("time.now_ns() > 0"), "input.now"),
        (denying("http.send({}).body"), "could not be replayed"),
        (denying("rand.intn(\"a\", 2) == 0"), "could not be replayed"),
        (denying("time.clock([0, \"Local\"])[0] > 9"), "the zone `Local`"),
        (
            format!("keys := [`a`, `sk-(`]\n{}", denying("some key in keys; regex.match(key, \"a\")")),
            "invalid regular expression",
        ),
        (denying("glob.match(\"[a\", [], \"a\")"), "invalid glob"),
        ("deny[message] if message := \"no\"".into(), "`deny` has the wrong shape"),
        ("deny := true".into(), "`deny` has the wrong shape"),
        ("deny contains \"no\" if false\ndeny if true".into(), "it is a set of reasons in this package"),
        ("default deny := true".into(), "`deny` has the wrong shape"),
        ("deny contains 5".into(), "`deny` cannot be a number"),
        ("allow := \"yes\"".into(), "`allow` cannot be a string"),
        ("pause contains {\"reason\": \"r\", \"qourum\": 2}".into(), "did you mean `quorum`?"),
        ("charge contains {\"budget\": \"refund\", \"amount\": 1}".into(), "did you mean `refunds`?"),
        ("remove contains \"args.froce\" if input.tool.name == \"pay\"".into(), "did you mean `force`?"),
        ("remove contains \"principal.roles\"".into(), "cannot be edited"),
        ("denny contains \"no\"".into(), "did you mean `deny`?"),
        ("Pause contains \"no\"".into(), "did you mean `pause`?"),
        ("allowed if true".into(), "did you mean `allow`?"),
        ("violation contains \"no\"".into(), "did you mean `deny`?"),
        (format!("risky if false\nriksy if true\n{}", denying("risky")), "did you mean `risky`?"),
        ("deny[m] { m := 1 }".into(), "`if` keyword is required"),
    ];
    let missed = cases.iter().filter_map(|(rules, advice)| {
        let told = compile(&bundle(Seam::BeforeTool, rules), LIMIT)
            .err()
            .map(|problems| Diagnostic::refusal(problems).to_string())
            .unwrap_or_default();
        (!(told.contains(advice) && told.contains(".rego:") && told.contains('^')))
            .then(|| format!("{rules}\n  wanted {advice}\n{told}\n\n"))
    });
    let missed: String = missed.collect();
    assert!(missed.is_empty(), "{missed}");
}

#[test]
fn the_files_of_one_package_cannot_give_an_alias_two_meanings() {
    let mut bundle = bundle(Seam::BeforeTool, &format!("import input.args as v\n{}", denying("v.force")));
    bundle.sources.push(Source::new("q.rego", "package seamgate.before_tool.p\nimport input.principal as v"));
    assert!(shown(&compile(&bundle, LIMIT).err().unwrap()).contains("`v` means something else"));
}

#[test]
fn a_misspelt_package_is_refused() {
    for (package, advice) in [
        ("seamgate.before_tol.p", "did you mean `before_tool`?"),
        ("seamgate.before_tool", "needs a name"),
        ("seamgat.before_tool.p", "would never run"),
        ("refunds", "would never run"),
    ] {
        let bundle = Bundle {
            sources: vec![Source::new("p.rego", &format!("package {package}\ndeny contains \"no\""))],
            ..Bundle::default()
        };
        let told = shown(&compile(&bundle, LIMIT).err().unwrap());
        assert!(told.contains(advice), "{told}");
    }
    let told = shown(&compile(&bundle(Seam::BeforeModel, "allow if true"), LIMIT).err().unwrap());
    assert!(told.contains("only before_tool needs a grant"), "{told}");
}

#[test]
fn warnings_are_for_what_cannot_be_checked_or_would_surprise() {
    for (body, warning) in [
        ("input.tool.name == \"loose\"; input.args.force", "unchecked"),
        ("input.tool.name == \"pay\"; input.args.amount > 5", "this is optional"),
        ("startswith(input.tool.name, \"pya\")", "no tool's name matches"),
        ("startswith(input.tool.name, \"pa\")", ""),
        ("\"contracter\" in input.principal.roles", "did you mean `contractor`?"),
        ("input.tool.name == \"pay\"; input.args.force", ""),
        ("input.tool.name == \"pay\"; input.args.amount; input.args.amount > 5", ""),
        ("input.tool.name == \"loose\"; amount := input.args.amount; amount > 5", ""),
    ] {
        let told = shown(&compile(&bundle(Seam::BeforeTool, &denying(body)), LIMIT).ok().unwrap().warnings);
        assert!(told.contains(warning) && told.is_empty() == warning.is_empty(), "{body}: {told}");
    }
}

/// Hardening prints each module anew, so every form of the language must come through unchanged.
#[test]
fn hardened_rego_means_what_was_written() {
    let rules = r#"
import data.lib as l
default level := 0
default pick(_) := "none"
pick(1) := "one"
grade(n) := "a" if n > 8
else := "b" if { n > 5 }
else := "c"
owners[name] := n if some n, name in ["x", "y"]
groups[k] contains v if { some k in ["a"]; some v in [1, 2] }
nested.deep.value := 3
mock(_) := 7
test_precedence if { (1 + 2) * 3 == 9; 10 - (4 - 3) == 9; 7 % 4 == 3; 0 - -2 == 2; (1 > 0) == true; 1.5e1 == 15 }
test_sets if { ({1} | {2}) & {2, 3} == {2}; {1, 2} - {1} == {2}; count(set()) == 0; [({1} | {2})] == [{1, 2}] }
test_strings if { `a\b` == "a\\b"; "é\n\"" == concat("", ["\u00e9", "\n", `"`]); count(`two
lines`) == 9 }
test_comprehensions if {
    [(x * 2) | some x in [1, 2]
        x > 1] == [4]
    {k: v | some k, v in {"a": 1}} == {"a": 1}
    {x | x := [1, 1][_]} == {1}
}
test_every if { every i, x in [0, 1] { i == x }; not 3 in [1]; 0, "a" in ["a"] }
test_unification if { some a, b; [a, 2] = [1, b]; c = d + 1; d = 2; a + b == c }
test_heads if { level == 0; pick(1) == "one"; pick(2) == "none"; [grade(9), grade(6), grade(1)] == ["a", "b", "c"] }
test_references if { owners.y == 1; groups.a == {1, 2}; nested.deep.value == 3; l.too_big(101); data.limits["USD"] == 100 }
test_with if { l.is_payment with input as {"tool": {"name": "pay"}}; count([]) == 7 with count as mock; data.limits.USD == 1 with data.limits.USD as 1 }
test_walk if { walk({"a": [5]}, [path, 5]); path == ["a", 0] }
test_regex if { regex.find_n(`\d+`, "1 22 333", 2) == ["1", "22"]; regex.replace("ab", `(a)`, "<$1>") == "<a>b"; regex.split(`,\s*`, "a, b") == ["a", "b"]; not regex.is_valid("(") }
test_fails if 1 == 2
"#;
    let run = move || {
        run_unit_tests(&bundle(Seam::BeforeTool, rules), LIMIT)
            .unwrap_or_else(|problems| panic!("{}", shown(&problems)))
    };
    let tests = on_deep_stack(run).unwrap();
    let failed: Vec<_> =
        tests.iter().filter_map(|test| Some(format!("{}: {}", test.name, test.failure.as_ref()?))).collect();
    assert_eq!(failed, ["seamgate.before_tool.p.test_fails: its body does not hold"]);
    assert_eq!(tests.len(), 12);
}
