//! The store on a real PostgreSQL server: the same tests as on SQLite, a move, and a fleet in trouble.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::Command;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::support::postgres::Postgres;
use crate::support::shop::{amount, order, shop, wait_until};
use crate::support::{Project, Ran, STORE_VARIABLE};

/// The modules whose tests are about what the store keeps.
const SHARED: [&str; 23] = [
    "http::agent_tokens::",
    "agent::delegation::",
    "approvals::flow::",
    "approvals::cases::",
    "gate::attempts::",
    "audit::feeds::following",
    "audit::search::",
    "audit::show::",
    "gate::budgets::",
    "gate::budgets_by_key::",
    "console::pages::",
    "console::access::",
    "gate::effects::",
    "http::calls::",
    "gate::lookups::",
    "mcp::calls::policies_are_checked_against_the_pins",
    "mcp::calls::a_changed_or_new_definition_is_held_until_it_is_accepted",
    "http::operations::alerts_",
    "policy::diff::",
    "policy::publish::",
    "doors::rpc::it_",
    "agent::sessions_cli::",
    "gate::tenant_state::",
];
/// Those of their tests that reach into the SQLite file.
const SQLITE_ONLY: [&str; 8] = [
    "erasure_takes_the_key_and_leaves_the_account_as_full",
    "erasure_takes_the_key_and_the_value_and_lifts_no_restriction",
    "every_record_of_a_call_names_the_token_that_acted_until_its_holder_is_erased",
    "verification_is_remembered_and_a_broken_store_has_a_page",
    "a_pause_and_a_crash_inside_a_delegate_repeat_nothing",
    "a_calendar_window_leaves_out_earlier_days",
    "whatever_the_clock_did",
    "a_call_that_was_sent_is_not_called_denied_when_the_store_then_fails",
];

impl Project {
    pub(crate) fn on(self, server: &Postgres) -> Self {
        self.set("store", &format!("url = \"{}\"\nlease = \"2s\"", server.url()));
        self
    }
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn the_tests_of_the_store_pass_on_postgresql_too() {
    let server = Postgres::new();
    let mut again = Command::new(std::env::current_exe().unwrap());
    again
        .args(SHARED)
        .args(SQLITE_ONLY.iter().flat_map(|test| ["--skip", test]))
        .env(STORE_VARIABLE, server.url());
    Ran::from(again.output().unwrap()).exits(0);
    let stores = server.connect().query("SELECT 1 FROM pg_tables WHERE tablename = 'records'", &[]).unwrap();
    assert!(stores.len() > 50, "only {} of them used the server", stores.len());
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_moved_store_keeps_its_chain_its_keys_and_its_approvals() {
    let (server, shop) = (Postgres::new(), shop());
    shop.call_as("alice", "refund", &order("A", 10)).exits(0);
    let waiting = shop.ask("pay", &amount(500));
    let key = shop.run(&["audit", "key"]).stdout;
    shop.write("held", shop.run(&["audit", "checkpoint"]).stdout)
        .write("old.toml", shop.read("seamgate.toml"));

    let shop = shop.on(&server);
    shop.run(&["store", "migrate"]).exits(0);
    shop.run(&["store", "migrate"]).exits(1).says("already has a log");
    shop.run(&["--config=old.toml", "call", "mail", "--args={}", "--as=alice"]).says("moved to PostgreSQL");
    shop.call_as("bob", "refund", &order("A", 10)).exits(0);
    shop.approve(&waiting, "maria").exits(0);
    shop.call_as("alice", "pay", &amount(500)).exits(0);
    assert_eq!(
        (shop.effects(), shop.used("refunds")),
        (vec!["refund 10".to_owned(), "pay 500".into()], "510".into())
    );
    assert_eq!(shop.replay(&["--key", &key, "--checkpoint", "held"]).exits(0).last()["trusted"], true);

    shop.run(&["audit", "erase", "--principal", "alice"]).exits(0);
    assert!(!shop.run(&["audit", "show", "--json"]).stdout.contains("alice"));
}

#[test]
fn no_error_shows_the_password() {
    for url in [
        "postgres://u:hunter2@127.0.0.1:port/db",
        "postgres://u:hunter2@%2Fnowhere/db",
        "mysql://u:hunter2@h/db",
    ] {
        let ran = Project::new(&format!("[store]\nurl = \"{url}\"")).run(&["budgets"]);
        assert!(ran.code > 0 && !ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn three_nodes_pay_once_and_within_the_cap_while_they_and_the_database_are_killed() {
    const CAP: usize = 60;
    let server = Postgres::new();
    let shop = shop().on(&server);
    shop.replace("seamgate.toml", "limit = 5000", &format!("limit = {CAP}")).write("after.sh", "sleep 0.05");
    // All at once, so that they race to create the tables.
    let nodes = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| shop.serve())).map(|node| RwLock::new(node.join().unwrap()))
    });
    let (token, tries, done) = (shop.token("alice"), AtomicU32::new(0), AtomicBool::new(false));

    let pay = || {
        while !done.load(Ordering::SeqCst) {
            // Each invoice is asked for on every node.
            let next = tries.fetch_add(1, Ordering::SeqCst);
            let body = json!({"tool": "refund", "args": order(&format!("INV-{}", next / 3), 1), "run": true})
                .to_string();
            let length = format!("Content-Length: {}", body.len());
            let mut answer = nodes[next as usize % 3].read().unwrap().with(&token).start(
                "POST",
                "/v1/calls",
                &length,
                &body,
            );
            let _ = answer.read_to_end(&mut Vec::new());
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    std::thread::scope(|scope| {
        (0..6).for_each(|_| drop(scope.spawn(pay)));
        let trouble = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for (round, paid) in [5, 12, 19, 26].into_iter().enumerate() {
                wait_until(|| shop.sent().len() >= paid);
                if round == 2 {
                    server.stop();
                    server.start();
                } else {
                    let fresh = shop.serve();
                    // Dropping the old one kills it.
                    *nodes[round % 3].write().unwrap() = fresh;
                }
            }
            wait_until(|| shop.used("refunds") == CAP.to_string());
        }));
        done.store(true, Ordering::SeqCst);
        trouble.unwrap();
    });

