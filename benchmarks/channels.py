"""The mixture's fast path for any number of channels, beside its closed form and a matrix product.

Run: python benchmarks/channels.py [accuracy] [speed]. The data comes from BANDLIFT_DATA.
With NUMBA_NUM_THREADS=1 the times are processor time.
"""

import numpy as np
from _measure import cave_scene, data_path, run_parts, table, timed
from threadpoolctl import threadpool_limits

import bandlift
from bandlift._compiled import thread_count
from bandlift.models import Conditions

GRID = np.arange(400.0, 701.0, 10.0)
MODEL = bandlift.load_model()


def sensors():
    camera = bandlift.load_camera(data_path("cameras/nikon_d700.csv"))
    shots = [bandlift.Sensor.of(camera, bandlift.load_illuminant(n), GRID) for n in ("D65", "A")]
    yield "Two illuminants", bandlift.Sensor.stack(shots).with_noise([0.0005] * 3 + [0.002] * 3)
    for channels, width, noise in ((4, 35, 0.001), (16, 25, 0.005)):
        matrix = np.exp(-(((GRID - np.linspace(430, 670, channels)[:, None]) / width) ** 2))
        yield f"{channels} bands", bandlift.Sensor(matrix / matrix.sum(1)[:, None], GRID, noise)


def scene(name):
    return cave_scene(name).data[8:-8, 8:-8]


def conditions_of(sensor, photo):
    pixels = photo.reshape(-1, sensor.channels)
    return Conditions(sensor, shape=photo.shape[:2], sample=pixels[:: len(pixels) // 30_000])


def estimate(estimator, photo, with_std=True):
    data = np.empty((*photo.shape[:2], len(GRID)), np.float32)
    std, flags = np.empty_like(data) if with_std else None, np.zeros(photo.shape[:2], np.uint8)
    estimator.estimate(photo, data, std, flags)
    return data, std


def accuracy():
    """Munsell chips are in no photo's sample, so they stand for colours that the sample missed."""
    munsell = bandlift.read_spectra(data_path("spectra/test-only/munsell.reflect"))
    chips = munsell.resampled(GRID).data
    for label, sensor in sensors():
        rows = []
        for name in ("balloons", "hairs", "oil_painting", "pompoms", "sponges"):
            truth = scene(name)
            conditions = conditions_of(sensor, sensor.simulate(truth))
            estimators = MODEL.estimator(conditions), MODEL.estimator(Conditions(sensor))
            for spectra in (truth[3::7, 3::7], chips):
                photo = sensor.simulate(spectra, seed=1).astype(np.float32)
                results = [estimate(estimator, photo) for estimator in estimators]
                fast, exact = (bandlift.rmse(data, spectra) for data, _ in results)
                rows.append(fast / exact)
        ratios = (f"{np.mean(each):.2f}" for each in (rows[::2], rows[1::2]))
        table("Sensor | CAVE | Colours that the sample missed", [(label, *ratios)])


def fastest(job):
    timing = timed(job, 3)
    return timing.cpu if thread_count() == 1 else timing.wall


def time_sensor(label, sensor, tiles):
    photo = np.tile(sensor.simulate(scene("stuffed_toys")), (*tiles, 1))
    rgb, matrix = photo[..., :3].reshape(-1, 3).copy(), np.ones((3, len(GRID)), np.float32)
    with threadpool_limits(thread_count()):
        product = fastest(lambda: rgb @ matrix)
    conditions = conditions_of(sensor, photo)
    set_up, estimator = fastest(lambda: MODEL.estimator(conditions)), MODEL.estimator(conditions)
    plain = fastest(lambda: estimate(estimator, photo, with_std=False))
    with_std = fastest(lambda: estimate(estimator, photo))
    exact = fastest(lambda: estimate(MODEL.estimator(Conditions(sensor)), photo[:496:50]))
    print(
        f"{label}, {len(rgb) / 1e6:.1f} MP: set-up {set_up:.2f} s, then {plain:.2f} s, or "
        f"{with_std:.2f} s with std. With set-up, {(set_up + plain) / product:.1f} times "
        f"rgb @ matrix; the closed form would take {exact * len(photo) / 10 / product:.0f} times"
    )


def speed():
    for label, sensor in sensors():
        time_sensor(label, sensor, (6, 8))


if __name__ == "__main__":
    run_parts(accuracy, speed)
