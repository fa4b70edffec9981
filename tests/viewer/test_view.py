"""Making a page: its size, its memory and its refusals."""

import json
import re
import tracemalloc
import webbrowser

import numpy as np
import pytest

import bandlift
from bandlift import Caveat, Cube, InputError, _strips
from bandlift._wavelengths import fill_gaps
from bandlift.reduction import Reduction
from bandlift.viewer import _page
from bandlift.viewer._maps import binned, error_map
from bandlift.viewer._page import build_page


def contents_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.html)[1])


def test_a_noisy_1800_by_1200_cube_keeps_900_by_600_spectra_in_25_megabytes(chart):
    rng = np.random.default_rng(0)
    data, std = (np.tile(values, (1, 30, 1)) for values in (chart.data, chart.std))
    data += 0.02 * rng.standard_normal(data.shape, np.float32)
    # Forty noisy rows, repeated: deflate's run lengths cannot see the repeats.
    data, std = (np.tile(values, (30, 1, 1)) for values in (data, std))
    page = build_page([Cube(data, chart.wavelengths, std)])
    assert len(page.html.encode()) < 25e6
    assert "900 x 600" in page.notes[0]


def test_more_megabytes_lift_the_binning(chart, monkeypatch):
    monkeypatch.setattr(_page, "QUICK_LIMITS", (600, 10**6))
    assert contents_of(build_page([chart]))["binning"] == 2
    assert contents_of(build_page([chart], megabytes=26))["binning"] == 1


@pytest.mark.parametrize("grid", [range(420, 701, 40), range(395, 690, 3)])
def test_the_error_map_agrees_with_score(chart, grid):
    values = np.random.default_rng(0).random((40, 60, len(grid)))
    other = Cube(values, grid, metadata={"bad_bands": [500]})
    for pair in [(chart, other), (other, chart)]:
        rmse = np.sqrt(np.mean(error_map(*pair) ** 2))
        assert rmse == pytest.approx(bandlift.score(*pair)["rmse"], rel=1e-5)


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_page_holds_only_what_it_shows(chart, is_ours):
    secrets = {key: f"secret {key}" for key in ("subject", "history", "time_unit", "map_info")}
    secrets |= {"time": 19700304, "storage": {"user": "secret"}}
    if not is_ours:  # Another program may use bandlift's words for anything.
        keys = "source camera method version quantity scale illuminant known_spectra reductions"
        secrets |= {key: f"secret {key}" for key in [*keys.split(), "matrix", "caveats"]}
    metadata = (chart.metadata if is_ours else {}) | secrets
    page = build_page([Cube(chart.data, chart.wavelengths, metadata=metadata)], suggested=[(1, 1)])
    assert "secret" not in page.html
    assert "19700304" not in page.html
    assert contents_of(page)["tracks"][0]["isEstimate"] == is_ours


def test_suggested_spots_count_the_pixels_of_a_cube_that_no_photo_made(chart):
    halved = Reduction(binning=2).apply(Cube(chart.data, chart.wavelengths))
    [track] = contents_of(build_page([halved], suggested=[(20, 10)]))["tracks"]
    assert list(track["spots"][0]["box"].values()) == [20, 10, 1, 1]


