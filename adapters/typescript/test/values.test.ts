import assert from "node:assert/strict";
import { test } from "node:test";
import { Shop } from "./shop.js";

const never = () => assert.fail("the tool ran");

class Row {
  label = "restricted";
  due = new Date(0);
}

test("arguments reach the gate as JSON, and the function gets its own types back", async (t) => {
  const gate = new Shop(t).gate();
  const args = {
    at: [new Date(0)],
    id: 2n ** 53n + 1n,
    small: 7n,
    note: 'a "9007199254740993" \\',
    prices: new Map([[1, 2n]]),
    tags: new Set(["a"]),
    link: new URL("https://shop.example/"),
  };
  const permit = await gate.admit("send", args);
  assert.equal(permit.status, "permitted");
  assert.deepEqual(permit.args, {
    ...args,
    at: ["1970-01-01T00:00:00.000Z"],
    small: 7,
    prices: { 1: 2 },
    tags: ["a"],
    link: "https://shop.example/",
  });
  await gate.settle(permit, "did_not_happen");

  let received: unknown;
  await gate.call("send", args, (judged) => {
    received = judged;
  });
  assert.deepEqual(received, args);
  assert.equal((await gate.call("pay", { amount: 9000n }, never)).status, "denied");
});

test("a function gets what was judged, whatever its caller changes meanwhile", async (t) => {
  const args = { order: { amount: 1 } };
  const result = new Shop(t).gate().call("send", args, (judged) => judged);
  args.order.amount = 9000;
  assert.equal((await result).message, '{"order":{"amount":1}}');
});

test("an edit that the type cannot take stops the call", async (t) => {
  const result = await new Shop(t)
    .gate()
    .call("send", { link: new URL("https://shop.example/secret") }, never);
  assert.equal(result.status, "failed");
  assert.match(result.message, /`args.link` was changed/);
});

test("arguments that JSON would hide are refused by name", async (t) => {
  const gate = new Shop(t).gate();
  const cycle: unknown[] = [];
  cycle.push(cycle);
  for (const [value, problem] of [
    [NaN, /`args.a\[0\]` is NaN/],
    [new Date(NaN), /invalid Date/],
    [() => {}, /a function/],
    [Promise.resolve(), /of type Promise/],
    [Buffer.from("x"), /binary data/],
    [new Map([[{}, 1]]), /a Map whose keys/],
    [new Row(), /instance of a class/],
    [cycle, /contains itself/],
  ] as const) {
    await assert.rejects(gate.call("send", { a: [value] }, never), { name: "TypeError", message: problem });
  }
});

test("policy sees into results of any ordinary type", async (t) => {
  const gate = new Shop(t).gate();
  const told = async (result: unknown) => (await gate.call("send", {}, () => result)).message;
  for (const result of [
    new Row(),
    new Map([["label", "restricted"]]),
    { label: "restricted", id: 2n ** 70n },
  ]) {
    assert.match(await told(result), /^DENIED by policy: it is restricted/);
  }
  assert.equal(
    await told([2n ** 64n, new Set([new Date(0)])]),
    '[18446744073709551616,["1970-01-01T00:00:00.000Z"]]',
  );
  assert.equal(await told("cut \ud83d"), "cut \ufffd");
});

test("a result that cannot be sent is withheld, and the call is still done", async (t) => {
  const gate = new Shop(t).gate();
  for (const [id, result, problem] of [
    ["a", { secret: "hunter2", later: Promise.resolve() }, /withheld: `result.later` is of type Promise/],
    ["b", "x".repeat(17 << 20), /withheld: it is too large/],
  ] as const) {
    const first = await gate.call("pay", { amount: 1 }, () => result, { id });
    assert.equal(first.status, "done");
    assert.match(first.message, problem);
    assert.deepEqual(await gate.call("pay", { amount: 1 }, never, { id }), first);
  }
});
