//! `seamgate audit show`.

use std::io;

use clap::builder::TypedValueParser;

use super::source::{LogArgs, PeriodArgs};
use super::views::View;
use crate::auditor::{
    Condition, CsvWriter, Filter, FoundCalls, Page, ParsedRecord, Source, Take, VerifyOptions,
};
use crate::cli::Context;
use crate::cli::context::person;
use crate::cli::output::{DIM, Exit, WAIT, diagnose};
use crate::contract::text::counted;
use crate::contract::{Error, Principal, Result, Verdict};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// List calls instead of records: each with its values, who approved it, and its outcome
    #[arg(long, conflicts_with = "ocsf")]
    calls: bool,
    /// Only calls that meet this, like 'args.amount>500'. It takes = != < <= > >=. Repeat it for more
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Condition>,
    /// Only what has exactly this value in its arguments, look-ups or result, or as its id
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    value: Option<String>,
    /// Only what has this text anywhere, in any case
    #[arg(long, value_name = "TEXT")]
    find: Option<String>,
    /// Only this run. With no other filter, it is told as a story
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only this call. With no other filter, it is told as a story, with its approval
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Only this request for approval. With no other filter, it is told as a story, with its call
    #[arg(long, value_name = "ID", conflicts_with = "call")]
    approval: Option<String>,
    /// Only this record, in full
    #[arg(long, value_name = "SEQ", conflicts_with_all = ["after", "before", "limit", "tail"])]
    record: Option<u64>,
    /// Only what this person did, or what was done for them
    #[arg(long = "principal", value_name = "NAME")]
    person: Option<String>,
    /// Only this tenant [default: all]
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Only this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only this agent
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Only records about this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only decisions with this verdict. Repeat it for more
    #[arg(long, value_delimiter = ',', value_parser = verdicts())]
    verdict: Vec<Verdict>,
    #[command(flatten)]
    period: PeriodArgs,
    /// Only the first N matches
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Only the last N matches
    #[arg(long, value_name = "N", conflicts_with = "limit", value_parser = clap::value_parser!(u64).range(1..))]
    tail: Option<u64>,
    /// Only records after this one
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
    /// Only records before this one
    #[arg(long, value_name = "SEQ")]
    before: Option<u64>,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long)]
    csv: bool,
    /// Print OCSF events, as `audit follow` does
    #[arg(long, conflicts_with = "csv")]
    ocsf: bool,
    #[command(flatten)]
    log: LogArgs,
}

fn verdicts() -> impl TypedValueParser<Value = Verdict> {
    clap::builder::PossibleValuesParser::new(["allow", "pause", "deny"])
        .try_map(|word| serde_json::from_value(word.into()))
}

/// Prints the matches, and remembers any write error or damaged record to report at the end.
struct Printer {
    view: View,
    has_printed: bool,
    written: io::Result<()>,
    damage: Result<()>,
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    if args.csv && context.json {
        return Err(Error::usage("--csv and --json are two formats; give one"));
    }
    let filter = args.filter(context)?;
    let page = args.page();
    let has_only = |only: Filter| filter == only && page == Page::default() && !args.calls;
    let of_run =
        filter.run.as_ref().filter(|_| has_only(Filter { run: filter.run.clone(), ..Filter::default() }));
    let of_call =
        filter.ids.first().filter(|_| has_only(Filter { ids: filter.ids.clone(), ..Filter::default() }));
    args.log.open(context, None, |source, verify| {
        let sheet = if args.calls { CsvWriter::of_calls } else { CsvWriter::of_records };
        let view = match of_run.or(of_call) {
            _ if args.csv => View::Csv(Box::new(sheet(io::stdout()).map_err(Error::failed)?)),
            _ if args.ocsf => View::Ocsf,
            _ if context.json => View::Json,
            Some(id) => View::story(id),
            None if args.record.is_some() => View::Whole,
            None => View::List,
        };
        // An export is verified whenever it is read. A store is verified only if the user gave a key, a
        // checkpoint or a witness.
        if args.log.dir.is_none() && args.log.trusts_anything() && !args.calls {
            source.read(verify, &mut |_| Ok(()))?;
        }
        let mut printer = Printer { view, has_printed: false, written: Ok(()), damage: Ok(()) };
        let next = match of_call {
            _ if args.calls => printer.print_calls(source, verify, &filter, page),
            Some(id) => source.records_of(verify, id, None).and_then(|records| {
                records.iter().try_for_each(|parsed| printer.print(parsed, &records)).map(|()| None)
            }),
            None => source.search(verify, &filter, page, &mut |parsed| printer.print(&parsed, &[])),
        };
        printer.finish(next, if args.calls { "call" } else { "record" })
    })
}

