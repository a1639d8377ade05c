//! `input.provenance`: looking up each value of a call's arguments.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fields::{Leaf, each_leaf};
use super::{Marks, READ_TOO_MUCH, UNTRUSTED_RUN, USER_RUN, names, words};
use crate::contract::limits::{MARKED_BYTES, TRACED_VALUES, TRACED_WORDS, TRUSTED_VALUE_BYTES};
use crate::contract::text::clipped;
use crate::contract::{
    Author, Provenance, Result, Sensitivity, ToolSpec, TracedSite, TracedValue, Trust, ValuePart,
    ValueSource, json,
};
use crate::gate::json_path::put;
use crate::gate::judge::Evaluation;
use crate::ledger::{MarkClass, Origin};

/// Naming one address takes about a hundred look-ups. Past this many addresses in one call, the rest get no
/// name.
const NAMED_ADDRESSES: usize = 16;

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
        (Some(tool), Some(args)) => trace(evaluation, &tool.spec, args)?,
        _ => Provenance::UNKNOWN,
    };
    put(document, &["provenance"], json::of(&provenance));
    Ok(())
}

fn trace(evaluation: &mut Evaluation<'_>, tool: &ToolSpec, args: &Value) -> Result<Provenance> {
    let mut values = Vec::new();
    let complete = gather(&tool.trust, args, true, &mut values);
    gather(&tool.trust, args, false, &mut values);
    let sought: Vec<_> = values.iter().map(|traced| Sought::for_value(tool, traced)).collect();
    let marks = Marks::load(evaluation, sought.iter().flat_map(Sought::texts))?;
    let author = |origin: &Origin| {
        (!origin.author.is_empty()).then(|| Author { address: origin.author.clone(), name: String::new() })
    };
    for (traced, sought) in values.iter_mut().zip(sought) {
        let (source, origin) = sought.value.source(&marks);
        traced.author = author(&origin);
        (traced.source, traced.tool, traced.call) = (source, origin.tool, origin.call);
        traced.approved =
            sought.approved.is_some_and(|piece| marks.find(MarkClass::Approved, &piece).is_some());
        traced.site = sought.site.map(|(host, needed)| {
            let (source, origin) = needed.source(&marks);
            TracedSite { host, source, author: author(&origin) }
        });
        traced.value = clipped(&traced.value, TRUSTED_VALUE_BYTES);
    }
    add_names(evaluation, &mut values)?;
    let exposure = marks.exposure();
    Ok(Provenance { untrusted_read: exposure.untrusted, private_read: exposure.private, complete, values })
}

/// Sets the user's name for each address among the sensitive values, and for each value's author.
fn add_names(evaluation: &mut Evaluation<'_>, values: &mut [TracedValue]) -> Result<()> {
    let mut people = Vec::new();
    for traced in values.iter_mut().filter(|traced| traced.kind.is_some()) {
        people.extend(traced.value.contains('@').then(|| (words::normal(&traced.value), &mut traced.name)));
        let of_site = traced.site.iter_mut().flat_map(|site| &mut site.author);
        let authors = traced.author.iter_mut().chain(of_site);
        people.extend(authors.map(|author| (author.address.clone(), &mut author.name)));
    }
    let addresses: BTreeSet<_> = people.iter().map(|(address, _)| address.clone()).collect();
    let addresses: Vec<_> = addresses.into_iter().take(NAMED_ADDRESSES).collect();
    let wanted: Vec<_> = addresses.iter().flat_map(|address| names::wanted(address)).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let marks = Marks::load(evaluation, wanted.iter().map(|(class, text)| (*class, text.as_str())))?;
    for (address, name) in people.into_iter().filter(|(address, _)| addresses.contains(address)) {
        *name = names::name_of(&marks, &address);
    }
    Ok(())
}

/// The pieces that record a person's approval of the sensitive values in `args`.
pub(super) fn approved_pieces(tool: &ToolSpec, args: &Value) -> Vec<String> {
    let mut values = Vec::new();
    gather(&tool.trust, args, true, &mut values);
    values.iter().filter_map(|traced| approved_piece(tool, traced)).collect()
}

