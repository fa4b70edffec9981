"""Which photos a batch finds, what it names their cubes, and what it says."""

import os
import shutil
import subprocess
import sys
import unicodedata
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bandlift
from bandlift import InputError
from bandlift.batch import FORMAT_NAMES
from bandlift.batch import _photo_tasks as photo_tasks
from bandlift.batch._manifest import MANIFEST, Entry
from bandlift.batch._photos import name_cubes, recover_files
from bandlift.cli import _terminal as terminal
from bandlift.formats.cubes import cube_files


def test_a_folder_gives_the_cubes_that_single_photos_give(tmp_path, photo, run, contents):
    for seed, name in enumerate(["leaf.jpg", "2024/moss.png"]):
        source = photo(tmp_path / "in" / name, seed)
        run("recover", source, "-o", (tmp_path / "singly" / name).with_suffix(".hdr"))
    run("recover", tmp_path / "in", "-o", tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "singly")
    assert not (tmp_path / "singly" / MANIFEST).exists()


def test_one_photo_says_its_assumptions_and_flags(tmp_path, run):
    pixels = np.full((10, 10, 3), 120, np.uint8)
    pixels[:2] = 255
    np.save(tmp_path / "a.npy", pixels)
    said = run(
        "recover", tmp_path / "a.npy", "-o", tmp_path / "a.hdr", "--storage", "uint16"
    ).stderr
    assert "sRGB under D65" in said
    assert "20.0% clipped" in said
    stored = bandlift.read_cube(tmp_path / "a.hdr")
    error = stored.metadata["storage_error"]
    assert f"more than {error:.2g}" in said
    assert 0 < np.abs(stored.data - bandlift.recover(pixels).data).max() <= error


def test_one_photo_imports_nothing_of_batches(tmp_path, photo):
    script = (
        "import sys; from bandlift.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "print(*sys.modules)"
    )
    words = ["recover", photo(tmp_path / "a.png"), "-o", tmp_path / "a.hdr"]
    loaded = subprocess.check_output([sys.executable, "-c", script, *words], text=True).split()
    assert "bandlift.photo._recovery" in loaded
    assert not {"dask", "distributed", "xarray", "bandlift.batch._manifest"} & set(loaded)


def test_bad_photos_are_named_and_the_rest_are_done(tmp_path, photo, run, manifest):
    source, out = tmp_path / "in", tmp_path / "out"
    good = photo(source / "good.jpg")
    (source / "cut.jpg").write_bytes(good.read_bytes()[:300])
    (source / "empty.png").touch()
    for name in ("Thumbs.db", "good.xmp", "._good.jpg", "notes.txt"):
        (source / name).write_text("no photo")
    said = run("recover", source, tmp_path / "gone.jpg", "-o", out, status=1).stderr
    assert all(name in said for name in ("cut.jpg", "empty.png", "gone.jpg"))
    assert "Each new cube is an estimate of relative reflectance, assuming sRGB under D65." in said
    assert "Failed: 3. Passed over, as not photos: 4." in said
    entries = manifest(out)
    assert [entry["status"] for entry in entries.values()] == ["failed"] * 3 + ["done"]
    assert "empty" in entries["empty.hdr"]["message"]
    assert entries["good.hdr"]["source"] == str(good)
    assert entries["good.hdr"]["settings"]["version"] == bandlift.__version__
    assert sorted(path.name for path in out.iterdir()) == sorted(
        [*entries["good.hdr"]["files"], MANIFEST]
    )


