//! Scripted stand-ins for models, policies and tools, for tests of the library.

use std::path::Path;
use std::sync::{Arc, Mutex};

use seamgate::{
    ApprovalRules, DeltaSink, Edit, Effect, Event, Findings, Harness, HarnessBuilder, Input, Message, Model,
    ModelError, ModelRequest, Policy, PolicyError, Principal, Reply, Run, RunResult, Script, Seam, Task,
    Tool, async_trait,
};
use serde_json::{Value, json};

pub(crate) fn alice() -> Principal {
    Principal::new("alice").role("support")
}

pub(crate) fn manager() -> Principal {
    Principal::new("maria").role("manager")
}

pub(crate) fn script(turns: Value) -> Script {
    Script::from_json(&turns.to_string()).unwrap()
}

/// One call of `tool`, and then its result as the answer.
pub(crate) fn one_call(tool: &str, args: Value) -> Value {
    json!([{"calls": [{"tool": tool, "args": args}]}, {"say": "{{result}}"}])
}

pub(crate) fn rego(builder: HarnessBuilder, seam: &str, name: &str, rules: &str) -> HarnessBuilder {
    builder.rego(format!("{name}.rego"), &format!("package seamgate.{seam}.{name}\n{rules}\n"))
}

/// A builder that grants every call, and lets managers approve.
pub(crate) fn permissive() -> HarnessBuilder {
    let builder = Harness::builder().store_in_memory().approvals(ApprovalRules::default().role("manager"));
    rego(builder, "before_tool", "grant", "allow := true")
}

pub(crate) async fn finish(harness: &Harness, task: &str) -> RunResult {
    harness.run(Task::new(alice(), task)).unwrap().finish().await
}

pub(crate) async fn watch(mut run: Run) -> (Vec<Event>, RunResult) {
    let mut events = Vec::new();
    while let Some(event) = run.next_event().await {
        events.push(event);
    }
    (events, run.finish().await)
}

pub(crate) fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(Message::text).collect()
}

/// Whether any file at or below `path` holds `text`.
pub(crate) fn on_disk(path: &Path, text: &str) -> bool {
    // By another process: closing a store's file here would drop this one's SQLite locks.
    let status = std::process::Command::new("grep").args(["-rqaF", "-e", text]).arg(path).status().unwrap();
    assert!(matches!(status.code(), Some(0 | 1)), "{} cannot be searched", path.display());
    status.success()
}

/// What a tool or a model was given.
#[derive(Clone, Default)]
pub(crate) struct Spy(Arc<Mutex<Vec<Value>>>);

impl Spy {
    pub(crate) fn note(&self, value: Value) {
        self.0.lock().unwrap().push(value);
    }

    pub(crate) fn seen(&self) -> Vec<Value> {
        self.0.lock().unwrap().clone()
    }

    /// A tool called `echo`, which returns its arguments.
    pub(crate) fn tool(&self) -> Tool {
        let spy = self.clone();
        let echo = move |args: Value, _| {
            spy.note(args.clone());
            async { Ok(args) }
        };
        Tool::new("echo", "", echo).effect(Effect::Read)
    }

    pub(crate) fn model(&self, turns: Value) -> impl Model {
        Watched(self.clone(), script(turns))
    }
}

struct Watched(Spy, Script);

#[async_trait]
impl Model for Watched {
    fn name(&self) -> &str {
        "watched"
    }

    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        self.0.note(json!({
            "system": request.system,
            "messages": texts(request.messages),
            "tools": request.tools.iter().map(|tool| &tool.name).collect::<Vec<_>>(),
            "temperature": request.options.temperature,
            "max_output_tokens": request.options.max_output_tokens,
        }));
        self.1.reply(request, stream).await
    }
}

/// A Rust policy called `native`, at one seam.
pub(crate) struct Native {
    seams: [Seam; 1],
    judge: Box<dyn Fn(&Input) -> Findings + Send + Sync>,
    edits: Vec<Edit>,
}

impl Native {
    pub(crate) fn at(seam: Seam, judge: impl Fn(&Input) -> Findings + Send + Sync + 'static) -> Self {
        Self { seams: [seam], judge: Box::new(judge), edits: Vec::new() }
    }

    pub(crate) fn editing(seam: Seam, edits: impl Into<Vec<Edit>>) -> Self {
        Self { edits: edits.into(), ..Self::at(seam, |_| Ok(vec![])) }
    }
}

impl Policy for Native {
    fn name(&self) -> &str {
        "native"
    }

    fn seams(&self) -> &[Seam] {
        &self.seams
    }

    fn before_model(&self, input: &Input) -> Findings {
        (self.judge)(input)
    }

    fn after_model(&self, input: &Input) -> Findings {
        (self.judge)(input)
    }

    fn before_tool(&self, input: &Input) -> Findings {
        (self.judge)(input)
    }

    fn after_tool(&self, input: &Input) -> Findings {
        (self.judge)(input)
    }

    fn on_event(&self, input: &Input) -> Findings {
        (self.judge)(input)
    }

    fn rewrite(&self, _: &Input) -> Result<Vec<Edit>, PolicyError> {
        Ok(self.edits.clone())
    }
}
