"""The calibrator's first step: fitting a sensor and a response to pairs of any kind.

For pair i and channel c, with the sensor's reading s linear in some Gaussian amounts:

    tone(y_ic) / tone(card_ic) = exp(gain_c + light(place_i)) * (s_ic + flare_c)

The misfit is in logs and heavy-tailed by pair, so a smudge or a misplaced spot counts for little.
Each illuminant is fitted by Gauss-Newton, and the one with the best evidence (by Laplace's
approximation) also under more even light. Free sensitivities must beat that on held-out pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._wavelengths import fill_gaps, interpolation_matrix, is_within, on_grid
from bandlift.calibration._charts import FEWEST_PATCHES
from bandlift.calibration._pairs import Pairs
from bandlift.calibration._response import TONE_KNOTS, LightFall, Response
from bandlift.calibration._sampling import DARK, LEAST_ERROR
from bandlift.formats._photos import Photo
from bandlift.models._base import smooth_kernel
from bandlift.sensors._camera import GRID, Camera, CameraPrior, bundled_camera_prior
from bandlift.sensors._colorimetry import srgb_matrix
from bandlift.sensors._illuminant import Illuminant, standard_illuminant
from bandlift.sensors._matrix import (
    INFRARED_FROM,
    MOST_UNKNOWN,
    band_responses,
    illuminant_in_bands,
)
from bandlift.sensors._sensor import Noise, Sensor

Illuminants = Sequence[tuple[Illuminant, float]]
"""Illuminants, each with its prior odds."""

RAW_TINT, BALANCED_TINT, ANY_TINT = 0.12, 0.5, 5.0
"""How far the log of a channel's gain may be from what its sensitivity predicts: in a raw file, in
a photo that should be white-balanced, and otherwise.
"""

_DAYLIGHT_ODDS = 8.0
_ILLUMINANT_ODDS = {
    "D65": _DAYLIGHT_ODDS,
    "D50 D55 D75 A": 2.0,
    "2000K 2200K 2400K 2550K 2700K 3000K 3200K 3450K 3700K 4000K 4500K 8500K 10000K 15000K": 1.0,
    "LED-B1 LED-B2 LED-B3 LED-B4 LED-B5": 1.0,
    "FL1 FL2 FL4 FL7 FL8 FL10 FL11 FL12 LED-BH1 LED-RGB1 LED-V1 LED-V2": 0.3,
}
_CROSSTALK = 0.12  # the standard deviation of one channel's share in another, once rendered
# The prior's standard deviations.
_COLOUR_ERROR, _RENDERING_ERROR = 0.012, 0.06  # of a pair, in a linear and in a developed photo
_FLARE, _FLARE_TINT = 0.01, 0.004  # in all channels alike, and in each apart
_LIGHTS = (0.0, 0.08, 0.3)  # even light, a lamp off to one side, and a lamp close by
_TONE, _TONE_LENGTH, _TONE_TERMS = 0.5, 0.6, 8  # of a tone curve's log gain: see `_tone_basis`
_DEGREES = 4.0  # of freedom of the misfit, and how many pairs its usual size is worth
_SCREENED, _STEPS = 128, 5  # the pairs on which illuminants are compared, and Gauss-Newton's steps
_PENALTIES = 10.0 ** np.arange(-7, 0.1)  # relative to the mean square of a band
_RIDGE = 0.01  # of the penalty on curvature, so that a band that no pair tells apart stays low


@dataclass(frozen=True, eq=False)
class Family:
    """Sensors under each of several illuminants, linear in some unit Gaussian amounts.

    Attributes:
        illuminants: With their odds.
        wavelengths: In nm.
        responses: The mean sensor, and then what one of each amount adds to it, before any white
            balance: (illuminants, 1 + amounts, channels, bands).
        tint: How far each channel's gain may stray, such as `RAW_TINT`.
        camera: From the amounts, the camera (None for sRGB) and the matrix that mixes its channels.
    """

    illuminants: Illuminants
    wavelengths: Floats
    responses: Floats
    tint: float
    camera: Callable[[Floats], tuple[Camera | None, Floats | None]]


@cache
def common_illuminants() -> Illuminants:
    """Return daylights, filaments, LEDs and fluorescent tubes."""
    return [
        (standard_illuminant(name), odds)
        for names, odds in _ILLUMINANT_ODDS.items()
        for name in names.split()
    ]


def known_camera(camera: Camera, illuminants: Illuminants, tint: float) -> Family:
    """Return one camera."""
    responses = [band_responses(camera, each, camera.wavelengths) for each, _ in illuminants]
    only = np.array(responses)[:, None]
    return Family(illuminants, camera.wavelengths, only, tint, lambda _: (camera, None))


def unknown_camera(prior: CameraPrior, name: str, illuminants: Illuminants, tint: float) -> Family:
    """Return any likely RGB camera."""
    prior = replace(prior, components=prior.components * (GRID <= INFRARED_FROM))
    curves = np.concatenate([prior.mean[None], prior.variations()])
    responses = np.array([curves * illuminant_in_bands(each, GRID) for each, _ in illuminants])
    return Family(
        illuminants, GRID, responses, tint, lambda amounts: (prior.camera(amounts, name), None)
    )


def developed_colours(illuminants: Illuminants, tint: float) -> Family:
    """Return sRGB, with the saturation and the hue shifts that a camera's rendering adds."""
    unit = np.eye(3)
    leaks = [np.outer(unit[a], unit[b] - unit[a]) for a in range(3) for b in range(3) if a != b]
    mixes = np.array([unit, *(_CROSSTALK * leak for leak in leaks)])
    responses = np.array([mixes @ srgb_matrix(each, GRID) for each, _ in illuminants])
    # Rendering hides the illuminant and can mimic another, so the evidence must be the stronger.
    most = max(odds for _, odds in illuminants)
    return Family(
        [(illuminant, odds**2 / most) for illuminant, odds in illuminants],
        GRID,
        responses,
        tint,
        lambda amounts: (None, unit + np.tensordot(amounts, mixes[1:], 1)),
    )


