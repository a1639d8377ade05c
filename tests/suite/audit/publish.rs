//! Publishing checkpoints, from real processes to folders, commands and a loopback receiver.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use seamgate::{CallRequest, Harness, Principal};
use serde_json::{Value, json};

use crate::support::{Project, Ran};

const FOLDER: &str = "publish.folder = 'held'";

/// A project whose one tool is `tool.sh`, with `audit` as its `[audit]` section.
pub(crate) fn project(audit: &str) -> Project {
    let project = Project::new(&format!(
        "[model]\nprovider = 'script'\nscript = 'script.json'\n\
         [tools.look]\neffect = 'read'\ncommand = ['./tool.sh']\ntimeout = '30s'\n[audit]\n{audit}\n"
    ));
    project.write("script.json", r#"[{"calls": [{"tool": "look", "args": {}}]}, {"say": "{{result}}"}]"#);
    project.write("tool.sh", "#!/bin/sh\necho seen\n");
    project.policy("before_tool", "open", r#"allow if input.tool.name == "look""#);
    project
}

pub(crate) fn call(project: &Project) -> Ran {
    project.run(&["call", "look"]).exits(0)
}

fn status(project: &Project, code: i32) -> Value {
    project.run(&["audit", "status", "--json"]).exits(code).last()
}

fn held(project: &Project) -> usize {
    fs::read_dir(project.path("held")).map_or(0, Iterator::count)
}

fn verify(project: &Project, words: &[&str]) -> Ran {
    project.run(&[&["audit", "verify", "--json", "--checkpoint", "held"], words].concat())
}

#[test]
fn calls_wait_for_the_interval_and_runs_and_rotations_do_not() {
    let project = project(&format!("{FOLDER}\ninterval = '1h'"));
    call(&project);
    call(&project);
    let waiting = status(&project, 0);
    assert!(waiting["published"].as_u64() < waiting["signed"].as_u64(), "{waiting}");
    assert_eq!(held(&project), 1);

    project.run(&["run", "go"]).exits(0);
    let caught_up = status(&project, 0);
    assert_eq!(caught_up["published"], caught_up["records"]);
    project.run(&["audit", "checkpoint", "--publish"]).exits(0);
    project.write("before", project.run(&["audit", "checkpoint"]).stdout);
    assert_eq!(held(&project), 2);
    project.run(&["audit", "key", "--rotate"]).exits(0);
    assert_eq!(verify(&project, &[]).exits(0).last()["checkpoints"], 3);

    project.run(&["audit", "export", "out", "--from", "before"]).exits(0);
    assert_eq!(verify(&project, &["out"]).exits(0).says("could not be checked").last()["checkpoints"], 2);
    project.run(&["run", "go"]).exits(0);
    verify(&project, &["out"]).exits(1).says("cut_short");
}

#[test]
fn a_rolled_back_store_is_caught_though_it_goes_on_publishing() {
    let project = project(&format!("{FOLDER}\ninterval = '1ms'"));
    call(&project);
    fs::copy(project.path(".seamgate/store.db"), project.path("backup")).unwrap();
    call(&project);
    fs::copy(project.path("backup"), project.path(".seamgate/store.db")).unwrap();
    call(&project);
    call(&project);
    assert_eq!(held(&project), 4);
    assert_eq!(verify(&project, &[]).exits(1).last()["damage"], "forked");
}

#[test]
fn a_long_run_publishes_as_it_goes_and_takes_up_a_new_key() {
    let project = project("publish.command = ['./keep.sh']\ninterval = '50ms'");
    project.write("keep.sh", "#!/bin/sh\nmkdir -p held; cat > part.$$ && mv part.$$ held/\n");
    project.write("tool.sh", "#!/bin/sh\nuntil [ -e go ]; do sleep 0.02; done\n");
    let mut run = project.command(&["run", "go"]).spawn().unwrap();
    while held(&project) == 0 {
        assert!(run.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(!project.run(&["audit", "show"]).stdout.contains("outcome"));
    let key = project.run(&["audit", "key", "--rotate"]).exits(0).stdout;
    project.write("go", "");
    Ran::from(run.wait_with_output().unwrap()).exits(0);
    let report = verify(&project, &["--key", &key]).exits(0).last();
    assert_eq!((&report["trusted"], &report["continues"]), (&json!(true), &report["records"]));
}

#[test]
fn a_refusing_receiver_is_visible_and_is_tried_again() {
    let answer = Arc::new(Mutex::new(StatusCode::SERVICE_UNAVAILABLE));
    let (sender, received) = std::sync::mpsc::channel();
    let answering = answer.clone();
    let app = axum::Router::new().fallback(move |headers: HeaderMap, body: String| async move {
        sender.send((headers, body)).unwrap();
        *answering.lock().unwrap()
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/log", listener.local_addr().unwrap());
    runtime.spawn(async { axum::serve(listener, app).await });

    let project = project(&format!("publish = {{ url = '{url}', headers.x-log = 'shop' }}"));
    project.run(&["run", "go"]).exits(0).says("HTTP 503");
    call(&project).says("could not be published");
    project.run(&["audit", "checkpoint", "--publish"]).exits(1).says("HTTP 503");
    project.run(&["audit", "status"]).exits(1).says("2 attempts").says("HTTP 503");

    *answer.lock().unwrap() = StatusCode::OK;
    project.write("seamgate.toml", project.read("seamgate.toml") + "interval = '1ms'\n");
    assert!(!call(&project).stderr.contains("warning"));
    let mended = status(&project, 0);
    assert_eq!((&mended["published"], &mended["error"]), (&mended["records"], &Value::Null));
    let (headers, body) = received.try_iter().last().unwrap();
    assert_eq!(headers["x-log"], "shop");
    assert_eq!(body, project.run(&["audit", "checkpoint"]).stdout);
}

#[test]
fn mistakes_name_their_remedy() {
    let unset = project("");
    call(&unset);
    unset.run(&["audit", "checkpoint", "--publish"]).exits(2).says("publish.folder");
    unset.write("held/.partial", "");
    verify(&unset, &[]).exits(2).says("there is no checkpoint");
    unset.write("held/notes", "hello");
    verify(&unset, &[]).exits(2).says("notes is not a checkpoint");
    let both = project(&format!("{FOLDER}\npublish.command = ['./tool.sh']"));
    both.run(&["call", "look"]).exits(2).says("give one of");
}

#[tokio::test]
async fn a_program_with_no_runs_publishes_by_polling_one_future() {
    let project = Project::empty();
    let builder = Harness::builder().store_in_memory().checkpoint_interval(Duration::from_millis(10));
    let harness = builder.publish_checkpoints_to_folder(project.path("held")).build().unwrap();
    let work = async {
        for count in 1..=2 {
            harness.call(CallRequest::new(Principal::new("sam"), "look", json!({}))).await;
            while held(&project) < count {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    };
    tokio::select! {
        done = tokio::time::timeout(Duration::from_secs(30), work) => done.unwrap(),
        never = harness.keep_publishing(|warning| panic!("{warning}")) => match never {},
    }
}
