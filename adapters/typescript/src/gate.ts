import { setTimeout as sleep } from "node:timers/promises";
import { type Approval, approvalOf, type Permit, permitOf, type Result, resultOf } from "./answers.js";
import {
  type Connection,
  type ConnectionOptions,
  checkedDuration,
  checkedTimeout,
  connect,
} from "./connection.js";
import { encode } from "./encode.js";
import { SeamgateError, Unreachable } from "./errors.js";
import { type JsonObject, stringify } from "./json.js";
import {
  type JudgedReply,
  type JudgedRequest,
  judgedReply,
  judgedRequest,
  type ModelReply,
  type ModelRequest,
  replyBody,
  requestBody,
} from "./model-seams.js";
import { restore } from "./restore.js";
import { failureOf, type Outcome, resultText } from "./settlement.js";
import type { GateRequest } from "./transport.js";

const FIRST_RETRY_MS = 50;
const LONGEST_RETRY_MS = 2000;
/** Proxies cut off a request that is silent for long. */
const LONGEST_POLL_MS = 15_000;

/** Whom calls are made for, and in which conversation. */
export interface Caller {
  principal?: string | undefined;
  session?: string | undefined;
}

export interface GateOptions extends ConnectionOptions, Caller {
  /** @internal The connection of the gate that this one is a view of. */
  connection?: Connection;
}

export interface CallOptions {
  /** The same id, session, tool and arguments are the same call, asked for again. */
  id?: string | undefined;
}

export interface ToolOptions {
  /** Whether an error proves that the tool had no effect. Any other error leaves its outcome unknown. */
  didNotHappen?: ((error: unknown) => boolean) | undefined;
}

export type ToolFunction<Args> = (args: Args, call: { readonly idempotencyKey: string }) => unknown;

/** A client of `seamgate serve`: the one at `url`, or else one of its own, started on first use. */
export class Gate {
  readonly principal: string | undefined;
  readonly session: string | undefined;
  readonly #connection: Connection;

  constructor(options: GateOptions = {}) {
    if (typeof options !== "object")
      throw new TypeError("Gate takes its options as an object, such as { url }");
    this.principal = options.principal;
    this.session = options.session;
    this.#connection = options.connection ?? connect(options);
  }

  /** @internal What all views of one gate have in common. */
  get identity(): object {
    return this.#connection;
  }

