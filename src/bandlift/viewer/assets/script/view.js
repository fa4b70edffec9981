// Zoom and pan. Every panel is one size and shares one view. A point is in a panel's CSS pixels.

import { columns, rows } from "./contents.js";
import { clamp } from "./numbers.js";
import { state, update } from "./state.js";

export const ZOOM_STEP = 1.6;
const LARGEST_CELL = 48;

const panelSize = { width: 1, height: 1 };

const fittedScale = () => Math.min(panelSize.width / columns, panelSize.height / rows);
export const maxZoom = () => Math.max(LARGEST_CELL / fittedScale(), 1);

/** CSS pixels for each cell. */
export const viewScale = () => fittedScale() * state.view.zoom;

export function toPanel({ x, y }) {
  return {
    x: (x - state.view.x) * viewScale() + panelSize.width / 2,
    y: (y - state.view.y) * viewScale() + panelSize.height / 2,
  };
}

function fromPanel({ x, y }) {
  return {
    x: (x - panelSize.width / 2) / viewScale() + state.view.x,
    y: (y - panelSize.height / 2) / viewScale() + state.view.y,
  };
}

export function nearestCell({ x, y }) {
  return { x: clamp(Math.floor(x), 0, columns - 1), y: clamp(Math.floor(y), 0, rows - 1) };
}

export const cellAt = (point) => nearestCell(fromPanel(point));

export function isOnPicture(point) {
  const { x, y } = fromPanel(point);
  return x >= 0 && y >= 0 && x < columns && y < rows;
}

function setView(zoom, x, y) {
  const scale = fittedScale() * zoom;
  const within = (centre, side, cells) => {
    const half = Math.min(side / scale, cells) / 2;
    return clamp(centre, half, cells - half);
  };
  const [width, height] = [panelSize.width, panelSize.height];
  update({ view: { zoom, x: within(x, width, columns), y: within(y, height, rows) } });
}

export function resizePanels({ width, height }) {
  if (!width || !height) return;
  Object.assign(panelSize, { width, height });
  zoomBy(1);
}

function cursorOrMiddle() {
  const { x, y } = toPanel({ x: state.cursor.x + 0.5, y: state.cursor.y + 0.5 });
  const isInSight = x >= 0 && y >= 0 && x <= panelSize.width && y <= panelSize.height;
  return isInSight ? { x, y } : { x: panelSize.width / 2, y: panelSize.height / 2 };
}

/** Zoom, keeping a point still. */
export function zoomBy(factor, point = cursorOrMiddle()) {
  const { zoom, x, y } = state.view;
  const next = clamp(zoom * factor, 1, maxZoom());
  const still = fromPanel(point);
  setView(next, still.x + ((x - still.x) * zoom) / next, still.y + ((y - still.y) * zoom) / next);
}

export const zoomToFit = () => setView(1, columns / 2, rows / 2);

export function panBy(right, down) {
  setView(state.view.zoom, state.view.x - right / viewScale(), state.view.y - down / viewScale());
}

/** Pan just enough to bring a cell into sight. */
export function reveal(cell) {
  const { x, y } = toPanel(cell);
  const [near, far] = [16, 16 + viewScale()];
  panBy(clamp(x, near, panelSize.width - far) - x, clamp(y, near, panelSize.height - far) - y);
}
