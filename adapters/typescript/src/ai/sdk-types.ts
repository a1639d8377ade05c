/** The SDK's provider types, derived from `ai` so that it stays the only peer. */

import type { wrapLanguageModel } from "ai";

export type Model = ReturnType<typeof wrapLanguageModel>;
export type Params = Parameters<Model["doGenerate"]>[0];
export type Prompt = Params["prompt"];
export type Generated = Awaited<ReturnType<Model["doGenerate"]>>;
export type Content = Generated["content"][number];
export type StreamPart =
  Awaited<ReturnType<Model["doStream"]>>["stream"] extends ReadableStream<infer Part> ? Part : never;
