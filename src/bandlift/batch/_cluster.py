"""Running tasks on dask.distributed."""

import asyncio
import logging
import os
import pickle
import signal
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from operator import methodcaller
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import dask
from distributed import Client, KilledWorker, LocalCluster, Security, rpc
from distributed.utils import silence_logging_cmgr

from bandlift import _version as version
from bandlift._compiled import threads
from bandlift.batch._runner import Halt, Job, Result, Runner, Task, Work
from bandlift.errors import InputError

CONNECT_SECONDS = 5
WAIT_SECONDS = 10
"""How long a scheduler may be without workers at the start."""
RETURN_SECONDS = 600
"""How long it may be without them later, as when a queue takes them back for a while."""

_TASKS_AHEAD = 3  # for each slot: enough that none waits, and few enough to bound the memory
_LOOPBACK = "127.0.0.1"
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # Dask's own threshold hands every freed strip back to the system, to be faulted in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
_LOCAL_ENVIRONMENT = {"OPENCV_FOR_THREADS_NUM": "1", "VIPS_CONCURRENCY": "1"}


@contextmanager
def started(workers: int) -> Iterator["Cluster"]:
    """Start single-threaded workers that listen on loopback only, and end them afterwards."""
    with ExitStack() as held:
        held.callback(_restore_thread_limits, dict(os.environ))
        held.enter_context(dask.config.set(_LOCAL_CONFIG))
        local = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},  # or it takes port 8787
            memory_limit=0,  # a task's memory cannot be spilled, so a pause would never end
            silence_logs=logging.CRITICAL,
            env=_LOCAL_ENVIRONMENT,
            preload=[__name__],
        )
        held.enter_context(local)
        yield Cluster(held.enter_context(Client(local, set_as_default=False)))


