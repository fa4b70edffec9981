"""Aligning the bands of one still capture, such as a camera with a lens for each band takes."""

import numpy as np

from bandlift._aliases import Array, Floats, Mask
from bandlift._caveats import caveat, gathering
from bandlift._compiled import in_parallel
from bandlift.cube import Cube, Flag, nearest_band, takes_xarray
from bandlift.errors import InputError
from bandlift.registration._alignment import ANY_VIEW, SMALLEST_SIDE, align, parallax
from bandlift.registration._warping import warped
from bandlift.video._clip import fill_holes

_MUCH_PARALLAX = 0.02  # of the picture


@takes_xarray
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
        >>> import cv2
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
    if std is not None:
        fill_holes(std, holes.view(np.uint8))
    given: Array = holes * np.uint8(Flag.NO_DATA) | (
        np.uint8(0) if cube.flags is None else cube.flags
    )
    maps: dict[int, Floats] = {fixed: np.eye(3)}
    flags, partners = given.copy(), {}

    with gathering() as caveats:
        for band in sorted(set(range(bands)) - {fixed}, key=lambda band: abs(band - fixed)):
            # The nearest wavelength that is already in place looks most like this one.
            for other in sorted(maps, key=lambda other: abs(other - band))[:3]:
                found = align(data[..., other], data[..., band], flags == 0, ANY_VIEW)
                if found is not None:
                    break
            else:
                caveat(
                    f"The band at {cube.wavelengths[band]:g} nm shares too little detail with the "
                    "others to be aligned, and is left as it was."
                )
                continue
            partners[band], maps[band] = other, found
            data[..., band], moved = warped(data[..., band], found, flags=given)
            flags |= moved
            if std is not None:  # interpolation overshoots
                std[..., band] = warped(std[..., band], found)[0].clip(np.nanmin(std[..., band]))

        pairs = [(data[..., other], data[..., band]) for band, other in partners.items()]
        masks = in_parallel(lambda pair, _: parallax(*pairs[pair]), len(pairs))
        is_apart = np.any([np.zeros_like(holes), *masks], axis=0) & (flags == 0)
        if is_apart.mean() > _MUCH_PARALLAX:
            caveat(
                f"Parallax or movement leaves the bands apart in {is_apart.mean():.0%} of the "
                "picture, which is flagged UNMATCHED. Take the picture from further away."
            )
    flags[is_apart | (len(maps) < bands)] |= np.uint8(Flag.UNMATCHED)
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
