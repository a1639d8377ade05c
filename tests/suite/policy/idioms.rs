//! Correct Rego, as people write it: it loads with no warning, and means what it says.

use serde_json::{Value, json};

use crate::support::Project;

const CONFIG: &str = r#"
[principals.alice]
roles = ["staff"]
attrs = { limit = 100, teams = ["red"] }

[tools.pay.parameters]
type = "object"
required = ["amount", "payee"]
properties.amount = { type = "number" }
properties.payee = { type = "string" }
properties.note = { type = "string" }
properties.force = { type = "boolean" }
properties.currency = { enum = ["USD", "EUR"] }
properties.tags = { type = "array", items = { type = "string" } }
properties.labels = { type = "object", additionalProperties = { type = "string" } }
properties.options = { type = "object", properties = { rush = { type = "boolean" }, days = { type = "integer" } } }
properties.items.type = "array"
properties.items.items = { type = "object", required = ["price"], properties = { price = { type = "number" } } }

[tools.search.parameters]
type = "object"
required = ["query"]
properties.query = { type = "string" }
"#;
const LIBRARY: &str = r#"package lib.money
over(amount, limit) if amount > limit
is_payment if input.tool.name == "pay"
has_role(role) if role in input.principal.roles
"#;
const DATA: &str = "most: 100\nby_role: {staff: 100, boss: 900}\nby_tool: {pay: 100}\nblocked: [mallory]\n";

/// Rules, where `PAY` tests the tool, with the arguments that they must deny. Each must allow a plain
/// payment of 5 to `bob`, and a search.
fn idioms() -> Vec<(&'static str, Value)> {
    let big = || json!({"amount": 500});
    let mallory = || json!({"payee": "mallory"});
    let dear = || json!({"items": [{"price": 1}, {"price": 500}]});
    let secret = || json!({"note": "use sk-abcdefghij0123456789"});
    vec![
        ("NO input.args.force", json!({"force": true})),
        ("NO input.args.options.rush", json!({"options": {"rush": true}})),
        ("import rego.v1\nNO input.args.amount > 100", big()),
        ("import future.keywords.in\nNO input.args.payee in data.rules.blocked", mallory()),
        (
            "import data.lib.money\nNO { money.is_payment; money.over(input.args.amount, data.rules.most) }",
            big(),
        ),
        ("import data.lib.money.over\nNO { PAY; over(input.args.amount, 100) }", big()),
        ("import data.lib.money as m\nNO { PAY; not m.has_role(\"boss\"); input.args.amount > 100 }", big()),
        ("import data.rules\nimport input.args\nNO { PAY; args.payee == rules.blocked[_] }", mallory()),
        (
            "NO { PAY; not cheap }\ncheap if every item in object.get(input.args, \"items\", []) { item.price < 100 }",
            dear(),
        ),
        (
            "NO { input.args.items; not cheap }\ncheap if every item in input.args.items { item.price < 100 }",
            dear(),
        ),
        ("NO { some item in input.args.items; item.price > 100 }", dear()),
        ("NO { some i; input.args.items[i].price > 100 }", dear()),
        ("NO { some i, item in input.args.items; i > 0; item.price > 100 }", dear()),
        ("NO sum([item.price | some item in input.args.items]) > 100", dear()),
        (
            "dear contains item if { some item in input.args.items; item.price > 100 }\nNO count(dear) > 0",
            dear(),
        ),
        ("NO count({tag | some tag in input.args.tags} & {\"x\"}) > 0", json!({"tags": ["x"]})),
        (
            "NO { extra := {tag | some tag in input.args.tags} - {\"a\"}; extra != set() }",
            json!({"tags": ["x"]}),
        ),
        (
            "NO { some key, value in input.args.labels; key == \"env\"; value == \"prod\" }",
            json!({"labels": {"env": "prod"}}),
        ),
        (
            "NO object.get(input.args, [\"labels\", \"env\"], \"\") == \"prod\"",
            json!({"labels": {"env": "prod"}}),
        ),
        ("NO object.get(input.args, [\"options\", \"days\"], 0) > 3", json!({"options": {"days": 9}})),
        ("NO object.get(input.args, \"currency\", \"USD\") != \"USD\"", json!({"currency": "EUR"})),
        ("NO { input.args.currency; input.args.currency != \"USD\" }", json!({"currency": "EUR"})),
        ("NO { input.args.options.days; input.args.options.days > 3 }", json!({"options": {"days": 9}})),
        ("default days := 0\ndays := input.args.options.days\nNO days > 3", json!({"options": {"days": 9}})),
        (
            "currency := input.args.currency if true\nelse := \"USD\"\nNO currency != \"USD\"",
            json!({"currency": "EUR"}),
        ),
        (
            "limit := 900 if \"boss\" in input.principal.roles\nelse := 100\nNO { PAY; input.args.amount > limit }",
            big(),
        ),
        (
            "default limit := 0\nlimit := 100 if \"staff\" in input.principal.roles\nNO { PAY; input.args.amount > limit }",
            big(),
        ),
        (
            "limit := max([data.rules.by_role[role] | some role in input.principal.roles])\nNO { PAY; input.args.amount > limit }",
            big(),
        ),
        ("NO { limit := data.rules.by_tool[input.tool.name]; input.args.amount > limit }", big()),
        ("NO { PAY; input.args.amount > input.principal.attrs.limit }", big()),
        ("NO { PAY; \"red\" in input.principal.attrs.teams; input.args.amount > 100 }", big()),
        (
            "size(n) := \"big\" if n > 100\nsize(n) := \"small\" if n <= 100\nNO { PAY; size(input.args.amount) == \"big\" }",
            big(),
        ),
        (
            "default risky(_) := false\nrisky(args) if args.force\nNO risky(input.args)",
            json!({"force": true}),
        ),
        ("has(object, key) if _ = object[key]\nNO has(input.args, \"note\")", secret()),
        (
            "big if input.args.amount > 100\nNO { PAY; big with input.args.amount as input.args.amount * 10 }",
            json!({"amount": 50}),
        ),
        ("NO regex.match(`sk-\\w{20,}`, input.args.note)", secret()),
        ("NO regex.match(`(?i)\\bSK-\\S+`, json.marshal(input.args))", secret()),
        ("NO { walk(input.args, [_, value]); is_string(value); contains(value, \"sk-\") }", secret()),
        ("NO { some word in [\"sk-\", \"key\"]; contains(lower(input.args.note), word) }", secret()),
        ("NO count(input.args.note) > 10", secret()),
        (
            "NO { PAY; contains(input.args.payee, \"@\"); [_, domain] := split(input.args.payee, \"@\"); domain != \"corp.test\" }",
            json!({"payee": "m@evil.test"}),
        ),
        ("NO { PAY; glob.match(\"mal*\", [], input.args.payee) }", mallory()),
        ("blocked := {\"mallory\"}\nNO blocked[input.args.payee]", mallory()),
        ("NO { input.tool.name = \"pay\"; amount = input.args.amount; amount > 100 }", big()),
        ("NO { PAY; time.date(time.parse_rfc3339_ns(input.now))[0] > 2000; input.args.amount > 100 }", big()),
        ("NO { PAY; not input.session.tools.search; input.args.amount > 100 }", big()),
        ("NO { PAY; object.get(input.session.tools, \"search\", 0) < 1; input.args.amount > 100 }", big()),
        ("NO { input.tool.effect == \"write\"; input.args.force }", json!({"force": true})),
        (
            "# METADATA\n# title: Limits\ndeny contains sprintf(\"%v to %s\", [input.args.amount, input.args.payee]) if { PAY; input.args.amount > 100 }",
            big(),
        ),
        (
            "problems contains \"big\" if { PAY; input.args.amount > 100 }\ndeny contains problem if some problem in problems",
            big(),
        ),
        ("checks[\"big\"] if { PAY; input.args.amount > 100 }\ndeny contains name if checks[name]", big()),
    ]
}

