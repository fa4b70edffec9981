"""Raw frames of snapshot mosaic cameras."""

import json

import chart_photos
import cv2
import dask.array as da
import numpy as np
import pytest
import tifffile
from made_up import GRID

import bandlift
from bandlift import Camera, Caveat, Cube, Flag, InputError, demosaic, recover, simulate

PATTERN = np.arange(16).reshape(4, 4)
PEAKS = np.random.default_rng(0).permutation(np.linspace(420, 680, 16))
GAINS = np.random.default_rng(1).uniform(0.4, 1, 16)
CURVES = GAINS[:, None] * np.exp(-0.5 * ((GRID - PEAKS[:, None]) / 12) ** 2)
CAMERA = Camera(GRID, CURVES)
TAKEN = {"camera": CAMERA, "illuminant": "E", "mosaic": PATTERN}

pytestmark = pytest.mark.filterwarnings("ignore:.*start where the pattern does")


def discs(rows=72, columns=96):
    """Overlapping discs of smooth spectra, with a texture of shading and a grey corner."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:rows, :columns]
    data = np.full((rows, columns, len(GRID)), 0.3)
    for top, left, phase in rng.uniform(0, 1, (rows * columns // 600, 3)):
        inside = np.hypot(y - top * rows, x - left * columns) < 16
        data[inside] = 0.4 + 0.25 * np.sin(GRID / 60 + 6 * phase)
    data *= 1 + cv2.GaussianBlur(rng.normal(0, 0.5, (rows, columns)), (0, 0), 1.2)[..., None]
    data[:24, :24] = 0.5
    return Cube(cv2.GaussianBlur(data, (0, 0), 0.7).astype(np.float32), GRID)


SCENE = discs()
CHANNELS = simulate(SCENE, CAMERA, "E")
FRAME = simulate(SCENE, CAMERA, "E", mosaic=PATTERN, noise=0.002)
CLOSE = 0.035  # an RMS error; a pattern that is one pixel out gives three times as much


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def sampled(channels, pattern):
    y, x = np.indices(channels.shape[:2])
    layout = np.asarray(pattern)[y % len(pattern), x % len(pattern[0])]
    return channels[y, x, layout], layout


def each_alone(channels, pattern):
    """Interpolate each channel from its own pixels."""
    frame, layout = sampled(channels, pattern)
    tents = [np.bartlett(2 * side + 1) for side in np.shape(pattern)[::-1]]
    masks = [np.float32(layout == channel) for channel in range(channels.shape[2])]
    return np.dstack(
        [cv2.sepFilter2D(frame * m, -1, *tents) / cv2.sepFilter2D(m, -1, *tents) for m in masks]
    )


def calibration(folder, *, version=3, offset=(0, 0), layout="MOSAIC", head=""):
    """Write a calibration for a sensor of the scene's size, behind a filter that halves red."""
    passed = np.where(GRID > 600, 0.5, 1)

    def listed(tag, values):
        if version == 3:
            return f'<{tag} values="{" ".join(map(str, values))}"/>'
        text = ", ".join(map(str, values))
        return f"<{tag}>{text if version else f'<data>{text}</data>'}</{tag}>"

    def tags(**values):
        return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())

    index, response = ("index", "response")
    if version == 0:
        index, response = "pattern_position_index", "response_composition"
    bands = [
        f'<band {index}="{n}">{listed(response, c / passed)}</band>' for n, c in enumerate(CURVES)
    ]
    area = tags(offset_x=offset[0], offset_y=offset[1], width=96 - offset[0], height=72 - offset[1])
    zone = tags(
        filter_area=area, pattern_width=4, pattern_height=4, filter_width=1, filter_height=1
    )
    zone += tags(bands="".join(reversed(bands)))
    ends = tags(wavelength_start_nm=400, wavelength_end_nm=700)
    zones = f'<filter_zones><filter_zone layout="{layout}">{zone}</filter_zone></filter_zones>'
    if version == 0:
        grid = tags(measurement_range_start_nm=400, measurement_range_end_nm=700)
        optic = tags(rejection_filter=ends + listed("filter_response", passed))
        info = tags(calibration_info=grid) + optic + zone
        body = f'<filter_info layout="{layout}">{info}</filter_info>'
    elif version == 1:
        grid = tags(wavelength_range_start_nm=400, wavelength_range_end_nm=700)
        optics = tags(optical_components=tags(optical_component=ends + listed("response", passed)))
        body = tags(
            filter_info=tags(calibration_info=grid) + zones,
            system_info=tags(correction_matrix=optics),
        )
    else:
        grid = listed("sample_points_nm", GRID)
        optics = tags(optical_components=tags(optical_component=grid + listed("response", passed)))
        body = tags(filter_info=tags(calibration_info=grid) + zones, system_info=optics)
    size = tags(width_px=96, height_px=72) if version == 3 else tags(width=96, height=72)
    path = folder / "sensor.xml"
    path.write_text(
        f"{head}<sensor_calibration>{tags(sensor_info=size)}{body}</sensor_calibration>"
    )
    return path


