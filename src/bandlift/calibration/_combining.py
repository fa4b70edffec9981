"""From the measurements of several captures to one, in the first capture's pixels.

Colour captures are aligned and then made to agree. One band cannot predict another, so with single
bands a difference in exposure cannot be told from the scene's colour, and their values are kept.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift._caveats import caveat
from bandlift._compiled import in_parallel, on_one_blas_thread, read_only
from bandlift._strips import row_spans
from bandlift.calibration._agreement import Agreement, Sample, fit_agreement, match_rows
from bandlift.calibration._assumptions import Assumptions, Guess, assume, merged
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
from bandlift.sensors._noise import Noise
from bandlift.sensors._sensor import Sensor

_SAMPLE, _DRAWS = 600, 32
_MUCH_DOUBT = 0.015
_TONE_MISFIT = 0.012  # what an unknown tone curve leaves in the colours; set by hand
_READ_AHEAD = 128  # rows; neighbouring strips of a turned photo need nearly the same ones


class _First(NamedTuple):
    """The first capture, with its working copy, its sampled rows and the level of its white."""

    measurement: Measurement
    small: Shrunk
    rows: Floats
    white: float


class _Further(NamedTuple):
    """A further capture, in the first one's pixels.

    Attributes:
        photo: Flagged `UNMATCHED` where it does not reach.
        sensor: With the noise that it is trusted to.
        assumptions: Those that fitting it has not settled.
        small: It, in the pixels of the first capture's working copy, and NaN where it is clipped.
        unmatched: Those pixels where it does not reach, or the pictures' structure differs.
        record: What a cube's metadata keeps of it.
        agreement: What makes it agree with the first, unless that is a single band.
        noise: As `match_rows` takes it.
        floor: The noise that its channels and the first's show together, if that was measured.
    """

    photo: Photo
    sensor: Sensor
    assumptions: Assumptions
    small: Floats
    unmatched: Mask
    record: dict[str, Any]
    agreement: Agreement | None = None
    noise: tuple[float, float] = 0, 0
    floor: float = 0


@on_one_blas_thread
def combine(measurements: Sequence[Measurement], model: Model) -> Measurement:
    """Align captures to the first, make them agree with it, and stack their channels.

    Pixels that a further capture cannot be matched at are marked with `Flag.UNMATCHED`.
    """
    first, rows = measurements[0], sample_rows(measurements[0].photo)
    others = []
    for other in measurements[1:]:
        linear, error = _smooth_prediction(first.sensor, other.sensor)
        is_repeat = np.trace(error) < LEAST_ERROR**2  # it measures nothing new
        if is_repeat and _is_copy(first.photo, rows, other.photo):
            caveat(f"A further capture is a copy of {first.photo.name}, so it is not used.")
        else:
            others.append((other, linear, error, is_repeat))
    if not others:
        return first
    used = [first, *(other for other, *_ in others)]
    is_new = not all(is_repeat for *_, is_repeat in others)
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
    base = _First(first, small, rows, 1.0 if first.absolute else exposure_white(rows))
    further = []
    for n, (other, linear, error, is_repeat) in enumerate(others):
        mix = np.ones(first.sensor.channels) if are_bands else linear.mean(axis=0)
        found = _placed(base, other, theirs[n], n + 2, mix)
        found = found if are_bands else _agreed(base, other, found, linear, error, model)
        further.append(found)
        if is_repeat and not are_bands:
            caveat(
                f"{found.record['source']} has the first capture's camera and illuminant, so it "
                "only lowers the noise. If its light differed, give its --illuminant or --filter."
            )

    floor = max(capture.floor for capture in further) * (not first.noise_is_given)
    noise = [Noise(max(level.floor, floor), level.shot) for level in first.sensor.noise]
    return replace(
        first,
        photo=_stacked(first.photo, further, small.block),
        sensor=Sensor.stack([first.sensor.with_noise(noise), *(each.sensor for each in further)]),
        first_channels=first.sensor.channels,
        noise_is_given=not are_bands or all(each.noise_is_given for each in used),
        absolute=is_absolute,
        assumptions=merged(first.assumptions, *(capture.assumptions for capture in further)),
        notes=first.notes | {"further_captures": [capture.record for capture in further]},
        remarks=(
            *dict.fromkeys(remark for each in used for remark in each.remarks),
            *(_describe(capture.record) for capture in further),
        ),
    )


def _smooth_prediction(first: Sensor, other: Sensor) -> tuple[Floats, Floats]:
    """Return the matrix that predicts one sensor from another, and its error's covariance."""
    prior = 0.5 * smooth_kernel(first.wavelengths, 80) + 50
    known, wanted = first.matrix, other.matrix
    linear = wanted @ prior @ known.T @ np.linalg.pinv(known @ prior @ known.T, 1e-9)
    error = wanted - linear @ known
    return linear, error @ prior @ error.T


