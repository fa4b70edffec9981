"""``bandlift calibrate``."""

from dataclasses import asdict
from math import nan
from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import PATH, json_option, output_option, overwrite_option
from bandlift.cli._photo_options import as_captures, as_keywords, capture_options, evidence_options
from bandlift.cli._terminal import print_json, print_table, say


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
@output_option("The profile, a .json file. Without it, the errors are only shown.", required=False)
@capture_options(but=("white", "white_reflectance", "profile", "noise"))
@click.option("--model", type=PATH, help="Report this model's errors, not the bundled one's.")
@evidence_options
@json_option
@overwrite_option
def command(
    photos: tuple[Path, ...],
    pairs: tuple[tuple[Path, Path], ...],
    output: Path | None,
    as_json: bool,
    overwrite: bool,
    **options: Any,
) -> None:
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
    from bandlift import calibrate
    from bandlift.formats._output import check_distinct, check_vacant

    if output is not None:
        check_distinct([output], [*photos, *(path for pair in pairs for path in pair)])
        check_vacant(output, overwrite=overwrite)
    if photos:
        captures, keywords = as_captures(photos, options)
        profile = calibrate(captures, pairs=pairs or None, **keywords)
    else:
        profile = calibrate(pairs=pairs or None, **as_keywords(options))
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
        rows += [{"patch": name, "ciede2000": nan, **row} for name, row in means.items() if row]
        layouts = ("{patch}", "{sam:5.1f}", "{rmse:.4f}", "{ciede2000:5.1f}")
        cells = [[layout.format(**row) for layout in layouts] for row in rows]
        print_table([("left out", "  SAM", "RMSE", "CIEDE2000"), *cells])
    result = f"{profile.camera_name} under {profile.illuminant.name}."
    if profile.reference or profile.teaches_prior:
        result += " The profile holds your measured spectra."
    say(f"Wrote {output}: {result}" if output else f"Fitted {result} Give -o to save the profile.")
