// The spectra of the cursor and the pins, drawn by uPlot.
import { valueRange } from "./axis.js";
import { showBand } from "./bands.js";
import { allWavelengths, grid, tracks, weightsAt } from "./contents.js";
import { byId, element } from "./dom.js";
import { brief, nearestIndex } from "./numbers.js";
import { pinAt } from "./pins.js";
import { cursorProbe, intervalOf, readingsOf } from "./probes.js";
import { state, watch } from "./state.js";
import { DASHES, strokeSample } from "./strokes.js";

const INKS = {
  light: { cursor: "#1a1a1e", label: "#63636c", rule: "#ececef" },
  dark: { cursor: "#ececef", label: "#a0a0a9", rule: "#2a2a2e" },
};
const AXIS_FONT = "12px Inter, system-ui, sans-serif";
const FEW_BANDS = 12;

const positionOf = new Map(allWavelengths.map((wavelength, index) => [wavelength, index]));

const inks = () => INKS[state.dark ? "dark" : "light"];

export function startChart() {
  const host = byId("chart");
  const size = () => ({ width: host.clientWidth, height: host.clientHeight });
  byId("quantity").textContent = tracks[0].quantity === "Value" ? "Spectrum" : tracks[0].quantity;
  watch(["pins", "dark"], () => {
    host.plot?.destroy();
    host.plot = new uPlot({ ...size(), ...chartOptions() }, chartData(), host);
  });
  watch(["cursor", "anchor", "layers", "band", "extent"], () => host.plot.setData(chartData()));
  new ResizeObserver(() => host.plot.setSize(size())).observe(host);
  host.onclick = ({ clientX }) => {
    const left = clientX - host.plot.over.getBoundingClientRect().left;
    showBand(nearestIndex(grid, host.plot.posToVal(left, "x")));
  };
  showKey();
}

/** After the wavelengths come three series for each probe and track: mean, high and low. */
function chartData() {
  const cursor = cursorProbe();
  const series = [...state.pins, cursor].flatMap((probe) =>
    readingsOf(probe).flatMap((reading, index) => {
      if (probe === cursor && pinAt(cursor.box)) return [0, 1, 2].map(() => aligned([], index));
      const curves = [reading.mean, ...intervalOf(reading, tracks[index])];
      return curves.map((values) => aligned(values, index));
    }),
  );
  return [allWavelengths, ...series];
}

/** uPlot draws through undefined, which here is another track's band, and breaks at null. */
function aligned(values, trackIndex) {
  const series = new Array(allWavelengths.length).fill(undefined);
  tracks[trackIndex].wavelengths.forEach((wavelength, band) => {
    series[positionOf.get(wavelength)] = Number.isFinite(values[band]) ? values[band] : null;
  });
  return series;
}

function chartOptions() {
  const colours = [...state.pins.map((pin) => pin.colour), inks().cursor];
  const lines = colours.flatMap((colour) => tracks.map((_, index) => ({ colour, index })));
  // The intervals of several tracks overlap, so each is paler.
  const shades = Math.max(state.layers.filter(({ std }) => std).length, 1);
  const opacity = Math.round(36 / Math.sqrt(shades))
    .toString(16)
    .padStart(2, "0");
  const edge = { stroke: "transparent", width: 0, points: { show: false } };
  const axis = {
    font: AXIS_FONT,
    stroke: inks().label,
    grid: { stroke: inks().rule, width: 1 },
    ticks: { show: false },
  };
  return {
    legend: { show: false },
    cursor: { show: false },
    padding: [10, 18, 0, 0],
    scales: { x: { time: false }, y: { range: (_, low, high) => valueRange(low, high) } },
    series: [{}, ...lines.flatMap((line) => [meanSeries(line), { ...edge }, { ...edge }])],
    bands: lines.map(({ colour }, n) => ({
      series: [3 * n + 2, 3 * n + 3],
      fill: colour + opacity,
    })),
    axes: [
      {
        ...axis,
        size: 24,
        label: "Wavelength (nm)",
        labelFont: AXIS_FONT,
        labelSize: 18,
        values: (_, ticks) => ticks.map((tick) => brief(tick, 6)),
      },
      { ...axis, size: 52, space: 30, values: (_, ticks) => ticks.map((tick) => brief(tick)) },
    ],
    hooks: { drawAxes: [markBand], draw: [(plot) => markMeasured(plot, lines)] },
  };
}

function meanSeries({ colour, index }) {
  const isFew = tracks[index].wavelengths.length < FEW_BANDS && !state.layers[index].measured;
  return {
    stroke: colour,
    width: index ? 1.5 : 2,
    dash: DASHES[index].map((length) => length * devicePixelRatio),
    points: { show: isFew, size: 7, fill: colour },
  };
}

/** A dot on each line at each wavelength that the frame measured, which may be between its bands. */
function markMeasured(plot, lines) {
  const { ctx } = plot;
  ctx.save();
  lines.forEach(({ colour, index }, line) => {
    const { wavelengths } = tracks[index];
    const valueIn = (band) => plot.data[3 * line + 1][positionOf.get(wavelengths[band])];
    ctx.fillStyle = colour;
    for (const nm of state.layers[index].measured ?? []) {
      const parts = weightsAt(wavelengths, nm).map(
        ([band, n]) => n * (valueIn(band) ?? Number.NaN),
      );
      if (!parts.length) continue;
      const value = parts.reduce((sum, part) => sum + part);
      const [x, y] = [plot.valToPos(nm, "x", true), plot.valToPos(value, "y", true)];
      ctx.beginPath();
      ctx.arc(x, y, 3.5 * devicePixelRatio, 0, 2 * Math.PI);
      ctx.fill();
    }
  });
  ctx.restore();
}

function markBand(plot) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.fillStyle = `${inks().label}80`;
  const left = Math.round(plot.valToPos(grid[state.band], "x", true));
  ctx.fillRect(left, bbox.top, devicePixelRatio, bbox.height);
  ctx.restore();
}

function showKey() {
  const entry = (sample, words) => element("li", {}, sample, words);
  const key = byId("key");
  if (tracks.length > 1) key.append(...tracks.map(({ name }, n) => entry(strokeSample(n), name)));
  if (state.layers.some((layer) => layer.std)) {
    key.append(entry(element("i", { class: "interval" }), "90% interval"));
  } else {
    key.append(entry("", "No error bars were saved with these spectra"));
  }
  if (state.layers.some((layer) => layer.measured)) {
    key.append(entry(element("i", { class: "dot" }), "Measured band; the rest are restored"));
  }
}
