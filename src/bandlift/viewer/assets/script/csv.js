// The pins as a table, laid out like that of `bandlift spectrum`: a row for each statistic.

import { allWavelengths, contents, pixelBox, tracks } from "./contents.js";
import { byId, element } from "./dom.js";
import { brief } from "./numbers.js";
import { cursorProbe, readingsOf } from "./pins.js";
import { state } from "./state.js";

export function startDownload() {
  byId("download").onclick = () => {
    // The byte order mark tells Excel that the text is UTF-8.
    const file = new Blob(["\uFEFF", csvText()], { type: "text/csv" });
    const link = element("a", { href: URL.createObjectURL(file), download: "spectra.csv" });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  };
}

function csvText() {
  const probes = state.pins.length ? state.pins : [cursorProbe()];
  const heading = ["label", "statistic", "cube", "frame", "x", "y", "width", "height"];
  const lines = probes.flatMap((probe) =>
    readingsOf(probe).flatMap((reading, index) => csvRows(probe, tracks[index], reading)),
  );
  const table = [[...heading, ...allWavelengths], ...lines];
  return table.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
}

function csvRows(probe, track, reading) {
  const { x, y, width, height } = pixelBox(probe.box);
  const place = [track.name, contents.frameNumbers[state.frame], x, y, width, height];
  return Object.entries(reading)
    .filter(([, values]) => values)
    .map(([statistic, values]) => {
      const byWavelength = new Map(track.wavelengths.map((nm, band) => [nm, values[band]]));
      const cells = allWavelengths.map((nm) => rounded(byWavelength.get(nm), track.white));
      return [probe.label, statistic, ...place, ...cells];
    });
}

function rounded(value, white) {
  const step = 10 ** (Math.round(Math.log10(white)) - 4);
  return Number(brief(Math.round(value / step) * step, 12));
}

function csvCell(value) {
  if (typeof value === "number") return Number.isFinite(value) ? value : "";
  const text = /^\s*[=+\-@＝＋－＠]|^[\t\r\n]/.test(value) ? `'${value}` : value;
  return /^[\w .]*$/.test(text) ? text : `"${text.replaceAll('"', '""')}"`;
}
