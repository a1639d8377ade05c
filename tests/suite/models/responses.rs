//! OpenAI's Responses API, and what all providers share, against a loopback mock.

use std::time::Duration;

use axum::body::Body;
use axum::http::Response;
use futures_util::{StreamExt, stream};
use seamgate::{Message, OpenAiResponses, Refusal, Thinking, ToolSpec};
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::model_provider::{KEY, Mock, ask, greet, hi, request, sse, status};

fn responses(mock: &Mock) -> OpenAiResponses {
    OpenAiResponses::new("m").base_url(format!("{}/v1", mock.url)).api_key(KEY).retries(0)
}

fn item(event: &str, index: u64, item: Value) -> Value {
    json!({"type": format!("response.output_item.{event}"), "output_index": index, "item": item})
}

fn call(arguments: &str, status: &str) -> Value {
    json!({"type": "function_call", "id": "fc", "call_id": "c1", "name": "pay", "arguments": arguments, "status": status})
}

fn completed() -> Value {
    let usage = json!({"input_tokens": 9, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 6}});
    json!({"type": "response.completed", "response": {"status": "completed", "output": [], "usage": usage}})
}

fn complaint(message: &str) -> Response<Body> {
    status(400, &[], &json!({"error": {"message": message}}).to_string())
}

#[tokio::test]
async fn reasoning_goes_back_in_its_place_until_the_provider_refuses_it() {
    let reasoning = json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm"}], "encrypted_content": "whole"});
    let first = sse(&[
        item(
            "added",
            0,
            json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "part"}),
        ),
        json!({"type": "response.reasoning_summary_text.delta", "item_id": "rs_1", "delta": "Hm"}),
        item("done", 0, reasoning.clone()),
        item("added", 1, json!({"type": "message", "id": "msg"})),
        json!({"type": "response.output_text.delta", "output_index": 1, "delta": "Paying."}),
        item(
            "done",
            1,
            json!({"type": "message", "id": "msg", "phase": "commentary", "content": [{"type": "output_text", "text": "Paying."}]}),
        ),
        item("added", 2, call("", "in_progress")),
        json!({"type": "response.function_call_arguments.delta", "item_id": "fc", "delta": "{\"a\": 1}"}),
        item("done", 2, call("{\"a\": 1}", "completed")),
        completed(),
    ]);
    let mock = Mock::start([
        first,
        complaint("The encrypted content for item rs_1 could not be verified"),
        sse(&[completed()]),
    ])
    .await;
    let model = responses(&mock);
    let reply = greet(&model).await.unwrap();
    assert_eq!(
        (&*reply.thinking, reply.calls[0].incomplete, reply.usage.cached_input_tokens),
        ("Hm", false, 6)
    );

    let messages = [
        Message::user("hello"),
        Message::Assistant(reply.clone()),
        Message::tool(&reply.calls[0], "paid", false),
    ];
    ask(&model, &request(&messages)).await.unwrap();
    let seen = mock.seen();
    let mut input = vec![
        json!({"type": "message", "role": "user", "content": "hello"}),
        reasoning,
        json!({"type": "message", "role": "assistant", "content": "Paying.", "phase": "commentary"}),
        json!({"type": "function_call", "call_id": "c1", "name": "pay", "arguments": "{\"a\": 1}"}),
        json!({"type": "function_call_output", "call_id": "c1", "output": "paid"}),
    ];
    assert_eq!(
        (&*seen[1].uri, &seen[1].body["store"], &seen[1].body["input"]),
        ("/v1/responses", &json!(false), &json!(input))
    );
    input.remove(1);
    assert_eq!(seen[2].body["input"], json!(input));
}

#[tokio::test]
async fn a_call_runs_only_if_it_and_its_response_are_complete() {
    let cut_off = json!({"type": "response.incomplete", "response": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}});
    let stray = json!({"type": "response.function_call_arguments.delta", "item_id": "other", "delta": "1"});
    for events in [
        vec![item("done", 0, call("{}", "completed"))],
        vec![item("done", 0, call("{}", "completed")), cut_off],
        vec![item("done", 0, call("{}", "incomplete")), completed()],
        vec![item("added", 0, call("{}", "in_progress")), completed()],
        vec![item("done", 0, call("{\"a\":", "completed")), completed()],
        vec![item("done", 0, call("{}", "completed")), stray, completed()],
    ] {
        let reply = greet(&responses(&Mock::start([sse(&events)]).await)).await.unwrap();
        assert!(matches!(&reply.calls[..], [call] if call.incomplete), "{events:?}");
    }
    let whole = status(
        200,
        &[],
        &json!({"status": "completed", "error": null, "output": [call("{}", "completed")]}).to_string(),
    );
    assert!(!greet(&responses(&Mock::start([whole]).await)).await.unwrap().calls[0].incomplete);
}

