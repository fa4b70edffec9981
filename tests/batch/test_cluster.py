"""Dask workers in separate processes give exactly what one process gives."""

import logging
import os
import signal
import socket
import sys
import time
from multiprocessing import forkserver

import dask
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bandlift
from bandlift import InputError, Reduction
from bandlift.batch import _cluster as cluster
from bandlift.batch import _photo_tasks as photo_tasks
from bandlift.batch._photos import recover_files
from bandlift.batch._video import restore_files


@pytest.fixture(scope="module")
def client():
    """Two workers. On Linux they fork from one fresh process, which does their imports once."""
    method = "forkserver" if sys.platform == "linux" else "spawn"
    if method == "forkserver":
        forkserver.set_forkserver_preload(
            [f"bandlift.batch._{name}" for name in ("cluster", "photo_tasks", "video")]
            + ["numba.np.arraymath", "scipy.linalg"]
        )
        forkserver.ensure_running()
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": method}),
        cluster.started(2) as runner,
    ):
        yield runner._client


@pytest.fixture
def doomed(client, tmp_path):
    """Have the first worker that writes rows of a cube killed just after, and check that it was."""
    mark = str(tmp_path / "killed")

    def arm():
        from bandlift.formats.cubes import _arrays as zarr_store
        from bandlift.formats.cubes import _envi as envi

        def dying(write):
            def wrapped(*arguments):
                write(*arguments)
                try:
                    os.mkdir(mark)  # noqa: PTH102
                except OSError:
                    return
                os.kill(os.getpid(), signal.SIGKILL)

            return wrapped

        envi.write_rows, zarr_store.write_rows = (
            dying(envi.write_rows),
            dying(zarr_store.write_rows),
        )

    client.wait_for_workers(2, timeout=120)
    client.run(arm)
    yield
    assert (tmp_path / "killed").exists()


@pytest.fixture
def tall(tmp_path, photo, client, monkeypatch):
    """A photo of several Zarr chunks, which counts as huge."""
    monkeypatch.setattr(photo_tasks, "LEAST_PART", 1000)
    client.wait_for_workers(2, timeout=120)
    return photo(tmp_path / "tall.png", shape=(613, 500))


@pytest.fixture
def parts(monkeypatch):
    """The rows of each task that writes part of a photo."""
    spans, cut = [], photo_tasks.whole_chunks
    monkeypatch.setattr(photo_tasks, "whole_chunks", lambda *a: spans.extend(cut(*a)) or cut(*a))
    return spans


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [
        s for process in processes for s in process.net_connections() if s.status == "LISTEN"
    ]
    assert len({process.pid for process in processes}) == 3
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}
    application = client.cluster.scheduler.http_application
    assert not application.applications
    assert len(application.wildcard_router.rules) <= 1


