"""A restored clip as one file, and a region's spectrum over time."""

import csv
import gc
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from video.rigs import GRID, dense_clip, measure

from bandlift import (
    Caveat,
    Cube,
    Flag,
    InputError,
    open_frames,
    restore,
    restore_files,
    time_courses,
    write_cube,
    write_series,
)
from bandlift.formats.frames import is_clip

VALUES = np.random.default_rng(0).random((4, 6, 8, 3), np.float32) - np.float32(0.1)
VALUES[2, 1, 1] = np.nan
TIMES, BANDS = [0, 0.5, 1, 2], [450, 550.5, 650]
CUBES = [
    Cube(values, BANDS, abs(values) / 9, np.eye(6, 8) * n, {"time": time, "note": "a <b> & µ"})
    for n, (values, time) in enumerate(zip(VALUES, TIMES, strict=True))
]


def assert_same(found, expected, error=0):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one.data, other.data, rtol=0, atol=error)
        np.testing.assert_allclose(one.std, other.std, rtol=0, atol=error)
        np.testing.assert_array_equal(one.flags, other.flags)
        np.testing.assert_array_equal(one.wavelengths, other.wavelengths)
        assert one.metadata["time"] == pytest.approx(other.metadata["time"])


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
@pytest.mark.parametrize("storage", ["float32", "compressed", "uint16"])
def test_a_series_opens_again(tmp_path, name, storage):
    error = write_series(CUBES, tmp_path / name, storage=storage)
    clip = open_frames(tmp_path / name)
    assert_same(clip, CUBES, 1.02 * (error or 0))
    assert (clip.times.tolist(), clip[3].metadata["note"]) == (TIMES, "a <b> & µ")
    with pytest.raises(InputError, match="already exists"):
        write_series(CUBES, tmp_path / name)
    write_series(CUBES[:1], tmp_path / name, overwrite=True)
    assert_same(open_frames(tmp_path / name), CUBES[:1])


@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_16_bits_refuse_infinity_as_for_a_cube(tmp_path, value):
    cubes = [Cube(VALUES[2], BANDS), Cube(np.full_like(VALUES[0], value), BANDS)]
    with pytest.raises(InputError, match="infinite or huge values"):
        write_series(cubes, tmp_path / "a.ome.tif", storage="uint16")
    assert not any(tmp_path.iterdir())
    write_series(cubes, tmp_path / "a.ome.tif")
    assert np.all(open_frames(tmp_path / "a.ome.tif")[1].data == value)


def test_format_1_keeps_opening(tmp_path):
    saved = Path(__file__).parent / "format_1"
    shutil.unpack_archive(saved / "series.ome.zarr.tar.gz", tmp_path / "a.ome.zarr")
    for path in (saved / "series.ome.tif", tmp_path / "a.ome.zarr"):
        assert_same(open_frames(path), CUBES, 1e-5)


def test_small_frames_share_chunks_and_are_read_in_any_order(tmp_path):
    values = np.random.default_rng(0).random((7, 200, 200, 2), np.float32)
    write_series([Cube(frame, [500, 600]) for frame in values], tmp_path / "a.ome.zarr")
    assert len(list(tmp_path.glob("a.ome.zarr/0/*/0/0/0"))) == 3
    clip = open_frames(tmp_path / "a.ome.zarr")
    for index in (6, 0, 2, 3, 1):
        np.testing.assert_array_equal(clip[index].data, values[index])


def test_other_readers_find_time_and_wavelength_in_ome_tiff(tmp_path):
    ome_types = pytest.importorskip("ome_types")
    from PIL import Image, ImageSequence

    write_series(CUBES, tmp_path / "a.ome.tif")
    data, std, flags = ome_types.from_tiff(tmp_path / "a.ome.tif").images
    pixels = data.pixels
    assert (pixels.size_t, pixels.size_c, pixels.dimension_order.value) == (4, 3, "XYZCT")
    assert [channel.emission_wavelength for channel in pixels.channels] == BANDS
    assert {plane.the_t: plane.delta_t for plane in pixels.planes} == dict(enumerate(TIMES))
    assert (pixels.time_increment, std.name, flags.name) == (0.5, "std", "flags")
    with Image.open(tmp_path / "a.ome.tif") as image:
        planes = [np.array(page) for page in ImageSequence.Iterator(image)][:12]
    np.testing.assert_array_equal(np.reshape(planes, (4, 3, 6, 8)), np.moveaxis(VALUES, 3, 1))


def test_other_readers_find_time_and_wavelength_in_ome_zarr(tmp_path):
    yaozarrs, tensorstore = map(pytest.importorskip, ("yaozarrs", "tensorstore"))
    write_series(CUBES, path := tmp_path / "a.ome.zarr", storage="compressed")
    yaozarrs.validate_zarr_store(path)
    attributes = json.loads((path / ".zattrs").read_text())
    assert [axis["type"] for axis in attributes["multiscales"][0]["axes"][:2]] == [
        "time",
        "channel",
    ]
    assert attributes["omero"]["channels"][1]["label"] == "550.5 nm"
    store = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(path / "0")}}
    values = tensorstore.open(store).result().read().result()
    np.testing.assert_array_equal(values, np.moveaxis(VALUES, 3, 1))
    (path / "0/0/1/0/0").unlink()
    with pytest.raises(InputError, match="lacks some chunks"):
        open_frames(path)[2]


