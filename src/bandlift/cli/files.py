"""The commands that describe, convert and make files: `info`, `convert`, `cameras`, `simulate`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import click

import bandlift
from bandlift.cli import _options as shared
from bandlift.cli._options import PATH, given
from bandlift.cli._terminal import print_json, print_table, progress_bar, say
from bandlift.cli.clips import simulate_video
from bandlift.errors import InputError

_WIDEST = 100
_COLOURS = {"R": "#c0392b", "G": "#1e8449", "B": "#2457c5"}


@click.command("info")
@click.argument("file", type=PATH)
@shared.wavelengths_option
@click.option("--variable", metavar="NAME", help="The array to describe, in a file with several.")
@shared.spectra_options
@click.option("--plot", type=PATH, help="Draw a table's spectra in this file: .png, .svg or .pdf.")
@shared.overwrite_option
@shared.json_option
def info(file: Path, plot: Path | None, overwrite: bool, as_json: bool, **reading: Any) -> None:
    """Describe a cube, a clip, a photo, a model, or spectra in a file or a folder.

    For spectra it shows what `train` would use. Long values are cut short; --json gives them in
    full.

    \b
    Examples:
      bandlift info leaf.hdr
      bandlift info readings/ --plot readings.png
    """
    from bandlift.analysis._description import describe

    facts = describe(file, variable=reading.pop("variable"), **reading)
    if facts["kind"] != "table" and (plot or reading["unit"] or reading["columns"]):
        raise click.UsageError(f"--plot, --unit and --columns are for spectra, not for {file}.")
    if plot:
        from bandlift._caveats import gathering
        from bandlift.formats._pictures import write_figure
        from bandlift.viewer._figures import spectra_figure

        with gathering(quiet=True):  # The description has them as notes.
            spectra = bandlift.read_spectra(file, **reading)
        write_figure(spectra_figure(spectra), plot, overwrite=overwrite)
    if as_json:
        print_json(facts)
    else:
        print_table(_lines(facts))


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in facts.items():
        label = key.removeprefix("has_").replace("_", " ")
        if key == "wavelengths":
            yield label, _grid(value)
        elif key == "values":
            yield label, _range(value)
        elif key == "curves":
            yield "spectra", f"{value:,}"
        elif key in ("left_out", "passed_over"):
            yield from (("" if index else label, item) for index, item in enumerate(value))
        elif key == "notes":
            yield from (("note", note) for note in value)
        elif isinstance(value, dict) and value:
            yield label, ""
            yield from ((f"  {name}", _brief(item)) for name, item in value.items())
        elif value not in ({}, []):
            yield label, value if key == "path" else _brief(value)


def _grid(grid: list[float] | None) -> str:
    if grid is None:
        return "none"
    steps = [after - before for before, after in pairwise(grid)]
    if steps and max(steps) - min(steps) < 1e-3:
        return f"{grid[0]:g}-{grid[-1]:g} nm, every {steps[0]:.4g} nm"
    if len(grid) <= 12:
        return f"{_brief(grid)} nm"
    return f"{grid[0]:g}-{grid[-1]:g} nm, {min(steps):.3g} to {max(steps):.3g} nm apart"


def _range(values: dict[str, Any]) -> str:
    text = f"{values['min']:.5g} to {values['max']:.5g}"
    if values.get("no_data_share"):
        text += f", {values['no_data_share']:.2%} no data"
    return f"{text} (in a sample of its rows)" if values.get("is_sample") else text


def _brief(value: Any) -> str:
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, float):
        return f"{value:g}"
    text = ", ".join(map(_brief, value)) if isinstance(value, list) else str(value)
    return text if len(text) <= _WIDEST else f"{text[: _WIDEST - 3]}..."


@click.command("convert")
@click.argument("cube", type=PATH)
@shared.output_option(
    "A cube (.hdr .npz .npy .mat .tif .ome.tif .exr .zarr, or a folder), or a .csv."
)
@shared.wavelengths_option
@click.option("--relabel", is_flag=True, help="Let --wavelengths replace wrong ones in the file.")
@click.option("--variable", metavar="NAME", help="The array to read, in a file with several.")
@shared.select_option
@click.option(
    "--band-axis",
    type=click.IntRange(0, 2),
    help="Which axis has the bands, if the file leaves a doubt.",
)
@shared.reference_options
@click.option("--align", is_flag=True, help="Bring the bands into register, and flag parallax.")
@shared.capture_options("mosaic", "mosaic_offset")
@shared.spectra_options
@shared.storage_options
@shared.overwrite_option
def convert(cube: Path, output: Path, **options: Any) -> None:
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
    from bandlift.formats.cubes import convert_cube

    common = {key: options.pop(key) for key in ("wavelengths", "reduction", "storage", "overwrite")}
    chosen = given(options)
    if pattern := chosen.pop("mosaic", None):
        from bandlift.mosaic._frames import convert_frame

        if chosen.keys() - {"mosaic_offset", "dark", "white", "white_reflectance"}:
            raise click.UsageError("--mosaic takes a frame, and no option for reading cubes.")
        rows, width, bands = convert_frame(cube, output, pattern, **common, **chosen)
        say(f"Wrote {output}: {width} x {rows} pixels, {bands} channels.")
        return
    if "mosaic_offset" in chosen:
        raise click.UsageError("--mosaic-offset needs --mosaic.")
    is_table = holds_spectra(cube, common["wavelengths"]) or output.suffix.lower() == ".csv"
    if is_table and chosen.keys() <= {"unit", "columns"}:
        spectra = convert_spectra(cube, output, **common, **chosen)
        count, grid = spectra.shape[0], describe_grid(spectra.wavelengths)
        noun = "spectrum" if count == 1 else "spectra"
        say(f"Wrote {output}: {count:,} {noun}, {spectra.shape[2]} bands, {grid}.")
        return
    if "columns" in chosen:
        raise click.UsageError("--columns is for tables of spectra, not for cubes.")
    transform = bandlift.align_bands if chosen.pop("align", False) else None
    with progress_bar(f"Converting {cube.name}") as progress:
        convert_cube(cube, output, transform=transform, progress=progress, **common, **chosen)
    with bandlift.open_cube(output) as written:
        rows, width, bands = written.shape
        grid, error = describe_grid(written.wavelengths), written.metadata.get("storage_error")
    note = f" 16-bit storage has moved values by at most {error:.2g}." if error else ""
    say(f"Wrote {output}: {width} x {rows} pixels, {bands} bands, {grid}.{note}")


@click.command("cameras")
@click.argument("names", nargs=-1, metavar="[NAME or FILE]...")
@shared.output_option(
    "Plot the sensitivities (.png, .pdf, .svg), or save one camera's (.csv).", required=False
)
@click.option("--folder", type=PATH, help="A copy of rawtoaces-data to read them from.")
@shared.json_option
@shared.overwrite_option
def cameras(
    names: tuple[str, ...], output: Path | None, folder: Path | None, as_json: bool, overwrite: bool
) -> None:
    """List the measured cameras, or check a name or a table.

    \b
    Examples:
      bandlift cameras
      bandlift cameras nikon
      bandlift cameras "rebel t3i" my_camera.csv -o sensitivities.png
    """
    from bandlift.formats._opening import looks_like_file
    from bandlift.formats._sensors import listed_name, load_camera, names_containing

    searches = [n for n in names if not (looks_like_file(n) or listed_name(n))] if names else [""]
    matches = {search: names_containing(search) for search in searches}
    chosen = [found for name in names or [""] for found in matches.get(name) or [name]]
    chosen = list(dict.fromkeys(chosen))
    if not output and len(searches) >= len(names) and all(matches.values()):
        if as_json:
            print_json([{"name": name} for name in chosen])
        else:
            print_table([name] for name in chosen)
        return
    loaded = [load_camera(name, folder=folder) for name in chosen]
    if output:
        _save(loaded, output, overwrite)
        say(f"Wrote {output}")
    descriptions = [_description(camera) for camera in loaded]
    if as_json:
        print_json(descriptions)
    else:
        print_table([["Camera", "Range (nm)", "Peaks (nm)"], *map(_row, descriptions)])


def _description(camera: "bandlift.Camera") -> dict[str, Any]:
    mosaic = getattr(camera, "mosaic", None)
    return {
        "name": camera.name,
        **({"mosaic": str(mosaic), "pattern": mosaic.pattern} if mosaic else {}),
        "channels": list(camera.channels),
        "peaks": camera.wavelengths[camera.curves.argmax(axis=1)].tolist(),
        "wavelengths": camera.wavelengths.tolist(),
        "curves": camera.curves.tolist(),
    }


def _row(description: dict[str, Any]) -> list[str]:
    grid, peaks = description["wavelengths"], description["peaks"]
    named = (f"{name}: {peak:g}" for name, peak in zip(description["channels"], peaks, strict=True))
    name = ", ".join(description[key] for key in ("name", "mosaic") if key in description)
    return [name, f"{grid[0]:g}-{grid[-1]:g}", ", ".join(named)]


def _save(cameras: Sequence["bandlift.Camera"], path: Path, overwrite: bool) -> None:
    from bandlift.formats._pictures import write_figure
    from bandlift.formats._sheets import write_csv

    if path.suffix.lower() != ".csv":
        write_figure(_figure(cameras), path, overwrite=overwrite)
    elif len(cameras) == 1:
        rows = zip(cameras[0].wavelengths.tolist(), *cameras[0].curves.tolist(), strict=True)
        write_csv([["wavelength", *cameras[0].channels], *rows], path, overwrite=overwrite)
    else:
        raise InputError(f"{path} can hold one camera, and {len(cameras)} were named. Name one.")


def _figure(cameras: Sequence["bandlift.Camera"]) -> Any:
    """Return a panel for each camera, scaled so that its highest peak is 1."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    columns = round(len(cameras) ** 0.5 + 0.1)
    rows = -(-len(cameras) // columns)
    size = (7, 4.2) if len(cameras) == 1 else (3.6 * columns + 0.4, 2.3 * rows + 0.4)
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    for index, camera in enumerate(cameras):
        axes = figure.add_subplot(rows, columns, index + 1)
        for channel, curve in zip(camera.channels, camera.curves, strict=True):
            by_peak = colormaps["turbo"](curve.argmax() / len(curve))
            colour = _COLOURS.get(channel, by_peak)
            axes.plot(camera.wavelengths, curve / camera.curves.max(), color=colour)
        axes.set_title(camera.name, parse_math=False, fontsize="medium")
        axes.margins(x=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Wavelength (nm)", fontsize="medium")
    figure.supylabel("Relative sensitivity", fontsize="medium")
    return figure


@click.group("simulate", commands=[simulate_video])
def simulate() -> None:
    """Show what a camera or a band schedule would measure."""


@simulate.command("photo")
@click.argument("cube", type=PATH)
@shared.output_option("The photo: .jpg, .png, .tif or .npy.")
@shared.capture_options("camera", "illuminant")
@click.option("--noise", default=0.0, help="Gaussian noise to add, where white is 1.")
@click.option(
    "--bits",
    type=click.Choice([8, 16, 32]),
    help="By default 8 for JPEG, 16 for PNG and 32, which is linear float, for TIFF.",
)
@shared.capture_options("ir_cut", "mosaic")
@shared.wavelengths_option
@shared.seed_option
@shared.overwrite_option
def simulate_photo(
    cube: Path, output: Path, bits: int | None, overwrite: bool, **options: Any
) -> None:
    """Take a photo of a cube.

    Without --camera it is sRGB. With one it is that camera's own linear, white-balanced channels.
    `recover` reads either, given the same camera and illuminant.

    \b
    Examples:
      bandlift simulate photo scene.hdr -o scene.jpg
      bandlift simulate photo scene.hdr -o scene.tif --camera camera.csv --illuminant A
      bandlift simulate photo scene.hdr -o frame.png --camera bands.csv --mosaic 4x4
    """
    from bandlift.formats._pictures import write_simulated

    with bandlift.open_cube(cube, options.pop("wavelengths")) as reader:
        shared.check_outputs([output], [cube], overwrite)
        photo = bandlift.simulate(reader, **options)
    is_srgb = options["camera"] is None and photo.ndim == 3
    clipped = write_simulated(photo, output, is_srgb=is_srgb, bits=bits, overwrite=overwrite)
    note = f" {clipped:.1%} were clipped: a .tif keeps them." if clipped >= 5e-4 else ""
    say(f"Wrote {output}: {photo.shape[1]} x {photo.shape[0]} pixels.{note}")
