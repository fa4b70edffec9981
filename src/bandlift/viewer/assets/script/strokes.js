// On the chart a colour names a pin, and a dash pattern names a track.
import { drawing } from "./dom.js";

// One for each of six cubes, and one for the truth.
export const DASHES = [[], [6, 4], [2, 3], [10, 3, 2, 3], [14, 4], [2, 7], [6, 2, 2, 2, 2, 2]];

export function strokeSample(trackIndex) {
  const line = drawing("path", { d: "M0 3h18", "stroke-dasharray": DASHES[trackIndex].join(" ") });
  return drawing("svg", { class: "dash", "aria-hidden": true }, line);
}
