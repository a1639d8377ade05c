import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from unittest.mock import ANY

import pytest

import seamgate.__main__

ROOT = Path(__file__).parents[3]
BINARY = shutil.which(os.environ.get("SEAMGATE_BIN", "seamgate"))

PLAIN = """
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal
import seamgate

gate = seamgate.Gate()

@dataclass
class Line:
    price: Decimal
    due: date | None = None

@gate.tool("bank.pay", context=["bank"])
def pay(bank, lines: list[Line], speed: Literal["slow", "fast"], memo: str = "") -> Line: ...

def get_note(id: int) -> str: ...

TOOLS = [pay, get_note]
"""

FRAMEWORKS = """
from typing import Annotated
import agent_framework, agents, langchain.tools, pydantic_ai
from pydantic import BaseModel, Field

class Order(BaseModel):
    count: Annotated[int, Field(ge=5)]

@langchain.tools.tool
def a(order: Order, runtime: langchain.tools.ToolRuntime) -> list[Order]:
    "A."
@agent_framework.tool
def b(order: Order) -> Order | None: ...
@agents.function_tool
def c(run: agents.RunContextWrapper, order: Order) -> Order: ...
def d(run: pydantic_ai.RunContext, order: Order, code: Annotated[str, Field(pattern="^X-[0-9]$")]) -> dict: ...

TOOLS = [a, b, c, pydantic_ai.FunctionToolset([d])]
"""


@pytest.fixture
def declare(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, on a module with this source. Gives its exit code and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(source, *words):
        Path("agent_tools.py").write_text(source)
        sys.modules.pop("agent_tools", None)
        monkeypatch.setattr(sys, "argv", ["seamgate", "declare", *(words or ["agent_tools:TOOLS"])])
        return seamgate.__main__.main(), "".join(capsys.readouterr())

    return run


def policy(*words):
    ran = subprocess.run([BINARY, "policy", *words], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def files():
    return {path: path.read_text() for path in Path().rglob("*.*") if path.is_file() and path.suffix != ".py"}


def test_plain_functions_get_a_project_that_passes_its_own_tests(declare):
    assert declare(PLAIN, "agent_tools:TOOLS", "--read", "get_*")[0] == 0
    assert tomllib.loads(Path("seamgate.toml").read_text())["tools"] == {
        "bank.pay": {
            "effect": "write",
            "parameters": "schemas/bank.pay.schema.json",
            "returns": {"type": "object"},
        },
        "get_note": {"effect": "read", "parameters": "schemas/get_note.schema.json"},
    }
    due = {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}], "default": None}
    price = {"anyOf": [{"type": "number"}, {"type": "string", "pattern": ANY}]}
    line = {"type": "object", "properties": {"price": price, "due": due}, "required": ["price"]}
    assert json.loads(Path("schemas/bank.pay.schema.json").read_text()) == {
        "type": "object",
        "properties": {
            "lines": {"type": "array", "items": line},
            "speed": {"enum": ["slow", "fast"]},
            "memo": {"type": "string", "default": ""},
        },
        "required": ["lines", "speed"],
        "additionalProperties": False,
    }
    policy("check", "--strict")
    assert "3 tests passed" in policy("test", "--coverage", "100")


def test_what_the_decorator_sends_fits_the_declared_schema(declare):
    source = "from decimal import Decimal\ndef get(amount: Decimal = Decimal(500), note: str = None): ..."
    declare(source, "agent_tools:get", "--read", "get")
    assert json.loads(Path("schemas/get.schema.json").read_text())["properties"]["amount"]["default"] == 500
    with seamgate.Gate(config="seamgate.toml") as gate:
        get = gate.tool()(sys.modules["agent_tools"].get)
        assert all([get(), get(Decimal(100) / 3), get(Decimal("1E-30") / 3), get("19.99")])
        assert get("plenty").status == "denied"


LONE_RECORD = """
from pydantic import BaseModel, Field
class Payee(BaseModel):
    tax_id: str = Field(alias="taxId")
def pay(payee: Payee) -> str:
    "Pays."
TOOLS = [pay]
"""


@pytest.mark.parametrize(
    ("framework", "argument", "field"),
    [
        ("pydantic-ai", "taxId", "taxId"),
        ("langchain", "payee", "taxId"),
        ("openai-agents", "payee", "taxId"),
        ("agent-framework", "payee", "tax_id"),
        ("none", "payee", "taxId"),
    ],
)
def test_a_function_is_declared_as_its_framework_will_send_it(declare, framework, argument, field):
    code, said = declare(LONE_RECORD)
    assert (code, "--framework" in said, files()) == (2, True, {})
    assert declare(LONE_RECORD, "agent_tools:TOOLS", "--framework", framework)[0] == 0
    text = Path("schemas/pay.schema.json").read_text()
    assert (json.loads(text)["required"], f'"{field}"' in text) == ([argument], True)


