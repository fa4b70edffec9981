"""The paper's stages in order, as the method ``sparse``, and an error bar, which it lacks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bandlift._aliases import Floats
from bandlift._settings import CheckedSettings, one_of, within
from bandlift.cube import Cube, Flag
from bandlift.video._clip import UNKNOWN, Frame, Layout, measure_noise
from bandlift.video.sparse.masks import training_pixels
from bandlift.video.sparse.registration import Links, Registration, box_mean, register
from bandlift.video.sparse.spatial import ATOMS, learn_patches, restore_bands
from bandlift.video.sparse.spectral import band_weights, learn_spectra, restore_spectra

# Shares, set by hand so that 90% intervals hold on three clips composed from CAVE scenes.
_OWN_CHANGE = 0.3
_SHARED_CHANGE = 0.1
_TEXTURE = 0.3
_BRIGHTNESS = 0.01


@dataclass(frozen=True, kw_only=True)
class SparseSettings(CheckedSettings):
    """The settings of ``method="sparse"``, with the paper's symbols and values.

    Attributes:
        patch_size: p of the spatial stage, 3 or 5.
        iterations: How many times to run the two stages. At 0 the frame is only registered.
        spatial: Whether the spatial stage follows the spectral one.
        atoms: M_lambda, the size of the spectral dictionary.
        spectral_penalty: gamma_1.
        median_mix: gamma_2.
        spatial_penalty: gamma_3.
        learn_from: ``"static"`` pixels as in the paper, or ``"tracked"``, which adds moving pixels
            whose flow is consistent, so that the moving objects' own materials are learnt.
        seed: Fixes the training samples.
    """

    patch_size: int = one_of(*ATOMS)
    iterations: int = within(1, 0, 100)
    spatial: bool = True
    atoms: int = within(100, 1, 4096)
    spectral_penalty: float = within(0.15, 0.001, 0.9)
    median_mix: float = within(0.3, 0, 1)
    spatial_penalty: float = within(0.15, 0.001, 0.9)
    learn_from: str = one_of("tracked", "static")
    seed: int = within(0, 0)


class SparseRestorer:
    """Registers a frame, then restores its moving pixels with dictionaries learnt from it alone."""

    def __init__(self, layout: Layout, settings: SparseSettings) -> None:
        self.layout, self.settings = layout, settings
        self._links = Links()

    def needs(self, index: int) -> range:
        """Return two cycles either side: the frames that lend their bands, and their repeats."""
        reach = 2 * self.layout.cycle - 1
        return range(index - reach, index + reach + 1)

    def restore(self, index: int, window: Mapping[int, Frame], *, std: bool) -> Cube:
        """Return every band of a frame."""
        grid = self.layout.wavelengths
        frames = {number: Cube(frame.data, grid[frame.bands]) for number, frame in window.items()}
        self._links.keep(frames)
        registration = register(frames, index, grid, self._links)
        data = next(islice(self.iterate(registration), self.settings.iterations, None))
        spread = estimate_std(registration, data, frames.values()) if std else None
        return Cube(data, grid, spread, registration.unseen * np.uint8(Flag.UNSEEN))

    def iterate(self, registration: Registration) -> Iterator[Floats]:
        """Yield the registered frame, then without end the result of one more iteration."""
        data, moving, measured = registration.data, registration.moving, registration.measured
        yield data
        while not moving.any():
            yield data
        settings = self.settings
        tracked = settings.learn_from == "tracked"
        training = training_pixels(moving, registration.drift, tracked=tracked)
        weights = band_weights(registration.steps)
        spectra = learn_spectra(
            data,
            training,
            size=settings.atoms,
            penalty=settings.spectral_penalty,
            seed=settings.seed,
        )
        patches = None
        if settings.spatial:
            patches = learn_patches(
                data,
                measured,
                training,
                patch_size=settings.patch_size,
                penalty=settings.spatial_penalty,
                seed=settings.seed,
            )
        while True:
            data = restore_spectra(
                data,
                spectra,
                weights,
                moving,
                keep=measured,
                penalty=settings.spectral_penalty,
                median_mix=settings.median_mix,
            )
            if patches:
                data = restore_bands(data, patches, moving, penalty=settings.spatial_penalty)
            yield data


def estimate_std(registration: Registration, restored: Floats, clip: Iterable[Cube]) -> Floats:
    """Return the standard deviation of each restored value's error.

    Every value has its band's noise. A moving pixel adds a share of how far restoration had to
    move it, as a pixel whose flow was wrong rests on the dictionary alone, and a share of its
    texture and brightness. A band that came over an unreliable link, or from no frame at all,
    is little better than a guess.
    """
    change = box_mean(np.square(restored - registration.data), 3)
    measured = restored[..., registration.measured]
    texture = np.mean(np.square(measured - box_mean(measured, 3)), axis=2, keepdims=True)
    brightness = np.mean(np.square(restored), axis=2, keepdims=True)
    excess = (
        _OWN_CHANGE**2 * change
        + _SHARED_CHANGE**2 * change.mean(axis=2, keepdims=True)
        + _TEXTURE**2 * box_mean(texture, 3)
        + _BRIGHTNESS**2 * brightness
    )
    variance = excess * (registration.moving[..., None] & (registration.steps > 0))
    variance += _noise(registration)
    if not registration.reliable.all():
        # The clip's level, as a black frame has none of its own.
        level = max(float(np.mean(np.square(frame.data))) for frame in clip) or 1.0
        variance[..., ~registration.reliable] += UNKNOWN**2 * np.maximum(brightness, level)
    return np.asarray(np.sqrt(variance), np.float32)


def _noise(registration: Registration) -> Floats:
    """Return the variance of each band's noise, from the finest detail of the measured bands."""
    variances = []
    for band in registration.measured:
        plane = registration.data[..., band]
        level = float(np.sqrt(np.mean(np.square(plane)))) or 1
        variances.append(sum(measure_noise(plane / level)) * level**2)
    grid = registration.wavelengths
    return np.asarray(np.interp(grid, grid[registration.measured], variances), np.float32)
