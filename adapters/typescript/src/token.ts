/** The bearer token, and its renewal. No message here quotes it. */

import { Unreachable } from "./errors.js";

/** A token, or a function that fetches one. That is called at first, and whenever the gate answers 401. */
export type TokenSource = string | (() => string | Promise<string>);

export class Token {
  readonly #source: TokenSource;
  readonly #timeoutMs: number;
  #current: Promise<string> | undefined;

  constructor(source: TokenSource, timeoutMs: number) {
    if (typeof source !== "function" && !isToken(source)) {
      throw new TypeError(
        "a gate at a URL needs a token with no white space: pass `token` or set SEAMGATE_TOKEN",
      );
    }
    this.#source = source;
    this.#timeoutMs = timeoutMs;
  }

  get isRenewable(): boolean {
    return typeof this.#source === "function";
  }

  get(): Promise<string> {
    this.#current ??= this.#fetch().catch((error) => {
      this.#current = undefined;
      throw error;
    });
    return this.#current;
  }

  /** Takes what `get` gave, so that requests that are refused together cause one renewal. */
  discard(refused: Promise<string>): void {
    if (this.#current === refused) this.#current = undefined;
  }

  async #fetch(): Promise<string> {
    if (typeof this.#source === "string") return this.#source;
    let timer: NodeJS.Timeout | undefined;
    let token: unknown;
    try {
      const timeout = new Promise((_, reject) => {
        timer = setTimeout(() => reject(new Error(`timed out after ${this.#timeoutMs} ms`)), this.#timeoutMs);
      });
      token = await Promise.race([this.#source(), timeout]);
    } catch (cause) {
      throw new Unreachable("the `token` function failed; see this error's `cause`", { cause });
    } finally {
      clearTimeout(timer);
    }
    if (!isToken(token))
      throw new Unreachable("the `token` function must return a string with no white space");
    return token;
  }
}

function isToken(value: unknown): value is string {
  return typeof value === "string" && /^[!-~]+$/.test(value);
}
