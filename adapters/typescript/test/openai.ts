/** A scripted model behind OpenAI's two APIs, for the real provider client to speak to. */

import { createOpenAI } from "@ai-sdk/openai";
import { listen } from "./loopback.js";

export type Api = "responses" | "chat";

export interface Scripted {
  text?: string;
  /** Each tool's name, and its arguments or their text. Like some providers, every reply numbers them from 0. */
  calls?: [string, unknown][];
  /** The reply ran out of tokens, or its stream stops with no last event. */
  cut?: "length" | "stream";
  /** The provider ran a web search. Only the Responses API has this. */
  searched?: boolean;
}

interface Request {
  stream?: boolean;
  max_output_tokens?: number;
  input?: { type?: string; output?: string }[];
  messages?: { role: string; content: string }[];
}

export async function mockOpenAi(api: Api, script: Scripted[]) {
  const requests: Request[] = [];
  const { url, close } = await listen((_, body, response) => {
    const request: Request = JSON.parse(body);
    const reply = script[requests.length] ?? { text: "Done." };
    requests.push(request);
    const { whole, events } = api === "chat" ? chat(reply) : responses(reply);
    if (!request.stream) {
      return response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(whole));
    }
    const sent = reply.cut === "stream" ? events.slice(0, -1) : events;
    response.writeHead(200, { "content-type": "text/event-stream" });
    return response.end(sent.map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""));
  });
  const provider = createOpenAI({ baseURL: url, apiKey: "unused" });
  return {
    close,
    provider,
    model: provider[api]("mock"),
    requests,
    /** The tools' results in the last request, as they went over the wire. */
    told(): (string | undefined)[] {
      const { input = [], messages = [] } = requests.at(-1) ?? {};
      return [
        ...input.filter((item) => item.type === "function_call_output").map((item) => item.output),
        ...messages.filter((message) => message.role === "tool").map((message) => message.content),
      ];
    },
  };
}

function callsOf(reply: Scripted) {
  return (reply.calls ?? []).map(([name, args], at) => ({
    id: `call_${at}`,
    name,
    arguments: typeof args === "string" ? args : JSON.stringify(args),
  }));
}

/** Small enough that whatever a policy looks for is split between deltas. */
function deltasOf(text = ""): string[] {
  return text.match(/.{1,3}/gs) ?? [];
}

function responses(reply: Scripted) {
  const content = [{ type: "output_text", text: reply.text, annotations: [] }];
  const output = [
    ...(reply.searched
      ? [{ type: "web_search_call", id: "ws_1", action: { type: "search", query: "q" } }]
      : []),
    ...(reply.text ? [{ type: "message", id: "msg_1", role: "assistant", content }] : []),
    ...callsOf(reply).map((call) => ({
      ...call,
      type: "function_call",
      id: `fc_${call.id}`,
      call_id: call.id,
    })),
  ].map((item) => ({ ...item, status: "completed" }));
  const whole = {
    id: "resp_1",
    created_at: 1,
    model: "mock",
    output,
    incomplete_details: reply.cut ? { reason: "max_output_tokens" } : null,
    usage: { input_tokens: 11, output_tokens: 7 },
  };
  const events = [
    { type: "response.created", response: { ...whole, output: [] } },
    ...output.flatMap((item, output_index) => [
      { type: "response.output_item.added", output_index, item },
      ...deltasOf(item.type === "message" ? reply.text : "").map((delta) => ({
        type: "response.output_text.delta",
        item_id: item.id,
        output_index,
        delta,
      })),
      { type: "response.output_item.done", output_index, item },
    ]),
    { type: reply.cut ? "response.incomplete" : "response.completed", response: whole },
  ];
  return { whole, events };
}

function chat(reply: Scripted) {
  const tool_calls = callsOf(reply).map(({ id, ...call }, index) => ({
    index,
    id,
    type: "function",
    function: call,
  }));
  const finish_reason = reply.cut ? "length" : tool_calls.length > 0 ? "tool_calls" : "stop";
  const usage = { prompt_tokens: 11, completion_tokens: 7 };
  const message = { role: "assistant", content: reply.text, tool_calls };
  const deltas = [...deltasOf(reply.text).map((content) => ({ content })), { tool_calls }];
  return {
    whole: { choices: [{ index: 0, message, finish_reason }], usage },
    events: [
      ...deltas.map((delta) => ({ choices: [{ index: 0, delta }] })),
      { choices: [{ index: 0, delta: {}, finish_reason }], usage },
    ],
  };
}
