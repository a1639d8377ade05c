/** A copy of the project in `shop/` for one test, with real gates. The binary is `SEAMGATE_BIN`. */

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { Gate } from "seamgate";

const binary = process.env.SEAMGATE_BIN ?? "seamgate";

export class Shop {
  readonly folder = mkdtempSync(join(tmpdir(), "seamgate-"));
  readonly config = join(this.folder, "seamgate.toml");
  readonly #stops: (() => Promise<void>)[] = [];

  constructor(test: TestContext) {
    cpSync(new URL("../test/shop", import.meta.url), this.folder, { recursive: true });
    test.after(async () => {
      await Promise.all(this.#stops.map((stop) => stop()));
      rmSync(this.folder, { recursive: true });
    });
  }

  /** A gate with a child process of its own, which shares nothing with others but the store. */
  gate(): Gate {
    const gate = new Gate({ config: this.config, principal: "alice", session: "ticket-1" });
    this.#stops.push(() => gate.close());
    return gate;
  }

  /** Runs a command, and gives the JSON lines that it prints. */
  run(...args: string[]): Record<string, unknown>[] {
    const printed = execFileSync(binary, [`--config=${this.config}`, "--json", ...args], {
      encoding: "utf8",
    });
    return printed.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : []));
  }

  approve(id: string, ...options: string[]): void {
    this.run("approvals", "approve", id, "--as=maria", ...options);
  }

  token(): { id: string; token: string } {
    return this.run("tokens", "create", "alice")[0] as { id: string; token: string };
  }

  async serve(address = "127.0.0.1:0"): Promise<{ url: string; kill(): Promise<void> }> {
    const args = [`--config=${this.config}`, "serve", "--json", `--listen=${address}`];
    const server = spawn(binary, args, { stdio: ["ignore", "pipe", "ignore"] });
    const ended = once(server, "exit");
    const kill = async () => {
      server.kill("SIGKILL");
      await ended;
    };
    this.#stops.push(kill);
    const [line] = await once(server.stdout, "data");
    return { url: JSON.parse(line).url, kill };
  }
}
