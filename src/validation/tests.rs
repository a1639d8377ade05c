//! Compares the bounded validator with the plain one, and tests it on values that the plain one cannot
//! finish.

use proptest::prelude::*;
use serde_json::json;

use super::*;

/// So long that only the limits on memory, which do not depend on the machine, can end a test.
const AMPLE: Duration = Duration::from_secs(3600);

fn check(schema: &Value, value: &Value) -> Result<(), Rejection> {
    Schema::new(schema).unwrap().check_within(value, "it", AMPLE)
}

fn mismatches(messages: &[&str]) -> Result<(), Rejection> {
    Err(Rejection::Mismatches(messages.iter().map(ToString::to_string).collect()))
}

/// A filter whose operators are alternatives under `combinator`.
fn filter(combinator: &str) -> Value {
    let node =
        |op| json!({"type": "object", "properties": {"op": {"const": op}, "args": {"items": {"$ref": "#"}}}});
    json!({combinator: [node("and"), node("or"), node("not"), {"type": "string"}]})
}

fn nested(depth: usize, leaf: Value) -> Value {
    (0..depth).fold(leaf, |inner, _| json!({"op": "not", "args": [inner]}))
}

#[test]
fn errors_that_multiply_with_depth_are_not_built() {
    for combinator in ["anyOf", "oneOf"] {
        assert_eq!(check(&filter(combinator), &nested(30, json!("leaf"))), Ok(()));
        assert_eq!(check(&filter(combinator), &nested(30, json!(1))), mismatches(&[]));
    }
    let shallow = check(&filter("anyOf"), &nested(3, json!(1)));
    assert_eq!(
        shallow,
        mismatches(&["it is not valid under any of the schemas listed in the 'anyOf' keyword"])
    );
}

#[test]
fn of_too_many_mismatches_only_the_first_is_described() {
    let twice = json!({"items": {"$ref": "#"}});
    let doubling = json!({"type": "array", "allOf": [twice, twice]});
    let deep = (0..60).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(
        check(&doubling, &deep),
        mismatches(&[&format!("`0{}` is not of type \"array\"", "/0".repeat(59))])
    );

    let strings = json!({"items": {"type": "string"}});
    assert_eq!(check(&strings, &json!(vec![1; 400_000])), mismatches(&["`0` is not of type \"string\""]));
}

#[test]
fn copies_of_the_value_and_of_its_keys_count_as_memory() {
    let megabyte = "a".repeat(1 << 20);
    assert_eq!(
        check(&json!({"anyOf": vec![json!({"type": "null"}); 200]}), &json!(megabyte)),
        mismatches(&[])
    );
    let schema = json!({"additionalProperties": {"items": {"type": "null"}}});
    let found = check(&schema, &json!({megabyte: vec![1; 10_000]}));
    assert!(matches!(found, Err(Rejection::Mismatches(first)) if first.len() == 1));
}

/// None of these would end for hours, so a test that ends at all shows that the work has stopped.
#[test]
fn a_search_that_cannot_finish_is_stopped() {
    let long = "a".repeat(4_000_000);
    let quadratic = "(?=.*[0-9])(?=.*[A-Z])";
    let names = json!({quadratic: {"type": "null"}});
    // Each position in a text without repeats is a new state of the automaton.
    let varied: String = (0..200_000_u32).map(|number| format!("{number:b}")).collect();
    for (schema, value) in [
        (json!({"pattern": quadratic}), json!(long)),
        (json!({"not": {"pattern": quadratic}}), json!(long)),
        (json!({"pattern": "1[01]{20000}2"}), json!(varied)),
        (json!({"propertyNames": {"pattern": quadratic}}), json!({&long: 1})),
        (json!({"patternProperties": names}), json!({&long: 1})),
        (json!({"patternProperties": names, "additionalProperties": false}), json!({&long: 1})),
        (json!({"allOf": [{"patternProperties": names}], "unevaluatedProperties": false}), json!({&long: 1})),
    ] {
        let found = Schema::new(&schema).unwrap().check_within(&value, "it", Duration::from_millis(50));
        assert_eq!(found, Err(Rejection::Undecided("took more than 50ms".into())), "{schema}");
    }
}

#[test]
fn every_keyword_that_walks_a_value_is_metered() {
    let items = json!((0..10_000).collect::<Vec<_>>());
    let members: Value = (0..10_000).map(|number| (number.to_string(), number)).collect();
    for (schema, value) in [
        (json!({"uniqueItems": true}), &items),
        (json!({"contains": {"const": -1}}), &items),
        (json!({"if": {"items": {"minimum": 0}}, "then": false}), &items),
        (json!({"unevaluatedItems": {"type": "integer"}}), &items),
        (json!({"unevaluatedProperties": {"type": "integer"}}), &members),
        (json!({"propertyNames": {"maxLength": 9}}), &members),
    ] {
        assert_eq!(
            Schema::new(&schema).unwrap().decide(value, Duration::ZERO),
            Err(Stopped::Time),
            "{schema}"
        );
    }
    // The meter starts afresh, and a small value is done before it reads the clock.
    assert_eq!(
        Schema::new(&json!({"items": {"minimum": 0}})).unwrap().decide(&json!([1]), Duration::ZERO),
        Ok(true)
    );
}

#[test]
fn an_unfinished_search_is_not_a_mismatch() {
    let found = check(&json!({"not": {"pattern": r"^(a|aa)*\1b(?!c)"}}), &json!("a".repeat(60) + "cb"));
    assert_eq!(found, Err(Rejection::Undecided("made a `pattern` backtrack too often".into())));
}

