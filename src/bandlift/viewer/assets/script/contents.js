// What viewer/_contents.py put in the page. A cell is one stored spectrum: a pixel, or a bin of them.
import { byId } from "./dom.js";

export const contents = JSON.parse(byId("contents").textContent);
export const { tracks, binning } = contents;
export const columns = Math.ceil(contents.width / binning);
export const rows = Math.ceil(contents.height / binning);
export const cellCount = columns * rows;
export const isVideo = contents.frames.length > 1;

export const illuminantNames = new Map(contents.illuminants);

const SAME_BAND = 0.001; // nm

export const allWavelengths = [...new Set(tracks.flatMap((track) => track.wavelengths))];
allWavelengths.sort((first, second) => first - second);

/** The stops of the slider: every band of every track. */
export const grid = allWavelengths.filter((nm, n) => !(nm - allWavelengths[n - 1] < SAME_BAND));

/**
 * The [band, weight] pairs that give a track's value at a stop of the slider: one if it has that
 * band, two if it is interpolated, and none if the track does not reach that far.
 */
export function bandWeights({ wavelengths }, stop) {
  const above = wavelengths.findIndex((nm) => nm > grid[stop] - SAME_BAND);
  if (wavelengths[above] - grid[stop] < SAME_BAND) return [[above, 1]];
  if (above < 1) return [];
  const share = (wavelengths[above] - grid[stop]) / (wavelengths[above] - wavelengths[above - 1]);
  return [
    [above - 1, share],
    [above, 1 - share],
  ];
}

/** For each track, the value that each code of its maps stands for. */
export const mapValues = new Map(
  tracks.map((track) => {
    const { perOctave, white, missing } = contents.mapCodes;
    const value = (_, code) => (code ? track.white * 2 ** ((code - white) / perOctave) : 0);
    return [track, Array.from({ length: missing }, value)];
  }),
);
