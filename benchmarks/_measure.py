"""What the scripts share: the data folder, one timer, one reader of peak memory, and tables."""

import inspect
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

Job = Callable[[], object]


class Timing(NamedTuple):
    """Seconds on the clock, seconds of CPU over all threads, and what the job returned."""

    wall: float
    cpu: float
    result: Any


class Cost(NamedTuple):
    """Seconds, the process's peak memory, and how much the job added to that peak."""

    wall: float
    cpu: float
    peak_mib: float
    added_mib: float

    def per(self, count: float) -> str:
        """Describe the time for each of `count` items."""
        return (
            f"{self.wall / count * 1e3:.1f} ms ({self.cpu / count * 1e3:.1f} ms of CPU), "
            f"peak {self.peak_mib:.0f} MiB"
        )


def data_path(name: str = "") -> Path:
    """Return a path in the folder of real data, which CONTRIBUTING.md describes."""
    if "BANDLIFT_DATA" not in os.environ:
        sys.exit("This benchmark needs real data. Set BANDLIFT_DATA: see CONTRIBUTING.md.")
    return Path(os.environ["BANDLIFT_DATA"], name)


def cave_scene(name: str):
    """Return a CAVE scene, such as "flowers", as a cube."""
    import bandlift

    return bandlift.read_cube(data_path(f"cave/{name}_ms"))


def timed(job: Job, runs: int = 1, before: Job | None = None) -> Timing:
    """Return the least times of several runs. `before` runs ahead of each, and is not timed."""
    walls, cpus = [], []
    for _ in range(runs):
        result = None  # frees the last run's
        if before:
            before()
        wall, cpu = time.perf_counter(), time.process_time()
        result = job()
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    return Timing(min(walls), min(cpus), result)


def isolated(job: Job, warm_up: Job | None = None, runs: int = 1) -> Cost:
    """Measure a job in a fresh process, after `warm_up`. Both must pickle. Linux only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_cost, job, warm_up, runs).result()


def _cost(job: Job, warm_up: Job | None, runs: int) -> Cost:
    if warm_up:
        warm_up()
    before = _peak_mib()
    wall, cpu, _ = timed(job, runs)
    return Cost(wall, cpu, _peak_mib(), _peak_mib() - before)


def _peak_mib() -> float:
    # getrusage will not do: a child inherits its parent's peak.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def table(heading: str, rows: Iterable[Iterable[object]]) -> None:
    """Print a Markdown table, as `remake.py` copies into the manual. Bars part the headings."""
    print(f"| {heading} |\n{'|---' * (heading.count('|') + 1)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def cost(job: str, measured: str) -> None:
    """Print a row of the manual's table of time and memory."""
    table("Job | Measured", [(job, measured)])


def run_parts(*parts: Callable[..., object], default: tuple[str, ...] = ()) -> None:
    """Run the parts that the command line names, or else `default`, or else all.

    A part that takes an argument is given an empty scratch folder.
    """
    by_name = {part.__name__: part for part in parts}
    if not set(sys.argv[1:]) <= by_name.keys():
        sys.exit(f"{sys.modules['__main__'].__doc__}\nParts: {', '.join(by_name)}")
    for name in sys.argv[1:] or default or by_name:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            takes_folder = inspect.signature(by_name[name]).parameters
            by_name[name](*([Path(scratch)] if takes_folder else []))
