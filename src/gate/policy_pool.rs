//! The worker pool on which policies run, under a deadline.
//!
//! A thread cannot be killed, so a worker whose policy overruns is abandoned and replaced. Three
//! things keep one caller's inputs from hurting the others: workers are shared fairly, a principal
//! whose input was slow is moved to a small lane for a while, and a policy's circuit opens only for
//! those whose inputs it is stuck on.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, Weak};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::chain::{Answer, Claim, Finding, Input, MountedPolicy, Phase, Runner};
use crate::contract::fair::{FairSemaphore, Holder, Share};
use crate::contract::{Seam, lock};

/// The Rego interpreter recurses deeply, most of all when it is built without optimisation.
const STACK_BYTES: usize = 32 * 1024 * 1024;
/// How long a decision waits for a worker, unless twice the time limit is longer.
const QUEUE_WAIT: Duration = Duration::from_secs(30);
/// An input is slow if a policy takes longer than the time limit divided by this.
const SLOW_DIVISOR: u32 = 4;
/// How long a principal stays in the slow lane after a slow input, as a multiple of the time limit.
const SLOW_LANE_LIMITS: u32 = 5;
/// A policy's circuit opens for a principal when it is stuck on this many of their inputs.
const STUCK_INPUTS: usize = 2;
/// The circuit opens for a tenant when the policy is stuck for this many of its principals, and for everyone
/// when it is stuck for this many tenants.
const STUCK_PARTIES: usize = 4;

pub(super) struct PolicyPool {
    limit: Duration,
    queue_wait: Duration,
    /// Sized on first use, since most short-lived processes never need a worker.
    lanes: OnceLock<Lanes>,
    /// When each principal in the slow lane last had a slow input.
    slow: Mutex<HashMap<Holder, Instant>>,
    /// The idle workers, with the most recently used last. Reusing that one keeps the memory of large inputs
    /// on few threads.
    idle: Mutex<Vec<Sender<Arc<Job>>>>,
    /// The jobs of abandoned workers. Each is forgotten once its policy has returned.
    stuck: Mutex<Vec<Stuck>>,
}

struct Lanes {
    ordinary: FairSemaphore,
    slow: FairSemaphore,
}

struct Stuck {
    policy: String,
    principal: Holder,
    job: Weak<Job>,
}

/// Policies for one worker to ask in turn.
struct Job {
    policies: Vec<Arc<MountedPolicy>>,
    phase: Phase,
    input: Arc<Input>,
    progress: Mutex<Progress>,
    finished: Condvar,
}

#[derive(Default)]
struct Progress {
    answers: Vec<Answer>,
    /// When the policy that is running now was started, and on which thread.
    running: Option<(Instant, ThreadId)>,
    /// The longest that any policy took.
    longest: Duration,
    abandoned: bool,
}

impl PolicyPool {
    pub(super) fn new(limit: Duration) -> Self {
        Self {
            limit,
            queue_wait: QUEUE_WAIT.max(limit.saturating_mul(2)),
            lanes: OnceLock::new(),
            slow: Mutex::default(),
            idle: Mutex::default(),
            stuck: Mutex::default(),
        }
    }

    /// Waits for the right to use a worker. `None` if none came free in time.
    fn take_slot(&self, principal: Holder, input: &Input) -> Option<Share> {
        let lanes = self.lanes.get_or_init(Lanes::for_this_machine);
        let started = Instant::now();
        // Decisions after a call has run have their own share, so that they never queue behind new calls.
        let is_settling = matches!(input.seam(), Seam::AfterTool | Seam::OnEvent);
        let holder = Holder::new(&input.principal().tenant, (&input.principal().id, is_settling));
        let take =
            |lane: &FairSemaphore| wait_until_granted(lane.request(holder, 1), started, self.queue_wait);
        if !self.is_slow(principal) {
            let slot = take(&lanes.ordinary)?;
            // An earlier input of this principal may have turned out slow while this one waited.
            if !self.is_slow(principal) {
                return Some(slot);
            }
        }
        take(&lanes.slow)
    }

