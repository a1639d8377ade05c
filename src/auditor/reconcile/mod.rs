//! Comparing the log with another system's own records, such as a bank statement. Only this can show that an
//! effect is missing from the log.

#[cfg(all(fuzzing, seamgate_targets))]
#[path = "../../../fuzz/targets/statements.rs"]
pub(crate) mod fuzzing;
mod number;
mod statement;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use chrono::{DateTime, Utc};
use number::Readings;
use rust_decimal::Decimal;
use serde::Serialize;
use statement::{Row, Statement};

use super::{CallStory, FieldPath, Filter, FoundCalls, Outcome, Source, VerifyOptions};
use crate::contract::field::{as_text, decimal};
use crate::contract::text::{clipped, counted};
use crate::contract::{Error, Result};

pub(crate) struct ReconcileOptions {
    /// Which calls the statement should have.
    pub filter: Filter,
    /// The first match is the key that identifies an effect. The values of the others are compared.
    pub matches: Vec<Match>,
    /// A column, and the value that the rows to compare have in it.
    pub only: Vec<(String, String)>,
    pub decimal_mark: Option<char>,
    pub ignores_sign: bool,
}

pub(crate) struct Match {
    pub path: FieldPath,
    pub column: String,
    /// The factor that converts the logged number to the statement's unit.
    pub scale: Option<Decimal>,
}

/// One effect, as the statement or the log has it. Its values are in the order of
/// `ReconcileOptions::matches`.
#[derive(Clone, Serialize)]
pub(crate) struct Item {
    pub values: Vec<String>,
    /// The line number, for a row of the statement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The decision's record, for a call in the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<&'static str>,
}

/// An effect on one side, and what the other side has for it, if anything.
#[derive(Serialize)]
pub(crate) struct Pair {
    pub statement: Option<Item>,
    pub log: Option<Item>,
}

#[derive(Default, Serialize)]
pub(crate) struct Reconciliation {
    pub ok: bool,
    pub columns: Vec<String>,
    pub rows: usize,
    pub matched: usize,
    /// Rows with no call that took effect. A pair's `log`, if set, is a call with the same values that was
    /// denied or had no effect.
    pub not_in_log: Vec<Pair>,
    pub not_in_statement: Vec<Pair>,
    /// The surplus items, where one side has the same values more often than the other.
    pub duplicates: Vec<Pair>,
    pub differing: Vec<Pair>,
    /// The calls for which the log does not say whether they took effect.
    pub uncertain: Vec<Pair>,
    /// The calls that were sent but lack a value to compare, usually after an erasure. If only the id is
    /// missing, the pair's `statement` is a row that has the other values.
    pub not_comparable: Vec<Pair>,
    pub notes: Vec<String>,
}

pub(crate) fn reconcile(
    file: &Path,
    source: Source<'_>,
    verify: &VerifyOptions<'_>,
    options: &ReconcileOptions,
) -> Result<Reconciliation> {
    let compared = options.matches.iter().map(|it| it.column.as_str());
    let mut statement = Statement::read(
        file,
        &compared.chain(options.only.iter().map(|(column, _)| &**column)).collect::<Vec<_>>(),
    )?;
    statement.rows.retain(|row| {
        row.cells
            .iter()
            .skip(options.matches.len())
            .zip(&options.only)
            .all(|(cell, (_, wanted))| cell.eq_ignore_ascii_case(wanted))
    });
    let FoundCalls { matching: calls, untested, hint, verification } =
        source.calls(verify, &options.filter)?;
    if verification.payloads.is_none() {
        return Err(Error::usage(
            "this export has no values to compare; export the log again with --payloads",
        ));
    }
    options.check_paths(&calls)?;
    let are_numbers: Vec<_> = options.matches.iter().map(|it| it.is_number_in(&calls)).collect();

    let mut result = Reconciliation {
        columns: options.matches.iter().map(|it| it.column.clone()).collect(),
        rows: statement.rows.len(),
        ..Reconciliation::default()
    };
    if calls.is_empty() {
        result
            .notes
            .push(hint.unwrap_or("the log has no call of this tool in the period; check the dates".into()));
    }
    let rows = options.statement_items(&statement, &are_numbers)?;
    let adds_up = options.check_amounts(&statement, &are_numbers, &mut result.notes)?;
    let had_effect =
        |story: &&CallStory| matches!(story.outcome, Outcome::Done | Outcome::Error | Outcome::Unknown);
    let untested = untested.iter().filter(had_effect).map(|story| options.logged_item(story, &are_numbers).0);
    result.not_comparable.extend(untested.map(Pair::of_log));
    let mut logged = Logged::default();
    for story in &calls {
        let (item, is_whole) = options.logged_item(story, &are_numbers);
        match story.outcome {
            Outcome::Done | Outcome::Error | Outcome::Unknown if !is_whole => {
                result.not_comparable.push(Pair::of_log(item))
            }
            Outcome::Done => logged.done.push(item),
            Outcome::Error | Outcome::Unknown => logged.uncertain.push(item),
            Outcome::DidNotHappen | Outcome::Denied | Outcome::NotSent => logged.without_effect.push(item),
        }
    }
    result.compare(rows, logged);
    result.ok &= adds_up;
    Ok(result)
}

