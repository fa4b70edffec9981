"""Video: the methods side by side, then fusion's accuracy, speed, memory and handling of slips.

Run: python benchmarks/video.py [PART]... It needs CAVE from BANDLIFT_DATA.
"""

import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from _measure import cave_scene, cost, data_path, isolated, run_parts, table, timed

import bandlift
from bandlift.evaluation._protocols.video.clips import ClipSettings
from bandlift.evaluation._protocols.video.experiments import run_video_benchmark
from bandlift.video.restoration import plan_restoration
from bandlift.video.schedule import Schedule
from bandlift.video.simulation import ComposedClip, Effects, compose, thin

NOISE = 1 / 255
CLIPS = {  # background, foreground, bands, cycle, speed, pan
    "Five of 30 bands, 5 pixels a frame": ("sponges", "stuffed_toys", 30, 6, 5, 0),
    "Five of 30 bands, 15 pixels a frame": ("flowers", "chart_and_stuffed_toy", 30, 6, 15, 0),
    "Five of 30 bands, panning camera": ("pompoms", "flowers", 30, 6, 8, 3),
    "Three of 30 bands": ("oil_painting", "glass_tiles", 30, 10, 8, 0),
    "Filter wheel of 8": ("stuffed_toys", "oil_painting", 8, 8, 4, 0),
}
EFFECTS = {
    "None": {},
    "Shadows": {"shadow": 0.5},
    "Highlights": {"highlights": 0.5},
    "Bending": {"bend": 5},
    "A pulse": {"pulse": 0.15},
    "Bands taken in turn": {"in_turn": 1},
    "Bands out of register": {"misregistration": 2.5},
}
PAIRS = (  # background and foreground
    ("glass_tiles", "balloons"),
    ("flowers", "oil_painting"),
    ("pompoms", "hairs"),
    ("chart_and_stuffed_toy", "real_and_fake_apples"),
)
METHODS = {  # by their names in the report of `bandlift benchmark video`
    "fusion": "`fusion`",
    "sparse": "`sparse`, with [our departures](sparse-video.md)",
    "Online, static pixels only": "Its spectral stage as printed, on static pixels alone",
    "Flow": "Its optical flow alone",
}


def scene(name: str, bands: int) -> bandlift.Cube:
    cube = cave_scene(name)
    kept = np.linspace(1, 30, bands).round().astype(int)
    return bandlift.Cube(cube.data[8:-8, 8:-8, kept], cube.wavelengths[kept])


def clip_of(
    settings: tuple[str, str, int, int, int, int], count: int, size: tuple[int, int]
) -> tuple[ComposedClip, Iterator[bandlift.Cube]]:
    behind, front, bands, cycle, speed, pan = settings
    stills = (scene(behind, bands), scene(front, bands))
    clip = compose(*stills, count, size=size, speed=speed, pan=pan)
    return clip, thin(clip, Schedule.interleaved(clip.wavelengths, cycle), noise=NOISE)


def report(label: str, clip: ComposedClip, cubes: Iterator[bandlift.Cube]) -> None:
    scores = []
    for cube in cubes:
        truth, moving = clip.truth(cube.metadata["frame"]), clip.moving(cube.metadata["frame"])
        error = bandlift.rmse(cube, truth, mask=moving, scale=255)
        scores.append((error, bandlift.coverage(cube, truth, mask=moving)))
    error, coverage = np.mean(scores, axis=0)
    table("Clip | RMSE | Coverage", [(label, f"{error:.2f}", f"{coverage:.0%}")])


def methods(folder: Path) -> None:
    sources = [[data_path(f"cave/{name}_ms") for name in pair] for pair in PAIRS]
    settings, experiments = ClipSettings(size=(224, 224), speed=8, cycle=6), ("methods", "learning")
    found = run_video_benchmark(sources, folder, settings, experiments=experiments, every=5)
    means = {row["variant"]: row for row in found["means"]}
    for variant, label in METHODS.items():
        row = means[variant]
        coverage = f"{row['coverage']:.0%}" if "coverage" in row else ""
        cells = label, f"{row['rmse']:.2f}", f"{row['sam']:.2f}", coverage
        table("Method | RMSE | SAM | Coverage", [cells])


