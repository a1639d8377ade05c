import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";

test("the packed archive runs the README's example, with no other package", (t) => {
  const folder = mkdtempSync(join(tmpdir(), "seamgate-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const run = (cwd: string | URL, program: string, ...args: string[]) =>
    execFileSync(program, args, { cwd, encoding: "utf8", env: { ...process.env, SEAMGATE_URL: "" } });

  const root = new URL("..", import.meta.url);
  // Without its scripts, so that `dist` is not compiled again under other tests.
  const archive = run(
    root,
    "npm",
    "pack",
    "--silent",
    "--ignore-scripts",
    `--pack-destination=${folder}`,
  ).trim();
  const installed = join(folder, "node_modules/seamgate");
  mkdirSync(installed, { recursive: true });
  run(installed, "tar", "--extract", "--strip-components=1", `--file=${join(folder, archive)}`);

  const readme = readFileSync(join(installed, "README.md"), "utf8");
  for (const [, name = "", content = ""] of readme.matchAll(/^```\w+ file=(\S+)\n(.*?)^```/gms)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  const expected = readme.match(/^\$ node shop\.mjs\n(.*?)^```/ms)?.[1];
  assert.equal(run(folder, process.execPath, "shop.mjs"), expected);
});

test("the exports are those that are documented", async () => {
  const errors = [
    "Denied",
    "DidNotHappen",
    "GateError",
    "Paused",
    "SeamgateError",
    "Ungovernable",
    "Unreachable",
  ];
  assert.deepEqual(Object.keys(await import("seamgate")), [...errors, "Gate"].sort());
  assert.deepEqual(Object.keys(await import("seamgate/ai")), ["govern", "idempotencyKey"]);
});
