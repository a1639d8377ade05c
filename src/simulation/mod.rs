//! A seeded simulation of the gate. `docs/lifecycle.md` describes the behaviour that it checks.
//!
//! A seed gives a short sequence of [`commands`] in a small [`world`]. The [`runner`] has the
//! [`driver`] run each command on the real gate, checks the [`invariants`], and compares the answer
//! with that of the [`model`].
//!
//! By default the run is short, with seeds that are picked to reach all the [`situations`].
//! `SIMULATION_SEQUENCES` asks instead for that many seeds in a row, from `SIMULATION_SEED` or 0.

mod commands;
mod driver;
mod invariants;
mod model;
mod regressions;
mod runner;
mod situations;
mod world;

use std::time::Instant;

use driver::Project;
use invariants::Invariant;
use situations::Situation;

/// How many sequences of the short run reach each situation, at least.
const EXAMPLES_OF_EACH_SITUATION: usize = 8;
/// A run of this many seeds in a row is expected to reach every situation.
const LONG_RUN: u64 = 100_000;

fn setting(name: &str) -> Option<u64> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[test]
fn the_gate_keeps_its_invariants_and_agrees_with_the_model() {
    let first_seed = setting("SIMULATION_SEED");
    let sequences = setting("SIMULATION_SEQUENCES").or(first_seed.map(|_| 1));
    let seeds = match sequences {
        Some(sequences) => (first_seed.unwrap_or(0)..).take(sequences as usize).collect(),
        None => commands::seeds_for_every_situation(EXAMPLES_OF_EACH_SITUATION),
    };
    assert!(!seeds.is_empty(), "SIMULATION_SEQUENCES must be at least 1");
    let project = Project::new();

    let started = Instant::now();
    let report = runner::run(&project, &seeds);
    let mut failures = Vec::new();
    for (&invariant, failed) in &report.failures {
        for (&seed, transcript) in failed {
            failures.push(runner::explain(&project, invariant, seed, transcript));
        }
    }
    assert!(failures.is_empty(), "\n{}\nSet SIMULATION_SEED to run one seed again.", failures.join("\n"));

    let rate = seeds.len() as f64 / started.elapsed().as_secs_f64();
    println!("{} sequences ran, at {rate:.0} a second. They reached:", seeds.len());
    for (situation, count) in &report.reached {
        println!("{count:>9} {situation:?}");
    }

    if sequences.is_none_or(|sequences| sequences >= LONG_RUN) {
        let missed: Vec<_> = Situation::ALL.iter().filter(|one| !report.reached.contains_key(one)).collect();
        assert!(missed.is_empty(), "no sequence reached {missed:?}");
    }
}

#[test]
fn a_gate_that_denies_everything_fails_and_its_sequence_shrinks_to_one_step() {
    let project = Project::with_extra_rule(r#"deny contains "closed" if true"#);
    let report = runner::run(&project, &[7]);
    assert!(report.failures.keys().eq([&Invariant::AgreesWithTheModel]), "{:?}", report.failures);

    let transcript = &report.failures[&Invariant::AgreesWithTheModel][&7];
    let explanation = runner::explain(&project, Invariant::AgreesWithTheModel, 7, transcript);
    assert!(explanation.starts_with("Seed 7 breaks AgreesWithTheModel"), "{explanation}");
    assert_eq!(explanation.matches("->").count(), 1, "{explanation}");
    assert!(explanation.contains("-> Denied") && explanation.contains("the model expects"), "{explanation}");
}
