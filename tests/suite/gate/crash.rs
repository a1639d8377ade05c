//! Kills a real process at each step of the protocol in turn, and recovers.
//!
//! The test binary runs itself as the victim. Its policy, tool, probe and model each burn one step
//! of a fuse, and the process kills itself when that runs out. Policies are asked inside the gate's
//! transactions, and `on_event` after each record, so those kills come before a commit.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Signal, getpid, kill_process};
use seamgate::{
    Budget, CallRequest, CallStatus, DeltaSink, Effect, Finding, Findings, Harness, Input, Model, ModelError,
    ModelRequest, Policy, Principal, Reply, Resolution, Script, StopReason, Task, Tool, async_trait,
};
use serde_json::Value;

use crate::support::shop::{count, order, records, script};

const FUSE: &str = "CRASH_TEST_FUSE";

#[derive(Clone, Copy)]
struct Case {
    effect: Effect,
    in_run: bool,
    /// Without one, a person looks in the other system.
    probe: bool,
}

#[derive(Clone)]
struct Fuse {
    folder: PathBuf,
    /// A number of steps, the name of one, or nothing for a process that lives.
    length: String,
    burnt: Arc<AtomicUsize>,
}

impl Fuse {
    fn new(folder: &Path, length: &str) -> Self {
        Self { folder: folder.into(), length: length.into(), burnt: Arc::default() }
    }

    fn burn(&self, step: &str) {
        if self.burnt.fetch_add(1, Ordering::SeqCst).to_string() == self.length || step == self.length {
            fs::write(self.folder.join("killed_at"), step).unwrap();
            kill_process(getpid(), Signal::KILL).unwrap();
        }
    }

    fn silently(&self, step: &str) -> Findings {
        self.burn(step);
        Ok(Vec::new())
    }

    /// The idempotency key of each send that reached the other system.
    fn sends(&self) -> Vec<String> {
        fs::read_to_string(self.folder.join("sends")).unwrap_or_default().lines().map(String::from).collect()
    }

    fn look_up(&self, key: &str) -> Resolution {
        let found = self.sends().iter().any(|sent| sent == key);
        if found { Resolution::Happened("paid".into()) } else { Resolution::DidNotHappen }
    }
}

impl Policy for Fuse {
    fn name(&self) -> &str {
        "fuse"
    }

    fn before_model(&self, _: &Input) -> Findings {
        self.silently("before_model")
    }

    fn after_model(&self, _: &Input) -> Findings {
        self.silently("after_model")
    }

    fn before_tool(&self, _: &Input) -> Findings {
        self.burn("before_tool");
        Ok(vec![Finding::allow(), Finding::pause("always"), Finding::charge("money", 60)])
    }

    fn after_tool(&self, _: &Input) -> Findings {
        self.silently("after_tool")
    }

    fn on_event(&self, input: &Input) -> Findings {
        self.silently(&format!("{} record", input.get("/event/kind").as_str().unwrap()))
    }
}

#[async_trait]
impl Model for Fuse {
    fn name(&self) -> &str {
        "script"
    }

    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        self.burn("model");
        Script::from_json(&script(&[&[("pay", order("A", 60))]])).unwrap().reply(request, stream).await
    }
}

fn harness(case: Case, fuse: &Fuse) -> Harness {
    let (in_tool, in_probe) = (fuse.clone(), fuse.clone());
    let mut tool = Tool::new("pay", "", move |_: Value, call| {
        in_tool.burn("before the effect");
        let sends = fs::File::options().append(true).create(true).open(in_tool.folder.join("sends"));
        writeln!(sends.unwrap(), "{}", call.idempotency_key).unwrap();
        in_tool.burn("after the effect");
        async { Ok("paid") }
    });
    // Outside a run, only a business key tells a retry of a finished write from a second one.
    if !case.in_run && case.effect == Effect::Write {
        tool = tool.key(["order"]);
    }
    if case.probe {
        tool = tool.reconcile(move |call| {
            in_probe.burn("probe");
            std::future::ready(Ok(in_probe.look_up(&call.idempotency_key)))
        });
    }
    let builder = Harness::builder().tool(tool.effect(case.effect)).policy(fuse.clone()).model(fuse.clone());
    builder.budget("money", Budget::new(60).unwrap()).store(fuse.folder.join("store.db")).build().unwrap()
}

