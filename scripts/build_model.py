"""Rebuild the bundled model from the folder in BANDLIFT_DATA. docs/model-card.md describes it.

With --validate, leave out each source in turn and score it instead.
Nothing under test-only/ is read.
"""

import argparse
import os
from dataclasses import asdict, replace
from pathlib import Path

import colour
import numpy as np

import bandlift
from bandlift.calibration._charts import chart_spectra
from bandlift.formats._spectra import read_spectra
from bandlift.models._base import TrainingSet
from bandlift.models._mixture.fitting import MixtureSettings, Pool, fit_pool

TARGET = Path(__file__).parents[1] / "src/bandlift/data/bundled_model.npz"
GRID = np.arange(400.0, 701.0, 10.0)
SETTINGS = MixtureSettings(components=36, fits=4, varied_fits=1, samples=20_000, floor=0.05)
ROUGHNESS = 0.073  # about the least with which --validate covers 75% of every source
SHARES = {
    "Paints": 0.55,
    "CAVE": 0.12,
    "NUS": 0.15,
    "Vrhel": 0.1,
    "NIST skin": 0.02,
    "CIE 224": 0.04,
    "ACES": 0.02,
}

# Each CAVE scene's ColorChecker, as (left, top, right, bottom). A scene not listed is not used.
CHARTS = {
    "balloons": (95, 0, 512, 105),
    "chart_and_stuffed_toy": (430, 110, 512, 512),
    "flowers": (0, 405, 385, 512),
    "glass_tiles": (230, 418, 512, 512),
    "hairs": (60, 0, 512, 102),
    "oil_painting": (445, 215, 512, 420),
    "pompoms": (450, 240, 512, 470),
    "real_and_fake_apples": (25, 0, 512, 142),
    "sponges": (25, 0, 512, 112),
    "stuffed_toys": (90, 290, 405, 512),
}
DARKEST_CAVE = 0.1  # below this, a noise floor curls both ends of CAVE's spectra upward
NEAR_COPY_DEGREES = np.repeat([3.0, 1.5], [18, 6])  # less for the greys: many things are grey
NEAR_COPY_RATIO = 1.25


def cave(folder):
    rng, samples = np.random.default_rng(0), []
    for name, (left, top, right, bottom) in CHARTS.items():
        scene = bandlift.read_cube(folder / f"{name}_ms").data
        usable = scene.mean(axis=2) > DARKEST_CAVE
        usable[top:bottom, left:right] = usable[:, :8] = False
        samples.append(rng.choice(scene[usable], 3000))
    return np.concatenate(samples)


def tables(*paths):
    return np.concatenate([read_spectra(path).resampled(GRID).data[:, 0] for path in paths])


def from_colour(spectra):
    return bandlift.Cube(spectra.values.T[None], spectra.wavelengths).resampled(GRID).data[0]


def mixed_paints(paints, count=6000):
    """Mix pairs of paints with a white and a dark grey one, by Kubelka and Munk's rule."""
    rng = np.random.default_rng(0)
    paints = np.clip(paints, 0.005, 0.98)
    absorption = (1 - paints) ** 2 / (2 * paints)
    middle = paints[:, 3:]
    greys = np.flatnonzero(middle.std(axis=1) < 0.1 * middle.mean(axis=1))
    white = absorption[paints.mean(axis=1).argmax()]
    first, second = rng.choice(absorption, (2, count))
    share, strength = rng.beta(0.4, 0.4, (count, 1)), rng.uniform(0, 1, (count, 1)) ** 2
    dulling = rng.uniform(0, 1, (count, 1)) ** 3
    mixed = strength * (share * first + (1 - share) * second) + (1 - strength) * white
    mixed = (1 - dulling) * mixed + dulling * absorption[rng.choice(greys, count)]
    return 1 + mixed - np.sqrt(mixed**2 + 2 * mixed)


def without_chart(spectra):
    """Drop near-copies of the ColorChecker, so that it stays a fair test."""
    chart = chart_spectra(GRID)
    lengths, chart_lengths = np.linalg.norm(spectra, axis=1)[:, None], np.linalg.norm(chart, axis=1)
    alike = spectra @ chart.T / (lengths * chart_lengths) > np.cos(np.radians(NEAR_COPY_DEGREES))
    as_bright = np.abs(np.log(lengths / chart_lengths)) < np.log(NEAR_COPY_RATIO)
    return spectra[~np.any(alike & as_bright, axis=1)]


def load_sources(data):
    shape = colour.SpectralShape(380, 780, 5)
    vrhel = sorted((data / "spectra/vrhel").glob("*.mat"))
    paints = tables(*(path for path in vrhel if "Paint" in path.name))
    sources = {
        "Paints": np.concatenate([paints, mixed_paints(paints)]),
        "CAVE": cave(data / "cave"),
        # Divided by its lamp, NUS radiance keeps traces of the lines of discharge lamps.
        "NUS": tables(*sorted((data / "spectra/nus").glob("Daylight*.mat"))),
        "Vrhel": tables(*(path for path in vrhel if "Paint" not in path.name)),
        "NIST skin": tables(data / "spectra/nist_skin.csv"),
        "CIE 224": from_colour(colour.quality.cfi2017.load_TCS_CIE2017(shape)),
        "ACES": from_colour(colour.characterisation.read_training_data_rawtoaces_v1()),
    }
    for name, spectra in sources.items():
        spectra = np.unique(spectra[np.isfinite(spectra).all(axis=1)], axis=0).astype(np.float64)
        sources[name] = without_chart(spectra[spectra.mean(axis=1) > 0.005])
    return sources


def fit(sources):
    pools = []
    for name, spectra in sources.items():
        each = np.ones(len(spectra))
        pool = Pool(spectra, each, 0.6 * each).balanced()
        pools.append(pool._replace(weights=SHARES[name] * pool.weights))
    model, _ = fit_pool(Pool.joined(pools), TrainingSet([], GRID), SETTINGS)
    counts = {name: len(spectra) for name, spectra in sources.items()}
    provenance = {"sources": counts, "seed": 0, "settings": asdict(SETTINGS)}
    return replace(model, roughness=ROUGHNESS, provenance=provenance)


def validate(sources):
    """Yield RMSE, SAM and coverage for each source, as sRGB under D65, by a model without it."""
    for name, spectra in sources.items():
        model = fit({other: sources[other] for other in sources if other != name})
        truth = bandlift.Cube(spectra[None], GRID)
        cube = bandlift.recover(bandlift.simulate(truth), model=model, std=True)
        scores = bandlift.rmse(cube, truth, scale=255), bandlift.sam(cube, truth)
        yield name, *scores, bandlift.coverage(cube, truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validate", action="store_true")
    validating = parser.parse_args().validate
    if "BANDLIFT_DATA" not in os.environ:
        parser.error("set BANDLIFT_DATA to the folder that docs/model-card.md describes")
    sources = load_sources(Path(os.environ["BANDLIFT_DATA"]))
    if not validating:
        fit(sources).save(TARGET, overwrite=True)
        print(f"Wrote {TARGET}: {TARGET.stat().st_size / 1000:.0f} kB")
        return
    print("| Spectra | RMSE / SAM | Coverage |\n|---|---|---|")
    for name, error, angle, coverage in validate(sources):
        print(f"| {name} | {error:.1f} / {angle:.1f} | {coverage:.0%} |")


if __name__ == "__main__":
    main()
