//! A JSON value as the validator reads it, with each read counted by the meter.

use std::borrow::Cow;

use jsonschema::JsonType;
use jsonschema::json::{self, Json, Node, NodeIdentity, SerdeJson};
use serde_json::{Map, Number, Value};

use super::pattern::Pattern;
use super::{meter, unique};

/// What one level of nesting adds to an error's paths in the value and the schema, apart from its key.
const LEVEL_BYTES: usize = 64;
/// One entry in the validator's cache of the results of `$ref`s.
const CACHE_ENTRY_BYTES: usize = 24;
/// The first node of an object's B-tree.
pub(super) const OBJECT_BYTES: usize = 640;
/// `multipleOf` works with big fractions, and `const` and `enum` compare whole values.
const COMPARISON_STEPS: usize = 8;

pub(super) struct Metered;

impl Json for Metered {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const KEYS_PER_LOOKUP: usize = SerdeJson::KEYS_PER_LOOKUP;
    const SORTED_MEMBERS: bool = SerdeJson::SORTED_MEMBERS;
    const ACYCLIC: bool = SerdeJson::ACYCLIC;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>(buffer: &mut (), string: &str, visit: impl FnOnce(Instance<'_>) -> T) -> T {
        SerdeJson::with_string_node(buffer, string, |value| visit(Instance::root(value, &[])))
    }
}

/// A value, or the contents of an object or an array, with its place in the whole.
pub(super) struct Instance<'a, T: ?Sized = Value> {
    pub value: &'a T,
    /// Roughly how long the paths would be in an error about this value.
    path_bytes: usize,
    name_patterns: &'a [Pattern],
}

impl<T: ?Sized> Clone for Instance<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Instance<'_, T> {}

impl<'a> Instance<'a> {
    pub(super) fn root(value: &'a Value, name_patterns: &'a [Pattern]) -> Self {
        Self { value, path_bytes: 0, name_patterns }
    }

    fn read(&self) -> &'a Value {
        meter::step(1);
        self.value
    }

    fn contents<T: ?Sized>(&self, value: &'a T) -> Instance<'a, T> {
        Instance { value, path_bytes: self.path_bytes, name_patterns: self.name_patterns }
    }
}

impl<'a, T: ?Sized> Instance<'a, T> {
    fn child(&self, key: &str, value: &'a Value) -> Instance<'a> {
        meter::scan(key.len());
        let path_bytes = self.path_bytes + LEVEL_BYTES + key.len();
        Instance { value, path_bytes, name_patterns: self.name_patterns }
    }
}

impl<'a> Node<'a, Metered> for Instance<'a> {
    type Object = Instance<'a, Map<String, Value>>;
    type Array = Instance<'a, [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.read().as_object().map(|members| self.contents(members))
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.read().as_array().map(|items| self.contents(items.as_slice()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.read().as_str().inspect(|text| meter::scan(text.len())).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<&'a Number> {
        meter::step(COMPARISON_STEPS);
        self.value.as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.read().as_bool()
    }

    fn is_null(&self) -> bool {
        self.read().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.read())
    }

    fn string_length_within(&self, min: u64, max: u64) -> Option<bool> {
        self.as_string().and_then(|_| Node::<SerdeJson>::string_length_within(&self.value, min, max))
    }

    fn equals_value(&self, expected: &Value) -> bool {
        meter::step(COMPARISON_STEPS);
        json::cmp::equal(self.value, expected)
    }

    /// The validator calls this for each error, and copies the value if the error is inside `anyOf` or `oneOf`.
    fn to_value(&self) -> Cow<'a, Value> {
        meter::allocate_error(self.path_bytes + footprint(self.value));
        Cow::Borrowed(self.value)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        meter::allocate(CACHE_ENTRY_BYTES);
        Node::<SerdeJson>::identity(&self.value)
    }
}

impl<'a> json::Object<'a, Metered> for Instance<'a, Map<String, Value>> {
    type Node = Instance<'a>;
    type MemberName = &'a str;
    type MembersIter = Children<'a, Map<String, Value>, serde_json::map::Iter<'a>>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn get(&self, key: &String) -> Option<Instance<'a>> {
        meter::step(1);
        self.value.get(key).map(|value| self.child(key, value))
    }

    fn members(&self) -> Self::MembersIter {
        Children { parent: *self, rest: self.value.iter() }
    }
}

impl<'a> json::Array<'a, Metered> for Instance<'a, [Value]> {
    type Node = Instance<'a>;
    type ElementsIter = Children<'a, [Value], std::slice::Iter<'a, Value>>;

    fn len(&self) -> usize {
        self.value.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        Children { parent: *self, rest: self.value.iter() }
    }

    fn is_unique(&self) -> bool {
        unique::all_differ(self.value)
    }
}

pub(super) struct Children<'a, T: ?Sized, I> {
    parent: Instance<'a, T>,
    rest: I,
}

impl<'a> Iterator for Children<'a, Map<String, Value>, serde_json::map::Iter<'a>> {
    type Item = (&'a str, Instance<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, value) = self.rest.next()?;
        // The validator does not say which `patternProperties` it will match the name against, so all get a
        // dry run.
        self.parent.name_patterns.iter().for_each(|pattern| pattern.dry_run(name));
        Some((name, self.parent.child(name, value)))
    }
}

impl<'a> Iterator for Children<'a, [Value], std::slice::Iter<'a, Value>> {
    type Item = Instance<'a>;

    fn next(&mut self) -> Option<Self::Item> {
        self.rest.next().map(|value| self.parent.child("", value))
    }
}

/// About how many bytes a copy of `value` takes.
pub(super) fn footprint(value: &Value) -> usize {
    let member = |(name, value): (&String, &Value)| size_of::<String>() + name.len() + footprint(value);
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(footprint).sum(),
            Value::Object(members) => OBJECT_BYTES + members.iter().map(member).sum::<usize>(),
            _ => 0,
        }
}
