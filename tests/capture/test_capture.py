"""Capture, on Micro-Manager's demo devices and on simulated ones."""

import _thread
import errno
import json
import logging
import signal
import threading
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

pytest.importorskip("pymmcore_plus")

from capture.simulated_rig import BLACK, DIM_BAND, FULL_SCALE, Bench, StoppedClock, simulated_core
from video.rigs import GRID

from bandlift import Caveat, Cube, Flag, InputError, Schedule, open_frames, restore
from bandlift.capture import Rig, calibrate_rig, record
from bandlift.capture._run import window

# Importing pymmcore-plus turns on every library's debug messages, and recording Numba's would slow
# all the tests in this process.
logging.getLogger().setLevel(logging.WARNING)

BANDS = GRID[::2].round()
SCHEDULE = Schedule.interleaved(BANDS, 3)


@pytest.fixture
def bench():
    bench = Bench()
    bench.core = simulated_core(bench)
    bench.rig = Rig(bench.core, "Filter", settle=0, timeout=20)
    bench.calibration = calibrate_rig(bench.rig, BANDS, average=4)
    bench.shows_white = False
    yield bench
    bench.core.unloadAllDevices()


def report(folder):
    return json.loads((folder / "capture.json").read_text())


def test_a_moving_scene_is_restored_with_no_options(bench, tmp_path):
    shown = []
    record(bench.rig, bench.calibration, SCHEDULE, tmp_path, frames=12, preview=shown.append)
    clip = open_frames(tmp_path)
    assert (len(clip), bench.is_open, report(tmp_path)["ended"]) == (12, False, "as planned")
    assert np.all(np.diff(np.ravel([frame.metadata["band_times"] for frame in clip])) > 0)
    # This scene moves with each image and not with the clock, so those are its times.
    cubes = list(restore(clip, times=np.arange(24).reshape(12, 2)))
    errors = [cubes[t].data - bench.reflectance(2 * t + 0.5)[..., ::2] for t in range(3, 9)]
    assert np.sqrt(np.mean(np.square(errors)[:, 4:-4, 4:-4])) < 0.012
    assert shown[-1].shape == cubes[-1].shape
    assert shown[-1].metadata["time"] == pytest.approx(clip.times[-1], abs=1e-5)


def test_exposures_come_from_the_white_and_a_dark_band_is_dropped(tmp_path):
    bench = Bench()
    rig = Rig(core := simulated_core(bench, settling=0.002), "Filter", settle=0.003)
    with pytest.warns(Caveat, match=f"too dark, even at 200 ms: {DIM_BAND} nm"):
        found = calibrate_rig(rig, [DIM_BAND, 440, 680], white=(60, 0, 4, 48), average=2)
    assert found.exposures == pytest.approx({440: 19.8, 680: 3.96}, rel=0.05)
    assert found.dark.data.mean() == pytest.approx(BLACK / FULL_SCALE, rel=0.05)
    np.testing.assert_allclose(found.white.data, 0.8, atol=0.04)
    record(rig, found, Schedule([[DIM_BAND], [440, 680]]), tmp_path, frames=1)
    assert open_frames(tmp_path)[0].data[:, 60:].mean() == pytest.approx(1, abs=0.01)
    with pytest.raises(InputError, match="tunes from 400 to 720 nm, not to 900"):
        calibrate_rig(rig, [900])
    with pytest.raises(InputError, match="a capture replaces nothing"):
        record(rig, found, Schedule([[440]]), tmp_path, frames=1)
    core.unloadAllDevices()


def test_the_ceiling_and_the_settling_time_are_measured(tmp_path, monkeypatch):
    bench = Bench()
    bench.ceiling, bench.clock = 120, StoppedClock()
    monkeypatch.setattr("bandlift.capture._rig.time", bench.clock)
    rig = Rig(core := simulated_core(bench, settling=0.06), "Filter", timeout=1)
    found = calibrate_rig(rig, [440, 680], average=2)
    assert found.ceiling == 120
    assert 0.06 <= rig.wait < 0.5
    assert found.white.data[:, -1].mean() * FULL_SCALE == pytest.approx(0.8 * 120, rel=0.05)
    bench.light[:32] = 2
    record(rig, found, Schedule([[440, 680]]), tmp_path, frames=1)
    frame = open_frames(tmp_path)[0]
    assert np.all(frame.flags[:, :32] == Flag.CLIPPED)
    assert not frame.flags[:, 32:].any()
    assert frame.data[:, 32:].mean() == pytest.approx(1, abs=0.01)
    core.unloadAllDevices()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_closed_terminal_closes_the_shutter(run, bench, tmp_path, monkeypatch, request, name):
    if not (number := getattr(signal, name, None)):
        pytest.skip("Windows has no such signal.")
    earlier = signal.signal(number, lambda *_: None)
    request.addfinalizer(lambda: signal.signal(number, earlier))

    def hang_up(image):
        if image in (2, 3):
            _thread.interrupt_main(number)

    bench.fault = hang_up
    monkeypatch.setattr("bandlift.capture.open_rig", lambda *_, **__: nullcontext(bench.rig))
    monkeypatch.setattr("bandlift.capture.calibrate_rig", lambda *_, **__: bench.calibration)
    words = "--filter", "Filter", "--bands", BANDS[0], "--frames", 1000, "--yes"
    run("capture", "rig.cfg", "-o", tmp_path / "clip", *words, status=130)
    assert (report(tmp_path / "clip")["ended"], bench.is_open) == ("by the user", False)


