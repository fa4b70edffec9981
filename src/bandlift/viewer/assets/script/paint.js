// The pixels of one track's picture. Writing to an ImageData clamps, and turns NaN into 0.

import { encodeSrgb, pictureMatrix } from "./colour.js";
import { bandWeights, cellCount, columns, contents, rows, tracks } from "./contents.js";
import { FLAGS } from "./flags.js";
import { materialColour } from "./materials.js";
import { roundUp } from "./numbers.js";
import { state } from "./state.js";

const LEVELS = 8191;
const STRIPE = Math.ceil(Math.max(columns, rows) / 320); // half the cells across a stripe
const [BLACK, WHITE] = [0, 255].map((level) => [level, level, level]);
const ALIKE = 130; // two colours this close, in levels of 255, would not stand out from each other
const ENCODED = Uint8ClampedArray.from(
  { length: LEVELS + 1 },
  (_, level) => 255 * encodeSrgb(level / LEVELS),
);

const colourCache = new WeakMap();

export function paint(track, layer) {
  const pixels = state.mode === "band" ? bandPixels(track, layer) : colourPixels(track, layer);
  if (state.mode !== "band" && layer[state.mode]) overlayMap(pixels, layer[state.mode]);
  if (state.flags) overlayFlags(pixels, layer.flags);
  return new ImageData(pixels, columns, rows);
}

/** Where a map's colour bar ends: one value for all tracks and frames, so that they compare. */
export function mapLimit(mode) {
  const limits = contents.frames.flat().map((frame) => frame[mode]?.limit ?? 0);
  return roundUp(Math.max(...limits, tracks[0].white / 200));
}

function colourPixels(track, layer) {
  const matrix = pictureMatrix(track);
  if (colourCache.get(layer)?.matrix !== matrix) {
    const channels = matrix.map((gains) => layer.data.project(gains));
    colourCache.set(layer, { matrix, pixels: encode(channels, track.white) });
  }
  return colourCache.get(layer).pixels.slice();
}

function bandPixels(track, layer) {
  const values = new Float32Array(cellCount);
  const weights = bandWeights(track, state.band);
  if (!weights.length) values.fill(Number.NaN);
  for (const [band, weight] of weights) {
    const image = layer.data.band(band);
    for (let cell = 0; cell < cellCount; cell++) values[cell] += weight * image[cell];
  }
  return encode([values, values, values], track.white);
}

function encode([red, green, blue], white) {
  const pixels = new Uint8ClampedArray(4 * cellCount);
  const scale = LEVELS / white;
  const level = (value) => ENCODED[Math.min(Math.max(value * scale + 0.5, 0), LEVELS) | 0];
  for (let cell = 0; cell < cellCount; cell++) {
    pixels[4 * cell] = level(red[cell]);
    pixels[4 * cell + 1] = level(green[cell]);
    pixels[4 * cell + 2] = level(blue[cell]);
    pixels[4 * cell + 3] = Number.isNaN(red[cell]) ? 0 : 255;
  }
  return pixels;
}

function overlayMap(pixels, map) {
  const [palette, scale] = [contents.palettes[state.mode], 255 / mapLimit(state.mode)];
  const colourAt = palette
    ? (cell) => palette[Math.round(Math.min(map[cell] * scale, 255))]
    : (cell) => materialColour(map, cell);
  for (let cell = 0; cell < cellCount; cell++) {
    const colour = colourAt(cell);
    if (colour) blend(pixels, cell, colour, state.opacity);
    else pixels[4 * cell + 3] = 0;
  }
}

/** Stripes of the flag's colour and black. Where one would not show, white or black stands in. */
function overlayFlags(pixels, flags) {
  for (let cell = 0; cell < cellCount; cell++) {
    const bits = flags[cell] & state.flags;
    if (!bits) continue;
    const isDark = Math.floor(((cell % columns) + Math.floor(cell / columns)) / STRIPE) % 4 > 1;
    const colour = isDark ? BLACK : FLAGS.findLast(({ bit }) => bits & bit).colour;
    const gap = (ink) => Math.hypot(...ink.map((value, n) => value - pixels[4 * cell + n]));
    const standIn = gap(WHITE) < ALIKE ? BLACK : WHITE;
    blend(pixels, cell, gap(colour) < ALIKE && pixels[4 * cell + 3] ? standIn : colour, 1);
  }
}

function blend(pixels, cell, colour, opacity) {
  for (let channel = 0; channel < 3; channel++) {
    pixels[4 * cell + channel] += opacity * (colour[channel] - pixels[4 * cell + channel]);
  }
  pixels[4 * cell + 3] = 255;
}