    fn slow_lane_time(&self) -> Duration {
        self.limit.saturating_mul(SLOW_LANE_LIMITS)
    }

    fn is_slow(&self, principal: Holder) -> bool {
        lock(&self.slow).get(&principal).is_some_and(|since| since.elapsed() < self.slow_lane_time())
    }

    fn mark_slow(&self, principal: Holder) {
        let mut slow = lock(&self.slow);
        slow.retain(|_, since| since.elapsed() < self.slow_lane_time());
        slow.insert(principal, Instant::now());
    }

    /// Whether `policy` is stuck on so many threads that it is not to be started for `principal`.
    fn is_circuit_open(&self, policy: &str, principal: Holder) -> bool {
        let mut stuck = lock(&self.stuck);
        stuck.retain(|stuck| stuck.job.strong_count() > 0);
        let owners = || stuck.iter().filter(|stuck| stuck.policy == policy).map(|stuck| stuck.principal);
        let colleagues = owners().filter(|owner| owner.tenant() == principal.tenant());
        owners().filter(|owner| *owner == principal).count() >= STUCK_INPUTS
            || colleagues.collect::<HashSet<_>>().len() >= STUCK_PARTIES
            || owners().map(Holder::tenant).collect::<HashSet<_>>().len() >= STUCK_PARTIES
    }

    /// The answers of `policies`, up to and including the first that overruns.
    fn run(
        &self,
        policies: &[Arc<MountedPolicy>],
        phase: Phase,
        input: &Arc<Input>,
        principal: Holder,
    ) -> Vec<Answer> {
        let job = Arc::new(Job {
            policies: policies.into(),
            phase,
            input: Arc::clone(input),
            progress: Mutex::default(),
            finished: Condvar::new(),
        });
        let worker = match self.start(&job) {
            Ok(worker) => worker,
            Err(error) => {
                return faulted(policies, &Finding::fault(format!("it could not be started: {error}")));
            }
        };
        let Progress { mut answers, longest, .. } = job.wait(self.limit);
        if longest > self.limit / SLOW_DIVISOR {
            self.mark_slow(principal);
        }
        match policies.get(answers.len()) {
            None => lock(&self.idle).push(worker),
            Some(late) => {
                lock(&self.stuck).push(Stuck {
                    policy: late.name().into(),
                    principal,
                    job: Arc::downgrade(&job),
                });
                answers.push(late.faulted(Finding::overran(self.limit)));
            }
        }
        answers
    }

    /// Wakes an idle worker with `job`, or starts a new one. A worker ends when its sender is dropped.
    fn start(&self, job: &Arc<Job>) -> std::io::Result<Sender<Arc<Job>>> {
        let idle = lock(&self.idle).pop();
        if let Some(worker) = idle.filter(|worker| worker.send(Arc::clone(job)).is_ok()) {
            return Ok(worker);
        }
        let (worker, later_jobs) = channel();
        let jobs = std::iter::once(Arc::clone(job)).chain(later_jobs);
        let thread = thread::Builder::new().name("seamgate-policy".into()).stack_size(STACK_BYTES);
        thread.spawn(move || {
            let own_id = ThreadId::current();
            jobs.for_each(|job| job.work(own_id));
        })?;
        Ok(worker)
    }
}

impl Runner for PolicyPool {
    fn ask(&self, policies: Vec<Arc<MountedPolicy>>, phase: Phase, input: &Arc<Input>) -> Vec<Answer> {
        let principal = Holder::new(&input.principal().tenant, &input.principal().id);
        let Some(_slot) = self.take_slot(principal, input) else {
            let detail = format!(
                "no worker came free within {:?}, since policies are slow on other inputs; simplify them",
                self.queue_wait
            );
            return faulted(&policies, &Claim::Fault { detail, overran: true }.into());
        };
        let mut answers = Vec::new();
        while let Some(remaining @ [next, ..]) = policies.get(answers.len()..) {
            let open = remaining.iter().position(|policy| self.is_circuit_open(policy.name(), principal));
            match remaining.get(..open.unwrap_or(remaining.len())) {
                Some(runnable @ [_, ..]) => answers.extend(self.run(runnable, phase, input, principal)),
                _ => answers.push(next.faulted(Finding::overran(self.limit))),
            }
        }
        answers
    }
}

