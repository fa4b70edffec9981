// The flags of bandlift.Flag, and their switches, which are also their legend.

import { contents } from "./contents.js";
import { byId, chip, element } from "./dom.js";
import { percentage } from "./numbers.js";
import { state, update, watch } from "./state.js";

export const NO_DATA = 8;
export const FLAGS = [
  [1, "Clipped", [255, 59, 92], "A channel was at the file's maximum, so the truth may be higher"],
  [2, "Out of gamut", [214, 92, 255], "The model has no spectrum of this colour"],
  [4, "Brighter than white", [255, 190, 11], "Lit differently from the white reference"],
  [NO_DATA, "No data", [58, 160, 255], "Transparent or NaN in the input"],
  [16, "Unseen", [20, 214, 160], "No neighbouring frame saw this pixel"],
  [32, "Unfamiliar", [255, 128, 32], "Unlike anything that the model was trained on"],
  [64, "Unmatched", [170, 230, 40], "The captures or bands could not be matched here"],
].map(([bit, name, colour, meaning]) => ({ bit, name, colour, meaning }));

export function flagNames(bits) {
  return FLAGS.filter(({ bit }) => bits & bit).map(({ name }) => name.toLowerCase());
}

export function startFlags() {
  const everyFrame = contents.frames.flat();
  const present = FLAGS.filter(({ bit }) => everyFrame.some((frame) => frame.flagShares[bit]));
  byId("flag-row").hidden = !present.length;
  byId("flags").append(...present.map(flagSwitch));
}

function flagSwitch({ bit, name, colour, meaning }) {
  const amount = element("small");
  watch(["layers"], () => {
    const share = Math.max(...state.layers.map((layer) => layer.flagShares[bit] ?? 0));
    amount.textContent = share ? percentage(share) : "0%";
  });
  const toggle = () => update({ flags: state.flags ^ bit });
  return chip({ words: name, colour: `rgb(${colour})`, toggle, title: meaning }, amount);
}