def _families(
    photo: Photo, camera: Camera | None, name: str, illuminants: Illuminants, tint: float
) -> list[Family]:
    """Return what a photo's channels may be. Three linear ones may be sRGB or a camera's."""
    if camera is not None:
        return [known_camera(camera, illuminants, tint)]
    if photo.shape[2] != 3 or photo.is_grey:
        return []
    if photo.space == "raw":
        return [unknown_camera(bundled_camera_prior(), name, illuminants, RAW_TINT)]
    families = [developed_colours(illuminants, tint)]
    if photo.space == "linear":
        families.append(unknown_camera(bundled_camera_prior(), name, illuminants, tint))
    return families


def bands_to_fit(model: Floats, measured: Floats) -> Floats:
    """Return the bands for free sensitivities: the model's, unless the pairs reach further."""
    if is_within(measured, model).all():
        return model
    return np.linspace(measured[0], measured[-1], int(np.clip(np.ptp(measured) / 10, 1, 120)) + 1)


def fit_sensitivities(
    readings: Floats, spectra: Floats, wavelengths: Floats, weights: Floats, folds: Sequence[Mask]
) -> tuple[Floats, Floats]:
    """Return the smooth, non-negative T for which ``readings = spectra @ T.T + flare``.

    Second differences are penalised, by as much as cross-validation finds best.

    Args:
        readings: (pairs, channels).
        spectra: (pairs, bands).
        wavelengths: The bands, in nm.
        weights: One over each pair's error.
        folds: The pairs to leave out at each turn.

    Returns:
        T (channels, bands), which holds the illuminant and the exposure too. Then what leaving out
        each pair's fold takes off its predicted reading, (pairs, channels).
    """
    from scipy.optimize import nnls

    bands, ones = len(wavelengths), np.ones(len(spectra))
    terms = np.column_stack([spectra, ones, -ones])  # flare may have either sign
    design, targets = terms * weights[:, None], readings * weights[:, None]
    step = np.ptp(wavelengths) / max(bands - 1, 1) or 10
    curvature = np.diff(np.eye(bands + 2)[:-2], 2, axis=0) * (10 / step) ** 2
    roughness = curvature.T @ curvature + _RIDGE * np.eye(bands + 2)
    roughness *= np.sum(design[:, :-2] ** 2) / bands + 1e-30

    moments = [(design[~f].T @ design[~f], design[~f].T @ targets[~f]) for f in folds]

    def solved(gram: Floats, products: Floats, penalty: float) -> Floats:
        factor = np.linalg.cholesky(gram + penalty * roughness)
        whitened = np.linalg.solve(factor, products)
        return np.array([nnls(factor.T, each, maxiter=30 * bands)[0] for each in whitened.T])

    def predicted(penalty: float) -> Floats:
        values = np.empty_like(readings)
        for fold, of_others in zip(folds, moments, strict=True):
            values[fold] = terms[fold] @ solved(*of_others, penalty).T
        return values

    trials = [(penalty, predicted(penalty)) for penalty in _PENALTIES]
    penalty, values = min(trials, key=lambda t: float(np.sum(weights @ np.abs(t[1] - readings))))
    solution = solved(design.T @ design, design.T @ targets, penalty)
    return solution[:, :-2], terms @ solution.T - values


