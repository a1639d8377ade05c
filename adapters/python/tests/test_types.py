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
from typing import Literal
from uuid import UUID

import attrs
import pytest
from agents import RunContextWrapper
from conftest import Shop, Tool
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel, Field, SecretStr

from seamgate import Gate
from seamgate._arguments import Arguments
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


class Doc:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __repr__(self):
        return f"Doc(card={self.card})"


class Slotted:
    __slots__ = ("card", "unset")

    def __init__(self):
        self.card = 4111


def test_a_plain_object_is_written_by_its_attributes():
    assert json.loads(as_text([Doc(card=4111), Slotted()])) == [{"card": 4111}] * 2


def circular():
    doc = Doc()
    doc.card = type("Card", (), {"__repr__": lambda _: "of"})()
    doc.card.of = doc
    return doc


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        (Doc(card=4111, _inner=1), "Doc(card=4111)"),
        ([Doc(card=4111, password="hunter2")], '["Doc(card=4111)"]'),
        ({"doc": circular()}, '{"doc": "Doc(card=of)"}'),
        ([ValueError("4111")], '["4111"]'),
    ],
)
def test_a_printed_object_is_withheld_only_where_a_rule_reads_fields(gate, shop, value, printed):
    assert "is not valid JSON" in gate.call("send", {}, Tool(value)).message
    other = Shop(shop.folder.with_name("other"))
    (other.folder / "policies/results.rego").unlink()
    with Gate(config=other.config, principal="alice") as lenient:
        assert lenient.call("send", {}, Tool(value)).message == printed


def test_defaults_are_added_at_any_depth_and_taken_out_again():
    class Card(BaseModel):
        kind: Literal["card"]
        fee: Decimal = Decimal("1.50")

    class Wire(BaseModel):
        kind: Literal["wire"]
        fee: Decimal = Decimal(30)

    class Payment(BaseModel):
        ways: list[Card | Wire]
        amount: Decimal | None = None
        code: str = "007"

    written = {"ways": [{"kind": "wire"}, {"kind": "card"}], "amount": "19.90"}
    arguments = Arguments(written, Payment.model_json_schema())
    ways = [{"kind": "wire", "fee": 30}, {"kind": "card", "fee": 1.5}]
    assert arguments.shown == {"ways": ways, "amount": 19.9, "code": "007"}
    assert arguments.to_run(arguments.shown) == written
    assert arguments.to_run(arguments.shown | {"code": "8"}) == written | {"code": "8"}


def test_a_default_that_was_judged_is_not_overridden_under_another_name():
    class Payment(BaseModel, populate_by_name=True):
        amount_due: int = Field(5, alias="amountDue")

    arguments = Arguments({"amount_due": 9000}, Payment.model_json_schema())
    assert Payment(**arguments.to_run(arguments.shown)).amount_due == arguments.shown["amountDue"]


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
