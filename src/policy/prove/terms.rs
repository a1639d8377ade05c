//! Formulas for the solver. Terms with the same structure are equal, and constants are folded.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::shape::Shape;

/// The last code point that SMT-LIB's strings have.
pub(super) const LAST_CHARACTER: char = '\u{2ffff}';

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Sort {
    Bool,
    Int,
    Real,
    String,
    RegLan,
    /// Any Rego value, or none. It is read only through functions such as `kind` and `field`.
    Json,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Op {
    /// A constant in SMT-LIB's syntax. Each value has one spelling.
    Literal(Rc<str>),
    Text(Rc<str>),
    /// A function of SMT-LIB, or one that the preamble declares.
    Apply(&'static str),
    Variable(u64),
    /// The variable of the enclosing [`Op::Exists`] with this number.
    Bound(u32),
    /// Over the indexes or the keys of its first argument. The second is the body.
    Exists(Sort, u32),
    /// An uninterpreted function: nothing is known of it, except that the same label and arguments give the
    /// same value.
    Free(Rc<str>),
}

/// Why a value is free, and so over-approximated.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Approximation {
    /// Whether the value is a boolean that is usually false, such as "this faults". Such values are the least
    /// likely to matter.
    pub is_choice: bool,
    /// The file and the line, or nothing if no rule is the cause.
    pub place: String,
    pub what: String,
}

pub(super) struct Node {
    pub op: Op,
    pub sort: Sort,
    pub args: Vec<Term>,
    /// For a part of the input, what its schema says of it, and whether it is certainly there.
    pub shape: Option<(Rc<Shape>, bool)>,
    pub approximation: Option<Rc<Approximation>>,
    id: blake3::Hash,
    /// The highest number of a quantifier inside it.
    height: u32,
    has_variables: bool,
}

#[derive(Clone)]
pub(super) struct Term(Rc<Node>);

impl std::ops::Deref for Term {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        self.id.as_bytes() == other.id.as_bytes()
    }
}

impl Eq for Term {}

impl Hash for Term {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.id.as_bytes().get(..8).unwrap_or_default());
    }
}

/// Returns a different number each time.
pub(super) fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Node {
    fn new(op: Op, sort: Sort, args: Vec<Term>) -> Self {
        let mut hasher = blake3::Hasher::new();
        let (tag, number, text): (u8, u64, &str) = match &op {
            Op::Literal(text) => (0, 0, text),
            Op::Text(text) => (1, 0, text),
            Op::Apply(name) => (2, 0, name),
            Op::Variable(number) => (3, *number, ""),
            Op::Bound(number) => (4, (*number).into(), ""),
            Op::Exists(over, number) => (6 + *over as u8, (*number).into(), ""),
            Op::Free(label) => (5, 0, label),
        };
        hasher.update(&[tag, sort as u8]).update(&number.to_le_bytes());
        hasher.update(&text.len().to_le_bytes()).update(text.as_bytes());
        for argument in &args {
            hasher.update(argument.id.as_bytes());
        }
        let own_height = if let Op::Exists(_, number) = op { number } else { 0 };
        Self {
            id: hasher.finalize(),
            height: args.iter().map(|argument| argument.height).fold(own_height, u32::max),
            has_variables: matches!(op, Op::Variable(_) | Op::Bound(_))
                || args.iter().any(|argument| argument.has_variables),
            op,
            sort,
            args,
            shape: None,
            approximation: None,
        }
    }
}

impl From<bool> for Term {
    fn from(truth: bool) -> Self {
        thread_local! {
            static TRUTHS: (Term, Term) = (Term::literal(Sort::Bool, "false"), Term::literal(Sort::Bool, "true"));
        }
        TRUTHS.with(|(no, yes)| if truth { yes.clone() } else { no.clone() })
    }
}

impl Term {
    fn new(op: Op, sort: Sort, args: Vec<Self>) -> Self {
        Self(Rc::new(Node::new(op, sort, args)))
    }

    pub(super) fn literal(sort: Sort, text: &str) -> Self {
        Self::new(Op::Literal(text.into()), sort, Vec::new())
    }

    pub(super) fn int(number: usize) -> Self {
        Self::literal(Sort::Int, &number.to_string())
    }

    /// A number that is written as in JSON.
    pub(super) fn real(text: &str) -> Self {
        match plain_decimal(text) {
            Some(decimal) => Self::literal(Sort::Real, &decimal),
            None => Self::free(Sort::Real, text, Vec::new(), None),
        }
    }

    pub(super) fn text(text: &str) -> Self {
        match text.chars().all(|character| character <= LAST_CHARACTER) {
            true => Self::new(Op::Text(text.into()), Sort::String, Vec::new()),
            false => Self::free(Sort::String, text, Vec::new(), None),
        }
    }

