//! The PostgreSQL tool changes nothing in a statement but its placeholders, and rounds no number in a result.

use std::collections::BTreeMap;

use num_rational::BigRational;
use serde_json::Value;
use serde_json::value::RawValue;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::decimal::exact_json;
use super::placeholders::Numbered;
use crate::fuzzing::{Target, literals};
use crate::tool::sql::Placeholder;

const PLACEHOLDERS: &str = "src/tool/postgres/placeholders.rs";
const DECIMALS: &str = "src/tool/postgres/decimal.rs";

pub(crate) const TARGETS: &[Target] = &[
    Target {
        name: "placeholders",
        check: placeholders,
        seeds: || literals(PLACEHOLDERS),
        sources: &[PLACEHOLDERS, "src/tool/sql.rs"],
    },
    Target { name: "sql-json", check: cell, seeds: || literals(DECIMALS), sources: &[DECIMALS] },
];

fn placeholders(input: &[u8]) {
    let Ok(sql) = str::from_utf8(input) else { return };
    let Ok(numbered) = Numbered::new(sql) else { return };
    assert_eq!(numbered.types.len(), numbered.placeholders.len());

    // The two texts differ only where a name became its number.
    let mut written = sql;
    let mut sent = numbered.sql.as_str();
    for (number, placeholder) in (1..).zip(&numbered.placeholders) {
        let name = match placeholder {
            Placeholder::Argument(name) => format!(":{name}"),
            Placeholder::Principal => "@principal".into(),
            Placeholder::Tenant => "@tenant".into(),
            Placeholder::IdempotencyKey => "@idempotency_key".into(),
        };
        let same = written.bytes().zip(sent.bytes()).take_while(|(one, other)| one == other).count();
        written = written[same..].strip_prefix(&name).unwrap();
        sent = sent[same..].strip_prefix(&format!(" ${number}")).unwrap();
    }
    assert_eq!(written, sent);

    // No number ended up in a string or a comment, or joined to its neighbour.
    let tokens =
        Tokenizer::new(&PostgreSqlDialect {}, &numbered.sql).with_unescape(false).tokenize().unwrap();
    let found: Vec<_> = tokens.into_iter().filter(|token| matches!(token, Token::Placeholder(_))).collect();
    let expected = (1..=numbered.placeholders.len()).map(|number| Token::Placeholder(format!("${number}")));
    assert_eq!(found, expected.collect::<Vec<_>>(), "{}", numbered.sql);
}

fn cell(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let read = exact_json(text);
    // The server sends only valid JSON. A cell that cannot be read exactly stays text.
    if let Ok(written) = serde_json::from_str::<&RawValue>(text)
        && read != text
    {
        assert_same(written.get(), &read);
    }
}

fn assert_same(written: &str, read: &Value) {
    match written.as_bytes()[0] {
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(written).unwrap();
            assert_eq!(items.len(), read.as_array().unwrap().len());
            items.iter().enumerate().for_each(|(index, item)| assert_same(item.get(), &read[index]));
        }
        b'{' => {
            // This fails on half of a surrogate pair, which the tool replaces.
            let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(written) else { return };
            assert_eq!(fields.len(), read.as_object().unwrap().len());
            fields.iter().for_each(|(name, field)| assert_same(field.get(), &read[name]));
        }
        b'-' | b'0'..=b'9' if read.is_number() => {
            assert_eq!(exact(written), exact(&read.to_string()), "{read}")
        }
        b'-' | b'0'..=b'9' => assert_eq!(read, written),
        _ => assert!(serde_json::from_str::<Value>(written).ok().is_none_or(|value| value == *read)),
    }
}

fn exact(number: &str) -> BigRational {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits: BigRational = format!("{whole}{fraction}").parse().unwrap();
    // Zero may have an exponent of any size.
    if digits == BigRational::default() {
        return digits;
    }
    digits
        * BigRational::from_integer(10.into()).pow(exponent.parse::<i32>().unwrap() - fraction.len() as i32)
}