def test_a_resumed_series_equals_a_plain_run(run, tmp_path):
    images = np.concatenate([np.moveaxis(f.data, 2, 0) for f in measure(dense_clip(6, speed=2))])
    tifffile.imwrite(tmp_path / "clip.tif", images[:, 10:58, :56])
    clip = open_frames(tmp_path / "clip.tif", [GRID[n::3] for n in range(3)], interval=0.01)
    output = tmp_path / "dense.ome.tif"

    def interrupt(done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        restore_files(clip, output, progress=interrupt)
    totals = set()
    summary = restore_files(clip, output, progress=lambda done, total: totals.add(total))
    assert (totals, summary.describe()) == ({2}, f"Wrote {output}.")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.tif", "dense.ome.tif"]
    assert_same(open_frames(output), restore(clip, std=True))
    words = ("restore", tmp_path / "clip.tif", "--schedule", "450/550", "--overwrite", "-o")
    assert "destroy the input" in run(*words, tmp_path / "clip.tif", status=2).output


@pytest.mark.parametrize("name", ["a.zarr", "a.ome.tif", "bands"])
def test_one_cube_is_no_clip(tmp_path, name):
    write_cube(CUBES[1], tmp_path / name)
    assert not is_clip(tmp_path / name)


@pytest.fixture
def moving():
    """A square moves right by 3 pixels a frame, and the whole scene brightens."""
    frames = dense_clip(8)
    return [Cube(f * (1 + t / 20), GRID, metadata={"time": t / 2}) for t, f in enumerate(frames)]


def test_a_region_stays_or_follows(moving):
    fixed = time_courses(moving, [(10, 26, 20, 20)])[0]
    np.testing.assert_allclose(fixed.mean[7], moving[7].data[26:46, 10:30].mean((0, 1)), rtol=1e-5)
    patch, point, ground = time_courses(moving, [(10, 26, 20, 20), (20, 36), (70, 60)], follow=True)
    assert [spectrum.box for spectrum in point.spectra] == [
        (20 + 3 * t, 36, 1, 1) for t in range(8)
    ]
    assert ground.spectra[-1].box == (70, 60, 1, 1)
    np.testing.assert_allclose(patch.mean, np.outer(1 + patch.times / 10, patch.mean[0]), rtol=0.02)


def test_a_region_that_leaves_the_frame_is_flagged():
    clip = [Cube(frame, GRID) for frame in dense_clip(5, speed=0, pan=4)]
    with pytest.warns(Caveat, match="not matched"):
        (course,) = time_courses(clip, [(6, 30)], follow=True)
    assert np.isnan(course.mean[-1]).all()
    assert (course.spectra[-1].flags, course.time_unit) == (Flag.UNMATCHED, "frame")


def test_the_spectrum_command_on_a_clip(run, moving, tmp_path):
    write_series(moving, tmp_path / "a.ome.tif")
    for number, cube in enumerate(moving):
        write_cube(cube, tmp_path / f"a/frame_{number}.hdr")
    words = ("--point", "20,36", "--name", "square", "--follow")
    table = run("spectrum", tmp_path / "a", *words).stdout
    outputs = ("-o", tmp_path / "a.csv", "-o", tmp_path / "a.png")
    run("spectrum", tmp_path / "a.ome.tif", *words, *outputs)
    assert (tmp_path / "a.csv").read_text().replace("a.ome.tif", "a") == table
    last = list(csv.DictReader(table.splitlines()))[-1]
    assert (last["time (s)"], last["label"], last["x"]) == ("3.5", "square", "41")
    assert float(last["420"]) == pytest.approx(moving[7].data[36, 41, 0])
    assert (tmp_path / "a.png").stat().st_size > 10_000


def test_reading_on_through_a_series_keeps_no_more_in_memory(tmp_path):
    write_series(CUBES * 6, tmp_path / "a.ome.tif")
    clip, held = open_frames(tmp_path / "a.ome.tif"), []
    clip[-1]  # which finds every page
    gc.freeze()  # Collecting then passes over everything older.
    tracemalloc.start()
    for part in (slice(4), slice(4, 24)):
        clip[part]
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    gc.unfreeze()
    assert held[1] - held[0] < 20 * 400  # bytes; the pixels of one frame take 1,200


def test_a_series_shows_its_finite_values_and_keeps_the_rest(tmp_path):
    cubes = [Cube([[[np.inf, 2.0]]], [500, 600]), Cube([[[np.nan, np.nan]]], [500, 600])]
    write_series(cubes, tmp_path / "a.ome.zarr")
    channel, _ = json.loads((tmp_path / "a.ome.zarr/.zattrs").read_text())["omero"]["channels"]
    assert channel["window"]["max"] == 2
    assert open_frames(tmp_path / "a.ome.zarr")[0].data.tolist() == [[[np.inf, 2]]]
