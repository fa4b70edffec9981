"""Photos of a ColorChecker beside other surfaces, made from known spectra."""

import cv2
import numpy as np
import tifffile

from bandlift import Camera, load_illuminant
from bandlift.calibration._charts import chart_spectra
from bandlift.sensors._camera import GRID
from bandlift.sensors._colorimetry import encode_srgb, srgb_matrix, xyz_matrix
from bandlift.sensors._matrix import band_responses


def _bell(peak, width):
    return np.exp(-0.5 * ((GRID - peak) / width) ** 2)


CAMERA = Camera(
    GRID,
    [0.6 * _bell(605, 28) + 0.05 * _bell(520, 60), _bell(532, 42), 0.85 * _bell(462, 32)],
    "bell camera",
)
SUBJECTS = np.array(
    [0.1 + 0.5 * _bell(700, 90), 0.08 + 0.3 * _bell(540, 60), 0.15 + 0.4 * _bell(450, 80)]
)
SUBJECT_PLACES = ((15, 40), (15, 160), (15, 280))
"""Each subject's (row, column) at the default size."""
CORNERS = np.array([[70.0, 60], [256, 66], [250, 196], [64, 184]])
"""Around the patches and half a gap: dark skin, bluish green, black, white."""


def sensor(lamp="D65", camera=CAMERA):
    """Return the unbalanced matrix, with a white whose largest channel is 1."""
    if camera is None:
        return srgb_matrix(load_illuminant(lamp), GRID)
    responses = band_responses(camera, load_illuminant(lamp), GRID)
    return responses / responses.sum(axis=1).max()


def scene(matrix, corners=CORNERS, shape=(240, 320), patch_light=1.0):
    """Return a linear photo of the chart, if it has corners, under a row of subjects."""
    white = matrix.sum(axis=1)
    photo = np.tile(0.2 * white, (*shape, 1)).astype(np.float32)
    for (_, column), subject in zip(SUBJECT_PLACES, SUBJECTS, strict=True):
        photo[:30, column - 30 : column + 30] = matrix @ subject
    if corners is None:
        return photo
    patches = (chart_spectra(GRID) @ matrix.T * np.reshape(patch_light, (-1, 1))).reshape(4, 6, -1)
    rows, columns = np.indices(shape) + 0.5
    to_cells = cv2.getPerspectiveTransform(
        np.float32(corners), np.float32([[0, 0], [6, 0], [6, 4], [0, 4]])
    )
    cells = cv2.perspectiveTransform(np.dstack([columns, rows]), to_cells)
    from_centre = np.abs(cells - (3, 2))
    photo[(from_centre < (3.3, 2.3)).all(axis=2)] = 0.015 * white
    painted = (from_centre < (3, 2)).all(axis=2) & (np.abs(cells % 1 - 0.5) < 0.42).all(axis=2)
    x, y = cells[painted].astype(int).T
    photo[painted] = patches[y, x]
    return photo


def developed(linear):
    """Return 8-bit sRGB with a camera's contrast and saturation."""
    grey = linear.mean(axis=2, keepdims=True)
    vivid = (grey + 1.1 * (linear - grey)).clip(0) ** 1.3
    return np.round(255 * encode_srgb(1.2 * vivid / (vivid + 0.45))).astype(np.uint8)


def subjects_in(cube):
    return np.array([cube.data[place] for place in SUBJECT_PLACES])


def colour_matrix(camera=CAMERA):
    """Return a maker's matrix from XYZ, fitted to smooth surfaces in daylight."""
    surfaces = np.array([0.1 + _bell(peak, 50) for peak in range(380, 740, 20)])
    xyz = surfaces @ xyz_matrix(load_illuminant("D65"), GRID).T
    return np.linalg.lstsq(xyz, surfaces @ sensor("D65", camera).T)[0].T


def write_raw(path, linear, *, name="Acme One", white=None, matrix=None):
    def rationals(values):
        return [part for value in np.ravel(values) for part in (round(value * 1e4), 10**4)]

    make, model = name.split(" ", 1)
    tags = [
        (271, "s", 0, make),
        (272, "s", 0, model),
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, (0, 1, 1, 2)),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50717, "H", 1, 60000),
    ]
    if matrix is not None:
        tags.append((50721, "2i", 9, rationals(matrix)))
    if white is not None:
        tags.append((50728, "2I", 3, rationals(white)))
    rows, columns = np.indices(linear.shape[:2])
    mosaic = np.round(60000 * linear[rows, columns, rows % 2 + columns % 2].clip(0, 1))
    tifffile.imwrite(path, mosaic.astype("u2"), photometric="cfa", extratags=tags)
    return path
