"""Random errors of a cube's spectra: as large as `std` says, and correlated as real ones are.

`std` gives each band's error alone. An index also needs how bands err together, which depends on
the cause. So an error is drawn as a sum of independent parts:

1. What the photo cannot decide, from the model's posterior.
2. The guesses of known shape: a white that tilts the spectrum, and a camera's saturation.
3. Whatever `std` has beyond those, as a smooth Gaussian process over wavelength.

Where known spectra have made `std` smaller than the first two, they are scaled down to fit.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats, PathLike
from bandlift._levels import CubeSource
from bandlift._wavelengths import fill_gaps, interpolation_matrix
from bandlift.calibration._assumptions import Guess
from bandlift.models._base import Conditions, Model, Shading, smooth_kernel
from bandlift.models._storage import load_model
from bandlift.sensors._illuminant_record import own_illuminant
from bandlift.sensors._matrix import illuminant_in_bands
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor

DRAWS = 1000

# Correlation lengths, in nm, of the errors whose shape is unknown.
_BESIDE_POSTERIOR = 60.0  # for what `std` holds beyond the posterior; set by judgement
_OF_TONE = 300.0  # for a guessed tone curve, which moves all bands one way; set by judgement
# For a cube with no posterior. At 30 and 60 nm, intervals covered too few of the library spectra
# that `benchmarks/indices.py` leaves out.
_ALONE = 20.0

_LEAST_SEEN = 0.95  # of each channel's response, that the cube's bands must span


class ErrorModel:
    """Draws the errors of spectra from one cube.

    Attributes:
        posterior: The model that made the cube, if it is at hand and can draw for these bands.
        doubt: Why there is none, as a caveat.
    """

    def __init__(self, cube: CubeSource, model: PathLike | Model | None = None) -> None:
        self._grid, self._metadata = cube.wavelengths, cube.metadata
        self._guesses = cube.metadata.get("std_allows_for", ())
        self.posterior, self.doubt = _find_posterior(cube, model)

    @property
    def needs_std(self) -> bool:
        """Whether the error has more to it than the posterior, which only `std` can tell."""
        return self.posterior is None or bool(self._guesses) or "known_spectra" in self._metadata

    def draw(self, spectra: Floats, std: Floats | None, bands: Array) -> Floats:
        """Return errors (spectra, `DRAWS`, bands) at some bands of spectra (spectra, all bands).

        The random numbers are always the same, so a result can be repeated.
        """
        rng, spectra = np.random.default_rng(0), fill_gaps(spectra)
        shapes = self._guessed_shapes(spectra)[..., bands]
        errors = rng.standard_normal((DRAWS, shapes.shape[1])) @ shapes
        if self.posterior is not None:
            errors += self.posterior.errors(spectra, bands, rng)
        if std is None:
            return errors
        wanted, explained = std[:, None, bands] ** 2, errors.var(axis=1, keepdims=True)
        errors *= np.sqrt(np.minimum(wanted / np.maximum(explained, 1e-60), 1))
        smooth = rng.standard_normal((DRAWS, len(bands))) @ _root(self._correlation(bands))
        return np.asarray(errors + smooth * np.sqrt(np.maximum(wanted - explained, 0)))

    def _guessed_shapes(self, spectra: Floats) -> Floats:
        """Return one standard deviation of each guess, (spectra, guesses, bands)."""
        shapes = np.zeros((len(spectra), 3, len(self._grid)))
        if self._guesses:
            from bandlift.photo._allowances import SATURATION, white_tilts

            if Guess.WHITE in self._guesses:
                shapes[:, :2] = spectra[:, None] * white_tilts(self._grid)
            if Guess.TONE in self._guesses:
                shapes[:, 2] = SATURATION * (spectra - spectra.mean(axis=1, keepdims=True))
        return shapes

    def _correlation(self, bands: Array) -> Floats:
        """Return how the rest of the error is correlated between some bands."""
        if self.posterior is None or Guess.GREYSCALE in self._guesses:
            return smooth_kernel(self._grid[bands], _ALONE)
        length = _OF_TONE if Guess.TONE in self._guesses else _BESIDE_POSTERIOR
        return smooth_kernel(self._grid[bands], length)


class Posterior:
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
) -> tuple[Posterior | None, str | None]:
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
    return Posterior(model, cube.wavelengths, metadata), None


def _spanned(wavelengths: Floats, grid: Floats) -> Array:
    return np.asarray((wavelengths > grid[0] - 1) & (wavelengths < grid[-1] + 1))


def _root(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(values.clip(0)) @ vectors.T)
