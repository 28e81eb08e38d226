// The pages work without this. It keeps countdowns running, adds events as they happen, and redraws a contract's YAML.
"use strict";

const UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
const MAX_LIVE_ROWS = 200;

function span(seconds) {
  const parts = [];
  for (const [size, unit] of UNITS) {
    if (seconds >= size || parts.length) parts.push(`${Math.floor(seconds / size)} ${unit}`);
    seconds %= size;
  }
  return parts.slice(0, 2).filter((part) => !part.startsWith("0")).join(" ") || "0 s";
}

// Returns a function that runs the task soon. Calls that come while it runs make it run once more.
function coalesced(task, pauseMs) {
  let isRunning = false;
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      await task().catch(console.warn);
      await new Promise((resolve) => setTimeout(resolve, pauseMs));
    }
    isRunning = false;
  };
}

for (const clock of document.querySelectorAll("[data-left]")) {
  const end = Date.now() + Number(clock.dataset.left) * 1000;
  setInterval(() => { clock.textContent = span(Math.max(0, Math.floor((end - Date.now()) / 1000))); }, 1000);
}

// The stream only says that there is news. The server renders the rows, so a live one looks like any other.
const events = document.querySelector("[data-stream]");
if (events) {
  const stream = new EventSource(events.dataset.stream);
  const badge = document.querySelector("[data-live]");
  stream.onopen = () => { badge.hidden = false; };
  stream.onerror = () => { badge.hidden = true; };
  stream.onmessage = coalesced(async () => {
    const fresh = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
    const rows = [...fresh.querySelectorAll("[data-stream] > tr[id]")];
    const added = rows.filter((row) => !document.getElementById(row.id));
    // If every row is new, there may be a gap between them and the old ones.
    if (added.length && added.length === rows.length) events.replaceChildren();
    events.prepend(...added);
    while (events.rows.length > MAX_LIVE_ROWS) events.deleteRow(-1);
  }, 1000);
}

const preview = document.querySelector("[data-preview]");
if (preview) {
  const form = preview.closest("form");
  const redraw = coalesced(async () => {
    const reply = await fetch(preview.dataset.preview, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const isYaml = reply.ok && !reply.redirected;
    preview.textContent = isYaml ? await reply.text() : "# The YAML cannot be shown now. Check says why.";
  }, 200);
  form.querySelector("[data-without-script]").hidden = true;
  form.addEventListener("input", redraw);
  addEventListener("pageshow", redraw); // after Back, the browser has put the ticks back
}
