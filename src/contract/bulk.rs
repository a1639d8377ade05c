//! What a text would cost to parse, found without parsing it. Its length says little: the seven
//! bytes of `{"a":1}` become more than 600 in memory.

use super::limits::{Bulk, YAML_DEPTH};

const VALUE_BYTES: usize = 32;
const OBJECT_BYTES: usize = 640;

impl Bulk {
    /// Counts without parsing. An empty array or object counts as if it held one value.
    fn of(json: &[u8]) -> Self {
        let mut bulk = Self { values: 1, objects: 0 };
        let mut quoted = false;
        let mut escaped = false;
        for byte in json {
            match byte {
                _ if escaped => escaped = false,
                b'\\' => escaped = quoted,
                b'"' => quoted = !quoted,
                b',' | b'[' | b'{' if !quoted => {
                    bulk.values += 1;
                    bulk.objects += usize::from(*byte == b'{');
                }
                _ => {}
            }
        }
        bulk
    }

    /// Refuses a text that holds more than this.
    pub(crate) fn check(self, json: &[u8]) -> Result<(), String> {
        if json.len() < self.objects {
            return Ok(());
        }
        self.admit(Self::of(json))
    }

    /// Refuses texts that together hold more than this. A text that exceeds the limit by itself is left out
    /// of the sum.
    pub(crate) fn check_sum<'a>(self, texts: impl Iterator<Item = &'a str>) -> Result<(), String> {
        let each = texts.map(|json| Self::of(json.as_bytes())).filter(|one| self.admit(*one).is_ok());
        let add = |sum: Self, one: Self| Self {
            values: sum.values + one.values,
            objects: sum.objects + one.objects,
        };
        self.admit(each.fold(Self { values: 0, objects: 0 }, add))
    }

    fn admit(self, found: Self) -> Result<(), String> {
        if found.objects > self.objects {
            return Err(format!("more than {} objects", self.objects));
        }
        if found.values > self.values { Err(format!("more than {} values", self.values)) } else { Ok(()) }
    }
}

/// Roughly the memory of one parsed copy. Strings count too, since they may hold JSON themselves.
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub(crate) fn parsed_bytes(json: &[u8]) -> usize {
    let cost = |byte: &u8| match byte {
        b'{' => OBJECT_BYTES,
        b',' | b'[' => VALUE_BYTES,
        _ => 1,
    };
    json.iter().map(cost).sum()
}

/// The most brackets that are open at once, in strings or not.
pub(crate) fn bracket_depth(text: &str) -> usize {
    let depths = text.bytes().scan(0_usize, |depth, byte| {
        match byte {
            b'(' | b'[' | b'{' => *depth += 1,
            b')' | b']' | b'}' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// Refuses YAML with deeply nested brackets. The parser takes quadratic time over them before it reaches its
/// own depth limit.
pub(crate) fn check_yaml(text: &str) -> Result<(), String> {
    match bracket_depth(text) {
        ..=YAML_DEPTH => Ok(()),
        _ => Err(format!("more than {YAML_DEPTH} brackets are open at once")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_a_string_is_not_counted() {
        let json = br#"{"a": [1, "{,\"{[", {"b": "\\"}], "c": 2}"#;
        assert_eq!(Bulk::of(json), Bulk { values: 7, objects: 2 });
        assert_eq!(Bulk { values: 7, objects: 2 }.check(json), Ok(()));
        assert_eq!(Bulk { values: 6, objects: 2 }.check(json), Err("more than 6 values".into()));
        assert_eq!(Bulk { values: 7, objects: 1 }.check(json), Err("more than 1 objects".into()));
    }

    #[test]
    fn a_sum_leaves_out_what_is_refused_alone() {
        let most = Bulk { values: 4, objects: 4 };
        assert!(most.check_sum(["[1]", "[1]", "[1,2,3,4]"].into_iter()).is_ok());
        assert!(most.check_sum(["[1]", "[1]", "1"].into_iter()).is_err());
    }
}
