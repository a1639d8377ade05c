//! Text that is masked as it streams adds up to what masking the whole would give.

use std::sync::LazyLock;

use super::{Target, literals};
use crate::redact::{Redaction, Redactor, Sensitive};

pub(super) const TARGETS: &[Target] = &[Target { name: "redaction", check, seeds, sources: &["src/redact"] }];

static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| {
    let kinds = Redaction::new([Sensitive::Secrets, Sensitive::Personal]);
    Redactor::new(&kinds.pattern("badge", r"EMP \d{6}").0).unwrap()
});

/// The tests write `§` for a secret.
fn seeds() -> Vec<Vec<u8>> {
    let text = String::from_utf8(literals("src/redact/tests.rs").join(&b'\n')).unwrap();
    text.lines().map(|line| line.replace('§', "aB3dE5gH7jK9mN1pQ2sT4vW6").into()).collect()
}

fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let mut stream = REDACTOR.stream();
    // One character at a time makes every cut that can be made.
    let shown: String = text.chars().map(|character| stream.push(&character.to_string())).collect();
    assert_eq!(shown + &stream.finish(), REDACTOR.mask_text(text).unwrap_or_else(|| text.into()), "{text:?}");
}
