"""A camera's response: the steps from a photo's values to those of its sensor, ``y = T x``."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, SupportsFloat

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._compiled import in_parallel, ordered_kernel, read_only
from bandlift._strips import BLOCK_PIXELS
from bandlift.formats._photos import Photo, Strip

TONE_KNOTS = np.linspace(0, 1, 33)
"""Where a tone curve is tabulated: at these square roots of the photo's linear value."""

_FADE = 0.5  # of the pairs' extent: how far beyond them the fitted light fades

LIGHT_CELLS = 96  # along a photo's longer side


def adjusted(photo: Photo, step: Callable[[Floats, slice], Floats], gain: SupportsFloat) -> Photo:
    """Return a photo through a step, given pixels and their rows. Its noise grows by this gain."""

    def read(rows: slice) -> Strip:
        pixels, flags = photo.read(rows)
        return Strip(step(pixels, rows), flags)

    return replace(photo, read=read, noise=photo.noise and photo.noise.scaled(float(gain)))


@dataclass(frozen=True, eq=False)
class Lighting:
    """What white reads across the frame.

    Attributes:
        cells: Its value at the centre of each square cell, (rows, columns, channels).
        side: A cell's side, in the photo's pixels.
    """

    cells: Floats
    side: int

    def at(self, points: Floats) -> Floats:
        """Return its value (count, channels) at each (x, y) in the photo."""
        across = _blend(self.cells.swapaxes(0, 1), points[:, 0] / self.side)
        down = _blend(np.eye(len(self.cells)), points[:, 1] / self.side)
        return np.asarray(np.einsum("pr,prc->pc", down, across))

    def evened(self, photo: Photo, level: Floats) -> Photo:
        """Return the photo as if white read `level` (channels,) all over."""
        rows, columns = ((np.arange(size) + 0.5) / self.side for size in photo.shape[:2])
        logs = np.log(level / self.cells)
        gains = np.exp(_blend(logs.swapaxes(0, 1), columns)).swapaxes(0, 1)
        gains = np.ascontiguousarray(gains, np.float32)
        return adjusted(
            photo, lambda pixels, at: _blend(gains, rows[at]) * pixels, np.exp(logs.mean())
        )


def _blend(cells: Floats, places: Array) -> Floats:
    """Interpolate along the first axis, going on straight for a cell beyond the end centres."""
    places = (places - 0.5).clip(-1.5, len(cells) + 0.5)
    before = np.floor(places).clip(0, max(len(cells) - 2, 0)).astype(int)
    result: Floats = cells[np.minimum(before + 1, len(cells) - 1)]
    result -= cells[before]
    result *= (places - before).astype(cells.dtype).reshape(-1, *[1] * (cells.ndim - 1))
    result += cells[before]
    return result


