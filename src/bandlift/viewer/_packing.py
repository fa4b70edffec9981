"""Packing spectra into a page with a bound on every value's error. assets/script/layer.js reads it.

Spectra are stored as rounded weights of their principal components. Each value that this misses by
more than `TOLERANCE` also gets a correction, so the bound holds for noise, outliers and NaNs too.
"""

import base64
import math
import zlib
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._levels import SAMPLE_VALUES, CubeSource, sample_spans, upper_level
from bandlift._strips import combine_blocks
from bandlift._wavelengths import fill_gaps
from bandlift.cube import Cube, Flag
from bandlift.viewer._maps import binned, root_mean_square, strip_spans

TOLERANCE = 0.009
"""The largest error of any value, as a share of white."""

PRECISIONS = (0.0003, 0.001, 0.0025)
"""Typical errors to aim for, as shares of white, from the best to the most compact."""

_BRIGHTEST = 8  # whites; larger values would take over the components, so corrections carry them
_MAP_BYTES = 1.3  # of text for each pixel, as maps compress little


def pack_frame(frame: CubeSource, white: float, binning: int, precision: float) -> dict[str, Any]:
    """Return a frame's spectra, std, flags and uncertainty map, reading it strip by strip."""
    samples = _samples(frame, binning).items()
    packers = {name: Packer(Components(sample, white), precision) for name, sample in samples}
    flags, uncertainty = [], []
    flag_counts = dict.fromkeys(Flag, 0)
    for rows in strip_spans(frame, binning):
        strip = frame.window(rows)
        for name, spectra in _layers(strip, binning).items():
            packers[name].add(spectra)
            if name == "std":
                uncertainty.append(root_mean_square(spectra))
        marks = np.where(np.isfinite(strip.data).any(axis=-1), 0, Flag.NO_DATA).astype(np.uint8)
        marks |= 0 if strip.flags is None else strip.flags
        flags.append(combine_blocks(marks, binning, np.bitwise_or))
        for flag in Flag:
            flag_counts[flag] += int(np.count_nonzero(marks & flag.value))
    pixels = frame.shape[0] * frame.shape[1]
    return {name: packer.per_cube() | packer.per_pixel() for name, packer in packers.items()} | {
        "flags": pack(np.concatenate(flags)),
        "flagShares": {flag.value: count / pixels for flag, count in flag_counts.items() if count},
        "uncertainty": pack_map(np.concatenate(uncertainty)) if uncertainty else None,
    }


def estimate_sizes(frame: CubeSource, white: float, binning: int) -> Floats:
    """Return the (page bytes, unpacked bytes) that each of `PRECISIONS` is likely to need."""
    pixels = math.prod(math.ceil(side / binning) for side in frame.shape[:2])
    sizes = np.zeros((len(PRECISIONS), 2))
    for sample in _samples(frame, binning).values():
        components, scale = Components(sample, white), pixels / len(sample)
        for size, precision in zip(sizes, PRECISIONS, strict=True):
            packer = Packer(components, precision)
            packer.add(sample)
            fixed, growing = ("".join(p.values()) for p in (packer.per_cube(), packer.per_pixel()))
            size[0] += len(fixed) + scale * len(growing) + pixels * _MAP_BYTES
            size[1] += scale * packer.unpacked_bytes()
    return sizes


