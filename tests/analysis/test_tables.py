"""One table for many cubes, photos or frames."""

import csv
import io
import weakref
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from bandlift import Caveat, Cube, InputError, read_cube, recover_files, region_table, write_cube
from bandlift.photo import _plan

INDEX = ("--index", "redness=R650/R550")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)


def save_photo(path, red=200):
    save(path, np.tile([[(red, 90, 60)] * 4 + [(70, 120, 50)] * 4], (6, 1, 1)))


def save_labels(path, left=1, right=2):
    save(path, np.tile([left] * 4 + [right] * 4, (6, 1)))


def save_cube(path, redness=2.0, grid=(550, 650), **metadata):
    data = np.broadcast_to(np.linspace(0.1, 0.1 * redness, len(grid)), (6, 8, len(grid)))
    write_cube(Cube(data, grid, data / 20, np.ones((6, 8)), metadata), path)


def test_photos_give_the_table_of_their_cubes(run):
    save_labels("labels.png")
    white = ("--white", "0,0,2,2", "--white-reflectance", 0.3, "--encoding", "srgb")
    save("photos/a.png", np.tile([[(150, 150, 150)] * 4 + [(70, 120, 50)] * 4], (6, 1, 1)))
    run("recover", "photos/a.png", "-o", "a.npz", *white)
    for words in (INDEX, ()):
        direct = rows_of(run("spectrum", "photos", "--labels", "labels.png", *white, *words))
        stored = rows_of(run("spectrum", "a.npz", "--labels", "labels.png", *words))
        assert [row | {"source": "a.npz"} for row in direct] == stored
    assert (direct[0]["source"], direct[0]["scale"]) == ("photos/a.png", "absolute")
    assert [path.name for path in Path("photos").iterdir()] == ["a.png"]


def test_a_table_keeps_caveats_flags_and_names_as_text(run):
    save_cube("=a.hdr", caveats=["One doubt.", "Another."], scale="relative")
    for words in ((), ("--index", "@b=-R650/R550")):
        row = rows_of(run("spectrum", "=a.hdr", "--point", "1,1", *words))[0]
        assert row["caveats"].startswith("One doubt. Another.")
        assert (row["source"], row["scale"], row["flags"]) == ("'=a.hdr", "relative", "clipped")
    assert (row["index"], row["expression"], row["value"]) == ("'@b", "'-R650/R550", "-2.0")


def test_a_bad_file_is_named_and_the_rest_are_done(run):
    save_cube("all/day10.hdr", 3)
    save_cube("all/day2.tif", grid=(500, 550, 650))
    save_photo("all/more/plot_450.png")
    save_photo("all/more/plot_550.png")
    for name in ("cut.jpg", "cut.hdr", "notes.txt"):
        Path("all", name).write_text("no")
    result = run("spectrum", "all", "--point", "1,1", status=1)
    means = [row for row in rows_of(result) if row["statistic"] == "mean"]
    assert [Path(row["source"]).stem for row in means] == ["day2", "day10", "plot_450", "plot_550"]
    assert (means[0]["500"], means[1]["500"], means[1]["650"]) == ("0.1", "", "0.3")
    assert all(name in result.stderr for name in ("cut.jpg", "cut.hdr", "notes.txt"))
    with pytest.warns(Caveat, match="Left out all/cut.jpg"):
        rows = list(region_table(["all/cut.jpg", *Path("all").glob("day10*")], [(1, 1)]))
    assert [row["650"] for row in rows] == [0.3, 0.015]


