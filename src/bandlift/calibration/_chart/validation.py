"""How well a calibration does on patches that it never saw."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._wavelengths import interpolation_matrix
from bandlift.calibration._chart.fit import Readings
from bandlift.calibration._chart.reach import share_elsewhere
from bandlift.calibration._chart.sensor_choice import Fitter
from bandlift.calibration._charts import FEWEST_PATCHES
from bandlift.calibration._known.learning import left_out
from bandlift.calibration._known.spectra import KnownSpectra, Pixels
from bandlift.calibration._known.stages import Corrected
from bandlift.calibration._profile import PatchError, Profile
from bandlift.models._base import Conditions, Model
from bandlift.sensors._colorimetry import colour_difference, spectra_to_lab
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor

_FOLDS = 8
_PEDESTAL = 0.1  # a misfit's variance grows with the reading plus this
_NOISE_SHARE = 0.5  # the rest is mostly gloss, which moves all channels alike and does little harm


def left_out_misfits(fitter: Fitter, readings: Readings, used: Mask, wavelengths: Floats) -> Floats:
    """Return how far each used patch reads from its reference, by a fit to the other patches.

    An eighth is left out at a time, and everything is fitted again, the illuminant included. The
    result is (used patches, channels).
    """
    patches, spectra = np.flatnonzero(used), readings.chart.spectra(wavelengths)
    misfits = np.zeros(readings.values.shape)
    for hidden in np.array_split(np.random.default_rng(0).permutation(patches), _FOLDS):
        fit = fitter(used & ~np.isin(np.arange(len(used)), hidden))
        expected = Sensor.of(fit.camera, fit.illuminant, wavelengths).simulate(spectra[hidden])
        misfits[hidden] = fit.response.corrected(fit.evened(readings)[hidden]) - expected
    return misfits[used]


def scored(profiles: Sequence[Profile], model: Model, share: float | None = None) -> Profile:
    """Return the first profile, with the errors of all these captures together.

    Each patch is recovered as a subject would be: off the chart, and unseen by any of the fits.
    The calibration's own part in the error is the distance from what a perfect reading would have
    given. The rest is already in `std`. `share` overrides `share_elsewhere`.
    """
    sensor = Sensor.stack([noisy_sensor(profile, model.wavelengths) for profile in profiles])
    conditions = Conditions(sensor, denoise=sensor.channels > 3)
    misfits = stacked_known(profiles, of_misfits=True)
    assert misfits is not None
    perfect = _held_flat(misfits, model.wavelengths) @ sensor.matrix.T
    known = replace(misfits, readings=perfect + misfits.readings)
    estimator = model.estimator(conditions)
    ideal, _ = Corrected(estimator, len(model.wavelengths)).at(Pixels(perfect, None))
    plain, corrected = left_out(known, estimator, conditions)
    share = share_elsewhere(sensor.channels) if share is None else share
    found = plain + share * (corrected - plain)
    shares = np.sum((plain - ideal) ** 2, axis=1) / (np.sum(ideal**2, axis=1) + 1e-12)
    return replace(
        profiles[0],
        errors=patch_errors(found, known, model.wavelengths, profiles[0].illuminant),
        camera_error=float(np.sqrt(np.mean(shares))),
    )


def stacked_known(profiles: Sequence[Profile], *, of_misfits: bool = False) -> KnownSpectra | None:
    """Return the patches that all the profiles used, with their channels side by side.

    It is None if they share too few. With `of_misfits`, those take the place of the readings.
    """
    tables = []
    for profile in profiles:
        known = profile.known
        if known is None or profile.misfits is None:
            return None
        keys = zip(known.names, map(np.ndarray.tobytes, known.spectra), strict=True)
        tables.append(
            dict(zip(keys, profile.misfits if of_misfits else known.readings, strict=True))
        )
    is_shared = [all(key in table for table in tables) for key in tables[0]]
    if profiles[0].known is None or sum(is_shared) < FEWEST_PATCHES:
        return None
    shared = compress(tables[0], is_shared)
    readings = np.array([np.hstack([table[key] for table in tables]) for key in shared])
    return replace(profiles[0].known.only(np.array(is_shared)), readings=readings)


def noisy_sensor(profile: Profile, wavelengths: Floats) -> Sensor:
    """Return a profile's sensor, with each channel's noise taken from the patches' misfits."""
    sensor = Sensor.of(profile.camera, profile.illuminant, wavelengths)
    if profile.known is None or profile.misfits is None:
        return sensor
    levels = profile.known.readings.clip(0) + _PEDESTAL
    shots = _NOISE_SHARE**2 * np.mean(profile.misfits**2 / levels, axis=0)
    return sensor.with_noise(
        [Noise(float(np.sqrt(shot * _PEDESTAL)), float(shot)) for shot in shots]
    )


def _held_flat(known: KnownSpectra, wavelengths: Floats) -> Floats:
    return known.spectra @ interpolation_matrix(known.wavelengths, wavelengths).T


def patch_errors(
    spectra: Floats, known: KnownSpectra, wavelengths: Floats, illuminant: Illuminant
) -> tuple[PatchError, ...]:
    """Compare recovered spectra with the measured ones, over the bands that both have."""
    references = _held_flat(known, wavelengths)
    differences = colour_difference(
        *(spectra_to_lab(each, wavelengths, illuminant) for each in (spectra, references))
    )
    shared = (wavelengths >= known.wavelengths[0]) & (wavelengths <= known.wavelengths[-1])
    spectra, references = spectra[:, shared], references[:, shared]
    sizes = np.linalg.norm(spectra, axis=1) * np.linalg.norm(references, axis=1)
    cosines = np.sum(spectra * references, axis=1) / (sizes + 1e-20)
    angles = np.degrees(np.arccos(cosines.clip(-1, 1)))
    errors = np.sqrt(np.mean((spectra - references) ** 2, axis=1))
    table = np.column_stack([angles, errors, differences]).tolist()
    return tuple(PatchError(name, *row) for name, row in zip(known.names, table, strict=True))
