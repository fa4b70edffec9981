import csv
import json
import pickle
from dataclasses import replace

import dask.array
import numpy as np
import pytest
from known_scene import CAMERA, GRID, TILE, error, photo_of, scene, spots_in

import bandlift
from bandlift import Caveat, InputError, Spots, recover
from bandlift.calibration._correction import coordinates, residual_scale
from bandlift.photo._options import as_captures, resolve_options
from bandlift.photo._plan import open_plan

TRUTH = scene()
PHOTO, SPOTS = photo_of(TRUTH), spots_in(TRUTH)


def recovered(spots=SPOTS, photo=PHOTO, **options):
    return recover(photo, camera=CAMERA, spots=spots, std=True, **options)


def changed(**parts):
    return Spots(**{"places": SPOTS.places, "spectra": SPOTS.spectra, "wavelengths": GRID} | parts)


@pytest.fixture(scope="module")
def alone():
    return recovered(None)


def test_spots_correct_their_materials_everywhere_and_keep_the_colours(alone):
    cube = recovered()
    assert error(cube, TRUTH) < 0.5 * error(alone, TRUTH)
    np.testing.assert_allclose(photo_of(cube.data), PHOTO, atol=2e-3)
    assert np.mean(np.abs(cube.data - TRUTH) < 1.645 * cube.std) > 0.85
    record = json.loads(json.dumps(cube.metadata["known_spectra"]["spots"]))
    assert [(spot["x"], spot["y"]) for spot in record["used"]] == list(map(tuple, SPOTS.places))
    missed = alone.data[8, 8::TILE][:7] - SPOTS.spectra
    without = record["left_out"]["without"]["rmse"]
    assert without == pytest.approx(np.sqrt(np.mean(missed**2)), rel=0.05)
    assert record["left_out"]["with"]["rmse"] > 0.5 * without  # no spot has a twin to predict it


def test_one_spot_narrows_the_error_bar_only_for_its_like(alone):
    cube = recovered(spots_in(TRUTH, 1))
    own, others = np.s_[8, 8], np.s_[8, 8 + TILE :: TILE]
    assert np.abs(cube.data - TRUTH)[own].max() < 0.1 * np.abs(alone.data - TRUTH)[own].max()
    blind = np.s_[..., -1]  # where the model's doubt outweighs that about the light
    assert cube.std[own][-1] < 0.6 * alone.std[own][-1]
    assert np.median(cube.std[others][blind] / alone.std[others][blind]) > 0.85
    assert error(cube, TRUTH) < error(alone, TRUTH)


def test_spots_set_the_exposure_and_the_white_balance():
    cube = recovered(photo=PHOTO * np.float32([0.2, 0.35, 0.3]))
    np.testing.assert_allclose(cube.data, recovered().data, atol=2e-3)
    assert cube.metadata["scale"] == "absolute"


def test_a_spot_that_contradicts_the_photo_is_named_and_set_aside():
    spectra = SPOTS.spectra.copy()
    spectra[2] *= np.geomspace(1.5, 0.3, 31)
    with pytest.warns(Caveat, match="Spot c at 40,8 is set aside: the photo is another colour"):
        cube = recovered(changed(spectra=spectra, names="abcdefg"))
    others = [np.delete(values, 2, axis=0) for values in (SPOTS.places, SPOTS.spectra)]
    np.testing.assert_array_equal(cube.data, recovered(Spots(*others, GRID)).data)
    assert [spot["name"] for spot in cube.metadata["known_spectra"]["spots"]["set_aside"]] == ["c"]


def test_spots_of_another_scene_change_nothing(alone):
    spectra = 0.05 + 0.8 * (np.sin(GRID / 40 + np.arange(7)[:, None]) > 0)
    with pytest.warns(Caveat, match="most of the spots disagree"):
        np.testing.assert_array_equal(recovered(changed(spectra=spectra)).data, alone.data)


def test_a_lone_spot_cannot_make_the_scene_brighter_than_white():
    photo = PHOTO.copy()
    photo[:TILE, :TILE] /= 10
    with pytest.warns(Caveat, match="far brighter than white"):
        assert recovered(spots_in(TRUTH, 1), photo).metadata["scale"] == "relative"


def test_bands_that_no_spot_covers_keep_the_models_error_bar(alone):
    cube = recovered(changed(spectra=SPOTS.spectra[:, :26], wavelengths=GRID[:26]))
    assert np.mean(cube.std[..., -1] / alone.std[..., -1]) > 0.9
    assert error(cube, TRUTH) < error(alone, TRUTH)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"places": SPOTS.places[:, ::-1]}, "Spot 7 at 8,104 is outside"),
        ({"spectra": 100 * SPOTS.spectra}, "not reflectance in 0-1"),
        ({"quantity": "radiance"}, "are radiance, but the model's are reflectance"),
        ({"wavelengths": GRID + 500}, "no wavelength in common"),
        ({"wavelengths": GRID + 290}, "sees too little"),
        ({"spectra": SPOTS.spectra[1:]}, "7 places and 31 wavelengths"),
        ({"size": 2.5}, "whole number of pixels"),
    ],
)
def test_bad_spots_are_refused(parts, message):
    with pytest.raises(InputError, match=message):
        recovered(changed(**parts))


def test_strips_workers_and_dask_give_the_same_cube():
    photo = PHOTO.copy()
    photo[40, 50] = np.nan
    whole = recovered(photo=photo)
    assert np.isnan(whole.data).any(axis=2).sum() == 1
    plan = open_plan(as_captures(photo), resolve_options(camera=CAMERA, spots=SPOTS, std=True))
    assert len(pickle.dumps(plan.learned)) < 20_000
    np.testing.assert_array_equal(plan.rows(37, 42).data, whole.data[37:42])
    np.testing.assert_array_equal(plan.rows(37, 42).std, whole.std[37:42])
    lazy = recovered(photo=dask.array.from_array(photo, (30, -1, -1)))
    np.testing.assert_array_equal(lazy["data"].values, whole.data)


