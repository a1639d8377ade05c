//! The forms in which `audit show` prints records and calls.

use std::io::{self, Write};

use crate::audit::Kind;
use crate::auditor::{CallStory, CsvWriter, NarrativeLine, Outcome, ParsedRecord, Values, ocsf_event};
use crate::cli::output::{BAD, BOLD, DIM, GOOD, NAME, PLAIN, WAIT, one_line, paint, verdict_style};
use crate::contract::json;

const SENTENCE_CHARS: usize = 400;

pub(super) enum View {
    List,
    /// Each record in full, for people.
    Whole,
    /// The narrative of the run, the call or the request with this id.
    Story {
        id: String,
        day: String,
        under_way: bool,
    },
    Json,
    Ocsf,
    Csv(Box<CsvWriter<io::Stdout>>),
}

impl View {
    pub(super) fn story(id: &str) -> Self {
        Self::Story { id: id.into(), day: String::new(), under_way: false }
    }

    /// When narrating one call, `call` has all of its records. Otherwise it is empty.
    pub(super) fn add(&mut self, parsed: &ParsedRecord, call: &[ParsedRecord]) -> io::Result<()> {
        let mut out = anstream::stdout();
        match self {
            Self::List => writeln!(out, "{}", line(parsed)),
            Self::Whole => {
                writeln!(out, "{}\n{}", line(parsed), paint(PLAIN, format!("{:#}", json::of(parsed))))
            }
            Self::Json => writeln!(io::stdout(), "{}", json::of(parsed)),
            Self::Ocsf => write!(io::stdout(), "{}", json::line(&ocsf_event(parsed, false))),
            Self::Csv(sheet) => sheet.add(parsed),
            Self::Story { id, day, under_way } => {
                let entry = &parsed.record.entry;
                let today = parsed.record.time.get(..10).unwrap_or_default();
                if day != today && !parsed.is_unreadable() {
                    writeln!(out, "{} {}", paint(NAME, id), paint(DIM, format!("on {today}, UTC")))?;
                    *day = today.into();
                }
                if entry.kind == Kind::Run {
                    *under_way = matches!(entry.status.as_deref(), Some("started" | "resumed"));
                }
                parsed
                    .narrative_lines_in_call(call)
                    .iter()
                    .try_for_each(|beat| writeln!(out, "{}", story_line(parsed, beat)))
            }
        }
    }

    pub(super) fn add_call(&mut self, story: &CallStory) -> io::Result<()> {
        match self {
            Self::Json => writeln!(io::stdout(), "{}", json::of(story)),
            Self::Csv(sheet) => sheet.add_call(story),
            _ => writeln!(anstream::stdout(), "{}", call_line(story)),
        }
    }

    /// `noun` names what was searched for, in the message for no matches.
    pub(super) fn finish(self, any: bool, noun: &str) -> io::Result<()> {
        match self {
            Self::Csv(sheet) => sheet.finish(),
            Self::List | Self::Whole | Self::Story { .. } if !any => {
                writeln!(io::stdout(), "No {noun} matches.")
            }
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

fn line(parsed: &ParsedRecord) -> String {
    let (place, outcome) = parsed.heading();
    let time = parsed.record.time.get(..19).unwrap_or_default().replace('T', " ");
    let outcome = paint(parsed.record.entry.verdict.map_or(BOLD, verdict_style), format!("{outcome:9}"));
    let start = paint(DIM, format!("{:>4}  {time}  {place:12}", parsed.record.seq));
    format!("{start}  {outcome}  {}", paint(PLAIN, one_line(parsed.sentence(), SENTENCE_CHARS)))
}

fn story_line(parsed: &ParsedRecord, beat: &NarrativeLine) -> String {
    let time = parsed.record.time.get(11..19).unwrap_or_default();
    let start = paint(DIM, format!("{:>4}  {time}", parsed.record.seq));
    let who = paint(PLAIN, format!("{:>8}", one_line(&beat.who, 60)));
    let did = paint(beat.verdict.map_or(BOLD, verdict_style), format!("{:8}", beat.did));
    format!("{start}  {who} {did}  {}", paint(PLAIN, one_line(&beat.detail, SENTENCE_CHARS)))
        .trim_end()
        .into()
}

/// The arguments come last, so that long ones do not push the other fields out of view.
fn call_line(story: &CallStory) -> String {
    let time = story.time.map(|time| time.format("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default();
    let style = match story.outcome {
        Outcome::Done => GOOD,
        Outcome::NotSent | Outcome::Unknown => WAIT,
        _ => BAD,
    };
    let approvers = Some(story.approvers_in_words()).filter(|names| !names.is_empty());
    let refusers =
        story.requests.iter().flat_map(|request| &request.answers).filter(|answer| !answer.approves);
    let remark = match story.values {
        Values::Logged => None,
        Values::Evidence | Values::RestatedEvidence => Some("(the rest was erased)"),
        Values::Erased => Some("(erased)"),
        Values::NotExported => Some("(values not exported)"),
    };
    let parts = [
        Some(format!("{} for {}", story.tool, story.requester.label())),
        story.call.clone().filter(|_| story.was_sent()).or_else(|| Some(story.requests.last()?.id.clone())),
        story.resent_by.last().map(|person| format!("sent again for {}", person.label())),
        story.resolved_by.as_ref().map(|person| format!("outcome entered by {}", person.label())),
        approvers.map(|names| format!("approved by {names}")),
        refusers.map(|answer| format!("rejected by {}", answer.by.label())).next(),
        (story.outcome == Outcome::Denied).then(|| story.reasons.join("; ")),
        (!story.args.is_null()).then(|| story.args.to_string()),
        story.asked_before_edit().map(|asked| format!("edited from {asked}")),
        remark.map(String::from),
    ];
    let parts: Vec<_> = parts
        .into_iter()
        .flatten()
        .filter(|part| !part.is_empty())
        .map(|part| one_line(part, SENTENCE_CHARS))
        .collect();
    let outcome = paint(style, format!("{:8}", story.outcome_in_words()));
    format!(
        "{}  {outcome}  {}",
        paint(DIM, format!("{:>4}  {time}", story.seq)),
        paint(PLAIN, parts.join(" · "))
    )
}
