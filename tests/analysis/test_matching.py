"""Naming materials: right as often as can be, with probabilities that are true."""

import csv
import json

import numpy as np
import pytest
import tifffile

import bandlift
from bandlift import Capture, Caveat, Cube, InputError, Sensor, match
from bandlift._compiled import threads

GRID = np.arange(400.0, 701.0, 10.0)
CAMERA = bandlift.load_camera("Nikon D700")
DAY, LAMP = (
    Sensor.of(CAMERA, bandlift.load_illuminant(n), GRID, noise=0.004) for n in ("D65", "A")
)
DAYLIGHT = {"camera": CAMERA, "illuminant": "D65"}


def paints(count, seed=0, variety=1.0):
    bells = np.exp(-0.5 * ((GRID - np.linspace(400, 700, 7)[:, None]) / 35) ** 2)
    return 0.9 / (
        1 + np.exp(0.5 - np.random.default_rng(seed).normal(0, variety, (count, 7)) @ bells)
    )


def library(spectra, names=(), **metadata):
    return Cube(spectra[:, None], GRID, metadata={"labels": list(names), **metadata})


def metamer(spectrum):
    curve = np.sin((GRID - 400) / 22)
    return spectrum + 0.2 * (curve - np.linalg.pinv(DAY.matrix) @ DAY.matrix @ curve)


def with_white(readings, listed, **options):
    photo = np.vstack([readings, np.ones((8, 3))])[:, None]
    found = match(photo, listed, camera=DAY, white=(0, len(readings), 1, 8), **options)
    return found.best[:-8, 0], found.probability[:-8, 0]


def tiles(spectra, side=16):
    return np.kron(spectra.reshape(3, -1, len(GRID)), np.ones((side, side, 1)))


def test_it_is_as_right_as_the_nearest_reading_and_knows_how_often():
    spectra = paints(400, variety=0.2)
    readings, truth = DAY.simulate(spectra), np.arange(400)
    best, probability = with_white(readings, library(spectra))
    nearest = np.linalg.norm(readings[:, None] - spectra @ DAY.matrix.T, axis=2).argmin(axis=1)
    assert np.mean(nearest == truth) - 0.02 < np.mean(best == truth) < 0.9
    for half in np.split(np.argsort(probability), 2):
        assert probability[half].mean() == pytest.approx(np.mean(best[half] == half), abs=0.08)


def test_unlisted_materials_are_none():
    spectra = paints(200)
    best, _ = with_white(DAY.simulate(spectra), library(spectra[:10]))
    assert best[:10].tolist() == list(range(10))
    assert np.mean(best[10:] == -1) > 0.85


def test_unlisted_materials_of_a_crowded_librarys_kind_are_seldom_named_with_confidence():
    families = np.concatenate([paints(1, seed) * paints(40, seed, 0.4) / 0.5 for seed in range(6)])
    unlisted, listed = np.split(np.random.default_rng(0).permutation(families), [24])
    best, probability = with_white(DAY.simulate(unlisted.repeat(10, axis=0)), library(listed))
    assert np.mean(probability * (best >= 0)) < 0.15


def test_a_second_lamp_does_not_make_near_twins_sure():
    spectra, both = paints(12), Sensor.stack([DAY, LAMP])
    twins = spectra + 0.002 * np.sin(GRID / 22)
    readings = both.simulate(np.vstack([spectra, twins, paints(300, seed=1)]))
    photo = np.vstack([readings, np.ones((8, 6))])[:, None]
    found = match(photo, library(spectra), camera=both, white=(0, len(readings), 1, 8))
    assert found.best[:24, 0].tolist() == 2 * list(range(12))
    assert 0.4 < found.probability[:24].mean() < 0.75  # half of these names are right


def test_one_marked_material_is_sure_among_many_other_colours():
    photo = DAY.with_noise(0.001).simulate(tiles(paints(30), 8))
    found = match(photo, {"first": (2, 2, 4, 4)}, **DAYLIGHT)
    assert np.all(found.best[:8, :8] == 0) and found.probability[:8, :8].mean() > 0.75


def test_a_mosaic_frame_names_listed_materials_and_no_others():
    bands = np.exp(-0.5 * ((GRID - np.linspace(430, 670, 16)[:, None]) / 12) ** 2)
    spectra, taken = (
        paints(24, variety=1.5),
        {"camera": Sensor(bands, GRID).balanced(), "mosaic": "4x4"},
    )
    frame = bandlift.simulate(Cube(tiles(spectra, 24), GRID), noise=0.003, **taken)
    best = match(frame, library(spectra[:12]), **taken).best
    truth = np.where(np.arange(24) < 12, np.arange(24), -1).reshape(3, 1, 8, 1)
    assert np.mean(best.reshape(3, 24, 8, 24)[:, 8:-8, :, 8:-8] == truth) > 0.9


