"""The Gaussian-process method on CAVE, with the measured Nikon D700.

    BANDLIFT_DATA=data python benchmarks/gp.py speed scaling departures

speed: training beside NumPy's random numbers, and recovery beside SPAMS (needs spams-bin).
scaling: the time of a sweep as the pixels and the atoms grow.
departures: each scene from the next five, with the two departures in recovery on and off.
trace: draws the sampler's convergence to gp-trace.png.
"""

import time
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
from _measure import data_path, run_parts, timed

import bandlift
from bandlift import coverage, rmse, sam
from bandlift.formats._pictures import write_figure

SCENES = sorted(data_path("cave").iterdir())
CAMERA = bandlift.load_camera(data_path("cameras/nikon_d700.csv"))


@cache
def scene(index):
    """Return a scene on the paper's bands, without the border that holds CAVE's dead columns."""
    cube = bandlift.read_cube(SCENES[index % len(SCENES)])
    return bandlift.Cube(cube.data[8:-8, 8:-8, 2:-1].copy(), cube.wavelengths[2:-1])


def train(index=0, method="gp", **settings):
    return bandlift.train([scene(index + step) for step in range(1, 6)], method, **settings)


def recover(photo, model, std=False):
    return bandlift.recover(photo, camera=CAMERA, illuminant="E", model=model, std=std)


def speed():
    import spams

    train(sweeps=1, iterations=1)  # compile, and read the scenes
    rng = np.random.default_rng(0)
    training, cpu, model = timed(train)
    print(f"Training: {cpu:.0f} s of CPU")
    draws = 1000 * timed(lambda: rng.standard_normal(2_000_000), 5).wall
    print(f"Training: {training:.1f} s, {training / draws:.2f} times NumPy drawing 2e9 normals")

    photo = bandlift.simulate(scene(0), CAMERA, "E")
    pixels = photo.reshape(-1, 3).astype(np.float64)
    atoms = pixels[rng.choice(len(pixels), 100)]
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    peer = timed(lambda: spams.lasso(pixels.T, D=atoms.T, lambda1=1e-21, mode=1, pos=True), 3).wall
    ours = timed(lambda: recover(photo, model), 5).wall
    print(f"Recovery: {1000 * ours:.0f} ms, {peer / ours:.1f} times faster than SPAMS")


def sweep_time(sweeps=20, **settings):
    ticks = []
    train(
        sweeps=sweeps,
        iterations=20,
        progress=lambda *_: ticks.append(time.process_time()),
        **settings,
    )
    return (ticks[-1] - ticks[0]) / sweeps


def scaling():
    sweep_time(1)
    for name, values in (("pixel_fraction", (0.01, 0.02, 0.04)), ("atoms", (500, 1000, 2000))):
        times = [sweep_time(**{name: value}) for value in values]
        power = np.polyfit(np.log(values), np.log(times), 1)[0]
        listed = ", ".join(f"{1000 * t:.0f}" for t in times)
        print(f"{name} {values}: {listed} ms of CPU a sweep, growing as the power {power:.2f}")


def departures():
    scores = defaultdict(list)
    for index in range(len(SCENES)):
        truth, photo = scene(index).data, bandlift.simulate(scene(index), CAMERA, "E")
        gp, dl, arad = (train(index, method) for method in ("gp", "dl", "arad"))
        for model in (gp, replace(gp, weighting="none"), dl, arad):
            for outside in ("complete", "nearest"):
                cube = recover(photo, replace(model, outside=outside), std=True)
                errors = rmse(cube.data, truth, scale=255), sam(cube.data, truth)
                label = f"{model.method} | {getattr(model, 'weighting', '')} | {outside}"
                scores[label].append((*errors, coverage(cube.data, truth, std=cube.std)))
    print("| Method | weighting | outside | RMSE | SAM | Coverage |\n" + "|---" * 6 + "|")
    for label, rows in scores.items():
        print(f"| {label} | " + " | ".join(f"{x:.2f}" for x in np.mean(rows, axis=0)) + " |")


def trace():
    from matplotlib.figure import Figure

    columns = train().convergence()
    figure = Figure(figsize=(10, 3), dpi=100, layout="constrained")
    titles = {
        "rmse": "Residual RMSE, where white is 1",
        "atoms_per_pixel": "Processes in a pixel",
        "weight_precision": "Precision of the weights",
    }
    for axes, (name, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        axes.plot(columns[name].T, linewidth=0.8)
        axes.set(title=title, xlabel="Sweep", yscale="linear" if "pixel" in name else "log")
    write_figure(figure, "gp-trace.png")


if __name__ == "__main__":
    run_parts(speed, scaling, departures, trace, default=("speed", "scaling"))
