//! Makes a formula quantifier-free, and says what its parts of the input must be like.
//!
//! Each quantifier becomes a boolean. If it is true, its body holds of a witness. If it is false, its body
//! fails for each index or key that the formula mentions. No collection is given a length, so leaving
//! instances out can only add models, and never hide one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use super::calls::TEXT_TO_TEXT;
use super::collections::KEY_TEXT;
use super::patterns;
use super::shape::Shape;
use super::terms::{Doubt, Op, Sort, Term, all, any};
use super::values::{Kind, Symbolic};

/// An instance can hold further quantifiers, whose witnesses call for further instances.
const MAX_ROUNDS: usize = 4;
const MAX_INSTANCES: usize = 20_000;

#[derive(Default)]
pub(super) struct Grounding {
    pub assertions: Vec<Term>,
    /// Every term of the sort `Json`.
    pub values: Vec<Term>,
    /// The indexes and keys by which each is looked into.
    keys: HashMap<Term, Vec<Term>>,
    quantifiers: Vec<Term>,
    free: Vec<Term>,
    seen: HashSet<Term>,
}

impl Grounding {
    /// Of `whole` documents, every required field is mentioned, so that a model has a value for it.
    pub(super) fn of(formulas: &[Term], whole: Option<&[&Term]>) -> Self {
        let mut grounding = Self::default();
        formulas.iter().for_each(|formula| grounding.assert(formula.clone()));
        whole.into_iter().flatten().for_each(|document| grounding.note(document));
        if whole.is_some() {
            grounding.note_hinted_arguments();
        }
        grounding.instantiate();
        for document in grounding.free.clone() {
            if let Some((shape, _)) = &document.shape {
                let fits = grounding.fits(&document, shape, whole.is_some());
                grounding.assert(fits);
            }
        }
        for value in grounding.values.clone() {
            grounding.assertions.push(is_well_formed(&value));
        }
        grounding
    }

    pub(super) fn keys(&self, value: &Term) -> &[Term] {
        self.keys.get(value).map_or(&[], Vec::as_slice)
    }

    pub(super) fn doubts(&self) -> BTreeSet<Rc<Doubt>> {
        self.free.iter().filter_map(|free| free.doubt.clone()).collect()
    }

    fn assert(&mut self, formula: Term) {
        self.note(&formula);
        self.assertions.push(formula);
    }

    fn note(&mut self, term: &Term) {
        if !self.seen.insert(term.clone()) {
            return;
        }
        match (&term.op, term.args.as_slice()) {
            (Op::Free(_), _) => self.free.push(term.clone()),
            (Op::Exists(sort, _), [collection, _]) => {
                self.quantifiers.push(term.clone());
                // An array that is not empty has this element, whether or not anything is a witness.
                self.note(&if *sort == Sort::Int {
                    collection.child(&Term::int(0))
                } else {
                    collection.clone()
                });
            }
            (_, args) => args.iter().for_each(|argument| self.note(argument)),
        }
        if let Some([holder, key]) = term.applied("field").or(term.applied("item")) {
            self.keys.entry(holder.clone()).or_default().push(key.clone());
        }
        if term.sort == Sort::Json {
            self.values.push(term.clone());
        }
    }

    fn instantiate(&mut self) {
        let (mut witnessed, mut done) = (0, HashSet::new());
        for _ in 0..MAX_ROUNDS {
            // The quantifiers inside a witness's instance get their witnesses in the same round.
            while let Some(quantifier) =
                self.quantifiers.get(witnessed).filter(|_| witnessed < MAX_INSTANCES).cloned()
            {
                witnessed += 1;
                if let Op::Exists(sort, _) = quantifier.op {
                    self.assert(quantifier.implies(&quantifier.instance(&Term::variable(sort))));
                }
            }
            for quantifier in self.quantifiers.clone() {
                let (Op::Exists(sort, _), Some(collection)) = (&quantifier.op, quantifier.args.first())
                else {
                    continue;
                };
                for key in self.keys(collection).to_vec().into_iter().filter(|key| key.sort == *sort) {
                    if done.len() < MAX_INSTANCES && done.insert((quantifier.clone(), key.clone())) {
                        self.assert(quantifier.instance(&key).implies(&quantifier));
                    }
                }
            }
        }
    }

