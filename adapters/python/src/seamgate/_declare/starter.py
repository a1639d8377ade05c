"""The starter policy, and the scenarios that test it."""

import json

from .samples import NoSample, sample
from .tools import Tool

_POLICY = """\
# A cautious start: a tool that only reads runs at once, and any other call waits for a person.
# A tool that is not listed is denied. This file is yours: `declare` does not write it again.
package seamgate.before_tool.starter

tools := {{
{names}
}}

allow if input.tool.name in tools

pause contains "this call may change something" if {{
\tinput.tool.name in tools
\tinput.tool.effect != "read"
}}
"""

_TESTS = """\
# Run these with `seamgate policy test`. No tool runs.
principals:
  a_requester: {}
  an_approver: {}
as: a_requester

scenarios:
"""


def policy(tools: list[Tool]) -> str:
    return _POLICY.format(names="\n".join(f'\t"{tool.name}",' for tool in tools))


def tests(tools: list[Tool], reads: set[str], approver_roles: list[str]) -> tuple[str, list[str]]:
    """The scenarios, and the tools that have none because no arguments could be made for them."""
    text, untested = (
        _TESTS.replace("an_approver: {}", f"an_approver: {{roles: {json.dumps(approver_roles)}}}"),
        [],
    )
    for tool in tools:
        try:
            args = sample(tool.parameters, tool.parameters)
        except NoSample:
            untested.append(tool.name)
            continue
        call = (
            f"      - call: {json.dumps(tool.name)}\n        args: {json.dumps(args, ensure_ascii=False)}\n"
        )
        allowed = f"{call}        expect: allow\n"
        if tool.returns:
            empty = "{}" if tool.returns["type"] == "object" else "[]"
            allowed = f"{call}        returns: {empty}\n        expect: allow\n"
        if tool.name in reads:
            text += f"  - name: {tool.name} runs at once\n    steps:\n{allowed}\n"
        else:
            text += f"  - name: {tool.name} waits for a person\n    steps:\n{call}"
            text += "        expect: {verdict: pause, reasons: this call may change something}\n"
            text += f"      - approve: an_approver\n{allowed}\n"
    text += "  - name: a tool that is not declared is denied\n    steps:\n      - call: not_declared\n"
    return text + "        expect: {verdict: deny, contains: not_declared}\n", untested
