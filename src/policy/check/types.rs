//! What is known of a value before any call is made.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use regorus::unstable::Span;
use serde_json::Value;

/// Past this many possible values, or keys of a table, only their type is kept.
const MAX_LITERALS: usize = 4096;

/// A set of Rego's types.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Kinds(u8);

impl Kinds {
    pub(super) const NONE: Self = Self(0);
    pub(super) const NULL: Self = Self(1);
    pub(super) const BOOLEAN: Self = Self(2);
    pub(super) const NUMBER: Self = Self(4);
    pub(super) const STRING: Self = Self(8);
    pub(super) const ARRAY: Self = Self(16);
    pub(super) const SET: Self = Self(32);
    pub(super) const OBJECT: Self = Self(64);
    pub(super) const COLLECTION: Self = Self(16 | 32 | 64);
    pub(super) const ANY: Self = Self(127);

    pub(super) fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(super) fn within(self, other: Self) -> bool {
        self.0 & !other.0 == 0
    }

    pub(super) fn words(self) -> String {
        let names = ["null", "a boolean", "a number", "a string", "an array", "a set", "an object"];
        let held = names.into_iter().enumerate().filter(|(bit, _)| self.0 & (1 << bit) != 0);
        held.map(|(_, name)| name).collect::<Vec<_>>().join(" or ")
    }
}

/// Who controls a value, ordered from the most trusted to the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// The policy's author, or the gate.
    #[default]
    Ours,
    /// A tool's result, a principal's attributes, or what was remembered of them.
    Outside,
    /// The model.
    Arguments,
}

/// What a string names, so that the literals it is compared with can be checked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Names {
    #[default]
    Nothing,
    /// One of its `literals`, by a schema's `enum`.
    Choice,
    Tool,
    Role,
}

#[derive(Clone)]
pub(super) struct Literal {
    pub value: Value,
    /// Where it is written, if that is in Rego.
    pub span: Option<Span>,
}

#[derive(Clone)]
pub(super) struct Field {
    pub ty: Rc<Type>,
    pub optional: bool,
}

/// The default has no kinds: it is the type of an expression that is never defined.
#[derive(Clone, Default)]
pub(super) struct Type {
    pub kinds: Kinds,
    pub origin: Origin,
    pub names: Names,
    /// Every scalar that the value can be, if they are known.
    pub literals: Option<Vec<Literal>>,
    pub fields: BTreeMap<String, Field>,
    /// The type of the elements, or of the fields that `fields` does not name.
    pub rest: Option<Rc<Type>>,
    /// Whether nothing is known of the value's contents.
    pub open: bool,
    /// Whether the collection certainly contains every literal of its element type.
    pub exact: bool,
    /// Whether its keys are text, even those that were given as numbers.
    pub text_keys: bool,
    /// A cache for [`Self::element`].
    pub element: OnceCell<Rc<Type>>,
}

impl Type {
    pub(super) fn of(kinds: Kinds) -> Self {
        Self { kinds, open: kinds.meets(Kinds::COLLECTION), ..Self::default() }
    }

    pub(super) fn any(origin: Origin) -> Self {
        Self { origin, ..Self::of(Kinds::ANY) }
    }

    pub(super) fn literal(value: Value, span: Option<Span>) -> Self {
        let kinds = match value {
            Value::Null => Kinds::NULL,
            Value::Bool(_) => Kinds::BOOLEAN,
            Value::Number(_) => Kinds::NUMBER,
            Value::String(_) => Kinds::STRING,
            Value::Array(_) => return Self::of(Kinds::ARRAY),
            Value::Object(_) => return Self::of(Kinds::OBJECT),
        };
        Self { literals: Some(vec![Literal { value, span }]), ..Self::of(kinds) }
    }

    /// An array, set or object of which only the values are known.
    pub(super) fn holding(kinds: Kinds, element: Self) -> Self {
        Self { kinds, rest: Some(Rc::new(element)), ..Self::default() }
    }

    pub(super) fn record(fields: impl IntoIterator<Item = (String, Field)>) -> Self {
        Self { kinds: Kinds::OBJECT, fields: fields.into_iter().collect(), ..Self::default() }
    }

    /// The type of one value from a data file.
    pub(super) fn of_data(value: &Value) -> Self {
        match value {
            Value::Array(items) => Self::holding(Kinds::ARRAY, Self::union(items.iter().map(Self::of_data))),
            Value::Object(fields) if fields.len() > MAX_LITERALS => {
                Self::holding(Kinds::OBJECT, Self::union(fields.values().map(Self::of_data)))
            }
            Value::Object(fields) => Self::record(
                fields.iter().map(|(name, value)| (name.clone(), Field::required(Self::of_data(value)))),
            ),
            scalar => Self::literal(scalar.clone(), None),
        }
    }

