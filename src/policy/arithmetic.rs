//! Arithmetic on numbers as the decimals that they were written as.
//!
//! regorus keeps a fraction as a double. A decimal of up to 15 digits can be recovered from its double, so
//! each operation recovers its operands, works in decimal, and keeps the double nearest to the result.

use anyhow::{Result, anyhow, bail, ensure};
use regorus::unstable::ArithOp;
use regorus::{Engine, Value};
use rust_decimal::Decimal;

use super::messages::{MISCALLED, kind};

const MAX_FACTOR_DIGITS: usize = 2000;

pub(super) const OPERATORS: [(ArithOp, &str); 5] =
    [(ArithOp::Add, "+"), (ArithOp::Sub, "-"), (ArithOp::Mul, "*"), (ArithOp::Div, "/"), (ArithOp::Mod, "%")];

/// Gives `engine` the function that hardened rules call for an operator.
pub(super) fn install(engine: &mut Engine) -> Result<()> {
    let operator = |arguments: Vec<Value>| {
        let [symbol, left, right] = arguments.as_slice() else { bail!(MISCALLED) };
        let symbol = symbol.as_string()?;
        let known = OPERATORS.iter().find(|(_, known)| *known == &**symbol);
        apply(&known.ok_or_else(|| anyhow!(MISCALLED))?.0, left, right)
    };
    engine.add_extension("__arithmetic".into(), 3, Box::new(operator))
}

/// The exact `sum` or `product` of `items`.
pub(super) fn total(name: &str, items: Vec<&Value>) -> Result<Value> {
    let (operator, start) = if name == "sum" { (ArithOp::Add, 0_u64) } else { (ArithOp::Mul, 1) };
    items.into_iter().try_fold(start.into(), |total, item| apply(&operator, &total, item))
}

pub(super) fn symbol(operator: &ArithOp) -> &'static str {
    OPERATORS.iter().find(|(known, _)| known == operator).map_or("", |(_, symbol)| symbol)
}

pub(super) fn apply(operator: &ArithOp, left: &Value, right: &Value) -> Result<Value> {
    let (one, other) = match (operator, left, right) {
        (_, Value::Number(one), Value::Number(other)) => (one, other),
        (ArithOp::Sub, Value::Set(whole), Value::Set(part)) => {
            let rest: std::collections::BTreeSet<_> =
                whole.iter().filter(|item| !part.contains(item)).cloned().collect();
            return Ok(rest.into());
        }
        _ => bail!("`{}` cannot be applied to {} and {}", symbol(operator), kind(left), kind(right)),
    };
    let divides = matches!(operator, ArithOp::Div | ArithOp::Mod);
    ensure!(!divides || *right != Value::from(0_u64), "divide by zero");
    let are_whole = one.is_integer() && other.is_integer();
    if !are_whole && let Some(exact) = in_decimal(operator, &one.format_decimal(), &other.format_decimal()) {
        return Value::from_numeric_string(&exact.normalize().to_string());
    }
    // Integers have arbitrary precision, and each multiplication could double their length, so factors are
    // limited.
    let is_huge = |number: &Value| number.as_i128().is_err() && number.to_string().len() > MAX_FACTOR_DIGITS;
    ensure!(*operator != ArithOp::Mul || !(is_huge(left) || is_huge(right)), "a number is too large");
    Ok(Value::from(match operator {
        ArithOp::Add => one.add(other)?,
        ArithOp::Sub => one.sub(other)?,
        ArithOp::Mul => one.mul(other)?,
        ArithOp::Div => one.clone().divide(other)?,
        ArithOp::Mod if are_whole => one.clone().modulo(other)?,
        ArithOp::Mod => bail!("`%` takes whole numbers"),
    }))
}

/// `None` if 28 decimal digits cannot hold the result. The caller then falls back on doubles.
fn in_decimal(operator: &ArithOp, left: &str, right: &str) -> Option<Decimal> {
    let (left, right) = (Decimal::from_str_exact(left).ok()?, Decimal::from_str_exact(right).ok()?);
    let product = |one: Decimal, other: Decimal| {
        one.checked_mul(other).filter(|product| product.scale() == one.scale() + other.scale())
    };
    match operator {
        ArithOp::Add => left.checked_add(right),
        ArithOp::Sub => left.checked_sub(right),
        ArithOp::Mul => product(left, right),
        ArithOp::Div => {
            let quotient = left.checked_div(right)?.normalize();
            (product(quotient, right)? == left).then_some(quotient)
        }
        ArithOp::Mod => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn number(text: &str) -> Value {
        Value::from_numeric_string(text).unwrap()
    }

    fn scaled(units: i64, scale: u32) -> Value {
        number(&Decimal::new(units, scale).to_string())
    }

    #[test]
    fn a_quotient_is_exact_if_it_ends_and_extremes_stay_doubles() {
        for (left, operator, right, expected) in [
            ("3.3", ArithOp::Div, "3", "1.1"),
            ("0.3", ArithOp::Div, "0.1", "3"),
            ("10", ArithOp::Div, "4", "2.5"),
            ("1", ArithOp::Div, "3", "0.3333333333333333"),
            ("1e-20", ArithOp::Mul, "1e-20", "1e-40"),
            ("0", ArithOp::Mul, "1.25", "0"),
            ("18446744073709551615", ArithOp::Add, "1", "18446744073709551616"),
        ] {
            assert_eq!(apply(&operator, &number(left), &number(right)).unwrap(), number(expected), "{left}");
        }
        assert!(apply(&ArithOp::Div, &number("1.5"), &number("0.0")).is_err());
        assert!(apply(&ArithOp::Add, &number("1"), &Value::Null).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn amounts_agree_with_whole_cents(one in -99_999_999_i64..99_999_999, other in 1_i64..9_999_999) {
            let on_cents = |operator| apply(&operator, &scaled(one, 2), &scaled(other, 2)).unwrap();
            prop_assert_eq!(on_cents(ArithOp::Add), scaled(one + other, 2));
            prop_assert_eq!(on_cents(ArithOp::Sub), scaled(one - other, 2));
            let product = on_cents(ArithOp::Mul);
            prop_assert_eq!(&product, &scaled(one * other, 4));
            prop_assert_eq!(apply(&ArithOp::Div, &product, &scaled(other, 2)).unwrap(), scaled(one, 2));
        }
    }
}
