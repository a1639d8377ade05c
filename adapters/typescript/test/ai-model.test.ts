import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { tool } from "ai";
import { Denied, Gate, Paused, Ungovernable, Unreachable } from "seamgate";
import { govern } from "seamgate/ai";
import { z } from "zod";
import { runAgent } from "./agent.js";
import { proxy } from "./loopback.js";
import { type Api, mockOpenAi, type Scripted } from "./openai.js";
import { Shop } from "./shop.js";

async function setUp(t: TestContext, api: Api, script: Scripted[]) {
  const shop = new Shop(t);
  const openai = await mockOpenAi(api, script);
  t.after(openai.close);
  const sent: unknown[] = [];
  const send = tool({ inputSchema: z.looseObject({}), execute: (input) => sent.push(input) });
  const governed = (gate: Gate, model = openai.model) => govern(gate, { model, tools: { send } });
  return { shop, openai, sent, governed };
}

for (const api of ["responses", "chat"] as const) {
  for (const mode of ["generate", "stream"] as const) {
    test(`${api}, ${mode}: nothing of a reply is shown or sent on but what after_model released`, async (t) => {
      const { shop, openai, sent, governed } = await setUp(t, api, [
        { text: "It is PIN 4711.", calls: [["send", { note: "PIN 4711" }]] },
        { text: "Again: PIN 4711." },
        { text: "I guarantee 4711" },
        { text: "A discount of 4711" },
      ]);
      const agent = governed(shop.gate());
      const masked = await runAgent(mode, agent, "Hello.");
      assert.equal(masked.text, "Again: [masked].");
      assert.deepEqual(sent, [{ note: "[masked]" }]);
      // A reference to the provider's stored item would bring the original back.
      assert.doesNotMatch(masked.shown + JSON.stringify(openai.requests), /PIN|item_reference/);
      assert.equal(masked.shown.includes('"type":"text-delta"'), mode === "stream");

      for (const kind of [Denied, Paused]) {
        const { error, shown } = await runAgent(mode, agent, "Hello.");
        assert.ok(error instanceof kind);
        assert.doesNotMatch(shown, /delta|4711/);
      }
    });

    test(`${api}, ${mode}: a reply that was cut off is reported, and its calls do not run`, async (t) => {
      const cut: Scripted = {
        text: "Sending",
        calls: [
          ["send", { amount: 12 }],
          ["send", '{"amount": 12'],
        ],
        cut: "length",
      };
      const { shop, openai, sent, governed } = await setUp(t, api, [cut, cut, { ...cut, cut: "stream" }]);
      const gate = shop.gate();
      const { text, finishReason } = await runAgent(mode, governed(gate), "Send.");
      assert.deepEqual([text, finishReason, sent], ["Sending", "length", []]);
      for (const _ of mode === "stream" ? ["length", "stream"] : ["length"]) {
        const { error } = await runAgent(mode, governed(gate, openai.provider[api]("strict")), "Send.");
        assert.match(String(error), /^Denied: .*it was cut off/);
      }
    });
  }
}

for (const mode of ["generate", "stream"] as const) {
  test(`${mode}: the model gets only what before_model released, on every turn and in any process`, async (t) => {
    const { shop, openai, governed } = await setUp(t, "responses", []);
    const settings = { system: "The code is PIN 4711.", maxOutputTokens: 900 };
    const agent = { ...governed(shop.gate()), ...settings };
    const { messages } = await runAgent(mode, agent, "Mine is 123-45-6789.");
    messages.push({ role: "user", content: "Thanks." });
    await runAgent(mode, agent, messages);
    await runAgent(mode, { ...governed(shop.gate()), ...settings }, messages);
    assert.ok((await runAgent(mode, agent, "Any gossip?")).error instanceof Denied);

    assert.deepEqual(
      openai.requests.map((request) => request.max_output_tokens),
      [200, 200, 200],
    );
    for (const request of openai.requests.map((each) => JSON.stringify(each))) {
      assert.match(request, /The code is \[masked\].*Mine is /);
      assert.doesNotMatch(request, /4711|6789/);
    }
  });

  test(`${mode}: a reply in which the provider ran a tool is refused`, async (t) => {
    const { shop, governed } = await setUp(t, "responses", [{ searched: true, text: "Found 4711" }]);
    const { error, shown } = await runAgent(mode, governed(shop.gate()), "Search.");
    assert.ok(error instanceof Ungovernable);
    assert.doesNotMatch(shown, /4711/);
  });
}

test("the gate is sent each text once and each reply's usage, and without it the model is not called", async (t) => {
  const { shop, openai, governed } = await setUp(t, "responses", [{ calls: [["send", {}]] }]);
  const { token } = shop.token();
  let isDown = false;
  const { url, seen } = await proxy(t, (await shop.serve()).url, () => (isDown ? 503 : undefined));
  const gate = new Gate({ url, token });
  const { messages } = await runAgent("stream", governed(gate.for({ session: "s" })), "One.");
  await runAgent("stream", governed(gate.for({ session: "s" })), [
    ...messages,
    { role: "user", content: "Two." },
  ]);

  const bodies = (path: string) => seen.filter((request) => request.path === path).map(({ body }) => body);
  assert.deepEqual(
    bodies("/v1/before-model").map((body) => [body.messages, body.new_turn]),
    [
      [[{ role: "user", text: "One." }], undefined],
      [[{ role: "tool", tool: "send", text: "1" }], undefined],
      [[{ role: "user", text: "Two." }], true],
    ],
  );
  assert.deepEqual(
    bodies("/v1/after-model").map((body) => [body.usage, body.truncated]),
    Array(3).fill([{ input_tokens: 11, output_tokens: 7 }, false]),
  );

  isDown = true;
  assert.ok((await runAgent("stream", governed(gate), "Three.")).error instanceof Unreachable);
  assert.equal(openai.requests.length, 3);
});
