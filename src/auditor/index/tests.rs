use serde_json::json;

use super::*;
use crate::audit::{DamageKind, Entry, Kind};
use crate::auditor::{Filter, Page, Take, VerifyOptions, search, verify_store};
use crate::contract::Seam;

/// More than one segment.
const SIZE: u64 = RECORDS + 500;

fn grow(store: &Store, seqs: Range<u64>) {
    let append = |tx: &Tx<'_>, seq: u64| {
        let tool = Some(format!("tool{}", seq % 3));
        let entry = Entry { kind: Kind::Decision, seam: Some(Seam::BeforeTool), tool, ..Entry::default() };
        tx.append(entry, &json!({"input": {"args": {"order": format!("order{}", seq % 1000)}}})).map(drop)
    };
    store.write(|tx| seqs.clone().try_for_each(|seq| append(tx, seq))).unwrap();
}

fn found(store: &Store, order: u64, tool: Option<u64>, take: Take) -> Vec<u64> {
    let value = Some(format!("order{order}"));
    let tool = tool.map(|tool| format!("tool{tool}"));
    let filter = Filter { value, tool, ..Filter::default() };
    let mut seqs = Vec::new();
    search(store, &filter, Page { take, ..Page::default() }, |told| {
        seqs.push(told.record.seq);
        Ok(())
    })
    .unwrap();
    seqs
}

fn candidates(store: &Store, field: Field, value: &str) -> usize {
    let query = Query { terms: vec![vec![Term::new(store.pseudonyms(), field, value)]], ..Query::default() };
    let mut count = 0;
    let mut visit = |seqs: &[u64]| {
        count += seqs.len();
        Ok(true)
    };
    Index::open(store).unwrap().candidates(&query, 0..u64::MAX, false, &mut visit).unwrap();
    count
}

#[test]
fn a_search_finds_every_match_however_far_the_index_has_got() {
    let store = Store::in_memory().unwrap();
    let mut size = 0;
    for next in [10, 70, 1010, RECORDS - 1, RECORDS, RECORDS + 30, SIZE] {
        grow(&store, size..next);
        size = next;
        for order in [0, 7, 767, 768, 797] {
            let all: Vec<_> = (order..size).step_by(1000).collect();
            assert_eq!(found(&store, order, None, Take::All), all, "{size}");
            assert_eq!(found(&store, order, None, Take::Last(2)), all[all.len().saturating_sub(2)..]);
            assert_eq!(
                found(&store, order, Some(1), Take::All),
                Vec::from_iter(all.into_iter().filter(|seq| seq % 3 == 1))
            );
        }
    }
    assert_eq!(candidates(&store, Field::Value, "order7"), 34);

    store.write(|tx| forget_payloads(tx, 0, &[(0, 2007)])).unwrap();
    assert_eq!(candidates(&store, Field::Value, "order7"), 31);
    assert_eq!(candidates(&store, Field::Tool, "tool0") as u64, SIZE.div_ceil(3));
}

#[test]
fn verification_finds_an_index_that_hides_a_record_and_reindexing_mends_it() {
    let store = Store::in_memory().unwrap();
    grow(&store, 0..200);
    while index_more(&store).unwrap() {}
    let damage = || verify_store(&store, &VerifyOptions::default()).unwrap().damage.map(|damage| damage.kind);
    assert_eq!(damage(), None);
    store.write(|tx| forget_payloads(tx, 0, &[(7, 7)])).unwrap();
    assert!(found(&store, 7, None, Take::All).is_empty());
    assert_eq!(damage(), Some(DamageKind::CorruptStore));
    reindex(&store, Default::default()).unwrap();
    assert_eq!((damage(), found(&store, 7, None, Take::All)), (None, vec![7]));
}
