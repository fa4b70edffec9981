"""Captures, sensors and keywords mean the same on every way from a photo to a cube."""

import inspect
import pickle
from dataclasses import fields

import numpy as np
import pytest
from made_up import GRID, smooth_cube

import bandlift
from bandlift import Capture, InputError, Noise, Sensor
from bandlift.batch import _photo_tasks as photo_tasks
from bandlift.batch._runner import Runner
from bandlift.calibration._capture import Setup
from bandlift.photo._options import resolve_options

BELLS = np.exp(-(((GRID - np.array([[610], [540], [460]])) / 35) ** 2))


def test_the_help_of_recover_lists_every_keyword_of_a_capture():
    of_capture = {item.name for item in fields(Capture)} - {"time"}
    assert of_capture < set(inspect.signature(bandlift.recover).parameters)


@pytest.mark.parametrize(
    ("route", "arguments"),
    [
        ("recover", ["a.png"]),
        ("recover_file", ["a.png", "a.hdr"]),
        ("recover_files", ["photos", "cubes"]),
        ("calibrate", ["a.png"]),
        ("suggest_spots", ["a.png"]),
        ("rank_spots", ["a.png"]),
        ("suggest_lamps", ["a.png"]),
        ("region_table", ["a.hdr"]),
    ],
)
def test_a_mistyped_keyword_is_named_with_the_nearest(route, arguments):
    with pytest.raises(InputError, match=f"{route} has no keyword 'iluminant'.*'illuminant'"):
        getattr(bandlift, route)(*arguments, iluminant="A")


def test_a_mistyped_keyword_of_one_route_is_named_too():
    with pytest.raises(TypeError, match=r"'overwite'.*'overwrite'"):
        bandlift.recover("a.png", overwite=True)


@pytest.mark.parametrize("white", [255, 65535])
def test_a_file_of_float_counts_needs_its_white(tmp_path, white):
    photo, path = bandlift.simulate(smooth_cube()), tmp_path / "counts.npy"
    np.save(path, white * photo)
    with pytest.raises(InputError, match="--white-level"):
        bandlift.recover(path)
    found = bandlift.recover(path, white_level=white)
    np.testing.assert_allclose(found.data, bandlift.recover(photo).data, atol=2e-3)
    assert bandlift.recover(path, white=(0, 0, 4, 4)).metadata["scale"] == "absolute"


def test_a_file_of_high_dynamic_range_keeps_its_values(tmp_path):
    photo = bandlift.simulate(smooth_cube())
    photo[0] = 300  # a lamp
    np.save(tmp_path / "hdr.npy", photo)
    found = bandlift.recover(tmp_path / "hdr.npy")
    np.testing.assert_allclose(bandlift.simulate(found), photo, rtol=0.01)


def test_a_keyword_applies_unless_the_capture_sets_it():
    photo = bandlift.simulate(smooth_cube())
    cube = bandlift.recover(Capture(photo, illuminant="A"), illuminant="FL2", noise=0.01)
    plain = bandlift.recover(photo, illuminant="A", noise=0.01)
    np.testing.assert_array_equal(cube.data, plain.data)
    assert cube.metadata == plain.metadata


def test_a_capture_and_a_keyword_can_contradict_each_other():
    with pytest.raises(InputError, match="chart or white"):
        bandlift.recover(Capture(np.ones((4, 4, 3)), chart=True), white=(0, 0, 2, 2))


def test_a_sensor_with_any_gains_is_inverted_as_it_simulates():
    sensor, scene = Sensor(BELLS * [[0.1], [0.3], [0.05]], GRID), smooth_cube()
    photo = bandlift.simulate(scene, sensor)
    np.testing.assert_allclose(photo, scene.data @ sensor.matrix.T, rtol=1e-5)
    cube = bandlift.recover(photo, camera=sensor)
    np.testing.assert_allclose(sensor.simulate(cube.data), photo, rtol=2e-3)


def test_stacked_sensors_keep_each_channels_noise():
    stack = Sensor.stack([Sensor(BELLS, GRID, 0.01), Sensor(BELLS[:1], GRID, Noise(0.1))])
    readings = stack.simulate(np.zeros((4000, len(GRID))))
    np.testing.assert_allclose(readings.std(axis=0), [0.01, 0.01, 0.01, 0.1], rtol=0.05)


def test_a_sensor_on_finer_bands_reads_the_same():
    fine = np.arange(400.0, 701.0, 2.0)
    sensor = Sensor(np.exp(-(((fine - 550) / 30) ** 2)), fine)
    spectrum = np.random.default_rng(0).random(len(GRID))
    expected = sensor.simulate(np.interp(fine, GRID, spectrum))
    np.testing.assert_allclose(sensor.resampled(GRID).simulate(spectrum), expected)


def test_parts_of_a_photo_share_one_decoding(tmp_path, monkeypatch):
    class Pickling(Runner):
        slots = 3

        def run(self, work, job, tasks):
            return super().run(work, job, pickle.loads(pickle.dumps(list(tasks))))

    opened, open_photo = [], Setup.open
    monkeypatch.setattr(Setup, "open", lambda *given: opened.append(1) or open_photo(*given))
    monkeypatch.setattr(photo_tasks, "LEAST_PART", 10)
    pixels = np.random.default_rng(0).integers(0, 256, (30, 20, 3), dtype=np.uint8)
    job = photo_tasks.PhotoJob(resolve_options(), bandlift.Reduction(), "float32")
    steps = []
    photo_tasks.make_on_workers(
        Pickling(),
        job,
        (Capture(pixels),),
        tmp_path / "a.hdr",
        overwrite=False,
        progress=lambda done, total: steps.append(total),
    )
    assert (len(opened), steps) == (1, [3, 3, 3])
    shared, alone = bandlift.read_cube(tmp_path / "a.hdr"), bandlift.recover(pixels)
    np.testing.assert_array_equal(shared.data, alone.data)
    np.testing.assert_array_equal(shared.flags, alone.flags)
    assert not list(tmp_path.glob(".*"))
