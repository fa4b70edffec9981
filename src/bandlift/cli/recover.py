"""``bandlift recover``."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bandlift.cli._batch_options import batch_options, long_progress
from bandlift.cli._options import PATH, output_option
from bandlift.cli._photo_options import as_captures, as_keywords, evidence_options, photo_options
from bandlift.cli._storage_options import storage_options
from bandlift.cli._terminal import progress_bar, say
from bandlift.errors import InputError

if TYPE_CHECKING:
    from bandlift.reduction import Reduction

_LIST_SUFFIXES = (".txt", ".lst", ".list")


@click.command("recover")
@click.argument("sources", metavar="PHOTO...", type=PATH, nargs=-1)
@output_option("A folder or, for one photo, a cube: .hdr (ENVI), .npz, .mat, .tif, .exr or .zarr.")
@click.option("--list", "listed", type=PATH, help="A text file of photos or folders, one a line.")
@click.option(
    "--combine",
    is_flag=True,
    help="The photos are captures of one scene. Give each option once, or once for each.",
)
@photo_options
@evidence_options
@click.option("--std/--no-std", default=True, help="Write error bars beside the cube.")
@click.option(
    "--quantity",
    type=click.Choice(["reflectance", "radiance"]),
    help="Radiance is the reflectance times the illuminant.",
)
@storage_options
@batch_options
def command(
    sources: tuple[Path, ...],
    output: Path,
    listed: Path | None,
    combine: bool,
    kind: str | None,
    reduction: "Reduction",
    storage: str,
    overwrite: bool,
    workers: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Estimate a spectral cube, with error bars, from each photo.

    By default a photo is taken as sRGB under D65 daylight, and a raw file names its own camera.

    PHOTO may be a folder. With a folder as the output, a bad photo is skipped and the exit status
    is 1, and running the command again does only what is missing or has changed.

    \b
    Examples:
      bandlift recover leaf.jpg -o leaf.hdr
      bandlift recover leaf.nef -o leaf.hdr --illuminant 2900K --white 680,910,40,40
      bandlift recover day.nef lamp.nef --combine --illuminant D65 --illuminant A -o art.hdr
      bandlift recover herbarium -o cubes --bin 4 --storage uint16 --workers 8
    """
    photos = list(sources)
    if not photos and listed is None:
        raise click.UsageError("Give a photo, a folder of photos, or --list.")
    if listed is None and len(photos) == 1 and photos[0].suffix.lower() in _LIST_SUFFIXES:
        listed = photos.pop()
    given: Any = chain(map(str, photos), _listed(listed))
    if combine:
        photos = list(map(Path, given))
        given, options = as_captures(photos, options)
        is_one_scene = not any(photo.is_dir() for photo in photos)
    else:
        options = as_keywords(options)
        is_one_scene = listed is None and len(photos) == 1 and not photos[0].is_dir()
    options |= {"reduction": reduction, "storage": storage, "overwrite": overwrite}
    options |= {"workers": workers, "scheduler": scheduler}
    if _is_folder(output, is_one_scene):
        _recover_many(given, output, format=kind or "hdr", **options)
        return
    if kind is not None and output.suffix.lower() != f".{kind}":
        raise InputError(f"{output} does not end in .{kind}. Rename it, or leave out --format.")

    from bandlift import recover_file

    with progress_bar(f"Recovering {photos[0].name}") as progress:
        report = recover_file(list(given), output, progress=progress, **options)
    say(f"Wrote {output}: {report.describe()}")


def _listed(listed: Path | None) -> Iterator[str]:
    if listed is not None:
        from bandlift.formats._collection import read_photo_list

        yield from read_photo_list(listed)


def _is_folder(output: Path, is_one_scene: bool) -> bool:
    """Whether the output is a folder of cubes, and not a cube."""
    from bandlift.formats.containers import FOLDER, FORMATS

    suffix = output.suffix.lower()
    if any(suffix in kind.suffixes for kind in FORMATS if kind is not FOLDER):
        if not is_one_scene:
            raise InputError(
                f"{output} names one cube. For several photos, give -o a folder, or add --combine "
                "if they are captures of one scene."
            )
        return False
    # Any other suffix is a mistaken format, unless it is a number as in cubes_1.5.
    return not is_one_scene or output.is_dir() or not suffix[1:2].isalpha()


def _recover_many(sources: Any, output: Path, **options: Any) -> None:
    from bandlift import recover_files
    from bandlift.batch._manifest import MANIFEST

    with long_progress("Recovering") as progress:
        summary = recover_files(sources, output, progress=progress, warn=say, **options)
    say(summary.describe())
    say(f"{output / MANIFEST} says what each cube assumes, and why any photo failed.")
    if summary.failed:
        raise click.exceptions.Exit(1)
