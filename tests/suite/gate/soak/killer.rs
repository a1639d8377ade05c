//! Sending SIGKILL to a process at a random moment of its work.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, ChildStdout, Command};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::support::Ran;

/// The live processes that all workers have killed.
pub(super) struct Kills {
    wanted: AtomicUsize,
    by_door: Mutex<BTreeMap<&'static str, usize>>,
}

pub(super) struct Killer<'a> {
    kills: &'a Kills,
    random: TestRng,
    /// How long each door has lately taken, so that kills spread over the whole of its work.
    usual: BTreeMap<&'static str, Duration>,
}

pub(super) struct Process {
    child: Child,
    pub pipes: Pipes,
}

pub(super) struct Pipes {
    pub stdin: Option<ChildStdin>,
    pub stdout: BufReader<ChildStdout>,
}

impl Kills {
    pub(super) fn up_to(wanted: usize) -> Self {
        Self { wanted: wanted.into(), by_door: Mutex::default() }
    }

    pub(super) fn are_enough(&self) -> bool {
        self.by_door.lock().unwrap().values().sum::<usize>() >= self.wanted.load(SeqCst)
    }

    pub(super) fn by_door(self) -> BTreeMap<&'static str, usize> {
        self.by_door.into_inner().unwrap()
    }
}

impl<'a> Killer<'a> {
    pub(super) fn new(kills: &'a Kills, seed: u8) -> Self {
        Self { kills, random: TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]), usual: BTreeMap::new() }
    }

    pub(super) fn pick(&mut self, choices: usize) -> usize {
        self.random.next_u32() as usize % choices
    }

    /// May kill `process` while `talk` goes on. Then closes its stdin, and waits for it to end.
    pub(super) fn during<T>(
        &mut self,
        door: &'static str,
        process: Process,
        talk: impl FnOnce(&mut Pipes) -> T,
    ) -> (T, Ran) {
        let Process { mut child, mut pipes } = process;
        let share_of_usual = 0.05 + 1.35 * self.pick(1000) as f64 / 1000.0;
        // The first process at each door is only timed.
        let usual = self.usual.get(door).copied();
        let life = usual.map_or(Duration::MAX, |usual| usual.mul_f64(share_of_usual));
        let started = Instant::now();
        let heard = std::thread::scope(|scope| {
            let (_talking, has_ended) = channel::<()>();
            let (child, kills) = (&mut child, self.kills);
            scope.spawn(move || {
                if has_ended.recv_timeout(life) == Err(RecvTimeoutError::Timeout) && !kills.are_enough() {
                    child.kill().unwrap();
                }
            });
            talk(&mut pipes)
        });
        let took = started.elapsed();
        pipes.stdin = None;
        let output = child.wait_with_output().unwrap();
        let usual = self.usual.entry(door).or_insert(took);
        if output.status.signal() == Some(9) {
            *self.kills.by_door.lock().unwrap().entry(door).or_default() += 1;
            *usual = usual.mul_f64(1.2);
        } else {
            // This shrinks it less than a kill grows it. A kill is often followed by a quick "unknown", and
            // otherwise the two could alternate while every kill went to one door.
            *usual = (*usual * 7 + took) / 8;
        }
        (heard, output.into())
    }
}

impl Drop for Killer<'_> {
    /// Once one worker has failed, the others stop too.
    fn drop(&mut self) {
        self.kills.wanted.store(0, SeqCst);
    }
}

impl Process {
    pub(super) fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let pipes = Pipes { stdin: child.stdin.take(), stdout: BufReader::new(child.stdout.take().unwrap()) };
        Self { child, pipes }
    }

    /// Waits for a door to open, so that kills land in its requests rather than in its start.
    pub(super) fn greet(&mut self, talk: impl FnOnce(&mut Pipes) -> Option<Value>) -> Value {
        talk(&mut self.pipes).unwrap_or_else(|| {
            panic!("it did not start: {:?}", self.child.stderr.take().map(std::io::read_to_string))
        })
    }
}

impl Pipes {
    /// A process that has been killed takes nothing, and that shows when it gives no answer.
    pub(super) fn write(&mut self, text: &str) {
        let _ = self.stdin.as_ref().unwrap().write_all(text.as_bytes());
    }

    /// The next line, or `None` if the process died before it had written all of one.
    pub(super) fn read_json(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.ends_with('\n').then(|| line.parse().unwrap())
    }
}
