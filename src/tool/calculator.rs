//! Exact arithmetic on fractions.

use num_rational::BigRational as Number;
use num_traits::{Signed, ToPrimitive, Zero};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Tool;
use crate::contract::{Effect, ToolError};

/// The largest size of a numerator or denominator: about 1,200 digits.
const MAX_BITS: u64 = 4096;
const MAX_DEPTH: usize = 64;
const ROUNDED_PLACES: usize = 12;
const TOO_LARGE: &str = "a number has too many digits; the most is about 1,200";
const BY_ZERO: &str = "it divides by zero";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// Decimal numbers, `+ - * /`, `%` for a remainder, `^` for a whole power, and brackets.
    #[schemars(length(max = 1000))]
    expression: String,
}

impl Tool {
    /// `calculator`, which works out an `expression` exactly: `0.1 + 0.2` is `0.3`.
    pub fn calculator() -> Self {
        let run =
            |args: Args, _| async move { calculate(&args.expression).map_err(ToolError::did_not_happen) };
        Self::new("calculator", "Work out arithmetic exactly", run)
            .effect(Effect::Read)
            .outside_content(false)
    }
}

fn calculate(expression: &str) -> Result<String, String> {
    let mut reader = Reader { rest: expression, depth: 0 };
    let value = reader.sum()?;
    if reader.rest.trim().is_empty() { Ok(show(&value)) } else { Err(reader.expected("an operator")) }
}

struct Reader<'a> {
    rest: &'a str,
    depth: usize,
}

impl Reader<'_> {
    fn take(&mut self, sign: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at `{rest}`; use numbers like 1234.5, + - * / % ^ and brackets"),
        }
    }

    fn sum(&mut self) -> Result<Number, String> {
        let mut value = self.product()?;
        while let Some(sign) = ["+", "-"].into_iter().find(|sign| self.take(sign)) {
            let term = self.product()?;
            value = bounded(if sign == "+" { value + term } else { value - term })?;
        }
        Ok(value)
    }

    fn product(&mut self) -> Result<Number, String> {
        let mut value = self.signed()?;
        while let Some(sign) = ["*", "/", "%"].into_iter().find(|sign| self.take(sign)) {
            value = bounded(match (sign, self.signed()?) {
                ("*", factor) => value * factor,
                (_, divisor) if divisor.is_zero() => return Err(BY_ZERO.into()),
                ("/", divisor) => value / divisor,
                (_, divisor) => value % divisor,
            })?;
        }
        Ok(value)
    }

    fn signed(&mut self) -> Result<Number, String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("it nests more than {MAX_DEPTH} deep"));
        }
        let value = match ["+", "-"].into_iter().find(|sign| self.take(sign)) {
            Some("-") => -self.signed()?,
            Some(_) => self.signed()?,
            None => self.power()?,
        };
        self.depth -= 1;
        Ok(value)
    }

    fn power(&mut self) -> Result<Number, String> {
        let base = self.operand()?;
        if !(self.take("^") || self.take("**")) {
            return Ok(base);
        }
        let exponent = self.signed()?;
        if !exponent.is_integer() {
            return Err("only a whole power is exact".into());
        }
        let exponent = exponent.to_integer().to_i32().ok_or(TOO_LARGE)?;
        if base.is_zero() && exponent < 0 {
            return Err(BY_ZERO.into());
        }
        if bits(&base).saturating_sub(1) * u64::from(exponent.unsigned_abs()) > MAX_BITS {
            return Err(TOO_LARGE.into());
        }
        bounded(base.pow(exponent))
    }

    fn operand(&mut self) -> Result<Number, String> {
        if self.take("(") {
            let value = self.sum()?;
            return if self.take(")") { Ok(value) } else { Err(self.expected("`)`")) };
        }
        let length = self.rest.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b'.').count();
        let (number, rest) = self.rest.split_at(length);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let value = format!("{whole}{fraction}/1{}", "0".repeat(fraction.len())).parse();
        let value = value.map_err(|_| self.expected("a number"))?;
        self.rest = rest;
        bounded(value)
    }
}

fn bits(value: &Number) -> u64 {
    value.numer().bits().max(value.denom().bits())
}

fn bounded(value: Number) -> Result<Number, String> {
    if bits(&value) > MAX_BITS { Err(TOO_LARGE.into()) } else { Ok(value) }
}

/// Formats `value` as a decimal if that is exact, and otherwise as a fraction with an approximation.
fn show(value: &Number) -> String {
    let decimal = |places: usize| {
        let scale = num_traits::pow(Number::from_integer(10.into()), places);
        let scaled = value.abs() * scale;
        let digits = format!("{:0>1$}", scaled.round().to_string(), places + 1);
        let (whole, fraction) = digits.split_at(digits.len() - places);
        let text = format!("{}{whole}.{fraction}", if value.is_negative() { "-" } else { "" });
        (text, scaled.is_integer())
    };
    // If a denominator of n bits has only the factors 2 and 5, it divides 10^n, so n places are enough.
    match decimal(value.denom().bits() as usize) {
        (exact, true) => exact.trim_end_matches('0').trim_end_matches('.').into(),
        _ => format!("{value} (about {})", decimal(ROUNDED_PLACES).0),
    }
}

#[cfg(test)]
mod tests {
    use super::calculate;

    #[test]
    fn results_are_exact() {
        for (expression, expected) in [
            ("0.1 + 0.2", "0.3"),
            ("19.99 * 3 - .97", "59"),
            ("10 * (4 + 6)", "100"),
            ("1 - 1", "0"),
            ("-2^2 + 2**-3", "-3.875"),
            ("2^3^2 % 10", "2"),
            ("2^64 + 1", "18446744073709551617"),
            ("1 / 3 * 3", "1"),
            ("-2 / 3", "-2/3 (about -0.666666666667)"),
        ] {
            assert_eq!(calculate(expression).unwrap(), expected, "{expression}");
        }
    }

    #[test]
    fn what_has_no_exact_small_answer_is_refused() {
        for (expression, expected) in [
            ("1 / (2 - 2)", "by zero"),
            ("0 ^ -1", "by zero"),
            ("9^9^9", "too many digits"),
            ("2 ^ 0.5", "whole power"),
            ("1,000", "an operator at `,000`"),
            ("1.2.3", "a number"),
            ("", "a number at the end"),
            (&"(".repeat(900), "nests"),
        ] {
            assert!(calculate(expression).unwrap_err().contains(expected), "{expression}");
        }
    }
}
