// The cursor and the pins: boxes of cells, and their spectra.

import { boxBetween, columns, pixelBox } from "./contents.js";
import { announce } from "./dom.js";
import { FLAGS } from "./flags.js";
import { state, update } from "./state.js";

// Told apart with the common kinds of colour blindness, and readable on light and dark.
const PIN_COLOURS = ["#f08c1a", "#3d9df2", "#1fb88a", "#e377c2", "#c9b40e", "#9d86f5", "#f2655c"];

const readingCache = new WeakMap();
let latestCursor = {};

/** The cursor as if it were a pin. It is the same object until it moves. */
export function cursorProbe() {
  const { cursor, anchor } = state;
  if (latestCursor.cursor !== cursor || latestCursor.anchor !== anchor) {
    latestCursor = { cursor, anchor, label: "Cursor", box: boxBetween(anchor ?? cursor, cursor) };
  }
  return latestCursor;
}

/** A probe's {mean, std} in each track. Cells share their error, so std is a plain mean too. */
export function readingsOf(probe) {
  if (readingCache.get(probe)?.layers !== state.layers) {
    const readings = state.layers.map(({ data, std }) => ({
      mean: data.spectrum(probe.box),
      std: std?.spectrum(probe.box).map((value) => Math.max(value, 0)),
    }));
    readingCache.set(probe, { layers: state.layers, readings });
  }
  return readingCache.get(probe).readings;
}

export function describePlace(box) {
  const { x, y, width, height } = pixelBox(box);
  const words = [`x ${x}, y ${y}`];
  if (width * height > 1) words.push(`${width} × ${height}`);
  if (box.width * box.height === 1) {
    const bits = state.layers.reduce((all, { flags }) => all | flags[box.y * columns + box.x], 0);
    words.push(...FLAGS.filter(({ bit }) => bits & bit).map(({ name }) => name.toLowerCase()));
  }
  return words.join(" · ");
}

export function pinAt(box) {
  return state.pins.find((pin) => Object.keys(box).every((key) => pin.box[key] === box[key]));
}

export function pinCursor() {
  const { box } = cursorProbe();
  if (pinAt(box)) return update({ anchor: null });
  let number = 1;
  while (state.pins.some((pin) => pin.number === number)) number++;
  const label = `${box.width * box.height > 1 ? "Rectangle" : "Point"} ${number}`;
  const colour = PIN_COLOURS[(number - 1) % PIN_COLOURS.length];
  update({ anchor: null, pins: [...state.pins, { number, label, colour, box }] });
  announce(`Pinned ${label} at ${describePlace(box)}`);
}

export function removePin(pin) {
  if (!pin) return;
  update({ pins: state.pins.filter((other) => other !== pin) });
  announce(`Removed ${pin.label}`);
}
