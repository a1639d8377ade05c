//! One decision, beside OPA, agent-control-spec and Cedar, as the rules grow in number.

use std::array;

use anyhow::{Context, Result};

use crate::engines::{Engines, NAMES};
use crate::report::Target::AtMost;
use crate::report::{heading, mean, median, targets, times};
use crate::workload::{self, INPUTS, RULES};
use crate::{Scale, agree};

struct Size {
    engines: Engines,
    /// For each input and each engine, what every round measured.
    rounds: [[Vec<f64>; NAMES.len()]; INPUTS.len()],
}

impl Size {
    /// For each engine, the mean of the inputs' medians.
    fn typical(&self) -> [f64; NAMES.len()] {
        array::from_fn(|engine| mean(&self.rounds.each_ref().map(|input| median(&input[engine]))))
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let (cases, mut sizes) = (agree::cases()?, Vec::new());
    for &rules in scale.pick(&[RULES, 300, 3000][..], &[RULES, 300]) {
        let mut engines = Engines::load(rules)?;
        agree::check(&mut engines, &cases)?;
        sizes.push(Size { engines, rounds: Default::default() });
    }
    agree::describe(&cases);

    for _ in 0..scale.pick(5, 1) {
        for (index, name) in INPUTS.into_iter().enumerate() {
            let input = workload::input(name)?;
            for size in &mut sizes {
                let seconds = size.engines.time(&input, scale.pick(300, 20))?;
                size.rounds[index].iter_mut().zip(seconds).for_each(|(rounds, one)| rounds.push(one));
            }
        }
    }
    print(&sizes)
}

fn print(sizes: &[Size]) -> Result<()> {
    let (smallest, largest) = sizes.first().zip(sizes.last()).context("there are no sizes")?;
    let engines = NAMES.join(" | ");
    heading(&format!("Decision | {engines}"));
    sizes.iter().for_each(|size| times(format!("{} rules", size.engines.rules), size.typical()));
    heading(&format!("Input, at {RULES} rules | {engines}"));
    for (name, rounds) in INPUTS.iter().zip(&smallest.rounds) {
        times(format!("`{name}`"), rounds.iter().map(|rounds| median(rounds)));
    }
    heading(&format!("Loading | {engines}"));
    sizes.iter().for_each(|size| times(format!("{} rules", size.engines.rules), size.engines.load));

    let ([ours, opa, acs, cedar], [grown, ..]) = (smallest.typical(), largest.typical());
    targets(&[
        ("Against OPA", ours / opa, AtMost(0.5)),
        ("Against agent-control-spec", ours / acs, AtMost(0.2)),
        ("Against Cedar", ours / cedar, AtMost(1.0)),
        (&format!("{} rules against {RULES}", largest.engines.rules), grown / ours, AtMost(1.5)),
    ]);
    Ok(())
}
