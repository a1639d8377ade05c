//! Makes a formula quantifier-free, and adds the schema's constraints on the parts of the input that it
//! mentions.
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
use super::terms::{Approximation, Op, Sort, Term, all, any};
use super::values::{Kind, Symbolic};

/// An instance can hold further quantifiers, whose witnesses call for further instances.
const MAX_ROUNDS: usize = 4;
/// How many elements a collection has at most, in a [`Purpose::SmallExample`].
const FEW_ELEMENTS: usize = 2;
/// How many elements a collection has at most, in any other example.
const MANY_ELEMENTS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Proof,
    /// Every required field is mentioned, so that a model has a value for it.
    Example,
    /// Like `Example`, with loops bounded too. That is quick and exact, but finding no model proves nothing.
    SmallExample,
}

pub(super) struct Grounding {
    purpose: Purpose,
    pub assertions: Vec<Term>,
    /// Every term of the sort `Json`.
    pub values: Vec<Term>,
    /// Whether instances were left out because the limit on them was reached.
    pub is_cut_short: bool,
    /// The indexes and keys that the formula reads from each value.
    keys: HashMap<Term, Vec<Term>>,
    /// The quantifiers that the formula may need to be true, and those that it may need to be false.
    existential: Vec<Term>,
    universal: Vec<Term>,
    free: Vec<Term>,
    seen: HashSet<Term>,
    seen_with_polarity: HashSet<(Term, bool)>,
}

impl Grounding {
    /// A model has values for `documents` too. No more than `allowance` instances are made.
    pub(super) fn of(formula: &Term, documents: &[&Term], purpose: Purpose, allowance: usize) -> Self {
        let mut grounding = Self {
            purpose,
            assertions: Vec::new(),
            values: Vec::new(),
            is_cut_short: false,
            keys: HashMap::new(),
            existential: Vec::new(),
            universal: Vec::new(),
            free: Vec::new(),
            seen: HashSet::new(),
            seen_with_polarity: HashSet::new(),
        };
        grounding.assert(formula.clone());
        grounding.note_quantifiers(formula, true);
        documents.iter().for_each(|document| grounding.note(document));
        grounding.instantiate(allowance);
        if purpose != Purpose::Proof {
            grounding.note_hinted_arguments();
        }
        for document in grounding.free.clone() {
            if let Some((shape, _)) = &document.shape {
                let fits = grounding.fits(&document, shape, purpose != Purpose::Proof);
                grounding.assert(fits);
            }
        }
        grounding.assertions.extend(grounding.values.iter().map(is_well_formed));
        grounding
    }

    pub(super) fn keys(&self, value: &Term) -> &[Term] {
        self.keys.get(value).map_or(&[], Vec::as_slice)
    }

    pub(super) fn approximations(&self) -> BTreeSet<Rc<Approximation>> {
        self.free.iter().filter_map(|free| free.approximation.clone()).collect()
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
            // An array that is not empty has this element, whether or not anything is a witness.
            (Op::Exists(Sort::Int, _), [collection, _]) => self.note(&collection.child(&Term::int(0))),
            (Op::Exists(..), [collection, _]) => self.note(collection),
            (_, args) => args.iter().for_each(|argument| self.note(argument)),
        }
        if let Some([holder, key]) = term.applied("field").or(term.applied("item")) {
            self.keys.entry(holder.clone()).or_default().push(key.clone());
        }
        if term.sort == Sort::Json {
            self.values.push(term.clone());
        }
    }

    /// `polarity` is the value that the formula wants `term` to have.
    fn note_quantifiers(&mut self, term: &Term, polarity: bool) {
        if !self.seen_with_polarity.insert((term.clone(), polarity)) {
            return;
        }
        let polarities: &[bool] = match term.op {
            Op::Exists(..) if polarity => return self.existential.push(term.clone()),
            Op::Exists(..) => return self.universal.push(term.clone()),
            Op::Apply("and" | "or") => &[polarity],
            Op::Apply("not") => &[!polarity],
            Op::Apply(_) => &[true, false],
            _ => &[],
        };
        for polarity in polarities {
            term.args.iter().for_each(|argument| self.note_quantifiers(argument, *polarity));
        }
    }

    fn instantiate(&mut self, allowance: usize) {
        let mut witnessed = 0;
        let mut done = HashSet::new();
        for _ in 0..MAX_ROUNDS {
            // The quantifiers inside a witness's instance get their witnesses in the same round.
            while let Some(quantifier) = self.existential.get(witnessed).cloned() {
                self.is_cut_short = witnessed + done.len() >= allowance;
                if self.is_cut_short {
                    return;
                }
                witnessed += 1;
                let holds = any(self.witnesses(&quantifier).iter().map(|key| quantifier.instance(key)));
                self.note_quantifiers(&holds, true);
                self.assert(quantifier.implies(&holds));
            }
            for quantifier in self.universal.clone() {
                let (Op::Exists(sort, _), Some(collection)) = (&quantifier.op, quantifier.args.first())
                else {
                    continue;
                };
                for key in self.keys(collection).to_vec().into_iter().filter(|key| key.sort == *sort) {
                    self.is_cut_short = witnessed + done.len() >= allowance;
                    if self.is_cut_short {
                        return;
                    } else if done.insert((quantifier.clone(), key.clone())) {
                        let holds = quantifier.instance(&key);
                        self.note_quantifiers(&holds, false);
                        self.assert(holds.implies(&quantifier));
                    }
                }
            }
        }
    }

    /// The candidate indexes or keys. If the body of `quantifier` holds for any key, it holds for one of
    /// these.
    fn witnesses(&self, quantifier: &Term) -> Vec<Term> {
        match (&quantifier.op, self.purpose) {
            (Op::Exists(Sort::Int, _), Purpose::SmallExample) => (0..FEW_ELEMENTS).map(Term::int).collect(),
            (Op::Exists(sort, _), Purpose::SmallExample) => {
                vec![Term::free(*sort, "some key", quantifier.args.iter().take(1).cloned().collect(), None)]
            }
            (Op::Exists(sort, _), _) => vec![Term::variable(*sort)],
            _ => Vec::new(),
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

    /// Constraints that make a model likely to be a real call: numbers that JSON can hold, and the usual
    /// results for free values.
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

    /// Left to itself, the solver may pick arrays that are too long to write out.
    pub(super) fn size_limits(&self) -> Vec<Term> {
        let most =
            Term::int(if self.purpose == Purpose::SmallExample { FEW_ELEMENTS } else { MANY_ELEMENTS });
        self.values.iter().map(|value| value.to("size", Sort::Int).test("<=", &most)).collect()
    }
}

/// The value that a free term has for most arguments.
fn hint(free: &Term) -> Option<Term> {
    let Op::Free(label) = &free.op else { return None };
    match (&**label, free.args.first()) {
        _ if free.approximation.as_ref().is_some_and(|approximation| approximation.is_choice) => {
            Some(free.not())
        }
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

/// The axioms for any value, including how it relates to the collection that holds it.
fn is_well_formed(value: &Term) -> Term {
    let kind = value.to("kind", Sort::Int);
    let zero = Term::int(0);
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