@pytest.mark.parametrize(
    "pattern", [PATTERN, np.arange(6).reshape(2, 3), [[0, 1], [1, 2]], [[0, 1, 0, 2], [3, 0, 4, 0]]]
)
def test_any_pattern_beats_interpolating_each_channel_alone(pattern):
    channels = CHANNELS[:70, :93, : np.max(pattern) + 1]  # no multiple of the pattern
    found = demosaic(sampled(channels, pattern)[0], pattern)
    assert rms(found - channels) < 0.85 * rms(each_alone(channels, pattern) - channels)


def test_a_faint_tint_over_a_broad_area_is_kept():
    channels = np.full((96, 240, 16), 0.3, np.float32)
    channels[:, 120:, 5] *= 1.02
    assert np.abs(demosaic(sampled(channels, PATTERN)[0], PATTERN) - channels)[:, 180:].max() < 1e-4


def test_a_small_thing_keeps_a_colour_that_nothing_else_has():
    channels = np.full((200, 200, 16), 0.3, np.float32)
    channels[90:110, 90:110] = np.where(np.arange(16) < 8, 0.05, 0.7)
    found = demosaic(sampled(channels, PATTERN)[0], PATTERN)
    assert np.abs(found - channels)[98:102, 98:102].max() < 0.04
    assert np.abs(found - channels)[:60].max() < 0.002


@pytest.mark.parametrize("size", [(72, 96), (128, 256)], ids=["by the model", "by a linear map"])
def test_spectra_are_close_and_their_error_bars_hold(size, tmp_path):
    scene = discs(*size)
    frame = simulate(scene, CAMERA, "E", mosaic="4x4", noise=0.002)
    frame[40, 50] = np.nan
    cube = recover(frame, **TAKEN, noise=0.0001, std=True)
    assert np.argwhere(np.isnan(cube.data).any(axis=2)).tolist() == [[40, 50]]
    assert cube.flags[40, 50] & Flag.NO_DATA
    errors = np.nan_to_num(cube.data - scene.data)
    assert rms(errors) < CLOSE
    assert 0.85 < np.mean(np.abs(errors) <= 1.645 * cube.std) < 0.99
    lazy = recover(da.from_array(frame, 50), **TAKEN, noise=0.0001, std=True)
    assert np.array_equal(lazy["std"].values, cube.std, equal_nan=True)
    part = bandlift.Reduction(crop=(0, 33, size[1], 9))
    np.save(tmp_path / "frame.npy", frame)
    options = {"noise": 0.0001, "std": True, "reduction": part}
    bandlift.recover_file(tmp_path / "frame.npy", tmp_path / "part.npz", **TAKEN, **options)
    strip = bandlift.read_cube(tmp_path / "part.npz")
    assert np.array_equal(strip.data, cube.data[33:42], equal_nan=True)
    assert np.array_equal(strip.std, cube.std[33:42], equal_nan=True)


def test_dead_hot_and_clipped_pixels_are_left_out_and_flagged():
    counts = np.uint16(1500 * FRAME.clip(0, 1) / 1.5)
    clean = recover(counts, **TAKEN, white=(4, 4, 12, 12), white_reflectance=0.5)
    counts[40, 30], counts[50, 70] = 0, 1023  # the top of ten bits
    cube = recover(counts, **TAKEN, white=(4, 4, 12, 12), white_reflectance=0.5)
    assert np.argwhere(cube.flags & Flag.UNSEEN).tolist()[0] == [40, 30]
    assert (
        cube.flags[50, 70] & Flag.CLIPPED and not (clean.flags & (Flag.CLIPPED | Flag.UNSEEN)).any()
    )
    assert np.abs(cube.data - clean.data).max() < 0.06


def test_a_clipped_channel_is_predicted_from_the_others():
    channels = CHANNELS * np.where(np.arange(16) == 5, 1.7, 1).astype(np.float32)
    frame, is_over = sampled(channels, PATTERN)[0], channels[..., 5] > 1
    found = demosaic(frame.clip(0, 1), PATTERN, white_level=1)
    assert rms((found - channels)[is_over, 5]) < 0.6 * rms(channels[is_over, 5] - 1)


