// The pins as a table, with the columns of `bandlift spectrum`: see analysis/_region_table.py.

import { pixelBox } from "./boxes.js";
import { labOf } from "./colour.js";
import { allWavelengths, binning, contents, illuminantNames, tracks } from "./contents.js";
import { flagNames, NO_DATA } from "./flags.js";
import { brief } from "./numbers.js";
import { everyFrame, readBox } from "./probes.js";
import { state } from "./state.js";

const LAB = ["L*", "a*", "b*"];
const TIME = `time (${contents.frames.every(([{ time }]) => time !== null) ? contents.timeUnit : "frame"})`;
const COLUMNS = [
  ...(contents.isClip ? ["frame", TIME] : []),
  ..."label statistic x y width height pixels flags source quantity scale caveats".split(" "),
  ...(tracks.some((track) => labOf(track.wavelengths, track)) ? ["lamp", ...LAB] : []),
  ...allWavelengths.map(bandHeading),
];

export async function csvText(probes) {
  const [table, numbers] = [[COLUMNS], contents.frameNumbers.values()];
  for await (const layers of everyFrame()) {
    const frame = numbers.next().value;
    const when = { frame, [TIME]: TIME === "time (frame)" ? frame : layers[0].time };
    const lines = probes.flatMap((probe) =>
      tracks.flatMap((track, index) => csvRows(probe, track, layers[index])),
    );
    table.push(...lines.map((line) => COLUMNS.map((column) => line[column] ?? when[column])));
  }
  // The byte order mark tells Excel that the text is UTF-8.
  return `\uFEFF${table.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("")}`;
}

function csvRows({ label, box }, track, layer) {
  const { mean, std, flags, pixels } = readBox(box, layer);
  const about = {
    label,
    ...pixelBox(box),
    // A bin keeps neither how many of its pixels have data, nor how they spread.
    pixels: binning > 1 && flags & NO_DATA ? null : pixels,
    flags: flagNames(flags).join("; "),
    source: track.name,
    ...track.cells,
    caveats: layer.caveats.join(" "),
  };
  const spread = binning === 1 && pixels > 1 && layer.data.spread(box, mean);
  return Object.entries({ mean, std, spread })
    .filter(([, values]) => values)
    .map(([statistic, values]) => {
      const bands = track.wavelengths.map((nm, n) => [bandHeading(nm), rounded(values[n], track)]);
      const colour = statistic === "mean" ? colourCells(mean, track) : [];
      return { ...about, statistic, ...Object.fromEntries([...colour, ...bands]) };
    });
}

function colourCells(spectrum, track) {
  const lab = labOf(spectrum, track);
  if (!lab) return [];
  const numbers = LAB.map((name, axis) => [name, Number(lab[axis].toFixed(2))]);
  return [["lamp", illuminantNames.get(state.illuminant)], ...numbers];
}

function bandHeading(wavelength) {
  return String(Number(wavelength.toPrecision(10)));
}

function rounded(value, { white }) {
  const step = 10 ** (Math.round(Math.log10(white)) - 4);
  return Number(brief(Math.round(value / step) * step, 12));
}

/** Text that a spreadsheet would run as a formula gets an apostrophe, which `loading.js` removes. */
function csvCell(value) {
  if (typeof value !== "string") return Number.isFinite(value) ? value : "";
  const text = /^'*(\s*[=+\-@＝＋－＠]|[\t\r\n])/.test(value) ? `'${value}` : value;
  return /^[\w .*()]*$/.test(text) ? text : `"${text.replaceAll('"', '""')}"`;
}