    pub(super) fn variable(sort: Sort) -> Self {
        Self::new(Op::Variable(unique()), sort, Vec::new())
    }

    pub(super) fn free(
        sort: Sort,
        label: &str,
        args: Vec<Self>,
        approximation: Option<Rc<Approximation>>,
    ) -> Self {
        Self(Rc::new(Node { approximation, ..Node::new(Op::Free(label.into()), sort, args) }))
    }

    /// A term that only identifies something, as an argument of a free value.
    pub(super) fn tag(label: &str, args: Vec<Self>) -> Self {
        Self::free(Sort::Bool, label, args, None)
    }

    /// A document that is known only to fit `shape`.
    pub(super) fn document(name: &str, args: Vec<Self>, shape: Rc<Shape>) -> Self {
        Self(Rc::new(Node {
            shape: Some((shape, true)),
            ..Node::new(Op::Free(name.into()), Sort::Json, args)
        }))
    }

    pub(super) fn apply(name: &'static str, sort: Sort, args: &[&Self]) -> Self {
        match (name, args) {
            ("and" | "or", _) => connect(name, args.iter().copied().cloned()),
            ("not", [operand]) => operand.not(),
            ("=", [left, right]) => left.equals(right),
            ("ite", [condition, then, otherwise]) => condition.ite(then, otherwise),
            ("field" | "item", [holder, key]) => holder.child(key),
            ("to_int", [real]) if let Some([whole]) = real.applied("to_real") => whole.clone(),
            ("is_int", [real]) if real.applied("to_real").is_some() => true.into(),
            _ => Self::new(Op::Apply(name), sort, args.iter().copied().cloned().collect()),
        }
    }

    /// Its arguments, if it applies the function `name`.
    pub(super) fn applied(&self, name: &str) -> Option<&[Self]> {
        matches!(self.op, Op::Apply(own) if own == name).then_some(&self.args)
    }

    pub(super) fn truth(&self) -> Option<bool> {
        match &self.op {
            Op::Literal(text) if self.sort == Sort::Bool => Some(&**text == "true"),
            _ => None,
        }
    }

    pub(super) fn is_false(&self) -> bool {
        self.truth() == Some(false)
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        if let Op::Text(text) = &self.op { Some(text) } else { None }
    }

    fn is_constant(&self) -> bool {
        matches!(self.op, Op::Literal(_) | Op::Text(_))
    }

    pub(super) fn not(&self) -> Self {
        match (self.truth(), self.applied("not")) {
            (Some(truth), _) => (!truth).into(),
            (_, Some([operand])) => operand.clone(),
            _ => Self::new(Op::Apply("not"), Sort::Bool, vec![self.clone()]),
        }
    }

    pub(super) fn and(&self, other: &Self) -> Self {
        all([self.clone(), other.clone()])
    }

    pub(super) fn or(&self, other: &Self) -> Self {
        any([self.clone(), other.clone()])
    }

    pub(super) fn implies(&self, other: &Self) -> Self {
        self.not().or(other)
    }

    pub(super) fn equals(&self, other: &Self) -> Self {
        if self == other || (self.is_constant() && other.is_constant()) {
            return (self == other).into();
        }
        match (self.sort, other.truth()) {
            (_, Some(true)) => self.clone(),
            (_, Some(false)) => self.not(),
            _ => Self::new(Op::Apply("="), Sort::Bool, vec![self.clone(), other.clone()]),
        }
    }

    /// A test with an operator of SMT-LIB, such as `<` or `str.prefixof`.
    pub(super) fn test(&self, operator: &'static str, other: &Self) -> Self {
        Self::apply(operator, Sort::Bool, &[self, other])
    }

    /// A function of this term alone.
    pub(super) fn to(&self, function: &'static str, sort: Sort) -> Self {
        Self::apply(function, sort, &[self])
    }

    pub(super) fn ite(&self, then: &Self, otherwise: &Self) -> Self {
        match (self.truth(), then.truth(), otherwise.truth()) {
            (Some(true), ..) => then.clone(),
            (Some(false), ..) => otherwise.clone(),
            _ if then == otherwise => then.clone(),
            (_, Some(true), _) => self.or(otherwise),
            (_, Some(false), _) => self.not().and(otherwise),
            (_, _, Some(true)) => self.implies(then),
            (_, _, Some(false)) => self.and(then),
            _ => Self::new(Op::Apply("ite"), then.sort, vec![self.clone(), then.clone(), otherwise.clone()]),
        }
    }

    /// An object's field, if `key` is a string, and otherwise an array's element.
    pub(super) fn child(&self, key: &Self) -> Self {
        let name = if key.sort == Sort::String { "field" } else { "item" };
        let shape = self.shape.as_ref().map(|(shape, is_there)| {
            let (child, is_required) = shape.child(key);
            (child, *is_there && is_required)
        });
        Self(Rc::new(Node {
            shape,
            ..Node::new(Op::Apply(name), Sort::Json, vec![self.clone(), key.clone()])
        }))
    }

