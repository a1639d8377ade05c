//! The `z3` program as a solver: one process, which is replaced if it overruns its time.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use crate::contract::text::clipped;
use crate::contract::{Error, Result};
use crate::policy::prove::{Answer, Solver};

const MEMORY_MEGABYTES: u32 = 2048;
/// z3 has two solvers for arithmetic, and one often answers at once where the other is stuck. Each attempt is
/// a solver's number and its share of the time limit.
const ATTEMPTS: [(u8, f64); 3] = [(6, 0.05), (2, 0.35), (6, 0.6)];
/// z3 counts its milliseconds in 32 bits.
const LONGEST: Duration = Duration::from_millis(u32::MAX as u64);
/// How long z3 may take to notice that its time is up.
const GRACE: Duration = Duration::from_secs(2);
/// Ends each answer. No value can fake it, since z3 escapes the line breaks in a string.
const END: &str = "seamgate-end";

pub(crate) struct Z3 {
    time_limit: Duration,
    process: Option<Process>,
    /// A cache, because tools with the same schema and rules produce the same query.
    answers: HashMap<blake3::Hash, Answer>,
}

struct Process {
    child: Child,
    commands: Sender<String>,
    lines: Receiver<String>,
    /// The solver for arithmetic that it is set to.
    arithmetic: Option<u8>,
}

impl Z3 {
    /// Starts z3 at once, so that a missing z3 is an error even if the current claims would not need it.
    pub(crate) fn start(time_limit: Duration) -> Result<Self> {
        let mut process = Process::start()?;
        match process.ask("(get-info :name)", Duration::from_secs(30)) {
            Ok(name) if name.contains("Z3") => {
                Ok(Self { time_limit, process: Some(process), answers: HashMap::new() })
            }
            _ => Err(Error::config(format!("the `z3` on PATH does not answer as z3 does; {INSTALL}"))),
        }
    }

    fn check(
        &self,
        process: &mut Process,
        (arithmetic, share): (u8, f64),
        script: &str,
        wanted: &[String],
    ) -> Result<Answer, RecvTimeoutError> {
        let limit = self.time_limit.min(LONGEST).mul_f64(share);
        let milliseconds = limit.as_millis().max(1);
        let timeout = limit + GRACE;
        if process.arithmetic.replace(arithmetic) != Some(arithmetic) {
            process.ask(&format!("(reset)\n(set-option :smt.arith.solver {arithmetic})"), timeout)?;
        }
        let verdict = process
            .ask(&format!("(set-option :timeout {milliseconds})\n(push)\n{script}(check-sat)"), timeout)?;
        let answer = match verdict.trim() {
            "unsat" => Answer::Unsatisfiable,
            "sat" if wanted.is_empty() => Answer::Satisfiable("()".into()),
            "sat" => {
                Answer::Satisfiable(process.ask(&format!("(get-value ({}))", wanted.join(" ")), timeout)?)
            }
            "unknown" => match process.ask("(get-info :reason-unknown)", timeout)? {
                reason if reason.contains("timeout") || reason.contains("canceled") => self.overran(),
                reason => Answer::Undecided(format!("z3 could not decide: {}", clipped(reason.trim(), 200))),
            },
            // After an error, z3 skips the failed command and continues, so its verdict would be about a
            // different formula.
            other => Answer::Undecided(format!(
                "z3 failed: {}; version 4.8.12 or later is needed",
                clipped(other, 200)
            )),
        };
        process.ask("(pop)", timeout)?;
        Ok(answer)
    }

    fn overran(&self) -> Answer {
        Answer::Undecided(format!(
            "z3 did not decide within {}; raise --timeout, or narrow the claim",
            humantime::format_duration(self.time_limit)
        ))
    }
}

impl Solver for Z3 {
    fn solve(&mut self, script: &str, wanted: &[String]) -> Result<Answer> {
        let question = blake3::hash(format!("{script}{wanted:?}").as_bytes());
        if let Some(answer) = self.answers.get(&question) {
            return Ok(answer.clone());
        }
        let mut answer = self.overran();
        for attempt in ATTEMPTS {
            let mut process = self.process.take().map_or_else(Process::start, Ok)?;
            answer = match self.check(&mut process, attempt, script, wanted) {
                Ok(answer) => {
                    self.process = Some(process);
                    answer
                }
                Err(RecvTimeoutError::Timeout) => self.overran(),
                Err(RecvTimeoutError::Disconnected) => Answer::Undecided(format!(
                    "z3 ended with no answer, perhaps at its limit of {MEMORY_MEGABYTES} MB; narrow the claim"
                )),
            };
            if !matches!(answer, Answer::Undecided(_)) {
                break;
            }
        }
        self.answers.insert(question, answer.clone());
        Ok(answer)
    }
}

const INSTALL: &str = "install it with `apt install z3`, `brew install z3` or `pip install z3-solver`";

impl Process {
    fn start() -> Result<Self> {
        let mut command = Command::new("z3");
        command.args(["-in", "-smt2", &format!("-memory:{MEMORY_MEGABYTES}")]);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => {
                Error::config(format!("proofs need the solver `z3`, which is not on PATH; {INSTALL}"))
            }
            _ => Error::config(format!("cannot run `z3`: {error}; {INSTALL}")),
        };
        let (commands, to_send) = channel::<String>();
        let (answered, lines) = channel();
        let mut process = Self { child: spawned.map_err(failed)?, commands, lines, arithmetic: None };
        let pipes = process.child.stdin.take().zip(process.child.stdout.take());
        let (mut stdin, stdout) = pipes.ok_or_else(|| Error::failed("z3 was started with no pipes"))?;
        // Either pipe can block while z3 is busy, so each gets a thread, and the caller's thread enforces the
        // time limit.
        let write = move || to_send.iter().try_for_each(|text| stdin.write_all(text.as_bytes()));
        let read = move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| answered.send(line))
        };
        std::thread::Builder::new().spawn(write).map_err(failed)?;
        std::thread::Builder::new().spawn(read).map_err(failed)?;
        Ok(process)
    }

    /// All that z3 prints for `commands`.
    fn ask(&mut self, commands: &str, timeout: Duration) -> Result<String, RecvTimeoutError> {
        self.commands
            .send(format!("{commands}\n(echo \"{END}\")\n"))
            .map_err(|_| RecvTimeoutError::Disconnected)?;
        let started = Instant::now();
        let mut answer = String::new();
        loop {
            match self.lines.recv_timeout(timeout.saturating_sub(started.elapsed()))? {
                line if line.trim_matches('"') == END => return Ok(answer),
                line => answer += &(line + "\n"),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
