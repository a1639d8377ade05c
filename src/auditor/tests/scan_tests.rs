//! Readers of the whole log, while it is being written.

use std::cell::Cell;

use super::*;

impl Log {
    /// Writes, and then says whether the write-ahead log can be emptied, which any open snapshot prevents.
    fn has_no_reader(&self) -> bool {
        append(&self.store, 1);
        let connection = rusqlite::Connection::open(self.path("store.db")).unwrap();
        connection.busy_timeout(std::time::Duration::ZERO).unwrap();
        !connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0)).unwrap()
    }
}

#[test]
fn a_search_holds_no_snapshot_while_its_consumer_works() {
    for (take, expected) in [(Take::All, 0..1000), (Take::First(750), 0..750), (Take::Last(800), 200..1000)] {
        let log = Log::with(1000);
        let mut seqs = Vec::new();
        let found = search(&log.store, &Filter::default(), Page { take, ..Page::default() }, |told| {
            assert!(told.record.seq % 200 != 0 || log.has_no_reader());
            assert_eq!(told.body.is_null(), told.record.seq % 2 == 1);
            seqs.push(told.record.seq);
            Ok(())
        });
        assert_eq!(found.unwrap().is_some(), take != Take::All);
        assert_eq!(seqs, expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_verification_holds_no_snapshot_and_survives_an_erasure() {
    // In the second case, the erasure removes a payload that its record does not list.
    for (owned_up_to, damage) in [((900, 900), None), ((902, 902), Some(PayloadMissing))] {
        let log = Log::with(1000);
        let bodies = Cell::new(0);
        let read = |verified: &VerifiedRecord<'_>| {
            bodies.update(|count| count + u64::from(verified.body.is_some()));
            if verified.seq > 0 {
                return Ok(());
            }
            assert!(log.has_no_reader());
            log.store.write(|tx| {
                let erasure = Entry { kind: Kind::Erasure, erased: vec![owned_up_to], ..Entry::default() };
                tx.erase_payloads((900, 900), tx.append(erasure, &Value::Null)?)
            })
        };
        let options = VerifyOptions { reader: Reader(Some(&read)), ..Default::default() };
        let report = verify_store(&log.store, &options).unwrap();
        assert_eq!(report.damage.as_ref().map(|damage| damage.kind), damage, "{report}");
        if damage.is_none() {
            assert_eq!((report.records, report.payloads, report.erased), (1000, Some(499), Some(1)));
            assert_eq!(bodies.get(), 499);
        }
    }
}

#[test]
fn records_of_any_size_are_each_read_once_in_either_order() {
    let log = Log::with(300);
    let large = json!("x".repeat(3 << 20));
    log.store.write(|tx| (0..5).try_for_each(|_| tx.append(Entry::default(), &large).map(drop))).unwrap();
    append(&log.store, 300);
    for latest_first in [false, true] {
        let mut seqs = Vec::new();
        let scanned = Scan { latest_first, ..Scan::whole(&log.store).unwrap() }.visit(&log.store, |logged| {
            seqs.push(if latest_first { 604 - logged.seq } else { logged.seq });
            Ok(true)
        });
        assert_eq!(scanned.map(|()| seqs).unwrap(), (0..605).collect::<Vec<_>>());
    }
}
