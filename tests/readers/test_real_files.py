"""Real files, against other readers: Pillow with Little CMS, NumPy, SciPy and json."""

import io
import json

import numpy as np
import pi_heif
import pytest
import scipy.io
from PIL import Image, ImageCms, ImageOps

from bandlift import InputError, load_camera
from bandlift.formats._photos import open_photo
from bandlift.formats._sensors import all_cameras
from bandlift.formats._spectra import is_table, read_spectra
from bandlift.sensors._colorimetry import encode_srgb


@pytest.mark.parametrize(
    "name",
    [
        "Landscape_1.jpg",
        "Landscape_6.jpg",
        "Nikon_D70.jpg",
        "P3-sRGB-color-bars.jpg",
        "img-colorchecker.jpg",
        "rocket.jpg",
        "arrow.heic",
    ],
)
def test_developed_photos(data, name):
    path = data / "photos" / name
    image = pi_heif.open_heif(path).to_pillow() if name.endswith("heic") else Image.open(path)
    image = ImageOps.exif_transpose(image)
    if tag := image.info.get("icc_profile"):
        image = ImageCms.profileToProfile(image, io.BytesIO(tag), ImageCms.createProfile("sRGB"))
    photo = open_photo(path)
    assert (photo.space, photo.shape) == ("srgb", (image.height, image.width, 3))
    errors = 255 * encode_srgb(photo.read(slice(None, None, 7)).pixels) - np.asarray(image)[::7]
    assert np.abs(errors).mean() < 0.4 and np.quantile(np.abs(errors), 0.99) < 2


@pytest.mark.parametrize("name", ["arrow.heic", "colorchart.dng", "Landscape_1.jpg"])
def test_truncated_photos(data, tmp_path, name):
    (tmp_path / name).write_bytes((data / "photos" / name).read_bytes()[:300_000])
    with pytest.raises(InputError, match=f"{name} .*(truncated|cut short)"):
        open_photo(tmp_path / name)


def test_raw_photo(data):
    photo = open_photo(data / "photos/colorchart.dng")
    pixels = photo.read(slice(None)).pixels
    patches = np.loadtxt(
        data / "photos/colorchart_patches.csv", delimiter=",", skiprows=1, usecols=range(1, 6)
    )
    centres = 2 * patches[:, :2].astype(int)
    means = [pixels[y - 20 : y + 20, x - 20 : x + 20].mean(axis=(0, 1)) for x, y in centres]
    np.testing.assert_allclose(means, patches[:, 2:], rtol=0.02, atol=1e-4)
    assert photo.camera_name == "Canon EOS Kiss X4"
    np.testing.assert_allclose(photo.xyz_to_camera[0], [0.6461, -0.1164, -0.0857], atol=1e-3)


def test_measured_cameras(data):
    for camera in all_cameras():
        path = data / f"cameras/rawtoaces/{camera.name.replace(' ', '_')}_380_780_5.json"
        document = json.loads(path.read_bytes())
        assert camera.name == "{manufacturer} {model}".format(**document["header"])
        table = document["spectral_data"]["data"]["main"]
        np.testing.assert_array_equal(camera.wavelengths, np.array(list(table), float))
        np.testing.assert_array_equal(camera.curves.T, list(table.values()))


def other_reader(path):
    """Return a table as (wavelengths, 1 + curves)."""
    if path.suffix == ".mat":
        variables = scipy.io.loadmat(path, squeeze_me=True)
        return np.column_stack([variables["wavelength"], variables["data"]])
    if path.suffix == ".json":
        lists = json.loads(path.read_bytes())
        return np.column_stack(
            [lists[k] for k in ("ssf_bands", "red_ssf", "green_ssf", "blue_ssf")]
        )
    lines = [
        line.rstrip(",") for line in path.read_text("latin-1").splitlines() if line[:1].isdigit()
    ]
    return np.loadtxt(lines, delimiter="," if path.suffix == ".csv" else None)


def test_published_curves(data):
    paths = {*data.glob("cameras/*.csv"), *data.glob("cameras/layouts/*")} - set(
        data.glob("cameras/*/*.xlsx")
    )
    assert len(paths) >= 9
    for path in paths:
        camera = load_camera(path)
        np.testing.assert_array_equal(
            np.vstack([camera.wavelengths, camera.curves]).T, other_reader(path)
        )


@pytest.mark.parametrize(
    ("name", "cause"),
    [("layouts/nikon.xlsx", "side by side"), ("not-curves/Flea2-spectral.txt", "pixels")],
)
def test_ambiguous_curves(data, name, cause):
    with pytest.raises(InputError, match=cause):
        load_camera(data / "cameras" / name)


def test_spectra(data):
    folder = data / "spectra"
    for path in (
        *folder.glob("vrhel/*"),
        folder / "nist_skin.csv",
        folder / "test-only/colorchecker.csv",
    ):
        cube = read_spectra(path)
        assert is_table(path)
        np.testing.assert_allclose(
            np.vstack([cube.wavelengths, cube.data[:, 0]]).T, other_reader(path), rtol=1e-6
        )
    for path in folder.glob("nus/*"):
        variables, cube = scipy.io.loadmat(path, squeeze_me=True), read_spectra(path)
        np.testing.assert_allclose(
            cube.data[:, 0] * variables["illumination"], variables["tensor"], rtol=1e-6
        )
        np.testing.assert_array_equal(cube.wavelengths, range(400, 701, 10))
    munsell = read_spectra(path := folder / "test-only/munsell.reflect")
    np.testing.assert_allclose(munsell.data[:, 0], np.loadtxt(path).reshape(1269, 101), rtol=1e-6)
    np.testing.assert_array_equal(munsell.wavelengths, range(380, 781, 4))