@dataclass(frozen=True, kw_only=True, eq=False)
class ResponseFit:
    """The likeliest explanation of some pairs.

    Attributes:
        camera: None for sRGB.
        illuminant: The given one, or the likeliest.
        response: From the photo's values, evened to the card's mean, to that camera's values.
        light: What the linearised readings are divided by. It is even if they have no places.
        pairs: With their colours calibrated, the sensor that reads those, and `unshaded`.
        misfits: How far each reading is from its spectrum's when left out, (pairs, channels).
        lightness: The log of each pair's brightness over what the fit predicts.
        colour: By what share its channels miss when left out, apart from that.
        white_doubt: The posterior's standard deviation of the white balance, as a log.
        tone_doubt: The same of the tone curve's shape.
        evidence: The log of the posterior odds, comparable between fits to the same pairs.
        is_free: Whether the sensitivities were fitted with no prior for their shape.
    """

    camera: Camera | None
    illuminant: Illuminant
    response: Response
    light: LightFall
    pairs: Pairs
    misfits: Floats
    lightness: Floats
    colour: Floats
    white_doubt: float
    tone_doubt: float
    evidence: float
    is_free: bool = False


def fit_sensor(
    pairs: Pairs,
    photo: Photo,
    camera: Camera | None,
    illuminants: Illuminants,
    bands: Floats,
    name: str,
    tint: float,
    margin: float,
    is_developed: bool,
    card: Floats | None = None,
) -> ResponseFit:
    """Return the best fit of any sensor that a photo may have, or of free sensitivities.

    Args:
        pairs: As the photo reads them.
        photo: Whose kind says what an unnamed camera may be.
        camera: Its sensitivities, if they are known.
        illuminants: What may have lit it.
        bands: Those of free sensitivities.
        name: What to call sensitivities that are fitted.
        tint: As in `Family`.
        margin: How many times smaller free sensitivities must make the misfit. If it is infinite,
            or the pairs are few, they are fitted only for want of any other sensor.
        is_developed: Whether the readings went through a tone curve.
        card: A white card's values at the same places, (pairs, channels).
    """
    card = np.ones(pairs.readings.shape) if card is None else card
    values, is_few = pairs.readings / card, len(pairs) < FEWEST_PATCHES

    def solved(family: Family) -> ResponseFit:
        return FamilyFitter(pairs, family, card, is_developed).solve()

    fits = [
        solved(family)
        for family in _families(photo, camera, name, illuminants, tint)
        if is_few or covered_channels(family.responses[0, 0], family.wavelengths, pairs).max() > 0.5
    ]
    if not fits:
        illuminant = illuminants[0][0] if len(illuminants) == 1 else standard_illuminant("E")
        return _free_fit(pairs, values, illuminant, bands, name, solved)
    # A family's evidence may rest on negative sensitivities, which its camera cannot keep. So the
    # held-out misfit of the sensor that would really be used counts too, and rules if it is sure.
    best = max(fits, key=lambda fit: fit.evidence - _losses(fit).sum())
    best = next((fit for fit in fits if is_surely_less(_losses(fit), _losses(best))), best)
    if is_few or np.isinf(margin):
        return best
    if pairs.places is not None:
        values = values / best.light.at(pairs.means(pairs.places))
    free = _free_fit(pairs, values, best.illuminant, bands, name, solved)
    return free if is_surely_less(_losses(free) + np.log(margin), _losses(best)) else best


