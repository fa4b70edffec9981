"""What a chart, or a raw file's colour matrix, is worth: a simulation over the measured cameras.

Each camera photographs a slightly imperfect chart under each illuminant. The prior over spectral
sensitivities leaves out every camera of the same maker. The score is on Munsell chips, which no fit
has seen.
Needs BANDLIFT_DATA.
"""

import argparse
from collections import defaultdict
from functools import cache

import numpy as np
from _measure import data_path

import bandlift
from bandlift.calibration import _fitting as families
from bandlift.calibration._charts import COLORCHECKER, chart_spectra
from bandlift.calibration._pairs import CHART, Pairs
from bandlift.calibration._white import illuminant_for_white, matrix_camera, predicted_white
from bandlift.cli._terminal import print_table
from bandlift.formats._sensors import all_cameras
from bandlift.models._base import Conditions
from bandlift.sensors._camera import GRID, fit_camera_prior
from bandlift.sensors._colorimetry import SRGB_TO_XYZ, observer, srgb_matrix, xyz_matrix
from bandlift.sensors._matrix import band_responses
from bandlift.sensors._sensor import Sensor

SPECTRA = data_path("spectra")
ILLUMINANTS = ("D65", "5200K", "2900K", "LED-B3", "FL3.8")  # a fit tries only two of these
MODEL = bandlift.load_model()
D65 = bandlift.load_illuminant("D65")
CAMERAS = all_cameras()
CHIPS = np.loadtxt(SPECTRA / "test-only/munsell.reflect").reshape(-1, 101)[::3]


def resampled(spectra, source, target):
    return np.array([np.interp(target, source, spectrum) for spectrum in spectra])


MUNSELL = resampled(CHIPS, np.arange(380, 781, 4), GRID)
TRUTH = resampled(MUNSELL, GRID, MODEL.wavelengths)
EVERYDAY = np.vstack(
    [
        resampled(table.data[:, 0], table.wavelengths, GRID)
        for table in map(bandlift.read_spectra, sorted((SPECTRA / "vrhel").glob("*.mat")))
    ]
)


@cache
def prior_without(maker):
    return fit_camera_prior([camera for camera in CAMERAS if not camera.name.startswith(maker)])


def recovered(colours, camera, illuminant):
    conditions = Conditions(Sensor.of(camera, illuminant, MODEL.wavelengths), denoise=False)
    return MODEL.recover_colours(colours, conditions)[0]


def imperfect_chart(rng):
    """Patches 2% off in lightness and 1% in tilt, under light that slopes by 5%."""
    tilts = rng.normal(0, 0.01, (24, 1)) * np.linspace(-1, 1, len(GRID))
    light = np.tile(np.linspace(-0.025, 0.025, 6), 4)[:, None]
    return chart_spectra(GRID) * (1 + rng.normal(0, 0.02, (24, 1)) + tilts + light)


def colour_matrix(source, target):
    """Fit a matrix between two sensors as a maker might, keeping white exact."""
    surfaces = np.vstack([EVERYDAY, np.full(len(GRID), 100.0)])
    return np.linalg.lstsq(surfaces @ source.T, surfaces @ target.T)[0].T


def developed(linear):
    """A camera's rendering: more saturation, an S-shaped curve and sRGB's gamut."""
    grey = linear @ SRGB_TO_XYZ[1][:, None]
    vivid = (grey + 1.12 * (linear - grey)).clip(0) ** 1.35
    return 1.15 * vivid / (vivid + 0.35)


def calibrated(chart, chips, family, is_developed=False):
    pairs = Pairs.of(
        CHART, COLORCHECKER.names, chart, chart_spectra(GRID), GRID, COLORCHECKER.cells
    )
    fit = families.FamilyFitter(pairs, family, np.ones(chart.shape), is_developed).solve()
    colours = fit.response.corrected(fit.response.linearised(chips))
    return recovered(colours, fit.camera, fit.illuminant)


def recoveries(camera, illuminant, rng):
    """Return the chips as recovered by each route. The first knows everything."""
    prior, illuminants = prior_without(camera.name.split()[0]), families.common_illuminants()
    sensor = band_responses(camera, illuminant, GRID)
    sensor /= sensor.sum(axis=1).max()
    white, chips, chart = sensor.sum(axis=1), MUNSELL @ sensor.T, imperfect_chart(rng) @ sensor.T
    matrix = colour_matrix(xyz_matrix(D65, GRID), band_responses(camera, D65, GRID))
    implied = matrix_camera(matrix, "matrix", prior)
    blend = bandlift.Camera(observer().wavelengths, matrix @ observer().curves)
    to_srgb = colour_matrix(sensor, srgb_matrix(illuminant, GRID))
    jpeg_chart, jpeg_chips = developed(chart @ to_srgb.T), developed(chips @ to_srgb.T)
    known = families.known_camera(camera, illuminants, families.RAW_TINT)
    unknown = families.unknown_camera(prior, "unknown", illuminants, families.RAW_TINT)
    rendered = families.developed_colours(illuminants, families.ANY_TINT)
    return {
        "raw: all known": recovered(chips / white, camera, illuminant),
        "raw: chart, true sensitivities": calibrated(chart, chips, known),
        "raw: chart alone": calibrated(chart, chips, unknown),
        "raw: matrix, true illuminant and white": recovered(chips / white, implied, illuminant),
        "raw: matrix, true white": recovered(
            chips / white, implied, illuminant_for_white(implied, white)[0]
        ),
        "raw: matrix, true illuminant": recovered(
            chips / predicted_white(implied, illuminant), implied, illuminant
        ),
        "raw: matrix times observer, true illuminant and white": recovered(
            chips / white, blend, illuminant
        ),
        "developed: white patch": recovered(0.91 * jpeg_chips / jpeg_chart[18], None, D65),
        "developed: chart, D65 assumed": calibrated(
            jpeg_chart,
            jpeg_chips,
            families.developed_colours([(D65, 1.0)], families.ANY_TINT),
            True,
        ),
        "developed: chart": calibrated(jpeg_chart, jpeg_chips, rendered, True),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="use only every nth camera")
    cameras = CAMERAS[:: parser.parse_args().every]
    rng, scores = np.random.default_rng(0), defaultdict(list)
    for camera in cameras:
        for illuminant in map(bandlift.load_illuminant, ILLUMINANTS):
            routes = recoveries(camera, illuminant, rng)
            ideal = next(iter(routes.values()))
            for route, spectra in routes.items():
                added = np.mean(np.sum((spectra - ideal) ** 2, axis=1) / np.sum(ideal**2, axis=1))
                errors = bandlift.sam(spectra, TRUTH), bandlift.rmse(spectra, TRUTH), added
                scores[route].append(errors)
    rows = [
        (
            "route",
            *(f"SAM {illuminant}" for illuminant in ILLUMINANTS),
            "SAM",
            "RMSE",
            "added error",
        )
    ]
    for route, errors in scores.items():
        sam, rmse, added = np.reshape(errors, (len(cameras), len(ILLUMINANTS), 3)).T
        angles = (f"{angle:.2f}" for angle in (*sam.mean(axis=1), sam.mean()))
        rows.append((route, *angles, f"{rmse.mean():.4f}", f"{np.sqrt(added.mean()):.3f}"))
    print_table(rows)


if __name__ == "__main__":
    main()
