"""Takes one session through all that can interrupt it: session.py BINARY PROVIDER."""

import copy
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from apis import APIS, KEY, THOUGHT, Refusal
from sdk_types import Mismatch, check
from server import HANG, Provider

# No provider takes the first tool's name, or its schema, as it is.
CONFIG = """
[agent]
system_prompt = "{prompt}"
compact_after_tokens = {threshold}
max_steps = 50

[model]
provider = "{provider}"
name = "mock"
base_url = "{url}/v1"
api_key_env = "MOCK_KEY"
thinking = "medium"
max_output_tokens = 4000

[policy]
paths = ["policies"]

[tools."library.read"]
description = "Read"
command = ["/bin/sh", "-c", "cat >/dev/null; cat page"]
effect = "read"
parameters = {{ type = "object", properties = {{ page = {{ type = "integer" }} }}, anyOf = [{{ required = ["page"] }}] }}

[tools.pay]
description = "Pay"
command = ["/bin/sh", "-c", "cat >> payments; echo CODE-PAID"]
parameters = {{ type = "object", properties = {{ amount = {{ type = "integer" }} }} }}
"""
POLICY = """package seamgate.before_tool.rules
allow if input.tool.name in {"library.read", "pay"}
pause contains "payments need approval" if input.tool.name == "pay"
"""
NEVER = 1_000_000
PAUSED = 4


def require(holds, claim, evidence):
    if not holds:
        sys.exit(f"FAILED: {claim}\n{evidence}")
    print(f"ok: {claim}", flush=True)


def of_type(kind, events):
    return [event for event in events if event.get("type") == kind]


def reads(pages):
    return [[("Read", {"page": page})] for page in pages]


class Session:
    """Each command is a new process."""

    def __init__(self, binary, folder, name):
        self.binary, self.folder, self.name = binary, folder, name
        self.provider = Provider(APIS[name]())
        (folder / "policies").mkdir()
        (folder / "policies/rules.rego").write_text(POLICY)
        (folder / "page").write_text("word " * 400)

    def configure(self, threshold, prompt="Be brief."):
        config = CONFIG.format(
            prompt=prompt,
            threshold=threshold,
            provider=self.name,
            url=self.provider.url,
        )
        (self.folder / "seamgate.toml").write_text(config)

    def start(self, *words):
        return subprocess.Popen(
            [self.binary, "--json", *words],
            cwd=self.folder,
            env=os.environ | {"MOCK_KEY": KEY},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, code=0):
        output = process.communicate()[0]
        if process.returncode != code or self.provider.faults:
            faults = "\n".join(self.provider.faults)
            sys.exit(f"FAILED: {process.args}: {process.returncode}\n{output}{faults}")
        return [json.loads(line) for line in output.splitlines()]

    def command(self, *words, code=0):
        return self.finish(self.start(*words), code)

    def run(self, task, plan, code=0):
        self.provider.plan.extend(plan)
        return self.command("run", task, "--session", "one", code=code)

    def knows(self, events, *words):
        answer = events[-1]["answer"]
        holds = not self.provider.plan and all(
            f"CODE-{word}" in answer for word in words
        )
        require(holds, f"the run ends, and the model knows {words}", events[-1])


def pause(session, word, new_prompt=None):
    payments = session.folder / "payments"
    payments.write_text("")
    step = [("Read", {"page": 0}), ("Pay", {"amount": 5})]
    run = session.run(f"Pay. CODE-{word}", [step], PAUSED)[-1]["run"]
    require(not payments.read_text(), "a payment waits", payments.read_text())
    request = session.command("approvals", "list")[-1]
    session.command("approvals", "approve", request["id"], "--as", "manager")
    if new_prompt:
        session.configure(NEVER, new_prompt)
    session.knows(session.command("resume", run), "FIRST", word, "PAID")
    paid = payments.read_text()
    require(json.loads(paid) == {"amount": 5}, "it is made once, when approved", paid)


def carries_reasoning(session):
    last = json.dumps(session.provider.accepted[-1])
    holds = session.name == "openai" or THOUGHT in last
    require(holds, "reasoning, where there is any, outlasts the pause", last)


