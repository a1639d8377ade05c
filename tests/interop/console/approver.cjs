// An approver's day, by keyboard. tests/suite/console.rs runs this in a project with a server.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { launch } = require("./browser.cjs");

const [binary, origin] = process.argv.slice(2);
const MARKUP = `<img src=x onerror="document.title='owned'"><script>alert(1)</script>`;
const children = [];

// Gives the exit code.
async function seamgate(...words) {
  children.push(spawn(binary, words, { stdio: "ignore" }));
  return (await once(children.at(-1), "exit"))[0];
}

async function tabTo(page, target) {
  await target.waitFor();
  for (let presses = 0; presses < 60; presses++) {
    await page.keyboard.press("Tab");
    if (await hasFocus(target)) return;
  }
  assert.fail(`the keyboard cannot reach ${target}`);
}

const hasFocus = (target) => target.evaluate((element) => element === document.activeElement);

async function press(page, target) {
  await tabTo(page, target);
  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
}

async function signIn(page) {
  await page.goto(`${origin}/console`);
  await page.getByLabel("Access token").fill(process.env.TOKEN);
  await page.keyboard.press("Enter");
  await page.getByText("Nothing is waiting").waitFor();
}

async function approveARun(page) {
  const run = seamgate("run", "Do the job", "--as", "alice", "--wait");
  const row = page.getByRole("link", { name: "alice asks to run refund" });
  await tabTo(page, row);
  const place = await row.boundingBox();
  const args = JSON.stringify({ amount: 300, note: MARKUP, to: "a\u202eb" });
  assert.equal(await seamgate("call", "mail", "--args", args, "--as", "bob"), 4);
  await page.getByRole("link", { name: "bob asks to run mail" }).waitFor();
  assert.deepEqual(await row.boundingBox(), place);
  assert.ok(await hasFocus(row));

  await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);
  await press(page, page.getByRole("button", { name: "Edit values" }));
  const amount = page.getByLabel("amount");
  await tabTo(page, amount);
  await page.keyboard.type("25");
  assert.equal(await seamgate("call", "pay", "--args", '{"amount": 500}', "--as", "bob"), 4);
  await page.locator("#waiting", { hasText: "3" }).waitFor();
  await page.keyboard.type("0");
  assert.equal(await amount.inputValue(), "250");
  await page.keyboard.press("Enter");

  await press(page, page.getByRole("button", { name: "Approve with changes" }));
  await page.getByText("The run has finished.").waitFor();
  assert.equal(await run, 0);
}

async function readMarkup(page) {
  await page.setViewportSize({ width: 375, height: 700 });
  await page.goto(`${origin}/console`);
  await press(page, page.getByRole("link", { name: "bob asks to run mail" }));
  assert.deepEqual(await page.locator(".value").allTextContents(), ["300", MARKUP, "aU+202Eb"]);
  assert.equal(await page.locator("main img, main script").count(), 0);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
}

async function main() {
  const browser = await launch();
  try {
    const page = await browser.newPage();
    const faults = [];
    // A breach of the content security policy is logged as an error.
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on("request", (request) => request.url().startsWith(`${origin}/`) || faults.push(request.url()));
    await signIn(page);
    await approveARun(page);
    await readMarkup(page);
    assert.deepEqual(faults, []);
  } finally {
    children.forEach((child) => child.kill());
    await browser.close();
  }
}

main();
