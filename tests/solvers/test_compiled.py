import numpy as np

from bandlift._compiled import ordered_kernel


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
