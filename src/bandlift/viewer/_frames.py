"""One frame of one track as the page's script wants it, and how large that will be."""

import math
from typing import Any

import numpy as np

from bandlift._aliases import Bytes, Floats
from bandlift._levels import SAMPLE_VALUES, CubeSource, sample_spans, upper_level
from bandlift._strips import combine_blocks
from bandlift._wavelengths import TOLERANCE
from bandlift.cube import Cube, Flag
from bandlift.viewer._maps import root_mean_square
from bandlift.viewer._packing import (
    PRECISIONS,
    Components,
    Packer,
    find_components,
    pack,
    pack_map,
)
from bandlift.viewer._provenance import caveats
from bandlift.viewer._sources import binned, strip_spans

_MAP_BYTES = 1.1  # of text for each pixel, as maps compress little


def estimate_sizes(frame: CubeSource, white: float, binning: int) -> Floats:
    """Return the (page bytes, unpacked bytes) that each of `PRECISIONS` is likely to need."""
    pixels = math.prod(math.ceil(side / binning) for side in frame.shape[:2])
    sizes = np.zeros((len(PRECISIONS), 2))
    for sample in _samples(frame, binning).values():
        components = find_components(sample, white)
        for size, precision in zip(sizes, PRECISIONS, strict=True):
            packer = Packer(components, precision)
            packer.add(sample)
            scale = pixels / len(sample)
            size[0] += _length(packer.per_cube()) + scale * _length(packer.per_pixel())
            size += pixels * _MAP_BYTES, scale * packer.unpacked_bytes()
    return sizes


def pack_frame(frame: CubeSource, white: float, binning: int, precision: float) -> dict[str, Any]:
    """Return a frame's spectra, std, flags and uncertainty map, reading it strip by strip."""
    packers = {
        name: Packer(components, precision)
        for name, components in _components(frame, white, binning).items()
    }
    flags, uncertainty = [], []
    flag_counts = dict.fromkeys(Flag, 0)
    for rows in strip_spans(frame, binning):
        strip = frame.window(rows)
        for name, spectra in _layers(strip, binning).items():
            packers[name].add(spectra)
            if name == "std":
                uncertainty.append(root_mean_square(spectra))
        marks = _flags(strip)
        flags.append(combine_blocks(marks, binning, np.bitwise_or))
        for flag in Flag:
            flag_counts[flag] += int(np.count_nonzero(marks & flag.value))
    pixels, time = frame.shape[0] * frame.shape[1], frame.metadata.get("time")
    return {name: packer.per_cube() | packer.per_pixel() for name, packer in packers.items()} | {
        "flags": pack(np.concatenate(flags)),
        "flagShares": {flag.value: count / pixels for flag, count in flag_counts.items() if count},
        "uncertainty": describe_map(np.concatenate(uncertainty), white) if uncertainty else None,
        "measured": _measured_bands(frame),
        "caveats": caveats(frame),
        "time": time if isinstance(time, int | float) and math.isfinite(time) else None,
    }


def describe_map(values: Floats, white: float) -> dict[str, Any]:
    """Return a packed map, and the value at which its colour bar should end."""
    limit = upper_level(values, 0.99) if np.any(values > 0) else 0
    return {"codes": pack_map(values, white), "limit": min(max(limit, white / 200), 2 * white)}


def _components(frame: CubeSource, white: float, binning: int) -> dict[str, Components]:
    samples = _samples(frame, binning)
    return {name: find_components(sample, white) for name, sample in samples.items()}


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


def _flags(strip: Cube) -> Bytes:
    empty = np.where(np.isfinite(strip.data).any(axis=-1), 0, Flag.NO_DATA).astype(np.uint8)
    return empty if strip.flags is None else empty | strip.flags


def _measured_bands(frame: CubeSource) -> list[int] | None:
    measured = frame.metadata.get("measured_wavelengths")
    if not isinstance(measured, list | tuple | np.ndarray):
        return None
    numbers = [value for value in measured if isinstance(value, int | float | np.number)]
    distances = np.abs(frame.wavelengths[:, None] - np.array(numbers, dtype=float))
    return [int(band) for band in np.flatnonzero((distances < TOLERANCE).any(axis=1))]


def _length(arrays: dict[str, str]) -> int:
    return sum(map(len, arrays.values()))
