// What the cursor and the pins read. Each is a probe: a label and a box.

import { boxBetween, eachCell } from "./boxes.js";
import { contents } from "./contents.js";
import { unpackFrame } from "./layer.js";
import { state } from "./state.js";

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

/** A probe's reading in each track, in the frame on show. */
export function readingsOf({ box }) {
  if (readingCache.get(box)?.layers !== state.layers) {
    const readings = state.layers.map((layer) => readBox(box, layer));
    readingCache.set(box, { layers: state.layers, readings });
  }
  return readingCache.get(box).readings;
}

/** Yield each frame's layers in turn, so that only one more frame is ever unpacked. */
export async function* everyFrame() {
  for (const frame of contents.frames.keys()) {
    yield frame === state.frame ? state.layers : await unpackFrame(frame);
  }
}

/** Cells share their error, so `std` is a plain mean too. `flags` has any cell's bits. */
export function readBox(box, layer) {
  let [flags, pixels] = [0, 0];
  eachCell(box, (cell, area) => {
    flags |= layer.flags[cell];
    if (!layer.data.empty[cell]) pixels += area;
  });
  return {
    mean: layer.data.spectrum(box),
    std: layer.std?.spectrum(box).map((value) => Math.max(value, 0)),
    flags,
    pixels,
    uncertainty: layer.uncertainty && mapOver(box, layer.uncertainty),
    error: layer.error && mapOver(box, layer.error),
  };
}

/** The ends of a reading's 90% interval. It stops at 0 unless the mean is clearly below that. */
export function intervalOf({ mean, std = [] }, track) {
  const high = std.map((value, band) => mean[band] + contents.z90 * value);
  const low = std.map((value, band) => {
    const bound = mean[band] - contents.z90 * value;
    return Math.max(bound, mean[band] < -track.white / 100 ? bound : 0);
  });
  return [high, low];
}

/** A map's root mean square in a box, so that the whole picture's error is its score. */
function mapOver(box, values) {
  let [squares, pixels] = [0, 0];
  eachCell(box, (cell, area) => {
    if (Number.isNaN(values[cell])) return;
    squares += area * values[cell] ** 2;
    pixels += area;
  });
  return Math.sqrt(squares / pixels);
}
