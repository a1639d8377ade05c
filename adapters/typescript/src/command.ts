#!/usr/bin/env node
/** The `seamgate` command of the npm package. It runs the binary for this platform. */

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { isatty } from "node:tty";
import { bundledBinary, PLATFORM_PACKAGE } from "./binary.js";

const binary = bundledBinary();
if (binary === undefined) {
  console.error(`error: the package ${PLATFORM_PACKAGE} is missing; install it beside seamgate`);
  process.exit(2);
}

const child = spawn(binary, process.argv.slice(2), { stdio: "inherit" });
// A terminal sends Ctrl-C to both processes, and a second one would make the binary stop at once.
process.on("SIGINT", () => isatty(0) || child.kill("SIGINT"));
for (const signal of ["SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
child.on("error", (error) => {
  console.error(`error: cannot start ${binary}: ${error.message}`);
  process.exit(2);
});
child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
