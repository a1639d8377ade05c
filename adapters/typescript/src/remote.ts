/** A gate at one URL or several: failover, 401 and 429. */

import { setTimeout as sleep } from "node:timers/promises";
import { member } from "./answers.js";
import { GateError, Unreachable } from "./errors.js";
import { type Exchange, exchange } from "./http.js";
import { isObject, type JsonObject, parse } from "./json.js";
import type { Token } from "./token.js";
import type { GateRequest, Transport } from "./transport.js";

export class Remote implements Transport {
  /** The node that last answered comes first. */
  #nodes: URL[];
  readonly #token: Token;

  constructor(urls: readonly string[], token: Token) {
    if (urls.length === 0) throw new TypeError("`url` is an empty list; give at least one URL");
    this.#nodes = urls.map(checkedUrl);
    this.#token = token;
  }

  async request(request: GateRequest): Promise<JsonObject> {
    const failures: string[] = [];
    for (const node of this.#nodes) {
      const outcome = await this.#ask(node, request);
      request.signal?.throwIfAborted();
      if (outcome.answered && outcome.status < 500 && outcome.status !== 429) return bodyOf(node, outcome);

      this.#nodes = [...this.#nodes.filter((other) => other !== node), node];
      failures.push(
        outcome.answered ? refusal(node, outcome) : `${node.host} did not answer (${outcome.reason})`,
      );
      if (request.atMostOnce && (outcome.answered ? outcome.status !== 429 : outcome.mayHaveArrived)) {
        throw new Unreachable(
          `${failures.join("; ")}. The tool may have run: ask again only with the same \`id\``,
        );
      }
    }
    throw new Unreachable(`the gate cannot be reached: ${failures.join("; ")}`);
  }

  async close(): Promise<void> {}

  /** After 401 or 429 the gate has done nothing, so any request can be sent again. */
  async #ask(node: URL, request: GateRequest): Promise<Exchange> {
    const deadline = performance.now() + request.timeoutMs;
    let mayRenew = this.#token.isRenewable;
    for (;;) {
      const token = this.#token.get();
      const outcome = await exchange(node, await token, request);
      if (!outcome.answered) return outcome;
      const delayMs = Math.max(Number(outcome.retryAfter) * 1000, 100);
      if (outcome.status === 401 && mayRenew) {
        mayRenew = false;
        this.#token.discard(token);
      } else if (outcome.status === 429 && performance.now() + delayMs < deadline) {
        await sleep(delayMs, undefined, { signal: request.signal });
      } else {
        return outcome;
      }
    }
  }
}

type Answered = Extract<Exchange, { answered: true }>;

function bodyOf(node: URL, answer: Answered): JsonObject {
  const body = answer.status === 200 ? parse(answer.body) : undefined;
  if (!isObject(body)) throw new GateError(refusal(node, answer));
  return body;
}

/** Quotes only the gate's own form of error: a proxy's page could echo the request's headers. */
function refusal(node: URL, { status, body }: Answered): string {
  const message = member(member(parse(body) ?? null, "error") ?? null, "message");
  const detail = typeof message === "string" ? message : "check that the URL is that of `seamgate serve`";
  return `${node.host} answered ${status}: ${detail}`;
}

function checkedUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol) || url.username || url.password || url.search) {
    throw new TypeError(
      "the gate's URL must look like http://HOST:PORT or https://HOST, with no password or query",
    );
  }
  return url;
}
