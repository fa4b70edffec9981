// The list under the chart: the cursor and each pin, with its value in the chosen band.

import { bandOf, contents, grid, tracks } from "./contents.js";
import { byId, element, iconButton } from "./dom.js";
import { measurement, nanometres } from "./numbers.js";
import { cursorProbe, describePlace, pinCursor, readingsOf, removePin } from "./pins.js";
import { state, watch } from "./state.js";
import { strokeSample } from "./strokes.js";

export function startReadings() {
  const pinButton = iconButton("pin", "Pin the cursor", pinCursor);
  const swatch = element("span", { class: "ring" });
  const cursorRow = readingRow(swatch, element("span", { class: "name" }, "Cursor"), pinButton);
  const pinRows = new Map();
  byId("readings").append(cursorRow);

  watch(["pins"], () => {
    for (const [pin, row] of pinRows) {
      if (state.pins.includes(pin)) continue;
      if (row.contains(document.activeElement)) pinButton.focus();
      row.remove();
      pinRows.delete(pin);
    }
    for (const pin of state.pins.filter((pin) => !pinRows.has(pin))) {
      pinRows.set(pin, byId("readings").appendChild(pinRow(pin)));
    }
    byId("hint").hidden = state.pins.length > 0;
  });
  watch(["cursor", "anchor", "layers", "band"], () => fillRow(cursorRow, cursorProbe()));
  watch(["pins", "layers", "band"], () => {
    byId("value-heading").textContent = `At ${nanometres(grid[state.band])}`;
    for (const [pin, row] of pinRows) fillRow(row, pin);
  });
}

export function describeCursor() {
  const probe = cursorProbe();
  return `${describePlace(probe.box)}: ${valuesOf(probe).join("; ")}`;
}

function readingRow(swatch, name, button) {
  const words = element("div", {}, name, element("span", { class: "place" }));
  return element("li", {}, swatch, words, element("div", { class: "values" }), button);
}

function pinRow(pin) {
  const swatch = element("span", { class: "swatch", style: `--colour: ${pin.colour}` }, pin.number);
  const label = `Name of pin ${pin.number}`;
  const name = element("input", {
    class: "name",
    value: pin.label,
    "aria-label": label,
    title: "Rename",
  });
  name.oninput = () => {
    pin.label = name.value;
  };
  return readingRow(
    swatch,
    name,
    iconButton("close", `Remove pin ${pin.number}`, () => removePin(pin)),
  );
}

function fillRow(row, probe) {
  row.querySelector(".place").textContent = describePlace(probe.box);
  const lines = valuesOf(probe).map((words, index) =>
    element("span", {}, tracks.length > 1 ? strokeSample(index) : "", words),
  );
  row.querySelector(".values").replaceChildren(...lines);
}

function valuesOf(probe) {
  return readingsOf(probe).map(({ mean, std }, index) => {
    const [band, { white }] = [bandOf(tracks[index], state.band), tracks[index]];
    if (!Number.isFinite(mean[band])) return "no data";
    const value = measurement(mean[band], white);
    if (!Number.isFinite(std?.[band])) return value;
    return `${value} ± ${measurement(contents.z90 * std[band], white)}`;
  });
}
