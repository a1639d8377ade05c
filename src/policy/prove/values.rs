//! Rego values that depend on the input, and the operations that need no syntax.

use std::collections::BTreeMap;
use std::rc::Rc;

use regorus::Value;

use super::terms::{Approximation, Sort, Term, all, any};

/// In the order in which the interpreter sorts values of different types.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Undefined,
    Null,
    Bool,
    Number,
    String,
    Array,
    Set,
    Object,
}

impl Kind {
    pub(super) const DEFINED: [Self; 7] =
        [Self::Null, Self::Bool, Self::Number, Self::String, Self::Array, Self::Set, Self::Object];
    pub(super) const COLLECTIONS: [Self; 3] = [Self::Array, Self::Set, Self::Object];

    fn of(value: &Value) -> Self {
        match value {
            Value::Undefined => Self::Undefined,
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Set(_) => Self::Set,
            Value::Object(_) => Self::Object,
        }
    }

    /// Whether `json` has this kind, asked of the solver and not of the schema.
    pub(super) fn test(self, json: &Term) -> Term {
        json.to("kind", Sort::Int).equals(&Term::int(self as usize))
    }
}

#[derive(Clone)]
pub(super) enum Symbolic {
    Known(Value),
    /// A boolean, a number or a string, according to the term's sort. A term of the sort `Json` can be any
    /// value.
    Term(Term),
    /// Its elements are all defined.
    Array(Rc<[Symbolic]>),
    /// Fields, any of which may be undefined, that override those of an optional base object.
    Object(Rc<BTreeMap<String, Symbolic>>, Option<Rc<Symbolic>>),
    /// A set, or an array whose order and length are not known.
    Collection(Kind, Rc<[Member]>),
    Either(Term, Rc<Symbolic>, Rc<Symbolic>),
}

/// A loop over a collection of any size.
#[derive(Clone)]
pub(super) struct Loop {
    pub variable: Term,
    pub collection: Term,
}

/// A value that is in a collection for each iteration of `loops` in which `condition` holds.
#[derive(Clone)]
pub(super) struct Member {
    pub loops: Vec<Loop>,
    pub condition: Term,
    pub value: Symbolic,
}

/// Whether `body` holds in some iteration of `loops`.
pub(super) fn in_some_iteration(loops: &[Loop], body: Term) -> Term {
    loops.iter().rev().fold(body, |body, Loop { variable, collection }| {
        Symbolic::Term(collection.child(variable)).is_defined().and(&body).for_some(variable, collection)
    })
}

impl Member {
    pub(super) fn always(value: Symbolic) -> Self {
        Self { loops: Vec::new(), condition: true.into(), value }
    }

    pub(super) fn exists(&self) -> Term {
        self.exists_with(&true.into())
    }

    pub(super) fn exists_with(&self, test: &Term) -> Term {
        in_some_iteration(&self.loops, self.condition.and(test))
    }

    pub(super) fn only_if(self, condition: &Term) -> Self {
        Self { condition: condition.and(&self.condition), ..self }
    }

    /// A copy with fresh loop variables, so that two loops over one collection can nest.
    pub(super) fn renamed(&self) -> Self {
        let rename = |member: Self, Loop { variable, .. }: &Loop| {
            member.replace(variable, &Term::variable(variable.sort))
        };
        self.loops.iter().fold(self.clone(), rename)
    }

    fn replace(&self, variable: &Term, with: &Term) -> Self {
        let replace = |turn: &Loop| Loop {
            variable: turn.variable.replace(variable, with),
            collection: turn.collection.replace(variable, with),
        };
        Self {
            loops: self.loops.iter().map(replace).collect(),
            condition: self.condition.replace(variable, with),
            value: self.value.replace(variable, with),
        }
    }

    pub(super) fn identity(&self) -> Term {
        in_some_iteration(
            &self.loops,
            Term::tag("member", vec![self.condition.clone(), self.value.identity()]),
        )
    }
}

impl From<Term> for Symbolic {
    fn from(term: Term) -> Self {
        term.truth().map_or(Self::Term(term), |truth| Self::Known(truth.into()))
    }
}

impl Symbolic {
    pub(super) const UNDEFINED: Self = Self::Known(Value::Undefined);

    pub(super) fn either(condition: &Term, then: Self, otherwise: Self) -> Self {
        match (condition.truth(), then.known().zip(otherwise.known())) {
            (Some(false), _) => otherwise,
            (Some(true), _) => then,
            (_, Some((one, other))) if one == other => then,
            _ => Self::Either(condition.clone(), then.into(), otherwise.into()),
        }
    }

    /// Undefined unless `condition` holds.
    pub(super) fn only_if(self, condition: &Term) -> Self {
        Self::either(condition, self, Self::UNDEFINED)
    }

