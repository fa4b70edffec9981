"""The paper's stages in order, as the method ``sparse`` of `bandlift.restore`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from numbers import Integral, Real
from typing import Literal

import numpy as np

from bandlift._aliases import Floats
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.video._clip import Frame, Layout
from bandlift.video.sparse._links import Links
from bandlift.video.sparse._uncertainty import estimate_std
from bandlift.video.sparse.masks import training_pixels
from bandlift.video.sparse.registration import Registration, register
from bandlift.video.sparse.spatial import ATOMS, learn_patches, restore_bands
from bandlift.video.sparse.spectral import band_weights, learn_spectra, restore_spectra


@dataclass
class SparseRestorer:
    """Registers a frame, then restores its moving pixels with dictionaries learnt from it alone.

    Attributes:
        layout: What the clip's frames share.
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

    layout: Layout
    patch_size: int = 3
    iterations: int = 1
    spatial: bool = True
    atoms: int = 100
    spectral_penalty: float = 0.15
    median_mix: float = 0.3
    spatial_penalty: float = 0.15
    learn_from: Literal["tracked", "static"] = "tracked"
    seed: int = 0
    _links: Links = field(default_factory=Links, init=False, repr=False)

    def __post_init__(self) -> None:
        for name, kind, low, high in (
            ("patch_size", Integral, 3, 5),
            ("iterations", Integral, 0, 100),
            ("atoms", Integral, 1, 4096),
            ("seed", Integral, 0, math.inf),
            ("spectral_penalty", Real, 0.001, 0.9),
            ("spatial_penalty", Real, 0.001, 0.9),
            ("median_mix", Real, 0, 1),
        ):
            value = getattr(self, name)
            if not (isinstance(value, kind) and low <= float(value) <= high):
                number = "a whole number" if kind is Integral else "a number"
                raise InputError(f"{name} must be {number} from {low} to {high}, not {value!r}.")
        if self.patch_size not in ATOMS:
            raise InputError(f"patch_size must be 3 or 5, not {self.patch_size}.")
        if self.learn_from not in ("tracked", "static"):
            raise InputError(f"learn_from must be 'tracked' or 'static', not {self.learn_from!r}.")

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
        data = next(islice(self.iterate(registration), self.iterations, None))
        spread = estimate_std(registration, data, frames.values()) if std else None
        return Cube(data, grid, spread, registration.unseen * np.uint8(Flag.UNSEEN))

    def iterate(self, registration: Registration) -> Iterator[Floats]:
        """Yield the registered frame, then without end the result of one more iteration."""
        data, moving, measured = registration.data, registration.moving, registration.measured
        yield data
        while not moving.any():
            yield data
        training = training_pixels(moving, registration.drift, tracked=self.learn_from == "tracked")
        weights = band_weights(registration.steps)
        spectra = learn_spectra(
            data, training, size=self.atoms, penalty=self.spectral_penalty, seed=self.seed
        )
        patches = None
        if self.spatial:
            patches = learn_patches(
                data,
                measured,
                training,
                patch_size=self.patch_size,
                penalty=self.spatial_penalty,
                seed=self.seed,
            )
        while True:
            data = restore_spectra(
                data,
                spectra,
                weights,
                moving,
                keep=measured,
                penalty=self.spectral_penalty,
                median_mix=self.median_mix,
            )
            if patches:
                data = restore_bands(data, patches, moving, penalty=self.spatial_penalty)
            yield data
