"""Recovering a photo straight to disk."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift.calibration._capture import Capture
from bandlift.cube import Cube, Flag
from bandlift.formats.cubes import check_output, write_strips
from bandlift.photo._options import Options, paths_among
from bandlift.photo._plan import Plan
from bandlift.reduction import Reduction

_FLAGS = {
    Flag.CLIPPED: "clipped in the file",
    Flag.OUT_OF_GAMUT: "outside the model's gamut",
    Flag.BRIGHTER_THAN_WHITE: "brighter than the white reference",
    Flag.NO_DATA: "without data",
    Flag.UNFAMILIAR: "unlike anything in the model",
    Flag.UNMATCHED: "from the first capture alone",
}


@dataclass
class Report:
    """What a user should know of a written cube.

    Attributes:
        assumptions: From `Plan.describe`.
        remarks: What else the user should be told of how the photo was taken, as sentences.
        caveats: Each doubt about the cube, as in its metadata.
        pixels: How many the cube has.
        flagged: How many of them have each flag.
        storage_error: The largest error that 16-bit storage added to a value.
    """

    assumptions: str
    remarks: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    pixels: int = 0
    flagged: Counter[Flag] = field(default_factory=Counter)
    storage_error: float | None = None

    @classmethod
    def of(cls, plan: Plan) -> "Report":
        """Return the report of a plan, with no pixel counted yet."""
        return cls(plan.describe(), plan.measurement.remarks, tuple(plan.metadata["caveats"]))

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


def reduced_strips(
    plan: Plan, reduction: Reduction, rows: range | None = None, progress: Progress = no_progress
) -> Iterator[Cube]:
    """Yield some or all rows of the reduced cube, computing no others."""
    rows = range(reduction.output_rows(plan.shape)) if rows is None else rows
    top = reduction.area(plan.shape)[0].start
    start, stop = (top + row * reduction.binning for row in (rows.start, rows.stop))
    return reduction.stream(plan.strips(start, stop, progress), plan.shape, start)


def check_destination(
    out: PathLike,
    captures: Sequence[Capture],
    options: Options,
    *,
    overwrite: bool,
    storage: str = "float32",
) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    inputs = [
        *options.inputs,
        *(path for each in captures for path in paths_among(*vars(each).values())),
    ]
    check_output(out, overwrite=overwrite, storage=storage, inputs=inputs)


def write_plan(
    plan: Plan,
    out: PathLike,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Report:
    """Write a planned cube strip by strip."""
    report, reduction = Report.of(plan), reduction or Reduction()
    strips = report.counting(reduced_strips(plan, reduction, None, progress))
    rows = reduction.output_rows(plan.shape)
    report.storage_error = write_strips(
        strips, out, rows=rows, overwrite=overwrite, storage=storage
    )
    return report
