//! The prover against the real gate: on mutated policies, no random call may contradict a proof.
//!
//! `PROVE_MUTANTS` and `PROVE_SEED` choose how many mutants, and the first. `scripts/prove-mutants` runs 1,000.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::chain::{Finding, Findings, Input, Policy};
use crate::contract::ToolSpec;
use crate::ledger::Budget;
use crate::policy::Source;

const CALLS_PER_MUTANT: usize = 120;
const RANDOM_CLAIMS: usize = 4;

const HELPERS: &str = r#"
is_large(amount) if amount > 100

tier := "gold" if input.args.amount > 1000
else := "silver" if input.args.amount > 50
else := "bronze"

default is_manager := false

is_manager if "manager" in input.principal.roles

outsiders contains address if {
	some address in input.args.to
	not endswith(address, "@example.com")
}
"#;

/// Conditions that both rules and claims are made of. The tool `note` has no schema.
const CONDITIONS: [(&str, &[&str]); 3] = [
    (
        "pay",
        &[
            "input.args.amount > 100",
            "input.args.amount <= 1000",
            "input.args.amount * 2 + 1 >= 101",
            "input.args.amount + object.get(input.args, \"tip\", 0) > 1000",
            "input.args.tip > 50",
            "is_number(input.args.tip)",
            "input.args.currency == \"EUR\"",
            "input.args.currency in {\"USD\", \"GBP\"}",
            "input.args.amount > data.limits[input.args.currency]",
            "input.args.urgent",
            "input.args.memo == \"rent\"",
            "count(input.args.memo) > 2",
            "lower(input.args.memo) == \"rent\"",
            "lib.is_large(input.args.amount)",
            "lib.tier == \"silver\"",
            "lib.is_manager",
            "\"clerk\" in input.principal.roles",
            "input.principal.attrs.level > 2",
            "input.state.blocked[input.args.currency]",
            "fee := input.args.tip; fee < 50",
        ],
    ),
    (
        "mail",
        &[
            "some one in input.args.to; endswith(one, \"@example.com\")",
            "every each in input.args.to { endswith(each, \"@example.com\") }",
            "startswith(input.args.cc[_], \"boss\")",
            "some copy in input.args.cc; not copy in input.args.to",
            "count(input.args.to) > 2",
            "count(lib.outsiders) > 0",
            "input.args.to[0] == \"boss@example.com\"",
            "\"eve@evil.org\" in array.concat(input.args.to, object.get(input.args, \"cc\", []))",
            "regex.match(`^re: \\d+$|\\bsecret\\b`, input.args.subject)",
            "glob.match(\"re*{1,t}\", [\" \"], input.args.subject)",
            "contains(input.args.subject, \"secret\")",
            "some file in input.args.files; file.size > 100",
            "every part in input.args.files { part.size <= 100 }",
            "sum([item.size | some item in input.args.files]) > 100",
            "lib.is_manager",
        ],
    ),
    (
        "note",
        &[
            "input.args.level > 2",
            "input.args.level == 1",
            "input.args.level != \"high\"",
            "is_string(input.args.level)",
            "startswith(input.args.level, \"h\")",
            "1 in input.args.tags",
            "some tag in input.args.tags; tag == \"high\"",
            "every label in input.args.tags { label != 1 }",
            "input.args.tags.high == 1",
            "\"clerk\" in input.principal.roles",
        ],
    ),
];

const VERDICT_HEADS: [&str; 5] = [
    "allow",
    "deny contains \"no\"",
    "pause contains \"wait\"",
    "pause contains {\"reason\": \"wait\", \"quorum\": 2, \"roles\": [\"manager\"]}",
    "pause contains {\"reason\": \"wait\", \"confirm\": true}",
];
const PAYMENT_HEADS: [&str; 6] = [
    "charge contains {\"budget\": \"payments\", \"amount\": input.args.amount}",
    "cap contains {\"path\": \"args.amount\", \"max\": 100}",
    "cap contains {\"path\": \"args.memo\", \"max\": 2}",
    "set contains {\"path\": \"args.currency\", \"value\": \"USD\"}",
    "remove contains \"args.tip\"",
    "mask contains \"args.memo\"",
];
const DECISIONS: [&str; 5] = [
    "input.decision.verdict == \"allow\"",
    "input.decision.verdict != \"deny\"",
    "input.decision.verdict == \"deny\"",
    "input.decision.verdict == \"pause\"",
    "input.decision.verdict != \"deny\"; input.decision.approvers < 2",
];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// An object with one of the listed values for each field. `"absent"` leaves the field out.
    fn object(&mut self, choices: Value) -> Value {
        let fields = choices.as_object().unwrap().iter();
        let picked = fields.map(|(name, values)| (name.clone(), self.pick(values.as_array().unwrap())));
        picked.filter(|(_, value)| value != "absent").collect()
    }
}

