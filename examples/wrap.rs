//! An agent under one Rust policy and one Rego file: `cargo run --example wrap`.

use seamgate::{Finding, Findings, Harness, Input, Policy, Principal, Script, Task, Tool};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    order: String,
    amount: f64,
}

struct NoTestOrders;

impl Policy for NoTestOrders {
    fn name(&self) -> &str {
        "no_test_orders"
    }

    fn before_tool(&self, input: &Input) -> Findings {
        if input.get("/tool/name") != "refund" {
            return Ok(vec![]);
        }
        let order = input.get("/args/order").as_str().ok_or("the call names no order")?;
        Ok(if order.starts_with("TEST-") {
            vec![Finding::deny("test orders are not refunded")]
        } else {
            vec![]
        })
    }
}

#[tokio::main]
async fn main() -> Result<(), seamgate::Error> {
    let refund = Tool::new("refund", "Refund an order", |args: Refund, call| async move {
        Ok(format!("{} refunded ${} on {}", call.principal.id, args.amount, args.order))
    });
    let harness = Harness::builder()
        .model(Script::from_json(include_str!("script.json"))?) // or OpenAi::new(..), Anthropic::new(..)
        .tool(refund.key(["order"]))
        .tool(Tool::calculator())
        .policy(NoTestOrders)
        .rego("refunds.rego", include_str!("refunds.rego"))
        .store_in_memory()
        .build()?;

    let alice = Principal::new("alice").role("support");
    let result = harness.run(Task::new(alice, "Refund TEST-1 and A-7"))?.finish().await;
    result.history.iter().for_each(|message| println!("{}", message.text()));
    println!("{}", harness.verify()?);
    Ok(())
}
