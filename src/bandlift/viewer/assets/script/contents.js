// What viewer/_contents.py put in the page. A cell is one stored spectrum: a pixel, or a bin of them.
import { byId } from "./dom.js";
import { nearestIndex } from "./numbers.js";

export const contents = JSON.parse(byId("contents").textContent);
export const { tracks, binning } = contents;
export const columns = Math.ceil(contents.width / binning);
export const rows = Math.ceil(contents.height / binning);
export const cellCount = columns * rows;
export const isVideo = contents.frames.length > 1;

/** The bands of the slider. */
export const grid = tracks[0].wavelengths;
export const allWavelengths = [...new Set(tracks.flatMap((track) => track.wavelengths))];
allWavelengths.sort((first, second) => first - second);

/** A track's band for a position of the slider, or -1 if it does not reach that far. */
export function bandOf(track, band) {
  const own = track.wavelengths;
  const margin = (own.at(-1) - own[0]) / Math.max(own.length - 1, 1) / 2 + 0.001;
  const isCovered = grid[band] >= own[0] - margin && grid[band] <= own.at(-1) + margin;
  return isCovered ? nearestIndex(own, grid[band]) : -1;
}

/** The cube's own pixels under a box of cells. */
export function pixelBox(box) {
  const [x, y] = [box.x * binning, box.y * binning];
  const width = Math.min(box.width * binning, contents.width - x);
  return { x, y, width, height: Math.min(box.height * binning, contents.height - y) };
}

/** The box of cells that has these two at its corners. */
export function boxBetween(first, second) {
  const [x, y] = [Math.min(first.x, second.x), Math.min(first.y, second.y)];
  const width = Math.abs(first.x - second.x) + 1;
  return { x, y, width, height: Math.abs(first.y - second.y) + 1 };
}
