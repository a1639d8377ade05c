//! What lies between a node and PostgreSQL: a link that breaks or is slow, a pooler, and a stalled peer.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use seamgate::{
    Admission, Budget, CallRequest, CallStatus, Gate, Harness, PostgresStore, Resolution, Tool, Window,
};
use serde_json::{Value, json};

use crate::support::postgres::Postgres;
use crate::support::scripted::{alice, manager, permissive};
use crate::support::shop::{order, shop, wait_until};

/// A loopback proxy that counts round trips, and can cut the link around the next commit of a write.
#[derive(Default)]
struct Link {
    round_trips: AtomicUsize,
    cut: Mutex<Option<Cut>>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Cut {
    BeforeCommit,
    AfterCommit,
}

impl Link {
    /// Gives the URL that leads through it.
    fn to(server: &Postgres) -> (Arc<Self>, String) {
        let (link, listener) = (Arc::<Self>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = server.url().replace(
            &format!(":{}/", server.port()),
            &format!(":{}/", listener.local_addr().unwrap().port()),
        );
        let (shared, port) = (Arc::clone(&link), server.port());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                Arc::clone(&shared).relay(client, TcpStream::connect(("127.0.0.1", port)).unwrap());
            }
        });
        (link, url)
    }

    fn relay(self: Arc<Self>, mut client: TcpStream, mut server: TcpStream) {
        let (mut to_client, mut from_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        let was_answered = Arc::new(AtomicBool::new(true));
        let answered = Arc::clone(&was_answered);
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            // It reads on after a cut, so that the server can finish what it was sent.
            while let Ok(length @ 1..) = from_server.read(&mut buffer) {
                answered.store(true, SeqCst);
                let _ = to_client.write_all(&buffer[..length]);
            }
        });
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 20];
            while let Ok(length @ 1..) = client.read(&mut buffer) {
                let has = |text: &[u8]| buffer[..length].windows(text.len()).any(|found| found == text);
                self.round_trips.fetch_add(was_answered.swap(false, SeqCst).into(), SeqCst);
                let cut = self.cut.lock().unwrap().take_if(|_| has(b"INTO records") && has(b"COMMIT\0"));
                if cut.is_some() {
                    client.shutdown(Shutdown::Both).unwrap();
                }
                if cut != Some(Cut::BeforeCommit) && server.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            let _ = server.shutdown(Shutdown::Write);
        });
    }
}

fn node(store: PostgresStore) -> Harness {
    let pay = Tool::new("pay", "", |_: Value, _| async { Ok("paid") }).key(["invoice"]);
    let daily = Budget::new(1000).unwrap().per(Window::Day).counting_calls(["pay"]);
    permissive().store_in_postgres(store).tool(pay).budget("daily", daily).build().unwrap()
}

fn invoice(number: usize) -> CallRequest {
    CallRequest::new(alice(), "pay", json!({"invoice": number})).session("s")
}

