import pickle
import weakref
from itertools import count, islice

import cv2
import numpy as np
import pytest
from threadpoolctl import threadpool_limits
from video.rigs import GRID, dense_clip, measure

from bandlift import Cube, InputError, restore
from bandlift._compiled import threads
from bandlift.video.restoration import plan_restoration
from bandlift.video.schedule import Schedule


@pytest.fixture(scope="module")
def clip():
    frames = measure(dense_clip(11) + dense_clip(9, seed=2, pan=1))
    del frames[5]
    for frame in frames:
        frame.data.flags.writeable = False
    return frames, list(restore(frames, std=True))


def assert_identical(cubes, expected):
    for cube, other in zip(cubes, expected, strict=True):
        for layer in ("data", "std", "flags"):
            np.testing.assert_array_equal(getattr(cube, layer), getattr(other, layer))
        assert cube.metadata == other.metadata


@pytest.fixture(scope="module")
def pickled_plan(clip):
    return pickle.dumps(plan_restoration(clip[0], std=True))


@pytest.mark.parametrize(("start", "stop"), [(0, 1), (1, 4), (9, 12), (14, 15), (17, 19)])
def test_a_part_equals_the_plain_run_and_reads_only_what_it_needs(clip, pickled_plan, start, stop):
    frames, plain = clip
    plan = pickle.loads(pickled_plan)
    needed = plan.needs(start, stop, len(frames))
    only_needed = [frame if index in needed else None for index, frame in enumerate(frames)]
    assert_identical(plan.restore(only_needed, start, stop), plain[start:stop])
    assert len(needed) <= stop - start + 15


def test_threads_do_not_change_the_result():
    frames = measure(dense_clip(4, pan=1, size=(150, 150)))
    usual, results = cv2.getNumThreads(), []
    try:
        for number in (1, 3):
            cv2.setNumThreads(number)
            with threads(number), threadpool_limits(number):
                results.append(list(restore(frames, std=True)))
    finally:
        cv2.setNumThreads(usual)
    assert_identical(*results)


def test_an_endless_clip_streams_through_a_bounded_window(clip):
    alive = weakref.WeakSet()
    taken = []

    def camera():
        for index in count():
            frame = clip[0][index % 3].window(slice(8), slice(8))
            alive.add(frame)
            taken.append(index)
            yield frame

    for index, _ in enumerate(islice(restore(camera()), 30)):
        assert len(taken) <= max(index + 7, 9)
        assert len(alive) <= 3


def test_a_camera_may_reuse_its_buffer(clip):
    frames, plain = clip
    buffer = np.empty_like(frames[0].data)

    def camera():
        for frame in frames:
            buffer[:] = frame.data
            yield Cube(buffer, frame.wavelengths)

    assert_identical(islice(restore(camera(), std=True), 2), plain[:2])


def test_results_say_what_they_are(clip):
    cube = clip[1][4]
    np.testing.assert_array_equal(cube.wavelengths, GRID)
    assert cube.data.dtype == cube.std.dtype == np.float32
    assert (cube.metadata["method"], cube.metadata["frame"]) == ("fusion", 4)
    assert cube.metadata["measured_wavelengths"] == GRID[1::3].tolist()
    assert next(restore(clip[0])).std is None


def tiny(*wavelengths, size=4):
    return Cube(np.ones((size, size, len(wavelengths))), wavelengths)


def test_a_late_band_needs_the_wavelengths():
    frames = [tiny(500)] * 4 + [tiny(600)]
    with pytest.raises(InputError, match=r"Frame 4 has a band at 600 nm.*wavelengths="):
        list(restore(frames))
    assert [cube.shape for cube in restore(frames, wavelengths=[500, 600])] == [(4, 4, 2)] * 5


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        ([], {}, "empty"),
        ([tiny(500), tiny(600, size=5)], {}, "Frame 1 is 5 x 5 pixels"),
        ([tiny(500), None], {}, "Frame 1 is of type NoneType"),
        ([tiny(500)] * 2, {"times": [0]}, "Frame 1 has no time"),
        ([tiny(500)] * 2, {"times": [1, 1]}, "Frame 1 has the time 1"),
        ([tiny(500)], {"method": "magic"}, "fusion or sparse"),
        ([tiny(500)], {"patch_size": 3}, "fusion has no setting 'patch_size'"),
    ],
)
def test_bad_input_is_named(frames, options, message):
    with pytest.raises(InputError, match=message):
        list(restore(frames, **options))


def test_schedules():
    schedule = Schedule.parse("550,450/500,600")
    assert schedule.at(2) == (550, 450)
    assert schedule.wavelengths.tolist() == [450, 500, 550, 600]
    assert Schedule.interleaved([400, 410, 420], 2).steps == ((400, 420), (410,))
    for text in ("", "450,,500", "450,450/500", "red/green"):
        with pytest.raises(InputError):
            Schedule.parse(text)


def test_one_cube_or_a_path_is_not_a_clip():
    for wrong in (Cube(np.ones((2, 2, 1)), [500]), "clip"):
        with pytest.raises(InputError, match="open_frames"):
            restore(wrong)
