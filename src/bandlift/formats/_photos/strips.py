"""Turning stored samples into linear float32, a strip at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import kernel, read_only
from bandlift.cube import Flag
from bandlift.formats._photos.photo import Strip
from bandlift.formats._photos.spaces import Curve, linear

_CLIPPED = int(Flag.CLIPPED)


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """The steps from a stored sample to a linear value, in their order.

    Attributes:
        black: The sample for no light, one for each channel.
        white: The sample for 1, one for each channel.
        clipped_from: The least sample that is flagged, one for each channel, or None.
        curves: One for all channels, or one for each.
        matrix: (3, 3), or None.
    """

    black: Floats
    white: Floats
    clipped_from: Floats | None
    curves: tuple[Curve, ...] = (linear,)
    matrix: Floats | None = None

    def linearised(self, samples: Array) -> Floats:
        """Return (..., channels) samples after the levels and the curves."""
        values = (samples - self.black) / (self.white - self.black)
        if len(self.curves) == 1:
            return np.asarray(self.curves[0](values))
        return np.stack([curve(values[..., n]) for n, curve in enumerate(self.curves)], axis=-1)


def strip_reader(
    samples: Array,
    decoding: Decoding,
    alpha: Array | None = None,
    opaque: float | None = None,
    clipped: Array | None = None,
) -> Callable[[slice], Strip]:
    """Return a `Photo.read` for (rows, columns, channels) samples and their alpha, if any.

    If the samples are premultiplied by alpha, `opaque` is the alpha that stands for 1.
    `clipped` marks the pixels to flag, where the samples no longer show them.
    """
    decode = _decoder(samples.dtype, decoding, by_table=opaque is None)
    matrix = decoding.matrix
    matrix = (
        None if matrix is None or np.array_equal(matrix, np.eye(3)) else matrix.astype(np.float32)
    )

    def read(rows: slice) -> Strip:
        stored = samples[rows]
        if alpha is not None and opaque is not None:
            cover = alpha[rows][..., None].astype(np.float32) / opaque
            stored = stored / np.where(cover > 0, cover, 1)
        pixels, flags = decode(stored)
        if clipped is not None:
            flags = clipped[rows] * np.uint8(_CLIPPED)
        if matrix is not None:
            pixels = _mixed(pixels, matrix)
        if alpha is not None and (hidden := ~(alpha[rows] > 0)).any():
            pixels = np.where(hidden[..., None], np.float32("nan"), pixels)
            flags = None if flags is None else flags * ~hidden
        return Strip(pixels, flags if flags is not None and flags.any() else None)

    return read


def _decoder(
    dtype: np.dtype[np.generic], decoding: Decoding, by_table: bool
) -> Callable[[Array], Strip]:
    clipped_from = decoding.clipped_from
    if by_table and dtype in (np.uint8, np.uint16):
        codes = np.arange(2 ** (8 * dtype.itemsize))[:, None]
        tables = np.ascontiguousarray(decoding.linearised(codes).T, np.float32)
        limits = np.ceil(decoding.white if clipped_from is None else clipped_from).astype(np.int64)

        def look_up(stored: Array) -> Strip:
            pixels, flags = np.empty(stored.shape, np.float32), np.empty(stored.shape[:2], np.uint8)
            _look_up(read_only(stored), tables, limits, pixels, flags)
            return Strip(pixels, flags)

        return look_up

    as_is = decoding.curves == (linear,) and not decoding.black.any() and all(decoding.white == 1)

    def compute(stored: Array) -> Strip:
        values = stored if as_is else decoding.linearised(stored)
        flags = None
        if clipped_from is not None:
            flags = np.asarray((stored >= clipped_from).any(axis=2) * _CLIPPED, np.uint8)
        return Strip(np.ascontiguousarray(values, np.float32), flags)

    return compute


@kernel
def _look_up(samples: Array, tables: Floats, limits: Array, pixels: Floats, flags: Bytes) -> None:
    rows, columns, channels = samples.shape
    for row in range(rows):
        if channels == 3:
            for column in range(columns):
                r, g, b = samples[row, column, 0], samples[row, column, 1], samples[row, column, 2]
                pixels[row, column, 0] = tables[0, r]
                pixels[row, column, 1] = tables[1, g]
                pixels[row, column, 2] = tables[2, b]
                clipped = (r >= limits[0]) | (g >= limits[1]) | (b >= limits[2])
                flags[row, column] = _CLIPPED * clipped
            continue
        for column in range(columns):
            clipped = False
            for channel in range(channels):
                sample = samples[row, column, channel]
                pixels[row, column, channel] = tables[channel, sample]
                clipped |= sample >= limits[channel]
            flags[row, column] = _CLIPPED * clipped


def _mixed(pixels: Floats, matrix: Floats) -> Floats:
    mixed = np.empty_like(pixels)
    _mix(pixels, matrix, mixed)
    return mixed


@kernel
def _mix(pixels: Floats, matrix: Floats, mixed: Floats) -> None:
    # Row by row, unlike a matrix product, so that rounding cannot depend on a strip's bounds.
    for row in range(pixels.shape[0]):
        for column in range(pixels.shape[1]):
            r, g, b = pixels[row, column, 0], pixels[row, column, 1], pixels[row, column, 2]
            for n in range(3):
                mixed[row, column, n] = matrix[n, 0] * r + matrix[n, 1] * g + matrix[n, 2] * b
