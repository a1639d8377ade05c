//! A model that follows a script.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::echo::{current_task, deliver};
use super::{DeltaSink, Model, ModelError, ModelRequest};
use crate::contract::limits::{CALLS_PER_REPLY, FILE_BYTES};
use crate::contract::text::{counted, without_bom};
use crate::contract::{Error, Message, Reply, ToolCall};

/// A model that follows a script, for demonstrations and tests. It needs no key.
///
/// It keeps no state: it finds its place from the messages since the last user message, so one
/// script serves concurrent and resumed runs. Its usage is an estimate: one token for every four
/// bytes.
///
/// ```
/// let script = seamgate::Script::from_json(r#"[
///     {"calls": [{"tool": "refund", "args": {"amount": 40}}]},
///     {"if_result": "DENIED", "then": [{"say": "I may not."}], "else": [{"say": "{{result}}"}]}
/// ]"#)?;
/// # Ok::<(), seamgate::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Script {
    turns: Vec<Turn>,
}

impl Script {
    /// Reads a script: a JSON array of turns, as `docs/models.md` describes.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        if text.len() > FILE_BYTES {
            return Err(Error::config(format!("the script is over {FILE_BYTES} bytes; shorten it")));
        }
        let turns = serde_json::from_str(without_bom(text)).map_err(|error| {
            Error::config(format!(
                r#"invalid script: {error}; a script is an array of turns, such as [{{"say": "Hello"}}]"#
            ))
        })?;
        Ok(Self { turns })
    }

    /// Returns the next turn to play. `results` has the tool results of each turn played so far.
    fn next(&self, task: &str, results: &[String]) -> Option<&Speech> {
        let mut unplayed: Vec<&Turn> = self.turns.iter().rev().collect();
        let mut results = results.iter();
        let mut previous = "";
        loop {
            match unplayed.pop()? {
                Turn::Speak(speech) => match results.next() {
                    Some(result) => previous = result,
                    None => return Some(speech),
                },
                Turn::Branch { test, then, otherwise } => {
                    let holds = match test {
                        Test::Task(part) => task.contains(part),
                        Test::Result(part) => previous.contains(part),
                    };
                    unplayed.extend(if holds { then } else { otherwise }.iter().rev());
                }
            }
        }
    }
}

#[async_trait]
impl Model for Script {
    fn name(&self) -> &str {
        "script"
    }

    async fn reply(&self, request: &ModelRequest<'_>, stream: &DeltaSink<'_>) -> Result<Reply, ModelError> {
        let (task, since) = current_task(request.messages);
        let results: Vec<String> = since
            .split(|message| matches!(message, Message::Assistant(_)))
            .skip(1)
            .map(|results| results.iter().map(Message::text).collect::<Vec<_>>().join("\n"))
            .collect();
        let speech = self.next(task, &results).ok_or_else(|| {
            let played = counted(results.len(), "turn");
            ModelError::new(format!(
                "the script ran out after {played}; end it with a turn that has no calls"
            ))
        })?;
        // Substitute in one pass, so that a placeholder inside a task or a result is not expanded.
        let parts: Vec<_> =
            speech.say.split("{{result}}").map(|part| part.replace("{{task}}", task)).collect();
        let text = parts.join(results.last().map_or("", String::as_str));
        let reply = Reply { thinking: speech.think.clone(), calls: speech.calls.clone(), ..Reply::new(text) };
        Ok(deliver(reply, request, stream))
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "WrittenTurn")]
enum Turn {
    Speak(Speech),
    Branch { test: Test, then: Vec<Turn>, otherwise: Vec<Turn> },
}

#[derive(Debug, Clone)]
struct Speech {
    say: String,
    think: String,
    calls: Vec<ToolCall>,
}

#[derive(Debug, Clone)]
enum Test {
    Task(String),
    Result(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a turn")]
struct WrittenTurn {
    say: Option<String>,
    think: Option<String>,
    calls: Option<Vec<WrittenCall>>,
    if_task: Option<String>,
    if_result: Option<String>,
    then: Option<Vec<Turn>>,
    #[serde(rename = "else")]
    otherwise: Option<Vec<Turn>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a call with `tool` and `args`")]
struct WrittenCall {
    tool: String,
    args: Option<Box<RawValue>>,
}

impl TryFrom<WrittenTurn> for Turn {
    type Error = String;

    fn try_from(turn: WrittenTurn) -> Result<Self, String> {
        let test = match (turn.if_task, turn.if_result) {
            (Some(_), Some(_)) => return Err("a branch has `if_task` or `if_result`, not both".into()),
            (task, result) => task.map(Test::Task).or(result.map(Test::Result)),
        };
        if let Some(test) = test {
            if turn.say.is_some() || turn.think.is_some() || turn.calls.is_some() {
                return Err("in a branch, `say`, `think` and `calls` go inside `then` or `else`".into());
            }
            let (then, otherwise) = (turn.then.unwrap_or_default(), turn.otherwise.unwrap_or_default());
            return Ok(Self::Branch { test, then, otherwise });
        }
        if turn.then.is_some() || turn.otherwise.is_some() {
            return Err("`then` and `else` need `if_task` or `if_result`".into());
        }
        let calls = turn.calls.unwrap_or_default();
        if calls.len() > CALLS_PER_REPLY {
            return Err(format!("a turn may have at most {CALLS_PER_REPLY} calls"));
        }
        let calls = calls.into_iter().enumerate().map(|(position, call)| {
            let written = call.args.as_deref().map_or("{}", RawValue::get);
            let arguments = serde_json::from_str::<String>(written).unwrap_or_else(|_| written.to_owned());
            ToolCall::new(format!("call_{position}"), call.tool, arguments)
        });
        let say = turn.say.unwrap_or_default();
        let think = turn.think.unwrap_or_default();
        Ok(Self::Speak(Speech { say, think, calls: calls.collect() }))
    }
}
