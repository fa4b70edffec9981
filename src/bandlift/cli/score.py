"""`bandlift score`: every metric for one result."""

from pathlib import Path

import click

from bandlift.cli._options import PATH, json_option, wavelengths_option
from bandlift.cli._terminal import print_json, print_table, progress_bar, say


@click.command("score")
@click.argument("estimate", type=PATH)
@click.argument("truth", type=PATH)
@click.option(
    "--mask",
    type=PATH,
    help="A grey picture that is zero at the pixels to leave out, or a folder with one per frame.",
)
@click.option(
    "--peak",
    type=float,
    help="The data's full scale, such as 4095. By default 1, or for counts the largest true value.",
)
@click.option(
    "--illuminant", default="D65", help="The illuminant under which colours are compared."
)
@wavelengths_option
@json_option
def command(
    estimate: Path,
    truth: Path,
    mask: Path | None,
    peak: float | None,
    illuminant: str,
    wavelengths: list[float] | None,
    as_json: bool,
) -> None:
    """Measure how far an estimate is from a measured reference, the TRUTH.

    Give two cubes in any formats, or two folders with a cube for each video frame. Differing
    wavelengths are compared on the coarser grid, within the range that both cover. NaN is left out.

    \b
      bandlift score leaf.hdr measured.mat --mask leaf-mask.png
      bandlift score restored/ dense/ --json
    """
    from bandlift.evaluation._scoring import METRICS, format_metric, score
    from bandlift.evaluation.clips import score_frames
    from bandlift.formats._illuminants import load_illuminant
    from bandlift.formats.frames import is_clip

    measure = score_frames if is_clip(estimate) or is_clip(truth) else score
    with progress_bar("Scoring") as progress:
        result = measure(
            estimate,
            truth,
            mask,
            peak=peak,
            illuminant=load_illuminant(illuminant),
            wavelengths=wavelengths,
            progress=progress,
        )
    if as_json:
        print_json(result)
    else:
        grid = result["wavelengths"]
        rows = [
            (metric.label, format_metric(name, result[name])) for name, metric in METRICS.items()
        ]
        rows += [("Pixels", f"{result['pixels']:,}")]
        rows += [("Bands", f"{len(grid)}, {grid[0]:g}-{grid[-1]:g} nm")]
        print_table(rows + ([("Frames", str(len(result["frames"])))] if "frames" in result else []))
    for note in result["notes"]:
        say(note)
