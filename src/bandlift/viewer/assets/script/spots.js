// The spots that viewer/_contents.py found: their switches, which are also their legend, and their list.

import { cellBox } from "./boxes.js";
import { tracks } from "./contents.js";
import { byId, chip, element, iconButton } from "./dom.js";
import { addPins } from "./pins.js";
import { state, update } from "./state.js";

export const SPOT_KINDS = {
  used: { words: "Used", colour: "#3ddc84" },
  set_aside: { words: "Set aside", colour: "#ff5c5c" },
  suggested: { words: "Suggested", colour: "#ffd84d" },
};

export function startSpots() {
  const spots = distinctSpots();
  byId("spot-row").hidden = byId("spots").hidden = !spots.length;
  for (const [kind, { words, colour }] of Object.entries(SPOT_KINDS)) {
    const count = spots.filter((spot) => spot.kind === kind).length;
    if (!count) continue;
    const toggle = (isOn) => update({ spots: { ...state.spots, [kind]: isOn } });
    byId("spot-kinds").append(
      chip({ words, colour, isOn: true, toggle }, element("small", {}, count)),
    );
  }
  byId("spot-list").append(...spots.map(spotEntry));
}

/** Cubes from one photo often share their spots. Each is listed once, with its cubes' names. */
function distinctSpots() {
  const spots = new Map();
  for (const track of tracks) {
    for (const spot of track.spots) {
      const key = JSON.stringify([spot.name, spot.kind, spot.box]);
      spots.set(key, { ...spot, cubes: [...(spots.get(key)?.cubes ?? []), track.name] });
    }
  }
  return [...spots.values()];
}

function spotEntry({ name, kind, reason, box, cubes }) {
  const { words, colour } = SPOT_KINDS[kind];
  const [x, y] = [box.x + (box.width >> 1), box.y + (box.height >> 1)];
  const about = [reason ? `${words}: ${reason}` : words, `x ${x}, y ${y}`];
  if (cubes.length < tracks.filter(({ spots }) => spots.length).length)
    about.push(cubes.join(", "));
  return element(
    "li",
    { style: `--colour: ${colour}` },
    element("div", {}, element("b", {}, name), element("small", {}, about.join(" · "))),
    iconButton("pin", `Pin spot ${name}`, () =>
      addPins([{ box: cellBox(box), label: `Spot ${name}` }]),
    ),
  );
}