    /// Whether `value` is there and fits `shape`, as far as the formula looks into it.
    fn fits(&self, value: &Term, shape: &Shape, is_whole: bool) -> Term {
        let mut tests = vec![shape.admits(&Symbolic::Term(value.clone()), &|kind| kind.test(value))];
        let mut keys = self.keys(value).to_vec();
        if is_whole {
            let wanted = shape
                .required
                .iter()
                .map(|name| Term::text(name))
                .chain(shape.items.iter().map(|_| Term::int(0)));
            keys.extend(wanted.filter(|key| !self.keys(value).contains(key)));
        }
        for key in keys {
            let child = value.child(&key);
            let is_there = Kind::Undefined.test(&child).not();
            if key.as_text().is_some_and(|name| shape.required.contains(name)) {
                tests.push(Kind::Object.test(value).implies(&is_there));
            }
            let mut fits = self.fits(&child, &shape.child(&key).0, is_whole);
            if key.sort == Sort::String && key.as_text().is_none() {
                let named = shape.fields.iter().map(|(name, field)| {
                    key.equals(&Term::text(name)).implies(&self.fits(&child, field, is_whole))
                });
                let is_named = any(shape.fields.keys().map(|name| key.equals(&Term::text(name))));
                let others =
                    shape.others.iter().map(|others| is_named.or(&self.fits(&child, others, is_whole)));
                fits = all(named.chain(others).chain([fits]));
            }
            tests.push(is_there.implies(&fits));
        }
        for branches in &shape.alternatives {
            tests.push(any(branches.iter().map(|branch| self.fits(value, branch, is_whole))));
        }
        all(tests)
    }

    fn note_hinted_arguments(&mut self) {
        let mut place = 0;
        while let Some(free) = self.free.get(place).cloned() {
            hint(&free).iter().for_each(|hint| self.note(hint));
            place += 1;
        }
    }

    /// What makes a model likely to be a real call: numbers that JSON can hold, and free values as they usually are.
    pub(super) fn preferences(&self) -> Vec<Term> {
        let is_round = |value: &Term| {
            let unit = value
                .shape
                .as_ref()
                .and_then(|(shape, _)| shape.multiple_of.clone())
                .unwrap_or_else(|| Term::real("0.01"));
            let units = Term::variable(Sort::Int).to("to_real", Sort::Real);
            Kind::Number.test(value).implies(&value.to("number", Sort::Real).equals(&Term::apply(
                "*",
                Sort::Real,
                &[&unit, &units],
            )))
        };
        self.values.iter().map(is_round).chain(self.free.iter().filter_map(hint)).collect()
    }

    /// Every array is so short that each of its elements has been reasoned about, or can copy one that has.
    pub(super) fn has_short_arrays(&self) -> Vec<Term> {
        let is_short = |value: &Term| {
            value.to("size", Sort::Int).test("<=", &Term::int(self.keys(value).len().clamp(1, 3)))
        };
        self.values.iter().map(is_short).collect()
    }
}

/// The value that a free term has for most arguments.
fn hint(free: &Term) -> Option<Term> {
    let Op::Free(label) = &free.op else { return None };
    match (&**label, free.args.first()) {
        _ if free.doubt.as_ref().is_some_and(|doubt| doubt.is_choice) => Some(free.not()),
        (KEY_TEXT, Some(number)) if free.sort == Sort::String => {
            let whole = number.to("to_int", Sort::Int);
            let is_natural = number.to("is_int", Sort::Bool).and(&whole.test(">=", &Term::int(0)));
            Some(is_natural.and(&free.equals(&whole.to("str.from_int", Sort::String))))
        }
        (name, Some(text))
            if free.sort == Sort::String && TEXT_TO_TEXT.iter().any(|(known, _)| *known == name) =>
        {
            let unchanged = match name {
                "lower" => "^[ -@\\[-~]*$",
                "upper" => "^[ -`{-~]*$",
                _ => "",
            };
            Some(free.equals(text).and(&text.test("str.in_re", &patterns::search(unchanged)?)))
        }
        _ => None,
    }
}

/// What is true of any value, and of how it relates to its holder.
fn is_well_formed(value: &Term) -> Term {
    let (kind, zero) = (value.to("kind", Sort::Int), Term::int(0));
    let size = |value: &Term| value.to("size", Sort::Int);
    let is_there = Kind::Undefined.test(value).not();
    let in_holder = match (value.applied("field"), value.applied("item")) {
        (Some([holder, _]), _) => {
            is_there.implies(&Kind::Object.test(holder).and(&size(holder).test(">", &zero)))
        }
        (_, Some([holder, index])) => {
            // A value that is not part of the input is looped over by index, whatever its kind.
            let kinds: &[Kind] = if holder.shape.is_some() { &[Kind::Array] } else { &Kind::COLLECTIONS };
            let has_items = any(kinds.iter().map(|kind| kind.test(holder)));
            is_there.equals(&all([has_items, index.test(">=", &zero), index.test("<", &size(holder))]))
        }
        _ => true.into(),
    };
    all([
        kind.test(">=", &zero),
        kind.test("<=", &Term::int(Kind::Object as usize)),
        size(value).test(">=", &zero),
        in_holder,
    ])
}
