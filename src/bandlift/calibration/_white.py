"""White balance: making a perfect white read 1, by a neutral patch or by a photo of a card."""

from dataclasses import dataclass, replace

import numpy as np

from bandlift._aliases import Array, Floats, Rectangle
from bandlift.calibration._sampling import shrink
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._photos import Photo, Strip
from bandlift.sensors._camera import Camera
from bandlift.sensors._colorimetry import XYZ_TO_SRGB, observer
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._matrix import band_responses
from bandlift.sensors._sensor import Sensor

_MOST_CLIPPED_PATCH, _MOST_CLIPPED_CARD = 0.1, 0.01
# Ratios between linear channels. Greys in real photos reach 4.4, and a grey under tungsten reads 8
# in sRGB that was never balanced. Between the two, the tint decides.
_USUAL_CAST, _MOST_CAST = 4.5, 9.0
# Green squared over red times blue. Lamps give 1 to 2, and a camera's own channels up to 5.
_TINTS = {"sRGB": (0.4, 4.0), "camera": (0.4, 12.0)}

_CELLS = 96
_BLUR = 1.5  # in cells: enough to lose the card's grain and dust, and keep a lamp's beam
_DIMMEST = 0.03
_MOST_MARKED, _MARK = 0.02, 0.1


def balanced(photo: Photo, white: Floats) -> Photo:
    """Return the photo divided by what a perfect white reads in each channel."""
    # One gain for every value of a row lets NumPy run along it, not three values at a time.
    gains = np.tile(1 / white, (photo.shape[1], 1)).astype(np.float32)

    def read(rows: slice) -> Strip:
        pixels, flags = photo.read(rows)
        return Strip(pixels * gains, flags)

    noise = photo.noise and photo.noise.scaled(float(np.mean(1 / white)))
    return replace(photo, read=read, noise=noise)


def reference_reading(photo: Photo, rectangle: Rectangle) -> Floats:
    """Return each channel's mean over a white reference, or say why it is no use."""
    rows, columns, _ = photo.shape
    try:
        x, y, width, height = (int(number) for number in rectangle)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError("white must be four numbers: x, y, width and height.") from error
    where = f"The white reference {x},{y},{width},{height}"
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise InputError(
            f"{where} is not inside {photo.name}, which is {columns} x {rows} pixels. "
            "Give x, y, width and height from the top left of the upright photo."
        )
    pixels, flags = photo.read(slice(y, y + height))
    if flags is not None and np.mean(flags[:, x : x + width] & Flag.CLIPPED) > _MOST_CLIPPED_PATCH:
        raise InputError(
            f"{where} is clipped in {photo.name}, so its true level is unknown. Use a grey patch "
            "with its white_reflectance, or a shorter exposure."
        )
    patch = pixels[:, x : x + width]
    patch = patch[np.isfinite(patch).all(axis=2)]
    if not len(patch) or np.any((reading := patch.mean(axis=0, dtype=np.float64)) <= 0):
        raise InputError(f"{where} is black or empty in {photo.name}. Choose a lit, neutral patch.")
    return np.asarray(reading)


def check_neutral(
    white: Floats, photo: Photo, camera: Camera | Sensor | None, illuminant: Illuminant | None
) -> None:
    """Refuse a white reference whose colour no ordinary lamp could give to a grey.

    Only three channels are judged. A filter, or an illuminant that is named, may explain any cast.
    Raw files are judged later, by their camera's own sensitivities.
    """
    if len(white) != 3 or photo.space == "raw" or isinstance(camera, Sensor):
        return
    casts = [white]
    if illuminant is not None:
        unbalanced = band_responses(camera or observer(), illuminant, np.array([550.0]))
        expected = unbalanced[:, 0] if camera else XYZ_TO_SRGB @ unbalanced[:, 0]
        if expected.min() <= expected.max() / _MOST_CAST**2:
            return
        casts.append(white / expected)
    low, high = _TINTS["camera" if camera else "sRGB"]
    for red, green, blue in casts:
        cast = max(red, green, blue) / min(red, green, blue)
        if cast < _USUAL_CAST or (cast < _MOST_CAST and low < green**2 / (red * blue) < high):
            return
    raise not_neutral(photo, white)


def not_neutral(photo: Photo, cast: Floats) -> InputError:
    """Return the refusal of a coloured white reference."""
    ratios = " : ".join(f"{value:.1f}" for value in cast / cast.min())
    return InputError(
        f"The white reference for {photo.name} is strongly coloured (R : G : B = {ratios}), and no "
        "ordinary lamp makes a grey look so. Choose a white or grey patch. If the light really has "
        "that colour, give its spectrum (--illuminant)."
    )


