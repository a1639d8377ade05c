//! Printing a run's events for a person.

use std::fmt::Display;

use anstyle::Style;

use super::edit_diff;
use super::output::{
    BAD, BOLD, DIM, GOOD, MARGIN, NAME, PLAIN, WAIT, diagnose, one_line, paint, verdict_style, write,
    write_stderr,
};
use crate::agent::{Event, RunResult, StopReason};
use crate::chain::{Claim, Decision};
use crate::contract::text::{clipped, counted};
use crate::contract::{Seam, Verdict, json};
use crate::gate::{Alert, CallStatus};

const RESULT_CHARS: usize = 300;
const DIFF_LINES: usize = 40;

pub(super) struct Narrator {
    to_stderr: bool,
    /// Whether to say which command to type next.
    advise: bool,
    /// The label of the text that is being streamed.
    streaming: Option<&'static str>,
    /// The call that the last line was about. Parallel calls interleave.
    last_call: Option<usize>,
}

impl Narrator {
    pub(super) fn new(to_stderr: bool, advise: bool) -> Self {
        Self { to_stderr, advise, streaming: None, last_call: None }
    }

    pub(super) fn event(&mut self, event: &Event) {
        match event {
            Event::RunStart { run, principal, resumed, .. } => {
                self.line(
                    DIM,
                    if *resumed { "resume" } else { "run" },
                    paint(DIM, format!("{run} for {principal}")),
                );
            }
            Event::TextDelta { text } => self.stream("model", PLAIN, text),
            Event::ThinkingDelta { text } => self.stream("thinking", DIM, text),
            Event::StepStart { .. } | Event::Reply { .. } => self.end_stream(),
            Event::ToolCall { position, tool, args, .. } => {
                self.last_call = Some(*position);
                self.line(
                    NAME,
                    "call",
                    format!(
                        "{} {}",
                        paint(NAME, one_line(tool, 80)),
                        paint(PLAIN, one_line(args, RESULT_CHARS))
                    ),
                );
                self.diff(&edit_diff::lines(tool, args).unwrap_or_default());
            }
            Event::Decision { position, decision, .. } => {
                self.name_call(*position);
                self.decision(decision);
            }
            Event::ToolResult { position, status, text, call, repeat, .. } => {
                self.name_call(Some(*position));
                if let Some(call) = call.as_ref().filter(|_| *repeat) {
                    self.line(
                        GOOD,
                        "repeat",
                        paint(PLAIN, format!("not sent again: {call} has already done this")),
                    );
                }
                self.result(*status, text);
            }
            Event::Alert(alert) => self.alert(alert),
            Event::Compacted { before, after } => {
                self.end_stream();
                diagnose(
                    DIM,
                    "note",
                    format!("the conversation was summarised, from about {before} tokens to {after}"),
                );
            }
            Event::Warning { message } => {
                self.end_stream();
                diagnose(WAIT, "warning", message);
            }
            Event::RunEnd(result) => self.end(result),
        }
    }

    fn diff(&mut self, lines: &[(char, String)]) {
        for (sign, line) in lines.iter().take(DIFF_LINES) {
            let style = match sign {
                '-' => BAD,
                '+' => GOOD,
                _ => DIM,
            };
            self.line(DIM, "", paint(style, format!("{sign} {}", clipped(line, RESULT_CHARS))));
        }
        if lines.len() > DIFF_LINES {
            self.line(DIM, "", paint(DIM, format!("… {} in all", counted(lines.len(), "line"))));
        }
    }

