//! Validation with limits on time and memory gives the plain validator's verdict, or none.

use super::Target;
use crate::contract::json;
use crate::validation::{Rejection, Schema};

pub(super) const TARGETS: &[Target] =
    &[Target { name: "schema", check, seeds, sources: &["src/validation"] }];

fn seeds() -> Vec<Vec<u8>> {
    let cases = [
        [
            r#"{"type":"object","required":["a"],"properties":{"a":{"enum":[1,"b"]}},"additionalProperties":false}"#,
            r#"{"a":1.0}"#,
        ],
        [
            r#"{"uniqueItems":true,"items":{"not":{"const":null}}}"#,
            r#"[0,1,2,3,4,5,6,7,8,9,[1],[[1]],{"a":1},"1",true,1e2,100]"#,
        ],
        [
            r#"{"patternProperties":{"^a":{"pattern":"^(?!b)\\w+$","maxLength":3}},"propertyNames":{"minLength":1}}"#,
            r#"{"ab":"cé"}"#,
        ],
        [
            r##"{"anyOf":[{"multipleOf":0.1,"type":"number"},{"prefixItems":[{"$ref":"#"}],"unevaluatedItems":false}]}"##,
            "[[0.3]]",
        ],
        [
            r#"{"$schema":"http://json-schema.org/draft-07/schema#","items":[{"format":"regex"},{"contentMediaType":"application/json"}]}"#,
            r#"["(?<a>b)","{}"]"#,
        ],
    ];
    cases.map(|case| case.join("\n").into_bytes()).into()
}

/// The first line is the schema, and the rest is the value.
fn check(input: &[u8]) {
    let Some((schema, value)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) else {
        return;
    };
    let (Ok(schema), Ok(value)) = (json::parse(schema), json::parse(value)) else { return };
    let Ok(limited) = Schema::new(&schema) else { return };
    let is_valid = match limited.check(&value, "the value") {
        Ok(()) => true,
        Err(Rejection::Mismatches(_)) => false,
        Err(Rejection::Undecided(_)) => return,
    };
    assert!(jsonschema::validator_for(&schema).ok().is_none_or(|plain| plain.is_valid(&value) == is_valid));
}
