//! Decisions by the airline example and the coding control, whose rules have functions, comprehensions and
//! state, beside OPA on the same Rego and the input that we logged.

use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use seamgate::{Admission, CallRequest, Harness, HarnessBuilder, Principal, ToolResult};
use serde_json::{Value, json};

use crate::engines::Opa;
use crate::report::Target::AtMost;
use crate::report::{heading, mean, median, targets, timed, times};
use crate::{Scale, process};

/// A project, and the calls to time in it.
struct Example {
    name: &'static str,
    folder: PathBuf,
    harness: Harness,
    calls: Vec<(&'static str, CallRequest)>,
}

fn request(tool: &str, args: Value) -> CallRequest {
    CallRequest::new(Principal::new("ada"), tool, args).session("one")
}

fn seamgate(folder: &Path, words: &[&str]) -> Result<String> {
    let output = process::seamgate().current_dir(folder).args(words).output()?;
    ensure!(output.status.success(), "{words:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn airline(scratch: &Path) -> Result<Example> {
    let folder = scratch.join("airline");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/policies/examples/airline");
    process::measure(Command::new("cp").args(["-R", source]).arg(&folder))?;
    let harness = HarnessBuilder::from_config(folder.join("seamgate.toml"))?.build()?;

    let flight = |number, from, to| json!({"flight_number": number, "date": "2099-05-20", "origin": from, "destination": to, "status": "available"});
    let passenger = json!({"first_name": "Ada", "last_name": "Byron", "dob": "1990-01-01"});
    let profile =
        json!({"membership": "regular", "payment_methods": {"credit_card_1": {}, "gift_card_1": {}}});
    let reservation = json!({"reservation_id": "R1", "user_id": "ada", "origin": "AAA", "destination": "BBB",
        "flight_type": "round_trip", "cabin": "economy", "passengers": [passenger], "insurance": "no", "total_baggages": 1,
        "created_at": "2024-05-14T14:59:59", "flights": [flight("OUT", "AAA", "BBB"), flight("BACK", "BBB", "AAA")]});
    let search = json!({"origin": "AAA", "destination": "BBB", "date": "2099-05-20"});
    for (tool, args, result) in [
        ("get_user_details", json!({"user_id": "ada"}), profile),
        ("get_reservation_details", json!({"reservation_id": "R1"}), reservation),
        ("search_direct_flight", search, json!([flight("NEW", "AAA", "BBB")])),
    ] {
        let Admission::Permitted(_, ticket) = harness.gate().admit(request(tool, args)) else {
            anyhow::bail!("{tool} was not admitted");
        };
        harness.gate().settle(ticket, Ok(ToolResult::new(result.to_string())));
    }

    let leg = |number| json!({"flight_number": number, "date": "2099-05-20"});
    let booking = json!({"user_id": "ada", "origin": "AAA", "destination": "BBB", "flight_type": "one_way",
        "cabin": "economy", "flights": [leg("NEW")], "passengers": [passenger], "total_baggages": 0, "nonfree_baggages": 0,
        "payment_methods": [{"payment_id": "credit_card_1", "amount": 100}], "insurance": "no"});
    let change = json!({"reservation_id": "R1", "cabin": "economy", "flights": [leg("NEW"), leg("BACK")],
        "payment_id": "credit_card_1"});
    let calls = vec![
        ("Read a reservation", request("get_reservation_details", json!({"reservation_id": "R1"}))),
        ("Book", request("book_reservation", booking)),
        ("Change flights", request("update_reservation_flights", change)),
        ("Cancel, denied", request("cancel_reservation", json!({"reservation_id": "R1"}))),
    ];
    Ok(Example { name: "Airline", folder, harness, calls })
}

fn coding(scratch: &Path) -> Result<Example> {
    let folder = scratch.join("coding");
    seamgate(scratch, &["init", "--template", "coding", "coding"])?;
    let harness = HarnessBuilder::from_config(folder.join("seamgate.toml"))?.build()?;
    let shell = |command: &str| request("shell", json!({"command": command}));
    let calls = vec![
        ("Read a file", request("read", json!({"path": "src/main.rs"}))),
        ("Run the tests", shell("cargo test --quiet 2>&1 | tail -n 20")),
        ("Commit", shell("git add src/main.rs && git commit -m 'Mend the parser' && git status")),
        ("Read a secret, denied", shell("cat .env")),
    ];
    Ok(Example { name: "Coding", folder, harness, calls })
}

impl Example {
    /// OPA with the bundle that decided, and for each call the input that was logged. It must deny alike.
    fn opa(&self) -> Result<(Opa, Vec<Value>)> {
        let mut logged = Vec::new();
        for (_, call) in &self.calls {
            let admission = self.harness.gate().admit(call.clone());
            let record: Value = seamgate(&self.folder, &["audit", "show", "--json", "--tail=1"])?.parse()?;
            if let Admission::Permitted(_, ticket) = admission {
                self.harness.gate().settle(ticket, Ok(ToolResult::new("done")));
            }
            logged.push(record["body"].clone());
        }
        seamgate(&self.folder, &["audit", "export", "export", "--payloads"])?;
        let stored =
            fs::read_dir(self.folder.join("export/bundles"))?.next().context("no bundle was logged")??;
        let (bundle, policies): (Value, _) =
            (fs::read_to_string(stored.path())?.parse()?, self.folder.join("opa"));
        fs::create_dir(&policies)?;
        fs::write(policies.join("data.json"), bundle["data"].to_string())?;
        for (number, source) in bundle["sources"].as_array().into_iter().flatten().enumerate() {
            fs::write(policies.join(format!("{number}.rego")), source["text"].as_str().unwrap_or_default())?;
        }
        let outputs = "package main\ndecision := {name: [found | found := data.seamgate.before_tool[_][name]] | \
            some name in [\"allow\", \"deny\", \"pause\"]}";
        fs::write(policies.join("main.rego"), outputs)?;

        let opa = Opa::with_policies(&self.folder, policies);
        for body in &logged {
            let printed = opa.run(&["eval"], &body["input"])?;
            let sets = printed["result"][0]["expressions"][0]["value"]["deny"]
                .as_array()
                .context("OPA gave nothing")?;
            let mut theirs: Vec<_> =
                sets.iter().filter_map(Value::as_array).flatten().map(Value::to_string).collect();
            let findings = body["findings"].as_array().into_iter().flatten();
            let mut ours: Vec<_> = findings
                .filter(|found| found["kind"] != "allow")
                .map(|found| found["reason"].to_string())
                .collect();
            theirs.sort();
            ours.sort();
            ensure!(theirs == ours, "OPA denies for {theirs:?}, and we found {ours:?}");
        }
        Ok((opa, logged.iter().map(|body| body["input"].clone()).collect()))
    }

    fn time(&self, call: &CallRequest, repeats: usize) -> Result<f64> {
        let once = |_| Ok(timed(|| Ok(black_box(self.harness.gate().preview(call)?).verdict))?.0);
        Ok(median(&(0..repeats).map(once).collect::<Result<Vec<_>>>()?))
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let (scratch, mut ratios) = (process::scratch()?, Vec::new());
    for example in [airline(scratch.path())?, coding(scratch.path())?] {
        let (opa, inputs) = example.opa()?;
        let (mut all_ours, mut all_theirs) = (Vec::new(), Vec::new());
        heading(&format!("{} | Seamgate | OPA", example.name));
        for ((label, call), input) in example.calls.iter().zip(&inputs) {
            let round = |_| Ok((example.time(call, scale.pick(300, 20))?, opa.time(input)?));
            let (ours, theirs): (Vec<_>, Vec<_>) = (0..scale.pick(3, 1)).map(round).collect::<Result<_>>()?;
            times(label, [median(&ours), median(&theirs)]);
            all_ours.push(median(&ours));
            all_theirs.push(median(&theirs));
        }
        ratios.push((format!("{} against OPA", example.name), mean(&all_ours) / mean(&all_theirs)));
    }
    targets(&ratios.iter().map(|(label, ratio)| (label.as_str(), *ratio, AtMost(1.0))).collect::<Vec<_>>());
    Ok(())
}
