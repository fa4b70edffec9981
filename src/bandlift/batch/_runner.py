"""Where tasks run: in this process, or on Dask."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias, TypeVar

from bandlift.errors import InputError

Job = TypeVar("Job")
Task = TypeVar("Task")
Result = TypeVar("Result")

Work: TypeAlias = Callable[[Job, Task], Iterator[Result]]
"""Does one task of a job. It may be run twice, and must give the same results."""


class Halt(InputError):
    """A fault that is no one input's, so that going on would be of no use."""


def or_raise(outcome: Result | Exception) -> Result:
    """Return a result of `Runner.run`, or raise the error that came in its place."""
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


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
