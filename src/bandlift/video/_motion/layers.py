"""Finding the parts of a scene that move as one, each with an affine motion.

Dense flow is good to a few tenths of a pixel and blurs outlines. A motion that a whole surface
shares can be measured ten times as well, and holds right up to the surface's edge.
"""

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift.video._motion.guides import Guide

_MOST_LAYERS = 4
FEWEST_POINTS = 24
_MOST_POINTS = 1500
_MOST_PATCHES = 300
_STEPS = 4  # of Gauss-Newton
_PATCH = np.mgrid[-4:5, -4:5].reshape(2, -1)[::-1]  # (x, y) offsets


def find_layers(
    first: Guide, second: Guide, points: Array, targets: Floats, known: list[Floats]
) -> list[Floats]:
    """Return the `known` 2x3 motions, then others that explain matches, (count, 2) in x and y."""
    motions = list(known)
    for _ in range(_MOST_LAYERS + 1):
        if len(motions) == _MOST_LAYERS or len(points) < FEWEST_POINTS:
            break
        few = evenly(len(points), _MOST_POINTS)
        motion: Array = cv2.estimateAffine2D(
            points[few].astype(np.float32), targets[few], ransacReprojThreshold=0.5, maxIters=500
        )[0]
        if motion is None or not _is_plausible(motion):
            break
        members = _explained(motion, points, targets, 0.7)
        if members.sum() < FEWEST_POINTS:
            break
        motion = refine(motion, first, second, points[members])
        reached = moved(motion, points[members])
        if all(_explained(old, points[members], reached, 0.7).mean() < 0.8 for old in motions):
            motions.append(motion)
        rest = ~(members | _explained(motion, points, targets, 1.0))
        points, targets = points[rest], targets[rest]
    return motions


def refine(motion: Floats, first: Guide, second: Guide, points: Array) -> Floats:
    """Return a motion improved by Gauss-Newton steps on the patches around some points.

    Each patch has its own gain and offset, so contrast may differ between the bands or reverse.
    """
    rows, columns = first.grey.shape
    points = points[evenly(len(points), _MOST_PATCHES)]
    x = np.clip(points[:, :1] + _PATCH[0], 0, columns - 1)
    y = np.clip(points[:, 1:] + _PATCH[1], 0, rows - 1)
    template, gradient = _centred(first.grey[y, x]), _centred(first.gradient[:, y, x])
    centre = points.mean(axis=0)
    basis = np.column_stack([points - centre, np.ones(len(points))])
    for _ in range(_STEPS):
        to_x, to_y = ((a * x + b * y + c).astype(np.float32) for a, b, c in motion)
        seen = _centred(
            cv2.remap(second.grey, to_x, to_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        )
        seen /= np.sqrt((seen * seen).sum(axis=-1, keepdims=True)) + 1e-9
        misfit, free = (a - seen * (a * seen).sum(-1, keepdims=True) for a in (template, gradient))
        unexplained = (misfit * misfit).mean(axis=-1)
        explained = 1 - unexplained / ((template * template).mean(axis=-1) + 1e-12)
        weights = explained**4 / (unexplained + first.edge_noise**2)
        hessians = np.einsum("inp,jnp->nij", free, free) * weights[:, None, None]
        gradients = np.einsum("inp,np->ni", free, misfit) * weights[:, None]
        outer = basis[:, :, None] * basis[:, None]
        normal = np.einsum("nij,nab->iajb", hessians, outer).reshape(6, 6) + 10 * np.eye(6)
        step = np.linalg.solve(normal, np.einsum("ni,na->ia", gradients, basis).ravel()).reshape(
            2, 3
        )
        step[:, 2] -= step[:, :2] @ centre
        better = motion + motion[:, :2] @ step
        if not _is_plausible(better):
            break
        motion = better
    return motion


def moved(motion: Floats, points: Array) -> Floats:
    """Return where a motion takes points, (count, 2)."""
    return np.asarray(points[:, :1] * motion[:, 0] + points[:, 1:] * motion[:, 1] + motion[:, 2])


def evenly(count: int, most: int) -> Array:
    """Return at most this many indices, spread over ``range(count)``."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _explained(motion: Floats, points: Array, targets: Floats, tolerance: float) -> Mask:
    return np.asarray(((moved(motion, points) - targets) ** 2).sum(axis=1) < tolerance**2)


def _is_plausible(motion: Array) -> bool:
    return bool(np.abs(motion[:, :2] - np.eye(2)).max() < 0.4)


def _centred(patches: Array) -> Floats:
    return np.asarray(patches - patches.mean(axis=-1, keepdims=True))
