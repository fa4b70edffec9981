"""Aligning the bands of one still capture, such as a camera with a lens for each band takes."""

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._caveats import caveat, gathering
from bandlift._compiled import in_parallel
from bandlift.cube import Cube, Flag, nearest_band
from bandlift.errors import InputError
from bandlift.video._clip import fill_holes
from bandlift.video._motion.band_matching import (
    PERSPECTIVE,
    SMALLEST_SIDE,
    compressed,
    is_outside,
    largest_shift,
    match_bands,
    orientations,
    warped,
)
from bandlift.video._motion.estimation import dense_flow, pixel_grid

_NEGLIGIBLE = 0.1  # pixels: a band that is off by less is not resampled
_PARALLAX = 1.5  # pixels that a patch may lie from its place in the next band
_WINDOW = (21, 21)
_BETTER = 0.25  # how much better such a patch must correlate where the dense flow puts it
_MUCH_PARALLAX = 0.02  # of the picture


def align_bands(cube: Cube, reference: float | None = None) -> Cube:
    """Bring the bands of one capture into register, and flag what no single map can align.

    Each band gets a homography, which covers shift, rotation, magnification and tilt. Things at
    another distance from a camera with several lenses stay displaced: that is parallax.

    Args:
        cube: Bands that show one scene at one moment.
        reference: The wavelength in nm of the band that stays as it is. By default the middle one.

    Returns:
        A float32 cube. `Flag.UNMATCHED` marks parallax, and the border that a band did not reach.
        ``metadata["alignment"]`` has each band's 3x3 map from the result's (x, y, 1) to its own.

    Raises:
        InputError: If the cube is too small to match.

    References:
        Fitch, Kadyrov, Christmas and Kittler (2002), Orientation correlation, BMVC.

    Example:
        >>> texture = cv2.blur(np.random.default_rng(0).random((100, 100)), (3, 3))
        >>> cube = Cube(np.dstack([np.roll(texture, 4, axis=1), texture]), [550, 800])
        >>> maps = np.array(align_bands(cube).metadata.get("alignment"))
        >>> round(maps[0, 0, 2])
        4
    """
    rows, columns, bands = cube.shape
    if min(rows, columns) < SMALLEST_SIDE:
        raise InputError(
            f"The cube is {columns} x {rows} pixels. Aligning needs {SMALLEST_SIDE} on each side."
        )
    fixed = bands // 2 if reference is None else nearest_band(cube.wavelengths, reference)
    data = np.array(cube.data, np.float32)
    holes: Mask = np.asarray(~np.isfinite(data).all(axis=2))
    if holes.mean() > 0.5:
        raise InputError("Most of the cube has no data, so its bands cannot be aligned. Crop it.")
    fill_holes(data, holes.view(np.uint8))
    std = None if cube.std is None else np.array(cube.std, np.float32)
    given: Array = holes * np.uint8(Flag.NO_DATA) | (
        np.uint8(0) if cube.flags is None else cube.flags
    )
    maps: dict[int, Floats] = {fixed: np.eye(3)}
    flags, partners = given.copy(), {}

    with gathering() as caveats:
        for band in sorted(set(range(bands)) - {fixed}, key=lambda band: abs(band - fixed)):
            # The nearest wavelength that is already in place looks most like this one.
            for other in sorted(maps, key=lambda other: abs(other - band))[:3]:
                found = match_bands(data[..., other], data[..., band], flags == 0, PERSPECTIVE)
                if found is not None:
                    break
            else:
                caveat(
                    f"The band at {cube.wavelengths[band]:g} nm shares too little detail with the "
                    "others to be aligned, and is left as it was."
                )
                continue
            partners[band], maps[band] = other, np.eye(3)
            if largest_shift(found, holes.shape) > _NEGLIGIBLE:
                maps[band] = found
                data[..., band] = warped(data[..., band], found)
                if std is not None:
                    std[..., band] = warped(std[..., band], found, cv2.INTER_NEAREST)
                flags |= warped(given, found, cv2.INTER_NEAREST)
                flags[is_outside(found, holes.shape)] |= np.uint8(Flag.UNMATCHED)

        pairs = [(data[..., other], data[..., band]) for band, other in partners.items()]
        masks = in_parallel(lambda pair, _: _parallax(*pairs[pair]), len(pairs))
        parallax = np.any([np.zeros_like(holes), *masks], axis=0) & (flags == 0)
        if parallax.mean() > _MUCH_PARALLAX:
            caveat(
                f"Parallax or movement leaves the bands apart in {parallax.mean():.0%} of the "
                "picture, which is flagged UNMATCHED. Take the picture from further away."
            )
    flags[parallax | (len(maps) < bands)] |= np.uint8(Flag.UNMATCHED)
    for values in (data, std):
        if values is not None:
            values[flags & np.uint8(Flag.NO_DATA) > 0] = np.nan
    # A reader's advice to align the bands has now been followed.
    earlier = [text for text in cube.metadata.get("caveats", ()) if "align_bands" not in text]
    metadata = cube.metadata | {
        "alignment": [maps.get(band, np.eye(3)).tolist() for band in range(bands)],
        "caveats": [*earlier, *caveats],
    }
    return Cube(data, cube.wavelengths, std, flags, metadata)


def _parallax(first: Floats, second: Floats) -> Mask:
    """Return where two aligned bands match clearly better a few pixels apart."""
    edges = [orientations(compressed(plane)) for plane in (first, second)]
    # Edge strength, which the flow follows, is the same in a band of reversed contrast.
    pictures = [np.asarray(255 * np.linalg.norm(field, axis=2), np.uint8) for field in edges]
    flow = dense_flow(*pictures)
    places = pixel_grid(first.shape) + flow
    followed = cv2.remap(edges[1], places, None, cv2.INTER_LINEAR)
    gain = cv2.blur((edges[0] * (followed - edges[1])).sum(axis=2), _WINDOW)
    energy = cv2.blur((edges[0] ** 2 + edges[1] ** 2).sum(axis=2), _WINDOW) / 2
    is_apart = (gain > _BETTER * energy + 0.02) & (np.linalg.norm(flow, axis=2) > _PARALLAX)
    return np.asarray(cv2.dilate(is_apart.view(np.uint8), np.ones((7, 7), np.uint8)) > 0)
