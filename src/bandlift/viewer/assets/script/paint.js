// The pixels of one track's picture. Writing to an ImageData clamps, and turns NaN into 0.

import { encodeSrgb, pictureMatrix } from "./colour.js";
import { bandWeights, cellCount, columns, contents, mapValues, rows } from "./contents.js";
import { FLAGS } from "./flags.js";
import { roundUp } from "./numbers.js";
import { state } from "./state.js";

const LEVELS = 8191;
const FLAG_OPACITY = 0.8;
const ENCODED = Uint8ClampedArray.from(
  { length: LEVELS + 1 },
  (_, level) => 255 * encodeSrgb(level / LEVELS),
);

const colourCache = new WeakMap();

export function paint(track, layer) {
  const pixels = state.mode === "band" ? bandPixels(track, layer) : colourPixels(track, layer);
  if (state.mode in contents.palettes && layer[state.mode]) overlayMap(pixels, track, layer);
  for (const flag of FLAGS) if (state.flags & flag.bit) overlayFlag(pixels, layer.flags, flag);
  return new ImageData(pixels, columns, rows);
}

/** Where a map's colour bar ends: one value for all tracks and frames, so that they compare. */
export function mapLimit(mode) {
  return roundUp(Math.max(...contents.frames.flat().map((frame) => frame[mode]?.limit ?? 0)));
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

function overlayMap(pixels, track, layer) {
  const { missing } = contents.mapCodes;
  const [palette, codes, limit] = [
    contents.palettes[state.mode],
    layer[state.mode],
    mapLimit(state.mode),
  ];
  const colours = mapValues
    .get(track)
    .map((value) => palette[Math.round(255 * Math.min(value / limit, 1))]);
  for (let cell = 0; cell < cellCount; cell++) {
    if (codes[cell] === missing) pixels[4 * cell + 3] = 0;
    else blend(pixels, cell, colours[codes[cell]], state.opacity);
  }
}

function overlayFlag(pixels, flags, { bit, colour }) {
  for (let cell = 0; cell < cellCount; cell++) {
    if (flags[cell] & bit) blend(pixels, cell, colour, pixels[4 * cell + 3] ? FLAG_OPACITY : 1);
  }
}

function blend(pixels, cell, colour, opacity) {
  for (let channel = 0; channel < 3; channel++) {
    pixels[4 * cell + channel] += opacity * (colour[channel] - pixels[4 * cell + channel]);
  }
  pixels[4 * cell + 3] = 255;
}
