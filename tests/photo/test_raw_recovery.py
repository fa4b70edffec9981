"""A raw file's own camera, lamp and white."""

import re

import numpy as np
import pytest
from chart_photos import CAMERA, colour_matrix, scene, sensor, subjects_in, write_raw
from made_up import smooth_cube

import bandlift
from bandlift import Camera, InputError
from bandlift.calibration._white import MATRIX_ERROR
from bandlift.photo._options import resolve_options
from bandlift.photo._plan import measure

GREY = {"white": (5, 200, 9, 9), "white_reflectance": 0.2}
EACH_ALONE = Camera(CAMERA.wavelengths, CAMERA.curves / CAMERA.curves.max(axis=1, keepdims=True))


def shot(folder, lamp, camera=CAMERA, **tags):
    matrix = sensor(lamp, camera)
    tags = {"white": matrix.sum(axis=1), "matrix": colour_matrix(camera)} | tags
    return write_raw(folder / "shot.dng", 0.5 * scene(matrix, None), **tags)


def measured(path, **keywords):
    options = resolve_options(**keywords)
    return measure(options.setup_of(bandlift.Capture(path)), options.model)


def grey_and_kelvin(path, **options):
    measurement = measured(path, **options)
    grey = measurement.photo.read(slice(200, 201)).pixels[0, 50]
    name = measurement.illuminant.name
    return grey / grey[1], 6500 if name == "D65" else float(name.removesuffix("K"))


@pytest.mark.parametrize("camera", [CAMERA, EACH_ALONE, None])
@pytest.mark.parametrize("kelvin", [2700, 4000, 7500])
def test_the_as_shot_white_balances_and_tells_the_lamp(tmp_path, camera, kelvin):
    grey, found = grey_and_kelvin(shot(tmp_path, kelvin), camera=camera)
    np.testing.assert_allclose(grey, 1, atol=2e-3)
    assert 1e6 / found == pytest.approx(1e6 / kelvin, abs=15)


@pytest.mark.parametrize(("camera", "error"), [(CAMERA, 0.005), (EACH_ALONE, 0.08), (None, 0.08)])
def test_a_named_lamp_outranks_a_wrong_as_shot_white(tmp_path, camera, error):
    path = shot(tmp_path, "2900K", white=sensor("D65").sum(axis=1))
    grey, _ = grey_and_kelvin(path, camera=camera, illuminant="2900K")
    np.testing.assert_allclose(grey, 1, atol=error)


def test_a_reference_or_a_card_outranks_the_as_shot_white(tmp_path):
    path = shot(tmp_path, "2900K", white=sensor("D65").sum(axis=1))
    card = write_raw(tmp_path / "card.dng", np.tile(0.6 * sensor("2900K").sum(1), (240, 320, 1)))
    for options in (GREY, {"white_card": card}):
        grey, kelvin = grey_and_kelvin(path, camera=CAMERA, **options)
        np.testing.assert_allclose(grey, 1, atol=2e-3)
        assert kelvin == 2900


@pytest.mark.parametrize("white", [None, (1, 1, 1)])
def test_no_recorded_white_means_daylight(tmp_path, white):
    grey, kelvin = grey_and_kelvin(shot(tmp_path, "D65", white=white), camera=CAMERA)
    np.testing.assert_allclose(grey, 1, atol=0.01)
    assert kelvin == pytest.approx(6500, abs=300)


def test_an_unlisted_camera_goes_through_its_matrix(tmp_path):
    path = shot(tmp_path, "2900K")
    known, cube = (bandlift.recover(path, camera=each, std=True, **GREY) for each in (CAMERA, None))
    assert cube.metadata["camera"] == "Acme One (colour matrix)"
    assert "colour matrix" in cube.metadata["camera_from"]
    np.testing.assert_allclose(subjects_in(cube), subjects_in(known), atol=0.04)
    assert np.all(cube.std >= MATRIX_ERROR * cube.data)
    assert cube.std.mean() > 1.01 * known.std.mean()


def test_neither_curves_nor_matrix(tmp_path):
    with pytest.raises(InputError, match="unlisted camera and holds no usable colour matrix"):
        bandlift.recover(shot(tmp_path, "D65", matrix=None))


def test_exif_picks_a_measured_camera(tmp_path, data):
    path = shot(tmp_path, "3200K", bandlift.load_camera("Nikon D700"), name="NIKON D700")
    metadata = bandlift.recover(path).metadata
    facts = [metadata[key] for key in ("camera", "camera_from", "illuminant")]
    assert facts == ["Nikon D700", "the file's EXIF", "3200K"]


@pytest.mark.parametrize(
    ("white", "options", "words"),
    [
        (sensor("D65").sum(axis=1), {}, "camera's own setting. The"),
        (sensor("D65").sum(axis=1) * (1, 0.6, 1), {}, "no ordinary lamp"),
        (None, {}, "daylight is assumed"),
        (None, {"illuminant": "D65", **GREY}, "not look lit by D65: the nearest .* 2900K"),
        (None, {"illuminant": "A", **GREY}, "^$"),
        (sensor("D65").sum(axis=1), {"illuminant": "A"}, "^$"),
        (sensor("D65").sum(axis=1), GREY, "^$"),
    ],
)
def test_a_white_that_may_be_wrong_is_remarked_on(tmp_path, white, options, words):
    path = shot(tmp_path, "2900K", white=white)
    assert re.search(
        words, " ".join(bandlift.recover(path, camera=CAMERA, **options).metadata["caveats"])
    )


def test_radiance_from_a_raw_file_keeps_the_colour_of_its_lamp(tmp_path):
    model = bandlift.train(smooth_cube(), quantity="radiance", components=6, samples=1000)
    cube = bandlift.recover(shot(tmp_path, "A"), camera=CAMERA, model=model)
    lamp = bandlift.load_illuminant("A").at(np.array([620, 460]))
    ratio = cube.band(620)[200, 50] / cube.band(460)[200, 50]
    assert ratio == pytest.approx(lamp[0] / lamp[1], rel=0.2)
