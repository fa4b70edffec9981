"""``bandlift calibrate``."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from bandlift.cli._options import PATH, json_option, output_option, overwrite_option
from bandlift.cli._photo_options import (
    CORNERS,
    camera_option,
    illuminant_option,
    ir_cut_option,
    level_options,
    white_card_option,
)
from bandlift.cli._terminal import print_json, print_table, say


@click.command("calibrate")
@click.argument("photo", type=PATH)
@output_option("The profile, a .json file. Without it, the errors are only shown.", required=False)
@click.option(
    "--chart-corners", "corners", type=CORNERS, help="Where the chart is, if it is not found."
)
@camera_option
@illuminant_option
@white_card_option
@click.option("--model", type=PATH, help="Report this model's errors, not the bundled one's.")
@ir_cut_option
@level_options
@json_option
@overwrite_option
def command(
    photo: Path, output: Path | None, as_json: bool, overwrite: bool, **options: Any
) -> None:
    """Profile a camera and illuminant from a photo of a ColorChecker.

    It fits the white, a JPEG's tone curve, the illuminant and an unknown camera's sensitivities.
    It prints the error on each patch, from a fit that left that patch out.

    \b
    Example:
      bandlift calibrate chart.nef -o studio.json
      bandlift recover leaf.nef -o leaf.hdr --profile studio.json
    """
    from bandlift import calibrate
    from bandlift.formats._output import check_distinct, check_vacant

    if output is not None:
        given = (photo, *options.values())
        check_distinct([output], [item for item in given if isinstance(item, str | Path)])
        check_vacant(output, overwrite=overwrite)
    profile = calibrate(photo, **options)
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
                "warnings": profile.warnings,
            }
        )
    else:
        rows = [asdict(error) for error in profile.errors]
        rows.append({"patch": "mean", **profile.mean_errors()})
        layouts = ("{patch}", "{sam:5.1f}", "{rmse:.3f}", "{ciede2000:5.1f}")
        cells = [[layout.format(**row) for layout in layouts] for row in rows]
        print_table([("left-out patch", "  SAM", "RMSE", "CIEDE2000"), *cells])
    result = f"{profile.camera_name} under {profile.illuminant.name}."
    say(f"Wrote {output}: {result}" if output else f"Fitted {result} Give -o to save the profile.")