def test_each_frameworks_tools_are_declared_without_their_context(declare):
    code, said = declare(FRAMEWORKS)
    assert (code, "d has no test" in said) == (0, True)
    tools = tomllib.loads(Path("seamgate.toml").read_text())["tools"]
    names = [list(json.loads(Path(tools[name]["parameters"]).read_text())["properties"]) for name in "abcd"]
    assert names == [["order"], ["order"], ["order"], ["order", "code"]]
    assert [tools[name].get("returns") for name in "abcd"] == [
        {"type": "array"},
        None,
        None,
        {"type": "object"},
    ]
    assert "4 tests passed" in policy("test")
    assert declare(FRAMEWORKS, "agent_tools:TOOLS", "--check")[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "reported", "is_mended"),
    [
        ("id: int", "id: str", "get_note: the code differs on `id`", True),
        ("due: date", "due: str", "bank.pay: the code differs on `lines`", True),
        ("get_note]", "get_note]\ndef wipe(): ...\nTOOLS += [wipe]", "wipe: it is not declared", True),
        (", get_note]", "]", "get_note: the agent no longer has it", False),
        ("-> str", "-> dict", 'set returns = { type = "object" }', False),
        ("-> Line", "-> str", "bank.pay: it now returns text", False),
    ],
)
def test_drift_is_found_and_the_users_own_edits_are_kept(declare, old, new, reported, is_mended):
    declare(PLAIN)
    config, rules = Path("seamgate.toml"), Path("policies/starter.rego")
    config.write_text(config.read_text() + 'key = ["id"]  # mine\n')
    rules.write_text(rules.read_text() + "# mine\n")
    before, changed = files(), PLAIN.replace(old, new)
    assert declare(PLAIN, "agent_tools:TOOLS", "--check")[0] == 0
    code, said = declare(changed, "agent_tools:TOOLS", "--check")
    assert (code, reported in said, files()) == (1, True, before), said
    assert (
        declare(changed)[0] == declare(changed, "agent_tools:TOOLS", "--check")[0] == (0 if is_mended else 1)
    )
    assert config.read_text().startswith(before[config])
    assert rules.read_text() == before[rules]


@pytest.mark.parametrize(
    ("source", "words", "said"),
    [
        (PLAIN, ["agent_tools"], "must be MODULE:NAME"),
        (PLAIN, ["absent:TOOLS"], "No module named 'absent'"),
        (PLAIN, ["agent_tools:TOLS"], "has no `TOLS`"),
        (PLAIN, ["agent_tools:TOOLS", "--read", "find_*"], "matches none of bank.pay, get_note"),
        (PLAIN + "pay(None, [], 'slow')", [], "the import calls no tool"),
        ("raise ValueError('s3cret')", [], "could not be imported (ValueError)"),
        ("TOOLS = []", [], "holds no tools"),
        ("TOOLS = [{'type': 'web_search'}]", [], "holds a dict"),
        ("def f(): ...\nf.__name__ = '../f'\nTOOLS = [f]", [], "rename the tool"),
        ("def f(): ...\ng = f\ndef f(a): ...\nTOOLS = [f, g]", [], "two different tools are named f"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(declare, source, words, said):
    code, printed = declare(source, *words)
    assert (code, said in printed, "s3cret" in printed, files()) == (2, True, False, {}), printed


def test_the_langgraph_example_does_what_its_readme_says(tmp_path):
    written = shutil.ignore_patterns("*.db*", "seamgate.toml", "policies", "schemas", ".seamgate")
    folder = shutil.copytree(ROOT / "examples/langgraph", tmp_path / "example", ignore=written)
    path = os.pathsep.join([str(Path(BINARY).parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "adapters/python/src"), "SHOP_MODEL": ""}
    blocks = "".join(re.findall(r"```console\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL))
    steps, approval = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", blocks, re.MULTILINE), ""
    assert len(steps) == 8
    for command, shown in steps:
        command = command.replace("apr_…", approval)
        printed = subprocess.check_output(["sh", "-c", command], cwd=folder, env=env, text=True)
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed, re.DOTALL), printed
        approval = next(iter(re.findall(r"apr_\w+", printed)), approval)
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        assert database.execute('SELECT "order", cents FROM refunds').fetchall() == [(1042, 12950)]
    assert len(tomllib.loads((folder / "seamgate.toml").read_text())["tools"]) == 10


def test_the_example_takes_the_five_lines_that_the_readme_claims():
    lines = [
        line for path in (ROOT / "examples/langgraph").glob("*.py") for line in path.read_text().splitlines()
    ]
    governing = [line for line in lines if re.search(r"gate|resume\(", line, re.IGNORECASE)]
    assert governing == [line for line in lines if line.endswith("# governance")]
    assert len(governing) == 5
    assert "One command and five lines" in (ROOT / "README.md").read_text()
