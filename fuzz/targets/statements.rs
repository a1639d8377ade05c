//! Reading a bank statement loses no row and changes no amount.

use rust_decimal::Decimal;

use super::number::Readings;
use super::statement::Statement;
use crate::fuzzing::{Target, literals};

const NUMBERS: &str = "src/auditor/reconcile/number.rs";

pub(crate) const TARGETS: &[Target] = &[
    Target {
        name: "statement",
        check: statement,
        seeds: statements,
        sources: &["src/auditor/reconcile/statement.rs"],
    },
    Target { name: "amount", check: amount, seeds: || literals(NUMBERS), sources: &[NUMBERS] },
];

fn statements() -> Vec<Vec<u8>> {
    let statements = [
        "id,amount,note\nre_1,420.00,\"two\nlines\"\n\nre_2,\"1,234.50\",\nTotal:,1654.50,\n",
        "Account 7\r\n\r\nID;Amount\r\n=\"007\";1.234,50 €\r\nID;Amount\r\n'8;(5)\r\n",
        "\u{feff}note\tamount\tid\rx\t5-\ta\r",
        "id|amount\na|1|more\n",
    ];
    statements.map(Vec::from).into()
}

/// Each row's line and cells, including the row of totals.
fn rows(bytes: impl AsRef<[u8]>) -> Result<Vec<(u64, Vec<String>)>, String> {
    let (rows, total) = Statement::parse(bytes.as_ref(), &["id", "amount"])?;
    Ok(rows.into_iter().chain(total).map(|row| (row.line, row.cells)).collect())
}

fn statement(input: &[u8]) {
    let found = rows(input);
    if let Ok(found) = &found {
        assert!(found.iter().all(|(_, cells)| cells.len() == 2), "{found:?}");
        assert!(found.is_sorted_by(|earlier, later| earlier.0 < later.0), "{found:?}");
    }
    let Ok(text) = str::from_utf8(input) else { return };
    if text.starts_with('\u{feff}') || text.contains('\0') {
        return;
    }

    // The encoding and the line endings make no difference.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(rows(text.replace('\n', "\r\n")), found);
    assert_eq!(rows(utf16), found);

    // A payer chooses the text of a note, which must not add or hide a row.
    let first = (2, vec!["a".to_owned(), "1".to_owned()]);
    let last = (3 + text.matches('\n').count() as u64, vec!["b".to_owned(), "2".to_owned()]);
    let with_note = |note: &str| rows(format!("id,amount,note\na,1,{note}\nb,2,\n"));
    let quoted = format!("\"{}\"", text.replace('"', "\"\""));
    assert_eq!(with_note(&quoted), Ok(vec![first, last.clone()]));
    assert!(with_note(&text).ok().is_none_or(|found| found.last() == Some(&last)));
}

fn amount(input: &[u8]) {
    let Ok(cell) = str::from_utf8(input) else { return };
    let readings = Readings::of(cell);
    let swap = |character| match character {
        '.' => ',',
        ',' => '.',
        other => other,
    };
    let swapped = Readings::of(&cell.chars().map(swap).collect::<String>());
    assert_eq!((swapped.comma, swapped.point), (readings.point, readings.comma));

    for mark in ['.', ','] {
        let Some(number) = readings.with_mark(Some(mark)) else { continue };
        let digits: String = cell.chars().filter(|it| it.is_ascii_digit() || *it == mark).collect();
        let plain = format!("0{}", digits.trim_end_matches(mark).replace(mark, "."));
        assert_eq!(Decimal::from_str_exact(&plain).ok(), Some(number.abs()));
        let has_minus = cell.contains(['-', '\u{2212}', '\u{2013}']);
        assert!(if number < Decimal::ZERO {
            has_minus || cell.contains('(')
        } else {
            !has_minus || number.is_zero()
        });
        assert_eq!(Readings::of(&number.to_string()).point, Some(number));
    }
}
