"""Profiles from pairs, and known spectra that disagree with a photo's other references."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from known_scene import CAMERA, GRID, WIDE, binned, error, photo_of, scene, sensor, spots_in

import bandlift
from bandlift import Caveat, Cube, InputError, Spots, calibrate, load_profile, recover
from bandlift.calibration import _learning

TRUTH = scene(grid=WIDE)
PLOTS = [TRUTH[:48, :64], TRUTH[48:, :64], TRUTH[:48, 64:], TRUTH[48:, 64:]]
SIX = sensor(np.linspace(440, 650, 6))
SPECTRA = scene(2, tiles=(12, 1), materials=12)[8::16, 8]
SPECTRA = (np.random.default_rng(0).dirichlet(np.full(12, 0.3), 60) @ SPECTRA).astype(np.float32)
READINGS = 0.6 * photo_of(SPECTRA, SIX) + 0.01
ROWS = Cube(SPECTRA[:40, None], GRID)


def rms(values):
    return float(np.sqrt(np.mean(values**2)))


def least_squares_error():
    terms = np.column_stack([READINGS, np.ones(60)])
    return rms(terms[40:] @ np.linalg.lstsq(terms[:40], SPECTRA[:40])[0] - SPECTRA[40:])


def test_a_table_of_readings_beats_regression_and_its_profile_is_saved(tmp_path):
    profile = calibrate(pairs=[(READINGS[:40], ROWS)])
    record = profile.record()
    assert record["left_out"]["rmse"] == pytest.approx(record["regression"]["rmse"], rel=0.3)
    cube = recover(READINGS[40:, None], profile=profile, std=True)
    missed = cube.data[:, 0] - SPECTRA[40:]
    assert rms(missed) < least_squares_error()
    assert np.mean(np.abs(missed) < 1.645 * cube.std[:, 0]) > 0.8
    profile.save(tmp_path / "a.json")
    again = recover(READINGS[40:, None], profile=tmp_path / "a.json", std=True)
    np.testing.assert_array_equal(again.data, cube.data)


def test_an_infrared_camera_needs_no_model_and_keeps_the_spectras_scale():
    grid = GRID + 500
    profile = calibrate(pairs=[(READINGS[:40], Cube(4000 * SPECTRA[:40, None], grid))])
    photo = READINGS[40:, None].copy()
    photo[0] = np.nan
    cube = recover(photo, profile=profile, std=True)
    np.testing.assert_array_equal(cube.wavelengths, grid)
    assert rms(cube.data[1:, 0] / 4000 - SPECTRA[41:]) < least_squares_error()
    assert np.isnan(cube.data[0]).all() and cube.flags[0, 0] == bandlift.Flag.NO_DATA
    assert list(profile.mean_errors()) == ["sam", "rmse"]


def test_tables_are_matched_by_name_and_a_wrong_row_is_named(tmp_path, run):
    names, spectra = [f"s{n}" for n in range(40)], SPECTRA[:40].copy()
    spectra[7] = spectra[7, ::-1] / 3
    lines = ["Readings", "name;" + ";".join(f"band {n}" for n in range(6))]
    lines += [";".join([n, *map(str, row)]) for n, row in zip(names, READINGS, strict=False)]
    (tmp_path / "seen.csv").write_text("\n".join(lines).replace(".", ","))
    table = np.column_stack([GRID, spectra[::-1].T])
    heading = ",".join(["nm", *names[::-1]])
    np.savetxt(tmp_path / "measured.csv", table, delimiter=",", header=heading, comments="")
    done = run("calibrate", "--pair", tmp_path / "seen.csv", tmp_path / "measured.csv", "--json")
    report = json.loads(done.stdout)
    assert "do not fit their readings as the others' do: s7." in report["warnings"][0]
    assert report["rmse"] < 0.02 and len(report["patches"]) == 39


@pytest.mark.parametrize(
    "heading", ["", "450,490,530,570,610,650\n", "a,b,c,d,e,f\n", "a,b,c,d,e,f\nV,V,V,V,V,V\n"]
)
def test_a_bad_cell_costs_its_row_and_not_its_channel(tmp_path, heading):
    rows = [[str(value) for value in row] for row in READINGS[:12]]
    rows[3][0] = "n/a"
    (tmp_path / "a.csv").write_text(heading + "\n".join(map(",".join, rows)))
    with pytest.warns(Caveat, match="clipped or empty: row 4"):
        profile = calibrate(pairs=[(tmp_path / "a.csv", Cube(SPECTRA[:12, None], GRID))])
    assert profile.known.readings.shape == (11, 6)


def test_a_folder_of_photos_and_cubes_serves_new_photos_and_a_bad_pair_is_named(tmp_path, run):
    strange = scene(1, WIDE, tiles=(9, 12))[::3, ::3]
    for name, seen, measured in zip("abcd", PLOTS, [*PLOTS[:3], strange], strict=True):
        tifffile.imwrite(tmp_path / f"{name}.tif", 0.5 * photo_of(seen), photometric="rgb")
        bandlift.write_cube(binned(measured, 4, WIDE), tmp_path / f"{name}.hdr")
    done = run("calibrate", "--pair", tmp_path, tmp_path, "-o", tmp_path / "field.json")
    assert "d.tif is not used: No part of d.tif matches" in " ".join(done.stderr.split())
    assert "c.tif" in done.stdout and "by plain regression" in done.stdout
    cube = recover(0.5 * photo_of(PLOTS[3]), profile=tmp_path / "field.json")
    np.testing.assert_array_equal(cube.wavelengths, WIDE)
    assert error(cube, PLOTS[3]) < 0.02


def test_spots_of_several_photos_teach_what_they_teach_directly():
    truth = scene(materials=8)
    photo, spots = photo_of(truth), spots_in(truth, 8)
    profile = calibrate(pairs=[(photo, spots), (photo[:16], spots)], camera=CAMERA)
    assert [each.patch for each in profile.errors] == ["pair 1", "pair 2"]
    assert error(recover(photo, profile=profile), truth) < 0.3 * error(
        recover(photo, camera=CAMERA), truth
    )


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([(READINGS[:39], ROWS)], "39 readings and 40 spectra"),
        ([(READINGS[:40], ROWS), (READINGS[:40, :5], ROWS)], "with 5 channels, but others"),
        ([(READINGS[:5], Cube(SPECTRA[:5, None], GRID))], "needs 8 known spectra"),
        ([(READINGS[[0] * 40], Cube(SPECTRA[[0] * 40, None], GRID))], "all of one colour"),
        ([(READINGS[:40][::-1], ROWS)], "tell nothing of their spectra"),
        ([(READINGS[:40], SPECTRA[:40])], "no wavelengths"),
        ([(photo_of(TRUTH), binned(scene(1, tiles=(18, 24)), 24))], "No part of pair 1 matches"),
        ([READINGS], "Give pairs as a list"),
        ([], "no pair"),
    ],
)
def test_bad_pairs_are_refused(pairs, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(pairs=pairs)


def with_white_tile(truth):
    truth = truth.copy()
    truth[-16:, -16:] = 0.9
    return truth, {"camera": CAMERA, "white": (114, 82, 12, 12), "white_reflectance": 0.9}


@pytest.mark.parametrize("kind", ["spots", "coarse"])
def test_a_white_reference_sets_the_scale_and_the_run_says_so(kind):
    truth, options = with_white_tile(scene())
    evidence = spots_in(1.5 * truth) if kind == "spots" else binned(truth / 16, 8)
    with pytest.warns(Caveat, match="times as bright as the photo's white reference"):
        cube = recover(photo_of(truth), **options, **{kind: evidence})
    assert error(cube, truth) < 0.045 and cube.metadata["scale"] == "absolute"


@pytest.mark.parametrize("kind", ["spots", "coarse"])
def test_evidence_measured_once_does_not_erase_a_change_in_a_batch(kind, tmp_path):
    before, options = with_white_tile(scene())
    after = before.copy()
    after[:16, :16] *= np.interp(GRID, [400, 600], [0.8, 1]).astype(np.float32)
    for name, truth in (("before", before), ("after", after)):
        np.save(tmp_path / f"{name}.npy", photo_of(truth))
    options[kind] = spots_in(before) if kind == "spots" else binned(before, 8)
    bandlift.recover_files(tmp_path, tmp_path / "cubes", **options)
    old, new = (bandlift.read_cube(tmp_path / f"cubes/{name}.hdr") for name in ("before", "after"))
    change = new.band(460)[8, 8] / old.band(460)[8, 8]
    assert change == pytest.approx(after[8, 8, 6] / before[8, 8, 6], abs=0.03)


def test_spots_with_x_and_y_swapped_are_named_and_do_no_harm():
    truth = scene(tiles=(8, 8))
    spots, photo = spots_in(truth), photo_of(truth)
    with pytest.warns(Caveat, match="far better with x and y swapped"):
        cube = recover(
            photo, camera=CAMERA, spots=Spots(spots.places[:, ::-1], spots.spectra, GRID)
        )
    np.testing.assert_array_equal(cube.data, recover(photo, camera=CAMERA).data)


def test_a_black_among_spot_files_in_per_cent_stays_black(tmp_path):
    truth = scene()
    truth[:16, :16] = 0.008
    spots = spots_in(truth)
    for index, spectrum in enumerate(spots.spectra):
        np.savetxt(tmp_path / f"{index}.txt", np.column_stack([GRID, 100 * spectrum]))
    rows = [f"{x},{y},{index}.txt" for index, (x, y) in enumerate(spots.places)]
    (tmp_path / "spots.csv").write_text("\n".join(["x,y,file", *rows]))
    cube = recover(photo_of(truth), camera=CAMERA, spots=tmp_path / "spots.csv")
    assert len(cube.metadata["known_spectra"]["spots"]["used"]) == 7


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda cube: cube * (GRID / 700) ** 3, "white balance"), (np.sqrt, "gamma-encoded")],
)
def test_a_scan_that_is_not_reflectance_is_not_called_absolute(change, cause):
    truth = scene() ** 2
    with pytest.warns(Caveat, match=cause):
        cube = recover(photo_of(truth), camera=CAMERA, coarse=binned(change(truth), 8))
    assert cube.metadata["scale"] == "relative"


def test_a_photo_that_explains_nothing_leaves_the_enlarged_cube():
    truth, noise = scene(), np.random.default_rng(0).uniform(0.2, 0.8, (96, 128, 3))
    points = [(3.5, 3.5, 0, 0), (123.5, 91.5, 15, 11)]
    with pytest.warns(Caveat, match="little more than that cube enlarged"):
        cube = recover(noise, coarse=binned(truth, 8), coarse_points=points, std=True)
    assert error(binned(cube.data, 8), binned(truth, 8).data) < 0.02
    assert np.mean(np.abs(cube.data - truth) < 1.645 * cube.std) > 0.85


@pytest.mark.parametrize("name", ["chart", "spots", "coarse", "two_lamps"])
def test_a_profile_of_the_second_format_gives_nearly_what_it_gave(name, tmp_path):
    folder = Path(__file__).parents[1] / "photo/format_2"
    with np.load(folder / "profiles_gave.npz") as gave:
        photos, expected = list(gave[f"{name}_photos"]), gave[name]
    load_profile(folder / f"{name}.json").save(tmp_path / "again.json")
    for path in (folder / f"{name}.json", tmp_path / "again.json"):
        data = recover(photos, profile=path).data
        found = data if len(photos) == 1 else data[6::12, 6::12]
        # With over three channels, 0.2.0 added a quarter of a correction for the chart's paints.
        assert rms(found - expected) < (1e-5 if name in ("chart", "spots") else 0.02)


def test_a_profiles_correction_is_fitted_once_and_owes_nothing_to_other_photos(monkeypatch):
    profile, fits, learn = calibrate(pairs=[(READINGS[:40], ROWS)]), [], _learning.learn
    monkeypatch.setattr(_learning, "learn", lambda *given: fits.append(given) or learn(*given))
    first = recover(READINGS[40:50], profile=profile, noise=0.003).data
    second = recover(READINGS[45:], profile=profile, noise=0.003).data
    assert len(fits) == 1
    np.testing.assert_allclose(first[5:], second[:5], atol=1e-6)