@pytest.mark.parametrize("crop", [None, (10, 4, 48, 32)])
@pytest.mark.parametrize(("photographed", "viewed"), [(1, 2), (2, 2), (2, 4)])
def test_suggested_spots_count_the_pixels_of_their_own_photo(
    chart, tmp_path, crop, photographed, viewed
):
    cubes = {1: Reduction(crop).apply(chart)}
    for side in (2, 4):
        cubes[side] = Reduction(binning=2).apply(cubes[side // 2])
    found = bandlift.rank_spots(bandlift.render(cubes[photographed]), 3)
    found.save(tmp_path / "next.csv")
    for given in (found, tmp_path / "next.csv"):
        [track] = contents_of(build_page([cubes[viewed]], suggested=given))["tracks"]
        places = [[spot["box"]["x"], spot["box"]["y"]] for spot in track["spots"]]
        assert places == (found.places * photographed // viewed).tolist()
        with pytest.raises(InputError, match=f"a photo of {cubes[photographed].shape[1]} x "):
            build_page([chart.window(slice(9))], suggested=given)


def test_a_table_of_suggestions_can_be_filled_in_with_spectra(chart, tmp_path):
    photo, path = bandlift.render(chart), tmp_path / "next.csv"
    found = bandlift.rank_spots(photo, 2)
    found.save(path)
    cells = [chart.wavelengths, *(chart.data[y, x] for x, y in found.places)]
    lines = zip(path.read_text().splitlines(), cells, strict=True)
    path.write_text("".join(f"{line},{','.join(map(str, more))}\n" for line, more in lines))
    cube = bandlift.recover(photo, spots=path)
    [track] = contents_of(build_page([cube], suggested=path))["tracks"]
    assert [spot["kind"] == "suggested" for spot in track["spots"]] == [False, False]


def test_spots_follow_a_crop_and_binning(chart, tmp_path):
    places = [(25, 15), (5, 5)]
    spots = bandlift.Spots(places, [chart.data[y, x] for x, y in places], chart.wavelengths, 3)
    cube = bandlift.recover(bandlift.render(chart), spots=spots)
    (tmp_path / "next.csv").write_text("name,x,y,size,gain,file\nnext,50,30,1,,\ndone,25,15,1,,\n")
    reduced = Reduction(binning=2).apply(Reduction(crop=(20, 10, 40, 30)).apply(cube))
    with pytest.warns(Caveat, match="lie outside Cube, so are not marked: 2"):
        [track] = contents_of(build_page([reduced], suggested=tmp_path / "next.csv"))["tracks"]
    boxes = {spot["name"]: list(spot["box"].values()) for spot in track["spots"]}
    assert boxes == {"1": [2, 2, 2, 2], "next": [15, 10, 1, 1]}
    with pytest.warns(Caveat, match="no record"):
        assert not contents_of(build_page([cube.window(slice(9, 40))]))["tracks"][0]["spots"]


def test_a_long_video_is_thinned_and_binned_to_fit():
    frame = Cube(np.random.default_rng(0).random((40, 40, 8)), np.arange(400, 701, 40))
    page = build_page([[frame] * 200], megabytes=0.6)
    assert len(page.html.encode()) <= 0.6e6
    assert contents_of(page)["frameNumbers"] == list(range(0, 200, 4))
    assert "Binned" in page.notes[0]
    assert "50 of 200 frames" in page.notes[1]


@pytest.mark.parametrize(("cycle", "count"), [(2, 120), (6, 170), (30, 600), (7, 100)])
def test_a_thinned_video_shows_every_band_as_measured(cycle, count):
    grid = 1000 + np.arange(cycle)
    records = ({"measured_wavelengths": [int(grid[n % cycle])]} for n in range(count))
    clip = [Cube(np.ones((1, 1, cycle)), grid, metadata=record) for record in records]
    contents = contents_of(build_page([clip]))
    assert {frame["measured"][0] for [frame] in contents["frames"]} == set(grid)
    assert 50 <= len(contents["frameNumbers"]) <= 60
    assert np.diff(contents["frameNumbers"]).min() > 0


def test_a_map_of_materials_that_does_not_belong_is_refused(chart, tmp_path):
    measured, places = Cube(chart.data, chart.wavelengths), {"a": (5, 5), "b": (15, 5)}
    found = bandlift.match(measured, places)
    found.save(tmp_path / "labels.tif")
    (tmp_path / "labels.legend.csv").unlink()
    for cube, matches, message in [
        (chart.window(slice(9)), found, "60 x 40 pixels"),
        ([chart] * 2, found, "one picture"),
        (chart, bandlift.match(measured, places, regions=places), "without regions"),
        (chart, tmp_path / "labels.tif", "Write all three"),
        (chart, tmp_path / "map.png", "Write all three"),
    ]:
        with pytest.raises(InputError, match=message):
            build_page([cube], matches=matches)


def test_a_file_is_never_held_whole(chart, tmp_path, monkeypatch):
    cube = Cube(np.tile(chart.data, (40, 4, 1)), chart.wavelengths)
    bandlift.write_cube(cube, tmp_path / "tall.hdr")
    build_page([chart])  # imports are not the cube's memory
    monkeypatch.setattr(_strips, "STRIP_VALUES", 2**16)
    tracemalloc.start()
    build_page([tmp_path / "tall.hdr"], megabytes=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < cube.data.nbytes / 2


def test_binning_averages_finite_values_and_keeps_the_edges():
    values = np.array([[1, 3, 5], [np.nan, np.inf, 7], [np.nan, np.nan, 9]])
    np.testing.assert_array_equal(binned(values, 2), [[2, 6], [np.nan, 9]])


def test_gaps_are_bridged_along_the_spectrum():
    spectra = np.array([[np.nan, 1, np.nan, np.nan, 4, np.nan], [np.nan] * 6], np.float32)
    np.testing.assert_allclose(fill_gaps(spectra), [[1, 1, 2, 3, 4, 4], [0] * 6])


def test_without_an_output_the_browser_opens(run, chart, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    bandlift.write_cube(chart, tmp_path / "chart.npz")
    result = run("view", tmp_path / "chart.npz")
    [page] = tmp_path.glob("*/view.html")
    assert opened == [page.as_uri()]
    assert "No browser could be started" in result.stderr


def test_a_page_replaces_nothing(run, chart, tmp_path):
    cube, page = tmp_path / "chart.npz", tmp_path / "page.html"
    bandlift.write_cube(chart, cube)
    page.write_text("mine")
    assert "--overwrite" in run("view", cube, "-o", page, status=2).stderr
    assert ".html" in run("view", cube, "-o", cube, "--overwrite", status=2).stderr
    assert page.read_text() == "mine"


def test_cubes_that_cannot_be_compared_are_refused(chart):
    for cubes, options, message in [
        ([chart], {"truth": chart.window(slice(9))}, "Truth is 60 x 9"),
        ([chart, Cube(chart.data, chart.wavelengths + 600)], {}, "No wavelengths are shared"),
        ([[chart] * 3], {"truth": [chart] * 2}, "3 frames"),
        ([[chart, chart.window(slice(9))]], {}, "Frame 1"),
        ([[chart] * 3], {"frames": slice(5, 9)}, "0 to 2"),
        ([chart], {"suggested": [1, 2, 3]}, "two numbers"),
        ([chart] * 7, {}, "folder"),
        ([chart.data], {}, "Wrap an array"),
        ([chart], {"megabytes": float("nan")}, "megabytes"),
    ]:
        with pytest.raises(InputError, match=message):
            build_page(cubes, **options)


@pytest.mark.parametrize(("rows", "words"), [(1, "1 channel "), (16, "16 channels")])
def test_the_caveat_counts_the_channels_only_if_it_knows_them(chart, rows, words):
    chart.metadata["matrix"] = [[0] * 31] * rows
    fewer = Reduction(bands=[450, 550]).apply(chart)
    known, unknown = contents_of(build_page([chart, fewer]))["tracks"]
    assert words in known["limitation"]
    assert "a few channels" in unknown["limitation"]