def _samples(frame: CubeSource, binning: int) -> dict[str, Floats]:
    spans = sample_spans(frame, binning)
    _, columns, bands = frame.shape
    wanted = max(SAMPLE_VALUES // bands, 2 * bands)
    step = math.ceil(len(spans) * math.ceil(columns / binning) / wanted)
    strips = [
        {name: row[::step].copy() for name, row in _layers(frame.window(span), binning).items()}
        for span in spans
    ]
    return {name: np.concatenate([strip[name] for strip in strips]) for name in strips[0]}


def _layers(strip: Cube, binning: int) -> dict[str, Floats]:
    """Binned pixels share their error, so `std` is averaged like the data and does not shrink."""
    layers = {"data": strip.data, "std": strip.std}
    return {
        name: binned(values, binning).reshape(-1, strip.shape[2])
        for name, values in layers.items()
        if values is not None
    }


class Components:
    """The principal components of a sample of spectra (count, bands), in units of `white`.

    Attributes:
        axes: One component to a row, strongest first.
        reach: The largest weight that each component has in the sample.
        dead: The bands that are NaN throughout the sample.
    """

    def __init__(self, sample: Floats, white: float) -> None:
        missing = np.isnan(sample)
        kept = ~missing.all(axis=1)
        spectra = _tamed(sample[kept] if kept.any() else sample[:1], white).astype(np.float64)
        self.white, self.mean = white, spectra.mean(axis=0)
        spectra -= self.mean
        if len(spectra) < len(self.mean):
            _, sizes, self.axes = np.linalg.svd(spectra, full_matrices=False)
            self.variances = sizes**2 / len(spectra)
        else:
            variances, vectors = np.linalg.eigh(spectra.T @ spectra / len(spectra))
            self.variances, self.axes = variances[::-1], vectors.T[::-1]
        self.reach = np.abs(spectra @ self.axes.T).max(axis=0)
        self.dead = np.asarray(missing.all(axis=0) & kept.any())


class Packer:
    """Takes spectra in order, a strip at a time, and gives them back as text for the page."""

    def __init__(self, components: Components, precision: float) -> None:
        bands = len(components.mean)
        if precision < PRECISIONS[-1]:
            # While there is room, small values such as error bars keep their shape too.
            energy = components.mean @ components.mean + components.variances.sum()
            precision *= min(max(10 * math.sqrt(energy / bands), 0.1), 1)
        left_out = np.cumsum(components.variances[::-1])[::-1] / bands
        rank = max(1, int(np.count_nonzero(left_out > precision**2)))
        # Rounding to a step has a variance of step**2 / 12 in each of the kept components.
        step = precision * math.sqrt(12 * bands / rank)
        self._white, self._dead = components.white, components.dead
        self._mean = components.mean.astype(np.float32)
        self._basis = (components.axes[:rank] * step).astype(np.float32)
        self._analysis = (components.axes[:rank] / step).astype(np.float32).T
        # The first components may need 16 bits. The rest fit in 8, with a margin for other pixels.
        self._wide = int(np.flatnonzero(components.reach[:rank] > 110 * step).max(initial=-1)) + 1
        self._limits = np.where(np.arange(rank) < self._wide, 32767, 127).astype(np.float32)
        self._count = 0
        self._parts: list[dict[str, Array]] = []

    def add(self, spectra: Floats) -> None:
        """Append float32 spectra (count, bands), whose values are finite or NaN."""
        weights = np.rint((_tamed(spectra, self._white) - self._mean) @ self._analysis)
        np.clip(weights, -self._limits, self._limits, out=weights)
        shown = (weights @ self._basis + self._mean) * np.float32(self._white)
        missing = np.isnan(spectra)
        empty = missing.all(axis=1)
        right = np.abs(shown - spectra) <= TOLERANCE * self._white
        right[:, self._dead] = missing[:, self._dead]
        right[empty] = True
        pixels, bands = np.divmod(np.flatnonzero(~right), spectra.shape[1])
        # A power of two leaves the low bits zero, which compresses well.
        unit = 2.0 ** math.floor(math.log2(self._white / 1000))
        misses = spectra[pixels, bands].astype(np.float64) - shown[pixels, bands]
        part: dict[str, Array] = {
            "wide": weights.T[: self._wide].astype("<i2"),
            "narrow": weights.T[self._wide :].astype("i1"),
            "empty": empty.astype("u1"),
            "pixels": (pixels + self._count).astype("<u4"),
            "bands": bands.astype("<u2"),
            "changes": (np.rint(misses / unit) * unit).astype("<f4"),
        }
        self._parts.append(part)
        self._count += len(spectra)

    def per_cube(self) -> dict[str, str]:
        """Return the packed arrays whose size does not grow with the number of spectra."""
        return {
            "mean": pack((self._mean * self._white).astype("<f4")),
            "basis": pack((self._basis * self._white).astype("<f4")),
            "dead": pack(self._dead.astype("u1")),
        }

    def per_pixel(self) -> dict[str, str]:
        """Return the other packed arrays."""
        parts = self._parts
        return {name: pack(np.concatenate([p[name] for p in parts], axis=-1)) for name in parts[0]}

    def unpacked_bytes(self) -> int:
        """Return the memory that the browser needs, which sets how long it takes to open."""
        return sum(array.nbytes for part in self._parts for array in part.values())


def pack(values: Array) -> str:
    """Return an array's bytes in C order, deflated and in base 64."""
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(deflate.compress(values.tobytes()) + deflate.flush()).decode()


def pack_map(values: Floats) -> dict[str, Any]:
    """Return a map of float32 sizes, each kept to 2%, and the value at which its colour bar ends.

    Each keeps its first 16 bits, rounded to 14. Their low bytes come first and then their high
    ones, which seldom change, and so compress well.
    """
    halves = ((values.ravel().view(np.uint32) + 2**17) >> 18 << 2).astype("<u2")
    limit = upper_level(values, 0.99) if np.any(values > 0) else 0
    return {"bytes": pack(halves.view("u1").reshape(-1, 2).T), "limit": limit}


def _tamed(spectra: Floats, white: float) -> Floats:
    limit = _BRIGHTEST * white
    return fill_gaps(np.clip(spectra, -limit, limit) / np.float32(white))
