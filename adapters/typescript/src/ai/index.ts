/** Seamgate for the Vercel AI SDK. */

import type { Tool, ToolSet } from "ai";
import { Gate } from "../gate.js";
import { governModel } from "./model.js";
import type { Model } from "./sdk-types.js";
import { type GovernToolOptions, governTool } from "./tool.js";

export { idempotencyKey, type Pause } from "./tool.js";

export interface GovernOptions<Tools extends ToolSet> extends GovernToolOptions {
  model: Model;
  tools?: Tools | undefined;
}

export interface Governed<Tools extends ToolSet> {
  model: Model;
  /** Their input is as the model wrote it and their output as policy left it, so neither has the tool's type. */
  tools: { [Name in keyof Tools]: Tool<unknown, unknown> };
}

/**
 * Puts a model and its tools behind all four deciding seams. Spread the result into the options of
 * `generateText`, `streamText` or `ToolLoopAgent`. The originals are not changed.
 */
export function govern<Tools extends ToolSet = Record<never, never>>(
  gate: Gate,
  options: GovernOptions<Tools>,
): Governed<Tools> {
  if (!(gate instanceof Gate)) throw new TypeError("give the gate first: govern(gate, { model, tools })");
  const tools = Object.entries(options.tools ?? {}).map(([name, tool]) => [
    name,
    governTool(gate, name, tool as Tool, options),
  ]);
  return { model: governModel(gate, options.model), tools: Object.fromEntries(tools) };
}
