/** One HTTP exchange. Unlike `fetch`, it can tell whether a request that failed may have arrived. */

import { request as plainRequest } from "node:http";
import { request as secureRequest } from "node:https";
import { buffer } from "node:stream/consumers";
import type { GateRequest } from "./transport.js";

export type Exchange =
  | { answered: true; status: number; retryAfter: string | undefined; body: string }
  | { answered: false; mayHaveArrived: boolean; reason: string };

/** Uses no proxy and follows no redirect, so the token goes only to `base`. */
export function exchange(base: URL, token: string, request: GateRequest): Promise<Exchange> {
  const isSecure = base.protocol === "https:";
  const url = base.origin + base.pathname.replace(/\/+$/, "") + request.path;
  return new Promise((resolve) => {
    let mayHaveArrived = false;
    const outgoing = (isSecure ? secureRequest : plainRequest)(url, {
      method: request.body === undefined ? "GET" : "POST",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      // A new connection each time: on a reused one that had died, every failure would be ambiguous.
      agent: false,
      signal: request.signal,
    });
    const timer = setTimeout(
      () => fail(new Error(`timed out after ${request.timeoutMs} ms`)),
      request.timeoutMs,
    );
    function finish(outcome: Exchange) {
      clearTimeout(timer);
      resolve(outcome);
      outgoing.destroy();
    }
    function fail(error: NodeJS.ErrnoException) {
      finish({ answered: false, mayHaveArrived, reason: error.code ?? error.message });
    }
    outgoing.on("socket", (socket) => {
      socket.once(isSecure ? "secureConnect" : "connect", () => {
        mayHaveArrived = true;
      });
    });
    outgoing.on("error", fail);
    outgoing.on("response", (response) => {
      const head = { status: response.statusCode ?? 0, retryAfter: response.headers["retry-after"] };
      buffer(response).then((body) => finish({ answered: true, ...head, body: body.toString() }), fail);
    });
    outgoing.end(request.body);
  });
}
