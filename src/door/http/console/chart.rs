//! Verdicts over time, as bars and as a table.

use chrono::{DateTime, TimeDelta, Utc};
use maud::{Markup, html};

use super::layout::{Tone, empty};
use super::paths;
use super::text::{TimeStyle, grouped};
use crate::contract::limits::CHARTED_RECORDS;
use crate::contract::{Result, Verdict};
use crate::harness::queries::Queries;

const BARS: usize = 30;
/// The possible widths of a bar, in minutes. The narrowest width that fits all the verdicts is used.
const WIDTHS: [(i64, &str); 6] =
    [(1, "minute"), (10, "10 minutes"), (60, "hour"), (360, "6 hours"), (1440, "day"), (10080, "week")];
const VERDICTS: [Verdict; 3] = [Verdict::Allow, Verdict::Pause, Verdict::Deny];

struct Bar {
    start: DateTime<Utc>,
    counts: [usize; 3],
}

pub(super) fn verdicts(queries: Queries<'_>) -> Result<Markup> {
    let recent = queries.recent_verdicts(CHARTED_RECORDS)?;
    let (mut bars, width) = bars(&recent.verdicts, recent.now);
    // Drop the bars from before the oldest record that was read, which would wrongly suggest that nothing
    // happened.
    let uncounted = bars.iter().filter(|bar| recent.is_partial && Some(bar.start) <= recent.since).count();
    bars.drain(..uncounted.saturating_sub(1));
    Ok(html! {
        @if bars.iter().all(|bar| bar.total() == 0) {
            (empty("No verdicts to chart", "They appear here once an agent has run."))
        } @else {
            (draw(&bars, width))
        }
        @if recent.is_partial { p.hint { "Only the latest " (grouped(CHARTED_RECORDS)) " records are counted, so the first bar may be short." } }
    })
}

fn bars(decided: &[(DateTime<Utc>, Verdict)], now: DateTime<Utc>) -> (Vec<Bar>, &'static str) {
    let age = decided.iter().map(|(time, _)| (now - *time).num_minutes()).max().unwrap_or(0);
    let [.., widest] = WIDTHS;
    let (minutes, name) =
        WIDTHS.into_iter().find(|(minutes, _)| age < minutes * (BARS as i64 - 1)).unwrap_or(widest);
    let slot = |time: DateTime<Utc>| time.timestamp().div_euclid(minutes * 60);
    let first = slot(now) - (BARS as i64 - 1);
    let start = |slot: i64| DateTime::UNIX_EPOCH + TimeDelta::minutes(slot * minutes);
    let mut bars: Vec<_> =
        (first..).take(BARS).map(|slot| Bar { start: start(slot), counts: [0; 3] }).collect();
    for (time, verdict) in decided {
        let bar = usize::try_from(slot(*time) - first).ok().and_then(|index| bars.get_mut(index));
        if let Some(count) = bar.and_then(|bar| bar.counts.get_mut(*verdict as usize)) {
            *count += 1;
        }
    }
    (bars, name)
}

impl Bar {
    fn total(&self) -> usize {
        self.counts.iter().sum()
    }
}

fn draw(bars: &[Bar], width: &str) -> Markup {
    let top = bars.iter().map(Bar::total).max().unwrap_or(0).next_multiple_of(10);
    let total =
        |verdict: Verdict| bars.iter().filter_map(|bar| bar.counts.get(verdict as usize)).sum::<usize>();
    let scaled = |count: usize| format!("{:.2}", count as f64 * 100.0 / top as f64);
    html! {
        ul.legend {
            @for verdict in VERDICTS {
                @let (tone, word) = Tone::of(verdict);
                li class=(tone.class()) {
                    a href={ (paths::LOG) "?verdict=" (verdict) } {
                        strong { (grouped(total(verdict))) } " " (word.to_lowercase())
                    }
                }
            }
        }
        div.chart {
            div.scale aria-hidden="true" { @for mark in [top, top / 2, 0] { span { (grouped(mark)) } } }
            svg viewBox={ "0 0 " (bars.len() * 10) " 100" } preserveAspectRatio="none" role="img"
                aria-label={ "Verdicts in each " (width) ". The table below has the figures." } {
                @for y in [0, 50, 100] { line x1="0" x2=(bars.len() * 10) y1=(y) y2=(y) {} }
                @for (index, bar) in bars.iter().enumerate() {
                    @for (place, (verdict, count)) in VERDICTS.into_iter().zip(bar.counts).enumerate() {
                        @let (tone, word) = Tone::of(verdict);
                        @let stacked: usize = bar.counts.iter().take(place + 1).sum();
                        @if count > 0 {
                            rect class=(tone.class()) x=(index * 10 + 1) width="8" y=(scaled(top - stacked))
                                height=(scaled(count)) { title { (word) ": " (count) } }
                        }
                    }
                }
            }
            div.axis aria-hidden="true" {
                @if let Some(first) = bars.first() { span { (TimeStyle::Date.of(first.start)) } }
                span { "now" }
            }
        }
        details {
            summary { "Show the figures for each " (width) }
            table.figures {
                tr {
                    th scope="col" { "From" } @for verdict in VERDICTS { th scope="col" { (Tone::of(verdict).1) } }
                }
                @for bar in bars.iter().filter(|bar| bar.total() > 0) {
                    tr {
                        th scope="row" { (TimeStyle::Date.of(bar.start)) } @for count in bar.counts { td { (grouped(count)) } }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bars_widen_until_every_verdict_is_in_one() {
        let now: DateTime<Utc> = "2027-03-01T09:30:00Z".parse().unwrap();
        let decided =
            [(now - TimeDelta::hours(20), Verdict::Deny), (now, Verdict::Allow), (now, Verdict::Pause)];
        let (bars, width) = bars(&decided, now);
        assert_eq!((width, bars[9].counts, bars[29].counts), ("hour", [0, 0, 1], [1, 1, 0]));
        assert_eq!(bars[29].start, now - TimeDelta::minutes(30));
    }
}
