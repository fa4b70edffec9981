"""From the measurements of several captures to one, in the first capture's pixels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat
from bandlift._compiled import concurrently, in_parallel, read_only
from bandlift.calibration._assumptions import Guess, assume, merged
from bandlift.calibration._combining.agreement import Agreement, Sample, fit_agreement
from bandlift.calibration._combining.bands import combine_bands
from bandlift.calibration._combining.matching import Matching, match_rows, matching_for
from bandlift.calibration._combining.placing import note_unmatched, place, working_copy
from bandlift.calibration._measurement import Measurement
from bandlift.calibration._sampling import (
    Shrunk,
    estimate_noise,
    exposure_white,
    sample_rows,
    sampled_rows,
)
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo, Strip
from bandlift.models._base import Conditions, Model, smooth_kernel
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor

_SAMPLE, _DRAWS = 600, 32
_DARKEST = 0.04  # of white; darker pixels say little about a gain
_LEAST_MISFIT = 0.002  # no sensitivities are known better than this share of the signal
_MUCH_DOUBT = 0.015
_TONE_MISFIT = 0.012  # what an unknown tone curve leaves in the colours; set by hand
_MOST_SHADING = 0.5
_ROWS_A_BLOCK = 8


class _Further(NamedTuple):
    """A further capture, in the first one's pixels."""

    photo: Photo
    sensor: Sensor
    matching: Matching
    record: dict[str, Any]


def combine(measurements: Sequence[Measurement], model: Model) -> Measurement:
    """Align captures to the first, make them agree with it, and stack their channels.

    Pixels that a further capture cannot be matched at are marked with `Flag.UNMATCHED`.
    """
    first, *others = measurements
    if not (others := [other for other in others if not _is_copy(first, other)]):
        return first
    measurements = [first, *others]
    if not all(_is_repeat(first.sensor, other.sensor) for other in others):
        for each in measurements:
            if each.photo.is_grey and each.setup.camera is None:
                raise InputError(
                    f"{each.photo.name} is greyscale, so it can be combined only if its spectral "
                    "sensitivity is known. Give that as camera (--camera). A flat one serves "
                    "behind a narrow --filter."
                )
        if first.sensor.channels < 3:
            return combine_bands(measurements)
    small = working_copy(first.photo)
    further = [_fit(first, small, other, n, model) for n, other in enumerate(others, 2)]
    # A large misfit means that the sensitivities are off, and those of the first capture too.
    misfits = [misfit for capture in further if (misfit := capture.record["misfit"]) > _MUCH_DOUBT]
    floor = max(noise.floor for capture in further for noise in capture.sensor.noise)
    own = (
        first.sensor.noise
        if first.noise_is_given
        else [Noise(max(n.floor, floor), n.shot) for n in first.sensor.noise]
    )
    return replace(
        first,
        photo=_stacked(first.photo, further),
        sensor=Sensor.stack(
            [first.sensor.with_noise(own), *(capture.sensor for capture in further)]
        ),
        first_channels=first.sensor.channels,
        noise_is_given=True,
        assumptions=merged(
            first.assumptions,
            *(other.assumptions.only(Guess.CAMERA) for other in others),  # the rest was fitted
            *(assume(Guess.CAMERA, error=misfit) for misfit in misfits),
        ),
        notes=first.notes | {"further_captures": [capture.record for capture in further]},
        remarks=(
            *dict.fromkeys(remark for each in measurements for remark in each.remarks),
            *(_describe(capture.record) for capture in further),
        ),
    )


def _is_copy(first: Measurement, other: Measurement) -> bool:
    """Whether the first capture was given again. Even its noise is then the same."""
    if not _is_repeat(first.sensor, other.sensor) or not np.array_equal(
        sample_rows(first.photo), sample_rows(other.photo), equal_nan=True
    ):
        return False
    caveat(f"A further capture is a copy of {first.photo.name}, so it is not used.")
    return True


