//! Workers make refunds through every front door of real `seamgate` processes, and kill them at random.
//!
//! The seed fixes the choices, but not where in a process a kill lands.

mod check;
mod doors;
mod killer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, RwLock};

use doors::{Door, Reply};
use killer::{Killer, Kills};
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::shop::{WITH_PROBE, count, script, shop, text};

const WORKERS: u8 = 4;
const CAP: &str = r#"charge contains {"budget": "cap", "amount": input.args.amount} if input.args.capped"#;
/// Over the amount at which the shop asks for an approval.
const LARGE_AMOUNT: u64 = 160;

struct Soak {
    shop: Project,
    kills: Kills,
    jobs: AtomicUsize,
    /// Each try at an order shares its lock. A person who resolves the order needs it alone, since
    /// their word is only true while nobody is sending it.
    orders: Mutex<BTreeMap<usize, Arc<RwLock<()>>>>,
    /// The orders that some worker was told had been refunded.
    refunded: Mutex<BTreeSet<String>>,
}

struct Worker<'a> {
    soak: &'a Soak,
    name: String,
    killer: Killer<'a>,
}

/// One worker's effort to get one order refunded, through one door.
struct Job {
    args: Value,
    session: String,
    /// How many requests it has made.
    tries: usize,
    is_approved: bool,
    /// The run to resume, if one has started.
    run: Option<String>,
    /// The path and body of a settlement that gave up an earlier attempt.
    given_up: Option<(String, Value)>,
}

impl Worker<'_> {
    /// Sees one refund through to its end. Each is given to two workers, who race for it.
    fn refund(&mut self, job_number: usize) {
        let number = job_number / 2;
        let amount = if number.is_multiple_of(2) { LARGE_AMOUNT } else { 60 };
        let args = json!({"order": format!("O{number}"), "amount": amount, "capped": number % 7 == 1});
        self.soak.shop.write(&format!("{}.json", self.name), script(&[&[("refund", args.clone())]]));
        let order = Arc::clone(self.soak.orders.lock().unwrap().entry(number).or_default());
        let rivals = Door::RIVALS[number % Door::RIVALS.len()];
        let door = rivals[self.killer.pick(rivals.len())];
        let session = format!("job{job_number}");
        let mut job = Job { args, session, tries: 0, is_approved: false, run: None, given_up: None };
        loop {
            job.tries += 1;
            assert!(job.tries < 1000, "{} is never settled through {door:?}", job.args);
            let sending = order.read().unwrap();
            let reply = self.ask(door, &mut job);
            drop(sending);
            match reply {
                Reply::None => {}
                Reply::Paused(approval) => {
                    assert!(!job.is_approved, "an approval of {} was lost at {door:?}", job.args);
                    self.approve(&approval);
                    job.is_approved = true;
                }
                Reply::Unknown => {
                    let _alone = order.write().unwrap();
                    self.resolve(&job.args["order"]);
                }
                Reply::OverCap => return,
                Reply::Refunded => {
                    self.soak.refunded.lock().unwrap().insert(text(&job.args["order"]));
                    return;
                }
            }
        }
    }

    fn approve(&mut self, id: &str) {
        loop {
            let ran = self.run_command("approve", &["approvals", "approve", id, "--as", "maria"], "");
            match ran.code {
                -1 => {}
                0 => return,
                // The vote was committed before the kill, or the refund was made by another worker.
                _ => return drop(ran.exits(1).says("already")),
            }
        }
    }

    /// Does what a person would: looks in the other system, and says what happened.
    fn resolve(&mut self, order: &Value) {
        let shop = &self.soak.shop;
        let Some(effect) = shop.unknown().into_iter().find(|effect| effect["args"]["order"] == *order) else {
            return;
        };
        let id = text(&effect["id"]);
        let mut words = vec!["effects", "resolve", &id, "--as", "mo"];
        match shop.read("effects.log").contains(&order.to_string()) {
            true => words.extend(["--happened", "--result", "found it"]),
            false => words.push("--did-not-happen"),
        }
        let ran = self.run_command("resolve", &words, "");
        assert!(matches!(ran.code, -1 | 0), "{ran:?}");
    }
}

fn soak(kills: usize) -> Soak {
    let shop = shop();
    shop.replace("seamgate.toml", "5000", "1000000000").set("budgets.cap", "limit = 500");
    shop.set("tools.refund", WITH_PROBE).policy("before_tool", "cap", CAP);
    shop.write("before.sh", "sleep 0.03").write("after.sh", "sleep 0.03");
    doors::add_mcp_server(&shop);
    let soak = Soak {
        shop,
        kills: Kills::up_to(kills),
        jobs: 0.into(),
        orders: Mutex::default(),
        refunded: Mutex::default(),
    };
    std::thread::scope(|scope| {
        for seed in 0..WORKERS {
            let soak = &soak;
            let name = format!("worker{seed}");
            let config = soak.shop.read("seamgate.toml").replace("script.json", &format!("{name}.json"));
            soak.shop.write(&format!("{name}.toml"), config);
            let mut worker = Worker { soak, name, killer: Killer::new(&soak.kills, seed) };
            scope.spawn(move || {
                while !soak.kills.are_enough() {
                    worker.refund(soak.jobs.fetch_add(1, SeqCst));
                }
            });
        }
    });
    check::against_the_other_system(&soak.shop, &soak.refunded.lock().unwrap());
    soak
}

#[test]
fn a_hundred_random_kills() {
    assert!(!soak(100).shop.sent().is_empty());
}

#[test]
#[ignore = "keeps two cores busy for a minute or more"]
fn many_random_kills() {
    let kills =
        std::env::var("SOAK_KILLS").map_or(1000, |kills| kills.parse().expect("SOAK_KILLS is a number"));
    let Soak { shop, kills, .. } = soak(kills);
    let log = shop.log();
    let mut spread = kills.by_door();
    for door in ["call", "run", "resume", "rpc", "serve: run", "serve: admit", "serve: settle", "mcp"] {
        spread.entry(door).or_default();
    }
    for door in ["hook: before", "hook: after", "approve", "resolve"] {
        spread.entry(door).or_default();
    }
    let over_cap = log.iter().filter(|line| line["rules"].to_string().contains("budget:cap")).count();
    spread.extend([
        ("admitted, with no effect", count(&log, "outcome", "did_not_happen")),
        ("left with an unknown outcome", count(&log, "outcome", "unknown")),
        ("approval used, before the effect", count(&log, "approval", "restored")),
        ("met a call in flight", count(&log, "decision", "in_flight")),
        ("met a finished call", count(&log, "decision", "repeat")),
        ("met the cap", over_cap),
    ]);
    println!("{} effects, {} records: {spread:#?}", shop.sent().len(), log.len());
    assert!(spread.values().all(|times| *times > 0), "too narrow: {spread:?}");
}
