// The one copy of what the reader has chosen. Each part of the page watches the keys that it shows.

import { columns, contents, grid, rows } from "./contents.js";
import { nearestIndex } from "./numbers.js";

export const CENTRE = { x: columns >> 1, y: rows >> 1 };

export const state = {
  frame: 0,
  layers: [], // the unpacked frame of each track
  mode: "colour",
  band: grid[0] < 550 && grid.at(-1) > 550 ? nearestIndex(grid, 550) : grid.length >> 1,
  illuminant: contents.illuminants[0][0],
  balanced: true,
  opacity: 1,
  flags: 0, // the bits that are overlaid
  tool: "point",
  cursor: CENTRE,
  placed: null, // where a tap or the keys last put the cursor
  anchor: null, // the first corner of a rectangle that is being drawn
  pins: [],
  undoable: [], // the pins {before, after} each of this tab's changes
  redoable: [],
  spots: { used: true, set_aside: true, suggested: true }, // the kinds that are marked
  panel: 0, // the one picture that a narrow screen shows, if there are many
  isPlaying: false,
  extent: { low: 0, high: 0 }, // of what the pins read over the whole clip
  view: { zoom: 1, x: columns / 2, y: rows / 2 }, // x and y are at the panel's centre, in cells
  dark: false,
};

const watchers = [];

/** Call `show` now, and again whenever one of these keys is updated. */
export function watch(keys, show) {
  watchers.push({ keys, show });
  show();
}

export function update(changes) {
  const changed = Object.keys(changes).filter((key) => changes[key] !== state[key]);
  Object.assign(state, changes);
  for (const { keys, show } of watchers) if (keys.some((key) => changed.includes(key))) show();
}
