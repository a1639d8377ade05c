//! Collects a command's output as its result, even if the command fails or times out.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::Child;

use super::Outcome;
use super::group::Group;
use crate::contract::limits::SHOWN_BYTES;
use crate::contract::{ToolError, ToolResult};

/// How long to keep reading after the command ends, since a process that left the group may hold the pipe
/// open.
const LINGER: Duration = Duration::from_secs(1);
const HEAD_BYTES: usize = SHOWN_BYTES / 4;

/// Waits up to `limit` for a command. However it ends, the result is its output so far and how it ended.
pub(super) async fn transcribe(mut child: Child, group: &Group, limit: Duration) -> Outcome {
    let mut pipe = child.stdout.take().ok_or_else(|| ToolError::unknown("its output cannot be read"))?;
    let mut output = Output::default();
    let ended = {
        let reading = async {
            let mut buffer = vec![0; 16384];
            while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
                output.add(buffer.get(..count).unwrap_or_default());
            }
        };
        let mut reading = std::pin::pin!(futures_util::future::maybe_done(reading));
        let mut waiting = std::pin::pin!(tokio::time::timeout(limit, child.wait()));
        let ended = tokio::select! { ended = &mut waiting => ended, () = &mut reading => waiting.await };
        group.kill();
        let _ = tokio::time::timeout(LINGER, reading).await;
        ended
    };
    let text = output.text();
    let ending = match ended.ok().transpose()?.map(|status| (status, status.code())) {
        Some((_, Some(0))) if text.is_empty() => return Ok(ToolResult::new("[No output. Exit code 0.]")),
        Some((_, Some(0))) => return Ok(ToolResult::new(text)),
        Some((_, Some(code))) => format!("Exit code {code}"),
        Some((status, None)) => format!("Killed by {status}"),
        None => format!("Stopped after {}, with its work unfinished", humantime::format_duration(limit)),
    };
    Ok(ToolResult::error(format!("{text}\n[{ending}.]").trim_start_matches('\n')))
}

/// Keeps the start and the end of a command's output. The end is where a test runner puts its summary.
#[derive(Default)]
struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: usize,
}

impl Output {
    fn add(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(HEAD_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.cut += self.tail.drain(..self.tail.len().saturating_sub(SHOWN_BYTES - HEAD_BYTES)).len();
    }

    fn text(mut self) -> String {
        if self.cut > 0 {
            self.head
                .extend(format!("\n[{} bytes cut here. Filter the output to see them.]\n", self.cut).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).trim_end().into()
    }
}