    pub(super) fn known(&self) -> Option<&Value> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    pub(super) fn known_text(&self) -> Option<&str> {
        self.known()?.as_string().ok().map(AsRef::as_ref)
    }

    /// This value with its undefined alternative removed.
    pub(super) fn where_defined(&self) -> &Self {
        match self {
            Self::Either(_, then, otherwise) if otherwise.known() == Some(&Value::Undefined) => {
                then.where_defined()
            }
            value => value,
        }
    }

    /// Applies `read` to whichever alternative holds.
    pub(super) fn in_each_case(&self, read: &impl Fn(&Self) -> Term) -> Term {
        match self {
            Self::Either(condition, then, otherwise) => {
                condition.ite(&then.in_each_case(read), &otherwise.in_each_case(read))
            }
            value => read(value),
        }
    }

    pub(super) fn is(&self, kind: Kind) -> Term {
        self.in_each_case(&|value| {
            let own = match value {
                Self::Known(value) => Kind::of(value),
                Self::Term(term) => match (term.sort, &term.shape) {
                    (Sort::Bool, _) => Kind::Bool,
                    (Sort::Int | Sort::Real, _) => Kind::Number,
                    (Sort::String | Sort::RegLan, _) => Kind::String,
                    (Sort::Json, None) => return kind.test(term),
                    (Sort::Json, Some((shape, is_there))) => return shape.test(term, kind, *is_there),
                },
                Self::Array(_) => Kind::Array,
                Self::Object(..) => Kind::Object,
                Self::Collection(kind, _) => *kind,
                Self::Either(..) => return value.is(kind),
            };
            (own == kind).into()
        })
    }

    pub(super) fn is_any(&self, kinds: &[Kind]) -> Term {
        any(kinds.iter().map(|kind| self.is(*kind)))
    }

    pub(super) fn is_defined(&self) -> Term {
        self.is(Kind::Undefined).not()
    }

    /// Whether a statement that is just this value holds.
    pub(super) fn holds(&self) -> Term {
        self.in_each_case(&|value| value.is_defined().and(&value.is(Kind::Bool).implies(&value.truth())))
    }

    /// Its value as a `sort`, which means something only where it has the matching kind.
    fn scalar(&self, sort: Sort) -> Option<Term> {
        match (self, sort) {
            (Self::Known(Value::Bool(truth)), Sort::Bool) => Some((*truth).into()),
            (Self::Known(Value::Number(number)), Sort::Real) => Some(Term::real(&number.format_decimal())),
            (Self::Known(Value::String(text)), Sort::String) => Some(Term::text(text)),
            (Self::Term(term), _) if term.sort == sort => Some(term.clone()),
            (Self::Term(term), Sort::Real) if term.sort == Sort::Int => Some(term.to("to_real", sort)),
            (Self::Term(term), Sort::Bool) if term.sort == Sort::Json => Some(term.to("truth", sort)),
            (Self::Term(term), Sort::Real) if term.sort == Sort::Json => Some(term.to("number", sort)),
            (Self::Term(term), Sort::String) if term.sort == Sort::Json => Some(term.to("text", sort)),
            (Self::Either(condition, then, otherwise), _) => {
                match (then.scalar(sort), otherwise.scalar(sort)) {
                    (Some(then), Some(otherwise)) => Some(condition.ite(&then, &otherwise)),
                    (then, otherwise) => then.or(otherwise),
                }
            }
            _ => None,
        }
    }

    pub(super) fn truth(&self) -> Term {
        self.scalar(Sort::Bool).unwrap_or_else(|| false.into())
    }

    pub(super) fn number(&self) -> Term {
        self.scalar(Sort::Real).unwrap_or_else(|| Term::real("0"))
    }

    pub(super) fn text(&self) -> Term {
        self.scalar(Sort::String).unwrap_or_else(|| Term::text(""))
    }

    /// Whether both are defined and have one of `kinds`, the same one.
    pub(super) fn shares_kind(&self, other: &Self, kinds: &[Kind]) -> Term {
        any(kinds.iter().map(|kind| self.is(*kind).and(&other.is(*kind))))
    }

    /// Whether both are defined and equal.
    pub(super) fn equals(&self, other: &Self, approximation: &Rc<Approximation>) -> Term {
        self.in_each_case(&|one| other.in_each_case(&|other| one.equals_in_one_case(other, approximation)))
    }

    fn equals_in_one_case(&self, other: &Self, approximation: &Rc<Approximation>) -> Term {
        if let (Self::Known(one), Self::Known(other)) = (self, other) {
            return (one == other && *one != Value::Undefined).into();
        }
        let both = |kinds: &[Kind], equal: &dyn Fn() -> Term| match self.shares_kind(other, kinds) {
            both if both.is_false() => both,
            both => both.and(&equal()),
        };
        any([
            both(&[Kind::Null], &|| true.into()),
            both(&[Kind::Bool], &|| self.truth().equals(&other.truth())),
            both(&[Kind::Number], &|| self.number().equals(&other.number())),
            both(&[Kind::String], &|| self.text().equals(&other.text())),
            both(&Kind::COLLECTIONS, &|| self.has_same_contents(other, approximation)),
        ])
    }

