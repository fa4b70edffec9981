// One picture for each track, with markers for the cursor and the pins.

import { columns, isVideo, rows, tracks } from "./contents.js";
import { byId, element } from "./dom.js";
import { followKeys } from "./keyboard.js";
import { paint } from "./paint.js";
import { cursorProbe } from "./pins.js";
import { followPointer } from "./pointer.js";
import { state, watch } from "./state.js";
import { resizePanels, toPanel, viewScale } from "./view.js";

const SMALLEST_MARKER = 14;

export function startPanels() {
  const host = byId("panels");
  const across = tracks.length === 4 ? 2 : Math.min(tracks.length, 3);
  host.style.setProperty("--across", across);
  host.style.setProperty("--down", Math.ceil(tracks.length / across));
  host.style.setProperty("--aspect", columns / rows);
  const extraRows = isVideo + !byId("flag-row").hidden + (tracks.length > 1);
  host.style.setProperty("--reserved", `${250 + 42 * extraRows}px`);
  host.append(...tracks.map(panel));
  const first = host.querySelector(".viewport");
  resizePanels(first.getBoundingClientRect());
  new ResizeObserver(([{ contentRect }]) => resizePanels(contentRect)).observe(first);
  watch(["view", "tool"], () => {
    host.classList.toggle("holds-touch", state.view.zoom > 1 || state.tool === "rectangle");
  });
}

function panel(track, index) {
  const canvas = element("canvas", { width: columns, height: rows });
  const [pinMarkers, cursorMarker] = [element("div"), element("div", { class: "marker" })];
  const attributes = {
    class: "viewport",
    tabindex: 0,
    role: "application",
    "aria-label": `Picture of ${track.name}`,
    "aria-describedby": "keys",
  };
  const viewport = element("div", attributes, canvas, pinMarkers, cursorMarker);
  followPointer(viewport);
  followKeys(viewport);

  const repaint = () =>
    canvas.getContext("2d").putImageData(paint(track, state.layers[index]), 0, 0);
  watch(["layers", "mode", "band", "illuminant", "balanced", "opacity", "flags"], repaint);
  watch(["view"], () => {
    const { x, y } = toPanel({ x: 0, y: 0 });
    canvas.style.transform = `translate(${x}px, ${y}px) scale(${viewScale()})`;
    canvas.style.imageRendering = viewScale() >= 3 ? "pixelated" : "auto";
  });
  watch(["view", "pins"], () => pinMarkers.replaceChildren(...state.pins.map(pinMarker)));
  watch(["view", "cursor", "anchor"], () => placeMarker(cursorMarker, cursorProbe().box));

  const caption = element("figcaption", { title: track.name }, track.name);
  caption.hidden = tracks.length === 1;
  return element("figure", {}, caption, viewport);
}

function pinMarker({ number, colour, box }) {
  const attributes = { class: "marker", "data-number": number, style: `--colour: ${colour}` };
  return placeMarker(element("div", attributes), box);
}

function placeMarker(marker, box) {
  const centre = toPanel({ x: box.x + box.width / 2, y: box.y + box.height / 2 });
  const isRound = box.width * box.height === 1 && viewScale() < SMALLEST_MARKER;
  const [width, height] = [box.width, box.height].map((cells) =>
    isRound ? SMALLEST_MARKER : cells * viewScale() + 4,
  );
  marker.classList.toggle("round", isRound);
  Object.assign(marker.style, {
    width: `${width}px`,
    height: `${height}px`,
    transform: `translate(${centre.x - width / 2}px, ${centre.y - height / 2}px)`,
  });
  return marker;
}
