"""How much the mixture should allow for materials that training did not show.

Varied fits and a high floor help where each scene brings new materials. Where every scene shows the
same few, such as inks on one paper, they only blur the answer. Scenes left out tell which is so.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.models._base import Conditions
from bandlift.models._mixture.model import MixtureModel
from bandlift.sensors._sensor import Sensor

_LEVELS = (1.0, 0.2, 0.03)
_CLEAR_GAIN = 0.85  # a bolder level must cut the error to this share, as few scenes judge noisily


def with_caution(model: MixtureModel, imagined: Mask, caution: float) -> MixtureModel:
    """Scale the floors, and the weights of the components that were not fitted to real spectra."""
    weights = np.where(imagined, np.float32(caution**2), np.float32(1)) * model.weights
    floors = np.where(imagined[:, None], np.float32(1), np.float32(caution)) * model.floors
    return replace(model, weights=weights / weights.sum(), floors=floors)


def choose_caution(folds: Iterable[tuple[MixtureModel, Mask, Floats]]) -> float:
    """Return the best level, given small models, their imagined components and unseen spectra."""
    errors = [
        [_error(with_caution(model, imagined, level), unseen) for level in _LEVELS]
        for model, imagined, unseen in folds
    ]
    return _LEVELS[np.argmin(np.mean(errors, axis=0) / _CLEAR_GAIN ** np.arange(len(_LEVELS)))]


def _error(model: MixtureModel, spectra: Floats) -> float:
    """Return the RMSE through three broad channels, which stand in for the user's camera."""
    position = np.linspace(0, 1, len(model.wavelengths))
    matrix = np.exp(-0.5 * ((position - np.array([[0.2], [0.47], [0.7]])) / 0.11) ** 2)
    matrix /= matrix.sum(axis=1, keepdims=True)
    conditions = Conditions(Sensor(matrix, model.wavelengths))
    estimate = model.recover_colours(spectra @ matrix.T, conditions)[0]
    return float(np.sqrt(np.mean((estimate - spectra) ** 2)))
