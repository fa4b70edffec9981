"""A raw mosaic frame, opened as a photo that has every channel at every pixel."""

import os
import re
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, Mask, PathLike
from bandlift._caveats import caveat, gathering
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._cameras import load_camera
from bandlift.formats._opening import looks_like_file
from bandlift.formats._photos import Photo, Strip, open_photo
from bandlift.models._base import smooth_kernel
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._matrix import band_responses
from bandlift.sensors._mosaic import WIDEST_PATTERN, Mosaic, MosaicCamera

MosaicSource: TypeAlias = PathLike | ArrayLike | Mosaic | Camera

_EVIDENT = 50  # an F statistic, which is about 1 where places in the pattern do not differ


def load_mosaic(source: MosaicSource) -> Mosaic | Literal[False]:
    """Return the mosaic that an array, a camera, its file or some text gives. False is none."""
    if isinstance(source, Mosaic):
        return source
    if not isinstance(source, str | os.PathLike | Camera):
        return False if source is False else Mosaic.of(source)
    text = str(source).strip() if isinstance(source, str) else ""
    if text == "none":
        return False
    if sides := re.fullmatch(r"(\d\d?) ?x ?(\d\d?)", text):
        columns, rows = map(int, sides.groups())
        return Mosaic.of(np.arange(rows * columns).reshape(rows, columns))
    if re.fullmatch("[RGB]{4}", text.upper()):
        return Mosaic.of(np.reshape(["RGB".index(letter) for letter in text.upper()], (2, 2)))
    if text and (re.fullmatch(r"[\d\s,/]+", text) or not looks_like_file(text)):
        return Mosaic.of([row.replace(",", " ").split() for row in text.split("/")])
    with gathering(quiet=True):  # its doubts are of the sensitivities, which are not used
        camera = load_camera(source)
    if not isinstance(camera, MosaicCamera):
        raise InputError(f"{camera.name} has no mosaic. Give the pattern itself, such as 4x4.")
    return camera.mosaic


def chosen_mosaic(given: Mosaic | Literal[False] | None, owner: object) -> Mosaic | None:
    """Return the mosaic that was given, or else that of a camera or a profile, if it has one."""
    return getattr(owner, "mosaic", None) if given is None else given or None


def demosaic(
    frame: PathLike | ArrayLike,
    pattern: MosaicSource,
    *,
    offset: tuple[int, int] | None = None,
    black_level: PathLike | ArrayLike | None = None,
    white_level: float | None = None,
) -> Floats:
    """Return every channel of a raw mosaic frame at full size. It needs no sensitivities.

    Pixels that are clipped, dead or hot are predicted from the others. One that is NaN stays NaN.

    Args:
        frame: A file or an array (rows, columns), of linear values.
        pattern: A two-dimensional array of channel numbers from 0, which repeats over the frame.
            Or ``"4x4"`` for channels numbered along the rows, ``"RGGB"``, or imec's XML file.
        offset: The (x, y) of the frame's corner on the sensor, if it was cropped.
        black_level: The stored count for no light, or a dark frame.
        white_level: The stored count at which the sensor saturates, which becomes 1. By default
            the largest that an integer type holds. Floats keep their scale.

    Returns:
        float32, (rows, columns, channels).

    Example:
        >>> frame = np.tile([[0.2, 0.4], [0.4, 0.8]], (8, 8))
        >>> demosaic(frame, [[0, 1], [1, 2]])[5, 5].round(2)
        array([0.2, 0.4, 0.8], dtype=float32)
    """
    mosaic = load_mosaic(pattern) or Mosaic.of([])
    photo = open_frame(frame, mosaic, offset, black_level=black_level, white_level=white_level)
    return photo.read(slice(None)).pixels


