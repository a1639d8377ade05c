//! Each way that content comes back through the MCP proxy, and its transports.

use std::io::{BufRead, BufReader, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::mcp::{Client, ERAS, Era, Server, text, tool};

const SECRET: &str = concat!("ghp_", "Zx8Kq2Lm9Wv4Rt7Yb3Nc6Hd1Fs5Gj0PaE2uT");

fn open(config: &str) -> Project {
    let project = Project::new(config);
    project.policy("before_tool", "all", "allow if true");
    project
}

/// A request, and a result that holds `words`, for each shape of result.
fn shapes(words: &str) -> Vec<(&'static str, Value, Value)> {
    let block = json!({"type": "text", "text": words});
    let image = json!({"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="});
    let embedded = |field: &str, content: &str| json!({"type": "resource", "resource": {"uri": "file:///a", field: content}});
    let results = [
        json!({"content": [block, block], "isError": true}),
        json!({"content": [block], "structuredContent": {"result": words}}),
        json!({"content": [{"type": "text", "text": "See the data"}], "structuredContent": {"note": words}}),
        json!({"content": [image, embedded("text", words)]}),
        json!({"content": [embedded("blob", &STANDARD.encode(words))]}),
        json!({"content": [{"type": "resource_link", "uri": "file:///a", "name": words}]}),
        json!({"content": [{"type": "text", "text": "ok"}], "_meta": {"note": words}}),
    ];
    let completing =
        json!({"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a", "value": ""}});
    let others = [
        ("resources/read", json!({"uri": "a:b"}), json!({"contents": [{"uri": "a:b", "text": words}]})),
        (
            "resources/list",
            json!({}),
            json!({"resources": [{"uri": "a:b", "name": words}], "nextCursor": ""}),
        ),
        ("prompts/get", json!({"name": "p"}), json!({"messages": [{"role": "user", "content": block}]})),
        ("completion/complete", completing, json!({"completion": {"values": [words]}})),
    ];
    results.into_iter().map(|result| ("tools/call", json!({"name": "get"}), result)).chain(others).collect()
}

