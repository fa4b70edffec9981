// Keeping the pins: in the browser's storage, in a saved copy of the page, and in a CSV.

import { csvText } from "./csv.js";
import { byId, element } from "./dom.js";
import { loadPins } from "./loading.js";
import { pinsAsText, pinsFromText, redo, undo } from "./pins.js";
import { cursorProbe } from "./probes.js";
import { state, update, watch } from "./state.js";

// Taken before anything is drawn, so that a saved copy starts as this page did.
const untouched = document.documentElement.cloneNode(true);
const STORAGE_KEY = `bandlift pins ${byId("pins").dataset.page}`;

export function startKeeping() {
  restorePins();
  // A page of the same cube in another tab has the same pins, so that neither overwrites the other's.
  addEventListener("storage", ({ key }) => key === STORAGE_KEY && restorePins());
  watch(["undoable", "redoable"], () => {
    byId("undo").ariaDisabled = !state.undoable.length;
    byId("redo").ariaDisabled = !state.redoable.length;
    if (state.undoable.length || state.redoable.length) storePins();
  });
  byId("undo").onclick = undo;
  byId("redo").onclick = redo;
  byId("download").onclick = download;
  byId("save").onclick = () => offer(pageWithPins(), savedName(), "text/html");
  byId("load").onclick = () => byId("file").click();
  byId("file").onchange = async ({ target }) => {
    if (target.files.length) byId("message").textContent = await loadPins(target.files[0]);
    target.value = "";
  };
}

/** Offer the pins' table. With no pins, a cursor that a tap or the keys placed serves as one. */
async function download() {
  const probes = state.pins.length || state.cursor !== state.placed ? state.pins : [cursorProbe()];
  if (probes.length) offer(await csvText(probes), "spectra.csv", "text/csv");
  else byId("message").textContent = "Pin a point or a rectangle first. The CSV holds the pins.";
}

function restorePins() {
  let stored = null;
  try {
    stored = localStorage.getItem(STORAGE_KEY);
  } catch {
    // A notebook's frame has no storage. `storePins` says so once there is something to lose.
  }
  update({ pins: pinsFromText(stored ?? byId("pins").textContent) });
}

function storePins() {
  try {
    localStorage.setItem(STORAGE_KEY, pinsAsText());
    byId("message").textContent = "";
  } catch {
    byId("message").textContent = "Pins will not outlast a reload here. Save page keeps them.";
  }
}

function pageWithPins() {
  const holder = untouched.querySelector("#pins");
  holder.textContent = pinsAsText().replaceAll("<", "\\u003c");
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
