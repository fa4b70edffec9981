"""What each kind of evidence buys, on one scene whose spectra are known."""

from typing import Any

import cv2
import numpy as np

from bandlift._aliases import Floats
from bandlift.calibration._capture import Capture
from bandlift.calibration._spots import Spots
from bandlift.cube import Cube
from bandlift.models._base import Model
from bandlift.photo._forward import simulate
from bandlift.photo._recovery import recover
from bandlift.photo._suggestions import suggest_spots
from bandlift.reduction import Reduction

CAMERA = "Nikon D700"
_NOISE, _SPOTS, _SPOT_SIZE, _BINNING = 0.001, 12, 3, 16


def ladder(scene: Cube, model: Model | None = None) -> dict[str, Cube]:
    """Photograph a scene in daylight, and recover it alone and with each kind of evidence.

    The second photo, under tungsten, is moved by a few pixels and unevenly lit.
    """
    photo = simulate(scene, CAMERA, "D65", noise=_NOISE)
    first = Capture(photo)
    second = Capture(hand_held(simulate(scene, CAMERA, "A", noise=_NOISE, seed=1)), illuminant="A")
    places = suggest_spots(photo, _SPOTS, size=_SPOT_SIZE, camera=CAMERA, model=model)
    reach = _SPOT_SIZE // 2
    squares = [scene.data[y - reach : y + reach + 1, x - reach : x + reach + 1] for x, y in places]
    spots = Spots(places, np.mean(squares, axis=(1, 2)), scene.wavelengths, size=_SPOT_SIZE)
    coarse = Reduction(binning=_BINNING).apply(scene)

    def recovered(*captures: Capture, **evidence: Any) -> Cube:
        return recover(captures, out=None, camera=CAMERA, model=model, std=True, **evidence)

    return {
        "A photo": recovered(first),
        "With a second lamp": recovered(first, second),
        f"With {_SPOTS} spots": recovered(first, spots=spots),
        f"With a cube at 1/{_BINNING} size": recovered(first, coarse=coarse),
    }


def hand_held(photo: Floats) -> Floats:
    """Return a photo moved by a few pixels, and unevenly lit."""
    rows, columns, _ = photo.shape
    pose = cv2.getRotationMatrix2D((columns / 2, rows / 2), 0.2, 1)
    pose[:, 2] += np.array([1.6, -2.3])
    moved = cv2.warpAffine(photo, pose, (columns, rows), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
    return np.asarray(moved * np.linspace(0.8, 0.95, columns, dtype=np.float32)[:, None])
