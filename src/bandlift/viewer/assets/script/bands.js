// The slider through the bands. For video it marks those that the frame measured.

import { grid } from "./contents.js";
import { byId, element } from "./dom.js";
import { clamp, nanometres } from "./numbers.js";
import { state, update, watch } from "./state.js";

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
    const { measured } = state.layers[0];
    const origin = measured ? [measured.includes(state.band) ? "measured" : "restored"] : [];
    const wavelength = nanometres(grid[state.band]);
    slider.value = state.band;
    slider.ariaValueText = [wavelength, ...origin].join(", ");
    byId("band-value").replaceChildren(wavelength, element("small", {}, ...origin));
    const dot = (band) => element("i", { style: `left: ${(100 * band) / slider.max}%` });
    byId("measured").replaceChildren(...(measured ?? []).map(dot));
  });
}

function hue(wavelength) {
  const within = clamp(wavelength, HUES[0][0], HUES.at(-1)[0] - 1);
  const next = HUES.findIndex(([stop]) => stop > within);
  const [[low, ...from], [high, ...to]] = [HUES[next - 1], HUES[next]];
  const share = (within - low) / (high - low);
  return `rgb(${from.map((value, channel) => value + share * (to[channel] - value))})`;
}
