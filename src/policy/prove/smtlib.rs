//! Writing terms as SMT-LIB, and reading the solver's values back.
//!
//! Every name in a script is made up here. Users' text appears only in string literals, escaped.

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::Value;

use super::terms::{Op, Term};
use crate::contract::limits::ARGUMENT_BYTES;

const PREAMBLE: &str = "(declare-sort Json 0)
(declare-fun kind (Json) Int)
(declare-fun truth (Json) Bool)
(declare-fun number (Json) Real)
(declare-fun text (Json) String)
(declare-fun size (Json) Int)
(declare-fun field (Json String) Json)
(declare-fun item (Json Int) Json)
";

pub(super) struct Script {
    pub text: String,
    names: HashMap<Term, String>,
}

impl Script {
    pub(super) fn asserting<'a>(terms: impl IntoIterator<Item = &'a Term>) -> Self {
        let mut script = Self { text: PREAMBLE.into(), names: HashMap::new() };
        for term in terms {
            let name = script.name(term);
            let _ = writeln!(script.text, "(assert {name})");
        }
        script
    }

    /// How the script refers to `term`, which is defined if it was not yet.
    pub(super) fn name(&mut self, term: &Term) -> String {
        if let Some(name) = self.names.get(term) {
            return name.clone();
        }
        let definition = match &term.op {
            Op::Literal(text) => return text.to_string(),
            Op::Text(text) => return quoted(text),
            Op::Apply(function) => {
                let args: Vec<_> = term.args.iter().map(|argument| self.name(argument)).collect();
                Some(format!("({function} {})", args.join(" ")))
            }
            // A quantifier is a boolean of its own, which `Grounding` ties to its instances.
            Op::Variable(_) | Op::Bound(_) | Op::Exists(..) | Op::Free(_) => None,
        };
        let name = format!("t{}", self.names.len());
        let sort = term.sort;
        let _ = match definition {
            Some(definition) => writeln!(self.text, "(define-fun {name} () {sort:?} {definition})"),
            None => writeln!(self.text, "(declare-const {name} {sort:?})"),
        };
        self.names.insert(term.clone(), name.clone());
        name
    }
}

pub(super) fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        ' '..='~' if !['"', '\\'].contains(&character) => character.to_string(),
        _ => format!("\\u{{{:x}}}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

enum Expression {
    Atom(String),
    Text(String),
    List(Vec<Expression>),
}

/// The values in an answer to `get-value`, in order. One that JSON cannot hold is null.
pub(super) fn read_values(answer: &str) -> Option<Vec<Value>> {
    let Expression::List(pairs) = parse(answer)? else { return None };
    let value = |pair: &Expression| match pair {
        Expression::List(pair) => Some(pair.get(1)?.value().unwrap_or_default()),
        _ => None,
    };
    pairs.iter().map(value).collect()
}

fn parse(answer: &str) -> Option<Expression> {
    let mut open = Vec::new();
    let mut current = Vec::new();
    let mut characters = answer.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '(' => open.push(std::mem::take(&mut current)),
            ')' => {
                let list = std::mem::replace(&mut current, open.pop()?);
                current.push(Expression::List(list));
            }
            '"' => {
                let mut text = String::new();
                // A quote inside a string is written twice.
                while let Some(next) =
                    characters.next().filter(|next| *next != '"').or_else(|| characters.next_if_eq(&'"'))
                {
                    text.push(next);
                }
                current.push(Expression::Text(unescaped(&text)));
            }
            _ if character.is_whitespace() => {}
            _ => {
                let rest = std::iter::from_fn(|| {
                    characters.next_if(|next| !next.is_whitespace() && !"()".contains(*next))
                });
                current.push(Expression::Atom([character].into_iter().chain(rest).collect()));
            }
        }
    }
    current.pop()
}

fn unescaped(text: &str) -> String {
    let mut pieces = text.split("\\u{");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, piece| {
        let escape =
            piece.split_once('}').and_then(|(code, rest)| Some((u32::from_str_radix(code, 16).ok()?, rest)));
        match escape {
            Some((code, rest)) => {
                format!("{text}{}{rest}", char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
            }
            None => format!("{text}\\u{{{piece}"),
        }
    })
}

impl Expression {
    fn value(&self) -> Option<Value> {
        match self {
            Self::Text(text) => Some(text.as_str().into()),
            Self::Atom(word) => serde_json::from_str(word.strip_suffix(".0").unwrap_or(word)).ok(),
            Self::List(parts) => match parts.as_slice() {
                [Self::Atom(sign), operand] if sign == "-" => {
                    serde_json::from_str(&format!("-{}", operand.value()?)).ok()
                }
                [Self::Atom(name), pieces @ ..] if name == "str.++" => {
                    let texts = pieces.iter().map(|piece| Some(piece.value()?.as_str()?.to_owned()));
                    texts.collect::<Option<String>>().map(Value::from)
                }
                [Self::Atom(name), text, times] if name == "str.power" => {
                    let text = text.value()?;
                    let times = usize::try_from(times.value()?.as_u64()?).ok()?;
                    let text =
                        text.as_str().filter(|text| text.len().saturating_mul(times) <= ARGUMENT_BYTES)?;
                    Some(text.repeat(times).into())
                }
                [Self::Atom(sign), dividend, divisor] if sign == "/" => {
                    Some((dividend.value()?.as_f64()? / divisor.value()?.as_f64()?).into())
                }
                _ => None,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_cannot_leave_its_literal() {
        let hostile = "\") (assert false) \\u{41}\n é";
        assert_eq!(quoted(hostile).matches('"').count(), 2);
        assert_eq!(read_values(&format!("((t0 {}))", quoted(hostile))).unwrap(), [hostile]);
    }

    #[test]
    fn values_are_read_as_json() {
        let answer = r#"((a true) (b (- (/ 1.0 4.0))) (c 12.0) (d "a""b") (e (root-obj x 1))
            (f (str.++ "b" (str.power "a" 2))))"#;
        assert_eq!(json!(read_values(answer).unwrap()), json!([true, -0.25, 12, "a\"b", null, "baa"]));
    }
}