def test_an_unforeseen_error_costs_one_photo(tmp_path, photo, monkeypatch):
    plan = photo_tasks.open_plan

    def failing(captures, options):
        if str(captures[0].photo).endswith("a.png"):
            raise MemoryError("too large")
        return plan(captures, options)

    monkeypatch.setattr(photo_tasks, "open_plan", failing)
    summary = recover_files([photo(tmp_path / n) for n in ("a.png", "b.png")], tmp_path / "out")
    assert summary.names == ["b.hdr"]
    assert "MemoryError" in summary.failed[str(tmp_path / "a.png")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--camera", "no such camera"], "no measured camera"),
        (["--illuminant", "D66x"], "D66x"),
        (["--model", "missing.npz"], "no model file"),
        (["--profile", "missing.json"], "missing.json"),
        (["--white-card", "missing.jpg"], "missing.jpg"),
        (["--noise", "-1"], "noise"),
        (["--bands", "900"], "900 nm"),
        (["--storage", "compressed"], "cannot be compressed"),
        (["--workers", "1", "--scheduler", "unused"], "not both"),
    ],
)
def test_a_wrong_setting_fails_once_at_the_start(tmp_path, photo, run, words, cause):
    sources = [photo(tmp_path / "in" / name) for name in ("a.png", "b.png")]
    said = run("recover", *sources, "-o", tmp_path / "out", *words, status=2).stderr
    assert cause in said
    assert len(said.splitlines()) == 1
    assert not list(tmp_path.glob("out/*"))


def test_outputs_that_make_no_sense_are_refused(tmp_path, photo, run):
    a, b = (photo(tmp_path / "in" / name) for name in ("a.png", "b.png"))
    (tmp_path / "none").mkdir()
    for words, cause in (
        ([a, b, "-o", tmp_path / "x.hdr"], "names one cube"),
        ([a, "-o", tmp_path / "x.png"], "no cube format"),
        ([a, "-o", tmp_path / "x.hdr", "--format", "zarr"], "does not end in .zarr"),
        ([tmp_path / "none", "-o", tmp_path / "x"], "no photos"),
        ([a, b, "-o", tmp_path / "in" / "b.png" / "x"], "not a folder"),
        (["-o", tmp_path / "x"], "Give a photo"),
    ):
        assert cause in run("recover", *words, status=2).stderr


@pytest.mark.parametrize("kind", FORMAT_NAMES)
@pytest.mark.parametrize("place", ["cubes", "."])
def test_outputs_among_the_photos_are_never_read(tmp_path, photo, kind, place):
    source = photo(tmp_path / "a.png")
    first = recover_files(tmp_path, tmp_path / place, format=kind)
    assert np.array_equal(bandlift.read_cube(first.paths[0]).data, bandlift.recover(source).data)
    if place == "cubes":
        photo(tmp_path / place / "render.png")
    for sources in (tmp_path, list(tmp_path.iterdir())):
        again = recover_files(sources, tmp_path / place, format=kind)
        assert (again.names, again.written, again.failed) == ([f"a.{kind}"], 0, {})


def test_no_photo_is_replaced_even_with_overwrite(tmp_path, photo, contents):
    for name in ("a.tif", "b.png", "b.std.npy", "c.npy"):
        photo(tmp_path / name)
    before = contents(tmp_path)
    for kind, victims in (("tif", ["a.tif"]), ("npy", ["b.std.npy", "c.npy"])):
        summary = recover_files(tmp_path, tmp_path, format=kind, overwrite=True)
        for victim, reason in zip(victims, summary.failed.values(), strict=True):
            assert f"{victim} would destroy an input" in reason
    assert before.items() <= contents(tmp_path).items()


