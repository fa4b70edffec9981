"""Interpolating the tabulated posterior at each pixel."""

import math
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import kernel, ordered_kernel
from bandlift.cube import Flag
from bandlift.models._mixture.gamut import SECTORS, nearest_colour, sector_of, single, within

# Rings go as the square root of saturation and levels as the fourth root of brightness, which
# puts the nodes where photos have their pixels.
RINGS = 19
LEVELS = 9
DARKEST, LEVEL_STEP = 0.14, 0.125
LANES = 8  # spectra are padded to whole vectors of this many bands
_RUN = 256
_NO_DATA, _OUT_OF_GAMUT = int(Flag.NO_DATA), int(Flag.OUT_OF_GAMUT)
_ONE = single(1)


def aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """Return float32 zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    room = np.zeros(size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    return room[start : start + size].reshape(shape)


class Table(NamedTuple):
    """The posterior at every node, for a photo whose white is 1."""

    corners: Floats  # as colours of unit brightness, (SECTORS + 1, 3)
    unmixers: Floats  # from chroma to the amounts of a sector's two corners, (SECTORS, 4)
    shapes: Floats  # spectrum over brightness: flat (level, sector, ring, padded band)
    spreads: Floats  # std over (brightness + noise floor), likewise
    flags: Bytes  # of the cell that starts at each node, flat (level, sector, ring)


# A run of pixels goes through four short loops, so that the compiler can vectorise those that
# neither branch nor look anything up. They share one array of rows, each a run long.
_LIGHT, _FIRST, _SECOND, _MOVED, _WEIGHTS = range(0, 5 * _RUN, _RUN)


@ordered_kernel
def _split(pixels: Floats, count: int, work: Floats, sectors: Array) -> None:
    """Split flat colours into brightness and chroma, and find each one's sector."""
    for pixel in range(count):
        red, green, blue = pixels[3 * pixel], pixels[3 * pixel + 1], pixels[3 * pixel + 2]
        across = (red - blue) * single(0.5**0.5)
        up = (green + green - red - blue) * single(6**-0.5)
        work[_LIGHT + pixel] = (red + green + blue) * single(1 / 3)
        work[_FIRST + pixel], work[_SECOND + pixel], work[_MOVED + pixel] = across, up, 0
        sectors[pixel] = sector_of(across, up)


@kernel
def _unmix(
    table: Table,
    pixels: Floats,
    floor: float,
    shot: float,
    work: Floats,
    sectors: Array,
    flags: Bytes,
) -> None:
    """Turn chroma into amounts of the sector's two corners, moving colours into the gamut."""
    unmixers, corners = table.unmixers, table.corners
    for pixel in range(len(flags)):
        light, across, up = work[_LIGHT + pixel], work[_FIRST + pixel], work[_SECOND + pixel]
        sector = np.uint32(sectors[pixel])
        first = unmixers[sector, 0] * across + unmixers[sector, 1] * up
        second = unmixers[sector, 2] * across + unmixers[sector, 3] * up
        if first + second <= light < single(1e37):
            work[_FIRST + pixel], work[_SECOND + pixel] = first, second
            continue
        red, green, blue = pixels[3 * pixel], pixels[3 * pixel + 1], pixels[3 * pixel + 2]
        if not abs(red) + abs(green) + abs(blue) < 1e37:
            work[_LIGHT + pixel] = np.nan
            flags[pixel] |= _NO_DATA
            continue
        colour = np.float64(red), np.float64(green), np.float64(blue)
        sectors[pixel], a, b, distance = nearest_colour(corners, *colour)
        work[_LIGHT + pixel], work[_FIRST + pixel], work[_SECOND + pixel] = a + b, a, b
        if distance > 5e-4 * max(colour) + 3 * np.sqrt(floor**2 + shot * (a + b)):
            flags[pixel] |= _OUT_OF_GAMUT
            work[_MOVED + pixel] = distance


