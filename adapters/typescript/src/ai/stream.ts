/** A streamed reply is collected whole, so that it can be judged, and is then streamed again. */

import type { Released, Reply } from "./after-model.js";
import type { Content, StreamPart } from "./sdk-types.js";

type Block = Extract<Content, { type: "text" | "reasoning" }>;

export interface Collected extends Reply {
  parts: StreamPart[];
}

export async function collect(stream: ReadableStream<StreamPart>): Promise<Collected> {
  const collected: Collected = { parts: [], content: [] };
  const blocks = new Map<string, Block>();
  for await (const part of stream) {
    collected.parts.push(part);
    switch (part.type) {
      case "text-start":
      case "text-delta":
      case "text-end":
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end": {
        const type = part.type.startsWith("text") ? "text" : "reasoning";
        const key = `${type} ${part.id}`;
        const open = part.type.endsWith("start") ? undefined : blocks.get(key);
        const block: Block = open ?? { type, text: "" };
        if (open === undefined) {
          blocks.set(key, block);
          collected.content.push(block);
        }
        if ("delta" in part) block.text += part.delta;
        block.providerMetadata = part.providerMetadata ?? block.providerMetadata;
        break;
      }
      case "tool-call":
      case "tool-result":
      case "tool-approval-request":
      case "file":
      case "source":
        collected.content.push(part);
        break;
      case "finish":
        collected.finishReason = part.finishReason;
        collected.usage = part.usage;
        break;
    }
  }
  return collected;
}

/** Content comes only from `released`, so that no fragment that the gate did not see can get out. */
export function replay({ parts }: Collected, released: Released): ReadableStream<StreamPart> {
  const ofType = (...types: StreamPart["type"][]) => parts.filter((part) => types.includes(part.type));
  const replayed = [
    ...ofType("stream-start", "response-metadata"),
    ...(released.isIntact ? ofType("raw") : []),
    ...released.content.flatMap(partsOf),
    ...ofType("error"),
    ...ofType("finish").map((finish) =>
      released.isIntact ? finish : { ...finish, providerMetadata: undefined },
    ),
  ];
  return new ReadableStream({
    start(controller) {
      for (const part of replayed) controller.enqueue(part);
      controller.close();
    },
  });
}

function partsOf(content: Content, at: number): StreamPart[] {
  if (content.type === "text" || content.type === "reasoning") {
    const { type, text, providerMetadata } = content;
    const id = `${type}-${at}`;
    return [
      { type: `${type}-start`, id, providerMetadata },
      { type: `${type}-delta`, id, delta: text },
      { type: `${type}-end`, id, providerMetadata },
    ];
  }
  if (content.type === "tool-call") {
    const id = content.toolCallId;
    return [
      { type: "tool-input-start", id, toolName: content.toolName },
      { type: "tool-input-delta", id, delta: content.input },
      { type: "tool-input-end", id },
      content,
    ];
  }
  return [content];
}
