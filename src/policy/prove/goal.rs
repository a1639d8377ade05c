//! Asking the solver whether any input meets a formula, and for one that does.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::example::{self, Model};
use super::grounding::{Grounding, Purpose};
use super::situation::Input;
use super::smtlib::{Script, read_values};
use super::terms::{Approximation, Term};
use crate::contract::Result;

/// How many quantifier instances each attempt at a proof may have. Most proofs need few, and a large number
/// is slow.
const INSTANCES: [usize; 2] = [300, MOST_INSTANCES];
const MOST_INSTANCES: usize = 5000;
/// How many causes are named for a result that is unknown.
const CAUSES_SHOWN: usize = 3;
/// The fields without which nothing can be judged. The others have defaults.
const ALWAYS_GIVEN: [&str; 7] = ["tool", "args", "lookups", "result", "model", "request", "response"];

/// An SMT solver. It is a trait because this level cannot start a process.
pub(crate) trait Solver {
    /// Whether `script` is satisfiable, with the values of the terms `wanted` if so.
    fn solve(&mut self, script: &str, wanted: &[String]) -> Result<Answer>;
}

#[derive(Clone)]
pub(crate) enum Answer {
    Unsatisfiable,
    /// With the answer to `get-value`.
    Satisfiable(String),
    /// With the cause.
    Undecided(String),
}

pub(crate) enum Outcome<T> {
    Impossible,
    Found(T),
    Unknown {
        /// The file and the line of the likeliest cause, if it has one.
        place: Option<String>,
        reason: String,
    },
}

/// An input to look for.
pub(crate) struct Goal {
    input: Input,
    formula: Term,
    /// A further condition that an example should meet, if possible.
    preferred: Term,
}

impl Goal {
    pub(super) fn new(input: &Input, formula: &Term, preferred: Term) -> Self {
        Self { input: input.clone(), formula: formula.and(&input.assumption), preferred }
    }

    /// `confirm` gets the fields of each candidate input, and says what the real gate makes of it.
    pub(crate) fn search<T>(
        &self,
        solver: &mut dyn Solver,
        mut confirm: impl FnMut(Map<String, Value>) -> Result<T, String>,
    ) -> Result<Outcome<T>> {
        if self.formula.is_false() {
            return Ok(Outcome::Impossible);
        }
        let mut cause = None;
        let mut approximations = BTreeSet::new();
        for allowance in INSTANCES {
            let proof = Grounding::of(&self.formula, &[], Purpose::Proof, allowance);
            let answer = solver.solve(&Script::asserting(&proof.assertions).text, &[])?;
            let is_last = !proof.is_cut_short || INSTANCES.last() == Some(&allowance);
            // From the simplest examples to any at all.
            let attempts =
                [(Purpose::SmallExample, true), (Purpose::Example, true), (Purpose::Example, false)];
            let tried = match answer {
                Answer::Unsatisfiable => return Ok(Outcome::Impossible),
                Answer::Satisfiable(_) if is_last => attempts.len(),
                _ => 1,
            };
            for (purpose, with_preferences) in attempts.into_iter().take(tried) {
                match self.candidate(solver, purpose, with_preferences)?.map(&mut confirm) {
                    Some(Ok(found)) => return Ok(Outcome::Found(found)),
                    Some(Err(problem)) => cause = cause.or(Some(problem)),
                    None => {}
                }
            }
            if let Answer::Undecided(reason) = answer {
                return Ok(Outcome::Unknown { place: None, reason });
            }
            approximations = proof.approximations();
            if is_last {
                break;
            }
        }
        Ok(unknown(
            cause.unwrap_or_else(|| "no example could be made of the solver's answer".into()),
            &approximations,
        ))
    }

    /// The fields of an input that meets the formula, and with `with_preferences` the preferences too.
    fn candidate(
        &self,
        solver: &mut dyn Solver,
        purpose: Purpose,
        with_preferences: bool,
    ) -> Result<Option<Map<String, Value>>> {
        let documents = &self.input.documents;
        let given: Vec<_> = ALWAYS_GIVEN.iter().filter_map(|name| documents.get(*name)).collect();
        let formula = self.formula.and(&self.preferred.or(&(!with_preferences).into()));
        let grounding = Grounding::of(&formula, &given, purpose, MOST_INSTANCES);
        let mut preferences = grounding.size_limits();
        if with_preferences {
            preferences.extend(grounding.preferences());
        }
        let mut script = Script::asserting(grounding.assertions.iter().chain(&preferences));
        let wanted = example::wanted(&grounding);
        let names: Vec<_> = wanted.iter().map(|term| script.name(term)).collect();
        let Answer::Satisfiable(answer) = solver.solve(&script.text, &names)? else { return Ok(None) };
        let Some(values) = read_values(&answer) else { return Ok(None) };
        let mut model = Model::new(&grounding, wanted.into_iter().zip(values).collect());
        Ok(Some(
            documents
                .iter()
                .filter_map(|(name, document)| Some((name.clone(), model.value(document)?)))
                .collect(),
        ))
    }
}

fn unknown<T>(cause: String, approximations: &BTreeSet<Rc<Approximation>>) -> Outcome<T> {
    let describe = |approximation: &Rc<Approximation>| match approximation.place.as_str() {
        "" => approximation.what.clone(),
        place => format!("{} ({place})", approximation.what),
    };
    let named: Vec<_> = approximations.iter().take(CAUSES_SHOWN).map(describe).collect();
    Outcome::Unknown {
        place: approximations
            .first()
            .map(|approximation| approximation.place.clone())
            .filter(|place| !place.is_empty()),
        reason: if named.is_empty() {
            cause
        } else {
            format!("{cause}; the result may depend on {}", named.join(", or on "))
        },
    }
}
