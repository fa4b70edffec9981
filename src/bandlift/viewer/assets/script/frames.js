// Only the frame on show is unpacked, so a long video needs no more memory than a short one.

import { holdAxis } from "./axis.js";
import { contents, isVideo } from "./contents.js";
import { byId } from "./dom.js";
import { unpackFrame } from "./layer.js";
import { clamp } from "./numbers.js";
import { state, update, watch } from "./state.js";

const FRAME_MILLISECONDS = 125;

let wantedFrame = 0;
let playback = null;

export async function showFrame(frame) {
  wantedFrame = frame;
  const layers = await unpackFrame(frame);
  if (frame === wantedFrame) update({ frame, layers });
}

export function stepFrame(step) {
  if (isVideo) showFrame(clamp(wantedFrame + step, 0, contents.frames.length - 1));
}

function setPlaying(isPlaying) {
  const run = isPlaying ? {} : null;
  playback = run;
  update({ isPlaying });
  byId("play").ariaPressed = isPlaying;
  byId("play")
    .querySelector("use")
    .setAttribute("href", isPlaying ? "#icon-pause" : "#icon-play");
  if (run) play(run);
}

async function play(run) {
  while (playback === run) {
    const pause = new Promise((resolve) => setTimeout(resolve, FRAME_MILLISECONDS));
    await Promise.all([pause, showFrame((wantedFrame + 1) % contents.frames.length)]);
  }
}

export function startFrames() {
  const slider = byId("frame");
  byId("frame-row").hidden = !isVideo;
  for (const node of document.querySelectorAll(".for-video")) node.hidden = !isVideo;
  slider.max = contents.frames.length - 1;
  slider.oninput = () => {
    setPlaying(false);
    showFrame(slider.valueAsNumber);
  };
  byId("play").onclick = () => setPlaying(!playback);
  watch(["pins"], holdAxis);
  watch(["frame"], () => {
    slider.value = state.frame;
    slider.ariaValueText = `frame ${contents.frameNumbers[state.frame]}`;
    byId("frame-value").value =
      `${contents.frameNumbers[state.frame]} / ${contents.frameNumbers.at(-1)}`;
  });
}
