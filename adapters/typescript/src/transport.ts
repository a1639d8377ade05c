import type { JsonObject } from "./json.js";

export interface GateRequest {
  path: string;
  /** JSON text to POST. Without it, the request is a GET. */
  body?: string;
  timeoutMs: number;
  /** Never send it again once it may have arrived, because the server would run a tool twice. */
  atMostOnce?: boolean;
  signal?: AbortSignal | undefined;
}

/** A way to reach a gate. `request` gives the body of a 200, and otherwise throws a `GateError`. */
export interface Transport {
  request(request: GateRequest): Promise<JsonObject>;
  close(): Promise<void>;
}
