//! A transcript reads the same however it was saved, and nothing before a call hides it without an error.

use serde_json::{Value, json};

use super::{Event, read};
use crate::contract::json::parse_rounding;
use crate::fuzzing::Target;

pub(crate) const TARGETS: &[Target] =
    &[Target { name: "transcript", check, seeds, sources: &["src/replay/transcript"] }];

const LAST_CALL: &str =
    r#"{"role":"assistant","content":[{"type":"tool_use","id":"z","name":"last","input":{}}]}"#;

/// One for each format.
const SEEDS: [&str; 8] = [
    r#"{"id":"a","messages":[{"role":"user","content":"Hi"},{"role":"assistant","tool_calls":[{"id":"c","function":{"name":"pay","arguments":"{}"}}]},{"role":"tool","tool_call_id":"c","content":"ok"}]}"#,
    r#"[
{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"pay","input":{"n":1}}]},
{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","is_error":true,"content":[{"type":"text","text":"no \ud83d"}]}]}
]"#,
    r#"{"input":"Hi","output":[{"type":"function_call","call_id":"c","namespace":"n","name":"pay","arguments":"{}"},{"type":"mcp_call","id":"d","name":"get","output":"ok"},{"type":"web_search_call"}]}"#,
    r#"{"type":"user","sessionId":"s","message":{"role":"user","content":"Hi"}}
{"type":"assistant","sessionId":"s","message":{"role":"assistant","content":[{"type":"tool_use","id":"c","name":"Bash","input":{"command":"ls"}}]}}
{"type":"progress","sessionId":"t","data":{"type":"agent_progress","message":{"message":{"role":"user","content":"Go"}}}}"#,
    r#"{"type":"session_meta","payload":{"id":"s"}}
{"type":"response_item","payload":{"type":"function_call","call_id":"c","name":"shell","arguments":"{\"command\":[\"bash\",\"-lc\",\"ls\"]}"}}
{"type":"response_item","payload":{"type":"function_call_output","call_id":"c","output":"ok"}}"#,
    r#"{"sessionId":"s","projectHash":"p"}
{"type":"gemini","id":"m","timestamp":"t","content":"","toolCalls":[{"id":"c","name":"ls","args":{},"status":"success","result":[{"functionResponse":{"response":{"output":"ok"}}}]}]}"#,
    r#"[{"type":"human","data":{"content":"Hi"}},{"type":"constructor","id":["AIMessage"],"kwargs":{"content":[],"tool_calls":[{"id":"c","name":"pay","args":{}}]}},{"type":"tool","tool_call_id":"c","content":"ok","status":"error"}]"#,
    r#"{"attributes":{"gen_ai.input.messages":"[{\"role\":\"user\",\"parts\":[{\"type\":\"text\",\"content\":\"Hi\"}]}]","gen_ai.output.messages":[{"role":"assistant","parts":[{"type":"tool_call","id":"c","name":"pay","arguments":{}}]}]}}"#,
];

fn seeds() -> Vec<Vec<u8>> {
    SEEDS.map(Vec::from).into()
}

fn describe(event: &Event) -> Value {
    match event {
        Event::UserSaid(text) => json!({"said": text}),
        Event::Call { call, live } => json!({"call": call, "live": live}),
        Event::HostedCall => json!("hosted"),
        Event::Result { call_id, tool, result } => json!({"of": [call_id, tool], "result": result}),
    }
}

/// The events of all the transcripts in a file, or `None` if any error was reported.
fn events(file: impl AsRef<[u8]>) -> Option<Vec<Value>> {
    let mut transcripts = Vec::new();
    read("file", file.as_ref(), |transcript| transcripts.push(transcript.ok())).ok()?;
    let transcripts: Vec<_> = transcripts.into_iter().collect::<Option<_>>()?;
    Some(
        transcripts
            .iter()
            .flat_map(|transcript| &transcript.events)
            .map(|(_, event)| describe(event))
            .collect(),
    )
}

fn check(input: &[u8]) {
    let found = events(input);
    let Ok(text) = str::from_utf8(input) else { return };
    if !text.starts_with('\u{feff}') {
        assert_eq!(events(format!("\u{feff}{}", text.replace('\n', "\r\n"))), found);
    }
    if let Ok(document) = parse_rounding(text) {
        assert_eq!(events(format!("{document:#}")), events(document.to_string()));
    }
    if let Some(longer) = events(format!("{text}\n{LAST_CALL}")) {
        let (last, earlier) = longer.split_last().unwrap();
        assert_eq!(last["call"]["name"], "last");
        assert!(found.is_none_or(|found| found == earlier));
    }
}