@pytest.mark.parametrize(
    ("labels", "pattern"), [("masks", "masks/{}.png"), ("all/{name}_mask.png", "all/{}_mask.png")]
)
def test_each_source_may_have_its_own_labels(run, labels, pattern):
    for name in ("a", "day2/a", "unlabelled"):
        save_photo(f"all/{name}.png")
    save_labels(pattern.format("a"))
    save_labels(pattern.format("day2/a"), 2, 0)
    names = ("--name", "stem", "--name", "leaf")
    result = run("spectrum", "all", "--labels", labels, *names, *INDEX, status=1)
    assert [(row["source"], row["label"], row["x"]) for row in rows_of(result)] == [
        ("all/a.png", "stem", "0"),
        ("all/a.png", "leaf", "4"),
        ("all/day2/a.png", "leaf", "0"),
    ]
    assert result.stderr.count("Left out") == result.stderr.count("Left out all/unlabelled") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--point", "1,1", "--index", "R800/R650"), "R800 is outside the cube"),
        (("--point", "1,1", "--index", "a=R650//"), "Cannot read the index"),
        (("--point", "1,1", *INDEX, *INDEX), "Two indices are named"),
        (("--labels", "small.png"), "8 x 6 pixels but small.png is 3 x 2"),
        (("--point", "1,1", "--white", "0,0,2,2"), "only cubes here"),
    ],
)
def test_what_fails_on_every_file_is_said_once(run, words, message):
    save_cube("all/a.npz")
    save_cube("all/b.npz")
    save("small.png", np.ones((2, 3)))
    said = run("spectrum", "all", *words, "-o", "a.csv", status=2).stderr
    assert (said.count(message), said.count("\n")) == (1, 1)
    assert not Path("a.csv").exists()


def test_a_plot_never_replaces_a_photo(run):
    save_photo("all/a.png")
    words = ("--point", "1,1", "-o", "all/a.png", "--overwrite")
    assert "destroy" in run("spectrum", "all", *words, status=2).stderr


@pytest.mark.parametrize("is_clip", [False, True])
def test_restored_frames_are_a_clip_and_other_cubes_are_not(run, is_clip):
    for number in range(2):
        restored = {"frame": number, "time": number} if is_clip else {}
        save_cube(f"all/{number}.npz", 2 + number, caveats=[f"Doubt {number}."], **restored)
    words = ("spectrum", "all", "--point", "1,1", *INDEX)
    last = rows_of(run(*words))[-1]
    assert (last["value"], last["caveats"][:8]) == ("3.0", "Doubt 1.")
    assert last.get("time (frame)") == ("1.0" if is_clip else None)
    run(*words, "-o", "a.svg")
    assert "redness" in Path("a.svg").read_text(encoding="utf-8")


def test_one_photo_is_held_at_a_time(run, monkeypatch):
    held, open_plan = [], _plan.open_plan

    def watched(*arguments):
        assert not any(plan() for plan in held)
        held.append(weakref.ref(plan := open_plan(*arguments)))
        return plan

    monkeypatch.setattr(_plan, "open_plan", watched)
    for name in "abc":
        save_photo(f"all/{name}.png")
    run("spectrum", "all", "--point", "1,1", *INDEX)
    assert len(held) == 3


def test_a_label_image_is_turned_as_its_photo_is():
    exif = Image.Exif()
    exif[274] = 6
    save_photo("a.png")
    save_labels("labels.png")
    upright = [row["650"] for row in region_table("a.png", labels="labels.png")]
    Image.open("a.png").save("b.png", exif=exif)
    for mode in ("L", "P"):
        Image.open("labels.png").convert(mode).save("turned.png", exif=exif)
        turned = [row["650"] for row in region_table("b.png", labels="turned.png")]
        assert turned == pytest.approx(upright, abs=1e-5)