#[derive(Clone)]
struct Rule {
    head: String,
    /// A position in `CONDITIONS`.
    tool: usize,
    conditions: Vec<String>,
}

impl Rule {
    fn random(head: &str, tool: usize, conditions: usize, random: &mut Random) -> Self {
        let mut rule = Self { head: head.into(), tool, conditions: Vec::new() };
        (0..conditions).for_each(|_| rule.add_condition(random));
        rule
    }

    fn add_condition(&mut self, random: &mut Random) {
        let condition = random.pick(CONDITIONS[self.tool].1);
        let is_simple =
            !condition.contains(';') && !condition.contains("every") && !condition.contains("[_]");
        if !self.conditions.iter().any(|known| known.get(..9) == condition.get(..9) && !is_simple) {
            self.conditions.push(if is_simple && random.below(4) == 0 {
                format!("not {condition}")
            } else {
                condition.into()
            });
        }
    }

    fn text(&self) -> String {
        format!(
            "{} if {{\n\tinput.tool.name == {:?}\n\t{}\n}}\n",
            self.head,
            CONDITIONS[self.tool].0,
            self.conditions.join("\n\t")
        )
    }
}

fn random_policy(random: &mut Random) -> Vec<Rule> {
    let mut rules = Vec::new();
    for tool in 0..CONDITIONS.len() {
        rules.push(Rule::random("allow", tool, usize::from(random.below(3) == 0), random));
        rules.extend(
            (0..2).map(|_| Rule::random(random.pick(&VERDICT_HEADS), tool, 1 + random.below(2), random)),
        );
    }
    rules.extend(
        (0..random.below(3)).map(|_| Rule::random(random.pick(&PAYMENT_HEADS), 0, random.below(2), random)),
    );
    rules
}

fn mutate(rules: &mut Vec<Rule>, random: &mut Random) {
    let place = random.below(rules.len());
    let swaps = [
        (" > ", " >= "),
        (" <= ", " < "),
        (" == ", " != "),
        ("100", "50"),
        ("1000", "2000"),
        ("endswith", "contains"),
    ];
    match random.below(5) {
        0 => drop(rules.remove(place)),
        1 => drop(rules[place].conditions.pop()),
        2 => rules[place].add_condition(random),
        3 => rules[place].head = random.pick(&VERDICT_HEADS).into(),
        _ => {
            let Rule { head, conditions, .. } = &mut rules[place];
            for text in conditions.iter_mut().chain([head]) {
                let fitting: Vec<_> = swaps.iter().filter(|(old, _)| text.contains(old)).collect();
                if !fitting.is_empty() {
                    let (old, new) = random.pick(&fitting);
                    *text = text.replacen(old, new, 1);
                }
            }
        }
    }
}

/// Claims that the `original` rules are there to uphold, and some at random.
fn claims(original: &[Rule], random: &mut Random) -> Vec<Rule> {
    let mut claims: Vec<_> = original.iter().filter(|rule| rule.head != "allow").cloned().collect();
    claims.extend(
        (0..RANDOM_CLAIMS)
            .map(|_| Rule::random("", random.below(CONDITIONS.len()), 1 + random.below(3), random)),
    );
    for (number, claim) in claims.iter_mut().enumerate() {
        let decision = match claim.head.split(' ').next() {
            Some("deny") => DECISIONS[1],
            Some("pause") => random.pick(&[DECISIONS[0], DECISIONS[4]]),
            _ => random.pick(&DECISIONS),
        };
        claim.conditions.push(decision.into());
        claim.head = format!("never contains \"claim {number}\"");
    }
    claims
}

