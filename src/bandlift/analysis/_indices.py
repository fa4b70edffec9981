"""Band indices of regions and of every pixel, with 90% intervals that know how bands err together.

`std` gives each band's error alone, and how bands err together depends on the cause. So an error
is drawn as a sum of independent parts:

1. What the photo cannot decide, from the model's posterior.
2. The guesses of known shape: a white that tilts the spectrum, and a camera's saturation.
3. Whatever `std` has beyond those, as a smooth Gaussian process over wavelength.

Where known spectra have made `std` smaller than the first two, they are scaled down to fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, PathLike
from bandlift._caveats import caveat
from bandlift._levels import CubeSource, sample_spans
from bandlift._strips import row_spans
from bandlift._wavelengths import fill_gaps, interpolation_matrix
from bandlift.analysis._expression import Expression
from bandlift.analysis._regions import Region, Spectrum, region_spectrum
from bandlift.calibration._assumptions import SATURATION, Guess, white_tilts
from bandlift.cube import Flag, takes_xarray
from bandlift.models._base import Conditions, Model, Shading, load_model, smooth_kernel
from bandlift.sensors._matrix import illuminant_in_bands, own_illuminant
from bandlift.sensors._sensor import Noise, Sensor

DRAWS = 1000

# Correlation lengths, in nm, of the errors whose shape is unknown.
_BESIDE_POSTERIOR = 60.0  # for what `std` holds beyond the posterior; set by judgement
_OF_TONE = 300.0  # for a guessed tone curve, which moves all bands one way; set by judgement
# For a cube with no posterior. Longer ones make intervals too narrow in `benchmarks/indices.py`.
_ALONE = 20.0

_LEAST_SEEN = 0.95  # of each channel's response, that the cube's bands must span

TAIL = DRAWS // 20
"""How many draws lie beyond each end of a 90% interval."""

LITTLE_TOLD = 0.75
"""An interval says little if it holds this share of the model's spectra of every colour. One that
ignored the photo would hold 90%. It is set by judgement."""

_KNEE = 0.25  # of a value, in `Index.erring`. The intervals' coverage hardly depends on it.
_DRAWN_VALUES = 2**21  # at a time, to bound the memory
_UNCOVERED = Flag.CLIPPED | Flag.OUT_OF_GAMUT | Flag.UNFAMILIAR

# For `index_map`
_TYPICAL, _SAMPLED_COLUMNS = 192, 256  # pixels that get draws of their own, and where to find them
_DESCRIBING_BANDS = 6  # by which a pixel finds the most similar of those
_BLOCK = 2**12  # pixels whose distances to every typical one stay in the processor's cache


class _CubePosterior:
    """The model that made a cube, under its photo's conditions, on the cube's bands and units."""

    def __init__(self, model: Model, grid: Floats, metadata: dict[str, Any]) -> None:
        noise = Noise(**metadata.get("noise", {}))
        sensor = Sensor(metadata["matrix"], model.wavelengths, noise)
        shading = Shading(**record) if (record := metadata.get("shading")) else None
        self._model = model
        self._conditions = Conditions(
            sensor, metadata["white"], denoise=sensor.channels > 3, shading=shading
        )
        light = np.ones(len(model.wavelengths))
        if metadata["quantity"] != model.quantity:
            light = illuminant_in_bands(own_illuminant(metadata), model.wavelengths).clip(1e-12)
        self._to_colours = (sensor.matrix / light @ interpolation_matrix(grid, model.wavelengths)).T
        self.covers = _spanned(grid, model.wavelengths)  # which of the cube's bands it knows
        self._to_grid = light[:, None] * interpolation_matrix(model.wavelengths, grid).T
        self._to_grid *= self.covers

    def errors(self, spectra: Floats, bands: Array, rng: np.random.Generator) -> Floats:
        """Return how other spectra of the same colours differ, (spectra, `DRAWS`, bands)."""
        draws = self._model.draw(spectra @ self._to_colours, self._conditions, DRAWS, rng)
        draws = draws @ self._to_grid[:, bands]
        return np.asarray(draws - draws.mean(axis=1, keepdims=True))

    def prior(self, bands: Array) -> Floats:
        """Return spectra that the model finds likely before it sees a photo, (count, bands)."""
        spectra = _of_any_colour(self._model)
        return np.asarray(self._conditions.white * spectra @ self._to_grid[:, bands])


@lru_cache(maxsize=2)
def _of_any_colour(model: Model) -> Floats:
    """Draw what a colour-blind sensor would allow, at levels from dark to light."""
    grid, rng = model.wavelengths, np.random.default_rng(0)
    colour_blind = Conditions(Sensor(np.full(len(grid), 1 / len(grid)), grid))
    levels = np.geomspace(0.04, 0.8, 10)[:, None, None]
    return np.array(
        [row for level in levels for row in model.draw(level, colour_blind, 200, rng)[0]]
    )


def _find_posterior(
    cube: CubeSource, given: PathLike | Model | None
) -> tuple[_CubePosterior | None, str | None]:
    """Return the model that made a cube, if it can draw for these bands, or else a caveat."""
    metadata, made_by = cube.metadata, cube.metadata.get("model_checksum")
    rough = "so an index's interval is rough: it assumes that only nearby bands err together."
    if made_by is None or "frame" in metadata:
        return None, f"This cube does not say how its bands' errors are related, {rough}"
    model = next((m for m in map(load_model, (given, None)) if m.checksum == made_by), None)
    if model is None:
        return None, f"This cube's model is not at hand, {rough} Give its file (--model)."
    if not model.can_draw:
        return None, f"The method {model.method} has no posterior, {rough}"
    response = np.abs(metadata.get("matrix", []))
    spanned = _spanned(model.wavelengths, cube.wavelengths)
    if response.shape[1:] != spanned.shape or np.any(
        response @ spanned < _LEAST_SEEN * response.sum(axis=1)
    ):
        return None, f"This cube lacks some of its model's bands, {rough}"
    return _CubePosterior(model, cube.wavelengths, metadata), None


def _spanned(wavelengths: Floats, grid: Floats) -> Array:
    return np.asarray((wavelengths > grid[0] - 1) & (wavelengths < grid[-1] + 1))


@dataclass(frozen=True)
class IndexValue:
    """An index of one region's mean spectrum.

    Attributes:
        value: The estimate. NaN where the region has no data, or the index is undefined.
        low: The lower end of its 90% interval. NaN if the cube has no error bars.
        high: The upper end. Both are infinite if the index may well be undefined, as a root may.
        caveats: Doubts about this index. The cube's own are in its metadata.
    """

    value: float
    low: float
    high: float
    caveats: tuple[str, ...] = ()


@takes_xarray
def region_index(
    cube: CubeSource,
    expression: str,
    region: Region | Spectrum,
    *,
    model: PathLike | Model | None = None,
) -> IndexValue:
    """Return an index of a region's mean spectrum, with a 90% interval.

    The interval spans the index over spectra drawn from the posterior, together with each guess
    about the photo that `std` allows for. A `Caveat` says if there is no posterior to draw from,
    or if the photo tells little more about the index than the model alone.

    Args:
        cube: A `Cube`, or a reader from `open_cube`.
        expression: Arithmetic on bands in nm, such as ``"(R680-R500)/(R680+R500)"``. It may use
            ``+ - * / ^``, ``R[600:700]`` for the mean of those bands, and ``sqrt``, ``ln``,
            ``log10``, ``exp``, ``abs``, ``min`` and ``max``. Or a usual name, such as ``"PRI"``.
        region: As for `region_spectrum`, or its result.
        model: The model that made the cube, if it was not the bundled one.

    Returns:
        The value, its interval and its caveats.

    Example:
        >>> from bandlift import recover
        >>> cube = recover(np.full((8, 8, 3), (0.5, 0.2, 0.1)), std=True)
        >>> redness = region_index(cube, "R650/R550", (0, 0, 4, 4))
        >>> 1 < redness.low < redness.value < redness.high < 4
        True
    """
    index = Index(cube, Expression(expression), model)
    spectrum = region if isinstance(region, Spectrum) else region_spectrum(cube, region)
    return index.of_regions([spectrum])[0]


class Index:
    """An expression on one cube's bands.

    Attributes:
        bands: Which of the cube's it uses.
    """

    def __init__(
        self, cube: CubeSource, expression: Expression, model: PathLike | Model | None = None
    ) -> None:
        self._cube, self._expression = cube, expression
        self.bands, self._weights = expression.weights(cube.wavelengths)
        self._guesses = cube.metadata.get("std_allows_for", ())
        self._posterior, self._why_none = _find_posterior(cube, model)

    def __call__(self, values: Floats) -> Floats:
        """Return the index for values at `bands`, (..., bands)."""
        return self._expression(values @ self._weights.astype(np.result_type(values, np.float32)))

    def erring(self, values: Floats, errors: Floats) -> Floats:
        """Return the index for values with errors, which cannot make light negative.

        Below a knee, a value nears zero along a hyperbola. A hard floor would make ratios infinite.
        """
        moved, knee = values + errors, _KNEE * values
        with np.errstate(all="ignore"):
            return self(np.where((moved < knee) & (knee > 0), knee**2 / (2 * knee - moved), moved))

    def of_regions(self, spectra: Sequence[Spectrum]) -> list[IndexValue]:
        """Return the index of each, and issue their caveats."""
        means = np.array([spectrum.mean for spectrum in spectra])
        std = None if spectra[0].std is None else np.array([s.std for s in spectra])
        values, ends = self(means[:, self.bands]), np.full((len(means), 2), np.nan)
        step = max(1, _DRAWN_VALUES // (DRAWS * means.shape[1]))
        for start in range(0, len(means), step) if self.has_intervals(std) else ():
            part = slice(start, start + step)
            errors = self.errors(means[part], None if std is None else std[part])
            ends[part] = _interval(self.erring(means[part, None, self.bands], errors))
            ends[part][np.isnan(errors).any(axis=(1, 2))] = np.nan
        ends[np.isnan(values)] = np.nan
        low, high = np.minimum(ends[:, 0], values), np.maximum(ends[:, 1], values)
        shared, is_vague = self.doubts(means, std), self.tells_little(low, high)
        results = []
        for n, spectrum in enumerate(spectra):
            caveats = (*shared, *self.doubts_of(spectrum.flags, is_vague[n]))
            results.append(IndexValue(float(values[n]), float(low[n]), float(high[n]), caveats))
        for text in dict.fromkeys(text for result in results for text in result.caveats):
            caveat(text)
        return results

    def has_intervals(self, std: Floats | None) -> bool:
        """Whether anything is known of the errors, given the cube's `std` or its lack."""
        is_posterior_alone = not self._guesses and "known_spectra" not in self._cube.metadata
        return std is not None or (self._posterior is not None and is_posterior_alone)

    def errors(self, spectra: Floats, std: Floats | None) -> Floats:
        """Return errors (spectra, `DRAWS`, `bands`) of spectra (spectra, all bands).

        The random numbers are always the same, so a result can be repeated.
        """
        rng, spectra, bands = np.random.default_rng(0), fill_gaps(spectra), self.bands
        shapes = self._guessed_shapes(spectra)[..., bands]
        errors = rng.standard_normal((DRAWS, shapes.shape[1])) @ shapes
        if self._posterior is not None:
            errors += self._posterior.errors(spectra, bands, rng)
        if std is None:
            return errors
        wanted, explained = std[:, None, bands] ** 2, errors.var(axis=1, keepdims=True)
        errors *= np.sqrt(np.minimum(wanted / np.maximum(explained, 1e-60), 1))
        length = _OF_TONE if Guess.TONE in self._guesses else _BESIDE_POSTERIOR
        if self._posterior is None or Guess.GREYSCALE in self._guesses:
            length = _ALONE
        values, vectors = np.linalg.eigh(smooth_kernel(self._cube.wavelengths[bands], length))
        root = vectors * np.sqrt(values.clip(0)) @ vectors.T
        smooth = rng.standard_normal((DRAWS, len(bands))) @ root
        return np.asarray(errors + smooth * np.sqrt(np.maximum(wanted - explained, 0)))

    def _guessed_shapes(self, spectra: Floats) -> Floats:
        """Return one standard deviation of each guess, (spectra, guesses, bands)."""
        shapes = np.zeros((len(spectra), 3, spectra.shape[1]))
        if Guess.WHITE in self._guesses:
            shapes[:, :2] = spectra[:, None] * white_tilts(self._cube.wavelengths)
        if Guess.TONE in self._guesses:
            shapes[:, 2] = SATURATION * (spectra - spectra.mean(axis=1, keepdims=True))
        return shapes

    def tells_little(self, low: Floats, high: Floats) -> Floats:
        """Return whether each interval would fit most spectra of the model, of whatever colour."""
        if self._posterior is None or not self._posterior.covers[self.bands].all():
            return np.zeros(len(low), bool)
        prior = np.sort(self(self._posterior.prior(self.bands)))
        held = np.searchsorted(prior, high, "right") - np.searchsorted(prior, low)
        return np.asarray((held >= LITTLE_TOLD * len(prior)) & ~np.isnan(low))

    def doubts(self, spectra: Floats, std: Floats | None) -> list[str]:
        """Return the caveats that hold throughout the cube, given some of its spectra."""
        metadata, text, found = self._cube.metadata, self._expression.text, []
        grid, posterior = self._cube.wavelengths[self.bands], self._posterior
        if not self.has_intervals(std):
            mend = " Make it again with them (std=True)." if "method" in metadata else ""
            found.append(f"This cube has no error bars, so an index has no interval.{mend}")
        elif self._why_none:
            found.append(self._why_none)
        elif posterior is not None and not posterior.covers[self.bands].all():
            found.append(
                f"{text} uses bands beyond the model's, so its interval is rough: it assumes that "
                "only nearby bands err together there."
            )
        values = spectra[:, self.bands]
        if metadata.get("scale") == "relative" and not np.allclose(
            self(2 * values), self(values), equal_nan=True
        ):
            found.append(
                f"{text} depends on the exposure, which its interval does not allow for, as the "
                "cube's scale is relative. Use a ratio, or a white reference (--white)."
            )
        if (bad := grid[np.isin(grid, metadata.get("bad_bands", []))]).size:
            found.append(f"{text} uses {bad[0]:g} nm, which the cube marks as a bad band.")
        return found

    def doubts_of(self, flags: Flag, tells_little: bool) -> list[str]:
        """Return the caveats of a place with these flags."""
        found = []
        if tells_little:
            found.append(
                f"In places the photo tells little more about {self._expression.text} than the "
                "model alone, so compare no values there. Measure some spots (--spots), or add "
                "a capture."
            )
        if flags & _UNCOVERED:
            found.append(
                "An index may lie outside its interval where pixels are flagged as clipped, out of "
                "gamut or unfamiliar. Leave those pixels out."
            )
        return found


def _interval(draws: Floats) -> Floats:
    """Return (regions, 2) from (regions, draws). An undefined draw could lie at either end."""
    low = np.sort(np.where(np.isnan(draws), -np.inf, draws))[:, TAIL]
    high = np.sort(np.where(np.isnan(draws), np.inf, draws))[:, -1 - TAIL]
    return np.column_stack([low, high])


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
    """The errors at the two ends of the interval, for typical pixels of a sample.

    Drawing for each pixel would take minutes. So each typical pixel keeps just the two errors that
    take the index to the ends of its interval, in units of `std`. These are the design points of
    reliability analysis. Any other pixel borrows them from the most similar one.
    """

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
