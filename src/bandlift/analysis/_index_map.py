"""An index and its interval at every pixel.

Drawing for each pixel would take minutes. So draws are made for a few typical pixels, and each
keeps just the two errors that take the index to the ends of its interval, in units of `std`. These
are the design points of reliability analysis. A pixel borrows them from the most similar one.
"""

import numpy as np

from bandlift._aliases import Array, Floats, PathLike
from bandlift._caveats import caveat
from bandlift._levels import CubeSource, sample_spans
from bandlift._strips import row_spans
from bandlift.analysis._expression import Expression
from bandlift.analysis._indices import TAIL, Index
from bandlift.cube import Flag, takes_xarray
from bandlift.models._base import Model

_TYPICAL, _SAMPLED_COLUMNS = 192, 256
_DESCRIBING_BANDS = 6
_BLOCK = 2**12  # pixels whose distances to every typical one stay in the processor's cache


@takes_xarray
def index_map(
    cube: CubeSource, expression: str, *, model: PathLike | Model | None = None
) -> Floats:
    """Return an index and its 90% interval at every pixel. The cube is read in strips.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        expression: As for `region_index`.
        model: The model that made the cube, if it was not the bundled one.

    Returns:
        Float32 (rows, columns, 3): the value, and the low and high ends of its interval. The ends
        are close to those of `region_index` for the pixel, and NaN if the cube has no `std`.

    Example:
        >>> from bandlift import recover
        >>> cube = recover(np.full((4, 6, 3), (0.5, 0.2, 0.1)), std=True)
        >>> value, low, high = index_map(cube, "R650/R550")[0, 0]
        >>> bool(low < value < high)
        True
    """
    index = Index(cube, Expression(expression), model)
    rows, columns, bands = cube.shape
    spectra, std = _sample(cube, index.bands)
    ends = _Ends(index, spectra, std) if std is not None and len(spectra) else None
    maps, flags = np.full((rows, columns, 3), np.nan, np.float32), 0
    for span in row_spans(rows, columns * bands):
        strip, found = cube.window(span), maps[span].reshape(-1, 3)
        data = strip.data.reshape(-1, bands)
        found[:, 0] = index(data[:, index.bands])
        if ends is not None and strip.std is not None:
            found[:, 1], found[:, 2] = ends.at(data, strip.std.reshape(-1, bands), found[:, 0])
        if strip.flags is not None:
            flags |= int(np.bitwise_or.reduce(strip.flags, axis=None))
    _, low, high = maps[:: 1 + rows // 64, :: 1 + columns // 64].reshape(-1, 3).T
    is_vague = bool(index.tells_little(low, high).mean() > 0.25)
    for text in (*index.doubts(spectra, std), *index.doubts_of(Flag(flags), is_vague)):
        caveat(text)
    if std is None and index.has_intervals(std):
        caveat("A map's intervals need error bars. Recover the photo with them (std=True).")
    return maps


def _sample(cube: CubeSource, bands: Array) -> tuple[Floats, Floats | None]:
    """Return spectra from all over the cube that have data at some bands, and their `std`."""
    columns = slice(None, None, 1 + cube.shape[1] // _SAMPLED_COLUMNS)
    rows = [cube.window(span, columns) for span in sample_spans(cube)]
    spectra = np.concatenate([row.data[0] for row in rows]).astype(np.float32)
    if rows[0].std is None:
        return spectra, None
    std = np.concatenate([row.std[0] for row in rows if row.std is not None])
    usable = np.isfinite(spectra[:, bands] + std[:, bands]).all(axis=1)
    return spectra[usable], std[usable]


class _Ends:
    """The errors at the two ends of the interval, for typical pixels of a sample."""

    def __init__(self, index: Index, spectra: Floats, std: Floats) -> None:
        self._index = index
        self._described = np.linspace(0, spectra.shape[1] - 1, _DESCRIBING_BANDS).astype(int)
        features = self._features(spectra, std)
        chosen = _spread_out(features)
        self._typical, spectra, std = features[chosen], spectra[chosen], std[chosen]
        self._scores = np.empty((2, len(chosen), len(index.bands)), np.float32)
        for part in np.array_split(np.arange(len(chosen)), 1 + len(chosen) // 32):
            errors = index.errors(spectra[part], std[part])
            order = np.argsort(index.erring(spectra[part][:, None, index.bands], errors), axis=1)
            scores = errors / std[part][:, None, index.bands].clip(1e-30)
            for end, ranks in enumerate((order, order[:, ::-1])):
                # Averaging the draws about the quantile removes what does not move the index.
                about = ranks[:, TAIL // 2 : 3 * TAIL // 2 + 1, None]
                self._scores[end, part] = np.take_along_axis(scores, about, axis=1).mean(axis=1)

    def at(self, spectra: Floats, std: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Return the low and high ends for pixels (count, bands) with these values of the index."""
        features, halves = self._features(spectra, std), np.sum(self._typical**2, axis=1) / 2
        blocks = np.array_split(features, 1 + len(features) // _BLOCK)
        nearest = np.concatenate([(b @ self._typical.T - halves).argmax(axis=1) for b in blocks])
        bands = self._index.bands
        ends = self._index.erring(spectra[:, bands], std[:, bands] * self._scores[:, nearest])
        return np.minimum(ends.min(axis=0), values), np.maximum(ends.max(axis=0), values)

    def _features(self, spectra: Floats, std: Floats) -> Floats:
        """Return the shape of each spectrum, and the size of its error beside it."""
        bands = self._described
        sizes = np.abs(np.column_stack([spectra[:, bands], std[:, bands].mean(axis=1)]))
        sizes = np.nan_to_num(sizes.astype(np.float32), posinf=0)
        return np.asarray(np.sqrt(sizes / sizes.sum(axis=1, keepdims=True).clip(1e-30)))


def _spread_out(features: Floats) -> list[int]:
    """Choose rows that stand for all, as k-means++ does (Arthur and Vassilvitskii, 2007)."""
    rng, chosen, distances = np.random.default_rng(0), [0], np.full(len(features), np.inf)
    while len(chosen) < _TYPICAL:
        distances = np.minimum(distances, np.sum((features - features[chosen[-1]]) ** 2, axis=1))
        if not distances.any():
            break
        chosen.append(int(rng.choice(len(features), p=distances / distances.sum())))
    return chosen