def is_surely_less(losses: Floats, others: Floats) -> bool:
    """Whether some pairs' losses are below their others by two standard errors."""
    gains = others - losses
    return bool(gains.sum() > 2 * np.sqrt(np.sum(gains**2)))


def covered_channels(matrix: Floats, wavelengths: Floats, pairs: Pairs) -> Floats:
    """Return how much of each channel's response lies within the pairs' measured range."""
    measured = pairs.wavelengths[np.isfinite(pairs.spectra).any(axis=0)]
    return np.asarray(
        np.abs(matrix) @ is_within(wavelengths, measured) / np.abs(matrix).sum(axis=1)
    )


def smooth_inverse(sensor: Sensor, wavelengths: Floats) -> Floats:
    """Return the Wiener filter (channels, bands) from readings to smooth spectra."""
    cross = sensor.matrix @ (0.04 * smooth_kernel(sensor.wavelengths, 80) + 0.1)
    noise = sensor.variance(np.full(sensor.channels, 0.18)) + 1e-6
    inverse = np.linalg.solve(cross @ sensor.matrix.T + np.diag(noise), cross)
    return np.asarray(inverse @ interpolation_matrix(sensor.wavelengths, wavelengths).T)


def with_misfit_as_noise(sensor: Sensor, pairs: Pairs, misfits: Floats) -> Sensor:
    """Return a sensor whose noise includes how far each channel misses the pairs' spectra."""
    # Half of a misfit is mostly gloss, which moves all channels alike and does little harm. Its
    # variance grows with the reading, as photon noise does.
    dark = 0.1
    shots = np.mean((misfits / 2) ** 2 / (pairs.readings.clip(0) + dark), axis=0)
    noise = [
        Noise(float(np.sqrt(own.floor**2 + dark * shot)), own.shot + shot)
        for own, shot in zip(sensor.noise, shots.tolist(), strict=True)
    ]
    return sensor.with_noise(noise)


def unshaded(pairs: Pairs) -> Pairs:
    """Return calibrated pairs. If they may be shaded, each spectrum is made as dark as it looks."""
    if not pairs.kind.is_shaded:
        return pairs
    return replace(pairs, spectra=pairs.spectra * np.exp(_log_ratios(pairs, together=True)))


def tint_curves(pairs: Pairs, gains: Floats | None = None) -> Floats:
    """Return smooth factors (..., bands) that give a spectrum's readings these gains.

    By default there is one for each pair, with which its spectrum gives the readings that it has.
    """
    assert pairs.sensor is not None
    logs = _log_ratios(pairs, together=False) if gains is None else np.log(gains)
    mean = logs.mean(axis=-1, keepdims=True)
    return np.asarray(
        np.exp(mean + (logs - mean) @ smooth_inverse(pairs.sensor, pairs.wavelengths))
    )


def _log_ratios(pairs: Pairs, *, together: bool) -> Floats:
    """Return the log of the readings over their spectra's, in each channel or in all together."""
    assert pairs.sensor is not None
    matrix, wavelengths = pairs.sensor.matrix, pairs.sensor.wavelengths
    covered = covered_channels(matrix, wavelengths, pairs)
    both = np.array([pairs.readings, spectra_on(pairs, wavelengths) @ matrix.T]).clip(0)
    if together:
        both = np.average(both, axis=-1, weights=covered**8, keepdims=True)
    return np.asarray(np.log((both[0] + DARK / 4) / (both[1] + DARK / 4)))