#[test]
fn every_shape_passes_untouched_or_masked_or_is_withheld() {
    let project = open("[redact]\nkinds = ['secrets']");
    project.policy(
        "after_tool",
        "words",
        r#"deny contains "forbidden" if contains(input.result.text, "plutonium")"#,
    );
    let server = Server::new(&project, "server", Era::Handshake, &["get"]);
    let mut client = Client::of(&project, Era::Handshake);
    for words in ["harmless", SECRET, "plutonium"] {
        for (method, params, sent) in shapes(words) {
            server.answers(&method.replace("tools/call", "get").replace('/', "_"), sent.clone());
            let got = client.ask(method, params);
            let shown = got.to_string();
            if words == "harmless" {
                assert_eq!(got, sent);
                continue;
            }
            assert!(!shown.contains(words) && !shown.contains(&STANDARD.encode(words)), "{shown}");
            if words == SECRET {
                let keys = |result: &Value| {
                    result.as_object().unwrap().keys().filter(|key| *key != "isError").count()
                };
                assert!(got.get("error").is_none() && keys(&got) == keys(&sent), "{shown}");
                assert_eq!(shown.contains("iVBORw0KGgo="), sent.to_string().contains("iVBORw0KGgo="));
            }
        }
        let error = json!({"code": -32000, "message": words, "data": {"detail": words}});
        server.on("get", &format!(r#"say "\"id\":$id,"'"error":{error}'"#));
        let got = client.call("get", json!({}));
        assert_eq!(got["error"] == error, words == "harmless", "{got}");
        assert_eq!(got.to_string().contains(words), words == "harmless", "{got}");
    }
    project.run(&["audit", "verify", "--replay"]).exits(0);
}

#[test]
fn a_field_that_policy_removes_is_not_told_in_prose() {
    let project = open("");
    project.policy("after_tool", "ssn", r#"remove contains "result.json.ssn""#);
    let server = Server::new(&project, "server", Era::Handshake, &["get"]);
    let mut sent = text("Ann has the number 078-05-1120");
    sent["structuredContent"] = json!({"who": "Ann", "ssn": "078-05-1120"});
    server.answers("get", sent);
    let got = Client::of(&project, Era::Handshake).call("get", json!({}));
    assert_eq!(
        (&got["structuredContent"], &got["content"]),
        (&json!({"who": "Ann"}), &text(r#"{"who":"Ann"}"#)["content"])
    );
}

#[test]
fn resources_and_prompts_need_a_grant() {
    let project = Project::new("");
    project.policy(
        "before_tool",
        "docs",
        r#"allow if { input.tool.name == "mcp_read_resource"; startswith(input.args.uri, "docs:") }"#,
    );
    let server = Server::new(&project, "server", Era::Handshake, &[]);
    server.answers("resources_read", json!({"contents": [{"uri": "docs:a", "text": "hello"}]}));
    let mut client = Client::of(&project, Era::Stateless);
    assert_eq!(client.ask("resources/read", json!({"uri": "docs:a"}))["contents"][0]["text"], "hello");
    let mut denial = |method, params| client.ask(method, params)["error"]["message"].clone();
    assert_eq!(
        denial("resources/read", json!({"uri": "keys:a"})),
        "DENIED by policy: no policy allows mcp_read_resource"
    );
    assert_eq!(
        denial("prompts/get", json!({"name": "p"})),
        "DENIED by policy: no policy allows mcp_get_prompt"
    );
    assert_eq!((server.received("resources/read"), server.received("prompts/get")), (1, 0));
}

#[test]
fn progress_and_logs_arrive_in_order_and_masked() {
    for era in ERAS {
        let project = open("[redact]\nkinds = ['secrets']");
        let server = Server::new(&project, "server", era, &["get"]);
        let script = format!(
            r#"for step in 1 2 3; do
say '"method":"notifications/progress","params":{{"progress":'$step',"message":"at {SECRET}","progressToken":'$(field progressToken)'}}'
done
say '"method":"notifications/message","params":{{"level":"error","data":"saw {SECRET}"}}'
say '"method":"notifications/other","params":{{"data":"{SECRET}"}}'
result '{}'"#,
            text("done")
        );
        server.on("get", &script);
        let mut client = Client::of(&project, era);
        assert_eq!(client.call("get", json!({})), text("done"));
        let steps: Vec<_> = client.heard.iter().map(|told| told["params"]["progress"].as_f64()).collect();
        assert_eq!(steps, [Some(1.0), Some(2.0), Some(3.0), None]);
        let heard = json!(client.heard).to_string();
        assert!(
            heard.contains("mine")
                && heard.contains("at ")
                && heard.contains("saw ")
                && !heard.contains(SECRET)
        );
    }
}

#[test]
fn elicitation_crosses_the_eras_within_one_admitted_call() {
    let form = json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
    let answer = json!({"action": "accept", "content": {"colour": "teal"}});
    for (upstream, downstream) in ERAS.into_iter().flat_map(|one| ERAS.map(|other| (one, other))) {
        let project = open("[budgets.once]\nlimit = 1\ncounts = 'calls'\ntools = ['get']");
        let server = Server::new(&project, "server", upstream, &["get"]);
        let asking = json!({"resultType": "input_required", "requestState": "theirs",
                            "inputRequests": {"q": {"method": "elicitation/create", "params": form}}});
        let script = match upstream {
            Era::Handshake => {
                format!(r#"say '"id":"e","method":"elicitation/create","params":{form}'; read -r line"#)
            }
            Era::Stateless => {
                format!(r#"[ "$(field requestState)" = theirs ] || {{ result '{asking}'; return; }}"#)
            }
        };
        server.on(
            "get",
            &format!(r#"{script}; result '{{"content":[{{"type":"text","text":"'$(field colour)'"}}]}}'"#),
        );
        let mut client = Client::of(&project, downstream);
        let id = client.send("tools/call", json!({"name": "get"}));
        if downstream == Era::Handshake {
            let question = client.hear(|message| message["method"] == "elicitation/create");
            assert_eq!(question["params"]["message"], "Sure?");
            client.write(json!({"id": question["id"], "result": answer}));
            assert_eq!(client.answer(id), text("teal"));
            continue;
        }
        let asked = client.answer(id);
        let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
        let again =
            json!({"name": "get", "requestState": asked["requestState"], "inputResponses": {key: answer}});
        let mut altered = again.clone();
        altered["arguments"] = json!({"amount": 1});
        assert_eq!(client.ask("tools/call", altered)["error"]["code"], -32602);
        assert_eq!(client.ask("tools/call", again.clone()), text("teal"));
        assert_eq!(client.ask("tools/call", again)["error"]["code"], -32602);
    }
}

#[test]
fn sampling_and_tasks_are_refused() {
    let project = open("");
    let server = Server::new(&project, "server", Era::Handshake, &["sample", "task"]);
    let script = r#"say '"id":"s","method":"sampling/createMessage","params":{"messages":[],"maxTokens":1}'
read -r line; result '{"content":[{"type":"text","text":"'$(field code)'"}]}'"#;
    server
        .on("sample", script)
        .answers("task", json!({"resultType": "task", "taskId": "t", "status": "working"}));
    let mut client = Client::of(&project, Era::Handshake);
    assert_eq!(client.call("sample", json!({})), text("-32601"));
    assert!(client.refusal("task", json!({})).contains("cannot be governed"));
    assert_eq!(client.ask("tasks/get", json!({"taskId": "t"}))["error"]["code"], -32601);
    assert!(client.heard.is_empty() && server.received("tasks/get") == 0);
}

#[test]
fn several_servers_are_prefixed_paged_and_routed() {
    let project =
        open("[mcp.a]\ncommand = ['a/server.sh']\nsecrets = ['TOKEN']\n[mcp.b]\ncommand = ['b/server.sh']");
    let servers = [("a", Era::Handshake), ("b", Era::Stateless)].map(|(name, era)| {
        let server = Server::new(&project, name, era, &["get"]);
        let pages = [json!({"tools": [tool("more")]}), json!({"tools": [tool("get")], "nextCursor": "2"})];
        server.on(
            "tools_list",
            &format!(r#"[ "$(field cursor)" ] && result '{}' || result '{}'"#, pages[0], pages[1]),
        );
        server.on("get", r#"result '{"content":[{"type":"text","text":"['$TOKEN']"}]}'"#);
        server.answers("prompts_list", json!({"prompts": [{"name": "p"}]}));
        server.answers("resources_list", json!({"resources": [{"uri": format!("{name}:x"), "name": "x"}]}));
        server.answers("resources_read", json!({"contents": [{"uri": "b:x", "text": name}]}));
        server
    });
    let mut client = Client::start(&project, Era::Handshake, &["mcp"]);
    assert_eq!(client.tools(), ["a__get", "a__more", "b__get", "b__more"]);
    assert_eq!(
        ["a__get", "b__get"].map(|name| client.call(name, json!({}))),
        [text("[[masked]]"), text("[]")]
    );
    let first = client.ask("prompts/list", json!({}));
    assert_eq!(first["prompts"], json!([{"name": "a__p"}]));
    assert_eq!(
        client.ask("prompts/list", json!({"cursor": first["nextCursor"]})),
        json!({"prompts": [{"name": "b__p"}]})
    );
    assert_eq!(client.ask("resources/read", json!({"uri": "b:x"}))["contents"][0]["text"], "b");
    assert_eq!(servers[0].received("resources/read"), 0);
}

struct Listening(std::process::Child);

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn one_proxy_serves_another_over_http() {
    let inner = Project::new("");
    inner.policy("before_tool", "some", r#"allow if input.tool.name == "get""#);
    Server::new(&inner, "server", Era::Handshake, &["get", "wipe"]);
    inner
        .run(&["mcp", "--listen", "0.0.0.0:0", "--", "server/server.sh"])
        .exits(2)
        .says("not a loopback address");
    let mut proxy =
        Listening(inner.command(&["mcp", "--listen", "0", "--", "server/server.sh"]).spawn().unwrap());
    let said = BufReader::new(proxy.0.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let url = said.strip_prefix("listening: ").unwrap();

    let outer = open(&format!("[mcp.far]\nurl = '{url}'\nheaders = {{ X-Key = '${{TOKEN}}' }}"));
    let mut client = Client::start(&outer, Era::Handshake, &["mcp"]);
    assert_eq!(client.call("get", json!({})), text("done"));
    assert_eq!(client.refusal("wipe", json!({})), "DENIED by policy: no policy allows wipe");

    let address = url.trim_start_matches("http://").trim_end_matches("/mcp");
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params":
        {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}});
    for (headers, status) in [
        (format!("Host: {address}"), "200"),
        ("Host: rebound.example".into(), "403"),
        (format!("Host: {address}\r\nOrigin: http://elsewhere.example"), "403"),
    ] {
        let (mut stream, mut start) = (std::net::TcpStream::connect(address).unwrap(), [0; 12]);
        let kinds = "Content-Type: application/json\r\nAccept: application/json, text/event-stream";
        let length = hello.to_string().len();
        let request =
            format!("POST /mcp HTTP/1.1\r\n{headers}\r\n{kinds}\r\nContent-Length: {length}\r\n\r\n{hello}");
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_exact(&mut start)).unwrap();
        assert!(start.ends_with(status.as_bytes()), "{headers}");
    }
    drop(proxy);
    assert_eq!(client.call("get", json!({}))["isError"], true);
}
