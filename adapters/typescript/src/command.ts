#!/usr/bin/env node
/** The `seamgate` command of the npm package. It runs the binary for this platform. */

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { bundledBinary, PLATFORM_PACKAGE } from "./binary.js";

const binary = bundledBinary();
if (binary === undefined) {
  console.error(`error: the package ${PLATFORM_PACKAGE} is missing; install it beside seamgate`);
  process.exit(2);
}

const words = process.argv.slice(2);
// From Node 22.15, the binary can take this process's place, and then gets every signal itself.
const { execve } = process as { execve?: (file: string, words: string[], env: NodeJS.ProcessEnv) => never };
execve?.(binary, [binary, ...words], process.env);

const child = spawn(binary, words, { stdio: "inherit" });
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const) {
  process.on(signal, () => child.kill(signal));
}
child.on("error", (error) => {
  console.error(`error: cannot start ${binary}: ${error.message}`);
  process.exit(2);
});
child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
