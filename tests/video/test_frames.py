"""Clips on disk: the frame source and the restore command."""

import pickle

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from video.rigs import GRID, dense_clip, errors, measure

from bandlift import Caveat, Cube, Flag, InputError, Schedule, read_cube, write_cube
from bandlift.formats.frames import open_frames

STEPS = [[550, 450], [500, 600]]
COUNTS = np.random.default_rng(0).integers(1000, 4000, (12, 6, 8), dtype=np.uint16)


@pytest.fixture
def clip(tmp_path):
    (tmp_path / "clip").mkdir()
    for number, image in enumerate(COUNTS):
        cv2.imwrite(str(tmp_path / f"clip/frame{number}.png"), image)
    return tmp_path / "clip"


def assert_is_the_clip(source, counts=COUNTS, scale=65535):
    assert [frame.wavelengths.tolist() for frame in source] == [[450, 550], [500, 600]] * 3
    expected = counts[[1, 0, 2, 3, 5, 4, 6, 7, 9, 8, 10, 11]] / scale
    found = np.concatenate([frame.data for frame in source], axis=2)
    np.testing.assert_allclose(np.moveaxis(found, 2, 0), expected, rtol=1e-5)


def test_images_come_in_natural_order_without_strays(clip):
    cv2.imwrite(str(clip / "preview.png"), np.zeros((3, 3, 3), np.uint8))
    (clip / "Thumbs.db").write_bytes(b"x")
    source = pickle.loads(pickle.dumps(open_frames(clip, STEPS)))
    assert_is_the_clip(source)
    assert [path.name for path in source.files(-1)] == ["frame10.png", "frame11.png"]
    assert source.times.tolist() == list(range(6))


def test_a_multi_page_tiff_of_counts_or_floats(tmp_path):
    tifffile.imwrite(tmp_path / "counts.tif", COUNTS)
    tifffile.imwrite(tmp_path / "floats.tif", (COUNTS / 4095).astype(np.float32))
    assert_is_the_clip(open_frames(tmp_path / "counts.tif", STEPS, bits=12), scale=4095)
    assert_is_the_clip(open_frames(tmp_path / "floats.tif", STEPS), scale=4095)


@pytest.mark.parametrize(
    "table",
    [
        "frame,wavelength\n0,550\n0,450\n1,500\n1,600\n",
        "Rig 2\n\nFrame No.;Band;Wavelength (nm)\r\n1;1;550,0\n1;2;450,0\n2;3;500\n2;4;600\n",
        "frame,wavelength\n-,nm\n0,550\n0,450\n1,500\n1,600\n",
        "550,450\n500,600\n",
        "0 550\n0 450\n1 500\n1 600\n",
        "frame,band 1,band 2\n0,550,450\n1,500,600\n",
        "frame,wavelengths\n0,550nm,450nm\n1,500nm,600nm\n",
    ],
)
def test_schedule_tables(clip, table):
    (clip / "schedule.csv").write_text(table)
    assert_is_the_clip(open_frames(clip))


@pytest.mark.parametrize("schedule", [Schedule(STEPS), "550,450/500,600"])
def test_a_schedule_or_its_text(clip, schedule):
    assert_is_the_clip(open_frames(clip, schedule))


def wheel(count=40, speed=3):
    """One image after another, of five bands in turn."""
    return [frame[..., 2 * (t % 5)] for t, frame in enumerate(dense_clip(count, speed=speed))]


@pytest.mark.parametrize(
    ("kept", "cause"),
    [
        (np.r_[:17, 18:40], "1 lost before page 18"),
        (np.r_[:17, 19:40], "2 lost before page 18"),
        (np.r_[:18, 17:40], "1 too many at page 19"),
        (np.r_[:8, 9:28, 27:40], "1 too many at page 28"),
        (np.r_[:17, 18:41], "1 lost before page 18"),
    ],
)
@pytest.mark.parametrize("schedule", ["450/500/550/600/650", "450,500,550/600,650"])
def test_a_lost_or_doubled_image_leaves_the_rest_their_bands(tmp_path, kept, cause, schedule):
    images = np.array(wheel(41))
    np.save(tmp_path / "wheel.npy", images[kept])
    with pytest.warns(Caveat, match=cause):
        source = open_frames(tmp_path / "wheel.npy", schedule)
    bands = np.concatenate([frame.wavelengths for frame in source])
    np.testing.assert_array_equal(bands, 450 + 50 * (np.unique(kept) % 5))
    found = np.dstack([frame.data for frame in source])
    np.testing.assert_array_equal(np.moveaxis(found, 2, 0), images[np.unique(kept)])


