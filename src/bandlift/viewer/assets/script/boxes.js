// A box is an {x, y, width, height} of cells, unless it is said to be of the cube's own pixels.
import { binning, columns, contents } from "./contents.js";

export const isOneCell = (box) => box.width * box.height === 1;
export const isSameBox = (first, second) =>
  Object.keys(first).every((key) => first[key] === second[key]);

/** The cube's own pixels under a box. Cells at the right and bottom edges may hold fewer. */
export function pixelBox(box) {
  const [x, y] = [box.x * binning, box.y * binning];
  const width = Math.min(box.width * binning, contents.width - x);
  return { x, y, width, height: Math.min(box.height * binning, contents.height - y) };
}

/** The least box that covers a box of the cube's own pixels. */
export function cellBox({ x, y, width, height }) {
  const cell = (left, top) => ({ x: Math.floor(left / binning), y: Math.floor(top / binning) });
  return boxBetween(cell(x, y), cell(x + width - 1, y + height - 1));
}

/** The box that has these two cells at its corners. */
export function boxBetween(first, second) {
  const [x, y] = [Math.min(first.x, second.x), Math.min(first.y, second.y)];
  const width = Math.abs(first.x - second.x) + 1;
  return { x, y, width, height: Math.abs(first.y - second.y) + 1 };
}

/** Call `visit` with the index of each cell of a box, and how many pixels it holds. */
export function eachCell(box, visit) {
  for (let y = box.y; y < box.y + box.height; y++) {
    for (let x = box.x; x < box.x + box.width; x++) visit(y * columns + x, cellArea(x, y));
  }
}

export function cellArea(x, y) {
  const width = Math.min(binning, contents.width - x * binning);
  return width * Math.min(binning, contents.height - y * binning);
}

export function describeBox(box) {
  const { x, y, width, height } = pixelBox(box);
  const place = `x ${x}, y ${y}`;
  return width * height > 1 ? `${place} · mean of ${width} × ${height}` : place;
}
