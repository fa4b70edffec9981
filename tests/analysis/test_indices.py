"""Expressions on bands, and the intervals of indices."""

from dataclasses import replace

import numpy as np
import pytest

import bandlift
from bandlift import Caveat, Cube, InputError, Reduction, index_map, recover, region_index
from bandlift.calibration._charts import chart_spectra
from bandlift.cube import Z_90

GRID = np.arange(400, 701, 10.0)
RAMP = Cube((GRID / 1000)[None, None], GRID)
ORANGE = (0, 1)


@pytest.fixture(scope="module")
def photo():
    return bandlift.simulate(Cube(chart_spectra(GRID).reshape(4, 6, -1), GRID))


@pytest.fixture(scope="module")
def cube(photo):
    return recover(photo, std=True)


def changed(cube, std=None, **metadata):
    std = cube.std if std is None else std
    return Cube(cube.data, cube.wavelengths, std, cube.flags, cube.metadata | metadata)


def width(cube, expression, region=ORANGE, **options):
    found = region_index(cube, expression, region, **options)
    return found.high - found.low


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("(R680-R500)/(R680+R500)", 180 / 1180),
        (" r531.5 ", 0.5315),
        ("R[600:700] \N{MINUS SIGN} 2*R400^2", 0.65 - 0.32),
        ("-R500**2", -0.25),
        ("max(R400, sqrt(R640)) + ln(exp(1)) + log10(abs(-100))", 3.8),
        ("R702", 0.7),
        ("R500 * 9^9^9", np.inf),
    ],
)
def test_an_expression_is_arithmetic(expression, value):
    assert region_index(RAMP, expression, (0, 0)).value == pytest.approx(value)


@pytest.mark.parametrize(
    "expression",
    [
        *("", "2+2", "R650/", "(R650", "650/R", "R650 R550", "R650 % 2", "R650 > R550"),
        *("R650 # /R550", "R650.real", "print(R650)", "min(R650)", "R[600:700:10]", "R650 + 'a'"),
        *("R650\0", "(" * 300, "R650*1" + "0" * 350),
    ],
)
def test_anything_else_is_refused(expression):
    with pytest.raises(InputError, match="Cannot read the index"):
        region_index(RAMP, expression, (0, 0))


def test_a_band_that_the_cube_lacks_is_refused():
    drone = Cube([[[0.1, 0.2, 0.8]]], [560, 668, 842])
    assert region_index(drone, "R840/R670", (0, 0)).value == pytest.approx(4)
    for expression, message in [
        ("R800/R668", "Use R668 or R842"),
        ("R900", "R900 is outside the cube, which covers 560-842 nm"),
        ("R[700:800]", "no band within"),
    ]:
        with pytest.raises(InputError, match=message):
            region_index(drone, expression, (0, 0))


def test_what_the_photo_measured_has_no_interval_to_speak_of(cube):
    green = "+".join(
        f"{w:.3f}*R{nm:g}" for w, nm in zip(cube.metadata["matrix"][1], GRID, strict=True)
    )
    independent = changed(cube, model_checksum=None)
    assert width(cube, green) < width(independent, green) / 2


@pytest.mark.parametrize("factor", [0.2, 1, 2])
def test_one_band_has_the_interval_of_its_std(cube, factor):
    wanted = 2 * Z_90 * factor * cube.std[1, 0, 22]
    assert width(changed(cube, factor * cube.std), "R620") == pytest.approx(wanted, rel=0.15)


def test_a_guessed_white_tilts_a_ratio_and_a_tone_curve_moves_it_less(cube):
    grey, std = (2, 3), np.hypot(cube.std, 0.08 * cube.data)
    plain, tone, white = (
        width(one, "R620/R545", grey)
        for one in (
            cube,
            *(changed(cube, std, std_allows_for=[g]) for g in ("tone curve", "white")),
        )
    )
    assert plain * 0.9 < tone < white * 0.95


