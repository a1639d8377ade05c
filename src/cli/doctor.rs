//! `seamgate doctor`.

use serde_json::json;

use super::output::{BAD, DIM, Exit, GOOD, PLAIN, WAIT, paint, say, say_json};
use super::{Context, block_on};
use crate::contract::text::counted;
use crate::contract::{Result, json};
use crate::harness::doctor::{Check, Finding, Status, examine};

pub(super) fn run(context: &Context) -> Result<Exit> {
    let findings = block_on(async {
        let mut findings = examine(context.project()).await;
        if let Ok(project) = context.project() {
            findings.extend(crate::door::hook::examine(&project).await);
        }
        Ok(findings)
    })?;
    let having = |status| findings.iter().filter(move |finding| finding.status == status);
    let (failures, warnings) = (having(Status::Failed).count(), having(Status::Warning).count());
    if context.json {
        findings.iter().for_each(say_json);
        say_json(
            &json!({"type": "summary", "ok": failures == 0, "failures": failures, "warnings": warnings}),
        );
    } else {
        findings.iter().for_each(print);
        let verdict = if failures == 0 { paint(GOOD, "OK:") } else { paint(BAD, "FAILED:") };
        say(format!("\n{verdict} {} and {}", counted(failures, "failure"), counted(warnings, "warning")));
    }
    let cannot_load =
        having(Status::Failed).any(|finding| matches!(finding.check, Check::Configuration | Check::Policies));
    Ok(match failures {
        0 => Exit::Success,
        _ if cannot_load => Exit::Usage,
        _ => Exit::Failed,
    })
}

fn print(finding: &Finding) {
    let style = match finding.status {
        Status::Ok => GOOD,
        Status::Skipped => DIM,
        Status::Warning => WAIT,
        Status::Failed => BAD,
    };
    let remedy = finding.remedy.iter().map(|remedy| format!("\nRemedy: {remedy}")).collect::<String>();
    let text = format!("{}{remedy}", finding.message.trim_end()).replace('\n', &format!("\n{:24}", ""));
    let status = paint(style, format!("{:<7}", json::word(&finding.status)));
    say(format!("{status}  {:<13}  {}", json::word(&finding.check), paint(PLAIN, text)));
}