def _fit(
    first: Measurement, small: Shrunk, other: Measurement, number: int, model: Model
) -> _Further:
    linear, generic = _smooth_prediction(first.sensor, other.sensor)
    placed = place(first, small, other, number, linear.mean(axis=0))
    name, photo = placed.name, placed.photo
    usable = ~placed.unmatched & (small.clipped == 0) & (placed.clipped < 1e-3)
    white = 1.0 if first.absolute else exposure_white(small.pixels)
    sample = _sample(first, small, other, placed.small, usable, white, model, generic)
    if sample is None:
        raise InputError(
            f"{name} and {first.photo.name} share no part that is lit and not clipped in both. "
            "Check their exposures, and that they show one view."
        )
    is_calibrated = first.profile is not None and other.profile is not None
    agreement = fit_agreement(
        sample,
        is_absolute=first.absolute and other.absolute,
        is_calibrated=is_calibrated,
    )
    if agreement.shading > _MOST_SHADING or agreement.outliers > 0.5:
        raise InputError(
            f"{name} does not show the same scene as {first.photo.name}, or not as described: "
            "no exposure makes their colours agree. Check each one's camera, illuminant and filter."
        )
    gains = np.exp(agreement.log_gain[0]) * agreement.white
    noise = [level.scaled(gain) for level, gain in zip(other.sensor.noise, gains, strict=True)]
    if not other.noise_is_given:
        floor = _measured_noise(first, photo, other.sensor, agreement, usable)
        noise = [Noise(max(level.floor, floor), level.shot) for level in noise]
    mean = other.sensor.with_noise(noise).mean_noise
    levels = 2 * mean.floor**2 + first.sensor.mean_noise.floor**2, 2 * mean.shot
    matching = matching_for(
        sample,
        agreement,
        linear,
        levels,
        placed.unmatched,
        small.block,
        is_calibrated=is_calibrated,
    )

    # An error in proportion to the signal is nearest to photon noise, at a typical brightness.
    doubt = float(np.hypot(agreement.doubt, _LEAST_MISFIT))
    # If the first capture's tone curve is a guess too, every error bar allows for that already.
    if Guess.TONE in other.assumptions and Guess.TONE not in first.assumptions:
        doubt = max(doubt, _TONE_MISFIT)
        caveat(
            f"The tone curve of {name} can only be guessed, so it is given less weight. "
            "A chart (--chart) or a raw file does better."
        )
    shot = doubt**2 * 0.3 * white
    sensor = other.sensor.with_noise([Noise(level.floor, level.shot + shot) for level in noise])
    record = placed.record | {"exposure": float(np.exp(-agreement.log_gain[0])), "misfit": doubt}
    if _is_repeat(first.sensor, other.sensor):
        caveat(
            f"{name} has the same camera and illuminant as the first capture, so it only lowers "
            "the noise. If its light differed, give its own --illuminant or --filter."
        )
    elif doubt > _MUCH_DOUBT:
        caveat(
            f"{name} differs from what the first capture implies by more than materials explain, "
            "so it is given little weight. Check each one's camera and illuminant, or add a chart."
        )
    note_unmatched(placed)
    return _Further(photo, sensor, matching, record)


def _describe(record: dict[str, Any]) -> str:
    return (
        "Combined with {source} ({camera} under {illuminant}), at {exposure:.2f} times the "
        "exposure and trusted to {misfit:.1%}."
    ).format(**record)


def _is_repeat(first: Sensor, other: Sensor) -> bool:
    """Whether a sensor measures nothing that the first does not."""
    return bool(np.trace(_smooth_prediction(first, other)[1]) < _LEAST_MISFIT**2)


def _smooth_prediction(first: Sensor, other: Sensor) -> tuple[Floats, Floats]:
    """Return the matrix that predicts one sensor from another, and its error's covariance."""
    prior = 0.5 * smooth_kernel(first.wavelengths, 80) + 50
    known, wanted = first.matrix, other.matrix
    linear = wanted @ prior @ known.T @ np.linalg.pinv(known @ prior @ known.T, 1e-9)
    error = wanted - linear @ known
    return linear, error @ prior @ error.T


