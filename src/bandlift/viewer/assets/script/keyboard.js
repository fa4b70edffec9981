// The keys that work while a panel has the focus. The page lists them under "Keyboard".
import { showBand } from "./bands.js";
import { announce } from "./dom.js";
import { stepFrame } from "./frames.js";
import { pinCursor, redo, removePin, undo } from "./pins.js";
import { describeCursor } from "./readings.js";
import { state, update } from "./state.js";
import { nearestCell, reveal, ZOOM_STEP, zoomBy, zoomToFit } from "./view.js";

const ACTIONS = {
  ArrowLeft: (step) => nudgeCursor(-step, 0),
  ArrowRight: (step) => nudgeCursor(step, 0),
  ArrowUp: (step) => nudgeCursor(0, -step),
  ArrowDown: (step) => nudgeCursor(0, step),
  Enter: pinCursor,
  " ": pinCursor,
  r: startRectangle,
  R: startRectangle,
  Escape: () => update({ anchor: null }),
  Delete: () => removePin(state.pins.at(-1)?.number),
  Backspace: () => removePin(state.pins.at(-1)?.number),
  "+": () => zoomBy(ZOOM_STEP),
  "=": () => zoomBy(ZOOM_STEP),
  "-": () => zoomBy(1 / ZOOM_STEP),
  0: zoomToFit,
  "[": () => showBand(state.band - 1),
  "]": () => showBand(state.band + 1),
  ",": () => stepFrame(-1),
  ".": () => stepFrame(1),
};

export function followKeys(viewport) {
  viewport.onkeydown = (event) => {
    // Many layouts type brackets with AltGr, which reports itself as Ctrl and Alt together.
    if (!Object.hasOwn(ACTIONS, event.key) || event.metaKey || event.ctrlKey !== event.altKey)
      return;
    event.preventDefault();
    ACTIONS[event.key](event.shiftKey ? 10 : 1);
  };
}

/** These work anywhere on the page, but a pin's name has the browser's own undo while it is typed. */
export function followUndoKeys() {
  document.onkeydown = (event) => {
    const key = event.key.toLowerCase();
    const isCommand = (event.ctrlKey || event.metaKey) && !event.altKey;
    if (!isCommand || !["z", "y"].includes(key) || event.target.matches("input.name")) return;
    event.preventDefault();
    if (key === "y" || event.shiftKey) redo();
    else undo();
  };
}

function nudgeCursor(right, down) {
  const cursor = nearestCell({ x: state.cursor.x + right, y: state.cursor.y + down });
  update({ cursor, placed: cursor });
  reveal(state.cursor);
  announce(describeCursor());
}

function startRectangle() {
  update({ anchor: state.cursor });
  announce("Started a rectangle. Move with the arrows, then press Enter.");
}
