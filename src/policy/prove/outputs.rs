//! Reading the symbolic values of `pause`, `charge` and the edits, with the reader that the chain uses.

use std::rc::Rc;

use serde_json::{Map, Value};

use super::situation::with_field;
use super::terms::Approximation;
use super::values::{Member, Symbolic};
use crate::policy::outputs::{Output, Produced};

/// How many cases one value is split into.
const MAX_CASES: usize = 256;

/// One value of one rule.
#[derive(Clone)]
pub(super) struct RuleOutput {
    pub member: Member,
    /// Names the rule, as the cause of any approximation of this value.
    pub approximation: Rc<Approximation>,
}

impl RuleOutput {
    pub(super) fn field(&self, name: &str) -> Symbolic {
        self.member.value.field(name, &self.approximation)
    }

    pub(super) fn renamed(&self) -> Self {
        Self { member: self.member.renamed(), ..self.clone() }
    }

    /// Splits this output into several, each with a single alternative for the value and for each of its
    /// `fields`.
    pub(super) fn cases(self, fields: &[&str]) -> Vec<Self> {
        let mut waiting = vec![self.member];
        let mut cases = Vec::new();
        while let Some(member) = waiting.pop() {
            let in_field = |name: &&str| match &member.value {
                Symbolic::Object(own, None)
                    if let Some(Symbolic::Either(condition, then, otherwise)) = own.get(*name) =>
                {
                    Some((
                        condition.clone(),
                        [then, otherwise].map(|case| with_field(&member.value, name, Symbolic::clone(case))),
                    ))
                }
                _ => None,
            };
            let split = match &member.value {
                Symbolic::Either(condition, then, otherwise) => {
                    Some((condition.clone(), [Symbolic::clone(then), Symbolic::clone(otherwise)]))
                }
                _ => fields.iter().find_map(in_field),
            };
            let Some((condition, values)) = split.filter(|_| waiting.len() + cases.len() < MAX_CASES) else {
                cases.push(Self { member, approximation: self.approximation.clone() });
                continue;
            };
            let halves = values.into_iter().zip([condition.clone(), condition.not()]);
            let halves =
                halves.map(|(value, condition)| Member { value, ..member.clone() }.only_if(&condition));
            waiting.extend(halves.filter(|half| !half.condition.is_false()));
        }
        cases
    }

    /// Reads the value as the chain would, with `stand_ins` for the fields that depend on the input. `None`
    /// if another part depends on the input, or if the value has the wrong shape.
    pub(super) fn read(&self, output: Output, stand_ins: &[(&str, Value)]) -> Option<Produced> {
        let json = |value: &Symbolic| serde_json::to_value(value.known()?).ok();
        let value = match &self.member.value {
            Symbolic::Object(fields, None) => {
                let stand_in =
                    |name: &str| Some(stand_ins.iter().find(|(field, _)| *field == name)?.1.clone());
                let fields = fields
                    .iter()
                    .map(|(name, value)| Some((name.clone(), json(value).or_else(|| stand_in(name))?)));
                fields.collect::<Option<Map<_, _>>>()?.into()
            }
            value => json(value)?,
        };
        output.read(value).ok()?
    }
}
