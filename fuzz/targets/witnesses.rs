//! A cosignature counts only if the witness made it, for that checkpoint and that time.

use std::fs;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ed25519_dalek::{Signer, SigningKey};
use sha2::{Digest, Sha256};

use super::{Target, in_repository};
use crate::audit::{SignedCheckpoint, WitnessKey, Witnesses};

const SOURCES: &[&str] = &["src/audit/witness.rs", "src/audit/note.rs"];
const COSIGNED_AT: i64 = 1_800_000_000;

pub(super) const TARGETS: &[Target] = &[
    Target { name: "witness", check: answer, seeds: answers, sources: SOURCES },
    Target { name: "cosigned", check: cosigned, seeds: checkpoints, sources: SOURCES },
];

static CHECKPOINT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string(in_repository("tests/fixtures/format-1/export/checkpoint")).unwrap());

static WITNESSES: LazyLock<[Witness; 2]> =
    LazyLock::new(|| [Witness::new("one.example", 1), Witness::new("two.example", 2)]);

struct Witness {
    key: WitnessKey,
    /// Its cosignature of `CHECKPOINT`, without the line ending.
    line: String,
}

impl Witness {
    fn new(name: &str, seed: u8) -> Self {
        let secret = SigningKey::from_bytes(&[seed; 32]);
        let public = [&[4], secret.verifying_key().as_bytes().as_slice()].concat();
        let digest: [u8; 32] =
            Sha256::new().chain_update(name).chain_update("\n").chain_update(&public).finalize().into();
        let id = &digest[..4];
        let message = format!("cosignature/v1\ntime {COSIGNED_AT}\n{}\n", body(&CHECKPOINT));
        let signature = secret.sign(message.as_bytes()).to_bytes();
        let cosignature = [id, &COSIGNED_AT.to_be_bytes(), &signature].concat();
        Self {
            key: format!("{name}+{}+{}", hex::encode(id), BASE64.encode(public)).parse().unwrap(),
            line: format!("\u{2014} {name} {}", BASE64.encode(cosignature)),
        }
    }
}

fn body(note: &str) -> &str {
    note.rsplit_once("\n\n").unwrap().0
}

fn answers() -> Vec<Vec<u8>> {
    let [one, two] = WITNESSES.each_ref().map(|witness| &witness.line);
    let answers =
        [format!("{one}\n"), format!("{two}\r\n{one}"), format!("\u{2014} other AAAAAAAA\n{two}\n")];
    answers.map(Vec::from).into()
}

/// The checkpoint gains the witness's own line, and nothing else from its answer.
fn answer(input: &[u8]) {
    let answer = String::from_utf8_lossy(input);
    let checkpoint = SignedCheckpoint::parse(CHECKPOINT.as_bytes()).unwrap();
    let Witness { key, line } = &WITNESSES[0];
    let expected = answer.lines().any(|given| given == line).then(|| format!("{}{line}\n", *CHECKPOINT));
    assert_eq!(key.add_cosignature(&checkpoint, &answer).map(|cosigned| cosigned.to_text()), expected);
}

fn checkpoints() -> Vec<Vec<u8>> {
    let [one, two] = WITNESSES.each_ref().map(|witness| &witness.line);
    let lines = [String::new(), format!("{one}\n{one}\n"), format!("{two}\n{one}\n")];
    lines.map(|lines| format!("{}{lines}", *CHECKPOINT).into_bytes()).into()
}

fn cosigned(input: &[u8]) {
    let Ok(checkpoint) = SignedCheckpoint::parse(input) else { return };
    let text = checkpoint.to_text();
    assert_eq!(text.as_bytes(), input);

    let witnesses =
        Witnesses::new(WITNESSES.iter().map(|witness| witness.key.clone()).collect(), None).unwrap();
    let counted = witnesses.of(&checkpoint);
    assert!(counted.is_empty() || body(&text) == body(&CHECKPOINT));
    assert!(counted.iter().all(|(_, time)| time.timestamp() == COSIGNED_AT));
    for Witness { key, line } in &*WITNESSES {
        let times = counted.iter().filter(|(name, _)| *name == key.name()).count();
        assert!(times <= usize::from(text.lines().any(|given| given == line)), "{counted:?}");
    }
}
