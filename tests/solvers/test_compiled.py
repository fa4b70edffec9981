import numba
import numpy as np
from numba.core import event

from bandlift._compiled import _CompilingNotice, ordered_kernel


@ordered_kernel
def copy_and_sum(source, target):
    total = 0.0
    for i in range(len(source)):
        target[i] = source[i]
        total += source[i]
    return total


def test_an_ordered_sum_does_not_depend_on_where_its_arrays_lie():
    for room in np.random.default_rng(0).random((50, 200)):
        totals = {copy_and_sum(room[:8], room[gap : gap + 8]) for gap in (8, 12, 24, 48, 150)}
        assert len(totals) == 1


def test_long_compiling_is_announced_once_and_only_for_our_kernels(capsys):
    def compile_as(module):
        def function(value):
            return value + 1

        function.__module__ = module
        numba.njit(function)(1)
        return capsys.readouterr().err

    with event.install_listener("numba:compile", _CompilingNotice(patience=1e-9)):
        assert compile_as("another") == ""
        assert compile_as("bandlift.cube").startswith("Compiling")
        assert compile_as("bandlift.cube") == ""