/// Takes the payment from wherever it stands to its end.
#[tokio::main(flavor = "current_thread")]
async fn carry_on(case: Case, fuse: &Fuse) -> Harness {
    let (harness, alice, maria) = (harness(case, fuse), Principal::new("alice"), Principal::new("maria"));
    let gate = harness.gate();
    if case.effect == Effect::Write && !case.probe {
        for effect in gate.unknown_effects().unwrap() {
            gate.resolve(&effect.id, fuse.look_up(&effect.idempotency_key), &maria).unwrap();
        }
    }
    for _ in 0..2 {
        if case.in_run {
            let note = fuse.folder.join("run");
            let resumed = harness.resume(&fs::read_to_string(&note).unwrap_or_default(), alice.clone());
            let run = resumed.or_else(|_| harness.run(Task::new(alice.clone(), "Pay"))).unwrap();
            fs::write(note, run.id()).unwrap();
            let result = run.finish().await;
            if result.stop_reason != StopReason::Paused {
                assert_eq!(result.answer.as_deref(), Some("Told: paid"), "{result:?}");
                return harness;
            }
        } else {
            let result = harness.call(CallRequest::new(alice.clone(), "pay", order("A", 60))).await;
            if result.status != CallStatus::Paused {
                assert_eq!((result.status, result.message.as_str()), (CallStatus::Done, "paid"));
                return harness;
            }
        }
        gate.approve(&gate.pending_approvals().unwrap()[0].id, &maria).unwrap();
    }
    panic!("it is still paused");
}

/// Runs a victim, and gives the step at which it died, or `None` if it outlived its fuse.
fn victim(test: &str, folder: &Path, length: &str) -> Option<String> {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", test]).env(FUSE, length).current_dir(folder).output().unwrap();
    let killed = output.status.signal() == Some(Signal::KILL.as_raw());
    assert!(killed || output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    killed.then(|| fs::read_to_string(folder.join("killed_at")).unwrap())
}

fn recover_and_check(case: Case, folder: &Path, story: &str) {
    let fuse = Fuse::new(folder, "");
    let dispatches = |log: &[Value]| count(log, "decision", "dispatch") + count(log, "decision", "resend");
    let before = records(&folder.join("store.db"));
    assert!(fuse.sends().len() <= dispatches(&before), "an effect with no record: {story}");

    let harness = carry_on(case, &fuse);
    let (sends, log) = (fuse.sends(), records(&folder.join("store.db")));
    assert_eq!(sends.iter().collect::<BTreeSet<_>>().len(), 1, "not one idempotency key: {story}");
    assert!(case.effect != Effect::Write || sends.len() == 1, "a duplicate effect: {story}");
    assert_eq!(count(&log, "approval", "requested"), 1, "a lost approval: {story}");
    assert_eq!(count(&log, "approval", "approved"), 1, "not approved once: {story}");
    assert_eq!(count(&log, "outcome", "done"), 1, "{story}");
    assert_eq!(harness.gate().budgets().unwrap()[0].used, "60", "{story}");
    assert!(harness.gate().unknown_effects().unwrap().is_empty(), "{story}");
    assert!(harness.verify().unwrap().ok, "{story}");
}

fn kill_at_every_step(test: &str, case: Case) {
    if let Ok(length) = std::env::var(FUSE) {
        return drop(carry_on(case, &Fuse::new(Path::new("."), &length)));
    }
    let mut steps = BTreeSet::new();
    // Each step of a first try, and then each step of recovering from a kill inside the tool.
    for earlier in [None, Some("before the effect"), Some("after the effect")] {
        for length in 0.. {
            let folder = tempfile::tempdir().unwrap();
            assert_eq!(earlier.and_then(|step| victim(test, folder.path(), step)).as_deref(), earlier);
            let Some(step) = victim(test, folder.path(), &length.to_string()) else { break };
            recover_and_check(case, folder.path(), &format!("killed {earlier:?}, then at {length}, {step}"));
            steps.insert(step);
        }
    }
    let mut expected = vec!["before_tool", "before the effect", "after the effect", "after_tool"];
    expected.extend(["decision record", "approval record", "outcome record"]);
    expected.extend(["before_model", "model", "after_model", "run record"].iter().filter(|_| case.in_run));
    expected.extend(case.probe.then_some("probe"));
    assert_eq!(steps, expected.into_iter().map(String::from).collect());
}

macro_rules! cases {
    ($($name:ident: $effect:ident, $in_run:literal, $probe:literal;)*) => {$(
        #[test]
        fn $name() {
            let case = Case { effect: Effect::$effect, in_run: $in_run, probe: $probe };
            kill_at_every_step(concat!("gate::crash::", stringify!($name)), case);
        }
    )*};
}

cases! {
    a_read_in_a_run: Read, true, false;
    a_read_on_its_own: Read, false, false;
    an_idempotent_call_in_a_run: Idempotent, true, false;
    an_idempotent_call_on_its_own: Idempotent, false, false;
    a_write_with_a_probe_in_a_run: Write, true, true;
    a_write_with_a_probe_on_its_own: Write, false, true;
    a_write_that_a_person_resolves_in_a_run: Write, true, false;
    a_write_that_a_person_resolves_on_its_own: Write, false, false;
}