@kernel
def _weigh(white: float, work: Floats, nodes: Array) -> None:
    """Turn sectors into each cell's first node, and weigh the cell's eight nodes."""
    rings, exposure, tiny = single(RINGS - 1), single(1 / white), single(1e-30)
    for pixel in range(_RUN):  # always a whole run, so that every pixel is rounded alike
        light, first, second = work[_LIGHT + pixel], work[_FIRST + pixel], work[_SECOND + pixel]
        hue = within(second / (first + second + tiny), _ONE)
        saturation = within((first + second) / (light + tiny), _ONE)
        ring = np.floor(within(np.sqrt(saturation) * rings, rings - _ONE))
        out = within((saturation * rings * rings - ring * ring) / (ring + ring + _ONE), _ONE)
        height = (np.sqrt(np.sqrt(light * exposure)) - single(DARKEST)) / single(LEVEL_STEP)
        level = np.floor(within(height, single(LEVELS - 2)))
        up = within(height - level, _ONE)
        nodes[pixel] = (np.int32(level) * (SECTORS + 1) + nodes[pixel]) * RINGS + np.int32(ring)
        a, b, c, d = (_ONE - hue) * (_ONE - out), (_ONE - hue) * out, hue * (_ONE - out), hue * out
        at = _WEIGHTS + pixel
        work[at], work[at + 4 * _RUN] = a * (_ONE - up), a * up
        work[at + _RUN], work[at + 5 * _RUN] = b * (_ONE - up), b * up
        work[at + 2 * _RUN], work[at + 6 * _RUN] = c * (_ONE - up), c * up
        work[at + 3 * _RUN], work[at + 7 * _RUN] = d * (_ONE - up), d * up


@ordered_kernel
def _blend(values: Floats, work: Floats, nodes: Array, base: float, bands: int, to: Floats) -> None:
    """Interpolate each pixel's cell, times its brightness plus `base`, into a flat array."""
    # Unsigned indices spare the check for negative ones, which would stop the loop vectorising.
    ring = np.uint64(-(-bands // LANES) * LANES)
    sector, level = np.uint64(RINGS) * ring, np.uint64((SECTORS + 1) * RINGS) * ring
    for pixel in range(len(nodes)):
        scale, w = work[_LIGHT + pixel] + single(base), _WEIGHTS + pixel
        a, b, c, d = work[w], work[w + _RUN], work[w + 2 * _RUN], work[w + 3 * _RUN]
        e, f, g, h = work[w + 4 * _RUN], work[w + 5 * _RUN], work[w + 6 * _RUN], work[w + 7 * _RUN]
        first, target = np.uint64(nodes[pixel]) * ring, np.uint64(pixel * bands)
        for band in range(ring):
            p = first + band
            q, r, s = p + sector, p + level, p + level + sector
            darker = a * values[p] + b * values[p + ring] + c * values[q] + d * values[q + ring]
            lighter = e * values[r] + f * values[r + ring] + g * values[s] + h * values[s + ring]
            to[target + band] = scale * (darker + lighter)


@kernel
def look_up(
    table: Table,
    pixels: Floats,
    white: float,
    floor: float,
    shot: float,
    data: Floats,
    std: Floats,
    flags: Bytes,
) -> None:
    """Fill flat `data`, and flat `std` unless it is empty, a cached run of pixels at a time."""
    bands = len(data) // len(flags)
    all_nodes, work = np.zeros(_RUN, np.int32), np.zeros(_WEIGHTS + 8 * _RUN, np.float32)
    spare = np.empty(_RUN * bands + LANES, np.float32)
    for start in range(0, len(flags), _RUN):
        count = min(_RUN, len(flags) - start)
        nodes, colours = all_nodes[:count], pixels[3 * start :]
        _split(colours, count, work, nodes)
        _unmix(table, colours, floor, shot, work, nodes, flags[start : start + count])
        _weigh(white, work, all_nodes)
        for pixel in range(count):
            flags[np.uint64(start + pixel)] |= table.flags[np.uint32(nodes[pixel])]
        for values, base, output in ((table.shapes, 0.0, data), (table.spreads, floor, std)):
            target = output[start * bands :]
            # A whole vector spills into the next pixel, so the last run goes by way of a spare.
            if len(target) >= count * bands + LANES:
                _blend(values, work, nodes, base, bands, target)
            elif len(target):
                _blend(values, work, nodes, base, bands, spare)
                for index in range(count * bands):
                    target[index] = spare[index]
        for pixel in range(count if len(std) else 0):
            if work[_MOVED + pixel] > 0:
                for band in range(bands):
                    std[(start + pixel) * bands + band] += work[_MOVED + pixel]
