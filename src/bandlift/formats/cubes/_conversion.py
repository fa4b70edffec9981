"""Copying a cube to another format, smaller if asked, a strip at a time."""

from collections.abc import Callable, Iterator

from numpy.typing import ArrayLike

from bandlift._aliases import PathLike, Progress, Rectangle, no_progress
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.formats._opening import protecting_inputs
from bandlift.formats.cubes._reader import open_cube
from bandlift.formats.cubes._writer import check_output, write_strips
from bandlift.reduction import Reduction


@protecting_inputs()
def convert_cube(
    source: PathLike,
    output: PathLike,
    *,
    wavelengths: ArrayLike | None = None,
    variable: str | None = None,
    relabel: bool = False,
    dark: PathLike | None = None,
    white: PathLike | Rectangle | None = None,
    transform: Callable[[Cube], Cube] | None = None,
    reduction: Reduction | None = None,
    storage: str = "float32",
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> float | None:
    """Copy a cube to another format, a strip at a time. The source is never replaced.

    Args:
        source: The cube to read, as for `read_cube`.
        output: Where to write it, as for `write_cube`.
        wavelengths: In nm and in the file's order, for a cube that records none.
        variable: Which array to read, in a file that has several.
        relabel: Whether `wavelengths` replace the file's own, to correct them.
        dark: A dark reference to subtract. A capture folder brings its own.
        white: A white reference to divide by, or the (x, y, width, height) of a white panel.
        transform: A step that keeps the cube's shape, such as `align_bands`. It takes the whole
            cube in memory, before any reduction.
        reduction: A crop, binning or a choice of bands.
        storage: As for `write_cube`.
        overwrite: Whether to replace a cube that is there.
        progress: Called with the rows done and their total.

    Returns:
        The largest error that 16-bit storage added to a value, or None for any other storage.
    """
    reduction = reduction or Reduction()
    with open_cube(
        source, wavelengths, variable=variable, relabel=relabel, dark=dark, white=white
    ) as reader:
        check_output(output, overwrite=overwrite, storage=storage)
        try:
            rows, _ = reduction.area(reader.shape)
            Reduction(bands=reduction.bands, resample=reduction.resample).apply(
                Cube([[reader.wavelengths]], reader.wavelengths, metadata=reader.metadata)
            )
        except InputError as error:
            raise InputError(f"{source}: {error}") from error

        def strips() -> Iterator[Cube]:
            if transform is not None:
                yield transform(reader.window()).window(rows)
                return
            done = 0
            for strip in reader.strips(rows):
                progress(done, rows.stop - rows.start)
                done += strip.shape[0]
                yield strip

        return write_strips(
            reduction.stream(strips(), reader.shape, rows.start),
            output,
            rows=reduction.output_rows(reader.shape),
            overwrite=overwrite,
            storage=storage,
        )
