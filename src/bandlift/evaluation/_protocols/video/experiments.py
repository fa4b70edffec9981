"""The experiments. Each scores the variants of one comparison on one frame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

import numpy as np

from bandlift._aliases import Floats
from bandlift.evaluation._protocols.video.baselines import denoise_volume, interpolate_bands
from bandlift.evaluation._protocols.video.stages import FrameStages
from bandlift.evaluation._tally import tally
from bandlift.video.simulation import ComposedClip
from bandlift.video.sparse._restorer import estimate_std
from bandlift.video.sparse.masks import training_pixels
from bandlift.video.sparse.spatial import ATOMS, learn_patches, restore_bands
from bandlift.video.sparse.spectral import learn_spectra

Scores: TypeAlias = dict[str, dict[str, float]]
"""For each variant, each metric."""

_FALSE_MOTION = 0.5  # pixels


@dataclass(frozen=True)
class Experiment:
    """One comparison.

    Attributes:
        title: Its heading in the report.
        summary: What the variants are.
        run: Scores them on a frame.
        published: The paper's mean RMSE for a variant, on its own recording.
    """

    title: str
    summary: str
    run: Callable[[FrameStages], Scores]
    published: Mapping[str, float] = field(default_factory=dict)


def _scored(stages: FrameStages, estimates: Mapping[str, Floats]) -> Scores:
    return {name: stages.score(estimate) for name, estimate in estimates.items()}


def _methods(stages: FrameStages) -> Scores:
    fused = stages.fused()
    spread = estimate_std(stages.registration, stages.restored, stages.window.values())
    return {
        "Flow": stages.score(stages.registration.data),
        "sparse": stages.score(stages.restored, spread),
        "fusion": stages.score(fused.data, fused.std),
    }


def _interpolation(stages: FrameStages) -> Scores:
    video, measured = stages.video, stages.registration.measured
    spline = interpolate_bands(video.frames[stages.index], video.layout.wavelengths)
    everywhere = np.ones(video.layout.shape, bool)
    spectra = learn_spectra(video.extra_cube, everywhere, seed=video.seed)
    patches = learn_patches(video.extra_cube, measured, everywhere, seed=video.seed)
    spectral = stages.spectral_stage(spline, dictionary=spectra, where=stages.scored)
    estimates = {
        "Interpolation": spline,
        "Interpolation, restored": restore_bands(spectral, patches, stages.scored),
        "Flow": stages.registration.data,
        "Flow, restored": stages.restored,
    }
    return _scored(stages, estimates)


def _iterations(stages: FrameStages) -> Scores:
    scores = {"Flow": stages.score(stages.registration.data)}
    for size in ATOMS:
        results = stages.restorer(patch_size=size).iterate(stages.registration)
        for number, estimate in enumerate(islice(results, 1, 4), 1):
            scores[f"{size}x{size}, iteration {number}"] = stages.score(estimate)
    return scores


def _volumetric(stages: FrameStages) -> Scores:
    registration = stages.registration

    def denoised(data: Floats) -> Floats:
        sigma = np.nan_to_num(tally(data, stages.truth, mask=stages.scored).rmse())
        result = denoise_volume(
            data, stages.training, registration.moving, sigma, seed=stages.video.seed
        )
        result[..., registration.measured] = data[..., registration.measured]
        return result

    first, second = denoised(registration.data), denoised(stages.spectral)
    estimates = {
        "Flow": registration.data,
        "Spectral": stages.spectral,
        "Spectral + spatial": stages.restored,
        "K-SVD": first,
        "Spectral + K-SVD": second,
        "Spectral + K-SVD + spectral": stages.spectral_stage(second),
        "K-SVD + spectral": stages.spectral_stage(first),
    }
    return _scored(stages, estimates)


def _flow(stages: FrameStages) -> Scores:
    video, index = stages.video, stages.index
    other = index + 1 if index + 1 < video.count else index - 1
    scores = {}
    for name, links in video.links.items():
        scores[name] = stages.score(stages.registered(links).data)
        flow = links.between((index, other), (video.frames[index], video.frames[other])).flow
        if isinstance(video.clip, ComposedClip):
            misses = np.linalg.norm(flow - video.clip.flow(index, other), axis=-1)
            scores[name]["flow_error"] = float(misses[stages.scored].mean())
        if not stages.scored.all():
            steps = np.linalg.norm(flow[~stages.scored], axis=-1)
            scores[name]["false_motion"] = float(np.mean(steps > _FALSE_MOTION))
    return scores


def _equations(stages: FrameStages) -> Scores:
    data = stages.registration.data
    estimates = {
        "Flow": data,
        "Equation 9": stages.spectral_stage(data, weights=np.ones(data.shape[2]), median_mix=0),
        "Equation 10": stages.spectral_stage(data, median_mix=0),
        "Equation 11": stages.spectral,
    }
    return _scored(stages, estimates)


def _learning(stages: FrameStages) -> Scores:
    registration, seed = stages.registration, stages.video.seed
    data = registration.data
    static = training_pixels(registration.moving, registration.drift, tracked=False)
    dictionaries = {
        "Online": stages.dictionary,
        "K-SVD": learn_spectra(data, stages.training, learner="ksvd", seed=seed),
        "Online, static pixels only": learn_spectra(data, static, seed=seed),
        "K-SVD, static pixels only": learn_spectra(data, static, learner="ksvd", seed=seed),
    }
    estimates = {
        name: stages.spectral_stage(data, dictionary=d) for name, d in dictionaries.items()
    }
    return _scored(stages, estimates)


EXPERIMENTS = {
    "methods": Experiment(
        "The two methods",
        "Registration alone, and both methods of restore with their defaults.",
        _methods,
        {"Flow": 16.72, "sparse": 5.42},
    ),
    "interpolation": Experiment(
        "Interpolation against flow (Table 1)",
        "Interpolation is restored with dictionaries from an extra dense cube: the frame after "
        "the clip's last, which shows the same scene and is not scored.",
        _interpolation,
        {
            "Interpolation": 27.76,
            "Interpolation, restored": 8.22,
            "Flow": 14.47,
            "Flow, restored": 4.54,
        },
    ),
    "iterations": Experiment(
        "Iterations and patch sizes (Table 2)",
        "Both stages are repeated with the same dictionaries.",
        _iterations,
        {
            "Flow": 16.34,
            "3x3, iteration 1": 5.14,
            "3x3, iteration 2": 5.34,
            "3x3, iteration 3": 5.57,
            "5x5, iteration 1": 5.18,
            "5x5, iteration 2": 5.43,
            "5x5, iteration 3": 5.64,
        },
    ),
    "volumetric": Experiment(
        "Volumetric K-SVD (Table 3)",
        "K-SVD denoises blocks of 4x4x4, and is told the true RMSE of its input as the noise.",
        _volumetric,
        {
            "Flow": 16.72,
            "Spectral": 6.59,
            "Spectral + spatial": 5.42,
            "K-SVD": 12.43,
            "Spectral + K-SVD": 7.31,
            "Spectral + K-SVD + spectral": 6.70,
            "K-SVD + spectral": 6.64,
        },
    ),
    "flow": Experiment(
        "What the flow is found on (Figure 5)",
        "Registration alone, by flow on each frame's middle band, on an extra band that every "
        "frame shares, or on the spatio-spectral mosaic.",
        _flow,
    ),
    "equations": Experiment(
        "Equations 9, 10 and 11",
        "The spectral stage alone: plain, with the weights W, and with the median too.",
        _equations,
    ),
    "learning": Experiment(
        "Learning the spectral dictionary",
        "The spectral stage alone. By default it learns from consistently tracked pixels as well "
        "as from the paper's static ones.",
        _learning,
    ),
}
