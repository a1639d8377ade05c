//! What the providers are sent, against loopback mocks.

use seamgate::{Message, Model, Reply, Thinking, ToolCall, ToolSpec, Usage};
use serde_json::{Value, json};

use crate::support::model_provider::{KEY, Mock, ask, greet, hi, request, sse, status};

fn chunk(call: Value, reason: Option<&str>) -> Value {
    json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": reason}]})
}

/// The messages that each API is sent for `history`, once it has been stored and read back.
async fn sent(history: &[Message]) -> (Value, Value) {
    let history: Vec<Message> = serde_json::from_str(&serde_json::to_string(history).unwrap()).unwrap();
    let mock = Mock::start([hi(), hi()]).await;
    ask(&mock.openai(), &request(&history)).await.unwrap();
    ask(&mock.anthropic(), &request(&history)).await.unwrap();
    (mock.seen()[0].body["messages"].clone(), mock.seen()[1].body["messages"].clone())
}

fn answered(reply: Reply) -> Vec<Message> {
    let results: Vec<_> = reply.calls.iter().map(|call| Message::tool(call, "ok", false)).collect();
    [vec![Message::user("go"), Message::Assistant(reply)], results].concat()
}

#[tokio::test]
async fn settings_and_tools_reach_both_apis() {
    let mock = Mock::start([hi(), hi()]).await;
    let mut tool = ToolSpec::default();
    tool.name = "f".into();
    let (history, tools) = ([Message::user("go")], [tool]);
    let mut request = request(&history);
    (request.system, request.tools) = ("be good", &tools);
    (request.options.temperature, request.options.max_output_tokens) = (Some(0.5), Some(99));
    request.options.thinking = Some(Thinking::Off);
    assert_eq!(ask(&mock.openai(), &request).await.unwrap().usage, Usage::new(3, 1), "an estimate");
    ask(&mock.anthropic(), &request).await.unwrap();
    let (seen, schema) = (mock.seen(), json!({"type": "object", "properties": {}}));
    assert_eq!(seen[0].headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(
        seen[0].body,
        json!({
            "model": "m", "stream": true, "stream_options": {"include_usage": true},
            "temperature": 0.5, "max_tokens": 99, "reasoning_effort": "none",
            "messages": [{"role": "system", "content": "be good"}, {"role": "user", "content": "go"}],
            "tools": [{"type": "function", "function": {"name": "f", "description": "", "parameters": schema}}],
        })
    );
    assert_eq!(seen[1].headers["x-api-key"], KEY);
    assert_eq!(seen[1].headers["anthropic-version"], "2023-06-01");
    assert_eq!(
        seen[1].body,
        json!({
            "model": "m", "stream": true, "system": "be good", "cache_control": {"type": "ephemeral"},
            "temperature": 0.5, "max_tokens": 99, "thinking": {"type": "disabled"},
            "messages": [{"role": "user", "content": [{"type": "text", "text": "go"}]}],
            "tools": [{"name": "f", "description": "", "input_schema": schema}],
        })
    );
}

#[tokio::test]
async fn base_urls_may_be_written_several_ways() {
    let mock = Mock::start((0..6).map(|_| hi())).await;
    for path in ["/v1/", "/v1?version=2"] {
        greet(&mock.openai().base_url(format!("{}{path}", mock.url))).await.unwrap();
    }
    for path in ["", "/", "/v1", "/v1/"] {
        greet(&mock.anthropic().base_url(format!("{}{path}", mock.url))).await.unwrap();
    }
    let uris: Vec<_> = mock.seen().into_iter().map(|seen| seen.uri).collect();
    assert_eq!(uris[..2], ["/v1/chat/completions", "/v1/chat/completions?version=2"]);
    assert_eq!(uris[2..], ["/v1/messages"; 4]);
}

#[tokio::test]
async fn a_refused_spelling_is_changed_once_and_remembered() {
    let refusal = |said| status(400, &[], said);
    let limit = "'max_tokens' is not supported. Use 'max_completion_tokens' instead.";
    let adaptive = "adaptive thinking is not supported on this model";
    let responses = [
        refusal(limit),
        refusal("unknown field stream_options"),
        hi(),
        refusal(limit),
        refusal(adaptive),
        hi(),
    ];
    let mock = Mock::start(responses).await;
    let history = [Message::user("go")];
    let mut request = request(&history);
    (request.options.temperature, request.options.max_output_tokens) = (Some(0.0), Some(6000));
    request.options.thinking = Some(Thinking::High);
    let openai = mock.openai().retries(0);
    ask(&openai, &request).await.unwrap();
    assert!(ask(&openai, &request).await.unwrap_err().to_string().contains("400"));
    ask(&mock.anthropic().retries(0), &request).await.unwrap();
    let bodies: Vec<_> = mock.seen().into_iter().map(|seen| seen.body).collect();
    assert_eq!(bodies[2], bodies[3]);
    assert_eq!(
        (&bodies[2]["max_completion_tokens"], &bodies[2]["reasoning_effort"]),
        (&json!(6000), &json!("high"))
    );
    assert_eq!((bodies[2].get("max_tokens"), bodies[2].get("stream_options")), (None, None));
    assert_eq!(
        (&bodies[4]["thinking"]["type"], &bodies[4]["output_config"]["effort"]),
        (&json!("adaptive"), &json!("high"))
    );
    assert_eq!(bodies[5]["thinking"], json!({"type": "enabled", "budget_tokens": 3000}));
    assert_eq!((bodies[5].get("temperature"), bodies[5].get("output_config")), (None, None));
}

#[tokio::test]
async fn a_signature_on_indexless_deltas_survives_a_restart() {
    let signature = json!({"google": {"thought_signature": "c2ln"}});
    let mock = Mock::start([sse(&[
        json!({"choices": [{"delta": {"reasoning_content": "hm"}}]}),
        chunk(json!({"id": "a", "function": {"name": "f", "arguments": "{\"x\": "}}), None),
        chunk(json!({"function": {"arguments": "1}"}}), None),
        chunk(json!({"extra_content": signature}), Some("stop")),
    ])])
    .await;
    let reply = greet(&mock.openai()).await.unwrap();
    assert!(!reply.truncated && !reply.calls[0].incomplete);
    let (openai, anthropic) = sent(&answered(reply)).await;
    let function = json!({"name": "f", "arguments": "{\"x\": 1}"});
    let call = json!({"id": "a", "type": "function", "function": function, "extra_content": signature});
    assert_eq!(
        openai[1],
        json!({"role": "assistant", "content": null, "reasoning_content": "hm", "tool_calls": [call]})
    );
    assert_eq!(
        anthropic[1]["content"],
        json!([{"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}])
    );
}

#[tokio::test]
async fn thinking_blocks_go_back_unchanged_and_in_place() {
    let blocks = json!([
        {"type": "thinking", "thinking": "", "signature": "s1"},
        {"type": "text", "text": "first é"},
        {"type": "redacted_thinking", "data": "d"},
        {"type": "text", "text": "second"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
        {"type": "thinking", "thinking": "hm", "signature": "s2"},
        {"type": "tool_use", "id": "b", "name": "f", "input": {"x": 1}},
    ]);
    let starts = blocks.as_array().unwrap().iter().enumerate();
    let starts = starts
        .map(|(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block}));
    let end = json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}});
    let mock = Mock::start([sse(&starts.chain([end]).collect::<Vec<_>>())]).await;
    let mut reply = greet(&mock.anthropic()).await.unwrap();
    let (openai, anthropic) = sent(&answered(reply.clone())).await;
    assert_eq!(anthropic[1]["content"], blocks);
    assert!(!openai.to_string().contains("s1"));

    reply.text = "[masked]".into();
    let rewritten = sent(&answered(reply)).await.1.to_string();
    assert!(rewritten.contains("[masked]") && !rewritten.contains("first") && !rewritten.contains("second"));
}

#[tokio::test]
async fn empty_arguments_objects_and_empty_ids_are_accepted() {
    let call = |index, arguments| json!({"index": index, "id": "", "function": {"name": "f", "arguments": arguments}});
    let mock = Mock::start([sse(&[
        chunk(call(0, json!("")), None),
        chunk(call(1, json!({"x": 1})), Some("tool_calls")),
    ])])
    .await;
    let expected = [ToolCall::new("call_0", "f", "{}"), ToolCall::new("call_1", "f", r#"{"x":1}"#)];
    assert_eq!(greet(&mock.openai()).await.unwrap().calls, expected);
}

#[tokio::test]
async fn a_cut_call_is_marked_unrepaired_and_leaves_a_valid_history() {
    let cut = r#"{"path":"a","text":"hel"#;
    for (chat_reason, messages_reason) in
        [(Some("tool_calls"), Some("tool_use")), (Some("length"), Some("max_tokens")), (None, None)]
    {
        let mock = Mock::start([
            sse(&[chunk(json!({"index": 0, "id": "a", "function": {"name": "f", "arguments": cut}}), chat_reason)]),
            sse(&[
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": "a", "name": "f", "input": {}}}),
                json!({"type": "content_block_delta", "index": 0, "delta": {"partial_json": cut}}),
                json!({"type": "message_delta", "delta": {"stop_reason": messages_reason}}),
            ]),
        ])
        .await;
        for model in [&mock.openai() as &dyn Model, &mock.anthropic()] {
            let reply = greet(model).await.unwrap();
            assert!(reply.truncated && reply.calls[0].incomplete);
            assert_eq!(reply.calls[0].arguments, cut);
            let (openai, anthropic) = sent(&answered(reply)).await;
            assert_eq!(openai[1]["tool_calls"][0]["function"]["arguments"], "{}");
            assert_eq!(anthropic[1]["content"][0]["input"], json!({}));
        }
    }
}

#[tokio::test]
async fn three_results_follow_their_calls_directly() {
    let calls = ["a", "b", "c"].map(|id| ToolCall::new(id, "f", "{}"));
    let (openai, anthropic) = sent(&[
        Message::user("go"),
        Message::Assistant(calls.iter().cloned().fold(Reply::new(""), Reply::call)),
        Message::tool(&calls[0], "DENIED by policy: no", true),
        Message::tool(&calls[1], "", true),
        Message::tool(&calls[2], "ok", false),
        Message::user("next"),
    ])
    .await;
    assert_eq!([2, 3, 4].map(|position| &openai[position]["tool_call_id"]), ["a", "b", "c"]);
    let result = |id, text, failed| json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed});
    assert_eq!(
        anthropic[2]["content"],
        json!([result("a", "DENIED by policy: no", true), result("b", "(empty)", true), result("c", "ok", false), {"type": "text", "text": "next"}])
    );
}

#[tokio::test]
async fn repeated_and_odd_ids_are_renamed_for_anthropic() {
    let turn = |id| answered(Reply::new("").call(ToolCall::new(id, "f", "{}")));
    let (_, anthropic) = sent(&[turn("call_0"), turn("call_0"), turn("functions.f:0")].concat()).await;
    let asked = [1, 3, 5].map(|position| &anthropic[position]["content"][0]["id"]);
    assert_eq!(asked, ["call_0", "call_1", "call_2"]);
    assert_eq!([2, 4, 6].map(|position| &anthropic[position]["content"][0]["tool_use_id"]), asked);
}

#[tokio::test]
async fn blank_messages_are_never_sent() {
    let (openai, anthropic) =
        sent(&[Message::user(""), Message::Assistant(Reply::new(" \n")), Message::user(" ")]).await;
    for position in 0..3 {
        assert_eq!(openai[position]["content"], "(empty)");
        assert_eq!(anthropic[position]["content"], json!([{"type": "text", "text": "(empty)"}]));
    }
}
