// Pins from a CSV: the page's own, one from `bandlift spectrum`, or a table of spots.

import { cellBox, isSameBox, pixelBox } from "./boxes.js";
import { contents } from "./contents.js";
import { addPins } from "./pins.js";

const MOST_REGIONS = 200;
const LARGEST_FILE = 100e6;

/** Pin a file's regions, and return sentences that say how it went. */
export async function loadPins(file) {
  let regions;
  try {
    if (file.size > LARGEST_FILE) throw new Error(`It is over ${LARGEST_FILE / 1e6} MB.`);
    regions = regionsIn(await file.text());
  } catch (error) {
    return `Cannot load ${file.name}. ${error.message}`;
  }
  const inside = regions.filter(({ pixels }) => isInside(pixels));
  const added = addPins(inside.map(({ label, pixels }) => ({ label, box: cellBox(pixels) })));
  const doubts = [
    ["Left out, as not inside the picture", regions.filter(({ pixels }) => !isInside(pixels))],
    ["Pinned as the rectangle around it", inside.filter(({ isShaped }) => isShaped)],
    [
      "Widened to whole bins",
      inside.filter(({ pixels }) => !isSameBox(pixels, pixelBox(cellBox(pixels)))),
    ],
  ].filter(([, affected]) => affected.length);
  const known = inside.length - added.length;
  return [
    `Pinned ${added.length} from ${file.name}${known ? `, and ${known} had a pin already` : ""}.`,
    ...doubts.map(([words, affected]) => `${words}: ${affected.map(regionName).join(", ")}.`),
  ].join(" ");
}

const regionName = ({ label, pixels }) => label || `(${pixels.x}, ${pixels.y})`;

function isInside({ x, y, width, height }) {
  return x >= 0 && y >= 0 && x + width <= contents.width && y + height <= contents.height;
}

/** A region has many rows, for its statistics, cubes and frames. Its first gives its place. */
function regionsIn(text) {
  if (text.includes("\uFFFD")) throw new Error("It is not UTF-8 text. Save it as CSV UTF-8.");
  const { headings, lines, start } = findTable(text);
  const regions = new Map();
  let firstFrame;
  lines.forEach((line, index) => {
    if (index < start || !line.some((cell) => cell.trim())) return;
    const row = Object.fromEntries(headings.map((heading, column) => [heading, line[column]]));
    firstFrame ??= row.frame;
    if (row.frame !== firstFrame) return;
    const region = regionOf(row, index + 1);
    regions.set(JSON.stringify([region.label, region.pixels]), region);
    if (regions.size > MOST_REGIONS) throw new Error(`It has over ${MOST_REGIONS} regions.`);
  });
  return [...regions.values()];
}

function regionOf(row, rowNumber) {
  const whole = (cell) => (cell?.trim() ? Number(cell) : Number.NaN);
  // A spot is a square of `size` about its x and y. A rectangle starts at them.
  const size = row.size || "1";
  const [width, height] = [row.width || size, row.height || size].map(whole);
  const [x, y] = [row.x, row.y].map((cell) => whole(cell) - Math.floor(whole(size) / 2));
  if (![x, y, width, height].every(Number.isInteger) || Math.min(width, height) < 1) {
    throw new Error(`Row ${rowNumber} needs whole numbers for its place and size.`);
  }
  return {
    label: (row.label ?? row.name ?? "").replace(/^'(?='*(\s*[=+\-@＝＋－＠]|[\t\r\n]))/, ""),
    pixels: { x, y, width, height },
    isShaped: whole(row.pixels) < width * height && !row.flags?.includes("no data"),
  };
}

/** Spreadsheets save with any of three separators, and people put titles above the headings. */
function findTable(text) {
  const asHeadings = (line) => line.map((cell) => cell.trim().toLowerCase());
  const isHeading = (line) => ["x", "y"].every((name) => asHeadings(line).includes(name));
  for (const separator of ",;\t") {
    const lines = parseCsv(text, separator);
    const at = lines.findIndex(isHeading);
    if (at >= 0) return { headings: asHeadings(lines[at]), lines, start: at + 1 };
  }
  throw new Error("It needs the columns x and y, as in the table that Download CSV gives.");
}

function parseCsv(text, separator) {
  const cell = new RegExp(
    `(?:"([^"]*(?:""[^"]*)*)"|([^${separator}\r\n]*))(${separator}|\r\n?|\n|$)`,
    "gy",
  );
  const lines = [[]];
  for (const [, quoted, plain, end] of text.matchAll(cell)) {
    lines.at(-1).push(plain ?? quoted.replaceAll('""', '"'));
    if (end !== separator) lines.push([]);
  }
  return lines;
}
