"""Every output is whole or absent, whatever goes wrong."""

import itertools
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cubes.cube_checks import SUFFIXES, assert_same, contents, strips_of

from bandlift import Cube, InputError, read_cube, write_cube
from bandlift.formats._output import atomic_output
from bandlift.formats.cubes import check_output, cube_files, staged_cube, write_strips

OLD = Cube(np.ones((2, 2, 1), "f4"), [500], std=np.ones((2, 2, 1), "f4"))
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

# Writes a cube in a child for each folder, which kills itself before its nth rename or removal.
KILLED = """
import itertools, os, pickle, signal, sys
import bandlift.formats.cubes, filelock, tifffile
cube, suffix = pickle.load(sys.stdin.buffer), sys.argv[1]
bandlift.write_cube(cube, f"clean/a{suffix}")  # It also imports what each child would.
for folder in sys.argv[2:]:
    if os.fork():
        os.wait()
        continue
    steps, point = itertools.count(), int(folder.rpartition("_")[2])
    def fatal(event, details):
        moves = event in ("os.rename", "os.rmdir")
        moves |= event == "os.remove" and "journal" in details[0]
        if moves and next(steps) == point:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(fatal)
    bandlift.write_cube(cube, f"{folder}/a{suffix}", overwrite=True)
    os._exit(0)
"""


@posix_only
@pytest.mark.parametrize(("suffix", "points"), [(".hdr", 15), ("", 9)])
def test_a_kill_at_every_step(tmp_path, cube, suffix, points):
    folders = [tmp_path / f"{kind}_{point}" for kind in ("new", "old") for point in range(points)]
    for folder in folders[points:]:
        write_cube(OLD, folder / f"a{suffix}")
    command = [sys.executable, "-c", KILLED, suffix, *map(str, folders)]
    subprocess.run(command, input=pickle.dumps(cube), cwd=tmp_path, check=True)
    killed = [any(folder.glob(".bandlift-*")) for folder in folders]
    assert killed[::points] == [True] * 2 and killed[points - 1 :: points] == [False] * 2
    for folder in folders:
        path = folder / f"a{suffix}"
        if path.exists():
            found = read_cube(path)
            assert_same(found, OLD if found.shape == OLD.shape else cube)
        elif folder in folders[points:]:  # Even a run that is refused puts the old cube back.
            with pytest.raises(InputError, match="already exists"):
                write_cube(cube, path)
            assert_same(read_cube(path), OLD)
        write_cube(cube, path, overwrite=path.exists())
        assert contents(folder) == contents(tmp_path / "clean")


def test_ctrl_c_at_every_move(tmp_path, cube, monkeypatch):
    write_cube(OLD, tmp_path / "a.hdr")
    before, replace = contents(tmp_path), Path.replace
    for point in range(11):
        steps = itertools.count()

        def interrupted(source, target, steps=steps, point=point):
            if next(steps) == point:
                raise KeyboardInterrupt
            return replace(source, target)

        monkeypatch.setattr(Path, "replace", interrupted)
        with pytest.raises(KeyboardInterrupt):
            write_cube(cube, tmp_path / "a.hdr", overwrite=True)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_overwriting(tmp_path, cube, suffix):
    path = tmp_path / f"one/a{suffix}"
    write_cube(cube, path)
    before = contents(path.parent)
    assert {name.split("/")[0] for name in before} <= {file.name for file in cube_files(path)}

    def failing():
        yield cube.window(slice(3))
        raise KeyboardInterrupt

    with pytest.raises(InputError, match="--overwrite"):
        write_cube(OLD, path)
    with pytest.raises(KeyboardInterrupt):
        write_strips(failing(), path, rows=7, overwrite=True)
    with pytest.raises(ValueError, match=r"never written|whole chunks"):
        write_strips([cube], path, rows=8, overwrite=True)
    assert contents(path.parent) == before
    bare = Cube(cube.data, cube.wavelengths)
    write_cube(bare, path, overwrite=True)
    write_cube(bare, tmp_path / f"two/a{suffix}")
    assert contents(path.parent).keys() == contents(tmp_path / "two").keys()
    assert_same(read_cube(path), bare)