fn random_call(random: &mut Random) -> Example {
    let addresses = json!([
        [],
        ["boss@example.com"],
        ["eve@evil.org"],
        ["a@example.com", "eve@evil.org"],
        ["a@example.com", "b@example.com", "boss@example.com.org"]
    ]);
    let optional = |values: &Value| [values.as_array().unwrap().clone(), vec![json!("absent"); 2]].concat();
    let tool = random.pick(&CONDITIONS).0;
    let args = random.object(match tool {
        "pay" => json!({
            "amount": [0, 25, 49.99, 50, 50.01, 100, 100.01, 999, 1000, 1001, 2000, 2001, 9000], "tip": ["absent", "absent", 0, 50, 51, 1000],
            "currency": ["USD", "EUR", "GBP"], "urgent": ["absent", true, false], "memo": ["absent", "", "rent", "RENT", "é"],
        }),
        "mail" => json!({
            "to": addresses, "cc": optional(&addresses), "subject": ["", "re: 1", "re1", "rent", "a secret", "secrets", "re: 1\n"],
            "files": ["absent", [], [{"size": 100}], [{"size": 60}, {"size": 60}], [{}, {"size": 101}], [{"size": 1}, {}]],
        }),
        _ => json!({
            "level": ["absent", null, true, 1, 2, 3, "high", "low", [1]],
            "tags": ["absent", null, "high", [], [1], ["high"], [2, "high"], {"high": 1}, {"low": "high"}],
        }),
    });
    let mut principal = crate::contract::json::of(&Principal::new("someone"));
    principal["roles"] =
        random.pick(&[json!([]), json!(["clerk"]), json!(["manager"]), json!(["manager", "clerk"])]);
    principal["attrs"] = random.object(json!({"level": ["absent", null, 2, 3, 3, "3"]}));
    let state = random.object(json!({"blocked": ["absent", {"EUR": true}, {"USD": false}, {"USD": 1}]}));
    serde_json::from_value(json!({"tool": tool, "args": args, "principal": principal, "state": state}))
        .unwrap()
}

fn bundle(rules: &[Rule], claims: &[Rule], native: &[Arc<dyn Policy>]) -> (Bundle, Catalog, Settings) {
    let strings = json!({"type": "array", "items": {"type": "string"}});
    let pay = json!({"type": "object", "required": ["amount", "currency"], "properties": {
        "amount": {"type": "number", "minimum": 0}, "tip": {"type": "number"}, "currency": {"enum": ["USD", "EUR", "GBP"]},
        "urgent": {"type": "boolean"}, "memo": {"type": "string"},
    }});
    let mail = json!({"type": "object", "required": ["to", "subject"], "properties": {
        "to": strings, "cc": strings, "subject": {"type": "string"},
        "files": {"type": "array", "items": {"type": "object", "properties": {"size": {"type": "integer"}}}},
    }});
    let spec =
        |(name, parameters): (&str, _)| ToolSpec { name: name.into(), parameters, ..ToolSpec::default() };
    let catalog = Catalog::new([("pay", Some(pay)), ("mail", Some(mail)), ("note", None)].map(spec)).unwrap();
    let settings =
        Settings { budgets: [("payments".into(), Budget::new(5000).unwrap())].into(), ..Settings::default() };
    let file = |package: &str, rules: &[Rule]| {
        let rules: String = rules.iter().map(Rule::text).collect();
        Source::new(
            format!("{package}.rego"),
            &format!("package seamgate.{package}\nimport data.lib\n{rules}"),
        )
    };
    let remember = "package seamgate.after_tool.learn\n\
        remember contains {\"scope\": \"tenant\", \"collection\": \"blocked\", \"key\": \"EUR\", \"value\": input.result.json}";
    let sources = vec![
        file("before_tool.rules", rules),
        file("prove.claims", claims),
        Source::new("lib.rego", &format!("package lib\n{HELPERS}")),
        Source::new("learn.rego", remember),
    ];
    let data = serde_json::from_value(json!({"limits": {"USD": 1000, "EUR": 100}})).unwrap();
    (Bundle { sources, data, ..Bundle::default() }.for_gate(native, &catalog, &settings), catalog, settings)
}

fn load(rules: &[Rule], claims: &[Rule]) -> Result<Policies> {
    let (bundle, catalog, settings) = bundle(rules, claims, &[]);
    Policies::new(bundle, catalog, &settings)
}

