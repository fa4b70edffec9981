// The slider through the bands. For video it marks those that the frame measured.

import { bandWeights, grid, SAME_BAND, tracks, weightsAt } from "./contents.js";
import { byId, element } from "./dom.js";
import { clamp, nanometres } from "./numbers.js";
import { state, update, watch } from "./state.js";
import { strokeSample } from "./strokes.js";

// A guide for the eye, not colorimetry: [nm, red, green, blue]. Unseen light is grey.
const HUES = [
  [360, 140, 140, 148],
  [400, 106, 60, 190],
  [450, 58, 84, 230],
  [490, 28, 170, 210],
  [530, 44, 186, 96],
  [575, 232, 206, 40],
  [610, 242, 124, 34],
  [650, 222, 48, 44],
  [710, 140, 32, 38],
  [780, 140, 140, 148],
];

export function showBand(band) {
  update({ band: clamp(band, 0, grid.length - 1), mode: "band" });
}

export function startBands() {
  const slider = byId("band");
  slider.max = grid.length - 1;
  slider.oninput = () => showBand(slider.valueAsNumber);
  const stops = Array.from({ length: 33 }, (_, n) => hue(grid[Math.round((n / 32) * slider.max)]));
  slider.style.setProperty("--track", `linear-gradient(90deg, ${stops})`);

  watch(["band", "layers"], () => {
    const origins = new Set(tracks.flatMap(bandOrigin));
    const origin = origins.size > 1 ? ["partly measured"] : [...origins];
    const wavelength = nanometres(grid[state.band]);
    slider.value = state.band;
    slider.ariaValueText = [wavelength, ...origin].join(", ");
    byId("band-value").replaceChildren(wavelength, element("small", {}, ...origin));
  });
  watch(["layers"], () => byId("measured").replaceChildren(...tracks.flatMap(measuredMarks)));
}

function bandOrigin(track, index) {
  const { measured } = state.layers[index];
  if (!measured || !bandWeights(track, state.band).length) return [];
  return measured.some((nm) => Math.abs(nm - grid[state.band]) < SAME_BAND)
    ? "measured"
    : "restored";
}

/** A row of dots for each track that records what it measured. Resampling puts them between stops. */
function measuredMarks(track, index) {
  const dots = state.layers[index].measured?.flatMap((nm) => {
    const weights = weightsAt(grid, nm);
    const stop = weights.reduce((sum, [place, weight]) => sum + place * weight, 0);
    return weights.length
      ? element("i", { style: `left: ${(100 * stop) / (grid.length - 1)}%` })
      : [];
  });
  const key = tracks.length > 1 ? strokeSample(index) : "";
  return dots ? element("div", { title: `Measured by ${track.name}` }, key, ...dots) : [];
}

function hue(wavelength) {
  const within = clamp(wavelength, HUES[0][0], HUES.at(-1)[0] - 1);
  const next = HUES.findIndex(([stop]) => stop > within);
  const [[low, ...from], [high, ...to]] = [HUES[next - 1], HUES[next]];
  const share = (within - low) / (high - low);
  return `rgb(${from.map((value, channel) => value + share * (to[channel] - value))})`;
}
