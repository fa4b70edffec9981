"""Optical flow between frames that measured different bands (Section 3 of the paper)."""

from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._wavelengths import interpolation_matrix
from bandlift.cube import Cube

FlowEstimator: TypeAlias = Callable[[Cube, Cube], Floats]
"""Returns the (rows, columns, 2) step in x and y from each pixel of one frame to the other."""

# The share of each of five bands in each cell of a 3x3 set, row by row (Figure 6a).
_CELLS = np.array(
    [
        [0.5, 0.5, 0, 0, 0],
        [1, 0, 0, 0, 0],
        [0.5, 0, 0, 0.5, 0],
        [0, 1, 0, 0, 0],
        [0, 0, 1, 0, 0],
        [0, 0, 0, 1, 0],
        [0, 0.5, 0, 0, 0.5],
        [0, 0, 0, 0, 1],
        [0, 0, 0, 0.5, 0.5],
    ]
)
_CONTRAST = 2000  # OpenCV damps the flow by a fixed amount, and finds none in images of 0-1
_THUMBNAIL = (12, 12)  # coarse enough for two frames to look alike before they are aligned
_REVERSED = -0.4


def spatio_spectral_image(bands: Floats) -> Floats:
    """Return (rows, columns, bands) as one image in which each pixel is a 3x3 set of its bands.

    Five bands fill the centre and the sides, and a corner is the mean of the two sides beside
    it. Fewer bands are interpolated to five, and more are averaged with their neighbours.
    """
    rows, columns, count = bands.shape
    given, five = np.linspace(0, 1, count), np.linspace(0, 1, 5)
    shares = (
        interpolation_matrix(given, five) if count <= 5 else interpolation_matrix(five, given).T
    )
    cells = (_CELLS @ (shares / shares.sum(axis=1, keepdims=True))).astype(np.float32)
    sets = np.einsum("yxb,ijb->yixj", bands, cells.reshape(3, 3, count))
    return np.asarray(sets.reshape(3 * rows, 3 * columns))


def comparable_bands(first: Cube, second: Cube) -> tuple[Floats, Floats]:
    """Return the bands of two frames that are each other's nearest, made to look alike.

    Each has mean 0 and variance 1, which evens out the lamp and the filter's gains. One whose
    contrast is the reverse of its partner's is negated.
    """
    gaps = np.abs(first.wavelengths[:, None] - second.wavelengths)
    partners = gaps.argmin(axis=1)
    mutual = np.flatnonzero(gaps.argmin(axis=0)[partners] == np.arange(len(partners)))
    ours = [standardised(first.data[..., band]) for band in mutual]
    theirs = [standardised(second.data[..., band]) for band in partners[mutual]]
    theirs = [-b if _is_reversed(a, b) else b for a, b in zip(ours, theirs, strict=True)]
    return np.stack(ours, axis=-1), np.stack(theirs, axis=-1)


def mosaic_flow(first: Cube, second: Cube) -> Floats:
    """Return Farnebäck's flow between two frames' spatio-spectral images, in frame pixels."""
    images = map(spatio_spectral_image, comparable_bands(first, second))
    # The polynomials must span several sets, or they fit the pattern of the sets, which is still.
    flow = _farneback(*images, window=17, radius=9, sigma=3.0)
    return np.asarray(cv2.resize(flow, first.shape[1::-1], interpolation=cv2.INTER_AREA) / 3)


def band_flow(first: Cube, second: Cube, wavelength: float) -> Floats:
    """Return Farnebäck's flow from the one band of the first frame nearest to a wavelength."""
    band = np.abs(first.wavelengths - wavelength).argmin(keepdims=True)
    single = Cube(first.data[..., band], first.wavelengths[band])
    images = (bands[..., 0] for bands in comparable_bands(single, second))
    return _farneback(*images, window=7, radius=3, sigma=1.0)


def warp(image: Floats, flow: Floats) -> Floats:
    """Return (rows, columns, channels) sampled where a flow points. Its edges extend outwards."""
    places = landing_places(flow)
    # OpenCV rounds the places to 1/32 of a pixel unless it is given 1, 3 or 4 channels.
    planes = [
        cv2.remap(plane, places[0], places[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for plane in np.ascontiguousarray(np.moveaxis(image, -1, 0), dtype=np.float32)
    ]
    return np.stack(planes, axis=-1)


def box_mean(bands: Floats, side: int) -> Floats:
    """Return each band's mean over a square about each pixel, for any number of bands."""
    return np.stack([cv2.blur(band, (side, side)) for band in np.moveaxis(bands, -1, 0)], axis=-1)


def landing_places(flow: Floats) -> Floats:
    """Return the x and the y at which each pixel lands, (2, rows, columns)."""
    places = np.indices(flow.shape[:2], np.float32)[::-1] + np.moveaxis(flow, -1, 0)
    return np.ascontiguousarray(places, dtype=np.float32)


def _farneback(*images: Floats, window: int, radius: int, sigma: float) -> Floats:
    first, second = (_CONTRAST * image for image in images)
    flow = np.zeros((*first.shape, 2), np.float32)
    cv2.calcOpticalFlowFarneback(first, second, flow, 0.5, 8, window, 3, radius, sigma, 0)
    return flow


def standardised(band: Array) -> Floats:
    """Return a band with mean 0 and variance 1, or zeros if it is flat."""
    centred = band - band.mean(dtype=np.float64)
    return np.asarray(centred / (centred.std() or 1), np.float32)


def _is_reversed(first: Floats, second: Floats) -> bool:
    a, b = (
        standardised(cv2.resize(band, _THUMBNAIL, interpolation=cv2.INTER_AREA))
        for band in (first, second)
    )
    return bool(np.mean(a * b) < _REVERSED)