    pub(super) fn union(types: impl IntoIterator<Item = Self>) -> Self {
        types.into_iter().fold(Self::default(), |all, next| all.or(&next))
    }

    pub(super) fn is_never(&self) -> bool {
        self.kinds == Kinds::NONE
    }

    /// Its one possible value.
    pub(super) fn constant(&self) -> Option<&Value> {
        match self.literals.as_deref() {
            Some([only]) if !self.kinds.meets(Kinds::COLLECTION) && self.origin == Origin::Ours => {
                Some(&only.value)
            }
            _ => None,
        }
    }

    /// Whether no schema guarantees the value's type.
    pub(super) fn is_unchecked(&self) -> bool {
        self.origin == Origin::Outside || (self.origin == Origin::Arguments && self.kinds == Kinds::ANY)
    }

    /// The union of the types that iterating over the value can give.
    pub(super) fn element(&self) -> Rc<Self> {
        let all = || {
            let known = self.fields.values().map(|field| &field.ty).chain(&self.rest);
            known.fold(if self.open { Self::any(self.origin) } else { Self::default() }, |all, next| {
                all.or(next)
            })
        };
        Rc::clone(self.element.get_or_init(|| Rc::new(all())))
    }

    /// The type of the value's keys.
    pub(super) fn key(&self) -> Self {
        if self.text_keys {
            return Self::of(Kinds::STRING);
        }
        if self.kinds != Kinds::OBJECT || self.open || self.rest.is_some() {
            return Self::any(Origin::Ours);
        }
        let keys = Self::union(self.fields.keys().map(|key| Self::literal(key.as_str().into(), None)));
        match self.origin {
            Origin::Ours => keys,
            // A schema may let through other fields than those that it names.
            _ => Self { names: Names::Choice, origin: Origin::Arguments, ..keys },
        }
    }

    /// The type of a value that is either this or `other`.
    pub(super) fn or(mut self, other: &Self) -> Self {
        if self.is_never() || other.is_never() {
            return if self.is_never() { other.clone() } else { self };
        }
        let both_objects = self.kinds.meets(Kinds::OBJECT) && other.kinds.meets(Kinds::OBJECT);
        for (name, own) in &mut self.fields {
            own.optional |= both_objects && !other.fields.contains_key(name);
        }
        for (name, theirs) in &other.fields {
            let merged = match self.fields.remove(name) {
                Some(own) => Field {
                    ty: Rc::new(Rc::unwrap_or_clone(own.ty).or(&theirs.ty)),
                    optional: own.optional || theirs.optional,
                },
                None => Field { ty: Rc::clone(&theirs.ty), optional: theirs.optional || both_objects },
            };
            self.fields.insert(name.clone(), merged);
        }
        let literals = self
            .literals
            .zip(other.literals.as_ref())
            .filter(|(own, theirs)| own.len() + theirs.len() <= MAX_LITERALS);
        Self {
            kinds: self.kinds.or(other.kinds),
            origin: self.origin.max(other.origin),
            names: if self.names == other.names || other.kinds == Kinds::NULL {
                self.names
            } else {
                Names::Nothing
            },
            literals: literals.map(|(mut own, theirs)| {
                own.extend_from_slice(theirs);
                own
            }),
            fields: self.fields,
            rest: match (self.rest, &other.rest) {
                (Some(own), Some(theirs)) => Some(Rc::new(Rc::unwrap_or_clone(own).or(theirs))),
                (own, theirs) => own.or_else(|| theirs.clone()),
            },
            open: self.open || other.open,
            exact: false,
            text_keys: self.text_keys && other.text_keys,
            element: OnceCell::new(),
        }
    }

    /// This type with the field at `path` replaced.
    pub(super) fn with(&self, path: &[&str], ty: Self) -> Self {
        let Some((name, rest)) = path.split_first() else { return ty };
        let mut changed = Self { element: OnceCell::new(), ..self.clone() };
        changed.fields.entry((*name).into()).and_modify(|field| field.ty = Rc::new(field.ty.with(rest, ty)));
        changed
    }

    /// The type of this value when it is read back from state. It has the same field names, but no field or
    /// literal is guaranteed, since an older policy may have stored it.
    pub(super) fn as_remembered(&self) -> Self {
        let loosened =
            |(name, field): (&String, &Field)| (name.clone(), Field::optional(field.ty.as_remembered()));
        Self {
            kinds: self.kinds,
            origin: Origin::Outside,
            fields: self.fields.iter().map(loosened).collect(),
            rest: self.rest.as_ref().map(|rest| Rc::new(rest.as_remembered())),
            open: self.open,
            ..Self::default()
        }
    }
}

impl Field {
    pub(super) fn required(ty: Type) -> Self {
        Self { ty: Rc::new(ty), optional: false }
    }

    pub(super) fn optional(ty: Type) -> Self {
        Self { ty: Rc::new(ty), optional: true }
    }
}
