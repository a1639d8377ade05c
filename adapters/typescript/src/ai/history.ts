/** What a conversation's messages say about one tool call. Nothing else survives a pause. */

import type { ModelMessage } from "ai";
import { digest } from "./recent.js";

/** Whether the SDK is going on with this call because the application has answered its request. */
export function isResumed(messages: ModelMessage[], toolCallId: string): boolean {
  const last = messages.at(-1);
  if (last?.role !== "tool") return false;
  if (last.content.some((part) => part.type === "tool-result" && part.toolCallId === toolCallId))
    return false;
  const answered = last.content.flatMap((part) =>
    part.type === "tool-approval-response" ? [part.approvalId] : [],
  );
  return partsOf(messages).some(
    (part) =>
      part.type === "tool-approval-request" &&
      part.toolCallId === toolCallId &&
      answered.includes(part.approvalId),
  );
}

/**
 * An id that a resume repeats, in any process, and a new call does not. Some providers number the
 * calls of every reply from zero, so their id alone would give a new call an old one's result.
 */
export function callId(messages: ModelMessage[], toolCallId: string): string {
  const earlierUses = partsOf(messages).filter(
    (part) => part.type === "tool-result" && part.toolCallId === toolCallId,
  );
  const question = messages.findLast((message) => message.role === "user")?.content ?? "";
  const text =
    typeof question === "string"
      ? question
      : question.map((part) => (part.type === "text" ? part.text : "")).join("");
  return digest(toolCallId, earlierUses.length, text);
}

type Part = Exclude<ModelMessage["content"], string>[number];

function partsOf(messages: ModelMessage[]): Part[] {
  return messages.flatMap<Part>((message) => (typeof message.content === "string" ? [] : message.content));
}
