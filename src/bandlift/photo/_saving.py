"""Recovering a photo straight to disk."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift.cube import Cube, Flag
from bandlift.formats.cubes import check_output, open_cube, write_strips
from bandlift.photo._lazy import channels_last
from bandlift.photo._options import PhotoOptions, PhotoSource
from bandlift.photo._plan import Plan, plan_recovery
from bandlift.reduction import Reduction

_FLAGS = {
    Flag.CLIPPED: "clipped in the file",
    Flag.OUT_OF_GAMUT: "outside the model's gamut",
    Flag.BRIGHTER_THAN_WHITE: "brighter than the white reference",
    Flag.NO_DATA: "without data",
}


@dataclass
class Report:
    """What a user should know of a written cube.

    Attributes:
        assumptions: From `Plan.describe`.
        remarks: What else the user should be told of how the photo was taken, as sentences.
        pixels: How many the cube has.
        flagged: How many of them have each flag.
        storage_error: The largest error that 16-bit storage added to a value.
    """

    assumptions: str
    remarks: tuple[str, ...] = ()
    pixels: int = 0
    flagged: Counter[Flag] = field(default_factory=Counter)
    storage_error: float | None = None

    @classmethod
    def of(cls, plan: Plan) -> "Report":
        """Return the report of a plan, with no pixel counted yet."""
        return cls(plan.describe(), plan.measurement.remarks)

    def counting(self, strips: Iterable[Cube]) -> Iterator[Cube]:
        """Yield some strips, and count their pixels and flags on the way."""
        for strip in strips:
            self.pixels += strip.shape[0] * strip.shape[1]
            if strip.flags is not None and strip.flags.any():
                for flag in _FLAGS:
                    self.flagged[flag] += int(np.count_nonzero(strip.flags & np.uint8(flag)))
            yield strip

    def describe(self) -> str:
        """Return what the cube is and how far to trust it, to follow its name and a colon."""
        shares = [
            f"{_percent(count / self.pixels)} {words}"
            for flag, words in _FLAGS.items()
            if (count := self.flagged[flag])
        ]
        text = f"Flagged pixels: {', '.join(shares)}." if shares else "No pixel is flagged."
        if self.storage_error is not None:
            text += f" Storing 16 bits changed no value by more than {self.storage_error:.2g}."
        return "\n".join((f"{self.assumptions} {text}", *self.remarks))


def _percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"


def storage_error(path: PathLike, storage: str) -> float | None:
    """Return the largest error that a written cube's storage added, if it has 16 bits."""
    if not storage.startswith("uint16"):
        return None
    with open_cube(path) as reader:
        return reader.metadata.get("storage_error")


def input_files(photo: PhotoSource, options: PhotoOptions) -> list[PathLike]:
    """Return everything that a recovery is given as a path or a name."""
    given = (photo, *vars(options).values())
    return [item for item in given if isinstance(item, str | os.PathLike)]


def reduced_strips(
    plan: Plan, reduction: Reduction, rows: range | None = None, progress: Progress = no_progress
) -> Iterator[Cube]:
    """Yield some or all rows of the reduced cube, computing no others."""
    rows = range(reduction.output_rows(plan.shape)) if rows is None else rows
    top = reduction.area(plan.shape)[0].start
    start, stop = (top + row * reduction.binning for row in (rows.start, rows.stop))
    return reduction.stream(plan.strips(start, stop, progress), plan.shape, start)


def write_plan(
    plan: Plan,
    out: PathLike,
    reduction: Reduction,
    storage: str,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Write a planned cube strip by strip."""
    report = Report.of(plan)
    strips = report.counting(reduced_strips(plan, reduction, None, progress))
    height = reduction.output_rows(plan.shape)
    write_strips(strips, out, rows=height, overwrite=overwrite, storage=storage)
    report.storage_error = storage_error(out, storage)
    return report


def recover_to_file(
    photo: PhotoSource,
    options: PhotoOptions,
    out: PathLike,
    *,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Write a photo's cube strip by strip."""
    check_output(out, overwrite=overwrite, storage=storage, inputs=input_files(photo, options))
    plan = plan_recovery(channels_last(photo), options)
    return write_plan(plan, out, reduction or Reduction(), storage, overwrite, progress)
