/** The texts in a prompt that the model did not write itself. */

import type { ModelMessage } from "../model-seams.js";
import type { Prompt } from "./sdk-types.js";

export interface PromptText extends ModelMessage {
  /** Whether the model has replied since. */
  isAnswered: boolean;
}

type ToolPart = Extract<Prompt[number], { role: "tool" }>["content"][number];
type Output = Extract<ToolPart, { type: "tool-result" }>["output"];

/** A copy of `prompt` in which each text of a user or a tool, in order, is replaced by `edit`'s. */
export function mapTexts(prompt: Prompt, edit: (text: PromptText) => string): Prompt {
  const lastReply = prompt.findLastIndex((message) => message.role === "assistant");
  return prompt.map((message, at) => {
    const isAnswered = at < lastReply;
    if (message.role === "user") {
      const content = message.content.map((part) =>
        part.type === "text" ? { ...part, text: edit({ role: "user", text: part.text, isAnswered }) } : part,
      );
      return { ...message, content };
    }
    if (message.role === "tool") {
      const content = message.content.map((part) => {
        if (part.type !== "tool-result") return part;
        const output = mapOutput(part.output, (text) =>
          edit({ role: "tool", tool: part.toolName, text, isAnswered }),
        );
        return { ...part, output };
      });
      return { ...message, content };
    }
    return message;
  });
}

export function textsOf(prompt: Prompt): PromptText[] {
  const texts: PromptText[] = [];
  mapTexts(prompt, (each) => {
    texts.push(each);
    return each.text;
  });
  return texts;
}

export function systemOf(prompt: Prompt): string {
  return prompt.flatMap((message) => (message.role === "system" ? [message.content] : [])).join("\n\n");
}

export function withSystem(prompt: Prompt, system: string): Prompt {
  if (system === systemOf(prompt).toWellFormed()) return prompt;
  const others = prompt.filter((message) => message.role !== "system");
  return system === "" ? others : [{ role: "system", content: system }, ...others];
}

/**
 * Whether the user has added a message to a conversation. A resume ends with a tool's message. A
 * lone prompt is a first turn, a retry of one or a side task, none of which abandons a paused call.
 */
export function isNewTurn(prompt: Prompt): boolean {
  const conversation = prompt.filter((message) => message.role !== "system");
  return conversation.length > 1 && conversation.at(-1)?.role === "user";
}

function mapOutput(output: Output, edit: (text: string) => string): Output {
  switch (output.type) {
    case "text":
    case "error-text":
      return { ...output, value: edit(output.value) };
    case "json":
    case "error-json": {
      const text = JSON.stringify(output.value);
      const value = edit(text);
      // A mask may leave something that is no longer JSON.
      return value === text ? output : { type: output.type === "json" ? "text" : "error-text", value };
    }
    case "execution-denied":
      return output.reason === undefined ? output : { ...output, reason: edit(output.reason) };
    case "content":
      return {
        ...output,
        value: output.value.map((part) => (part.type === "text" ? { ...part, text: edit(part.text) } : part)),
      };
  }
}
