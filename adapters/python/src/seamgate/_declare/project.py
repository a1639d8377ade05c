"""Comparing an agent's tools with a project's files.

The schemas belong to `declare`. The configuration and the policies belong to the user, so a table is only
ever added to the one, and the others are written only if there are none.
"""

import json
import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from . import starter
from .tools import DeclareError, Tool

_HEADER = """\
# `python -m seamgate declare` adds a table for each new tool, and keeps schemas/ up to date.
# All else here is yours. Give every tool that moves money a business key, such as key = ["order"].
"""


@dataclass
class Plan:
    files: dict[Path, str] = field(default_factory=dict)
    drift: list[str] = field(default_factory=list)
    """The differences that writing `files` mends."""
    by_hand: list[str] = field(default_factory=list)
    """Those that only the user can mend."""
    notes: list[str] = field(default_factory=list)


def plan(tools: list[Tool], config: Path, read_patterns: list[str]) -> Plan:
    text = config.read_text(encoding="utf-8") if config.exists() else _HEADER
    settings = _parse(text, f"{config} is not valid TOML")
    declared = settings.get("tools", {})
    if not isinstance(declared, dict) or not all(isinstance(each, dict) for each in declared.values()):
        raise DeclareError(f"`tools` in {config} must hold a table for each tool, such as [tools.refund]")
    reads, changes = _matching(tools, read_patterns), Plan()

    new = [tool for tool in tools if tool.name not in declared]
    for tool in new:
        changes.drift.append(f"{tool.name}: it is not declared in {config}")
        text = text.rstrip("\n") + "\n\n" + _table(tool, tool.name in reads)
    if new:
        declared = _parse(text, f"no table can be added to {config}; write its tools as [tools.NAME]")[
            "tools"
        ]
        changes.files[config] = text
    for tool in tools:
        _compare(tool, declared[tool.name], config, changes, is_new=tool in new)
    for name in sorted(declared.keys() - {tool.name for tool in tools}):
        if declared[name].get("parameters") == _schema_path(name):
            changes.by_hand.append(
                f"{name}: the agent no longer has it; remove its table from {config}, and {_schema_path(name)}"
            )
    _start_policy(tools, new, settings | {"tools": declared}, config.parent, changes)
    return changes


def _parse(text: str, problem: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise DeclareError(f"{problem}: {error}") from error


def _matching(tools: list[Tool], patterns: list[str]) -> set[str]:
    names = set()
    for pattern in patterns:
        matches = {tool.name for tool in tools if fnmatchcase(tool.name, pattern)}
        if not matches:
            raise DeclareError(f"--read {pattern!r} matches none of {', '.join(tool.name for tool in tools)}")
        names |= matches
    return names


def _schema_path(name: str) -> str:
    return f"schemas/{name}.schema.json"


def _returns_line(tool: Tool) -> str:
    return f'returns = {{ type = "{tool.returns["type"]}" }}\n' if tool.returns else ""


def _table(tool: Tool, only_reads: bool) -> str:
    key = json.dumps(tool.name) if "." in tool.name else tool.name
    effect = "read" if only_reads else "write"
    return (
        f'[tools.{key}]\neffect = "{effect}"\nparameters = "{_schema_path(tool.name)}"\n{_returns_line(tool)}'
    )


def _schema(value: object, folder: Path) -> Any:
    """A declared schema, which is a table or the name of a file. `None` if it cannot be read."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads((folder / value).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return None


def _compare(tool: Tool, table: dict[str, Any], config: Path, changes: Plan, is_new: bool) -> None:
    path, found = _schema_path(tool.name), _schema(table.get("parameters"), config.parent)
    if found != tool.parameters:
        changes.files[config.parent / path] = json.dumps(tool.parameters, indent=2, ensure_ascii=False) + "\n"
        if table.get("parameters") != path:
            changes.by_hand.append(
                f'{tool.name}: its parameters differ; in {config}, set parameters = "{path}"'
            )
        elif not is_new:
            changes.drift.append(f"{tool.name}: {_difference(found, tool.parameters)} in {path}")
    # The user may have written a fuller schema, so only its outermost type is compared.
    returns = _schema(table.get("returns"), config.parent)
    kind = returns.get("type") if isinstance(returns, dict) else None
    if tool.returns and (returns is None or (isinstance(kind, str) and kind != tool.returns["type"])):
        changes.by_hand.append(
            f"{tool.name}: its result differs; in {config}, set {_returns_line(tool).strip()}"
        )
    elif tool.returns_text and kind in ("object", "array"):
        changes.by_hand.append(f"{tool.name}: it now returns text; in {config}, remove its `returns`")


def _difference(declared: Any, actual: dict[str, Any]) -> str:
    if not isinstance(declared, dict) or not isinstance(old := declared.get("properties", {}), dict):
        return "there is no valid schema"
    new = actual.get("properties", {})
    names = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    return (
        f"the code differs on `{'`, `'.join(names)}` from what is"
        if names
        else "the code differs from what is"
    )


def _start_policy(
    tools: list[Tool], new: list[Tool], settings: dict[str, Any], folder: Path, changes: Plan
) -> None:
    paths = [folder / each for each in settings.get("policy", {}).get("paths", ["policies"])]
    has_policy = any(path.is_file() or any(path.rglob("*.rego")) for path in paths)
    if not new:
        return
    if has_policy or not paths or (paths[0] / "starter_test.yaml").exists():
        names = ", ".join(tool.name for tool in new)
        changes.notes.append(f"Declaring a tool allows nothing. Check what your policies say of: {names}")
        return
    reads = {name for name, table in settings["tools"].items() if table.get("effect") == "read"}
    tests, untested = starter.tests(tools, reads, settings.get("approvals", {}).get("roles", []))
    changes.files[paths[0] / "starter.rego"] = starter.policy(tools)
    changes.files[paths[0] / "starter_test.yaml"] = tests
    for name in untested:
        changes.notes.append(
            f"{name} has no test, since no arguments could be made to fit its schema. Add one."
        )
    changes.notes.append("Every call but a read now waits for approval. Next: seamgate policy test")
