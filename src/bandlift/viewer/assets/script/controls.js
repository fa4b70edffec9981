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
  for (const mode of [...Object.keys(contents.palettes), "materials"]) {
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

/** `others` gives any further changes that go with a change of the field. */
function bindField(key, property, others = () => ({})) {
  const field = byId(key);
  field[property] = state[key];
  field.oninput = () => update({ [key]: field[property], ...others() });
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
  // A band or an opaque map would hide what the choice does to the picture.
  const showColour = () => (state.mode === "band" || state.opacity === 1 ? { mode: "colour" } : {});
  bindField("illuminant", "value", showColour);
  bindField("balanced", "checked", showColour);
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
    const whites = [...new Set(tracks.map(({ white }) => white))];
    drawScale("Scale", tracks[0].quantity, ["#000", "#fff"], 0.214, whites);
  } else if (mode === "materials") {
    drawScale("Probability", "Of the likeliest material", ["#fff", "#000"], 0.5, [1], "");
  } else if (mode !== "colour") {
    const colours = contents.palettes[mode].filter((_, n) => n % 15 === 0).map((c) => `rgb(${c})`);
    const [name, meaning] =
      mode === "error"
        ? ["RMSE", "Root mean square difference over the bands"]
        : ["Std", "Standard deviation of the error, as a root mean square over the bands"];
    drawScale(name, meaning, colours, 0.5, [mapLimit(mode)]);
  }
}

/** Cubes in different units each have their own limit. `middle` is a share of it. */
function drawScale(name, meaning, colours, middle, limits, beyond = "≥ ") {
  byId("scale-name").textContent = name;
  byId("scale-row").title = meaning;
  byId("scale-bar").style.background = `linear-gradient(90deg, ${colours})`;
  const at = (share, digits) => limits.map((limit) => brief(share * limit, digits)).join(" or ");
  const ticks = ["0", at(middle, 2), beyond + at(1, 3)];
  byId("scale-ticks").replaceChildren(...ticks.map((tick) => element("span", {}, tick)));
}
