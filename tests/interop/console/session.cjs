// What the browser tests share. tests/suite/console/pages.rs runs each in a project with a server.

const assert = require("node:assert/strict");
const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { launch } = require("./browser.cjs");

const [binary, origin] = process.argv.slice(2);
const children = [];

// Gives the exit code.
async function seamgate(...words) {
  children.push(spawn(binary, words, { stdio: "ignore" }));
  return (await once(children.at(-1), "exit"))[0];
}

async function signIn(page) {
  await page.goto(`${origin}/console`);
  await page.getByLabel("Access token").fill(process.env.TOKEN);
  await page.keyboard.press("Enter");
  await page.getByText("Nothing is waiting").waitFor();
}

async function inChromium(test) {
  const browser = await launch();
  try {
    const page = await browser.newPage();
    const faults = [];
    // A breach of the content security policy is logged as an error.
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on("request", (request) => request.url().startsWith(`${origin}/`) || faults.push(request.url()));
    await test(page);
    assert.deepEqual(faults, []);
  } finally {
    children.forEach((child) => child.kill());
    await browser.close();
  }
}

module.exports = { origin, seamgate, signIn, inChromium };
