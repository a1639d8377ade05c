//! The deadline. Policies run on worker threads, so one that never returns can be left behind.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::chain::{Answer, Finding, Input, Mounted, Phase, Runner};
use crate::contract::lock;

/// The Rego interpreter recurses deeply, most of all when it is built without optimisation.
const STACK_BYTES: usize = 32 * 1024 * 1024;
/// A thread cannot be killed. A policy with this many still running is not started again.
const MAX_STUCK: usize = 8;

pub(super) struct Watchdog {
    limit: Duration,
    idle: Mutex<Vec<Sender<Arc<Job>>>>,
    stuck: Arc<Mutex<BTreeMap<String, usize>>>,
}

struct Job {
    policies: Vec<Arc<Mounted>>,
    phase: Phase,
    input: Arc<Input>,
    limit: Duration,
    stuck: Arc<Mutex<BTreeMap<String, usize>>>,
    progress: Mutex<Progress>,
    finished: Condvar,
}

struct Progress {
    answers: Vec<Answer>,
    /// When the policy that is running now was started.
    since: Instant,
    abandoned: bool,
}

impl Watchdog {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, idle: Mutex::default(), stuck: Arc::default() }
    }

    fn start(&self, job: &Arc<Job>) -> std::io::Result<Sender<Arc<Job>>> {
        let idle = lock(&self.idle).pop();
        let worker = match idle {
            Some(worker) => worker,
            None => {
                let (worker, jobs) = channel::<Arc<Job>>();
                let thread =
                    std::thread::Builder::new().name("seamgate-policy".into()).stack_size(STACK_BYTES);
                thread.spawn(move || jobs.iter().for_each(|job| job.run()))?;
                worker
            }
        };
        worker.send(Arc::clone(job)).map_err(|_| std::io::Error::other("its thread has ended"))?;
        Ok(worker)
    }

    /// The answers of `policies`, up to and including the first that overruns.
    fn ask_until_overrun(
        &self,
        policies: Vec<Arc<Mounted>>,
        phase: Phase,
        input: &Arc<Input>,
    ) -> Vec<Answer> {
        let job = Arc::new(Job {
            policies,
            phase,
            input: Arc::clone(input),
            limit: self.limit,
            stuck: Arc::clone(&self.stuck),
            progress: Mutex::new(Progress { answers: Vec::new(), since: Instant::now(), abandoned: false }),
            finished: Condvar::new(),
        });
        let worker = match self.start(&job) {
            Ok(worker) => worker,
            Err(error) => {
                let fault = Finding::fault(format!("it could not be started: {error}"));
                return job.policies.iter().map(|policy| policy.faulted(fault.clone())).collect();
            }
        };
        let mut progress = lock(&job.progress);
        while let Some(running) = job.policies.get(progress.answers.len()) {
            let Some(left) = self.limit.checked_sub(progress.since.elapsed()) else {
                progress.abandoned = true;
                *lock(&self.stuck).entry(running.name().into()).or_default() += 1;
                let mut answers = std::mem::take(&mut progress.answers);
                answers.push(running.faulted(Finding::overran(self.limit)));
                return answers;
            };
            progress = job.finished.wait_timeout(progress, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        lock(&self.idle).push(worker);
        std::mem::take(&mut progress.answers)
    }
}

impl Runner for Watchdog {
    fn ask(&self, policies: Vec<Arc<Mounted>>, phase: Phase, input: &Arc<Input>) -> Vec<Answer> {
        let mut answers = Vec::new();
        while answers.len() < policies.len() {
            let remaining = policies.iter().skip(answers.len()).cloned().collect();
            answers.extend(self.ask_until_overrun(remaining, phase, input));
        }
        answers
    }
}

impl Job {
    fn run(&self) {
        for policy in &self.policies {
            let hopeless = lock(&self.stuck).get(policy.name()).is_some_and(|threads| *threads >= MAX_STUCK);
            let answer = if hopeless {
                policy.faulted(Finding::overran(self.limit))
            } else {
                policy.ask(self.phase, &self.input)
            };
            let mut progress = lock(&self.progress);
            if progress.abandoned {
                lock(&self.stuck)
                    .entry(policy.name().into())
                    .and_modify(|threads| *threads = threads.saturating_sub(1));
                return;
            }
            progress.answers.push(answer);
            progress.since = Instant::now();
        }
        self.finished.notify_one();
    }
}
