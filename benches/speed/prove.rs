//! How long `policy prove` takes over the workload, with claims that are about every tool and about one.

use std::fs;

use anyhow::{Result, ensure};

use crate::report::{Target, median, targets, timed};
use crate::workload::{ENGINEER, Project, RULES, path};
use crate::{Scale, process};

pub(crate) fn run(scale: Scale) -> Result<()> {
    let many = scale.pick(3000, 300);
    let (few_seconds, many_seconds) = (seconds(RULES, scale)?, seconds(many, scale)?);
    targets(&[
        (&format!("Seconds to prove the claims over {RULES} rules"), few_seconds, Target::AtMost(2.0)),
        (&format!("Seconds to prove them over {many} rules"), many_seconds, Target::AtMost(30.0)),
    ]);
    Ok(())
}

/// From the start of the process to its end, with loading and the solver.
fn seconds(rules: usize, scale: Scale) -> Result<f64> {
    let folder = process::scratch()?;
    let project = Project::write(folder.path(), rules, &[ENGINEER])?;
    let policies = folder.path().join("policies");
    fs::copy(path("claims.rego"), policies.join("claims.rego"))?;
    let prove = || {
        let output = project.command(&["policy", "prove"]).output()?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "the claims were not proved: {said}");
        Ok(())
    };
    let samples: Result<Vec<_>> = (0..scale.pick(3, 1)).map(|_| Ok(timed(prove)?.0)).collect();
    Ok(median(&samples?))
}