def test_usual_indices_by_name_with_a_row_for_each_plant(run):
    save_cube("a.npz", grid=range(400, 701, 10))  # from 0.1 to 0.2
    save_labels("labels.png")
    words = ("spectrum", "a.npz", "--labels", "labels.png", "--index", "ari", "--index", "2*R550")
    long, wide = rows_of(run(*words)), rows_of(run(*words, "--wide"))
    assert long[0]["expression"] == "1/R550-1/R700"
    assert [row["label"] for row in wide] == ["region 1", "region 2"]
    assert list(wide[1])[2:6] == ["ari", "ari low", "ari high", "2*R550"]
    assert float(wide[1]["ari"]) == pytest.approx(1 / 0.15 - 1 / 0.2)
    assert wide[1]["2*R550 high"] == long[3]["high"]
    with pytest.raises(InputError, match="name of another column"):
        list(region_table("a.npz", [(0, 0)], indices={"x": "PRI"}, wide=True))


def save_day(day, corner=0, exposure=1.0, subject=0):
    """Save a linear photo with a card of 0.9, which is label 1, and a leaf of 0.2, label 2."""
    rng = np.random.default_rng(subject)
    scene = (rng.uniform(0.1, 0.3, (4, 4, 3)) * 0.6**subject).repeat(6, 0).repeat(6, 1)
    labels = np.zeros((24, 24))
    for place, label, value in ((corner, 1, 0.9), (8, 2, 0.2)):
        square = np.s_[place : place + 6, place : place + 6]
        scene[square], labels[square] = value, label
    save(f"masks/{day}.png", labels)
    Path("days").mkdir(exist_ok=True)
    tifffile.imwrite(f"days/{day}.tif", np.float32(exposure * scene), photometric="rgb")


WHITE = {"white": (1, 1, 4, 4), "white_reflectance": 0.9}


@pytest.mark.parametrize(
    ("corners", "exposures", "subjects", "wrong"),
    [
        ((0, 0, 18, 0), (1, 1, 1, 1), (0, 0, 0, 0), {2}),
        ((0, 0, 18, 18), (1, 1, 1, 1), (0, 0, 0, 0), {2, 3}),
        ((0, 18, 0, 0), (1, 2, 0.5, 0.25), (0, 0, 0, 0), {1}),
        ((18, 0, 0, 0), (1, 1, 1, 1), (0, 1, 2, 3), {0}),
        ((0, 18, 0, 0), (1, 2, 0.5, 0.25), (0, 1, 2, 3), {1}),
        ((0, 0, 0, 3), (1, 2, 0.5, 0.25), (0, 1, 2, 3), {3}),
        ((0, 0, 0, 0), (1, 1, 1, 0.25), (0, 0, 0, 0), set()),
        ((0, 0, 0, 0), (1, 2, 0.5, 0.25), (0, 1, 2, 3), set()),
    ],
)
def test_a_moved_card_fails_its_photo_and_a_new_exposure_does_not(
    run, corners, exposures, subjects, wrong
):
    for day, each in enumerate(zip(corners, exposures, subjects, strict=True)):
        save_day(day, *each)
    words = ("--white", "1,1,4,4", "--white-reflectance", 0.9, "--point", "9,9")
    result = run("spectrum", "days", *words, status=int(bool(wrong)))
    assert {int(Path(row["source"]).stem) for row in rows_of(result)} == {0, 1, 2, 3} - wrong
    summary = recover_files("days", "cubes", warn=print, **WHITE)
    assert {int(Path(photo).stem) for photo in summary.failed} == wrong
    assert all("card has moved" in reason for reason in summary.failed.values())


def test_a_resumed_run_compares_the_card_with_the_photos_that_are_done():
    save_day(0, corner=18)
    assert not recover_files("days", "cubes", warn=print, **WHITE).failed
    for day, corner in ((1, 0), (2, 0), (3, 0)):
        save_day(day, corner)
    assert recover_files("days", "cubes", warn=print, **WHITE).names == ["1.hdr", "2.hdr", "3.hdr"]
    save_day(4, corner=18)
    summary = recover_files("days", "cubes", warn=print, **WHITE)
    assert (summary.kept, [Path(photo).stem for photo in summary.failed]) == (3, ["0", "4"])


