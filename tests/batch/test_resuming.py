"""A rerun does what is missing or out of date, and replaces only what is its own."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import bandlift
from bandlift import InputError, Reduction
from bandlift.batch._manifest import MANIFEST, Entry, Manifest
from bandlift.batch._photos import recover_files
from bandlift.batch._video import cut_into_blocks, restore_files


@pytest.fixture
def folders(tmp_path, photo):
    for seed, name in enumerate("abc"):
        photo(tmp_path / "in" / f"{name}.png", seed)
    return tmp_path / "in", tmp_path / "out"


@pytest.mark.parametrize("kind", ["hdr", "zarr"])
def test_only_missing_and_changed_photos_are_done(folders, tmp_path, photo, contents, kind):
    source, out = folders
    recover_files(source, out, format=kind)
    untouched = {path: path.stat().st_mtime_ns for path in out.glob("c.*")}
    (out / ("a.std.img" if kind == "hdr" else "a.zarr")).rename(tmp_path / "taken away")
    photo(source / "b.png", 9), photo(source / "d.png", 10)
    os.utime(source / "c.png")
    summary = recover_files(source, out, format=kind)
    assert (summary.written, summary.kept, summary.failed) == (3, 1, {})
    assert {path: path.stat().st_mtime_ns for path in out.glob("c.*")} == untouched
    recover_files(source, tmp_path / "fresh", format=kind)
    assert contents(out) == contents(tmp_path / "fresh")
    assert len((out / MANIFEST).read_text().splitlines()) == 4


def test_an_edit_that_keeps_a_photos_size_and_time_is_seen(tmp_path, photo):
    source = photo(tmp_path / "a.npy")
    recover_files(source, tmp_path / "out")
    before = source.stat()
    os.utime(photo(source, 1), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert recover_files(source, tmp_path / "out").written == 1


def test_a_rerun_reads_no_untouched_photo(folders, monkeypatch):
    recover_files(*folders)
    monkeypatch.delattr("hashlib.file_digest")
    assert recover_files(*folders).kept == 3


def test_every_change_of_settings_counts(tmp_path, photo, monkeypatch, contents):
    source, out = photo(tmp_path / "a.png", shape=(24, 24)), tmp_path / "out"
    lamp, model, card = tmp_path / "lamp.csv", tmp_path / "model.npz", tmp_path / "card.png"
    options = {"illuminant": lamp, "model": model, "white_card": card}

    def written(**changes):
        options.update(changes)
        summaries = [recover_files(source, out, **options) for _ in range(2)]
        assert (summaries[1].written, summaries[1].failed) == (0, {})
        return summaries[0].written

    lamp.write_text("380,1\n580,2\n780,3\n")
    Image.new("RGB", (24, 24), (200, 200, 200)).save(card)
    bandlift.load_model().save(model)
    assert written()
    assert not written(model=None, white_reflectance=1)
    lamp.write_text("380,1\n580,2\n780,4\n")
    assert written()
    Image.new("RGB", (24, 24), (200, 190, 200)).save(card)
    assert written()
    assert written(model=replace(bandlift.load_model(), scale=1.5))
    assert written(noise=bandlift.Noise(0.01))
    for change in ({"crop": (0, 0, 2, 2)}, {"bands": [500]}, {"resample": [500]}, {"binning": 2}):
        assert written(reduction=Reduction(**change))
    assert written(storage="uint16")
    assert written(std=False)
    assert not list(out.glob("*.std.*"))
    monkeypatch.setattr("bandlift.batch._manifest.__version__", "99")
    assert written()


@pytest.mark.parametrize(
    ("kind", "edited"), [("hdr", "a.std.hdr"), ("zarr", "a.zarr/data/c/0/0/0")]
)
def test_changed_and_unlisted_files_need_overwrite(folders, run, contents, kind, edited):
    source, out = folders
    out.mkdir()
    bandlift.write_cube(bandlift.Cube(np.ones((1, 1, 2)), [500, 600]), out / f"b.{kind}")
    words = ("recover", source, "-o", out, "--format", kind)
    assert "no run in this folder wrote it" in run(*words, status=1).stderr
    with (out / edited).open("ab") as file:
        file.write(b"\n")
    before = contents(out)
    for _ in range(2):
        assert "has been changed since" in run(*words, status=1).stderr
        assert contents(out) == before
    assert "Wrote 2 cubes" in run(*words, "--overwrite").stderr


def test_overwrite_deletes_no_folder_of_other_things(folders):
    source, out = folders
    for name in ("a.zarr", "a.img"):
        (out / name).mkdir(parents=True)
        (out / name / "thesis.txt").write_text("mine")
    for kind in ("hdr", "zarr"):
        assert len(recover_files(source, out, format=kind, overwrite=True).failed) == 1
    assert len(list(out.glob("*/thesis.txt"))) == 2


def test_a_photo_that_goes_bad_keeps_its_cube_replaceable(folders, photo):
    source, out = folders
    recover_files(source, out)
    (source / "a.png").write_text("damaged")
    assert len(recover_files(source, out).failed) == 1
    assert (out / "a.hdr").exists()
    photo(source / "a.png", 7)
    assert recover_files(source, out).written == 1


def test_moved_photos_and_cubes_are_recognised(folders, tmp_path, photo, manifest):
    source, out = folders
    recover_files(source, out)
    source, out = source.rename(tmp_path / "archive"), out.rename(tmp_path / "cubes")
    photo(source / "c.png", 8)  # another photo of the same name, whose cube must not replace c's
    summary = recover_files(source, out)
    assert (summary.names, summary.written) == (["a.hdr", "b.hdr", "c_png.hdr"], 1)
    assert manifest(out)["a.hdr"]["source"] == str(source / "a.png")


def test_a_manifest_cut_at_any_byte_loses_only_its_last_line(tmp_path):
    path, entries = tmp_path / MANIFEST, [Entry(output=n, source="é\udcff\n") for n in "abc"]
    for entry in entries[:2]:
        Manifest(path).put(entry)
    whole = path.read_bytes()
    for cut in range(len(whole)):
        path.write_bytes(whole[:cut])
        manifest, kept = Manifest(path), entries[: whole[:cut].count(b"\n")]
        assert list(manifest) == kept
        manifest.put(entries[2])
        assert list(manifest) == [*kept, entries[2]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("my notes", "Line 1"), ("[1]\n", "Line 1"), ('{"format": 2}\n', "newer bandlift")],
)
def test_a_strange_manifest_is_left_alone(folders, text, cause):
    source, out = folders
    out.mkdir()
    (out / MANIFEST).write_text(text)
    with pytest.raises(InputError, match=cause):
        recover_files(source, out)
    assert [path.read_text() for path in out.iterdir()] == [text]


def test_frames_on_disk_equal_a_plain_restoration(clip, frames, tmp_path):
    summary = restore_files(clip, tmp_path / "out")
    for path, wanted in zip(summary.paths, bandlift.restore(frames[:7], std=True), strict=True):
        cube = bandlift.read_cube(path)
        assert np.array_equal(cube.data, wanted.data)
        assert np.array_equal(cube.std, wanted.std)


def test_a_clip_redoes_only_the_windows_that_changed(long_clip, frames, tmp_path, contents):
    out, fresh = tmp_path / "out", tmp_path / "fresh"
    later = [path.rename(tmp_path / path.name) for path in list(long_clip.glob("f2[6-9].*"))]
    assert restore_files(long_clip, out).written == 26
    for path in later:
        path.rename(long_clip / path.name)
    assert 4 < restore_files(long_clip, out).written < 15
    (out / "frame_00012.hdr").unlink()
    assert restore_files(long_clip, out).written == 1
    brighter = bandlift.Cube(frames[1].data * 1.1, frames[1].wavelengths)
    bandlift.write_cube(brighter, long_clip / "f01.hdr", overwrite=True)
    assert 2 < restore_files(long_clip, out).written < 15
    restore_files(long_clip, fresh)
    assert contents(out) == contents(fresh)
    assert restore_files(long_clip, out, std=False).written == 30


def test_a_shorter_clip_loses_its_old_frames_only_on_request(clip, tmp_path):
    out = tmp_path / "out"
    restore_files(clip, out)
    for path in list(clip.glob("f0[4-6].*")):
        path.unlink()
    os.utime(out / "frame_00006.img", (0, 0))
    assert restore_files(clip, out).left_over == 3
    assert len(list(out.glob("frame_0000?.hdr"))) == 7
    assert restore_files(clip, out, overwrite=True).removed >= 2
    assert [n for n in range(3, 6) if list(out.glob(f"frame_0000{n}.*"))] == [3]


def test_another_clip_needs_overwrite_but_a_moved_one_nothing(clip, frames, tmp_path, contents):
    out = tmp_path / "out"
    restore_files(clip, out)
    assert restore_files(clip.rename(tmp_path / "moved"), out).written == 0
    for index, frame in enumerate(frames[3:9]):
        bandlift.write_cube(frame, tmp_path / "other" / f"f{index:02d}.hdr")
    before = contents(out)
    with pytest.raises(InputError, match=r"made from .*moved"):
        restore_files(tmp_path / "other", out)
    assert contents(out) == before
    assert restore_files(tmp_path / "other", out, overwrite=True).written == 6


def test_a_growing_schedule_and_a_preview_resume(tmp_path, frames, run):
    clip, out, preview = tmp_path / "clip", tmp_path / "out", tmp_path / "dense.gif"
    clip.mkdir()
    rows = ["frame,wavelength,file"]
    words = ("restore", clip, "-o", out, "--preview", preview)
    for index, frame in enumerate(frames[:18]):
        for band, wavelength in enumerate(frame.wavelengths):
            name = f"{index}_{band}.png"
            Image.fromarray((frame.data[:24, :24, band].clip(0, 1) * 255).astype("u1")).save(
                clip / name
            )
            rows.append(f"{index},{wavelength},{name}")
        if index >= 16:
            (clip / "schedule.csv").write_text("\n".join(rows))
            said = run(*words).stderr
    assert "Already up to date" in said
    with Image.open(preview) as animation:
        assert animation.n_frames == 18
    made = preview.stat().st_mtime_ns
    assert "Wrote 0 cubes" in run(*words).stderr
    assert preview.stat().st_mtime_ns == made
    assert "Wrote 18 cubes" in run(*words, "--shift", "430=1,0").stderr
    preview.write_text("mine now")
    assert "has been changed" in run(*words, status=2).stderr


def test_a_clip_too_large_for_the_disk_is_refused_at_once(clip, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=700_000))
    with pytest.raises(InputError, match=r"needs 1\.3 MB of free space"):
        restore_files(clip, tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))
    assert restore_files(clip, tmp_path / "out", reduction=Reduction(binning=2)).written == 7


@given(st.sets(st.integers(0, 60)), st.integers(1, 9), st.integers(1, 20))
def test_blocks_cover_each_frame_once(frames, slots, longest):
    blocks = cut_into_blocks(sorted(frames), slots, longest)
    assert [frame for block in blocks for frame in block] == sorted(frames)
    assert len(blocks) >= min(slots, len(frames))
    assert slots == 1 or all(0 < len(block) <= longest for block in blocks)
