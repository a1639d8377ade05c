// Keeps what a person has typed while they sign in again, and then puts it back. It never sends a form.
// A draft is in sessionStorage, so it stays in its tab, and outlives a visit to the identity provider.

const KEY = "seamgate-draft";
const TYPED = "textarea[name], select[name], input[name]:not([type=hidden], [type=password], [type=radio])";

const person = document.querySelector(".account strong")?.textContent;
const forms = () => [...document.querySelectorAll("main form[method=post]")].filter((form) => form.querySelector(TYPED));
const read = () => JSON.parse(sessionStorage.getItem(KEY));
const write = (draft) => sessionStorage.setItem(KEY, JSON.stringify(draft));
const hidden = (form, name) => form.querySelector(`[type=hidden][name=${name}]`)?.value;

function save() {
  const typed = forms().map((form) => ({
    action: form.getAttribute("action"),
    seen: hidden(form, "seen"),
    editing: hidden(form, "edit") !== undefined,
    values: Object.fromEntries([...form.querySelectorAll(TYPED)].map((field) => [field.name, field.value])),
  }));
  write({ person, path: location.pathname, typed });
}

// False if the page is being opened again, for editing.
function restore(draft) {
  for (const { action, seen, editing, values } of draft.typed) {
    const form = forms().find((form) => form.getAttribute("action") === action);
    if (!form) continue;
    // A draft made for older values is not restored, because it would hide that they have changed.
    const isFresh = hidden(form, "seen") === seen;
    if (editing && isFresh && !new URLSearchParams(location.search).has("edit")) {
      location.replace(`${location.pathname}?edit=1`);
      return false;
    }
    for (const field of form.querySelectorAll(TYPED)) {
      if (Object.hasOwn(values, field.name) && (isFresh || field.name === "note")) field.value = values[field.name];
    }
  }
  return true;
}

const draft = read();
if (person === undefined) {
  // A page with nobody signed in has come between the person and their form.
  if (new URLSearchParams(location.search).has("out")) sessionStorage.removeItem(KEY);
  else if (draft) write({ ...draft, interrupted: true });
} else {
  const isWanted = draft?.interrupted && draft.person === person && draft.path === location.pathname;
  if (!isWanted || restore(draft)) {
    sessionStorage.removeItem(KEY);
    addEventListener("pagehide", save);
  }
}