def compaction(session):
    session.configure(2000)
    events = session.run("Read on.", reads(range(8)))
    holds = of_type("compacted", events) and not session.provider.refused["overflow"]
    require(holds, "it compacts before the context is full", events)
    results = {
        (event["tool"], event["status"]) for event in of_type("tool_result", events)
    }
    require(
        results == {("library.read", "done")}, "the declared name comes back", results
    )
    session.knows(events, "FIRST")


def overflow(session):
    session.configure(NEVER)
    events = session.run("Read more. CODE-MORE", reads(range(10, 22)))
    holds = of_type("compacted", events) and session.provider.refused["overflow"]
    require(holds, "an overflow compacts", events)
    session.knows(events, "FIRST", "MORE")

    (session.folder / "page").write_text("word " * 6000 + "CODE-END")
    events = session.run("Read the long page.", reads([30]))
    session.knows(events, "FIRST", "END")
    (session.folder / "page").write_text("word")


def kill(session):
    session.provider.plan.extend([*reads([40]), HANG, *reads([41])])
    process = session.start("run", "Go on. CODE-LAST", "--session", "one")
    is_hanging = session.provider.hanging.wait(60)
    process.kill()
    events = session.finish(process, -9)
    require(is_hanging, "it is killed while it waits for the model", events)
    run = next(event["run"] for event in events if "run" in event)
    session.knows(session.command("resume", run), "FIRST", "MORE", "AGAIN", "LAST")


def mistakes(api, body):
    """Ways to spoil a request that ends in two results, and a part of each one's error."""
    turns = api.conversation
    yield "Extra inputs", lambda bad: bad.update(colour="red")
    yield "Extra inputs", lambda bad: bad[turns][-1].update(colour="red")
    yield "Extra inputs", lambda bad: api.tools(bad)[0].update(colour="red")
    yield "Field required", lambda bad: api.tools(bad)[0].pop("name")
    yield "expected", lambda bad: bad.update(stream="true")
    yield "pattern", lambda bad: api.tools(bad)[0].update(name="library.read")
    yield "top level", lambda bad: api.tools(bad)[0][api.schema].update(anyOf=[])
    if "store" in body:
        yield "No tool output", lambda bad: bad[turns].pop()
        yield "`store`", lambda bad: bad.pop("store")
        yield "'reasoning' item", lambda bad: bad[turns].pop(1)
        yield "verified", lambda bad: bad[turns][1].pop("encrypted_content")
    elif "system" in body:
        yield "tool_result", lambda bad: bad[turns][-1]["content"].pop()
        yield (
            "Extra inputs",
            lambda bad: bad[turns][1]["content"][0].update(colour="red"),
        )
        yield (
            "signature",
            lambda bad: bad[turns][1]["content"][0].update(thinking="No."),
        )
        yield "different conversation", lambda bad: bad.update(system="Be long.")
    else:
        yield "tool messages", lambda bad: bad[turns].pop()


def complaint(checker, *arguments):
    try:
        checker(*arguments)
    except (Mismatch, Refusal) as error:
        return str(error)
    return ""


def the_checks_can_fail(api, body):
    for expected, spoil in mistakes(api, body):
        bad = copy.deepcopy(body)
        spoil(bad)
        said = complaint(api.check, bad)
        require(expected in said, f"a spoilt request is refused: {expected}", said)
    said = complaint(check, api.event, {"type": "message_stop", "colour": "red"})
    require(said, "so is a spoilt event", said)


def main(binary, name):
    with tempfile.TemporaryDirectory() as folder:
        session = Session(binary, Path(folder), name)
        session.configure(NEVER)
        pause(session, "FIRST")
        carries_reasoning(session)
        the_checks_can_fail(session.provider.api, session.provider.accepted[-1])
        compaction(session)
        overflow(session)
        # A new system prompt undoes the binding of all the thinking so far.
        pause(session, "AGAIN", new_prompt="Be very brief.")
        refusals = session.provider.refused["prefix"]
        kill(session)
        repeats = session.provider.refused["prefix"] - refusals
        require(not repeats, "a new process does not resend refused thinking", repeats)
        session.command("audit", "verify")
        provider = session.provider
        print(
            f"{len(provider.accepted)} requests accepted, refused: {dict(provider.refused)}"
        )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
