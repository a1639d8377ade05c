//! `input.provenance`: looking up each value of a call's arguments.

use serde_json::Value;

use super::fields::{Leaf, each_leaf};
use super::{Marks, READ_TOO_MUCH, TRUSTED, UNTRUSTED, UNTRUSTED_RUN, USER, USER_RUN, words};
use crate::contract::limits::{MARKED_BYTES, TRACED_VALUES, TRACED_WORDS, TRUSTED_VALUE_BYTES};
use crate::contract::text::clipped;
use crate::contract::{Provenance, Result, Sensitivity, TracedValue, Trust, ValuePart, ValueSource, json};
use crate::gate::memory::put;
use crate::gate::{Gate, Scope};
use crate::store::{Origin, Tx};

impl Gate {
    /// Adds `provenance` to the input of a `before_tool` decision.
    /// With no transaction at hand, it reads in one of its own.
    pub(in crate::gate) fn add_provenance(
        &self,
        tx: Option<&Tx<'_>>,
        scope: &Scope,
        document: &mut Value,
    ) -> Result<()> {
        let provenance = match tx {
            _ if !self.rules().catalog.traces() => Provenance::UNKNOWN,
            Some(tx) => self.provenance(tx, scope, document)?,
            None => self.store.read(|tx| self.provenance(tx, scope, document))?,
        };
        put(document, &["provenance"], json::of(&provenance));
        Ok(())
    }

    /// Whether the provenance in `document` is still what it would be given now.
    pub(in crate::gate) fn has_provenance(
        &self,
        tx: &Tx<'_>,
        scope: &Scope,
        document: &Value,
    ) -> Result<bool> {
        Ok(!self.rules().catalog.traces()
            || document.get("provenance") == Some(&json::of(&self.provenance(tx, scope, document)?)))
    }

    fn provenance(&self, tx: &Tx<'_>, scope: &Scope, document: &Value) -> Result<Provenance> {
        let name = document.pointer("/tool/name").and_then(Value::as_str);
        match (name.and_then(|name| self.rules().catalog.find(name).ok()), document.get("args")) {
            (Some(tool), Some(args)) => self.marks(tx, scope).trace(&tool.spec.trust, args),
            _ => Ok(Provenance::UNKNOWN),
        }
    }
}

impl Marks<'_> {
    fn trace(&self, trust: &Trust, args: &Value) -> Result<Provenance> {
        let mut values = Vec::new();
        let complete = gather(trust, args, true, &mut values);
        gather(trust, args, false, &mut values);
        for traced in &mut values {
            (traced.source, Origin { tool: traced.tool, call: traced.call }) =
                self.source_of(&traced.value)?;
            traced.value = clipped(&traced.value, TRUSTED_VALUE_BYTES);
        }
        let exposure = self.exposure()?;
        Ok(Provenance {
            untrusted_read: exposure.untrusted,
            private_read: exposure.private,
            complete,
            values,
        })
    }

    fn source_of(&self, value: &str) -> Result<(ValueSource, Origin)> {
        // A long text is judged by its opening, which can show it to be untrusted and nothing better.
        let opening: Vec<_> = value.split_whitespace().take(TRACED_WORDS + 1).collect();
        let (is_whole, opening) = (opening.len() <= TRACED_WORDS, opening.join(" "));
        if is_whole && let Some(origin) = self.find_all(USER, &words::needed(&opening, USER_RUN))? {
            return Ok((ValueSource::User, origin));
        }
        if is_whole && let Some(origin) = self.find(TRUSTED, &words::normal(&opening))? {
            return Ok((ValueSource::Trusted, origin));
        }
        Ok(match self.find_all(UNTRUSTED, &words::needed(&opening, UNTRUSTED_RUN))? {
            Some(origin) => (ValueSource::Untrusted, origin),
            None if self.flag(READ_TOO_MUCH)? => (ValueSource::Untrusted, Origin::default()),
            None => (ValueSource::Nowhere, Origin::default()),
        })
    }

    /// The origin of the last of `pieces`, if all of them are marked.
    fn find_all(&self, class: &str, pieces: &[String]) -> Result<Option<Origin>> {
        let mut origin = None;
        for piece in pieces {
            origin = self.find(class, piece)?;
            if origin.is_none() {
                break;
            }
        }
        Ok(origin)
    }
}

/// Adds the values of the arguments that are `sensitive`, or of the others. False if some did not fit.
fn gather(trust: &Trust, args: &Value, sensitive: bool, values: &mut Vec<TracedValue>) -> bool {
    let (mut complete, mut bytes) = (true, 0);
    each_leaf(args, &mut |leaf| {
        let (Some(argument), kind) = (leaf.path.first(), kind_of(trust, &leaf)) else { return };
        let is_prose = matches!(kind, None | Some(Sensitivity::Message | Sensitivity::Content));
        // A key can be a recipient too, as in a map from addresses to rights.
        if kind.is_some() != sensitive || leaf.text.is_empty() || (leaf.is_key && is_prose) {
            return;
        }
        bytes += leaf.text.len();
        complete &= bytes <= MARKED_BYTES;
        let inside = words::mentions(leaf.text).filter(|(_, mention)| is_prose || *mention != leaf.text);
        for (part, value) in [(ValuePart::Whole, leaf.text)].into_iter().chain(inside) {
            complete &= values.len() < TRACED_VALUES;
            if !complete {
                return;
            }
            let (argument, value, source) =
                (clipped(argument, TRUSTED_VALUE_BYTES), value.into(), ValueSource::Nowhere);
            values.push(TracedValue {
                argument,
                kind,
                part,
                value,
                source,
                tool: String::new(),
                call: String::new(),
            });
        }
    });
    complete
}

/// By the longest declared path that leads to `leaf`.
fn kind_of(trust: &Trust, leaf: &Leaf<'_>) -> Option<Sensitivity> {
    let fitting = trust.sensitive.iter().filter_map(|(path, kind)| Some((leaf.depth_under(path)?, *kind)));
    fitting.max_by_key(|(depth, _)| *depth).map(|(_, kind)| kind)
}
