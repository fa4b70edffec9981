from functools import partial

import numpy as np
import pytest
from sklearn.decomposition import MiniBatchDictionaryLearning

from bandlift._compiled import threads
from bandlift.sparse.ksvd import ksvd
from bandlift.sparse.lars import lasso
from bandlift.sparse.omp import omp
from bandlift.sparse.online import learn_dictionary

LEARNERS = [
    partial(learn_dictionary, penalty=0.15, iterations=150),
    partial(ksvd, max_atoms=3, iterations=40),
]


def planted(count=2500, size=30, dimensions=20):
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(size, dimensions))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    picks = rng.random((count, size)).argsort(axis=1)[:, :3]
    signals = np.einsum("ik,ikd->id", rng.normal(size=picks.shape), atoms[picks])
    return signals + 0.01 * rng.normal(size=signals.shape), atoms


def objective(signals, atoms):
    codes = lasso(signals, atoms, penalty=0.15)
    return ((signals - codes @ atoms) ** 2).sum() / 2 + 0.15 * abs(codes).sum()


@pytest.mark.parametrize("learn", LEARNERS)
def test_a_planted_dictionary_is_recovered(learn):
    signals, truth = planted()
    cosines = np.abs(truth @ learn(signals, len(truth)).T).max(axis=1)
    assert (cosines > 0.99).mean() >= 0.9


@pytest.mark.parametrize("learn", LEARNERS)
def test_the_seed_alone_fixes_the_result(learn):
    signals, _ = planted()
    signals.flags.writeable = False
    with threads(1):
        first = learn(signals, 30, iterations=3)
    with threads(3):
        np.testing.assert_array_equal(learn(signals, 30, iterations=3), first)
    assert not np.allclose(learn(signals, 30, iterations=3, seed=1), first)


@pytest.mark.parametrize("learn", LEARNERS)
@pytest.mark.parametrize("signals", [np.zeros((5, 4)), np.ones((2, 4))])
def test_too_few_signals_still_give_usable_atoms(learn, signals):
    lengths = np.linalg.norm(learn(signals, 8), axis=1)
    assert (lengths > 0).all() and (lengths < 1 + 1e-12).all()


def test_the_objective_is_as_low_as_that_of_spams():
    spams = pytest.importorskip("spams")
    signals, _ = planted()
    peer = spams.trainDL(
        signals.T, K=40, lambda1=0.15, iter=100, batchsize=512, numThreads=1, verbose=False
    )
    ours = learn_dictionary(signals, 40, penalty=0.15, iterations=100)
    assert objective(signals, ours) < 1.005 * objective(signals, peer.T)


def test_the_objective_is_as_low_as_that_of_scikit_learn():
    signals, _ = planted(count=300)
    peer = MiniBatchDictionaryLearning(30, alpha=0.15, batch_size=50, max_iter=3, random_state=0)
    ours = learn_dictionary(signals, 30, penalty=0.15, batch_size=50, iterations=18)
    assert objective(signals, ours) < 1.02 * objective(signals, peer.fit(signals).components_)


@pytest.mark.parametrize("positive", [False, True])
def test_one_online_step_matches_numpy(positive):
    signals, _ = planted(count=200)
    start = np.abs(signals[:10]) / np.linalg.norm(signals[:10], axis=1, keepdims=True)
    codes = lasso(signals, start, radius=0.8, positive=positive).toarray()
    atoms = start.copy()
    for k, weights in enumerate(codes.T):
        moved = atoms[k] + weights @ (signals - codes @ atoms) / (weights @ weights)
        moved = np.maximum(moved, 0) if positive else moved
        atoms[k] = moved / max(np.linalg.norm(moved), 1)
    options = {"positive": positive, "positive_atoms": positive, "initial": start}
    ours = learn_dictionary(signals, 10, radius=0.8, iterations=1, **options)
    np.testing.assert_allclose(ours, atoms, atol=1e-10)


def test_one_ksvd_step_matches_numpy():
    signals, _ = planted(count=200)
    start = signals[:10] / np.linalg.norm(signals[:10], axis=1, keepdims=True)
    codes, atoms = omp(signals, start, max_atoms=2).toarray(), start.copy()
    for k in range(10):
        users = codes[:, k] != 0
        error = (signals - codes @ atoms + np.outer(codes[:, k], atoms[k]))[users]
        atoms[k] = codes[users, k] @ error / np.linalg.norm(codes[users, k] @ error)
        codes[users, k] = error @ atoms[k]
    ours = ksvd(signals, 10, max_atoms=2, iterations=1, initial=start)
    np.testing.assert_allclose(ours, atoms, atol=1e-10)
