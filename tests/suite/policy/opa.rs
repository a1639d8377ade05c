//! Our Rego against the real `opa`, expression by expression.

use std::process::Command;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::support::{Project, Ran};

const EXPRESSIONS: &[&str] = &[
    r#"glob.match("**.pem", ["/"], "certs/server.pem")"#,
    r#"glob.match("*.example.com", [], "a.b.example.com")"#,
    r#"glob.match("*.example.com", null, "a.b.example.com")"#,
    r#"glob.match("api:*:read", [":", "/"], "api:a/b:read")"#,
    r#"glob.match("/etc/**", ["/"], "/etc")"#,
    r#"glob.match("a*b", ["/"], "a\nb")"#,
    r#"glob.match("[!a-c]at", [], "fat")"#,
    r#"glob.match("[^a]at", [], "fat")"#,
    r#"glob.match("{cat,[fr]at}", [], "rat")"#,
    r#"glob.match("{.env,**/.env}", ["/"], ".env")"#,
    r#"glob.match("a\\*", [], "a*")"#,
    r#"glob.match("?", [], "é")"#,
    r#"regex.match(`[;&&|]`, "a; b")"#,
    r#"regex.match(`[a~~b]`, "~")"#,
    r#"regex.match(`[+--]`, ",")"#,
    r#"regex.match(`^[[a]]$`, "a]")"#,
    r#"regex.match(`[]a]`, "]")"#,
    r#"regex.match(`^[\w-.]+$`, "a-b.c")"#,
    r#"regex.match(`^[[:alpha:]&]+$`, "a&")"#,
    r#"regex.match(`\<script\>`, "a script b")"#,
    r#"regex.match(`\Qa.b\E+`, "axb")"#,
    r#"regex.match(`^\${HOME}`, "${HOME}")"#,
    r#"regex.match(`a{,2}`, "aa")"#,
    r#"regex.match(`\d`, "٣")"#,
    r#"regex.match(`é\B`, "é!")"#,
    r#"regex.match(`^\p{Greek}\x{41}\x42{2}$`, "αABB")"#,
    r#"regex.match(`a$`, "a\n")"#,
    r#"regex.split(`,`, "a,,b,")"#,
    r#"regex.replace("a-b", `(\w)-(\w)`, "$2-$1")"#,
    r#"regex.find_n(`\d+`, "1 22", -1)"#,
    r#"net.cidr_contains("10.0.0.0/8", "::ffff:10.1.2.3")"#,
    r#"net.cidr_contains("10.0.0.0/8", "10.1.0.0/16")"#,
    r#"net.cidr_contains("10.1.2.3/8", "10.0.0.1")"#,
    r#"net.cidr_contains("::/0", "10.1.2.3")"#,
    r#"net.cidr_contains("::ffff:10.0.0.0/104", "10.1.2.3")"#,
    r#"net.cidr_contains("fc00::/7", "fd00::1")"#,
    r#"net.cidr_intersects("192.168.0.0/16", "192.168.1.0/24")"#,
    r#"net.cidr_intersects("192.168.2.0/24", "192.168.1.0/24")"#,
    r#"count("😀é")"#,
    r#"[indexof("😀ab", "b"), substring("😀ab", 1, 1), substring("abc", 1, -1), strings.reverse("😀a")]"#,
    r#"[lower("ΟΔΟΣ İ"), upper("straße"), trim_space("\u00a0a\n")]"#,
    r#"[split("", ","), split("ab", ""), replace("aa", "a", "b"), trim("xax", "x")]"#,
    r#"[round(2.5), round(-2.5), floor(-1.5), to_number("1e3"), 7 / 2, -7 % 2]"#,
    r#"sprintf("%v %s %d %.2f", [["a", 1], "b", 3, 1.005])"#,
    r#"[crypto.md5("é"), crypto.sha1("é"), crypto.sha256("é"), crypto.hmac.sha256("text", "key")]"#,
    r#"json.patch({"a": [1]}, [{"op": "add", "path": "/a/-", "value": 2}])"#,
    r#"json.match_schema({"n": 1}, {"properties": {"n": {"type": "integer"}}})"#,
    r#"json.match_schema(`{"n": "a"}`, {"properties": {"n": {"type": "integer"}}})[1][0].field"#,
    r#"[sort(["b", "B", "é"]), object.union({"a": {"b": 1}}, {"a": {"c": 2}}), max([1, 2.5])]"#,
    r#"time.clock([time.parse_rfc3339_ns("2026-03-29T01:30:00Z"), "Europe/Paris"])"#,
];

/// Patterns and texts from so few characters that many match.
fn generated() -> Vec<String> {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(16), ..Config::default() });
    // OPA's library mismatches some patterns, such as `a**a` and a lone `?`, so these have none like them.
    let glob = (r"([ab/.]{1,2}(\*|\*\*[ab]|\?|\[ab\]|\[!a\]|\{a,bb\})?){1,2}", "[ab/.]{2,4}")
        .prop_map(|(glob, text)| format!("glob.match({}, [\"/\"], {})", json!(glob), json!(text)));
    let class = (r"\[\^?([a&~\[;]|\\d|\\\]|0-9|%-&){1,5}-?\]", r"[a&~\[\];5%-]")
        .prop_map(|(class, text)| format!("regex.match({}, {})", json!(class), json!(text)));
    let either = prop_oneof![glob, class];
    (0..600).map(|_| either.new_tree(&mut runner).unwrap().current()).collect()
}

#[test]
#[ignore = "needs opa, from .ci/install.d/opa"]
fn builtins_give_what_they_give_in_opa() {
    let expressions: Vec<_> = EXPRESSIONS.iter().map(ToString::to_string).chain(generated()).collect();
    let project = Project::new("[tools.ask]");
    let values: String =
        expressions.iter().enumerate().map(|(place, expr)| format!("v{place} := {expr}\n")).collect();
    project.write("opa.rego", format!("package theirs\n{values}"));
    let mut opa = Command::new("opa");
    opa.args(["eval", "--format=json", "--strict-builtin-errors", "--data"]).arg(project.path("opa.rego"));
    let printed = Ran::from(opa.arg("data.theirs").output().expect("run .ci/install.d/opa")).exits(0).stdout;
    let theirs = printed.parse::<Value>().unwrap()["result"][0]["expressions"][0]["value"].take();

    let differs = |(place, expr): (usize, &String)| {
        let expected = &theirs[format!("v{place}")];
        format!(
            "deny contains {} if {{ {expr} != {expected} }}\n",
            json!(format!("{expr} is {expected} in OPA"))
        )
    };
    let rules: String = expressions.iter().enumerate().map(differs).collect();
    project.policy("before_tool", "ours", &format!("allow := true\n{rules}"));
    let decision = project.run_with_input(&["policy", "eval", "--json"], r#"{"tool": "ask"}"#).last();
    assert_eq!((&decision["verdict"], &decision["reasons"]), (&json!("allow"), &json!([])));
    let matches = theirs.as_object().unwrap().values().filter(|value| **value == true).count();
    assert!(matches > 100, "only {matches} patterns match");
}
