//! Cedar as a peer. `benches/speed/engines.rs` describes what it is asked on stdin.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;
use std::{env, fs, io};

use cedar_policy::{Authorizer, Context, Decision, Entities, PolicySet, Request};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Adds what the port needs from its host, since Cedar has no loops.
fn request(input: &Value) -> Result<Request> {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let to = list(&input["args"]["to"]);
    let mut context = input.clone();
    context["looked_up"] =
        list(&input["session"]["history"]).iter().any(|call| call["tool"] == "lookup_order").into();
    context["n_to"] = to.len().into();
    context["external"] = to.iter().filter_map(Value::as_str).any(|to| !to.ends_with("@example.com")).into();
    Ok(Request::new(
        format!("User::{}", input["principal"]["id"]).parse()?,
        format!("Action::{}", input["tool"]).parse()?,
        format!("Tool::{}", input["tool"]).parse()?,
        Context::from_json_value(context, None)?,
        None,
    )?)
}

fn main() -> Result<()> {
    let text = fs::read_to_string(env::args().nth(1).ok_or("give a file of policies")?)?;
    let started = Instant::now();
    let policies: PolicySet = text.parse()?;
    println!("{}", started.elapsed().as_secs_f64());

    let (authorizer, entities) = (Authorizer::new(), Entities::empty());
    let verdict = |request: &Request| {
        let response = authorizer.is_authorized(request, &policies, &entities);
        let mut forbids = response.diagnostics().reason().peekable();
        match response.decision() {
            Decision::Allow => "allow",
            _ if forbids.peek().is_none() => "deny",
            _ if forbids.all(|id| policies.annotation(id, "kind") == Some("pause")) => "pause",
            _ => "deny",
        }
    };
    for line in io::stdin().lines() {
        let asked: Value = serde_json::from_str(&line?)?;
        let request = request(&asked["input"])?;
        let time = |_| {
            let started = Instant::now();
            black_box(verdict(black_box(&request)));
            started.elapsed().as_secs_f64()
        };
        let seconds: Vec<_> = (0..asked["times"].as_u64().ok_or("no times")?).map(time).collect();
        println!("{}", json!({"verdict": verdict(&request), "seconds": seconds}));
    }
    Ok(())
}
