//! Retries and error messages, against loopback mocks.

use seamgate::{Model, OpenAi};
use serde_json::json;

use crate::support::model_provider::{KEY, Mock, broken, greet, hi, sse, status};

const NOW: (&str, &str) = ("retry-after-ms", "0");

async fn failure(model: &dyn Model) -> String {
    greet(model).await.unwrap_err().to_string()
}

#[tokio::test]
async fn passing_failures_are_retried_up_to_the_limit() {
    let responses = || {
        let past = ("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT");
        [
            status(429, &[NOW], ""),
            status(529, &[past], ""),
            status(400, &[NOW, ("x-should-retry", "true")], ""),
            hi(),
        ]
    };
    let mock = Mock::start(responses()).await;
    assert_eq!(greet(&mock.anthropic().retries(3)).await.unwrap().text, "hi");
    let mock = Mock::start(responses()).await;
    assert!(failure(&mock.openai()).await.ends_with("(tried 3 times)"));
    assert_eq!(mock.seen().len(), 3);
}

#[tokio::test]
async fn lasting_failures_and_long_waits_are_not_retried() {
    for (response, expected) in [
        (status(400, &[NOW], "bad"), "400: bad"),
        (status(500, &[("x-should-retry", "false")], ""), "500"),
        (status(429, &[("retry-after", "3600")], ""), "a wait of 3600 s"),
    ] {
        let mock = Mock::start([response, hi()]).await;
        assert!(failure(&mock.openai()).await.contains(expected), "{expected}");
    }
}

#[tokio::test]
async fn a_failed_stream_is_retried_only_until_something_is_shown() {
    let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let text =
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "a"}});
    let mock = Mock::start([sse(std::slice::from_ref(&overloaded)), sse(&[text, overloaded]), hi()]).await;
    assert!(failure(&mock.anthropic().retries(5)).await.contains("Overloaded"));
    assert_eq!(mock.seen().len(), 2);

    let delta = |delta| broken(json!({"choices": [{"delta": delta}]}));
    let mock = Mock::start([delta(json!({"role": "assistant"})), delta(json!({"content": "a"})), hi()]).await;
    let reply = greet(&mock.openai().retries(5)).await.unwrap();
    assert_eq!((&*reply.text, reply.truncated), ("a", true));
}

#[tokio::test]
async fn errors_name_a_remedy_and_never_the_key() {
    let echoed = json!({"error": {"message": format!("bad key {KEY}\u{1b}[2J")}}).to_string();
    for (response, expected) in [
        (status(401, &[], &echoed), "api_key_env"),
        (status(401, &[], &echoed.replace("sk-", r"\u0073k-")), "bad key [key]"),
        (status(200, &[], &echoed), "bad key [key]"),
        (status(403, &[], &format!("{}{KEY}", "x".repeat(392))), "api_key_env"),
        (status(404, &[], r#"{"error": {"message": "The model does not exist"}}"#), "`name`, `m`"),
        (status(404, &[], "Not Found"), "base_url"),
        (status(307, &[("location", "/elsewhere")], ""), "redirects are not followed"),
        (status(200, &[], &format!("<html>{KEY}</html>")), "not a reply"),
    ] {
        let mock = Mock::start([response]).await;
        let message = failure(&mock.openai()).await;
        assert!(message.contains(expected), "{message}");
        assert!(!message.contains("sk-") && !message.contains('\u{1b}'), "{message}");
    }
}

#[tokio::test]
async fn mistakes_in_the_set_up_are_explained() {
    // Bound but not listening, so that the port is ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://user:secret@{}/v1?key=secret", socket.local_addr().unwrap());
    let model = || OpenAi::new("m").base_url(&url).api_key("secret").retries(0);
    let message = failure(&model()).await;
    assert!(message.contains("refused") && message.contains("running"), "{message}");
    assert!(!format!("{message}{:?}", model()).contains("secret"));
    assert!(failure(&model().base_url("localhost:8080")).await.contains("not an HTTP URL"));
    assert!(failure(&model().api_key("a\nb")).await.contains("line break"));
}
