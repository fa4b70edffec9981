"""Where tasks run: in this process, or on Dask."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from bandlift.errors import InputError, require

Job = TypeVar("Job")
Task = TypeVar("Task")
Result = TypeVar("Result")

Work: TypeAlias = Callable[[Job, Task], Iterator[Result]]
"""Does one task of a job. It may be run twice, and must give the same results."""


class Runner:
    """Runs the tasks of a job: here one after another, each on every core."""

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""
        return 1

    def check_paths(self, inputs: Iterable[str], folder: Path) -> None:
        """Refuse workers that cannot read these files, or write in this new and unique folder."""

    def run(
        self, work: Work[Job, Task, Result], job: Job, tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result | Exception]]:
        """Yield each task with each of its results, and then with its error if it has one."""
        for task in tasks:
            try:
                for result in work(job, task):
                    yield task, result
            except Exception as error:
                yield task, error


InProcess = Runner


def open_runner(workers: int | None, scheduler: Any) -> AbstractContextManager[Runner]:
    """Start local workers, or join a scheduler by its address or client, or use this process."""
    if workers is None and scheduler is None:
        return nullcontext(Runner())
    if workers is not None and scheduler is not None:
        raise InputError("Give --workers to start workers here or --scheduler, not both.")
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")
    require("distributed", extra="cluster", purpose="Running on workers")
    from bandlift.batch import _cluster as cluster

    return cluster.joined(scheduler) if workers is None else cluster.started(workers)
