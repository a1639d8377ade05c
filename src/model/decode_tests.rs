//! Synthetic streams, each decoded whole, byte by byte, and split at every offset.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::decode::{Assembler, Decoder};
use super::endpoint::Api;
use super::fault::Fault;
use super::{Anthropic, Delta, OpenAi};
use crate::contract::limits::{CALLS_PER_REPLY, STREAM_BYTES};
use crate::contract::{Reply, Usage};

type Chat = <OpenAi as Api>::Assembler;
type Messages = <Anthropic as Api>::Assembler;

fn decode_pieces<'a, A: Assembler>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Reply, Fault> {
    let shown = Mutex::new((String::new(), String::new()));
    let sink = |delta: Delta<'_>| match delta {
        Delta::Text(text) => shown.lock().unwrap().0.push_str(text),
        Delta::Thinking(text) => shown.lock().unwrap().1.push_str(text),
    };
    let mut decoder = Decoder::<A>::default();
    pieces.into_iter().try_for_each(|piece| decoder.feed(piece, &sink))?;
    let reply = decoder.finish(&sink)?;
    assert_eq!(*shown.lock().unwrap(), (reply.text.clone(), reply.thinking.clone()));
    Ok(reply)
}

fn decode<A: Assembler>(stream: &str) -> Result<Reply, Fault> {
    let bytes = stream.as_bytes();
    let whole = decode_pieces::<A>([bytes]);
    assert_eq!(decode_pieces::<A>(bytes.chunks(1)), whole);
    for offset in 0..bytes.len() {
        assert_eq!(decode_pieces::<A>([&bytes[..offset], &bytes[offset..]]), whole, "split at {offset}");
    }
    whole
}

fn events(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish(reason: &str) -> String {
    events([json!({"choices": [{"delta": {}, "finish_reason": reason}]})])
}

/// Index, id, name and arguments.
type Fragment<'a> = (Option<u64>, &'a str, &'a str, &'a str);

fn fragments(fragments: &[Fragment<'_>]) -> String {
    events(fragments.iter().map(|(index, id, name, arguments)| {
        delta(json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}))
    }))
}

/// The calls that may run.
fn runnable(reply: &Reply) -> Vec<String> {
    let complete = reply.calls.iter().filter(|call| !call.incomplete);
    complete.map(|call| format!("{} {}{}", call.id, call.name, call.arguments)).collect()
}