def test_several_folders_and_links(tmp_path, photo):
    for name in ("day1/a.png", "day2/a.png", "loose/b.png"):
        photo(tmp_path / name)
    (tmp_path / "day1" / "again").symlink_to(tmp_path / "day1")
    (tmp_path / "day2" / "loop.png").symlink_to(tmp_path / "day2" / "loop.png")
    os.mkfifo(tmp_path / "day2" / "pipe.png")
    sources = [tmp_path / name for name in ("day1", "day2", "loose/b.png", "day1/a.png")]
    summary = recover_files(sources, tmp_path / "out")
    assert summary.names == ["day1/a.hdr", "day2/a.hdr", "b.hdr"]
    assert len(summary.failed) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_lists_as_people_save_them(tmp_path, photo, run, manifest, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    for name in ("lists/été 1.png", "here.png", "far/#2.png"):
        photo(tmp_path / name)
    listed = tmp_path / "lists" / "photos.txt"
    text = f'été 1.png\r\n\r\nhere.png \r\n"{tmp_path / "far" / "#2.png"}"'
    listed.write_bytes(text.encode(encoding))
    run("recover", listed, "-o", "out")
    assert set(manifest(tmp_path / "out")) == {"été 1.hdr", "here.hdr", "#2.hdr"}
    photo(tmp_path / "lists" / "here.png")
    assert "could be" in run("recover", "--list", listed, "-o", "out", status=2).stderr


def test_names_stay_put_as_photos_come_and_go(tmp_path, photo):
    source, out = tmp_path / "in", tmp_path / "out"
    first = photo(source / "a.jpg")
    assert recover_files(source, out).names == ["a.hdr"]
    photo(source / "a.png", 1), photo(source / "a.std.jpg", 2)
    summary = recover_files(source, out)
    assert (summary.names, summary.written) == (["a.hdr", "a_png.hdr", "a.std_jpg.hdr"], 2)
    first.unlink()
    photo(source / "A.tif", 3)
    summary = recover_files(source, out)
    assert (summary.names, summary.written) == (["A_tif.hdr", "a_png.hdr", "a.std_jpg.hdr"], 1)
    assert bandlift.read_cube(out / "a.hdr").metadata["source"] == "a.jpg"


_PATHS = st.builds(
    "/{}/{}{}".format,
    st.sampled_from(["x", "X", "y/x"]),
    st.sampled_from(["a", "A", "a.std", "a.FLAGS", "a.img", "a_jpg", "x_a", "é", "e\u0301"]),
    st.sampled_from([".jpg", ".JPG", ".png"]),
)


@given(st.lists(_PATHS, unique=True, min_size=1), st.data())
def test_names_are_distinct_on_any_disk_and_survive_resuming(paths, data):
    photos = dict.fromkeys(paths, "")
    names = name_cubes(photos, [])
    files = [file.name for name in names.values() for file in cube_files(f"/none/{name}.hdr")]
    assert len({unicodedata.normalize("NFC", name.lower()) for name in files}) == 6 * len(paths)
    done = data.draw(st.lists(st.sampled_from(paths), unique=True))
    assert name_cubes(photos, [Entry(output=f"{names[p]}.hdr", source=p) for p in done]) == names


def test_an_edited_manifest_cannot_send_a_cube_elsewhere():
    entries = [Entry(output=name, source="/a.jpg") for name in ("../a.hdr", "/b.hdr")]
    assert name_cubes({"/a.jpg": ""}, entries) == {"/a.jpg": "a"}


def test_smaller_outputs(tmp_path, photo, run):
    source = photo(tmp_path / "in" / "a.png")
    words = "--crop 2,1,12,9 --bin 2 --bands 450,550 --storage uint16-compressed --format zarr"
    said = run("recover", source, "-o", tmp_path / "out", *words.split()).stderr
    wanted = bandlift.Reduction((2, 1, 12, 9), 2, [450, 550]).apply(bandlift.recover(source))
    cube = bandlift.read_cube(tmp_path / "out" / "a.zarr")
    assert cube.shape == (4, 6, 2)
    assert np.abs(cube.data - wanted.data).max() <= cube.metadata["storage_error"]
    assert f"{cube.metadata['storage_error']:.2g}" in said


def test_free_space_is_checked_and_foreseen(tmp_path, photo, monkeypatch):
    sources = [photo(tmp_path / f"{number}.png") for number in range(5)]
    out, warnings = tmp_path / "out", []

    def usage(path):
        used = sum(file.stat().st_size for file in out.glob("*.img"))
        return namedtuple("Usage", "free")(120_000 - used)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    with pytest.raises(InputError, match=r"out.2\.hdr needs .* of free space"):
        recover_files(sources, out, warn=warnings.append, encoding="srgb")
    assert len(warnings) == 1
    assert "the other 4 cubes" in warnings[0]
    monkeypatch.undo()
    assert recover_files(sources, out, encoding="srgb").written == 3


def test_an_unwatched_run_logs_the_time_left(monkeypatch, capsys):
    clock = iter([0, 1000, 1100])  # The first result waits for compiling.
    monkeypatch.setattr(terminal, "monotonic", lambda: next(clock))
    with terminal.long_progress("Recovering") as progress:
        for done in (0, 1, 26):
            progress(done, 100)
    assert capsys.readouterr().err == "Recovering: 26 of 100 done, about 0:04:56 left.\n"
