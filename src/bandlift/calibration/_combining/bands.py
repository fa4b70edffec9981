"""Stacking single bands, as from a camera with a lens for each.

One band cannot predict another, so a difference in exposure cannot be told from the scene's colour.
The bands are aligned, and their values are kept.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bandlift._caveats import caveat
from bandlift.calibration._assumptions import merged
from bandlift.calibration._combining.placing import Placed, note_unmatched, place, working_copy
from bandlift.calibration._measurement import Measurement
from bandlift.cube import Flag
from bandlift.formats._photos import Photo, Strip
from bandlift.sensors._sensor import Sensor


def combine_bands(measurements: Sequence[Measurement]) -> Measurement:
    """Align captures to a first one that has too few channels to predict them, and stack them."""
    first, *others = measurements
    small, weights = working_copy(first.photo), np.ones(first.sensor.channels)
    further = [place(first, small, other, n, weights) for n, other in enumerate(others, 2)]
    for placed in further:
        note_unmatched(placed)
    is_absolute = all(each.absolute for each in measurements)
    if not is_absolute:
        caveat(
            "The first capture has too few channels to tell the others' exposures, so a white "
            "is taken to read the same in all. Give each a white reference (--white)."
        )
    return replace(
        first,
        photo=_stacked(first.photo, further, small.block),
        sensor=Sensor.stack([each.sensor for each in measurements]),
        first_channels=first.sensor.channels,
        noise_is_given=all(each.noise_is_given for each in measurements),
        absolute=is_absolute,
        assumptions=merged(*(each.assumptions for each in measurements)),
        notes=first.notes | {"further_captures": [placed.record for placed in further]},
        remarks=(
            *dict.fromkeys(remark for each in measurements for remark in each.remarks),
            f"Combined with {', '.join(placed.name for placed in further)}.",
        ),
    )


def _stacked(first: Photo, further: Sequence[Placed], block: int) -> Photo:
    height, width, given = first.shape
    photos = [first, *(placed.photo for placed in further)]
    differs = np.any([placed.unmatched for placed in further], axis=0)
    down, across = (
        np.minimum(np.arange(size) // block, blocks - 1)
        for size, blocks in zip((height, width), differs.shape, strict=True)
    )

    def read(rows: slice) -> Strip:
        strips = [photo.read(rows) for photo in photos]
        stack = np.dstack([pixels for pixels, _ in strips])
        is_missing = ~np.isfinite(stack).all(axis=2)
        is_unmatched = is_missing | differs[down[rows]][:, across]
        flags = np.zeros(stack.shape[:2], np.uint8)
        for _, marks in strips[1:]:
            if marks is not None:
                flags |= marks & np.uint8(Flag.CLIPPED)
        flags[is_unmatched] = Flag.UNMATCHED
        if (marks := strips[0][1]) is not None:
            flags |= marks
        # Only the first capture is used there, so the others need only be plausible.
        stack[is_unmatched, given:] = stack[is_unmatched, :1]
        return Strip(stack, flags)

    return replace(first, shape=(height, width, sum(p.shape[2] for p in photos)), read=read)