#[test]
fn ordinary_rego_loads_without_noise_and_decides_as_written() {
    let project = Project::new(CONFIG);
    project.write("policies/money.rego", LIBRARY).write("policies/rules.yaml", DATA);
    project.policy("before_tool", "grant", r#"allow if "staff" in input.principal.roles"#);
    let plain = json!({"amount": 5, "payee": "bob"});
    let mut wrong = String::new();
    for (rules, changed) in idioms() {
        let written =
            rules.replace("NO ", "deny contains \"no\" if ").replace("PAY", "input.tool.name == \"pay\"");
        project.policy("before_tool", "idiom", &written);
        let checked = project.run(&["policy", "check", "--strict"]);
        let mut denied = plain.clone();
        denied.as_object_mut().unwrap().extend(changed.as_object().unwrap().clone());
        let calls = [("pay", &plain), ("search", &json!({"query": "x"})), ("pay", &denied)]
            .map(|(tool, args)| json!({"tool": tool, "args": args, "principal": "alice"}).to_string());
        let decided = project.run_with_input(&["policy", "eval", "--json"], &calls.join("\n"));
        let verdicts: Vec<_> = decided.lines().iter().map(|line| line["verdict"].clone()).collect();
        if checked.code != 0
            || verdicts != ["allow", "allow", "deny"]
            || decided.stdout.contains("policy error")
        {
            wrong += &format!("{written}\n{}{}\n", checked.stderr, decided.stdout);
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn a_function_may_be_defined_in_several_files() {
    let project = Project::new("[tools.pay]\ncommand = ['true']");
    let package = "package seamgate.before_tool.payees\n";
    project.write(
        "policies/a.rego",
        format!("{package}allow if is_known(input.args.to)\nis_known(name) if name == \"al\""),
    );
    // `walk` needs the interpreter.
    project.write("policies/b.rego", format!("{package}is_known(name) if walk([[\"bo\"]], [_, name])"));
    for (payee, code) in [("al", 0), ("bo", 0), ("eve", 3)] {
        let ran = project.run(&["call", "pay", "--args", &format!(r#"{{"to": "{payee}"}}"#)]).exits(code);
        assert!(!ran.stdout.contains("policy error"), "{}", ran.stdout);
    }
}