#[tokio::test]
async fn an_error_says_what_happened_and_which_api_a_model_needs() {
    let hosted = sse(&[item("added", 0, json!({"type": "web_search_call"})), completed()]);
    let failed = sse(&[
        json!({"type": "response.failed", "response": {"error": {"code": "invalid_prompt", "message": "no good"}}}),
    ]);
    let silent = Response::new(Body::from_stream(
        stream::iter([Ok::<_, std::io::Error>(": hello\n")]).chain(stream::pending()),
    ));
    let filtered =
        status(400, &[], r#"{"error": {"code": "content_filter", "message": "with key azure-secret-1"}}"#);
    for (response, said) in [
        (hosted, "`web_search_call`"),
        (failed, "no good"),
        (silent, "raise `read_timeout`"),
        (filtered, "content filter: with key [key]"),
    ] {
        let mock = Mock::start([response]).await;
        let timeout = Duration::from_millis(if said.contains("timeout") { 200 } else { 60_000 });
        let error = greet(&responses(&mock).header("api-key", "azure-secret-1").read_timeout(timeout))
            .await
            .unwrap_err();
        assert!(error.to_string().contains(said), "{error}");
        assert!(mock.seen().iter().all(|seen| seen.headers["api-key"] == "azure-secret-1"));
    }
    let mock = Mock::start([complaint("Function tools with reasoning_effort are not supported for m")]).await;
    assert!(
        greet(&mock.openai()).await.unwrap_err().to_string().contains(r#"provider = "openai-responses""#)
    );
}

#[tokio::test]
async fn names_and_schemas_are_fitted_and_the_declared_name_comes_back() {
    let tool = |name: &str, parameters: Value| {
        serde_json::from_value::<ToolSpec>(json!({"name": name, "parameters": parameters})).unwrap()
    };
    let either = json!({"oneOf": [{"$ref": "#/$defs/a"}, {"properties": {"tags": {"type": "array"}}}], "$defs": {"a": {"properties": {"id": {}}, "required": ["id"]}}});
    let tools = [
        tool("orders.get", either),
        tool("orders_get", Value::Null),
        tool(&"a".repeat(100), json!({"$ref": "#"})),
    ];
    let messages = [Message::user("hello")];
    let mut asked = request(&messages);
    asked.tools = &tools;
    let mock = Mock::start([hi()]).await;
    ask(&mock.anthropic(), &asked).await.unwrap();
    let sent = mock.seen().remove(0).body["tools"].take();
    let names: Vec<_> = sent.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect();
    assert!(
        names[0].starts_with("orders_get_") && names[1] == "orders_get" && names[2].len() == 64,
        "{names:?}"
    );
    let schema = &sent[0]["input_schema"];
    assert_eq!((schema.get("oneOf"), &schema["required"]), (None, &json!([])));
    assert_eq!(schema["properties"], json!({"id": {}, "tags": {"type": "array", "items": {}}}));

    let called = json!({"choices": [{"message": {"tool_calls": [{"id": "c", "function": {"name": names[0], "arguments": "{}"}}]}, "finish_reason": "stop"}]});
    let mock = Mock::start([status(200, &[], &called.to_string())]).await;
    assert_eq!(ask(&mock.openai(), &asked).await.unwrap().calls[0].name, "orders.get");
}

#[tokio::test]
async fn anthropic_is_asked_again_without_what_it_refuses() {
    let messages = [Message::user("hello")];
    let off =
        r#""thinking.type.disabled" is not supported. Use "thinking.type.adaptive" and output_config.effort"#;
    for (thinking, said, place, before, after) in [
        (None, "`temperature` is deprecated for this model", "/temperature", json!(0.5), Value::Null),
        (Some(Thinking::Off), off, "/thinking/type", json!("disabled"), Value::Null),
        (
            Some(Thinking::XHigh),
            "This model does not support effort level 'xhigh'",
            "/output_config/effort",
            json!("xhigh"),
            json!("high"),
        ),
        (
            None,
            "cache_control: Extra inputs are not permitted",
            "/messages/0/content/0/cache_control/type",
            Value::Null,
            json!("ephemeral"),
        ),
    ] {
        let mock = Mock::start([complaint(said), hi()]).await;
        let mut asked = request(&messages);
        (asked.options.temperature, asked.options.thinking) = (Some(0.5), thinking);
        ask(&mock.anthropic(), &asked).await.unwrap();
        let sent: Vec<_> =
            mock.seen().iter().map(|seen| seen.body.pointer(place).cloned().unwrap_or_default()).collect();
        assert_eq!(sent, [before, after], "{said}");
        assert_eq!(mock.seen()[0].body["cache_control"], json!({"type": "ephemeral"}));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_is_asked_for_once_and_fails_the_run() {
    let refusal = json!({"type": "message", "content": [{"type": "refusal", "refusal": "I cannot."}]});
    let cases = [
        (
            "anthropic",
            sse(&[
                json!({"type": "message_delta", "delta": {"stop_reason": "refusal"}}),
                json!({"type": "message_stop"}),
            ]),
            "the model refused to answer;",
        ),
        (
            "openai",
            sse(&[json!({"choices": [{"delta": {"content": "Well"}, "finish_reason": "content_filter"}]})]),
            "content filter",
        ),
        ("openai-responses", sse(&[item("done", 0, refusal), completed()]), "saying \"I cannot.\""),
    ];
    for (provider, response, said) in cases {
        let mock = Mock::start([response]).await;
        let project =
            Project::new(&format!("[model]\nprovider = '{provider}'\nname = 'm'\nbase_url = '{}'", mock.url));
        let end = project.run(&["run", "hello", "--json", "--model", "other"]).exits(1).last();
        assert!(end["message"].as_str().unwrap().contains(said), "{end}");
        assert!(serde_json::from_value::<Refusal>(end["refusal"].clone()).is_ok());
        assert!(matches!(&mock.seen()[..], [seen] if seen.body["model"] == "other"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cached_tokens_have_their_own_prices() {
    let usage = json!({"input_tokens": 1000, "cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 10_000, "output_tokens": 100});
    let reply =
        json!({"content": [{"type": "text", "text": "hi"}], "stop_reason": "end_turn", "usage": usage});
    let mock = Mock::start([status(200, &[], &reply.to_string())]).await;
    let project = Project::new(&format!(
        "[model]\nprovider = 'anthropic'\nname = 'm'\nbase_url = '{}'\n[budgets.model]\ncounts = 'cost'\nlimit = 1\n\
         [prices.m]\ninput = 3\noutput = 15\ncached_input = 0.3\ncache_write = 3.75",
        mock.url
    ));
    project.run(&["run", "hello"]).exits(0);
    project.run(&["budgets"]).exits(0).says("0.072");
}

fn project_on(mock: &Mock) -> Project {
    Project::new(&format!("[model]\nprovider = 'openai-responses'\nname = 'm'\nbase_url = '{}'", mock.url))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_is_cut_off_before_any_answer_fails_the_run() {
    let thought = json!({"type": "response.reasoning_summary_text.delta", "delta": "Hm"});
    let cut = json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}});
    let mock = Mock::start([sse(&[thought, cut])]).await;
    project_on(&mock).run(&["run", "hello"]).exits(1).says("cut off before any answer");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_a_content_filter_rejects_is_not_sent_again() {
    let rejection = json!({"error": {"code": "content_filter", "message": "The prompt was filtered"}});
    let answer = json!({"type": "message", "content": [{"type": "output_text", "text": "Fine"}]});
    let mock =
        Mock::start([status(400, &[], &rejection.to_string()), sse(&[item("done", 0, answer), completed()])])
            .await;
    let project = project_on(&mock);
    assert_eq!(
        project.run(&["run", "rude", "--session", "s", "--json"]).exits(1).last()["refusal"],
        "content_filter"
    );
    project.run(&["run", "polite", "--session", "s"]).exits(0);
    assert!(!mock.seen()[1].body.to_string().contains("rude"));
}

#[tokio::test]
async fn a_call_that_llama_cpp_names_only_by_its_call_id_is_whole() {
    let call = |arguments, status| json!({"type": "function_call", "call_id": "fc_1", "name": "pay", "arguments": arguments, "status": status});
    let mock = Mock::start([sse(&[
        json!({"type": "response.output_item.added", "item": call("", "in_progress")}),
        json!({"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": "{}"}),
        json!({"type": "response.output_item.done", "item": call("{}", "completed")}),
        completed(),
    ])])
    .await;
    let reply = ask(&responses(&mock), &request(&[Message::user("Pay")])).await.unwrap();
    assert!(
        !reply.truncated && matches!(&reply.calls[..], [call] if call.arguments == "{}" && !call.incomplete),
        "{reply:?}"
    );
}
