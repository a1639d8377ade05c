/** A `seamgate serve` of our own. It exits when its stdin closes, so it cannot outlive this process. */

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { text } from "./answers.js";
import { bundledBinary } from "./binary.js";
import { GateError, Unreachable } from "./errors.js";
import { type JsonObject, parse } from "./json.js";
import { Remote } from "./remote.js";
import { Token } from "./token.js";
import type { GateRequest, Transport } from "./transport.js";

const STOP_WITHIN_MS = 5000;
const STDERR_KEPT = 8000;

interface Running {
  child: ChildProcessWithoutNullStreams;
  ready: Promise<Remote>;
  ended: Promise<void>;
}

export class Child implements Transport {
  readonly #binary = process.env.SEAMGATE_BIN || bundledBinary() || "seamgate";
  /** A restart must find the same policies, wherever the application has gone since. */
  readonly #folder = process.cwd();
  readonly #args: string[];
  readonly #timeoutMs: number;
  #running: Running | undefined;
  #isClosed = false;

  constructor(config: string | undefined, timeoutMs: number) {
    this.#args = [...(config === undefined ? [] : [`--config=${config}`]), "serve", "--child"];
    this.#timeoutMs = timeoutMs;
  }

  async request(request: GateRequest): Promise<JsonObject> {
    if (this.#isClosed) throw new GateError("the gate has been closed; make a new Gate");
    this.#running ??= this.#start();
    return (await this.#running.ready).request(request);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    if (!this.#running) return;
    const { child, ended } = this.#running;
    setKeepsAlive(child, true);
    child.stdin.end();
    const timer = setTimeout(() => child.kill("SIGKILL"), STOP_WITHIN_MS);
    await ended;
    clearTimeout(timer);
  }

  #start(): Running {
    // Detached, it survives Ctrl-C, and can record the call that was interrupted.
    const child = spawn(this.#binary, this.#args, { cwd: this.#folder, detached: true, windowsHide: true });
    let said = "";
    let isReady = false;
    child.stderr.setEncoding("utf8").on("data", (chunk: string) => {
      if (isReady) process.stderr.write(chunk);
      else said = (said + chunk).slice(-STDERR_KEPT);
    });
    child.on("error", (error) => {
      said = `${error.message}; put seamgate on PATH, set SEAMGATE_BIN, or give a URL`;
    });
    // Closing the stdin of a child that has just died is no failure.
    child.stdin.on("error", () => {});

    const watchdog = setTimeout(() => {
      said += `it was not ready within ${this.#timeoutMs} ms; raise \`timeoutMs\``;
      child.kill("SIGKILL");
    }, this.#timeoutMs);
    const ended = new Promise<void>((resolve) => child.once("close", resolve)).then(() => {
      clearTimeout(watchdog);
      this.#running = undefined;
    });
    const ready = new Promise<Remote>((resolve, reject) => {
      ended.then(() => reject(new Unreachable(`seamgate did not start: ${said.trim()}`)));
      createInterface(child.stdout).once("line", (line) => {
        clearTimeout(watchdog);
        try {
          const address = parse(line) ?? null;
          resolve(new Remote([text(address, "url")], new Token(text(address, "token"), this.#timeoutMs)));
        } catch {
          said += `${this.#binary} did not print its address; check that it is seamgate`;
          child.kill("SIGKILL");
          return;
        }
        isReady = true;
        if (said) process.stderr.write(said);
        setKeepsAlive(child, this.#isClosed);
      });
    });
    return { child, ready, ended };
  }
}

/** An idle gate must not stop the application from exiting. */
function setKeepsAlive(child: ChildProcessWithoutNullStreams, keepsAlive: boolean): void {
  for (const handle of [child, ...([child.stdin, child.stdout, child.stderr] as Socket[])]) {
    if (keepsAlive) handle.ref();
    else handle.unref();
  }
}