def _is_copy(first: Photo, rows: Floats, other: Photo) -> bool:
    """Whether the first capture was given again. Even its noise is then the same."""
    spans = row_spans(first.shape[0], first.shape[1] * first.shape[2])
    return (
        first.shape == other.shape
        and np.array_equal(rows, sample_rows(other), equal_nan=True)
        and all(np.array_equal(first.read(s).pixels, other.read(s).pixels, True) for s in spans)
    )


def _working_copy(photo: Photo) -> Shrunk:
    return shrink(photo, -(-max(photo.shape[:2]) // WORKING_SIDE))


def _placed(base: _First, other: Measurement, theirs: Shrunk, number: int, mix: Floats) -> _Further:
    """Align a capture to the mix of the first one's channels that looks most like it."""
    name = f"capture {number}" if other.photo.name == "the photo" else Path(other.photo.name).name
    ours, channels = base.small.pixels @ mix.astype(np.float32), other.sensor.channels
    evenly = np.full(channels, 1 / channels, np.float32)
    homography = align_views(ours, theirs.pixels @ evenly)
    if homography is None:
        raise InputError(
            f"{name} does not show the same scene as {base.measurement.photo.name}: no alignment "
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
    moved[flags > 0] = np.nan
    to_pixels = [enlargement(each.block, each.block) for each in (theirs, base.small)]
    homography = to_pixels[0] @ homography @ np.linalg.inv(to_pixels[1])
    record = {
        "source": name,
        "channels": channels,
        "camera": other.camera_name,
        "illuminant": other.illuminant.name,
        **({"filter": other.notes["filter"]} if "filter" in other.notes else {}),
        "homography": homography.tolist(),
    }
    photo = _resampled(other.photo, homography, base.measurement.photo.shape[:2])
    return _Further(photo, other.sensor, other.assumptions, moved, unmatched, record)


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
            ahead = _READ_AHEAD * (len(rows) > 1)
            have = range(photo.shape[0])[max(needed.start - ahead // 4, 0) : needed.stop + ahead]
            held = _, strip = have, photo.read(slice(have.start, have.stop))
        size, tops = (len(rows), shape[1]), (rows.start, have.start)
        return Strip(*warped(strip.pixels, homography, size, strip.flags, weights=CUBIC, tops=tops))

    return replace(photo, shape=(*shape, photo.shape[2]), read=read)


def _agreed(
    base: _First, other: Measurement, placed: _Further, linear: Floats, error: Floats, model: Model
) -> _Further:
    """Fit an aligned capture's faults, and settle how far it is trusted."""
    first, name = base.measurement, placed.record["source"]
    usable = ~placed.unmatched & (base.small.clipped == 0)
    usable &= np.isfinite(np.einsum("yxc->yx", np.dstack([base.small.pixels, placed.small])))
    sample = _sample(base, placed, usable, error, model)
    if sample is None:
        raise InputError(
            f"{name} and {first.photo.name} share no part that is lit and not clipped in both. "
            "Check their exposures, and that they show one view."
        )
    is_absolute = first.absolute and other.absolute
    is_calibrated = first.profile is not None and other.profile is not None
    agreement = fit_agreement(sample, linear, is_absolute=is_absolute, is_calibrated=is_calibrated)
    if agreement is None:
        raise InputError(
            f"{name} does not show the same scene as {first.photo.name}, or not as described: "
            "no exposure makes their colours agree. Check each one's camera, illuminant and filter."
        )
    gains = np.exp(agreement.log_gain[0]) * agreement.white.astype(float)
    floor = 0 if other.noise_is_given else _measured_noise(base, placed, agreement, usable)
    noise = [level.scaled(gain) for level, gain in zip(other.sensor.noise, gains, strict=True)]
    noise = [Noise(max(level.floor, floor), level.shot) for level in noise]
    mean = other.sensor.with_noise(noise).mean_noise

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
    # An error in proportion to the signal is nearest to photon noise, at a typical brightness.
    shot = doubt**2 * 0.3 * base.white
    return placed._replace(
        sensor=other.sensor.with_noise([Noise(level.floor, level.shot + shot) for level in noise]),
        assumptions=assumptions,
        record=placed.record | {"exposure": float(np.exp(-agreement.log_gain[0])), "misfit": doubt},
        agreement=agreement,
        floor=floor,
        noise=(2 * mean.floor**2 + first.sensor.mean_noise.floor**2, 2.0 * mean.shot),
    )


def _sample(
    base: _First, other: _Further, usable: Mask, error: Floats, model: Model
) -> Sample | None:
    """Choose lit pixels away from edges, and predict the further capture at each."""
    first, small, _, white = base
    side = 5 if min(usable.shape) >= 64 else 1
    square = np.ones((side, side), np.uint8)
    inner = cv2.erode(usable.view(np.uint8), square, borderValue=(0,))
    rng, candidates = np.random.default_rng(0), np.flatnonzero(inner)
    chosen = rng.choice(candidates, min(len(candidates), 6 * _SAMPLE), False)
    y, x = np.unravel_index(chosen, usable.shape)
    down, across = np.indices((side, side)).reshape(2, -1, 1) - side // 2
    ours, theirs = (v[y + down, x + across].mean(0, float) for v in (small.pixels, other.small))
    brightness = np.sqrt(np.mean(ours**2, axis=1))
    is_lit = brightness > 2 * DARK * min(white, brightness.max(initial=0))
    if not len(lit := np.flatnonzero(is_lit & (theirs.sum(axis=1) > 0))[:_SAMPLE]):
        return None
    ours, theirs, brightness = ours[lit], theirs[lit], brightness[lit, None]

    colours, to_other = (ours / white).astype(np.float32), other.sensor.matrix.T * white
    conditions = Conditions(first.sensor.with_noise(0.0), denoise=False)
    predicted = model.recover_colours(colours, conditions)[0] @ to_other / brightness
    if model.can_draw:
        draws = model.draw(colours, conditions, _DRAWS, rng) @ to_other / brightness[..., None]
        draws -= draws.mean(axis=1, keepdims=True)
        error = draws.mT @ draws / (_DRAWS - 1)
    noise = other.sensor.variance(theirs).mean(axis=1, keepdims=True) / side**2
    floor = (LEAST_ERROR**2 + (noise + (3e-4 * white) ** 2) / brightness**2)[..., None]
    places = (2 * np.column_stack([x, y])[lit] + 1) * small.block / first.photo.shape[1::-1] - 1
    covariance = error + floor * np.eye(other.sensor.channels)
    return Sample(places, brightness, ours / brightness, theirs / brightness, predicted, covariance)


def _measured_noise(base: _First, other: _Further, agreement: Agreement, usable: Mask) -> float:
    """Return the noise that the stacked channels show, which a file of floats does not state."""
    rows, columns, _ = other.photo.shape
    few = slice(None, None, 1 + columns // WORKING_SIDE)  # a wide photo needs fewer rows
    places = np.stack(np.meshgrid(np.arange(columns), sampled_rows(other.photo)[few]), axis=-1)
    ours, theirs = base.rows[few], sample_rows(other.photo)[few]
    theirs = agreement.corrected(ours, theirs, (2 * places + 1) / (columns, rows) - 1)
    blocks = places * usable.shape[::-1] // (columns, rows)
    theirs[~usable[blocks[..., 1], blocks[..., 0]]] = np.nan
    sensor = Sensor.stack([base.measurement.sensor, other.sensor])
    return estimate_noise(np.dstack([ours, theirs]), sensor)


def _describe(record: dict[str, Any]) -> str:
    fit = ", at {exposure:.2f} times the exposure and trusted to {misfit:.1%}"
    sentence = "Combined with {source} ({camera} under {illuminant})" + fit * ("misfit" in record)
    return sentence.format(**record) + "."


def _stacked(first: Photo, further: Sequence[_Further], block: int) -> Photo:
    height, width, given = first.shape
    offsets = np.cumsum([given, *(capture.photo.shape[2] for capture in further)]).tolist()
    down, across = (
        np.minimum(np.arange(size) // block, blocks - 1)
        for size, blocks in zip((height, width), further[0].unmatched.shape, strict=True)
    )
    heights = ((2 * np.arange(height) + 1) / height - 1).astype(np.float32)

    def read(rows: slice) -> Strip:
        pixels, marks = first.read(rows)
        strips = [capture.photo.read(rows) for capture in further]
        stack = np.empty((*pixels.shape[:2], offsets[-1]), np.float32)
        flags = np.zeros(stack.shape[:2], np.uint8) if marks is None else marks.copy()

        def fill(start: int, stop: int) -> None:
            part, ours = slice(start, stop), read_only(pixels[start:stop])
            for capture, (values, bits), offset in zip(further, strips, offsets, strict=False):
                is_unmatched = capture.unmatched[down[rows][part]].take(across, axis=1)
                theirs = read_only(values[part])
                if bits is not None:
                    # A clipped band still says more than nothing does, so it is only flagged.
                    kept = np.uint8(0 if capture.agreement else Flag.CLIPPED)
                    flags[part] |= bits[part] & kept
                    is_unmatched |= bits[part] & ~kept > 0
                if capture.agreement:
                    counts = (0,) * given, (0,) * theirs.shape[2]
                    where = heights[rows][part], offset, stack[part], is_unmatched
                    match_rows(ours, theirs, capture.agreement, capture.noise, counts, *where)
                else:
                    is_unmatched |= ~np.isfinite(theirs).all(axis=2)
                    # Only the first capture is used there, so the others need only be plausible.
                    theirs = np.where(is_unmatched[..., None], ours[..., :1], theirs)
                    stack[part, :, :given] = ours
                    stack[part, :, offset : offset + theirs.shape[2]] = theirs
                flags[part] |= is_unmatched * np.uint8(Flag.UNMATCHED)

        in_parallel(fill, len(pixels), 16)
        return Strip(stack, flags)

    return replace(first, shape=(height, width, offsets[-1]), read=read)
