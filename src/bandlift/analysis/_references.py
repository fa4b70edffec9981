"""Checking each photo's white reference against those of the other photos in a run.

A reference may read differently because the exposure changed, which is what it is there for. Then
the whole picture changes with it. If it changes alone, it has moved, or is covered or shaded.
"""

from collections.abc import Iterable
from statistics import mode
from typing import NamedTuple

import numpy as np

from bandlift._aliases import Floats
from bandlift._caveats import gathering
from bandlift.calibration._capture import Setup
from bandlift.calibration._sampling import sample_rows
from bandlift.calibration._white import reference_reading
from bandlift.errors import InputError

_CELLS = 8  # along each side of a picture
_STEADY = np.log(1.05)  # a lamp drifts by less, and a third of a stop is more
_CHANGED = np.log(1.25)


class Exposure(NamedTuple):
    """The logs of a reference's reading (channels,), and of a coarse picture over that."""

    white: Floats
    picture: Floats


def exposure_of(setup: Setup) -> Exposure | None:
    """Read a photo's white reference and a coarse picture, if it has such a reference."""
    if setup.white_patch is None:
        return None
    with gathering(quiet=True, alone=True):  # the recovery will give these caveats
        photo = setup.open(setup.photo)
    white = np.log(reference_reading(photo, setup.white_patch))
    cells = np.nan_to_num(sample_rows(photo), posinf=0, neginf=0)
    for axis in (0, 1):
        starts = np.arange(_CELLS) * cells.shape[axis] // _CELLS
        sizes = np.diff(starts, append=cells.shape[axis]).clip(1)
        cells = np.add.reduceat(cells, starts, axis) / np.expand_dims(sizes, (1 - axis, 2))
    cells = cells.reshape(_CELLS**2, -1)
    # Black is noise, so it gets a floor that moves with the exposure.
    return Exposure(white, np.log(cells.clip(0) + np.abs(cells).mean(axis=0) / 20 + 1e-20) - white)


class UsualExposure:
    """What most photos of a run have in common: their exposure, their view, both or neither."""

    def __init__(self, exposures: Iterable[Exposure | None]) -> None:
        known = [each for each in exposures if each is not None]
        self._channels = mode(sorted(len(each.white) for each in known)) if known else 0
        known = [each for each in known if len(each.white) == self._channels]
        if not known:
            return
        whites, pictures = map(np.array, zip(*known, strict=True))
        # In a tie, the brighter reference is the likelier card.
        self._white = np.quantile(whites, 0.5, axis=0, method="higher")
        self._picture = np.quantile(pictures, 0.5, axis=0, method="lower")
        self._steady = int(np.sum(np.abs(whites - self._white).max(axis=1) < _STEADY))
        self._is_fixed = self._steady >= max(3, 0.75 * len(known))
        distances = np.median(np.abs(pictures - self._picture).max(axis=2), axis=1)
        self._has_one_view = np.sum(distances < _CHANGED) >= max(2, len(known) / 2)

    def check(self, exposure: Exposure | None) -> None:
        """Refuse a photo whose reference has changed, although its picture has not changed so."""
        if exposure is None or len(exposure.white) != self._channels:
            return
        shifts = exposure.picture - self._picture
        shift, change = np.median(shifts, axis=0), np.abs(exposure.white - self._white).max()
        if self._is_fixed:
            is_suspect = change > _CHANGED
        else:
            is_same_view = self._has_one_view and np.median(np.abs(shifts - shift)) < _CHANGED
            is_suspect = is_same_view and not (change < _STEADY and self._steady > 1)
        if is_suspect and np.abs(shift).max() > _CHANGED:
            raise InputError(
                "Beside the rest of its picture, the white reference is "
                f"{np.exp(np.abs(shift).max()):.2g} times as "
                f"{'dark' if shift[np.abs(shift).argmax()] > 0 else 'bright'} as in most of the "
                "other photos. The card has moved, or is covered or shaded, here or in those. "
                "Run it apart from them with its own --white, or mark the card in each photo's "
                "labels (spectrum --white-label)."
            )
