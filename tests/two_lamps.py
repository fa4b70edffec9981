"""A painting, photographed under two lamps."""

import cv2
import numpy as np
from made_up import GRID

import bandlift
from bandlift import Camera, Capture
from bandlift.calibration._charts import chart_spectra

CAMERA = Camera(GRID, np.exp(-(((GRID - np.array([[610], [540], [460]])) / 45) ** 2)))
SIDE = 96


def painting(seed=0):
    """Tiles of measured paints, with a grain that can be tracked."""
    rng = np.random.default_rng(seed)
    tiles = chart_spectra(GRID)[rng.integers(0, 24, (8, 8))].repeat(12, 0).repeat(12, 1)
    grain = 1 + cv2.GaussianBlur(rng.normal(0, 0.5, (SIDE, SIDE)), (0, 0), 1.5)
    return bandlift.Cube(cv2.GaussianBlur(tiles * grain[..., None], (0, 0), 1.2), GRID)


SCENE = painting()
DAY, LAMP = (
    bandlift.simulate(SCENE, CAMERA, name, noise=3e-4, seed=seed)
    for seed, name in enumerate(("D65", "A"))
)
POSE = cv2.getRotationMatrix2D((48, 48), 0.8, 1.004) + np.array([[0, 0, 2.4], [0, 0, -1.3]])


def moved(photo, pose=POSE):
    flags = {"flags": cv2.INTER_LANCZOS4, "borderMode": cv2.BORDER_REFLECT}
    return cv2.warpAffine(photo, pose, (SIDE, SIDE), **flags)


def pair(second):
    return [Capture(DAY, illuminant="D65"), Capture(second, illuminant="A")]


def error(cube, area=np.s_[6:-6, 6:-6]):
    return np.sqrt(np.mean((cube.data - SCENE.data)[area][..., 2:27] ** 2))
