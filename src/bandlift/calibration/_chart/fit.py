"""Fitting a sensor, an illuminant and a response to the readings of a chart's patches.

For patch i and channel c, with the sensor's reading s linear in Gaussian amounts:

    tone(y_ic) / tone(card_ic) = exp(gain_c + shading_i) * (s_ic + flare_c)

The shading is a quadratic over the chart. The misfit is in logs and heavy-tailed by patch, so a
smudge or a finger's shadow counts for little. Each illuminant is fitted by Gauss-Newton, the best
few also with less shading or none, and the best evidence (by Laplace's approximation) wins.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.calibration._chart.candidates import Candidates
from bandlift.calibration._charts import Chart
from bandlift.calibration._profile import TONE_KNOTS, Response
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant

# Standard deviations. Patches differ from the reference more in lightness than in colour.
_LIGHTNESS_ERROR, _COLOUR_ERROR, _RENDERING_ERROR = 0.025, 0.012, 0.06
_FLARE, _FLARE_TINT, _EXPOSURE = 0.01, 0.004, 5.0
_SHADINGS = (0.0, 0.08, 0.3)  # even light, a lamp off to one side, and a lamp close by
_TONE, _TONE_LENGTH, _TONE_TERMS = 0.5, 0.6, 8
_PEDESTAL = 0.03  # added before a log, as a dark value's error is not in proportion to it
_DEGREES = 4.0
_SCREENING_STEPS, _FINALISTS, _FINAL_STEPS = 2, 3, 5
_LEAST_SLOPE = 0.2
_ODD, _ODD_IF_DEVELOPED = np.log(1.25), np.log(1.4)  # a real JPEG renders a patch up to 28% off
_CRUSHED = 0.002
_DARKEST = 0.02  # the chart says nothing of reflectances below this


@dataclass(frozen=True, eq=False)
class Readings:
    """A chart as a photo shows it.

    Attributes:
        chart: Which chart it is.
        values: Each patch's mean, (patches, channels).
        light: A white card's values at the same places, or ones.
        developed: Whether the values went through a tone curve.
        places: Each patch's `light_terms`, or no terms for samples that lie on no plane.
    """

    chart: Chart
    values: Floats
    light: Floats
    developed: bool
    places: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """The likeliest explanation of a chart's readings.

    Attributes:
        camera: None for sRGB.
        illuminant: The given one, or the likeliest.
        response: From the readings, each divided by the card's, to that camera's values.
        shading: The amount of each of `light_terms`. All are zero if the light is even.
        excess: The log of each patch's brightness over what the fit predicts, (patches,).
        evidence: The log of the posterior odds, comparable between fits to the same patches.
    """

    camera: Camera | None
    illuminant: Illuminant
    response: Response
    shading: Floats
    excess: Floats
    evidence: float

    @property
    def odd(self) -> Mask:
        """Which patches are far darker or brighter than it predicts."""
        limit = _ODD if self.response.tone is None else _ODD_IF_DEVELOPED
        return np.asarray(np.abs(self.excess) > limit)

    def evened(self, readings: Readings) -> Floats:
        """Return every patch's linear value under the light at the chart's centre."""
        values, light = map(self.response.linearised, (readings.values, readings.light))
        return np.asarray(values / light / np.exp(readings.places @ self.shading)[:, None])


def fit_chart(readings: Readings, family: Candidates, used: Mask) -> Fit:
    """Return the family's best fit. Patches that are not `used` have no effect on it."""
    return _Problem(readings, family, used).solve()


@cache
def _tone_basis() -> Floats:
    """Return smooth log gains at the knots, (knots, terms): a Matern process's main axes."""
    distance = np.sqrt(5) * np.abs(TONE_KNOTS[:, None] - TONE_KNOTS) / _TONE_LENGTH
    variances, axes = np.linalg.eigh((1 + distance + distance**2 / 3) * np.exp(-distance))
    return np.asarray(_TONE * (axes * np.sqrt(variances.clip(0)))[:, -_TONE_TERMS:])


def _tone_terms(values: Floats) -> Floats:
    roots = np.sqrt(values.clip(0))
    return np.stack([np.interp(roots, TONE_KNOTS, term) for term in _tone_basis().T], axis=-1)


def _rising(gains: Floats) -> Floats:
    """Return tone gains under which a brighter value always stays brighter."""
    steps = np.diff(np.log(gains[1:])).clip(
        (_LEAST_SLOPE - 1) * 2 * np.diff(np.log(TONE_KNOTS[1:]))
    )
    rising = gains[1] * np.exp(np.concatenate([[0, 0], np.cumsum(steps)]))
    middle = len(gains) // 2
    return np.asarray(rising * gains[middle] / rising[middle])


class _Trials(NamedTuple):
    """Fits that run side by side: each one's illuminant, shading's deviation and unknowns."""

    illuminants: Array
    shadings: Floats
    unknowns: Floats


