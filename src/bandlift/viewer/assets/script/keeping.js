// Keeping the pins: in the browser's storage, in a saved copy of the page, and in a CSV.

import { csvText } from "./csv.js";
import { byId, element } from "./dom.js";
import { loadPins } from "./loading.js";
import { redo, undo } from "./pins.js";
import { state, update, watch } from "./state.js";

// Taken before anything is drawn, so that a saved copy starts as this page did.
const untouched = document.documentElement.cloneNode(true);
const STORAGE_KEY = `bandlift pins ${byId("pins").dataset.page}`;

export function startKeeping() {
  restorePins();
  // The same page in another tab has the same pins, so that neither overwrites the other's.
  addEventListener("storage", ({ key }) => key === STORAGE_KEY && restorePins());
  watch(["undoable", "redoable"], () => {
    byId("undo").ariaDisabled = !state.undoable.length;
    byId("redo").ariaDisabled = !state.redoable.length;
    if (state.undoable.length || state.redoable.length) storePins();
  });
  byId("undo").onclick = undo;
  byId("redo").onclick = redo;
  byId("download").onclick = async () => offer(await csvText(), "spectra.csv", "text/csv");
  byId("save").onclick = () => offer(pageWithPins(), savedName(), "text/html");
  byId("load").onclick = () => byId("file").click();
  byId("file").onchange = async ({ target }) => {
    if (target.files.length) byId("message").textContent = await loadPins(target.files[0]);
    target.value = "";
  };
}

function restorePins() {
  let stored = null;
  try {
    stored = localStorage.getItem(STORAGE_KEY);
  } catch {
    // A notebook's frame has no storage. `storePins` says so once there is something to lose.
  }
  update({ pins: JSON.parse(stored ?? byId("pins").textContent) });
}

function storePins() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(state.pins));
    byId("message").textContent = "";
  } catch {
    byId("message").textContent = "Pins will not outlast a reload here. Save page keeps them.";
  }
}

function pageWithPins() {
  const holder = untouched.querySelector("#pins");
  holder.textContent = JSON.stringify(state.pins).replaceAll("<", "\\u003c");
  holder.dataset.page = crypto.getRandomValues(new Uint32Array(3)).join("-");
  return `<!doctype html>\n${untouched.outerHTML}`;
}

function savedName() {
  const name = location.protocol === "file:" ? location.pathname.split("/").at(-1) : "view";
  return `${decodeURIComponent(name).replace(/(-pinned)?\.html?$/i, "")}-pinned.html`;
}

function offer(text, download, type) {
  const link = element("a", { href: URL.createObjectURL(new Blob([text], { type })), download });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