def test_flicker_a_cut_and_a_black_image_are_no_slip(tmp_path):
    images = np.array(wheel(speed=7)) * (1 + 0.3 * np.sin(np.arange(40) * np.pi / 3))[:, None, None]
    images[22:], images[11] = 1 - images[22:, ::-1] / 2, 0
    np.save(tmp_path / "wheel.npy", images)
    source = open_frames(tmp_path / "wheel.npy", "450/500/550/600/650")
    assert (len(source), source.caveats) == (40, ())


@pytest.mark.parametrize(
    "name", ["turned.png", "turned.tif", "inverted.tif", "palette.png", "a.pgm"]
)
def test_grey_images_are_read_as_a_folder_of_bands_is(tmp_path, name):
    counts = (COUNTS[0] // 16).astype(np.uint8)
    kind, suffix = name.split(".")
    for path in (tmp_path / f"band_{nm}nm.{suffix}" for nm in (450, 550)):
        picture, exif = Image.fromarray(counts), Image.Exif()
        exif[274] = 6 if kind == "turned" else 1
        if kind == "palette":
            picture.putpalette(np.arange(256)[::-1].repeat(3).tolist())
        if suffix == "pgm":
            path.write_bytes(b"P5 8 6 4000\n" + COUNTS[0].astype(">u2").tobytes())
        elif kind == "inverted":
            tifffile.imwrite(path, counts, photometric="miniswhite")
        else:
            picture.save(path, exif=exif)
    expected = {"turned": np.rot90(counts, -1) / 255, "a": COUNTS[0] / 4000}
    found = open_frames(tmp_path, "450,550")[0].data
    np.testing.assert_allclose(found[..., 0], expected.get(kind, 1 - counts / 255), rtol=1e-5)
    np.testing.assert_allclose(found, read_cube(tmp_path).data, rtol=1e-5)


def test_wavelengths_in_the_names_are_a_schedule(clip):
    for number, nm in enumerate([550, 450, 500, 600] * 3):
        (clip / f"frame{number}.png").rename(clip / f"t{number // 2}_{nm}nm.png")
    assert_is_the_clip(open_frames(clip))
    assert_is_the_clip(open_frames(clip, STEPS))
    with pytest.raises(InputError, match=r"Frame 0 .* is at 450, 550 nm, but .* 500, 600"):
        open_frames(clip, STEPS, first_step=1)


def test_a_table_of_files_marks_dropped_frames_and_exposures(clip):
    rows = ["file,frame,wavelength,exposure", "frame7.png,3,500,5", "frame0.png,0,450,10"]
    (clip / "schedule.csv").write_text("\n".join([*rows, "frame1.png,1,500,5"]))
    source = open_frames(clip)
    assert (source.times.tolist(), source.dropped) == ([0, 1, 3], [range(2, 3)])
    np.testing.assert_allclose(source[2].data[..., 0], 2.0 * COUNTS[7] / 65535, rtol=1e-6)
    (clip / "frame7.png").unlink()
    with pytest.raises(InputError, match=r"Frame 2 needs .*frame7.png"):
        open_frames(clip)


@pytest.mark.parametrize("form", ["pages", "cube of counts", "cube of fractions"])
def test_dark_and_white_frames(clip, tmp_path, form):
    levels = np.array([5000, 6000, 7000, 8000], np.uint16)
    whites = np.broadcast_to(levels, (6, 8, 4))
    cv2.imwrite(str(clip / "dark0.png"), np.full((6, 8), 100, np.uint16))
    white = tmp_path / ("white.tif" if form == "pages" else "white.hdr")
    if form == "pages":
        tifffile.imwrite(white, np.moveaxis(whites, 2, 0), photometric="minisblack")
    else:
        write_cube(Cube(whites / 65535 if "fractions" in form else whites, np.ravel(STEPS)), white)
    source = open_frames(clip, STEPS, dark=clip / "dark0.png", white=white)
    assert_is_the_clip(source, (COUNTS - 100) / np.tile(levels - 100, 3)[:, None, None], 1)
    with pytest.raises(InputError, match="swapped"):
        open_frames(clip, STEPS, white=clip / "dark0.png", dark=white)[0]


def test_a_shift_is_undone_and_clipping_is_flagged(clip):
    cv2.imwrite(str(clip / "frame0.png"), np.where(np.eye(6, 8), 4095, 9).astype(np.uint16))
    frame = open_frames(clip, STEPS, shifts={450: (2, 1)}, bits=12)[0]
    np.testing.assert_allclose(frame.data[:-1, :-2, 0], COUNTS[1, 1:, 2:] / 4095, rtol=1e-5)
    gap = np.pad(np.zeros((5, 6)), ((0, 1), (0, 2)), constant_values=Flag.UNSEEN)
    np.testing.assert_array_equal(frame.flags, np.eye(6, 8) * Flag.CLIPPED + gap)
    both = open_frames(clip, STEPS, shifts=dict.fromkeys(frame.wavelengths, (2, 1)), bits=12)[0]
    np.testing.assert_array_equal(both.flags & Flag.CLIPPED > 0, both.data[..., 1] > 0.5)


@pytest.mark.parametrize(
    ("schedule", "options", "message"),
    [
        (None, {}, "Give a schedule"),
        ([[1e3, 450, 500, 550, 600]], {}, r"frame 2, from .*frame10.png on, has 2 of its 5"),
        ([[500]] * 13, {}, "frame 12 is missing"),
        ([[500], [600]] * 2 + [[500]], {}, "ends before frame 5"),
        ([[0.45], [0.55]], {}, "in nm"),
        (STEPS, {"exposures": {450: 1}}, "500 nm needs an exposure"),
        (STEPS, {"shifts": {451: (1, 1)}}, "No frame has a band at 451"),
        (STEPS, {"bits": 8}, "frame 0 .* past 8 bits"),
    ],
)
def test_settings_that_do_not_fit(clip, schedule, options, message):
    with pytest.raises(InputError, match=message):
        open_frames(clip, schedule, **options)[0]


def test_a_missing_image_is_not_silently_another_band(clip):
    (clip / "frame4.png").unlink()
    with pytest.raises(InputError, match=r"Number 4 is missing between .*frame3.png"):
        open_frames(clip, [[450], [550]])


@pytest.fixture
def cubes(tmp_path):
    dense = dense_clip(12)
    for number, frame in enumerate(measure(dense)):
        write_cube(frame, tmp_path / f"cubes/frame{number}.npz")
    return tmp_path / "cubes", dense


def test_the_command_restores_cubes_and_previews_them(run, cubes, tmp_path):
    folder, dense = cubes
    (folder / "frame4.npz").unlink()
    del dense[4]
    words = ("restore", folder, "-o", tmp_path / "out", "--preview", tmp_path / "out.gif")
    assert "taken as dropped: 4." in run(*words).output
    results = [read_cube(tmp_path / f"out/frame_{index:05d}.hdr") for index in range(11)]
    assert errors(results, dense).mean() < 1.2
    assert results[10].std is not None
    assert results[10].metadata["source"] == "frame11.npz"
    np.testing.assert_allclose(results[0].wavelengths, GRID)
    with Image.open(tmp_path / "out.gif") as preview:
        assert (preview.n_frames, preview.size) == (11, (88, 72))
    assert "holds the clip itself" in run("restore", folder, "-o", folder, status=2).output


def test_the_command_takes_a_typed_schedule(run, clip, tmp_path):
    exposures = ("--exposure", "450=1", "--exposure", "550.5=2")
    words = ("--schedule", "450/550.5", "--first-step", 1, "--no-std", "--format", "npz")
    run("restore", clip, "-o", tmp_path / "out", *words, *exposures, "--shift", "450=0,1")
    cube = read_cube(tmp_path / "out/frame_00011.npz")
    assert (cube.metadata["measured_wavelengths"], cube.std) == ([450], None)


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short"])
def test_a_damaged_cube_is_named(run, cubes, tmp_path, content):
    (cubes[0] / "frame11.npz").write_bytes(content)
    output = run("restore", cubes[0], "-o", tmp_path / "out", status=2).output
    assert "Frame 11" in output
    assert "frame11.npz" in output


@pytest.mark.parametrize("fault", ["size", "damage"])
def test_frames_before_a_bad_one_stay_whole(run, clip, tmp_path, fault):
    cv2.imwrite(str(clip / "frame11.png"), COUNTS[0, :5])
    if fault == "damage":
        (clip / "frame11.png").write_bytes(b"\x89PNG")
    result = run("restore", clip, "-o", tmp_path / "out", "--schedule", "450/550", status=2)
    assert "rame 11" in result.output
    assert ("8 x 5 pixels" if fault == "size" else "damaged") in result.output
    written = sorted((tmp_path / "out").glob("frame_?????.hdr"))
    assert [read_cube(path).shape for path in written] == [(6, 8, 2)] * 7


def test_an_empty_folder(run, tmp_path):
    assert "is empty" in run("restore", tmp_path, "-o", tmp_path / "out", status=2).output


def test_a_clip_may_end_before_its_first_cycle_does(clip):
    grid = list(range(400, 700, 20))
    source = pickle.loads(pickle.dumps(open_frames(clip, [[nm] for nm in grid])))
    assert [frame.wavelengths[0] for frame in source] == grid[:12]
    assert source.wavelengths.tolist() == grid


@pytest.mark.parametrize("scale", [1, 4095])
def test_float_frames_meet_an_integer_white_frame(tmp_path, scale):
    tifffile.imwrite(tmp_path / "floats.tif", (COUNTS / scale).astype(np.float32))
    cv2.imwrite(str(tmp_path / "white.png"), np.full((6, 8), 4000, np.uint16))
    source = open_frames(tmp_path / "floats.tif", STEPS, white=tmp_path / "white.png", bits=12)
    assert_is_the_clip(source, scale=4000)


@pytest.mark.parametrize(
    "heading",
    [
        "frame_num,wavelength_nm,exposure_sec,time_ms",
        "FrameIndex,Center Wavelength [nm],ExposureTime,ElapsedTime-ms",
        "step,filter,exp (us),t (msec)",
        "frame,wavelength\uff08nm\uff09,exposure\uff08ms\uff09,time\uff08ms\uff09",
    ],
)
def test_headings_as_rigs_write_them(clip, heading):
    rows = [f"{n // 2},{np.ravel(STEPS)[n % 4]},{2 - (n % 4 > 0)},{30 * n}" for n in range(12)]
    (clip / "schedule.csv").write_text("\n".join([heading, *rows]), "utf-8")
    source = open_frames(clip)
    assert_is_the_clip(source, COUNTS * np.tile([1, 2, 2, 2], 3)[:, None, None])
    assert source[2].metadata["band_times"] == [0.15, 0.12]  # in the order of the cube's bands
    np.testing.assert_allclose(source.times, 0.015 + 0.06 * np.arange(6))


def test_a_column_that_is_not_used_is_named(clip):
    rows = "0,550,2,10\n0,450,2,10\n1,500,2,10\n1,600,2,10"
    (clip / "schedule.csv").write_text(f"frame,wavelength,gain,fwhm\n{rows}")
    with pytest.warns(Caveat, match="not used: gain, fwhm"):
        assert_is_the_clip(open_frames(clip))


def test_times_from_one_cycle_from_dates_or_from_an_interval(clip):
    def times(*arguments, **options):
        return [sorted(f.metadata["band_times"]) for f in open_frames(clip, *arguments, **options)]

    np.testing.assert_allclose(times(STEPS, interval=0.5), np.arange(12).reshape(6, 2) / 2)
    (clip / "schedule.csv").write_text("frame,nm,time\n0,550,0\n0,450,1\n1,500,4\n1,600,5")
    with pytest.warns(Caveat, match="repeat every 8"):
        assert times() == [[4 * n, 4 * n + 1] for n in range(6)]
    rows = [f"{n // 2},{np.ravel(STEPS)[n % 4]},2024-05-01T10:00:{n:02d}.25" for n in range(12)]
    (clip / "schedule.csv").write_text("\n".join(["frame,nm,timestamp", *rows]))
    assert times() == np.arange(12).reshape(6, 2).tolist()
    (clip / "schedule.csv").write_text("nm,timestamp\n450,45415.41667\n550,45415.41668")
    with pytest.raises(InputError, match="spreadsheet's days"):
        times()


def test_the_command_says_when_bands_have_no_times(run, clip, tmp_path):
    words = ("restore", clip, "--schedule", "550,450/500,600", "--no-std", "-o")
    assert "taken as simultaneous" in run(*words, tmp_path / "a").stderr
    assert "simultaneous" in read_cube(tmp_path / "a/frame_00000.hdr").metadata["caveats"][0]
    assert "simultaneous" not in run(*words, tmp_path / "b", "--interval", 0.1).stderr


def test_a_white_target_in_view(run, clip, tmp_path):
    whites = COUNTS[:4, 1:3, 2:5].mean(axis=(1, 2))
    source = open_frames(clip, STEPS, white=(2, 1, 3, 2), white_reflectance=0.5)
    assert_is_the_clip(source, 0.5 * COUNTS / np.tile(whites, 3)[:, None, None], 1)
    assert clip / "frame0.png" in source.files(5)
    words = ("restore", clip, "-o", tmp_path / "out", "--schedule", "450/550", "--white")
    assert "not inside the frame" in run(*words, "6,0,3,2", status=2).output
    run(*words, "2,1,3,2")
    assert read_cube(tmp_path / "out/frame_00000.hdr").metadata["quantity"] == "reflectance"


def test_an_offset_without_a_mosaic_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 8, 8)))
    with pytest.raises(InputError, match="mosaic_offset needs a pattern"):
        open_frames(tmp_path / "a.npy", [[500]], mosaic_offset=(1, 0))


def test_a_date_may_have_slashes_if_its_year_comes_first(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 8, 8)))
    table = "frame,wavelength,time\n0,500,{0} 14:00:10\n1,500,{0} 14:00:12.5\n"
    (tmp_path / "a.csv").write_text(table.format("2024/05/06"))
    assert open_frames(tmp_path / "a.npy").times.tolist() == [0, 2.5]
    (tmp_path / "a.csv").write_text(table.format("06/05/2024"))
    with pytest.raises(InputError, match="a date like"):
        open_frames(tmp_path / "a.npy")