    pub(super) fn decision(&mut self, decision: &Decision) {
        // An allow that no rule took part in is the normal case, so it is not printed.
        if decision.verdict != Verdict::Allow || !decision.rules.is_empty() {
            let seam = if decision.seam == Seam::BeforeTool {
                String::new()
            } else {
                format!("at {}, ", decision.seam)
            };
            let rules = if decision.rules.is_empty() {
                "no rule grants it".into()
            } else {
                format!("by {}", decision.rule_labels().join(", "))
            };
            self.line(
                verdict_style(decision.verdict),
                decision.verdict,
                paint(DIM, format!("{seam}{rules}")),
            );
        }
        for finding in &decision.findings {
            let said = finding.claim.text();
            let rule = &finding.rule;
            let text = if said.starts_with(&format!("{rule}:")) {
                said
            } else {
                format!("{said} ({})", finding.label())
            };
            match finding.claim {
                Claim::Allow | Claim::Deny { .. } | Claim::Pause(_) | Claim::Fault { .. }
                    if finding.shadow =>
                {
                    self.line(
                        DIM,
                        "shadow",
                        paint(DIM, one_line(format!("not enforced: {text}"), RESULT_CHARS)),
                    );
                }
                Claim::Fault { .. } => self.line(BAD, "fault", paint(PLAIN, one_line(text, 1000))),
                _ => {}
            }
        }
    }

    pub(super) fn alert(&mut self, alert: &Alert) {
        self.line(
            WAIT,
            "alert",
            paint(PLAIN, one_line(format!("{} ({})", alert.message, alert.label()), 1000)),
        );
    }

    fn result(&mut self, status: CallStatus, text: &str) {
        let style = match status {
            CallStatus::Done => DIM,
            CallStatus::Paused | CallStatus::Unknown => WAIT,
            CallStatus::Failed | CallStatus::Denied => BAD,
        };
        self.line(DIM, "result", paint(style, one_line(text, RESULT_CHARS)));
    }

    fn end(&mut self, result: &RunResult) {
        let RunResult { run, steps, usage, .. } = result;
        let style = match result.stop_reason {
            StopReason::Finished => GOOD,
            StopReason::Paused => WAIT,
            _ => BAD,
        };
        let why = result.message.as_ref().filter(|_| result.stop_reason != StopReason::Paused);
        let why = why.map(|why| format!("{} ", paint(PLAIN, one_line(why, 2000)))).unwrap_or_default();
        let cost =
            paint(DIM, format!("after {} and {}", counted(*steps, "step"), counted(usage.total(), "token")));
        self.line(style, json::word(&result.stop_reason), format!("{why}{cost}"));
        if !self.advise {
            return;
        }
        for approval in &result.approvals {
            self.advice(format!("seamgate approvals show {approval}"));
        }
        for call in &result.unknown {
            self.advice(format!("seamgate effects resolve {call} --happened (or --did-not-happen)"));
        }
        // Do not suggest resuming a run that stopped before its first reply. Starting it again is just as
        // good.
        let cut_short = matches!(result.stop_reason, StopReason::Aborted | StopReason::Failed);
        if result.refusal.is_some() {
            // Resumed, it would send the same request to the same model.
            self.advice("seamgate run --continue TASK");
        } else if result.stop_reason == StopReason::Paused || (cut_short && result.steps > 0) {
            self.advice(format!("seamgate resume {run}"));
        }
    }

    pub(super) fn advice(&mut self, command: impl Display) {
        self.line(DIM, "next", paint(BOLD, command));
    }

    fn name_call(&mut self, position: Option<usize>) {
        if let Some(position) =
            position.filter(|position| self.last_call.replace(*position) != Some(*position))
        {
            self.line(NAME, format!("call {}", position + 1), "");
        }
    }

    fn stream(&mut self, label: &'static str, style: Style, text: &str) {
        if self.streaming != Some(label) {
            self.end_stream();
            self.write(paint(DIM, format!("{label:>MARGIN$}  ")));
            self.streaming = Some(label);
        }
        self.write(paint(style, text.replace('\n', &format!("\n{:MARGIN$}  ", ""))));
    }

    fn end_stream(&mut self) {
        if self.streaming.take().is_some() {
            self.write("\n");
        }
    }

    fn line(&mut self, style: Style, label: impl Display, painted: impl Display) {
        self.end_stream();
        self.write(format!("{}  {painted}\n", paint(style, format!("{:>MARGIN$}", label.to_string()))));
    }

    fn write(&self, painted: impl Display) {
        if self.to_stderr { write_stderr(painted) } else { write(painted) }
    }
}
