"""Evening out the light, from a photo of a white card that fills the frame."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift.calibration._sampling import shrink
from bandlift.errors import InputError
from bandlift.formats._photos import Photo, Strip

_CELLS = 96
_BLUR = 1.5  # in cells: enough to lose the card's grain and dust, and keep a lamp's beam
_MOST_CLIPPED = 0.01
_DIMMEST = 0.03
_MOST_MARKED, _MARK = 0.02, 0.1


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
    if small.clipped.mean() > _MOST_CLIPPED:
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