def keeps_channel_gains(camera: Camera) -> bool:
    """Whether the sensitivities share one scale. Many tables scale each to its own peak or area."""
    sizes = camera.curves.max(axis=1), camera.curves.sum(axis=1)
    return len(camera.curves) == 1 or all(np.ptp(size) > 0.02 * size.max() for size in sizes)


@dataclass(frozen=True, eq=False)
class Lighting:
    """What white reads across the frame.

    Attributes:
        cells: Its value at the centre of each square cell, (rows, columns, channels).
        side: A cell's side, in the photo's pixels.
    """

    cells: Floats
    side: int

    def at(self, points: Floats) -> Floats:
        """Return its value (count, channels) at each (x, y) in the photo."""
        across = _blend(self.cells.swapaxes(0, 1), points[:, 0] / self.side)
        return np.array(
            [
                _blend(line, y[None] / self.side)[0]
                for line, y in zip(across, points[:, 1], strict=True)
            ]
        )

    def evened(self, photo: Photo, level: Floats) -> Photo:
        """Return the photo as if white read `level` (channels,) all over."""
        rows, columns = ((np.arange(size) + 0.5) / self.side for size in photo.shape[:2])
        logs = np.log(level / self.cells)
        gains = np.exp(_blend(logs.swapaxes(0, 1), columns)).swapaxes(0, 1)
        gains = np.ascontiguousarray(gains, np.float32)

        def read(wanted: slice) -> Strip:
            pixels, flags = photo.read(wanted)
            result = _blend(gains, rows[wanted])
            result *= pixels
            return Strip(result, flags)

        noise = photo.noise and photo.noise.scaled(float(np.exp(logs.mean())))
        return replace(photo, read=read, noise=noise)


def read_lighting(card: Photo, photo: Photo) -> Lighting:
    """Return the smooth light on a card, or say why its photo cannot even out this one."""
    where = "The white card" if card.name == "the photo" else f"The white card {card.name}"
    if (card.shape, card.space) != (photo.shape, photo.space):
        raise InputError(
            f"{where} is {_described(card)}, but {photo.name} is {_described(photo)}. Photograph "
            "the card with the same camera, framing and file format."
        )
    small = shrink(card, -(-max(card.shape[:2]) // _CELLS))
    if small.clipped.mean() > _MOST_CLIPPED_CARD:
        raise InputError(
            f"{where} is clipped over {small.clipped.mean():.0%} of the frame, so the light "
            "there is unknown. Photograph it with a shorter exposure."
        )
    cells = small.pixels
    if not np.all(cells > _DIMMEST * np.abs(np.quantile(cells, 0.9, axis=(0, 1)))):
        raise InputError(
            f"{where} has parts that are black, in deep shadow or without data. "
            "The card must fill the frame, and be lit all over."
        )
    logs = np.log(cells)
    smooth = _smoothed(logs)
    if np.mean(np.abs(logs - smooth).mean(axis=2) > _MARK) > _MOST_MARKED:
        raise InputError(
            f"{where} shows edges or marks, which would be printed onto the cube. "
            "Photograph a plain card that fills the frame."
        )
    # A second pass, with specks held near the first, keeps them out of the light.
    return Lighting(np.exp(_smoothed(logs.clip(smooth - 0.03, smooth + 0.03))), small.block)


def _described(photo: Photo) -> str:
    kind = "developed" if photo.space == "srgb" else photo.space
    return "{}, {} x {} pixels by {} channels".format(kind, *photo.shape[1::-1], photo.shape[2])


def _smoothed(cells: Floats) -> Floats:
    """Blur without flattening a slope at the edges, and sharpen once to keep a peak's height."""
    import cv2

    reach = int(4 * _BLUR)

    def blurred(plane: Floats) -> Floats:
        padded = np.pad(plane, reach, "reflect", reflect_type="odd")
        return np.asarray(cv2.GaussianBlur(padded, (0, 0), _BLUR), float)[
            reach:-reach, reach:-reach
        ]

    planes = np.moveaxis(cells, -1, 0)
    return np.stack([blurred(2 * plane - blurred(plane)) for plane in planes], axis=-1)


def _blend(cells: Floats, places: Array) -> Floats:
    """Interpolate along the first axis, going on straight for a cell beyond the end centres."""
    places = (places - 0.5).clip(-1.5, len(cells) + 0.5)
    before = np.floor(places).clip(0, max(len(cells) - 2, 0)).astype(int)
    result: Floats = cells[np.minimum(before + 1, len(cells) - 1)]
    result -= cells[before]
    result *= (places - before).astype(cells.dtype).reshape(-1, *[1] * (cells.ndim - 1))
    result += cells[before]
    return result
