//! What the agent's model is sent: its environment, configured context, plan mode, and less after an overflow.

use std::sync::{Arc, Mutex};

use seamgate::{
    DeltaSink, Harness, HarnessBuilder, Message, Model, ModelError, ModelRequest, Principal, Reply,
    RunStatus, ToolCall, async_trait,
};
use serde_json::json;

use crate::support::Project;

type SystemAndMessages = (String, Vec<Message>);

/// A scripted model with a context of `bytes`. It calls `show` when asked to, and keeps each request that fitted.
#[derive(Clone)]
struct Small {
    bytes: usize,
    seen: Arc<Mutex<Vec<SystemAndMessages>>>,
}

#[async_trait]
impl Model for Small {
    fn name(&self) -> &str {
        "small"
    }

    async fn reply(&self, request: &ModelRequest<'_>, _: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        if request.messages.iter().map(|message| message.text().len()).sum::<usize>() > self.bytes {
            return Err(ModelError::overflow("too long"));
        }
        self.seen.lock().unwrap().push((request.system.into(), request.messages.into()));
        Ok(match request.messages.last().unwrap().text() {
            asked if asked.starts_with("Summarise") => Reply::new("In short."),
            asked if asked.ends_with("show") => Reply::new("").call(ToolCall::new("c", "show", "{}")),
            _ => Reply::new("word ".repeat(200)),
        })
    }
}

fn harness(project: &Project, bytes: usize) -> (Harness, Small) {
    let model = Small { bytes, seen: Arc::default() };
    (
        HarnessBuilder::from_config(project.path("seamgate.toml"))
            .unwrap()
            .model(model.clone())
            .build()
            .unwrap(),
        model,
    )
}

fn with_show(config: &str) -> Project {
    let project =
        Project::new(&format!("{config}\n[tools.show]\neffect = 'read'\ncommand = ['cat', 'shown.txt']"));
    project.policy("before_tool", "all", "allow := true");
    project
}

#[tokio::test]
async fn a_session_goes_on_whatever_overflowed() {
    let project = with_show("");
    project.write("shown.txt", format!("first {} last", "line ".repeat(20_000)));
    let (harness, model) = harness(&project, 4000);
    let session = harness.session(Principal::new("ann"), "s");
    for task in ["one", "two", "three", "four", "five", "six", "show", "seven"] {
        let result = session.prompt(task).await.unwrap();
        assert_eq!(result.status, RunStatus::Completed, "{task}: {result:?}");
    }
    let texts: Vec<_> = model
        .seen
        .lock()
        .unwrap()
        .iter()
        .flat_map(|(_, sent)| sent.clone())
        .map(|sent| sent.text().to_owned())
        .collect();
    assert!(texts.iter().any(|text| text.contains("In short.")));
    assert!(
        texts
            .iter()
            .any(|text| text.starts_with("first") && text.contains("was cut") && text.ends_with("last"))
    );

    let too_long = session.prompt("word ".repeat(2000)).await.unwrap();
    assert!(too_long.message.unwrap().contains("send a shorter message"));
    assert_eq!(session.prompt("eight").await.unwrap().status, RunStatus::Completed);
    project.replays();
}

#[tokio::test]
async fn a_conversation_that_is_too_long_to_summarise_is_summarised_from_an_excerpt() {
    let project = with_show("");
    let session = |bytes| harness(&project, bytes).0.session(Principal::new("ann"), "s");
    for _ in 0..12 {
        session(usize::MAX).prompt("more").await.unwrap();
    }
    let compacted = session(3000).compact().unwrap().finish().await;
    assert_eq!((compacted.status, compacted.history.len()), (RunStatus::Completed, 2), "{compacted:?}");
    assert_eq!(session(3000).prompt("more").await.unwrap().history.len(), 4);
}