class _Problem:
    """One family's fit. Each unknown is a unit Gaussian, and arrays start with the trial's axis."""

    def __init__(self, readings: Readings, family: Candidates, used: Mask) -> None:
        self.family, self.used, self.developed = family, used, readings.developed
        values, card = (readings.values / readings.light)[used], readings.light[used]
        channels = values.shape[1]
        self.signals = family.readings[:, :-1][:, used]
        self.variations = family.variations[:, :-1][:, used]
        self.places = readings.places[used]
        self.level = values.mean(axis=0) / self.signals[0].mean(axis=0)
        self.values = values / self.level
        self.tone = _tone_terms(readings.values[used]) - _tone_terms(card)
        self.tone = self.tone if self.developed else self.tone[..., :0]
        # A colour beyond the file's gamut reads 0 however far beyond it lies.
        self.crushed = self.developed & (np.abs(self.values) < _CRUSHED)

        common_or_own = np.column_stack([np.ones(channels), np.eye(channels)])
        self.gain = common_or_own * [_EXPOSURE, *[family.tint] * channels]
        self.flare = common_or_own * [_FLARE, *[_FLARE_TINT] * channels]
        self.tints = np.log(family.whites / (self.level * card.mean(axis=0)))
        self.tints -= self.tints.mean(axis=1, keepdims=True)
        parts = (self.gain, self.places, self.flare, self.variations, self.tone)
        *self.cuts, self.size = np.cumsum([part.shape[-1] for part in parts])

        own = _RENDERING_ERROR if self.developed else _COLOUR_ERROR
        covariance = _LIGHTNESS_ERROR**2 + own**2 * np.eye(channels)
        self.whitener = np.linalg.inv(np.linalg.cholesky(covariance))

    def solve(self) -> Fit:
        count = len(self.family.illuminants)
        trials = _Trials(
            np.arange(count), np.full(count, _SHADINGS[-1]), np.zeros((count, self.size))
        )
        trials.unknowns[:, 1 : self.cuts[0]] = -self.tints / self.family.tint
        evidence = self._descend(trials, _SCREENING_STEPS)
        finalists = np.argsort(-evidence, kind="stable")[:_FINALISTS]
        chosen = np.repeat(finalists, len(_SHADINGS))
        trials = _Trials(chosen, np.tile(_SHADINGS, len(finalists)), trials.unknowns[chosen])
        evidence = self._descend(trials, _FINAL_STEPS)
        return self._fit(trials, int(evidence.argmax()), float(evidence.max()))

    def _misfit(self, trials: _Trials) -> tuple[Floats, Floats]:
        """Return the residuals (trials, patches, channels), and how each unknown lowers them."""
        gain, shading, flare, amounts, tone = np.split(trials.unknowns, self.cuts, axis=1)
        variations = self.variations[trials.illuminants]
        signal = self.signals[trials.illuminants] + np.einsum("lpck,lk->lpc", variations, amounts)
        signal += (flare @ self.flare.T)[:, None]
        places = trials.shadings[:, None, None] * self.places
        light = (self.tints[trials.illuminants] + gain @ self.gain.T)[:, None]
        light = light + places @ shading[..., None]
        seen = self.values * np.exp(np.einsum("pck,lk->lpc", self.tone, tone) - light)

        def softened(values: Floats) -> tuple[Floats, Floats]:
            """Return a log that goes on as a line below zero, and its slope."""
            lifted = values.clip(0) + _PEDESTAL
            return np.log(lifted) + values.clip(max=0) / _PEDESTAL, 1 / lifted

        (observed, observed_slope), (expected, expected_slope) = softened(seen), softened(signal)
        telling = ~(self.crushed & (expected < observed))
        by_light = (telling * seen * observed_slope)[..., None]
        by_signal = (telling * expected_slope)[..., None]
        terms = (
            by_light * self.gain,
            by_light * places[:, :, None],
            by_signal * self.flare,
            by_signal * variations,
            -by_light * self.tone,
        )
        return (observed - expected) * telling, np.concatenate(terms, axis=-1)

    def _descend(self, trials: _Trials, steps: int) -> Floats:
        """Improve the unknowns in place, and return each trial's log evidence."""
        unknowns, tails = trials.unknowns, _DEGREES + len(self.whitener)
        for step in range(steps + 1):
            residuals, jacobian = self._misfit(trials)
            residuals = residuals @ self.whitener.T
            misfits = np.sum(residuals**2, axis=-1, keepdims=True)
            weights = np.sqrt(tails / (_DEGREES + misfits))
            rows = weights[..., None] * (self.whitener @ jacobian)
            rows = rows.reshape(len(unknowns), -1, self.size)
            hessian = rows.mT @ rows + np.eye(self.size)
            if step < steps:
                pull = rows.mT @ (weights * residuals).reshape(len(unknowns), -1, 1)
                change = np.linalg.solve(hessian, pull - unknowns[..., None])
                # No step is trusted to move a reading by more than a factor of e.
                reach = np.abs(jacobian.reshape(rows.shape) @ change).max(axis=1)
                unknowns += change[..., 0] / reach.clip(1)
        cost = tails * np.log1p(misfits / _DEGREES).sum(axis=(1, 2)) + np.sum(unknowns**2, axis=1)
        cost += np.linalg.slogdet(hessian)[1]
        return np.asarray(np.log(self.family.odds[trials.illuminants]) - cost / 2)

    def _fit(self, trials: _Trials, best: int, evidence: float) -> Fit:
        gain, shading, flare, amounts, tone = np.split(trials.unknowns[best], self.cuts)
        illuminant = trials.illuminants[best]
        camera, mixing = self.family.sensor(amounts)
        white = 1 + self.family.variations[illuminant, -1] @ amounts
        flare = self.flare @ flare / white
        response = Response(
            tone=_rising(np.exp(_tone_basis() @ tone)) if self.developed else None,
            white=self.level * np.exp(self.tints[illuminant] + self.gain @ gain) * white,
            flare=flare,
            # Flare is negative if the reference includes a gloss that the camera does not see.
            toe=max(_DARKEST + float(flare.mean()), _DARKEST / 2),
            matrix=None if mixing is None else np.linalg.inv(mixing),
        )
        excess, weights = np.zeros(len(self.used)), self.values.clip(0) + _PEDESTAL
        excess[self.used] = np.average(self._misfit(trials)[0][best], axis=1, weights=weights)
        return Fit(
            camera=camera,
            illuminant=self.family.illuminants[illuminant],
            response=response,
            shading=trials.shadings[best] * shading,
            excess=excess,
            evidence=evidence,
        )
