// The chart's vertical axis, which holds still while the cursor wanders or a video plays.

import { isVideo, tracks } from "./contents.js";
import { roundUp } from "./numbers.js";
import { cursorProbe, everyFrame, intervalOf, readBox } from "./probes.js";
import { state, update } from "./state.js";

let scan = { boxes: [] };

/** The axis moves in few, large steps, and covers what the probes read in any frame. */
export function valueRange(lowest, highest) {
  const low = Math.min(lowest ?? 0, state.extent.low);
  const high = Math.max(highest ?? 0, state.extent.high, tracks[0].white / 20);
  // A cursor that moves during playback was not scanned, so it may widen the axis but not narrow it.
  if (state.isPlaying) Object.assign(state.extent, { low, high });
  const top = roundUp(high, [1, 1.2, 2, 4, 6, 8, 10]);
  return [low < -top / 50 ? -roundUp(-low) : 0, top];
}

/** Find the least and most that the probes read over the clip, unless they have not moved. */
export function holdAxis() {
  const boxes = [...state.pins, cursorProbe()].map(({ box }) => box);
  if (isVideo && JSON.stringify(boxes) !== JSON.stringify(scan.boxes)) {
    scan = { boxes };
    scan.done = scanClip(scan);
  }
  return scan.done;
}

async function scanClip(thisScan) {
  let [low, high] = [0, 0];
  for await (const layers of everyFrame()) {
    if (scan !== thisScan) return scan.done;
    const values = thisScan.boxes.flatMap((box) =>
      tracks.flatMap((track, index) => {
        const reading = readBox(box, layers[index], track);
        return [reading.mean, ...intervalOf(reading, track)].flat();
      }),
    );
    for (const value of values.filter(Number.isFinite)) {
      [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  update({ extent: { low, high } });
}
