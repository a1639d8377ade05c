//! Checking that no business key was dispatched twice, unless it was released in between.
//!
//! Records do not hold keys. A key is worked out from a decision's arguments, and from the names
//! that its policy bundle gives for the tool.

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::verdicts::Assessment;
use crate::audit::Entry;
use crate::contract::{Result, Seam, business_key};
use crate::policy::Bundle;

/// A digest of the tenant, the tool and the key's values. It has only 128 bits, so that millions of keys fit
/// in memory.
type Digest = [u8; 16];

#[derive(Default)]
pub(super) struct BusinessKeys {
    /// The names of the key's arguments, by bundle and then by tool.
    names: HashMap<String, BTreeMap<String, Vec<String>>>,
    /// The keys that are taken, each with the record that dispatched it.
    taken: HashMap<Digest, u64>,
    /// The key of each unfinished call. The call may still release it.
    unfinished: HashMap<String, Digest>,
}

impl BusinessKeys {
    /// Follows the allow in record `seq`, whose policies were shown `input`. `is_open` says that its
    /// call was dispatched before and has not ended. `load` gives the bytes of a bundle.
    pub(super) fn allow(
        &mut self,
        (seq, entry): (u64, &Entry),
        input: &Value,
        is_open: bool,
        load: impl FnOnce(&str) -> Result<Vec<u8>>,
    ) -> Result<Assessment> {
        let takes_the_key = match entry.status.as_deref().filter(|_| entry.seam == Some(Seam::BeforeTool)) {
            Some("dispatch") => true,
            // An open call already holds its key. Any other resent call may have begun before an incremental
            // export, so it takes the key here.
            Some("resend") => !is_open,
            _ => false,
        };
        let (true, Some(tool), Some(bundle)) = (takes_the_key, &entry.tool, &entry.bundle) else {
            return Ok(Assessment::Matches);
        };
        if !self.names.contains_key(bundle) {
            self.names.insert(bundle.clone(), key_names(&load(bundle)?));
        }
        let Some(names) = self.names.get(bundle).and_then(|tools| tools.get(tool)) else {
            return Ok(Assessment::Matches);
        };
        let digest = digest(tool, names, input);
        Ok(match self.taken.entry(digest) {
            Slot::Occupied(first) => Assessment::Unauthorised(format!(
                "dispatches {tool} a second time with the business key ({}) of record {}, which was never \
                 given back; check whether it took effect twice",
                names.join(", "),
                first.get()
            )),
            Slot::Vacant(free) => {
                free.insert(seq);
                self.unfinished.extend(entry.call.clone().map(|call| (call, digest)));
                Assessment::Matches
            }
        })
    }

    /// Handles a record of kind `outcome`. This needs no payload, so it still works after an erasure.
    pub(super) fn outcome(&mut self, entry: &Entry) {
        let (Some(call), Some(status)) = (&entry.call, entry.status.as_deref()) else { return };
        if !matches!(status, "unknown" | "unsettled")
            && let Some(digest) = self.unfinished.remove(call)
            && matches!(status, "did_not_happen" | "failed" | "suspended")
        {
            self.taken.remove(&digest);
        }
    }
}

/// A bundle that cannot be read has no key names. The replay of its verdicts reports that error.
fn key_names(bundle: &[u8]) -> BTreeMap<String, Vec<String>> {
    let tools = serde_json::from_slice::<Bundle>(bundle).unwrap_or_default().tools.into_iter();
    tools.map(|(name, tool)| (name, tool.key)).filter(|(_, key)| !key.is_empty()).collect()
}

fn digest(tool: &str, names: &[String], input: &Value) -> Digest {
    // Use the tenant's name and not the record's pseudonym, which changes if the store's secret is damaged.
    let tenant = input.pointer("/principal/tenant");
    let key = business_key(names, input.get("args").unwrap_or(&Value::Null));
    let mut digest = Digest::default();
    let mut hasher = blake3::Hasher::new();
    hasher.update(json!([tenant, tool, key]).to_string().as_bytes()).finalize_xof().fill(&mut digest);
    digest
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each dispatch or resend in `log` passes. A step is a status and a call, all for one key.
    fn passes(bundle: &Value, log: &[(&str, &str)]) -> Vec<bool> {
        let mut keys = BusinessKeys::default();
        let mut passed = Vec::new();
        for (seq, (status, call)) in log.iter().enumerate() {
            let entry = Entry {
                seam: Some(Seam::BeforeTool),
                status: Some(status.to_string()),
                call: Some(call.to_string()),
                tool: Some("pay".into()),
                bundle: Some("digest".into()),
                ..Entry::default()
            };
            if ["dispatch", "resend"].contains(status) {
                let input = json!({"principal": {"tenant": "default"}, "args": {"invoice": 7}});
                let is_open = log[..seq].last() == Some(&("unknown", call));
                let load = |_: &str| Ok(bundle.to_string().into_bytes());
                let assessment = keys.allow((seq as u64, &entry), &input, is_open, load).unwrap();
                passed.push(matches!(assessment, Assessment::Matches));
            } else {
                keys.outcome(&entry);
            }
        }
        passed
    }

    #[test]
    fn only_an_outcome_with_no_effect_gives_a_key_back() {
        let bundle = json!({"tools": {"pay": {"parameters": null, "facts": {}, "key": ["invoice"]}}});
        for outcome in ["done", "unknown", "unsettled", "did_not_happen", "failed", "suspended"] {
            let frees = ["did_not_happen", "failed", "suspended"].contains(&outcome);
            assert_eq!(
                passes(&bundle, &[("dispatch", "a"), (outcome, "a"), ("dispatch", "b")]),
                [true, frees]
            );
        }
        let sent = ("dispatch", "a");
        let lost = ("unknown", "a");
        let freed = ("did_not_happen", "a");
        for (log, expected) in [
            (&[sent, ("dispatch", "b")][..], &[true, false][..]),
            (&[sent, lost, freed, ("dispatch", "b")], &[true, true]),
            (&[sent, lost, ("resend", "a")], &[true, true]),
            (&[sent, ("done", "a"), ("resend", "b")], &[true, false]),
            (&[sent, ("done", "a"), freed, ("dispatch", "b")], &[true, false]),
            // An outcome that is logged twice does not release the key of a later call.
            (&[sent, freed, ("dispatch", "b"), freed, ("dispatch", "c")], &[true, true, false]),
            // An incremental export can start with a resend.
            (&[("resend", "a"), ("done", "a"), ("dispatch", "b")], &[true, false]),
        ] {
            assert_eq!(passes(&bundle, log), expected, "{log:?}");
        }
    }

    #[test]
    fn a_bundle_that_names_no_keys_has_nothing_checked() {
        let bundle = json!({"tools": {"pay": {"parameters": null, "facts": {}}}});
        assert_eq!(passes(&bundle, &[("dispatch", "a"), ("dispatch", "b")]), [true, true]);
        let read: Bundle = serde_json::from_value(bundle.clone()).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap()["tools"], bundle["tools"]);
    }
}
