import numpy as np
import pytest

from bandlift import Cube


@pytest.fixture
def cube():
    """A cube with everything that must survive, and no two axes of one length."""
    rng = np.random.default_rng(0)
    data = rng.random((7, 9, 5), np.float32)
    flags = rng.integers(0, 8, (7, 9))
    data[2, 3], flags[2, 3] = np.nan, 8
    metadata = {"quantity": "reflectance", "camera": "Nikon D700", "matrix": [[0.5, 0.25]]}
    return Cube(data, [440, 500, 550.25, 600, 660], data / 10, flags, metadata)


@pytest.fixture
def small_strips(monkeypatch):
    """Make a tiny cube span many strips, chunks and passes."""
    monkeypatch.setattr("bandlift.formats.cubes._stored.STRIP_BYTES", 400)
    monkeypatch.setattr("bandlift.formats.cubes._stored.BUFFER_BYTES", 800)
