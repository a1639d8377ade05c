// Writes the server's times in the reader's own zone.

const FORMATS = {
  date: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" }),
  clock: new Intl.DateTimeFormat(undefined, { timeStyle: "medium" }),
};
const WHOLE = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });
const RELATIVE = new Intl.RelativeTimeFormat("en");
const UNITS = [["day", 86400, 2], ["hour", 3600, 1], ["minute", 60, 1]];

function relative(time) {
  const seconds = (time - Date.now()) / 1000;
  const unit = UNITS.find(([, length, least]) => Math.abs(seconds) >= length * least);
  if (unit) return RELATIVE.format(Math.round(seconds / unit[1]), unit[0]);
  return seconds > 5 ? "within a minute" : "just now";
}

export function localise(root) {
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const text = FORMATS[element.dataset.style]?.format(time) ?? relative(time);
    if (element.textContent !== text) element.textContent = text;
    element.title = WHOLE.format(time);
  }
}
