//! Text cannot leave its SMT-LIB literal, and a value in the solver's answer is read as it was written.

use serde_json::{Value, json};

use super::smtlib::{quoted, read_values};
use crate::fuzzing::Target;

pub(crate) const TARGETS: &[Target] =
    &[Target { name: "solver", check, seeds, sources: &["src/policy/prove/smtlib.rs"] }];

fn seeds() -> Vec<Vec<u8>> {
    let answers = [
        "((t0 true) (t1 (- (/ 1.0 4.0)))\n (t2 12.0) ((kind t3) (- 3)) (t4 (root-obj (+ (^ x 2) (- 2)) 1)))",
        r#"((t0 "a""b\u{e9}\u{5c}u{41}") (t1 (str.++ "b" (str.power "a" 2))))"#,
        r#"(error "line 1 column 9: model is not available")"#,
    ];
    answers.map(Vec::from).into()
}

fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let values = read_values(&text);
    // Whatever the values are, a pair before them keeps its place and moves none of them.
    if let (Some(values), Some(pairs)) = (values, text.strip_prefix('(')) {
        let longer = read_values(&format!("((first 1) {pairs}")).unwrap();
        // Of several lists, only the last is read.
        assert!(longer == values || (longer[0] == 1 && longer[1..] == values));
    }

    let literal = quoted(&text);
    let inside = &literal[1..literal.len() - 1];
    assert!(inside.chars().all(|character| matches!(character, ' '..='~') && character != '"'), "{literal}");
    let number = input.first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes));
    let real = if number < 0 { format!("(- {}.0)", number.unsigned_abs()) } else { format!("{number}.0") };
    let answer = format!("((t0 {literal}) (t1 {real}) (t2 (str.++ {literal} \"\"\"\")))");
    assert_eq!(read_values(&answer).map(Value::from), Some(json!([text, number, format!("{text}\"")])));
}