def open_frame(
    source: PathLike | ArrayLike,
    mosaic: Mosaic,
    offset: tuple[int, int] | None = None,
    *,
    encoding: str | None = None,
    black_level: PathLike | ArrayLike | None = None,
    white_level: ArrayLike | None = None,
) -> Photo:
    """Open a frame as `open_photo` opens a photo. Its noise includes the interpolation's error."""
    import cv2

    from bandlift.mosaic._interpolation import interpolate

    has_dark = isinstance(black_level, str | os.PathLike) or getattr(black_level, "ndim", 0) > 1
    level = (
        None if has_dark else np.asarray(black_level, float) if black_level is not None else None
    )
    photo, frame, clipped = _read(source, encoding, level, white_level)
    if has_dark and black_level is not None:
        dark = _read(black_level, encoding, None, white_level)[1]
        if dark.shape != frame.shape:
            raise InputError(f"The dark frame is not the size of {photo.name}. Crop both alike.")
        frame = frame - dark
    period = np.shape(mosaic.pattern)
    if any(np.less(frame.shape, period)):
        raise InputError(
            f"{photo.name} is {frame.shape[1]} x {frame.shape[0]} pixels, which is smaller than "
            f"its {mosaic}. Give a whole frame."
        )
    x, y = corner = _corner(photo, mosaic, offset)
    unseen = np.zeros(frame.shape, bool)
    if mosaic.area is not None:  # A sensor may have a rim with no filters.
        left, top, width, height = mosaic.area
        unseen[:] = True
        unseen[
            max(top - y, 0) : max(top + height - y, 0), max(left - x, 0) : max(left + width - x, 0)
        ] = False
        if unseen.all():
            raise InputError(f"At {x},{y}, {photo.name} lies off the sensor. Check mosaic_offset.")
    no_data = ~np.isfinite(frame)
    layout = mosaic.layout(frame.shape, corner)
    channels = interpolate(frame, layout, period, missing=no_data | unseen, clipped=clipped)

    # A clipped filter leaves its channel in doubt as far as the next of its kind.
    nearby = np.ones([side // 2 * 2 + 1 for side in period], np.uint8)
    flags = np.asarray(cv2.dilate((clipped & ~unseen) * np.uint8(Flag.CLIPPED), nearby), np.uint8)
    flags |= (unseen | channels.defects) * np.uint8(Flag.UNSEEN)

    def read(rows: slice) -> Strip:
        pixels = channels.rows(range(len(frame))[rows])
        if no_data[rows].any():
            pixels[no_data[rows]] = np.nan
        return Strip(pixels, flags[rows] if flags[rows].any() else None)

    return replace(
        photo, shape=(*photo.shape[:2], mosaic.channels), read=read, noise=channels.noise
    )


def _read(
    source: PathLike | ArrayLike,
    encoding: str | None,
    black_level: ArrayLike | None,
    white_level: ArrayLike | None,
) -> tuple[Photo, Floats, Mask]:
    """Return a frame as a photo, with its one channel and the pixels that are clipped."""
    photo = open_photo(
        source.data if isinstance(source, Cube) else source,
        encoding=encoding or "linear",
        camera_channels=1,
        black_level=black_level,
        white_level=white_level,
    )
    pixels, flags = photo.read(slice(0, photo.shape[0]))
    frame = pixels[..., 0]
    if isinstance(source, Cube) and source.flags is not None:  # a frame of a clip
        flags = source.flags & np.uint8(Flag.CLIPPED)
    if photo.shape[2] != 1 and not _has_equal_channels(pixels):
        raise InputError(
            f"{photo.name} has {photo.shape[2]} channels, so it is already demosaiced. Give the "
            "raw frame, which has one, or use these channels with mosaic=False (--mosaic none)."
        )
    if flags is None and white_level is None and photo.noise is not None:
        # A sensor of 9 to 15 bits saturates below the 16 that its file holds.
        black, top = (
            0 if black_level is None else float(np.asarray(black_level).mean()),
            np.nanmax(frame),
        )
        if round(float(top) * (65535 - black) + black) + 1 in 2 ** np.arange(9, 16):
            return photo, frame, frame == top
    return photo, frame, np.zeros(frame.shape, bool) if flags is None else flags > 0


def _has_equal_channels(pixels: Floats) -> bool:
    return pixels.shape[2] == 3 and np.array_equal(pixels[..., :2], pixels[..., 1:], equal_nan=True)


def _corner(photo: Photo, mosaic: Mosaic, offset: tuple[int, int] | None) -> tuple[int, ...]:
    """Return where a frame's corner lies on the sensor."""
    if offset is not None:
        corner = np.asarray(offset)
        if corner.shape != (2,) or corner.dtype.kind not in "iu" or corner.min() < 0:
            raise InputError("A mosaic's offset is two whole numbers from 0: the crop's x and y.")
        return tuple(corner.tolist())
    size, whole = photo.shape[1::-1], mosaic.sensor_size
    if mosaic.area and whole and size not in (whole, mosaic.area[2:]):
        caveat(
            f"{photo.name} is {size[0]} x {size[1]} pixels and its sensor {whole[0]} x {whole[1]}, "
            "so it is taken to start where the pattern does. If it was cropped elsewhere, give its "
            "corner as mosaic_offset (--mosaic-offset X,Y)."
        )
    return mosaic.corner(photo.shape)


def raw_white(photo: Photo, camera: Camera, illuminant: Illuminant) -> Floats | None:
    """Return what white reads by the sensitivities, or None if the frame is already balanced.

    A camera saves raw counts, and users also divide them by a white frame. The filters' gains are
    far less smooth than a scene's mean spectrum, which tells the two apart.
    """
    grid = np.linspace(camera.wavelengths[0], camera.wavelengths[-1], 61)
    responses = band_responses(camera, illuminant, grid)
    white = responses.sum(axis=1)
    rows = np.linspace(0, photo.shape[0] - 1, 9).astype(int)
    sample = np.concatenate([photo.read(slice(row, row + 1)).pixels[0] for row in rows])
    mean = np.nan_to_num(sample).mean(axis=0, dtype=float)
    if min(mean.min(), white.min()) <= 0:
        return None
    matrix = responses / white[:, None]
    covariance = matrix @ smooth_kernel(grid, 60) @ matrix.T + 1e-3 * np.eye(len(white))
    as_it_is, as_raw = (
        logs @ np.linalg.solve(covariance + 100, logs) for logs in np.log([mean, mean / white])
    )
    if as_it_is <= as_raw:
        return None
    caveat(
        f"{photo.name} is balanced by its camera's sensitivities under {illuminant.name}, which "
        "leave out the lens. A white reference (--white) does better."
    )
    return np.asarray(white / white.max())


def check_for_mosaic(photo: Photo, camera_channels: int | None) -> None:
    """Warn of a grey photo that evidently is a mosaic frame, or refuse it if it has a camera."""
    middle = photo.shape[0] // 2
    if not _has_equal_channels(photo.read(slice(middle, middle + 1)).pixels):
        return
    mend = "Give its pattern as mosaic (--mosaic), or the camera's calibration file as camera."
    if photo.is_grey and camera_channels not in (None, 3):
        raise InputError(f"{photo.name} has one channel, and its camera {camera_channels}. {mend}")
    pixels = photo.read(slice(max(middle - 120, 0), min(middle + 120, photo.shape[0]))).pixels
    sample = np.nan_to_num(
        pixels[:, max(photo.shape[1] // 2 - 240, 0) :, 1][:, :480], posinf=0, neginf=0
    )
    sides = range(2, min(WIDEST_PATTERN, min(sample.shape) // 4) + 1)
    strengths = [min(_repetition(each, side) for each in (sample, sample.T)) for side in sides]
    if max(strengths, default=0) > _EVIDENT:
        side = sides[int(np.argmax(strengths))]
        caveat(
            f"{photo.name} looks like a raw mosaic frame, with a pattern that repeats every {side} "
            f"pixels, but is taken as a greyscale photo. {mend}"
        )


def _repetition(values: Floats, side: int) -> float:
    """Return how much more the steps between rows differ by their place than by chance."""
    steps = np.diff(values.astype(float), axis=0)
    rows, columns = (size // side for size in steps.shape)
    places = steps[: rows * side, : columns * side].reshape(rows, side, columns, side)
    between, within = places.mean(axis=(0, 2)).var(ddof=1), places.var(axis=(0, 2)).mean()
    # Rounding in a smooth ramp repeats too, but is small beside the values.
    return float(rows * columns * between / (within + 1e-2 * np.mean(values**2) + 1e-30))
