"""`match`: how often it is right beside the simplest method, its speed, and its peak memory.

Run: python benchmarks/matching.py [simulated] [real] [retouching] [speed]. It needs BANDLIFT_DATA.
"""

import warnings
from functools import partial

import cv2
import numpy as np
from _measure import cave_scene, cost, data_path, isolated, run_parts, table, timed

import bandlift

GRID = np.arange(400.0, 701.0, 10.0)
CAMERA = data_path("cameras/nikon_d700.csv")


def library(spectra):
    return bandlift.Cube(spectra[:, None], GRID)


def nearest(values, candidates):
    return np.linalg.norm(values[:, None] - candidates, axis=-1).argmin(axis=1)


def report(label, found, truth, baseline):
    """Print: right, probability, baseline; and the first two again where it gave a name."""
    best, probability = found.best[: len(truth), 0], found.probability[: len(truth), 0]
    is_right, is_named = best == truth, best >= 0
    shares = [each.mean() for each in (is_right, probability, baseline == truth)]
    shares += [each[is_named].mean() for each in (is_right, probability)]
    row = (
        label,
        "{:.0%} ({:.0%})".format(*shares),
        f"{shares[2]:.0%}",
        "{:.0%} ({:.0%})".format(*shares[3:]),
    )
    table("Readings | Right (probability) | Baseline | Where it gave a name", [row])


def simulated():
    """The baseline is the nearest spectrum as the camera sees it. It never says none."""
    camera = bandlift.load_camera(CAMERA)
    day, tungsten = (
        bandlift.Sensor.of(camera, bandlift.load_illuminant(name), GRID, noise=0.004)
        for name in ("D65", "A")
    )
    both = bandlift.Sensor.stack([day, tungsten])
    for name in ("artist_paints", "soils"):
        spectra = bandlift.read_spectra(data_path(f"spectra/libraries/{name}.csv")).resampled(GRID)
        spectra = np.random.default_rng(0).permutation(spectra.data[:, 0])
        numbers = np.arange(len(spectra))
        for sensor, count in ((day, 900), (both, 900), (both, 450), (both, 12)):
            readings, listed = sensor.simulate(spectra), spectra[:count]
            photo = np.vstack([readings, np.ones((8, sensor.channels))])[:, None]
            found = bandlift.match(photo, library(listed), camera=sensor, white=(0, 900, 1, 8))
            label = f"{name}, {count} listed, {'one lamp' if sensor is day else 'two'}"
            truth = np.where(numbers < count, numbers, -1)
            report(label, found, truth, nearest(readings, listed @ sensor.matrix.T))


def real():
    """The baseline is a linear regression from readings to spectra, and then the nearest."""

    def compare(label, seen, spectra, asked, listed, truth):
        profile = bandlift.calibrate(pairs=[(seen, library(spectra))])
        found = bandlift.match(asked[:, None], library(listed), profile=profile)
        seen, asked = (np.column_stack([each, np.ones(len(each))]) for each in (seen, asked))
        report(label, found, truth, nearest(asked @ np.linalg.lstsq(seen, spectra)[0], listed))

    def textile(name):
        readings = np.loadtxt(data_path(f"real/textiles/{name}_resp.txt"), delimiter=",")
        return readings, np.loadtxt(data_path(f"real/textiles/{name}.txt"))

    compare(
        "Real, 16 bands: polyester, from cotton",
        *textile("cotton"),
        *textile("poly"),
        np.arange(204),
    )
    for chart, lamp in (("sg", "fluorescent"), ("sg-outdoors", "room"), ("spyder", "tungsten")):
        readings, spectra = (
            np.genfromtxt(data_path(f"readings/{chart}/{name}.csv"), delimiter=",")[1:, 1:]
            for name in (lamp, "reflectance")
        )
        seen, asked = np.split(np.random.default_rng(0).permutation(len(spectra)), 2)
        label = f"Real RGB: {chart}, {lamp}"
        compare(label, readings[seen], spectra[seen], readings[asked], spectra, asked)


def retouching():
    """Twelve real paints, each with a stroke of another that daylight shows as nearly the same."""
    paints = bandlift.read_spectra(data_path("spectra/libraries/artist_paints.csv")).data[:, 0]
    day, lamp = (bandlift.simulate(library(paints), CAMERA, name)[:, 0] for name in ("D65", "A"))
    apart = [np.linalg.norm(each[:, None] - each, axis=2) for each in (day, lamp)]
    gain = np.where(apart[0] < 0.005, apart[1], 0)
    originals = np.argsort(-np.triu(gain).max(axis=1))[:12]
    is_stroke = np.tile(np.pad(np.ones((12, 12), bool), ((16, 4), (10, 10))), (3, 4))
    tiles = np.kron(np.arange(12).reshape(3, 4), np.ones((32, 32), int))
    numbers = np.where(is_stroke, np.triu(gain).argmax(axis=1)[originals][tiles], originals[tiles])
    rng, marks = (
        np.random.default_rng(0),
        {n: (n % 4 * 32 + 4, n // 4 * 32 + 4, 8, 8) for n in range(12)},
    )
    captures = [
        bandlift.Capture(rng.normal(readings[numbers], 0.001), illuminant=name)
        for readings, name in ((day, "D65"), (lamp, "A"))
    ]
    for count in (1, 2):
        is_none = bandlift.match(captures[:count], marks, camera=CAMERA).best < 0
        shares = [is_none[where].mean() for where in (is_stroke, ~is_stroke)]
        row = count, *(f"{share:.1%}" for share in shares)
        table("Lamps | Strokes called none | The rest", [row])


def _photo(size):
    photo = cv2.resize(bandlift.simulate(cave_scene("oil_painting"), CAMERA, "E"), size)
    for number, row in enumerate(photo):
        row += np.random.default_rng(number).normal(0, 0.002, row.shape)
    return photo


def _match(photo):
    chips = bandlift.read_spectra(data_path("spectra/test-only/munsell.reflect"))
    return bandlift.match(photo, chips.window(slice(1000)), camera=CAMERA, illuminant="E")


def _match_of_size(size):
    _match(_photo(size))


def speed():
    """A painting with no white, whose shading keeps many materials in question at each pixel."""
    _match_of_size((400, 300))
    photo, matrix = _photo((4000, 3000)), np.ones((3, 31), np.float32)
    floor = timed(lambda: (photo.reshape(-1, 3) @ matrix).shape, runs=3)
    ours = timed(partial(_match, photo), runs=2)
    peak = isolated(partial(_match_of_size, (4000, 3000))).peak_mib
    measured = f"{ours.wall:.1f} s, {ours.wall / floor.wall:.0f} products, {peak:.0f} MiB"
    cost("12 MP matched to 1,000 spectra", measured)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bandlift.Caveat)
    run_parts(simulated, real, retouching, speed)
