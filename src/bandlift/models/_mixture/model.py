"""The mixture as a `Model`."""

from dataclasses import dataclass

import numpy as np

from bandlift._aliases import Floats
from bandlift.models._base import Conditions, Estimator, Model, Shading, check_spectra
from bandlift.models._mixture.prior import MOST_EXEMPLARS, Prior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixtureModel(Model, Prior):
    """A mixture of heavy-tailed spectral shapes. `Prior` describes its parameters."""

    method = "mixture"

    # The kernels are imported in the methods, so that opening a model does not load the compiler.

    def estimator(self, conditions: Conditions) -> Estimator:
        """Return a table for three channels, maps for other large photos, or the closed form."""
        from bandlift.models._mixture.cells import FEWEST_PIXELS, fit_cells, shared_cells
        from bandlift.models._mixture.lookup import tabulate
        from bandlift.models._mixture.posterior import ClosedForm, infer_shading

        matrix = conditions.sensor.matrix
        is_rgb = len(matrix) == 3 and len(self.wavelengths) > 3 and np.linalg.cond(matrix) < 1e3
        if is_rgb and not self.own_count:  # the table is too coarse for a model of few materials
            return tabulate(self, conditions)
        if not conditions.shape or conditions.shape[0] * conditions.shape[1] < FEWEST_PIXELS:
            return ClosedForm(self._as_lit(conditions), conditions)
        if is_rgb:
            shading = conditions.shading or infer_shading(self, conditions)
            return shared_cells(self, shading, conditions)
        return fit_cells(self._as_lit(conditions), conditions)

    def infer_shading(self, conditions: Conditions) -> Shading | None:
        """Only a model of tables needs this. One of scenes has learnt their shading."""
        from bandlift.models._mixture.posterior import infer_shading

        return infer_shading(self, conditions) if self.own_count else None

    def recover_colours(self, colours: Floats, conditions: Conditions) -> tuple[Floats, Floats]:
        """Use the closed form, since a look-up table would not repay a few colours."""
        from bandlift.models._mixture.posterior import ClosedForm

        return ClosedForm(self._as_lit(conditions), conditions).at(colours)[:2]

    def draw(
        self, colours: Floats, conditions: Conditions, count: int, rng: np.random.Generator
    ) -> Floats:
        from bandlift.models._mixture.posterior import ClosedForm

        return ClosedForm(self._as_lit(conditions), conditions).draw(colours, count, rng)

    @property
    def holds_spectra(self) -> bool:
        """A model of scenes holds statistics of clusters. One of tables follows single rows."""
        return self.own_count > 0

    def _as_lit(self, conditions: Conditions) -> Prior:
        shading = conditions.shading or self.infer_shading(conditions)
        return self.shaded(shading) if shading and self.own_count else self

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
        if self.exemplars is not None:
            check_spectra("exemplars", self.exemplars, bands, dimensions=3)
            if self.exemplars.size > MOST_EXEMPLARS * bands or len(self.exemplars) > 1:
                raise ValueError("it has too many exemplars")
        factors = [self.tempering, self.error_scale, self.novelty_limit]
        factors += [1e-9 + value for value in (self.roughness, self.peak, self.level_scatter)]
        if not (all(0 < value < np.inf for value in factors) and 0 <= self.own_count <= count):
            raise ValueError("its calibration is not valid")
