//! `uniqueItems`, in linear time.
//!
//! The validator's own hash ignores how arrays nest, and rounds large integers. So items can be
//! chosen that all collide, and each is then compared with all the others.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use jsonschema::json::cmp::equal;
use serde_json::{Number, Value};

use super::meter;

/// Up to this many items, comparing every pair is faster than hashing.
const PAIRWISE_ITEMS: usize = 15;

pub(super) fn all_differ(items: &[Value]) -> bool {
    if items.len() <= PAIRWISE_ITEMS {
        meter::check_time();
        return jsonschema::json::unique::is_unique(items);
    }
    let keys = RandomState::new();
    let mut seen = HashSet::with_capacity(items.len());
    items.iter().all(|value| seen.insert(Item { digest: digest(value, &keys), value }))
}

struct Item<'a> {
    digest: u64,
    value: &'a Value,
}

impl Hash for Item<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.digest);
    }
}

impl PartialEq for Item<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest && equal(self.value, other.value)
    }
}

impl Eq for Item<'_> {}

/// Values that JSON Schema takes as equal, such as `1` and `1.0`, have the same digest.
fn digest(value: &Value, keys: &RandomState) -> u64 {
    meter::scan(value.as_str().map_or(0, str::len));
    let mut hasher = keys.build_hasher();
    std::mem::discriminant(value).hash(&mut hasher);
    match value {
        Value::Null => {}
        Value::Bool(truth) => truth.hash(&mut hasher),
        Value::Number(number) => whole(number).ok_or(number.as_f64().map(f64::to_bits)).hash(&mut hasher),
        Value::String(text) => text.hash(&mut hasher),
        Value::Array(items) => items.iter().for_each(|item| hasher.write_u64(digest(item, keys))),
        Value::Object(members) => {
            // The members' hashes are added, because their order does not matter.
            let member = |(name, value): (&String, &Value)| {
                meter::scan(name.len());
                keys.hash_one((name, digest(value, keys)))
            };
            hasher.write_u64(members.iter().map(member).fold(0, u64::wrapping_add));
        }
    }
    hasher.finish()
}

/// The number as an integer, however it was written, if it is one of up to 30 digits.
fn whole(number: &Number) -> Option<i128> {
    let float = || number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e30);
    number.as_i128().or_else(|| float().map(|float| float as i128))
}
