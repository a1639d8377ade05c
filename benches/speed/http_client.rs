//! A running `seamgate serve`, and a client that is lean because it shares the server's cores.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::process::{self, Dialogue};
use crate::workload::{self, Project, text};

const TIMEOUT: Duration = Duration::from_secs(60);

/// It is killed when this is dropped.
pub(crate) struct Server {
    process: Dialogue,
    address: SocketAddr,
}

/// One connection. A client library would open another if it was closed, and so hide that.
pub(crate) struct Connection {
    stream: BufReader<TcpStream>,
    headers: String,
    line: String,
    body: Vec<u8>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct CallAnswer {
    pub status: String,
    pub message: String,
    call: Option<String>,
    attempt: Option<u64>,
}

impl Project {
    pub(crate) fn token(&self, name: &str) -> Result<String> {
        let (_, stdout) = process::measure(&mut self.command(&["tokens", "create", name, "--json"]))?;
        Ok(text(&serde_json::from_str::<Value>(&stdout)?["token"])?.to_owned())
    }

    pub(crate) fn serve(&self) -> Result<Server> {
        let log = File::create(self.config.with_file_name("serve.log"))?;
        let mut command = self.command(&["serve", "--listen", "127.0.0.1:0", "--json"]);
        let mut process = Dialogue::start(command.stderr(log))?;
        let address = text(&process.hear()?["url"])?.trim_start_matches("http://").parse()?;
        Ok(Server { process, address })
    }
}

impl Server {
    pub(crate) fn id(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn connect(&self, token: &str) -> Result<Connection> {
        let stream = TcpStream::connect_timeout(&self.address, TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_nodelay(true)?;
        let headers = format!("Host: {}\r\nAuthorization: Bearer {token}", self.address);
        Ok(Connection { stream: BufReader::new(stream), headers, line: String::new(), body: Vec::new() })
    }
}

impl Connection {
    fn post(&mut self, path: &str, body: &str) -> Result<CallAnswer> {
        let answer = self.send("POST", path, body)?;
        serde_json::from_slice(answer).with_context(|| String::from_utf8_lossy(answer).into_owned())
    }

    pub(crate) fn get(&mut self, path: &str) -> Result<&[u8]> {
        self.send("GET", path, "")
    }

    fn send(&mut self, method: &str, path: &str, body: &str) -> Result<&[u8]> {
        let request = format!(
            "{method} {path} HTTP/1.1\r\n{}\r\nContent-Length: {}\r\n\r\n{body}",
            self.headers,
            body.len()
        );
        self.stream.get_mut().write_all(request.as_bytes())?;
        let mut length = None;
        loop {
            self.line.clear();
            let read = self.stream.read_line(&mut self.line).context("no answer came")?;
            ensure!(read > 0, "the connection was closed");
            match self.line.trim_end() {
                "" => break,
                header => length = length.or(header.strip_prefix("content-length: ").map(str::parse)),
            }
        }
        self.body.resize(length.context("the answer has no length")??, 0);
        self.stream.read_exact(&mut self.body)?;
        Ok(&self.body)
    }

    /// `args` is JSON text.
    pub(crate) fn admit(&mut self, tool: &str, args: &str, session: &str) -> Result<CallAnswer> {
        self.post("/v1/calls", &format!(r#"{{"tool":"{tool}","args":{args},"session":"{session}"}}"#))
    }

    /// Admits and settles a call that must succeed. `result` needs no escapes.
    pub(crate) fn call(&mut self, tool: &str, args: &str, session: &str, result: &str) -> Result<()> {
        let admitted = self.admit(tool, args, session)?;
        ensure!(admitted.status == "permitted", "the call got {admitted:?}");
        let path = format!("/v1/calls/{}/settle", admitted.call.context("the call has no id")?);
        let attempt = admitted.attempt.map(|number| format!(r#","attempt":{number}"#)).unwrap_or_default();
        let settled = self.post(&path, &format!(r#"{{"outcome":"done","result":"{result}"{attempt}}}"#))?;
        ensure!(settled.status == "done", "the result got {settled:?}");
        Ok(())
    }

    /// Makes the workload's allowed call, with arguments that no other `number` has.
    pub(crate) fn allowed_call(&mut self, session: &str, number: u64) -> Result<()> {
        self.call("read_file", &workload::fresh_arguments(number).to_string(), session, &workload::result())
    }
}