#[tokio::test]
async fn configured_context_passes_before_model_and_stays_out_of_the_session() {
    let project = with_show(
        "[agent]\ncontext = [{ file = 'notes.md' }, { tool = 'show' }]\n[redact]\nkinds = ['emails']",
    );
    project.write("notes.md", "Ask bo@corp.example").write("shown.txt", "Open till five");
    let (harness, model) = harness(&project, usize::MAX);
    let result = harness.session(Principal::new("ann"), "s").prompt("show").await.unwrap();
    assert_eq!(result.history[0].text(), "show");
    let expected = "<context>\nnotes.md:\nAsk [masked:email]\n</context>\n\n<context>\nThe result of show:\nOpen till five\n</context>\n\nshow";
    let firsts: Vec<_> =
        model.seen.lock().unwrap().iter().map(|(_, sent)| sent[0].text().to_owned()).collect();
    assert_eq!(firsts, [expected, expected]);

    project.replace("seamgate.toml", "effect = 'read'", "");
    project.run(&["policy", "check"]).exits(2).says("`agent.context` calls `show`");
}

#[tokio::test]
async fn the_model_is_told_its_environment_and_another_agents_rules_if_ours_are_absent() {
    let project = Project::init("coding");
    project.write("CLAUDE.md", "Use tabs.").write(".claude/skills/broken/SKILL.md", "No description");
    project.write(".claude/skills/tidy/SKILL.md", "---\ndescription: Tidy up\n---\nSweep.");
    let system = async || {
        let (harness, model) = harness(&project, usize::MAX);
        harness.session(Principal::new("ann"), "s").prompt("hello").await.unwrap();
        model.seen.lock().unwrap().pop().unwrap().0
    };
    let (told, folder) = (system().await, project.path("").canonicalize().unwrap());
    for text in [folder.to_str().unwrap(), "- Date: 20", "has no network", "Use tabs.", "- tidy: Tidy up"] {
        assert!(told.contains(text), "no {text:?} in {told}");
    }
    project.write("AGENTS.md", "Use spaces.");
    assert!(!system().await.contains("Use tabs."));
}

#[test]
fn plan_mode_allows_only_reads_until_the_plan_is_accepted() {
    let project = Project::init("coding");
    let calls = json!([{"tool": "list"}, {"tool": "write", "args": {"path": "a.txt", "content": "one\n"}}]);
    project.write("script.json", json!([{"calls": calls}, {"say": "{{result}}"}]).to_string());
    project.write(
        "seamgate.toml",
        project.read("seamgate.toml") + "[model]\nprovider = 'script'\nscript = 'script.json'",
    );
    project.run(&["run", "--continue", "go"]).exits(2).says("no session to continue");
    project
        .run(&["run", "--plan", "go"])
        .exits(0)
        .says("seamgate.toml")
        .says("only reading is allowed")
        .says("--accept-plan");
    project.run(&["run", "--continue", "go on"]).exits(0).says("only reading is allowed");
    assert!(!project.path("a.txt").exists());
    project.run(&["run", "--continue", "--accept-plan"]).exits(0).says("+ one");
    assert_eq!(
        (project.read("a.txt"), project.run(&["sessions", "list", "--json"]).lines().len()),
        ("one\n".into(), 1)
    );
    project.replays();
}

#[test]
fn plan_mode_holds_even_if_its_first_run_is_denied() {
    let shop = crate::support::shop::shop();
    shop.script(&[&[("pay", crate::support::shop::amount(5))]]);
    let run = |words: &[&str]| shop.run(&[&["run", "--as", "alice", "--session", "s"], words].concat());
    run(&["--accept-plan"]).exits(2).says("not in plan mode");
    shop.run(&["halt"]).exits(0);
    run(&["--plan", "Pay"]).exits(3);
    shop.run(&["unhalt"]).exits(0);
    run(&["Pay"]).says("only reading is allowed").says("--as alice --accept-plan");
    assert_eq!(shop.effects().len(), 0);
    run(&["--accept-plan"]).exits(0);
    assert_eq!(shop.effects().len(), 1);
}
