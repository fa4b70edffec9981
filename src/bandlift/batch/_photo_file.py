"""Recovering one photo to one file, in this process or on Dask workers."""

from typing import Any, Unpack

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift.formats._opening import protecting_inputs
from bandlift.photo._options import Keywords, Photos, as_captures, resolve_options, takes_keywords
from bandlift.photo._plan import open_plan
from bandlift.photo._recovery import Report, check_destination, write_plan
from bandlift.reduction import Reduction


@takes_keywords
def recover_file(
    photo: Photos,
    out: PathLike,
    *,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress = no_progress,
    **options: Unpack[Keywords],
) -> Report:
    """Recover a photo to a file, strip by strip, as ``bandlift recover`` does.

    Args:
        photo: As for `recover`.
        out: The cube's file. Its suffix names the format.
        reduction: A crop, binning or choice of bands to apply to the cube.
        storage: As for `write_cube`.
        overwrite: Whether `out` may replace a file.
        workers: Share the strips among this many Dask workers on this machine.
        scheduler: The address of a Dask scheduler whose workers share the disks, or its `Client`.
        progress: Called with the steps done and the steps in all.
        **options: As for `recover`, but that `std` is on by default.

    Returns:
        What the cube assumes, and how many of its pixels are flagged.

    Example:
        >>> import numpy as np
        >>> from bandlift import Reduction, recover_file
        >>> grey = np.full((8, 8, 3), 0.5)
        >>> recover_file(grey, "grey.hdr", reduction=Reduction(binning=2)).pixels
        16
    """
    options.setdefault("std", True)
    with protecting_inputs():
        resolved, captures = resolve_options(**options), as_captures(photo)
        check_destination(out, captures, resolved, overwrite=overwrite, storage=storage)
    if workers is None and scheduler is None:
        return write_plan(
            open_plan(captures, resolved), out, reduction, storage, overwrite, progress
        )

    from bandlift.batch import open_runner
    from bandlift.batch._photo_tasks import PhotoJob, make_on_workers

    loaded = tuple(map(resolved.loaded, captures))
    job = PhotoJob(resolved, reduction or Reduction(), storage)
    with open_runner(workers, scheduler) as runner:
        return make_on_workers(runner, job, loaded, out, overwrite=overwrite, progress=progress)
