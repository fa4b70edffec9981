// The pins, and undoing changes to them. A pin is never changed: a new list replaces the old.
// Its place is `pixels`, which holds in any page of the cube. Its `box` is this page's cells there.

import { cellBox, describeBox, isOneCell, isSameBox, pixelBox } from "./boxes.js";
import { colourDistance, pictureColour } from "./colour.js";
import { binning, tracks } from "./contents.js";
import { announce } from "./dom.js";
import { cursorProbe } from "./probes.js";
import { state, update } from "./state.js";

// Told apart with the common kinds of colour blindness, and readable on light and dark.
const PIN_COLOURS = "#f08c1a #3d9df2 #1fb88a #e377c2 #c9b40e #9d86f5 #f2655c #94949e".split(" ");

let beingRenamed = null;

export const pinAt = (box) => state.pins.find((pin) => isSameBox(pin.box, box));
export const pinsAsText = () => JSON.stringify(state.pins.map(({ box, ...kept }) => kept));
export const pinsFromText = (text) =>
  JSON.parse(text).map((pin) => ({ ...pin, box: cellBox(pin.pixels) }));

function setPins(pins, renamed = null) {
  // All the keystrokes of one name are undone together.
  const isMore = renamed && renamed === beingRenamed;
  const earlier = isMore ? state.undoable.slice(0, -1) : state.undoable;
  const before = isMore ? state.undoable.at(-1).before : state.pins;
  beingRenamed = renamed;
  const after = isMore ? withChange(before, state.pins, pins) : pins;
  update({ pins, undoable: [...earlier, { before, after }], redoable: [] });
}

/** Pin each {box, label} that is not pinned yet, as one step, and return the new pins. */
export function addPins(regions) {
  const pins = [...state.pins];
  for (const { box, label } of regions) {
    if (pins.some((pin) => isSameBox(pin.box, box))) continue;
    const number = freeNumber(pins);
    const kind = isOneCell(box) ? (binning > 1 ? "Block" : "Point") : "Rectangle";
    const colour = freeColour(pins, box);
    pins.push({ number, label: label || `${kind} ${number}`, colour, pixels: pixelBox(box), box });
  }
  const added = pins.slice(state.pins.length);
  if (added.length) setPins(pins);
  return added;
}

function freeNumber(pins, wanted = 1) {
  const isFree = (number) => pins.every((pin) => pin.number !== number);
  if (isFree(wanted)) return wanted;
  let number = 1;
  while (!isFree(number)) number++;
  return number;
}

/** Of the least used colours, the one most like what the box shows, so that red is not drawn blue. */
function freeColour(pins, box) {
  const own = pictureColour(state.layers[0].data.spectrum(box), tracks[0]) ?? [0, 0, 0];
  const uses = (colour) => pins.filter((pin) => pin.colour === colour).length;
  const order = (a, b) => uses(a) - uses(b) || colourDistance(a, own) - colourDistance(b, own);
  return PIN_COLOURS.toSorted(order)[0];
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
  const { before, after } = state[from].at(-1);
  const pins = withChange(state.pins, after, before);
  update({
    pins,
    [from]: state[from].slice(0, -1),
    [to]: [...state[to], { before: state.pins, after: pins }],
  });
}

/** Do to some pins what turns one list into another, and leave what another tab has done since. */
function withChange(pins, from, to) {
  const twin = (list, pin) => list.find((other) => isSameBox(other.pixels, pin.pixels));
  const result = pins.flatMap((pin) => {
    const [was, becomes] = [twin(from, pin), twin(to, pin)];
    if (!was || was.label === becomes?.label) return pin;
    return becomes ? { ...pin, label: becomes.label } : [];
  });
  to.forEach((pin, place) => {
    if (twin(from, pin) || twin(result, pin)) return;
    result.splice(place, 0, { ...pin, number: freeNumber(result, pin.number) });
  });
  return result;
}
