import math

import numpy as np
import pytest

import bandlift
from bandlift import Cube, InputError
from bandlift._compiled import threads

GRID = np.arange(400.0, 701.0, 10.0)


def angles(estimate, truth):
    norms = np.linalg.norm(estimate, axis=-1) * np.linalg.norm(truth, axis=-1)
    return np.degrees(np.arccos((estimate * truth).sum(axis=-1) / norms))


PLAIN_NUMPY = {
    "rmse": lambda e, t: np.sqrt(np.mean((e - t) ** 2)),
    "relative_rmse": lambda e, t: np.sqrt(np.mean((e / t - 1) ** 2)),
    "mrae": lambda e, t: np.mean(np.abs(e / t - 1)),
    "psnr": lambda e, t: -10 * np.log10(np.mean((e - t) ** 2)),
    "sam": lambda e, t: angles(e, t).mean(),
    "coverage": lambda e, t: np.mean(np.abs(e - t) <= 1.645 * 0.05),
}
NAMES = [*PLAIN_NUMPY, "ciede2000"]


def measure(name, estimate, truth, **options):
    extra = {"coverage": [np.full(np.shape(truth), 0.05)], "ciede2000": [GRID]}.get(name, [])
    return getattr(bandlift, name)(estimate, truth, *extra, **options)


@pytest.fixture(scope="module")
def pair():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.1, 0.9, (90, 110, 31))
    estimate = truth + rng.normal(0, 0.05, truth.shape)
    truth.flags.writeable = estimate.flags.writeable = False
    return estimate, truth


@pytest.mark.parametrize("name", PLAIN_NUMPY)
def test_agrees_with_plain_numpy(name, pair):
    assert measure(name, *pair) == pytest.approx(PLAIN_NUMPY[name](*pair), rel=1e-10)


@pytest.mark.filterwarnings("ignore")
def test_ciede2000_agrees_with_colour_science(pair):
    with np.printoptions():
        colour = pytest.importorskip("colour")
    fine = np.arange(380.0, 781.0, 5.0)
    eye = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][fine]
    weights = eye * colour.SDS_ILLUMINANTS["A"][fine][:, None]
    weights /= weights[:, 1].sum()
    estimate, truth = (side[0] for side in pair)
    labs = [
        colour.XYZ_to_Lab(
            np.array([np.interp(fine, GRID, spectrum) for spectrum in side]) @ weights,
            colour.XYZ_to_xy(weights.sum(axis=0)),
        )
        for side in (estimate, truth)
    ]
    expected = colour.delta_E(*labs, method="CIE 2000").mean()
    ours = bandlift.ciede2000(estimate, truth, GRID, illuminant="A")
    assert ours == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("name", NAMES)
def test_memory_layout_and_threads_do_not_matter(name, pair):
    views = [np.asfortranarray(side)[::-1, ::2] for side in pair]
    with threads(1):
        expected = measure(name, *map(np.ascontiguousarray, views))
    with threads(3):
        assert measure(name, *views) == expected


@pytest.mark.parametrize("name", NAMES)
def test_a_mask_nan_and_a_masked_array_all_leave_pixels_out(name, pair):
    estimate, truth = pair
    keep = truth[..., 0] > 0.6
    expected = pytest.approx(measure(name, estimate[keep], truth[keep]))
    hidden = np.broadcast_to(~keep[..., None], truth.shape)
    assert measure(name, estimate, truth, mask=255 * keep) == expected
    assert measure(name, estimate, np.where(hidden, np.nan, truth)) == expected
    assert measure(name, np.where(hidden, np.inf, estimate), truth) == expected
    assert measure(name, estimate, np.ma.array(truth, mask=hidden)) == expected


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_mask_is_refused(name, pair):
    with pytest.raises(InputError, match="nothing to score"):
        measure(name, *pair, mask=np.zeros(pair[0].shape[:2], bool))


def test_a_dead_band_costs_only_that_band(pair):
    estimate, truth = pair
    dead = np.where(GRID == 400, np.nan, truth)
    assert bandlift.sam(estimate, dead) == pytest.approx(
        angles(estimate[..., 1:], truth[..., 1:]).mean()
    )


def test_zeros():
    truth, estimate = [[0, 0], [1, 0], [2, 0]], [[5, 5], [0, 0], [3, 3]]
    assert bandlift.sam(estimate, truth) == pytest.approx((90 + 45) / 2)
    assert bandlift.mrae(estimate, truth) == pytest.approx((1 + 0.5) / 2)
    assert bandlift.relative_rmse(estimate, truth) == pytest.approx(math.sqrt(1.25 / 2))
    assert bandlift.psnr(truth, truth) == math.inf
    assert bandlift.coverage(estimate, truth, np.zeros((3, 2))) == 1 / 6
    assert math.isnan(bandlift.sam([1, 1], [0, 0]))
    assert math.isnan(bandlift.mrae([1, 1], [0, 0]))


def test_scales_and_unsigned_counts():
    estimate, truth = np.uint8([[10, 10]]), np.uint8([[210, 210]])
    assert bandlift.rmse(estimate, truth) == 200
    assert bandlift.rmse(estimate / 255, truth / 255, scale=255) == pytest.approx(200)
    assert bandlift.psnr(estimate, truth, peak=2000) == pytest.approx(20)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_true_error_bars_cover_what_they_claim(level, pair):
    estimate = Cube(pair[0], GRID, std=np.full(pair[0].shape, 0.05))
    covered = bandlift.coverage(estimate, Cube(pair[1], GRID), level=level)
    assert covered == pytest.approx(level, abs=0.003)


ONES = np.ones((2, 2, 31))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bandlift.rmse(ONES, ONES[0]), "same shape"),
        (lambda: bandlift.rmse(Cube(ONES, GRID), Cube(ONES, GRID + 20)), "aligns them"),
        (lambda: bandlift.rmse("a.hdr", "b.hdr"), "For files"),
        (lambda: bandlift.sam(ONES, ONES, mask=[True]), "each pixel"),
        (lambda: bandlift.psnr(ONES, ONES, peak=0), "positive"),
        (lambda: bandlift.coverage(ONES, ONES), "error bars"),
        (lambda: bandlift.coverage(ONES, ONES, ONES, level=90), "between 0 and 1"),
        (lambda: bandlift.ciede2000(ONES, ONES), "wavelengths"),
        (lambda: bandlift.ciede2000(ONES, ONES, GRID + 200), "visible range"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