#[derive(Default)]
struct Logged {
    done: Vec<Item>,
    uncertain: Vec<Item>,
    without_effect: Vec<Item>,
}

impl Match {
    /// Whether every logged value at this path is a number. If so, cells are compared as numbers, whatever
    /// their format.
    fn is_number_in(&self, calls: &[CallStory]) -> bool {
        let sent = calls.iter().filter(|story| story.was_sent());
        let mut values = sent.flat_map(|story| story.fields().at(&self.path)).peekable();
        values.peek().is_some() && values.all(|value| decimal(value).is_some())
    }
}

impl ReconcileOptions {
    /// A misspelt argument would make every row differ, with no hint of why.
    fn check_paths(&self, calls: &[CallStory]) -> Result<()> {
        let whole = || {
            calls
                .iter()
                .filter(|story| story.outcome == Outcome::Done && story.values == super::Values::Logged)
        };
        let is_missing = |it: &&Match| whole().all(|story| story.fields().at(&it.path).is_empty());
        let Some((missing, example)) = self.matches.iter().find(is_missing).zip(whole().next()) else {
            return Ok(());
        };
        let names: Vec<_> =
            example.args.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
        Err(Error::usage(format!(
            "no call of {} has `{}`; its arguments are {}",
            example.tool,
            missing.path,
            clipped(&names.join(", "), 300)
        )))
    }

    fn format_number(&self, number: Decimal) -> String {
        (if self.ignores_sign { number.abs() } else { number }).normalize().to_string()
    }

    /// Also returns whether the item can be compared: it must have its key, and an erasure must not have
    /// removed any other value.
    fn logged_item(&self, story: &CallStory, are_numbers: &[bool]) -> (Item, bool) {
        let value = |(it, is_number): (&Match, &bool)| {
            let found = *story.fields().at(&it.path).first()?;
            let number = decimal(found)
                .filter(|_| *is_number)
                .map(|number| number.saturating_mul(it.scale.unwrap_or(Decimal::ONE)));
            Some(number.map_or_else(|| as_text(found).trim().into(), |number| self.format_number(number)))
        };
        let values: Vec<_> = self.matches.iter().zip(are_numbers).map(value).collect();
        let needed = if story.values == super::Values::Logged { 1 } else { values.len() };
        let is_whole = values.iter().take(needed).all(Option::is_some);
        let values = values.into_iter().map(Option::unwrap_or_default).collect();
        let outcome = Some(story.outcome_in_words());
        (
            Item {
                values,
                line: None,
                seq: Some(story.seq),
                call: story.call.clone(),
                time: story.time,
                outcome,
            },
            is_whole,
        )
    }

