"""Ordinary Python types reach the gate as JSON, and the function gets its own back."""

import json
import sqlite3
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

import attrs
import pytest
from agents import RunContextWrapper
from conftest import Tool
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel, Field, SecretStr

from seamgate._json import as_arguments, as_text

ID = UUID(int=7)


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclass
class Line:
    price: Decimal
    due: date


class Account(BaseModel):
    limit: Decimal = Field(alias="creditLimit")
    password: SecretStr


@attrs.define
class Tag:
    name: str


def row():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 1 AS id").fetchone()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Line(Decimal("1.50"), date(2026, 1, 5)), {"price": "1.50", "due": "2026-01-05"}),
        (Account(creditLimit=5, password="hunter2"), {"limit": "5", "password": "**********"}),
        ([row(), namedtuple("Row", "id")(2), Tag("a")], [{"id": 1}, {"id": 2}, {"name": "a"}]),
        ({ID: Speed.FAST, date(2026, 1, 5): {2, 1}}, {str(ID): "fast", "2026-01-05": [1, 2]}),
        ([datetime(2026, 1, 5, tzinfo=UTC), timedelta(minutes=1)], ["2026-01-05T00:00:00+00:00", "PT60S"]),
        ([float("nan"), b"ok\xff", Path("a/b")], ["nan", "ok\\xff", "a/b"]),
    ],
)
def test_a_result_is_strict_json(value, expected):
    assert json.loads(as_text(value), parse_constant=pytest.fail) == expected


def test_a_result_that_contains_itself_is_withheld():
    loop = {"card": "4111"}
    loop["self"] = loop
    assert as_text(loop) == "[dict withheld: writing it as JSON raised RecursionError]"


def test_a_repr_is_not_passed_off_as_json():
    class Opaque:
        def __repr__(self):
            return "{'card': '4111'}"

    assert as_text(Opaque()) == "{'card': '4111'}"


def test_a_decimal_argument_is_a_number_unless_that_would_round_it():
    given = {"a": Decimal("19.99"), "b": Decimal("1E+2"), "c": Decimal("100.0000000000000000001")}
    assert json.dumps(as_arguments(given)) == '{"a": 19.99, "b": 100, "c": "100.0000000000000000001"}'


def test_a_function_gets_its_own_types_back_when_an_approver_edits_them(gate, shop):
    ran = []

    @gate.tool()
    def pay(amount: Decimal, lines: list[Line], account: Account, id: UUID, speed: Speed, on: date | None):
        ran.append((amount, lines, account, id, speed, on))

    line, account = Line(Decimal("1.50"), date(2026, 1, 5)), Account(creditLimit=9, password="hunter2")
    assert pay(Decimal("40.10"), [line], account, ID, Speed.SLOW, None)
    assert (str(ran[0][0]), ran[0][2]) == ("40.10", account)

    large = Decimal(200), [line], account, ID, Speed.SLOW, None
    edited = {
        "amount": 150.1,
        "lines": [{"price": 1.25, "due": "2026-01-05"}, {"price": 2, "due": "2026-02-01"}],
        "account": {"creditLimit": 3, "password": "**********"},
        "id": str(UUID(int=8)),
        "speed": "fast",
        "on": "2026-03-01",
    }
    shop.approve(pay(*large).approval, "--args", json.dumps(edited))
    assert pay(*large)
    lines = [replace(line, price=Decimal("1.25")), Line(Decimal(2), date(2026, 2, 1))]
    account = Account(creditLimit=3, password="hunter2")
    assert ran[1] == (Decimal("150.1"), lines, account, UUID(int=8), Speed.FAST, date(2026, 3, 1))
    assert "hunter2" not in shop.cli("audit", "show", "--json")


def test_an_edit_that_does_not_fit_its_type_does_not_happen(gate, shop):
    pay, args = Tool(), {"amount": 200, "speed": Speed.SLOW}
    shop.approve(gate.call("pay", args, pay).approval, "--args", '{"amount": 200, "speed": "warp"}')
    result = gate.call("pay", args, pay)
    assert (result.status, pay.ran) == ("failed", [])
    assert "`speed` was edited to a value that does not fit its type" in result.message


def test_context_is_passed_on_and_never_shown_to_the_gate(gate, shop):
    @gate.tool(context=["bank"])
    def pay(run: RunContextWrapper[str], amount: int, bank: object, config: RunnableConfig):
        return [run.context, amount, bank is BANK, config["tags"]]

    BANK = object()
    assert (
        pay(RunContextWrapper("deps"), 5, BANK, {"tags": "hidden"}).message == '["deps", 5, true, "hidden"]'
    )
    assert '"args":{"amount":5}' in shop.cli("audit", "show", "--json")
    with pytest.raises(TypeError, match=r'`bank` cannot be shown.*context=\["bank"\]'):
        gate.call("pay", {"amount": 1, "bank": BANK}, Tool())
    with pytest.raises(TypeError, match="`bnak`, which is no parameter"):
        gate.tool(context=["bnak"])(lambda bank: None)
