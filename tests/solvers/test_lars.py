import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, nnls
from sklearn.linear_model import LassoLars

from bandlift._compiled import threads
from bandlift.sparse._coding import largest, prepare, product
from bandlift.sparse.lars import lasso


def problem(seed=0, count=40, dimensions=12, size=30):
    rng = np.random.default_rng(seed)
    atoms = rng.normal(size=(size, dimensions)) + 0.5
    atoms *= rng.uniform(0.5, 1, (size, 1)) / np.linalg.norm(atoms, axis=1, keepdims=True)
    return rng.normal(size=(count, dimensions)) + 0.5, atoms


def test_gram_matrix_and_search_match_numpy():
    for dimensions in range(1, 10):
        _, atoms = problem(dimensions=dimensions, size=300)
        np.testing.assert_allclose(prepare(atoms).gram, atoms @ atoms.T, atol=1e-14)
        scores = np.abs(atoms[:, 0])
        assert largest(scores.view(np.int64)) == scores.argmax()


@given(
    seed=st.integers(0, 999),
    dimensions=st.integers(1, 15),
    size=st.integers(1, 40),
    penalty=st.sampled_from([1e-4, 0.05, 0.7]),
    positive=st.booleans(),
    degenerate=st.booleans(),
)
def test_codes_are_optimal(seed, dimensions, size, penalty, positive, degenerate):
    signals, atoms = problem(seed, 10, dimensions, size)
    if degenerate:
        atoms = np.vstack([0 * atoms[:1], atoms, atoms[:3], -atoms[:2], atoms[:2].mean(axis=0)])
        signals[0] = 0
    codes = lasso(signals, atoms, penalty=penalty, positive=positive).toarray()
    correlation = (signals - codes @ atoms) @ atoms.T
    assert (correlation if positive else np.abs(correlation)).max() <= penalty + 1e-8
    used = codes != 0
    np.testing.assert_allclose(correlation[used], penalty * np.sign(codes[used]), atol=1e-8)
    assert not positive or codes.min() >= 0


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize(
    "name, mode, value", [("radius", 0, 2), ("tolerance", 1, 7), ("penalty", 2, 0.1)]
)
def test_agrees_with_spams(name, mode, value, positive):
    spams = pytest.importorskip("spams")
    signals, atoms = problem()
    peer = spams.lasso(signals.T, D=atoms.T, lambda1=value, mode=mode, pos=positive, numThreads=1)
    ours = lasso(signals, atoms, positive=positive, **{name: value})
    np.testing.assert_allclose(ours.toarray(), peer.T.toarray(), atol=1e-6)


def test_agrees_with_scikit_learn():
    signals, atoms = problem()
    peer = LassoLars(alpha=0.1 / atoms.shape[1], fit_intercept=False).fit(atoms.T, signals.T)
    np.testing.assert_allclose(lasso(signals, atoms, penalty=0.1).toarray(), peer.coef_, atol=1e-8)


def test_each_signal_meets_its_own_tolerance():
    signals, atoms = problem(count=2100)
    bounds = np.linspace(0.01, 0.5, len(signals))
    residuals = signals - lasso(signals, atoms, tolerance=bounds) @ atoms
    np.testing.assert_allclose((residuals**2).sum(axis=1), bounds, rtol=1e-8)


def test_zero_tolerance_is_a_linear_programme():
    _, atoms = problem()
    signals = np.random.default_rng(1).random((10, len(atoms))) @ atoms
    codes = lasso(signals, atoms, tolerance=0, positive=True).toarray()
    for signal, code in zip(signals, codes, strict=True):
        expected = linprog(np.ones(len(atoms)), A_eq=atoms.T, b_eq=signal).x
        np.testing.assert_allclose(code, expected, atol=1e-7)


def test_an_unreachable_tolerance_gives_least_squares():
    signals, atoms = problem(size=8)
    codes = lasso(signals, atoms, tolerance=1e-9, positive=True).toarray()
    np.testing.assert_allclose(codes, [nnls(atoms.T, x)[0] for x in signals], atol=1e-9)


def test_max_atoms_stops_the_path():
    signals, atoms = problem()
    assert set(np.diff(lasso(signals, atoms, penalty=0, max_atoms=3).indptr)) == {3}


def test_codes_do_not_depend_on_batch_threads_or_layout():
    signals, atoms = problem(count=5000)
    signals = signals.astype(np.float32)
    signals.flags.writeable = False
    with threads(3):
        whole = lasso(signals, atoms, penalty=0.5).toarray()
    with threads(1):
        part = lasso(np.asfortranarray(signals[1001:4000]), atoms, penalty=0.5).toarray()
    np.testing.assert_array_equal(whole[1001:4000], part)
    assert lasso(signals[:0], atoms, penalty=0.5).shape == (0, len(atoms))


@pytest.mark.parametrize(
    "signals, options, message",
    [
        (np.ones((2, 12)), {}, "exactly one"),
        (np.ones((2, 12)), {"penalty": 1, "radius": 1}, "exactly one"),
        (np.ones((2, 12)), {"penalty": np.nan}, "positive"),
        (np.ones((2, 11)), {"penalty": 1}, r"\(count, 12\)"),
        (np.full((2, 12), np.nan), {"penalty": 1}, "finite"),
    ],
)
def test_bad_arguments_are_refused(signals, options, message):
    with pytest.raises(ValueError, match=message):
        lasso(signals, problem()[1], **options)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (8, 64), (31, 101)])
def test_a_product_rounds_a_row_the_same_alone_as_in_a_batch(shape):
    rng = np.random.default_rng(0)
    rows, matrix = rng.normal(size=(7, shape[0])), rng.normal(size=shape)
    whole = product(rows, matrix)
    np.testing.assert_allclose(whole, rows @ matrix, atol=1e-12)
    np.testing.assert_array_equal(product(rows[1:], matrix), whole[1:])
    np.testing.assert_array_equal([product(row[None], matrix)[0] for row in rows], whole)
