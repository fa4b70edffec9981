"""A raw mosaic frame, opened as a photo that has every channel at every pixel."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Bytes, Floats, Mask, PathLike, Rectangle
from bandlift._caveats import caveat, gathering
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._opening import looks_like_file, protecting_inputs
from bandlift.formats._photos import Photo, Strip, open_photo
from bandlift.formats._pictures import write_values
from bandlift.formats._sensors import load_camera, read_imec_calibration
from bandlift.formats.cubes import check_output, write_cube
from bandlift.models._base import smooth_kernel
from bandlift.reduction import Reduction
from bandlift.sensors._camera import WIDEST_PATTERN, Camera, Mosaic, MosaicCamera
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._matrix import band_responses

MosaicSource: TypeAlias = PathLike | ArrayLike | Mosaic | Camera

_EVIDENT = 20  # an F statistic, which is about 1 where places in the pattern do not differ
_SAMPLED_SIDE = 360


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


def _no_pattern() -> NoReturn:
    raise InputError("Demosaicing needs a pattern. Give one, such as 4x4.")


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
    mosaic = load_mosaic(pattern) or _no_pattern()
    photo = open_frame(frame, mosaic, offset, black_level=black_level, white_level=white_level)
    return photo.read(slice(None)).pixels


def open_frame(
    source: PathLike | ArrayLike,
    mosaic: Mosaic,
    offset: tuple[int, int] | None = None,
    *,
    encoding: str | None = None,
    black_level: Any = None,
    white_level: ArrayLike | None = None,
) -> Photo:
    """Open a frame as `open_photo` opens a photo. Its noise includes the interpolation's error."""
    import cv2

    from bandlift.mosaic._interpolation import interpolate

    is_file = isinstance(black_level, str | os.PathLike)
    has_dark = is_file or getattr(black_level, "ndim", 0) > 1
    photo, frame, clipped = _read(source, encoding, None if has_dark else black_level, white_level)
    if has_dark:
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
    corner = _corner(photo, mosaic, offset)
    unseen = np.zeros(frame.shape, bool)
    if mosaic.area is not None:  # A sensor may have a rim with no filters.
        start = np.subtract(mosaic.area[:2], corner)
        (left, top), (right, bottom) = start.clip(0), (start + mosaic.area[2:]).clip(0)
        unseen[:] = True
        unseen[top:bottom, left:right] = False
        if unseen.all():
            raise InputError(f"{photo.name} lies off the sensor's filters. Check mosaic_offset.")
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

    shape = (*photo.shape[:2], mosaic.channels)
    return replace(photo, shape=shape, read=read, noise=channels.noise)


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
        black = 0 if black_level is None else float(np.asarray(black_level).mean())
        top = np.nanmax(frame)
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
    top, left = max(middle - _SAMPLED_SIDE // 2, 0), max((photo.shape[1] - _SAMPLED_SIDE) // 2, 0)
    pixels = photo.read(slice(top, min(top + _SAMPLED_SIDE, photo.shape[0]))).pixels
    if not _has_equal_channels(pixels):  # one grey row, such as a chart's frame, says little
        return
    sample = np.nan_to_num(pixels[:, left : left + _SAMPLED_SIDE, 1], posinf=0, neginf=0)
    sides = range(2, min(WIDEST_PATTERN, min(sample.shape) // 4) + 1)
    strengths = [min(_repetition(each, side) for each in (sample, sample.T)) for side in sides]
    if any(strengths):
        # A multiple of the period repeats as strongly, and a part of it less.
        side = sides[int(np.argmax(np.greater(strengths, 0.6 * max(strengths))))]
        caveat(
            f"{photo.name} looks like a raw mosaic frame, with a pattern that repeats every {side} "
            f"pixels, but is taken as a greyscale photo. {mend}"
        )


def _repetition(values: Floats, side: int) -> float:
    """Return the variance of the steps between rows that a pattern explains, or 0 if chance may.

    It goes by tiles, as the patterns of different colours would cancel over a whole frame.
    """
    steps = np.diff(values.astype(float), axis=0)
    repeats = min(min(steps.shape) // side, 16)
    rows, columns = (size // (repeats * side) for size in steps.shape)
    tiles = steps[: rows * repeats * side, : columns * repeats * side]
    tiles = tiles.reshape(rows, repeats, side, columns, repeats, side)
    between = tiles.mean(axis=(1, 4)).var(axis=(1, 3))
    # Rounding in a smooth ramp repeats too, but is small beside the values.
    within = tiles.var(axis=(1, 4)).mean(axis=(1, 3)) + 3e-3 * np.mean(values**2)
    is_evident = between * repeats**2 > _EVIDENT * within
    return float(np.mean(between * is_evident)) if is_evident.mean() > 0.2 else 0.0


@protecting_inputs()
def convert_frame(
    source: Path,
    output: Path,
    pattern: str,
    *,
    mosaic_offset: tuple[int, int] | None = None,
    wavelengths: ArrayLike | None = None,
    dark: Path | None = None,
    white: Path | Rectangle | None = None,
    white_reflectance: float = 1.0,
    reduction: Reduction,
    storage: str,
    overwrite: bool,
) -> tuple[int, ...]:
    """Write a frame's channels at full size, and return their shape.

    They are a cube if they have wavelengths: those given, in the order of the channels' numbers, or
    else the peaks in the camera's file. Otherwise they are a plain TIFF or NPY in that order.
    """
    mosaic = load_mosaic(pattern) or _no_pattern()

    def channels(path: Path) -> tuple[Floats, Bytes]:
        pixels, flags = open_frame(path, mosaic, mosaic_offset, black_level=dark).read(slice(None))
        return pixels, np.zeros(pixels.shape[:2], np.uint8) if flags is None else flags

    with gathering() as caveats:
        if wavelengths is None and Path(pattern).is_file():
            wavelengths = read_imec_calibration(Path(pattern)).peaks
        is_plain = output.suffix.lower() in (".tif", ".tiff", ".npy") and storage == "float32"
        if wavelengths is None and not (is_plain and reduction == Reduction()):
            raise InputError(
                "Without wavelengths, the channels can only be saved whole, as .tif or .npy. Give "
                "one for each channel (--wavelengths), or the camera's XML file as --mosaic."
            )
        check_output(output, overwrite=overwrite, storage=storage, inputs=[source])
        data, flags = channels(source)
        if white is not None:
            lit, marks = channels(white) if isinstance(white, Path) else (data, flags)
            data *= white_reflectance / _white(lit, marks, white, data.shape)
    if wavelengths is None:
        write_values(data, output, overwrite=overwrite)
        return data.shape
    metadata = {"source": source.name, "mosaic": mosaic.pattern, "caveats": caveats}
    if white is not None:
        metadata |= {"quantity": "reflectance", "scale": "absolute"}
    flags[np.isnan(data[..., 0])] |= np.uint8(Flag.NO_DATA)
    cube = reduction.apply(Cube(data, wavelengths, None, flags, metadata))
    write_cube(cube, output, overwrite=overwrite, storage=storage)
    return cube.shape


def _white(lit: Floats, flags: Bytes, white: Path | Rectangle, shape: tuple[int, ...]) -> Floats:
    """Return what white reads: at each pixel of a white frame, or over a rectangle."""
    if lit.shape != shape:
        raise InputError(f"The white frame {white} is not the size of the frame. Crop both alike.")
    if not isinstance(white, Path):
        area = Reduction(crop=white).area(shape)
        lit, flags = lit[area].mean(axis=(0, 1), dtype=float), flags[area]
    if np.mean(flags & Flag.CLIPPED) > 0.1 or not np.mean(lit > 0) > 0.9:
        raise InputError("The white reference is clipped or black. Give one that is well exposed.")
    return np.where(lit > 0, lit, np.nan)
