"""Many photos or frames, resumably, in this process or on Dask."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from bandlift.batch._runner import Runner
from bandlift.errors import InputError, require

FORMAT_NAMES = ("hdr", "npz", "npy", "mat", "tif", "exr", "zarr")
"""What a folder's cubes may be written as. The first, ENVI, is the default."""


def open_runner(workers: int | None, scheduler: Any) -> AbstractContextManager[Runner]:
    """Start local workers, or join a scheduler by its address or client, or use this process."""
    if workers is None and scheduler is None:
        return nullcontext(Runner())
    if workers is not None and scheduler is not None:
        raise InputError("Give --workers to start workers here or --scheduler, not both.")
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")
    require("distributed", extra="cluster", purpose="Running on workers")
    from bandlift.batch._cluster import joined, started

    return joined(scheduler) if workers is None else started(workers)
