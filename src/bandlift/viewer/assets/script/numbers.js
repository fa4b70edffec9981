export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** A number to a few significant digits. */
export function brief(value, digits = 3) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size >= 1e6 || (size > 0 && size < 1e-4) ? rounded.toExponential() : String(rounded);
}

/** A value to a thousandth of white, which is about all that the page keeps. */
export function measurement(value, white) {
  const decimals = 3 - Math.round(Math.log10(white));
  return decimals > 6 || decimals < -3 ? brief(value) : value.toFixed(Math.max(decimals, 0));
}

export const nanometres = (wavelength) => `${Number(wavelength.toFixed(2))} nm`;

export function percentage(share) {
  return share < 0.001 ? "<0.1%" : `${brief(100 * share, 2)}%`;
}

/** The least round number that is at least this positive one. */
export function roundUp(value, steps = [1, 1.5, 2, 3, 4, 5, 6, 8, 10]) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * steps.find((step) => step * decade >= value * 0.999999);
}

export function dot(first, second) {
  return first.reduce((sum, value, index) => sum + value * second[index], 0);
}

export function nearestIndex(values, wanted) {
  const distances = values.map((value) => Math.abs(value - wanted));
  return distances.indexOf(Math.min(...distances));
}
