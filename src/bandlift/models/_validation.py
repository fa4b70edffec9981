"""How well a model does on spectra left out of its training, beside two plainer answers."""

import numpy as np

from bandlift._aliases import Floats
from bandlift.models._base import Conditions, Model
from bandlift.models._storage import load_model
from bandlift.sensors._sensor import Sensor

_PEAKS, _WIDTH = np.array([[460.0], [540.0], [605.0]]), 32.0  # in nm, about those of a real camera
_NOISE = 0.001
_MOST_SPECTRA = 2000


def stand_in_sensor(wavelengths: Floats) -> Sensor:
    """Return three broad channels in place of the user's camera, which training does not know.

    They are red, green and blue if the bands cover those, and otherwise share out the range.
    """
    first, last = wavelengths[0], wavelengths[-1]
    is_visible = first <= _PEAKS.min() and last >= _PEAKS.max()
    position = wavelengths if is_visible else 400 + 300 * (wavelengths - first) / (last - first)
    matrix = np.exp(-0.5 * ((position - _PEAKS) / _WIDTH) ** 2) + 1e-30
    return Sensor(matrix / matrix.sum(axis=1, keepdims=True), wavelengths, _NOISE)


def validate_on(held_out: Floats, model: Model) -> dict[str, float]:
    """Return `validation_errors` for a model and spectra that it was not fitted to."""
    spectra = held_out[:: len(held_out) // _MOST_SPECTRA + 1]
    sensor = stand_in_sensor(model.wavelengths)
    estimates, _ = model.recover_colours(sensor.simulate(spectra), Conditions(sensor))
    return validation_errors(spectra, estimates, held_out.mean(axis=0), model)


def validation_errors(
    spectra: Floats, estimates: Floats, means: Floats, model: Model
) -> dict[str, float]:
    """Return the errors on spectra left out, where 1 is the training data's scale.

    Args:
        spectra: Those left out, (count, bands).
        estimates: What was recovered of them through `stand_in_sensor`.
        means: The mean training spectrum: one for all, or one for each.
        model: Gives the grid and the quantity.

    Returns:
        Their `count`, their `rmse`, and the `mean_rmse` of guessing the mean. Where the bundled
        model applies, also its `bundled_rmse`, and `shared_rmse` on the bands that it has.
    """
    errors = {
        "count": len(spectra),
        "rmse": _rms(estimates - spectra),
        "mean_rmse": _rms(means - spectra),
    }
    bundled, grid = load_model(), model.wavelengths
    known = bundled.wavelengths
    is_shared = (grid >= known[0]) & (grid <= known[-1])
    is_visible = grid[0] <= _PEAKS.min() and grid[-1] >= _PEAKS.max() and is_shared.any()
    if model.quantity == bundled.quantity and is_visible:
        sensor = stand_in_sensor(known)
        colours = sensor.simulate(resampled(spectra, grid, known))
        theirs = resampled(bundled.recover_colours(colours, Conditions(sensor))[0], known, grid)
        errors["bundled_rmse"] = _rms((theirs - spectra)[:, is_shared])
        errors["shared_rmse"] = _rms((estimates - spectra)[:, is_shared])
    return errors


def resampled(values: Floats, grid: Floats, wanted: Floats) -> Floats:
    """Interpolate along the last axis, and hold the end values beyond the grid."""
    weights = [np.interp(wanted, grid, band) for band in np.eye(len(grid))]
    return np.asarray(np.einsum("...a,ab->...b", values, weights))


def _rms(values: Floats) -> float:
    return float(f"{np.sqrt(np.mean(np.square(values, dtype=np.float64))):.4g}")
