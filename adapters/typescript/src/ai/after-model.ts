/** The `after_model` seam. */

import { GateError } from "../errors.js";
import type { Gate } from "../gate.js";
import type { JudgedReply } from "../model-seams.js";
import { hostedTool } from "./before-model.js";
import type { Content, Generated } from "./sdk-types.js";
import { sharedBy } from "./shared.js";

export interface Reply {
  content: Content[];
  /** Both are missing if a stream ended early. */
  finishReason?: Generated["finishReason"];
  usage?: Generated["usage"];
}

export interface Released {
  content: Content[];
  /** If not, the provider's raw response holds something that was not released. */
  isIntact: boolean;
}

export async function judgeReply(gate: Gate, model: string, reply: Reply): Promise<Released> {
  const { content, finishReason, usage } = reply;
  // These are the only two reasons after which the SDK runs tools.
  const truncated = finishReason?.unified !== "stop" && finishReason?.unified !== "tool-calls";
  const said = summarize(content);
  const judged = await gate.afterModel({
    model,
    ...said,
    usage: { inputTokens: usage?.inputTokens.total ?? 0, outputTokens: usage?.outputTokens.total ?? 0 },
    truncated,
  });
  // Only now, so that the tokens are charged and the call is in the log.
  refuseHostedCalls(content);
  if (judged.toolCalls.length !== said.toolCalls.length) {
    throw new GateError(
      "a policy changed the number of tool calls, which the SDK cannot follow; deny them instead",
    );
  }

  const isEdited = JSON.stringify(judged) !== JSON.stringify(said);
  const edited = isEdited ? applyEdits(content, said, judged) : content;
  // A call in a reply that was cut off may be incomplete, even if it parses.
  const released = truncated ? edited.filter((part) => part.type !== "tool-call") : edited;
  for (const part of released) {
    if (part.type === "tool-call") sharedBy(gate).releasedCalls.set(part.toolCallId, true);
  }
  return { content: released, isIntact: !isEdited && !truncated };
}

function summarize(content: Content[]): JudgedReply {
  const joined = (type: "text" | "reasoning") =>
    content.map((part) => (part.type === type ? part.text : "")).join("");
  return {
    text: joined("text"),
    thinking: joined("reasoning"),
    toolCalls: content.flatMap((part) =>
      part.type === "tool-call" ? [{ name: part.toolName, args: part.input }] : [],
    ),
  };
}

function refuseHostedCalls(content: Content[]): void {
  for (const part of content) {
    if (part.type === "tool-result" || (part.type === "tool-call" && part.providerExecuted)) {
      throw hostedTool(part.toolName);
    }
    if (part.type === "tool-approval-request") throw hostedTool(`of the call ${part.toolCallId}`);
  }
}

/** Whatever was edited is made anew, since a provider's metadata may hold the original. */
function applyEdits(content: Content[], said: JudgedReply, judged: JudgedReply): Content[] {
  const kept = (type: Content["type"]) => content.filter((part) => part.type === type).map(withoutItemId);
  const fresh = (type: "text" | "reasoning", text: string): Content[] =>
    text === "" ? [] : [{ type, text }];
  const ids = content.flatMap((part) => (part.type === "tool-call" ? [part.toolCallId] : []));
  const calls = judged.toolCalls.map(
    ({ name, args }, at): Content => ({
      type: "tool-call",
      toolCallId: ids[at] ?? "",
      toolName: name,
      input: args,
    }),
  );
  return [
    ...(judged.thinking === said.thinking ? kept("reasoning") : fresh("reasoning", judged.thinking)),
    ...(judged.text === said.text ? kept("text") : fresh("text", judged.text)),
    ...kept("file"),
    ...(JSON.stringify(judged.toolCalls) === JSON.stringify(said.toolCalls) ? kept("tool-call") : calls),
  ];
}

/**
 * With an `itemId`, OpenAI's client sends a reference to the stored item in place of its text.
 * The items of one reply depend on each other, so once one is edited none may be referred to.
 */
function withoutItemId(part: Content): Content {
  const providers = Object.entries(part.providerMetadata ?? {});
  const stripped = providers.map(([provider, { itemId: _, ...others }]) => [provider, others]);
  return providers.length === 0 ? part : { ...part, providerMetadata: Object.fromEntries(stripped) };
}
