/** One run of the real SDK, streamed or not. */

import { generateText, type ModelMessage, stepCountIs, streamText } from "ai";

export type Mode = "generate" | "stream";
type Options = Omit<
  Parameters<typeof generateText>[0] & Parameters<typeof streamText>[0],
  "prompt" | "messages"
>;

export interface Ran {
  /** The conversation afterwards, as another process would load it. */
  messages: ModelMessage[];
  /** Everything that the application was given. */
  shown: string;
  text?: string;
  finishReason?: string;
  error?: unknown;
}

export async function runAgent(mode: Mode, given: Options, prompt: string | ModelMessage[]): Promise<Ran> {
  const messages: ModelMessage[] = typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
  const options = { stopWhen: stepCountIs(5), maxRetries: 0, ...given, messages };
  const shown: unknown[] = [];
  try {
    const result =
      mode === "generate"
        ? await generateText(options)
        : streamText({ ...options, includeRawChunks: true, onError() {} });
    if ("fullStream" in result) {
      const errors = [];
      for await (const part of result.fullStream) {
        shown.push(part);
        if (part.type === "error") errors.push(part.error);
      }
      if (errors.length > 0) throw errors[0];
    }
    shown.push(await result.steps);
    return {
      messages: JSON.parse(JSON.stringify([...messages, ...(await result.response).messages])),
      shown: JSON.stringify(shown),
      text: await result.text,
      finishReason: await result.finishReason,
    };
  } catch (error) {
    return { messages, shown: JSON.stringify(shown), error };
  }
}

/** The conversation with an answer to each of the SDK's requests for approval in its last reply. */
export function answered({ messages }: Ran, approved = true): ModelMessage[] {
  const reply = messages.findLast((message) => message.role === "assistant")?.content ?? "";
  const content = (typeof reply === "string" ? [] : reply)
    .filter((part) => part.type === "tool-approval-request")
    .map(({ approvalId }) => ({ type: "tool-approval-response" as const, approvalId, approved }));
  if (content.length === 0) throw new Error("the SDK asked for no approval");
  return [...messages, { role: "tool", content }];
}
