//! Calls over time, as stacked bars.

use std::collections::BTreeMap;

use chrono::{Days, NaiveDate};
use maud::{Markup, html};

use super::Totals;
use crate::auditor::Outcome;
use crate::contract::text::grouped;

/// A class in the style sheet, a name, and the outcomes that count.
pub(super) const SERIES: [(&str, &str, &[Outcome]); 4] = [
    ("done", "Done", &[Outcome::Done]),
    ("other", "Failed or unknown", &[Outcome::Error, Outcome::Unknown, Outcome::DidNotHappen]),
    ("unsent", "Paused and not sent", &[Outcome::NotSent]),
    ("denied", "Denied", &[Outcome::Denied]),
];
const MOST_BARS: u64 = 100;
const FEWEST_SLOTS: usize = 14;
const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 140.0;
/// The left margin, which holds the labels of the y-axis.
const LEFT: f64 = 56.0;

pub(super) fn draw(days: &BTreeMap<NaiveDate, Totals>) -> Markup {
    let Some((&first, &last)) = days.keys().next().zip(days.keys().next_back()) else { return html! {} };
    let span = (last - first).num_days().unsigned_abs() + 1;
    let bar_days = if span <= MOST_BARS { 1 } else { span.div_ceil(MOST_BARS).next_multiple_of(7) };
    let mut bars = vec![[0; SERIES.len()]; span.div_ceil(bar_days) as usize];
    for (day, totals) in days {
        let bar = bars.get_mut(((*day - first).num_days().unsigned_abs() / bar_days) as usize);
        bar.into_iter()
            .flatten()
            .zip(SERIES)
            .for_each(|(count, (.., outcomes))| *count += totals.count(outcomes));
    }
    let highest = bars.iter().map(|bar| bar.iter().sum::<u64>()).max().unwrap_or(0).max(1);
    let top = highest.next_multiple_of(2 * 10_u64.pow(highest.ilog10().saturating_sub(1)));
    let slot = (WIDTH - LEFT) / bars.len().max(FEWEST_SLOTS) as f64;
    let height = |count: u64| count as f64 * HEIGHT / top as f64;
    let place = |number: f64| format!("{number:.1}");
    let unit = if bar_days == 1 { "day".into() } else { format!("{bar_days} days") };
    html! {
        figure {
            figcaption {
                strong { "Calls in each " (unit) }
                @for (class, name, _) in SERIES { span.key { i class=(class) {} (name) } }
            }
            svg viewBox={ "0 -8 " (WIDTH) " " (HEIGHT + 28.0) } role="img" aria-label={ "Calls in each " (unit) } {
                @for mark in [0, top / 2, top] {
                    @let y = place(HEIGHT - height(mark));
                    line x1=(LEFT) x2=(WIDTH) y1=(y) y2=(y) {}
                    text x=(LEFT - 6.0) y=(y) dy="3" text-anchor="end" { (grouped(mark)) }
                }
                @for (index, bar) in bars.iter().enumerate() {
                    @let day = first.checked_add_days(Days::new(index as u64 * bar_days)).unwrap_or(last);
                    @for (layer, (count, (class, name, _))) in bar.iter().zip(SERIES).enumerate().filter(|(_, (count, _))| **count > 0) {
                        rect class=(class) x=(place(LEFT + slot * (index as f64 + 0.1))) width=(place(slot * 0.8))
                            y=(place(HEIGHT - height(bar.iter().take(layer + 1).sum()))) height=(place(height(*count))) {
                            title { (day) ", " (name) ": " (count) }
                        }
                    }
                }
                text x=(LEFT) y=(HEIGHT + 15.0) { (first) }
                @if bars.len() > 3 {
                    text x=(place(LEFT + slot * bars.len() as f64)) y=(HEIGHT + 15.0) text-anchor="end" { (last) }
                }
            }
        }
    }
}
