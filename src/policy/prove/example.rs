//! From the solver's model to a document.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::grounding::Grounding;
use super::terms::{Sort, Term};
use super::values::Kind;

/// The most values that an example may have.
const MAX_VALUES: usize = 100_000;
const READINGS: [(&str, Sort); 5] = [
    ("kind", Sort::Int),
    ("truth", Sort::Bool),
    ("number", Sort::Real),
    ("text", Sort::String),
    ("size", Sort::Int),
];

/// The terms whose values make up the documents.
pub(super) fn wanted(grounding: &Grounding) -> Vec<Term> {
    let of_value = |value: &Term| {
        let readings = READINGS.map(|(function, sort)| value.to(function, sort));
        readings.into_iter().chain(grounding.keys(value).iter().cloned()).collect::<Vec<_>>()
    };
    grounding.values.iter().filter(|value| value.shape.is_some()).flat_map(of_value).collect()
}

pub(super) struct Model<'a> {
    grounding: &'a Grounding,
    values: HashMap<Term, Value>,
    allowance: usize,
}

impl<'a> Model<'a> {
    pub(super) fn new(grounding: &'a Grounding, values: HashMap<Term, Value>) -> Self {
        Self { grounding, values, allowance: MAX_VALUES }
    }

    /// `None` if it is not there, or if the formula says nothing of it.
    pub(super) fn value(&mut self, term: &Term) -> Option<Value> {
        self.allowance = self.allowance.checked_sub(1)?;
        let read = |function, sort| self.values.get(&term.to(function, sort)).cloned();
        let code = read("kind", Sort::Int)?.as_u64()?;
        let kind = Kind::DEFINED.into_iter().find(|kind| *kind as u64 == code)?;
        let keys = self
            .grounding
            .keys(term)
            .iter()
            .filter_map(|key| Some((self.values.get(key)?.clone(), term.child(key))));
        let keys: Vec<_> = keys.collect();
        match kind {
            Kind::Bool => read("truth", Sort::Bool),
            Kind::Number => read("number", Sort::Real),
            Kind::String => read("text", Sort::String),
            Kind::Object => {
                let field =
                    |(key, child): &(Value, Term)| Some((key.as_str()?.to_owned(), self.value(child)?));
                Some(keys.iter().filter_map(field).collect::<Map<_, _>>().into())
            }
            Kind::Array => {
                let length = read("size", Sort::Int)?.as_u64()?.min(MAX_VALUES as u64);
                // Whatever must hold of every element holds of the first, so the first fills the positions
                // that the model does not mention.
                let at = |index: u64| {
                    keys.iter().find(|(key, _)| key.as_u64() == Some(index)).map(|(_, child)| child)
                };
                let element =
                    |index| at(index).or(at(0)).and_then(|child| self.value(child)).unwrap_or_default();
                Some((0..length).map(element).collect())
            }
            _ => Some(Value::Null),
        }
    }
}
