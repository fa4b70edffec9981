"""``bandlift convert``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bandlift
from bandlift.cli._clip_options import select_option
from bandlift.cli._options import (
    PATH,
    RECTANGLE_OR_FILE,
    output_option,
    overwrite_option,
    spectra_options,
    wavelengths_option,
)
from bandlift.cli._photo_options import capture_option
from bandlift.cli._storage_options import storage_options
from bandlift.cli._terminal import progress_bar, say

if TYPE_CHECKING:
    from bandlift.reduction import Reduction


@click.command("convert")
@click.argument("cube", type=PATH)
@output_option("A cube (.hdr .npz .npy .mat .tif .ome.tif .exr .zarr, or a folder), or a .csv.")
@wavelengths_option
@click.option("--relabel", is_flag=True, help="Let --wavelengths replace wrong ones in the file.")
@click.option("--variable", metavar="NAME", help="The array to read, in a file with several.")
@select_option
@click.option(
    "--band-axis",
    type=click.IntRange(0, 2),
    help="Which axis has the bands, if the file leaves a doubt.",
)
@click.option("--dark", type=PATH, help="A dark reference to subtract.")
@click.option(
    "--white", type=RECTANGLE_OR_FILE, help="A white reference to divide by, or a panel in view."
)
@click.option("--white-reflectance", type=float, help="That reference's reflectance. By default 1.")
@click.option("--align", is_flag=True, help="Bring the bands into register, and flag parallax.")
@capture_option("mosaic")
@capture_option("mosaic_offset")
@spectra_options
@storage_options
@overwrite_option
def command(
    cube: Path,
    output: Path,
    wavelengths: list[float] | None,
    align: bool,
    unit: str | None,
    columns: list[str] | None,
    reduction: "Reduction",
    storage: str,
    overwrite: bool,
    **options: Any,
) -> None:
    """Change a cube's format, wavelengths or size, or make one table of instruments' files.

    Its error bars, flags and metadata go with it. ENVI, Zarr, NPY, HDF5 and MATLAB 7.3 are read in
    strips, so they may be larger than memory. A capture folder becomes reflectance, and a raw
    frame with --mosaic its channels at full size.

    \b
    Examples:
      bandlift convert leaf.hdr -o leaf.mat
      bandlift convert scan.hdr -o small.zarr --resample 400:700:10 --bin 2
      bandlift convert scan.hdr --dark dark.hdr --white white.hdr -o reflectance.hdr
      bandlift convert bare.npy -o named.hdr --wavelengths 400:700:10
      bandlift convert frame.png --mosaic imec.xml --white white.png -o channels.hdr
      bandlift convert readings/ -o readings.csv
    """
    from bandlift._wavelengths import describe_grid
    from bandlift.formats._spectra import convert_spectra, holds_spectra
    from bandlift.formats.cubes import convert_cube, open_cube

    given = {k: v for k, v in options.items() if v is not None and v is not False and v != {}}
    if pattern := given.pop("mosaic", None):
        from bandlift.mosaic._frames import convert_frame

        if (
            align
            or unit
            or columns
            or given.keys() & {"relabel", "variable", "select", "band_axis"}
        ):
            raise click.UsageError("--mosaic takes a frame, and no option for reading cubes.")
        given |= {"reduction": reduction, "storage": storage, "overwrite": overwrite}
        rows, width, bands = convert_frame(cube, output, pattern, wavelengths=wavelengths, **given)
        say(f"Wrote {output}: {width} x {rows} pixels, {bands} channels.")
        return
    if "mosaic_offset" in given:
        raise click.UsageError("--mosaic-offset needs --mosaic.")
    is_for_cube = bool(given or align)
    if (holds_spectra(cube, wavelengths) or output.suffix.lower() == ".csv") and not is_for_cube:
        spectra = convert_spectra(
            cube,
            output,
            wavelengths=wavelengths,
            unit=unit,
            columns=columns,
            reduction=reduction,
            storage=storage,
            overwrite=overwrite,
        )
        count, grid = spectra.shape[0], describe_grid(spectra.wavelengths)
        noun = "spectrum" if count == 1 else "spectra"
        say(f"Wrote {output}: {count:,} {noun}, {spectra.shape[2]} bands, {grid}.")
        return
    if columns:
        raise click.UsageError("--columns is for tables of spectra, not for cubes.")
    with progress_bar(f"Converting {cube.name}") as progress:
        convert_cube(
            cube,
            output,
            wavelengths=wavelengths,
            unit=unit,
            transform=bandlift.align_bands if align else None,
            reduction=reduction,
            storage=storage,
            overwrite=overwrite,
            progress=progress,
            **given,
        )
    with open_cube(output) as written:
        rows, width, bands = written.shape
        grid, error = describe_grid(written.wavelengths), written.metadata.get("storage_error")
    note = f" 16-bit storage has moved values by at most {error:.2g}." if error else ""
    say(f"Wrote {output}: {width} x {rows} pixels, {bands} bands, {grid}.{note}")
