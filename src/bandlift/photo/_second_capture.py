"""`suggest_lamps`: which lamp or filter would make a second capture worth the most."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from bandlift._aliases import Floats
from bandlift.calibration._capture import Capture, FilterSource, PhotoSource, load_filter
from bandlift.calibration._measurement import nominal_sensor
from bandlift.calibration._sampling import sample_rows
from bandlift.errors import InputError
from bandlift.formats._illuminants import IlluminantSource, load_illuminant
from bandlift.photo._options import Keywords, as_captures, resolve_options, takes_keywords
from bandlift.photo._plan import Plan, open_plan
from bandlift.sensors._colorimetry import observer
from bandlift.sensors._filter import filtered
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._matrix import band_responses
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor

COMMON_LAMPS = ("A", "D65", "10000K", "FL2", "FL11", "LED-B1", "LED-B5", "LED-RGB1", "LED-V1")

_PIXELS, _DRAWS = 400, 4
_LEAST_NOISE = 0.002  # of white: about what is left of a careful pair's noise and misfit


class Candidate(NamedTuple):
    """A lamp or a filter for a second capture.

    Attributes:
        name: The illuminant, and the filter if there is one.
        rmse: The error to expect with that capture, on the cube's own scale.
        gain: The share of the present error that it should remove.
    """

    name: str
    rmse: float
    gain: float


@takes_keywords
def suggest_lamps(
    photo: PhotoSource | Capture | Sequence[Capture],
    lamps: Sequence[IlluminantSource] = (),
    filters: Sequence[FilterSource] = (),
    **options: Unpack[Keywords],
) -> list[Candidate]:
    """Rank lamps and filters by what one more capture with the same camera should gain.

    Spectra that fit the photo's pixels are drawn from the model, photographed under each candidate
    and recovered. So the figures hold as far as the model and the camera's sensitivities do.

    Args:
        photo: The capture or captures that there are, as for `recover`.
        lamps: Illuminants to try. With no lamps and no filters, some common CIE ones.
        filters: Filters to try under the first capture's illuminant, as for `Capture`.
        **options: How the photo was taken, as for `recover`.

    Returns:
        Each candidate, the best first.

    Example:
        >>> import numpy as np
        >>> from bandlift import suggest_lamps
        >>> photo = np.random.default_rng(0).uniform(0.1, 0.8, (20, 20, 3))
        >>> best, worst = suggest_lamps(photo, ("D65", "A"))
        >>> best.name
        'A'
    """
    plan = open_plan(as_captures(photo), resolve_options(**options))
    if not plan.model.can_draw:
        raise InputError(
            f"The method {plan.model.method} cannot draw spectra, so it cannot rank lamps. "
            "Use a mixture model."
        )
    lights = [load_illuminant(lamp) for lamp in (lamps if lamps or filters else COMMON_LAMPS)]
    lights += [filtered(plan.measurement.illuminant, load_filter(each)) for each in filters]
    spectra = _plausible_spectra(plan)

    def error(sensor: Sensor) -> float:
        conditions = replace(plan.conditions, sensor=sensor, denoise=True)
        found, _ = plan.model.recover_colours(sensor.simulate(spectra), conditions)
        return plan.units * float(np.sqrt(np.mean((found - spectra) ** 2)))

    first = plan.conditions.sensor
    least = _LEAST_NOISE * plan.conditions.white
    first = first.with_noise([Noise(max(noise.floor, least), noise.shot) for noise in first.noise])
    present = error(first)
    errors = [
        error(Sensor.stack([first, _under(light, plan, first.mean_noise)])) for light in lights
    ]
    candidates = (
        Candidate(light.name, min(rmse, present), max(1 - rmse / present, 0))
        for light, rmse in zip(lights, errors, strict=True)
    )
    return sorted(candidates, key=lambda candidate: candidate.rmse)


def _plausible_spectra(plan: Plan) -> Floats:
    pixels = sample_rows(plan.measurement.photo).reshape(-1, plan.conditions.sensor.channels)
    pixels = pixels[np.isfinite(pixels).all(axis=1) & (pixels > 0).any(axis=1)]
    if not len(pixels):
        raise InputError(f"{plan.measurement.photo.name} is black or empty. Give a lit photo.")
    rng = np.random.default_rng(0)
    colours = rng.choice(pixels, _PIXELS) / plan.units
    return np.concatenate(plan.model.draw(colours, plan.conditions, _DRAWS, rng))


def _under(light: Illuminant, plan: Plan, noise: Noise) -> Sensor:
    """Return the first capture's camera under a light. A channel that it starves is noisier."""
    setup = plan.measurement.setup
    if isinstance(setup.camera, Sensor):
        raise InputError("A Sensor holds its illuminant. To try others, give the camera itself.")
    sensor = nominal_sensor(replace(setup, illuminant=light, profile=None), plan.model.wavelengths)
    whites = band_responses(setup.camera or observer(), light, np.array([550.0]), setup.ir_cut)[
        :, 0
    ]
    return sensor.with_noise([noise.scaled(whites.max() / white) for white in whites])
