"""Band indices of regions, with 90% intervals that know how bands err together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift._levels import CubeSource
from bandlift.analysis._errors import DRAWS, ErrorModel
from bandlift.analysis._expression import Expression
from bandlift.analysis._regions import Region, Spectrum, region_spectrum
from bandlift.cube import Flag, takes_xarray
from bandlift.models._base import Model

TAIL = DRAWS // 20
"""How many draws lie beyond each end of a 90% interval."""

LITTLE_TOLD = 0.75
"""An interval says little if it holds this share of the model's spectra of every colour. One that
ignored the photo would hold 90%. It is set by judgement."""

_KNEE = 0.25  # of a value; knees from 0 to 0.3 gave the same coverage on real spectra
_DRAWN_VALUES = 2**21
_UNCOVERED = Flag.CLIPPED | Flag.OUT_OF_GAMUT | Flag.UNFAMILIAR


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
            ``log10``, ``exp``, ``abs``, ``min`` and ``max``.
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
        self._errors = ErrorModel(cube, model)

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
        return std is not None or not self._errors.needs_std

    def errors(self, spectra: Floats, std: Floats | None) -> Floats:
        """Return random errors at `bands`, as `ErrorModel.draw` does."""
        return self._errors.draw(spectra, std, self.bands)

    def tells_little(self, low: Floats, high: Floats) -> Floats:
        """Return whether each interval would fit most spectra of the model, of whatever colour."""
        posterior = self._errors.posterior
        if posterior is None or not posterior.covers[self.bands].all():
            return np.zeros(len(low), bool)
        prior = np.sort(self(posterior.prior(self.bands)))
        held = np.searchsorted(prior, high, "right") - np.searchsorted(prior, low)
        return np.asarray((held >= LITTLE_TOLD * len(prior)) & ~np.isnan(low))

    def doubts(self, spectra: Floats, std: Floats | None) -> list[str]:
        """Return the caveats that hold throughout the cube, given some of its spectra."""
        metadata, text, found = self._cube.metadata, self._expression.text, []
        grid, posterior = self._cube.wavelengths[self.bands], self._errors.posterior
        if not self.has_intervals(std):
            mend = " Make it again with them (std=True)." if "method" in metadata else ""
            found.append(f"This cube has no error bars, so an index has no interval.{mend}")
        elif self._errors.doubt:
            found.append(self._errors.doubt)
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
