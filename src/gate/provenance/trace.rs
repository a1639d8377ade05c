//! `input.provenance`: looking up each value of a call's arguments.

use serde_json::Value;

use super::fields::{Leaf, each_leaf};
use super::{Marks, READ_TOO_MUCH, UNTRUSTED_RUN, USER_RUN, words};
use crate::contract::limits::{MARKED_BYTES, TRACED_VALUES, TRACED_WORDS, TRUSTED_VALUE_BYTES};
use crate::contract::text::clipped;
use crate::contract::{Provenance, Result, Sensitivity, TracedValue, Trust, ValuePart, ValueSource, json};
use crate::gate::judge::Evaluation;
use crate::gate::session_input::put;
use crate::ledger::{MarkClass, Origin};

/// The texts that must all be marked, in each class, for a value to have that source.
struct Needed {
    user: Vec<String>,
    trusted: Vec<String>,
    untrusted: Vec<String>,
}

/// Adds `provenance` to the input of a `before_tool` decision.
pub(in crate::gate) fn add_to(evaluation: &mut Evaluation<'_>, document: &mut Value) -> Result<()> {
    let catalog = &evaluation.rules.catalog;
    let name = document.pointer("/tool/name").and_then(Value::as_str).filter(|_| catalog.traces());
    let provenance = match (name.and_then(|name| catalog.find(name).ok()), document.get("args")) {
        (Some(tool), Some(args)) => trace(evaluation, &tool.spec.trust, args)?,
        _ => Provenance::UNKNOWN,
    };
    put(document, &["provenance"], json::of(&provenance));
    Ok(())
}

fn trace(evaluation: &mut Evaluation<'_>, trust: &Trust, args: &Value) -> Result<Provenance> {
    let mut values = Vec::new();
    let complete = gather(trust, args, true, &mut values);
    gather(trust, args, false, &mut values);
    let needed: Vec<_> = values.iter().map(|traced| Needed::for_value(&traced.value)).collect();
    let marks = Marks::load(evaluation, needed.iter().flat_map(Needed::texts))?;
    for (traced, needed) in values.iter_mut().zip(&needed) {
        (traced.source, Origin { tool: traced.tool, call: traced.call }) = needed.source(&marks);
        traced.value = clipped(&traced.value, TRUSTED_VALUE_BYTES);
    }
    let exposure = marks.exposure();
    Ok(Provenance { untrusted_read: exposure.untrusted, private_read: exposure.private, complete, values })
}

impl Needed {
    fn for_value(value: &str) -> Self {
        // A long text is judged by its opening, which can show it to be untrusted and nothing better.
        let opening: Vec<_> = value.split_whitespace().take(TRACED_WORDS + 1).collect();
        let (is_whole, opening) = (opening.len() <= TRACED_WORDS, opening.join(" "));
        Self {
            user: if is_whole { words::needed(&opening, USER_RUN) } else { Vec::new() },
            trusted: Vec::from_iter(is_whole.then(|| words::normal(&opening))),
            untrusted: words::needed(&opening, UNTRUSTED_RUN),
        }
    }

    /// In the order in which a source is preferred.
    fn classes(&self) -> [(ValueSource, MarkClass, &[String]); 3] {
        [
            (ValueSource::User, MarkClass::User, &self.user),
            (ValueSource::Trusted, MarkClass::Trusted, &self.trusted),
            (ValueSource::Untrusted, MarkClass::Untrusted, &self.untrusted),
        ]
    }

    fn texts(&self) -> impl Iterator<Item = (MarkClass, &str)> {
        self.classes()
            .into_iter()
            .flat_map(|(_, class, texts)| texts.iter().map(move |text| (class, text.as_str())))
    }

    /// The origin is that of the last text.
    fn source(&self, marks: &Marks<'_>) -> (ValueSource, Origin) {
        let marked = self.classes().into_iter().find_map(|(source, class, texts)| {
            let origins: Option<Vec<_>> = texts.iter().map(|text| marks.find(class, text)).collect();
            Some((source, origins?.pop()?.clone()))
        });
        let otherwise =
            || if marks.flag(READ_TOO_MUCH) { ValueSource::Untrusted } else { ValueSource::Nowhere };
        marked.unwrap_or_else(|| (otherwise(), Origin::default()))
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