#[test]
fn long_texts_still_match_every_kind_of_pattern() {
    let long = json!("a".repeat(20_000) + "1");
    for pattern in
        ["^[a-z0-9]+$", r"^(?=.*\d)(?=.*a).{8,}$", r"^(?!\s*$).+", r"(a)\1\d", "^.{1,999999}$", r"1\b"]
    {
        assert_eq!(check(&json!({"pattern": pattern}), &long), Ok(()), "{pattern}");
    }
    assert_eq!(check(&json!({"pattern": "^a+$"}), &long), mismatches(&["it does not match \"^a+$\""]));
}

#[test]
fn a_bad_pattern_is_refused_where_it_stands() {
    for pattern in [json!("("), json!(7)] {
        let schema = json!({"properties": {"q": {"pattern": pattern}}});
        let told = |error: ValidationError<'_>| (error.to_string(), error.instance_path().to_string());
        assert_eq!(Schema::new(&schema).err().map(told), jsonschema::validator_for(&schema).err().map(told));
    }
}

#[test]
fn items_that_collide_in_the_plain_validator_are_told_apart() {
    // Each nests empty arrays in its own way.
    let shape = |number: u32| {
        (0..15).map(|bit| if number >> bit & 1 == 1 { json!([[]]) } else { json!([]) }).collect()
    };
    let mut items: Vec<Value> = (0..20_000).map(shape).collect();
    items.extend([json!(u64::MAX), json!(u64::MAX - 1), json!(0), json!({"a": 1, "b": 2.5})]);
    let unique = json!({"uniqueItems": true});
    assert_eq!(check(&unique, &json!(items)), Ok(()));
    for again in [json!(-0.0), json!({"b": 2.5, "a": 1.0})] {
        let repeated = [&items[19_980..], &[again]].concat();
        assert_eq!(check(&unique, &json!(repeated)), mismatches(&["it has non-unique elements"]));
    }
}

#[test]
fn a_string_that_holds_a_regex_or_json_is_bounded_too() {
    let keywords = json!({"r": {"format": "regex"}, "j": {"contentMediaType": "application/json"}});
    let old = json!({"$schema": "http://json-schema.org/draft-07/schema#", "properties": keywords});
    let undecided = |cause: &str| Err(Rejection::Undecided(cause.into()));
    assert_eq!(check(&old, &json!({"r": "(a)", "j": "[{}]"})), Ok(()));
    assert_eq!(check(&old, &json!({"r": "("})), mismatches(&["`r` is not a \"regex\""]));
    assert!(matches!(check(&old, &json!({"j": "["})), Err(Rejection::Mismatches(_))));

    let regex = json!({"r": "a".repeat(70_000)});
    let objects = json!({"j": r#"{"a":1},"#.repeat(500_000)});
    assert_eq!(check(&old, &regex), undecided("met a regular expression of more than 64 KiB"));
    assert_eq!(check(&old, &objects), undecided("needed more than 256 MiB"));
    for value in [regex, objects] {
        assert_eq!(check(&json!({"properties": keywords}), &value), Ok(()));
    }
}

fn values() -> impl Strategy<Value = Value> {
    let leaves =
        [json!(null), json!(true), json!(1), json!(1.0), json!(2.5), json!(""), json!("a1"), json!("Bé")];
    prop::sample::select(leaves.to_vec()).prop_recursive(3, 24, 4, |inner| {
        let name = prop::sample::select(vec!["a", "b", "x1"]);
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((name, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn schemas() -> impl Strategy<Value = Value> {
    let leaves = vec![
        json!(false),
        json!({"type": ["string", "integer"]}),
        json!({"pattern": r"^(?=.*\d)a", "minLength": 2}),
        json!({"pattern": "B(?!x)"}),
        json!({"enum": [1, "a1", [1]]}),
        json!({"required": ["a"], "maxProperties": 1}),
        json!({"uniqueItems": true, "multipleOf": 0.5}),
    ];
    prop::sample::select(leaves).prop_recursive(3, 12, 2, |inner| {
        (inner.clone(), inner, 0..9).prop_map(|(one, other, shape)| match shape {
            0 => json!({"anyOf": [one, other]}),
            1 => json!({"oneOf": [one, other]}),
            2 => json!({"allOf": [one], "not": other}),
            3 => json!({"if": one, "then": other}),
            4 => json!({"properties": {"a": one}, "additionalProperties": other}),
            5 => json!({"patternProperties": {r"\d": one}, "unevaluatedProperties": other}),
            6 => json!({"prefixItems": [one], "unevaluatedItems": other}),
            7 => json!({"propertyNames": one, "contains": other}),
            _ => json!({"items": one}),
        })
    })
}

proptest! {
    #[test]
    fn verdicts_and_messages_are_those_of_the_plain_validator(
        schema in schemas(),
        values in prop::collection::vec(values(), 8),
    ) {
        let plain = jsonschema::validator_for(&schema).unwrap();
        let bounded = Schema::new(&schema).unwrap();
        for value in &values {
            let describe = |error: ValidationError<'_>| {
                let path = error.instance_path().to_string();
                let subject = path.strip_prefix('/').map_or("it".into(), |path| format!("`{path}`"));
                error.masked_with(subject).to_string()
            };
            let mut expected: Vec<_> = plain.iter_errors(value).take(MISMATCHES_SHOWN).map(describe).collect();
            let mut found = match bounded.check_within(value, "it", AMPLE) {
                Ok(()) => Vec::new(),
                Err(Rejection::Mismatches(found)) if !found.is_empty() => found,
                Err(other) => vec![format!("{other:?}")],
            };
            expected.sort();
            found.sort();
            prop_assert_eq!(found, expected);
        }
    }
}
