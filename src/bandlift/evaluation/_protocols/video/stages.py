"""A clip under test, and one frame of it with the stages that several experiments share."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from bandlift._aliases import Floats, Mask
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._protocols.video.clips import ClipSettings, DenseClip
from bandlift.evaluation._tally import tally
from bandlift.video._clip import fill_holes, read_ahead
from bandlift.video.restoration import plan_restoration
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import ComposedClip, Effects, thin
from bandlift.video.sparse._flow import Links, band_flow
from bandlift.video.sparse._restorer import SparseRestorer, SparseSettings
from bandlift.video.sparse.masks import training_pixels
from bandlift.video.sparse.registration import Registration, register
from bandlift.video.sparse.spectral import (
    SpectralDictionary,
    band_weights,
    learn_spectra,
    restore_spectra,
)

_LARGEST_REFLECTANCE = 2  # a clip with higher values is taken to be in counts


class MeasuredClip:
    """A clip as a rig would measure it. Its last dense frame is not scored: see `extra_cube`."""

    def __init__(
        self, name: str, clip: DenseClip, settings: ClipSettings, peak: float | None
    ) -> None:
        self.name, self.clip, self.seed = name, clip, settings.seed
        self.schedule = settings.schedule_for(clip.wavelengths)
        self.effects = {k: v for k, v in vars(settings.effects or Effects()).items() if v}
        self.count = len(clip) - 1
        if self.count < self.schedule.cycle:
            raise InputError(
                f"{name} has {self.count} frames to score and one to spare, too few for a cycle of "
                f"{self.schedule.cycle}. Give more frames, or a shorter --cycle."
            )
        digest, largest = hashlib.sha256(), 0.0
        for frame in clip:
            digest.update(np.ascontiguousarray(frame.data).data)
            largest = max(largest, float(frame.data[np.isfinite(frame.data)].max(initial=0)))
        self.checksum = digest.hexdigest()
        self.peak = peak or (largest if largest > _LARGEST_REFLECTANCE else 1.0)
        self.is_composed = isinstance(clip, ComposedClip)
        usual_noise = self.peak / 255 if self.is_composed else 0.0
        self.noise = usual_noise if settings.noise is None else settings.noise
        self.layout, _ = read_ahead(self._thinned(self.schedule), clip.wavelengths)
        self.frames = self._filled(self._thinned(self.schedule))

    def describe(self) -> dict[str, Any]:
        """Return everything about the clip that a result depends on."""
        return {
            "composed": self.is_composed,
            "frames": self.count,
            "size": list(self.layout.shape[::-1]),
            "schedule": [list(step) for step in self.schedule.steps],
            "noise": self.noise,
            "effects": self.effects,
            "peak": self.peak,
            "seed": self.seed,
            "checksum": self.checksum,
        }

    @cached_property
    def extra_cube(self) -> Floats:
        """A dense capture of the scene after the clip's end, with the same noise."""
        everything = Schedule([self.clip.wavelengths])
        spare = thin(
            [self.clip.truth(self.count)], everything, noise=self.noise, seed=self.seed + 2
        )
        return self._filled(spare)[0].data

    @cached_property
    def links(self) -> dict[str, Links]:
        """The flows that each kind of guide image gives."""
        middle = self.clip.wavelengths[len(self.clip.wavelengths) // 2]
        shared = self._filled(self._thinned(Schedule([[middle]]), stream=1))

        def shared_flow(*frames: Cube) -> Floats:
            first, second = (shared[frame.metadata["frame"]] for frame in frames)
            return band_flow(first, second, middle)

        return {
            "One band": Links(partial(band_flow, wavelength=middle)),
            "Shared band": Links(shared_flow),
            "Mosaic": Links(),
        }

    def _thinned(self, schedule: Schedule, stream: int = 0) -> Iterator[Cube]:
        frames = thin(self.clip, schedule, noise=self.noise, seed=self.seed + stream)
        return islice(frames, self.count)

    def _filled(self, frames: Iterator[Cube]) -> list[Cube]:
        """Return frames with their holes filled, as `restore` does, and their index."""

        def filled(cube: Cube) -> Floats:
            data = np.array(cube.data, np.float32)
            fill_holes(data, np.asarray(~np.isfinite(data).all(axis=2), np.uint8))
            return data

        return [
            Cube(filled(cube), cube.wavelengths, metadata=cube.metadata | {"frame": i})
            for i, cube in enumerate(frames)
        ]


@dataclass(eq=False)
class FrameStages:
    """One scored frame. Each stage is run when an experiment first asks for it."""

    video: MeasuredClip
    index: int

    @cached_property
    def truth(self) -> Floats:
        return self.video.clip.truth(self.index).data

    @cached_property
    def scored(self) -> Mask:
        """The moving pixels. They come from the truth, so they are the same for every method."""
        return self.video.clip.moving(self.index)

    @cached_property
    def window(self) -> dict[int, Cube]:
        needed = self.restorer().needs(self.index)
        return {i: frame for i, frame in enumerate(self.video.frames) if i in needed}

    @cached_property
    def registration(self) -> Registration:
        return self.registered(self.video.links["Mosaic"])

    @cached_property
    def training(self) -> Mask:
        return training_pixels(self.registration.moving, self.registration.drift)

    @cached_property
    def dictionary(self) -> SpectralDictionary:
        return learn_spectra(self.registration.data, self.training, seed=self.video.seed)

    @cached_property
    def spectral(self) -> Floats:
        """The frame after the spectral stage alone."""
        return self.spectral_stage(self.registration.data)

    @cached_property
    def restored(self) -> Floats:
        """The frame as ``method="sparse"`` returns it."""
        return next(islice(self.restorer().iterate(self.registration), 1, None))

    def restorer(self, **settings: Any) -> SparseRestorer:
        return SparseRestorer(self.video.layout, SparseSettings(seed=self.video.seed, **settings))

    def registered(self, links: Links) -> Registration:
        links.keep(self.window)
        return register(self.window, self.index, self.video.layout.wavelengths, links)

    def spectral_stage(self, data: Floats, **changes: Any) -> Floats:
        """Run `restore_spectra` as the method does, with some of its arguments changed."""
        usual: dict[str, Any] = {
            "dictionary": self.dictionary,
            "weights": band_weights(self.registration.steps),
            "where": self.registration.moving,
            "keep": self.registration.measured,
        }
        return restore_spectra(data, **(usual | changes))

    def fused(self) -> Cube:
        """Return the frame as ``method="fusion"`` does, with its `std`."""
        frames, grid = self.video.frames, self.video.layout.wavelengths
        plan = plan_restoration(frames, method="fusion", std=True, wavelengths=grid)
        return next(plan.restore(frames, self.index, self.index + 1))

    def score(self, estimate: Floats, std: Floats | None = None) -> dict[str, float]:
        """Return Equation 14 on the 0-255 scale and the spectral angle, over the moving pixels."""
        sums = tally(estimate, self.truth, std=std, mask=self.scored)
        scores = {"rmse": sums.rmse() * 255 / self.video.peak, "sam": sums.sam()}
        return scores if std is None else scores | {"coverage": sums.coverage()}
