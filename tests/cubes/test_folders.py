import numpy as np
import pytest
from PIL import Image

from bandlift import InputError, read_cube
from bandlift.formats.cubes import is_cube

COUNTS = np.random.default_rng(4).integers(0, 65536, (31, 4, 5), "u2")


def save(folder, names, planes=COUNTS, mode=None):
    folder.mkdir(parents=True, exist_ok=True)
    for name, plane in zip(names, planes, strict=False):
        Image.fromarray(plane).convert(mode).save(folder / name)
    return folder


@pytest.mark.parametrize("mode", [None, "RGBA"])
def test_cave_as_downloaded(tmp_path, mode):
    planes = (COUNTS >> 8).astype("u1") if mode else COUNTS
    names = [f"toy_ms_{band:02}.png" for band in range(1, 32)]
    inner = save(tmp_path / "toy_ms/toy_ms", names, planes, mode)
    Image.new("RGB", (5, 4), "red").save(inner / "toy_RGB.bmp")
    (inner / "Thumbs.db").write_bytes(b"\xd0\xcf")
    (inner / "._toy_ms_01.png").write_bytes(b"\0\5")
    for folder in (inner, inner.parent):
        cube = read_cube(folder)
        expected = np.dstack(planes) / np.iinfo(planes.dtype).max
        np.testing.assert_allclose(cube.data, expected, rtol=1e-6)
        assert list(cube.wavelengths) == list(range(400, 701, 10)) and is_cube(folder)
    (inner / "toy_ms_07.png").unlink()
    with pytest.raises(InputError, match="lacks band 7"):
        read_cube(inner)


@pytest.mark.parametrize(
    "pattern", ["run2_30cm_{}nm.png", "{} NM.TIF", "leaf_{}.png", "{}nm_width_10nm.png"]
)
def test_wavelengths_in_names(tmp_path, pattern):
    grid = [450, 900, 1050]
    cube = read_cube(save(tmp_path, [*map(pattern.format, grid), "preview.png"]))
    assert list(cube.wavelengths) == grid
    np.testing.assert_allclose(cube.data, np.dstack(COUNTS[:3]) / 65535, rtol=1e-6)


@pytest.mark.parametrize(
    "names",
    [
        ["b1.png", "b2.png", "b10.png"],
        ["f400.png", "f401.png", "f402.png"],
        ["IMG_1410.png", "IMG_1450.png", "IMG_1500.png"],
    ],
)
def test_counters_are_not_wavelengths(tmp_path, names):
    with pytest.raises(InputError, match="records no wavelengths"):
        read_cube(save(tmp_path, names))
    assert not is_cube(tmp_path)
    cube = read_cube(tmp_path, [450, 550, 650])
    np.testing.assert_allclose(cube.data, np.dstack(COUNTS[:3]) / 65535, rtol=1e-6)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: Image.new("I;16", (3, 3)).save(path), "shaped"),
        (lambda path: Image.new("L", (5, 4)).save(path), "uint8"),
        (lambda path: Image.new("RGB", (5, 4), "red").save(path), "in colour"),
        (lambda path: path.write_bytes(path.read_bytes()[:60]), "damaged"),
    ],
)
def test_an_odd_band_is_named(tmp_path, spoil, cause):
    spoil(save(tmp_path, ["450nm.png", "550nm.png"]) / "550nm.png")
    with pytest.raises(InputError, match=f"550nm.png.*{cause}"):
        read_cube(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        ["450nm_bw40nm.png", "550nm_bw50nm.png", "650nm_bw60nm.png"],
        ["01_450.png", "02_550.png", "03_650.png"],
        ["a_450.png", "a_550nm.png", "a_650nm.png"],
        ["a_450.tif", "a_550.png", "a_650.png"],
    ],
)
def test_uneven_names_lose_no_band(tmp_path, names):
    cube = read_cube(save(tmp_path, names))
    assert list(cube.wavelengths) == [450, 550, 650]
    np.testing.assert_allclose(cube.data, np.dstack(COUNTS[:3]) / 65535, rtol=1e-6)


def test_two_images_of_one_band_are_named(tmp_path):
    save(tmp_path, ["450nm.png", "550nm.png", "650nm.png", "dark_550nm.png"])
    with pytest.raises(InputError, match=r"550nm\.png and dark_550nm\.png"):
        read_cube(tmp_path)


def test_bands_are_scaled_by_their_stated_depth(tmp_path):
    counts = COUNTS[:2] >> 4
    for plane, wavelength in zip(counts, (450, 550), strict=True):
        path = tmp_path / f"{wavelength}nm.pgm"
        path.write_bytes(b"P5 5 4 4095\n" + plane.astype(">u2").tobytes())
    np.testing.assert_allclose(read_cube(tmp_path).data, np.dstack(counts) / 4095, rtol=1e-6)
    wide = save(tmp_path / "wide", ["450nm.tif", "550nm.tif"], counts.astype("i4"))
    np.testing.assert_array_equal(read_cube(wide).data, np.dstack(counts))


def test_the_images_of_a_micro_manager_folder_can_be_bands(tmp_path):
    save(tmp_path, [f"img_channel00{n}_time000000000.tif" for n in range(3)])
    cube = read_cube(tmp_path, [450, 550, 650])
    np.testing.assert_allclose(cube.data, np.dstack(COUNTS[:3]) / 65535, rtol=1e-6)