def test_radiance_has_the_interval_of_its_reflectance(photo):
    reflectance, radiance = (
        recover(photo, illuminant="A", quantity=quantity, std=True)
        for quantity in (None, "radiance")
    )
    a, b = (region_index(one, "R650/R450", ORANGE) for one in (reflectance, radiance))
    assert b.value > 3 * a.value
    assert (b.low / b.value, b.high / b.value) == pytest.approx(
        (a.low / a.value, a.high / a.value), 0.02
    )


def test_it_says_when_the_photo_tells_little(cube):
    assert region_index(cube, "R600/R480", ORANGE).caveats == ()
    with pytest.warns(Caveat, match="tells little more about R700/R690"):
        region_index(cube, "R700/R690", (3, 3))


def test_it_says_what_the_interval_lacks(cube, photo):
    clipped = Cube(cube.data, GRID, cube.std, np.ones((4, 6)), cube.metadata)
    for doubted, expression, words in [
        (changed(cube, model_checksum="0123"), "R600/R480", "not at hand"),
        (changed(cube, frame=3), "R600/R480", "does not say how"),
        (Reduction(bands=[480, 600]).apply(cube), "R600/R480", "lacks some"),
        (cube, "R600-R480", "depends on the exposure"),
        (clipped, "R600/R480", "clipped"),
    ]:
        with pytest.warns(Caveat, match=words):
            found = region_index(doubted, expression, ORANGE)
        assert found.low < found.value < found.high
    for bare in (RAMP, recover((255 * photo.clip(0, 1)).astype(np.uint8))):
        with pytest.warns(Caveat, match="no error bars"):
            assert np.isnan(width(bare, "R600/R480", (0, 0)))
    assert width(recover(photo), "R600/R480") == pytest.approx(width(cube, "R600/R480"), rel=0.2)


def test_a_cube_of_another_model_is_served_by_that_model(photo):
    model = replace(bandlift.load_model(), error_scale=0.5)
    found = region_index(recover(photo, model=model), "R600/R480", ORANGE, model=model)
    assert found.low < found.value < found.high


def test_only_missing_data_in_its_own_bands_spoils_an_index(cube):
    gappy = Cube(cube.data.copy(), GRID, cube.std, None, cube.metadata)
    gappy.data[1, 0, 3], gappy.data[0, 0] = np.nan, np.nan
    assert width(gappy, "R600/R480") == pytest.approx(width(cube, "R600/R480"), rel=0.05)
    assert np.isnan([width(gappy, "R430/R480"), width(gappy, "R600/R480", (0, 0))]).all()
    assert np.isnan(index_map(gappy, "R600/R480")).any(axis=2).sum() == 1


def test_a_map_agrees_with_its_pixels(cube):
    maps = index_map(cube, "(R680-R500)/(R680+R500)")
    for x, y in np.ndindex(6, 2):
        found = region_index(cube, "(R680-R500)/(R680+R500)", (x, y))
        slack = 0.08 * (found.high - found.low)
        assert maps[y, x] == pytest.approx([found.value, found.low, found.high], abs=slack)


def test_render_draws_a_map_or_saves_its_numbers(run, cube, tmp_path):
    bandlift.write_cube(cube, tmp_path / "a.npz")
    words = ["render", tmp_path / "a.npz", "--index", "$red$=R650/R550", "-o"]
    run(*words, tmp_path / "a.svg")
    run(*words, tmp_path / "a.npy", "--values")
    assert "$red$" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), index_map(cube, "R650/R550"), 1e-4)


def test_intervals_cover_chips_that_the_model_never_saw(data):
    chips = np.loadtxt(data / "spectra" / "test-only" / "munsell.reflect").reshape(-1, 1, 101)[::20]
    chips = Cube(chips, np.arange(380, 781, 4)).resampled(GRID)
    cube = recover(bandlift.simulate(chips), std=True)
    true = chips.band(580) / chips.band(560)
    value, low, high = np.moveaxis(index_map(cube, "R580/R560"), 2, 0)
    assert np.mean((low <= true) & (true <= high)) > 0.8
    assert np.median(high - low) < 20 * np.median(np.abs(value - true))
