"""Finding the chart, and naming what is wrong with one."""

import cv2
import numpy as np
import pytest
from chart_photos import CORNERS, developed, scene, sensor

import bandlift
from bandlift import InputError
from bandlift.calibration._chart_finding import chart_at, find_chart, usable_patches
from bandlift.calibration._charts import COLORCHECKER, chart_spectra
from bandlift.formats._photos import open_photo
from bandlift.photo._calibrate import calibrate
from bandlift.sensors._camera import GRID

RAW = sensor("A")
PATCHES = chart_spectra(GRID) @ RAW.T
CHARTS = [COLORCHECKER]
FLAT = np.array([[-3.0, -2], [3, -2], [3, 2], [-3, 2]])


def turned(degrees, pitch, centre):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return pitch * FLAT @ [[cos, sin], [-sin, cos]] + centre


@pytest.mark.parametrize("degrees", [0, 37, 90, 180, 250])
def test_a_dark_unbalanced_chart_is_found_at_any_angle(degrees):
    photo = 0.02 * scene(RAW, turned(degrees, 24, (160, 130)))
    np.testing.assert_allclose(find_chart(open_photo(photo), CHARTS).values, 0.02 * PATCHES, 1e-4)


def test_a_mirrored_chart_is_found():
    patches = find_chart(open_photo(scene(RAW)[:, ::-1]), CHARTS)
    np.testing.assert_allclose(patches.values, PATCHES, 1e-4)


def test_a_small_chart_in_a_large_photo_is_found():
    photo = np.full((2100, 3200, 3), 0.3, np.float32)
    photo[1500:1740, 2500:2820] = scene(RAW)
    patches = find_chart(open_photo(photo), CHARTS)
    np.testing.assert_allclose(patches.values, PATCHES, 1e-4)
    np.testing.assert_allclose(patches.corners, CORNERS + np.array([2500, 1500]), atol=10)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 3, 0, 1), (1, 0, 3, 2), (0, 1, 3, 2)])
@pytest.mark.parametrize("size", [0.8, 1.0, 1.15])
def test_rough_corners_serve_in_any_order(order, size):
    middle = CORNERS.mean(axis=0)
    corners = middle + size * (CORNERS - middle) + np.random.default_rng(0).uniform(-5, 5, (4, 2))
    patches = chart_at(open_photo(scene(RAW)), CHARTS, corners[list(order)])
    np.testing.assert_allclose(patches.values, PATCHES, 1e-4)


def test_real_charts_are_found_turned_and_enlarged(data):
    for name in ("colorchart.dng", "img-colorchecker.jpg"):
        pixels = open_photo(data / "photos" / name).read(slice(None)).pixels
        upright = find_chart(open_photo(pixels), CHARTS).values
        other = cv2.resize(np.rot90(pixels), None, fx=2, fy=2)
        ratios = find_chart(open_photo(other), CHARTS).values.sum(axis=1) / upright.sum(axis=1)
        np.testing.assert_allclose(ratios[1:], 1, atol=0.06)  # a thumb shades the first


def shaded(patches, light):
    return np.where(np.isin(np.arange(24), patches), light, 1.0)