def _losses(fit: ResponseFit) -> Floats:
    relative = fit.misfits / (fit.pairs.readings.clip(0) + DARK)
    return np.asarray(np.log(np.mean(relative**2, axis=1) + LEAST_ERROR**2) / 2)


def spectra_on(pairs: Pairs, wavelengths: Floats) -> Floats:
    """Return the spectra on a sensor's bands, held flat beyond those that were measured."""
    return fill_gaps(on_grid(pairs.spectra, pairs.wavelengths, wavelengths))


def _free_fit(
    pairs: Pairs,
    values: Floats,
    illuminant: Illuminant,
    bands: Floats,
    name: str,
    solved: Callable[[Family], ResponseFit],
) -> ResponseFit:
    """Fit the sensitivities, and then the light and the flare that go with them, in turn.

    `values` are the readings, with the light evened as far as it is known.
    """
    power = illuminant_in_bands(illuminant, bands)
    radiance = spectra_on(pairs, bands) * power
    folds = [np.any(pairs.folds[turn::4], axis=0) for turn in range(min(4, len(pairs.folds)))]
    values = values * radiance.mean() / np.abs(values).mean(axis=0).clip(1e-30)
    lightness: Floats = np.zeros(len(pairs))
    for _ in range(3):
        errors = (values.mean(axis=1).clip(0) + 0.1) * np.hypot(1, lightness / pairs.kind.lightness)
        curves, shifts = fit_sensitivities(values, radiance, bands, 1 / errors, folds)
        # A dead channel sees nothing, but a camera's every channel must see something.
        camera = Camera(bands, curves + 1e-9, name)
        fit = solved(known_camera(camera, [(illuminant, 1.0)], ANY_TINT))
        shifts /= camera.curves @ power
        values, lightness = fit.pairs.readings + fit.response.flare, fit.lightness
    moved = replace(fit.pairs, shifts=fit.pairs.shifts + shifts)
    return replace(fit, pairs=moved, misfits=fit.misfits + shifts, is_free=True)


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
    """Return tone gains under which a brighter value never becomes darker."""
    values = np.maximum.accumulate((gains * TONE_KNOTS**2)[1:])
    return np.append(gains[0], values / TONE_KNOTS[1:] ** 2)


def _softened(values: Floats) -> tuple[Floats, Floats]:
    """Return a log that goes on as a line below zero, and its slope."""
    lifted = values.clip(0) + DARK
    return np.log(lifted) + values.clip(max=0) / DARK, 1 / lifted


def _without(ways: Floats, values: Floats) -> Floats:
    """Return each row of values, less its part along that row of `ways`."""
    amounts = np.sum(ways * values, axis=1) / np.sum(ways**2, axis=1)
    return np.asarray(values - amounts[:, None] * ways)


def _colour_misfit(misfits: Floats, levels: Floats) -> Floats:
    """Return by what share of its levels (pairs, channels) each pair misses, apart from lightness.

    A camera's rendering moves the darkest channel of a vivid colour by many times its own level.
    So each channel is judged by the mean of its own level and the whole pair's.
    """
    scales = (levels + levels.mean(axis=1, keepdims=True)) / 2
    return np.asarray(np.sqrt(np.mean(_without(levels / scales, misfits / scales) ** 2, axis=1)))


class _Trials(NamedTuple):
    """Fits that run side by side. Each array starts with the trial's axis.

    Attributes:
        illuminants: The index of each one's illuminant.
        lights: Which of `_LIGHTS` it has.
        unknowns: Each is a unit Gaussian beforehand.
        spreads: The size of a pair's misfit, in lightness and in colour.
    """

    illuminants: Array
    lights: Floats
    unknowns: Floats
    spreads: Floats

    def only(self, chosen: Array) -> "_Trials":
        return _Trials(*(values[chosen] for values in self))


