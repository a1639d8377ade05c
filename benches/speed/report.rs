//! Samples, in seconds, and the Markdown tables that they end up in.

use std::time::Instant;

use anyhow::Result;

/// How many seconds `work` takes.
pub(crate) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    let made = work()?;
    Ok((started.elapsed().as_secs_f64(), made))
}

/// With no samples it is not a number, which meets no target.
pub(crate) fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
}

pub(crate) fn median(samples: &[f64]) -> f64 {
    quantile(samples, 0.5)
}

pub(crate) fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

pub(crate) fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.1} µs", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

/// Starts a table, whose columns are given as `A | B`.
pub(crate) fn heading(columns: &str) {
    println!("\n| {columns} |\n|{}", "---|".repeat(columns.split('|').count()));
}

/// A row of a label and times.
pub(crate) fn times(label: impl std::fmt::Display, seconds: impl IntoIterator<Item = f64>) {
    println!("| {label} | {} |", seconds.into_iter().map(time).collect::<Vec<_>>().join(" | "));
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

/// A table of results, each beside its target.
pub(crate) fn targets(results: &[(&str, f64, Target)]) {
    heading("Measure | Result | Target | Met");
    for &(measure, result, target) in results {
        let met = |met| if met { "yes" } else { "**no**" };
        let (target, met) = match target {
            Target::AtMost(most) => (format!("at most {most}"), met(result <= most)),
            Target::AtLeast(least) => (format!("at least {least}"), met(result >= least)),
            Target::None => ("none".into(), ""),
        };
        println!("| {measure} | {result:.2} | {target} | {met} |");
    }
}