def test_dark_and_white_frames_give_reflectance(tmp_path, run):
    light = sampled(np.linspace(0.6, 1, 96)[:, None] * GAINS + 0 * CHANNELS, PATTERN)[0]
    dark = np.random.default_rng(0).uniform(500, 2500, FRAME.shape)
    for name, values in {"frame": FRAME * light, "white": 0.9 * light, "dark": 0}.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", np.uint16(dark + 50_000 * values))
    frame, camera, out = tmp_path / "frame.tif", calibration(tmp_path), tmp_path / "out.npz"
    white = "--white", tmp_path / "white.tif", "--white-reflectance", 0.9, "-o", out, "--overwrite"
    run(
        "recover",
        frame,
        "--camera",
        camera,
        "--illuminant",
        "E",
        "--black-level",
        tmp_path / "dark.tif",
        *white,
    )
    assert rms(bandlift.read_cube(out).data - SCENE.data) < CLOSE
    run("convert", frame, "--mosaic", camera, "--dark", tmp_path / "dark.tif", *white)
    cube = bandlift.read_cube(out)
    assert np.abs(cube.wavelengths - np.sort(PEAKS)).max() <= 5
    assert rms(cube.data - CHANNELS[..., np.argsort(PEAKS)]) < CLOSE


def test_raw_counts_are_told_from_a_balanced_frame(tmp_path):
    taken = {"camera": calibration(tmp_path), "illuminant": "E"}
    balanced = recover(FRAME, **taken)
    white = np.trapezoid(CURVES)
    with pytest.warns(Caveat, match="balanced by its camera's sensitivities"):
        raw = recover(FRAME * sampled(white / white.max() + 0 * CHANNELS, PATTERN)[0], **taken)
    assert not balanced.metadata["caveats"] and rms(raw.data - balanced.data) < 0.004


def test_a_chart_gives_a_profile_that_keeps_the_pattern(tmp_path):
    matrix = np.array([np.interp(chart_photos.GRID, GRID, curve, 0, 0) for curve in CURVES])
    matrix /= matrix.sum(axis=1, keepdims=True)
    frame = sampled(0.7 * GAINS * chart_photos.scene(matrix), PATTERN)[0]
    bandlift.calibrate(frame, corners=chart_photos.CORNERS, **TAKEN).save(tmp_path / "p.json")
    cube = recover(frame, profile=tmp_path / "p.json")
    subjects = [np.interp(GRID, chart_photos.GRID, each) for each in chart_photos.SUBJECTS]
    assert rms(chart_photos.subjects_in(cube) - subjects) < 0.02


def test_spots_pairs_and_readings_go_with_a_mosaic_camera(tmp_path):
    frame = sampled(GAINS * CHANNELS, PATTERN)[0]
    places = [(x, y) for x in range(8, 96, 16) for y in range(8, 72, 14)]
    means = [SCENE.data[y - 2 : y + 3, x - 2 : x + 3].mean(axis=(0, 1)) for x, y in places]
    rows = np.column_stack([places, means])
    header = ",".join(map(str, ["x", "y", *GRID]))
    np.savetxt(tmp_path / "spots.csv", rows, delimiter=",", header=header, comments="")
    assert rms(recover(frame, spots=tmp_path / "spots.csv", **TAKEN).data - SCENE.data) < CLOSE
    profile = bandlift.calibrate(pairs=[(frame, tmp_path / "spots.csv")], **TAKEN)
    assert rms(recover(frame, profile=profile).data - SCENE.data) < CLOSE
    column = recover(CHANNELS[:, 50], camera=calibration(tmp_path), illuminant="E")
    assert rms(column.data[:, 0] - SCENE.data[:, 50]) < 0.01


@pytest.mark.parametrize("version", [0, 1, 3])
def test_each_version_of_the_calibration_is_a_camera(version, tmp_path, run):
    path = calibration(tmp_path, version=version)
    assert np.allclose(bandlift.load_camera(path).curves, CURVES)
    assert np.array_equal(simulate(SCENE, path, "E", noise=0.002).round(5), FRAME.round(5))
    assert json.loads(run("info", path, "--json").stdout)["layout"] == "4 x 4 mosaic"
    assert "4 x 4 mosaic" in run("cameras", path).stdout


def test_a_real_calibration(data):
    camera = bandlift.load_camera(data / "mosaics/imec_4x4.xml")
    assert camera.peaks[:4] == pytest.approx([570.5, 576.9, 586.9, 594.9], abs=3)
    assert camera.curves[:, camera.wavelengths > 630].max() < 1e-3 * camera.curves.max()


