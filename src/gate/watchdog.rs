//! The deadline. Policies run on worker threads, so one that never returns can be left behind.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::chain::{Answer, Finding, Input, Mounted, Phase, Runner};
use crate::contract::lock;

/// The Rego interpreter recurses deeply, most of all when it is built without optimisation.
const STACK_BYTES: usize = 32 * 1024 * 1024;
/// A thread cannot be killed. A policy with this many still running is not started again.
const MAX_STUCK: usize = 8;
/// Each keeps a stack and an interpreter. Decisions share one log, so more would not be used.
const MAX_WORKERS: usize = 8;

pub(super) struct Watchdog {
    limit: Duration,
    pool: Arc<Pool>,
}

#[derive(Default)]
struct Pool {
    crew: Mutex<Crew>,
    has_work: Condvar,
    /// How many threads each policy has been left behind on.
    stuck: Mutex<BTreeMap<String, usize>>,
}

#[derive(Default)]
struct Crew {
    queue: VecDeque<Arc<Job>>,
    /// Those that have been left behind do not count.
    workers: usize,
    idle: usize,
    dismissed: bool,
}

struct Job {
    policies: Vec<Arc<Mounted>>,
    phase: Phase,
    input: Arc<Input>,
    limit: Duration,
    progress: Mutex<Progress>,
    finished: Condvar,
}

#[derive(Default)]
struct Progress {
    answers: Vec<Answer>,
    /// When the policy that is running now was started. Time in the queue does not count.
    since: Option<Instant>,
    abandoned: bool,
}

impl Watchdog {
    pub(super) fn new(limit: Duration) -> Self {
        Self { limit, pool: Arc::default() }
    }

    fn ask_all(
        &self,
        policies: &[Arc<Mounted>],
        phase: Phase,
        input: &Arc<Input>,
        urgent: bool,
    ) -> Vec<Answer> {
        let mut answers = Vec::new();
        while let Some(remaining @ [_, ..]) = policies.get(answers.len()..) {
            let job = Arc::new(Job {
                policies: remaining.into(),
                phase,
                input: Arc::clone(input),
                limit: self.limit,
                progress: Mutex::default(),
                finished: Condvar::new(),
            });
            let mut crew = lock(&self.pool.crew);
            let place = if urgent { 0 } else { crew.queue.len() };
            crew.queue.insert(place, Arc::clone(&job));
            drop(crew);
            answers.extend(self.wait_for(&job, urgent));
        }
        answers
    }

    /// The job's answers, up to and including the first that overruns.
    fn wait_for(&self, job: &Arc<Job>, urgent: bool) -> Vec<Answer> {
        loop {
            if let Err(error) = self.pool.rouse(urgent)
                && self.pool.withdraw(job)
            {
                let fault = Finding::fault(format!("it could not be started: {error}"));
                return job.policies.iter().map(|policy| policy.faulted(fault.clone())).collect();
            }
            let mut progress = lock(&job.progress);
            loop {
                let Some(running) = job.policies.get(progress.answers.len()) else {
                    return std::mem::take(&mut progress.answers);
                };
                let Some(left) =
                    self.limit.checked_sub(progress.since.map_or(Duration::ZERO, |at| at.elapsed()))
                else {
                    progress.abandoned = true;
                    self.pool.leave_behind(running.name());
                    progress.answers.push(running.faulted(Finding::overran(self.limit)));
                    return std::mem::take(&mut progress.answers);
                };
                progress =
                    job.finished.wait_timeout(progress, left).unwrap_or_else(PoisonError::into_inner).0;
                if progress.since.is_none() {
                    break;
                }
            }
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        lock(&self.pool.crew).dismissed = true;
        self.pool.has_work.notify_all();
    }
}

impl Runner for Watchdog {
    fn ask(&self, policies: Vec<Arc<Mounted>>, phase: Phase, input: &Arc<Input>) -> Vec<Answer> {
        self.ask_all(&policies, phase, input, false)
    }
}

impl Pool {
    /// Sees to it that the queue is worked on. An error if there is nobody to do it.
    fn rouse(self: &Arc<Self>, urgent: bool) -> std::io::Result<()> {
        let mut crew = lock(&self.crew);
        // The log must not stay locked for as long as others' policies take.
        if crew.queue.len() > crew.idle
            && (crew.workers < MAX_WORKERS || (urgent && crew.idle == 0 && crew.workers < 2 * MAX_WORKERS))
        {
            let pool = Arc::clone(self);
            let thread = std::thread::Builder::new().name("seamgate-policy".into()).stack_size(STACK_BYTES);
            match thread.spawn(move || pool.work()) {
                Ok(_) => crew.workers += 1,
                Err(error) if crew.workers == 0 => return Err(error),
                Err(_) => {}
            }
        }
        drop(crew);
        self.has_work.notify_one();
        Ok(())
    }

    /// Whether the job was still in the queue.
    fn withdraw(&self, job: &Arc<Job>) -> bool {
        let queue = &mut lock(&self.crew).queue;
        queue
            .iter()
            .position(|queued| Arc::ptr_eq(queued, job))
            .and_then(|place| queue.remove(place))
            .is_some()
    }

    fn leave_behind(self: &Arc<Self>, policy: &str) {
        *lock(&self.stuck).entry(policy.into()).or_default() += 1;
        lock(&self.crew).workers -= 1;
        // If this fails, those who wait try again.
        let _ = self.rouse(false);
    }

    fn work(&self) {
        while let Some(job) = self.next_job()
            && self.run(&job)
            && self.is_needed()
        {}
    }

    /// False for a worker beyond the usual number, who then leaves.
    fn is_needed(&self) -> bool {
        let mut crew = lock(&self.crew);
        let is_extra = crew.workers > MAX_WORKERS && crew.queue.is_empty();
        crew.workers -= usize::from(is_extra);
        !is_extra
    }

    fn next_job(&self) -> Option<Arc<Job>> {
        let mut crew = lock(&self.crew);
        crew.idle += 1;
        let waited = self.has_work.wait_while(crew, |crew| crew.queue.is_empty() && !crew.dismissed);
        let mut crew = waited.unwrap_or_else(PoisonError::into_inner);
        crew.idle -= 1;
        crew.queue.pop_front()
    }

    /// False if this worker has been left behind.
    fn run(&self, job: &Job) -> bool {
        lock(&job.progress).since = Some(Instant::now());
        for policy in &job.policies {
            let hopeless = lock(&self.stuck).get(policy.name()).is_some_and(|threads| *threads >= MAX_STUCK);
            let answer = if hopeless {
                policy.faulted(Finding::overran(job.limit))
            } else {
                policy.ask(job.phase, &job.input)
            };
            let mut progress = lock(&job.progress);
            if progress.abandoned {
                lock(&self.stuck).entry(policy.name().into()).and_modify(|threads| *threads -= 1);
                return false;
            }
            progress.answers.push(answer);
            progress.since = Some(Instant::now());
        }
        job.finished.notify_one();
        true
    }
}
