// The map of materials from `match`: its colours, its legend, and what it says of a box.

import { eachCell } from "./boxes.js";
import { channelsOf, colourDistance, pictureColour } from "./colour.js";
import { cellCount, columns, contents, rows, tracks } from "./contents.js";
import { byId, element } from "./dom.js";
import { percentage } from "./numbers.js";
import { state, watch } from "./state.js";

const MATERIAL_COLOURS = (
  "#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #e0c400 #17becf " +
  "#1b2f8a #a34a00 #0b5d2a #8a0f3c #54278f #c49c5c #00806e #9acd32 #596273"
).split(" ");
const [NONE_COLOUR, OTHERS_COLOUR] = ["#000000", "#a6a6a6"];
const PIXEL_COUNT = contents.width * contents.height;
const UNREAD = 255; // in place of a percentage, where the pixel is clipped or has no data

let materialColours = [];

export function startMaterials() {
  const { materials, data } = state.layers[0];
  if (!materials) return;
  const areas = areasIn({ x: 0, y: 0, width: columns, height: rows }, materials);
  const found = [...materials.names.keys()].slice(1).sort((a, b) => areas[b] - areas[a]);
  const named = found.slice(0, MATERIAL_COLOURS.length);
  const colours = chooseColours(named, meanColours(materials, data)).set(0, NONE_COLOUR);
  materialColours = materials.names.map((_, n) => channelsOf(colours.get(n) ?? OTHERS_COLOUR));

  const areaOf = (labels) => labels.reduce((sum, label) => sum + areas[label], 0);
  const others = found.slice(named.length);
  byId("legend").append(
    ...named.map((label) => legendEntry(colours.get(label), materials.names[label], areas[label])),
    legendEntry(OTHERS_COLOUR, `${others.length} more`, areaOf(others)),
    legendEntry(NONE_COLOUR, materials.names[0], areas[0]),
    legendEntry("var(--backdrop)", "clipped or without data", PIXEL_COUNT - areaOf([0, ...found])),
  );
  watch(["mode"], () => {
    byId("legend-row").hidden = state.mode !== "materials";
  });
}

function legendEntry(colour, words, area) {
  const swatch = element("i", { class: "swatch", style: `background: ${colour}` });
  const share = element("small", {}, percentage(area / PIXEL_COUNT));
  return area ? element("li", {}, swatch, words, share) : "";
}

/** A cell's colour on the map, which doubt makes pale, or null if it could not be read. */
export function materialColour({ labels, percent }, cell) {
  if (percent[cell] === UNREAD) return null;
  return materialColours[labels[cell]].map((value) => 255 - ((255 - value) * percent[cell]) / 100);
}

/** The commonest material in a box, its mean probability there, and its share if it has not all. */
export function materialIn(box, materials) {
  const areas = areasIn(box, materials);
  const total = areas.reduce((sum, area) => sum + area);
  if (!total) return null;
  const best = areas.indexOf(Math.max(...areas));
  let sum = 0;
  eachCell(box, (cell, area) => {
    const percent = materials.percent[cell];
    if (materials.labels[cell] === best && percent !== UNREAD) sum += area * percent;
  });
  const share = areas[best] < total ? ` in ${Math.floor((100 * areas[best]) / total)}% of it` : "";
  return `${materials.names[best]}${share}, ${Math.round(sum / areas[best])}% likely`;
}

function areasIn(box, { names, labels, percent }) {
  const areas = names.map(() => 0);
  eachCell(box, (cell, area) => {
    if (percent[cell] !== UNREAD) areas[labels[cell]] += area;
  });
  return areas;
}

/** What each material looks like in the picture, from a few thousand cells. */
function meanColours({ labels }, data) {
  const [means, counts] = [new Map(), new Map()];
  for (let cell = 0; cell < cellCount; cell += (cellCount >> 12) | 1) {
    const [label, spectrum] = [labels[cell], data.mean.map((_, band) => data.smooth(cell, band))];
    const [colour, count] = [pictureColour(spectrum, tracks[0]), (counts.get(label) ?? 0) + 1];
    const mean = means.get(label) ?? colour;
    means.set(
      label,
      mean.map((value, channel) => value + (colour[channel] - value) / count),
    );
    counts.set(label, count);
  }
  return means;
}

/** Give each material its own colour, the best likenesses first, so that red is not drawn blue. */
function chooseColours(labels, looks) {
  const pairs = labels.flatMap((label) =>
    MATERIAL_COLOURS.map((colour) => [
      colourDistance(colour, looks.get(label) ?? [0, 0, 0]),
      label,
      colour,
    ]),
  );
  const chosen = new Map();
  for (const [, label, colour] of pairs.sort((a, b) => a[0] - b[0])) {
    if (!chosen.has(label) && ![...chosen.values()].includes(colour)) chosen.set(label, colour);
  }
  return chosen;
}
