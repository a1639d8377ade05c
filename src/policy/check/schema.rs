//! From a JSON Schema to a [`Type`]. What is not understood is taken to be anything.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::Value;

use super::types::{Field, Kinds, Names, Origin, Type};
use crate::policy::Semantics;
use crate::policy::input::NAMES;

/// A schema that refers to itself would otherwise never end.
const MAX_DEPTH: usize = 24;
const MAX_REFERENCES: usize = 2000;

pub(super) fn type_of(schema: &Value, origin: Origin) -> Type {
    declared_type(schema, origin, Semantics::default())
}

/// Like [`type_of`], for a schema that a user wrote.
pub(super) fn declared_type(schema: &Value, origin: Origin, semantics: Semantics) -> Type {
    let is_strict = semantics >= Semantics::UNDEFINED_IS_A_FAULT;
    Reader { root: schema, origin, is_strict, references: Cell::new(0) }.read(schema, 0)
}

struct Reader<'a> {
    root: &'a Value,
    origin: Origin,
    is_strict: bool,
    references: Cell<usize>,
}

impl Reader<'_> {
    fn read(&self, schema: &Value, depth: usize) -> Type {
        if depth > MAX_DEPTH {
            return self.anything();
        }
        let branches = |keyword| {
            schema
                .get(keyword)
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
                .map(|branch| self.read(branch, depth + 1))
        };
        let mut ty = self.own(schema, depth);
        for part in self
            .referred(schema)
            .map(|target| self.read(target, depth + 1))
            .into_iter()
            .chain(branches("allOf"))
        {
            ty = both(ty, part, true);
        }
        for keyword in ["anyOf", "oneOf"].into_iter().filter(|keyword| schema.get(keyword).is_some()) {
            // Null goes last, so that an `enum` beside it keeps its choices.
            let (nulls, others): (Vec<_>, Vec<_>) =
                branches(keyword).partition(|branch| self.is_strict && branch.kinds == Kinds::NULL);
            let null = |null| Type { literals: Type::literal(Value::Null, None).literals, ..null };
            ty = both(ty, Type::union(others.into_iter().chain(nulls.into_iter().map(null))), true);
        }
        for conditional in ["then", "else"].into_iter().filter_map(|keyword| schema.get(keyword)) {
            ty = both(ty, self.read(conditional, depth + 1), false);
        }
        ty
    }

    fn referred(&self, schema: &Value) -> Option<&Value> {
        let target = self.root.pointer(schema.get("$ref")?.as_str()?.strip_prefix('#')?)?;
        (self.references.replace(self.references.get() + 1) < MAX_REFERENCES).then_some(target)
    }

    /// What the schema's own keywords say.
    fn own(&self, schema: &Value, depth: usize) -> Type {
        let choices = schema
            .get("enum")
            .and_then(Value::as_array)
            .cloned()
            .or_else(|| Some(vec![schema.get("const")?.clone()]));
        if let Some(choices) = choices {
            let ty = Type::union(choices.into_iter().map(|choice| Type::literal(choice, None)));
            return Type { names: Names::Choice, origin: self.origin, ..ty };
        }
        let kinds = match schema.get("type") {
            Some(Value::Array(names)) => names.iter().map(kind).fold(Kinds::NONE, Kinds::or),
            Some(name) => kind(name),
            // With no `type`, a value that is not an object is valid too, and it has none of the required
            // fields.
            None if schema.get("properties").is_some() && self.is_strict && depth > 0 => {
                Kinds::OBJECT.or(Kinds::NULL)
            }
            None if schema.get("properties").is_some() => Kinds::OBJECT,
            None => return self.anything(),
        };
        let required = |name: &String| {
            schema
                .get("required")
                .and_then(Value::as_array)
                .is_some_and(|names| names.iter().any(|listed| listed == name))
        };
        let properties = schema.get("properties").and_then(Value::as_object);
        let field = |(name, property): (&String, &Value)| {
            (name.clone(), Field { ty: Rc::new(self.read(property, depth + 1)), optional: !required(name) })
        };
        let patterns = schema
            .get("patternProperties")
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(|patterns| patterns.values());
        let others = ["items", "additionalProperties"].into_iter().filter_map(|keyword| schema.get(keyword));
        let others: Vec<_> = others
            .filter(|other| other.as_object().is_some_and(|keywords| !keywords.is_empty()))
            .chain(patterns)
            .collect();
        // Rules may read only declared fields, even where the schema allows others. That is how a typo is
        // found.
        let undescribed = kinds.meets(Kinds::ARRAY) || (kinds.meets(Kinds::OBJECT) && properties.is_none());
        Type {
            kinds,
            origin: self.origin,
            names: match schema.get(NAMES).and_then(Value::as_str) {
                Some("tool") => Names::Tool,
                Some("role") => Names::Role,
                _ => Names::Nothing,
            },
            fields: properties.into_iter().flatten().map(field).collect(),
            open: undescribed && (others.is_empty() || schema.get("prefixItems").is_some()),
            rest: (!others.is_empty())
                .then(|| Rc::new(Type::union(others.into_iter().map(|other| self.read(other, depth + 1))))),
            ..Type::default()
        }
        .distrusted_if_open()
    }

    fn anything(&self) -> Type {
        Type::any(self.origin).distrusted_if_open()
    }
}

impl Type {
    /// A part of the input that our own schema leaves open is filled in from outside, so it is not trusted.
    fn distrusted_if_open(self) -> Self {
        if self.open { Self { origin: self.origin.max(Origin::Outside), ..self } } else { self }
    }
}

fn kind(name: &Value) -> Kinds {
    match name.as_str() {
        Some("null") => Kinds::NULL,
        Some("boolean") => Kinds::BOOLEAN,
        Some("number" | "integer") => Kinds::NUMBER,
        Some("string") => Kinds::STRING,
        Some("array") => Kinds::ARRAY,
        Some("object") => Kinds::OBJECT,
        _ => Kinds::ANY,
    }
}

/// The type of a value that both `own` and `other` describe. Unless `always` is set, `other` applies only
/// under some condition.
fn both(mut own: Type, other: Type, always: bool) -> Type {
    if own.kinds == Kinds::ANY && own.fields.is_empty() && always {
        return other;
    }
    own.open &= other.fields.is_empty() || other.open;
    for (name, field) in other.fields {
        own.fields.entry(name).or_insert(Field { optional: field.optional || !always, ..field });
    }
    own
}
