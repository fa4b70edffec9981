// The chart's vertical axis, which holds still while the cursor wanders or a video plays.

import { isVideo, tracks } from "./contents.js";
import { roundUp } from "./numbers.js";
import { everyFrame, intervalOf, readBox } from "./probes.js";
import { state, update } from "./state.js";

let scanned = "[]";
let seen = {};

/**
 * The axis moves in few, large steps. It covers what the pins read in any frame, and what the cursor
 * has read since it stopped.
 */
export function valueRange(lowest, highest) {
  const isHeld = isVideo && (state.isPlaying || seen.cursor === state.cursor);
  const before = isHeld && seen.pins === state.pins ? seen : state.extent;
  const low = Math.min(lowest ?? 0, state.extent.low, before.low);
  const high = Math.max(highest ?? 0, state.extent.high, before.high, tracks[0].white / 20);
  seen = { cursor: state.cursor, pins: state.pins, low, high };
  const top = roundUp(high, [1, 1.2, 2, 4, 6, 8, 10]);
  return [low < -top / 50 ? -roundUp(-low) : 0, top];
}

/** Find the least and most that the pins read over the clip. It is slow, so nothing waits for it. */
export async function holdAxis() {
  const boxes = state.pins.map(({ box }) => box);
  const scan = JSON.stringify(boxes);
  if (!isVideo || scan === scanned) return;
  scanned = scan;
  let [low, high] = [0, 0];
  for await (const layers of boxes.length ? everyFrame() : []) {
    if (scan !== scanned) return;
    const values = boxes.flatMap((box) =>
      tracks.flatMap((track, index) => {
        const reading = readBox(box, layers[index]);
        return [reading.mean, ...intervalOf(reading, track)].flat();
      }),
    );
    for (const value of values.filter(Number.isFinite)) {
      [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  seen = {};
  update({ extent: { low, high } });
}
