// The toolbar, the illuminant, and the colour bar of whatever the picture shows.

import { contents, tracks } from "./contents.js";
import { byId, element } from "./dom.js";
import { brief } from "./numbers.js";
import { mapLimit } from "./paint.js";
import { state, update, watch } from "./state.js";
import { maxZoom, ZOOM_STEP, zoomBy, zoomToFit } from "./view.js";

export function startControls() {
  bindChoices("mode");
  bindChoices("tool");
  for (const mode of Object.keys(contents.palettes)) {
    const label = document.querySelector(`[value=${mode}]`).parentElement;
    label.hidden = !contents.frames[0].some((frame) => frame[mode]);
    if (mode === "error" && !contents.hasTruth) label.lastChild.textContent = "Difference";
  }
  bindZoom();
  bindIlluminant();
  bindField("opacity", "valueAsNumber");
  watch(["mode"], showScale);
}

function bindChoices(key) {
  for (const input of document.getElementsByName(key)) {
    input.onchange = () => update({ [key]: input.value });
    watch([key], () => {
      input.checked = input.value === state[key];
    });
  }
}

function bindField(key, property) {
  const field = byId(key);
  field[property] = state[key];
  field.oninput = () => update({ [key]: field[property] });
}

function bindZoom() {
  byId("zoom-in").onclick = () => zoomBy(ZOOM_STEP);
  byId("zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
  byId("zoom-fit").onclick = zoomToFit;
  watch(["view"], () => {
    byId("zoom-in").ariaDisabled = state.view.zoom >= maxZoom();
    for (const id of ["zoom-out", "zoom-fit"]) byId(id).ariaDisabled = state.view.zoom === 1;
  });
}

function bindIlluminant() {
  byId("illuminant").append(
    ...contents.illuminants.map(([value]) => element("option", { value }, value)),
  );
  bindField("illuminant", "value");
  bindField("balanced", "checked");
  const labels = [...new Set(tracks.flatMap(({ lighting }) => lighting.label ?? []))];
  byId("fixed-light").append(element("span", {}, "Colour"), element("span", {}, labels.join("; ")));
  // It stays in every mode, as the swatches and CIELAB depend on it.
  byId("illuminant-row").hidden = !tracks.some(({ lighting }) => lighting.illuminants);
  byId("fixed-light").hidden = !labels.length;
}

function showScale() {
  const { mode } = state;
  byId("scale-row").hidden = mode === "colour";
  byId("opacity-control").hidden = mode === "band";
  if (mode === "band") {
    // Greys are sRGB-encoded, as in the colour picture, so the middle one is 21% of white.
    const { white } = tracks[0];
    drawScale("Scale", tracks[0].quantity, ["#000", "#fff"], 0.214 * white, white);
  } else if (mode !== "colour") {
    const colours = contents.palettes[mode].filter((_, n) => n % 15 === 0).map((c) => `rgb(${c})`);
    const [name, meaning] =
      mode === "error"
        ? ["RMSE", "Root mean square difference over the bands"]
        : ["Std", "Standard deviation of the error, as a root mean square over the bands"];
    drawScale(name, meaning, colours, mapLimit(mode) / 2, mapLimit(mode));
  }
}

function drawScale(name, meaning, colours, middle, limit) {
  byId("scale-name").textContent = name;
  byId("scale-row").title = meaning;
  byId("scale-bar").style.background = `linear-gradient(90deg, ${colours})`;
  const ticks = ["0", brief(middle, 2), `≥ ${brief(limit)}`];
  byId("scale-ticks").replaceChildren(...ticks.map((tick) => element("span", {}, tick)));
}
