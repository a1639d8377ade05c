import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Denied, DidNotHappen, Gate, GateError, Unreachable } from "seamgate";
import { Shop } from "./shop.js";

const never = () => assert.fail("the tool ran");

test("a wrapped function runs only if permitted, with the judged arguments", async (t) => {
  const gate = new Shop(t).gate();
  const limits: number[] = [];
  const search = gate.tool("search", ({ limit }: { limit: number }) => {
    limits.push(limit);
    return { found: "PIN 4711" };
  });
  assert.deepEqual(await search({ limit: 500 }), { status: "done", message: '{"found":"[masked]"}' });
  assert.deepEqual(await search({ limit: 1 }, { principal: "bob" }), {
    status: "denied",
    message: "DENIED by policy: no policy allows search",
  });
  assert.deepEqual(limits, [10]);
});

test("the same id is the same call", async (t) => {
  const keys: string[] = [];
  const pay = new Shop(t).gate().tool("pay", (_, { idempotencyKey }) => keys.push(idempotencyKey));
  const messages = [];
  for (const id of ["a", "a", "b"]) messages.push((await pay({ amount: 1 }, { id })).message);
  assert.deepEqual(messages, ["1", "1", "2"]);
  assert.notEqual(keys[0], keys[1]);
});

test("an error leaves the outcome unknown, unless it proves that nothing happened", async (t) => {
  const gate = new Shop(t).gate();
  const didNotHappen = (error: unknown) => (error as { cause: { code: string } }).cause.code === "declined";
  const statuses = [];
  const errors = [
    new DidNotHappen("no"),
    new Error("no", { cause: { code: "declined" } }),
    new Error("timeout"),
  ];
  for (const [amount, error] of errors.entries()) {
    statuses.push((await gate.call("pay", { amount }, () => Promise.reject(error), { didNotHappen })).status);
  }
  assert.deepEqual(statuses, ["failed", "failed", "unknown"]);
});

test("a paused call is waited for, and runs with the approver's arguments", async (t) => {
  const shop = new Shop(t);
  const gate = shop.gate();
  const paused = await gate.call("pay", { amount: 400n }, never);
  assert.equal(paused.status, "paused");
  assert.equal((await gate.waitForApproval(paused.approval, { timeoutMs: 20 })).status, "pending");
  await assert.rejects(gate.waitForApproval(paused.approval, { signal: AbortSignal.timeout(20) }), {
    name: "TimeoutError",
  });

  const waiting = gate.waitForApproval(paused.approval);
  setTimeout(() => shop.approve(paused.approval, '--args={"amount": 300}'), 50);
  assert.deepEqual(await waiting, { id: paused.approval, status: "approved" });
  const paid = await gate.call("pay", { amount: 400n }, ({ amount }) => `${typeof amount} ${amount}`);
  assert.equal(paid.message, 'An approver changed the arguments to {"amount":300}.\nbigint 300');
});

test("the server runs a tool of its own", async (t) => {
  const shop = new Shop(t);
  assert.deepEqual(await shop.gate().run("ping", {}), { status: "done", message: "pong" });
  assert.equal(readFileSync(join(shop.folder, "pings"), "utf8"), "\n");
});

test("the model seams give what policy left, or throw", async (t) => {
  const gate = new Shop(t).gate();
  const request = await gate.beforeModel({ model: "m", messages: [], system: "PIN 1", maxOutputTokens: 900 });
  assert.deepEqual([request.system, request.maxOutputTokens], ["[masked]", 200]);
  const toolCalls = [
    '{ "id": 9007199254740993 }',
    '{"amount": 12',
    '{"a":"PIN 1","id":9007199254740993}',
  ].map((args) => ({ name: "send", args }));
  const reply = await gate.afterModel({ model: "m", text: "", toolCalls });
  assert.deepEqual(reply.toolCalls, [
    ...toolCalls.slice(0, 2),
    { name: "send", args: '{"a":"[masked]","id":9007199254740993}' },
  ]);
  await assert.rejects(gate.afterModel({ model: "m", text: "I guarantee it" }), Denied);
});

test("a gate that cannot start says why, and is tried again", async (t) => {
  const shop = new Shop(t);
  const gate = shop.gate();
  const config = readFileSync(shop.config);
  writeFileSync(shop.config, "nonsense = 1");
  await assert.rejects(
    gate.call("send", {}, never),
    (error) => error instanceof Unreachable && /nonsense/.test(error.message),
  );
  writeFileSync(shop.config, config);
  assert.equal((await gate.call("send", {}, () => "sent")).message, "sent");
  await gate.close();
  await assert.rejects(gate.call("send", {}, never), GateError);
});

test("a gate of our own is started again to take a settlement", async (t) => {
  const shop = new Shop(t);
  const result = await shop.gate().call("pay", { amount: 1 }, () => {
    const children = readFileSync(`/proc/${process.pid}/task/${process.pid}/children`, "utf8")
      .trim()
      .split(" ");
    assert.equal(children.length, 1);
    process.kill(Number(children[0]), "SIGKILL");
    return "paid";
  });
  assert.deepEqual(result, { status: "done", message: "paid" });
});

function runScript(script: string, env: object): string {
  const program = `import { Gate } from "${import.meta.resolve("seamgate")}"; ${script}`;
  const options = { env: { ...process.env, ...env }, encoding: "utf8", timeout: 30_000 } as const;
  return execFileSync(process.execPath, ["--input-type=module", "--eval", program], options);
}

test("a program exits without closing its gate", (t) => {
  const script = `const gate = new Gate({ config: process.env.CONFIG, principal: "alice" });
    console.log((await gate.run("ping", {})).message)`;
  assert.equal(runScript(script, { CONFIG: new Shop(t).config }), "pong\n");
});

test("a missing binary is named, with the remedy", () => {
  const script = `await new Gate().run("ping", {}).catch((error) => console.log(String(error)))`;
  const printed = runScript(script, { SEAMGATE_BIN: "no-such-seamgate", SEAMGATE_URL: "" });
  assert.match(printed, /^Unreachable: .*no-such-seamgate.*set SEAMGATE_BIN/);
});

test("bad options are refused without quoting a secret", () => {
  const url = "http://127.0.0.1:1";
  for (const [options, problem] of [
    [{ url, config: "seamgate.toml" }, /either `url` or `config`/],
    [{ url: "http://me:hunter2@127.0.0.1", token: "t" }, /must look like/],
    [{ url: [], token: "t" }, /at least one URL/],
    [{ url, token: "hunter2\n" }, /needs a token/],
    [{ config: "seamgate.toml", token: "hunter2" }, /no server/],
    [{ timeoutMs: Infinity }, /`timeoutMs` must be/],
  ] as const) {
    assert.throws(
      () => new Gate(options),
      (error: Error) => problem.test(error.message) && !error.message.includes("hunter2"),
    );
  }
});
