"""Output folders that earlier releases left."""

import json
import os
from pathlib import Path

import bandlift
from bandlift.batch._manifest import MANIFEST


def test_a_folder_of_format_1_is_brought_up_to_date(tmp_path, photo, manifest):
    photos, cubes = tmp_path / "photos", tmp_path / "cubes"
    for name in ("a", "b", "bad"):
        photo(photos / f"{name}.png")
    cubes.mkdir()
    text = (Path(__file__).parent / "format_1" / MANIFEST).read_text()
    (cubes / MANIFEST).write_text(text.replace("/data/photos", json.dumps(str(photos))[1:-1]))
    for name in ("a.npz", "b.npz"):
        size, time = manifest(cubes)[name]["files"][name]
        (cubes / name).write_bytes(bytes(size))
        os.utime(cubes / name, ns=(time, time))
    (cubes / "b.npz").write_text("edited since")

    summary = bandlift.recover_files(photos, cubes, format="npz", warn=lambda message: None)
    assert summary.paths == [cubes / "a.npz", cubes / "bad.npz"]
    assert bandlift.read_cube(cubes / "a.npz").shape == (12, 16, 31)
    assert (cubes / "b.npz").read_text() == "edited since"