/// The piece that records the approval of one value. An approved recipient counts for every tool. A target or
/// a choice counts only for the same tool and argument, because it means something else elsewhere.
fn approved_piece(tool: &ToolSpec, traced: &TracedValue) -> Option<String> {
    let kind = traced.kind?;
    let place = match kind {
        Sensitivity::Target | Sensitivity::Choice => format!("{}\n{}", tool.name, traced.argument),
        _ => json::word(&kind),
    };
    Some(format!("{place}\n{}", words::normal(&traced.value)))
}

/// All that is looked up for one value.
struct Sought {
    value: Needed,
    approved: Option<String>,
    /// For a link, its host.
    site: Option<(String, Needed)>,
}

impl Sought {
    fn for_value(tool: &ToolSpec, traced: &TracedValue) -> Self {
        let is_link = traced.part == ValuePart::Link
            || traced.part == ValuePart::Whole && traced.kind == Some(Sensitivity::Link);
        let site = is_link.then(|| words::host(&traced.value)).flatten().map(|host| {
            let piece = vec![words::site_piece(&host)];
            (host, Needed { user: piece.clone(), trusted: Vec::new(), untrusted: piece })
        });
        Self { value: Needed::for_value(&traced.value), approved: approved_piece(tool, traced), site }
    }

    fn texts(&self) -> impl Iterator<Item = (MarkClass, &str)> {
        let approved = self.approved.iter().map(|piece| (MarkClass::Approved, piece.as_str()));
        self.value.texts().chain(self.site.iter().flat_map(|(_, needed)| needed.texts())).chain(approved)
    }
}

impl Needed {
    fn for_value(value: &str) -> Self {
        // Only the opening words of a long text are traced. They can show that it is untrusted, but never
        // that it is trusted or the user's.
        let opening: Vec<_> = value.split_whitespace().take(TRACED_WORDS + 1).collect();
        let is_whole = opening.len() <= TRACED_WORDS;
        let opening = opening.join(" ");
        Self {
            user: if is_whole { words::needed(&opening, USER_RUN) } else { Vec::new() },
            trusted: Vec::from_iter(is_whole.then(|| words::normal(&opening))),
            untrusted: words::needed(&opening, UNTRUSTED_RUN),
        }
    }

    /// The classes of mark, in the order in which a source is preferred.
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

    /// Finds the value's source. The origin is that of the last text, and has an author only if all of the
    /// texts share that author.
    fn source(&self, marks: &Marks<'_>) -> (ValueSource, Origin) {
        let marked = self.classes().into_iter().find_map(|(source, class, texts)| {
            let origins: Option<Vec<_>> = texts.iter().map(|text| marks.find(class, text)).collect();
            let origins = origins?;
            let mut last = Origin::clone(origins.last()?);
            if origins.iter().any(|origin| origin.author != last.author) {
                last.author.clear();
            }
            Some((source, last))
        });
        let otherwise =
            || if marks.flag(READ_TOO_MUCH) { ValueSource::Untrusted } else { ValueSource::Nowhere };
        marked.unwrap_or_else(|| (otherwise(), Origin::default()))
    }
}

/// Adds the values of the sensitive arguments if `sensitive` is set, and otherwise those of the other
/// arguments. Returns false if some did not fit.
fn gather(trust: &Trust, args: &Value, sensitive: bool, values: &mut Vec<TracedValue>) -> bool {
    let mut complete = true;
    let mut bytes = 0;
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
            let argument = clipped(argument, TRUSTED_VALUE_BYTES);
            let value = value.into();
            let source = ValueSource::Nowhere;
            values.push(TracedValue {
                argument,
                kind,
                part,
                value,
                source,
                tool: String::new(),
                call: String::new(),
                approved: false,
                name: String::new(),
                author: None,
                site: None,
            });
        }
    });
    complete
}

/// The sensitivity of `leaf`, according to the longest declared path that leads to it.
fn kind_of(trust: &Trust, leaf: &Leaf<'_>) -> Option<Sensitivity> {
    let fitting = trust.sensitive.iter().filter_map(|(path, kind)| Some((leaf.depth_under(path)?, *kind)));
    fitting.max_by_key(|(depth, _)| *depth).map(|(_, kind)| kind)
}
