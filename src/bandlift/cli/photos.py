"""The commands that take photos: `recover`, `calibrate`, `suggest`, and the `demo`."""

import math
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import click

import bandlift
from bandlift.cli import _options as shared
from bandlift.cli._options import PATH, as_captures, as_keywords, given
from bandlift.cli._terminal import long_progress, print_json, print_table, progress_bar, say
from bandlift.errors import InputError

_LIST_SUFFIXES = (".txt", ".lst", ".list")


@click.command("recover")
@click.argument("sources", metavar="PHOTO...", type=PATH, nargs=-1)
@shared.output_option(
    "A folder or, for one photo, a cube: .hdr (ENVI), .npz, .mat, .tif, .exr or .zarr."
)
@click.option("--list", "listed", type=PATH, help="A text file of photos or folders, one a line.")
@click.option(
    "--combine",
    is_flag=True,
    help="The photos are captures of one scene. Give each option once, or once for each.",
)
@shared.photo_options
@click.option("--labels", type=PATH, help="For --white-label: label images, as in `spectrum`.")
@shared.white_label_option
@shared.evidence_options
@click.option("--std/--no-std", default=True, help="Write error bars beside the cube.")
@click.option(
    "--quantity",
    type=click.Choice(["reflectance", "radiance"]),
    help="Radiance is the reflectance times the illuminant.",
)
@shared.storage_options
@shared.batch_options
def recover(
    sources: tuple[Path, ...], output: Path, listed: Path | None, combine: bool, **options: Any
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
    from bandlift.formats._collection import read_photo_list

    photos = list(sources)
    if not photos and listed is None:
        raise click.UsageError("Give a photo, a folder of photos, or --list.")
    if listed is None and len(photos) == 1 and photos[0].suffix.lower() in _LIST_SUFFIXES:
        listed = photos.pop()
    inputs: Any = chain(map(str, photos), read_photo_list(listed) if listed else ())
    if combine:
        photos = list(map(Path, inputs))
        inputs, options = as_captures(photos, options)
        is_one_scene = not any(photo.is_dir() for photo in photos)
    else:
        options = as_keywords(options)
        is_one_scene = listed is None and len(photos) == 1 and not photos[0].is_dir()
    kind = options.pop("format")
    marks = {key: options.pop(key) for key in ("labels", "white_label")}
    if _is_folder(output, is_one_scene):
        _recover_many(inputs, output, format=kind or "hdr", **marks, **options)
        return
    if given(marks):
        raise InputError("--white-label is for many photos. Give -o a folder, or use --white.")
    if kind is not None and output.suffix.lower() != f".{kind}":
        raise InputError(f"{output} does not end in .{kind}. Rename it, or leave out --format.")
    with progress_bar(f"Recovering {photos[0].name}") as progress:
        report = bandlift.recover_file(list(inputs), output, progress=progress, **options)
    say(f"Wrote {output}: {report.describe()}")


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
    from bandlift.batch._manifest import MANIFEST

    with long_progress("Recovering") as progress:
        summary = bandlift.recover_files(sources, output, progress=progress, warn=say, **options)
    say(summary.describe())
    say(f"{output / MANIFEST} says what each cube assumes, and why any photo failed.")
    if summary.failed:
        raise click.exceptions.Exit(1)


@click.command("calibrate")
@click.argument("photos", metavar="PHOTO...", type=PATH, nargs=-1)
@click.option(
    "--pair",
    "pairs",
    type=PATH,
    nargs=2,
    multiple=True,
    metavar="SEEN MEASURED",
    help="A photo and its cube or spots, a folder of each, or tables of readings and of spectra.",
)
@shared.output_option(
    "The profile, a .json file. Without it, the errors are only shown.", required=False
)
@shared.options_of_each_capture(but=("white", "white_reflectance", "profile", "noise"))
@click.option("--model", type=PATH, help="Report this model's errors, not the bundled one's.")
@shared.evidence_options
@shared.json_option
@shared.overwrite_option
def calibrate(output: Path | None, as_json: bool, overwrite: bool, **options: Any) -> None:
    """Profile a camera and illuminant from a chart, or from any measured spectra.

    It fits the white, a JPEG's tone curve, the illuminant and an unknown camera's sensitivities.
    It prints the error on each patch, row or photo, from a fit that left it out. Several PHOTOs
    are captures of one chart: give each option once, or once for each.

    \b
    Example:
      bandlift calibrate chart.nef -o studio.json
      bandlift calibrate day.nef lamp.nef --chart-reference sg.txt -o pair.json
      bandlift calibrate --pair photos/ cubes/ -o field.json
      bandlift recover leaf.nef -o leaf.hdr --profile studio.json
    """
    photos, pairs = options.pop("photos"), options.pop("pairs")
    shared.check_outputs([output] if output else [], [*photos, *chain(*pairs)], overwrite)
    captures, keywords = as_captures(photos, options) if photos else (None, as_keywords(options))
    profile = bandlift.calibrate(captures, pairs=pairs or None, **keywords)
    record = profile.record()
    if output is not None:
        profile.save(output, overwrite=overwrite)

    if as_json:
        print_json(
            {
                "camera": profile.camera_name,
                "illuminant": profile.illuminant.name,
                "corners": profile.corners,
                **profile.mean_errors(),
                "patches": [asdict(error) for error in profile.errors],
                "without": record["without"],
                "regression": record["regression"],
                "warnings": profile.warnings,
            }
        )
    else:
        means = {"mean": profile.mean_errors(), "mean, by a white alone": record["without"]}
        means["mean, by plain regression"] = record["regression"]
        rows = [asdict(error) for error in profile.errors]
        rows += [
            {"patch": name, "ciede2000": math.nan, **row} for name, row in means.items() if row
        ]
        layouts = ("{patch}", "{sam:5.1f}", "{rmse:.4f}", "{ciede2000:5.1f}")
        cells = [[layout.format(**row) for layout in layouts] for row in rows]
        print_table([("left out", "  SAM", "RMSE", "CIEDE2000"), *cells])
    result = f"{profile.camera_name} under {profile.illuminant.name}."
    say(f"Wrote {output}: {result}" if output else f"Fitted {result} Give -o to save the profile.")
    if output and (profile.reference or profile.teaches_prior):
        say(f"{output} holds your measured spectra, so share it only if you may share those.")


@click.group("suggest")
def suggest() -> None:
    """Say what to measure next, and how much it should gain."""


@suggest.command("lamps")
@click.argument("photos", metavar="PHOTO...", type=PATH, nargs=-1, required=True)
@click.option(
    "--try-lamp",
    "lamps",
    metavar="NAME|FILE",
    multiple=True,
    help="A candidate, as for --illuminant. By default some common lamps.",
)
@click.option(
    "--try-filter", "filters", metavar="FILE|NM/NM", multiple=True, help="One, as for --filter."
)
@click.option("--library", type=PATH, help="Aim at telling these materials' spectra apart.")
@shared.photo_options
@shared.json_option
def lamps(photos: tuple[Path, ...], library: Path | None, as_json: bool, **options: Any) -> None:
    """Rank lamps and filters for one more capture of the same scene.

    \b
    Example:
      bandlift suggest lamps day.nef --try-lamp A --try-lamp led.csv --try-filter blue.csv
    """
    captures, keywords = as_captures(photos, options)
    candidates: list[Any]
    if library is None:
        candidates = bandlift.suggest_lamps(captures, **keywords)
        headings = "expected RMSE", "gain"
        rows = [(name, f"{rmse:.4f}", f"{gain:.0%}") for name, rmse, gain in candidates]
    else:
        candidates = bandlift.lamps_for_library(captures, library, **keywords)
        headings = "materials with a look-alike", "confusion"
        rows = [(name, str(alike), f"{confusion:.1%}") for name, alike, confusion in candidates]
    if as_json:
        print_json([candidate._asdict() for candidate in candidates])
    else:
        print_table([("second capture", *headings), *rows])


@suggest.command("spots")
@click.argument("photos", metavar="PHOTO...", type=PATH, nargs=-1, required=True)
@click.option("-n", "--count", default=12, help="How many places.")
@click.option(
    "--size", default=1, help="The side in pixels of the square that the instrument sees."
)
@shared.outputs_option("A .csv table to fill in for `recover --spots`, or a picture of the places.")
@click.option("--spots", type=PATH, help="A table of spots that are measured already.")
@shared.photo_options
@shared.overwrite_option
def spots(outputs: tuple[Path, ...], overwrite: bool, **options: Any) -> None:
    """Say where readings with a spectrometer would lower the error most.

    Each gain is the share of the picture's RMSE that a reading should remove, after those above it.

    \b
    Example:
      bandlift suggest spots painting.nef --size 15 -o spots.csv -o spots.png
    """
    shared.check_outputs(outputs, options["photos"], overwrite)
    captures, keywords = as_captures(options.pop("photos"), options)
    found = bandlift.rank_spots(captures, **keywords)
    # Pictures come first, so that one of an unknown format leaves no table behind.
    for output in sorted(set(outputs), key=lambda path: path.suffix.lower() == ".csv"):
        found.save(output, overwrite=overwrite)
    columns = zip(found.names, found.places, found.gains, found.gains.cumsum(), strict=True)
    rows = [(name, x, y, f"{gain:.1%}", f"{total:.0%}") for name, (x, y), gain, total in columns]
    print_table([("spot", "x", "y", "gain", "in all"), *rows])
    if outputs:
        say(f"Wrote {' and '.join(map(str, outputs))}.")
    say("Name each reading's file in the table's last column, and give it to recover as --spots.")


@click.command("demo")
@click.option("--photo", type=PATH, help="Run on your own photo instead.")
@click.option("-o", "--output", type=PATH, default="bandlift-demo", help="The folder for results.")
@click.option("--samples", is_flag=True, help="Only write the files that the tutorials use.")
@shared.overwrite_option
def demo(photo: Path | None, output: Path, samples: bool, overwrite: bool) -> None:
    """Try both jobs on scenes whose spectra are known.

    It prints the scores, and leaves cubes, figures and pages to look at. It needs no download.

    \b
    Examples:
      bandlift demo
      bandlift demo --photo leaf.jpg -o leaf
    """
    if samples:
        from bandlift._demo.scenes import write_samples

        write_samples(output, overwrite)
        say(f"Wrote the tutorials' files in {output}. They are simulated.")
        return

    from bandlift._demo import runs

    runs.check_folder(output, photo, overwrite)
    with progress_bar("Demo") as progress:
        if photo:
            lines, remarks = runs.own_photo(photo, output, overwrite, progress)
        else:
            lines, remarks = runs.composed_photo(output, overwrite), ()
            lines += runs.composed_ladder(output, overwrite)
            lines += runs.composed_video(output, overwrite, progress)
    print_table(lines)
    for remark in remarks:
        say(remark)
    say("These spectra are estimates: three channels cannot determine one.")
    say(f"Look at {output / 'photo.png'}, or open {output / 'photo.html'} in a browser.")
    if not photo:
        say(f"{output / 'ladder.png'} shows what more evidence buys.")
        say(f"The clip is in {output / 'video.png'} and {output / 'video.html'}.")