    let invoices: Vec<_> = shop.sent().into_iter().map(|sent| sent.args["order"].to_string()).collect();
    assert_eq!(invoices.iter().collect::<BTreeSet<_>>().len(), invoices.len(), "{invoices:?}");
    assert!(invoices.len() <= CAP);
    // What is missing from the cap is held for calls that were cut off, which a person can now resolve.
    wait_until(|| invoices.len() + shop.unknown().len() >= CAP);
    shop.replays();

    server.stop();
    let node = nodes[0].read().unwrap();
    let mail = || node.with(&token).post("/v1/calls", json!({"tool": "mail", "args": {}, "run": true}));
    assert_ne!(mail().body["status"], "done");
    server.start();
    assert_eq!((mail().ok()["status"].as_str(), shop.sent().len()), (Some("done"), invoices.len() + 1));
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres, and openssl"]
fn tls_is_used_only_with_a_server_that_proves_its_name() {
    let (server, files) = (Postgres::new(), Project::empty());
    let certify = |name: &str, how: &str| {
        let words = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt {how}"
        );
        let made =
            Command::new("openssl").args(words.split_whitespace()).current_dir(files.path("")).output();
        Ran::from(made.unwrap()).exits(0);
    };
    certify("ours", "");
    certify("theirs", "");
    certify(
        "db",
        "-CA ours.crt -CAkey ours.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    );
    let open = |url: String| Project::new(&format!("[store]\nurl = \"{url}\"")).run(&["budgets"]);
    let trusting =
        |ca: &str| format!("{}?sslmode=verify-full&sslrootcert={}", server.url(), files.path(ca).display());

    open(trusting("ours.crt")).exits(1).says("does not support TLS");
    server.require_tls(&files.read("db.crt"), &files.read("db.key"));
    open(server.url()).exits(1).says("no encryption");
    open(trusting("ours.crt")).exits(0);
    open(trusting("theirs.crt")).exits(1).says("UnknownIssuer");
    open(format!("{}?sslmode=require", server.url())).exits(1).says("UnknownIssuer");
    let renamed = trusting("ours.crt").replace("@127.0.0.1", "@localhost") + "&hostaddr=127.0.0.1";
    open(renamed).exits(1).says("not valid for name");
    open(trusting("missing.crt")).exits(2).says("cannot read the certificates");
}

#[test]
#[ignore = "needs PostgreSQL, from .ci/install.d/postgres"]
fn a_url_gets_past_a_silent_host_and_takes_its_password_from_the_environment() {
    let (server, shop) = (Postgres::new(), shop());
    let mut admin = server.connect();
    let rules: String = admin.query_one("SHOW hba_file", &[]).unwrap().get(0);
    admin.batch_execute("ALTER USER postgres PASSWORD 'open sesame'").unwrap();
    server.stop();
    std::fs::write(rules, "host all all 127.0.0.1/32 scram-sha-256\n").unwrap();
    server.start();
    // The kernel accepts connections for it, and nobody answers them.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = server.url().replace('@', &format!("@{},", silent.local_addr().unwrap()));
    let query = "connect_timeout=2&target_session_attrs=primary&keepalives_count=3";
    shop.set("store", &format!("url = \"{url}?{query}\""));

    let call = |password: &str| {
        let mut command = shop.command(&["call", "mail", "--as", "alice"]);
        Ran::from(command.env("PGPASSWORD", password).output().unwrap())
    };
    call("open sesame").exits(0);
    let refused = call("open barley").says("host 1: ").says("did not answer").says("password authentication");
    assert!(refused.code != 0 && !refused.stderr.contains("barley"));
}