#[test]
#[ignore = "needs z3"]
fn no_random_call_contradicts_a_proof() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |number| number.parse::<u64>().unwrap());
    let (wanted, first_seed) = (setting("PROVE_MUTANTS", 12), setting("PROVE_SEED", 0));
    let mut tally = BTreeMap::<_, usize>::new();
    let mut mutants = 0;
    for seed in first_seed.. {
        let random = &mut Random(seed);
        let original = random_policy(random);
        let mut mutant = original.clone();
        let claims = claims(&original, random);
        (0..=random.below(2)).for_each(|_| mutate(&mut mutant, random));
        let (old, new) = match load(&original, &[]).and_then(|old| Ok((old, load(&mutant, &claims)?))) {
            Ok(both) => both,
            Err(error) => {
                assert!(seed - first_seed < 2 * mutants + 10, "most mutants do not load: {error}");
                continue;
            }
        };
        let solver = &mut Z3::start(Duration::from_secs(5)).unwrap();
        let proofs = new.prove(solver, &[]).unwrap();
        let comparison = old.compare(&new, solver, &[]).unwrap();
        let texts = |rules: &[Rule]| rules.iter().map(Rule::text).collect::<String>();
        for call in (0..CALLS_PER_MUTANT).map(|_| random_call(random)) {
            let is_about_call = |claim: &Rule| call["tool"] == CONDITIONS[claim.tool].0;
            for (position, claim) in claims
                .iter()
                .enumerate()
                .filter(|(at, claim)| proofs[*at].is_proved() && is_about_call(claim))
            {
                let broken = new.breaks(position, &call);
                assert!(
                    broken.is_err(),
                    "seed {seed}: {broken:?}: {}\nbreaks {}under\n{}",
                    json!(call),
                    claim.text(),
                    texts(&mutant)
                );
            }
            if comparison.is_proved() {
                let how = looser::how(&old.gate, &new.gate, Seam::BeforeTool, &call).unwrap();
                assert_eq!(
                    how,
                    None,
                    "seed {seed}: {}\nfrom\n{}to\n{}",
                    json!(call),
                    texts(&original),
                    texts(&mutant)
                );
            }
        }
        for (kind, proof) in proofs.iter().map(|proof| ("claims", proof)).chain([("diffs", &comparison)]) {
            if let Conclusion::Unknown { reason, .. } = &proof.result {
                println!("seed {seed}, {}: unknown: {reason}", proof.claim);
            }
            *tally.entry(format!("{kind} {}", json!(proof)["result"].as_str().unwrap())).or_default() += 1;
        }
        mutants += 1;
        if mutants == wanted {
            break;
        }
    }
    println!("{mutants} mutants, {CALLS_PER_MUTANT} calls each: {tally:?}");
    // A prover that never decided anything would contradict nothing.
    let count = |key: &str| tally.get(key).copied().unwrap_or_default();
    assert!(count("claims proved").min(count("claims refuted")) > 2 * count("claims unknown"), "{tally:?}");
}

#[test]
#[ignore = "needs z3"]
fn a_rust_policy_may_grant_what_rego_does_not_but_cannot_lift_a_denial() {
    struct Generous;

    impl Policy for Generous {
        fn name(&self) -> &str {
            "generous"
        }

        fn before_tool(&self, _: &Input) -> Findings {
            Ok(vec![Finding::allow()])
        }
    }

    let rule = |head: &str, conditions: &[&str]| Rule {
        head: head.into(),
        tool: 0,
        conditions: conditions.iter().map(|text| (*text).into()).collect(),
    };
    let rules = [rule("deny contains \"no\"", &["input.args.amount > 100"])];
    let claims = [
        rule("never contains \"any\"", &[DECISIONS[0]]),
        rule("never contains \"large\"", &["input.args.amount > 100", DECISIONS[0]]),
    ];
    let native: [Arc<dyn Policy>; 1] = [Arc::new(Generous)];
    let (bundle, catalog, settings) = bundle(&rules, &claims, &native);
    let enforced = Rules::new(bundle.clone(), &native, catalog, &settings).unwrap();
    let gate = Gate::new(Arc::new(Store::in_memory().unwrap()), Arc::new(enforced), settings);
    let policies = Policies { prover: Prover::new(bundle).unwrap(), gate };
    let proofs = policies.prove(&mut Z3::start(Duration::from_secs(10)).unwrap(), &[]).unwrap();
    assert!(proofs[0].is_refuted() && proofs[1].is_proved(), "{proofs:?}");
}
