"""What every photo method promises."""

from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from bandlift._aliases import Floats
from bandlift._compiled import threads
from bandlift.cube import Z_90, Flag
from bandlift.errors import InputError
from bandlift.models._base import Conditions
from bandlift.models._methods import find_method
from bandlift.models._storage import load_model
from bandlift.models.testing._scenery import GRID, camera, estimate, photo, scene, train, trained
from bandlift.sensors._sensor import Sensor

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
