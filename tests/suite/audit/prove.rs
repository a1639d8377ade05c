//! `audit prove` and `audit verify-proof`.

use serde_json::{Value, json};

use crate::support::shop::{amount, shop, text};
use crate::support::{Project, Ran};

impl Project {
    pub(crate) fn prove(&self, words: &[&str]) -> Ran {
        self.run(&[&["audit", "prove", "--json"], words].concat())
    }

    pub(crate) fn log_key(&self) -> String {
        self.run(&["audit", "key"]).exits(0).stdout.trim().into()
    }

    /// Makes a payment, which takes three records, and keeps a checkpoint in the file `name`.
    pub(crate) fn pay_and_sign(&self, name: &str) -> &Self {
        self.call_as("alice", "pay", &amount(17)).exits(0);
        self.write(name, self.run(&["audit", "checkpoint"]).exits(0).stdout)
    }
}

/// Checks a proof where there is no store and no configuration.
fn check(proof: &Value, key: &str, more: &[&str]) -> Ran {
    let elsewhere = Project::empty();
    elsewhere.write("proof", proof.to_string());
    elsewhere.run(&[&["audit", "verify-proof", "proof", "--json", "--key", key], more].concat())
}

/// `proof` with the first `old` replaced in the string at `pointer`.
pub(crate) fn edited(proof: &Value, pointer: &str, old: &str, new: &str) -> Value {
    let mut proof = proof.clone();
    let field = proof.pointer_mut(pointer).unwrap();
    assert!(text(field).contains(old), "no {old} in {field}");
    *field = text(field).replacen(old, new, 1).into();
    proof
}

/// `proof` with one bit flipped in each of its hashes in turn.
pub(crate) fn flips(proof: &Value) -> Vec<Value> {
    let flip = |(at, hash): (usize, &Value)| {
        let digit = &text(hash)[..1];
        let other = format!("{:x}", u8::from_str_radix(digit, 16).unwrap() ^ 1);
        edited(proof, &format!("/hashes/{at}"), digit, &other)
    };
    proof["hashes"].as_array().unwrap().iter().enumerate().map(flip).collect()
}

#[test]
fn one_record_is_proved_with_only_the_key() {
    let shop = shop();
    let key = shop.pay_and_sign("first").pay_and_sign("second").log_key();
    let bare = shop.prove(&["--record", "3"]).exits(0).last();
    assert!(!bare.to_string().contains("alice"));
    let found = check(&bare, &key, &[]).exits(0).last();
    assert_eq!((&found["record"], &found["body"], &found["size"]), (&shop.log()[3], &Value::Null, &json!(6)));

    let proof = shop.prove(&["--record", "3", "--payload"]).exits(0).last();
    assert_eq!(check(&proof, &key, &[]).exits(0).last()["body"]["input"]["args"], amount(17));
    shop.write("proof", format!("\u{feff}{proof:#}").replace('\n', "\r\n"));
    shop.run(&["audit", "verify-proof", "proof", "--key", &key]).exits(0).says("record 3 is in");

    let with = |field: &str, value: Value| {
        let mut proof = proof.clone();
        proof[field] = value;
        proof
    };
    let forgeries = [
        (edited(&proof, "/record", "allow", "deny"), "bad_proof"),
        (edited(&proof, "/record", r#""seq":3"#, r#""seq":18446744073709551615"#), "bad_proof"),
        (edited(&proof, "/payload/body", "alice", "alicia"), "payload_changed"),
        (edited(&proof, "/checkpoint", "\n6\n", "\n5\n"), "wrong_key"),
        (with("checkpoint", json!("")), "bad_checkpoint"),
        (with("checkpoint", json!(shop.read("first"))), "bad_proof"),
        (with("approved_by", json!("maria")), "bad_proof"),
        (with("format", json!(2)), "bad_proof"),
        (json!([]), "bad_proof"),
    ];
    for (forged, damage) in forgeries.into_iter().chain(flips(&proof).into_iter().map(|p| (p, "bad_proof"))) {
        assert_eq!(check(&forged, &key, &[]).exits(1).last()["damage"], damage, "{forged}");
    }
    let stranger = crate::support::shop::shop().pay_and_sign("first").log_key();
    assert_eq!(check(&proof, &stranger, &[]).exits(1).last()["damage"], "wrong_key");
    check(&proof, &stranger, &["--key", &key]).exits(0);
}

#[test]
fn a_later_checkpoint_is_proved_to_continue_an_earlier_one() {
    let shop = shop();
    let key = shop.pay_and_sign("first").pay_and_sign("second").pay_and_sign("third").log_key();
    let held = |name| shop.path(name).display().to_string();
    let now = shop.prove(&["--from", "first"]).exits(0).last();
    let found = check(&now, &key, &["--checkpoint", &held("first")]).exits(0).last();
    assert_eq!((&found["from"], &found["size"]), (&json!(3), &json!(9)));
    assert_eq!(check(&now, &key, &["--checkpoint", &held("second")]).exits(1).last()["damage"], "forked");
    flips(&now).iter().for_each(|forged| drop(check(forged, &key, &[]).exits(1)));

    let then = shop.prove(&["--from", "first", "--to", "second"]).exits(0).last();
    assert_eq!(check(&then, &key, &[]).exits(0).last()["size"], 6);
    shop.prove(&["--from", "second", "--to", "first"]).exits(1).says("covers 3 records");
    shop.write("foreign", crate::support::shop::shop().pay_and_sign("first").read("first"));
    shop.prove(&["--from", "foreign"]).exits(1).says("another key");
}

#[test]
fn exports_and_increments_give_the_proofs_that_the_store_does() {
    let shop = shop();
    shop.pay_and_sign("first").pay_and_sign("second").pay_and_sign("third");
    shop.run(&["audit", "export", "whole", "--payloads"]).exits(0);
    shop.run(&["audit", "export", "part", "--payloads", "--from", "second"]).exits(0);
    for question in
        [&["--record", "6", "--payload"][..], &["--record", "7", "--payload"], &["--from", "second"]]
    {
        let expected = shop.prove(question).exits(0).stdout;
        for export in ["whole", "part"] {
            assert_eq!(shop.prove(&[&[export], question].concat()).exits(0).stdout, expected);
        }
    }
    for question in [["--record", "5"], ["--record", "0"], ["--from", "first"]] {
        shop.prove(&[&["part"], &question[..]].concat()).exits(2).says("starts at record 6");
    }
    shop.prove(&["--record", "9"]).exits(2).says("no record 9");
    shop.prove(&["nowhere", "--record", "0"]).exits(2).says("no export");
    shop.run(&["audit", "export", "bare"]).exits(0);
    shop.prove(&["bare", "--record", "0", "--payload"]).exits(1).says("is not there");

    shop.replace("whole/records.jsonl", r#""seq":4,"#, r#""seq":4, "#);
    assert_eq!(shop.prove(&["whole", "--from", "first"]).exits(1).says("no such proof").stdout, "");
    shop.write("whole/records.jsonl", "").prove(&["whole", "--record", "0"]).exits(1).says("stops after 0");

    shop.run(&["audit", "erase", "--principal", "alice"]).exits(0);
    shop.prove(&["--record", "0", "--payload"]).exits(1).says("was erased");
    shop.prove(&["--record", "0"]).exits(0);
}
