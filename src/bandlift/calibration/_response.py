"""Applying a profile's response to a photo, as `Response` does to a few values."""

from dataclasses import replace

import numpy as np

from bandlift._aliases import Floats
from bandlift._compiled import in_parallel, kernel, read_only
from bandlift.calibration._profile import Profile, Response
from bandlift.calibration._sampling import sample_rows
from bandlift.calibration._white import Lighting
from bandlift.errors import InputError
from bandlift.formats._photos import Photo, Strip

_BLOCK = 2**16
_KINDS = {"raw": "a raw file", "linear": "linear data", "srgb": "a developed photo"}


def check_same_kind(photo: Photo, profile: Profile) -> None:
    """Refuse a profile that was made from another kind of photo, or by another camera."""
    differences = [
        (_KINDS[profile.space], _KINDS[photo.space]),
        (
            f"a photo of {len(profile.response.white)} channels",
            f"a photo of {photo.shape[2]} channels",
        ),
    ]
    if photo.space == "raw" and profile.body and photo.camera_name:
        differences.append((f"a photo by a {profile.body}", f"a photo by a {photo.camera_name}"))
    for made_from, given in differences:
        if made_from != given:
            raise InputError(
                f"The profile was made from {made_from} ({profile.source}), but {photo.name} is "
                f"{given}. Calibrate with a chart photographed and saved in the same way."
            )


def mean_value(photo: Photo) -> float:
    """Return the mean of a sample of the photo, above zero. Flare grows with it."""
    sample = sample_rows(photo)
    return float(np.mean(np.where(np.isfinite(sample), sample, 0).clip(1e-20), dtype=np.float64))


def calibrated(
    photo: Photo, profile: Profile, lighting: Lighting | None, shading: Lighting | None = None
) -> Photo:
    """Return the photo through a profile, with the light everywhere as at the chart's centre.

    `lighting` is what a white card read, and `shading` is what the chart showed after that.
    """
    response = profile.response
    photo = _linearised(photo, response)
    if lighting is not None:
        corners = profile.corners or ((0, 0), photo.shape[1::-1])
        level = response.linearised(lighting.at(np.mean(corners, axis=0, keepdims=True)))
        lighting = replace(lighting, cells=response.linearised(lighting.cells))
        photo = lighting.evened(photo, level[0])
    if shading is not None:
        photo = shading.evened(photo, np.ones(photo.shape[2]))
    return _corrected(photo, response)


def _linearised(photo: Photo, response: Response) -> Photo:
    """Return the photo with its tone curve undone."""
    if response.tone is None:
        return photo
    gains = response.tone.astype(np.float32)

    def read(rows: slice) -> Strip:
        pixels, flags = photo.read(rows)
        result = np.empty(pixels.shape, np.float32)
        source, target = read_only(pixels.reshape(-1)), result.reshape(-1)
        in_parallel(lambda a, b: _undo_tone(source[a:b], gains, target[a:b]), len(source), _BLOCK)
        return Strip(result, flags)

    noise = photo.noise and photo.noise.scaled(float(np.median(gains)))
    return replace(photo, read=read, noise=noise)


def _corrected(photo: Photo, response: Response) -> Photo:
    """Return a linearised photo balanced, without its flare, and with its colours unmixed."""
    channels = photo.shape[2]
    matrix = np.eye(channels) if response.matrix is None else response.matrix
    terms = matrix / response.white, matrix @ response.flare, 1 / response.white
    mixing, flare, gains = (np.array(term, np.float32, order="C") for term in terms)
    shares = gains / np.float32(channels * response.toe)

    def read(rows: slice) -> Strip:
        pixels, flags = photo.read(rows)
        result = np.empty(pixels.shape, np.float32)
        source, target = read_only(pixels.reshape(-1, channels)), result.reshape(-1, channels)
        in_parallel(
            lambda a, b: _correct(source[a:b], mixing, flare, shares, target[a:b]),
            len(source),
            _BLOCK,
        )
        return Strip(result, flags)

    noise = photo.noise and photo.noise.scaled(float(gains.mean()))
    return replace(photo, read=read, noise=noise)


# Each kernel's arithmetic is simple enough to round alike wherever a value lies in a strip.
@kernel
def _undo_tone(values: Floats, gains: Floats, result: Floats) -> None:
    last = len(gains) - 1
    for index in range(len(values)):
        value = values[index]
        place = np.sqrt(np.float64(min(value, 1))) * last if value > 0 else 0.0
        knot = min(int(place), last - 1)
        result[index] = value * (gains[knot] + (place - knot) * (gains[knot + 1] - gains[knot]))


@kernel
def _correct(pixels: Floats, mixing: Floats, flare: Floats, shares: Floats, result: Floats) -> None:
    count, channels = pixels.shape
    for index in range(count):
        share = 0.0
        for channel in range(channels):
            share += shares[channel] * pixels[index, channel]
        share = min(max(share, 0.0), 1.0)
        for channel in range(channels):
            total = -share * flare[channel]
            for other in range(channels):
                total += mixing[channel, other] * pixels[index, other]
            result[index, channel] = total
