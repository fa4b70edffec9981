"""``pytest --jitter SEED`` moves scenes and photos by up to one part in a million.

Another CPU rounds differently, and this shows on any CPU which tests or results would then flip.
Made-up scenes are moved where the tests draw their random numbers. Photos, whether made by formula
or read from a file, are moved where a recovery or a calibration opens them.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bandlift.calibration._capture import Setup

TESTS = Path(__file__).parent
DRAWS = ("random", "uniform", "normal", "standard_normal", "lognormal", "exponential", "gamma")


def jittered(values, seed):
    """Equal values stay equal, so results still agree across strips. Whole numbers are exact."""
    exact = np.asarray(values)
    phases = exact.astype(np.float32).view(np.uint32) + float(seed)
    moved = (exact * (1 - 1e-6 * np.sin(phases) ** 2)).astype(exact.dtype)
    return np.where(exact == np.round(exact), exact, moved)[()]


class Jitter:
    """The plugin."""

    def __init__(self, seed):
        self.seed, self.moves_photos, self.patch = seed, True, pytest.MonkeyPatch()
        self._move_draws()
        self._move_photos()

    def _move_draws(self):
        def moved(draw):
            return lambda *given, **named: jittered(draw(*given, **named), self.seed)

        methods = {name: moved(getattr(np.random.Generator, name)) for name in DRAWS}
        generator, plain = type("Jittered", (np.random.Generator,), methods), np.random.default_rng

        def default_rng(seed=None):
            is_for_a_test = TESTS in Path(sys._getframe(1).f_code.co_filename).parents
            return generator(plain(seed).bit_generator) if is_for_a_test else plain(seed)

        self.patch.setattr(np.random, "default_rng", default_rng)

    def _move_photos(self):
        plain = Setup.open

        def open_photo(setup, source, **options):
            photo = plain(setup, source, **options)

            def read(rows):
                strip = photo.read(rows)
                return strip._replace(pixels=jittered(strip.pixels, self.seed))

            return replace(photo, read=read) if self.moves_photos else photo

        self.patch.setattr(Setup, "open", open_photo)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        # These compare with other processes bit for bit, and those open their photos unmoved.
        self.moves_photos = TESTS / "batch" not in item.path.parents

    def pytest_unconfigure(self):
        self.patch.undo()