def test_photos_with_a_worker_killed(client, doomed, tmp_path, photo, run, contents, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which is not the workers' folder
    for seed in range(9):
        photo(tmp_path / "in" / f"{seed}.png", seed)
    (tmp_path / "in" / "bad.png").write_text("no photo")
    (tmp_path / "lamp.csv").write_text("380,1\n580,2\n780,3\n")
    words = ("recover", "in", "--illuminant", "lamp.csv", "-o")
    run(*words, "alone", status=1)
    said = run(*words, "shared", "--scheduler", client.scheduler.address, status=1).stderr
    assert "bad.png is not a photo" in said
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")
    assert "Wrote 0 cubes" in run(*words, "shared", status=1).stderr


def test_strips_with_a_worker_killed(client, doomed, tall, parts, tmp_path, run, contents):
    alone = run("recover", tall, "-o", tmp_path / "alone" / "a.zarr").stderr
    words = ("-o", tmp_path / "shared" / "a.zarr", "--scheduler", client.scheduler.address)
    assert run("recover", tall, *words).stderr == alone.replace("alone", "shared")
    assert len(parts) == 2
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


def test_video_with_a_worker_killed(client, doomed, long_clip, tmp_path, run, contents):
    run("restore", long_clip, "-o", tmp_path / "alone")
    run("restore", long_clip, "-o", tmp_path / "shared", "--scheduler", client.scheduler.address)
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


@pytest.mark.parametrize(("kind", "storage"), [("hdr", "float32"), ("tif", "uint16")])
def test_reduced_strips(client, tall, parts, tmp_path, contents, kind, storage):
    saving = {"reduction": Reduction((3, 5, 100, 601), 3, [450, 600]), "storage": storage}
    alone = bandlift.recover_file(tall, tmp_path / "alone" / f"tall.{kind}", **saving)
    out = tmp_path / "shared" / f"tall.{kind}"
    assert bandlift.recover_file(tall, out, scheduler=client, **saving) == alone
    recover_files(tall, tmp_path / "batch", format=kind, scheduler=client, **saving)
    assert len(parts) == 4
    assert contents(out.parent) == contents(tmp_path / "alone") == contents(tmp_path / "batch")


def test_the_sparse_method_in_blocks(client, frames, tmp_path, contents):
    for index, frame in enumerate(frames[:6]):
        bandlift.write_cube(frame.window(slice(24), slice(24)), tmp_path / f"clip/{index}.npz")
    client.wait_for_workers(2, timeout=120)
    for name, scheduler in (("alone", None), ("shared", client)):
        restore_files(tmp_path / "clip", tmp_path / name, method="sparse", scheduler=scheduler)
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")


def test_a_lazy_result_on_workers(client):
    import dask.array as da

    pixels = np.random.default_rng(0).integers(0, 256, (30, 20, 3), dtype=np.uint8)
    lazy = bandlift.recover(da.from_array(pixels, chunks=8))
    assert np.array_equal(lazy["data"].compute(scheduler=client), bandlift.recover(pixels).data)


@given(st.integers(1, 500), st.integers(1, 64), st.integers(1, 9))
def test_each_part_owns_whole_chunks(rows, chunk_rows, count):
    spans = photo_tasks.whole_chunks(rows, chunk_rows, count)
    assert [row for span in spans for row in span] == list(range(rows))
    assert len(spans) <= count
    assert all(span.start % chunk_rows == 0 for span in spans)


def test_a_worker_with_another_version(client, tmp_path, photo, run):
    def pretend(number):
        import bandlift._version

        bandlift._version.__version__ = number

    source = photo(tmp_path / "a.png")
    joined, odd = cluster.Cluster(client), [next(iter(client.nthreads()))]
    try:
        client.run(pretend, "0.0.1", workers=odd)
        words = ("-o", tmp_path / "out", "--scheduler", client.scheduler.address)
        assert f"{odd[0]} has bandlift 0.0.1" in run("recover", source, *words, status=2).stderr
        client.run(pretend, "0.0.1")
        ((_, error),) = joined.run(zip, [], [[]])
        assert "joined later has bandlift 0.0.1" in str(error)
    finally:
        client.run(pretend, bandlift.__version__)


@pytest.mark.parametrize("hidden", ["clip", "in", "out"])
def test_a_path_that_workers_cannot_see(client, clip, tmp_path, photo, run, hidden):
    def hide(folder):
        import posix

        os.access = lambda path, mode: not str(path).startswith(folder) and posix.access(path, mode)

    source = photo(tmp_path / "in" / "a.png")
    out, folder = tmp_path / "out", str(tmp_path / hidden)
    jobs = {
        "clip": [("restore", clip, "-o", out)],
        "in": [("recover", source, "-o", out), ("recover", source, "-o", out / "a.hdr")],
    }
    client.run(hide, folder, workers=[next(iter(client.nthreads()))])
    for words in jobs.get(hidden) or jobs["clip"] + jobs["in"]:
        said = run(*words, "--scheduler", client.scheduler.address, status=2).stderr
        assert "cannot see" in said
        assert folder in said
        assert not list(out.iterdir())


@pytest.mark.parametrize("is_listening", [False, True])
def test_an_unreachable_scheduler(tmp_path, photo, run, monkeypatch, is_listening):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        words = ("-o", tmp_path / "out", "--scheduler", address)
        said = run("recover", photo(tmp_path / "a.png"), *words, status=2).stderr
    assert f"Cannot reach a Dask scheduler at {address}" in said


def test_a_job_that_workers_cannot_load(client):
    class Unloadable:
        def __reduce__(self):
            return int, ("no such library",)

    with pytest.raises(InputError, match=r"cannot load the job.*no such library"):
        list(cluster.Cluster(client).run(zip, Unloadable(), [[1], [2]]))


def test_a_run_does_not_wait_for_ever_for_lost_workers(client, monkeypatch):
    def none_left(count, timeout):
        raise TimeoutError

    joined = cluster.Cluster(client)
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.01)
    monkeypatch.setattr(client, "wait_for_workers", none_left)
    with pytest.raises(InputError, match="has no workers, after 600 s"):
        list(joined.run(map, time.sleep, [[1]]))


def test_a_scheduler_without_workers(tmp_path, photo, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.2)
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(
            n_workers=0, dashboard_address=None, silence_logs=logging.ERROR, **loopback
        ) as empty,
        pytest.raises(InputError, match="has no workers"),
    ):
        recover_files(
            photo(tmp_path / "a.png"), tmp_path / "out", scheduler=empty.scheduler_address
        )


def test_workers_fail_the_photo_whose_card_moved(client, tmp_path):
    (tmp_path / "days").mkdir()
    for day, corner in enumerate((0, 0, 8, 0)):
        pixels = np.full((12, 12, 3), 0.2)
        pixels[corner : corner + 4, corner : corner + 4] = 0.9
        np.save(tmp_path / "days" / f"{day}.npy", pixels)
    summary = recover_files(
        tmp_path / "days", tmp_path / "cubes", white=(0, 0, 4, 4), scheduler=client, warn=print
    )
    assert summary.names == ["0.hdr", "1.hdr", "3.hdr"]
    assert "card has moved" in summary.failed[str(tmp_path / "days" / "2.npy")]
