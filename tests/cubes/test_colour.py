"""Masters and colour differences, against colour-science and Little CMS."""

import io
import warnings

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import bandlift
from bandlift import Cube, InputError, colour_difference_map, write_master
from bandlift.formats import COLOUR_SPACES
from bandlift.formats._photos import open_photo
from bandlift.sensors._colorimetry import SPACES

with warnings.catch_warnings(action="ignore"), np.printoptions():
    import colour

GRID = np.arange(380, 781, 5)
SHAPE = colour.SpectralShape(380, 780, 5)
D50 = np.array([0.9642, 1, 0.8249])
THEIR_NAMES = {
    "srgb": "sRGB",
    "display-p3": "Display P3",
    "adobe-rgb": "Adobe RGB (1998)",
    "ecirgb": "ECI RGB v2",
    "prophoto": "ProPhoto RGB",
}
REFLECTANCE = {"quantity": "reflectance"}


@pytest.fixture(scope="module")
def chart():
    patches = colour.SDS_COLOURCHECKERS["ColorChecker N Ohta"].values()
    return Cube(np.reshape([sd[GRID] for sd in patches], (4, 6, -1)), GRID, metadata=REFLECTANCE)


def their_xyz(cube, illuminant, white=None):
    """Return XYZ and the white, adapted to another white if one is given."""
    power = colour.SDS_ILLUMINANTS[illuminant][GRID]
    weights = power[:, None] * colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][GRID]
    weights /= weights[:, 1].sum()
    xyz, own = cube.data @ weights, weights.sum(axis=0)
    if white is None:
        return xyz, own
    return colour.adaptation.chromatic_adaptation_VonKries(xyz, own, white, "Bradford"), white


def their_lab(*arguments):
    xyz, white = their_xyz(*arguments)
    return colour.XYZ_to_Lab(xyz, colour.XYZ_to_xy(white))


def little_cms_lab(values, profile, space="rgb"):
    xyz = imagecodecs.cms_transform(
        values,
        profile,
        imagecodecs.cms_profile("xyz"),
        colorspace=space,
        outcolorspace="xyz",
        outdtype="f8",
        intent=1,
    )
    return colour.XYZ_to_Lab(xyz, colour.XYZ_to_xy(D50))


def test_the_command_line_offers_every_space():
    assert tuple(SPACES) == COLOUR_SPACES


@pytest.mark.parametrize("space", THEIR_NAMES)
@pytest.mark.parametrize("illuminant", ["D50", "A"])
def test_masters_agree_with_both_references(tmp_path, chart, space, illuminant):
    clipped = write_master(chart, tmp_path / "a.tif", space=space, illuminant=illuminant)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        values, profile = tiff.asarray(), tiff.pages.first.iccprofile
    assert values.dtype == np.uint16
    theirs = colour.RGB_COLOURSPACES[THEIR_NAMES[space]]
    xyz, _ = their_xyz(chart, illuminant, colour.xy_to_XYZ(theirs.whitepoint))
    linear = xyz @ theirs.matrix_XYZ_to_RGB.T
    np.testing.assert_allclose(theirs.cctf_decoding(values / 65535), linear.clip(0, 1), atol=1e-3)
    inside = np.all((linear > 0) & (linear < 1), axis=2)
    assert clipped == pytest.approx(1 - inside.mean(), abs=1.1 / 24)
    errors = colour.delta_E(little_cms_lab(values, profile), their_lab(chart, illuminant, D50))
    assert errors[inside].max() < 0.06


def test_a_cielab_master(tmp_path, chart):
    write_master(chart, tmp_path / "a.tif", space="lab", illuminant="A")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        values, profile = tiff.asarray(), tiff.pages.first.iccprofile
        assert tiff.pages.first.photometric == tifffile.PHOTOMETRIC.CIELAB
    lab = np.dstack([values[..., 0] / 655.35, values.view("i2")[..., 1:] / 256])
    assert colour.delta_E(lab, their_lab(chart, "A", D50)).max() < 0.05
    np.testing.assert_allclose(little_cms_lab(lab, profile, "lab"), lab, atol=0.02)
    np.testing.assert_allclose(bandlift.render(chart, "A", space="lab"), lab, atol=0.005)