def dask_setup(worker: Any) -> None:
    """Dask calls this in each local worker. Ctrl-C is left to the run, which then ends them."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _restore_thread_limits(before: dict[str, str]) -> None:
    """Dask passes thread limits to its workers by setting them in this process."""
    for name in dask.config.get("distributed.nanny.pre-spawn-environ"):
        os.environ.pop(name, None)
        os.environ.update({name: before[name]} if name in before else {})


@contextmanager
def joined(scheduler: Any) -> Iterator["Cluster"]:
    """Use a scheduler by its address, or a client that the caller keeps."""
    if isinstance(scheduler, Client):
        yield Cluster(scheduler)
        return
    try:
        with ThreadPoolExecutor(1) as thread:  # this one may have an event loop, in a notebook
            thread.submit(asyncio.run, _greet(scheduler)).result()
        client = Client(scheduler, set_as_default=False)
    except Exception as error:
        cause = str(error).rstrip(".") or f"no answer in {CONNECT_SECONDS} s"
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler}: {cause}. Check that `dask scheduler` "
            "is running, and give the address that it prints, such as tcp://HOST:8786."
        ) from error
    with silence_logging_cmgr(logging.CRITICAL), client:  # `Cluster` reports a loss, and only once
        yield Cluster(client)


async def _greet(address: str) -> None:
    """Ask what is at an address. A `Client` would wait for ever on a port that stays silent."""
    async with rpc(address, connection_args=Security().get_connection_args("client")) as server:
        identity = await asyncio.wait_for(server.identity(), CONNECT_SECONDS)
        if "workers" not in identity:
            raise ValueError(f"it is a {identity['type']}")


class Cluster(Runner):
    """A `Runner` on workers that have this version of bandlift and share its disks."""

    def __init__(self, client: Any) -> None:
        self._client, self._address = client, client.scheduler.address
        self._await_workers(WAIT_SECONDS)

        def installed() -> str | None:  # Nested, to travel whole to a worker with no bandlift.
            try:
                import bandlift._version
            except ImportError:
                return None
            return bandlift._version.__version__

        for worker, theirs in self._ask(installed).items():
            _check_version(f"The worker at {worker}", theirs, version.__version__)

    @property
    def slots(self) -> int:
        """How many threads the workers have now."""
        with self._connected():
            return max(1, sum(self._client.nthreads().values()))

    def check_paths(self, inputs: Iterable[str], folder: Path) -> None:
        """Refuse workers that cannot read these files, or write in this new and unique folder."""
        sizes = {path: size for path in inputs if (size := _readable_size(path)) is not None}
        for worker, fault in self._ask(_unseen, sizes, folder).items():
            if fault:
                raise InputError(
                    f"The worker at {worker} cannot {fault}. Keep inputs and outputs on storage "
                    "that every worker has under the same path."
                )

    def run(
        self, work: Work[Job, Task, Result], job: Job, tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result | Exception]]:
        """Yield a task's results when it ends. Dask repeats the tasks of a worker that dies."""
        waiting, slots, count = iter(tasks), self.slots, 0
        running: dict[Any, Task] = {}
        ended: SimpleQueue[Any] = SimpleQueue()
        # Each worker gets one copy. Unlike scattered data, it is made again if a worker dies.
        # It travels as bytes, so the scheduler needs no bandlift, and Dask does not search it.
        parcel = pickle.dumps(partial(_do, work, job, version.__version__))
        shared = self._submit(pickle.loads, parcel)

        def top_up() -> None:
            for task in islice(waiting, max(0, _TASKS_AHEAD * slots - len(running))):
                future = self._submit(methodcaller("__call__", pickle.dumps(task)), shared)
                running[future] = task
                future.add_done_callback(ended.put)

        try:
            top_up()
            while running:
                future = self._next(ended)
                task, results = running.pop(future), self._results(future, shared)
                future.release()
                if (count := count + 1) % slots == 0:
                    slots = self.slots  # workers come and go
                top_up()
                for result in results:
                    yield task, result
        finally:
            for future in (*running, shared):
                future.release()

    def _submit(self, function: Any, argument: Any) -> Any:
        with self._connected():
            return self._client.submit(function, argument, key=f"bandlift-{os.urandom(12).hex()}")

    def _next(self, ended: "SimpleQueue[Any]") -> Any:
        while True:
            try:
                return ended.get(timeout=WAIT_SECONDS)
            except Empty:
                self._await_workers(RETURN_SECONDS)

    def _await_workers(self, seconds: float) -> None:
        with self._connected(), suppress(TimeoutError):
            self._client.wait_for_workers(1, timeout=seconds)
            return
        raise Halt(
            f"The scheduler at {self._address} has no workers, after {seconds:g} s. Start some "
            f"with `dask worker {self._address}`, and run the same command again."
        )

    def _results(self, future: Any, shared: Any) -> list[Any]:
        with self._connected():
            if future.status != "error":
                return list(future.result())
            error = future.exception()
        if shared.status == "error":
            raise Halt(f"A worker cannot load the job: {error!r}. Check its installation.")
        if isinstance(error, KilledWorker):
            return [InputError("Each worker that tried it died. Give the workers more memory.")]
        return [error]

    def _ask(self, question: Any, *arguments: Any) -> dict[str, Any]:
        with self._connected():
            return dict(self._client.run(question, *arguments))

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = getattr(error, "reason", None) or repr(error)
            raise Halt(
                f"Lost the cluster at {self._address} ({cause}). "
                "When it is back, run the same command again to carry on."
            ) from error


def _do(work: Work[Any, Any, Any], job: Any, wanted_version: str, task: bytes) -> list[Any]:
    """Run a task in a worker, on one thread, since Dask has one for each core."""
    results = []
    try:
        _check_version("A worker that joined later", version.__version__, wanted_version)
        with threads(1):
            for result in work(job, pickle.loads(task)):
                results.append(result)
    except InputError as error:
        results.append(type(error)(str(error)))  # without causes, which may not pickle
    return results


def _check_version(worker: str, theirs: str | None, ours: str) -> None:
    if theirs != ours:
        has = f"bandlift {theirs}" if theirs else "no bandlift"
        raise Halt(f"{worker} has {has}, and this is {ours}. Install {ours} on every worker.")


def _readable_size(path: str) -> int | None:
    return Path(path).stat().st_size if os.access(path, os.R_OK) else None


def _unseen(sizes: dict[str, int], folder: Path) -> str | None:
    """Return what this worker cannot do with the paths, if anything."""
    for path, size in sizes.items():
        if (theirs := _readable_size(path)) != size:
            return f"see {path}" + ("" if theirs is None else ", but another file of that name")
    # The folder is hidden within the one that the user knows.
    return None if os.access(folder, os.W_OK | os.X_OK) else f"see or write in {folder.parents[1]}"
