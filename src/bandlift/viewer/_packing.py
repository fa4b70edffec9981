"""Packing spectra into a page with a bound on every value's error. assets/script/layer.js reads it.

Spectra are stored as rounded weights of their principal components. Each value that this misses by
more than `TOLERANCE` also gets a correction, so the bound holds for noise, outliers and NaNs too.
"""

import base64
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._wavelengths import fill_gaps

TOLERANCE = 0.009
"""The largest error of any value, as a share of white."""

PRECISIONS = (0.0003, 0.001, 0.0025)
"""Typical errors to aim for, as shares of white, from the best to the most compact."""

MAP_CODES = {"perOctave": 20, "white": 230, "missing": 255}
"""Maps of error and uncertainty take a byte a pixel, on a logarithmic scale."""

_BRIGHTEST = 8  # whites; larger values would take over the components, so corrections carry them


@dataclass(frozen=True)
class Components:
    """The principal components of a sample of spectra, in units of `white`.

    Attributes:
        axes: (bands, bands), one component to a row, strongest first.
        reach: The largest weight that each component has in the sample.
        dead: The bands that are NaN throughout the sample.
    """

    white: float
    mean: Floats
    axes: Floats
    variances: Floats
    reach: Floats
    dead: Mask


def find_components(sample: Floats, white: float) -> Components:
    """Analyse spectra (count, bands), which may hold NaNs."""
    missing = np.isnan(sample)
    kept = ~missing.all(axis=1)
    spectra = _tamed(sample[kept] if kept.any() else sample[:1], white).astype(np.float64)
    mean = spectra.mean(axis=0)
    spectra -= mean
    if len(spectra) < len(mean):
        _, sizes, axes = np.linalg.svd(spectra, full_matrices=False)
        variances = sizes**2 / len(spectra)
    else:
        variances, vectors = np.linalg.eigh(spectra.T @ spectra / len(spectra))
        variances, axes = variances[::-1], vectors.T[::-1]
    reach = np.abs(spectra @ axes.T).max(axis=0)
    dead = np.asarray(missing.all(axis=0) & kept.any())
    return Components(white, mean, axes, variances, reach, dead)


class Packer:
    """Takes spectra in order, a strip at a time, and gives them back as text for the page."""

    def __init__(self, components: Components, precision: float) -> None:
        bands = len(components.mean)
        if precision < PRECISIONS[-1]:
            # While there is room, small values such as error bars keep their shape too.
            size = math.sqrt(
                (components.mean @ components.mean + components.variances.sum()) / bands
            )
            precision *= min(max(10 * size, 0.1), 1)
        left_out = np.cumsum(components.variances[::-1])[::-1] / bands
        rank = max(1, int(np.count_nonzero(left_out > precision**2)))
        step = precision * math.sqrt(12 * bands / rank)
        self._white, self._dead = components.white, components.dead
        self._mean = components.mean.astype(np.float32)
        self._basis = (components.axes[:rank] * step).astype(np.float32)
        self._analysis = (components.axes[:rank] / step).astype(np.float32).T
        self._wide = int(np.flatnonzero(components.reach[:rank] > 110 * step).max(initial=-1)) + 1
        self._limits = np.where(np.arange(rank) < self._wide, 32767, 127).astype(np.float32)
        self._count = 0
        self._parts: list[tuple[Array, ...]] = []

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
        self._parts.append(
            (
                weights.T[: self._wide].astype("<i2"),
                weights.T[self._wide :].astype("i1"),
                empty.astype("u1"),
                (pixels + self._count).astype("<u4"),
                bands.astype("<u2"),
                (np.rint(misses / unit) * unit).astype("<f4"),
            )
        )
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
        names = ("wide", "narrow", "empty", "pixels", "bands", "changes")
        parts = zip(*self._parts, strict=True)
        return {n: pack(np.concatenate(p, axis=-1)) for n, p in zip(names, parts, strict=True)}

    def unpacked_bytes(self) -> int:
        """Return the memory that the browser needs, which sets how long it takes to open."""
        return sum(array.nbytes for part in self._parts for array in part)


def pack(values: Array) -> str:
    """Return an array's bytes in C order, deflated and in base 64."""
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(deflate.compress(values.tobytes()) + deflate.flush()).decode()


def pack_map(values: Floats, white: float) -> str:
    """Return a map of sizes as `MAP_CODES`. Each keeps its value to 2%, and 0 means about zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        codes: Any = np.rint(np.log2(values / white) * MAP_CODES["perOctave"] + MAP_CODES["white"])
    codes = np.nan_to_num(codes.clip(0, MAP_CODES["missing"] - 1), nan=MAP_CODES["missing"])
    return pack(codes.astype("u1"))


def _tamed(spectra: Floats, white: float) -> Floats:
    limit = _BRIGHTEST * white
    return fill_gaps(np.clip(spectra, -limit, limit) / np.float32(white))
