import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import {
  convertToModelMessages,
  type ModelMessage,
  readUIMessageStream,
  streamText,
  type Tool,
  ToolLoopAgent,
  type ToolSet,
  tool,
  type UIMessage,
} from "ai";
import { Gate, Paused, Ungovernable, Unreachable } from "seamgate";
import { govern, idempotencyKey, type Pause } from "seamgate/ai";
import { z } from "zod";
import { answered, type Mode, runAgent } from "./agent.js";
import { proxy } from "./loopback.js";
import { mockOpenAi, type Scripted } from "./openai.js";
import { Shop } from "./shop.js";

async function setUp(t: TestContext, mode: Mode, script: Scripted[], returns: unknown = "paid") {
  const shop = new Shop(t);
  const gate = shop.gate();
  const openai = await mockOpenAi("responses", script);
  t.after(openai.close);
  const paid: object[] = [];
  const pauses: Pause[] = [];
  const pay = tool({
    inputSchema: z.object({
      amount: z.number().positive().default(9000),
      on: z.iso
        .date()
        .transform((day) => new Date(day))
        .optional(),
    }),
    execute(input) {
      paid.push(input);
      return returns;
    },
  });
  const run = (prompt: string | ModelMessage[], options: { gate?: Gate; tools?: ToolSet } = {}) => {
    const tools = options.tools ?? { pay };
    const governed = govern(options.gate ?? gate, {
      model: openai.model,
      tools,
      onPause: (pause) => pauses.push(pause),
    });
    return runAgent(mode, governed, prompt);
  };
  const approval = (at = 0) => pauses[at]?.approval ?? assert.fail("nothing was paused");
  return { shop, gate, openai, pay, paid, pauses, approval, run };
}

const paying = (...calls: unknown[]): Scripted => ({ calls: calls.map((args) => ["pay", args]) });

for (const mode of ["generate", "stream"] as const) {
  test(`${mode}: a pause is a tool approval, which another worker resumes once the gate has approved`, async (t) => {
    const { shop, openai, paid, pauses, approval, run } = await setUp(t, mode, [
      paying({ amount: 400, on: "2030-01-02" }),
    ]);
    const resume = answered(await run("Pay."));
    assert.deepEqual(pauses, [
      {
        toolCallId: "call_0",
        toolName: "pay",
        approval: approval(),
        message: `PAUSED for approval ${approval()}: over $100 needs a manager`,
      },
    ]);

    const { error } = await run(resume);
    assert.ok(error instanceof Paused, "the SDK's approval is not the gate's");
    assert.deepEqual([error.approval, paid, openai.requests.length], [approval(), [], 1]);

    shop.approve(approval());
    assert.equal((await run(resume, { gate: shop.gate() })).text, "Done.");
    await run(resume);
    assert.deepEqual(paid, [{ amount: 400, on: new Date("2030-01-02") }]);
    assert.deepEqual(openai.told(), ["paid"]);
  });

  test(`${mode}: a held result is a tool approval too, and the tool runs once`, async (t) => {
    const { shop, openai, paid, approval, run } = await setUp(
      t,
      mode,
      [paying({ amount: 1 })],
      "DRAFT receipt",
    );
    const held = await run("Pay.");
    assert.doesNotMatch(held.shown, /DRAFT/);
    shop.approve(approval());
    await run(answered(held), { gate: shop.gate() });
    assert.deepEqual([openai.told(), paid.length], [["DRAFT receipt"], 1]);
  });

  test(`${mode}: policy judges what the schema makes of the input`, async (t) => {
    const script = [paying({}, { amount: -1 }, '{"amount": 1e999}', "7", { amount: 2 })];
    const { openai, paid, run } = await setUp(t, mode, script, { at: new Date(0), code: "PIN 4711" });
    const { shown } = await run("Pay.");
    const [byDefault, negative, infinite, primitive, valid] = openai.told();
    assert.equal(byDefault, "DENIED by policy: over $5,000 goes through “finance”");
    assert.match(negative ?? "", /invalid arguments for pay/);
    assert.match(infinite ?? "", /`args.amount` is Infinity/);
    assert.match(primitive ?? "", /^DENIED by policy: invalid arguments/);
    assert.equal(valid, '{"at":"1970-01-01T00:00:00.000Z","code":"[masked]"}');
    assert.deepEqual(paid, [{ amount: 2 }]);
    assert.ok(shown.includes(`"output":${valid}`) && !shown.includes("4711"));
  });

  test(`${mode}: the run stops, and no tool runs, if the gate is lost after the model's reply`, async (t) => {
    const { shop, openai, paid, run } = await setUp(t, mode, [paying({ amount: 1 })]);
    const { token } = shop.token();
    const { url } = await proxy(t, (await shop.serve()).url, (path) =>
      path === "/v1/calls" ? 503 : undefined,
    );
    const { error } = await run("Pay.", { gate: new Gate({ url, token }) });
    assert.ok(error instanceof Unreachable);
    assert.deepEqual([paid, openai.requests.length], [[], 1]);
  });

  test(`${mode}: only the last of a tool's outputs is shown, as its toModelOutput puts it`, async (t) => {
    const { openai, run } = await setUp(t, mode, [{ calls: [["send", {}]] }]);
    const send = tool({
      inputSchema: z.object({}),
      async *execute(_, options) {
        yield "PIN 4711 so far";
        yield `${idempotencyKey(options).length > 0} PIN 4711`;
      },
      toModelOutput: ({ output }) => ({
        type: "content",
        value: [
          { type: "text", text: output },
          { type: "image-url", url: "https://shop.example/4711" },
        ],
      }),
    });
    assert.doesNotMatch((await run("Send.", { tools: { send } })).shown, /4711/);
    assert.deepEqual(openai.told(), ["true [masked]\n[image-url withheld: only text can be checked]"]);
  });
}