def test_without_a_white_shade_and_exposure_do_not_matter():
    spectra, truth = paints(8), np.arange(240) % 8
    light = np.random.default_rng(0).uniform(0.2, 0.6, (240, 1))
    found = match(DAY.simulate(light * spectra[truth])[:, None], library(spectra), camera=DAY)
    assert np.mean(found.best[:, 0] == truth) > 0.95


def test_identical_entries_share_their_probability_and_are_named_as_alike():
    spectra = paints(3)[[0, 1, 2, 1]]
    found = match(DAY.simulate(tiles(spectra[:3], 4)), library(spectra, "abcd"), camera=DAY)
    assert found.probability[found.best == 1].mean() == pytest.approx(0.5, abs=0.02)
    assert found.alike == (("b", "d", 1.0),)
    (row,) = (row for row in found.table() if row["material"] == "b")
    assert (row["pixels"], row["second"]) == (16, "d")
    assert row["second probability"] == pytest.approx(0.5, abs=0.02)


def test_a_second_lamp_shows_a_retouching_among_the_photos_own_paints():
    scene = tiles(paints(12, seed=1), 24)
    scene[6:14, 12:20] = metamer(scene[0, 0])
    captures = [
        Capture(sensor.with_noise(0.001).simulate(scene, seed), camera=CAMERA, illuminant=name)
        for seed, (sensor, name) in enumerate(((DAY, "D65"), (LAMP, "A")))
    ]
    marks = np.zeros(scene.shape[:2], int)
    for number in range(12):
        marks[24 * (number // 4) + 16 :, 24 * (number % 4) + 6 :][:4, :4] = number + 1
    places = {"stroke": (14, 8, 4, 4), "paint": (4, 4, 4, 4)}
    assert match(captures[0], marks, regions=places).best.tolist() == [0, 0]
    assert match(captures, marks, regions=places).best.tolist() == [-1, 0]
    best = match(captures, marks).best
    assert np.mean(best[7:13, 13:19] == -1) > 0.9
    assert best[20::24, 12::24].ravel().tolist() == list(range(12))


def test_a_lamp_is_suggested_that_parts_look_alikes(run, tmp_path):
    spectra = paints(6)
    spectra[5] = metamer(spectra[0])
    np.save(tmp_path / "day.npy", np.float32(DAY.simulate(tiles(spectra, 4))))
    bandlift.write_spectra(library(spectra), tmp_path / "paints.csv")
    words = "--camera", "Nikon D700", "--try-lamp", "D65", "--try-lamp", "A", "--json"
    said = run(
        "suggest", "lamps", tmp_path / "day.npy", "--library", tmp_path / "paints.csv", *words
    )
    ranked = [(each["name"], each["alike"]) for each in json.loads(said.stdout)]
    assert ranked == [("A", 0), ("D65", 2), ("none", 2)]


def test_a_profile_from_pairs_matches_in_its_own_units_and_bands():
    spectra, grid = 4000 * paints(60), GRID + 400
    readings = DAY.with_noise(0.002).simulate(spectra / 4000) * [0.5, 0.9, 0.7]
    profile = bandlift.calibrate(pairs=[(readings[:40], Cube(spectra[:40, None], grid))])
    found = match(readings[40:], Cube(spectra[40:, None], grid), profile=profile)
    assert np.mean(found.best[:, 0] == np.arange(20)) >= 0.9


def test_spots_calibrate_the_photo():
    spectra = paints(12)
    photo = DAY.with_noise(0.001).simulate(tiles(spectra)) * [0.7, 0.5, 0.3]
    spots = bandlift.Spots([(8 + 16 * n, 8) for n in range(4)], spectra[:4], GRID, size=5)
    found = match(photo, library(spectra), spots=spots, **DAYLIGHT)
    assert found.best[8::16, 8::16].ravel().tolist() == list(range(12))


def test_a_measured_cube_parts_metamers_and_a_recovered_one_does_not_claim_to(tmp_path):
    spectra = paints(6)
    spectra[5] = metamer(spectra[0])
    scene = np.random.default_rng(0).normal(tiles(spectra, 4), 0.004)
    scene[..., 3] = np.nan
    bandlift.write_cube(Cube(scene, GRID), tmp_path / "scan.hdr")
    with pytest.warns(Caveat, match="1 of the cube's 31 bands"):
        found = match(tmp_path / "scan.hdr", library(spectra))
    assert found.best[::4, ::4].ravel().tolist() == list(range(6)) and not found.alike
    recovered = bandlift.recover(DAY.simulate(tiles(spectra, 4)), **DAYLIGHT)
    found = match(recovered, library(spectra, "abcdef"))
    assert [pair[:2] for pair in found.alike] == [("a", "f")]
    assert found.best[::4, ::4].ravel()[1:5].tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match="Leave out camera"):
        match(recovered, library(spectra), camera=CAMERA)


def test_a_large_photo_is_named_rightly_whatever_the_strips_and_threads(monkeypatch):
    spectra = paints(200)
    truth = np.random.default_rng(0).integers(200, size=(60, 120)).repeat(3, axis=1)
    photo = DAY.with_noise(0.001).simulate(spectra[truth])
    whole = match(photo, library(spectra), **DAYLIGHT)
    assert np.mean(whole.best == truth) > 0.99
    monkeypatch.setattr("bandlift._strips.STRIP_VALUES", 50_000)
    with threads(1):
        cut = match(photo, library(spectra), **DAYLIGHT)
    assert np.array_equal(whole.best, cut.best)
    assert np.array_equal(whole.probability, cut.probability)
    moved = match(photo * (1 + 1e-6), library(spectra), **DAYLIGHT)
    assert np.abs(moved.probability - whole.probability).mean() < 1e-3


def test_the_command_writes_labels_a_legend_and_a_table_in_which_names_stay_text(run, tmp_path):
    spectra, names = paints(3), ["=SUM(A1)", "$x^$ <b>", "_lead white"]
    counts = np.uint16(60_000 * DAY.simulate(tiles(spectra, 4)))
    counts[0, 0] = 65_535
    tifffile.imwrite(tmp_path / "art.tif", counts, photometric="rgb")
    table = np.column_stack([GRID, spectra.T]).tolist()
    with (tmp_path / "paints.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["nm", *names], *table])
    words = ["match", tmp_path / "art.tif", "--encoding", "linear", "--camera", "Nikon D700"]
    words += ["--library", tmp_path / "paints.csv"]
    run(*words, *(w for n in ("map.svg", "labels.tif", "table.csv") for w in ("-o", tmp_path / n)))

    def rows(name):
        return list(csv.reader((tmp_path / name).read_text().splitlines()))[1:]

    labels = tifffile.imread(tmp_path / "labels.tif")
    assert labels[0, 0] == 0 and labels[2::4, 2].tolist() == [1, 2, 3]
    assert np.isnan(tifffile.imread(tmp_path / "labels.probability.tif")).sum() == 1
    assert [name for _, name in rows("labels.legend.csv")[1:]] == ["'=SUM(A1)", *names[1:]]
    assert [row[:2] for row in rows("table.csv")[2:]] == [
        ["'=SUM(A1)", "15"],
        ["clipped or without data", "1"],
    ]
    figure = (tmp_path / "map.svg").read_text()
    assert "_lead white" in figure and "<b>" not in figure
    assert "_lead white" in run(*words, "--region", "low=0,8,4,4").stdout
    before = (tmp_path / "art.tif").read_bytes()
    run(*words, "-o", tmp_path / "art.tif", "--overwrite", status=2)
    run(*words, "-o", tmp_path / "paints.csv", "--overwrite", status=2)
    assert (tmp_path / "art.tif").read_bytes() == before


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        (library(paints(0)), "has 0 spectra"),
        ({}, "regions is empty"),
        (paints(3), "have no wavelengths"),
        (library(100 * paints(3)), "same units"),
        (library(paints(3), quantity="radiance"), "holds radiance"),
        (Cube(paints(3)[:, None, 12:], GRID[12:]), "does not cover the camera's range"),
        (Cube(paints(3)[:, None], GRID / 1000), "does not cover the camera's range"),
        (library(paints(2) * [[1], [np.nan]], "ab"), "there is no value for b"),
        ({"hole": (0, 0)}, "Every pixel of hole"),
        ({"far": (50, 0)}, "not inside the image"),
    ],
)
def test_a_library_that_cannot_serve_gets_one_message(listed, message):
    photo = DAY.simulate(tiles(paints(3), 4))
    photo[0, 0] = np.inf
    with pytest.raises(InputError, match=message):
        match(photo, listed, camera=DAY)


def test_a_region_across_an_edge_gets_a_caveat():
    photo = np.array([[(0.6, 0.2, 0.1), (0.1, 0.2, 0.5)]])
    with pytest.warns(Caveat, match="pixels of both differ"):
        match(photo, {"red": (0, 0), "both": (0, 0, 2, 1)})


def test_a_real_camera_names_real_dyes(data):
    (seen, spectra), (asked, listed) = (
        (
            np.loadtxt(data / f"real/textiles/{name}_resp.txt", delimiter=","),
            np.loadtxt(data / f"real/textiles/{name}.txt"),
        )
        for name in ("cotton", "paper")
    )
    profile = bandlift.calibrate(pairs=[(seen[::2], library(spectra[::2]))])
    found = match(asked, library(listed), profile=profile)
    right = np.mean(found.best[:, 0] == np.arange(len(listed)))
    assert right > 0.93 and found.probability.mean() == pytest.approx(right, abs=0.05)
