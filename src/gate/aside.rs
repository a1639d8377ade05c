//! `after_tool` for what a tool says besides its result, such as a progress message.

use super::{CallRequest, Gate};
use crate::audit::Entry;
use crate::contract::{Error, Result, Seam, Verdict};

impl Gate {
    /// What may be shown of `text`, which came back for `request`. Nothing is remembered of it, and
    /// a pause withholds it. The error is the denial.
    pub(crate) fn screen_aside(&self, request: &CallRequest, text: String) -> Result<String> {
        if !self.watches(Seam::AfterTool) {
            return Ok(self.redactor().and_then(|redactor| redactor.mask(&text)).unwrap_or(text));
        }
        let parsed = self.parse(request).map_err(|refusal| Error::forbidden(refusal.claim.text()))?;
        let described = self.prepare(&parsed, &parsed.args)?.fields;
        let subject = self.rewrite_result(&request.scope, described, text, false)?;
        let (decision, _) = self.transact(&request.scope, |work| {
            let judged = work.judge(&subject)?;
            let ruling = work.rule(&judged, None)?;
            let tool = Some(parsed.tool.spec.name.clone());
            work.log_decision(
                &judged,
                &ruling,
                Entry { tool, status: Some("aside".into()), ..Entry::default() },
            )?;
            Ok(ruling.decision)
        })?;
        match decision.verdict {
            Verdict::Allow => Ok(subject.get("/result/text").as_str().unwrap_or_default().into()),
            _ => Err(Error::forbidden(format!("DENIED by policy: {}", decision.reasons.join("; ")))),
        }
    }
}
