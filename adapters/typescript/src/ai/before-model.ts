/** The `before_model` seam. */

import { GateError, Ungovernable } from "../errors.js";
import type { Gate } from "../gate.js";
import { isNewTurn, mapTexts, type PromptText, systemOf, textsOf, withSystem } from "./prompt.js";
import { digest } from "./recent.js";
import type { Params } from "./sdk-types.js";
import { sharedBy } from "./shared.js";

/**
 * Gives the request to send. The SDK hands over the whole history each time, from a copy that was
 * never masked. So what the gate made of each text is remembered and applied again, and history
 * that this process has not seen judged is sent too.
 */
export async function judgeRequest(gate: Gate, model: string, params: Params): Promise<Params> {
  refuseUngovernedTools(gate, params);
  const { judgedTexts } = sharedBy(gate);
  const keyOf = ({ role, tool, text }: PromptText) => digest(gate.principal, gate.session, role, tool, text);

  const texts = textsOf(params.prompt);
  const released: string[] = [];
  for (const each of texts) {
    const known = each.isAnswered ? judgedTexts.get(keyOf(each)) : undefined;
    // Everything from the first unknown text on is sent, so that the gate gets them in order.
    if (known === undefined) break;
    released.push(known ?? each.text);
  }
  const unjudged = texts.slice(released.length);

  const judged = await gate.beforeModel({
    model,
    system: systemOf(params.prompt),
    messages: unjudged.map(({ role, tool, text }) => ({ role, tool, text })),
    tools: params.tools?.map((tool) => tool.name),
    temperature: params.temperature,
    maxOutputTokens: params.maxOutputTokens,
    newTurn: gate.session !== undefined && isNewTurn(params.prompt),
  });
  if (judged.messages.length !== unjudged.length) {
    throw new GateError(
      "a policy changed the number of messages, which the SDK cannot follow; mask them instead",
    );
  }
  for (const [at, each] of unjudged.entries()) {
    const text = judged.messages[at]?.text ?? "";
    judgedTexts.set(keyOf(each), text === each.text ? null : text);
    released.push(text);
  }

  let next = 0;
  const prompt = mapTexts(params.prompt, () => released[next++] ?? "");
  return {
    ...params,
    prompt: withSystem(prompt, judged.system),
    tools: params.tools?.filter((tool) => judged.tools.includes(tool.name)),
    temperature: judged.temperature,
    maxOutputTokens: judged.maxOutputTokens,
  };
}

export function hostedTool(name: string): Ungovernable {
  return new Ungovernable(
    `the tool ${name} is the provider's, and may run where the gate cannot stop it; replace it with a function tool`,
  );
}

function refuseUngovernedTools(gate: Gate, { tools = [], providerOptions = {} }: Params): void {
  for (const tool of tools) {
    if (tool.type !== "function") throw hostedTool(tool.name);
    if (!sharedBy(gate).governedSchemas.has(tool.inputSchema)) {
      throw new Ungovernable(
        `the tool ${tool.name} is not governed; pass it to govern(), and use the tools that it returns`,
      );
    }
  }
  for (const [provider, options] of Object.entries(providerOptions)) {
    // Anthropic's client takes hosted MCP servers as an option, and not among the tools.
    if (Array.isArray(options?.mcpServers) && options.mcpServers.length > 0) {
      throw hostedTool(`in providerOptions.${provider}.mcpServers`);
    }
  }
}