fn pay(gate: &Gate, number: usize) -> CallStatus {
    match gate.admit(invoice(number)) {
        Admission::Permitted(_, ticket) => gate.settle(ticket, Ok("paid".into())).status,
        Admission::InFlight(result) | Admission::Answered(result) => result.status,
        other => panic!("{other:?}"),
    }
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_call_takes_four_round_trips_and_a_refund_no_more_after_many_charges() {
    let server = Postgres::new();
    let (link, url) = Link::to(&server);
    // No lease is renewed while this counts.
    let harness = node(PostgresStore::new(url).lease(std::time::Duration::from_secs(3600)));
    let gate = harness.gate();
    let trips = |work: &dyn Fn()| {
        let before = link.round_trips.load(SeqCst);
        work();
        link.round_trips.load(SeqCst) - before
    };
    let [early, late] = [0, 1].map(|number| {
        drop(gate.admit(invoice(number)));
        gate.unknown_effects().unwrap().pop().unwrap().id
    });
    let refund = |id: &str| trips(&|| gate.resolve(id, Resolution::DidNotHappen, &manager()).unwrap());
    let with_no_later_charge = refund(&late);
    for number in 2..40 {
        assert_eq!(trips(&|| assert_eq!(pay(gate, number), CallStatus::Done)), 4);
    }
    assert_eq!((refund(&early), gate.budgets().unwrap()[0].used.as_str()), (with_no_later_charge, "38"));
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_caller_is_told_what_became_of_a_commit_whose_reply_was_lost() {
    let server = Postgres::new();
    let (link, url) = Link::to(&server);
    let harness = node(PostgresStore::new(url));
    let (gate, cut) = (harness.gate(), |cut| link.cut.lock().unwrap().replace(cut));

    cut(Cut::AfterCommit);
    let Admission::Permitted(_, ticket) = gate.admit(invoice(1)) else { panic!("its record is there") };
    assert_eq!(cut(Cut::AfterCommit), None);
    assert_eq!(gate.settle(ticket, Ok("paid".into())).status, CallStatus::Done);

    assert_eq!(cut(Cut::BeforeCommit), None);
    let Admission::Answered(refused) = gate.admit(invoice(2)) else { panic!("it has no record") };
    assert!(refused.outage().unwrap().contains("Nothing was committed"), "{refused:?}");
    assert_eq!((pay(gate, 2), gate.budgets().unwrap()[0].used.as_str()), (CallStatus::Done, "2"));
    assert!(harness.verify_with_replay().unwrap().ok);
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn one_node_tells_another_nodes_live_attempts_from_its_abandoned_ones() {
    let server = Postgres::new();
    let [ours, theirs] = [(); 2].map(|()| node(PostgresStore::new(server.url())));
    let [live, abandoned] = [1, 2].map(|number| ours.gate().admit(invoice(number)));
    drop(abandoned);
    let later = ours.gate().admit(invoice(3));
    for number in [1, 3] {
        assert!(matches!(theirs.gate().admit(invoice(number)), Admission::InFlight(_)), "{number}");
    }
    assert_eq!(theirs.gate().unknown_effects().unwrap()[0].args, json!({"invoice": 2}));
    drop((live, later));
    assert_eq!(theirs.gate().unknown_effects().unwrap().len(), 3);
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn callers_who_wait_for_a_held_lock_are_all_refused_by_one_wait() {
    let server = Postgres::new();
    let (link, url) = Link::to(&server);
    let harness = node(PostgresStore::new(url).timeout(std::time::Duration::from_secs(1)));
    let mut stalled = server.connect();
    stalled.batch_execute("BEGIN; SELECT 1 FROM seamgate.head FOR UPDATE").unwrap();
    let before = link.round_trips.load(SeqCst);
    std::thread::scope(|scope| {
        let gate = harness.gate();
        let callers: Vec<_> = (0..64).map(|number| scope.spawn(move || pay(gate, number))).collect();
        assert!(callers.into_iter().all(|caller| caller.join().unwrap() == CallStatus::Denied));
    });
    // If each caller had had a wait of its own, each would have connected and asked for the lock.
    assert!(link.round_trips.load(SeqCst) - before < 2 * 64);
    stalled.batch_execute("ROLLBACK").unwrap();
    assert_eq!(pay(harness.gate(), 0), CallStatus::Done);
}

struct Pooler(Child);

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer, from .ci/install.d"]
fn two_schemas_stay_apart_behind_a_pooler_in_transaction_mode() {
    let (server, files) = (Postgres::new(), crate::support::Project::empty());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    // Two connections to the server, so that every node's transactions meet on them.
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n{}",
        server.port(),
        if rustix::process::geteuid().is_root() { "user = nobody" } else { "" },
    );
    files.write("pooler.ini", settings);
    let started = Command::new("pgbouncer").arg(files.path("pooler.ini")).stderr(Stdio::null()).spawn();
    let _pooler = Pooler(started.expect("run .ci/install.d/pgbouncer, and put target/tools/bin on PATH"));
    wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());

    let tenants = ["acme", "globex"].map(|schema| {
        let shop = shop();
        shop.set(
            "store",
            &format!("url = 'postgres://postgres@127.0.0.1:{port}/postgres'\nschema = '{schema}'"),
        );
        let (token, served) = (shop.token("alice"), shop.serve());
        (shop, token, served)
    });
    std::thread::scope(|scope| {
        for ((_, token, served), (_, stranger, _)) in tenants.iter().zip(tenants.iter().rev()) {
            scope.spawn(move || {
                for number in 0..20 {
                    let body = json!({"tool": "refund", "args": order(&number.to_string(), 1), "run": true});
                    assert_eq!(served.with(token).post("/v1/calls", body.clone()).ok()["status"], "done");
                    assert_eq!(served.with(stranger).post("/v1/calls", body).status, 401);
                }
            });
        }
    });
    for (shop, ..) in &tenants {
        assert_eq!((shop.effects().len(), shop.used("refunds").as_str()), (20, "20"));
        shop.task().exits(0);
        assert_eq!(shop.replays().last()["replay"]["executions"], 20);
        shop.run(&["audit", "erase", "--principal", "alice"]).exits(0);
        shop.run(&["audit", "verify"]).exits(0);
    }
}