    fn has_same_contents(&self, other: &Self, approximation: &Rc<Approximation>) -> Term {
        for (one, other) in [(self, other), (other, self)] {
            if let Some(elements) = one.elements() {
                let (fits, others) = other.as_tuple(elements.len(), approximation);
                return fits.and(&all(elements
                    .iter()
                    .zip(&others)
                    .map(|(one, other)| one.equals(other, approximation))));
            }
            if one.known().is_some() && one.members(approximation).is_empty() {
                return other.size(approximation).equals(&Term::int(0));
            }
        }
        match (self.identity(), other.identity()) {
            (one, other) if one == other => true.into(),
            (one, other) => Term::free(Sort::Bool, "equal", vec![one, other], Some(approximation.clone())),
        }
    }

    /// Its elements, if it is an array of a known length.
    pub(super) fn elements(&self) -> Option<Vec<Self>> {
        match self {
            Self::Known(Value::Array(items)) => Some(items.iter().cloned().map(Self::Known).collect()),
            Self::Array(items) => Some(items.to_vec()),
            _ => None,
        }
    }

    /// Whether it is an array of `length`, and its elements if so.
    pub(super) fn as_tuple(&self, length: usize, approximation: &Rc<Approximation>) -> (Term, Vec<Self>) {
        let fits = self.is(Kind::Array).and(&self.size(approximation).equals(&Term::int(length)));
        (fits, (0..length).map(|index| self.get(&Self::Known(index.into()), approximation)).collect())
    }

    /// A term that two values share only if they are equal.
    pub(super) fn identity(&self) -> Term {
        match self {
            Self::Known(value) => Term::tag(&format!("{:?} {value}", Kind::of(value)), kinds_inside(value)),
            Self::Term(term) => term.clone(),
            Self::Array(items) => Term::tag("array", items.iter().map(Self::identity).collect()),
            Self::Object(fields, base) => {
                let fields = fields.iter().flat_map(|(name, value)| [Term::text(name), value.identity()]);
                Term::tag("object", fields.chain(base.iter().map(|base| base.identity())).collect())
            }
            Self::Collection(kind, members) => {
                Term::tag(&format!("{kind:?}"), members.iter().map(Member::identity).collect())
            }
            Self::Either(condition, then, otherwise) => {
                Term::tag("either", vec![condition.clone(), then.identity(), otherwise.identity()])
            }
        }
    }

    /// Subtracts this value's number of parts from `allowance`, and returns whether there was enough.
    pub(super) fn fits_in(&self, allowance: &mut usize) -> bool {
        *allowance = allowance.saturating_sub(1);
        *allowance > 0
            && match self {
                Self::Known(_) | Self::Term(_) => true,
                Self::Array(items) => items.iter().all(|item| item.fits_in(allowance)),
                Self::Object(fields, base) => {
                    fields.values().chain(base.as_deref()).all(|part| part.fits_in(allowance))
                }
                Self::Collection(_, members) => members.iter().all(|member| member.value.fits_in(allowance)),
                Self::Either(_, then, otherwise) => then.fits_in(allowance) && otherwise.fits_in(allowance),
            }
    }

    fn replace(&self, variable: &Term, with: &Term) -> Self {
        let replace = |value: &Self| value.replace(variable, with);
        match self {
            Self::Known(_) => self.clone(),
            Self::Term(term) => Self::Term(term.replace(variable, with)),
            Self::Array(items) => Self::Array(items.iter().map(replace).collect()),
            Self::Object(fields, base) => Self::Object(
                Rc::new(fields.iter().map(|(name, value)| (name.clone(), replace(value))).collect()),
                base.as_deref().map(|base| replace(base).into()),
            ),
            Self::Collection(kind, members) => {
                Self::Collection(*kind, members.iter().map(|member| member.replace(variable, with)).collect())
            }
            Self::Either(condition, then, otherwise) => {
                Self::either(&condition.replace(variable, with), replace(then), replace(otherwise))
            }
        }
    }
}

/// Tags for the types of the parts of `value`. In printed form, a set looks like an array, and every key
/// looks like a string.
fn kinds_inside(value: &Value) -> Vec<Term> {
    let parts: Vec<&Value> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Set(items) => items.iter().collect(),
        Value::Object(fields) => fields.iter().flat_map(|(key, value)| [key, value]).collect(),
        _ => Vec::new(),
    };
    parts.into_iter().map(|part| Term::tag(&format!("{:?}", Kind::of(part)), kinds_inside(part))).collect()
}