fn faulted(policies: &[Arc<MountedPolicy>], fault: &Finding) -> Vec<Answer> {
    policies.iter().map(|policy| policy.faulted(fault.clone())).collect()
}

impl Lanes {
    /// One principal can use every core until an input proves slow. Slow inputs then share half of them.
    fn for_this_machine() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self::new((2 * cores).clamp(8, 32), (cores / 2).clamp(1, 4))
    }

    fn new(ordinary: usize, slow: usize) -> Self {
        Self { ordinary: FairSemaphore::new(ordinary), slow: FairSemaphore::new(slow) }
    }
}

impl Job {
    fn work(&self, thread: ThreadId) {
        let mut started = Instant::now();
        lock(&self.progress).running = Some((started, thread));
        for policy in &self.policies {
            let answer = policy.ask(self.phase, &self.input);
            let mut progress = lock(&self.progress);
            if progress.abandoned {
                return;
            }
            progress.answers.push(answer);
            progress.longest = progress.longest.max(started.elapsed());
            started = Instant::now();
            progress.running = Some((started, thread));
        }
        self.finished.notify_one();
    }

    /// Waits until every policy has answered, or abandons the worker when one has run for `limit`.
    fn wait(&self, limit: Duration) -> Progress {
        let mut progress = lock(&self.progress);
        while progress.answers.len() < self.policies.len() {
            let taken = progress.running.map_or(Duration::ZERO, |(since, _)| since.elapsed());
            if let Some((_, thread)) = progress.running.filter(|_| taken > limit) {
                // The lock is held and the job unfinished, so the thread is alive and its id is still its own.
                thread.lower_priority();
                progress.longest = taken;
                break;
            }
            let waited = self.finished.wait_timeout(progress, limit.saturating_sub(taken));
            progress = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        std::mem::replace(&mut progress, Progress { abandoned: true, ..Progress::default() })
    }
}

/// A thread as the operating system knows it. Only Linux gives each thread a priority of its own.
#[derive(Clone, Copy)]
struct ThreadId(#[cfg(target_os = "linux")] rustix::process::Pid);

impl ThreadId {
    fn current() -> Self {
        Self(
            #[cfg(target_os = "linux")]
            rustix::thread::gettid(),
        )
    }

    /// Lowers the thread's priority, so that a policy that never returns gets only spare processor time.
    fn lower_priority(self) {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::setpriority_process(Some(self.0), 19);
    }
}

fn wait_until_granted(share: Share, started: Instant, longest_wait: Duration) -> Option<Share> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    while share.poll_granted(&waker).is_pending() {
        thread::park_timeout(longest_wait.checked_sub(started.elapsed())?);
    }
    Some(share)
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use serde_json::json;

    use super::*;
    use crate::chain::{Findings, Policy};
    use crate::contract::Principal;

    /// Allows everything. An input that says `block` first waits for the test's write lock on `hold`.
    #[derive(Default)]
    struct Blocking {
        hold: RwLock<()>,
        blocked: AtomicUsize,
    }

    impl Policy for Blocking {
        fn name(&self) -> &str {
            "blocking"
        }

        fn before_tool(&self, input: &Input) -> Findings {
            if input.args()["block"] == true {
                self.blocked.fetch_add(1, SeqCst);
                drop(self.hold.read());
            }
            Ok(Vec::new())
        }
    }

    struct Rig {
        pool: PolicyPool,
        policy: Arc<Blocking>,
    }

    impl Rig {
        fn new(limit: Duration) -> Self {
            let pool = PolicyPool { lanes: Lanes::new(8, 1).into(), ..PolicyPool::new(limit) };
            Self { pool, policy: Arc::default() }
        }

        /// Whether the policy itself answered. `who` is `tenant/principal`.
        fn answers_at(&self, seam: Seam, who: &str, block: bool) -> bool {
            let (tenant, id) = who.split_once('/').unwrap();
            let document = json!({"principal": Principal::new(id).tenant(tenant), "args": {"block": block}});
            let policy = Arc::new(MountedPolicy::new(self.policy.clone()));
            self.pool.ask(vec![policy], Phase::Judge, &Arc::new(Input::new(seam, document)))[0]
                .findings
                .is_empty()
        }

        fn answers(&self, who: &str) -> bool {
            self.answers_at(Seam::BeforeTool, who, false)
        }

        fn answers_when_blocked(&self, who: &str) -> bool {
            self.answers_at(Seam::BeforeTool, who, true)
        }

        /// Runs `meanwhile` once `running` of 20 blocking inputs of one principal have workers.
        fn while_flooded(&self, running: usize, meanwhile: impl FnOnce()) {
            thread::scope(|scope| {
                let _hold = self.policy.hold.write();
                for _ in 0..20 {
                    scope.spawn(|| assert!(self.answers_when_blocked("acme/alice")));
                }
                while self.policy.blocked.load(SeqCst) < running {
                    thread::yield_now();
                }
                meanwhile();
                assert_eq!(self.policy.blocked.load(SeqCst), running);
            });
        }
    }

    const NEVER: Duration = Duration::from_secs(3600);
    const BRIEF: Duration = Duration::from_millis(200);

    #[test]
    fn one_principal_gets_half_of_the_workers_and_can_still_settle() {
        let rig = Rig::new(NEVER);
        rig.while_flooded(4, || {
            assert!(rig.answers("acme/bob") && rig.answers("other/zoe"));
            assert!(rig.answers_at(Seam::AfterTool, "acme/alice", false));
        });
    }

    #[test]
    fn a_slow_principal_gets_only_the_slow_lane() {
        let rig = Rig::new(NEVER);
        rig.pool.mark_slow(Holder::new("acme", "alice"));
        rig.while_flooded(1, || assert!(rig.answers("acme/bob")));
    }

    #[test]
    fn a_decision_that_gets_no_worker_in_time_is_a_fault() {
        let mut rig = Rig::new(NEVER);
        rig.pool.queue_wait = Duration::ZERO;
        let everything = rig.pool.lanes.get().unwrap().ordinary.request(Holder::new("", ""), 8);
        assert!(!rig.answers("acme/bob"));
        drop(everything);
        assert!(rig.answers("acme/bob"));
    }

    #[test]
    fn the_circuit_opens_only_for_the_principal_and_closes_when_the_policy_returns() {
        let rig = Rig::new(BRIEF);
        let hold = rig.policy.hold.write();
        assert!((0..20).all(|_| !rig.answers_when_blocked("acme/alice")));
        assert_eq!(rig.policy.blocked.load(SeqCst), STUCK_INPUTS);
        assert!(lock(&rig.pool.slow).contains_key(&Holder::new("acme", "alice")));
        assert!(!rig.answers("acme/alice") && rig.answers("acme/bob") && rig.answers("other/alice"));
        drop(hold);
        while !rig.answers("acme/alice") {
            thread::yield_now();
        }
    }

    #[test]
    fn many_principals_open_the_circuit_only_for_their_tenant_and_many_tenants_for_all() {
        let rig = Rig::new(BRIEF);
        let _hold = rig.policy.hold.write();
        assert!((0..20).all(|number| !rig.answers_when_blocked(&format!("acme/{number}"))));
        assert!(!rig.answers("acme/bob") && rig.answers("other/zoe"));
        assert!((0..20).all(|number| !rig.answers_when_blocked(&format!("{number}/alice"))));
        assert!(!rig.answers("other/zoe"));
        assert_eq!(rig.policy.blocked.load(SeqCst), 2 * STUCK_PARTIES - 1);
    }
}
