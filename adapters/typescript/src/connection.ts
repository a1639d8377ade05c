/** From a gate's options and the environment to a way of reaching it. */

import { Child } from "./child.js";
import { Remote } from "./remote.js";
import { Token, type TokenSource } from "./token.js";
import type { Transport } from "./transport.js";

/** Past this, Node's timers fire at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface ConnectionOptions {
  /** A server, or several nodes that share one store. By default `SEAMGATE_URL`. */
  url?: string | readonly string[] | undefined;
  /** The token for `url`. By default `SEAMGATE_TOKEN`. */
  token?: TokenSource | undefined;
  /** The `seamgate.toml` of a gate that is started as a child process. */
  config?: string | undefined;
  /** How long to wait for one node's answer. By default 30 seconds. */
  timeoutMs?: number | undefined;
  /** How long a settlement is retried. By default ten minutes, which is the gate's default lease. */
  settleTimeoutMs?: number | undefined;
}

export interface Connection {
  readonly transport: Transport;
  readonly timeoutMs: number;
  readonly settleTimeoutMs: number;
}

export function connect(options: ConnectionOptions): Connection {
  const { config, token } = options;
  if (options.url !== undefined && config !== undefined) {
    throw new TypeError("give either `url` or `config`: a gate at a URL has its own configuration");
  }
  const timeoutMs = checkedTimeout("timeoutMs", options.timeoutMs ?? 30_000);
  const settleTimeoutMs = checkedDuration("settleTimeoutMs", options.settleTimeoutMs ?? 600_000);
  const url = options.url ?? (config === undefined ? process.env.SEAMGATE_URL || undefined : undefined);
  if (url === undefined && token !== undefined) {
    // Otherwise a forgotten URL would put local policies in the place of the server's.
    throw new TypeError("`token` was given with no server: pass `url` or set SEAMGATE_URL");
  }
  const transport =
    url === undefined
      ? new Child(config, timeoutMs)
      : new Remote([url].flat(), new Token(token ?? process.env.SEAMGATE_TOKEN ?? "", timeoutMs));
  return { transport, timeoutMs, settleTimeoutMs };
}

export function checkedTimeout(name: string, ms: number): number {
  if (!(typeof ms === "number" && ms >= 1 && ms <= LONGEST_TIMER_MS)) {
    throw new RangeError(`\`${name}\` must be from 1 to ${LONGEST_TIMER_MS} milliseconds`);
  }
  return ms;
}

export function checkedDuration(name: string, ms: number): number {
  if (!(typeof ms === "number" && ms >= 0)) {
    throw new RangeError(`\`${name}\` must be zero or more milliseconds, or Infinity`);
  }
  return ms;
}
