// The pins, and undoing changes to them. A pin is never changed: a new list replaces the old.

import { describeBox, isOneCell, isSameBox } from "./boxes.js";
import { binning } from "./contents.js";
import { announce } from "./dom.js";
import { cursorProbe } from "./probes.js";
import { state, update } from "./state.js";

// Told apart with the common kinds of colour blindness, and readable on light and dark.
const PIN_COLOURS = ["#f08c1a", "#3d9df2", "#1fb88a", "#e377c2", "#c9b40e", "#9d86f5", "#f2655c"];

let beingRenamed = null;

export const pinColour = ({ number }) => PIN_COLOURS[(number - 1) % PIN_COLOURS.length];
export const pinAt = (box) => state.pins.find((pin) => isSameBox(pin.box, box));

function setPins(pins, renamed = null) {
  // All the keystrokes of one name are undone together.
  const undoable =
    renamed && renamed === beingRenamed ? state.undoable : [...state.undoable, state.pins];
  beingRenamed = renamed;
  update({ pins, undoable, redoable: [] });
}

/** Pin each {box, label} that is not pinned yet, as one step, and return the new pins. */
export function addPins(regions) {
  const pins = [...state.pins];
  for (const { box, label } of regions) {
    if (pins.some((pin) => isSameBox(pin.box, box))) continue;
    let number = 1;
    while (pins.some((pin) => pin.number === number)) number++;
    const kind = isOneCell(box) ? (binning > 1 ? "Block" : "Point") : "Rectangle";
    pins.push({ number, label: label || `${kind} ${number}`, box });
  }
  const added = pins.slice(state.pins.length);
  if (added.length) setPins(pins);
  return added;
}

export function pinCursor() {
  const { box } = cursorProbe();
  update({ anchor: null });
  for (const pin of addPins([{ box }])) announce(`Pinned ${pin.label} at ${describeBox(box)}`);
}

export function removePin(number) {
  const pin = state.pins.find((other) => other.number === number);
  if (!pin) return;
  setPins(state.pins.filter((other) => other !== pin));
  announce(`Removed ${pin.label}`);
}

export function renamePin(number, label) {
  setPins(
    state.pins.map((pin) => (pin.number === number ? { ...pin, label } : pin)),
    number,
  );
}

export function finishRenaming() {
  beingRenamed = null;
}

export const undo = () => travel("undoable", "redoable");
export const redo = () => travel("redoable", "undoable");

function travel(from, to) {
  if (!state[from].length) return;
  finishRenaming();
  update({
    pins: state[from].at(-1),
    [from]: state[from].slice(0, -1),
    [to]: [...state[to], state.pins],
  });
}