@pytest.mark.parametrize("fault", ["error", "hang", "full disk", "Ctrl-C"])
def test_a_fault_ends_the_run_safely(bench, tmp_path, monkeypatch, request, fault):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    released, write = threading.Event(), Path.write_bytes

    def write_half(path, content):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    def misbehave(image):
        if image < 6:
            return
        if fault == "error":
            raise RuntimeError("USB reset")
        if fault == "hang":
            released.wait(30)
        elif fault == "full disk":
            monkeypatch.setattr(Path, "write_bytes", write_half)
        elif image == 6:
            _thread.interrupt_main()
            time.sleep(0.4)

    bench.fault = misbehave
    rig = Rig(bench.core, "Filter", settle=0, timeout=1.5 if fault == "hang" else 20)
    with pytest.raises(KeyboardInterrupt if fault == "Ctrl-C" else InputError):
        record(rig, bench.calibration, SCHEDULE, tmp_path)
    released.set()
    causes = {"error": "Camera failed", "hang": "Camera did not answer", "full disk": "No space"}
    assert causes.get(fault, "by the user") in report(tmp_path)["ended"]
    assert not bench.is_open
    assert len(list(open_frames(tmp_path))) == len(list(tmp_path.glob("frames/*"))) == 3


def test_dropped_frames_are_recorded(bench, tmp_path):
    def fail_once(image):
        if image == 4:
            bench.fault = lambda image: None
            raise RuntimeError("no trigger")

    bench.fault = fail_once
    with pytest.warns(Caveat, match="Dropped 1 frames"):
        record(bench.rig, bench.calibration, SCHEDULE, tmp_path / "failed", frames=5)
    assert open_frames(tmp_path / "failed").dropped == [range(2, 3)]
    assert report(tmp_path / "failed")["dropped"] == [2]

    bench.fault = lambda image: time.sleep(0.1)  # A frame lasts two periods.
    with pytest.warns(Caveat, match="Dropped"):
        late = record(
            bench.rig, bench.calibration, SCHEDULE, tmp_path / "late", frames=4, period=0.1
        )
    assert report(tmp_path / "late")["dropped"] == late.dropped
    assert late.saved + len(late.dropped) == 4


@pytest.fixture
def demo(tmp_path):
    """The demo configuration, with a smaller camera."""
    adapters = pytest.importorskip("mm_test_adapters")
    text = (Path(adapters.device_adapter_path()) / "MMConfig_demo.cfg").read_text()
    sizes = "".join(f"Property,Camera,OnCameraCCD{axis}Size,48\n" for axis in "XY")
    (tmp_path / "demo.cfg").write_text(text + sizes)
    return "capture", tmp_path / "demo.cfg", "-o", tmp_path / "clip", "--settle", 0


def test_the_command_on_the_demo_devices(run, demo, tmp_path):
    wheel = ("--filter", "Emission", "--bands", "460,535,650", "--position", "650=0", "--cycle", 3)
    quick = ("--longest-exposure", 40, "--frames", 10, "--yes")
    result = run(*demo, *wheel, *quick, "--preview", tmp_path / "live.png")
    assert "Light reached the camera" in result.stderr  # The demo's shutter stops nothing.
    assert "Saved 10 frames" in result.stderr
    assert (tmp_path / "live.png").exists()
    run("restore", tmp_path / "clip", "-o", tmp_path / "dense.ome.tif")
    assert open_frames(tmp_path / "dense.ome.tif")[9].metadata["quantity"] == "reflectance"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--filter", "LCTF"), "no device 'LCTF'. The rig has: DHub, Camera"),
        (("--filter", "Z"), "Z is no wheel"),
        (("--filter", "Emission"), "count from 0: 0 is Chroma-HQ620"),
        (("--filter", "Camera:MultiROIFillValue"), "cannot hold 450.6 nm. The nearest is 451 nm"),
    ],
)
def test_a_filter_that_does_not_fit(run, demo, tmp_path, words, message):
    assert message in run(*demo, *words, "--bands", 450.6, status=2).output
    assert not (tmp_path / "clip").exists()


def test_the_window_shows_the_latest_frame(monkeypatch):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    with pytest.raises(InputError, match="No window"):
        window()
    monkeypatch.setattr(FigureCanvasAgg, "required_interactive_framework", "headless")
    monkeypatch.setattr(pyplot.Figure, "show", lambda figure: None)
    monkeypatch.setattr(FigureCanvasAgg, "draw_idle", lambda canvas: None)
    show = window()
    for level in (0, 1):
        show(Cube(np.full((4, 4, 12), level), GRID, metadata={"time": level}))
    (image,) = pyplot.gca().images
    pyplot.close()
    assert image.get_array().min() > 245


def test_a_missing_device(run, demo):
    demo[1].write_text("Device,Camera,Unplugged,Camera\n")
    assert "Unplugged" in run(*demo, "--filter", "Wheel", "--bands", 450, status=2).output
