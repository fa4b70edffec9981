"""What every photo method promises, and the small made-up scenes on which it is tested."""

from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from bandlift._aliases import Array, Bytes, Floats
from bandlift._compiled import threads
from bandlift.cube import Z_90, Cube, Flag
from bandlift.errors import InputError
from bandlift.models import _training
from bandlift.models._base import Conditions, Model, load_model
from bandlift.models._methods import find_method
from bandlift.sensors._sensor import NoiseLevels, Sensor

GRID = np.arange(400.0, 701.0, 20.0)
SMALL = {"atoms": 60, "clusters": 3, "pixel_fraction": 0.2, "iterations": 10, "sweeps": 10}
SMALL |= {"components": 12, "samples": 3000}
"""Settings that suit these small scenes, for the methods that have them."""


def bumps(count: int, width: float) -> Floats:
    """Return evenly spaced Gaussian curves, (count, bands)."""
    return np.asarray(np.exp(-(((GRID - np.linspace(440, 660, count)[:, None]) / width) ** 2)))


def camera(channels: int = 3) -> Floats:
    """Return the T of a camera whose channels share the range."""
    sensitivities = bumps(channels, 150 / channels)
    return np.asarray(sensitivities / sensitivities.sum(axis=1, keepdims=True))


def scene(seed: int, rows: int = 60, columns: int = 52) -> Floats:
    """Return tiles of smooth materials, shaded and a little noisy."""
    rng = np.random.default_rng(seed)
    tiles = 0.05 + 0.5 * rng.random((rows // 5 + 1, columns // 5 + 1, 5)) ** 2 @ bumps(5, 60)
    spectra = tiles.repeat(5, axis=0).repeat(5, axis=1)[:rows, :columns]
    shaded = spectra * np.linspace(0.2, 1, columns)[:, None]
    return np.asarray(shaded * rng.normal(1, 0.01, shaded.shape), np.float32)


def photo(spectra: Floats, matrix: Floats) -> Floats:
    """Return what a camera reads of some spectra, with no noise."""
    return (spectra @ matrix.T).astype(np.float32)


def train(method: str, *arrays: Array, **settings: Any) -> Model:
    """Fit a small model to arrays of spectra."""
    known = {item.name for item in fields(find_method(method).load("settings"))}
    small: dict[str, Any] = {name: value for name, value in SMALL.items() if name in known}
    return _training.train([Cube(array, GRID) for array in arrays], method, **small | settings)


@cache
def trained(method: str) -> Model:
    """Return a method's model of two scenes, which many tests share."""
    return train(method, scene(1), scene(2))


def estimate(
    model: Model, pixels: Array, matrix: Floats, noise: NoiseLevels = 0.0, top: int = 0, **more: Any
) -> tuple[Floats, Floats, Bytes]:
    """Return (data, std, flags) from the model's estimator. `more` goes to `Conditions`."""
    pixels = np.array(pixels, np.float32)
    pixels.flags.writeable = False
    data, std = np.full((2, *pixels.shape[:2], len(GRID)), -1, np.float32)
    flags = np.zeros(pixels.shape[:2], np.uint8)
    estimator = model.estimator(Conditions(Sensor(matrix, GRID, noise), **more))
    estimator.estimate(pixels, data, std, flags, top)
    return data, std, flags


TRUTH = scene(3)


def relative_error(data: Floats, truth: Floats = TRUTH) -> float:
    return float(np.linalg.norm(data - truth) / np.linalg.norm(truth))


class MethodContract:
    """Subclass this in a test module, with a pytest fixture `method` that gives a method's name."""

    @pytest.mark.parametrize("channels, noise, bar", [(1, 0, 0.7), (3, 0, 0.2), (8, 0.003, 0.1)])
    def test_recovers_new_spectra_with_honest_error_bars(
        self, method: str, channels: int, noise: float, bar: float
    ) -> None:
        matrix = camera(channels)
        pixels = np.random.default_rng(0).normal(photo(TRUTH, matrix), noise)
        data, std, _ = estimate(trained(method), pixels, matrix, noise)
        assert relative_error(data) < bar
        assert 0.7 < np.mean(np.abs(data - TRUTH) <= Z_90 * std) < 0.995

    def test_a_noisy_channel_does_not_spoil_the_others(self, method: str) -> None:
        matrix = camera(5)
        noise = [0.001, 0.001, 0.2, 0.001, 0.001]
        pixels = np.random.default_rng(0).normal(photo(TRUTH, matrix), noise)
        quiet = [0, 1, 3, 4]
        data, _, _ = estimate(trained(method), pixels, matrix, noise)
        without, _, _ = estimate(trained(method), pixels[..., quiet], matrix[quiet], 0.001)
        assert relative_error(data) < 1.25 * relative_error(without)

    def test_colours_are_reproduced_or_flagged(self, method: str) -> None:
        pixels = photo(TRUTH, camera())
        pixels[0, :3] = np.array([[0, 1, 0], [1, -0.5, 0], [-1, -1, -1]])
        data, _, flags = estimate(trained(method), pixels, camera())
        assert (flags[0, :3] & Flag.OUT_OF_GAMUT).all()
        assert np.mean(flags & Flag.OUT_OF_GAMUT == 0) > 0.95
        misses = np.abs(photo(data, camera()) - pixels).max(axis=2) / np.abs(pixels).max(axis=2)
        assert misses[flags & Flag.OUT_OF_GAMUT == 0].max() < 1e-3

    @pytest.mark.parametrize("channels", [1, 2, 3, 5, 20])
    def test_only_missing_pixels_are_not_finite(self, method: str, channels: int) -> None:
        pixels = np.random.default_rng(0).normal(0.2, 0.5, (12, 14, channels))
        pixels[0, :3] = np.array([0, 1e-30, 1e6])[:, None]
        pixels[5, 5, 0], pixels[6, 6, -1], pixels[8:, :9] = np.nan, np.inf, np.nan
        missing = ~np.isfinite(pixels).all(axis=2)
        data, std, flags = estimate(trained(method), pixels, camera(channels))
        np.testing.assert_array_equal(flags & Flag.NO_DATA > 0, missing)
        for layer in (data, std):
            assert np.isnan(layer[missing]).all()
            assert np.isfinite(layer[~missing]).all() and layer[~missing].min() >= 0
        assert data[0, 0].max() < 1e-3

    def test_a_camera_with_repeated_channels_works(self, method: str) -> None:
        matrix = camera()[[0, 1, 1]]
        data, _, _ = estimate(trained(method), photo(TRUTH, matrix), matrix)
        assert relative_error(data) < 0.7

    @pytest.mark.parametrize("shape", [(1, 1), (1, 30), (30, 1), (3, 9)])
    def test_a_photo_may_be_tiny(self, method: str, shape: tuple[int, int]) -> None:
        truth = TRUTH[: shape[0], -shape[1] :]
        data, _, _ = estimate(trained(method), photo(truth, camera()), camera())
        assert relative_error(data, truth) < 0.35

    @pytest.mark.parametrize("channels", [3, 4])
    def test_strips_and_threads_change_nothing(self, method: str, channels: int) -> None:
        model, matrix = trained(method), camera(channels)
        pixels = photo(scene(4, 45, 400), matrix)
        pixels[20, 7] = np.nan
        with threads(3):
            whole = estimate(model, pixels, matrix)
        halo = model.estimator(Conditions(Sensor(matrix, model.wavelengths))).halo
        for start, stop in [(0, 1), (1, 22), (22, 44), (44, 45)]:
            top = max(start - halo, 0)
            with threads(1):
                strip = estimate(model, pixels[top : stop + halo], matrix, top=top)
            for part, layer in zip(strip, whole, strict=True):
                np.testing.assert_array_equal(part[start - top : stop - top], layer[start:stop])

    def test_the_seed_alone_fixes_the_model(self, method: str) -> None:
        with threads(1):
            assert train(method, scene(1), scene(2)).checksum == trained(method).checksum
        assert train(method, scene(1), scene(2), seed=1).checksum != trained(method).checksum

    def test_a_saved_model_gives_the_same_result(self, method: str, tmp_path: Path) -> None:
        trained(method).save(tmp_path / "model.npz")
        loaded = load_model(tmp_path / "model.npz")
        assert (loaded.method, loaded.checksum) == (method, trained(method).checksum)
        pixels = photo(TRUTH, camera())
        first, second = (estimate(model, pixels, camera()) for model in (loaded, trained(method)))
        np.testing.assert_equal(first, second)

    def test_parameters_that_do_not_fit_together_are_refused(self, method: str) -> None:
        model = trained(method)
        model.validate()
        with pytest.raises(ValueError):
            replace(model, wavelengths=GRID[:-1]).validate()

    def test_masked_pixels_are_left_out(self, method: str) -> None:
        holed = scene(1, 90, 60)
        holed[np.random.default_rng(0).random(holed.shape[:2]) < 0.2] = np.nan
        holed[:20], holed[20:28] = np.nan, 0
        data, _, _ = estimate(train(method, holed), photo(TRUTH, camera()), camera())
        assert relative_error(data) < 0.2

    def test_a_table_of_spectra_is_enough(self, method: str) -> None:
        table = scene(1, 100, 100)[::5, ::5].reshape(-1, 1, len(GRID))
        data, _, _ = estimate(train(method, table), photo(TRUTH, camera()), camera())
        assert relative_error(data) < 0.2

    @pytest.mark.parametrize("value", [0, np.nan])
    def test_a_blank_cube_is_refused(self, method: str, value: float) -> None:
        with pytest.raises(InputError):
            train(method, np.full((40, 40, len(GRID)), value))

    def test_every_setting_is_a_checked_scalar(self, method: str) -> None:
        settings = find_method(method).load("settings")
        for item in fields(settings):
            assert isinstance(item.default, int | float | str | None)
            if item.metadata:
                with pytest.raises(InputError, match=item.name):
                    settings(**{item.name: -1})
