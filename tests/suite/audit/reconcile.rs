//! `audit reconcile`, on statements as banks and spreadsheets write them.

use serde_json::{Value, json};

use crate::audit::search::{auditors_copy, quarter};
use crate::support::shop::order;
use crate::support::{Project, Ran};

fn reconcile(desk: &Project, statement: impl AsRef<[u8]>, more: &[&str]) -> Ran {
    let words = "audit reconcile bank.csv q1 --tool refund --match order=Reference --match amount=Amount";
    desk.write("bank.csv", statement).run(&[&words.split(' ').collect::<Vec<_>>(), more].concat())
}

#[test]
fn each_kind_of_difference_is_listed() {
    let shop = quarter();
    shop.crash("after").call_as("bob", "refund", &order("A-5", 55));
    shop.orphan();
    let statement = "Reference,Amount\nA-2,900\nA-2,900\nA-3,800\nA-4,700\nA-5,55\nB-9,12\n";
    let desk = auditors_copy(&shop);
    let found = reconcile(&desk, statement, &["--json"]).exits(1).last();
    let sides = |list: &str| -> Value {
        let pairs = found[list].as_array().unwrap().iter();
        pairs.map(|pair| json!([pair["statement"]["line"], pair["log"]["values"]])).collect()
    };
    assert_eq!([&found["rows"], &found["matched"]], [6, 1]);
    assert_eq!(sides("duplicates"), json!([[3, null]]));
    assert_eq!(sides("differing"), json!([[4, ["A-3", "600"]]]));
    // The bank paid what was rejected, and something that the log never saw.
    assert_eq!(sides("not_in_log"), json!([[5, ["A-4", "700"]], [7, null]]));
    assert_eq!(sides("not_in_statement"), json!([[null, ["A-1", "40"]]]));
    assert_eq!(sides("uncertain"), json!([[6, ["A-5", "55"]]]));
    reconcile(&desk, statement, &[]).exits(1).says("line 7: Reference B-9, Amount 12");
}

#[test]
fn a_statement_reads_alike_however_it_was_saved() {
    let desk = auditors_copy(&quarter());
    let unicode_text = "\u{feff}Reference\tAmount\r\nA-1\t40\r\nA-2\t900\r\nA-3\t600\r\n".encode_utf16();
    reconcile(&desk, unicode_text.flat_map(u16::to_le_bytes).collect::<Vec<_>>(), &[]).exits(0);
    for (statement, options) in [
        ("Reference,Amount\nA-1,40\nA-2,900\nA-3,600", &[][..]),
        ("\u{feff}Amount, reference \r\n$40.00,A-1\r\n\r\n900.0,\"A-2\"\r\n600, A-3\r\n,\r\n", &[]),
        (
            "Bank of Ada\nMarch;;\n\nReference;Amount\nA-1;40,00 €\nA-2;900,00 €\nA-3;600,00 €\nTotal;1.540,00 €\n",
            &[],
        ),
        ("Reference,Amount\rA-1,(40.00)\rA-2,-900\rA-3,600.00-\r", &["--ignore-sign"]),
        ("Reference,Amount\nA-1,0.40\nA-2,9.00\nA-3,6.00\n", &["--scale", "amount=0.01"]),
        ("Reference,Amount\nA-1,40.000\nA-2,900.000\nA-3,600.000\n", &["--decimal", "."]),
        (
            "Type,Reference,Amount\nfee,F,n/a\nRefund,A-1,40\nRefund,A-2,900\nRefund,A-3,600\n",
            &["--only", "Type=refund"],
        ),
    ] {
        reconcile(&desk, statement, options).exits(0).says("3 of the statement's 3 rows matched");
    }
}

#[test]
fn what_single_amounts_would_hide_is_pointed_out() {
    let shop = quarter();
    let (desk, rows) = (auditors_copy(&shop), "Reference,Amount\nA-1,40\nA-2,900\nA-3,600\n");
    reconcile(&desk, format!("{rows}Total,9999"), &[]).exits(1).says("adds up to 1540");
    reconcile(&desk, rows.replace(",40", ",-40"), &["--ignore-sign"]).exits(2).says("money in for money out");
    reconcile(&desk, rows.replace(",40", ",€40").replace(",900", ",900 JPY"), &[]).exits(0).says("JPY, €");

    shop.set("tools.refund", "subjects.order = 'args.order'\nevidence = ['args.amount']");
    shop.run(&["audit", "erase", "--subject", "order=A-2"]).exits(0);
    let desk = auditors_copy(&shop);
    reconcile(&desk, rows, &[])
        .exits(0)
        .says("1 row could be matched only by the values that an erasure has left");
    reconcile(&desk, rows.replace("900", "901"), &[]).exits(1);
}

#[test]
fn an_ambiguous_statement_gets_a_message_that_names_the_cause() {
    let shop = quarter();
    let desk = auditors_copy(&shop);
    for (statement, cause) in [
        (&b"Reference,Amount\nA-1,40.000\n"[..], "--decimal"),
        (b"Reference,Amount\nA-1,1,040.00\n", "line 2 has more cells"),
        (b"Reference,Amount\n1.23457E+15,40\n", "rounded by a spreadsheet"),
        (b"Reference,Amount\nA-1,40 DR\n", "is not a number"),
        (b"Reference,Amount,amount\nA-1,40,41\n", "two columns"),
        (b"Reference,Amuont\nA-1,40\n", "no column `Amount`"),
        (b"Reference,Amount\nA-\xe9,40\n", "not UTF-8"),
        (b"Reference,Amount,Note\nA-1,40,\"rent\nA-2,50,\n", "line 2 opens a quote"),
        (b"PK\x03\x04", "workbook"),
        (b"", "empty"),
    ] {
        reconcile(&desk, statement, &[]).exits(2).says(cause);
    }
    reconcile(&desk, "Reference,Amount,Fee\n", &["--match", "fee=Fee"]).exits(2).says("its arguments are");

    let bare = Project::empty();
    shop.run(&["audit", "export", bare.path("q1").to_str().unwrap()]).exits(0);
    reconcile(&bare, "Reference,Amount\n", &[]).exits(2).says("--payloads");
}
