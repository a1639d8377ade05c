/** HTTP servers of the tests' own. */

import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";

export interface Listening {
  url: string;
  close(): void;
}

export async function listen(
  handle: (request: IncomingMessage, body: string, response: ServerResponse) => unknown,
): Promise<Listening> {
  const server = createServer(async (request, response) => handle(request, await text(request), response));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    close: () => server.close().closeAllConnections(),
  };
}

/** What a proxy does to a request: lose the gate's answer, or answer with a status in its place. */
export type Fault = "lose the answer" | number | undefined;

/** A proxy in front of a real gate, which notes each request. */
export async function proxy(
  test: TestContext,
  gateUrl: string,
  faultFor: (path: string) => Fault = () => undefined,
) {
  const seen: { path: string; body: Record<string, unknown> }[] = [];
  const { url, close } = await listen(async (request, body, response) => {
    const path = request.url ?? "";
    seen.push({ path, body: JSON.parse(body || "{}") });
    const fault = faultFor(path);
    if (typeof fault === "number") {
      return response.writeHead(fault, { "retry-after": "0" }).end(JSON.stringify(request.headers));
    }
    const headers = { authorization: request.headers.authorization ?? "" };
    const answer = await fetch(gateUrl + path, { method: request.method, headers, body: body || undefined });
    const answered = await answer.text();
    return fault ? response.destroy() : response.writeHead(answer.status).end(answered);
  });
  test.after(close);
  return { url, seen };
}
