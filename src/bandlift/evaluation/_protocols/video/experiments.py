"""The experiments. Each scores the variants of one comparison on one frame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

import numpy as np

from bandlift._aliases import Floats
from bandlift.evaluation._protocols.video.baselines import denoise_volume, interpolate_bands
from bandlift.evaluation._protocols.video.trial import Trial
from bandlift.evaluation._tally import tally
from bandlift.video.simulation import ComposedClip
from bandlift.video.sparse._uncertainty import estimate_std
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
    run: Callable[[Trial], Scores]
    published: Mapping[str, float] = field(default_factory=dict)


def _scored(trial: Trial, estimates: Mapping[str, Floats]) -> Scores:
    return {name: trial.score(estimate) for name, estimate in estimates.items()}


def _methods(trial: Trial) -> Scores:
    fused = trial.fused()
    spread = estimate_std(trial.registration, trial.restored, trial.window.values())
    return {
        "Flow": trial.score(trial.registration.data),
        "sparse": trial.score(trial.restored, spread),
        "fusion": trial.score(fused.data, fused.std),
    }


def _interpolation(trial: Trial) -> Scores:
    subject, measured = trial.subject, trial.registration.measured
    spline = interpolate_bands(subject.frames[trial.index], subject.layout.wavelengths)
    everywhere = np.ones(subject.layout.shape, bool)
    spectra = learn_spectra(subject.extra_cube, everywhere, seed=subject.seed)
    patches = learn_patches(subject.extra_cube, measured, everywhere, seed=subject.seed)
    spectral = trial.spectral_stage(spline, dictionary=spectra, where=trial.scored)
    estimates = {
        "Interpolation": spline,
        "Interpolation, restored": restore_bands(spectral, patches, trial.scored),
        "Flow": trial.registration.data,
        "Flow, restored": trial.restored,
    }
    return _scored(trial, estimates)


def _iterations(trial: Trial) -> Scores:
    scores = {"Flow": trial.score(trial.registration.data)}
    for size in ATOMS:
        results = trial.restorer(patch_size=size).iterate(trial.registration)
        for number, estimate in enumerate(islice(results, 1, 4), 1):
            scores[f"{size}x{size}, iteration {number}"] = trial.score(estimate)
    return scores


def _volumetric(trial: Trial) -> Scores:
    registration = trial.registration

    def denoised(data: Floats) -> Floats:
        sigma = np.nan_to_num(tally(data, trial.truth, mask=trial.scored).rmse())
        result = denoise_volume(
            data, trial.training, registration.moving, sigma, seed=trial.subject.seed
        )
        result[..., registration.measured] = data[..., registration.measured]
        return result

    first, second = denoised(registration.data), denoised(trial.spectral)
    estimates = {
        "Flow": registration.data,
        "Spectral": trial.spectral,
        "Spectral + spatial": trial.restored,
        "K-SVD": first,
        "Spectral + K-SVD": second,
        "Spectral + K-SVD + spectral": trial.spectral_stage(second),
        "K-SVD + spectral": trial.spectral_stage(first),
    }
    return _scored(trial, estimates)


def _flow(trial: Trial) -> Scores:
    subject, index = trial.subject, trial.index
    other = index + 1 if index + 1 < subject.count else index - 1
    scores = {}
    for name, links in subject.links.items():
        scores[name] = trial.score(trial.registered(links).data)
        flow = links.between((index, other), (subject.frames[index], subject.frames[other])).flow
        if isinstance(subject.clip, ComposedClip):
            misses = np.linalg.norm(flow - subject.clip.flow(index, other), axis=-1)
            scores[name]["flow_error"] = float(misses[trial.scored].mean())
        if not trial.scored.all():
            steps = np.linalg.norm(flow[~trial.scored], axis=-1)
            scores[name]["false_motion"] = float(np.mean(steps > _FALSE_MOTION))
    return scores


def _equations(trial: Trial) -> Scores:
    data = trial.registration.data
    estimates = {
        "Flow": data,
        "Equation 9": trial.spectral_stage(data, weights=np.ones(data.shape[2]), median_mix=0),
        "Equation 10": trial.spectral_stage(data, median_mix=0),
        "Equation 11": trial.spectral,
    }
    return _scored(trial, estimates)


def _learning(trial: Trial) -> Scores:
    registration, seed = trial.registration, trial.subject.seed
    data = registration.data
    static = training_pixels(registration.moving, registration.drift, tracked=False)
    dictionaries = {
        "Online": trial.dictionary,
        "K-SVD": learn_spectra(data, trial.training, learner="ksvd", seed=seed),
        "Online, static pixels only": learn_spectra(data, static, seed=seed),
        "K-SVD, static pixels only": learn_spectra(data, static, learner="ksvd", seed=seed),
    }
    estimates = {name: trial.spectral_stage(data, dictionary=d) for name, d in dictionaries.items()}
    return _scored(trial, estimates)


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