def test_the_compiled_correction_follows_its_formula():
    plan = open_plan(as_captures(PHOTO), resolve_options(camera=CAMERA, spots=SPOTS))
    terms, colours = plan.learned.correction, plan.measurement.photo.read(slice(50, 51)).pixels[0]
    points = coordinates(terms.axes, colours, [(x, 50) for x in range(128)])
    squares = (points[:, :, None] - terms.nodes.T[:, None]) ** 2
    k = 0.7 / (1 + squares[:-2].sum(axis=0)) + 0.3 / (1 + squares.sum(axis=0))
    process = residual_scale(colours)[:, None] * (k @ terms.weights)
    features = np.column_stack([colours, np.ones(128), process])
    model = replace(plan, learned=None).rows(50, 51).data[0]
    expected = terms.model_weight * model + features @ terms.basis
    np.testing.assert_allclose(plan.rows(50, 51).data[0], expected.clip(0), atol=2e-5)


def test_suggestions_find_every_colour_and_shun_edges():
    colours = np.float32([[0.6, 0.1, 0.1], [0.1, 0.5, 0.1], [0.1, 0.1, 0.6], [0.6, 0.6, 0.1]])
    labels = np.repeat([0, 1, 0, 2, 0, 3], 10)
    photo = np.tile(colours[labels], (20, 1, 1))
    ranked = bandlift.rank_spots(photo, 4, size=5, camera=CAMERA)
    x = ranked.places[:, 0]
    assert sorted(labels[x]) == [0, 1, 2, 3]
    np.testing.assert_array_equal(labels[x - 2], labels[x + 2])
    assert np.all(ranked.gains > 0) and 0.2 < ranked.gains.sum() < 0.9
    removed = -np.diff((1 - np.append(0, ranked.gains).cumsum()) ** 2)
    assert np.all(np.diff(removed) < 0)  # the most useful first
    first = ranked.places[:3]
    spots = Spots(first, recover(photo, camera=CAMERA).data[first[:, 1], first[:, 0]], GRID)
    more = bandlift.rank_spots(photo, 1, camera=CAMERA, spots=spots)
    assert (labels[more.places[0, 0]], more.names) == (labels[x[3]], ("4",))
    with pytest.raises(InputError, match="room for only 1 spots"):
        bandlift.suggest_spots(PHOTO[:3, :3], 2, size=3)


def test_from_suggestions_by_way_of_instrument_files_to_a_batch(alone, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("photo.npy", PHOTO)
    curves = np.column_stack([GRID, CAMERA.matrix.T])
    np.savetxt("camera.csv", curves, delimiter=",", header="nm,R,G,B", comments="")
    camera = ("--camera", "camera.csv", "--illuminant", "E")
    run("suggest", "spots", "photo.npy", *camera, "-n", 8, "-o", "spots.csv", "-o", "spots.png")
    assert (tmp_path / "spots.png").stat().st_size > 10_000
    words = ("recover", "photo.npy", *camera, "--spots", "spots.csv", "-o")
    assert "places but no spectra" in run(*words, "cube.npz", status=2).stderr

    heading, *rows = csv.reader((tmp_path / "spots.csv").read_text().splitlines())
    for row in rows[:7]:
        row[-1] = f"spot {row[0]}.txt"
        table = np.column_stack([GRID, 100 * TRUTH[int(row[2]), int(row[1])]])
        np.savetxt(row[-1], table, header="nm\tReflectance (%)", delimiter="\t", comments="")
    (tmp_path / "spots.csv").write_text("\n".join(map(",".join, [heading, *rows])))
    said = run(*words, "cubes", "--format", "npz").stderr
    assert "names no file for 8" in said
    assert "Cross-validation on 7 spots" in said
    x, y = np.array([row[1:3] for row in rows[:7]], int).T
    direct = recovered(Spots(np.column_stack([x, y]), TRUTH[y, x], GRID))
    assert error(bandlift.read_cube("cubes/photo.npz"), direct.data) < 0.002
    assert error(direct, TRUTH) < error(alone, TRUTH)
    before = (tmp_path / "cubes/photo.npz").read_bytes()
    np.savetxt(rows[0][-1], np.loadtxt(rows[0][-1], skiprows=1) * (1, 0.98))
    run(*words, "cubes", "--format", "npz", "--overwrite")
    assert (tmp_path / "cubes/photo.npz").read_bytes() != before


def test_a_table_may_hold_the_spectra_as_a_spreadsheet_saves_them(tmp_path):
    lines = [
        ["Readings of the tiles"],
        ["Name", "X", "Y", "Size", *(f"{nm:.0f} nm" for nm in GRID), "Operator"],
    ]
    for name, (x, y), spectrum in zip("abcdefg", SPOTS.places, SPOTS.spectra, strict=True):
        lines.append([name, str(x), str(y), "1", *(f"{100 * v:.4f}" for v in spectrum), "me"])
    text = "\r\n".join(";".join(line).replace(".", ",") for line in lines)
    (tmp_path / "spots.csv").write_text(text, encoding="utf-8-sig")
    with pytest.warns(Caveat, match="not used: Operator"):
        cube = recovered(tmp_path / "spots.csv")
    np.testing.assert_allclose(cube.data, recovered().data, atol=1e-4)
