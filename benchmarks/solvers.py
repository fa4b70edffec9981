"""The sparse solvers beside SPAMS, on the same problems with the same number of threads.

    BANDLIFT_DATA=data python benchmarks/solvers.py

Needs spams-bin. An objective ratio below 1 means that bandlift's is the lower. With
NUMBA_NUM_THREADS=1 both use one thread, and the times are CPU time.
"""

from functools import partial

import numpy as np
import spams
from _measure import cave_scene, timed
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from bandlift._compiled import thread_count
from bandlift.sparse.lars import lasso
from bandlift.sparse.omp import omp
from bandlift.sparse.online import learn_dictionary

COUNT = 10_000
BATCHES = 50


def problems():
    """Yield a name, signals of unit length, a dictionary size and a penalty."""
    cube = cave_scene("pompoms").data
    rows, columns = np.random.default_rng(0).integers(8, 500, (2, COUNT))
    patches = sliding_window_view(cube[..., ::6], (3, 3), (0, 1))[rows, columns].reshape(COUNT, -1)
    for name, signals, size, penalty in (
        ("spectra", cube[rows, columns], 100, 0.15),
        ("patches", patches - patches.mean(axis=1, keepdims=True), 256, 0.05),
    ):
        signals = signals.astype(np.float64)
        yield name, signals / np.linalg.norm(signals, axis=1, keepdims=True), size, penalty


def compare(label, ours, peer, objective):
    mine, theirs = timed(ours, 3), timed(peer, 3)
    my_time, their_time = (t.cpu if thread_count() == 1 else t.wall for t in (mine, theirs))
    ratio = objective(mine.result) / objective(theirs.result.T)
    print(
        f"| {label} | {my_time:.3f} | {their_time:.3f} | {their_time / my_time:.1f} | {ratio:.4f} |"
    )


def run(name, signals, size, penalty):
    def error(codes, atoms):
        return ((signals - codes @ atoms) ** 2).sum() / 2

    def cost(codes, atoms):
        return error(codes, atoms) + penalty * abs(codes).sum()

    learn = partial(learn_dictionary, signals, size, penalty=penalty, iterations=BATCHES)
    atoms, peer = learn(), {"X": signals.T, "numThreads": thread_count()}
    bounds = (
        ("penalty", penalty, 2, partial(cost, atoms=atoms)),
        ("tolerance", 0.01, 1, lambda codes: abs(codes).sum()),
        ("radius", 1.0, 0, partial(error, atoms=atoms)),
    )
    for bound, value, mode, objective in bounds:
        for positive in (False, True):
            compare(
                f"{name}: LARS, {bound}{', positive' * positive}",
                partial(lasso, signals, atoms, positive=positive, **{bound: value}),
                partial(spams.lasso, D=atoms.T, lambda1=value, mode=mode, pos=positive, **peer),
                objective,
            )
    compare(
        f"{name}: OMP, 6 atoms",
        partial(omp, signals, atoms, max_atoms=6, order_recursive=True),
        partial(spams.omp, D=atoms.T, L=6, **peer),
        partial(error, atoms=atoms),
    )
    options = {"K": size, "lambda1": penalty, "iter": BATCHES, "batchsize": 512, "verbose": False}
    compare(
        f"{name}: dictionary learning",
        learn,
        partial(spams.trainDL, **options, **peer),
        lambda learned: cost(lasso(signals, learned, penalty=penalty), learned),
    )


if __name__ == "__main__":
    print(f"{COUNT:,} signals, {thread_count()} threads")
    print("| Problem | bandlift, s | SPAMS, s | Times faster | Objective ratio |")
    print("|---|---|---|---|---|")
    with threadpool_limits(1, "blas"):  # idle BLAS threads spin, and slow whichever runs next
        for problem in problems():
            run(*problem)
