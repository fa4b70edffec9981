// The colour of one spectrum, under the chosen illuminant.
import { dot } from "./numbers.js";
import { state } from "./state.js";

const DARK = 80; // of 255. Below it, a colour looks ever more grey.

export const encodeSrgb = (linear) =>
  linear <= 0.0031308 ? 12.92 * linear : 1.055 * linear ** (1 / 2.4) - 0.055;

/** The (3, bands) matrix to the linear sRGB of a track's picture. */
export function pictureMatrix({ lighting }) {
  return (
    lighting.fixed ?? lighting.illuminants[state.illuminant][state.balanced ? "balanced" : "cast"]
  );
}

/** The [red, green, blue] that the picture would give a spectrum, or null if that has no data. */
export function pictureColour(spectrum, track) {
  const channels = throughMatrix(spectrum, pictureMatrix(track));
  return channels?.map((value) => 255 * encodeSrgb(value / track.white)) ?? null;
}

export const channelsOf = (hex) => hex.match(/\w\w/g).map((pair) => Number.parseInt(pair, 16));

/** How far a "#rrggbb" is from a [red, green, blue] in hue and vividness, whatever their brightness. */
export function colourDistance(hex, channels) {
  const [first, second] = [channelsOf(hex), channels].map((colour) => {
    const [red, green, blue] = colour.map((value) => value / Math.max(...colour, DARK));
    const tint = [red - (green + blue) / 2, 0.866 * (green - blue)];
    // The root lets the hue of a pale colour count, as it does to the eye.
    return tint.map((part) => part / Math.sqrt(Math.hypot(...tint) || 1));
  });
  return Math.hypot(first[0] - second[0], first[1] - second[1]);
}

/** [L*, a*, b*] relative to a perfect white, or null unless it is a visible reflectance. */
export function labOf(spectrum, { lighting }) {
  const matrix = lighting.illuminants?.[state.illuminant].xyz;
  const ratios = matrix && throughMatrix(spectrum, matrix);
  if (!ratios) return null;
  const [x, y, z] = ratios.map((ratio) =>
    ratio > (6 / 29) ** 3 ? Math.cbrt(ratio) : (ratio * (29 / 6) ** 2) / 3 + 4 / 29,
  );
  return [116 * y - 16, 500 * (x - y), 200 * (y - z)];
}

/** Gaps in the spectrum are bridged, as by `fill_gaps` in Python. */
function throughMatrix(spectrum, matrix) {
  const known = [...spectrum.keys()].filter((band) => !Number.isNaN(spectrum[band]));
  if (!known.length) return null;
  const bridged = spectrum.map((value, band) => {
    if (!Number.isNaN(value)) return value;
    const before = known.findLast((other) => other < band) ?? known[0];
    const after = known.find((other) => other > band) ?? known.at(-1);
    const share = (band - before) / (after - before || 1);
    return spectrum[before] + share * (spectrum[after] - spectrum[before]);
  });
  return matrix.map((gains) => dot(gains, bridged));
}
