// The page's words: the summary, the caveats, the scores and the provenance.

import { binning, contents, grid, isVideo, tracks } from "./contents.js";
import { byId, element } from "./dom.js";
import { brief, nanometres } from "./numbers.js";
import { state, watch } from "./state.js";

const WHITES = [...new Set(tracks.map(({ white }) => brief(white)))];
const TOLERANCE = `1% of white, which is ${WHITES.join(" or ")}`;
const ACCURACY =
  binning > 1
    ? `The page is compressed. No block's mean is off by more than ${TOLERANCE}. A single pixel can be far from its block's mean.`
    : `The page is compressed. No value is off by more than ${TOLERANCE}.`;

export function startReport() {
  showSummary();
  showCaveats();
  byId("facts").append(...tracks.map(factList));
  byId("notes").append(...[...contents.notes, ACCURACY].map((note) => element("li", {}, note)));
  byId("scores").hidden = tracks.length === 1;
  if (tracks.length > 1) watch(["layers"], showScores);
}

function showSummary() {
  const range = `${Number.parseFloat(nanometres(grid[0]))}–${nanometres(grid.at(-1))}`;
  const bands = grid.length > 1 ? [`${grid.length} bands`, range] : [nanometres(grid[0])];
  const words = [`${contents.width} × ${contents.height}`, ...bands];
  if (isVideo) words.push(`${contents.frames.length} frames`);
  const badge = (text, title) => [" ", element("span", { class: "badge", title }, text)];
  const { label } = tracks[0].lighting;
  const estimate = tracks.find((track) => track.isEstimate);
  byId("summary").replaceChildren(
    words.join(" · "),
    ...(estimate ? badge("Estimate", estimate.limitation) : []),
    ...(binning > 1 ? badge(`Binned ${binning} × ${binning}`, contents.notes[0]) : []),
    ...(label?.startsWith("False") ? badge("False colour", label) : []),
  );
}

/** Each is said once, with the names of the cubes that it is about unless it is about all. */
function showCaveats() {
  const subjects = new Map();
  tracks.forEach(({ name, limitation }, index) => {
    const recorded = new Set(contents.frames.flatMap((frame) => frame[index].caveats));
    for (const text of limitation ? [...recorded, limitation] : recorded) {
      subjects.set(text, [...(subjects.get(text) ?? []), name]);
    }
  });
  const entries = [...subjects].map(([text, names]) => {
    const subject = names.length < tracks.length ? element("b", {}, `${names.join(", ")}: `) : "";
    const isDoubt = !tracks.some(({ limitation }) => limitation === text);
    return element("li", { class: isDoubt ? "doubt" : "" }, subject, text);
  });
  const own = contents.caveats.map((text) => element("li", { class: "doubt" }, text));
  byId("caveats").append(...entries, ...own);
  const doubts = byId("caveats").querySelectorAll(".doubt").length;
  const words = doubts > 1 ? `${doubts} caveats` : "1 caveat";
  if (doubts) byId("summary").append(" ", element("span", { class: "badge warning" }, words));
}

function pair([term, value]) {
  return [element("dt", {}, term), element("dd", {}, value)];
}

function factList({ name, facts }) {
  const heading = tracks.length > 1 ? element("h3", {}, name) : "";
  const entries = facts.map((fact) =>
    element("div", { class: fact[1].length > 60 ? "long" : "" }, ...pair(fact)),
  );
  return element("div", {}, heading, element("dl", { class: "facts" }, ...entries));
}

function showScores() {
  const reference = tracks.find((track) => track.isReference);
  const subject = contents.hasTruth
    ? "Scores against the truth"
    : `Differences from ${reference.name}`;
  const frame = isVideo ? `, frame ${contents.frameNumbers[state.frame]}` : "";
  byId("scores-heading").textContent = subject + frame;
  const blocks = state.layers.flatMap(({ scores, scoreNotes }, index) => {
    if (!scores) return [];
    const tiles = scores.map((score) => element("div", {}, ...pair(score)));
    return [
      tracks.length > 2 ? element("h3", {}, tracks[index].name) : "",
      element("dl", { class: "tiles" }, ...tiles),
      element("ul", { class: "notes" }, ...scoreNotes.map((note) => element("li", {}, note))),
    ];
  });
  byId("score-list").replaceChildren(...blocks);
}
