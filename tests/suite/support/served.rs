//! A real `seamgate serve`, and a client that speaks plain HTTP to it. Every answer is checked against
//! the server's own OpenAPI document, and so is every body that it accepts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::shop::{text, wait_until};

pub(crate) struct Served {
    child: Child,
    /// The line that it printed.
    pub hello: Value,
    pub document: Value,
    stderr: tempfile::NamedTempFile,
}

#[derive(Clone, Copy)]
pub(crate) struct Client<'a> {
    served: &'a Served,
    token: &'a str,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub status: u16,
    pub body: Value,
}

impl Project {
    pub(crate) fn serve(&self) -> Served {
        self.serve_with(&["--listen", "127.0.0.1:0", "--json"])
    }

    pub(crate) fn serve_with(&self, words: &[&str]) -> Served {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        let mut command = self.command(&[&["serve"], words].concat());
        let mut child = command.stderr(stderr.reopen().unwrap()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let hello = line.parse().unwrap_or_default();
        let mut served = Served { child, hello, document: Value::Null, stderr };
        assert!(served.hello.is_object(), "it did not start: {}", served.said());
        served.document = served.with("").get("/openapi.json").ok();
        served
    }

    /// `words` are those after `tokens create`, with spaces between.
    pub(crate) fn token(&self, words: &str) -> String {
        let words: Vec<_> = ["tokens", "create"].into_iter().chain(words.split(' ')).collect();
        self.run(&words).exits(0).stdout.trim().into()
    }
}

impl Served {
    pub(crate) fn with<'a>(&'a self, token: &'a str) -> Client<'a> {
        Client { served: self, token }
    }

    pub(crate) fn connect(&self) -> std::io::Result<TcpStream> {
        let stream = TcpStream::connect(text(&self.hello["url"]).trim_start_matches("http://"))?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(stream)
    }

    /// What it has told the operator.
    pub(crate) fn said(&self) -> String {
        std::fs::read_to_string(self.stderr.path()).unwrap()
    }

    /// Its log is written a moment after the fact.
    pub(crate) fn will_say(&self, words: &str) {
        wait_until(|| self.said().contains(words));
    }

    pub(crate) fn terminate(&self) {
        let pid = rustix::process::Pid::from_child(&self.child);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    }

    /// Closes its stdin, and gives its exit code.
    pub(crate) fn wait(&mut self) -> Option<i32> {
        self.child.stdin.take();
        let child = std::cell::RefCell::new(&mut self.child);
        wait_until(|| child.borrow_mut().try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }

    fn check(&self, method: &str, path: &str, sent: &str, answer: &Answer) {
        let Some(paths) = self.document["paths"].as_object() else { return };
        let parts: Vec<_> = path.split('?').next().unwrap().split('/').collect();
        let fits = |route: &str| {
            route.split('/').count() == parts.len()
                && route.split('/').zip(&parts).all(|(own, part)| own.starts_with('{') || own == *part)
        };
        let conforms = |described: &Value, value: &Value| {
            let schema = &described["content"]["application/json"]["schema"];
            jsonschema::validate(schema, value).unwrap_or_else(|error| panic!("{method} {path}: {error}"));
        };
        if answer.status != 200 {
            return conforms(&self.document["components"]["responses"]["Failure"], &answer.body);
        }
        let operation = &paths.iter().find(|(route, _)| fits(route)).unwrap().1[method.to_lowercase()];
        if path != "/metrics" {
            conforms(&operation["responses"]["200"], &answer.body);
        }
        sent.parse().into_iter().for_each(|sent| conforms(&operation["requestBody"], &sent));
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Client<'_> {
    pub(crate) fn get(self, path: &str) -> Answer {
        self.send("GET", path, "")
    }

    pub(crate) fn post(self, path: &str, body: Value) -> Answer {
        self.send("POST", path, &body.to_string())
    }

    #[track_caller]
    pub(crate) fn call(self, tool: &str, args: &Value) -> Value {
        self.post("/v1/calls", json!({"tool": tool, "args": args})).ok()
    }

    /// Makes a call that must be permitted, and settles it as done.
    #[track_caller]
    pub(crate) fn complete(self, tool: &str, args: &Value) {
        assert_eq!(self.settle(&self.call(tool, args), "done", "ok").ok()["status"], "done");
    }

    pub(crate) fn settle(self, permitted: &Value, outcome: &str, result: impl Into<Value>) -> Answer {
        let path = format!("/v1/calls/{}/settle", text(&permitted["call"]));
        self.post(&path, json!({"outcome": outcome, "result": result.into()}))
    }

    pub(crate) fn send(self, method: &str, path: &str, body: &str) -> Answer {
        let answer = Answer::read(self.start(method, path, &format!("Content-Length: {}", body.len()), body));
        self.served.check(method, path, body, &answer);
        answer
    }

    /// Sends a request with one more `header`, and leaves the answer unread.
    pub(crate) fn start(self, method: &str, path: &str, header: &str, body: &str) -> TcpStream {
        let token = match self.token {
            "" => String::new(),
            token => format!("Authorization: Bearer {token}\r\n"),
        };
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{token}{header}\r\n\r\n{body}"
        );
        let mut stream = self.served.connect().unwrap();
        // It may refuse a request before it has read all of it.
        let _ = stream.write_all(request.as_bytes());
        stream
    }
}

impl Answer {
    pub(crate) fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        let _ = stream.read_to_end(&mut bytes);
        let whole = String::from_utf8(bytes).unwrap();
        let (head, body) = whole.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no answer: {whole:?}"));
        Self { status: head[9..12].parse().unwrap(), body: body.parse().unwrap_or_default() }
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub(crate) fn fails(self, status: u16, words: &str) {
        let message = self.body["error"]["message"].as_str().unwrap_or_default();
        assert!(self.status == status && message.contains(words), "{self:?}");
    }
}
