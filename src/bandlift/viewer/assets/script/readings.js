// The list under the chart: the cursor and each pin, with its colour and its values.

import { describeBox } from "./boxes.js";
import { labOf, pictureColour } from "./colour.js";
import { bandWeights, contents, grid, illuminantNames, tracks } from "./contents.js";
import { byId, element, iconButton } from "./dom.js";
import { flagNames } from "./flags.js";
import { materialIn } from "./materials.js";
import { brief, measurement, nanometres } from "./numbers.js";
import { finishRenaming, pinAt, pinCursor, removePin, renamePin } from "./pins.js";
import { cursorProbe, readingsOf } from "./probes.js";
import { state, watch } from "./state.js";
import { strokeSample } from "./strokes.js";

const SHOWN_KEYS = ["layers", "band", "illuminant", "balanced"];

export function startReadings() {
  const pinButton = iconButton("pin", "Pin the cursor", pinCursor);
  const ring = element("span", { class: "ring" });
  const cursorRow = readingRow(ring, element("span", { class: "name" }, "Cursor"), "");
  const pinRows = new Map();
  byId("readings").append(cursorRow);
  byId("undo").before(pinButton); // by the chart, as a phone shows this list only further down

  watch(["pins"], () => {
    for (const [number, row] of pinRows) {
      if (state.pins.some((pin) => pin.number === number)) continue;
      if (row.contains(document.activeElement)) byId("undo").focus();
      row.remove();
      pinRows.delete(number);
    }
    let previous = cursorRow;
    for (const pin of state.pins) {
      if (!pinRows.has(pin.number)) pinRows.set(pin.number, pinRow(pin));
      const row = pinRows.get(pin.number);
      // Moving a row, or setting its name, would disturb someone who is typing in it.
      if (previous.nextSibling !== row) previous.after(row);
      const name = row.querySelector("input");
      if (name.value !== pin.label) name.value = pin.label;
      row.style.setProperty("--colour", pin.colour);
      previous = row;
    }
    byId("hint").hidden = state.pins.length > 0;
  });
  // A mouse cannot bring its cursor to the button, so that is for a tap or the keys.
  watch(["cursor", "anchor", "placed", "pins"], () => {
    pinButton.hidden = state.cursor !== state.placed || Boolean(pinAt(cursorProbe().box));
  });
  watch(["cursor", "anchor", ...SHOWN_KEYS], () => fillRow(cursorRow, cursorProbe()));
  watch(["pins", ...SHOWN_KEYS], () => {
    const hasLab = tracks.some((track) => labOf(track.wavelengths, track));
    const illuminant = illuminantNames.get(state.illuminant);
    byId("colour-heading").textContent = hasLab ? `CIELAB under ${illuminant}` : "Cursor and pins";
    byId("value-heading").textContent = `At ${nanometres(grid[state.band])}`;
    for (const pin of state.pins) fillRow(pinRows.get(pin.number), pin);
  });
}

export function describeCursor() {
  const probe = cursorProbe();
  const values = readingsOf(probe).map((reading, index) =>
    [bandValue(reading, tracks[index]), ...flagNames(reading.flags)].join(", "),
  );
  return `${describeBox(probe.box)}: ${values.join("; ")}`;
}

function readingRow(badge, name, button) {
  const place = element("span", { class: "place" });
  return element("li", {}, badge, name, place, button, element("div", { class: "values" }));
}

function pinRow(pin) {
  const { number } = pin;
  const badge = element("span", { class: "number" }, number);
  const label = `Name of pin ${number}`;
  const name = element("input", { class: "name", "aria-label": label, title: "Rename" });
  name.oninput = () => renamePin(number, name.value);
  name.onchange = finishRenaming;
  return readingRow(
    badge,
    name,
    iconButton("close", `Remove pin ${number}`, () => removePin(number)),
  );
}

function fillRow(row, probe) {
  row.querySelector(".place").textContent = describeBox(probe.box);
  const lines = readingsOf(probe).map((reading, index) => trackLine(reading, index, probe.box));
  row.querySelector(".values").replaceChildren(...lines);
}

function trackLine(reading, index, box) {
  const track = tracks[index];
  const part = (name, ...words) => element("span", { class: name }, ...words);
  const colour = pictureColour(reading.mean, track);
  const style = `background: ${colour ? `rgb(${colour})` : "none"}`;
  const { materials } = state.layers[index];
  const material = materials && materialIn(box, materials);
  const lab = labOf(reading.mean, track)?.map(
    (value, n) => `${"Lab"[n]}*\u00a0${value.toFixed(1)}`,
  );
  const maps = [
    ["Std", reading.uncertainty],
    [contents.hasTruth ? "RMSE" : "RMS difference", reading.error],
  ].filter(([, value]) => Number.isFinite(value));
  const isBetween = bandWeights(track, state.band).length > 1;
  return element(
    "div",
    {},
    part(
      "sample",
      element("i", { class: "swatch", style }),
      tracks.length > 1 ? strokeSample(index) : "",
    ),
    part("lab", lab?.join("\u2002") ?? ""),
    part("value", bandValue(reading, track)),
    part(
      "details",
      material ? part("material", material) : "",
      ...maps.map(([name, value]) => part("map", `${name} ${brief(value, 2)}`)),
      ...flagNames(reading.flags).map((name) => part("warning", name)),
      isBetween ? part("between", "interpolated") : "",
    ),
  );
}

function bandValue({ mean, std }, track) {
  const weights = bandWeights(track, state.band);
  if (!weights.length) return "out of range";
  const at = (values) => weights.reduce((sum, [band, weight]) => sum + weight * values?.[band], 0);
  if (!Number.isFinite(at(mean))) return "no data";
  const value = measurement(at(mean), track.white);
  if (!Number.isFinite(at(std))) return value;
  return `${value} ± ${measurement(contents.z90 * at(std), track.white)}`;
}
