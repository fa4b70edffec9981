"""Raw files, written here as DNG with known levels, noise and tags."""

import io
import sys

import numpy as np
import pytest
import tifffile

from bandlift import InputError
from bandlift.formats._photos import open_photo
from bandlift.formats._photos.raw import camera_name

BLACK, WHITE = 512, 15000
COLOUR = np.array([0.2, 0.5, 0.3])
MATRIX = np.array([[0.8, -0.2, -0.1], [-0.4, 1.2, 0.2], [-0.1, 0.2, 0.7]])


def rationals(values):
    return [part for value in np.ravel(values) for part in (round(value * 1000), 1000)]


def write_dng(path, scene, orientation=1, ceiling=WHITE):
    rows, columns = np.indices(scene.shape[:2])
    mosaic = BLACK + scene[rows, columns, rows % 2 + columns % 2] * (WHITE - BLACK)
    tags = [
        (271, "s", 0, "Acme"),
        (272, "s", 0, "One"),
        (274, "H", 1, orientation),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50714, "H", 1, BLACK),
        (50717, "H", 1, WHITE),
        (50721, "2i", 9, rationals(MATRIX)),
        (50728, "2I", 3, rationals([0.5, 1, 0.625])),
    ]
    tifffile.imwrite(
        path, mosaic.round().clip(0, ceiling).astype("u2"), photometric="cfa", extratags=tags
    )
    return path


def flat():
    return np.tile(COLOUR, (64, 96, 1))


@pytest.mark.parametrize("name", ["résumé.DNG", "renamed.tif"])
def test_values_and_tags(tmp_path, name):
    photo = open_photo(write_dng(tmp_path / name, flat()), has_camera=True)
    strip = photo.read(slice(None))
    np.testing.assert_allclose(strip.pixels, flat(), atol=1e-4)
    assert (photo.space, photo.camera_name, strip.flags) == ("raw", "Acme One", None)
    np.testing.assert_allclose(photo.xyz_to_camera, MATRIX, atol=1e-3)
    np.testing.assert_allclose(photo.as_shot_white, [0.5, 1, 0.625], atol=1e-5)


def test_given_levels(tmp_path):
    photo = open_photo(write_dng(tmp_path / "a.dng", flat()), black_level=100, white_level=12000)
    expected = (BLACK + COLOUR * (WHITE - BLACK) - 100) / 11900
    np.testing.assert_allclose(photo.read(slice(9, 10)).pixels[0, 9], expected, atol=1e-4)


@pytest.mark.parametrize("ceiling", [WHITE, 13000])
def test_clipping_is_flagged_upright(tmp_path, ceiling):
    scene = flat()
    scene[:16, :16] = 2
    flags = open_photo(write_dng(tmp_path / "a.dng", scene, 6, ceiling)).read(slice(None)).flags
    assert flags.shape == (96, 64)
    assert flags[:16, -16:].all() and not flags[20:].any() and not flags[:, :-20].any()


def test_noise_is_estimated_despite_edges(tmp_path):
    random = np.random.default_rng(0)
    scene = np.kron(random.random((12, 12, 3)) ** 3 * 0.7, np.ones((75, 75, 1)))
    scene += random.normal(size=scene.shape) * np.sqrt(0.002**2 + 1e-4 * scene)
    noise = open_photo(write_dng(tmp_path / "a.dng", scene)).noise
    assert (noise.floor, noise.shot) == pytest.approx((0.002, 1e-4), rel=0.15)


@pytest.mark.parametrize("container", [b"FUJIFILMCCD-RAW " * 10 + b"II*\0", b"IIRO", b"IIU\0"])
def test_names_in_other_containers(tmp_path, container):
    exif = write_dng(io.BytesIO(), flat()).getvalue()
    (tmp_path / "a.raw").write_bytes(container + exif[4:])
    assert camera_name(tmp_path / "a.raw") == "Acme One"


def test_refusals(tmp_path, monkeypatch):
    path = write_dng(tmp_path / "cut.dng", flat())
    path.write_bytes(path.read_bytes()[:8000])
    with pytest.raises(InputError, match=r"cut\.dng is truncated"):
        open_photo(path)
    monkeypatch.setitem(sys.modules, "rawpy", None)
    with pytest.raises(InputError, match=r'pip install "\.\[raw\]"'):
        open_photo(path)
