//! Witnesses: a loopback mock of one, and the independent `aics-witness`.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ed25519_dalek::{Signer, SigningKey};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::audit::publish::{call, project};
use crate::http::operations::{scrape, value};
use crate::support::shop::wait_until;
use crate::support::{Project, Ran};

/// It cosigns whatever it is sent, and checks no proof.
struct MockWitness {
    url: String,
    key: String,
    is_down: Arc<AtomicBool>,
    _server: tokio::runtime::Runtime,
}

impl MockWitness {
    fn start(name: &'static str) -> Self {
        let secret = SigningKey::from_bytes(&Sha256::digest(name).into());
        let public = [&[4], &secret.verifying_key().to_bytes()[..]].concat();
        let id = Sha256::digest([name.as_bytes(), b"\n", &public].concat())[..4].to_vec();
        let (key, is_down) =
            (format!("{name}+{}+{}", hex::encode(&id), BASE64.encode(public)), Arc::default());
        let refuses: Arc<AtomicBool> = Arc::clone(&is_down);
        let cosign = move |request: String| async move {
            let (time, text) = (1_800_000_000_u64, request.split("\n\n").nth(1).unwrap());
            let signature = secret.sign(format!("cosignature/v1\ntime {time}\n{text}\n").as_bytes());
            let line = BASE64.encode([&id[..], &time.to_be_bytes(), &signature.to_bytes()].concat());
            match refuses.load(Ordering::Relaxed) {
                true => Err(StatusCode::SERVICE_UNAVAILABLE),
                false => Ok(format!("\u{2014} {name} {line}\n")),
            }
        };
        let server =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().route("/add-checkpoint", axum::routing::post(cosign));
        server.spawn(async { axum::serve(listener, routes).await });
        Self { url, key, is_down, _server: server }
    }
}

fn section(url: &str, key: &str) -> String {
    format!("[[audit.witnesses]]\nurl = '{url}'\nkey = '{key}'\n")
}

fn witness_flags<'a>(keys: &[&'a str], quorum: &'a str) -> Vec<&'a str> {
    keys.iter().flat_map(|key| ["--witness", key]).chain(["--witness-quorum", quorum]).collect()
}

fn verify(project: &Project, export: &str, flags: &[&str]) -> Ran {
    project.run(&[&["audit", "verify", export, "--json"], flags].concat())
}

fn verify_with_python(project: &Project, export: &str, flags: &[&str]) -> Ran {
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/audit/verify.py")).arg(project.path(export));
    command.args(flags).output().unwrap().into()
}

#[test]
fn two_of_three_witnesses_are_enough_and_none_holds_up_a_call() {
    let mocks = ["one", "two", "three"].map(MockWitness::start);
    let sections: String = mocks.iter().map(|mock| section(&mock.url, &mock.key)).collect();
    let project = project(&format!("witness_quorum = 2\ninterval = '1ms'\n{sections}"));
    let keys = mocks.each_ref().map(|mock| mock.key.as_str());
    mocks[2].is_down.store(true, Ordering::Relaxed);
    call(&project);
    project.run(&["audit", "export", "out"]).exits(0);
    let verified = verify(&project, "out", &witness_flags(&keys, "2")).exits(0).last();
    assert_eq!(
        [&verified["witnesses"], &verified["witnessed"]],
        [&json!(["one", "two"]), &verified["records"]]
    );
    verify(&project, "out", &witness_flags(&keys, "3")).exits(1).says("not_witnessed");
    verify(&project, "out", &witness_flags(&[keys[0], keys[0]], "2")).exits(2).says("twice");
    project.run(&["audit", "status"]).exits(0).says("503");

    mocks[1].is_down.store(true, Ordering::Relaxed);
    let (served, token) = (project.serve(), project.token("root"));
    served.with(&token).complete("look", &json!({}));
    let metric = |name| value(&scrape(&served), name);
    wait_until(|| metric("witnesses_failing") == 2.0 && metric("witness_age_seconds") > 0.0);
    project.run(&["audit", "status"]).exits(1);
    call(&project);

    mocks.iter().for_each(|mock| mock.is_down.store(false, Ordering::Relaxed));
    wait_until(|| metric("witnesses_failing") == 0.0 && metric("witness_age_seconds") == 0.0);
    project.run(&[&["audit", "verify"], &witness_flags(&keys, "3")[..]].concat()).exits(0);
}

#[test]
fn an_answer_under_another_key_is_no_cosignature() {
    let (impostor, real) = (MockWitness::start("impostor"), MockWitness::start("real"));
    let project = project(&section(&impostor.url, &real.key));
    call(&project);
    project.run(&["audit", "checkpoint", "--publish"]).exits(1).says("no cosignature by its `key`");
    let own_key = project.run(&["audit", "key"]).exits(0).stdout;
    project.replace("seamgate.toml", &real.key, own_key.trim());
    project.run(&["audit", "status"]).exits(2).says("a log's key");
}

struct Stopped(Child);

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs aics-witness, and Python with cryptography and blake3"]
fn an_independent_witness_cosigns_and_both_verifiers_reject_a_fork_under_the_real_key() {
    let (project, home) = (project(""), Project::empty());
    call(&project);
    let log_key = project.run(&["audit", "key"]).exits(0).stdout.trim().to_owned();
    let witness = |words: &[&str]| {
        let mut command = Command::new("aics-witness");
        command.current_dir(home.path("")).args(words).args(["--config", "witness.json"]);
        command
    };
    let ran = |words: &[&str]| Ran::from(witness(words).output().unwrap()).exits(0).stdout;
    let made = ran(&["init", "--name", "witness.example"]);
    let key = made.split_whitespace().find(|word| word.starts_with("witness.example+")).unwrap();
    ran(&["add-log", "--origin", log_key.split('+').next().unwrap(), "--vkey", &log_key]);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let _serving = Stopped(witness(&["serve", "--listen", &address]).stderr(Stdio::null()).spawn().unwrap());
    wait_until(|| TcpStream::connect(&address).is_ok());

    let unwitnessed = project.read("seamgate.toml");
    project.write("seamgate.toml", unwitnessed.clone() + &section(&format!("http://{address}"), key));
    project.run(&["audit", "export", "first"]).exits(0);
    fs::copy(project.path(".seamgate/store.db"), project.path("backup.db")).unwrap();
    // Each of these needs a consistency proof from the size before.
    for _ in 0..3 {
        call(&project);
        project.run(&["audit", "checkpoint", "--publish"]).exits(0);
    }
    project.run(&["audit", "export", "honest"]).exits(0);

    fs::copy(project.path("backup.db"), project.path(".seamgate/store.db")).unwrap();
    for _ in 0..4 {
        call(&project);
    }
    project.run(&["audit", "checkpoint", "--publish"]).exits(1).says("another history");
    project.write("seamgate.toml", unwitnessed).run(&["audit", "export", "fork"]).exits(0);
    // The forger also has the witness's line from the honest checkpoint.
    let line = project.read("honest/checkpoint").lines().last().unwrap().to_owned();
    assert!(line.contains("witness.example"));
    project.write("fork/checkpoint", project.read("fork/checkpoint") + &line + "\n");

    for verify in [verify, verify_with_python] {
        let trust = ["--key", &log_key, "--witness", key];
        assert_eq!(
            verify(&project, "honest", &trust).exits(0).last()["witnesses"],
            json!(["witness.example"])
        );
        verify(&project, "fork", &trust[..2]).exits(0);
        verify(&project, "fork", &trust).exits(1).says("witness");
    }
}