class LightFall(NamedTuple):
    """Uneven light, whose log is a quadratic over the pairs. Far from them it is unknown, so 0.

    Attributes:
        bounds: The least and the greatest (x, y) of the pairs.
        mean_terms: The pairs' mean of `terms`.
        amounts: How much there is of each term.
    """

    bounds: Floats
    mean_terms: Floats
    amounts: Floats

    @classmethod
    def over(cls, places: Floats) -> Self:
        """Return even light over some places (count, 2)."""
        light = cls(np.array([places.min(axis=0), places.max(axis=0)]), np.zeros(5), np.zeros(5))
        return light._replace(mean_terms=light.terms(places).mean(axis=0))

    @property
    def extent(self) -> float:
        """How far the pairs reach, in pixels."""
        return max(float(np.ptp(self.bounds, axis=0).max()), 1.0)

    def terms(self, places: Floats) -> Floats:
        """Return the slopes and bends (..., 5) at places (..., 2)."""
        held = places.clip(*self.bounds)
        beyond = np.linalg.norm(places - held, axis=-1, keepdims=True) / (_FADE * self.extent)
        x, y = np.moveaxis((held - self.bounds.mean(axis=0)) / self.extent, -1, 0)
        terms = np.stack([x, y, x * x, x * y, y * y], axis=-1) - self.mean_terms
        return np.asarray(terms * np.exp(-(beyond**2)))

    def at(self, places: Floats) -> Floats:
        """Return the light (..., 1) at places (..., 2), where that on the pairs is about 1."""
        return np.asarray(np.exp(self.terms(places) @ self.amounts)[..., None])

    def evened(self, photo: Photo) -> Photo:
        """Return a linear photo as if the light were 1 all over."""
        if not self.amounts.any():
            return photo
        side = max(int(min(self.extent / 8, max(photo.shape[:2]) / 16)), 1)
        side = max(side, max(photo.shape[:2]) // (4 * LIGHT_CELLS))
        counts = -(-np.array(photo.shape[:2]) // side)
        places = (np.moveaxis(np.indices(counts)[::-1], 0, -1) + 0.5) * side - 0.5
        cells = np.repeat(self.at(places), photo.shape[2], axis=2)
        return Lighting(cells, side).evened(photo, np.ones(photo.shape[2]))


@dataclass(frozen=True, eq=False)
class Response:
    """The steps from a photo's values to linear ones in which a perfect white is 1, in order.

    Attributes:
        tone: The gain that undoes a tone curve, at each of `TONE_KNOTS`, or None.
        white: What a perfect white then reads, (channels,). The values are divided by it.
        flare: The stray light to take off, where white is 1, (channels,).
        toe: A pixel darker than this loses less of the flare, so that black stays black.
        matrix: Undoes a developed photo's saturation and hue shifts, (3, 3), or None.
    """

    tone: Floats | None
    white: Floats
    flare: Floats
    toe: float
    matrix: Floats | None

    def linearised(self, values: Floats) -> Floats:
        """Return values (..., channels) with the tone curve undone."""
        return values if self.tone is None else _through(_undo_tone, values, self.tone)

    def corrected(self, linear: Floats) -> Floats:
        """Return linearised values (..., channels) after the other steps."""
        channels = len(self.white)
        matrix = np.eye(channels) if self.matrix is None else self.matrix
        terms = matrix / self.white, matrix @ self.flare, 1 / (self.white * channels * self.toe)
        return _through(_correct, linear, *terms, (0,) * channels)

    def linearised_photo(self, photo: Photo) -> Photo:
        """Do as `linearised` does, to a photo."""
        if self.tone is None:
            return photo
        return adjusted(photo, lambda pixels, _: self.linearised(pixels), np.median(self.tone))

    def corrected_photo(self, photo: Photo) -> Photo:
        """Do as `corrected` does, to a photo."""
        return adjusted(photo, lambda pixels, _: self.corrected(pixels), np.mean(1 / self.white))


def _through(step: Callable[..., None], values: Floats, *terms: Any) -> Floats:
    """Return values (..., channels) through a kernel."""
    given = [t if isinstance(t, tuple) else np.array(t, np.float32, order="C") for t in terms]
    source = read_only(np.ascontiguousarray(values, np.float32).ravel())
    result, block = np.empty(values.size, np.float32), BLOCK_PIXELS * values.shape[-1]
    in_parallel(lambda a, b: step(source[a:b], *given, result[a:b]), len(source), block)
    return result.reshape(values.shape).astype(values.dtype, copy=False)


@ordered_kernel
def _undo_tone(values: Floats, gains: Floats, result: Floats) -> None:
    last = len(gains) - 1
    for index in range(len(values)):
        value = values[index]
        place = np.sqrt(np.float64(min(value, 1))) * last if value > 0 else 0.0
        knot = min(int(place), last - 1)
        result[index] = value * (gains[knot] + (place - knot) * (gains[knot + 1] - gains[knot]))


@ordered_kernel
def _correct(
    values: Floats,
    mixing: Floats,
    flare: Floats,
    shares: Floats,
    one_for_each: tuple[int, ...],
    result: Floats,
) -> None:
    channels = len(one_for_each)  # a tuple's length is known when compiling, so the loops unroll
    for pixel in range(len(values) // channels):
        first, share = pixel * channels, np.float32(0)
        for channel in range(channels):
            share += shares[channel] * values[first + channel]
        share = min(max(share, np.float32(0)), np.float32(1))
        for channel in range(channels):
            total = -share * flare[channel]
            for other in range(channels):
                total += mixing[channel, other] * values[first + other]
            result[first + channel] = total
