// An approver's day, by keyboard and then on a phone.

const assert = require("node:assert/strict");
const { origin, seamgate, signIn, inChromium } = require("./session.cjs");

const MARKUP = `<img src=x onerror="document.title='owned'"><script>alert(1)</script>`;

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

// Where each of these words of `element` is drawn, from the left.
const leftEdges = (element, words) =>
  element.evaluate(({ firstChild: text }, words) => words.map((word) => {
    const range = new Range();
    range.setStart(text, text.data.indexOf(word));
    range.setEnd(text, text.data.indexOf(word) + word.length);
    return range.getBoundingClientRect().left;
  }), words);

async function answerOnAPhone(page) {
  let deep = "bottom";
  for (let level = 0; level < 30; level++) deep = { inner: [deep] };
  const args = { amount: 700, deep, long: `${"word ".repeat(1000)}the end`, memo: "حوّل من Visa إلى PayPal" };
  assert.equal(await seamgate("call", "upsert", "--args", JSON.stringify(args), "--as", "bob"), 4);
  await page.goto(`${origin}/console`);
  await page.getByRole("link", { name: "bob asks to run upsert" }).click();
  const [visa, payPal] = await leftEdges(page.locator(".value bdi", { hasText: "PayPal" }), ["Visa", "PayPal"]);
  assert.ok(visa > payPal, "read from the right, Visa comes first");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

  await page.getByRole("link", { name: "Read all of it" }).click();
  assert.equal(await page.getByText("the end").evaluate((text) => getComputedStyle(text).fontSize), "16px");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await page.goBack();

  await page.getByRole("button", { name: "Edit values" }).click();
  await page.getByLabel("amount").fill("600");
  await page.getByRole("button", { name: "Approve with changes" }).click();
  const confirmation = await page.getByText("It has not gone ahead yet").boundingBox();
  assert.ok(confirmation.y > 0 && confirmation.y + confirmation.height < 700);
  await page.goBack();
  await page.getByText("Take back your approval").click();
  await page.getByRole("button", { name: "Reject the request" }).click();
  await page.getByText("It will not go ahead").waitFor();
}

inChromium(async (page) => {
  await signIn(page);
  await approveARun(page);
  await readMarkup(page);
  await answerOnAPhone(page);
});