def accuracy() -> None:
    for label, settings in CLIPS.items():
        for draft in (False, True):
            clip, frames = clip_of(settings, 2 * settings[3], (320, 320))
            report(label + ", draft" * draft, clip, bandlift.restore(frames, std=True, draft=draft))


def effects() -> None:
    stills = scene("chart_and_stuffed_toy", 30), scene("sponges", 30)
    for label, amounts in EFFECTS.items():
        clip = compose(*stills, 16, size=(192, 192), speed=5, effects=Effects(**amounts))
        frames = list(thin(clip, Schedule.interleaved(clip.wavelengths, 6), noise=NOISE))
        report(label, clip, plan_restoration(frames, std=True).restore(frames, 6, 10))


def speed() -> None:
    frames = list(clip_of(CLIPS["Five of 30 bands, 15 pixels a frame"], 12, (480, 752))[1])
    pair = [np.clip(255 * frame.data[..., 2], 0, 255).astype(np.uint8) for frame in frames[:2]]
    flow = timed(lambda: cv2.calcOpticalFlowFarneback(*pair, None, 0.5, 3, 15, 3, 5, 1.2, 0), 2)
    for label, options in (("to 30 bands", {}), ("as a draft", {"draft": True})):
        wall, _, count = timed(lambda o=options: sum(1 for _ in bandlift.restore(frames, **o)), 2)
        measured = f"{wall / count:.2f} s, {wall / count / flow.wall:.1f} Farneback flows"
        cost(f"A 752 x 480 frame {label}", measured)


def restore_streamed(count: int) -> None:
    _, frames = clip_of(CLIPS["Five of 30 bands, 5 pixels a frame"], count, (240, 320))
    assert sum(1 for _ in bandlift.restore(frames, std=True)) == count


def memory() -> None:
    # The first run compiles the kernels, which takes memory of its own.
    _, short, long = (isolated(partial(restore_streamed, n)).peak_mib for n in (2, 60, 300))
    print(
        f"Peak MiB at 320 x 240: {short:.0f} on 60 frames, {long:.0f} on 300, {long / short:.2f}x"
    )


def slips(folder: Path) -> None:
    """Open wheel clips under a steady clock: whole, and with one image lost or doubled."""
    warnings.simplefilter("ignore", bandlift.Caveat)
    rng, counts = np.random.default_rng(0), Counter[tuple[str, str]]()
    for (behind, front, *_), bands in product(CLIPS.values(), (3, 5, 8)):
        stills, count = (scene(behind, bands), scene(front, bands)), 8 * bands
        wheel = Schedule.interleaved(stills[0].wavelengths, bands)
        for speed, pan, flicker in ((2, 0, 0), (6, 0, 0.05), (4, 2, 0)):
            clip = compose(*stills, count, size=(96, 96), speed=speed, pan=pan, seed=bands)
            images = np.array([frame.data[..., 0] for frame in thin(clip, wheel, noise=NOISE)])
            images *= rng.normal(1, flicker, (count, 1, 1))
            whole, (lost, doubled) = np.arange(count), rng.integers(bands, count - bands, size=2)
            cases = whole, np.delete(whole, lost), np.insert(whole, doubled, doubled)
            for fault, kept in zip(("None", "Lost", "Doubled"), cases, strict=True):
                np.save(folder / "clip.npy", images[kept])
                counts[fault, slip_outcome(folder / "clip.npy", wheel, np.unique(kept))] += 1
    table("Fault | Outcome | Clips", [(*case, count) for case, count in sorted(counts.items())])


def slip_outcome(path: Path, wheel: Schedule, numbers: np.ndarray) -> str:
    """Say whether a file's images, which the wheel took at these turns, get their own bands."""
    try:
        source = bandlift.open_frames(path, wheel)
    except bandlift.InputError:
        return "refused"
    if not any("slip" in text for text in source.caveats):
        return "nothing noticed"
    found, expected = [tuple(frame.wavelengths) for frame in source], list(map(wheel.at, numbers))
    return "put right" if found == expected else "noticed, but not every image is right"


if __name__ == "__main__":
    run_parts(methods, accuracy, effects, speed, memory, slips)
