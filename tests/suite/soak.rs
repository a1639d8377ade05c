//! Workers make refunds through real `seamgate` processes, and kill them at random.
//!
//! The seed fixes the choices, but not where in a process a kill lands.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::shop::{WITH_PROBE, count, script, shop, text};
use crate::support::{Project, Ran};

const WORKERS: u8 = 4;
const CAP: &str = r#"charge contains {"budget": "cap", "amount": input.args.amount} if input.args.capped"#;

struct Soak {
    shop: Project,
    target: usize,
    jobs: AtomicUsize,
    /// How many live processes were killed, by command.
    kills: Mutex<BTreeMap<String, usize>>,
    refunded: Mutex<BTreeSet<String>>,
}

struct Worker<'a> {
    soak: &'a Soak,
    name: String,
    random: TestRng,
    /// How long a command has lately taken, so that kills spread over its whole life.
    usual: Duration,
}

impl Soak {
    fn is_over(&self) -> bool {
        self.kills.lock().unwrap().values().sum::<usize>() >= self.target
    }
}

impl Worker<'_> {
    /// Runs a command, which may be killed.
    fn attempt(&mut self, words: &[&str]) -> Ran {
        let config = format!("{}.toml", self.name);
        let mut child = self.soak.shop.command(words).args(["--json", "--config", &config]).spawn().unwrap();
        let started = Instant::now();
        let life = self.usual.mul_f64(0.1 + 1.3 * f64::from(self.random.next_u32()) / f64::from(u32::MAX));
        while child.try_wait().unwrap().is_none() {
            if started.elapsed() > life && !self.soak.is_over() {
                child.kill().unwrap();
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let output = child.wait_with_output().unwrap();
        if output.status.signal() == Some(9) {
            *self.soak.kills.lock().unwrap().entry(words[0].into()).or_default() += 1;
            self.usual = self.usual.mul_f64(1.04);
        } else {
            self.usual = (self.usual * 3 + started.elapsed()) / 4;
        }
        output.into()
    }

    fn approve(&mut self, id: &str) {
        loop {
            let ran = self.attempt(&["approvals", "approve", id, "--as", "maria"]);
            match ran.code {
                -1 => {}
                0 => return,
                // The vote was committed before the kill, or the refund was made by another worker.
                _ => return drop(ran.exits(1).says("already")),
            }
        }
    }

    /// Sees one refund through to its end. Each is given to two workers, who race for it.
    fn refund(&mut self, job: usize) {
        let (shop, number) = (&self.soak.shop, job / 2);
        let amount = if number % 2 == 0 { 160 } else { 60 };
        let args = json!({"order": format!("O{number}"), "amount": amount, "capped": number % 5 == 1});
        shop.write(&format!("{}.json", self.name), script(&[&[("refund", args.clone())]]));
        let (arguments, session) = (args.to_string(), format!("job{job}"));
        let start = match self.random.next_u32() % 2 {
            0 => vec!["call", "refund", "--args", &arguments, "--as", "alice", "--session", &session],
            _ => vec!["run", "Refund", "--as", "alice", "--session", &session],
        };
        let (mut run, mut approved) = (None::<String>, false);
        let end = loop {
            let ran = self.attempt(&run.as_ref().map_or(start.clone(), |run| vec!["resume", run]));
            let first = ran.stdout.lines().next().and_then(|line| line.parse::<Value>().ok());
            run = run.or(first.and_then(|event| event["run"].as_str().map(String::from)));
            match ran.code {
                -1 => {}
                2 if !approved && ran.stderr.contains("there is no run") => run = None,
                4 => {
                    assert!(!approved, "an approval was lost: {ran:?}");
                    let end = ran.last();
                    self.approve(&text(end.pointer("/approvals/0").unwrap_or(&end["approval"])));
                    approved = true;
                }
                0 | 3 => break ran.last(),
                _ => panic!("{ran:?}"),
            }
        };
        let told = text(end.get("answer").unwrap_or(&end["message"]));
        if !told.contains("the budget cap has") {
            assert!(told.ends_with("refund ok") || told.ends_with("found it"), "{told}");
            self.soak.refunded.lock().unwrap().insert(text(&args["order"]));
        }
    }
}

fn soak(kills: usize) -> Soak {
    let shop = shop();
    shop.replace("seamgate.toml", "5000", "1000000000").set("budgets.cap", "limit = 500");
    shop.set("tools.refund", WITH_PROBE).policy("before_tool", "cap", CAP);
    shop.write("before.sh", "sleep 0.03").write("after.sh", "sleep 0.03");
    let soak =
        Soak { shop, target: kills, jobs: 0.into(), kills: Mutex::default(), refunded: Mutex::default() };
    std::thread::scope(|scope| {
        for seed in 0..WORKERS {
            let (soak, name) = (&soak, format!("worker{seed}"));
            let config = soak.shop.read("seamgate.toml").replace("script.json", &format!("{name}.json"));
            soak.shop.write(&format!("{name}.toml"), config);
            let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
            let mut worker = Worker { soak, name, random, usual: Duration::from_millis(100) };
            scope.spawn(move || {
                while !soak.is_over() {
                    worker.refund(soak.jobs.fetch_add(1, SeqCst));
                }
            });
        }
    });
    check(&soak);
    soak
}

/// Holds the gate's books against the other system's own file.
fn check(Soak { shop, refunded, .. }: &Soak) {
    let (sent, log) = (shop.sent(), shop.log());
    let orders: BTreeSet<_> = sent.iter().map(|sent| text(&sent.args["order"])).collect();
    assert_eq!(orders.len(), sent.len(), "a duplicate effect");
    assert_eq!(orders, *refunded.lock().unwrap(), "what was told is not what happened");
    let mut approvals = BTreeSet::new();
    for sent in &sent {
        let last =
            |status: &str| log.iter().rfind(|line| line["call"] == sent.call && line["status"] == status);
        let dispatch = last("dispatch").expect("an effect with no record");
        assert!(last("done").is_some(), "an effect with no outcome");
        if sent.args["amount"] == 160 {
            let id = text(&dispatch["approval"]);
            assert!(log.iter().any(|line| line["approval"] == id && line["status"] == "approved"));
            assert!(approvals.insert(id), "one approval for two effects");
        }
    }
    let total = |only_capped: bool| -> u64 {
        let counted = sent.iter().filter(|sent| !only_capped || sent.args["capped"] == true);
        counted.map(|sent| sent.args["amount"].as_u64().unwrap()).sum()
    };
    assert!(total(true) <= 500, "the cap was exceeded");
    assert_eq!(
        [shop.used("refunds"), shop.used("cap")],
        [total(false), total(true)].map(|sum| sum.to_string())
    );
    assert_eq!(shop.unknown(), [] as [Value; 0]);
    shop.run(&["audit", "verify"]).exits(0);
}

#[test]
fn fifty_random_kills() {
    assert!(!soak(50).shop.sent().is_empty());
}

#[test]
#[ignore = "keeps two cores busy for half a minute"]
fn a_thousand_random_kills() {
    let Soak { shop, kills, .. } = soak(1000);
    let (log, mut spread) = (shop.log(), kills.into_inner().unwrap());
    let after_effect = count(&log, "outcome", "unknown") - count(&log, "outcome", "did_not_happen");
    let over_cap = log.iter().filter(|line| line["rules"].to_string().contains("budget:cap")).count();
    spread.extend(
        [
            ("admitted, before the effect", count(&log, "outcome", "did_not_happen")),
            ("after the effect, unsettled", after_effect),
            ("approval used, before the effect", count(&log, "approval", "restored")),
            ("met a call in flight", count(&log, "decision", "in_flight")),
            ("met a finished call", count(&log, "decision", "repeat")),
            ("met the cap", over_cap),
        ]
        .map(|(state, times)| (state.into(), times)),
    );
    println!("{} effects, {} records: {spread:#?}", shop.sent().len(), log.len());
    assert!(spread.len() == 10 && spread.values().all(|times| *times >= 3), "too narrow: {spread:?}");
}
