"""Checking each photo's white reference, its card, against those of the other photos in a run.

A card may read differently because the exposure or the light changed, which is what it is there
for. Then the whole picture changes with it. If it changes alone, it has moved, or is covered or
shaded. That shows best where the photos share an exposure or a view. Where they share neither, a
card is still as even as the others, has their colour, and leaves nothing brighter than white.
"""

from collections.abc import Iterable
from statistics import mode
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import gathering
from bandlift.calibration._capture import Setup
from bandlift.calibration._sampling import shrink
from bandlift.calibration._white import reference_reading
from bandlift.errors import InputError

_CELLS = 8  # along each side of a picture
_MOST_BLOCKS = 256  # along its longer side
_STEADY = np.log(1.05)  # a lamp drifts by less, and a third of a stop is more
_CHANGED = np.log(1.25)  # a smaller difference is never taken for a fault


class CardReading(NamedTuple):
    """What a photo shows of its card. Each is a logarithm.

    Attributes:
        white: The card's mean, (channels,).
        picture: A coarse picture over that, (cells, channels).
        tints: Over the card's colour, the picture's usual one and its brightest, (2, channels).
        brightest: The highest reflectance of any area as large as the card.
        unevenness: The ratio of the card's lighter parts to its darker ones.
    """

    white: Floats
    picture: Floats
    tints: Floats
    brightest: float
    unevenness: float


def read_card(setup: Setup) -> CardReading | None:
    """Read a photo's card, if it has one."""
    if setup.white_patch is None:
        return None
    with gathering(quiet=True, alone=True):  # the recovery will give these caveats
        photo = setup.open(setup.photo)
    white = reference_reading(photo, setup.white_patch)
    x, y, width, height = map(int, setup.white_patch)
    side = min(width, height)
    parts = shrink(photo, side // 3, slice(y, y + height), slice(x, x + width)).pixels
    darker, lighter = np.quantile(
        np.nan_to_num(parts / white, nan=1).mean(2).clip(1e-3), (0.1, 0.9)
    )
    small = shrink(photo, max(side // 2, max(photo.shape[:2]) // _MOST_BLOCKS))
    cells = np.nan_to_num(small.pixels / white).clip(0)
    # Highlights are small and lamps are clipped, so neither counts as a bright surface.
    lit = np.where(small.clipped[..., None] > 0, 0, cells)
    for axis in (0, 1):
        lit = np.minimum(lit, np.roll(lit, 1, axis))
        starts = np.arange(_CELLS) * cells.shape[axis] // _CELLS
        sizes = np.diff(starts, append=cells.shape[axis]).clip(1)
        cells = np.add.reduceat(cells, starts, axis) / np.expand_dims(sizes, (1 - axis, 2))
    cells = cells.reshape(_CELLS**2, -1)
    picture = np.log(cells + cells.mean(axis=0) / 20 + 1e-20)  # black is noise, so it gets a floor
    brightest = np.log(lit.max(axis=(0, 1)).clip(1) * setup.white_reflectance)
    tints = _colour(np.array([np.median(picture, axis=0), brightest]))
    return CardReading(np.log(white), picture, tints, brightest.max(), np.log(lighter / darker))


def _colour(logs: Floats) -> Floats:
    return np.asarray(logs - logs.mean(axis=-1, keepdims=True))


class UsualCard:
    """What most photos of a run have in common: their exposure, their view, both or neither.

    It is made from some of them, each with its reading.
    """

    def __init__(self, readings: Iterable[tuple[Setup, CardReading | None]]) -> None:
        self._readings = {str(setup.photo): card for setup, card in readings}
        known = [each for each in self._readings.values() if each is not None]
        self._channels = mode(sorted(len(each.white) for each in known)) if known else 0
        if not (known := [each for each in known if len(each.white) == self._channels]):
            return
        whites, pictures, tints, brightest, unevenness = map(np.array, zip(*known, strict=True))
        # In a tie, the brighter reference is the likelier card.
        self._usual = usual = CardReading(
            np.quantile(whites, 0.5, axis=0, method="higher"),
            np.quantile(pictures, 0.5, axis=0, method="lower"),
            np.median(tints, axis=0),
            *map(float, np.median([brightest, unevenness], axis=1)),
        )
        self._steady = int(np.sum(np.abs(whites - usual.white).max(axis=1) < _STEADY))
        self._is_fixed = self._steady >= max(3, 0.75 * len(known))
        distances = np.median(np.abs(pictures - usual.picture).max(axis=2), axis=1)
        self._has_one_view = np.sum(distances < _CHANGED) >= max(2, len(known) / 2)
        self._colour = np.median(_colour(whites), axis=0)
        alike = np.sum(np.ptp(whites - self._colour, axis=1) < _CHANGED / 2)
        self._has_one_light, self._is_majority = alike >= max(3, 0.75 * len(known)), len(known) > 2

    def check(self, setup: Setup) -> None:
        """Refuse a photo whose card has changed, although the rest of it has not changed so."""
        card = self._readings.get(str(setup.photo)) or read_card(setup)
        if card and len(card.white) == self._channels and (fault := self._fault(card)):
            raise InputError(
                f"{fault} The card has moved, or is covered or shaded, here or in the others. Run "
                "this photo apart from them with its own --white, or mark the card in each photo "
                "(--labels with --white-label)."
            )

    def _fault(self, card: CardReading) -> str | None:
        usual, shifts = self._usual, card.picture - self._usual.picture
        shift, change = np.median(shifts, axis=0), np.abs(card.white - usual.white).max()
        if change < _STEADY and self._steady > 1:
            return None
        is_same_view = self._has_one_view and np.median(np.abs(shifts - shift)) < _CHANGED
        if (change > _CHANGED if self._is_fixed else is_same_view) and abs(shift).max() > _CHANGED:
            return (
                "Beside the rest of its picture, the white reference is "
                f"{np.exp(abs(shift).max()):.2g} times as "
                f"{'dark' if shift[abs(shift).argmax()] > 0 else 'bright'} as in most others."
            )
        if not self._is_majority:
            return None
        if card.unevenness > 2 * usual.unevenness + _CHANGED:
            return "The white reference is far less even than in most of the other photos."
        if usual.brightest < _CHANGED and card.brightest > 1.5 * _CHANGED:
            return (
                f"A surface reads {np.exp(card.brightest):.2g} times as bright as a perfect "
                "white, unlike any in most of the other photos."
            )
        # Under another light, the picture and its brightest surfaces would have that cast too.
        cast = _colour(card.white) - self._colour
        is_alone = np.all((usual.tints - card.tints) @ cast > 0.75 * cast @ cast)
        if self._has_one_light and np.ptp(cast) > _CHANGED and is_alone:
            return "The white reference has changed colour, and the rest of its picture has not."
        return None
