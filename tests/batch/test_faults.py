"""After any fault, every output is whole or absent, no input has changed, and a rerun finishes."""

import itertools
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from bandlift import InputError
from bandlift.batch._photos import recover_files
from bandlift.batch._video import restore_files

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

_CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir")


def signal_at(step, number):
    """Send this process a signal just before its step-th change to the disk."""
    steps = itertools.count()

    def hook(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in _CHANGES) and next(steps) == step:
            os.kill(os.getpid(), number)

    sys.addaudithook(hook)


def assert_whole(found, *versions):
    """Each cube whose main file is there has all the files of one version of it."""
    for main in (name for name in found if name.count(".") == 1 and name.endswith(".hdr")):
        stem = main.removesuffix("hdr")
        ours, *theirs = (
            {k: v for k, v in f.items() if k.startswith(stem)} for f in (found, *versions)
        )
        assert ours in theirs


@pytest.fixture
def source(tmp_path, photo):
    for seed, name in enumerate(("a.npy", "b.npy")):
        photo(tmp_path / "in" / name, seed)
    return tmp_path / "in"


@pytest.mark.parametrize(("number", "stride"), [(signal.SIGKILL, 1), (signal.SIGINT, 4)])
def test_a_signal_before_every_change_to_the_disk(
    source, tmp_path, forked, contents, manifest, number, stride
):
    old, new, out = (tmp_path / name for name in ("old", "new", "out"))
    recover_files(source / "a.npy", old)  # so that one cube is replaced, and one is new
    recover_files(source, new, std=False)
    photos = contents(source)

    def interrupted(step):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal_at(step, number)
        recover_files(source, out, std=False)

    for step in itertools.count(0, stride):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(old, out)
        if not forked(interrupted, step):
            break
        assert_whole(contents(out), contents(old), contents(new))
        published = [
            name for name in ("a.hdr", "b.hdr") if contents(out).get(name) == contents(new)[name]
        ]
        summary = recover_files(source, out, std=False)
        assert (summary.failed, summary.kept) == ({}, len(published)), step
        assert contents(out) == contents(new), step
        assert {entry["status"] for entry in manifest(out).values()} == {"done"}
    assert step > 40
    assert contents(source) == photos


def test_a_clip_killed_again_and_again_ends_as_a_whole_run(long_clip, tmp_path, forked, contents):
    import cv2

    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # its pool would not survive the fork
    out, whole, frames = tmp_path / "out", tmp_path / "whole", contents(long_clip)

    def killed(step):
        signal_at(step, signal.SIGKILL)
        restore_files(long_clip, out)

    try:
        restore_files(long_clip, whole)
        for step in (3, 60, 131, 202, 277):
            assert forked(killed, step) == -signal.SIGKILL
            assert_whole(contents(out), contents(whole))
    finally:
        cv2.setNumThreads(threads)
    assert 0 < restore_files(long_clip, out).written < 30
    assert contents(out) == contents(whole)
    assert contents(long_clip) == frames


def test_ctrl_c_says_how_to_carry_on(source, tmp_path, run, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("bandlift.batch._results.Summary.count", interrupt)
        said = run("recover", source, "-o", tmp_path / "out", status=130).stderr
    assert "run the same command again" in said
    assert not list(tmp_path.glob("out/.*"))
    assert "Already up to date: 1" in run("recover", source, "-o", tmp_path / "out").stderr


@pytest.mark.parametrize(
    ("victim", "kind"), [("cube", "hdr"), ("cube", "npz"), ("manifest", "npz")]
)
def test_a_full_disk_stops_the_run(tmp_path, photo, forked, contents, kind, victim):
    import resource

    source, out, whole = (tmp_path / name for name in ("in", "out", "whole"))
    for number in range(4 if victim == "cube" else 24):
        is_large = victim == "cube" and number == 2
        photo(source / f"{number:02d}.npy", number, (40, 40) if is_large else (2, 2))
    recover_files(source, whole, format=kind)
    photos = contents(source)

    def cramped():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        name = f"02.{kind}" if victim == "cube" else "manifest.jsonl"
        with pytest.raises(InputError, match=f"Cannot write {out}/[a-z-]*{name}.*Make room"):
            recover_files(source, out, format=kind)

    assert forked(cramped) == 0
    assert contents(out).items() < contents(whole).items()
    assert_whole(contents(out), contents(whole))
    summary = recover_files(source, out, format=kind)
    assert summary.kept >= 2
    assert contents(out) == contents(whole)
    assert contents(source) == photos


def test_an_unwritable_folder(photo, forked, contents):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        (home := Path(name)).chmod(0o755)
        source = photo(home / "a.npy")
        recover_files(source, home / "whole")
        (home / "out").mkdir(0o555)

        def refused():
            if os.getuid() == 0:  # who may write anywhere
                os.setuid(65534)
            with pytest.raises(InputError, match="out is not a folder that you may write in"):
                recover_files(source, home / "out")

        assert forked(refused) == 0
        assert contents(home / "out") == {}
        (home / "out").chmod(0o755)
        recover_files(source, home / "out")
        assert contents(home / "out") == contents(home / "whole")


def test_a_second_run_on_one_folder_is_refused(source, clip, tmp_path, forked, contents):
    out, statuses = tmp_path / "out", []

    def rival():
        with pytest.raises(InputError, match="Another run is writing to"):
            recover_files(source, out, overwrite=True, std=False)
        with pytest.raises(InputError, match="Another run is writing to"):
            restore_files(clip, out)

    recover_files(source, out, progress=lambda done, total: statuses.append(forked(rival)))
    assert statuses == [0, 0, 0]
    recover_files(source, tmp_path / "whole")
    assert contents(out) == contents(tmp_path / "whole")


def test_a_file_that_arrives_during_a_run_is_not_replaced(source, tmp_path):
    out = tmp_path / "out"
    summary = recover_files(source, out, progress=lambda *_: (out / "b.img").write_text("mine"))
    assert list(summary.failed) == [str(source / "b.npy")]
    assert (out / "b.img").read_text() == "mine"