def _sample(
    first: Measurement,
    small: Shrunk,
    other: Measurement,
    moved: Floats,
    usable: Mask,
    white: float,
    model: Model,
    generic: Floats,
) -> Sample | None:
    """Choose lit pixels away from edges, and predict the further capture at each."""
    rows, columns = usable.shape
    side = 5 if min(rows, columns) >= 64 else 1
    ours, theirs = (
        np.atleast_3d(cv2.blur(np.nan_to_num(v), (side, side))) for v in (small.pixels, moved)
    )
    usable = usable & np.isfinite(small.pixels.sum(axis=2) + moved.sum(axis=2))
    usable = cv2.erode(usable.astype(np.uint8), np.ones((side, side), np.uint8)) > 0
    rng = np.random.default_rng(0)
    candidates = np.flatnonzero(usable)
    y, x = np.divmod(rng.choice(candidates, min(len(candidates), 6 * _SAMPLE), False), columns)
    brightness = np.sqrt(np.mean(ours[y, x].astype(float) ** 2, axis=1))
    is_lit = (brightness > _DARKEST * min(white, brightness.max(initial=0))) & (
        theirs[y, x].sum(axis=1) > 0
    )
    y, x, brightness = y[is_lit][:_SAMPLE], x[is_lit][:_SAMPLE], brightness[is_lit][:_SAMPLE, None]
    if not len(y):
        return None

    colours, to_other = ours[y, x] / white, other.sensor.matrix.T * white
    conditions = Conditions(first.sensor.with_noise(0.0), denoise=False)
    predicted = model.recover_colours(colours, conditions)[0] @ to_other / brightness
    covariance = np.broadcast_to(generic, (len(y), *generic.shape))
    if model.can_draw:
        draws = model.draw(colours, conditions, _DRAWS, rng) @ to_other / brightness[..., None]
        draws -= draws.mean(axis=1, keepdims=True)
        covariance = draws.mT @ draws / (_DRAWS - 1)
    noise = other.sensor.variance(theirs[y, x]).mean(axis=1, keepdims=True) / side**2
    floor = (_LEAST_MISFIT**2 + (noise + (3e-4 * white) ** 2) / brightness**2)[..., None]
    places = (2 * np.column_stack([x, y]) + 1) * small.block / first.photo.shape[1::-1] - 1
    return Sample(
        places,
        ours[y, x] / brightness,
        theirs[y, x] / brightness,
        predicted,
        covariance + floor * np.eye(len(generic)),
    )


def _measured_noise(
    first: Measurement, photo: Photo, sensor: Sensor, agreement: Agreement, usable: Mask
) -> float:
    """Return the noise that the stacked channels show, which a file of floats does not state."""
    rows, columns, _ = photo.shape
    ours, theirs = concurrently(lambda: sample_rows(first.photo), lambda: sample_rows(photo))
    places = np.stack(np.meshgrid(np.arange(columns), sampled_rows(photo)), axis=-1)
    corrected = agreement.corrected(ours, theirs, (2 * places + 1) / (columns, rows) - 1)
    blocks = places * usable.shape[::-1] // (columns, rows)
    corrected[~usable[blocks[..., 1], blocks[..., 0]]] = np.nan
    return estimate_noise(np.dstack([ours, corrected]), Sensor.stack([first.sensor, sensor]))


def _stacked(first: Photo, further: Sequence[_Further]) -> Photo:
    height, width, given = first.shape
    offsets = np.cumsum([given, *(capture.photo.shape[2] for capture in further)]).tolist()

    def read(rows: slice) -> Strip:
        top, bottom, _ = rows.indices(height)
        pixels, marks = first.read(rows)
        stack = np.empty((bottom - top, width, offsets[-1]), np.float32)
        flags = np.zeros(stack.shape[:2], np.uint8) if marks is None else marks.copy()
        for capture, offset in zip(further, offsets, strict=False):
            other, clipped = capture.photo.read(rows)
            if clipped is not None:
                other = np.where(
                    (clipped & np.uint8(Flag.CLIPPED))[..., None], np.float32("nan"), other
                )
            _match(
                read_only(pixels),
                read_only(other),
                capture.matching,
                top,
                height,
                offset,
                stack,
                flags,
            )
        return Strip(stack, flags)

    return replace(first, shape=(height, width, offsets[-1]), read=read)


def _match(
    first: Floats,
    other: Floats,
    matching: Matching,
    top: int,
    height: int,
    offset: int,
    stack: Floats,
    flags: Any,
) -> None:
    counts = (0,) * first.shape[2], (0,) * other.shape[2]
    in_parallel(
        lambda a, b: match_rows(
            first[a:b],
            other[a:b],
            matching,
            counts,
            top + a,
            height,
            offset,
            stack[a:b],
            flags[a:b],
        ),
        len(first),
        _ROWS_A_BLOCK,
    )
