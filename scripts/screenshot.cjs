// Remakes docs/inbox.png from `demo --serve`, with two more requests in the inbox.
//
//   .ci/install.d/chromium
//   target/tools/bin/playwright-node scripts/screenshot.cjs target/debug/seamgate

const { spawn, spawnSync } = require("node:child_process");
const { once } = require("node:events");
const { mkdtempSync, rmSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { createInterface } = require("node:readline");
const { launch } = require("../tests/interop/console/browser.cjs");

async function signInLink(demo) {
  for await (const line of createInterface(demo.stdout)) {
    if (JSON.parse(line).sign_in) return JSON.parse(line).sign_in;
  }
  throw new Error("the demo printed no link");
}

async function main(binary) {
  const browser = await launch();
  const folder = mkdtempSync(join(tmpdir(), "seamgate-screenshot-"));
  const words = ["demo", "--serve", "--listen", "127.0.0.1:0", "--keep", folder, "--json"];
  const demo = spawn(binary, words, { stdio: ["ignore", "pipe", "inherit"] });
  const ended = once(demo, "exit");
  try {
    const link = await signInLink(demo);
    for (const args of [{ charge_id: 7003, amount: 135.5 }, { charge_id: 7001, amount: 1280 }]) {
      const config = join(folder, "support/seamgate.toml");
      spawnSync(binary, ["call", "refund", "--args", JSON.stringify(args), "--as", "alice", "--config", config]);
    }
    const page = await browser.newPage({ viewport: { width: 1100, height: 540 }, deviceScaleFactor: 1.5 });
    await page.goto(link, { waitUntil: "commit" });
    await page.getByText("just now").first().waitFor();
    await page.screenshot({ path: join(__dirname, "../docs/inbox.png") });
  } finally {
    await browser.close();
    demo.kill();
    await ended;
    rmSync(folder, { recursive: true });
  }
}

main(process.argv[2]);