    /// Checks each amount column as a whole, for mixed signs, mixed currencies and a wrong total. Returns
    /// false if the row of totals is wrong.
    fn check_amounts(
        &self,
        statement: &Statement,
        are_numbers: &[bool],
        notes: &mut Vec<String>,
    ) -> Result<bool> {
        let mut adds_up = true;
        notes.extend(
            statement.total.as_ref().map(|total| format!("line {} was taken for a total", total.line)),
        );
        let amounts = self
            .matches
            .iter()
            .zip(are_numbers)
            .enumerate()
            .skip(1)
            .filter(|(_, (_, is_number))| **is_number);
        for (place, (Match { column, .. }, _)) in amounts {
            let mark = self.mark_in(statement, place);
            let number = |row: &Row| Readings::of(row.cells.get(place)?).with_mark(mark);
            let line_where = |test: fn(Decimal) -> bool| {
                statement.rows.iter().find(|row| number(row).is_some_and(test)).map(|row| row.line)
            };
            if let Some((below, above)) = line_where(|it| it < Decimal::ZERO)
                .zip(line_where(|it| it > Decimal::ZERO))
                .filter(|_| self.ignores_sign)
            {
                return Err(Error::usage(format!(
                    "{}: {column} is negative on line {below} and positive on line {above}, so --ignore-sign would take money in for money out; use --scale with -1 instead, or choose rows with --only",
                    statement.name
                )));
            }
            let cells = statement.rows.iter().filter_map(|row| row.cells.get(place));
            let currencies: BTreeSet<_> =
                cells.map(|cell| number::currency(cell)).filter(|name| !name.is_empty()).collect();
            if currencies.len() > 1 {
                let names = clipped(&Vec::from_iter(currencies).join(", "), 100);
                notes.push(format!("{column} has several currencies ({names}), which were not compared; reconcile one at a time"));
            }
            let sum = statement.rows.iter().filter_map(number).fold(Decimal::ZERO, Decimal::saturating_add);
            let total = statement.total.as_ref().filter(|_| self.only.is_empty()).and_then(number);
            if let Some(total) = total.filter(|total| total.abs() != sum.abs()) {
                notes.push(format!(
                    "the rows' {column} adds up to {sum}, and the total says {total}; rows may be missing"
                ));
                adds_up = false;
            }
        }
        Ok(adds_up)
    }

    /// The decimal mark that the user gave. Otherwise it is inferred from the column, if all of its
    /// unambiguous numbers agree.
    fn mark_in(&self, statement: &Statement, column: usize) -> Option<char> {
        let cells = statement.rows.iter().filter_map(|row| row.cells.get(column));
        let shown: BTreeSet<_> = cells.filter_map(|cell| Readings::of(cell).shows_mark()).collect();
        self.decimal_mark.or(shown.first().copied().filter(|_| shown.len() == 1))
    }

    fn statement_items(&self, statement: &Statement, are_numbers: &[bool]) -> Result<Vec<Item>> {
        let fail = |row: &Row, column: usize, problem: &str| {
            let name = self.matches.get(column).map_or("", |it| &it.column);
            let cell = row.cells.get(column).map_or("", |it| it);
            Error::usage(format!(
                "{}, line {}: `{}` in the column {name} {problem}",
                statement.name,
                row.line,
                clipped(cell, 60)
            ))
        };
        let item = |row: &Row| Item {
            values: Vec::new(),
            line: Some(row.line),
            seq: None,
            call: None,
            time: None,
            outcome: None,
        };
        let mut items: Vec<_> = statement.rows.iter().map(item).collect();
        for (column, is_number) in are_numbers.iter().enumerate() {
            let cells =
                || statement.rows.iter().map(|row| (row, row.cells.get(column).map_or("", String::as_str)));
            let mark = self.mark_in(statement, column);
            for ((row, cell), item) in cells().zip(&mut items) {
                if is_scientific(cell) {
                    return Err(fail(
                        row,
                        column,
                        "is in scientific notation, and may have been rounded by a spreadsheet; format the column as text, and export it again",
                    ));
                }
                let readings = Some(Readings::of(cell)).filter(|_| *is_number && !cell.is_empty());
                if readings
                    .is_some_and(|it| mark.is_none() && (it.is_ambiguous() || it.shows_mark() == Some(',')))
                {
                    return Err(fail(
                        row,
                        column,
                        "could have a decimal point or a decimal comma; say which with --decimal . or --decimal ,",
                    ));
                }
                item.values.push(match readings.map(|readings| readings.with_mark(mark)) {
                    Some(Some(number)) => self.format_number(number),
                    // A key that is not a number is no error. It is kept as text, and reported as missing
                    // from the log.
                    Some(None) if column > 0 => {
                        return Err(fail(
                            row,
                            column,
                            "is not a number; correct it, or leave such rows out with --only",
                        ));
                    }
                    _ => cell.into(),
                });
            }
        }
        Ok(items)
    }
}

/// As in `1.23457E+15`.
fn is_scientific(cell: &str) -> bool {
    cell.split_once("E+").is_some_and(|(digits, exponent)| {
        digits.replace(',', ".").parse::<f64>().is_ok() && exponent.parse::<u8>().is_ok()
    })
}

impl Pair {
    fn of_log(item: Item) -> Self {
        Self { statement: None, log: Some(item) }
    }

    fn of_statement(item: Item) -> Self {
        Self { statement: Some(item), log: None }
    }
}

