//! A call that draws on a budget by key, among a hundred keys and among a million.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use seamgate::{Admission, Budget, CallRequest, CallStatus, Harness, Principal, Tool, ToolResult};
use serde_json::json;

use crate::load::in_rounds;
use crate::report::Target::{self, AtMost};
use crate::report::{heading, mean, targets, time, timed, times};
use crate::{Scale, process};

const RULES: &str = r#"package seamgate.before_tool.orders

allow := true

charge contains {"budget": "per_order", "key": order, "amount": 1, "limit": 1000000} if {
	some order in input.args.orders
}
"#;
const FEW: u64 = 100;
/// As many as one call may draw on.
const KEYS_PER_CALL: u64 = 1000;
/// A prime that is far from any count of keys, so that successive calls draw on keys all over the store.
const STRIDE: u64 = 7919;

struct Orders {
    harness: Harness,
    keys: u64,
    calls: AtomicU64,
}

impl Orders {
    /// A store in which each of `keys` keys has been charged.
    fn new(store: &Path, keys: u64) -> Result<Self> {
        let builder =
            Harness::builder().store(store).tool(Tool::declared("refund", "")).rego("orders.rego", RULES);
        let harness = builder.budget("per_order", Budget::by_key()).build()?;
        let orders = Self { harness, keys, calls: 0.into() };
        for first in (0..keys).step_by(KEYS_PER_CALL as usize) {
            orders.refund(first..keys.min(first + KEYS_PER_CALL))?;
        }
        Ok(orders)
    }

    fn refund(&self, keys: impl IntoIterator<Item = u64>) -> Result<()> {
        let orders: Vec<_> = keys.into_iter().map(|key| format!("O-{key:07}")).collect();
        let (gate, arguments) = (self.harness.gate(), json!({"orders": orders}));
        match gate.admit(CallRequest::new(Principal::new("alice"), "refund", arguments)) {
            Admission::Permitted(_, ticket) => {
                let settled = gate.settle(ticket, Ok(ToolResult::new("refunded")));
                ensure!(settled.status == CallStatus::Done, "the call was not settled: {settled:?}");
                Ok(())
            }
            other => bail!("the call was not admitted: {other:?}"),
        }
    }

    /// The mean seconds of a call, which counts the checkpoints of the write-ahead log.
    fn round(&self, calls: u64) -> Result<f64> {
        let call = |_| Ok(timed(|| self.refund([self.calls.fetch_add(1, Relaxed) * STRIDE % self.keys]))?.0);
        Ok(mean(&(0..calls).map(call).collect::<Result<Vec<_>>>()?))
    }
}

pub(crate) fn run(scale: Scale) -> Result<()> {
    let (scratch, many_keys, calls) =
        (process::scratch()?, scale.pick(1_000_000, 5000), scale.pick(1000, 50));
    let few = Orders::new(&scratch.path().join("few/store.db"), FEW)?;
    let many = Orders::new(&scratch.path().join("many/store.db"), many_keys)?;
    // A write-ahead log is slower while it grows, which it does until its first checkpoint.
    few.round(calls)?;
    many.round(calls)?;
    let [among_few, among_many] =
        in_rounds(scale.pick(15, 3), [&|| few.round(calls), &|| many.round(calls)])?;
    let (search, found) = timed(|| Ok(many.harness.gate().budgets_for_key("O-0000000")?))?;
    ensure!(found.len() == 1, "a search by key found {found:?}");

    heading("Keys | Mean of a call");
    times(FEW, [among_few]);
    times(many_keys, [among_many]);
    println!("\nFinding one key among {many_keys} took {}.", time(search));
    targets(&[
        (
            &format!("A call among {many_keys} keys, against one among {FEW}"),
            among_many / among_few,
            AtMost(1.2),
        ),
        ("Finding one key, against a call", search / among_few, Target::None),
    ]);
    Ok(())
}
