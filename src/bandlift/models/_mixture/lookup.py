"""The fast path for three channels: the posterior, tabulated over hue, saturation and brightness.

The nodes lie on rays from white to the corners of the gamut. Chroma is bilinear in each cell of
that mesh, so blending non-negative nodes that give their own colours yields a non-negative spectrum
that gives the pixel's.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel, read_only
from bandlift.cube import Flag
from bandlift.models._base import Conditions
from bandlift.models._mixture.components import sensor_terms
from bandlift.models._mixture.gamut import (
    CHROMA_AXES,
    SECTORS,
    corner_chromas,
)
from bandlift.models._mixture.interpolation import (
    DARKEST,
    LANES,
    LEVEL_STEP,
    LEVELS,
    RINGS,
    Table,
    aligned_zeros,
    look_up,
)
from bandlift.models._mixture.posterior import Posterior
from bandlift.models._mixture.prior import Prior
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor


@lru_cache(maxsize=8)
def _tabulate(prior: Prior, matrix_bytes: bytes, noise: tuple[Noise, ...], denoise: bool) -> Table:
    """Evaluate the posterior at every node, for a photo whose white is 1."""
    matrix = np.frombuffer(matrix_bytes).reshape(3, -1)
    bands, chromas = matrix.shape[1], corner_chromas(matrix)
    saturations = np.linspace(0, 1, RINGS)[:, None] ** 2
    colours = 1 + saturations * (chromas[:-1] @ CHROMA_AXES)[:, None]
    levels = (DARKEST + LEVEL_STEP * np.arange(LEVELS)) ** 4
    conditions = Conditions(Sensor(matrix, prior.wavelengths, noise), denoise=denoise)
    terms, floor = sensor_terms(prior, conditions), conditions.sensor.mean_noise.floor

    tables = aligned_zeros((2, LEVELS, SECTORS + 1, RINGS, -(-bands // LANES) * LANES))
    novelties = np.empty((LEVELS, SECTORS + 1, RINGS))
    for index, (level, next_level) in enumerate(zip(levels, [*levels[1:], np.inf], strict=True)):
        # A node serves pixels up to the next level, and must keep those under the ceiling too.
        posterior = Posterior(terms, conditions, headroom=level / next_level)
        data, std, _, novelty = posterior.at(level * colours.reshape(-1, 3))
        tables[0, index, :-1, :, :bands] = data.reshape(SECTORS, RINGS, bands) / level
        tables[1, index, :-1, :, :bands] = std.reshape(SECTORS, RINGS, bands) / (level + floor)
        novelties[index, :-1] = novelty.reshape(SECTORS, RINGS)
    tables[:, :, -1], novelties[:, -1] = tables[:, :, 0], novelties[:, 0]
    # A cell is unfamiliar if all eight of its corners are.
    is_novel = np.zeros(novelties.shape, bool)
    is_novel[:-1, :-1, :-1] = sliding_window_view(novelties, (2, 2, 2)).min(axis=(3, 4, 5)) > 1
    flags = (is_novel * Flag.UNFAMILIAR).astype(np.uint8).ravel()
    unmixers = np.linalg.inv(np.stack([chromas[:-1], chromas[1:]], axis=-1)).reshape(SECTORS, 4)
    corners = 1 + chromas @ CHROMA_AXES
    return Table(corners, unmixers.astype(np.float32), tables[0].ravel(), tables[1].ravel(), flags)


@dataclass(frozen=True)
class Lookup:
    """An `Estimator` that interpolates the table."""

    table: Table
    conditions: Conditions
    halo: int = 0

    def estimate(
        self, pixels: Floats, data: Floats, std: Floats | None, flags: Bytes, top: int = 0
    ) -> None:
        """See `Estimator.estimate`."""
        colours, marks, bands = read_only(pixels.reshape(-1)), flags.reshape(-1), data.shape[-1]
        spectra, bars = data.reshape(-1), data.reshape(-1)[:0] if std is None else std.reshape(-1)
        noise = self.conditions.sensor.mean_noise
        white, floor, shot = map(float, (self.conditions.white, noise.floor, noise.shot))

        def fill(start: int, stop: int) -> None:
            span = slice(start * bands, stop * bands)
            outputs = spectra[span], bars[span], marks[start:stop]
            look_up(self.table, colours[3 * start : 3 * stop], white, floor, shot, *outputs)

        in_parallel(fill, len(marks), 2**16)


def tabulated(prior: Prior, conditions: Conditions) -> Lookup:
    """Return the look-up for these conditions. Photos with like noise share one table."""
    noises = (noise.scaled(1 / conditions.white) for noise in conditions.sensor.noise)
    rounded = tuple(noise.rounded() for noise in noises)
    matrix = np.asarray(conditions.sensor.matrix, dtype=np.float64)
    table = _tabulate(prior, matrix.tobytes(), rounded, conditions.denoise)
    return Lookup(table, conditions)
