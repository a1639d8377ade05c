//! Works out which tool call each streamed fragment belongs to.
//!
//! The format identifies a call by `index`, but servers omit it, always send 0, and repeat or omit ids and
//! names. An ambiguous fragment is joined to the previous call. If that guess is wrong, the call has invalid
//! JSON or an unknown name, and so does not run.

use serde_json::{Map, Value, json};

use super::OPAQUE;
use crate::contract::ToolCall;
use crate::contract::limits::CALLS_PER_REPLY;
use crate::model::calls::is_json;
use crate::model::fault::Fault;
use crate::model::fields::Fields;

/// The calls of one reply, so far.
#[derive(Default)]
pub(super) struct Calls(Vec<Piece>);

/// A fragment of a call, or several joined.
#[derive(Default)]
struct Piece {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra: Map<String, Value>,
}

impl Calls {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes a fragment, or a whole call. Returns whether it began a call or added arguments.
    pub(super) fn add(&mut self, fragment: &Fields<'_>, is_whole: bool) -> Result<bool, Fault> {
        let piece = Piece::read(fragment);
        if piece.id.is_empty()
            && piece.name.is_empty()
            && piece.arguments.is_empty()
            && piece.extra.is_empty()
        {
            return Ok(false);
        }
        let open = self.candidate(&piece).and_then(|position| self.0.get_mut(position));
        if let Some(call) = open.filter(|call| !is_whole && !piece.starts_after(call)) {
            return Ok(call.join(piece));
        }
        if self.0.len() == CALLS_PER_REPLY {
            return Err(Fault::TooManyCalls);
        }
        self.0.push(piece);
        Ok(true)
    }

    /// The latest call that `piece` could continue.
    fn candidate(&self, piece: &Piece) -> Option<usize> {
        let same_index =
            |call: &Piece| piece.index.is_none() || call.index.unwrap_or(0) == piece.index.unwrap_or(0);
        let by_id = self.0.iter().rposition(|call| same_index(call) && piece.shares_id(call));
        by_id.or_else(|| self.0.iter().rposition(same_index))
    }

    pub(super) fn finish(self) -> Vec<ToolCall> {
        let calls = self.0.into_iter().map(|piece| ToolCall {
            opaque: if piece.extra.is_empty() { Value::Null } else { json!({OPAQUE: piece.extra}) },
            ..ToolCall::new(piece.id, piece.name, piece.arguments)
        });
        calls.collect()
    }
}

impl Piece {
    fn read(fragment: &Fields<'_>) -> Self {
        let function = fragment.object("function");
        let extra = fragment
            .keys()
            .filter(|key| !matches!(*key, "index" | "id" | "type" | "function"))
            .filter_map(|key| Some((key.to_owned(), fragment.value(key)?)));
        Self {
            index: fragment.number("index"),
            id: fragment.text("id"),
            name: function.text("name"),
            arguments: function.arguments("arguments"),
            extra: extra.collect(),
        }
    }

    fn shares_id(&self, call: &Self) -> bool {
        !self.id.is_empty() && self.id == call.id
    }

    /// Whether this fragment repeats the whole of `call`, as some servers do at the end of a stream.
    fn repeats(&self, call: &Self) -> bool {
        self.shares_id(call)
            && self.name == call.name
            && self.arguments == call.arguments
            && is_json(&call.arguments)
    }

    /// Whether this begins another call, rather than continuing `call`.
    fn starts_after(&self, call: &Self) -> bool {
        let has_new_id = !self.id.is_empty() && !call.id.is_empty() && self.id != call.id;
        let is_closed = || call.arguments.trim_end().ends_with('}') && is_json(&call.arguments);
        let opens = self.arguments.trim_start().starts_with('{');
        if self.name.is_empty() || call.name.is_empty() {
            // Some servers make up an id for every fragment.
            has_new_id && (opens || self.arguments.is_empty()) && is_closed() && call.arguments != "{}"
        } else if has_new_id {
            true
        } else if self.name != call.name {
            // A different name with the same index, before any arguments, is the rest of the call's name.
            self.index.is_none() || !call.arguments.is_empty()
        } else {
            // `{}` may be a placeholder for the arguments that follow.
            opens && call.arguments != "{}" && !self.repeats(call) && is_closed()
        }
    }

    fn join(&mut self, piece: Self) -> bool {
        let adds_arguments = !piece.arguments.is_empty() && !piece.repeats(self);
        if adds_arguments {
            self.arguments.push_str(&piece.arguments);
        }
        if self.id.is_empty() {
            self.id = piece.id;
        }
        if self.name != piece.name {
            self.name.push_str(&piece.name);
        }
        self.extra.extend(piece.extra);
        adds_arguments
    }
}
