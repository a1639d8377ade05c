//! Asking the solver whether any input meets a formula, and for one that does.

use serde_json::{Map, Value};

use super::example::{self, Model};
use super::grounding::Grounding;
use super::situation::Input;
use super::smtlib::{Script, read_values};
use super::terms::Term;
use crate::contract::Result;

/// How many causes are named, of a result that is unknown.
const DOUBTS_SHOWN: usize = 3;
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
    /// What else an example should meet, if one can.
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
        let proof = Grounding::of(std::slice::from_ref(&self.formula), None);
        let mut cause = match solver.solve(&Script::asserting(&proof.assertions).text, &[])? {
            Answer::Unsatisfiable => return Ok(Outcome::Impossible),
            Answer::Undecided(reason) => return Ok(Outcome::Unknown { place: None, reason }),
            Answer::Satisfiable(_) => "no example could be made of the solver's answer".to_owned(),
        };

        let documents = &self.input.documents;
        let whole: Vec<_> = ALWAYS_GIVEN.iter().filter_map(|name| documents.get(*name)).collect();
        let preferred = Grounding::of(&[self.formula.clone(), self.preferred.clone()], Some(&whole));
        let plain = Grounding::of(std::slice::from_ref(&self.formula), Some(&whole));
        // From the simplest examples to any at all.
        let attempts = [
            (&preferred, [preferred.preferences(), preferred.has_short_arrays()].concat()),
            (&preferred, preferred.preferences()),
            (&plain, Vec::new()),
        ];
        for (grounding, preferences) in attempts {
            let mut script = Script::asserting(grounding.assertions.iter().chain(&preferences));
            let wanted = example::wanted(grounding);
            let names: Vec<_> = wanted.iter().map(|term| script.name(term)).collect();
            let Answer::Satisfiable(answer) = solver.solve(&script.text, &names)? else { continue };
            let Some(values) = read_values(&answer) else { continue };
            let mut model = Model::new(grounding, wanted.into_iter().zip(values).collect());
            let fields =
                documents.iter().filter_map(|(name, document)| Some((name.clone(), model.value(document)?)));
            match confirm(fields.collect()) {
                Ok(found) => return Ok(Outcome::Found(found)),
                Err(problem) => cause = problem,
            }
        }

        let doubts = proof.doubts();
        let named = doubts.iter().take(DOUBTS_SHOWN).map(|doubt| match doubt.place.as_str() {
            "" => doubt.what.clone(),
            place => format!("{} ({place})", doubt.what),
        });
        let named: Vec<_> = named.collect();
        Ok(Outcome::Unknown {
            place: doubts.first().map(|doubt| doubt.place.clone()).filter(|place| !place.is_empty()),
            reason: if named.is_empty() {
                cause
            } else {
                format!("{cause}; the result may depend on {}", named.join(", or on "))
            },
        })
    }
}
