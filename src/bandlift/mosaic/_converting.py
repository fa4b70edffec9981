"""Saving a mosaic frame's own channels, for a camera that no model covers."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Bytes, Floats, Rectangle
from bandlift._caveats import gathering
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError
from bandlift.formats._imec import read_imec_calibration
from bandlift.formats._opening import protecting_inputs
from bandlift.formats._pictures import write_values
from bandlift.formats.cubes import check_output, write_cube
from bandlift.mosaic._frames import load_mosaic, open_frame
from bandlift.reduction import Reduction
from bandlift.sensors._mosaic import Mosaic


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
    mosaic = load_mosaic(pattern) or Mosaic.of([])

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
