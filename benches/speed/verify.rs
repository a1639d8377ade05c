//! `seamgate audit verify` on a million records, beside `sha256sum` of the same files.

use std::collections::HashMap;
use std::env;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ed25519_dalek::{Signer, SigningKey};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Scale;
use crate::process::{self, Cost};
use crate::report::Target::AtLeast;
use crate::report::{heading, targets};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/audit/sample/export");

pub(crate) fn run(scale: Scale) -> Result<()> {
    let records: u64 = scale.pick(1_000_000, 10_000);
    heading("Export | Command | Wall | CPU | Records a second | Peak memory | CPU against sha256sum");
    let mut results = Vec::new();
    for files in [&["records.jsonl"][..], &["records.jsonl", "payloads.jsonl"]] {
        let scratch = process::scratch()?;
        let (folder, payloads) = (scratch.path(), files.len() > 1);
        let root = write_log(folder, records, payloads)?;
        let key = sign(folder, records, &root, payloads)?;

        let mut sum = Command::new("sha256sum");
        sum.args(files).current_dir(folder);
        let earlier =
            env::var_os("SEAMGATE_EARLIER_BIN").map(|binary| ("The earlier binary", Command::new(binary)));
        let mut verifiers: Vec<_> =
            [("`audit verify`", process::seamgate())].into_iter().chain(earlier).collect();
        for (_, verify) in &mut verifiers {
            verify.args(["audit", "verify", "--json", "--key", &key]).arg(folder);
        }

        let (mut ours, mut theirs) = (vec![Vec::new(); verifiers.len()], Vec::new());
        for _ in 0..scale.pick(5, 1) {
            theirs.push(process::measure(&mut sum)?.0);
            for ((_, verify), costs) in verifiers.iter_mut().zip(&mut ours) {
                let (cost, stdout) = process::measure(verify)?;
                let report: Value = serde_json::from_str(&stdout)?;
                let says = |field, value: Value| report.get(field) == Some(&value);
                ensure!(says("trusted", true.into()) && says("records", records.into()), "{report}");
                costs.push(cost);
            }
        }
        if let [now, before] = ours.as_slice() {
            let ratio = Cost::typical(before).wall.div_duration_f64(Cost::typical(now).wall);
            let label = if payloads { "With payloads" } else { "The rate against the earlier binary's" };
            results.push((label, ratio, AtLeast(1.6)));
        }

        let bytes = files.iter().map(|name| Ok(folder.join(name).metadata()?.len())).sum::<Result<u64>>()?;
        let export =
            format!("{}, {} MB", if payloads { "With payloads" } else { "Records" }, bytes / 1_000_000);
        let baseline = Cost::typical(&theirs);
        let costs = ours.iter().map(|costs| Cost::typical(costs));
        for ((name, mut command), cost) in
            verifiers.into_iter().zip(costs).chain([(("`sha256sum`", sum), baseline)])
        {
            let (wall, cpu) = (cost.wall.as_secs_f64(), cost.cpu.as_secs_f64());
            println!(
                "| {export} | {name} | {wall:.2} s | {cpu:.2} s | {:.0} | {:.1} MB | {:.2} |",
                records as f64 / wall,
                process::peak_megabytes(&mut command)?,
                cpu / baseline.cpu.as_secs_f64()
            );
        }
    }
    if !results.is_empty() {
        targets(&results);
    }
    Ok(())
}

/// A record that Seamgate wrote and its payload's line, each without the fields that place it in a log.
struct Template {
    record: String,
    payload: Option<String>,
}

/// The sample's records, but for its erasure and what that erased.
fn templates() -> Result<Vec<Template>> {
    let read = |name| fs::read_to_string(Path::new(SAMPLE).join(name));
    let (records, payloads) = (read("records.jsonl")?, read("payloads.jsonl")?);
    let payloads: HashMap<_, _> = payloads.lines().filter_map(|line| line.split_once(',')).collect();
    let mut templates = Vec::new();
    for (seq, line) in records.lines().enumerate() {
        let payload = payloads.get(format!(r#"{{"seq":{seq}"#).as_str()).copied();
        if !line.contains(r#""erased":"#) && payload.is_none_or(|rest| rest.starts_with(r#""salt""#)) {
            let record = line.splitn(4, ',').nth(3).context("a record has only v, seq and prev")?;
            templates.push(Template { record: record.into(), payload: payload.map(String::from) });
        }
    }
    Ok(templates)
}

fn sha256(parts: &[&[u8]]) -> [u8; 32] {
    parts.iter().fold(Sha256::new(), Digest::chain_update).finalize().into()
}

/// Chains the templates over and over, and returns the root.
fn write_log(folder: &Path, count: u64, with_payloads: bool) -> Result<[u8; 32]> {
    let create = |name| File::create(folder.join(name)).map(BufWriter::new);
    let mut records = create("records.jsonl")?;
    let mut payloads = with_payloads.then(|| create("payloads.jsonl")).transpose()?;
    let (mut last, mut edge) = ([0; 32], Vec::<[u8; 32]>::new());
    let join = |right: [u8; 32], left: [u8; 32]| sha256(&[&[1], &left, &right]);
    for (seq, template) in (0..count).zip(templates()?.iter().cycle()) {
        let line = format!(r#"{{"v":1,"seq":{seq},"prev":"{}",{}"#, hex::encode(last), template.record);
        writeln!(records, "{line}")?;
        if let (Some(payloads), Some(rest)) = (&mut payloads, &template.payload) {
            writeln!(payloads, r#"{{"seq":{seq},{rest}"#)?;
        }
        last = sha256(&[&[0], line.as_bytes()]);
        let subtree = edge.drain(edge.len() - seq.trailing_ones() as usize..).rev().fold(last, join);
        edge.push(subtree);
    }
    // Otherwise the disk would be catching up during the measurements.
    for file in [records].into_iter().chain(payloads) {
        file.into_inner()?.sync_all()?;
    }
    if with_payloads {
        process::measure(Command::new("cp").arg("-R").arg(Path::new(SAMPLE).join("bundles")).arg(folder))?;
    }
    edge.into_iter().rev().reduce(join).context("the sample has no records")
}

/// Writes the checkpoint and the manifest, and returns the verifier key.
fn sign(folder: &Path, records: u64, root: &[u8; 32], payloads: bool) -> Result<String> {
    let (origin, secret) = (format!("seamgate/{:032}", 0), SigningKey::from_bytes(&[0; 32]));
    let public = [&[1], secret.verifying_key().as_bytes().as_slice()].concat();
    let [a, b, c, d, ..] = sha256(&[origin.as_bytes(), b"\n", &public]);
    let key = format!("{origin}+{}+{}", hex::encode([a, b, c, d]), BASE64.encode(public));
    let text = format!("{origin}\n{records}\n{}\n", BASE64.encode(root));
    let signature =
        BASE64.encode([[a, b, c, d].as_slice(), &secret.sign(text.as_bytes()).to_bytes()].concat());
    fs::write(folder.join("checkpoint"), format!("{text}\n\u{2014} {origin} {signature}\n"))?;
    let manifest = format!("{{\"format\":1,\"keys\":[\"{key}\"],\"payloads\":{payloads}}}\n");
    fs::write(folder.join("manifest.json"), manifest)?;
    Ok(key)
}