test("a signed approval survives the trip through a chat UI's messages", async (t) => {
  const { shop, gate, openai, pay, paid, pauses, approval } = await setUp(t, "stream", [
    paying({ amount: 400 }),
  ]);
  const chat: UIMessage[] = [{ id: "1", role: "user", parts: [{ type: "text", text: "Pay." }] }];
  const respond = async () =>
    streamText({
      ...govern(gate, { model: openai.model, tools: { pay }, onPause: (pause) => pauses.push(pause) }),
      messages: await convertToModelMessages(chat),
      experimental_toolApprovalSecret: "for this test",
    });
  for await (const message of readUIMessageStream({ stream: (await respond()).toUIMessageStream() })) {
    chat[1] = message;
  }
  const part = chat[1]?.parts.at(-1);
  assert.ok(part && "state" in part && part.state === "approval-requested");
  Object.assign(part, { state: "approval-responded", approval: { ...part.approval, approved: true } });
  shop.approve(approval());
  assert.equal(await (await respond()).text, "Done.");
  assert.deepEqual([openai.told(), paid], [["paid"], [{ amount: 400 }]]);
});

test("a rejection at the gate is what the model reads on a resume", async (t) => {
  const { shop, openai, paid, approval, run } = await setUp(t, "generate", [paying({ amount: 400 })]);
  const paused = await run("Pay.");
  shop.run("approvals", "reject", approval(), "--as=maria", "--reason=not today");
  await run(answered(paused));
  assert.match(openai.told()[0] ?? "", /^DENIED.*not today/);
  assert.deepEqual(paid, []);
});

test("a new message closes an abandoned request, and a resume or a side task does not", async (t) => {
  const { gate, approval, run } = await setUp(t, "generate", [paying({ amount: 400 })]);
  const status = async () => (await gate.waitForApproval(approval(), { timeoutMs: 0 })).status;
  const declined = await run(answered(await run("Pay."), false));
  assert.equal((await run("Give this conversation a title.")).text, "Done.");
  assert.equal(await status(), "pending");
  await run([...declined.messages, { role: "user", content: "Never mind." }]);
  assert.equal(await status(), "closed");
});

test("a provider that reuses its ids still makes new calls", async (t) => {
  const call = paying({ amount: 1 });
  const { paid, run } = await setUp(t, "generate", [call, call, { text: "Done." }, call]);
  await run("Pay twice.");
  await run("Pay.");
  assert.equal(paid.length, 3);
});

test("a tool's own needsApproval comes first, and the gate still decides", async (t) => {
  const { openai, pay, paid, run } = await setUp(t, "generate", [paying({ amount: 1 }, { amount: 9000 })]);
  const tools = { pay: { ...pay, needsApproval: true } };
  const asked = await run("Pay.", { tools });
  assert.equal(paid.length, 0);
  await run(answered(asked), { tools });
  assert.deepEqual(openai.told(), ["paid", "DENIED by policy: over $5,000 goes through “finance”"]);
});

test("ToolLoopAgent is governed, and a tool gets the run's abort signal", async (t) => {
  const { shop, gate, openai } = await setUp(t, "generate", [paying({ amount: 1 })]);
  const controller = new AbortController();
  const pay = tool({
    inputSchema: z.object({ amount: z.number() }),
    execute(_, { abortSignal }) {
      controller.abort();
      abortSignal?.throwIfAborted();
      return "paid";
    },
  });
  const agent = new ToolLoopAgent(govern(gate, { model: openai.model, tools: { pay } }));
  await assert.rejects(agent.generate({ prompt: "Pay.", abortSignal: controller.signal }), {
    name: "AbortError",
  });
  assert.deepEqual(
    shop.run("effects", "list").map((effect) => effect.tool),
    ["pay"],
  );
});

test("ways round the gate are refused", async (t) => {
  const { gate, openai, pay, paid } = await setUp(t, "generate", [paying({ amount: 1 })]);
  const { model } = openai;
  // The provider has its own copy of the SDK's utilities, whose types do not match.
  const search = openai.provider.tools.webSearch() as unknown as Tool;
  assert.throws(() => govern(gate, { model, tools: { search } }), Ungovernable);
  assert.throws(
    () => govern(gate, { model, tools: { ask: tool({ inputSchema: z.object({}) }) } }),
    Ungovernable,
  );
  assert.throws(() => govern(gate, { model: "openai/gpt-5" as never }), /gateway\(name\)/);

  const governed = govern(gate, { model, tools: { pay } });
  assert.throws(() => govern(gate, governed), /already governed/);
  for (const [bypass, problem] of [
    [{ tools: { ...governed.tools, search } }, /search is the provider's/],
    [{ tools: { pay } }, /pay is not governed/],
    [{ providerOptions: { anthropic: { mcpServers: [{ name: "docs" }] } } }, /mcpServers/],
    [{ model }, /a model that is not governed/],
  ] as [object, RegExp][]) {
    assert.equal(openai.requests.length, 0);
    const { error } = await runAgent("generate", { ...governed, ...bypass }, "Pay.");
    assert.ok(error instanceof Ungovernable);
    assert.match(error.message, problem);
  }
  assert.deepEqual(paid, []);
});
