import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Gate, GateError, Unreachable } from "seamgate";
import { type Fault, listen, proxy } from "./loopback.js";
import { Shop } from "./shop.js";

const never = () => assert.fail("the tool ran");

test("nothing runs without a verdict", async (t) => {
  const answers = ["{}", "<html>", '{"status": "permitted"}', '{"status": "new", "message": ""}'];
  const impostor = await listen((_request, _body, response) => {
    if (answers.length > 0) response.end(answers.pop());
  });
  t.after(impostor.close);
  const gate = new Gate({ url: impostor.url, token: "t" });
  while (answers.length > 0) await assert.rejects(gate.call("send", {}, never), { name: "GateError" });
  const impatient = new Gate({ url: impostor.url, token: "t", timeoutMs: 50 });
  await assert.rejects(impatient.call("send", {}, never), { name: "Unreachable", message: /timed out/ });
  impostor.close();
  await assert.rejects(gate.call("send", {}, never), { name: "Unreachable", message: /ECONNREFUSED/ });
});

test("a settlement is retried with its attempt until it lands", async (t) => {
  const shop = new Shop(t);
  const { token } = shop.token();
  const faults: Fault[] = [503, 429, "lose the answer", 502];
  const { url, seen } = await proxy(t, (await shop.serve()).url, (path) =>
    path.endsWith("settle") ? faults.shift() : undefined,
  );
  assert.deepEqual(await new Gate({ url, token }).call("pay", { amount: 1 }, () => "paid"), {
    status: "done",
    message: "paid",
  });
  assert.deepEqual(
    seen.slice(1).map(({ body }) => body),
    Array(5).fill({ outcome: "done", result: "paid", attempt: 1 }),
  );
});

test("a settlement outlasts a restart, and a result that never lands is withheld", async (t) => {
  const shop = new Shop(t);
  const { token } = shop.token();
  const first = await shop.serve();
  let restarted: ReturnType<Shop["serve"]> | undefined;
  const result = await new Gate({ url: first.url, token }).call("pay", { amount: 1 }, async () => {
    await first.kill();
    restarted = shop.serve(new URL(first.url).host);
    return "paid";
  });
  assert.deepEqual(result, { status: "done", message: "paid" });

  const impatient = new Gate({ url: first.url, token, settleTimeoutMs: 100 });
  await assert.rejects(
    impatient.call("pay", { amount: 2 }, async () => (await restarted)?.kill()),
    {
      name: "Unreachable",
      message: /`done` of call_\w+ may not be recorded/,
    },
  );
});

test("another node takes over, even between a call and its settlement", async (t) => {
  const shop = new Shop(t);
  const { token } = shop.token();
  const [first, second] = [await shop.serve(), await shop.serve()];
  const url = [first.url, second.url];
  const result = await new Gate({ url, token }).call("pay", { amount: 1 }, () =>
    first.kill().then(() => "paid"),
  );
  assert.deepEqual(result, { status: "done", message: "paid" });
  assert.equal((await new Gate({ url, token }).run("ping", {})).message, "pong");
});

test("a run that may have arrived is not sent to another node", async (t) => {
  const shop = new Shop(t);
  const { token } = shop.token();
  const server = await shop.serve();
  const lossy = await proxy(t, server.url, () => "lose the answer");
  const gate = new Gate({ url: [lossy.url, server.url], token });
  await assert.rejects(gate.run("ping", {}, { id: "a" }), { name: "Unreachable", message: /may have run/ });
  assert.equal((await gate.run("ping", {}, { id: "a" })).message, "pong");
  assert.equal(readFileSync(join(shop.folder, "pings"), "utf8"), "\n");
  assert.equal(lossy.seen.length, 1);
});

test("a refused token is renewed once for all who hold it", async (t) => {
  const shop = new Shop(t);
  const [old, fresh] = [shop.token(), shop.token()];
  const { url } = await shop.serve();
  let fetched = 0;
  const gate = new Gate({ url, token: async () => (fetched++ === 0 ? old : fresh).token });
  const send = (n: number) => gate.call("send", { n }, () => "sent");
  await send(0);
  shop.run("tokens", "revoke", old.id);
  assert.deepEqual(
    (await Promise.all([1, 2, 3].map(send))).map(({ message }) => message),
    ["sent", "sent", "sent"],
  );
  assert.equal(fetched, 2);
  await assert.rejects(new Gate({ url, token: () => old.token }).call("send", {}, never), {
    name: "GateError",
    message: /401/,
  });
});

test("no error quotes the token", async (t) => {
  const echo = await proxy(t, "", () => 400);
  const isDiscreet = (kind: typeof GateError) => (error: Error) =>
    error instanceof kind && !error.message.includes("hunter2");
  await assert.rejects(
    new Gate({ url: echo.url, token: "hunter2" }).call("send", {}, never),
    isDiscreet(GateError),
  );
  const token = () => Promise.reject(new Error("bad secret hunter2"));
  await assert.rejects(new Gate({ url: echo.url, token }).call("send", {}, never), isDiscreet(Unreachable));
});
