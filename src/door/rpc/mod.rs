//! JSON-RPC on a pair of streams, for a program that drives the agent as one principal.

mod methods;
mod turns;
mod wire;

use std::io::{BufReader, Read, Write};

use futures_util::future::{BoxFuture, join_all, ready};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use methods::Methods;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use wire::{Answer, Code, Request, response};

use crate::contract::limits::OPEN_REQUESTS;
use crate::contract::{Error, Principal, Result, json};
use crate::harness::Harness;
use crate::harness::prompts::PromptTemplates;

pub(crate) struct Door {
    pub harness: Harness,
    pub principal: Principal,
    pub templates: PromptTemplates,
}

impl Door {
    /// Serves until `input` ends and every request is answered. `stop` aborts the runs, and their requests
    /// still get responses.
    pub(crate) async fn serve(
        self,
        input: impl Read + Send + 'static,
        mut output: impl Write + Send + 'static,
        stop: CancellationToken,
    ) -> Result<()> {
        let (read, mut lines) = mpsc::channel(1);
        // Input is read on a dedicated thread, because a read of stdin cannot be cancelled.
        let reader = std::thread::spawn(move || {
            wire::read_lines(BufReader::new(input), |line| read.blocking_send(line).is_ok())
        });
        let (send, mut outgoing) = mpsc::unbounded_channel::<Value>();
        let writer = tokio::task::spawn_blocking(move || {
            while let Some(message) = outgoing.blocking_recv() {
                // Write errors are ignored, because a client that has gone must not stop a governed run
                // halfway.
                let _ = output.write_all(json::line(&message).as_bytes()).and_then(|()| output.flush());
            }
        });

        let mut methods = Methods::new(self, send.clone(), stop.clone());
        let mut open = FuturesUnordered::new();
        let mut reading = true;
        while reading || !open.is_empty() {
            tokio::select! {
                biased;
                Some(answered) = open.next() => drop(Option::map(answered, |response| send.send(response))),
                () = stop.cancelled(), if reading => reading = false,
                line = lines.recv(), if reading => match line {
                    Some(line) => open.push(accept_line(&mut methods, line)),
                    None => reading = false,
                },
            }
        }
        drop((send, methods, open));
        writer.await.map_err(Error::failed)?;
        match (!stop.is_cancelled()).then(|| reader.join()) {
            Some(Ok(Err(error))) => Err(Error::failed(format!("cannot read requests: {error}"))),
            _ => Ok(()),
        }
    }
}

/// A future response, which is `None` for a notification.
type Pending = BoxFuture<'static, Option<Value>>;

fn accept_line(methods: &mut Methods, line: Answer) -> Pending {
    let refuse = |fault| ready(Some(response(&Value::Null, Err(fault)))).boxed();
    match line {
        Err(fault) => refuse(fault),
        Ok(Value::Array(batch)) if !(1..=OPEN_REQUESTS).contains(&batch.len()) => {
            refuse(Code::InvalidRequest.because(format!("a batch has 1 to {OPEN_REQUESTS} requests")))
        }
        Ok(Value::Array(batch)) => {
            let all = join_all(batch.into_iter().map(|message| accept(methods, message)));
            let gather = |answers: Vec<Option<Value>>| {
                let responses: Vec<_> = answers.into_iter().flatten().collect();
                (!responses.is_empty()).then(|| responses.into())
            };
            all.map(gather).boxed()
        }
        Ok(message) => accept(methods, message),
    }
}

fn accept(methods: &mut Methods, message: Value) -> Pending {
    match Request::read(message) {
        Ok(request) => {
            let work = methods.accept(&request).unwrap_or_else(|fault| ready(Err(fault)).boxed());
            work.map(move |answer| request.id.map(|id| response(&id, answer))).boxed()
        }
        Err(refusal) => ready(Some(refusal)).boxed(),
    }
}
