"""A shop's ten tools, over SQLite. Nothing here knows that it is governed."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

from langchain_core.tools import tool
from pydantic import BaseModel, Field

DATABASE = Path("shop.db")


class Reason(Enum):
    DAMAGED = "damaged"
    LATE = "late"
    UNWANTED = "unwanted"


class Address(BaseModel):
    street: str
    city: str
    postcode: str


class Customer(BaseModel):
    id: int
    name: str
    email: str
    address: str


@dataclass
class Order:
    id: int
    customer: int
    sku: str
    total: Decimal
    placed: date
    status: str


@dataclass
class Refund:
    id: UUID
    order: int
    amount: Decimal
    reason: Reason


def query(sql: str, *values: object) -> list[sqlite3.Row]:
    is_new = not DATABASE.exists()
    with closing(sqlite3.connect(DATABASE)) as database, database:
        if is_new:
            database.executescript(Path(__file__).with_name("shop.sql").read_text())
        database.execute("PRAGMA foreign_keys = ON")
        database.row_factory = sqlite3.Row
        return database.execute(sql, values).fetchall()


def dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


def to_order(row: sqlite3.Row) -> Order:
    placed = date.fromisoformat(row["placed"])
    return Order(
        row["id"],
        row["customer"],
        row["sku"],
        dollars(row["cents"]),
        placed,
        row["status"],
    )


@tool
def get_customer(email: str) -> Customer | None:
    """Finds a customer by email address."""
    rows = query("SELECT * FROM customers WHERE email = ?", email)
    return Customer(**rows[0]) if rows else None


@tool
def get_order(order: int) -> Order | None:
    """Finds an order by its number."""
    rows = query("SELECT * FROM orders WHERE id = ?", order)
    return to_order(rows[0]) if rows else None


@tool
def list_orders(customer: int, since: date) -> list[Order]:
    """Lists a customer's orders from a day on."""
    sql = "SELECT * FROM orders WHERE customer = ? AND placed >= ?"
    return [to_order(row) for row in query(sql, customer, since.isoformat())]


@tool
def list_products(name: str) -> list[sqlite3.Row]:
    """Lists the products whose name holds this text."""
    return query("SELECT * FROM products WHERE instr(lower(name), lower(?))", name)


@tool
def list_refunds(order: int) -> list[Refund]:
    """Lists an order's refunds."""
    rows = query('SELECT * FROM refunds WHERE "order" = ?', order)
    return [
        Refund(UUID(row["id"]), order, dollars(row["cents"]), Reason(row["reason"]))
        for row in rows
    ]


@tool
def refund(
    order: int,
    amount: Annotated[Decimal, Field(gt=0, decimal_places=2)],
    reason: Reason,
) -> Refund:
    """Refunds part or all of an order, in dollars."""
    made = Refund(uuid4(), order, amount, reason)
    query(
        "INSERT INTO refunds VALUES (?, ?, ?, ?)",
        str(made.id),
        order,
        int(amount * 100),
        reason.value,
    )
    return made


@tool
def cancel_order(order: int) -> str:
    """Cancels an order that has not shipped."""
    sql = "UPDATE orders SET status = 'cancelled' WHERE id = ? AND status = 'open' RETURNING id"
    return "Cancelled." if query(sql, order) else "There is no such open order."


@tool
def change_address(customer: int, address: Address) -> str:
    """Changes where a customer's orders are sent."""
    line = f"{address.street}, {address.city}, {address.postcode}"
    rows = query(
        "UPDATE customers SET address = ? WHERE id = ? RETURNING id", line, customer
    )
    return "Changed." if rows else "There is no such customer."


@tool
def restock(sku: str, count: Annotated[int, Field(gt=0)]) -> str:
    """Puts returned items back in stock."""
    rows = query(
        "UPDATE products SET stock = stock + ? WHERE sku = ? RETURNING stock",
        count,
        sku,
    )
    return f"{rows[0]['stock']} in stock." if rows else "There is no such product."


@tool
def add_note(customer: int, text: str) -> str:
    """Adds a note to a customer's file."""
    query("INSERT INTO notes VALUES (?, ?)", customer, text)
    return "Noted."


TOOLS = [
    get_customer,
    get_order,
    list_orders,
    list_products,
    list_refunds,
    refund,
    cancel_order,
    change_address,
    restock,
    add_note,
]