  /** The same gate, asking for another principal or in another session. It is cheap to make. */
  for({ principal = this.principal, session = this.session }: Caller): Gate {
    return new Gate({ principal, session, connection: this.#connection });
  }

  /** Wraps a function, so that it runs only as a permitted call of the tool `name`. */
  tool<Args extends object>(
    name: string,
    run: ToolFunction<Args>,
    options: ToolOptions = {},
  ): (args: Args, call?: CallOptions & Caller) => Promise<Result> {
    if (typeof name !== "string" || typeof run !== "function") {
      throw new TypeError('give the tool\'s name and then its function: gate.tool("pay", pay)');
    }
    return (args, call = {}) => this.for(call).call(name, args, run, { ...options, id: call.id });
  }

  /** Asks, calls `run` with the judged arguments if that is permitted, and settles. */
  async call<Args extends object>(
    tool: string,
    args: Args,
    run: ToolFunction<Args>,
    options: CallOptions & ToolOptions = {},
  ): Promise<Result> {
    const permit = await this.admit(tool, args, options);
    if (permit.status !== "permitted") return permit;
    let value: unknown;
    try {
      value = await run(restore(args, permit.args) as Args, { idempotencyKey: permit.idempotencyKey });
    } catch (error) {
      const result = await this.settle(permit, ...failureOf(error, options.didNotHappen));
      // It comes from a governed call inside the tool, and must stop the agent.
      if (error instanceof SeamgateError) throw error;
      return result;
    }
    return this.settle(permit, "done", value);
  }

  /** Has the server run a tool that it has itself, with its own sandbox and credential. */
  async run(tool: string, args: object, options: CallOptions & { timeoutMs?: number } = {}): Promise<Result> {
    const timeoutMs = checkedTimeout("timeoutMs", options.timeoutMs ?? this.#connection.timeoutMs);
    const call = { tool, args: stringify(encode(args, "args")), id: options.id, run: true };
    return resultOf(await this.#ask("/v1/calls", call, { timeoutMs, atMostOnce: true }));
  }

  /** The first half of `call`. `args` may be the JSON text that the model wrote. */
  async admit(tool: string, args: object | string, { id }: CallOptions = {}): Promise<Permit | Result> {
    const text = typeof args === "string" ? args : stringify(encode(args, "args"));
    const answer = await this.#ask("/v1/calls", { tool, args: text, id });
    return answer.status === "permitted" ? permitOf(answer, this.principal) : resultOf(answer);
  }

  /** The second half: reports what became of a call, until that lands, and gives what may be released. */
  async settle(permit: Permit, outcome: Outcome, result?: unknown): Promise<Result> {
    const path = `/v1/calls/${encodeURIComponent(permit.call)}/settle`;
    // With its attempt, a settlement that arrives twice or late is harmless.
    const body = {
      outcome,
      result: resultText(result),
      attempt: permit.attempt,
      principal: permit.principal,
    };
    const deadline = performance.now() + this.#connection.settleTimeoutMs;
    for (let delayMs = FIRST_RETRY_MS; ; delayMs = Math.min(delayMs * 2, LONGEST_RETRY_MS)) {
      try {
        return resultOf(await this.#post(path, body));
      } catch (error) {
        if (!(error instanceof Unreachable)) throw error;
        if (performance.now() + delayMs > deadline) {
          const problem = `the outcome \`${outcome}\` of ${permit.call} may not be recorded, and its result is withheld`;
          throw new Unreachable(`${problem}: ${error.message}`, { cause: error });
        }
      }
      await sleep(delayMs);
    }
  }

  /** Gives the request to send to the model, or throws `Denied` or `Paused`. */
  async beforeModel(request: ModelRequest): Promise<JudgedRequest> {
    return judgedRequest(await this.#ask("/v1/before-model", requestBody(request)));
  }

  /** Gives the reply to use, or throws `Denied` or `Paused`. */
  async afterModel(reply: ModelReply): Promise<JudgedReply> {
    return judgedReply(await this.#ask("/v1/after-model", replyBody(reply)), reply);
  }

  /** Gives a request for approval once it is no longer pending, or as it stands after `timeoutMs`. */
  async waitForApproval(
    id: string,
    options: { timeoutMs?: number; signal?: AbortSignal } = {},
  ): Promise<Approval> {
    const { transport, timeoutMs } = this.#connection;
    const { signal } = options;
    const deadline = performance.now() + checkedDuration("timeoutMs", options.timeoutMs ?? Infinity);
    for (;;) {
      // The server must answer well before our own timeout takes it for unreachable.
      const waitMs = Math.min(deadline - performance.now(), LONGEST_POLL_MS, timeoutMs / 2);
      const path = `/v1/approvals/${encodeURIComponent(id)}?wait=${Math.max(Math.ceil(waitMs), 1)}ms`;
      const approval = approvalOf(await transport.request({ path, timeoutMs, signal }));
      if (approval.status !== "pending" || performance.now() >= deadline) return approval;
      // A server that is stopping answers at once.
      await sleep(FIRST_RETRY_MS, undefined, { signal });
    }
  }

  /** Stops a gate of our own, for every view of it. A server is not affected. */
  close(): Promise<void> {
    return this.#connection.transport.close();
  }

  #ask(path: string, body: object, options?: Partial<GateRequest>): Promise<JsonObject> {
    return this.#post(path, { ...body, principal: this.principal, session: this.session }, options);
  }

  #post(path: string, body: object, options?: Partial<GateRequest>): Promise<JsonObject> {
    const { transport, timeoutMs } = this.#connection;
    return transport.request({ path, body: stringify(encode(body, "request")), timeoutMs, ...options });
  }
}