@pytest.mark.parametrize(
    ("name", "space", "depth"),
    [("a.png", "srgb", "u1"), ("a.png", "ecirgb", "u2"), ("a.jpg", "adobe-rgb", "u1")],
)
def test_pictures_carry_their_profile_and_read_back(run, tmp_path, chart, name, space, depth):
    large = Cube(chart.data.repeat(8, 0).repeat(8, 1), GRID)
    bandlift.write_cube(large, tmp_path / "a.npz")
    run("render", tmp_path / "a.npz", "--space", space, "-o", tmp_path / name)
    profile = io.BytesIO(Image.open(tmp_path / name).info["icc_profile"])
    assert SPACES[space].title in ImageCms.getProfileDescription(profile)
    assert cv2.imread(str(tmp_path / name), cv2.IMREAD_UNCHANGED).dtype == depth
    pixels = open_photo(tmp_path / name).read(slice(0, 32)).pixels
    np.testing.assert_allclose(pixels.clip(0), bandlift.simulate(large).clip(0), atol=0.02)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.png", {"space": "lab"}, "cannot hold CIELAB"),
        ("a.jpg", {"bits": 16}, "16 bits"),
        ("a.tif", {"space": "cmyk"}, "Choose from srgb"),
        ("a.tif", {"space": "prophoto", "camera": "d700"}, "no colour space"),
    ],
)
def test_impossible_masters_are_refused(tmp_path, chart, name, options, cause):
    with pytest.raises(InputError, match=cause):
        write_master(chart, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_grey_under_daylight_is_grey_as_radiance(tmp_path):
    power = colour.SDS_ILLUMINANTS["D65"][GRID] / 200
    cube = Cube(np.tile(power, (2, 2, 1)), GRID, metadata={"quantity": "radiance"})
    assert np.ptp(bandlift.render(cube)) < 0.005
    assert np.ptp(bandlift.render(cube, camera="d700")) < 0.005
    bandlift.write_cube(cube, tmp_path / "a.exr")
    assert np.ptp(open_photo(tmp_path / "a.exr").read(slice(0, 2)).pixels) < 0.005


def test_differences_agree_with_colour_science(chart):
    faded = Cube(0.9 * chart.data + np.linspace(0, 0.06, len(GRID)), GRID)
    wanted = colour.delta_E(their_lab(chart, "D50"), their_lab(faded, "D50"))
    found = colour_difference_map(chart, faded, illuminant="D50")
    np.testing.assert_allclose(found, wanted, atol=0.03)
    coarse = faded.resampled(np.arange(400, 701, 10))
    assert np.abs(colour_difference_map(chart, coarse, illuminant="D50") - wanted).max() < 0.3
    wanted = colour.delta_E(
        their_lab(chart, "D65"), their_lab(chart, "A", their_xyz(chart, "D65")[1])
    )
    np.testing.assert_allclose(
        colour_difference_map(chart, other_illuminant="A"), wanted, atol=0.03
    )


def test_differences_bridge_gaps_and_keep_holes(chart):
    data = chart.data.copy()
    data[0, 0], data[0, 1, 30] = np.nan, np.nan
    found = colour_difference_map(chart, Cube(data, GRID))
    assert np.isnan(found[0, 0]) and np.nanmax(found) < 0.05 and np.isnan(found).sum() == 1


def test_differences_refuse_or_doubt_what_they_cannot_know(chart):
    for other, cause in [
        (None, "second cube"),
        (chart.window(slice(2)), "one size"),
        (Cube(100 * chart.data, GRID), "white reference"),
        (Cube(chart.data, GRID + 600), "420-680"),
    ]:
        with pytest.raises(InputError, match=cause):
            colour_difference_map(chart, other)
    estimate = Cube(chart.data, GRID, metadata={"model_checksum": "0", "illuminant": "D65"})
    with pytest.warns(bandlift.Caveat, match="under A are predictions"):
        colour_difference_map(estimate, other_illuminant="A")


def test_the_command_maps_differences(run, tmp_path, chart):
    bandlift.write_cube(chart, path := tmp_path / "a.npz")
    wanted = colour_difference_map(chart, other_illuminant="FL2")
    said = run("render", path, "--difference-under", "FL2", "--values", "-o", tmp_path / "a.tif")
    np.testing.assert_allclose(tifffile.imread(tmp_path / "a.tif"), wanted, atol=1e-4)
    assert f"mean {wanted.mean():.2f}" in said.stderr
    run("render", path, "--difference", path, "-o", tmp_path / "a.png")
    assert "icc_profile" in Image.open(tmp_path / "a.png").info
    words = ("render", path, "--difference", path, "--space", "lab", "-o", tmp_path / "b.tif")
    assert "--space has no use" in run(*words, status=2).stderr


def test_bad_bands_play_no_part_in_colour(tmp_path, chart):
    data = chart.data.copy()
    data[..., np.isin(GRID, [550, 555])] = 60000
    marked = Cube(data, GRID, metadata=REFLECTANCE | {"bad_bands": [550, 555]})
    assert colour_difference_map(chart, marked).max() < 0.2
    lab = bandlift.render(chart, "D50", space="lab")
    np.testing.assert_allclose(bandlift.render(marked, "D50", space="lab"), lab, atol=0.2)
    bandlift.write_cube(marked, tmp_path / "a.hdr")
    mean = next(bandlift.region_table(tmp_path / "a.hdr", [(1, 2)], lab_illuminant="D50"))
    np.testing.assert_allclose([mean["L*"], mean["a*"], mean["b*"]], lab[2, 1], atol=0.2)


def test_wide_gaps_are_filled_from_the_model_or_refused(tmp_path, chart):
    def only(*wavelengths):
        return Cube(chart.data[..., np.isin(GRID, wavelengths)], wavelengths, metadata=REFLECTANCE)

    few = only(*range(420, 701, 40))
    with pytest.warns(bandlift.Caveat, match="filled from the bundled model"):
        filled = colour_difference_map(chart, few)
    lines = [np.interp(GRID, few.wavelengths, each) for each in few.data.reshape(24, -1)]
    bridged = colour_difference_map(chart, Cube(np.reshape(lines, chart.shape), GRID))
    assert filled.mean() < 0.7 * bridged.mean()
    with pytest.warns(bandlift.Caveat, match="filled"):
        grey = bandlift.render(Cube(np.full((1, 1, 8), 0.18), few.wavelengths), space="lab")
    np.testing.assert_allclose(grey[0, 0], [49.5, 0, 0], atol=0.05)
    with pytest.raises(InputError, match="50 nm apart"):
        write_master(only(400, 500, 600, 700), tmp_path / "a.tif")
