"""agent-control-spec as a peer. `speed/engines.rs` describes what it is asked on stdin."""

import json
import sys
import time
from pathlib import Path

# It is installed only for the benchmarks, and ships no types.
from agent_control_spec import ActivatedPolicy  # type: ignore[import-not-found]

POINT = "pre_tool_call"
MANIFEST = f"""
agent_control_specification_version: 0.5.0-alpha.1
policies:
  rules: {{type: rego, query: data.main.answer}}
intervention_points:
  {POINT}:
    policy_target: $.args
    policy: {{id: rules}}
"""
# The workload's decision, in the shape that this engine requires.
ANSWER = """
answer := {"decision": "deny", "reason": "deny", "message": concat(";", denials)} if {
	count(denials) > 0
} else := {"decision": "escalate", "reason": "pause", "message": concat(";", pauses)} if {
	count(pauses) > 0
} else := {"decision": "allow"}
"""


def main() -> None:
    # It gives a policy the host's context as `input.snapshot`.
    modules = {
        path.name: path.read_text().replace("input.", "input.snapshot.")
        for path in Path(sys.argv[1]).glob("*.rego")
    }
    modules["main.rego"] += ANSWER
    started = time.perf_counter()
    policy = ActivatedPolicy.from_memory(MANIFEST, {"rules": {"modules": modules}})
    print(time.perf_counter() - started, flush=True)

    for line in sys.stdin:
        asked = json.loads(line)
        context, seconds = asked["input"], []
        for _ in range(asked["times"]):
            started = time.perf_counter()
            policy.evaluate(POINT, context)
            seconds.append(time.perf_counter() - started)
        verdict = policy.evaluate(POINT, context)
        answer = {
            # A failure of the engine has a reason of its own, and so is no verdict of ours.
            "verdict": verdict.reason or verdict.decision.value,
            "reasons": verdict.message.split(";") if verdict.message else [],
            "seconds": seconds,
        }
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