    /// Whether this holds for some `variable` that is an index or a key of `collection`.
    pub(super) fn for_some(&self, variable: &Self, collection: &Self) -> Self {
        if self.is_false() {
            return self.clone();
        }
        // Bound variables are numbered from the inside out, so that two loops that differ only in their
        // variable's name are equal.
        let number = self.height.max(collection.height) + 1;
        let body = self.replace(variable, &Self::new(Op::Bound(number), variable.sort, Vec::new()));
        Self::new(Op::Exists(variable.sort, number), Sort::Bool, vec![collection.clone(), body])
    }

    /// The body of an [`Op::Exists`], for one index or key.
    pub(super) fn instance(&self, key: &Self) -> Self {
        match (&self.op, self.args.as_slice()) {
            (Op::Exists(sort, number), [_, body]) => {
                body.replace(&Self::new(Op::Bound(*number), *sort, Vec::new()), key)
            }
            _ => self.clone(),
        }
    }

    pub(super) fn replace(&self, variable: &Self, with: &Self) -> Self {
        self.replace_once_each(variable, with, &mut HashMap::new())
    }

    fn replace_once_each(&self, variable: &Self, with: &Self, done: &mut HashMap<Self, Self>) -> Self {
        let hides =
            matches!((&self.op, &variable.op), (Op::Exists(_, own), Op::Bound(other)) if own == other);
        if self == variable {
            return with.clone();
        } else if !self.has_variables || hides {
            return self.clone();
        } else if let Some(replaced) = done.get(self) {
            return replaced.clone();
        }
        let args: Vec<_> =
            self.args.iter().map(|part| part.replace_once_each(variable, with, done)).collect();
        let replaced = match &self.op {
            _ if args == self.args => self.clone(),
            Op::Apply(name) => Self::apply(name, self.sort, &args.iter().collect::<Vec<_>>()),
            op => Self(Rc::new(Node {
                approximation: self.approximation.clone(),
                shape: self.shape.clone(),
                ..Node::new(op.clone(), self.sort, args)
            })),
        };
        done.insert(self.clone(), replaced.clone());
        replaced
    }

    pub(super) fn mentions(&self, part: &Self) -> bool {
        let mut waiting = vec![self];
        let mut seen = HashSet::new();
        while let Some(term) = waiting.pop() {
            if term == part {
                return true;
            }
            waiting.extend(term.args.iter().filter(|argument| seen.insert(*argument)));
        }
        false
    }
}

pub(super) fn all(terms: impl IntoIterator<Item = Term>) -> Term {
    connect("and", terms)
}

pub(super) fn any(terms: impl IntoIterator<Item = Term>) -> Term {
    connect("or", terms)
}

fn connect(connective: &'static str, terms: impl IntoIterator<Item = Term>) -> Term {
    let neutral = connective == "and";
    let mut kept = Vec::new();
    for term in terms {
        match term.truth() {
            Some(truth) if truth == neutral => {}
            Some(_) => return term,
            None => kept.push(term),
        }
    }
    if kept.len() > 1 {
        let mut seen = HashSet::new();
        kept.retain(|term| seen.insert(term.clone()));
        if kept.iter().filter_map(|term| term.applied("not")?.first()).any(|negated| seen.contains(negated)) {
            return (!neutral).into();
        }
    }
    match kept.as_slice() {
        [] => neutral.into(),
        [only] => only.clone(),
        _ => Term::new(Op::Apply(connective), Sort::Bool, kept),
    }
}

/// A JSON number in SMT-LIB, which has no exponents and no negative literals.
fn plain_decimal(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = isize::from(exponent.parse::<i16>().ok()?);
    let unsigned = mantissa.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let padding = "0".repeat(exponent.unsigned_abs());
    let digits = Some(format!("{padding}{whole}{fraction}{padding}"))
        .filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
    let (whole, fraction) =
        digits.split_at_checked((padding.len() + whole.len()).checked_add_signed(exponent)?)?;
    let decimal = format!("{:0>1}.{:0<1}", whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    Some(if mantissa.starts_with('-') && decimal != "0.0" { format!("(- {decimal})") } else { decimal })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_one_spelling() {
        for (text, expected) in
            [("100", "100.0"), ("1.00e2", "100.0"), ("-0.50", "(- 0.5)"), ("25E-4", "0.0025"), ("-0", "0.0")]
        {
            assert_eq!(plain_decimal(text).unwrap(), expected);
        }
        assert_eq!(plain_decimal("1) (assert false"), None);
    }
}