def test_the_pattern_follows_the_files_offset_and_a_crop(tmp_path):
    path = calibration(tmp_path, offset=(2, 3))
    frame = np.pad(FRAME[:-3, :-2], ((3, 0), (2, 0)), constant_values=0.9)  # a rim with no filters
    assert rms(demosaic(frame, path)[3:, 2:] - CHANNELS[:-3, :-2]) < CLOSE
    assert rms(demosaic(frame[3:, 2:], path) - CHANNELS[:-3, :-2]) < CLOSE
    assert rms(demosaic(frame[8:, 9:], path, offset=(9, 8)) - CHANNELS[5:-3, 7:-2]) < CLOSE
    flags = recover(frame, camera=path, illuminant="E").flags & Flag.UNSEEN
    assert flags[:3].all() and flags[:, :2].all() and not flags[3:, 2:].any()
    with pytest.warns(Caveat, match="mosaic_offset"):
        demosaic(frame[8:, 9:], path)


def test_commands_take_frames_as_users_save_them(tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bandlift.write_cube(SCENE, "scene.npz")
    taken = "--camera", calibration(tmp_path), "--illuminant", "E"
    run("simulate", "photo", "scene.npz", "-o", "frames/a.png", *taken)
    cv2.imwrite("frames/b.png", cv2.imread("frames/a.png", cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR))
    run("recover", "frames", "-o", "cubes", *taken)
    grey, three = (bandlift.read_cube(f"cubes/{name}.hdr").data for name in "ab")
    assert np.array_equal(grey, three) and rms(grey - SCENE.data) < CLOSE
    run("convert", "frames/a.png", "--mosaic", "4x4", "-o", "channels.npy")
    assert rms(np.load("channels.npy") - CHANNELS) < CLOSE
    assert (
        "wavelengths"
        in run("convert", "frames/a.png", "--mosaic", "4x4", "-o", "x.hdr", status=2).output
    )


def test_a_clip_becomes_a_time_series(tmp_path, run):
    scenes = [Cube(SCENE.data[24:, n : n + 56], GRID) for n in range(5)]
    frames = [
        simulate(s, CAMERA, "E", mosaic=PATTERN, noise=0.002, seed=n) for n, s in enumerate(scenes)
    ]
    tifffile.imwrite(
        tmp_path / "clip.tif", np.uint16(65535 * np.array(frames)), photometric="minisblack"
    )
    taken = "--camera", calibration(tmp_path), "--illuminant", "E"
    run("restore", tmp_path / "clip.tif", "-o", tmp_path / "out.ome.tif", *taken)
    series = bandlift.open_frames(tmp_path / "out.ome.tif")
    alone = recover(frames[2], **TAKEN).data - scenes[2].data
    assert len(series) == 5 and rms(series[2].data - scenes[2].data) < 0.9 * rms(alone)


@pytest.mark.parametrize(
    ("frame", "keywords", "message"),
    [
        (FRAME, {"mosaic": "3x3"}, "pattern has 9 channels, but the camera has 16"),
        (FRAME, {"mosaic": PATTERN + 1}, "Number them from 0 to 15"),
        (FRAME, {"mosaic": "0,1/2"}, "table of channel numbers"),
        (FRAME, {"mosaic": None}, "one channel, and its camera 16"),
        (FRAME, {"mosaic_offset": (1.5, 0)}, "two whole numbers"),
        (FRAME, {"black_level": FRAME[1:]}, "dark frame is not the size"),
        (FRAME[:3], {}, "smaller than its 4 x 4 mosaic"),
        (CHANNELS, {}, "already demosaiced"),
        (CHANNELS[..., :3], {}, "already demosaiced"),
    ],
)
def test_bad_input_gives_one_message(frame, keywords, message):
    with pytest.raises(InputError, match=message):
        recover(frame, **TAKEN | keywords)


@pytest.mark.parametrize("value", [0.0, 0.5, np.nan])
def test_the_smallest_and_emptiest_frames_work(value):
    found = demosaic(np.full((4, 5), value), PATTERN)
    assert np.allclose(found, np.full((4, 5, 16), value), atol=1e-3, equal_nan=True)


def test_bad_calibrations_are_refused(tmp_path):
    with pytest.raises(InputError, match="layout is wedge"):
        bandlift.load_camera(calibration(tmp_path, layout="WEDGE"))
    with pytest.raises(InputError, match="DOCTYPE"):
        bandlift.load_camera(calibration(tmp_path, head='<!DOCTYPE a [<!ENTITY b "4">]>'))
    path = calibration(tmp_path)
    path.write_text(path.read_text().replace("<pattern_width>4", "<pattern_width>5"))
    with pytest.raises(InputError, match="16 bands for a pattern of 20"):
        bandlift.load_camera(path)


def test_a_mosaic_is_not_taken_for_a_grey_photo_in_silence():
    raw = sampled(GAINS * CHANNELS, PATTERN)[0]
    with pytest.warns(Caveat) as caught:
        for photo in (raw, np.dstack([np.uint8(255 * raw)] * 3), CHANNELS[..., 0]):
            recover(photo)
    assert sum("repeats every 4 pixels" in str(each.message) for each in caught) == 2
