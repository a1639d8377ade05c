// Keeps a page up to date by fetching it again, and never takes focus or touches a form's fields.
//
//   data-live     Its content is replaced, unless the reader is using a control in it.
//   data-list     New rows join at the end. A row that has gone keeps its place, and is marked until it returns.
//   data-version  Nothing in it changes. The reader is told that it is out of date.

import { localise } from "./times.js";

const INTERVAL = 2000;
const PATIENCE = 15000;
// Requests expire, and leases end, with no record in the log.
const LOOKS_BETWEEN_REFRESHES = 10;
const CONTROLS = "a, button, input, select, summary, textarea";

const news = document.getElementById("news");
const here = location.pathname + location.search;
let seen = document.body.dataset.seen;
let looks = 0;
let stale = false;

function tell(text, link) {
  if (news.dataset.text === text) return;
  news.dataset.text = text;
  news.replaceChildren(text);
  if (link) news.append(" ", Object.assign(document.createElement("a"), link));
}

// For a screen reader alone.
function announce(text) {
  if (news.dataset.text) return;
  news.replaceChildren(Object.assign(document.createElement("span"), { className: "aloud", textContent: text }));
}

function updateList(list, fresh) {
  for (const row of list.querySelectorAll(":scope > *")) {
    const state = row.querySelector("[data-gone]");
    const next = fresh.getElementById(row.id);
    if (!state || row.classList.contains("gone") === !next) continue;
    row.classList.toggle("gone", !next);
    for (const part of row.querySelectorAll(".while-listed")) part.inert = !next;
    if (next) state.replaceChildren(...next.querySelector("[data-gone]").cloneNode(true).childNodes);
    else Object.assign(state.firstElementChild, { className: "label plain", textContent: state.dataset.gone });
  }
  const added = [...fresh.getElementById(list.id).children].filter((row) => !document.getElementById(row.id));
  list.append(...added.map((row) => row.cloneNode(true)));
  if (added.length) announce(list.dataset.list);
}

// A region as the server sent it. Sections that the reader has opened do not count as a change.
const content = (region) => region.innerHTML.replaceAll(/(<details[^>]*) open=""/g, "$1");

// False if it has to wait.
function updateRegion(region, fresh) {
  const next = fresh.getElementById(region.id);
  if (!next || content(next) === content(region)) return true;
  if (region.querySelector(`:is(${CONTROLS}):is(:hover, :focus)`)) return false;
  region.replaceChildren(...next.cloneNode(true).childNodes);
  return true;
}

function update(fresh) {
  localise(fresh);
  document.title = fresh.title;
  const version = (page) => page.querySelector("[data-version]")?.dataset.version;
  stale = version(document) !== version(fresh);
  for (const list of document.querySelectorAll("[data-list]")) updateList(list, fresh);
  const done = [...document.querySelectorAll("[data-live]")].map((region) => updateRegion(region, fresh));
  seen = done.every(Boolean) ? fresh.body.dataset.seen : "nothing";
}

async function look() {
  const headers = { "X-Console-Seen": ++looks % LOOKS_BETWEEN_REFRESHES ? seen : "nothing" };
  const response = await fetch(here, { headers, signal: AbortSignal.timeout(PATIENCE) });
  const text = await response.text();
  if (response.status === 401) return tell("You have been signed out.", { href: here, textContent: "Sign in" });
  if (response.status === 429) return;
  if (response.status >= 500) return tell("The records can’t be reached, so this page may be out of date. Trying again…");
  if (response.status === 200) update(new DOMParser().parseFromString(text, "text/html"));
  if (stale || !response.ok) tell("This has changed since you opened it.", { href: here, textContent: "Show the latest" });
  else if (news.dataset.text) tell("");
}

async function keepLooking() {
  localise(document);
  await look().catch(() => tell("The server can’t be reached, so this page may be out of date. Trying again…"));
  setTimeout(keepLooking, INTERVAL);
}

// A page that answered a form is never cached. This has Back and Reload fetch its address, and not resend the form.
history.replaceState(null, "", location.href);
localise(document);
if (seen !== undefined) setTimeout(keepLooking, INTERVAL / 2);
