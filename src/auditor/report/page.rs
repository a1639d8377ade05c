//! The report as HTML. It loads nothing and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{self, SERIES};
use super::text::{moment, untrusted};
use super::{Report, Totals};
use crate::contract::text::{counted, grouped};

impl Report {
    pub(crate) fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "Audit report" }
                    style { (PreEscaped(include_str!("report.css"))) }
                }
                body {
                    h1 { "Audit report" }
                    (self.scope())
                    (self.assurance())
                    @if self.verification.ok { (self.totals_section()) (self.exceptions.section()) (self.calls_section()) }
                    footer {
                        "Made by Seamgate " (env!("CARGO_PKG_VERSION")) " on " (moment(Some(self.options.made_at))) ". "
                        "This page is not signed. To rely on it, make it yourself from the export."
                    }
                }
            }
        };
        page.into_string()
    }

    fn scope(&self) -> Markup {
        let filter = &self.options.filter;
        let log = &self.verification;
        html! {
            p.lead { "What AI agents asked to do, what the rules decided, who approved, and what came of it. All times are in UTC." }
            dl {
                @if filter.since.or(filter.until).is_some() {
                    dt { "Period" }
                    dd {
                        @if filter.since.is_some() { "From " (moment(filter.since)) } @else { "From the start of the log" }
                        @if filter.until.is_some() { ", and before " (moment(filter.until)) } @else { " to the end of the log" }
                    }
                }
                @if log.first_time.is_some() {
                    dt { @if filter.since.or(filter.until).is_some() { "The log covers" } @else { "Period" } }
                    dd { (moment(log.first_time)) " to " (moment(log.last_time)) ", in " (grouped(log.records)) " records" }
                }
                @if let Some(tool) = &filter.tool { dt { "Tool" } dd { (untrusted(tool, 128)) } }
                @if let Some(tenant) = &filter.tenant { dt { "Tenant" } dd { (untrusted(tenant, 128)) } }
                @if let Some(origin) = &log.origin { dt { "Log" } dd { (untrusted(origin, 128)) } }
            }
        }
    }

    fn assurance(&self) -> Markup {
        let log = &self.verification;
        let (tone, heading, detail) = match &log.damage {
            Some(_) => (
                "bad",
                "The log failed verification.",
                "Nothing in it can be relied on, so this report has no figures.",
            ),
            None if log.trusted => ("good", "The log is intact, and signed by the key that was given.", ""),
            None => (
                "wait",
                "The log agrees with itself, but is not fully vouched for.",
                "No trusted key was given, or its latest records are not yet signed or cosigned. See what was not proved.",
            ),
        };
        let always = [
            "that the log has everything: what happened outside the gate leaves no record, so reconcile it with the other system",
            "that each record is true, or its time right: they are what the program that wrote them said",
        ];
        html! {
            div class={ "verdict " (tone) } {
                strong { (heading) } " " (detail)
                @if let Some(damage) = &log.damage { p { "The fault: " (untrusted(&damage.message, 600)) "." } }
            }
            @for caution in self.cautions() { div.verdict.wait { (caution) } }
            @if log.ok {
                div.columns {
                    div { h2 { "What was proved" } ul.claims { @for claim in &log.proved { li { (claim) } } } }
                    div {
                        h2 { "What was not proved" }
                        ul.claims { @for claim in log.not_proved.iter().map(String::as_str).chain(always) { li { (claim) } } }
                    }
                }
            }
            @for notice in &log.notices { p.remark { "Note: " (notice) "." } }
        }
    }

    fn totals_section(&self) -> Markup {
        let sum = |count: &dyn Fn(&Totals) -> u64| self.totals.values().map(count).sum::<u64>();
        let without_values = sum(&|totals| totals.without_values);
        html! {
            h2 id="totals" { "Totals" }
            @if self.totals.is_empty() { p { "There were no calls." } } @else {
                (chart::draw(&self.days))
                table.totals {
                    thead { tr {
                        th { "Tool" } @for (_, name, _) in SERIES { th.number { (name) } }
                        th.number { "Sent with an approval" } th.number { "Amount done" }
                    } }
                    tbody {
                        @for ((tool, currency), totals) in &self.totals {
                            tr {
                                td { (untrusted(tool, 80)) @if !currency.is_empty() { ", in " (untrusted(currency, 20)) } }
                                @for (_, _, outcomes) in SERIES { td.number { (grouped(totals.count(outcomes))) } }
                                td.number { (grouped(totals.approved)) }
                                td.number { @if let Some(amount) = totals.amount { (grouped(amount)) } @else { "–" } }
                            }
                        }
                        tr.sum {
                            td { "All" }
                            @for (_, _, outcomes) in SERIES { td.number { (grouped(sum(&|totals| totals.count(outcomes)))) } }
                            td.number { (grouped(sum(&|totals| totals.approved))) } td {}
                        }
                    }
                }
                p.remark {
                    "The amount is the sum of " code { (self.options.amount) } " over the calls that are done."
                    @if without_values > 0 {
                        " The values of " (counted(without_values, "such call")) " were erased or not exported, so any amount of theirs is left out."
                    }
                }
            }
        }
    }
}
