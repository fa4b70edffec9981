"""Fitting a sensor, a lamp and a response to the readings of a chart's patches.

For patch i and channel c, with the sensor's reading s linear in Gaussian amounts:

    tone(y_ic) / tone(card_ic) = exp(gain_c + slope . place_i) * (s_ic + flare_c)

The misfit is in logs and heavy-tailed by patch, so a smudge or a finger's shadow counts for
little. Every lamp is fitted by Gauss-Newton, and the one with the best evidence (by Laplace's
approximation) wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.calibration._chart.candidates import Candidates
from bandlift.calibration._chart.target import COLORCHECKER
from bandlift.calibration._profile import TONE_KNOTS, Response
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant

PLACES = (COLORCHECKER.cells - COLORCHECKER.cells.mean(axis=0)) / (COLORCHECKER.columns - 1)
"""The patches' centres, where the chart's first and last columns are 1 apart."""

# Standard deviations. Patches differ from the reference more in lightness than in colour.
_LIGHTNESS_ERROR, _COLOUR_ERROR, _RENDERING_ERROR = 0.025, 0.012, 0.06
_SLOPE, _FLARE, _FLARE_TINT, _EXPOSURE = 0.1, 0.01, 0.004, 5.0
_TONE, _TONE_LENGTH, _TONE_TERMS = 0.5, 0.6, 8
_PEDESTAL = 0.03  # added before a log, as a dark value's error is not in proportion to it
_DEGREES = 4.0
_SCREENING_STEPS, _FINALISTS, _FINAL_STEPS = 3, 4, 6
_LEAST_SLOPE = 0.2
_CRUSHED = 0.002
_DARKEST = 0.02  # the chart says nothing of reflectances below this


@dataclass(frozen=True, eq=False)
class Readings:
    """A chart as a photo shows it.

    Attributes:
        values: Each patch's mean, (patches, channels).
        light: A white card's values at the same places, or ones.
        developed: Whether the values went through a tone curve.
    """

    values: Floats
    light: Floats
    developed: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """The likeliest explanation of a chart's readings.

    Attributes:
        camera: None for sRGB.
        illuminant: The lamp.
        response: From the readings, each divided by the card's, to that camera's values.
        shading: The log of each patch's light over the light at the centre, as a plane, (patches,).
        excess: The log of each patch's brightness over what the fit predicts, (patches,).
        evidence: The log of the posterior odds, comparable between fits to the same patches.
    """

    camera: Camera | None
    illuminant: Illuminant
    response: Response
    shading: Floats
    excess: Floats
    evidence: float


def fit_chart(readings: Readings, families: Sequence[Candidates], used: Mask) -> Fit:
    """Return the best fit of any family. Patches that are not `used` have no effect on it."""
    fits = (_Problem(readings, family, used).solve() for family in families)
    return max(fits, key=lambda fit: fit.evidence)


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


class _Problem:
    """One family's fit. Each unknown is a unit Gaussian, and arrays start with the lamp's axis."""

    def __init__(self, readings: Readings, family: Candidates, used: Mask) -> None:
        self.family, self.used, self.developed = family, used, readings.developed
        values = readings.values / readings.light
        channels = values.shape[1]
        self.level = values[used].mean(axis=0) / family.readings[0, :-1][used].mean(axis=0)
        self.values = values / self.level
        self.tone = _tone_terms(readings.values) - _tone_terms(readings.light)
        self.tone = self.tone if self.developed else self.tone[..., :0]
        # A colour beyond the file's gamut reads 0 however far beyond it lies.
        self.crushed = self.developed & (np.abs(self.values) < _CRUSHED)

        common_or_own = np.column_stack([np.ones(channels), np.eye(channels)])
        self.gain = common_or_own * [_EXPOSURE, *[family.tint] * channels]
        self.flare = common_or_own * [_FLARE, *[_FLARE_TINT] * channels]
        self.tints = np.log(family.whites / (self.level * readings.light.mean(axis=0)))
        self.tints -= self.tints.mean(axis=1, keepdims=True)
        sizes = (channels + 1, 2, channels + 1, family.variations.shape[-1], self.tone.shape[-1])
        self.cuts, self.size = np.cumsum(sizes)[:-1], sum(sizes)

        own = _RENDERING_ERROR if self.developed else _COLOUR_ERROR
        covariance = _LIGHTNESS_ERROR**2 + own**2 * np.eye(channels)
        self.whitener = np.linalg.inv(np.linalg.cholesky(covariance))

    def solve(self) -> Fit:
        lamps = np.arange(len(self.family.lamps))
        unknowns = np.zeros((len(lamps), self.size))
        unknowns[:, 1 : self.cuts[0]] = -self.tints / self.family.tint
        unknowns, evidence = self._descend(lamps, unknowns, _SCREENING_STEPS)
        lamps = np.argsort(-evidence, kind="stable")[:_FINALISTS]
        unknowns, evidence = self._descend(lamps, unknowns[lamps], _FINAL_STEPS)
        best = int(evidence.argmax())
        return self._fit(int(lamps[best]), unknowns[best], float(evidence[best]))

    def _misfit(self, lamps: Array, unknowns: Floats) -> tuple[Floats, Floats]:
        """Return the residuals (lamps, patches, channels), and how each unknown lowers them."""
        gain, slope, flare, amounts, tone = np.split(unknowns, self.cuts, axis=1)
        variations = self.family.variations[lamps, :-1]
        signal = self.family.readings[lamps, :-1] + np.einsum("lpck,lk->lpc", variations, amounts)
        signal += (flare @ self.flare.T)[:, None]
        light = (self.tints[lamps] + gain @ self.gain.T)[:, None]
        light = light + (_SLOPE * slope @ PLACES.T)[..., None]
        seen = self.values * np.exp(np.einsum("pck,lk->lpc", self.tone, tone) - light)

        def softened(values: Floats) -> tuple[Floats, Floats]:
            """Return a log that goes on as a line below zero, and its slope."""
            lifted = values.clip(0) + _PEDESTAL
            return np.log(lifted) + values.clip(max=0) / _PEDESTAL, 1 / lifted

        (observed, observed_slope), (expected, expected_slope) = softened(seen), softened(signal)
        by_light, by_signal = (seen * observed_slope)[..., None], expected_slope[..., None]
        terms = (
            by_light * self.gain,
            by_light * _SLOPE * PLACES[:, None],
            by_signal * self.flare,
            by_signal * variations,
            -by_light * self.tone,
        )
        telling = ~(self.crushed & (expected < observed))
        return (observed - expected) * telling, np.concatenate(terms, axis=-1) * telling[..., None]

    def _descend(self, lamps: Array, unknowns: Floats, steps: int) -> tuple[Floats, Floats]:
        tails = _DEGREES + len(self.whitener)
        for step in range(steps + 1):
            residuals, jacobian = self._misfit(lamps, unknowns)
            residuals = residuals[:, self.used] @ self.whitener.T
            misfits = np.sum(residuals**2, axis=-1, keepdims=True)
            weights = np.sqrt(tails / (_DEGREES + misfits))
            rows = weights[..., None] * (self.whitener @ jacobian[:, self.used])
            rows = rows.reshape(len(lamps), -1, self.size)
            hessian = rows.mT @ rows + np.eye(self.size)
            if step < steps:
                pull = rows.mT @ (weights * residuals).reshape(len(lamps), -1, 1)
                change = np.linalg.solve(hessian, pull - unknowns[..., None])[..., 0]
                # No step is trusted to move a reading by more than a factor of e.
                reach = np.abs(jacobian[:, self.used] @ change[:, None, :, None]).max((1, 2))
                unknowns = unknowns + change / reach.clip(1)
        cost = tails * np.log1p(misfits / _DEGREES).sum(axis=(1, 2)) + np.sum(unknowns**2, axis=1)
        return unknowns, np.log(self.family.odds[lamps]) - (
            cost + np.linalg.slogdet(hessian)[1]
        ) / 2

    def _fit(self, lamp: int, unknowns: Floats, evidence: float) -> Fit:
        gain, slope, flare, amounts, tone = np.split(unknowns, self.cuts)
        camera, mixing = self.family.sensor(amounts)
        white = 1 + self.family.variations[lamp, -1] @ amounts
        flare = self.flare @ flare / white
        response = Response(
            tone=_rising(np.exp(_tone_basis() @ tone)) if self.developed else None,
            white=self.level * np.exp(self.tints[lamp] + self.gain @ gain) * white,
            flare=flare,
            toe=_DARKEST + max(float(flare.mean()), 0),
            matrix=None if mixing is None else np.linalg.inv(mixing),
        )
        residuals, _ = self._misfit(np.array([lamp]), unknowns[None])
        return Fit(
            camera=camera,
            illuminant=self.family.lamps[lamp],
            response=response,
            shading=_SLOPE * PLACES @ slope,
            excess=np.average(residuals[0], axis=1, weights=self.values.clip(0) + _PEDESTAL),
            evidence=evidence,
        )
