"""Making a cube smaller: a crop, binning, and a choice of bands."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._georeference import moved_georeference
from bandlift._strips import combine_blocks, regrouped
from bandlift.cube import Cube, nearest_band, takes_xarray
from bandlift.errors import InputError

_PER_BAND = ("fwhm", "band_names")


@dataclass(frozen=True)
class Reduction:
    """What to keep of a cube. The result does not depend on how the cube is cut into strips.

    Attributes:
        crop: (x, y, width, height), in pixels of the full cube.
        binning: Averages squares of this many pixels a side, dropping any remainder at the right
            and bottom. Neighbours share their error, so `std` is averaged too and does not shrink.
            Flags are OR-ed, and a square with a NaN is NaN.
        bands: Keeps the band nearest to each of these wavelengths in nm, untouched.
        resample: Moves the spectra to these wavelengths in nm, as `Cube.resampled` does.
    """

    crop: tuple[int, int, int, int] | None = None
    binning: int = 1
    bands: Sequence[float] | None = None
    resample: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if self.binning < 1:
            raise InputError(f"The binning must be 1 or more, not {self.binning}.")
        if self.bands is not None and self.resample is not None:
            raise InputError("Give either --bands, to keep some, or --resample, not both.")
        for name in ("bands", "resample"):
            if (values := getattr(self, name)) is not None:
                if not len(values):
                    raise InputError(f"The list for {name} is empty. Give wavelengths in nm.")
                object.__setattr__(self, name, tuple(map(float, values)))

    def area(self, shape: Sequence[int]) -> tuple[slice, slice]:
        """Return the rows and columns that are used, of a cube shaped (rows, columns, ...)."""
        rows, columns = shape[:2]
        x, y, width, height = self.crop or (0, 0, columns, rows)
        if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
            raise InputError(
                f"The crop {x},{y},{width},{height} is not within the {columns} x {rows} pixels "
                "of the image. Give X,Y,WIDTH,HEIGHT from its top left corner."
            )
        if self.binning > min(width, height):
            raise InputError(
                f"Cannot bin {width} x {height} pixels by {self.binning}. Choose a smaller bin."
            )
        return (
            slice(y, y + height - height % self.binning),
            slice(x, x + width - width % self.binning),
        )

    def output_rows(self, shape: Sequence[int]) -> int:
        """Return the height of the result."""
        rows, _ = self.area(shape)
        return int(rows.stop - rows.start) // self.binning

    def wavelengths(self, grid: Floats) -> Floats:
        """Return the bands of the result, given the cube's, or refuse bands that it lacks."""
        return self._on_new_bands(Cube(np.zeros((1, 1, len(grid))), grid)).wavelengths

    @takes_xarray
    def apply(self, cube: Cube) -> Cube:
        """Return a whole cube, reduced."""
        return next(self.stream([cube], cube.shape))

    def stream(
        self, strips: Iterable[Cube], shape: Sequence[int], first_row: int = 0
    ) -> Iterator[Cube]:
        """Reduce consecutive, full-width strips of a cube of this shape, and stop after the crop.

        The strips start at `first_row`, so rows above `area` need never be computed. To share out
        the work, start each part a multiple of `binning` below the top of `area`.
        """
        rows, columns = self.area(shape)

        def cropped() -> Iterator[Cube]:
            top = first_row
            for strip in strips:
                if (bottom := top + strip.shape[0]) > rows.start:
                    yield strip.window(slice(max(0, rows.start - top), rows.stop - top), columns)
                if (top := bottom) >= rows.stop:
                    return

        for strip in regrouped(cropped(), self.binning):
            yield self._resized(self._on_new_bands(strip))

    def _on_new_bands(self, cube: Cube) -> Cube:
        if self.bands is None and self.resample is None:
            return cube
        # The matrix T and the bands' own descriptions are of the old bands.
        metadata = {k: v for k, v in cube.metadata.items() if k not in (*_PER_BAND, "matrix")}
        if self.resample is not None:
            return self._resampled(cube, self.resample, metadata)
        kept = sorted({nearest_band(cube.wavelengths, nm) for nm in self.bands or ()})
        for key in _PER_BAND:
            if isinstance(items := cube.metadata.get(key), list) and len(items) == cube.shape[2]:
                metadata[key] = [items[band] for band in kept]
        grid = cube.wavelengths[kept]
        if isinstance(bad := metadata.get("bad_bands"), list):
            metadata["bad_bands"] = [wavelength for wavelength in bad if wavelength in grid]
        std = None if cube.std is None else cube.std[..., kept]
        return Cube(cube.data[..., kept], grid, std, cube.flags, metadata)

    @staticmethod
    def _resampled(cube: Cube, grid: Sequence[float], metadata: dict[str, Any]) -> Cube:
        """Bands marked as bad are left out, so that they spoil none of the new ones."""
        good = ~np.isin(cube.wavelengths, metadata.pop("bad_bands", []))
        kept = slice(None) if good.all() or not good.any() else good
        std = None if cube.std is None else cube.std[..., kept]
        usable = Cube(cube.data[..., kept], cube.wavelengths[kept], std, cube.flags, metadata)
        return usable.resampled(grid)

    def _resized(self, cube: Cube) -> Cube:
        if self.crop is None and self.binning == 1:
            return cube
        x, y = (self.crop or (0, 0))[:2]
        metadata = moved_georeference(deepcopy(cube.metadata), x, y, self.binning)
        step = {"crop": self.crop and list(self.crop), "binning": self.binning}
        metadata["reductions"] = [*metadata.get("reductions", []), step]
        data, std, flags = cube.data, cube.std, cube.flags
        if self.binning > 1:
            data = self._mean(data)
            std = None if std is None else self._mean(std)
            flags = None if flags is None else combine_blocks(flags, self.binning, np.bitwise_or)
        return Cube(data, cube.wavelengths, std, flags, metadata)

    def _mean(self, values: Array) -> Array:
        total = combine_blocks(values, self.binning, np.add, np.float64)
        return np.asarray(total / self.binning**2, np.result_type(values.dtype, np.float32))
