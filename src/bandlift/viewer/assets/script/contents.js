// What viewer/_contents.py put in the page. A cell is one stored spectrum: a pixel, or a bin of them.
import { byId } from "./dom.js";

export const contents = JSON.parse(byId("contents").textContent);
export const { tracks, binning } = contents;
export const columns = Math.ceil(contents.width / binning);
export const rows = Math.ceil(contents.height / binning);
export const cellCount = columns * rows;
export const isVideo = contents.frames.length > 1;

export const illuminantNames = new Map(contents.illuminants);

export const SAME_BAND = 0.001; // nm

export const allWavelengths = [...new Set(tracks.flatMap((track) => track.wavelengths))];
allWavelengths.sort((first, second) => first - second);

/** The stops of the slider: every band of every track. */
export const grid = allWavelengths.filter((nm, n) => !(nm - allWavelengths[n - 1] < SAME_BAND));

/** The `weightsAt` that give a track's value at a stop of the slider. */
export const bandWeights = (track, stop) => weightsAt(track.wavelengths, grid[stop]);

/**
 * The [band, weight] pairs that give the value at a wavelength: one if there is such a band, two if
 * it is interpolated, and none if the bands do not reach that far.
 */
export function weightsAt(wavelengths, wanted) {
  const above = wavelengths.findIndex((nm) => nm > wanted - SAME_BAND);
  if (wavelengths[above] - wanted < SAME_BAND) return [[above, 1]];
  if (above < 1) return [];
  const share = (wavelengths[above] - wanted) / (wavelengths[above] - wavelengths[above - 1]);
  return [
    [above - 1, share],
    [above, 1 - share],
  ];
}