@posix_only
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("share", [0.3, 0.999])
def test_a_disk_that_fills(tmp_path, suffix, share):
    import resource

    large = Cube(np.ones((40, 50, 2), "f4"), [500, 600])
    write_cube(large, tmp_path / f"a{suffix}")
    before = contents(tmp_path)
    room = int(share * max(len(body or b"") for body in before.values()))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    with pytest.raises(InputError, match="Cannot write"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            write_cube(large, tmp_path / f"a{suffix}", overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def test_free_space_is_checked_first(tmp_path, cube, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2000))
    strips = strips_of(cube, 1)
    with pytest.raises(InputError, match="free space"):
        write_strips(strips, tmp_path / "a.hdr", rows=7)
    assert len(list(strips)) == 6 and not contents(tmp_path)
    write_cube(cube, tmp_path / "a.hdr", storage="uint16")


def test_places_that_cannot_be_written(tmp_path, cube, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        write_cube(cube, tmp_path / "file/a.hdr")
    with pytest.raises(InputError, match="Cannot write"):
        write_cube(cube, tmp_path / f"{'a' * 300}.hdr")
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    with pytest.raises(InputError, match="may write in"):
        check_output(tmp_path / "a.hdr")
    assert list(contents(tmp_path)) == ["file"]


@posix_only
def test_a_pipe_is_neither_replaced_nor_read(tmp_path, cube):
    os.mkfifo(tmp_path / "a.npz")
    with pytest.raises(InputError, match="pipe"):
        write_cube(cube, tmp_path / "a.npz", overwrite=True)
    with pytest.raises(InputError, match="pipe"):
        read_cube(tmp_path / "a.npz")


def test_a_second_run_is_turned_away(tmp_path, cube):
    with staged_cube(cube, tmp_path / "a.hdr", rows=7) as writer:
        with pytest.raises(InputError, match="Another run"):
            write_cube(OLD, tmp_path / "a.img", overwrite=True)
        write_cube(OLD, tmp_path / "b.hdr")
        writer.write_rows(0, cube)
    assert_same(read_cube(tmp_path / "a.hdr"), cube)


def test_racing_runs_never_mix(tmp_path):
    def race(number):
        values = np.full((3, 3, 1), number, "f4")
        try:
            write_cube(Cube(values, [500], std=values), tmp_path / "a.hdr", overwrite=True)
        except InputError as error:
            assert "Another run" in str(error)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, range(200)))
    found = read_cube(tmp_path / "a.hdr")
    np.testing.assert_array_equal(found.data, found.std)
    assert len(contents(tmp_path)) == 4


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with (
        pytest.raises(InputError, match="already exists"),
        atomic_output(tmp_path / "a") as scratch,
    ):
        scratch.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert contents(tmp_path) == {"a": b"theirs"}


@pytest.mark.parametrize("name", ["a.img", "a.std.hdr", "a.flags.img"])
def test_an_unrelated_file_needs_overwrite(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        write_cube(OLD, tmp_path / "a.hdr")
    assert contents(tmp_path) == {name: b"mine"}


def test_overwriting_takes_the_old_data_file_and_no_other(tmp_path, cube):
    write_cube(OLD, tmp_path / "a.dat")
    (tmp_path / "a.raw").write_text("a photo")
    write_cube(Cube(cube.data, cube.wavelengths), tmp_path / "a.hdr", overwrite=True)
    assert contents(tmp_path).keys() == {"a.hdr", "a.img", "a.raw"}


@pytest.mark.parametrize("name", ["a.zarr", "a", "a.npz"])
def test_a_folder_with_other_files_is_never_deleted(tmp_path, cube, name):
    (tmp_path / name).mkdir()
    if name != "a.npz":
        write_cube(cube, tmp_path / name)
    (tmp_path / name / "thesis.tex").write_text("years")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="never replaced"):
        write_cube(cube, tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before


def test_strips_may_share_a_buffer(tmp_path, cube, small_strips):
    def strips():
        buffer = np.empty((1, 9, 5), "f4")
        for buffer[0] in cube.data:
            yield Cube(buffer, cube.wavelengths)

    write_strips(strips(), tmp_path / "a.zarr", rows=7)
    np.testing.assert_array_equal(read_cube(tmp_path / "a.zarr").data, cube.data)


def test_processes_write_whole_chunks_in_any_order(tmp_path, cube, small_strips):
    import zarr  # noqa: F401  # Forked workers then need not import it.

    method = "fork" if sys.platform == "linux" else "spawn"  # Either way, the writer is pickled.
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        pool.submit(int).result()  # The workers start before any output is locked.
        for name in ("a.zarr", "a.hdr", "a.tif"):
            with staged_cube(cube.window(slice(0)), tmp_path / name, rows=7) as writer:
                tops = [*range(0, 7, writer.chunk_rows)[::-1], 0]
                strips = [cube.window(slice(top, top + writer.chunk_rows)) for top in tops]
                list(pool.map(writer.write_rows, tops, strips))
                assert len(tops) > 3 and not (tmp_path / name).exists()
            assert_same(read_cube(tmp_path / name), cube)


def test_a_write_that_would_share_a_chunk_is_refused(tmp_path, cube, small_strips):
    with staged_cube(cube, tmp_path / "a.zarr", rows=7) as writer:
        with pytest.raises(ValueError, match="whole chunks"):
            writer.write_rows(1, cube.window(slice(2)))
        with pytest.raises(ValueError, match="unlike the first"):
            writer.write_rows(0, Cube(cube.data, cube.wavelengths))
        writer.write_rows(0, cube)