@pytest.mark.parametrize(
    ("photo", "corners", "cause"),
    [
        (scene(RAW, None), None, "Found no ColorChecker"),
        (np.zeros((3, 2, 3)), None, "Found no ColorChecker"),
        (np.full((90, 90, 3), np.nan), None, "Found no ColorChecker"),
        (scene(RAW, None), CORNERS, "not a ColorChecker"),
        (scene(RAW), CORNERS * 4, "not inside"),
        (scene(RAW), [[10, 10], [50, 50], [90, 90], [130, 130]], "do not enclose"),
        (scene(RAW), CORNERS[:3], "four"),
        (scene(RAW)[:, :225], CORNERS, "cut off"),
        (scene(RAW, patch_light=shaded([17], np.nan)), CORNERS, "partly missing.*cyan"),
        (developed(9 * scene(sensor(camera=None))), CORNERS, r"is clipped \(.*skin"),
        (np.minimum(3 * scene(RAW), 0.8), CORNERS, "is clipped"),
        (developed(0.02 * scene(sensor(camera=None))), CORNERS, "deep shadow"),
        (scene(RAW, patch_light=np.tile([0.4, 0.4, 0.4, 1, 1, 1], 4)), None, "in shadow"),
        (scene(RAW, patch_light=np.tile(np.geomspace(0.25, 1, 6), 4)), CORNERS, "in shadow"),
        (scene(RAW, patch_light=shaded([0, 1, 6, 7], 0.5)), None, "in shadow.*light skin"),
        (
            developed(scene(sensor(camera=None), patch_light=shaded(range(18, 24), 0.5))),
            None,
            "in shadow",
        ),
    ],
)
def test_a_bad_chart_is_named(photo, corners, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(photo, corners=corners)


@pytest.mark.parametrize("size", [0.5, 0.25])
def test_a_tiny_chart_in_perspective_is_found_among_clutter_and_tiles(size):
    rng = np.random.default_rng(0)
    photo = cv2.resize(rng.uniform(0.05, 0.6, (60, 80, 3)).astype("f4"), (400, 300), None, 0, 0, 0)
    photo[:120] = np.kron(np.ones((10, 40, 1)), np.pad(np.ones((10, 8)), 1)[..., None]) * 0.5
    chart = scene(RAW, [[90, 50], [260, 90], [240, 200], [50, 190]])[35:]
    small = cv2.resize(chart, None, fx=size, fy=size, interpolation=cv2.INTER_AREA)
    photo[150 : 150 + len(small), 200 : 200 + small.shape[1]] = small
    np.testing.assert_allclose(find_chart(open_photo(photo), CHARTS).values, PATCHES, atol=0.02)


def test_a_clipped_white_is_named_and_left_out():
    profile = calibrate(np.minimum(1.4 * scene(RAW), 1))
    assert "clipped: white" in profile.warnings[0]
    np.testing.assert_allclose(profile.response.white, 1.4 * RAW.sum(axis=1), rtol=0.02)


def test_one_shadowed_patch_is_named_and_left_out():
    profile = calibrate(scene(RAW, patch_light=shaded([18], 0.6)), corners=CORNERS)
    assert "shadow or glare: white" in profile.warnings[0]
    assert len(profile.errors) == 23
    np.testing.assert_allclose(profile.response.white, RAW.sum(axis=1), rtol=0.015)


@pytest.mark.parametrize("share", [1.0, 0.45])
def test_a_patch_under_a_leaf_is_named_and_left_out(share):
    photo, (x, y) = scene(RAW), find_chart(open_photo(scene(RAW)), CHARTS).centres[8].astype(int)
    leaf = PATCHES[3] * PATCHES[8].sum() / PATCHES[3].sum()  # as light as the patch
    photo[y - 13 : y + 13, x - 13 : x - 13 + int(26 * share)] = leaf
    profile = calibrate(photo)
    (warning,) = profile.warnings
    assert warning.endswith("covered, stained or of another colour: moderate red.")
    assert len(profile.errors) == 23


def test_vivid_colours_that_a_phone_renders_its_own_way_are_believed():
    # Phones leave the darkest channel of a vivid colour anywhere between nothing and twice itself.
    light = scene(sensor(camera=None))
    centres = find_chart(open_photo(light), CHARTS).centres.astype(int)
    for patch, factor in {6: 0.2, 10: 2, 11: 0.2, 13: 0.4, 14: 2, 15: 0.2}.items():
        colour = light[tuple(centres[patch, ::-1])].copy()
        light[(light == colour).all(axis=2), colour.argmin()] *= factor
    photo = developed(light)
    assert not calibrate(photo).warnings
    spots = bandlift.Spots(centres, chart_spectra(GRID), GRID)
    assert not bandlift.recover(photo, spots=spots).metadata["known_spectra"]["spots"]["set_aside"]


def test_no_spot_is_suggested_on_the_chart():
    photo = scene(RAW)
    (left, top), (right, bottom) = np.quantile(calibrate(photo).corners, (0, 1), axis=0)
    x, y = bandlift.suggest_spots(photo, 8, chart=True).T
    assert not np.any((left < x) & (x < right) & (top < y) & (y < bottom))


def test_no_patch_of_a_clear_real_chart_is_called_covered(data):
    for name in ("colorchart.dng", "img-colorchecker.jpg", "charts/shade.jpg", "charts/studio.png"):
        assert not any("covered" in each for each in calibrate(data / "photos" / name).warnings)


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_charts_the_better_lit_is_used_and_the_other_named(order):
    photo = open_photo(np.hstack([scene(RAW), 0.5 * scene(sensor("D65"))][::order]))
    patches = find_chart(photo, CHARTS)
    np.testing.assert_allclose(patches.values, PATCHES, 1e-4)
    (warning,) = usable_patches(photo, patches)[1]
    assert "second chart" in warning
    corners = np.array(warning.split()[-1].rstrip(".").split(","), float).reshape(4, 2)
    other = chart_spectra(GRID) @ sensor("D65").T
    np.testing.assert_allclose(chart_at(photo, CHARTS, corners).values, 0.5 * other, 1e-4)


def test_a_chart_in_shadow_as_a_whole_is_named():
    photo = scene(RAW)
    photo[45:225, 25:300] *= 0.1
    cube = bandlift.recover(photo, chart=True)
    assert "chart is in shadow" in cube.metadata["chart"]["warnings"][0]
    assert cube.flags[230, 10] & bandlift.Flag.BRIGHTER_THAN_WHITE

    photo = np.pad(photo, ((0, 200), (0, 0), (0, 0)), "edge")
    with pytest.raises(InputError, match=r"chart is in shadow .*--chart-corners 7\d,"):
        calibrate(photo)
    assert "chart is in shadow" in calibrate(photo, corners=CORNERS).warnings[0]
