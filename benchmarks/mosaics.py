"""Mosaic frames, beside interpolating each channel alone and then a Wiener filter.

Run: python benchmarks/mosaics.py [accuracy] [captures] [clips] [speed].
The data comes from BANDLIFT_DATA.
"""

import warnings

import cv2
import numpy as np
from _measure import cost, data_path, run_parts, table, timed

import bandlift

GRID = np.arange(400.0, 701.0, 10.0)
PATTERN = np.arange(16).reshape(4, 4)
SCORED = np.s_[8:-8, 8:-8, 6:21]  # 460-600 nm, which the filters cover
HEADING = "RMSE | bandlift | Usual"
SCENES = "feathers", "thread_spools", "real_and_fake_peppers", "fake_and_real_lemons"
TAKEN = {"camera": bandlift.load_camera(data_path("mosaics/imec_4x4.xml")), "illuminant": "E"}
MATRIX = bandlift.Sensor.of(TAKEN["camera"], bandlift.load_illuminant("E"), GRID).matrix


def scene(name):
    return bandlift.read_cube(data_path(f"{name}_ms")).data[8:-8, 8:-8]


def frame_of(spectra, seed=0):
    return bandlift.simulate(bandlift.Cube(spectra, GRID), **TAKEN, noise=0.002, seed=seed)


def layout(shape, pattern):
    return np.tile(pattern, (shape[0] // 4 + 1, shape[1] // 4 + 1))[: shape[0], : shape[1]]


def bilinear(frame, pattern=PATTERN):
    tent = np.bartlett(9)[1:-1]
    masks = (np.float32(layout(frame.shape, pattern) == channel) for channel in range(16))
    return np.dstack(
        [
            cv2.sepFilter2D(frame * m, -1, tent, tent) / cv2.sepFilter2D(m, -1, tent, tent)
            for m in masks
        ]
    )


def rmse(estimate, reference):
    return 255 * np.sqrt(np.mean((estimate - reference) ** 2))


def accuracy():
    others = [scene(f"cave/{name}")[::4, ::4] for name in ("balloons", "flowers", "pompoms")]
    spectra = np.reshape(others, (-1, len(GRID))).astype(float)
    cross = MATRIX @ spectra.T @ spectra / len(spectra)
    filters = [
        np.linalg.solve(cross @ MATRIX.T + n**2 * np.eye(16), cross) for n in (0.003, 0.01, 0.03)
    ]
    rows = []
    for name in SCENES:
        reference = scene(f"cave-more/{name}")
        frame = frame_of(reference)
        cube = bandlift.recover(frame, **TAKEN, std=True)
        usual = min(rmse((bilinear(frame) @ each)[SCORED], reference[SCORED]) for each in filters)
        inside = np.abs(cube.data - reference) <= 1.645 * cube.std
        ours = rmse(cube.data[SCORED], reference[SCORED])
        rows.append((ours, usual, inside[SCORED].mean(), inside.mean()))
    ours, usual, *held = np.mean(rows, axis=0)
    label = "Four CAVE scenes; coverage {:.0%}, and {:.0%} over 400-700 nm".format(*held)
    table(HEADING, [(label, f"{ours:.1f}", f"{usual:.1f}")])


def captures():
    """Real captures, with one value of each band for each cell, thinned to a mosaic again."""
    pattern = np.random.default_rng(0).permutation(16).reshape(4, 4)
    for name in ("leaves", "paper"):
        channels = np.load(data_path(f"mosaics/{name}.npz"))["counts"] / np.float32(511)
        frame = np.take_along_axis(channels, layout(channels.shape, pattern)[..., None], 2)[..., 0]
        ours, usual = (
            rmse(method(frame, pattern)[SCORED[:2]], channels[SCORED[:2]])
            for method in (bandlift.demosaic, bilinear)
        )
        table(HEADING, [(f"Channels of real {name}, thinned again", f"{ours:.1f}", f"{usual:.1f}")])


def clips():
    """Five frames of a scene that turns and drifts by fractions of a pixel."""
    rows = []
    for name in SCENES:
        bands, views = np.moveaxis(scene(f"cave-more/{name}"), 2, 0).copy(), []
        for step in range(-2, 3):
            motion = cv2.getRotationMatrix2D((248, 248), 0.2 * step, 1)
            motion[:, 2] += 1.3 * step - 100, 0.6 * step - 100
            views.append(
                np.dstack(
                    [cv2.warpAffine(b, motion, (296, 296), flags=cv2.INTER_LANCZOS4) for b in bands]
                )
            )
        frames = [bandlift.Capture(frame_of(view, n), **TAKEN) for n, view in enumerate(views)]
        cubes = list(bandlift.restore(frames))[2], bandlift.recover(frames[2])
        rows.append([rmse(cube.data[SCORED], views[2][SCORED]) for cube in cubes])
    errors = "{:.1f}; {:.1f}".format(*np.mean(rows, axis=0))
    table(HEADING, [("A drifting frame with its neighbours; alone", errors, "")])


def speed():
    frame = np.tile(frame_of(scene("cave/stuffed_toys")), (3, 5))[:1088, :2048]
    to_spectra = np.float32(np.linalg.pinv(MATRIX).T)
    jobs = {
        "recover": lambda: bandlift.recover(frame, **TAKEN),
        "demosaic": lambda: bandlift.demosaic(frame, PATTERN),
        "usual": lambda: bilinear(frame) @ to_spectra,
    }
    times = "; ".join(f"{timed(job, runs=3).wall:.2f} s" for job in jobs.values())
    cost("A 2 MP mosaic to spectra; to channels; by the usual method", times)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    run_parts(accuracy, captures, clips, speed)