impl Printer {
    fn print(&mut self, parsed: &ParsedRecord, call: &[ParsedRecord]) -> Result<()> {
        if self.damage.is_ok() {
            self.damage = parsed.require_undamaged();
        }
        let written = self.view.add(parsed, call);
        self.note(written)
    }

    fn print_calls(
        &mut self,
        source: Source<'_>,
        verify: &VerifyOptions<'_>,
        filter: &Filter,
        page: Page,
    ) -> Result<Option<Page>> {
        let FoundCalls { matching: mut calls, mut untested, hint, .. } = source.calls(verify, filter)?;
        for stories in [&mut calls, &mut untested] {
            stories.retain(|story| page.seqs().contains(&story.seq));
        }
        hint.iter().for_each(|hint| diagnose(DIM, "note", hint));
        if let Some(first) = untested.first() {
            let calls = counted(untested.len(), "call");
            let seq = first.seq;
            diagnose(
                WAIT,
                "warning",
                format!(
                    "{calls} could not be tested for want of values, which were erased or not exported. The first is record {seq}"
                ),
            );
        }
        let (shown, next) = match page.take {
            Take::First(most) if most < calls.len() as u64 => {
                let shown = calls.split_at(most as usize).0;
                (shown, Some(Page { after: shown.last().map(|story| story.seq), ..page }))
            }
            Take::Last(most) if most < calls.len() as u64 => {
                let shown = calls.split_at(calls.len() - most as usize).1;
                (shown, Some(Page { before: shown.first().map(|story| story.seq), ..page }))
            }
            _ => (calls.as_slice(), None),
        };
        for story in shown {
            let written = self.view.add_call(story);
            self.note(written)?;
        }
        Ok(next)
    }

    fn note(&mut self, written: io::Result<()>) -> Result<()> {
        (self.has_printed, self.written) = (true, written);
        self.written.as_ref().copied().map_err(Error::failed)
    }

    fn finish(self, next: Result<Option<Page>>, noun: &str) -> Result<Exit> {
        let Self { view, has_printed, written, damage } = self;
        match written.and_then(|()| if next.is_ok() { view.finish(has_printed, noun) } else { Ok(()) }) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Exit::Success),
            written => {
                written.map_err(|error| Error::failed(format!("cannot write the records: {error}")))?
            }
        }
        match next? {
            Some(Page { take: Take::First(_), after: Some(seq), .. }) => {
                diagnose(DIM, "note", format!("later {noun}s match too; add --after {seq}"));
            }
            Some(Page { before: Some(seq), .. }) => {
                diagnose(DIM, "note", format!("earlier {noun}s match too; add --before {seq}"));
            }
            _ => {}
        }
        damage.map(|()| Exit::Success)
    }
}

impl Args {
    fn page(&self) -> Page {
        let take = self.limit.map(Take::First).or(self.tail.map(Take::Last)).unwrap_or_default();
        self.record.map_or(Page { after: self.after, before: self.before, take }, Page::of_record)
    }

    fn filter(&self, context: &Context) -> Result<Filter> {
        let tenant = self.tenant.as_deref();
        let principal = match (&self.person, &self.log.dir) {
            (Some(name), None) => Some(person(&context.project()?, name, tenant)),
            (Some(name), Some(_)) => Some(Principal::new(name).tenant(tenant.unwrap_or("default"))),
            (None, _) => None,
        };
        // With `--principal`, `--tenant` only identifies the person. It must not filter out their
        // deployment-wide records.
        let names_a_person = principal.is_some() && !self.calls;
        Ok(Filter {
            run: self.run.clone(),
            principal_is_tenant_scoped: tenant.is_some(),
            principal,
            tenant: self.tenant.clone().filter(|_| !names_a_person),
            tool: self.tool.clone(),
            session: self.session.clone(),
            agent: self.agent.clone(),
            ids: self.call.iter().chain(&self.approval).cloned().collect(),
            verdicts: self.verdict.clone(),
            since: self.period.since,
            until: self.period.until,
            value: self.value.clone(),
            text: self.find.clone(),
            conditions: self.conditions.clone(),
        })
    }
}
