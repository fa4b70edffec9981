"""The mixture as a `Model`."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats
from bandlift.models._base import Conditions, Estimator, Model
from bandlift.models._mixture.prior import Prior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixtureModel(Model, Prior):
    """A mixture of heavy-tailed spectral shapes. `Prior` describes its parameters."""

    method = "mixture"

    def estimator(self, conditions: Conditions) -> Estimator:
        """Return a look-up table for three independent channels, and otherwise the closed form."""
        from bandlift.models._mixture.lookup import tabulated
        from bandlift.models._mixture.posterior import Posterior

        matrix = conditions.sensor.matrix
        if len(matrix) == 3 and len(self.wavelengths) > 3 and np.linalg.cond(matrix) < 1e3:
            return tabulated(self, conditions)
        return Posterior.of(self, conditions)

    def recover_colours(self, colours: Floats, conditions: Conditions) -> tuple[Floats, Floats]:
        """Use the closed form, since a look-up table would not repay a few colours."""
        from bandlift.models._mixture.posterior import Posterior

        data, std = np.empty((2, 1, len(colours), len(self.wavelengths)), np.float32)
        flags = np.zeros((1, len(colours)), np.uint8)
        Posterior.of(self, conditions).estimate(colours.astype(np.float32)[None], data, std, flags)
        return data[0], std[0]

    def draw(
        self, colours: Floats, conditions: Conditions, count: int, rng: np.random.Generator
    ) -> Floats:
        from bandlift.models._mixture.draws import draw_spectra

        return np.array([draw_spectra(self, conditions, colour, count, rng) for colour in colours])

    def validate(self) -> None:
        count, bands = len(self.weights), len(self.wavelengths)
        expected = {
            (count,): (self.weights, self.levels, self.level_spreads),
            (count, bands): (self.means, self.slopes, self.floors, self.grains),
            (count, self.factors.shape[1], bands): (self.factors,),
        }
        for shape, arrays in expected.items():
            if not all(array.shape == shape and np.isfinite(array).all() for array in arrays):
                raise ValueError("its arrays do not fit together")
        if min(self.weights.min(), self.level_spreads.min(), self.smoothness) <= 0:
            raise ValueError("its weights and spreads must be positive")
