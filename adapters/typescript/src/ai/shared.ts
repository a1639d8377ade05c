/** What one gate's models and tools know of each other. It outlives `govern`, which may run for each request. */

import type { Gate } from "../gate.js";
import { Recent } from "./recent.js";

export interface Shared {
  /** What `before_model` made of each text, by digest. `null` stands for a text that it left as it was. */
  readonly judgedTexts: Recent<string | null>;
  /** The ids of the tool calls that `after_model` has released. */
  readonly releasedCalls: Recent<true>;
  /** The JSON schemas of governed tools, which are all that a model is shown of a tool's identity. */
  readonly governedSchemas: WeakSet<object>;
}

const byGate = new WeakMap<object, Shared>();

export function sharedBy(gate: Gate): Shared {
  const shared = byGate.get(gate.identity) ?? {
    judgedTexts: new Recent(50_000),
    releasedCalls: new Recent(50_000),
    governedSchemas: new WeakSet(),
  };
  byGate.set(gate.identity, shared);
  return shared;
}
