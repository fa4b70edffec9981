"""What a second capture, spots and a coarse cube buy, and what a pair of captures costs.

`ladder` scores each half of the CAVE scenes with a model trained on the other half, and draws one
of them in docs/images/ladder.png. It does the same on mosaics of Munsell chips, with the
bundled model. `faults` spoils the second capture in several ways.
"""

import warnings
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from _measure import cave_scene, cost, data_path, isolated, run_parts, table, timed

import bandlift
from bandlift import Capture
from bandlift._demo.runs import ladder as climb
from bandlift._demo.runs import ladder_figure
from bandlift._demo.scenes import CAMERA, GRID, mosaic

PICTURED = "pompoms"
PICTURE = Path(__file__).parents[1] / "docs/images/ladder.png"
LAMPS = ("D65", "A")


def scenes_and_models():
    names = sorted(path.name.removesuffix("_ms") for path in data_path("cave").glob("*_ms"))
    scenes = {name: cave_scene(name).window(slice(8, -8), slice(8, -8)) for name in names}
    for tested, seen in ((names[::2], names[1::2]), (names[1::2], names[::2])):
        model = bandlift.train([scenes[name] for name in seen])
        yield from ((name, scenes[name], model) for name in tested)


def climbed(cases):
    scores = {}
    for name, scene, model in cases:
        cubes = climb(scene, model)
        for rung, cube in cubes.items():
            metrics = partial(bandlift.rmse, scale=255), bandlift.sam, bandlift.coverage
            scores.setdefault(rung, []).append([metric(cube, scene) for metric in metrics])
        if name == PICTURED:
            ladder_figure(cubes, scene).savefig(PICTURE)
    layout = "{:.1f} / {:.1f} / {:.0%}"
    return {rung: layout.format(*np.mean(rows, axis=0)) for rung, rows in scores.items()}


def ladder():
    chips = bandlift.read_spectra(data_path("spectra/test-only/munsell.reflect")).resampled(GRID)
    mosaics = (("mosaic", mosaic(seed, (256, 256), chips.data[:, 0]), None) for seed in range(5))
    cave, munsell = climbed(scenes_and_models()), climbed(mosaics)
    table("RMSE / SAM / coverage | CAVE | Munsell", [(r, cave[r], munsell[r]) for r in cave])


def faults():
    rng, ratios = np.random.default_rng(0), {}
    for _, scene, model in scenes_and_models():
        scene = scene.window(slice(124, 380), slice(124, 380))
        pose = cv2.getRotationMatrix2D((128, 128), 0.5, 1.003) + np.array(
            [[0, 0, 2.4], [0, 0, -1.3]]
        )
        move = partial(cv2.warpAffine, M=pose, dsize=(256, 256), flags=cv2.INTER_LANCZOS4)
        shading = np.exp(1.5 * cv2.GaussianBlur(rng.normal(size=(256, 256)), (0, 0), 6))[..., None]
        day, lamp, *similar = (
            bandlift.simulate(scene, camera, light, noise=0.001, seed=seed)
            for camera in (CAMERA, "Nikon D810")
            for seed, light in enumerate(LAMPS)
        )
        pairs = {
            "aligned": (day, lamp),
            "moved, unevenly lit": (day, move(lamp) * np.linspace(0.8, 1, 256)[:, None]),
            "other shadows": (day, move(lamp * shading)),
            "its white 5% off": (day, lamp * (1.05, 1, 0.94)),
            "a similar camera's sensitivities": similar,
        }
        for fault, photos in pairs.items():
            captures = [
                Capture(p, illuminant=light) for p, light in zip(photos, LAMPS, strict=True)
            ]
            one, two = (bandlift.recover(captures[:n], camera=CAMERA, model=model) for n in (1, 2))
            errors = [
                bandlift.rmse(cube.data[..., 2:27], scene.data[..., 2:27]) for cube in (one, two)
            ]
            ratios.setdefault(fault, []).append(errors[1] / errors[0])
    rows = [
        (fault.capitalize(), f"{np.mean(v):.2f}", f"{max(v):.2f}") for fault, v in ratios.items()
    ]
    table("The second capture | Mean | Worst scene", rows)


def large_pair(rows, columns):
    scene = cave_scene("stuffed_toys")
    photos = [bandlift.simulate(scene, CAMERA, light) for light in LAMPS]
    day, lamp = (
        cv2.resize(photo, (columns, rows), interpolation=cv2.INTER_CUBIC) for photo in photos
    )
    pose = cv2.getRotationMatrix2D((columns / 2, rows / 2), 0.2, 1)
    rng = np.random.default_rng(0)
    photos = day, 0.9 * cv2.warpAffine(lamp, pose, (columns, rows), flags=cv2.INTER_CUBIC)
    return [photo + 0.001 * rng.standard_normal(photo.shape, np.float32) for photo in photos]


def recover_pair(photos, **options):
    captures = [Capture(p, illuminant=light) for p, light in zip(photos, LAMPS, strict=True)]
    return bandlift.recover(captures, camera=CAMERA, **options)


def speed():
    photos = large_pair(3000, 4000)
    matrix = np.ones((3, 31), np.float32)
    peer = timed(lambda: photos[0].reshape(-1, 3) @ matrix, 3).wall
    ours = timed(lambda: recover_pair(photos), 3)
    cost("A 12 MP pair of captures", f"{ours.wall:.1f} s, {ours.wall / peer:.0f} products")


def memory(folder):
    import tifffile

    paths = [folder / f"{light}.tif" for light in LAMPS]
    for path, photo in zip(paths, large_pair(4000, 6000), strict=True):
        tifffile.imwrite(path, (photo.clip(0, 0.99) * 65535).astype(np.uint16))
    used = isolated(partial(recover_pair, paths, encoding="linear", std=True, out=folder / "a.hdr"))
    cost("A 24 MP pair to ENVI", f"{used.wall:.0f} s, {used.peak_mib:.0f} MiB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    run_parts(ladder, faults, speed, memory)
