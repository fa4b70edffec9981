"""Finding a ColorChecker in a photo, with OpenCV's detector or from its corners."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Bytes, Floats
from bandlift._compiled import in_parallel, thread_count
from bandlift.calibration._chart.grid import Patches, pitch, read_patches
from bandlift.calibration._chart.target import chart_spectra
from bandlift.calibration._sampling import shrink
from bandlift.errors import InputError
from bandlift.formats._photos import Photo
from bandlift.sensors._camera import Camera
from bandlift.sensors._camera_prior import GRID, bundled_camera_prior
from bandlift.sensors._colorimetry import encode_srgb, srgb_matrix
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._matrix import band_responses

_OVERVIEW_SIDE, _DETECTOR_SIDE, _SMALLEST_TILE = 3000, 1000, 400
_ZOOMS = (1, 2, 4)
_SURE, _PLAUSIBLE = 0.92, 0.75
_LEAST_PITCH = 4
_RGB_PEAKS = (600, 540, 460)


def find_chart(photo: Photo, camera: Camera | None) -> Patches:
    """Search the whole photo, and then ever smaller parts of it."""
    overview = shrink(photo, -(-max(photo.shape[:2]) // _OVERVIEW_SIDE))
    picture, reference = overview.pixels, _reference(photo, camera)
    if camera is not None:
        peaks = camera.wavelengths[camera.curves.argmax(axis=1)]
        picture = picture[..., [np.abs(peaks - peak).argmin() for peak in _RGB_PEAKS]]
    for zoom in _ZOOMS:
        plausible = []
        for outline in (box * overview.block for box in _detections(picture, zoom)):
            if _is_near(photo, outline) and _is_quadrilateral(outline):
                patches = read_patches(photo, outline, reference)
                if patches.likeness >= _SURE:
                    return patches
                if patches.likeness >= _PLAUSIBLE:
                    plausible.append(patches)
        if plausible:
            return max(plausible, key=lambda patches: patches.likeness)
    raise InputError(
        f"Found no ColorChecker chart in {photo.name}: it is missing, small, partly hidden, "
        "clipped or in deep shadow. If all its patches show, give the chart's four corners "
        "(--chart-corners)."
    )


def chart_at(photo: Photo, camera: Camera | None, corners: ArrayLike) -> Patches:
    """Read the chart inside four (x, y) corners, which may come in any order."""
    points = np.array(corners, float)
    offsets = points - points.mean(axis=0)
    outline = points[np.argsort(np.arctan2(offsets[:, 1], offsets[:, 0]))]
    if not _is_near(photo, outline):
        raise InputError(
            f"The chart's corners are not inside {photo.name}, which is {photo.shape[1]} x "
            f"{photo.shape[0]} pixels. Give each x and y from the top left of the upright photo."
        )
    if not _is_quadrilateral(outline):
        raise InputError(
            f"The corners given for {photo.name} do not enclose a chart whose patches are at "
            f"least {_LEAST_PITCH} pixels wide. Give the four outer corners of its patches."
        )
    patches = read_patches(photo, outline, _reference(photo, camera))
    if patches.likeness < _PLAUSIBLE and not patches.clipped.any():
        raise InputError(
            f"The colours inside the corners given for {photo.name} are not a ColorChecker's: the "
            "chart is missing there, cut off or partly in deep shadow. Give the outer corners of "
            "its patches, as x, y from the top left of the upright photo."
        )
    return patches


def _is_near(photo: Photo, outline: Floats) -> bool:
    places, middle = outline / photo.shape[1::-1], outline.mean(axis=0) / photo.shape[1::-1]
    return bool(np.all(np.abs(places - 0.5) < 0.75) and np.all(np.abs(middle - 0.5) < 0.5))


def _is_quadrilateral(outline: Floats) -> bool:
    return pitch(outline) >= _LEAST_PITCH and cv2.isContourConvex(outline.astype(np.float32))


def _reference(photo: Photo, camera: Camera | None) -> Floats:
    """Return roughly what the patches read."""
    if camera is not None:
        curves = band_responses(camera, standard_illuminant("E"), GRID)
    elif photo.space == "srgb":
        curves = srgb_matrix(standard_illuminant("D65"), GRID)
    else:
        curves = bundled_camera_prior().mean
    return chart_spectra(GRID) @ curves.T


def _detections(picture: Floats, zoom: int) -> Iterator[Floats]:
    """Yield the outlines that the detector proposes in overlapping tiles of an RGB picture."""
    size = np.array(picture.shape[1::-1])
    extent = size // zoom
    if extent.min() < 4 * _LEAST_PITCH or (zoom > 1 and extent.max() < _SMALLEST_TILE):
        return
    scale = _DETECTOR_SIDE / extent.max()
    places = product(np.linspace(0, 1, 2 * zoom - 1), repeat=2)
    corners = [((size - extent) * place).astype(int) for place in places]
    tiles = list(product(corners, (0.99, 0.7) if zoom == 1 else (0.97,)))

    def search(first: int, offset: int, _: int) -> list[Floats]:
        (left, top), white_quantile = tiles[first + offset]
        tile = picture[top : top + extent[1], left : left + extent[0]]
        boxes = _detect(_developed(tile, scale, white_quantile))
        return [box / scale + (left, top) for box in boxes]

    # A round of threads at a time, so that a chart in an early tile ends the search.
    for first in range(0, len(tiles), thread_count()):
        count = min(thread_count(), len(tiles) - first)
        for boxes in in_parallel(partial(search, first), count):
            yield from boxes


def _developed(tile: Floats, scale: float, white_quantile: float) -> Bytes:
    """Return the bright, balanced, 8-bit BGR picture that the detector expects."""
    size = np.maximum(np.round(np.array(tile.shape[1::-1]) * scale), 1).astype(int).tolist()
    tile = np.nan_to_num(tile)
    if scale < 1:  # the arithmetic is done at whichever size is smaller
        tile = np.asarray(cv2.resize(tile, size, interpolation=cv2.INTER_AREA), np.float32)
    white = np.quantile(tile[::4, ::4], white_quantile, axis=(0, 1)).clip(1e-12)
    encoded = encode_srgb(np.divide(tile, white, dtype=np.float32))
    picture = np.ascontiguousarray(255 * encoded[..., ::-1], np.uint8)
    return np.asarray(cv2.resize(picture, size), np.uint8)


def _detect(picture: Bytes) -> list[Floats]:
    cv2.setRNGSeed(0)  # each thread has its own generator
    detector = cv2.mcc.CCheckerDetector.create()
    detector.setColorChartType(cv2.mcc.MCC24)
    try:
        found = detector.process(picture, 3)
    except cv2.error:  # it asserts on some pictures that hold no chart
        return []
    charts = detector.getListColorChecker() if found else []
    return [np.array(chart.getBox(), float) for chart in sorted(charts, key=lambda c: c.getCost())]
