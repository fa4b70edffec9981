// Mouse, pen and touch on a panel. A finger has no hover, so its tap moves the cursor only.
import { isOneCell } from "./boxes.js";
import { byId } from "./dom.js";
import { pinCursor } from "./pins.js";
import { CENTRE, state, update } from "./state.js";
import { cellAt, isOnPicture, panBy, zoomBy } from "./view.js";

const DRAG_DISTANCE = 5;

export function followPointer(viewport) {
  const pressed = new Map();
  let gesture = null;

  const locate = (event) => {
    const { left, top } = viewport.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };

  viewport.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const point = locate(event);
    viewport.setPointerCapture(event.pointerId);
    pressed.set(event.pointerId, point);
    if (pressed.size > 1) {
      gesture = { kind: "pinch" };
      update({ anchor: null });
    } else if (state.tool === "rectangle" || event.shiftKey) {
      gesture = { kind: "rectangle" };
      update({ anchor: cellAt(point), cursor: cellAt(point) });
    } else {
      gesture = { kind: "press", start: point };
    }
  };

  viewport.onpointermove = (event) => {
    const [point, before] = [locate(event), pressed.get(event.pointerId)];
    if (!before || gesture.kind === "rectangle") {
      if (before || isOnPicture(point)) moveCursor(point, event);
      else restCursor();
      return;
    }
    if (gesture.kind === "press" && distance(point, gesture.start) < DRAG_DISTANCE) return;
    pressed.set(event.pointerId, point);
    const other = [...pressed.values()].find((finger) => finger !== point);
    if (other) {
      zoomBy(distance(point, other) / Math.max(distance(before, other), 1), other);
    } else if (state.view.zoom > 1) {
      gesture = { kind: "pan" };
      byId("panels").classList.add("panning");
      panBy(point.x - before.x, point.y - before.y);
    } else {
      gesture = { kind: "scrub" };
      moveCursor(point, event);
    }
  };

  const release = (event) => {
    if (!pressed.delete(event.pointerId)) return;
    byId("panels").classList.remove("panning");
    const point = locate(event);
    if (event.type === "pointercancel") update({ anchor: null });
    else if (gesture.kind === "rectangle" && state.anchor) pinCursor();
    else if (gesture.kind === "press" && isOnPicture(point)) {
      moveCursor(point, event);
      if (event.pointerType !== "touch") pinCursor();
    }
  };
  viewport.onpointerup = release;
  viewport.onpointercancel = release;
  viewport.onpointerleave = (event) => event.pointerType !== "touch" && restCursor();

  const onWheel = (event) => {
    // Once the whole picture shows, scrolling down belongs to the page again.
    if (state.view.zoom === 1 && event.deltaY >= 0 && !event.ctrlKey) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    zoomBy(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), locate(event));
  };
  viewport.addEventListener("wheel", onWheel, { passive: false });
}

function moveCursor(point, { pointerType }) {
  const cursor = cellAt(point);
  if (pointerType === "touch") update({ cursor, placed: cursor });
  else if (cursor.x !== state.cursor.x || cursor.y !== state.cursor.y) update({ cursor });
}

/** Nobody chose the cell at which a pointer left the picture, so the cursor does not stay there. */
function restCursor() {
  const pinned = state.pins.findLast(({ box }) => isOneCell(box))?.box;
  update({ cursor: state.placed ?? pinned ?? CENTRE });
}

function distance(first, second) {
  return Math.hypot(first.x - second.x, first.y - second.y);
}