/// Pairs rows and calls whose first `fields` values are equal, and leaves the rest in their lists.
fn pair_equal(rows: &mut Vec<Item>, calls: &mut Vec<Item>, fields: usize) -> Vec<Pair> {
    let key = |item: &Item| item.values.iter().take(fields).cloned().collect::<Vec<_>>();
    let mut waiting = BTreeMap::<_, VecDeque<_>>::new();
    calls.drain(..).for_each(|call| waiting.entry(key(&call)).or_default().push_back(call));
    let mut pairs = Vec::new();
    for row in std::mem::take(rows) {
        match waiting.get_mut(&key(&row)).and_then(VecDeque::pop_front) {
            Some(call) => pairs.push(Pair { statement: Some(row), log: Some(call) }),
            None => rows.push(row),
        }
    }
    calls.extend(waiting.into_values().flatten());
    calls.sort_by_key(|call| call.seq);
    pairs
}

impl Reconciliation {
    /// Pairs each call whose id was erased with one of the remaining `rows` that has the call's other values.
    fn pair_without_ids(&mut self, rows: &mut Vec<Item>) {
        let mut waiting = BTreeMap::<_, Vec<_>>::new();
        for pair in &mut self.not_comparable {
            let values = pair.log.as_ref().and_then(|call| call.values.split_first());
            if let Some((_, others)) = values.filter(|(id, others)| {
                id.is_empty() && !others.is_empty() && !others.contains(&String::new())
            }) {
                waiting.entry(others.to_vec()).or_default().push(pair);
            }
        }
        let before = rows.len();
        rows.retain(|row| {
            let pair = waiting.get_mut(row.values.get(1..).unwrap_or_default()).and_then(Vec::pop);
            pair.map(|pair| pair.statement = Some(row.clone())).is_none()
        });
        if rows.len() < before {
            let rows = counted(before - rows.len(), "row");
            self.notes.push(format!(
                "{rows} could be matched only by the values that an erasure has left, and not by id"
            ));
        }
    }

    fn compare(
        &mut self,
        mut rows: Vec<Item>,
        Logged { mut done, mut uncertain, mut without_effect }: Logged,
    ) {
        let matched = pair_equal(&mut rows, &mut done, usize::MAX);
        self.uncertain = pair_equal(&mut rows, &mut uncertain, usize::MAX);
        let mut seen = BTreeSet::new();
        let paired = matched.iter().chain(&self.uncertain).filter_map(|pair| pair.statement.as_ref());
        let repeats: Vec<_> =
            paired.filter(|row| !seen.insert(row.values.clone())).filter_map(|row| row.line).collect();
        let is_duplicate = |item: &mut Item| seen.contains(&item.values);
        self.duplicates.extend(rows.extract_if(.., is_duplicate).map(Pair::of_statement));
        self.duplicates.extend(done.extract_if(.., is_duplicate).map(Pair::of_log));
        self.differing = pair_equal(&mut rows, &mut done, 1);
        self.differing.extend(pair_equal(&mut rows, &mut uncertain, 1));
        self.uncertain.extend(uncertain.into_iter().map(Pair::of_log));
        self.not_in_log = pair_equal(&mut rows, &mut without_effect, usize::MAX);
        self.pair_without_ids(&mut rows);
        self.not_in_log.extend(rows.into_iter().map(Pair::of_statement));
        self.not_in_log.sort_by_key(|pair| pair.statement.as_ref().map(|row| row.line));
        self.not_in_statement = done.into_iter().map(Pair::of_log).collect();

        self.matched = matched.len();
        let differences = [&self.not_in_log, &self.not_in_statement, &self.duplicates, &self.differing];
        self.ok = differences.iter().all(|found| found.is_empty())
            && self.not_comparable.iter().all(|pair| pair.statement.is_some());
        if !repeats.is_empty() {
            let lines = clipped(&Vec::from_iter(repeats.iter().map(u64::to_string)).join(", "), 200);
            self.notes.push(format!(
                "both sides have the same values more than once; check that these lines were meant: {lines}"
            ));
        }
        let unsigned = |item: &Option<Item>| {
            Vec::from_iter(
                item.iter().flat_map(|it| &it.values).map(|it| it.trim_start_matches('-').to_owned()),
            )
        };
        if self.differing.iter().any(|pair| unsigned(&pair.statement) == unsigned(&pair.log)) {
            self.notes.push("some amounts differ only in their sign; if the statement has outgoing money as negative, add --ignore-sign".into());
        }
    }
}
