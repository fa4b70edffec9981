// A spectrum for every cell, as viewer/_packing.py stores it: a mean plus weighted components,
// and corrections to single values, in order of cell. A dead band is NaN unless it is corrected.
import { cellArea, eachCell } from "./boxes.js";
import { cellCount, columns, contents } from "./contents.js";
import { dot } from "./numbers.js";
import { unpack } from "./unpack.js";

const ARRAY_TYPES = {
  mean: Float32Array,
  basis: Float32Array,
  dead: Uint8Array,
  wide: Int16Array,
  narrow: Int8Array,
  empty: Uint8Array,
  pixels: Uint32Array,
  bands: Uint16Array,
  changes: Float32Array,
};

/** One frame of every track. */
export const unpackFrame = (frame) => Promise.all(contents.frames[frame].map(unpackTrack));

async function unpackTrack(packed) {
  const [data, std, flags, uncertainty, error, materials] = await Promise.all([
    unpackLayer(packed.data),
    packed.std && unpackLayer(packed.std),
    unpack(packed.flags),
    packed.uncertainty && unpackMap(packed.uncertainty),
    packed.error && unpackMap(packed.error),
    packed.materials && unpackMaterials(packed.materials),
  ]);
  return { ...packed, data, std, flags, uncertainty, error, materials };
}

/** Undo `pack_map`, which keeps the two high bytes of each float, in two planes. */
async function unpackMap(packed) {
  const [low, high] = pieces(await unpack(packed.bytes), cellCount);
  const bits = new Uint32Array(cellCount);
  for (let cell = 0; cell < cellCount; cell++) bits[cell] = (high[cell] << 24) | (low[cell] << 16);
  return new Float32Array(bits.buffer);
}

async function unpackMaterials({ names, labels, percent }) {
  return { names, labels: await unpack(labels, Uint16Array), percent: await unpack(percent) };
}

async function unpackLayer(packed) {
  const entries = Object.entries(ARRAY_TYPES).map(async ([name, type]) => [
    name,
    await unpack(packed[name], type),
  ]);
  return new Layer(Object.fromEntries(await Promise.all(entries)));
}

class Layer {
  constructor({ mean, basis, dead, wide, narrow, empty, pixels, bands, changes }) {
    Object.assign(this, { mean, dead, empty });
    this.weights = [...pieces(wide, cellCount), ...pieces(narrow, cellCount)];
    this.components = pieces(basis, mean.length);
    this.corrections = { cells: pixels, bands, changes };
  }

  /** The mean spectrum of a box of cells, with NaN for bands that have no data. */
  spectrum(box) {
    const { cells, bands, changes } = this.corrections;
    const sums = new Float64Array(this.weights.length);
    const totals = new Float64Array(this.mean.length);
    const areas = new Float64Array(this.mean.length);
    let fullArea = 0;
    for (let y = box.y; y < box.y + box.height; y++) {
      const start = y * columns + box.x;
      const shares = new Float64Array(box.width);
      for (let i = 0; i < box.width; i++) {
        shares[i] = this.empty[start + i] ? 0 : cellArea(box.x + i, y);
        fullArea += shares[i];
      }
      this.weights.forEach((plane, k) => {
        for (let i = 0; i < box.width; i++) sums[k] += shares[i] * plane[start + i];
      });
      for (let n = firstAtLeast(cells, start); cells[n] < start + box.width; n++) {
        const [band, share] = [bands[n], shares[cells[n] - start]];
        const isGap = Number.isNaN(changes[n]);
        if (!isGap) totals[band] += share * changes[n];
        if (isGap || this.dead[band]) {
          const area = isGap ? -share : share;
          totals[band] += area * this.smooth(cells[n], band);
          areas[band] += area;
        }
      }
    }
    return Array.from(this.mean, (mean, band) => {
      if (!this.dead[band]) {
        areas[band] += fullArea;
        totals[band] += fullArea * mean;
        for (let k = 0; k < sums.length; k++) totals[band] += sums[k] * this.components[k][band];
      }
      return areas[band] > 0 ? totals[band] / areas[band] : Number.NaN;
    });
  }

  /** The standard deviation of a box's cells about their mean spectrum. */
  spread(box, mean) {
    const { cells, bands, changes } = this.corrections;
    const [values, squares, counts] = [0, 1, 2].map(() => new Float64Array(mean.length));
    eachCell(box, (cell) => {
      if (this.empty[cell]) return;
      for (let band = 0; band < mean.length; band++) {
        values[band] = this.dead[band] ? Number.NaN : this.smooth(cell, band);
      }
      for (let n = firstAtLeast(cells, cell); cells[n] === cell; n++) {
        values[bands[n]] = this.smooth(cell, bands[n]) + changes[n];
      }
      for (let band = 0; band < mean.length; band++) {
        if (Number.isNaN(values[band])) continue;
        squares[band] += (values[band] - mean[band]) ** 2;
        counts[band]++;
      }
    });
    return Array.from(squares, (sum, band) => Math.sqrt(sum / counts[band]));
  }

  /** Each cell's sum of its bands times these gains. Gaps in a spectrum are bridged. */
  project(gains) {
    const { cells, bands, changes } = this.corrections;
    const image = new Float32Array(cellCount).fill(dot(gains, this.mean));
    this.weights.forEach((plane, k) => {
      addScaled(image, plane, dot(gains, this.components[k]));
    });
    for (let n = 0; n < cells.length; n++) {
      if (!Number.isNaN(changes[n])) image[cells[n]] += gains[bands[n]] * changes[n];
    }
    for (let cell = 0; cell < cellCount; cell++) if (this.empty[cell]) image[cell] = Number.NaN;
    return image;
  }

  /** One band of every cell, with its gaps left as NaN. */
  band(wanted) {
    const { cells, bands, changes } = this.corrections;
    const image = this.project(this.mean.map((_, band) => band === wanted));
    const shown = this.dead[wanted] ? new Float32Array(cellCount).fill(Number.NaN) : image;
    for (let n = 0; n < cells.length; n++) {
      if (bands[n] === wanted)
        shown[cells[n]] = Number.isNaN(changes[n]) ? Number.NaN : image[cells[n]];
    }
    return shown;
  }

  smooth(cell, band) {
    let value = this.mean[band];
    for (let k = 0; k < this.weights.length; k++) {
      value += this.weights[k][cell] * this.components[k][band];
    }
    return value;
  }
}

function pieces(array, length) {
  const piece = (_, index) => array.subarray(index * length, (index + 1) * length);
  return Array.from({ length: array.length / length }, piece);
}

function addScaled(target, source, scale) {
  for (let index = 0; index < target.length; index++) target[index] += scale * source[index];
}

function firstAtLeast(sorted, wanted) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}
