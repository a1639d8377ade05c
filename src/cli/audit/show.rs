//! `seamgate audit show`.

use std::io::{self, Write};

use chrono::{DateTime, Utc};
use clap::builder::TypedValueParser;

use crate::audit::Kind;
use crate::auditor::{self, Beat, Filter, Page, Sheet, Take, Told};
use crate::cli::context::person;
use crate::cli::output::{BOLD, DIM, Exit, NAME, PLAIN, diagnose, one_line, paint, verdict_style};
use crate::cli::{Context, when};
use crate::contract::{Error, Result, Verdict, json};

const SENTENCE_CHARS: usize = 400;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Only this run. With no other filter, it is told as a story
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only what this person did, or what was done for them
    #[arg(long = "principal", value_name = "NAME")]
    person: Option<String>,
    /// The person's tenant [default: the one in the configuration]
    #[arg(long, value_name = "NAME", requires = "person")]
    tenant: Option<String>,
    /// Only records about this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only decisions with this verdict. Repeat it for more
    #[arg(long, value_delimiter = ',', value_parser = verdicts())]
    verdict: Vec<Verdict>,
    /// From this time on: 2026-03-01T09:30:00Z, 2026-03-01, or how long ago, like 7d
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    since: Option<DateTime<Utc>>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = when::parse)]
    until: Option<DateTime<Utc>>,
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
}

fn verdicts() -> impl TypedValueParser<Value = Verdict> {
    clap::builder::PossibleValuesParser::new(["allow", "pause", "deny"])
        .try_map(|word| serde_json::from_value(word.into()))
}

pub(super) fn run(context: &Context, args: &Args) -> Result<Exit> {
    if args.csv && context.json {
        return Err(Error::usage("--csv and --json are two formats; give one"));
    }
    let (store, filter) = (context.existing_store()?, args.filter(context)?);
    let take = args.limit.map(Take::First).or(args.tail.map(Take::Last)).unwrap_or_default();
    let page = Page { after: args.after, before: args.before, take };
    let only_a_run =
        filter.run.is_some() && filter == Filter { run: filter.run.clone(), ..Filter::default() };
    let mut view = match () {
        () if args.csv => View::Csv(Box::new(Sheet::new(io::stdout()).map_err(Error::failed)?)),
        () if context.json => View::Json,
        () if only_a_run && page == Page::default() => View::Story { day: String::new(), under_way: false },
        () => View::List,
    };
    let (mut any, mut written) = (false, Ok(()));
    let next = auditor::search(&store, &filter, page, |told| {
        (any, written) = (true, view.add(&told));
        written.as_ref().copied().map_err(Error::failed)
    });
    let whole = next.is_ok();
    match written.and_then(|()| if whole { view.finish(any) } else { Ok(()) }) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(Exit::Success),
        written => written.map_err(|error| Error::failed(format!("cannot write the records: {error}")))?,
    }
    match next? {
        Some(Page { take: Take::First(_), after: Some(seq), .. }) => {
            diagnose(DIM, "note", format!("later records match too; add --after {seq}"));
        }
        Some(Page { before: Some(seq), .. }) => {
            diagnose(DIM, "note", format!("earlier records match too; add --before {seq}"));
        }
        _ => {}
    }
    Ok(Exit::Success)
}

impl Args {
    fn filter(&self, context: &Context) -> Result<Filter> {
        let project = context.project()?;
        let principal = self.person.as_deref().map(|name| person(&project, name, self.tenant.as_deref()));
        let (run, tool, verdicts) = (self.run.clone(), self.tool.clone(), self.verdict.clone());
        Ok(Filter { run, principal, tool, verdicts, since: self.since, until: self.until, tenant: None })
    }
}

enum View {
    List,
    Story { day: String, under_way: bool },
    Json,
    Csv(Box<Sheet<io::Stdout>>),
}

impl View {
    fn add(&mut self, told: &Told) -> io::Result<()> {
        let mut out = anstream::stdout();
        match self {
            Self::List => writeln!(out, "{}", line(told)),
            Self::Json => writeln!(io::stdout(), "{}", json::of(told)),
            Self::Csv(sheet) => sheet.add(told),
            Self::Story { day, under_way } => {
                let (entry, today) = (&told.record.entry, told.record.time.get(..10).unwrap_or_default());
                if day != today {
                    let run = entry.run.as_deref().unwrap_or_default();
                    writeln!(out, "{} {}", paint(NAME, run), paint(DIM, format!("on {today}, UTC")))?;
                    *day = today.into();
                }
                if entry.kind == Kind::Run {
                    *under_way = matches!(entry.status.as_deref(), Some("started" | "resumed"));
                }
                told.beats().iter().try_for_each(|beat| writeln!(out, "{}", story_line(told, beat)))
            }
        }
    }

    fn finish(self, any: bool) -> io::Result<()> {
        match self {
            Self::Csv(sheet) => sheet.finish(),
            Self::List | Self::Story { .. } if !any => writeln!(io::stdout(), "No record matches."),
            Self::Story { under_way: true, .. } => {
                writeln!(
                    io::stdout(),
                    "The log has no end for this run: it is under way, or its process died."
                )
            }
            _ => Ok(()),
        }
    }
}

fn line(told: &Told) -> String {
    let (place, outcome) = told.heading();
    let time = told.record.time.get(..19).unwrap_or_default().replace('T', " ");
    let outcome = paint(told.record.entry.verdict.map_or(BOLD, verdict_style), format!("{outcome:9}"));
    let start = paint(DIM, format!("{:>4}  {time}  {place:12}", told.record.seq));
    format!("{start}  {outcome}  {}", paint(PLAIN, one_line(told.sentence(), SENTENCE_CHARS)))
}

fn story_line(told: &Told, beat: &Beat) -> String {
    let time = told.record.time.get(11..19).unwrap_or_default();
    let start = paint(DIM, format!("{:>4}  {time}", told.record.seq));
    let who = paint(PLAIN, format!("{:>8}", one_line(&beat.who, 60)));
    let did = paint(beat.verdict.map_or(BOLD, verdict_style), format!("{:8}", beat.did));
    format!("{start}  {who} {did}  {}", paint(PLAIN, one_line(&beat.detail, SENTENCE_CHARS)))
        .trim_end()
        .into()
}
