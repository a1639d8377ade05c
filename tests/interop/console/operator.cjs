// An operator's pages stay true while they are left open.

const assert = require("node:assert/strict");
const { writeFileSync } = require("node:fs");
const { origin, seamgate, signIn, inChromium } = require("./session.cjs");

async function watchTheKillSwitch(page) {
  await page.goto(`${origin}/console/halts`);
  await page.getByText("Nothing is stopped").waitFor();
  for (const operator of ["mo", "fin"]) assert.equal(await seamgate("halt", "--tool", "pay", "--as", operator), 0);
  await page.getByText("2 halts in force").waitFor();
  assert.equal(await page.getByText("Nothing is stopped").count(), 0);

  await page.getByText("Lift…").first().click();
  const { x, y } = await page.getByRole("button", { name: "Lift this halt" }).boundingBox();
  // The second click of a slow double click lands on the page that the first has brought.
  await Promise.all([page.waitForEvent("load"), page.mouse.click(x + 20, y + 20)]);
  await page.mouse.click(x + 20, y + 20);
  await page.getByText("1 halt in force").waitFor();
  assert.equal(await seamgate("call", "pay", "--args", '{"amount": 1}', "--as", "alice"), 3);

  assert.equal(await seamgate("unhalt", "--tool", "pay"), 0);
  await page.getByText("Nothing is stopped").waitFor();
  assert.equal(await page.getByText("Stopped", { exact: true }).count(), 0);
}

async function watchACallEndUnknownTwice(page) {
  await page.goto(`${origin}/console/outcomes`);
  // The tool is idempotent, so the second call is another attempt of the first.
  for (const attempt of [1, 2]) {
    writeFileSync("after.sh", "rm after.sh\nexit 1\n");
    assert.equal(await seamgate("call", "upsert", "--args", '{"amount": 5}', "--as", "alice"), 5);
    await page.getByText(`Attempt ${attempt}, sent`).waitFor();
  }
  const [first, second] = await page.locator("#outcomes > li").all();
  assert.equal(await first.locator(".state").textContent(), "No longer listed");
  assert.ok(await first.locator("form").evaluate((form) => form.inert));
  await second.getByRole("radio", { name: /^It happened/ }).check();
  await second.getByRole("button", { name: "Record this" }).click();
  await page.getByText("The log now says that the call happened").waitFor();
}

inChromium(async (page) => {
  await signIn(page);
  await watchTheKillSwitch(page);
  await watchACallEndUnknownTwice(page);
});
