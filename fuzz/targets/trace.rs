//! A `traceparent` is accepted exactly when it has the W3C's form, and is passed on with the same ids.

use std::sync::LazyLock;

use regex::Regex;

use super::Target;
use crate::contract::trace::TraceParent;

pub(super) const TARGETS: &[Target] =
    &[Target { name: "traceparent", check, seeds, sources: &["src/contract/trace.rs"] }];

static FORM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?s)^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(|-.*)$").unwrap()
});

fn seeds() -> Vec<Vec<u8>> {
    let headers = [
        "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
        " 01-4BF92F3577B34DA6A3CE929D0E0E4736-00F067AA0BA902B7-00-more",
        "fe-00000000000000000000000000000001-0000000000000001-ff",
    ];
    headers.map(Vec::from).into()
}

fn check(input: &[u8]) {
    let header = String::from_utf8_lossy(input);
    // The parser also takes upper-case digits, which the standard does not.
    let lower = header.trim().to_ascii_lowercase();
    let expected = FORM.captures(&lower).and_then(|found| {
        let (_, [version, trace, span, flags, more]) = found.extract();
        let has_ids = [trace, span].iter().all(|id| id.contains(|digit| digit != '0'));
        let is_valid = has_ids && version != "ff" && (version != "00" || more.is_empty());
        is_valid.then(|| format!("00-{trace}-{span}-{flags}"))
    });
    assert_eq!(TraceParent::parse(&header).map(|parent| parent.to_string()), expected);
}