def test_photos_beyond_those_that_tell_what_is_usual_are_checked_too(monkeypatch):
    for day in range(4):
        save_day(day, corner=18 * (day == 3))
    for module in ("batch._photos", "analysis._region_table"):
        monkeypatch.setattr(f"bandlift.{module}.spread", lambda photos: list(photos)[:3])
    assert recover_files("days", "cubes", warn=print, **WHITE).names == ["0.hdr", "1.hdr", "2.hdr"]
    with pytest.warns(Caveat, match="Left out days/3.tif"):
        list(region_table("days", [(9, 9)], **WHITE))


def test_a_label_marks_the_card_wherever_it_lies(run):
    for day, corner in enumerate((0, 18, 0)):
        save_day(day, corner, exposure=0.5**day)
    words = ("spectrum", "days", "--labels", "masks", "--white-reflectance", 0.9, "--index", "R550")
    rows = rows_of(run(*words, "--white-label", 1, "--name", "leaf"))
    assert [(row["label"], row["scale"]) for row in rows] == [("leaf", "absolute")] * 3
    assert [float(row["value"]) for row in rows] == pytest.approx([0.2] * 3, abs=0.01)
    assert "No pixel has the white label 7" in run(*words, "--white-label", 7, status=2).stderr


@pytest.mark.parametrize("is_the_light", [False, True])
def test_a_card_of_a_new_colour_fails_unless_the_light_has_it_too(is_the_light):
    Path("days").mkdir()
    for day, exposure in enumerate((1, 2, 0.5, 0.25)):
        levels = np.random.default_rng(day).uniform(0.05, 0.4, (4, 4, 1)) * (1, 1, 1)
        levels[0, 0], levels[3, day] = 0.18, 0.8  # a grey card, and a white label
        if day == 2:
            levels[np.s_[:] if is_the_light else np.s_[0, 0]] *= (1.2, 1, 0.8)
        np.save(f"days/{day}.npy", exposure * levels.repeat(6, 0).repeat(6, 1))
    grey = WHITE | {"white_reflectance": 0.18}
    failed = recover_files("days", "cubes", warn=print, **grey).failed
    assert ["changed colour" in why for why in failed.values()] == [True] * (not is_the_light)


def test_a_label_marks_the_card_for_a_folder_of_cubes(run):
    for day, corner in enumerate((0, 18, 0)):
        save_day(day, corner, exposure=0.5**day)
        Path(f"masks/{day}.png").rename(f"days/{day}_mask.png")
    marked = {"labels": "days/{name}_mask.png", "white_label": 1, "white_reflectance": 0.9}
    summary = recover_files("days", "cubes", warn=print, **marked)
    leaves = [read_cube(path).data[9, 9, 15] for path in summary.paths]
    assert leaves == pytest.approx([0.2] * 3, abs=0.01)

    words = ("recover", "days", "-o", "cubes", "--labels", marked["labels"])
    assert "Give its --white-label" in run(*words, status=2).stderr
    assert (
        "Mark the card" in run(*words[:-1], "days/0_mask.png", "--white-label", 7, status=2).stderr
    )
    save("days/0_mask.png", np.pad(np.ones((4, 4)), (0, 20)))
    save("days/2_mask.png", np.pad(np.ones((3, 3)), (0, 9)))
    said = run(*words, "--white-label", 1, "--white-reflectance", 0.9, status=1).stderr
    assert "Wrote 1 cube" in said and "up to date: 1" in said and "2_mask.png is 12 x 12" in said


def test_a_clip_is_measured_frame_by_frame():
    for number in range(4):
        save_cube(f"all/{number}.npz", frame=number, time=number / 2)
    rows = region_table("all", [(1, 1)])
    assert next(rows)["time (s)"] == 0
    save_cube("other.npz", 3, frame=2, time=1)
    Path("other.npz").replace("all/2.npz")
    assert [row["650"] for row in rows if row["statistic"] == "mean"] == [0.2, 0.3, 0.2]
