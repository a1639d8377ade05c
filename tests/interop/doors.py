"""Makes calls through a real framework's agent, with a scripted model.

    adapters-python doors.py langchain|agent-framework|openai-agents|pydantic-ai CONFIG [--stream]

Reads lines of {tool, args, principal, session, returns}, and prints {message, ran} for each.
`message` is what the model was given or, if the framework suspended, what the application was.
The binary is SEAMGATE_BIN, or `seamgate` on PATH.
"""

import functools
import json
import sys
from pathlib import Path

from frameworks import FRAMEWORKS

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "adapters/python/src"))

import seamgate


def make(framework, gate, call):
    ran = []

    def tool(args):
        ran.append(args)
        return call.get("returns", "")

    door = framework(
        gate, [[(call["tool"], call.get("args", {}))], "Done."], {call["tool"]: tool}
    )
    with seamgate.caller(call.get("principal"), session=call.get("session")):
        door.run("Go on.")
    return {
        "message": door.pauses[0][1] if door.pauses else door.results()[-1],
        "ran": bool(ran),
    }


def main(name, config, *flags):
    framework = functools.partial(FRAMEWORKS[name], stream=bool(flags))
    with seamgate.Gate(config=config) as gate:
        for line in filter(str.strip, sys.stdin):
            print(json.dumps(make(framework, gate, json.loads(line))), flush=True)


if __name__ == "__main__":
    if (
        len(sys.argv) < 3
        or sys.argv[1] not in FRAMEWORKS
        or sys.argv[3:] not in ([], ["--stream"])
    ):
        sys.exit(__doc__)
    main(*sys.argv[1:])