#[test]
fn fragments_find_their_calls() {
    let (zero, one) = (Some(0), Some(1));
    let (a, b, head) = (r#"{"x":1}"#, r#"{"x":2}"#, r#"{"x":"#);
    let (first, second) = (r#"a f{"x":1}"#, r#"b f{"x":2}"#);
    let made = [r#"call_0 f{"x":1}"#, r#"call_1 f{"x":2}"#];
    let cases: &[(&str, &[Fragment<'_>], &[&str])] = &[
        (
            "interleaved",
            &[(zero, "a", "f", head), (one, "b", "f", b), (zero, "", "", "1}")],
            &[first, second],
        ),
        ("no index", &[(None, "a", "f", head), (None, "", "", "1}"), (None, "b", "f", b)], &[first, second]),
        ("always 0", &[(zero, "a", "f", a), (zero, "b", "f", head), (zero, "", "", "2}")], &[first, second]),
        ("by id", &[(None, "a", "f", head), (None, "b", "f", b), (None, "a", "", "1}")], &[first, second]),
        ("repeated id and name", &[(zero, "a", "f", head), (zero, "a", "f", "1}")], &[first]),
        ("an id per fragment", &[(zero, "a", "f", head), (zero, "z", "", "1}")], &[first]),
        ("repeated whole", &[(zero, "a", "f", a), (zero, "a", "f", a)], &[first]),
        ("late name", &[(zero, "a", "", head), (zero, "", "f", "1}")], &[first]),
        ("split name", &[(zero, "a", "ge", ""), (zero, "", "t", "")], &["a get{}"]),
        ("no index or id", &[(None, "", "f", a), (None, "", "f", b)], &made),
        ("duplicate ids", &[(zero, "a", "f", a), (one, "a", "f", b)], &[first, made[1]]),
        ("a placeholder first", &[(zero, "a", "f", "{}"), (zero, "a", "f", a)], &[]),
        ("stray arguments", &[(zero, "a", "f", ""), (one, "", "", a)], &[]),
        ("cumulative", &[(zero, "a", "f", head), (zero, "a", "f", a)], &[]),
        ("one of two is invalid", &[(zero, "a", "f", a), (one, "b", "f", head)], &[first]),
    ];
    for (case, pieces, expected) in cases {
        let reply = decode::<Chat>(&(fragments(pieces) + &finish("stop"))).unwrap();
        assert_eq!(runnable(&reply), *expected, "{case}");
        assert_eq!(reply.truncated, reply.calls.len() > expected.len(), "{case}");
    }
}

#[test]
fn only_a_natural_end_lets_calls_run() {
    let call = fragments(&[(Some(0), "a", "f", r#"{"x":1}"#)]);
    for end in [finish("length"), finish("content_filter"), finish("unheard_of"), String::new()] {
        let reply = decode::<Chat>(&format!("{call}{end}")).unwrap();
        assert!(reply.truncated && reply.calls[0].incomplete, "{end}");
    }
    assert_eq!(runnable(&decode::<Chat>(&format!("{call}data: [DONE]")).unwrap()).len(), 1);
    let bare = fragments(&[(Some(0), "a", "f", "")]);
    assert!(decode::<Chat>(&format!("{bare}data: [DONE]")).unwrap().calls[0].incomplete);
    assert!(decode::<Chat>(&(finish("stop") + &bare)).unwrap().calls[0].incomplete);
}

#[test]
fn framing_may_stray() {
    let stream = events([
        delta(json!({"reasoning": "hm", "reasoning_content": "hm"})),
        delta(json!({"content": "né", "tool_calls": null})),
        delta(
            json!({"content": [{"type": "text", "text": "🙂"}, {"type": "thinking", "thinking": [{"text": "!"}]}]}),
        ),
    ]) + &finish("stop")
        + &events([
            json!({"choices": [], "error": null, "usage": {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 12}}),
        ]);
    for variant in [
        format!("\u{feff}: hello\n\nevent: ping\ndata: alive\n\n{stream}data: [DONE]\n\ndata: junk\n\n"),
        stream.replace(":[{\"delta", ":\ndata: [{\"delta").replace('\n', "\r\n"),
        stream.replace('\n', "\r"),
        stream.replace("\n\n", "\n").replace("data: ", "data:").trim_end().to_owned(),
    ] {
        let reply = decode::<Chat>(&variant).unwrap();
        assert_eq!((&*reply.text, &*reply.thinking, reply.truncated), ("né🙂", "hm!", false));
        assert_eq!(reply.usage, Usage::new(7, 5));
    }
}

#[test]
fn plain_bodies_keep_arguments_as_written() {
    let chat = r#"{"choices": [{"message": {"tool_calls": [
        {"id": "a", "function": {"name": "f", "arguments": {"x":1, "x":2}}},
        {"id": "a", "function": {"name": "f", "arguments": null}}]}, "finish_reason": "stop"}]}"#;
    let messages = r#"{"content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"x":1, "x":2}},
        {"type": "tool_use", "name": "f"}], "stop_reason": "tool_use"}"#;
    for reply in [decode::<Chat>(chat), decode::<Messages>(messages)] {
        assert_eq!(runnable(&reply.unwrap()), [r#"a f{"x":1, "x":2}"#, "call_1 f{}"]);
    }
    assert!(matches!(decode::<Chat>(messages), Err(Fault::Unreadable(_))));
    assert!(matches!(decode::<Messages>(chat), Err(Fault::Unreadable(_))));
}

#[test]
fn errors_inside_a_success_are_errors() {
    for (stream, transient) in [
        (r#"{"error": {"message": "no"}}"#, false),
        (r#"data: {"error": {"message": "no", "code": 503}}"#, true),
        (r#"data: {"choices": [{"error": {"message": "no"}}]}"#, false),
        (r#"error: {"message": "no"}"#, false),
        ("event: error\ndata: no\n\n", false),
        ("data: {}\n\n{\"error\": \"no\"}", false),
    ] {
        assert_eq!(
            decode::<Chat>(stream),
            Err(Fault::Reported { message: "no".into(), transient }),
            "{stream}"
        );
    }
    assert_eq!(decode::<Chat>(""), Err(Fault::Empty));
}

#[test]
fn an_unreadable_event_is_never_skipped() {
    let middle = fragments(&[(Some(0), "", "", "HALF")]).replace("HALF", r"\ud83d");
    let stream =
        fragments(&[(Some(0), "a", "f", "{\"x\":\"")]) + &middle + &fragments(&[(Some(0), "", "", "\"}")]);
    assert!(matches!(decode::<Chat>(&(stream + &finish("stop"))), Err(Fault::Unreadable(_))));
}

#[test]
fn pieces_of_signed_reasoning_are_joined() {
    let detail = |detail| delta(json!({"content": "a", "reasoning_details": [detail]}));
    let stream = events([
        detail(json!({"type": "reasoning.text", "index": 0, "text": "x"})),
        detail(json!({"type": "reasoning.text", "index": 0, "text": "y", "signature": "s"})),
        detail(json!({"type": "reasoning.encrypted", "data": "d"})),
    ]);
    assert_eq!(
        decode::<Chat>(&stream).unwrap().opaque["openai"]["reasoning_details"],
        json!([{"type": "reasoning.text", "index": 0, "text": "xy", "signature": "s"}, {"type": "reasoning.encrypted", "data": "d"}])
    );
}

fn message_events(stop_reason: &str) -> String {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let more = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    events([
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 1}}}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        more(0, json!({"thinking": "hm"})),
        more(0, json!({"signature": "s"})),
        json!({"type": "something_new"}),
        start(1, json!({"type": "text", "text": "é"})),
        start(2, json!({"type": "tool_use", "id": "a", "name": "f", "input": {}})),
        more(2, json!({"partial_json": "{\"x\":"})),
        more(2, json!({"partial_json": "1}"})),
        json!({"type": "content_block_stop", "index": 2}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 9}}),
        json!({"type": "message_stop"}),
    ])
}

#[test]
fn message_events_are_assembled() {
    let reply = decode::<Messages>(&message_events("tool_use")).unwrap();
    assert_eq!((&*reply.text, &*reply.thinking, reply.usage), ("é", "hm", Usage::new(7, 9).cached(4, 0)));
    assert_eq!(runnable(&reply), [r#"a f{"x":1}"#]);
    for reason in ["max_tokens", "refusal", "model_context_window_exceeded"] {
        let reply = decode_pieces::<Messages>([message_events(reason).as_bytes()]).unwrap();
        assert!(reply.truncated && reply.calls[0].incomplete);
    }
}

#[test]
fn a_stream_cut_anywhere_before_its_stop_reason_runs_nothing() {
    fn check<A: Assembler>(stream: &str, reason: &str) {
        for end in 0..stream.rfind(reason).unwrap() {
            if let Ok(reply) = decode_pieces::<A>([&stream.as_bytes()[..end]]) {
                assert!(reply.truncated && runnable(&reply).is_empty(), "cut at {end}");
                assert!(!reply.opaque.to_string().contains(r#""signature":"""#), "cut at {end}");
            }
        }
        assert_eq!(runnable(&decode_pieces::<A>([stream.as_bytes()]).unwrap()).len(), 1);
    }
    check::<Messages>(&message_events("tool_use"), "tool_use");
    check::<Chat>(
        &(fragments(&[(Some(0), "a", "f", ""), (Some(0), "", "", "{\"é\":1}")]) + &finish("stop")),
        "stop",
    );
}

#[test]
fn limits_hold() {
    for (count, fault) in [(CALLS_PER_REPLY, None), (CALLS_PER_REPLY + 1, Some(Fault::TooManyCalls))] {
        let chat =
            fragments(&(0..count as u64).map(|index| (Some(index), "", "f", "{}")).collect::<Vec<_>>());
        let messages = json!({"content": vec![json!({"type": "tool_use", "name": "f"}); count]}).to_string();
        assert_eq!(decode_pieces::<Chat>([chat.as_bytes()]).err(), fault);
        assert_eq!(decode_pieces::<Messages>([messages.as_bytes()]).err(), fault);
    }
    assert_eq!(decode_pieces::<Chat>([b":", &vec![0; STREAM_BYTES][..]]), Err(Fault::TooLong));
}
