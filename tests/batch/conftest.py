import json
import os
import traceback

import numpy as np
import pytest
from moving_scenes import moving_clip
from PIL import Image

import bandlift
from bandlift.batch._manifest import MANIFEST


@pytest.fixture
def photo():
    """Write a small photo of random colours, in the format that its name asks for."""

    def write(path, seed=0, shape=(12, 16)):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(20, 250, (*shape, 3), dtype=np.uint8)
        if path.suffix == ".npy":
            np.save(path, pixels)
        else:
            Image.fromarray(pixels).save(path)
        return path

    return write


@pytest.fixture(scope="session")
def frames():
    """Thirty measured frames, which is two of the default method's windows."""
    return [frame.window(slice(40), slice(48)) for frame in moving_clip(30, speed=1)[1]]


def _saved(frames, folder):
    for index, frame in enumerate(frames):
        bandlift.write_cube(frame, folder / f"f{index:02d}.hdr")
    return folder


@pytest.fixture
def long_clip(tmp_path, frames):
    return _saved(frames, tmp_path / "clip")


@pytest.fixture
def clip(tmp_path, frames):
    """Seven frames, for what does not depend on windows."""
    return _saved(frames[:7], tmp_path / "clip")


@pytest.fixture
def contents():
    """Return the bytes of every file under a folder but the manifest. Hidden litter counts."""

    def read(folder):
        return {
            path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes()
            for path in folder.rglob("*")
            if path.name != MANIFEST
        }

    return read


@pytest.fixture
def manifest():
    def read(folder):
        lines = (folder / MANIFEST).read_text().splitlines()
        return {entry["output"]: entry for entry in map(json.loads, lines)}

    return read


@pytest.fixture
def forked():
    """Run a function in a child process, and return its exit status, or minus its signal."""
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")

    def call(function, *arguments):
        if not (child := os.fork()):
            status = 1
            try:
                function(*arguments)
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    return call
