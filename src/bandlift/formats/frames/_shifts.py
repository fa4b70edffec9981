"""Undoing the fixed shift of a band's image."""

import numpy as np

from bandlift._aliases import Floats, Mask


def unshifted(plane: Floats, shift: tuple[float, float]) -> Floats:
    """Move an image back by (x, y) pixels, repeating its edge where that leaves a gap."""
    if not any(shift):
        return plane

    import cv2

    motion = np.array([[1, 0, shift[0]], [0, 1, shift[1]]], np.float64)
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    moved = cv2.warpAffine(plane, motion, plane.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
    return np.asarray(moved, np.float32)


def uncovered(shape: tuple[int, ...], shift: tuple[float, float]) -> Mask:
    """Return that gap: the pixels that the band's image did not reach."""
    y, x = np.arange(shape[0]) + shift[1], np.arange(shape[1]) + shift[0]
    return np.logical_or.outer((y < -0.5) | (y > shape[0] - 0.5), (x < -0.5) | (x > shape[1] - 0.5))
