// One picture for each track, with markers for the cursor, the pins and the spots.

import { cellBox } from "./boxes.js";
import { bandWeights, columns, grid, isVideo, rows, tracks } from "./contents.js";
import { byId, element } from "./dom.js";
import { followKeys } from "./keyboard.js";
import { nanometres } from "./numbers.js";
import { paint } from "./paint.js";
import { followPointer } from "./pointer.js";
import { cursorProbe } from "./probes.js";
import { SPOT_KINDS } from "./spots.js";
import { state, update, watch } from "./state.js";
import { resizePanels, toPanel, viewScale } from "./view.js";

const SMALLEST_MARKER = 14;

export function startPanels() {
  const host = byId("panels");
  const across = tracks.length > 3 ? Math.ceil(tracks.length / 2) : tracks.length;
  host.style.setProperty("--across", across);
  host.style.setProperty("--down", Math.ceil(tracks.length / across));
  host.style.setProperty("--aspect", columns / rows);
  const extraRows =
    isVideo + !byId("flag-row").hidden + !byId("spot-row").hidden + (tracks.length > 1);
  host.style.setProperty("--reserved", `${250 + 42 * extraRows}px`);
  host.append(...tracks.map(panel));
  if (tracks.length > 2) offerOneAtATime(host);
  const viewports = host.querySelectorAll(".viewport");
  resizePanels(viewports[0].getBoundingClientRect());
  const observer = new ResizeObserver((changes) => {
    for (const { contentRect } of changes) resizePanels(contentRect);
  });
  for (const viewport of viewports) observer.observe(viewport);
  watch(["view", "tool"], () => {
    host.classList.toggle("holds-touch", state.view.zoom > 1 || state.tool === "rectangle");
  });
}

/** The styles act on this only where the screen is narrow, and the pictures would hide the chart. */
function offerOneAtATime(host) {
  const choice = byId("panel");
  byId("stage").classList.add("many");
  choice.append(...tracks.map(({ name }) => element("option", {}, name)));
  choice.oninput = () => update({ panel: choice.selectedIndex });
  watch(["panel"], () => {
    for (const index of tracks.keys())
      host.children[index].classList.toggle("chosen", index === state.panel);
  });
}

function panel(track, index) {
  const canvas = element("canvas", { width: columns, height: rows });
  const [pinMarkers, cursorMarker] = [element("div"), element("div", { class: "marker" })];
  const [spotMarkers, note] = [element("div"), element("p", { class: "band-note" })];
  const attributes = {
    class: "viewport",
    tabindex: 0,
    role: "application",
    "aria-label": `Picture of ${track.name}`,
    "aria-describedby": "keys",
  };
  const viewport = element("div", attributes, canvas, spotMarkers, pinMarkers, cursorMarker, note);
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
  watch(["view", "spots"], () => {
    spotMarkers.replaceChildren(
      ...track.spots.filter(({ kind }) => state.spots[kind]).map(spotMarker),
    );
  });
  watch(["mode", "band"], () => note.replaceChildren(state.mode === "band" ? bandNote(track) : ""));
  watch(["view", "cursor", "anchor"], () => placeMarker(cursorMarker, cursorProbe().box));

  const caption = element("figcaption", { title: track.name }, track.name);
  caption.hidden = tracks.length === 1;
  return element("figure", {}, caption, viewport);
}

function bandNote(track) {
  const used = bandWeights(track, state.band).map(([band]) => nanometres(track.wavelengths[band]));
  if (!used.length) return `No band at ${nanometres(grid[state.band])}`;
  return used.length > 1 ? `Interpolated between ${used.join(" and ")}` : "";
}

function pinMarker(pin) {
  const attributes = {
    class: "marker",
    "data-name": pin.number,
    style: `--colour: ${pin.colour}`,
  };
  return placeMarker(element("div", attributes), pin.box);
}

function spotMarker({ name, kind, box }) {
  const style = `--colour: ${SPOT_KINDS[kind].colour}`;
  const attributes = { class: `marker spot ${kind}`, "data-name": name, style };
  return placeMarker(element("div", attributes), cellBox(box));
}

function placeMarker(marker, box) {
  const centre = toPanel({ x: box.x + box.width / 2, y: box.y + box.height / 2 });
  const isRound = Math.max(box.width, box.height) * viewScale() < SMALLEST_MARKER - 4;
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
