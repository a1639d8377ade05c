//! What an undefined value does to a restriction, form by form, and the warnings at load.

use serde_json::json;

use super::*;

const HELPERS: &str = r#"
limit := 100 if input.args.id == "known"
is_blocked(address) if endswith(address, "@evil")
leaks(to, cc) if "x" in to
leaks(to, cc) if cc == "x"
limit_of(key) := data.limits[key]
limit_or_seven(key) := data.limits[key] if key != ""
else := 7
is_within if { most := data.limits[input.args.id]; input.args.amount <= most }
problem(address) := "blocked" if is_blocked(address)
remember contains {"collection": "totals", "key": "a", "value": 1} if input.tool.name == "loose"
"#;

/// Each case has a tool, the body of a `deny` for that tool, arguments and the verdict.
fn expect_of(cases: &[(&'static str, &str, Value, &'static str)]) {
    let case = |(tool, body, args, verdict): &(&'static str, &str, Value, &'static str)| {
        let rules = format!("{HELPERS}{}", denying(&format!("input.tool.name == \"{tool}\"; {body}")));
        (rules, *tool, args.clone(), *verdict)
    };
    expect(cases.iter().map(case).collect());
}

#[test]
fn a_value_that_is_missing_does_not_take_the_rest_of_a_restriction_with_it() {
    let mail = |body| ("mail", body, json!({"to": ["x"]}), "fault");
    let pay = |body| ("pay", body, json!({"id": "GBP", "amount": 500, "items": [{"price": 9}, {}]}), "fault");
    expect_of(&[
        mail(r#"some to in array.concat(input.args.to, [input.args.cc]); to == "x""#),
        mail(r#"some to in [input.args.to[0], input.args.cc]; to == "x""#),
        mail(r#""x" in {input.args.to[0], input.args.cc}"#),
        mail(r#"contains(concat(",", [input.args.to[0], input.args.cc]), "x")"#),
        mail(r#"{"to": input.args.to, "cc": input.args.cc}.to[0] == "x""#),
        mail("leaks(input.args.to, input.args.cc)"),
        mail(r#"[_, domain] := split(input.args.to[0], "@"); domain == "evil""#),
        mail(r#"split(input.args.to[0], "@") = [_, domain]; domain == "evil""#),
        mail(r#"split(input.args.to[0], "@", [_, domain]); domain == "evil""#),
        mail(r#"some [_, domain] in [split(to, "@") | some to in input.args.to]; domain == "evil""#),
        mail(r#"domain := split(input.args.to[0], "@")[1]; domain != "ours""#),
        mail(r#"domain := split(input.args.to[0], "@")[1]; not domain in {"ours"}"#),
        mail(r#"cc := input.args.cc; count([to | some to in input.args.to; to == cc]) < 1"#),
        mail(r#"input.args.cc == """#),
        mail("input.args.cc == null"),
        mail(r#"is_ours := input.args.cc == "a"; not is_ours"#),
        mail("is_string(input.args.cc) == false"),
        mail(r#"true in {count(input.args.to) > 0, input.args.cc == "a"}"#),
        mail("cc := input.args.cc; count(input.args.to) > 0"),
        mail(r#"{"to": to, "cc": cc} := input.args; count(to) > 0"#),
        mail("count(input.args.to) > limit_of(input.args.to[_])"),
        mail("some place; count(input.args.to) > limit_of(input.args.to[place])"),
        mail("count(input.args.to) > input.session.state.totals[input.args.to[_]]"),
        pay("input.args.amount > most; most = data.limits[input.args.id]"),
        (
            "pay",
            "input.args.amount > limit_or_seven(input.args.id)",
            json!({"id": "GBP", "amount": 8}),
            "deny",
        ),
        ("pay", r#"is_eu := input.args.region in {"eu"}; not is_eu"#, json!({}), "deny"),
        mail("count(input.args.cc) == 0"),
        mail(r#"substring("abc", -1, 1) == "c""#),
        pay("most := data.limits[input.args.id]; input.args.amount > most"),
        pay("most := limit; input.args.amount > most"),
        pay("price := input.args.items[_].price; price > 10"),
        pay("sum([item.price | some item in input.args.items]) > 10"),
        pay("every part in input.args.items[0].parts { part.price == 1 }"),
        pay(r#"object.get(input.args.items[5], "price", 0) == 1"#),
        pay("min([item.price | some item in input.args.items; item.price == 1]) > 10"),
        ("pay", "input.args.tip == 0", json!({}), "fault"),
    ]);
}

#[test]
fn a_test_or_a_match_of_the_one_value_that_is_missing_does_not_hold() {
    let mail = |body| ("mail", body, json!({"to": ["x"]}), "allow");
    let pay = |body| ("pay", body, json!({"id": "GBP", "amount": 500, "items": []}), "allow");
    expect_of(&[
        mail(r#"lower(trim(input.args.cc, " ")) == "x""#),
        mail(r#"some part in split(input.args.cc, ","); part != "a""#),
        mail(r#"cc := input.args.cc; startswith(cc, "a"); count(cc) < 9"#),
        mail("is_blocked(input.args.cc)"),
        mail("input.args.cc != null"),
        mail(r#"["x", rest] = split(input.args.to[0], "/"); rest == "y""#),
        mail(
            r#"parts := split(input.args.to[0], "@"); count(parts) == 2; [_, domain] := parts; domain != "a""#,
        ),
        mail(r#"some to in input.args.to; to == "y"; to_number(input.args.to[0]) > 1"#),
        pay("most := data.limits[input.args.id]; most; input.args.amount > most"),
        pay("data.limits[input.args.id]; most := data.limits[input.args.id]; input.args.amount > most"),
        pay("most := data.limits[input.args.id]; most == 90"),
        pay(r#"is_eu := input.args.region == "eu"; is_eu"#),
        ("pay", "not is_within", json!({"id": "GBP", "amount": 5}), "deny"),
        (
            "mail",
            r"regex.match(`[\u{200b}-\u{200f}\u00ad]`, input.args.cc)",
            json!({"cc": "a\u{200c}"}),
            "deny",
        ),
        pay("total := input.session.state.totals[input.args.id]; input.args.amount > total"),
        pay("max([item.price | some item in input.args.items]) > 10"),
    ]);
}

#[test]
fn an_element_with_no_value_takes_no_other_out_of_a_helper() {
    let mut cases = Vec::new();
    for (helper, test) in [
        ("prices contains item.price if some item in input.args.items", "9 in prices"),
        ("prices contains input.args.items[_].price", "9 in prices"),
        ("names[item.price] := 1 if some item in input.args.items", "names[9]"),
        ("price := item.price if some item in input.args.items", "price == 9"),
        ("price := item.price if { some item in input.args.items } else := 1", "price == 9"),
    ] {
        // The unification leaves the rule to the interpreter.
        for body in [test.to_owned(), format!("one = 1; one == 1; {test}")] {
            for items in [json!([{"price": 9}, {}]), json!([{}, {"price": 9}])] {
                let rules = format!("{helper}\n{}", denying(&format!("input.tool.name == \"pay\"; {body}")));
                cases.push((rules, "pay", json!({"items": items}), "deny"));
            }
        }
    }
    expect(cases);
}

#[test]
fn an_entry_that_only_gives_the_reason_is_the_test_unless_the_rule_has_another() {
    let quoting = |body: &str, verdict| {
        let rules = format!(
            "{HELPERS}deny contains sprintf(\"%v\", [why]) if {{ input.tool.name == \"pay\"; {body} }}"
        );
        (rules, "pay", json!({"id": "GBP", "amount": 500}), verdict)
    };
    let charging =
        r#"charge contains {"budget": "refunds", "amount": price} if price := data.limits[input.args.id]"#;
    expect(vec![
        quoting("why := data.limits[input.args.id]", "allow"),
        quoting("input.args.amount > 100; why := problem(input.args.id)", "allow"),
        quoting("input.args.amount > 100; why := data.limits[input.args.id]", "fault"),
        (charging.into(), "pay", json!({"id": "GBP"}), "fault"),
    ]);
}

#[test]
fn a_grant_may_fail_for_want_of_a_value_but_not_hold_for_it() {
    let helper = r#"is_external if { some to in array.concat(input.args.to, [input.args.cc]); to == "x" }"#;
    let granting = |body: &str, verdict| {
        (
            format!("{helper}\nallow if {{ input.tool.name == \"mail\"; {body} }}"),
            "mail",
            json!({"to": ["x"]}),
            verdict,
        )
    };
    expect(vec![granting("is_external", "allow"), granting("not is_external", "fault")]);
}

#[test]
fn a_bundle_of_the_first_release_is_evaluated_as_it_was() {
    for (body, args) in [
        (r#"some to in [input.args.to[0], input.args.cc]; to == "x""#, json!({"to": ["x"]})),
        ("regex.match(`[;&&|]`, input.args.cc)", json!({"cc": ";"})),
        (r#"glob.match("**.pem", ["/"], input.args.cc)"#, json!({"cc": "a/b.pem"})),
        ("count(input.args.cc) == 1", json!({"cc": "😀"})),
    ] {
        let latest = bundle(Seam::BeforeTool, &denying(&format!("input.tool.name == \"mail\"; {body}")));
        let first = Bundle { semantics: Semantics::default(), ..latest.clone() };
        let verdicts =
            on_deep_stack(move || [first, latest].map(|bundle| decide_by(&bundle, "mail", &args))).unwrap();
        assert!(verdicts[0] == "allow" && verdicts[1] != "allow", "{body}: {verdicts:?}");
    }
}

#[test]
fn a_rule_cannot_take_all_the_memory() {
    let long = |body| ("loose", body, json!({"text": "a".repeat(3 << 20), "all": vec![1; 2000]}), "fault");
    let doubling: String = (0..40).map(|level| format!("a{} := [a{level}, a{level}]; ", level + 1)).collect();
    let copies: String = (0..60).map(|copy| format!("a{copy} := upper(input.args.text); ")).collect();
    expect_of(&[
        long("count([upper(input.args.text) | some _ in input.args.all]) < 0"),
        long(r#"concat("", [input.args.text | some _ in numbers.range(1, 30)]) == "a""#),
        long(&format!(r#"a0 := 1; {doubling}json.marshal(a40) == "a""#)),
        long(&format!(r#"{copies}a59 == "a""#)),
        ("loose", r#"some _ in numbers.range(1, 60); upper(input.args.text) == "a""#, long("").2, "allow"),
    ]);
}

#[test]
fn what_opa_users_write_loads() {
    let case = |rules: &str, verdict| (rules.to_owned(), "pay", json!({"id": "a", "amount": 150}), verdict);
    let over = "\ndeny if { input.tool.name == \"pay\"; input.args.amount > most }";
    expect(vec![
        case(
            "a := `\nimport data.nothing`\nimport data.lib as l # why\ndeny if l.too_big(count(a) * 10)",
            "deny",
        ),
        case(&format!("most := given if {{ given := data.config.most }} else := 100{over}"), "deny"),
        case(&format!("default most := 200\nmost := data.limits.GBP{over}"), "allow"),
    ]);
}

#[test]
fn rules_that_plainly_miss_their_aim_get_a_warning() {
    let pay = |body: &str| denying(&format!("input.tool.name == \"pay\"; {body}"));
    let chain: String =
        (0..20).map(|level| format!("h{level} := h{} + count(input.args.id)\n", level + 1)).collect();
    let charge = r#"charge contains {"budget": "refunds", "amount": count(to)} if some to in input.args.to"#;
    for (rules, warning) in [
        ("allow := false if input.tool.name == \"pay\"".into(), "write a `deny` rule"),
        ("default allow := false".into(), ""),
        (
            denying("input.tool.name == \"mail\"; sum({count(to) | some to in input.args.to}) > 9"),
            "equal numbers count once",
        ),
        (pay("input.args.id == \"a\"; input.args.id == \"b\""), "can never hold"),
        (pay("input.args.amount; input.args.amount > 100; 50 >= input.args.amount"), "can never hold"),
        (pay("input.args.amount; input.args.amount >= 100; input.args.amount <= 100"), ""),
        (pay("false"), "can never hold"),
        (pay(r#"not object.get(input.args, "id", "")"#), "even as its default"),
        (pay(r#"object.get(input.args, "force", false)"#), ""),
        (format!("ids contains input.args.id\n{}", pay("not ids")), "even when it is empty"),
        (pay("data.blocked[input.args.id]"), "write `value in list`"),
        (pay("input.session.tools.pay >= 3"), "until that tool has run"),
        (r#"pause contains {"reason": "r", "roles": "staff"}"#.into(), "`roles` is a list"),
        (pay("input.args.region == null"), "this is optional"),
        (pay(r"regex.match(`\<rm\>`, input.args.id)"), "read as in OPA"),
        (pay(r"regex.match(`^[\w.-]+[^\]a-c]{2}$`, input.args.id)"), ""),
        (pay("parts := split(input.args.id, \"@\"); count(parts) > 1; last := parts[1]; last != \"a\""), ""),
        (denying("data.lib.is_payment; input.tool.name == \"mail\""), "holds for no tool"),
        (pay("input.args.id"), "always counts as true"),
        (pay("most := data.limits[input.args.id]; count(input.args.id) > most"), "may be undefined"),
        (pay("most := data.limits[input.args.id]; most; count(input.args.id) > most"), ""),
        (pay("glob.match(\"**/.env\", [\"/\"], input.args.id)"), "write `{.env,**/.env}`"),
        (pay("glob.match(\"{.env,**/.env}\", [\"/\"], input.args.id)"), ""),
        (format!("{chain}h20 := 1\n{}", pay("h0 > 1")), "so deeply"),
        (charge.into(), "add an `\"item\"`"),
    ] {
        let compiled = compile(&bundle(Seam::BeforeTool, &rules), LIMIT).map_err(|problems| shown(&problems));
        let told = shown(&compiled.unwrap().warnings);
        assert!(told.contains(warning) && told.is_empty() == warning.is_empty(), "{rules}: {told}");
    }
}

#[test]
fn schemas_as_pydantic_and_databases_give_them_are_understood() {
    let with = |field: Value, body: &str| {
        let mut bundle = bundle(Seam::BeforeTool, &denying(body));
        bundle.tools.remove("loose");
        let parameters = json!({"type": "object", "required": ["field"], "properties": {"field": field}});
        bundle
            .tools
            .insert("other".into(), ToolShape { parameters: Some(parameters), ..ToolShape::default() });
        bundle
    };
    let (choice, none) = (json!({"enum": ["dev", "prod"]}), json!({"type": "null"}));
    for (field, body, said) in [
        (json!({"anyOf": [choice, none]}), "input.args.field == \"prdo\"", "did you mean `prod`?"),
        (json!({"anyOf": [none, choice]}), "input.args.field == \"prdo\"", "did you mean `prod`?"),
        (json!({"anyOf": [{"type": "number"}, {"type": "string"}]}), "input.args.field > 1", "`to_number`"),
        (json!({"type": "string"}), "input.args.field == 1003", "compares a string with a number"),
        (choice.clone(), r#"object.get(input.args, "field", "dev") == "prdo""#, "did you mean `prod`?"),
        (json!({"type": "integer"}), "not input.args.field", "always counts as true"),
    ] {
        let told = shown(
            &compile(&with(field, body), LIMIT).map_or_else(|problems| problems, |loaded| loaded.warnings),
        );
        assert!(told.contains(said), "{body}: {told}");
    }
    let nullable = with(json!({"type": ["boolean", "null"]}), "not input.args.field");
    let verdict = move |field| decide_by(&nullable, "other", &json!({"field": field}));
    let verdicts = on_deep_stack(move || [json!(true), json!(false), json!(null)].map(verdict)).unwrap();
    assert_eq!(verdicts, ["allow", "deny", "fault"]);
}
