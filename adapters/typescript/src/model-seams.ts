/** What is sent to the two model seams, and what comes back, between this client's form and the API's. */

import { isDeepStrictEqual } from "node:util";
import { list, member, object, text } from "./answers.js";
import { Denied, Paused } from "./errors.js";
import { type JsonObject, parse, stringify } from "./json.js";

export interface ModelMessage {
  role: "user" | "tool";
  text: string;
  /** The tool that a result is from. */
  tool?: string | undefined;
}

export interface ModelRequest {
  model: string;
  /** Only those since the model's last reply. */
  messages: ModelMessage[];
  system?: string | undefined;
  /** The names of the tools on offer. */
  tools?: string[] | undefined;
  temperature?: number | undefined;
  maxOutputTokens?: number | undefined;
  /** The user has sent a new message, so calls that still wait for approval in this session are abandoned. */
  newTurn?: boolean | undefined;
}

export interface JudgedRequest {
  messages: ModelMessage[];
  system: string;
  tools: string[];
  temperature: number | undefined;
  maxOutputTokens: number | undefined;
}

export interface ModelToolCall {
  name: string;
  /** The JSON text that the model wrote. */
  args: string;
}

export interface ModelReply {
  model: string;
  text: string;
  thinking?: string | undefined;
  toolCalls?: ModelToolCall[] | undefined;
  usage?: { inputTokens: number; outputTokens: number } | undefined;
  /** Whether the reply was cut off. */
  truncated?: boolean | undefined;
}

export interface JudgedReply {
  text: string;
  thinking: string;
  toolCalls: ModelToolCall[];
}

export function requestBody(request: ModelRequest): object {
  const { model, system, messages, tools, temperature } = request;
  const renamed = { max_output_tokens: request.maxOutputTokens, new_turn: request.newTurn || undefined };
  return { model, system, messages, tools, temperature, ...renamed };
}

export function judgedRequest(answer: JsonObject): JudgedRequest {
  const request = allowed(answer, "request");
  const setting = (name: string) => (request[name] === null ? undefined : Number(request[name]));
  return {
    system: text(request, "system"),
    messages: list(request, "messages").map((message) =>
      text(message, "role") === "tool"
        ? { role: "tool", tool: text(message, "tool"), text: text(message, "text") }
        : { role: "user", text: text(message, "text") },
    ),
    tools: list(request, "tools").map(String),
    temperature: setting("temperature"),
    maxOutputTokens: setting("max_output_tokens"),
  };
}

export function replyBody({ model, text, thinking, toolCalls, usage, truncated }: ModelReply): object {
  const tokens = usage && { input_tokens: usage.inputTokens, output_tokens: usage.outputTokens };
  return { model, text, thinking, tool_calls: toolCalls, usage: tokens, truncated };
}

export function judgedReply(answer: JsonObject, reply: ModelReply): JudgedReply {
  const response = allowed(answer, "response");
  const toolCalls = list(response, "tool_calls").map((call, at) => {
    const name = text(call, "name");
    const args = member(call, "args") ?? null;
    // Arguments that no policy changed keep the model's own spelling.
    const written = reply.toolCalls?.[at]?.args;
    if (written !== undefined && isDeepStrictEqual(parse(written), args)) return { name, args: written };
    return { name, args: typeof args === "string" ? args : stringify(args) };
  });
  return { text: text(response, "text"), thinking: text(response, "thinking"), toolCalls };
}

function allowed(answer: JsonObject, part: string): JsonObject {
  const verdict = text(answer, "verdict");
  if (verdict === "allow") return object(answer, part);
  const message = text(answer, "message");
  throw verdict === "pause" ? new Paused(message, text(answer, "approval")) : new Denied(message);
}
