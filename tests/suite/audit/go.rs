//! Go's `sumdb/note` and `sumdb/tlog` judge our checkpoints and proofs.

use std::fs::File;
use std::process::Command;

use crate::audit::prove::{edited, flips};
use crate::support::Ran;
use crate::support::shop::shop;

#[test]
#[ignore = "needs Go and golang.org/x/mod, which .ci/install.d/go installs"]
fn go_accepts_our_checkpoints_and_proofs_and_refuses_altered_ones() {
    let (shop, stranger) = (shop(), shop().pay_and_sign("any").log_key());
    let mut build = Command::new("go");
    build.args(["build", "-o"]).arg(shop.path("check"));
    build.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/go/main.go"));
    Ran::from(build.output().expect("go is not on PATH")).exits(0);
    let go = |what: &str, key: &str, input: &str| {
        let input = File::open(shop.write("input", input).path("input")).unwrap();
        Ran::from(Command::new(shop.path("check")).args([what, key]).stdin(input).output().unwrap())
    };

    // Each denied call is one record, so there is a checkpoint of every size.
    let sizes = 1..=13;
    for size in sizes.clone() {
        shop.call_as("fin", "pay", &crate::support::shop::amount(size)).exits(3);
        shop.write(&size.to_string(), shop.run(&["audit", "checkpoint"]).exits(0).stdout);
    }
    let key = shop.log_key();
    for size in sizes {
        let (to, line) = (size.to_string(), format!("\n{size}\n"));
        let checkpoint = shop.read(&to);
        go("checkpoint", &key, &checkpoint).exits(0).says(&format!("{size} records"));
        go("checkpoint", &key, &checkpoint.replace(&line, "\n99\n")).exits(1).says("invalid signature");
        go("checkpoint", &stranger, &checkpoint).exits(1).says("no verifiable signatures");

        for seq in 0..size {
            let inclusion = shop.prove(&["--record", &seq.to_string(), "--to", &to]).exits(0).last();
            let consistency = shop.prove(&["--from", &(seq + 1).to_string(), "--to", &to]).exits(0).last();
            go("proof", &key, &inclusion.to_string()).exits(0).says(&format!("{size} includes {seq}"));
            go("proof", &key, &consistency.to_string())
                .exits(0)
                .says(&format!("{size} continues {}", seq + 1));
            let record = edited(&inclusion, "/record", "deny", "allow");
            for altered in [vec![record], flips(&inclusion), flips(&consistency)].concat() {
                go("proof", &key, &altered.to_string()).exits(1).says("invalid transparency proof");
            }
        }
    }
}
