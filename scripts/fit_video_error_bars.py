"""Fit the weights of the `fusion` method's error bars, and print them for video/_fusion.py.

Run: python scripts/fit_video_error_bars.py. It needs cave-more/ and video/ from BANDLIFT_DATA.

The variance is linear in the weights. They minimise the mean logarithm of each clip's interval
score (Gneiting and Raftery, 2007), with a penalty on each clip whose 90% intervals hold some other
share. No scene or video here is one that benchmarks/video.py scores for accuracy.
"""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import bandlift
from bandlift.cube import Z_90
from bandlift.video._fusion import WEIGHTS
from bandlift.video.restoration import plan_restoration
from bandlift.video.simulation import Effects, compose, thin

DATA = Path(os.environ["BANDLIFT_DATA"])
VALUES = 10_000  # of each frame
COVERAGE_PENALTY = 100
# Lower bounds, set by hand: these clips have few plain, still areas, they bend gently,
# and no surface in them changes abruptly.
LEAST = {"posterior": 0.85, "bending": 1.2, "change": 0.25}
PULL = 0.002  # towards a tenth of the posterior, for a weight that the clips say little about

COMPOSED = [  # background, foreground, bands, cycle, speed, effects
    ("feathers", "thread_spools", 30, 6, 5, {}),
    ("thread_spools", "clay", 30, 6, 12, {}),
    ("clay", "fake_and_real_lemons", 30, 6, 3, {"bend": 7}),
    ("real_and_fake_peppers", "feathers", 21, 7, 6, {}),
    ("fake_and_real_lemons", "real_and_fake_peppers", 6, 6, 3, {}),
    ("fake_and_real_lemons", "feathers", 30, 6, 3, {"bend": 5}),
    ("real_and_fake_peppers", "clay", 30, 6, 3, {"bend": 4, "highlights": 0.6}),
    ("thread_spools", "feathers", 30, 6, 5, {"shadow": 0.4}),
    ("feathers", "clay", 30, 6, 0, {"pulse": 0.15}),
    ("real_and_fake_peppers", "thread_spools", 30, 6, 0, {"pulse": 0.5}),
    ("clay", "real_and_fake_peppers", 30, 6, 5, {"in_turn": 1}),
    ("feathers", "real_and_fake_peppers", 30, 6, 5, {"misregistration": 2}),
    ("thread_spools", "fake_and_real_lemons", 30, 6, 5, {"misregistration": 3}),
]
RECORDED = [("car.mp4", 30), ("street.mp4", 20), ("hand.mkv", 12)]

Clip = tuple[str, list[bandlift.Cube], dict[int, tuple[np.ndarray, np.ndarray]]]
"""A name, the measured frames, and for some of them the truth and the values that are scored."""


def still(name: str, bands: int) -> bandlift.Cube:
    cube = bandlift.read_cube(DATA / "cave-more" / f"{name}_ms")
    kept = np.linspace(1, 30, bands).round().astype(int)
    planes = (cube.data[8:-8, 8:-8, band] for band in kept)
    data = np.dstack([cv2.resize(p, (300, 300), interpolation=cv2.INTER_AREA) for p in planes])
    return bandlift.Cube(data * 0.7 / np.quantile(data, 0.99), cube.wavelengths[kept])


def composed() -> Iterator[Clip]:
    for seed, (behind, front, bands, cycle, speed, effects) in enumerate(COMPOSED):
        stills = still(behind, bands), still(front, bands)
        motion = {"speed": speed, "turn": speed / 4, "seed": seed, "effects": Effects(**effects)}
        clip = compose(*stills, 2 * cycle + 3, size=(144, 144), **motion)
        frames = thin(clip, bandlift.Schedule.interleaved(clip.wavelengths, cycle), noise=1 / 255)
        scored = {
            index: (clip.truth(index).data, clip.moving(index)[..., None].repeat(bands, axis=2))
            for index in range(cycle - 1, cycle + 2)
        }
        yield f"{front} over {behind}, {bands} bands, {effects}", list(frames), scored


def recorded() -> Iterator[Clip]:
    """Yield colour videos, thinned to one colour a frame."""
    for name, first in RECORDED:
        video = cv2.VideoCapture(str(DATA / "video" / name))
        video.set(cv2.CAP_PROP_POS_FRAMES, first)
        images = [video.read()[1] for _ in range(12)]
        scale = 320 / images[0].shape[1]
        shrunk = [cv2.resize(image, None, None, scale, scale, cv2.INTER_AREA) for image in images]
        truth = (np.float32(shrunk) / 255) ** 2.2
        frames = [bandlift.Cube(x[..., [t % 3]], [460 + t % 3 * 75]) for t, x in enumerate(truth)]
        moving = np.abs(truth[2:] - truth[:-2]).max(axis=-1, keepdims=True) > 0.03
        scored = {t: (truth[t], moving[t - 1] & (np.arange(3) != t % 3)) for t in range(3, 9)}
        yield f"{name} from frame {first}", frames, scored


def observe(clip: Clip) -> tuple[np.ndarray, np.ndarray]:
    """Return errors, and their variance with no weight and then from each, in the clip's units."""
    _, frames, scored = clip
    plan = plan_restoration(frames, std=True)
    truths, masks = map(np.array, zip(*scored.values(), strict=True))
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(masks))[: VALUES * len(scored)]

    def restored(weights: dict[str, float]) -> tuple[np.ndarray, np.ndarray]:
        with patch.dict(WEIGHTS, dict.fromkeys(WEIGHTS, 0.0) | weights):
            cubes = list(plan.restore(frames, min(scored), max(scored) + 1))
        return np.take([c.data for c in cubes], chosen), np.take(
            [c.std for c in cubes], chosen
        ) ** 2

    data, fixed = restored({})
    each = np.array([restored({name: 1.0})[1] for name in list(WEIGHTS)])
    return np.abs(data - truths.take(chosen)), np.array([fixed, *np.maximum(each - fixed, 0)])


def half_widths(weights: np.ndarray, terms: np.ndarray) -> np.ndarray:
    return Z_90 * np.sqrt(terms[0] + weights @ terms[1:])


def loss(logarithms: np.ndarray, observations: list[tuple[np.ndarray, np.ndarray]]) -> float:
    total = 0.0
    for errors, terms in observations:
        widths = half_widths(np.exp(logarithms), terms)
        score = np.mean(2 * widths + 20 * np.maximum(errors - widths, 0))
        coverage = expit(20 * (1 - errors / widths)).mean()
        total += np.log(score) + COVERAGE_PENALTY * (coverage - 0.9) ** 2
    return total / len(observations) + PULL * np.mean((logarithms - np.log(0.1)) ** 2)


def main() -> None:
    warnings.simplefilter("ignore", bandlift.Caveat)
    observed = {clip[0]: observe(clip) for clips in (composed(), recorded()) for clip in clips}
    few = [(errors[::4].copy(), terms[:, ::4].copy()) for errors, terms in observed.values()]
    start = np.log(list(WEIGHTS.values()))
    bounds = [(np.log(LEAST[name]) if name in LEAST else None, None) for name in WEIGHTS]
    weights = np.exp(
        minimize(loss, start, (few,), "L-BFGS-B", bounds=bounds, options={"maxiter": 40}).x
    )
    for name, (errors, terms) in observed.items():
        print(f"{np.mean(errors <= half_widths(weights, terms)):.0%} covered: {name}")
    print({name: float(f"{weight:.2g}") for name, weight in zip(WEIGHTS, weights, strict=True)})


if __name__ == "__main__":
    main()
