"""From the measurements of several captures to one, in the first capture's pixels.

Colour captures are aligned and then made to agree. One band cannot predict another, so with single
bands a difference in exposure cannot be told from the scene's colour, and their values are kept.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat
from bandlift._compiled import in_parallel, one_blas_thread, read_only
from bandlift._strips import row_spans
from bandlift.calibration._agreement import Agreement, Sample, fit_agreement, match_pixels
from bandlift.calibration._assumptions import Guess, assume, merged
from bandlift.calibration._measurement import Measurement
from bandlift.calibration._sampling import (
    DARK,
    LEAST_ERROR,
    WORKING_SIDE,
    Shrunk,
    estimate_noise,
    exposure_white,
    sample_rows,
    sampled_rows,
    shrink,
)
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo, Strip
from bandlift.models._base import Conditions, Model, smooth_kernel
from bandlift.registration._alignment import align_views, mismatch, parallax
from bandlift.registration._warping import CUBIC, enlargement, rows_needed, warped
from bandlift.sensors._sensor import Noise, Sensor

_SAMPLE, _DRAWS = 300, 32  # pixels that a capture is fitted on, and spectra drawn for each
_MUCH_DOUBT = 0.015  # of the signal: more error than this is blamed on the sensitivities
_TONE_MISFIT = 0.012  # what an unknown tone curve leaves in the colours; set by hand


class _Further(NamedTuple):
    """A further capture, in the first one's pixels.

    Attributes:
        measurement: Its photo is flagged `UNMATCHED` where it does not reach. Its notes are what a
            cube's metadata keeps of it.
        unmatched: Those pixels of the first capture's working copy where it does not reach, or
            the pictures' structure differs.
        agreement: What makes it agree with the first, unless that is a single band.
        floor: The noise that its channels and the first's show together, if that was measured.
    """

    measurement: Measurement
    unmatched: Mask
    agreement: Agreement | None = None
    floor: float = 0


@one_blas_thread()
def combine(measurements: Sequence[Measurement], model: Model) -> Measurement:
    """Align captures to the first, make them agree with it, and stack their channels.

    Pixels that a further capture cannot be matched at are marked with `Flag.UNMATCHED`.
    """
    first = measurements[0]
    others = [other for other in measurements[1:] if not _is_copy(first, other)]
    if len(used := [first, *others]) < len(measurements):
        caveat(f"A further capture is a copy of {first.photo.name}, so it is not used.")
    if not others:
        return first
    is_new = not all(_is_repeat(first, other) for other in others)
    for each in used:
        if is_new and each.photo.is_grey and each.setup.camera is None:
            raise InputError(
                f"{each.photo.name} is greyscale, so it can be combined only if its spectral "
                "sensitivity is known. Give that as camera (--camera). A flat one serves "
                "behind a narrow --filter."
            )
    are_bands = first.sensor.channels < 3 and is_new
    is_absolute = all(each.absolute for each in used) if are_bands else first.absolute
    if are_bands and not is_absolute:
        caveat(
            "The first capture has too few channels to tell the others' exposures, so a white "
            "is taken to read the same in all. Give each a white reference (--white)."
        )

    small, *theirs = in_parallel(lambda n, _: _working_copy(used[n].photo), len(used))
    further = []
    for number, (other, its_small) in enumerate(zip(others, theirs, strict=True), 2):
        placed, moved = _placed(first, small, other, its_small, number)
        further.append(placed if are_bands else _agreed(first, small, placed, moved, model))

    floor = max(capture.floor for capture in further) * (not first.noise_is_given)
    others = [capture.measurement for capture in further]
    sensors = first.sensor.with_noise_of_at_least(Noise(floor)), *(each.sensor for each in others)
    return replace(
        first,
        photo=_stacked(first.photo, further, small.block),
        sensor=Sensor.stack(sensors),
        first_channels=first.sensor.channels,
        noise_is_given=not are_bands or all(each.noise_is_given for each in used),
        absolute=is_absolute,
        assumptions=merged(first.assumptions, *(each.assumptions for each in others)),
        notes=first.notes | {"further_captures": [each.notes for each in others]},
        remarks=(
            *dict.fromkeys(remark for each in used for remark in each.remarks),
            *map(_describe, others),
        ),
    )


def _smooth_prediction(first: Sensor, other: Sensor) -> tuple[Floats, Floats]:
    """Return the matrix that predicts one sensor from another, and its error's covariance."""
    prior = 0.5 * smooth_kernel(first.wavelengths, 80) + 50
    known, wanted = first.matrix, other.matrix
    linear = wanted @ prior @ known.T @ np.linalg.pinv(known @ prior @ known.T, 1e-9)
    error = wanted - linear @ known
    return linear, error @ prior @ error.T


