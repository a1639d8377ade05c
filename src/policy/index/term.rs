//! A rule in the form that the index evaluates: names are resolved, and variables are numbered.

use std::sync::{Arc, OnceLock};

use regorus::Value;
use regorus::unstable::{ArithOp, BinOp, BoolOp};

use crate::policy::builtins::Builtin;
use crate::policy::syntax::Node;

/// One rule, as the index evaluates it. The default value knows nothing of its rule, which is then left to
/// the interpreter.
#[derive(Default)]
pub(in crate::policy) struct Body {
    pub(super) parameters: Vec<Pattern>,
    /// The statements and the value of the rule, and then those of each `else`.
    pub(super) branches: Vec<(Vec<Step>, Term)>,
    pub(super) variables: usize,
    pub(super) is_set: bool,
    /// Whether the index can evaluate the rule under the bundle's semantics. If not, the index only finds the
    /// rule's tools.
    pub(super) is_evaluated: bool,
    /// The length of the longest chain of helpers below it.
    pub(super) height: usize,
}

/// A `Node` is the expression that a term stands for, on which the checker may have put a guard.
pub(super) enum Term {
    Constant(Value),
    /// The keys from `input` down, outside the session and the tenant's state.
    Input(Vec<String>, Vec<Node>),
    /// The keys from `input` down to a part that the gate loads when a rule asks for it.
    Loaded(Vec<Term>, Vec<Node>),
    /// `object.get` on such a part: its keys, which end with the one asked for, and the default.
    LoadedOr(Vec<Term>, Box<Term>),
    Variable(usize),
    Entry(Box<[Term; 2]>, Node),
    Array(Vec<Term>),
    Set(Vec<Term>),
    /// Keys and values in turn.
    Object(Vec<Term>),
    /// The body, and the element, or the key and the value.
    Comprehension(Collection, Vec<Step>, Vec<Term>),
    Compare(BoolOp, Box<[Term; 2]>, Node),
    Member(Box<[Term; 2]>, Node),
    Arithmetic(ArithOp, Box<[Term; 2]>),
    Combine(BinOp, Box<[Term; 2]>),
    Call(Builtin, Vec<Term>, Node),
    /// A helper, with its arguments if it is a function.
    Helper(Arc<Helper>, Vec<Term>, Node),
}

#[derive(Clone, Copy)]
pub(super) enum Collection {
    Array,
    Set,
    Object,
}

pub(super) enum Step {
    Test(Test),
    /// `x := …`
    Let(Pattern, Term),
    /// `some key, value in …`, or a `[_]` in the statement that follows.
    Each(Pattern, Pattern, Term),
    Every(Pattern, Pattern, Term, Vec<Step>),
    /// What only the interpreter can do.
    Interpret,
}

pub(super) struct Test {
    pub term: Term,
    /// False under `not`.
    pub expected: bool,
    /// All the expressions in the test, with the outermost last.
    pub nodes: Vec<Node>,
}

pub(super) enum Pattern {
    Any,
    Variable(usize),
    Constant(Value),
    Array(Vec<Pattern>),
}

/// All the rules that define one value or function.
pub(super) struct Helper {
    pub rules: Vec<Arc<Body>>,
    pub default: Option<Value>,
    pub is_set: bool,
    /// Its value, once that has been worked out without reading any input.
    pub constant: OnceLock<Value>,
}

impl Term {
    /// Whether it only reads and compares, which in plain Rego cannot fail.
    pub(super) fn is_plain(&self) -> bool {
        match self {
            Self::Constant(_) | Self::Input(..) => true,
            Self::Compare(_, pair, _) | Self::Member(pair, _) => pair.iter().all(Self::is_plain),
            _ => false,
        }
    }
}
