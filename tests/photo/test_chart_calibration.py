"""What a chart, a profile and a white card do to a recovery."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from chart_photos import CAMERA, CORNERS, developed, scene, sensor, subjects_in, write_raw
from PIL import Image

import bandlift
from bandlift import Camera, InputError
from bandlift.calibration._charts import chart_spectra
from bandlift.calibration._profile import load_profile
from bandlift.formats._photos import open_photo
from bandlift.photo._calibrate import calibrate
from bandlift.photo._options import resolve_options
from bandlift.photo._plan import measure
from bandlift.sensors._camera import GRID, bundled_camera_prior

SRGB = sensor(camera=None)
ROWS, COLUMNS = np.indices((240, 320, 1))[:2]
UNEVEN = 0.3 + 0.6 * np.exp(-((ROWS - 60) ** 2 + (COLUMNS - 300) ** 2) / 200**2)


def ideal(lamp="D65", camera=CAMERA):
    """Return the subjects as recovered when the camera, the lamp and the white are all known."""
    matrix = sensor(lamp, camera)
    photo = scene(matrix / matrix.sum(axis=1, keepdims=True), None)
    white = {"white": (5, 200, 9, 9), "white_reflectance": 0.2}
    return subjects_in(bandlift.recover(photo, camera=camera, illuminant=lamp, **white))


@pytest.fixture(scope="module")
def jpeg_profile():
    return calibrate(developed(scene(SRGB)))


@pytest.mark.parametrize("lamp", ["2900K", "FL11"])
def test_an_unknown_camera_under_an_unknown_lamp(tmp_path, lamp):
    cube = bandlift.recover(write_raw(tmp_path / "a.dng", 0.3 * scene(sensor(lamp))), chart=True)
    np.testing.assert_allclose(subjects_in(cube), ideal(lamp), atol=0.015)
    facts = [cube.metadata[key] for key in ("scale", "camera_from", "illuminant_from")]
    assert facts == ["absolute", "chart", "chart"]


@pytest.mark.parametrize("lamp", ["A", "D50", "LED-B4", "FL2"])
def test_a_known_camera_tells_the_lamp(tmp_path, lamp):
    path = write_raw(tmp_path / "a.dng", 0.5 * scene(sensor(lamp)))
    profile = calibrate(path, corners=CORNERS, camera=CAMERA)
    assert profile.illuminant.name == lamp
    assert profile.camera_error < 0.005


def test_a_named_lamp_is_kept_and_flare_comes_off():
    photo = scene(sensor("A")) + 0.02 * sensor("A").sum(axis=1)
    cube = bandlift.recover(photo, chart=CORNERS, illuminant="2856K")
    assert (cube.metadata["illuminant"], cube.metadata["illuminant_from"]) == ("2856K", "given")
    np.testing.assert_allclose(subjects_in(cube), ideal("A"), atol=0.012)


def test_linear_srgb_is_told_from_a_cameras_channels():
    assert calibrate(scene(SRGB)).camera is None
    assert calibrate(scene(sensor())).camera is not None


def test_more_channels_than_three():
    peaks = np.arange(430, 680, 45)[:, None]
    camera = Camera(GRID, np.exp(-0.5 * ((GRID - peaks) / 18) ** 2))
    cube = bandlift.recover(0.4 * scene(sensor("A", camera)), camera=camera, chart=True)
    np.testing.assert_allclose(subjects_in(cube), ideal("A", camera), atol=0.015)


def test_a_tone_curve_is_undone_in_other_photos(jpeg_profile):
    photo = developed(scene(SRGB, None))
    plain, cube = bandlift.recover(photo), bandlift.recover(photo, profile=jpeg_profile)
    assert np.abs(subjects_in(plain) - ideal(camera=None)).max() > 0.1
    np.testing.assert_allclose(subjects_in(cube), ideal(camera=None), atol=0.025)
    assert cube.metadata["scale"] == "relative"


def test_a_profile_at_another_exposure():
    bright = scene(sensor("A")) + 0.005
    profile, dim = calibrate(bright, corners=CORNERS), 0.05 * bright
    spectra = [subjects_in(bandlift.recover(photo, profile=profile)) for photo in (bright, dim)]
    np.testing.assert_allclose(0.05 * spectra[0], spectra[1], rtol=1e-3)
    cube = bandlift.recover(dim, profile=profile, white=(5, 200, 9, 9), white_reflectance=0.2)
    np.testing.assert_allclose(subjects_in(cube), ideal("A"), atol=0.015)
    assert cube.metadata["scale"] == "absolute"


def test_a_patchs_own_fault_shows_whole_in_its_held_out_misfit():
    light = np.where(np.arange(24) == 18, 0.9, 1.0)
    profile = calibrate(scene(SRGB, patch_light=light), corners=CORNERS, illuminant="D65")
    expected = -0.1 * SRGB @ chart_spectra(GRID)[18]
    np.testing.assert_allclose(profile.misfits[18], expected, atol=0.01)


def test_the_left_out_error_widens_the_error_bars():
    light = np.random.default_rng(0).uniform(0.88, 1.12, 24)
    clean, poor = (
        bandlift.recover(scene(sensor(), patch_light=each), chart=CORNERS, std=True)
        for each in (1, light)
    )
    added = poor.metadata["chart"]["added_error"]
    assert clean.metadata["chart"]["added_error"] < 0.02 < 0.05 < added
    expected = np.hypot(clean.std[15, 160], added * poor.data[15, 160])
    np.testing.assert_allclose(poor.std[15, 160], expected, rtol=0.15)


def test_estimated_curves_come_nearer_the_truth():
    def shapes(curves):
        return curves / curves.sum(axis=1, keepdims=True)

    found = calibrate(scene(sensor()), corners=CORNERS, illuminant="D65").camera
    found = np.array([np.interp(GRID, found.wavelengths, each, 0, 0) for each in found.curves])
    before, after = (
        np.linalg.norm(shapes(curves) - shapes(CAMERA.curves))
        for curves in (bundled_camera_prior().mean, found)
    )
    assert after < 0.95 * before


def test_the_kernels_match_numpy(jpeg_profile):
    values = np.random.default_rng(0).uniform(-0.05, 1.2, (40, 50, 3)).astype(np.float32) ** 3
    values[3, 4] = np.nan
    response = replace(jpeg_profile.response, flare=np.array([0.01, -0.004, 0.02]))
    photo = response.corrected_photo(response.linearised_photo(open_photo(values)))
    expected = response.corrected(response.linearised(values))
    np.testing.assert_allclose(photo.read(slice(None)).pixels, expected, atol=1e-5)


def test_a_white_card_evens_the_light():
    matrix = sensor("A")
    photo, card = UNEVEN * scene(matrix), 0.8 * UNEVEN * matrix.sum(axis=1)
    card[100:103, 100:103] *= 0.5  # dust
    known = {"camera": CAMERA, "illuminant": "A", "white_card": card}
    options = resolve_options(white_reflectance=0.8, **known)
    measured = measure(options.setup_of(bandlift.Capture(photo)), options.model).photo
    expected = scene(matrix) / matrix.sum(axis=1)
    np.testing.assert_allclose(measured.read(slice(None)).pixels, expected, rtol=0.01)
    cube = bandlift.recover(photo, chart=True, white_card=0.5 * card)
    np.testing.assert_allclose(subjects_in(cube), ideal("A"), atol=0.015)


def test_a_developed_card_goes_through_the_tone_curve_in_any_strips():
    photo, card = developed(UNEVEN * scene(SRGB)), developed(0.9 * UNEVEN * np.ones(3))
    options = pickle.loads(pickle.dumps(resolve_options(chart=True, white_card=card)))
    measured = measure(options.setup_of(bandlift.Capture(photo)), options.model).photo
    whole = measured.read(slice(None)).pixels
    np.testing.assert_allclose(whole[215:], 0.2, atol=0.012)
    strips = [measured.read(slice(top, top + 7)).pixels for top in range(0, 240, 7)]
    np.testing.assert_array_equal(np.concatenate(strips), whole)


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (np.full((240, 320, 3), 255, np.uint8), "is clipped"),
        (np.full((320, 240, 3), 200, np.uint8), "240 x 320 pixels"),
        (np.full((240, 320, 3), 0.5), "is linear"),
        (np.zeros((240, 320, 3), np.uint8), "are black"),
        (developed(0.1 + 0.5 * scene(SRGB)), "edges or marks"),
    ],
)
def test_a_bad_card_is_named(card, cause):
    with pytest.raises(InputError, match=f"white card .*{cause}"):
        bandlift.recover(developed(scene(SRGB)), white_card=card)


def test_a_profile_serves_only_its_own_kind_of_photo(tmp_path, jpeg_profile):
    raw = write_raw(tmp_path / "a.dng", 0.5 * scene(sensor()))
    other = write_raw(tmp_path / "b.dng", 0.5 * scene(sensor()), name="Acme Two")
    raw_profile = calibrate(raw, corners=CORNERS)
    for photo, profile, cause in (
        (raw, jpeg_profile, "from a developed photo .* is a raw file"),
        (developed(scene(SRGB)), raw_profile, "from a raw file .* is a developed photo"),
        (other, raw_profile, "Acme One .* Acme Two"),
    ):
        with pytest.raises(InputError, match=cause):
            bandlift.recover(photo, profile=profile)
    for options in ({"chart": True}, {"illuminant": "A"}, {"camera": CAMERA}):
        with pytest.raises(InputError, match="not both"):
            bandlift.recover(raw, profile=raw_profile, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, "not a bandlift profile"),
        ({"format_version": 4}, "newer bandlift"),
        ({"response": {"white": [1, 1], "flare": [0, 0]}}, "damaged"),
        ({"response": {"white": [1, 0, 1], "flare": [0, 0, 0]}}, "damaged"),
        ({"illuminant": {"wavelengths": [400, 700], "power": [0, 0]}}, "damaged"),
        ({"errors": None}, "damaged"),
        ({"misfits": [[0, 0, 0]]}, "damaged"),
    ],
)
def test_a_bad_profile_is_named(tmp_path, jpeg_profile, change, cause):
    jpeg_profile.save(path := tmp_path / "bad.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=rf"bad\.json .*{cause}"):
        load_profile(path)


def test_a_profile_of_the_first_format_still_serves():
    path = Path(__file__).parent / "format_1/profile.json"
    cube = bandlift.recover(developed(scene(SRGB, None)), profile=path)
    np.testing.assert_allclose(subjects_in(cube), ideal(camera=None), atol=0.025)
    assert cube.metadata["chart"]["left_out"]["patches"] == 24


def test_a_jpeg_that_may_be_from_another_camera_is_named(tmp_path, jpeg_profile):
    def recovered(camera):
        exif = Image.Exif()
        exif.update({271: "Acme", 272: camera} if camera else {})
        Image.fromarray(developed(scene(SRGB, None))).save(tmp_path / "a.jpg", exif=exif)
        profile = replace(jpeg_profile, body="Acme One")
        return bandlift.recover(tmp_path / "a.jpg", profile=profile, std=True)

    same, unnamed, other = map(recovered, ("One", None, "Two"))
    assert not same.metadata["caveats"]
    assert "unnamed camera" in unnamed.metadata["caveats"][0]
    assert "Acme Two" in other.metadata["caveats"][0]
    assert other.std.mean() > 1.3 * same.std.mean()


def test_the_commands(tmp_path, run):
    Image.fromarray(developed(scene(SRGB))).save(photo := tmp_path / "chart.png")
    profile, corners = tmp_path / "profile.json", ",".join(map(str, CORNERS[::-1].ravel()))
    assert "bluish green" in run("calibrate", photo, "-o", profile).stdout
    assert "already exists" in run("calibrate", photo, "-o", profile, status=2).stderr
    assert "destroy" in run("calibrate", photo, "-o", photo, "--overwrite", status=2).stderr
    report = json.loads(run("calibrate", photo, "--json", "--chart-corners", corners).stdout)
    assert report["sam"] == pytest.approx(load_profile(profile).mean_errors()["sam"], rel=1e-4)

    routes = (["--chart"], ["--chart-corners", corners], ["--profile", profile])
    for index, words in enumerate(routes):
        run("recover", *words, photo, "-o", tmp_path / f"{index}.hdr")
        cube = bandlift.read_cube(tmp_path / f"{index}.hdr")
        assert cube.metadata["chart"]["left_out"]["sam"] == pytest.approx(report["sam"], 1e-4)
        np.testing.assert_allclose(subjects_in(cube), ideal(camera=None), atol=0.025)


def test_a_plain_photo_imports_none_of_this():
    code = "import sys, bandlift.photo._recovery, bandlift.cli.photos; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "bandlift.calibration._measurement" in loaded
    assert not {"cv2", "bandlift.calibration._profile"} & set(loaded)


def test_real_charts(data):
    raw = calibrate(data / "photos/colorchart.dng")
    assert len(raw.errors) == 24
    assert raw.mean_errors()["sam"] < 5.5
    jpeg = calibrate(data / "photos/img-colorchecker.jpg")
    assert jpeg.warnings == ("Left out of the chart's fit as in shadow or glare: dark skin.",)
    assert jpeg.mean_errors()["ciede2000"] < 4
    small = calibrate(data / "photos/charts/small_and_clipped.jpg")
    (warning,) = small.warnings
    assert warning.endswith("as clipped: orange, orange yellow, yellow, magenta, white.")


def test_a_profile_with_a_flat_field_is_absolute_at_the_same_exposure():
    matrix = sensor("A")
    photo, card = UNEVEN * scene(matrix), 0.8 * UNEVEN * matrix.sum(axis=1)
    profile = calibrate(photo, corners=CORNERS, white_card=card)
    cases = {
        "absolute": (photo, {"white_card": card}),
        "relative": (photo, {"white_card": card / 2}),
    }
    for scale, (seen, options) in cases.items():
        cube = bandlift.recover(seen, profile=profile, **options)
        assert cube.metadata["scale"] == scale
        np.testing.assert_allclose(subjects_in(cube), ideal("A"), atol=0.02)
    dim = bandlift.recover(photo / 2, profile=profile, white=card / 2, white_reflectance=0.8)
    assert dim.metadata["scale"] == "absolute"
    np.testing.assert_allclose(subjects_in(dim), ideal("A"), atol=0.02)