def _is_repeat(first: Measurement, other: Measurement) -> bool:
    """Whether a capture's sensor measures nothing that the first's does not."""
    return bool(np.trace(_smooth_prediction(first.sensor, other.sensor)[1]) < LEAST_ERROR**2)


def _is_copy(first: Measurement, other: Measurement) -> bool:
    """Whether the first capture was given again. Even its noise is then the same."""
    a, b = first.photo, other.photo
    spans = row_spans(a.shape[0], a.shape[1] * a.shape[2])
    are_equal = (np.array_equal(a.read(s).pixels, b.read(s).pixels, True) for s in spans)
    return a.shape == b.shape and _is_repeat(first, other) and all(are_equal)


def _working_copy(photo: Photo) -> Shrunk:
    return shrink(photo, -(-max(photo.shape[:2]) // WORKING_SIDE))


def _placed(
    first: Measurement, small: Shrunk, other: Measurement, theirs: Shrunk, number: int
) -> tuple[_Further, Floats]:
    """Align a capture to the mix of the first one's channels that looks most like it.

    Also return it in the pixels of the first's working copy, and NaN where it is of no use.
    """
    name = f"capture {number}" if other.photo.name == "the photo" else Path(other.photo.name).name
    mix = _smooth_prediction(first.sensor, other.sensor)[0].mean(axis=0)
    mix = np.ones_like(mix) if len(mix) < 3 else mix
    ours, channels = small.pixels @ mix.astype(np.float32), other.sensor.channels
    evenly = np.full(channels, 1 / channels, np.float32)
    homography = align_views(ours, theirs.pixels @ evenly)
    if homography is None:
        raise InputError(
            f"{name} does not show the same scene as {first.photo.name}: no alignment "
            "makes them alike. Combine only captures of one view, or recover each photo by itself."
        )
    clipped = (theirs.clipped > 0) * np.uint8(Flag.CLIPPED)
    moved, flags = warped(theirs.pixels, homography, ours.shape, clipped, weights=CUBIC)
    is_outside = flags & np.uint8(Flag.UNMATCHED) > 0
    differing = parallax if len(mix) < 3 else mismatch
    unmatched = is_outside | differing(ours, np.where(is_outside, ours, moved @ evenly))
    if unmatched.mean() > 0.05:
        caveat(
            f"{name} could not be matched over {unmatched.mean():.0%} of the picture, where it "
            "does not reach or something moved. There the first capture is used alone, and flagged."
        )
    moved[unmatched | (flags > 0) | (small.clipped > 0)] = np.nan
    to_pixels = [enlargement(each.block, each.block) for each in (theirs, small)]
    homography = to_pixels[0] @ homography @ np.linalg.inv(to_pixels[1])
    record = {
        "source": name,
        "channels": channels,
        "camera": other.camera_name,
        "illuminant": other.illuminant.name,
        **({"filter": other.notes["filter"]} if "filter" in other.notes else {}),
        "homography": homography.tolist(),
    }
    photo = _resampled(other.photo, homography, first.photo.shape[:2])
    return _Further(replace(other, photo=photo, notes=record), unmatched), moved


def _resampled(photo: Photo, homography: Floats, shape: tuple[int, int]) -> Photo:
    """Return a photo at the places where a homography takes the pixels of this shape."""
    if photo.shape[:2] == shape and np.allclose(homography, np.eye(3), rtol=0, atol=1e-9):
        return photo
    held = range(0), photo.read(slice(0, 1))

    def read(wanted: slice) -> Strip:
        nonlocal held
        rows, (have, strip) = range(shape[0])[wanted], held
        needed = rows_needed(homography, rows, shape[1], photo.shape[0])
        if needed.start < have.start or needed.stop > have.stop:
            # The more a photo is turned, the more rows the next strips share with this one.
            extra = max(len(needed) - len(rows), 0) * (len(rows) > 1)
            have = range(photo.shape[0])[max(needed.start - extra, 0) : needed.stop + extra]
            held = _, strip = have, photo.read(slice(have.start, have.stop))
        size, tops = (len(rows), shape[1]), (rows.start, have.start)
        return Strip(*warped(strip.pixels, homography, size, strip.flags, weights=CUBIC, tops=tops))

    return replace(photo, shape=(*shape, photo.shape[2]), read=read)


def _agreed(
    first: Measurement, small: Shrunk, placed: _Further, moved: Floats, model: Model
) -> _Further:
    """Fit an aligned capture's faults, and settle how far it is trusted."""
    other, name = placed.measurement, placed.measurement.notes["source"]
    white = 1.0 if first.absolute else exposure_white(sample_rows(first.photo))
    sample = _sample(first, small, white, other.sensor, moved, model)
    if sample is None:
        raise InputError(
            f"{name} and {first.photo.name} share no part that is lit and not clipped in both. "
            "Check their exposures, and that they show one view."
        )
    is_absolute = first.absolute and other.absolute
    is_calibrated = first.profile is not None and other.profile is not None
    linear = _smooth_prediction(first.sensor, other.sensor)[0]
    agreement = fit_agreement(sample, linear, is_absolute=is_absolute, is_calibrated=is_calibrated)
    if agreement is None:
        raise InputError(
            f"{name} does not show the same scene as {first.photo.name}, or not as described: "
            "no exposure makes their colours agree. Check each one's camera, illuminant and filter."
        )
    gains = np.exp(agreement.log_gain[0]) * agreement.white.astype(float)
    sensor = other.sensor.with_noise([*map(Noise.scaled, other.sensor.noise, gains)])
    floor = 0.0
    if not other.noise_is_given:  # a file of floats does not state its noise
        stack = _stacked(first.photo, [placed._replace(agreement=agreement)], small.block)
        floor = estimate_noise(_matched_rows(stack), Sensor.stack([first.sensor, sensor]))
    sensor = sensor.with_noise_of_at_least(Noise(floor))
    variance = 2 * sensor.mean_noise.floor**2 + first.sensor.mean_noise.floor**2
    agreement = agreement._replace(noise=(float(variance), 2.0 * sensor.mean_noise.shot))

    doubt = float(np.hypot(agreement.doubt, LEAST_ERROR))
    assumptions = other.assumptions.only(Guess.CAMERA)  # the rest was fitted
    if doubt > _MUCH_DOUBT:  # the sensitivities are off, and so are those of the first capture
        assumptions |= assume(Guess.CAMERA, error=doubt)
        caveat(
            f"{name} differs from what the first capture implies by more than materials explain, "
            "so it is given little weight. Check each one's camera and illuminant, or add a chart."
        )
    # If the first capture's tone curve is a guess too, every error bar allows for that already.
    if Guess.TONE in other.assumptions and Guess.TONE not in first.assumptions:
        doubt = float(np.hypot(doubt, _TONE_MISFIT))
        caveat(
            f"The tone curve of {name} can only be guessed, so it is given less weight. "
            "A chart (--chart) or a raw file does better."
        )
    if _is_repeat(first, other):
        caveat(
            f"{name} has the first capture's camera and illuminant, so it only lowers the noise. "
            "If its light differed, give its --illuminant or --filter."
        )
    # An error in proportion to the signal is nearest to photon noise, at a typical brightness.
    shot = doubt**2 * 0.3 * white
    sensor = sensor.with_noise([Noise(level.floor, level.shot + shot) for level in sensor.noise])
    notes = other.notes | {"exposure": float(np.exp(-agreement.log_gain[0])), "misfit": doubt}
    other = replace(other, sensor=sensor, assumptions=assumptions, notes=notes)
    return _Further(other, placed.unmatched, agreement, floor)


def _sample(
    first: Measurement, small: Shrunk, white: float, sensor: Sensor, moved: Floats, model: Model
) -> Sample | None:
    """Choose lit pixels away from edges, and predict a further capture's sensor at each."""
    usable = np.isfinite(np.einsum("yxc->yx", small.pixels) + np.einsum("yxc->yx", moved))
    side = 5 if min(usable.shape) >= 64 else 1
    square = np.ones((side, side), np.uint8)
    inner = cv2.erode(usable.view(np.uint8), square, borderValue=(0,))
    rng, candidates = np.random.default_rng(0), np.flatnonzero(inner)
    chosen = rng.choice(candidates, min(len(candidates), 6 * _SAMPLE), False)
    y, x = np.unravel_index(chosen, usable.shape)
    down, across = np.indices((side, side)).reshape(2, -1, 1) - side // 2
    ours, theirs = (v[y + down, x + across].mean(0, float) for v in (small.pixels, moved))
    brightness = np.sqrt(np.mean(ours**2, axis=1))
    is_lit = brightness > 2 * DARK * min(white, brightness.max(initial=0))
    if not len(lit := np.flatnonzero(is_lit & (theirs.sum(axis=1) > 0))[:_SAMPLE]):
        return None
    ours, theirs, brightness = ours[lit], theirs[lit], brightness[lit, None]

    colours, to_other = (ours / white).astype(np.float32), sensor.matrix.T * white
    conditions = Conditions(first.sensor.with_noise(0.0), denoise=False)
    predicted = model.recover_colours(colours, conditions)[0] @ to_other / brightness
    error = _smooth_prediction(first.sensor, sensor)[1]
    if model.can_draw:
        draws = model.draw(colours, conditions, _DRAWS, rng) @ to_other / brightness[..., None]
        draws -= draws.mean(axis=1, keepdims=True)
        error = draws.mT @ draws / (_DRAWS - 1)
    noise = sensor.variance(theirs).mean(axis=1, keepdims=True) / side**2
    floor = (LEAST_ERROR**2 + (noise + (3e-4 * white) ** 2) / brightness**2)[..., None]
    places = (2 * np.column_stack([x, y])[lit] + 1) * small.block / first.photo.shape[1::-1] - 1
    covariance = error + floor * np.eye(sensor.channels)
    return Sample(places, brightness, ours / brightness, theirs / brightness, predicted, covariance)


def _matched_rows(stack: Photo) -> Floats:
    """Return some rows of stacked captures, with NaN where they are flagged."""
    rows = sampled_rows(stack)[:: 1 + stack.shape[1] // WORKING_SIDE]  # a wide photo needs fewer
    strips = (stack.read(slice(row, row + 1)) for row in rows)
    return np.vstack([np.where(np.atleast_3d(np.array(bits)), np.nan, row) for row, bits in strips])


def _describe(further: Measurement) -> str:
    fit = ", at {exposure:.2f} times the exposure and trusted to {misfit:.1%}"
    sentence = "Combined with {source} ({camera} under {illuminant})"
    return (sentence + fit * ("misfit" in further.notes)).format(**further.notes) + "."


def _stacked(first: Photo, further: Sequence[_Further], block: int) -> Photo:
    """Return a photo with the channels of all the captures, which agree or are flagged."""
    (height, width, given), photos = first.shape, [each.measurement.photo for each in further]
    offsets = np.cumsum([given, *(photo.shape[2] for photo in photos)]).tolist()
    y, x = (((2 * np.arange(size) + 1) / size - 1).astype(np.float32) for size in (height, width))
    down, across = np.arange(height) // block, np.arange(width) // block

    def read(rows: slice) -> Strip:
        (pixels, marks), strips = first.read(rows), [photo.read(rows) for photo in photos]
        stack = np.empty((*pixels.shape[:2], offsets[-1]), np.float32)
        flags = np.zeros(stack.shape[:2], np.uint8) if marks is None else marks.copy()

        def fill(start: int, stop: int) -> None:
            part = slice(start, stop)
            ours, out = read_only(pixels[part].reshape(-1, given)), stack[part]
            out = out.reshape(len(ours), -1)
            for each, (values, bits), at in zip(further, strips, offsets, strict=False):
                bad = each.unmatched.take(down[rows][part], 0, mode="clip")
                bad = bad.take(across, 1, mode="clip").ravel()
                theirs = read_only(values[part].reshape(len(ours), -1))
                if bits is not None:
                    # A clipped band still says more than nothing does, so it is only flagged.
                    kept = np.uint8(0 if each.agreement else Flag.CLIPPED)
                    flags[part] |= bits[part] & kept
                    bad |= bits[part].ravel() & ~kept > 0
                if each.agreement:
                    gains = each.agreement.gains(x, y[rows][part]).ravel()
                    match_pixels(ours, theirs, gains, each.agreement, out, at, bad)
                else:
                    bad |= ~np.isfinite(theirs).all(axis=1)
                    # Only the first capture is used there, so the others need only be plausible.
                    out[:, :given] = ours
                    out[:, at : at + theirs.shape[1]] = np.where(bad[:, None], ours[:, :1], theirs)
                flags[part] |= bad.reshape(-1, width) * np.uint8(Flag.UNMATCHED)

        in_parallel(fill, len(pixels), 16)
        return Strip(stack, flags)

    return replace(first, shape=(height, width, offsets[-1]), read=read)