class FamilyFitter:
    """One family's fit. `fit_sensor` describes the arguments."""

    def __init__(self, pairs: Pairs, family: Family, card: Floats, is_developed: bool) -> None:
        self.pairs, self.family, self.card, self.is_developed = pairs, family, card, is_developed
        channels = card.shape[1]
        whites = family.responses[:, 0].sum(axis=-1)
        self.responses = family.responses / whites[:, None, :, None]
        self.spectra = spectra_on(pairs, family.wavelengths)
        covered = covered_channels(self.responses[0, 0], family.wavelengths, pairs)
        self.is_compared = covered >= min(1 - MOST_UNKNOWN, 0.99 * covered.max())

        # Noise rules the darkest pairs, so the brighter half gives each channel's first gain.
        values, signals = pairs.readings / card, self.spectra @ self.responses[0, 0].T
        is_lit = signals.mean(axis=1) >= np.median(signals.mean(axis=1))
        gains = np.log(np.median(values[is_lit] / signals[is_lit].clip(1e-6), axis=0).clip(1e-20))
        exposure = gains[self.is_compared].mean()
        self.tints = np.log(whites / card.mean(axis=0))
        self.tints += exposure - self.tints[:, self.is_compared].mean(axis=1, keepdims=True)
        self.start = self.is_compared * (gains - self.tints) / family.tint
        self.values = values
        # A colour beyond the file's gamut reads 0 however far beyond it lies.
        self.is_crushed = is_developed & (np.abs(values) < LEAST_ERROR * np.exp(gains))

        # Within a cell, the brighter parts make up more of the mean.
        shares = pairs.colours.clip(1e-9) / pairs.means(pairs.colours.clip(1e-9))[:, None]
        self.tone: Floats = np.zeros((*values.shape, 0))
        if is_developed:
            self.tone = pairs.means(shares[..., None] * _tone_terms(pairs.colours))
            self.tone -= _tone_terms(card)
        self.places = np.zeros((*pairs.areas.shape, 2)) if pairs.places is None else pairs.places
        self.light = LightFall.over(pairs.means(self.places))
        self.slopes = self.light.terms(pairs.means(self.places))
        common_or_own = np.column_stack([np.ones(channels), np.eye(channels)])
        self.gain = common_or_own * [ANY_TINT, *[family.tint] * channels]
        self.flare = common_or_own * [_FLARE, *[_FLARE_TINT] * channels]
        sizes = [channels + 1, self.slopes.shape[1], channels + 1, self.responses.shape[1] - 1]
        *self.cuts, self.size = np.cumsum([*sizes, self.tone.shape[2]])
        self.usual = np.array([pairs.kind.lightness, _COLOUR_ERROR])
        if is_developed:
            self.usual[1] = _RENDERING_ERROR

    def solve(self) -> ResponseFit:
        count, some = len(self.responses), slice(None, None, -(-len(self.pairs) // _SCREENED))
        unknowns = np.zeros((count, self.size))
        unknowns[:, 1 : self.cuts[0]] = self.start
        lights, spreads = np.full(count, _LIGHTS[-1]), np.tile(4 * self.usual, (count, 1))
        trials = _Trials(np.arange(count), lights, unknowns, spreads)
        trials = trials.only(np.full(len(_LIGHTS), self._descend(trials, some, 3).argmax()))
        trials.lights[:] = _LIGHTS
        trials = trials.only(self._descend(trials, some, _STEPS).argmax(axis=0, keepdims=True))
        return self._fit(trials, float(self._descend(trials, slice(None), _STEPS)[0]))

    def _misfit(self, trials: _Trials, some: slice) -> tuple[Floats, Floats, Floats]:
        """Return some pairs under the trials. Each array starts with (trials, pairs, channels).

        Returns:
            The residuals in logs, how each unknown lowers them, and how they would change with a
            little more light on that pair alone.
        """
        gain, light, flare, amounts, tone = np.split(trials.unknowns, self.cuts, axis=1)
        readings = (self.responses[trials.illuminants] @ self.spectra[some].T).transpose(0, 3, 2, 1)
        variations = readings[..., 1:]
        signal = readings[..., 0] + np.einsum("tnck,tk->tnc", variations, amounts)
        signal += (flare @ self.flare.T)[:, None]
        places = trials.lights[:, None, None] * self.slopes[some]
        logs = (self.tints[trials.illuminants] + gain @ self.gain.T)[:, None]
        logs = logs + places @ light[..., None] - np.einsum("nck,tk->tnc", self.tone[some], tone)
        seen = self.values[some] * np.exp(-logs)

        (observed, observed_slope), (expected, expected_slope) = _softened(seen), _softened(signal)
        is_telling = self.is_compared & ~(self.is_crushed[some] & (expected < observed))
        by_light, by_signal = is_telling * seen * observed_slope, is_telling * expected_slope
        terms = (
            by_light[..., None] * self.gain,
            by_light[..., None] * places[:, :, None],
            by_signal[..., None] * self.flare,
            by_signal[..., None] * variations,
            -by_light[..., None] * self.tone[some],
        )
        shading = (by_light.clip(0) + by_signal * signal.clip(0)) / 2 + 1e-9
        return (observed - expected) * is_telling, np.concatenate(terms, axis=-1), shading

    def _weighed(self, trials: _Trials, some: slice) -> tuple[Floats, Floats, Floats]:
        """Update the spreads, and return the weighted Jacobian and residuals, and their cost."""
        residuals, jacobian, shading = self._misfit(trials, some)
        length = np.linalg.norm(shading, axis=-1, keepdims=True)
        way, channels = shading / length, int(self.is_compared.sum())
        doubt = self.pairs.doubt[some, None] ** 2
        across = np.sqrt(trials.spreads[:, None, 1:] ** 2 + doubt / 4)
        along = np.sqrt(across**2 + (trials.spreads[:, None, :1] ** 2 + doubt) * length**2)

        columns = np.concatenate([jacobian, residuals[..., None]], axis=-1)
        shades = way[..., None, :] @ columns
        columns -= way[..., None] * shades * (1 - across / along)[..., None]
        columns /= across[..., None]
        squares = np.sum(columns[..., -1] ** 2, axis=-1, keepdims=True)
        weights = (_DEGREES + channels) / (_DEGREES + squares)
        cost = (_DEGREES + channels) * np.log1p(squares / _DEGREES)
        cost += 2 * np.log(along) + 2 * (channels - 1) * np.log(across)

        # A step of expectation maximisation, in which black pairs have no say.
        shades, say = shades[..., -1] ** 2, length**2 / channels
        others = np.sum(residuals**2, axis=-1, keepdims=True) - shades
        found = np.concatenate([shades / channels, say * others / max(channels - 1, 1)], axis=-1)
        total = np.sum(weights * found, axis=1) + _DEGREES * self.usual**2
        spreads = np.sqrt(total / (np.sum(weights * say, axis=1) + _DEGREES))
        trials.spreads[:] = np.minimum(spreads, self.pairs.kind.most_misfit * self.usual)
        crowding = min(1, self.pairs.kind.worth / residuals.shape[1])
        columns *= np.sqrt(crowding * weights)[..., None]
        return columns[..., :-1], columns[..., -1], crowding * cost.sum(axis=(1, 2))

    def _descend(self, trials: _Trials, some: slice, steps: int) -> Floats:
        """Improve the trials in place, and return each one's log evidence."""
        unknowns = trials.unknowns
        for step in range(steps + 1):
            rows, residuals, cost = self._weighed(trials, some)
            rows = rows.reshape(len(unknowns), -1, self.size)
            hessian = rows.mT @ rows + np.eye(self.size)
            if step < steps:
                pull = rows.mT @ residuals.reshape(len(unknowns), -1, 1) - unknowns[..., None]
                change = np.linalg.solve(hessian, pull)
                # No step is trusted to move a reading by more than a factor of about e.
                reach = np.abs(rows @ change).max(axis=1) * trials.spreads[:, 1:]
                unknowns += change[..., 0] / reach.clip(1)
        cost += np.sum(unknowns**2, axis=1) + np.linalg.slogdet(hessian)[1]
        odds = np.array([odds for _, odds in self.family.illuminants])
        return np.asarray(np.log(odds[trials.illuminants]) - cost / 2)

    def _cross_validated(self, trial: _Trials, jacobian: Floats) -> tuple[Floats, Floats]:
        """Return how the residuals grow when their fold is left out, and the posterior covariance.

        One Gauss-Newton step from the whole fit stands for a fit without the fold.
        """
        rows, residuals, _ = (each[0] for each in self._weighed(trial, slice(None)))
        growth, folds = np.zeros(residuals.shape), self.pairs.folds
        blocks = [rows[fold].reshape(-1, self.size) for fold in folds]
        grams = [block.T @ block for block in blocks]
        hessian = np.sum(grams, axis=0) + np.eye(self.size)
        for fold, block, gram in zip(folds, blocks, grams, strict=True):
            change = np.linalg.solve(hessian - gram, block.T @ residuals[fold].ravel())
            growth[fold] = jacobian[fold] @ change
        return growth, np.linalg.inv(hessian)

    def _fit(self, trial: _Trials, evidence: float) -> ResponseFit:
        gain, amounts_of_light, flare, amounts, tone = np.split(trial.unknowns[0], self.cuts)
        index, pairs = trial.illuminants[0], self.pairs
        camera, mixing = self.family.camera(amounts)
        matrix = np.tensordot(np.append(1, amounts), self.responses[index], 1)
        white = matrix.sum(axis=1)
        flare = self.flare @ flare / white
        response = Response(
            tone=_rising(np.exp(_tone_basis() @ tone)) if self.is_developed else None,
            white=np.exp(self.tints[index] + self.gain @ gain) * white,
            flare=flare,
            # Flare is negative if the reference includes a gloss that the camera does not see.
            toe=max(DARK + float(flare.mean()), DARK / 2),
            matrix=None if mixing is None else np.linalg.inv(mixing),
        )
        illuminant, bands = self.family.illuminants[index][0], self.family.wavelengths
        if camera is None:
            sensor = Sensor(srgb_matrix(illuminant, bands), bands).balanced()
        else:
            sensor = Sensor(band_responses(camera, illuminant, bands), bands).balanced()
        light = self.light._replace(amounts=trial.lights[0] * amounts_of_light)
        card = response.linearised(self.card)
        linear = response.linearised(pairs.colours) / card[:, None] / light.at(self.places)

        residuals, jacobian, shading = (each[0] for each in self._misfit(trial, slice(None)))
        growth, covariance = self._cross_validated(trial, jacobian)
        lifted = (pairs.means(linear) / response.white).clip(0) + DARK
        shifts = (_without(shading, growth) if pairs.kind.is_shaded else growth) * lifted
        shifts = shifts if response.matrix is None else shifts @ response.matrix.T
        lightness = np.average(residuals, axis=1, weights=lifted * self.is_compared)
        pairs = replace(pairs, colours=response.corrected(linear), shifts=shifts, sensor=sensor)
        pairs = unshaded(pairs)
        expected = spectra_on(pairs, bands) @ sensor.matrix.T
        misfits = (pairs.readings + shifts - expected) * self.is_compared
        colour = _colour_misfit(misfits, (pairs.readings + expected).clip(0) / 2 + DARK)
        sizes = np.hypot(lightness, colour)
        doubt = np.hypot(pairs.doubt, (sizes - 3 * np.quantile(sizes, 0.75)).clip(0))
        return ResponseFit(
            camera=camera,
            illuminant=illuminant,
            response=replace(response, white=response.white * card.mean(axis=0)),
            light=light,
            pairs=replace(pairs, doubt=doubt),
            misfits=misfits,
            lightness=lightness,
            colour=colour,
            white_doubt=self._doubt(self.gain, covariance[: self.cuts[0], : self.cuts[0]]),
            tone_doubt=self._doubt(
                _tone_basis()[4:, : len(tone)], covariance[self.cuts[-1] :, self.cuts[-1] :]
            ),
            evidence=evidence,
        )

    @staticmethod
    def _doubt(effects: Floats, covariance: Floats) -> float:
        """Return how uncertain the differences between some effects of the unknowns are."""
        contrasts = effects - effects.mean(axis=0)
        return float(np.sqrt(np.sum(contrasts @ covariance * contrasts) / len(effects)))
