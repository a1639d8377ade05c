//! Playing sequences on the gate and the model side by side, and shrinking those that fail.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::commands::generate;
use super::driver::{Deployment, Project};
use super::invariants::{History, Invariant};
use super::model::{Model, Reply};
use super::situations::Situation;
use super::world::{Answer, Command, Event, Step};

/// More would spread the cost of creating a store further, but erasing reads the whole log.
const SEQUENCES_PER_STORE: usize = 32;
/// A thread stops when this many seeds have broken one invariant.
const ENOUGH_FAILURES: usize = 3;

/// The results of all the sequences of a run.
#[derive(Default)]
pub(super) struct Report {
    /// How many sequences reached each situation.
    pub reached: BTreeMap<Situation, u64>,
    /// The seeds that broke each invariant, with their transcripts, since a failure may not come again.
    pub failures: BTreeMap<Invariant, BTreeMap<u64, String>>,
}

/// The result of one sequence.
struct Played {
    /// What the gate did at each step, and what the model expected if that was something else.
    replies: Vec<(Reply, Option<Reply>)>,
    broken: BTreeSet<Invariant>,
    reached: BTreeSet<Situation>,
}

/// Runs the sequence of each seed, on as many threads as there are cores.
pub(super) fn run(project: &Project, seeds: &[u64]) -> Report {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let reports: Vec<_> = std::thread::scope(|scope| {
        let share = |thread| seeds.iter().copied().skip(thread).step_by(threads);
        let workers: Vec<_> =
            (0..threads).map(share).map(|seeds| scope.spawn(|| run_in_turn(project, seeds))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    let mut total = Report::default();
    for report in reports {
        for (situation, count) in report.reached {
            *total.reached.entry(situation).or_default() += count;
        }
        for (invariant, seeds) in report.failures {
            total.failures.entry(invariant).or_default().extend(seeds);
        }
    }
    total
}

fn run_in_turn(project: &Project, seeds: impl Iterator<Item = u64>) -> Report {
    let mut report = Report::default();
    let mut deployment = Deployment::new(project);
    for (seed, count) in seeds.zip(1..) {
        let _note = SeedOnPanic(seed);
        let steps = generate(seed);
        let played = play(&mut deployment, &steps);
        for &situation in &played.reached {
            *report.reached.entry(situation).or_default() += 1;
        }
        for &invariant in &played.broken {
            report.failures.entry(invariant).or_default().insert(seed, transcript(&steps, &played));
        }
        if report.failures.values().any(|seeds| seeds.len() >= ENOUGH_FAILURES) {
            break;
        }
        if count % SEQUENCES_PER_STORE == 0 {
            deployment = Deployment::new(project);
        }
    }
    report
}

/// Names the seed if the gate or the driver panics.
struct SeedOnPanic(u64);

impl Drop for SeedOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let line = |step: &Step| format!("\n  {:2}. {:?}", step.id, step.command);
            let steps: String = generate(self.0).iter().map(line).collect();
            eprintln!("Seed {} panicked in this sequence:{steps}", self.0);
        }
    }
}

fn play(deployment: &mut Deployment, steps: &[Step]) -> Played {
    let mut driver = deployment.begin_sequence();
    let mut model = Model::default();
    let mut history = History::default();
    let mut replies = Vec::new();
    let mut broken = BTreeSet::new();
    for &step in steps {
        let seen = driver.run(step);
        broken.extend(history.check(step, &seen));
        let raises_late_alert = seen.records.iter().any(|record| record.event == Event::LateAlert);
        let chosen_call = seen.chosen_call();
        let actual = Reply { answer: seen.answer, raises_late_alert };
        // Once the model has diverged from the gate it predicts nothing, but the invariants still apply.
        let is_in_step = !broken.contains(&Invariant::AgreesWithTheModel);
        let expected = is_in_step.then(|| model.predict(step, chosen_call));
        let mismatch = expected.filter(|expected| *expected != actual);
        broken.extend(mismatch.as_ref().map(|_| Invariant::AgreesWithTheModel));
        replies.push((actual, mismatch));
    }
    Played { replies, broken, reached: model.reached }
}

/// The seed's sequence, shrunk to the steps that are needed to break `invariant`, with the answers.
pub(super) fn explain(project: &Project, invariant: Invariant, seed: u64, as_played: &str) -> String {
    let replay = |steps: &[Step]| play(&mut Deployment::new(project), steps);
    let fails = |steps: &[Step]| replay(steps).broken.contains(&invariant);
    let mut steps = generate(seed);
    let heading = format!("Seed {seed} breaks {invariant:?}:\n");
    if !fails(&steps) {
        return heading + "  only on a store that earlier seeds have used, or only by chance:\n" + as_played;
    }
    while let Some(shorter) = shortenings(&steps).into_iter().find(|shorter| fails(shorter)) {
        steps = shorter;
    }
    heading + &transcript(&steps, &replay(&steps))
}

/// Plays a sequence that is written out. Its steps are numbered from 1.
pub(super) fn assert_holds(project: &Project, commands: &[Command]) {
    let steps: Vec<_> = (1..).zip(commands).map(|(id, &command)| Step { id, command }).collect();
    let played = play(&mut Deployment::new(project), &steps);
    let transcript = transcript(&steps, &played);
    assert!(played.broken.is_empty(), "this breaks {:?}:\n{transcript}", played.broken);
    let all_ran = played.replies.iter().all(|(reply, _)| reply.answer != Answer::Skipped);
    assert!(all_ran, "a step had nothing to act on:\n{transcript}");
}

fn transcript(steps: &[Step], played: &Played) -> String {
    let mut text = String::new();
    for (step, (actual, expected)) in steps.iter().zip(&played.replies) {
        writeln!(text, "  {:2}. {:?}\n        -> {}", step.id, step.command, describe(actual)).unwrap();
        if let Some(expected) = expected {
            writeln!(text, "        but the model expects {}", describe(expected)).unwrap();
        }
    }
    text
}

/// Each way to leave out one step, and then two, since some steps only undo each other.
fn shortenings(steps: &[Step]) -> Vec<Vec<Step>> {
    let without = |one: &Step, other: &Step| {
        steps.iter().filter(|step| step.id != one.id && step.id != other.id).copied().collect()
    };
    let singles = steps.iter().rev().map(|step| without(step, step));
    let pairs =
        steps.iter().enumerate().flat_map(|(at, one)| steps[..at].iter().map(|other| without(one, other)));
    singles.chain(pairs).collect()
}

fn describe(reply: &Reply) -> String {
    let alert = if reply.raises_late_alert { ", with the alert seamgate:late" } else { "" };
    format!("{:?}{alert}", reply.answer)
}
